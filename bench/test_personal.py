"""The effect of a user model's corrections over a base model, on mail that neither has learned."""

import itertools
import re
from collections import defaultdict

import numpy as np
import pytest

from bench.workloads import get_corpus
from fastnb import Classifier


@pytest.fixture(scope="module")
def base_model():
    messages, labels = get_corpus("spamassassin")
    classifier = Classifier()
    classifier.learn_many(messages[::2], labels[::2])
    return classifier


@pytest.fixture
def user_model_factory(base_model, tmp_path):
    counter = itertools.count()
    return lambda: Classifier.open(tmp_path / str(next(counter)), create=True, base=base_model)


def get_held_out_mails(class_name):
    messages, labels = get_corpus("spamassassin")
    return [
        message
        for message, label in zip(messages[1::2], labels[1::2], strict=True)
        if label == class_name
    ]


def predict_spam_mask(classifier, messages):
    return classifier.score_many(messages) > classifier.settings.threshold


def test_one_correction_affects_only_its_sender(base_model, user_model_factory, metrics):
    ham, by_sender = get_held_out_mails("ham"), defaultdict(list)
    for index, mail in enumerate(ham):
        if sender := re.search(rb"(?im)^from:.*", mail):
            by_sender[sender[0]].append(index)
    was_spam, sender_flip_rates, other_flip_rates = predict_spam_mask(base_model, ham), [], []
    for indices in (indices for indices in by_sender.values() if len(indices) >= 4):
        user_model = user_model_factory()
        user_model.learn(ham[indices[0]], "spam")
        is_spam = predict_spam_mask(user_model, ham)
        sender_flip_rates.append(is_spam[indices[1:]].mean())
        other_flip_rates.append(np.delete(is_spam & ~was_spam, indices).mean())
    note = f"{len(sender_flip_rates)} senders"
    metrics.record_high(
        "one correction: % of that sender's mail turned", 100 * np.mean(sender_flip_rates), 85, note
    )
    metrics.record_low(
        "one correction: % of other ham turned", 100 * np.mean(other_flip_rates), 0.5
    )


def test_reporting_missed_spam_keeps_false_positives_low(base_model, user_model_factory, metrics):
    user_model, spam, ham = (
        user_model_factory(),
        get_corpus("modern-spam").messages,
        get_held_out_mails("ham"),
    )
    for mail in spam[:200]:
        if user_model.classify(mail).verdict != "spam":
            user_model.learn(mail, "spam")
    note = f"{user_model.info().spam_messages} reports"
    for name, classifier in (("the site", base_model), ("a user who reports spam", user_model)):
        metrics.record_high(
            f"{name}: % of newer spam caught",
            100 * predict_spam_mask(classifier, spam[200:]).mean(),
            None,
            note,
        )
        metrics.record_low(
            f"{name}: % of ham lost", 100 * predict_spam_mask(classifier, ham).mean(), 1
        )


def test_base_model_overhead_is_recorded(base_model, user_model_factory, timer, metrics):
    user_model, ham = user_model_factory(), get_held_out_mails("ham")
    for mail in get_corpus("modern-spam").messages[:30]:
        user_model.learn(mail, "spam")
    user_model.learn(ham[0], "ham")
    layered_time, base_time = timer(
        lambda: user_model.score_many(ham), lambda: base_model.score_many(ham)
    )
    metrics.record_low("score_many with a base: times as long as without", layered_time / base_time)
