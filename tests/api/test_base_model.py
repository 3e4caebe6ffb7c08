"""A user model layered over a base model."""

import copy
import json
import pickle
import re
from collections import defaultdict

import pytest

import fastnb
from fastnb import Classifier, Learned
from fastnb.errors import MissingModelError
from tests.support import (
    HAM,
    SPAM,
    assert_fails,
    build_mail,
    build_mixed_mail,
    require_corpus,
    run_command,
)
from tools import corpora
from tools.sample_mail import generate_message, write_mbox

INBOX, LABELS = build_mixed_mail(30, first_index=500)


def build_newsletter(issue):
    body = generate_message("ham", 7000 + issue).partition(b"\n\n")[2]
    fields = "From: Weekly Digest <digest@news.example>", "X-Mailer: Bulletin 3"
    return build_mail(body, *fields, "To: reader@example.com", f"Subject: Digest {issue}")


def get_verdicts(classifier, messages):
    return [result.verdict for result in classifier.classify_many(messages)]


@pytest.fixture(params=["adaptive", "counts"])
def base_path(request, tmp_path):
    with Classifier.open(tmp_path / "site", create=True, rule=request.param) as base_classifier:
        messages, labels = build_mixed_mail(100)
        base_classifier.learn_many(
            messages + list(map(build_newsletter, range(20))), labels + ["ham"] * 20
        )
    return tmp_path / "site"


@pytest.fixture
def user_classifier(base_path, tmp_path):
    with Classifier.open(tmp_path / "ann", create=True, base=base_path) as classifier:
        yield classifier


def test_new_user_gets_base_results_with_or_without_model_file(
    base_path, user_classifier, tmp_path
):
    expected = Classifier.open(base_path).classify_many(INBOX)
    fileless_classifier = Classifier.open(tmp_path / "bob", readonly=True, base=base_path)
    for classifier in (user_classifier, fileless_classifier):
        assert (
            [classifier.classify(mail_bytes) for mail_bytes in INBOX]
            == classifier.classify_many(INBOX)
            == expected
        )
        assert classifier.info()[1:] == (0, 0, 0) and not classifier.info().missing
    assert not (tmp_path / "bob").exists()


def test_correction_changes_similar_mail_for_that_user_only(base_path, user_classifier, tmp_path):
    base_bytes, later_mails = (
        base_path.read_bytes(),
        [build_newsletter(issue) for issue in range(101, 110)],
    )
    reader = Classifier.open(tmp_path / "ann", readonly=True, base=base_path)
    assert set(get_verdicts(reader, later_mails)) == {"ham"}
    assert user_classifier.learn(build_newsletter(100), "spam") == Learned(1, 0, 0)
    assert (
        set(get_verdicts(user_classifier, later_mails))
        == set(get_verdicts(reader, later_mails))
        == {"spam"}
    )
    assert get_verdicts(user_classifier, INBOX) == LABELS
    assert base_path.read_bytes() == base_bytes
    assert set(get_verdicts(Classifier.open(base_path), later_mails)) == {"ham"}


def test_unlearn_restores_base_scores(base_path, user_classifier):
    user_classifier.learn(build_newsletter(100), "spam")
    assert user_classifier.unlearn(build_newsletter(100))
    assert user_classifier.score_many(INBOX) == pytest.approx(
        Classifier.open(base_path).score_many(INBOX)
    )
    assert user_classifier.info().tokens == 0


def test_user_model_file_excludes_base_counts(user_classifier, tmp_path):
    user_classifier.learn(build_newsletter(100), "spam")
    user_classifier.save(tmp_path / "saved")
    for name in ("ann", "saved"):
        info = Classifier.open(tmp_path / name).info()
        assert info[1:] == (0, 1, len(set(fastnb.tokens(build_newsletter(100)))))


def test_open_classifier_reloads_rebuilt_base(base_path, user_classifier, tmp_path):
    user_classifier.learn(build_newsletter(100), "spam")
    user_classifier.score_many(INBOX)
    messages, _ = build_mixed_mail(200, first_index=2000)
    ham_path = write_mbox(
        tmp_path / "ham", messages[::2] + list(map(build_newsletter, range(200, 260)))
    )
    spam_path = write_mbox(tmp_path / "spam", messages[1::2])
    fastnb.models.train(base_path, ham_path, spam_path, rebuild=True, pairs=False, threshold=3)
    assert user_classifier.settings.threshold == 3
    assert user_classifier.classify(build_newsletter(101)).verdict == "spam"
    assert get_verdicts(user_classifier, INBOX) == LABELS
    reopened_classifier = Classifier.open(tmp_path / "ann", base=base_path)
    assert (
        reopened_classifier.score(HAM)
        == user_classifier.score(HAM)
        == user_classifier.score_many([HAM])[0]
    )


def test_clues_sum_to_score_and_include_similarity(user_classifier):
    user_classifier.learn(build_newsletter(100), "spam")
    clues = user_classifier.explain(build_newsletter(101))
    total = user_classifier.prior + sum(clue.log_odds for clue in clues)
    assert total == pytest.approx(user_classifier.score(build_newsletter(101)), abs=1e-3)
    assert "#like-own-spam" in [clue.token for clue in clues]


def test_user_threshold_overrides_base_threshold(base_path, user_classifier, tmp_path):
    user_classifier.configure(threshold=1000)
    assert user_classifier.classify(SPAM).verdict == "unsure"
    strict_classifier = Classifier.open(tmp_path / "ann", base=base_path, threshold=1)
    assert strict_classifier.classify(SPAM).verdict == "spam"


@pytest.mark.parametrize(
    "copy_classifier", [copy.copy, lambda source: pickle.loads(pickle.dumps(source))]
)
def test_copy_keeps_user_and_base_models(user_classifier, copy_classifier):
    user_classifier.learn(build_newsletter(100), "spam")
    later_mails = [*INBOX, build_newsletter(101)]
    classifier_copy = copy_classifier(user_classifier)
    assert classifier_copy.classify_many(later_mails) == user_classifier.classify_many(later_mails)
    classifier_copy.learn("a plain text", "ham")
    assert (classifier_copy.info().ham_messages, user_classifier.info().ham_messages) == (1, 0)


def test_user_model_learns_over_empty_base(tmp_path):
    Classifier().save(tmp_path / "site")
    user_classifier = Classifier.open(tmp_path / "ann", create=True, base=tmp_path / "site")
    assert user_classifier.info().missing == "10 more ham and 10 more spam"
    user_classifier.learn_many(*build_mixed_mail(60))
    assert get_verdicts(user_classifier, INBOX) == LABELS


def test_open_rejects_invalid_base_before_creating_file(model_path, tmp_path):
    fastnb.MultiClassifier().save(tmp_path / "topics")
    with pytest.raises(MissingModelError, match="nowhere"):
        Classifier.open(tmp_path / "ann", create=True, base=tmp_path / "nowhere")
    with pytest.raises(fastnb.ModelError, match="many classes"):
        Classifier.open(tmp_path / "ann", create=True, base=tmp_path / "topics")
    assert not (tmp_path / "ann").exists()
    with pytest.raises(ValueError, match="same file"):
        Classifier.open(model_path, base=model_path)
    assert "same file" in assert_fails(
        "train", "--model", model_path, "--base", model_path, "--ham", "-"
    )


def test_commands_accept_base_flag(base_path, tmp_path):
    flags = "--model", tmp_path / "ann", "--base", base_path
    assert (
        b"X-SPAM-Status: HAM" in run_command("filter", *flags, input=build_newsletter(101)).stdout
    )
    assert not run_command("train", *flags, "--spam", "-", input=build_newsletter(100)).stderr
    assert (
        b"X-SPAM-Status: SPAM" in run_command("filter", *flags, input=build_newsletter(101)).stdout
    )
    assert b"\tspam\t" in run_command("score", *flags, "-", input=build_newsletter(101)).stdout
    assert (
        b"#like-own-spam" in run_command("explain", *flags, "-", input=build_newsletter(101)).stdout
    )
    info = json.loads(run_command("info", *flags, "--json").stdout)
    assert (info["spam_messages"], info["recent_corrections"], info["misfiled"]) == (1, 1, 1)


ROUTING_HEADERS = (
    b"Delivered-To: ann@widgets.example\nReceived: from gate.widgets.example (gate [192.0.2.7])\n"
    b"\tby store.widgets.example with LMTP for <ann@widgets.example>; 4 Jan 2027 15:04 +0000\n"
)


@pytest.mark.long
@pytest.mark.parametrize("corpus", ["spamassassin", "enron1"])
def test_shared_routing_headers_do_not_count_as_similarity(corpus, tmp_path):
    messages, labels = corpora.load_corpus(require_corpus(corpus))
    base_classifier = Classifier()
    base_classifier.learn_many(messages[::2], labels[::2])
    mails_by_label = defaultdict(list)
    for mail_bytes, label in zip(messages[1::2], labels[1::2], strict=True):
        mails_by_label[label].append(ROUTING_HEADERS + re.sub(rb"\AFrom .*\n", b"", mail_bytes))
    ham, base_false_positives = (
        mails_by_label["ham"],
        get_verdicts(base_classifier, mails_by_label["ham"]).count("spam"),
    )
    for index, missed_spam in enumerate(
        sorted(mails_by_label["spam"], key=base_classifier.score)[:8]
    ):
        user_classifier = Classifier.open(tmp_path / str(index), create=True, base=base_classifier)
        user_classifier.learn(missed_spam, "spam")
        assert user_classifier.score(missed_spam) > max(base_classifier.score(missed_spam), 0)
        assert get_verdicts(user_classifier, ham).count(
            "spam"
        ) <= base_false_positives + 0.005 * len(ham)
    for spam in mails_by_label["spam"][:200]:
        user_classifier.learn(spam, "spam")
    assert get_verdicts(user_classifier, ham).count("spam") <= base_false_positives + 0.01 * len(
        ham
    )


@pytest.mark.long
def test_correction_on_corpus_flips_sender_with_few_false_positives(tmp_path):
    messages, labels = corpora.load_corpus(require_corpus("spamassassin"))
    base_classifier = Classifier()
    base_classifier.learn_many(messages[::2], labels[::2])
    ham = [raw for raw, label in zip(messages[1::2], labels[1::2], strict=True) if label == "ham"]
    mails_by_sender = defaultdict(list)
    for raw in ham:
        header = raw.partition(b"\n\n")[0]
        sender = re.search(rb"(?im)^from:.*?([\w.+-]+@[\w.-]+)", header)
        if sender and not re.search(rb"(?im)^list-id:", header):
            mails_by_sender[sender[1]].append(raw)
    base_false_positives, sender_verdicts, false_positive_counts = (
        get_verdicts(base_classifier, ham).count("spam"),
        [],
        [],
    )
    for index, mails in enumerate(
        mails for mails in mails_by_sender.values() if 4 <= len(mails) <= 50
    ):
        user_classifier = Classifier.open(tmp_path / str(index), create=True, base=base_classifier)
        user_classifier.learn(mails[0], "spam")
        sender_verdicts += get_verdicts(user_classifier, mails[1:])
        false_positive_counts.append(
            get_verdicts(user_classifier, [raw for raw in ham if raw not in mails]).count("spam")
        )
    assert len(false_positive_counts) >= 10 and sender_verdicts.count("spam") >= 0.85 * len(
        sender_verdicts
    )
    assert sorted(false_positive_counts)[
        len(false_positive_counts) // 2
    ] <= base_false_positives + 0.005 * len(ham)
