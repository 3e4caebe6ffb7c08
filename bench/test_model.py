"""Latency by model size, long-term model growth, and half-life accuracy."""

import functools
import itertools
import math
import shutil
import sqlite3

import pytest

from bench.half_life import measure_half_life
from bench.timing import FASTNB, make_process_job, measure_seconds
from bench.workloads import get_corpus
from fastnb import Classifier
from fastnb.store.sqlite import transactions
from fastnb.store.sqlite.tables import read_header
from tools.sample_mail import iter_random_texts


@pytest.mark.parametrize("operation", ["score", "learn"])
def test_single_mail_latency_is_independent_of_model_size(
    workloads, timer, metrics, is_quick, tmp_path, operation
):
    sizes, mails = (
        (500_000 if is_quick else 5_000_000, 50_000),
        get_corpus("spamassassin").messages[7::97],
    )
    paths = [shutil.copy(workloads.get_sized_model(size), tmp_path) for size in sizes]
    counter = itertools.count()

    def iter_unique_mails():
        return (
            b"X-Copy: %d\n%s" % (next(counter), mail.partition(b"\n")[2])
            for mail in itertools.cycle(mails)
        )

    def run_subprocess(path, source):
        command = ["filter"] if operation == "score" else ["train", "--spam", "-"]
        make_process_job(
            FASTNB, *command, "--model", path, stdin=workloads.write_file("mail", next(source))
        )()

    def run_in_process(path, source):
        with Classifier.open(path) as classifier:
            classifier.score(next(source)) if operation == "score" else classifier.learn(
                next(source), "spam"
            )

    jobs = [
        functools.partial(run, path, iter_unique_mails())
        for run in (run_subprocess, run_in_process)
        for path in paths
    ]
    large_time, small_time, large_in_process_time, small_in_process_time = timer(
        *jobs, rounds=len(mails)
    )
    name = f"open and {operation} one mail: 5 million tokens against 50,000"
    metrics.record_low(
        name, large_time / small_time, 1.5, f"{1000 * large_time:.0f} ms as a process"
    )
    metrics.record_low(
        f"{name}, in process",
        large_in_process_time / small_in_process_time,
        note=f"{1000 * large_in_process_time:.1f} ms",
    )


@pytest.mark.parametrize("name", ["sms", "spamassassin"])
@pytest.mark.parametrize("token_count", [50_000, 1_000_000])
def test_durable_learn_latency_meets_target(
    workloads, metrics, is_quick, tmp_path, name, token_count
):
    """Alternate with default SQLite commits on an open connection. Compactions are timed too."""
    path, message_count = (
        shutil.copy(workloads.get_sized_model(token_count), tmp_path),
        1000 if is_quick else 12_000,
    )
    classifier, examples = (
        Classifier.open(path),
        itertools.cycle(zip(*get_corpus(name), strict=True)),
    )
    baseline_database = sqlite3.connect(tmp_path / "bare", isolation_level=None)
    baseline_database.execute("CREATE TABLE rows (number)")
    learn_time = commit_time = 0.0
    generations = set()
    for index, (message, label) in zip(range(message_count), examples, strict=False):
        if name != "sms":
            message = b"X-Copy: %d\n%s" % (index, message.partition(b"\n")[2])
        # Label noise keeps causing prediction errors, so learning keeps updating counts.
        label = ("ham", "spam")[index // 10 % 2] if index % 10 == 0 else label
        learn_time += measure_seconds(functools.partial(classifier.learn, message, label))
        commit_time += measure_seconds(
            functools.partial(baseline_database.execute, "INSERT INTO rows VALUES (1)")
        )
        if index % 100 == 0:
            generations.add(
                transactions.run_read_transaction(path, read_header, math.inf).generation
            )
    baseline_database.close()
    assert is_quick or len(generations) > 1
    metrics.record_low(
        f"durable learn, {name}, {token_count:,} tokens: times a bare commit",
        learn_time / commit_time,
        None if is_quick else 2,
        f"{1e6 * learn_time / message_count:.0f} µs, {len(generations) - 1} compactions",
    )


def test_token_count_growth_is_bounded(metrics, is_quick, tmp_path):
    message_count, half_life = (100_000, 693) if is_quick else (1_000_000, 6931)
    classifier, token_counts, batch_size = Classifier(half_life=half_life), [], message_count // 500
    # The token count rises between sweeps and drops at each, so sample it often.
    for step in range(500):
        mails = (f"\n{text}".encode() for text in iter_random_texts(batch_size, 4, step))
        assert classifier.learn_many(mails, ["ham", "spam"] * (batch_size // 2)).new == batch_size
        token_counts.append(classifier.info().tokens)
    growth, note = (
        max(token_counts[334:]) / max(token_counts[167:334]),
        f"{max(token_counts)} at most",
    )
    metrics.record_low(
        "growth: most tokens in the last third against the middle", growth, 1.05, note
    )
    classifier.configure(max_tokens=1)
    classifier.save(tmp_path / "model")
    metrics.record_low(
        "growth: ledger bytes a message", (tmp_path / "model").stat().st_size / message_count
    )


@pytest.mark.parametrize("rule", ["adaptive", "counts"])
def test_measured_half_life_matches_setting(metrics, is_quick, rule):
    relative_errors = []
    for half_life in (10**power for power in range(1, 5 if is_quick else 7)):
        relative_errors.append(abs(measure_half_life(half_life, rule) / half_life - 1))
    metrics.record_low(
        f"half-life from 10 to {half_life:,}, {rule}: worst relative error",
        max(relative_errors),
        1e-4,
    )
