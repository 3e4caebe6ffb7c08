"""`MultiClassifier`: its scoring rule, its probabilities, and its in-memory and file models."""

import copy
import pickle
import random

import numpy as np
import pytest

from fastnb import Classifier, MailboxWarning, ModelError, MultiClassifier, models
from fastnb.kernels.abi.model_state import MULTICLASS_PARAMS
from fastnb.store import text_format
from fastnb.store.sqlite import commit
from tests.multiclass_reference import MulticlassReference
from tests.support import HAM, SPAM, require_corpus
from tools import corpora
from tools.sample_mail import generate_messages, write_mbox


def generate_tickets(count, class_count=7, seed=0):
    """Return texts and labels. All classes share one vocabulary, each with its own skew."""
    rng, words = random.Random(seed), [a + b + "x" for a in "abcdefghij" for b in "klmnopqrst"]
    labels = [rng.randrange(class_count) for _ in range(count)]
    texts = [
        " ".join(rng.choices(words[label * 7 % 90 :][:10] * 8 + words, k=rng.randint(2, 14)))
        for label in labels
    ]
    return texts, [f"class {label}" if label % 2 else label for label in labels]


def train_classifier(*data, **options):
    classifier = MultiClassifier(**options)
    classifier.learn_many(*data)
    return classifier


def export_text(classifier):
    return "".join(text_format.export_lines(classifier._store.take_snapshot()))


@pytest.mark.parametrize("half_life", [None, 5])
def test_class_scores_match_reference(half_life):
    classifier, reference = MultiClassifier(half_life=half_life), MulticlassReference(half_life)
    for index, (message, label) in enumerate(zip(*generate_tickets(250), strict=True)):
        classifier.learn(message, label, weight=1 + index % 2)
        reference.learn(message, label, 1 + index % 2)
    for message in generate_tickets(30, seed=1)[0]:
        class_scores = reference.compute_class_scores(message)
        best, second = sorted(class_scores, key=class_scores.get, reverse=True)[:2]
        clues = classifier.explain(message)
        assert {(clue.label, clue.rival) for clue in clues} == {(best, second)}
        margin = MULTICLASS_PARAMS.logit_scale * (class_scores[best] - class_scores[second])
        assert sum(clue.log_odds for clue in clues) == pytest.approx(margin, abs=5e-3)


def test_single_and_batch_predictions_agree():
    classifier, texts = (
        train_classifier(*generate_tickets(400)),
        [*generate_tickets(3000, seed=1)[0], "", "unknown"],
    )
    predictions, distributions = (
        classifier.predict_many(texts),
        list(map(classifier.probabilities, texts)),
    )
    assert (
        predictions
        == list(map(classifier.predict, texts))
        == [next(iter(row)) for row in distributions]
    )
    assert predictions == classifier.predict_many(texts, threads=1)
    matrix = np.exp(classifier.log_probabilities_many(texts))
    assert matrix == pytest.approx(
        np.array([[*map(row.get, classifier.classes)] for row in distributions])
    )
    assert matrix.sum(axis=1) == pytest.approx(1, abs=1e-12)
    top_probabilities = [row.probability for row in classifier.classify_many(texts)]
    assert top_probabilities == pytest.approx(matrix.max(axis=1).tolist())


@pytest.mark.long
def test_banking77_predictions_are_accurate_and_calibrated():
    texts, labels = corpora.load_topic_corpus(require_corpus("banking77"), "train")
    results = train_classifier(texts[:8000], labels[:8000]).classify_many(texts[8000:])
    is_correct = np.array([result.label for result in results]) == labels[8000:]
    assert is_correct.mean() > 0.87
    assert np.mean([result.probability for result in results]) == pytest.approx(
        is_correct.mean(), abs=0.03
    )


def test_rows_sorted_by_label_give_same_model():
    texts, labels = generate_tickets(300)
    rows = sorted(zip(texts, labels, strict=True), key=lambda row: str(row[1]))
    assert export_text(train_classifier(*zip(*rows, strict=True))) == export_text(
        train_classifier(texts, labels)
    )


def test_predict_fails_with_no_classes_and_works_with_one():
    classifier = MultiClassifier()
    assert (classifier.probabilities("a"), classifier.predict_many([])) == ({}, [])
    for call in (
        classifier.predict,
        classifier.explain,
        lambda message: classifier.predict_many([message]),
    ):
        with pytest.raises(ModelError, match="no classes yet"):
            call("a")
    classifier.learn("a", "only")
    assert (classifier.predict("b"), classifier.probabilities("a")) == ("only", {"only": 1})


def test_labels_keep_their_types_after_save(tmp_path):
    labels = [1, "1", np.int64(2), np.str_("é\0\n"), 10**30]
    train_classifier(["one", "text", "two", "odd", "huge"], labels).save(tmp_path / "m")
    actual = MultiClassifier.open(tmp_path / "m").predict_many(
        ["one", "text", "two", "odd", "huge"]
    )
    assert (actual, list(map(type, actual))) == (labels, [int, str, int, str, int])


@pytest.mark.parametrize("label", [None, 1.5, float("nan"), b"bytes", ("a",), ["a"], "x" * 2000])
def test_learn_rejects_invalid_label(label):
    classifier = MultiClassifier()
    with pytest.raises((TypeError, ValueError), match=r"label|unhashable"):
        classifier.learn("a", label)
    with pytest.raises((TypeError, ValueError), match="label"):
        classifier.learn_many(["a", "b"], ["fine", label])
    assert classifier.classes == []


def test_learn_skips_known_mail_and_relabels_on_new_label():
    classifier = MultiClassifier()
    assert classifier.learn_many([HAM, SPAM], ["work", "ads"]) == (2, 0, 0)
    assert classifier.learn(HAM, "work") == (0, 0, 1)
    assert classifier.learn(HAM, "home") == (0, 1, 0)
    assert classifier.info().messages == {"ads": 1, "home": 1}
    assert list(classifier.probabilities(HAM)) == ["home", "ads"]
    with pytest.warns(MailboxWarning, match="with two labels"):
        assert classifier.learn_many([SPAM, SPAM], [1, 2]) == (0, 0, 0)


def test_unlearn_removes_every_count():
    classifier, test_texts = (
        train_classifier(*generate_tickets(300), half_life=None),
        generate_tickets(20, seed=2)[0],
    )
    expected, token_count = classifier.log_probabilities_many(test_texts), classifier.info().tokens
    texts, labels = generate_tickets(6, class_count=12, seed=3)
    classifier.learn_many(texts, labels, ids=range(6))
    assert classifier.info().tokens > token_count
    assert all(classifier.unlearn(id=message_id) for message_id in range(6))
    assert classifier.info().tokens == token_count
    assert np.exp(classifier.log_probabilities_many(test_texts)) == pytest.approx(
        np.exp(expected), abs=0.01
    )


def test_class_counts_decay_only_when_that_class_learns():
    classifier = MultiClassifier(half_life=10)
    classifier.learn_many(["refund", "password"], ["billing", "account"])
    get_count = lambda word, label: classifier.explain(word, label)[0].count  # noqa: E731
    initial_counts = get_count("refund", "billing"), get_count("password", "account")
    classifier.learn_many(["invoice"] * 50, "billing")
    final_counts = get_count("refund", "billing"), get_count("password", "account")
    assert final_counts == pytest.approx((initial_counts[0] / 32, initial_counts[1]))


def test_mailbox_methods_learn_and_classify(tmp_path):
    paths = {
        name: write_mbox(tmp_path / name, generate_messages(name, 20)) for name in ("ham", "spam")
    }
    classifier = MultiClassifier()
    assert classifier.learn_mailboxes({"work": paths["ham"], 7: [paths["spam"]]}).new == 40
    assert classifier.learn_mailbox(paths["ham"], "work").known == 20
    assert classifier.predict_many([HAM, SPAM]) == ["work", 7]
    assert {result.label for result in classifier.classify_mailbox(paths["spam"])} == {7}


@pytest.mark.parametrize("options", [{}, {"half_life": 3}, {"max_tokens": 1500}])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_file_model_matches_memory_model(tmp_path, monkeypatch, options, is_loaded):
    monkeypatch.setattr(commit, "_MAX_JOURNAL_LIMIT_BYTES", 20_000)
    path, in_memory = tmp_path / "m", train_classifier(*generate_tickets(100), **options)
    in_memory.save(path)
    file_backed, reader, rng = (
        MultiClassifier.open(path),
        MultiClassifier.open(path),
        random.Random(0),
    )
    for message, label in zip(*generate_tickets(120, class_count=300, seed=1), strict=True):
        writer, message_id = (
            file_backed if is_loaded else MultiClassifier.open(path),
            rng.randrange(20),
        )
        change = rng.choice(
            [
                lambda model: model.learn(message, label),  # noqa: B023
                lambda model: model.learn(message, label, id=message_id),  # noqa: B023
                lambda model: model.unlearn(id=message_id),  # noqa: B023
            ]
        )
        assert change(writer) == change(in_memory)
        expected = in_memory.probabilities(message)
        assert reader.probabilities(message) == writer.probabilities(message) == expected
    assert export_text(file_backed) == export_text(in_memory)
    models.check(path)


def test_copies_match_original_and_merge_is_rejected(tmp_path):
    classifier = MultiClassifier.open(tmp_path / "m", create=True)
    classifier.learn_many(*generate_tickets(900, class_count=400), ids=range(900))
    models.backup(tmp_path / "m", tmp_path / "backup")
    models.import_model(models.export_model(tmp_path / "m"), tmp_path / "imported")
    copies = [MultiClassifier.open(tmp_path / name) for name in ("backup", "imported")]
    for model_copy in (*copies, pickle.loads(pickle.dumps(classifier)), copy.copy(classifier)):
        assert export_text(model_copy) == export_text(classifier)
        assert model_copy.probabilities("akx blx") == classifier.probabilities("akx blx")
        assert model_copy.unlearn(id=899)
    with pytest.raises(ModelError, match="only spam filters"):
        models.merge([tmp_path / "m", tmp_path / "backup"], tmp_path / "merged")


def test_classifiers_reject_model_of_other_kind(tmp_path, model_path):
    train_classifier(*generate_tickets(20)).save(tmp_path / "m")
    with pytest.raises(ModelError, match="not a spam filter"):
        Classifier.open(tmp_path / "m")
    with pytest.raises(ModelError, match="is a spam filter"):
        MultiClassifier.open(model_path)
    open_classifier = MultiClassifier.open(tmp_path / "m")
    open_classifier.predict_many(["a"])
    models.backup(model_path, tmp_path / "m", overwrite=True)
    for call in (lambda: open_classifier.predict("a"), lambda: open_classifier.learn("a", 1)):
        with pytest.raises(ModelError, match="is a spam filter"):
            call()
    with pytest.raises(TypeError, match="unknown option 'threshold'"):
        MultiClassifier(threshold=1)
    with pytest.raises(ValueError, match="rule must be"):
        Classifier(rule="classes")
