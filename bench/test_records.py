"""Records and columns: single-threaded speed, and the effect of a second field on ranking."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bench.accuracy import run_online_protocol
from bench.peers.isolated.adapters import VowpalWabbit
from bench.test_library import (
    format_wabbit_lines,
    make_length_checked_job,
    train_classifier,
    train_wabbit,
)
from bench.workloads import get_corpus
from fastnb import Classifier
from tests.support import require_corpus
from tools import corpora

ORDER_COUNT = 20


def build_records(texts):
    return [
        {
            "text": text,
            "author": f"Ann Lee{index % 97}",
            "email": f"user{index}@mail{index % 13}.example.com",
            "ip": f"203.0.{index % 251}.{index % 241}",
        }
        for index, text in enumerate(texts)
    ]


def repeat_to_length(values, length):
    return (values * (length // len(values) + 1))[:length]


def test_arrow_column_scoring_is_faster_than_wabbit(timer, metrics, is_quick):
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    sms, row_count = get_corpus("sms"), 20_000 if is_quick else 1_000_000
    lines, labelled_lines = format_wabbit_lines(*sms)
    classifier, wabbit = train_classifier(*sms), train_wabbit(labelled_lines)
    texts, lines = repeat_to_length(sms.messages, row_count), repeat_to_length(lines, row_count)
    column, series = pa.array(texts), pl.Series(texts)
    jobs = [
        lambda: classifier.score_many(column, threads=1),
        lambda: classifier.score_many(series, threads=1),
        lambda: classifier.score_many(texts, threads=1),
    ]
    wabbit_job = wabbit.make_job(VowpalWabbit.predict_lines, lines, result_count=row_count)
    *fastnb_times, peer_time = timer(
        *(make_length_checked_job(job, row_count) for job in jobs), wabbit_job, rounds=5
    )
    targets = {"an Arrow column": 10, "a polars column": 10, "a list": None}
    for (name, target), fastnb_time in zip(targets.items(), fastnb_times, strict=True):
        note = f"{1e9 * fastnb_time / row_count:.0f} ns against {1e9 * peer_time / row_count:.0f}"
        metrics.record_high(
            f"score {name} of SMS texts: times Vowpal Wabbit", peer_time / fastnb_time, target, note
        )


def test_arrow_table_speedup_is_recorded(timer, metrics, is_quick):
    texts, labels = get_corpus("sms")
    classifier = train_classifier(build_records(texts), labels)
    records = repeat_to_length(build_records(texts), 20_000 if is_quick else 200_000)
    table = pytest.importorskip("pyarrow").Table.from_pylist(records)
    table_time, list_time = timer(
        make_length_checked_job(lambda: classifier.score_many(table, threads=1), len(records)),
        make_length_checked_job(lambda: classifier.score_many(records, threads=1), len(records)),
    )
    note = f"{1e9 * table_time / len(records):.0f} ns against {1e9 * list_time / len(records):.0f}"
    metrics.record_high(
        "score a table of four columns: times its dicts", list_time / table_time, None, note
    )


def test_single_record_overhead_meets_target(timer, metrics):
    texts, labels = get_corpus("sms")
    records = build_records(texts)
    classifier = train_classifier(records, labels)
    record_time, text_time = timer(
        lambda: list(map(classifier.classify, records)),
        lambda: list(map(classifier.classify, texts)),
        rounds=25,
    )
    note = f"{1e6 * record_time / len(texts):.1f} µs against {1e6 * text_time / len(texts):.1f}"
    metrics.record_low(
        "classify a record of four fields: times its text", record_time / text_time, 3, note
    )


def test_author_field_does_not_worsen_ranking(metrics):
    require_corpus("youtube")
    rows = [
        json.loads(line)
        for line in corpora.read_archive_files("texts")["youtube.jsonl"].splitlines()
    ]

    def compute_roca(order, *fields):
        is_spam = np.array([rows[index]["label"] == "spam" for index in order])
        records = [{name: rows[index][name] for name in fields} for index in order]
        return 100 * (
            1 - roc_auc_score(is_spam, run_online_protocol(records, is_spam, Classifier()))
        )

    shuffled_orders = (
        np.random.default_rng(seed).permutation(len(rows)) for seed in range(1, ORDER_COUNT)
    )
    orders = [range(len(rows)), *shuffled_orders]
    text_rocas = np.array([compute_roca(order, "text") for order in orders])
    record_rocas = np.array([compute_roca(order, "text", "author") for order in orders])
    metrics.record_low("youtube, the text alone: 1 - AUC, %", text_rocas.mean())
    note = f"no worse in {(record_rocas <= text_rocas).sum()} of {ORDER_COUNT} orders"
    metrics.record_low(
        "youtube, with the author: 1 - AUC, %", record_rocas.mean(), text_rocas.mean(), note
    )
