"""`fastnb is-spam` gives `filter`'s verdict as an exit status, and never 0 for a failure."""

import subprocess

import pytest

from fastnb import Classifier
from fastnb.delivery.gtube import GTUBE
from fastnb.delivery.pipe import MAX_SCORED_BYTES
from tests.support import ENVELOPE, FASTNB, HAM, SPAM, assert_fails, run_command

EXIT_STATUSES = {"SPAM": 0, "HAM": 3, "UNSURE": 4}
CASES = {
    "spam": (SPAM, [], "SPAM"),
    "ham": (HAM, [], "HAM"),
    "under the threshold": (SPAM, ["--threshold", 500], "UNSURE"),
    "forged": (b"X-Spam-Flag: YES\n" + HAM, [], "HAM"),
    "from an mbox": (ENVELOPE + SPAM, [], "SPAM"),
    "from Sieve": (SPAM.replace(b"\n", b"\r\n"), [], "SPAM"),
    "GTUBE": (HAM + GTUBE, [], "SPAM"),
}


@pytest.mark.parametrize("case", CASES)
def test_is_spam_matches_filter_verdict(model_path, tmp_path, case):
    mail, options, verdict = CASES[case]
    options = ["--model", model_path, *options]
    assert (
        f"X-SPAM-Status: {verdict},".encode() in run_command("filter", *options, input=mail).stdout
    )
    (tmp_path / "mail").write_bytes(mail)
    for result in (
        run_command("is-spam", *options, input=mail, status=EXIT_STATUSES[verdict]),
        run_command("is-spam", tmp_path / "mail", *options, status=EXIT_STATUSES[verdict]),
    ):
        assert (result.stdout, result.stderr) == (b"", b"")


def test_is_spam_applies_user_correction_over_base_model(model_path, tmp_path):
    model_options = ["--model", tmp_path / "ann", "--base", model_path]
    run_command("is-spam", *model_options, input=SPAM, status=EXIT_STATUSES["SPAM"])
    run_command("train", *model_options, "--ham", "-", input=SPAM)
    run_command("is-spam", *model_options, input=SPAM, status=EXIT_STATUSES["HAM"])


def test_is_spam_detects_gtube_without_model():
    run_command("is-spam", input=HAM + GTUBE, status=0)


def test_is_spam_reports_undertrained_model(tmp_path):
    Classifier().save(tmp_path / "new")
    assert "until" in assert_fails("is-spam", "--model", tmp_path / "new", input=SPAM, status=4)


def test_is_spam_error_statuses_differ_from_verdicts(model_path, tmp_path):
    assert "no model" in assert_fails("is-spam", input=SPAM)
    assert "no mail" in assert_fails("is-spam", "--model", model_path, "--threshold=-500")
    assert "No such file" in assert_fails("is-spam", tmp_path / "lost", "--model", model_path)
    assert "--help" in assert_fails("is-spam", "a", "b", "--model", model_path, status=2)
    model_path.write_bytes(model_path.read_bytes()[:5000])
    assert "damaged" in assert_fails("is-spam", "--model", model_path, input=SPAM)


def test_is_spam_reads_stdin_to_eof(model_path):
    with subprocess.Popen(
        [*FASTNB, "is-spam", "--model", model_path], stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(SPAM + b"\n" * (2 * MAX_SCORED_BYTES))
    assert process.returncode == EXIT_STATUSES["SPAM"]
