"""The Python API on plain texts, single-threaded, compared with other libraries."""

import pytest

from bench.peers import libraries
from bench.peers.isolated.adapters import FastText, VowpalWabbit, clean_text
from bench.peers.remote import RemotePeer
from bench.workloads import get_corpus
from fastnb import Classifier

ROUNDS = 15


@pytest.fixture(scope="module")
def enron(is_quick):
    corpora = [
        get_corpus(name) for name in (["enron1"] if is_quick else ["enron1", "enron2", "enron3"])
    ]
    texts = [mail.decode("latin-1") for corpus_data in corpora for mail in corpus_data.messages]
    return texts, [label for corpus_data in corpora for label in corpus_data.labels]


def train_classifier(texts, labels):
    classifier = Classifier()
    assert classifier.learn_many(texts, labels, threads=1).new == len(texts)
    return classifier


def format_wabbit_lines(texts, labels):
    unlabelled_lines = [f"| {clean_text(text)}" for text in texts]
    return unlabelled_lines, [
        f"{1 if label == 'spam' else -1} {line}"
        for line, label in zip(unlabelled_lines, labels, strict=True)
    ]


def train_wabbit(lines):
    wabbit = RemotePeer(VowpalWabbit)
    wabbit.call(VowpalWabbit.learn_lines, lines)
    return wabbit


def make_length_checked_job(job, expected_length):
    def run_job():
        assert len(job()) == expected_length

    return run_job


def test_score_many_is_faster_than_peers(enron, timer, metrics):
    texts, labels = enron
    (lines, labelled_lines), clean_texts = format_wabbit_lines(*enron), list(map(clean_text, texts))
    classifier, wabbit = train_classifier(*enron), train_wabbit(labelled_lines)
    pipeline, fasttext = (
        libraries.train_scikit_learn(*enron),
        RemotePeer(FastText, clean_texts, labels, {}),
    )
    river, sample_texts = libraries.train_river(texts[::10], labels[::10]), texts[::100]
    fastnb_time, *peer_times, river_time = timer(
        make_length_checked_job(lambda: classifier.score_many(texts, threads=1), len(texts)),
        wabbit.make_job(VowpalWabbit.predict_lines, lines, result_count=len(texts)),
        make_length_checked_job(lambda: pipeline.predict_proba(texts), len(texts)),
        fasttext.make_job(FastText.predict, clean_texts, result_count=len(texts)),
        make_length_checked_job(
            lambda: list(map(river.predict_proba_one, sample_texts)), len(sample_texts)
        ),
        timeout_seconds=5,
    )
    for name, peer_time, target in zip(
        ("Vowpal Wabbit", "scikit-learn", "fastText"), peer_times, (4, 20, None), strict=True
    ):
        metrics.record_high(f"score_many: times {name}", peer_time / fastnb_time, target)
    metrics.record_high(
        "score_many: times river, on a sample",
        river_time / len(sample_texts) * len(texts) / fastnb_time,
    )
    metrics.record_high("score_many: MB/s", sum(map(len, texts)) / 1e6 / fastnb_time)


def test_classify_many_overhead_meets_target(timer, metrics):
    texts, labels = get_corpus("sms")
    classifier, test_messages = train_classifier(texts[::2], labels[::2]), texts[1::2] * 20
    classify_time, score_time = timer(
        make_length_checked_job(
            lambda: classifier.classify_many(test_messages, threads=1), len(test_messages)
        ),
        make_length_checked_job(
            lambda: classifier.score_many(test_messages, threads=1), len(test_messages)
        ),
        rounds=ROUNDS,
    )
    metrics.record_low(
        "classify_many on short texts: times score_many", classify_time / score_time, 1.5
    )


def test_learn_many_is_faster_than_wabbit(enron, timer, metrics):
    _, labelled_lines = format_wabbit_lines(*enron)
    wabbit_job = RemotePeer(VowpalWabbit).make_job(VowpalWabbit.train, labelled_lines)
    fastnb_time, peer_time = timer(lambda: train_classifier(*enron), wabbit_job)
    metrics.record_high("learn_many: times Vowpal Wabbit", peer_time / fastnb_time, 3)


def test_single_text_calls_are_faster_than_wabbit(timer, metrics):
    texts, labels = get_corpus("sms")
    lines, labelled_lines = format_wabbit_lines(texts, labels)
    classifier, wabbit = train_classifier(texts, labels), train_wabbit(labelled_lines)
    # Each fastnb round starts with an empty model. Vowpal Wabbit reuses a trained one, since page
    # faults in a new weight table would make it several times slower.
    empty_classifiers, warm_wabbit = (
        [Classifier() for _ in range(2 * ROUNDS)],
        train_wabbit(labelled_lines),
    )

    def classify_then_learn():
        model = empty_classifiers.pop()
        for text, label in zip(texts, labels, strict=True):
            model.classify(text)
            model.learn(text, label)

    times = timer(
        lambda: [classifier.score(text) for text in texts],
        wabbit.make_job(VowpalWabbit.predict_lines, lines),
        lambda: list(map(empty_classifiers.pop().learn, texts, labels, strict=True)),
        warm_wabbit.make_job(VowpalWabbit.learn_lines, labelled_lines),
        classify_then_learn,
        warm_wabbit.make_job(VowpalWabbit.predict_then_learn, lines, labelled_lines),
        rounds=ROUNDS,
    )
    targets = {"score": 2, "learn": 1.5, "classify then learn": 2}
    for (operation, target), fastnb_time, peer_time in zip(
        targets.items(), times[::2], times[1::2], strict=True
    ):
        note = f"{1e6 * fastnb_time / len(texts):.1f} µs against {1e6 * peer_time / len(texts):.1f}"
        metrics.record_high(
            f"{operation}, one SMS at a time: times Vowpal Wabbit",
            peer_time / fastnb_time,
            target,
            note,
        )


def test_explain_overhead_meets_target(timer, metrics):
    mails, labels = get_corpus("spamassassin")
    classifier, test_messages = Classifier(), mails[1::4]
    classifier.learn_many(mails[::2], labels[::2])

    def make_loop_job(function):
        return lambda: sum(1 for _ in map(function, test_messages))

    explain_time, score_time = timer(
        make_loop_job(classifier.explain), make_loop_job(classifier.score)
    )
    note = f"{1e6 * explain_time / len(test_messages):.0f} µs"
    metrics.record_low("explain a mail: times score", explain_time / score_time, 30, note)
