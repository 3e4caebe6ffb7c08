"""Large batches are scored from a frozen copy of the table, which must give the same scores."""

import pytest

from fastnb import Classifier
from fastnb.model import views
from tests.support import SPAM, build_mixed_mail, load_raw_mail, require_corpus
from tools import corpora
from tools.sample_mail import iter_random_texts


@pytest.fixture(autouse=True)
def immediate_freezing(monkeypatch):
    monkeypatch.setattr(views, "_FREEZE_BYTES_PER_TOKEN", 0)


def count_frozen_slots(classifier):
    with classifier._store.read_model() as model:
        return len(model.select_bulk_state(0).frozen_table.entries)


def assert_frozen_scores_match(classifier, messages):
    assert classifier.classify_many(messages) == list(map(classifier.classify, messages))
    assert count_frozen_slots(classifier)


@pytest.mark.parametrize("tokens_per_bucket", [1, 3, 6])
def test_frozen_scores_match_with_repeated_tokens(monkeypatch, tokens_per_bucket):
    monkeypatch.setattr(views, "_TOKENS_PER_BUCKET", tokens_per_bucket)
    classifier, texts = Classifier(), list(iter_random_texts(60, 40))
    classifier.learn_many(*build_mixed_mail(40))
    classifier.learn_many(texts[:40], ["ham", "spam"] * 20)
    repeated_texts = [f"{text} {text[:100]} {text}" for text in texts]
    assert_frozen_scores_match(
        classifier, [*build_mixed_mail(40, first_index=20)[0], *repeated_texts, "", b"", SPAM * 50]
    )


def test_generation_wraparound_causes_no_false_repeats(trained_classifier):
    for gap in (253, 254, 255, 256):
        assert_frozen_scores_match(trained_classifier, [SPAM, *[b"Subject: other\n\n"] * gap] * 3)


def test_frozen_scores_match_when_model_sizes_alternate(trained_classifier):
    larger_classifier, texts = Classifier(), list(iter_random_texts(60, 40))
    larger_classifier.learn_many(texts, ["ham", "spam"] * 30)
    for _ in range(2):
        assert_frozen_scores_match(larger_classifier, texts)
        assert_frozen_scores_match(trained_classifier, [SPAM] * 195)


def test_scoring_falls_back_if_freezing_fails(trained_classifier, monkeypatch):
    monkeypatch.setattr(views, "_TOKENS_PER_BUCKET", 1 << 20)
    monkeypatch.setattr(views, "_EXTRA_SLOT_COUNT", 0)
    assert trained_classifier.classify_many([SPAM]) == [trained_classifier.classify(SPAM)]
    assert not count_frozen_slots(trained_classifier)


def test_frozen_scores_match_with_unfamiliarity_penalty():
    messages, labels = corpora.load_corpus(require_corpus("spamassassin"))
    classifier, training_mail = Classifier(), messages[::10]
    classifier.learn_many(training_mail, labels[::10])
    unseen_mail = load_raw_mail("modern-spam")[::10]
    assert any(
        clue.token == "#unfamiliar"
        for message in unseen_mail
        for clue in classifier.explain(message)
    )
    assert_frozen_scores_match(classifier, unseen_mail + training_mail[::5])


@pytest.mark.parametrize("is_file_backed", [False, True])
def test_every_change_invalidates_frozen_copy(trained_classifier, model_path, is_file_backed):
    reader = Classifier.open(model_path, readonly=True) if is_file_backed else trained_classifier
    writer = Classifier.open(model_path) if is_file_backed else trained_classifier
    results = set()
    for change in (
        lambda: None,
        lambda: writer.learn(SPAM, "ham"),
        lambda: writer.learn("cheap pills", "ham"),
        lambda: writer.unlearn(SPAM),
        lambda: writer.configure(threshold=50),
    ):
        change()
        assert_frozen_scores_match(reader, [SPAM])
        results.add(reader.classify_many([SPAM])[0])
    assert len(results) == 5
