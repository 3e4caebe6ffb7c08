"""MultiClassifier on standard test splits, against a linear SVM, fastText and Vowpal Wabbit."""

import functools
import random
import statistics

import numpy as np
import pytest

from bench.peers import libraries
from bench.peers.isolated.adapters import FastText, MulticlassWabbit, clean_text
from bench.peers.remote import RemotePeer
from fastnb import MultiClassifier
from fastnb.evaluation.metrics import compute_calibration_error
from tests.support import require_corpus
from tools.corpora import TOPIC_CORPORA, load_topic_corpus
from tools.sample_mail import iter_random_texts

FASTTEXT_OPTIONS = {"epoch": 25, "lr": 0.5, "wordNgrams": 2, "dim": 50}


def train_classifier(texts, labels):
    classifier = MultiClassifier()
    classifier.learn_many(texts, labels, threads=1)
    return classifier


def compute_accuracy_percent(predicted_labels, name):
    return 100 * np.mean(
        np.array(predicted_labels) == np.array(load_topic_corpus(name, "test").labels)
    )


def compute_top_class_ece(predictions, labels):
    """Return the expected calibration error of the top class's probability."""
    predicted_labels, probabilities = map(np.array, zip(*predictions, strict=True))
    return compute_calibration_error(probabilities, predicted_labels == labels)


@functools.cache
def get_clean_texts(name, split):
    return list(map(clean_text, load_topic_corpus(require_corpus(name), split).messages))


@functools.cache
def evaluate_best_svm(name):
    """Return the better SVM configuration's test accuracy, and whether it uses word pairs."""
    pipelines = (
        libraries.train_linear_svm(*load_topic_corpus(name, "train"), use_pairs=use_pairs)
        for use_pairs in (False, True)
    )
    accuracies = [
        compute_accuracy_percent(pipeline.predict(load_topic_corpus(name, "test").messages), name)
        for pipeline in pipelines
    ]
    return max(accuracies), accuracies[1] > accuracies[0]


@pytest.fixture(scope="module")
def fasttext_factory():
    @functools.cache
    def start_fasttext(name):
        return RemotePeer(
            FastText,
            get_clean_texts(name, "train"),
            load_topic_corpus(name, "train").labels,
            FASTTEXT_OPTIONS,
        )

    return start_fasttext


def start_wabbit(name):
    return RemotePeer(
        MulticlassWabbit, get_clean_texts(name, "train"), load_topic_corpus(name, "train").labels
    )


def test_multiclass_accuracy_exceeds_peers(metrics, fasttext_factory):
    accuracies, svm_accuracies = [], []
    for name in TOPIC_CORPORA:
        wabbit = start_wabbit(name)
        wabbit.call(MulticlassWabbit.train)
        fasttext_labels = fasttext_factory(name).call(
            FastText.predict, get_clean_texts(name, "test")
        )
        peer_accuracies = (
            compute_accuracy_percent(
                [tags[0].removeprefix("__label__") for tags in fasttext_labels], name
            ),
            compute_accuracy_percent(
                wabbit.call(MulticlassWabbit.predict, get_clean_texts(name, "test")), name
            ),
        )
        texts, labels = load_topic_corpus(name, "test")
        predictions = train_classifier(*load_topic_corpus(name, "train")).classify_many(texts)
        accuracies.append(
            compute_accuracy_percent([prediction.label for prediction in predictions], name)
        )
        svm_accuracies.append(evaluate_best_svm(name)[0])
        note = "fastText {:.2f}, Vowpal Wabbit {:.2f}, SVM {:.2f}".format(
            *peer_accuracies, svm_accuracies[-1]
        )
        metrics.record_high(f"{name}: % right", accuracies[-1], max(peer_accuracies) + 0.01, note)
        metrics.record_low(
            f"{name}: calibration error", compute_top_class_ece(predictions, labels), 0.05
        )
    metrics.record_high(
        "topics: mean % right",
        statistics.mean(accuracies),
        statistics.mean(svm_accuracies),
        "the SVM's",
    )


@pytest.mark.parametrize("name", ["news20", "banking77"])
def test_multiclass_training_is_faster_than_peers(timer, metrics, name):
    train_corpus, use_pairs = load_topic_corpus(name, "train"), evaluate_best_svm(name)[1]
    fastnb_time, svm_time, peer_time = timer(
        lambda: train_classifier(*train_corpus),
        lambda: libraries.train_linear_svm(*train_corpus, use_pairs=use_pairs),
        start_wabbit(name).make_job(MulticlassWabbit.train),
        timeout_seconds=15,
    )
    metrics.record_high(
        f"{name}: training, times as fast as the SVM",
        svm_time / fastnb_time,
        25,
        f"{fastnb_time:.3f} s",
    )
    metrics.record_high(
        f"{name}: training, times as fast as Vowpal Wabbit", peer_time / fastnb_time, 4
    )


@pytest.mark.parametrize("name", ["news20", "banking77"])
def test_multiclass_prediction_is_faster_than_fasttext(timer, metrics, fasttext_factory, name):
    """Both start from raw text, so fastText's time includes cleaning it."""
    peer, classifier = fasttext_factory(name), train_classifier(*load_topic_corpus(name, "train"))
    texts = load_topic_corpus(name, "test").messages
    fastnb_time, peer_time, predict_only_time = timer(
        lambda: classifier.predict_many(texts, threads=1),
        peer.make_job(FastText.clean_and_predict, texts),
        peer.make_job(FastText.predict, get_clean_texts(name, "test")),
        rounds=15,
    )
    note = f"{1e6 * fastnb_time / len(texts):.1f} µs a text; "
    note += f"{predict_only_time / fastnb_time:.1f} if its text is cleaned"
    metrics.record_high(
        f"{name}: predicting, times as fast as fastText", peer_time / fastnb_time, 4, note
    )


def test_memory_per_count_is_bounded_with_1000_classes(metrics):
    rng, shared_words = random.Random(0), next(iter_random_texts(1, 2000)).split()
    texts = [
        f"{unique_words} {' '.join(rng.sample(shared_words, 20))}"
        for unique_words in iter_random_texts(20_000, 10, 1)
    ]
    classifier = train_classifier(texts, [index % 1000 for index in range(len(texts))])
    with classifier._store.read_model() as model:
        table = model.table
        byte_count = 8 * (len(table.slots) + table.pool_end) + 2 * len(table.fingerprints)
    entry_count = classifier.info().tokens
    metrics.record_low(
        "1,000 classes: bytes for each stored count",
        byte_count / entry_count,
        100,
        f"of {entry_count:,}",
    )
