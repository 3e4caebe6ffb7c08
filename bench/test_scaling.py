"""The bottlenecks of a large run: the serial fraction, and decompression."""

import gzip
import statistics
import subprocess
import sys
from compression import zstd

from bench.test_mailboxes import assert_all_scored, make_score_job
from bench.workloads import get_corpus
from tests.support import ROOT

CORE_COUNT = 8


def measure_serial_fraction(workloads, path):
    """Return the serial fraction of CPU time. Use two threads, so that coordination is included."""
    command = ["bench.serial_time", "score", path, "--model", workloads.model, "--threads", 2]
    with open(workloads.directory / "fastnb.out", "wb") as output_file:
        result = subprocess.run(
            [sys.executable, "-m", *map(str, command)],
            cwd=ROOT,
            stdout=output_file,
            stderr=subprocess.PIPE,
            check=True,
        )
    total_seconds, parallel_seconds = map(float, result.stderr.split()[-2:])
    return 1 - parallel_seconds / total_seconds


def test_serial_fraction_meets_target(workloads, metrics, is_quick):
    path, message_count = workloads.write_mbox(
        get_corpus("spamassassin").messages, 10 * workloads.megabytes
    )
    fraction = statistics.median(
        measure_serial_fraction(workloads, path) for _ in range(1 if is_quick else 3)
    )
    assert_all_scored(workloads, message_count, check_peer=False)
    note = f"{path.stat().st_size / 1e6:.0f} MB"
    path.unlink()
    metrics.record_low(
        "serial share of a large run: %", 100 * fraction, None if is_quick else 4.5, note
    )
    metrics.record_high(
        f"projection by Amdahl's law, not measured: {CORE_COUNT} cores, times one",
        1 / (fraction + (1 - fraction) / CORE_COUNT),
        None if is_quick else 6,
    )


def test_decompression_overhead_meets_target(workloads, timer, metrics):
    path, message_count = workloads.write_mbox(get_corpus("spamassassin").messages)
    data = path.read_bytes()
    compressed_paths = {
        "gzip": workloads.write_file("large.gz", gzip.compress(data, 6)),  # gzip(1)'s default
        "zstd": workloads.write_file("large.zst", zstd.compress(data)),
    }
    for mbox_path in compressed_paths.values():
        make_score_job(workloads, mbox_path)()
        assert_all_scored(workloads, message_count, check_peer=False)
    uncompressed_time, *durations = timer(
        *(make_score_job(workloads, mbox_path) for mbox_path in (path, *compressed_paths.values()))
    )
    for name, duration in zip(compressed_paths, durations, strict=True):
        metrics.record_low(f"{name} mbox: times a plain one", duration / uncompressed_time, 1.3)
