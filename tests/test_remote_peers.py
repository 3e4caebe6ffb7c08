"""Vowpal Wabbit and fastText run, and are timed, in a separate interpreter."""

import time

import pytest

from bench import timing
from bench.peers.isolated.adapters import FastText, MulticlassWabbit, VowpalWabbit, clean_text
from bench.peers.isolated.loops import run_online
from bench.peers.remote import RemotePeer
from tests.support import build_mixed_mail

pytestmark = pytest.mark.long
MESSAGES, LABELS = build_mixed_mail(50)
CLEANED_TEXTS = [clean_text(mail.decode()) for mail in MESSAGES]


def test_vowpal_wabbit_learns_online():
    scores = RemotePeer(VowpalWabbit).call(run_online, MESSAGES, LABELS)
    assert ["spam" if score > 0 else "ham" for score in scores[-20:]] == LABELS[-20:]


def test_multiclass_peers_predict_their_training_labels():
    wabbit = RemotePeer(MulticlassWabbit, CLEANED_TEXTS, LABELS)
    wabbit.call(MulticlassWabbit.train)
    assert wabbit.call(MulticlassWabbit.predict, CLEANED_TEXTS) == LABELS
    fasttext = RemotePeer(FastText, CLEANED_TEXTS, LABELS, {"epoch": 50, "lr": 1.0})
    assert fasttext.call(FastText.predict, CLEANED_TEXTS) == [
        [f"__label__{label}"] for label in LABELS
    ]


def test_job_reports_time_measured_by_worker(monkeypatch):
    job = RemotePeer(VowpalWabbit).make_job(VowpalWabbit.predict_lines, ["| a"], result_count=1)
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
    assert timing.measure_seconds(job) > 0
