"""Realistic training patterns on a random 70/30 split, and spam padded with ham text."""

import itertools
import random

import pytest

from bench.peers.programs import Bogofilter
from bench.workloads import get_corpus
from fastnb import Classifier
from tools.corpora import MAIL_CORPORA, as_mbox


def split_corpus(name, seed=0):
    examples = list(zip(*get_corpus(name), strict=True))
    random.Random(seed).shuffle(examples)
    return examples[: len(examples) * 7 // 10], examples[len(examples) * 7 // 10 :]


def filter_by_label(label, examples):
    return [example for example in examples if example[1] == label]


def get_mails(examples):
    return [mail for mail, _ in examples]


def train_classifier(*runs, **options):
    classifier = Classifier(**options)
    for run in runs:
        classifier.learn_many(*zip(*run, strict=True))
    return classifier


def count_spam_verdicts(classifier, examples):
    return sum(result.verdict == "spam" for result in classifier.classify_many(get_mails(examples)))


@pytest.mark.parametrize("name", MAIL_CORPORA)
def test_training_order_has_little_effect(metrics, name):
    train_set, test_set = split_corpus(name)
    ham, spam = filter_by_label("ham", train_set), filter_by_label("spam", train_set)

    def count_errors(classifier):
        false_negatives = len(filter_by_label("spam", test_set)) - count_spam_verdicts(
            classifier, filter_by_label("spam", test_set)
        )
        return count_spam_verdicts(classifier, filter_by_label("ham", test_set)), false_negatives

    interleaved_errors = sum(count_errors(train_classifier(train_set)))
    for pattern, runs in (("ham then spam", (ham, spam)), ("spam then ham", (spam, ham))):
        false_positives, false_negatives = count_errors(train_classifier(*runs))
        metrics.record_low(
            f"{name}, {pattern}: % of ham lost",
            100 * false_positives / len(filter_by_label("ham", test_set)),
            1,
        )
        metrics.record_low(
            f"{name}, {pattern}: errors",
            false_positives + false_negatives,
            2 * interleaved_errors + 5,
            f"{interleaved_errors} interleaved",
        )


def train_on_errors(train_set):
    classifier = Classifier()
    for mail, label in train_set:
        if classifier.classify(mail).verdict != label:
            classifier.learn(mail, label)
    return classifier


def train_on_spam_for_ten_half_lives(ham, spam):
    classifier, later_spam = (
        train_classifier(ham + spam[: len(spam) // 3], half_life=100),
        get_mails(spam[len(spam) // 3 :]),
    )
    classifier.learn_many(
        itertools.islice(itertools.cycle(later_spam), 1000), "spam", ids=range(1000)
    )
    return classifier


@pytest.mark.parametrize("name", MAIL_CORPORA)
def test_imbalanced_training_meets_error_targets(metrics, name):
    train_set, test_set = split_corpus(name)
    ham, spam, test_ham, test_spam = (
        filter_by_label(label, examples)
        for examples in (train_set, test_set)
        for label in ("ham", "spam")
    )
    for pattern, classifier in {
        "ten times the ham": train_classifier(ham + spam[: len(ham) // 10]),
        "ten times the spam": train_classifier(spam + ham[: len(spam) // 10]),
        "mistakes only": train_on_errors(train_set),
        "ten half-lives of spam": train_on_spam_for_ten_half_lives(ham, spam),
    }.items():
        metrics.record_low(
            f"{name}, {pattern}: % of ham lost",
            100 * count_spam_verdicts(classifier, test_ham) / len(test_ham),
            1,
        )
        metrics.record_high(
            f"{name}, {pattern}: % of spam caught",
            100 * count_spam_verdicts(classifier, test_spam) / len(test_spam),
            85,
        )


def test_padded_spam_detection_rate_is_recorded(metrics, tmp_path):
    train_set, test_set = split_corpus("spamassassin")
    classifier, peer = train_classifier(train_set), Bogofilter(tmp_path / "bogofilter")
    for label in ("ham", "spam"):
        (tmp_path / label).write_bytes(as_mbox(get_mails(filter_by_label(label, train_set))))
    peer.train(tmp_path / "ham", tmp_path / "spam")
    ham_bodies = [
        mail.partition(b"\n\n")[2].split() for mail in get_mails(filter_by_label("ham", test_set))
    ]
    paddings = [b" ".join(words[:300]) for words in ham_bodies if len(words) >= 300]
    spam = [mail.partition(b"\n\n") for mail in get_mails(filter_by_label("spam", test_set))]
    spam = [
        (header, body)
        for header, _, body in spam
        if b"multipart" not in header and b"base64" not in header
    ]

    def add_alternative(header, body, padding):
        lines = header.split(b"\n")
        content_fields = b"\n".join(line for line in lines if line.lower().startswith(b"content-"))
        other_fields = b"\n".join(
            line for line in lines if not line.lower().startswith(b"content-")
        )
        content_type = b"Content-Type: multipart/alternative; boundary=b"
        return b"%s\n%s\n\n--b\n\n%s\n--b\n%s\n\n%s\n--b--\n" % (
            other_fields,
            content_type,
            padding,
            content_fields,
            body,
        )

    for variant, build_spam in {
        "as it is": lambda header, body, _: header + b"\n\n" + body,
        "with 300 words of ham": lambda header, body, padding: header + b"\n\n" + body + padding,
        "with a ham alternative": add_alternative,
    }.items():
        padded_spam = [
            build_spam(*parts, padding) for parts, padding in zip(spam, itertools.cycle(paddings))
        ]
        # Set each filter's threshold for a false positive rate of 0.1%.
        detection_rates = []
        for score in (classifier.score, peer.score):
            threshold = sorted(map(score, get_mails(filter_by_label("ham", test_set))))[-2]
            detection_rates.append(
                100 * sum(score(mail) > threshold for mail in padded_spam) / len(padded_spam)
            )
        metrics.record_high(
            f"spam {variant}: % caught at 0.1% lost",
            detection_rates[0],
            note=f"bogofilter {detection_rates[1]:.1f}",
        )
