import copy
import email
import email.policy
import pickle
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import fastnb
from fastnb import Classifier
from tests.support import ENVELOPE, HAM, ROOT, SPAM, build_mixed_mail
from tools.sample_mail import generate_messages


def test_score_accepts_every_message_type(trained_classifier):
    variants = [bytearray(SPAM), memoryview(SPAM), np.frombuffer(SPAM, np.uint8)]
    variants += [
        email.message_from_bytes(SPAM),
        email.message_from_bytes(SPAM, policy=email.policy.SMTP),
    ]
    assert trained_classifier.score_many(variants).tolist() == [trained_classifier.score(SPAM)] * 5
    assert {token.zone for token in fastnb.tokens("Subject: text \ud800")} == {"body"}
    assert trained_classifier.score_many([]).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error_type", "pattern"),
    [
        (lambda model: model.score_many(SPAM), TypeError, "not one message"),
        (lambda model: model.classify_many("text"), TypeError, "not one message"),
        (lambda model: model.learn_many(SPAM, ["spam"]), TypeError, "not one message"),
        (lambda model: model.score(7), TypeError, "not int"),
        (lambda model: model.learn_many([HAM, 7], ["ham", "ham"]), TypeError, "row 1: .* not int"),
        (lambda model: model.learn(SPAM, "junk"), ValueError, "'junk'"),
        (
            lambda model: model.learn_many([HAM, SPAM], ["ham"]),
            ValueError,
            "2 messages but 1 labels",
        ),
        (lambda model: model.score_many([HAM], threads=0), ValueError, "threads"),
        (lambda model: model.counts("three more words"), ValueError, "one word"),
        (lambda model: model.configure(pairs=False), fastnb.Error, "pairs"),
        (lambda model: Classifier(half_life=0), ValueError, "half_life"),
        (lambda model: Classifier(alpha=float("nan")), ValueError, "alpha"),
        (lambda model: Classifier(rule="bayes"), ValueError, "rule"),
        (lambda model: Classifier(ham_threshold=9), ValueError, "ham_threshold"),
        (lambda model: Classifier(halflife=9), TypeError, "halflife"),
    ],
)
def test_invalid_call_names_cause_and_leaves_model_unchanged(
    trained_classifier, call, error_type, pattern
):
    initial_info = trained_classifier.info()
    with pytest.raises(error_type, match=pattern):
        call(trained_classifier)
    assert trained_classifier.info() == initial_info


def test_learn_skips_known_mail_and_relabels_on_new_label():
    classifier = Classifier(rule="counts", half_life=None)
    assert classifier.learn_many([SPAM, HAM, SPAM], ["spam", "ham", "spam"]) == (2, 0, 1)
    assert classifier.learn(SPAM, "spam") == (0, 0, 1)
    assert classifier.learn(SPAM, "spam", again=True) == (0, 1, 0)
    assert classifier.learn(SPAM, "ham") == (0, 1, 0)
    assert classifier.info()[1:3] == (2, 0)
    assert [classifier.unlearn(mail) for mail in (SPAM, HAM, HAM)] == [True, True, False]
    assert classifier.info()[1:] == (0, 0, 0)


def test_learn_many_reports_and_skips_mail_with_conflicting_labels():
    with pytest.warns(fastnb.MailboxWarning, match="both ham and spam"):
        assert Classifier().learn_many([SPAM, HAM, SPAM], ["spam", "ham", "ham"]) == (1, 0, 0)


def test_learn_deduplicates_text_only_by_id():
    classifier = Classifier(rule="counts", half_life=None)
    classifier.learn_many(["cheap pills"] * 4, "spam", ids=[None, None, 7, 7])
    assert classifier.counts("Cheap") == classifier.counts("cheap pills") == (0, 3)
    classifier.learn("edited since", "ham", id=7)
    assert (classifier.counts("cheap"), classifier.counts("edited")) == ((0, 2), (1, 0))
    assert not classifier.unlearn("cheap pills")
    assert classifier.unlearn(id=7)
    assert classifier.counts("edited") == (0, 0)


@pytest.mark.parametrize("is_batched", [False, True])
def test_learn_replaces_text_with_same_id(is_batched):
    classifier = Classifier(rule="counts", half_life=None)
    if is_batched:
        assert classifier.learn_many(["cheap pills", "dear pills"], "spam", ids=[7, 7]).new == 1
    else:
        classifier.learn("cheap pills", "spam", id=7)
        assert classifier.learn("dear pills", "spam", id=7) == (0, 1, 0)
    assert classifier.learn("Dear pills", "spam", id=7) == (0, 0, 1)
    assert [classifier.counts(word).spam for word in ("cheap", "dear", "pills")] == [0, 1, 1]


@pytest.mark.parametrize("rule", ["adaptive", "counts"])
def test_learn_gives_same_model_with_and_without_id(rule):
    options = {"rule": rule, "half_life": 30, "max_tokens": 900}
    without_ids, with_ids = Classifier(**options), Classifier(**options)
    mails, labels = build_mixed_mail(150)
    texts = [mail.decode() for mail in mails] + ["long " * 300_000]
    for index, (text, label) in enumerate(zip(texts, [*labels, "ham"], strict=True)):
        assert without_ids.learn(text, label) == with_ids.learn(text, label, id=index)
    assert without_ids.info() == with_ids.info()
    assert without_ids.score_many(texts).tolist() == list(map(with_ids.score, texts))


def test_type_hints_accept_valid_calls_and_reject_invalid_rule(tmp_path):
    (tmp_path / "program.py").write_text(
        "import pathlib, fastnb\n"
        "fastnb.Classifier().learn_mailboxes(ham=pathlib.Path('a'), spam=['b'])\n"
        "fastnb.models.train('m', pathlib.Path('a'), rule='counts')\n"
        "fastnb.Classifier(rule='adaptiv')\n"
    )
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    report = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    assert re.findall(r"program.py:(\d): error", report) == ["4"]


def test_package_import_exposes_models_module():
    code = "import fastnb; print(fastnb.models.check.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"check\n"


MAIL_WITH_FROM_LINES = SPAM + b"From here on\n>From there\n"


@pytest.mark.parametrize(
    "variant",
    [
        ENVELOPE + MAIL_WITH_FROM_LINES + b"\n",
        MAIL_WITH_FROM_LINES.replace(b"\n", b"\r\n"),
        MAIL_WITH_FROM_LINES.replace(b"From here", b">From here").replace(
            b">From there", b">>From there"
        ),
        b"X-SPAM-Status: SPAM\nX-Spam-Flag: YES\n"
        + MAIL_WITH_FROM_LINES.replace(b"Subject: ", b"Subject: [SPAM] "),
        MAIL_WITH_FROM_LINES.replace(
            b"\n\n", b"\nStatus: RO\nContent-Length: 9\nX-Keywords: Junk\n\n", 1
        ),
        b"\xef\xbb\xbf" + MAIL_WITH_FROM_LINES.replace(b"To: ", b"To:\n\t").rstrip(),
        email.message_from_bytes(MAIL_WITH_FROM_LINES),
    ],
)
def test_identity_is_unchanged_by_storage_and_filtering(trained_classifier, variant):
    trained_classifier.learn(MAIL_WITH_FROM_LINES, "spam")
    assert trained_classifier.learn(variant, "spam").known
    assert fastnb.tokens(variant) == fastnb.tokens(MAIL_WITH_FROM_LINES)


def test_identity_depends_on_more_than_message_id(trained_classifier):
    variants = [
        SPAM + b".",
        SPAM + b">x",
        SPAM + b">>x",
        SPAM.replace(b"Message-ID: <", b"Message-ID: <1"),
    ]
    assert trained_classifier.learn_many([SPAM, *variants], "spam").new == 5


def test_unlearn_restores_counts_and_scores():
    classifier, (test_mails, labels) = (
        Classifier(half_life=None),
        build_mixed_mail(5, first_index=500),
    )
    classifier.learn_many(*build_mixed_mail(200))
    initial_scores, initial_counts = classifier.score_many(test_mails), classifier.counts("prize")
    classifier.learn_many(test_mails, reversed(labels))
    assert classifier.score_many(test_mails) != pytest.approx(initial_scores, abs=0.1)
    assert all(map(classifier.unlearn, test_mails))
    assert classifier.counts("prize") == pytest.approx(initial_counts, abs=1e-5)
    # The calibration history decayed by 5 messages per class, which `unlearn` does not undo.
    assert classifier.score_many(test_mails) == pytest.approx(initial_scores, abs=0.05)


def test_adaptive_batch_is_independent_of_class_order():
    ham, spam = generate_messages("ham", 40), generate_messages("spam", 20)
    ham_first, spam_first = Classifier(), Classifier()
    ham_first.learn_many(ham + spam, ["ham"] * 40 + ["spam"] * 20)
    spam_first.learn_many(spam + ham, ["spam"] * 20 + ["ham"] * 40)
    assert ham_first.score(SPAM) == spam_first.score(SPAM)


def test_spooled_batch_gives_same_score(trained_classifier, monkeypatch):
    monkeypatch.setattr("fastnb.model.tokenising._SPOOL_CAPACITIES", (50, 100))
    spooled_classifier = Classifier()
    spooled_classifier.learn_many(*build_mixed_mail(60))
    assert spooled_classifier.score(SPAM) == trained_classifier.score(SPAM)


def test_sweep_drops_decayed_tokens_and_evicts_lowest_counts():
    def build_word(number):
        return "".join(chr(97 + int(digit)) for digit in str(number))

    decaying_classifier, bounded_classifier = (
        Classifier(rule="counts", half_life=10),
        Classifier(rule="counts", max_tokens=500),
    )
    for classifier in (decaying_classifier, bounded_classifier):
        classifier.learn_many((f"strong. {build_word(number)}" for number in range(5000)), "spam")
        assert 200 < classifier.info().tokens <= 500
        assert classifier.counts("strong").spam > 10
        assert classifier.counts(build_word(4999)).spam == pytest.approx(1)
        assert classifier.counts(build_word(1)) == (0, 0)


def test_pickled_or_copied_classifier_is_independent(trained_classifier, model_path):
    for classifier_copy in (
        pickle.loads(pickle.dumps(Classifier.open(model_path))),
        copy.deepcopy(trained_classifier),
    ):
        assert classifier_copy.score(SPAM) == trained_classifier.score(SPAM)
        assert classifier_copy.unlearn(build_mixed_mail(1)[0][0])
    assert Classifier.open(model_path).info() == trained_classifier.info()


def test_threads_learn_and_score_concurrently(trained_classifier):
    def learn_and_classify(first_index):
        for mail, label in zip(*build_mixed_mail(50, first_index), strict=True):
            trained_classifier.learn(mail, label)
            verdicts.update(
                result.verdict for result in trained_classifier.classify_many([SPAM] * 20)
            )

    verdicts = set()
    threads = [threading.Thread(target=learn_and_classify, args=[1000 * n]) for n in range(1, 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert trained_classifier.info()[1:3] == (360, 360)
    assert verdicts == {"spam"}


def test_warm_start_imports_neither_numba_nor_numpy(model_path):
    code = (
        "import sys, fastnb; fastnb.Classifier.open(sys.argv[1]).score(b'x'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, model_path], text=True).split()
    assert "fastnb.classifier" in modules
    assert not {"numba", "numpy", "sklearn", "matplotlib"} & set(modules)
