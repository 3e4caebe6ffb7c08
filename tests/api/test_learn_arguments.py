"""Accepted types of labels, weights and ids, and detection of raw mail passed as `str`."""

import shutil
import uuid

import numpy as np
import pytest

from fastnb import Classifier, MultiClassifier, models
from tests.support import FIXTURES, HAM, SPAM, build_mixed_mail


@pytest.mark.parametrize(
    "labels",
    [("Ham", "SPAM"), (False, True), (0, 1), np.array([0, 1]), np.array([False, True])],
    ids=str,
)
def test_learn_accepts_str_bool_and_int_labels(labels):
    single, batch = Classifier(rule="counts"), Classifier(rule="counts")
    for text, label in zip(["lunch", "pills"], labels, strict=True):
        single.learn(text, label)
    batch.learn_many(["lunch", "pills"], labels)
    assert single.score("pills") == batch.score("pills") > 0 > batch.score("lunch")


@pytest.mark.parametrize("label", ["junk", 2, -1, None, float("nan"), "1"])
def test_learn_rejects_invalid_label(label):
    for learn in (Classifier().learn, lambda text, value: Classifier().learn_many([text], [value])):
        with pytest.raises(ValueError, match="MultiClassifier"):
            learn("pills", label)


@pytest.mark.parametrize("rule", ["adaptive", "counts"])
def test_weight_multiplies_counts_and_is_unlearned(rule):
    classifier = Classifier(rule=rule, half_life=None)
    classifier.learn("pills", True, weight=2.5, id=1)
    assert classifier.learn_many(["pills", "casino"], True, weights=np.array([0.5, 0])).new == 1
    assert (classifier.counts("pills").spam, classifier.counts("casino").spam) == (3, 0)
    assert classifier.unlearn(id=1)
    assert classifier.counts("pills").spam == 0.5


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), "2", None])
def test_learn_rejects_invalid_weight(weight):
    with pytest.raises((TypeError, ValueError), match="weight must be"):
        Classifier().learn("pills", "spam", weight=weight)


def test_learn_accepts_uuid_as_id():
    classifier, message_id = Classifier(), uuid.UUID(int=7)
    classifier.learn({"text": "pills", "author": "x"}, "spam", id=message_id)
    assert (
        classifier.learn_many([{"author": "x", "text": "pills"}], "spam", ids=[message_id]).known
        == 1
    )
    assert classifier.unlearn(id=str(message_id))


def test_repr_shows_location_and_counts(trained_classifier, model_path):
    assert repr(trained_classifier).startswith("<Classifier in memory: 60 ham, 60 spam, ")
    with Classifier.open(model_path) as file_backed:
        assert repr(file_backed) == repr(trained_classifier).replace(
            "in memory", repr(str(model_path))
        )
    assert repr(file_backed) == f"<Classifier {str(model_path)!r}: not readable>"
    assert repr(MultiClassifier()) == "<MultiClassifier in memory: 0 classes, 0 messages, 0 counts>"


RAW_MAIL_TEXT = SPAM.decode()
CALLS_WITH_RAW_TEXT = [
    lambda classifier: classifier.score(RAW_MAIL_TEXT),
    lambda classifier: classifier.classify(
        "\ufeffFrom a@b Mon Mar  4 09:15:00 2024\n" + RAW_MAIL_TEXT
    ),
    lambda classifier: classifier.explain(RAW_MAIL_TEXT.replace("\n", "\r\n")),
    lambda classifier: classifier.score_many(["a text", HAM, RAW_MAIL_TEXT]),
    lambda classifier: classifier.learn(RAW_MAIL_TEXT, "spam"),
    lambda classifier: classifier.learn(RAW_MAIL_TEXT, "spam", id=1),
    lambda classifier: classifier.learn_many([RAW_MAIL_TEXT], "spam"),
]


@pytest.mark.parametrize("call", CALLS_WITH_RAW_TEXT)
def test_mail_model_rejects_raw_mail_as_str(trained_classifier, model_path, call):
    for classifier in (trained_classifier, Classifier.open(model_path)):
        with pytest.raises(ValueError, match='"rb"'):
            call(classifier)
        assert classifier.info()[1:3] == (60, 60)
        assert classifier.score("Note: cheap casino\n\nclaim a prize") > 0
        classifier.learn("a plain text", "ham")
        call(classifier)


@pytest.mark.parametrize("call", CALLS_WITH_RAW_TEXT)
def test_user_model_over_mail_model_rejects_raw_mail_as_str(model_path, tmp_path, call):
    classifier = Classifier.open(tmp_path / "user", base=model_path, create=True)
    with pytest.raises(ValueError, match='"rb"'):
        call(classifier)
    assert classifier.info()[1:3] == (0, 0)
    classifier.learn("a plain text", "ham")
    call(classifier)


def test_release_1_model_detects_whether_it_has_learned_texts(tmp_path):
    for name in ("format-1", "journal"):
        shutil.copy(FIXTURES / f"release-1/{name}.fastnb", tmp_path / name)
        lines = (FIXTURES / f"release-1/{name}.txt").read_text().splitlines()
        models.import_model(lines, tmp_path / f"{name} imported")
    for suffix in ("", " imported"):
        assert Classifier.open(tmp_path / f"journal{suffix}").score(RAW_MAIL_TEXT) > 0
        classifier = Classifier.open(tmp_path / f"format-1{suffix}")
        classifier.learn_many(*build_mixed_mail(16))
        with pytest.raises(ValueError, match="raw mail"):
            classifier.score(RAW_MAIL_TEXT)
