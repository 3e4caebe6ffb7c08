"""The adaptive rule on unfamiliar mail, small training sets and repeated corrections."""

import itertools
import random

import pytest

from fastnb import Classifier
from tests.support import SPAM, build_mail, build_mixed_mail, require_corpus
from tools import corpora

UNFAMILIAR_FIELDS = [f"X-Route-{word}: {word} relay" for word in ("north", "south", "east", "west")]


def train_on_corpus(corpus, **options):
    classifier = Classifier(**options)
    classifier.learn_many(*corpora.load_corpus(require_corpus(corpus)))
    return classifier


def compute_spam_rate(classifier, messages):
    return sum(result.verdict == "spam" for result in classifier.classify_many(messages)) / len(
        messages
    )


def load_by_label(corpus, requested_label):
    return [
        message
        for message, label in zip(*corpora.load_corpus(require_corpus(corpus)), strict=True)
        if label == requested_label
    ]


@pytest.mark.long
def test_narrow_model_has_few_false_positives_on_other_corpus():
    assert (
        compute_spam_rate(train_on_corpus("nvdimm"), load_by_label("spamassassin", "ham")) <= 0.02
    )


@pytest.mark.long
@pytest.mark.parametrize("ham_count", [10, 30])
def test_small_ham_sample_gives_few_false_positives(ham_count):
    ham, spam = load_by_label("enron2", "ham"), load_by_label("enron2", "spam")
    random.Random(0).shuffle(ham)
    classifier = Classifier()
    classifier.learn_many(spam[:1000], "spam")
    classifier.learn_many(ham[:ham_count], "ham")
    assert compute_spam_rate(classifier, ham[ham_count:]) <= 0.03


@pytest.mark.long
def test_huge_mail_does_not_inflate_small_ham_sample():
    ham, spam = sorted(load_by_label("enron3", "ham"), key=len), load_by_label("enron3", "spam")
    classifier = Classifier()
    classifier.learn_many(spam[:1000], "spam")
    classifier.learn_many([ham[-1], *ham[200::440][:9]], "ham")
    assert compute_spam_rate(classifier, ham) <= 0.03


def test_explain_lists_unfamiliarity_penalty(trained_classifier):
    unfamiliar_mail = build_mail("claim a cheap casino bonus in four new words", *UNFAMILIAR_FIELDS)
    clues = trained_classifier.explain(unfamiliar_mail)
    (penalty,) = (clue for clue in clues if clue.token == "#unfamiliar")
    assert penalty.log_odds < 0 < trained_classifier.score(unfamiliar_mail)
    total = trained_classifier.prior + sum(clue.log_odds for clue in clues)
    assert total == pytest.approx(trained_classifier.score(unfamiliar_mail))


def test_spam_with_unfamiliar_relay_headers_is_still_spam(trained_classifier):
    relayed_spam = "".join(f"{field}\n" for field in UNFAMILIAR_FIELDS).encode() + SPAM
    assert trained_classifier.classify(relayed_spam).verdict == "spam"


def test_random_padding_does_not_change_spam_score(trained_classifier):
    padding = " ".join(map("".join, itertools.product("qxzj", repeat=5))).encode()
    assert trained_classifier.score(SPAM + padding) == pytest.approx(trained_classifier.score(SPAM))


def test_unlearn_restores_mean_familiarity():
    classifier, unfamiliar_mail = (
        Classifier(half_life=None),
        build_mail("cheap pills", *UNFAMILIAR_FIELDS),
    )
    classifier.learn_many(*build_mixed_mail(12))
    get_sums = lambda: classifier._store.get_settings_and_totals()[1].scores[-16:]  # noqa: E731
    initial_sums = memoryview(get_sums()).cast("d").tolist()
    classifier.learn(unfamiliar_mail, "spam")
    classifier.unlearn(unfamiliar_mail)
    total, weight = memoryview(get_sums()).cast("d")
    assert total / weight == pytest.approx(initial_sums[0] / initial_sums[1])


@pytest.mark.parametrize("count_per_label", [3, 12, 100])
@pytest.mark.parametrize(("label", "sign"), [("spam", 1), ("ham", -1)])
def test_repeated_correction_moves_score_monotonically(count_per_label, label, sign):
    classifier = Classifier()
    classifier.learn_many(*build_mixed_mail(count_per_label))
    for message in build_mixed_mail(3, first_index=500)[0]:
        classifier.learn(message, label)
        scores = [sign * classifier.score(message)]
        for _ in range(6):
            classifier.learn(message, label, again=True)
            scores.append(sign * classifier.score(message))
        assert scores == sorted(scores)


@pytest.mark.long
@pytest.mark.parametrize("positive_fraction", [0.1, 1])
def test_overlapping_classes_keep_accuracy_above_70_percent(positive_fraction):
    rng, reviews = (
        random.Random(0),
        zip(*corpora.load_topic_corpus(require_corpus("mr"), "train"), strict=True),
    )
    rows = [
        (text, y == "pos") for text, y in reviews if y == "neg" or rng.random() < positive_fraction
    ]
    classifier = Classifier()
    classifier.learn_many(*zip(*rows[1000:], strict=True))
    assert sum((classifier.score(text) > 0) == is_spam for text, is_spam in rows[:1000]) > 700


@pytest.mark.long
@pytest.mark.xfail(
    raises=AssertionError,
    reason="in about 1 of 4 message orders, calibration still relies on its history",
)
def test_training_on_errors_only_keeps_spam_recall():
    rows, classifier = (
        list(zip(*corpora.load_corpus(require_corpus("enron2")), strict=True)),
        Classifier(),
    )
    random.Random(2).shuffle(rows)
    for message, label in rows[:4000]:
        if classifier.classify(message).verdict != label:
            classifier.learn(message, label)
    spam = [message for message, label in rows[4000:] if label == "spam"]
    assert compute_spam_rate(classifier, spam) > 0.88
