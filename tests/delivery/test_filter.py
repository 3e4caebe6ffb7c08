import contextlib
import os
import re
import resource
import sqlite3
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastnb import Classifier, Result
from fastnb.delivery import pipe
from fastnb.kernels.abi.constants import MAX_MESSAGE_BYTES
from tests.support import ENVELOPE, HAM, SPAM, load_raw_mail, run_command, start_command

BOM = b"\xef\xbb\xbf"
VERDICT_FIELD_PATTERN = re.compile(
    rb"^x-spam-(?:status|flag)[ \t]*:[^\n]*(?:\n[ \t][^\n]*)*\n?", re.I | re.M
)


def strip_verdict_fields(mail):
    bom = BOM if mail.startswith(BOM) else b""
    mail = mail[len(bom) :]
    header_end = match.end() if (match := re.search(rb"(?:\A|\n)\r?\n", mail)) else len(mail)
    return bom + VERDICT_FIELD_PATTERN.sub(b"", mail[:header_end]) + mail[header_end:]


def apply_filter(mail, classify):
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as target:
        os.pwrite(source.fileno(), mail, 0)
        assert pipe.filter_mail(source.fileno(), target.fileno(), classify) == 0
        target.seek(0)
        return target.read()


def assert_round_trip(mail, classify):
    output = apply_filter(mail, classify)
    assert strip_verdict_fields(output) == strip_verdict_fields(mail)
    assert apply_filter(output, classify) == output
    return output


@pytest.mark.long
@pytest.mark.parametrize("corpus", ["spamassassin", "modern-spam", "format-tests"])
def test_filter_preserves_corpus_bytes_and_message_identity(trained_classifier, corpus):
    mails, classifier = load_raw_mail(corpus), Classifier()
    filtered_mails = [assert_round_trip(mail, trained_classifier.classify) for mail in mails]
    assert all(mail.count(b"X-SPAM-Status: ") == 1 for mail in filtered_mails)
    classifier.learn_many(mails, "ham")
    assert classifier.learn_many(filtered_mails, "ham").new == 0


FRAGMENTS = [b"X-Spam-Flag: YES", b"x-SPAM-status :", b"X-Spam-Level: *", b"To: a", b"From a", BOM]
FRAGMENTS += [b"\n", b"\n", b"\r\n", b"\r", b" ", b"\t", b"\0"]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=3), max_size=14).map(b"".join))
@settings(max_examples=2000)
def test_filter_preserves_arbitrary_bytes(mail):
    assert_round_trip(mail, lambda scored_bytes: Result("spam", len(scored_bytes), 1.0))


def test_filter_adds_verdict_fields(model_path):
    def get_added_fields(mail, *options):
        result = run_command("filter", "--model", model_path, *options, input=mail)
        return result.stdout.partition(b"From: ")[0]

    status_pattern = rb"X-SPAM-Status: %s, log-odds=-?\d+\.\d\d, probability=[01]\.\d{4}"
    assert re.fullmatch(
        status_pattern % b"SPAM" + b"\r\nX-Spam-Flag: YES\r\n",
        get_added_fields(SPAM.replace(b"\n", b"\r\n")),
    )
    assert re.fullmatch(
        ENVELOPE + status_pattern % b"HAM" + b"\n",
        get_added_fields(ENVELOPE + b"x-spam-flag: YES\n" + HAM),
    )
    assert re.fullmatch(
        status_pattern % b"UNSURE" + b"\n", get_added_fields(SPAM, "--threshold", "99")
    )


def assert_passed_through(output, stderr, reason):
    assert output == b"X-SPAM-Status: UNSURE, reason=%s\n" % reason + SPAM
    assert stderr.count(b"\n") == 1


def test_filter_passes_mail_through_on_any_failure(model_path, tmp_path):
    def assert_fallback(reason, *options, **environment):
        result = run_command("filter", *options, input=SPAM, env=os.environ | environment)
        assert_passed_through(result.stdout, result.stderr, reason)

    assert_fallback(b"no-model")
    assert_fallback(b"wrong-usage", "--modle", model_path)
    (tmp_path / "xxhash.py").write_text("raise ImportError('broken')")
    assert_fallback(b"error", "--model", model_path, PYTHONPATH=str(tmp_path))
    assert_fallback(b"not-compiled", "--model", model_path, FASTNB_CPU="one that was not built")
    with contextlib.closing(sqlite3.connect(model_path)) as lock_holder:
        lock_holder.execute("BEGIN EXCLUSIVE")
        assert_fallback(b"timeout", "--model", model_path)
    os.truncate(model_path, 9000)
    assert_fallback(b"bad-model", "--model", model_path)


def test_filter_runs_with_minimal_environment_and_closed_stderr(model_path):
    minimal_env = {
        name: os.environ[name] for name in ("FASTNB_CACHE", "XDG_CACHE_HOME") if name in os.environ
    }
    result = run_command(
        "filter", "--model", model_path, input=SPAM, env=minimal_env, preexec_fn=lambda: os.close(2)
    )
    assert result.stdout.startswith(b"X-SPAM-Status: SPAM")


def test_filter_and_train_fit_dovecot_address_space_limit(model_path):
    def limit_address_space():
        resource.setrlimit(resource.RLIMIT_AS, (256 << 20,) * 2)

    result = run_command(
        "filter", "--model", model_path, input=SPAM, preexec_fn=limit_address_space
    )
    assert result.stdout.startswith(b"X-SPAM-Status: SPAM")
    train_arguments = ("train", "--model", model_path, "--spam", "-")
    result = run_command(*train_arguments, input=SPAM, preexec_fn=limit_address_space)
    assert b"1 new" in result.stdout


def test_filter_exits_75_on_write_error(model_path):
    with open("/dev/full", "wb") as full_device:
        child = start_command("filter", "--model", model_path, stdout=full_device)
    assert b"No space" in child.communicate(SPAM)[1]
    assert child.returncode == 75


def test_filter_streams_and_scores_200_megabyte_message(model_path):
    assert pipe.MAX_SCORED_BYTES >= MAX_MESSAGE_BYTES
    mail = SPAM + (b" " * 99 + b"\n") * 2_000_000
    child = start_command("filter", "--model", model_path)
    output = child.communicate(mail)[0]
    assert output.startswith(b"X-SPAM-Status: SPAM") and output.endswith(mail)
