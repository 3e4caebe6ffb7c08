import collections
import math
import random

import numpy as np
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.naive_bayes import MultinomialNB

import fastnb
from fastnb import Classifier
from tests import reference as reference_rules
from tests.support import HAM, SPAM, build_mixed_mail, require_corpus
from tools import corpora
from tools.sample_mail import generate_message, generate_messages

RULES = ["adaptive", "counts"]


@pytest.mark.parametrize(("half_life", "alpha"), [(None, 1), (50, 0.1), (3, 1)])
def test_counts_rule_matches_reference(half_life, alpha):
    classifier = Classifier(rule="counts", half_life=half_life, alpha=alpha)
    reference = reference_rules.CountsReference(half_life, alpha)
    for mail, label in zip(*build_mixed_mail(70), strict=True):
        assert classifier.score(mail) == pytest.approx(reference.score(mail), abs=1e-4)
        classifier.learn(mail, label)
        reference.learn(mail, label)


@pytest.mark.parametrize("half_life", [None, 40])
@pytest.mark.parametrize("noise", [0, 0.15])
def test_adaptive_rule_matches_reference(half_life, noise):
    classifier, reference = (
        Classifier(half_life=half_life),
        reference_rules.AdaptiveReference(half_life),
    )
    rng = random.Random(0)
    for mail, label in zip(*build_mixed_mail(70), strict=True):
        label = rng.choice(["ham", "spam"]) if rng.random() < noise else label
        assert classifier.score(mail) == pytest.approx(reference.score(mail), abs=1e-3)
        classifier.learn(mail, label)
        reference.learn(mail, label)


def test_counts_rule_without_presence_matches_scikit_learn():
    mails, labels = (
        generate_messages("ham", 50) + generate_messages("spam", 20),
        ["ham"] * 50 + ["spam"] * 20,
    )
    test_mails = build_mixed_mail(10, first_index=100)[0]
    bags = [collections.Counter(map(str, fastnb.tokens(mail))) for mail in mails + test_mails]
    vectoriser = DictVectorizer().fit(bags[:70])
    sklearn_model = MultinomialNB().fit(vectoriser.transform(bags[:70]), labels)
    expected = sklearn_model.predict_joint_log_proba(vectoriser.transform(bags[70:])) @ [-1, 1]
    classifier = Classifier(rule="counts", presence=False, half_life=None)
    classifier.learn_many(mails, labels)
    assert classifier.score_many(test_mails) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("half_life", "filler_count"),
    [(10, 0), (1000, 77), pytest.param(5000, 10_000_000, marks=pytest.mark.long)],
)
def test_count_halves_after_half_life(tmp_path, rule, half_life, filler_count):
    classifier = Classifier(rule=rule, half_life=half_life)
    for start in range(0, filler_count, 500_000):
        classifier.learn_many(["filler"] * min(filler_count - start, 500_000), "spam")
    classifier.learn("marker", "spam")
    assert classifier.counts("marker") == pytest.approx((0, 1), rel=1e-4)
    classifier.learn_many(["filler"] * (half_life // 2), "spam")
    classifier.save(tmp_path / "model")
    with Classifier.open(tmp_path / "model") as reopened_classifier:
        reopened_classifier.learn_many(["filler"] * (half_life // 2), "spam")
        assert reopened_classifier.counts("marker").spam == pytest.approx(0.5, rel=1e-4)
        reopened_classifier.learn_many(["filler"] * (5 * half_life), "spam")
        assert reopened_classifier.counts("marker").spam == pytest.approx(1 / 64, rel=1e-4)


@pytest.mark.parametrize(("rule", "expected_count"), [("adaptive", 1), ("counts", 0.5)])
def test_message_decays_other_class_only_under_counts_rule(rule, expected_count):
    classifier = Classifier(rule=rule, half_life=10)
    classifier.learn("marker", "ham")
    classifier.learn_many(["filler"] * 10, "spam")
    assert classifier.counts("marker").ham == pytest.approx(expected_count)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("presence", [True, False])
def test_clues_and_prior_sum_to_score(rule, presence):
    classifier = Classifier(rule=rule, presence=presence)
    classifier.learn_many(*build_mixed_mail(40))
    log_odds = [clue.log_odds for clue in classifier.explain(SPAM)]
    assert sum(log_odds) + classifier.prior == pytest.approx(classifier.score(SPAM))
    assert log_odds == sorted(log_odds, key=abs, reverse=True)
    assert classifier.score(SPAM + b" never seen before") == classifier.score(SPAM)


def test_undertrained_model_is_unsure_and_reports_missing_mail():
    classifier = Classifier()
    classifier.learn_many(
        generate_messages("ham", 30) + generate_messages("spam", 9), ["ham"] * 30 + ["spam"] * 9
    )
    assert [result.verdict for result in classifier.classify_many([HAM, SPAM])] == ["unsure"] * 2
    assert classifier.info().missing == "1 more spam"
    classifier.learn(generate_message("spam", 9), "spam")
    assert [result.verdict for result in classifier.classify_many([HAM, SPAM])] == ["ham", "spam"]


@pytest.mark.parametrize("empty_message", [b"", "", b"\r\n", " "])
def test_empty_message_is_unsure(trained_classifier, empty_message):
    trained_classifier.configure(threshold=-50)
    assert trained_classifier.classify(empty_message).verdict == "unsure"


def test_thresholds_determine_verdict(trained_classifier):
    score = trained_classifier.score(SPAM)
    for low, high, verdict in ((-2, -1, "spam"), (-1, 1, "unsure"), (1, 2, "ham")):
        trained_classifier.configure(ham_threshold=score + low, threshold=score + high)
        assert trained_classifier.classify(SPAM) == (
            verdict,
            score,
            pytest.approx(1 / (1 + math.exp(-score))),
        )


def test_learn_again_corrects_misclassified_mail(trained_classifier):
    scores = [trained_classifier.score(SPAM)]
    while trained_classifier.classify(SPAM).verdict != "ham":
        trained_classifier.learn(SPAM, "ham", again=True)
        scores.append(trained_classifier.score(SPAM))
        assert scores[-1] < scores[-2] and len(scores) < 30
    assert trained_classifier.info().ham_messages == 61


@pytest.mark.long
@pytest.mark.parametrize("corpus", ["spamassassin", "enron2", "sms"])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_correction_moves_score_towards_label(corpus, noise):
    classifier, deltas, rng = Classifier(), [], random.Random(0)
    for mail, label in zip(*corpora.load_corpus(require_corpus(corpus)), strict=True):
        label = rng.choice(["ham", "spam"]) if rng.random() < noise else label
        # An undertrained model is "unsure" even for a correct score, which is not an error.
        result, is_ready = classifier.classify(mail), not classifier.info().missing
        if classifier.learn(mail, label).new and result.verdict != label and is_ready:
            deltas.append(
                (classifier.score(mail) - result.log_odds) * (1 if label == "spam" else -1)
            )
    assert len(deltas) > 50
    assert np.min(deltas) > 0
