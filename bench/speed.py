"""Measure fastnb's learning and scoring throughput on this machine, and check its half-life.

No corpus or other filter is required. Those that are installed are included.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pytest

from bench.generated_mail import generate_corpus
from bench.half_life import measure_half_life
from bench.peers.remote import INSTALL_COMMAND
from bench.throughput import ThroughputBenchmark
from bench.workloads import Workloads
from fastnb.runtime.threads import resolve_thread_count
from tools import corpora

HALF_LIVES = (10, 100, 1000, 10_000, 100_000)
# Each filter's benchmark method and install command.
FILTERS = {
    "fastnb": (ThroughputBenchmark.iter_fastnb_rates, ""),
    "bogofilter": (ThroughputBenchmark.iter_bogofilter_rates, "apt install bogofilter-bdb"),
    "CRM114": (ThroughputBenchmark.iter_crm114_rates, "apt install crm114"),
    "Vowpal Wabbit": (ThroughputBenchmark.iter_wabbit_rates, INSTALL_COMMAND),
}
# The corpora of raw ham and spam, and each one's install hint.
REAL_MAIL_CORPORA = {
    "spamassassin": f"{sys.executable} tools/fetch_spamassassin.py",
    "nvdimm": "see docs/benchmarks.md",
}


def print_throughput(title: str, corpus: corpora.Corpus, megabytes: float) -> dict[str, str]:
    """Print a throughput table, and return the install hint of each missing filter."""
    fastnb_speeds, install_hints = {}, {}
    with tempfile.TemporaryDirectory() as directory:
        benchmark = ThroughputBenchmark(corpus, Workloads(Path(directory)), megabytes)
        print(
            f"\n{title}\n"
            f"It learns {benchmark.train_size.message_count:,} messages "
            f"({benchmark.train_size.megabytes:.0f} MB), "
            f"and scores others, repeated to {benchmark.test_size.megabytes:.0f} MB.\n\n"
            f"{'':<48}{'MB/s':>8}{'messages/s':>12}"
        )
        for name, (iter_rates, install_hint) in FILTERS.items():
            try:
                for operation, variant, speed, message_rate in iter_rates(benchmark):
                    speedup = fastnb_speeds.setdefault(operation, speed) / speed
                    note = "" if name == "fastnb" else f"  fastnb is {speedup:.1f} times as fast"
                    row_label = f"{name}, {variant}" if variant else name
                    print(f"  {operation}  {row_label:<39}{speed:8,.1f}{message_rate:12,.0f}{note}")
            except pytest.skip.Exception:
                install_hints[name] = install_hint
    return install_hints


def print_half_lives() -> None:
    print("\nHalf-life: the number of messages after which a word's count has halved\n")
    print(f"{'expected':>10}{'measured':>14}")
    for half_life in HALF_LIVES:
        print(f"{half_life:10,}{measure_half_life(half_life):14,.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 tools/run.py speed", description=__doc__)
    parser.add_argument("--messages", type=int, default=12_000, help="messages to generate")
    parser.add_argument("--megabytes", type=float, default=200, help="megabytes of mail to score")
    options = parser.parse_args()
    if options.messages < 100 or not options.megabytes > 0:
        parser.error("--messages must be at least 100, and --megabytes must be greater than 0")
    sys.stdout.reconfigure(line_buffering=True)
    core_count = resolve_thread_count(None)
    print(f"fastnb is timed as a whole command, start-up included, on {core_count} core(s).")
    title = "Generated mail: made-up words, with the sizes and vocabulary of real mail"
    install_hints = print_throughput(title, generate_corpus(options.messages), options.megabytes)
    print_half_lives()
    for name, install_hint in REAL_MAIL_CORPORA.items():
        if corpora.get_archive_path(name).exists():
            print_throughput(
                f"Real mail: the {name} corpus", corpora.load_corpus(name), options.megabytes
            )
        else:
            install_hints[f"the {name} corpus"] = install_hint
    if install_hints:
        print("\nNot found. To add one to these figures:\n")
        print(
            *(f"  {name}: {install_hint}" for name, install_hint in install_hints.items()), sep="\n"
        )


if __name__ == "__main__":
    main()
