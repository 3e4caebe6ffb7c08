import csv
import io
import json
import mailbox
import os
import pty
import select
import subprocess
import termios

import pytest

import fastnb
from fastnb import Classifier
from fastnb.cli.commands import COMMANDS
from fastnb.kernels.abi.constants import COLUMNS
from tests.support import (
    ENVELOPE,
    FASTNB,
    HAM,
    MAIL_FORMS,
    SPAM,
    assert_fails,
    build_mail,
    run_command,
    start_command,
)
from tools.sample_mail import generate_messages, write_mbox, write_samples


@pytest.fixture(autouse=True)
def sample_files(tmp_path, monkeypatch):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)


def parse_rows(output, format="tsv"):
    if format == "jsonl":
        return [json.loads(line) for line in output.splitlines()]
    dialect = {"tsv": "excel-tab", "csv": "excel"}[format]
    return list(csv.DictReader(io.StringIO(output.decode(), newline=""), dialect=dialect))


def test_train_and_score_use_default_model_path(tmp_path):
    assert b"300 new" in run_command("train", "--ham", "ham.mbox", "--spam", "spam.mbox").stdout
    info = json.loads(run_command("info", "--json").stdout)
    assert (info["ham_messages"], info["spam_messages"]) == (150, 150)
    assert info["path"].startswith(str(tmp_path / "data"))
    output = run_command("score", "inbox.mbox").stdout
    assert [row["verdict"] for row in parse_rows(output)] == ["ham", "spam", "ham"] * 3
    assert (
        run_command("score", "--ham", "ham.mbox", "--spam", "spam.mbox", "inbox.mbox").stdout
        == output
    )


def test_train_is_independent_of_option_order():
    run_command("train", "--model", "a", "--ham", "ham.mbox", "--spam", "spam.mbox")
    run_command("train", "--spam", "spam.mbox", "--model", "b", "--ham", "ham.mbox")
    assert (
        run_command("export", "--model", "a").stdout == run_command("export", "--model", "b").stdout
    )


@pytest.mark.parametrize("format", ["tsv", "csv", "jsonl"])
def test_score_rows_match_python_api(model_path, format):
    with open("inbox.mbox", "rb") as inbox:
        output = run_command(
            "score", "-", "--model", model_path, "--format", format, input=inbox.read()
        ).stdout
    expected_rows = list(Classifier.open(model_path).classify_mailbox("inbox.mbox"))
    for row, expected_row in zip(parse_rows(output, format), expected_rows, strict=True):
        assert tuple(row) == COLUMNS
        assert (row["source"], int(row["index"])) == ("-", expected_row.index)
        for name in ("verdict", "message_id", "from", "subject"):
            assert row[name] == getattr(expected_row, name) != ""
        for name in ("log_odds", "probability"):
            assert float(row[name]) == pytest.approx(getattr(expected_row, name), abs=1e-6)


DECODED_SUBJECTS = {
    "=?utf-8?q?a=09b=0D=0Ac=1B[31m=C2=9B=E2=80=AEd=00?=": "a b c [31m d ",
    ' "unbalanced, \\ quote': '"unbalanced, \\ quote',
    "=?utf-8?q?=09=3Dcmd()?=": "=cmd()",
    "+1": "+1",
    "-1+2": "-1+2",
    "@SUM(A1)": "@SUM(A1)",
    b"caf\xe9 \xe4\xb8\xad\n\tfolded": "caf\ufffd 中 folded",
}


@pytest.mark.parametrize("format", ["tsv", "csv", "jsonl", "table"])
def test_score_escapes_untrusted_text(model_path, tmp_path, format):
    subjects = [
        subject if isinstance(subject, bytes) else subject.encode() for subject in DECODED_SUBJECTS
    ]
    mbox_path = write_mbox(
        tmp_path / "odd\t\x1bname",
        [build_mail("x\n", b"Subject: " + subject) for subject in subjects],
    )
    output = run_command("score", mbox_path, "--model", model_path, "--format", format).stdout
    assert not set(output.decode()) & set("\x1b\x9b\u202e\0")
    assert output.count(b"\n") == len(DECODED_SUBJECTS) + (format != "jsonl")
    if format == "table":
        return
    for row, expected in zip(parse_rows(output, format), DECODED_SUBJECTS.values(), strict=True):
        if format != "jsonl" and expected[0] in "=+-@":
            expected = f"'{expected}"
        if format == "tsv":
            expected = expected.replace('"', "'")
        assert row["subject"].strip() == expected.strip()


def start_on_pty(*arguments, stream):
    master_fd, slave_fd = pty.openpty()
    child = start_command(*arguments, **{stream: slave_fd})
    os.close(slave_fd)
    return child, master_fd


def test_score_prints_table_on_terminal(model_path):
    child, master_fd = start_on_pty("score", "inbox.mbox", "--model", model_path, stream="stdout")
    child.communicate()
    header, first_row = os.read(master_fd, 9999).decode().splitlines()[:2]
    assert header.split() == ["#", "verdict", "log-odds", "probability", "from", "subject"]
    assert first_row.split()[:2] == ["0", "ham"]


def test_train_shows_progress_on_terminal(model_path):
    child, master_fd = start_on_pty("train", "--model", model_path, "--ham", "-", stream="stderr")
    termios.tcsetwinsize(master_fd, (24, 80))
    while not select.select([master_fd], [], [], 0.1)[0]:
        child.stdin.write((ENVELOPE + HAM + b"\n") * 1000)
    assert b"B/s" in os.read(master_fd, 9999)
    child.communicate()


def test_sort_into_preserves_message_bytes(model_path, tmp_path):
    maildir, message_with_from_lines = (
        tmp_path / "folder",
        SPAM + b"\nFrom ann@example.com Mon Mar  4 09:15:00 2024\nTo: x\n>From y\n",
    )
    (maildir / "cur").mkdir(parents=True)
    (maildir / "cur/1").write_bytes(message_with_from_lines)
    inputs = ["inbox.mbox", MAIL_FORMS / "mboxcl2.mbox", MAIL_FORMS / "takeout.mbox", maildir]
    input_messages = [message for path in inputs for message in fastnb.read_mailbox(path)]
    verdicts = [
        row["verdict"]
        for row in parse_rows(
            run_command("score", *inputs, "--model", model_path, "--sort-into", "out").stdout
        )
    ]
    for verdict in ("ham", "unsure", "spam"):
        expected = [
            message
            for message, row_verdict in zip(input_messages, verdicts, strict=True)
            if row_verdict == verdict
        ]
        assert list(fastnb.read_mailbox(f"out/{verdict}")) == expected
    assert len(mailbox.mbox("out/spam")) == verdicts.count("spam") > 3
    assert "never overwritten" in assert_fails(
        "score", "out/spam", "--model", model_path, "--sort-into", "out"
    )


def test_score_continues_after_unreadable_file_and_exits_1(model_path, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/gone").symlink_to("nowhere")
    (tmp_path / "folder/here").write_bytes(SPAM)
    result = run_command("score", "folder", "--model", model_path, status=1)
    assert [row["source"] for row in parse_rows(result.stdout)] == ["folder/here"]
    assert result.stderr.count(b"\n") == 1 and b"folder/gone" in result.stderr


@pytest.mark.parametrize(
    ("command", "status", "expected_error"),
    [
        ("score nowhere --model model.fastnb", 1, "nowhere: No such file"),
        ("score model.fastnb --model model.fastnb", 1, "not a mailbox"),
        ("score inbox.mbox", 1, "no model at"),
        ("score inbox.mbox --model ham.mbox", 1, "not a fastnb model"),
        ("train --ham ham.mbox --model spam.mbox", 1, "not a fastnb model"),
        ("train --ham ham.mbox --model spam.mbox --rebuild", 1, "not a fastnb model"),
        ("train --ham model.fastnb --model new", 1, "not a mailbox"),
        ("train --ham ham.mbox --model no/such/folder", 1, "No such file"),
        ("train --ham ham.mbox --model model.fastnb --no-pairs", 1, "pairs is True"),
        ("train --ham /dev/null --model model.fastnb --rebuild", 1, "empty"),
        ("explain inbox.mbox --model model.fastnb", 1, "several messages"),
        ("import ham.mbox --model new", 1, "not an export"),
        ("train", 2, "--ham"),
        ("train --ham - --spam -", 2, "only once"),
        ("train --ham ham.mbox --half-life 0", 2, "half_life"),
        ("score inbox.mbox --threads 0", 2, "--threads"),
        ("scor", 2, "no command"),
    ],
)
def test_failed_command_prints_one_line_and_modifies_no_file(
    model_path, tmp_path, command, status, expected_error
):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    original_files = read_files()
    assert expected_error in assert_fails(*command.split(), status=status)
    assert read_files() == original_files


def test_undertrained_model_reports_missing_message_count():
    assert b"10 more spam" in run_command("train", "--ham", "ham.mbox").stderr
    result = run_command("score", "inbox.mbox")
    assert b"10 more spam" in result.stderr
    assert {row["verdict"] for row in parse_rows(result.stdout)} == {"unsure"}


def test_explain_forget_set_and_rebuild_use_model_from_environment(model_path, monkeypatch):
    monkeypatch.setenv("FASTNB_MODEL", str(model_path))
    lines = run_command("explain", "-", input=SPAM).stdout.decode().splitlines()
    assert lines[0].startswith("spam: log-odds")
    assert sum(float(line.split()[0]) for line in lines[3:]) == pytest.approx(
        Classifier.open(model_path).score(SPAM), abs=0.1
    )
    assert b"Forgot 60" in run_command("forget", "ham.mbox").stdout
    run_command("set", "--threshold", "-1.5")
    assert Classifier.open(model_path).settings[5:7] == (-1.5, -1.5)
    run_command(
        "train", "--rebuild", "--rule", "counts", "--half-life", "none", "--ham", "inbox.mbox"
    )
    assert Classifier.open(model_path).info()[1:3] == (9, 0)
    assert Classifier.open(model_path).settings[:3] == (None, "counts", 1)


def test_score_exits_silently_on_broken_pipe(model_path, tmp_path):
    mbox_path = write_mbox(tmp_path / "big", generate_messages("ham", 100) * 300)
    result = subprocess.run(
        f"{' '.join(FASTNB)} score {mbox_path} --model {model_path} | head -1",
        shell=True,
        capture_output=True,
    )
    assert (result.stdout.split(), result.stderr) == ([name.encode() for name in COLUMNS], b"")


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_includes_example(command):
    assert (
        f"example:\n  fastnb {command}" in run_command(*command.split(), "--help").stdout.decode()
    )


@pytest.mark.parametrize(
    ("command", "expected_error"),
    [
        ("score inbox.mbox --threads x", "--threads: expected a positive integer, got 'x'"),
        ("forget inbox.mbox --timeout nan", "expected a number of seconds of 0 or more, got 'nan'"),
        ("train --data x --fields a,,b", "expected column names separated by commas, got 'a,,b'"),
    ],
)
def test_invalid_option_value_reports_expected_form(command, expected_error):
    assert expected_error in assert_fails(*command.split(), status=2)
