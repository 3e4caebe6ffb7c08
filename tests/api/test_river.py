import pickle
import subprocess
import sys

import pytest
from river import checks, compose, evaluate, metrics

from fastnb import Classifier, MultiClassifier
from fastnb.river import FastNBClassifier
from tests.support import HAM, SPAM, build_mixed_mail

MAILS, LABELS = build_mixed_mail(50)
TOPICS = {"billing": "refund invoice", "account": "reset password", "delivery": "late parcel"}
TICKETS = [(f"{words} {n}", label) for n in range(30) for label, words in TOPICS.items()]


def train_model(model, stream):
    for x, y in stream:
        model.learn_one(x, y)
    return model


@pytest.mark.parametrize("options", [{}, {"spam_label": True, "half_life": 500.0}], ids=str)
def test_estimator_passes_river_checks(options):
    """River's numeric rows are valid records, so every check applies unmodified."""
    model = FastNBClassifier(**options)
    assert "check_predict_proba_one" in {check.__name__ for check in checks.yield_checks(model)}
    checks.check_estimator(model)


@pytest.mark.parametrize("spam_label", [None, True])
def test_progressive_validation_scores_binary_stream_above_90_percent(spam_label):
    stream = [(mail, label == "spam") for mail, label in zip(MAILS, LABELS, strict=True)]
    for metric in (metrics.F1(), metrics.ROCAUC()):
        model = FastNBClassifier(spam_label)
        assert evaluate.progressive_val_score(stream, model, metric).get() > 0.9


def test_pipeline_validates_and_matches_standalone_model():
    stream = [({"body": text, "answer": label}, label) for text, label in TICKETS]
    model = compose.Discard("answer") | compose.Renamer({"body": "text"}) | FastNBClassifier()
    assert evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get() > 0.9
    standalone_model = train_model(FastNBClassifier(), TICKETS)
    assert model.predict_proba_one({"body": "parcel"}) == standalone_model.predict_proba_one(
        "parcel"
    )


@pytest.mark.parametrize("spam_label", [None, "junk"])
def test_untrained_model_predicts_nothing(spam_label):
    model = FastNBClassifier(spam_label)
    assert (model.predict_one("hello"), model.predict_proba_one("hello")) == (None, {})
    model.learn_one("hello", "junk", w=0)
    assert (model.predict_one("hello"), model.predict_proba_one("hello")) == (None, {})


def test_sample_weights_are_passed_to_classifier():
    stream = [(x, y, {"w": 1 + i % 4}) for i, (x, y) in enumerate(TICKETS)]
    model, reference = FastNBClassifier(), MultiClassifier()
    for x, y, kwargs in stream:
        reference.learn(x, y, weight=kwargs["w"])
    evaluate.progressive_val_score(stream, model, metrics.Accuracy())
    unweighted = train_model(FastNBClassifier(), TICKETS).predict_proba_one("late invoice")
    assert (
        model.predict_proba_one("late invoice")
        == reference.probabilities("late invoice")
        != unweighted
    )


def test_spam_label_selects_binary_classifier():
    names = ["junk" if label == "spam" else "ok" for label in LABELS]
    model, reference = (
        train_model(FastNBClassifier("junk"), zip(MAILS, names, strict=True)),
        Classifier(),
    )
    for mail, label in zip(MAILS, LABELS, strict=True):
        reference.learn(mail, label)
    assert model.predict_proba_one(SPAM)["junk"] == reference.classify(SPAM).probability
    assert [model.predict_one(HAM), model.predict_one(SPAM)] == ["ok", "junk"]
    cautious_model = model.clone({"threshold": reference.score(SPAM) + 1})
    assert train_model(cautious_model, zip(MAILS, names, strict=True)).predict_one(SPAM) == "ok"
    with pytest.raises(ValueError, match="cannot learn 'other'"):
        model.learn_one("hello", "other")


def test_pickle_keeps_counts_and_clone_keeps_only_options():
    model = train_model(FastNBClassifier(pairs=False), TICKETS)
    model_copy = pickle.loads(pickle.dumps(model))
    assert model_copy.predict_proba_one("parcel") == model.predict_proba_one("parcel") != {}
    assert model.clone().predict_one("parcel") is None
    assert model.clone().classifier.settings.pairs is False


@pytest.mark.parametrize("options", [{"threshold": 1}, {"spam_label": 1, "min_messages": 5}])
def test_constructor_rejects_inapplicable_options(options):
    with pytest.raises(TypeError, match=list(options)[-1]):
        FastNBClassifier(**options)


@pytest.mark.parametrize("name", ["river", "sklearn"])
def test_import_error_names_missing_library(name):
    code = f"import sys; sys.modules['{name}'] = None; import fastnb.{name}"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"MissingExtraError: fastnb.{name} needs" in stderr
