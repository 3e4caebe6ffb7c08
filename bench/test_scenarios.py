"""Scenarios that risk overconfident errors: unfamiliar mail, little ham, short texts, padding."""

import email
import random
import statistics

import numpy as np
import pytest

from bench import scenarios
from bench.accuracy import drop_warm_up
from bench.peers.online import TEXT_PEERS, get_peer_scores
from bench.peers.remote import INSTALL_COMMAND
from bench.recorder import format_peer_metrics
from bench.test_hidden_text import find_parts
from bench.test_training_patterns import (
    count_spam_verdicts,
    filter_by_label,
    split_corpus,
    train_classifier,
)
from fastnb import Settings
from fastnb.evaluation.metrics import compute_roca_percent
from tests.support import skip_or_fail
from tools.corpora import ALL_MAIL_CORPORA, SHORT_TEXT_CORPORA

SEEDS = range(200, 210)  # disjoint from the seeds of `bench.search`


def compute_rates(trials):
    return np.array([trial.score_held_out().compute_spam_percentages() for trial in trials]).T


@pytest.mark.parametrize("name", ALL_MAIL_CORPORA)
def test_cross_corpus_error_rates_meet_targets(metrics, name):
    for trial in scenarios.build_cross_corpus_trials(
        name, [other_name for other_name in ALL_MAIL_CORPORA if other_name != name]
    ):
        fpr, tpr = trial.score_held_out().compute_spam_percentages()
        metrics.record_low(f"{name}'s model, {trial.name}: % of ham lost", fpr, 2)
        if name[:5] == trial.name[:5]:
            metrics.record_high(f"{name}'s model, {trial.name}: % of spam caught", tpr, 75)


@pytest.mark.parametrize("name", ALL_MAIL_CORPORA)
def test_error_rates_with_little_ham_meet_targets(metrics, name):
    def sample_rates(ham_count, order):
        return compute_rates(
            scenarios.build_split_trial(name, seed, ham_count, 1000, order) for seed in SEEDS
        )

    fpr = [
        sample_rates(ham_count, order)[0]
        for ham_count in (10, 20, 30, 50)
        for order in scenarios.TRAINING_ORDERS
    ]
    metrics.record_low(f"{name}, 10 to 50 ham: % lost, worst mean", np.mean(fpr, axis=1).max(), 1)
    metrics.record_low(f"{name}, 10 to 50 ham: % lost, worst draw", np.max(fpr), 3)
    fpr, tpr = np.mean([sample_rates(100, order) for order in scenarios.TRAINING_ORDERS], axis=2).T
    metrics.record_high(
        f"{name}, 100 ham: % caught, worst mean", min(tpr), 80, f"{max(fpr):.2f}% lost"
    )
    fpr, tpr = compute_rates(scenarios.build_missed_spam_trial(name, seed) for seed in SEEDS).mean(
        axis=1
    )
    metrics.record_low(f"{name}, only missed spam reported: % lost", fpr, 1, f"{tpr:.0f}% caught")


def test_short_text_ranking_exceeds_wabbit(metrics):
    roca_ratios = []
    for name in SHORT_TEXT_CORPORA:
        scores, is_spam = (
            scenarios.compute_online_scores(name),
            scenarios.tokenise_corpus(name).is_spam,
        )
        roca = compute_roca_percent(scores, is_spam)
        scores_by_peer = get_peer_scores(name, TEXT_PEERS) or skip_or_fail(
            f"Vowpal Wabbit: run {INSTALL_COMMAND}"
        )
        peer_rocas = {
            peer: compute_roca_percent(peer_scores, is_spam)
            for peer, peer_scores in scores_by_peer.items()
        }
        roca_ratios.append(roca / min(peer_rocas.values()))
        metrics.record_low(
            f"{name}, as short texts: (1-ROCA)%",
            roca,
            min(peer_rocas.values()),
            format_peer_metrics(peer_rocas),
        )
        scores, is_spam = drop_warm_up(scores, is_spam)
        metrics.record_low(
            f"{name}: % of ham lost", 100 * np.mean(scores[~is_spam] > Settings().threshold), 1
        )
    mean = statistics.geometric_mean(roca_ratios)
    metrics.record_low("short texts against Vowpal Wabbit, geometric mean", mean, 1 / 3)


def generate_random_words(rng, count):
    return ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=7)) for _ in range(count)]


def add_text_alternative(mail, text):
    message = email.message_from_bytes(mail)
    html_part = find_parts(message, "text/html")[0]
    content_fields = [
        (name, value) for name, value in html_part.items() if name.lower().startswith("content-")
    ]
    html_copy = email.message.Message()
    html_copy.set_payload(html_part._payload)
    for name, value in content_fields:
        html_copy[name] = value
    del message["Content-Type"], message["Content-Transfer-Encoding"]
    message["Content-Type"] = "multipart/alternative; boundary=padding"
    message.set_payload(
        [email.message_from_string(f"Content-Type: text/plain\n\n{text}"), html_copy]
    )
    return message.as_bytes(policy=message.policy.clone(max_line_length=None))


def test_padding_does_not_prevent_detection(metrics):
    (train_set, test_set), rng = split_corpus("spamassassin"), random.Random(0)
    classifier = train_classifier(train_set)
    detected_spam = [
        mail
        for mail, _ in filter_by_label("spam", test_set)
        if classifier.classify(mail).verdict == "spam"
    ]
    ham_bodies = [
        mail.partition(b"\n\n")[2].decode("ascii", "ignore")
        for mail, _ in filter_by_label("ham", test_set)
    ]
    html_spam = [
        mail for mail in detected_spam if find_parts(email.message_from_bytes(mail), "text/html")
    ]

    def add_random_fields(mail, count):
        fields = "".join(f"X-{word}: {word}\n" for word in generate_random_words(rng, count))
        return mail.replace(b"\n\n", b"\n" + fields.encode() + b"\n", 1)

    for variant, padded_spam, target in (
        (
            "500 random words",
            [mail + " ".join(generate_random_words(rng, 500)).encode() for mail in detected_spam],
            90,
        ),
        ("10 random fields", [add_random_fields(mail, 10) for mail in detected_spam], None),
        ("100 random fields", [add_random_fields(mail, 100) for mail in detected_spam], None),
        (
            "a harmless alternative",
            [add_text_alternative(mail, rng.choice(ham_bodies)) for mail in html_spam],
            90,
        ),
    ):
        detected_percent = (
            100
            * count_spam_verdicts(classifier, [(mail, "spam") for mail in padded_spam])
            / len(padded_spam)
        )
        metrics.record_high(
            f"spam with {variant}: % of caught spam kept",
            detected_percent,
            target,
            f"of {len(padded_spam)}",
        )
