"""How the commands report skipped or rejected mail, and read attachments and accounts."""

import base64
import json
import os
import quopri

import pytest

import fastnb
from fastnb.kernels.abi.constants import MAX_MESSAGE_BYTES
from tests.support import ENVELOPE, HAM, SPAM, assert_fails, build_mail, run_command, start_command
from tools.sample_mail import generate_messages, write_mbox

DELETED_MESSAGE = b"X-Mozilla-Status: 0009\n" + SPAM


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_deleted_messages_are_reported_and_not_sorted(model_path, tmp_path):
    write_mbox(tmp_path / "box", [DELETED_MESSAGE, HAM, DELETED_MESSAGE])
    result = run_command("score", "box", "--model", model_path, "--sort-into", "out")
    assert result.stderr == b"fastnb: box: skipped 2 deleted message(s)\n"
    assert (result.stdout.count(b"\n"), os.path.getsize("out/spam")) == (2, 0)
    assert (
        b"1 new"
        in run_command(
            "train", "--model", model_path, "--spam", "-", input=ENVELOPE + DELETED_MESSAGE
        ).stdout
    )


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("label,text\nspam,Win now\nham,See you", "CSV"),
        ('\ufeffExport\n\nid;Message body\r\n1;"Two\r\nlines"\r\n2;Hi\r\n', "CSV"),
        ("ham\tSee you, then\nspam\tWin now\nham\tOK\n", "TSV"),
        (f'text,label\n"{"long " * 3000}",1\n', "CSV"),
        ('{"text": "Win now", "label": "spam"}\n', "JSON"),
        ('[\n  {\n    "text": "Win"}]', "JSON"),
        ("\n<!DOCTYPE html>\n<p>Hello", "HTML"),
        ("/home/ann/Maildir/cur/1:2,S\n/home/ann/My mail/2\n", "list of paths"),
        ("C:\\Mail\\1.txt\r\n", "list of paths"),
        ("spam ../data/inmail.1\nham ../data/inmail.2\n", "--index"),
    ],
    ids=range(10),
)
def test_read_mailbox_rejects_non_mail_formats(tmp_path, text, expected_error):
    (tmp_path / "data").write_bytes(text.encode())
    with pytest.raises(fastnb.MailboxError, match=expected_error):
        list(fastnb.read_mailbox("data"))


@pytest.mark.parametrize(
    "text",
    [
        "Cheap watches shipped overnight\nwhile stocks last\n",
        "Subject: prices\nitem,price\nrice,1\n",
        "Hi Bob,\nThanks,\n",
        "Hello, Ann\nYes, please\nBye, now\n",
        "Win $1,000 now\nor $2,000 later\n",
        "https://example.com/offer\n",
        "[urgent] call me\n",
    ],
)
def test_read_mailbox_accepts_headerless_text(tmp_path, text):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text(text)
    assert list(fastnb.read_mailbox("a.txt")) == [text.encode()]
    assert list(fastnb.read_mailbox(tmp_path)) == [text.encode()] * 2


def test_score_reports_skipped_files_and_subdirectories(model_path, tmp_path):
    (tmp_path / "saved/old").mkdir(parents=True)
    files = {"a": HAM, "b": b"\n" + SPAM, "c.eml": HAM, "README": b"My mail\n", "p.png": b"\x89PNG"}
    for name, data in files.items():
        (tmp_path / "saved" / name).write_bytes(data)
    result = run_command("score", "saved", "--model", model_path)
    (warning,) = result.stderr.decode().splitlines()
    assert "2 file(s) that are not mail" in warning and "1 subfolder(s) (old)" in warning
    assert result.stdout.count(b"\n") == 4


def test_train_reports_message_in_both_classes(tmp_path):
    duplicate_message = build_mail("Hello", "Subject: =?utf-8?q?Gr=C3=BC=C3=9Fe=1B?=")
    write_mbox(tmp_path / "good", [HAM, duplicate_message])
    result = run_command("train", "--ham", "good", "--spam", "-", input=duplicate_message)
    assert '"Grüße\\x1b" in good and -' in result.stderr.decode()


@pytest.mark.parametrize(
    ("fields", "encode"),
    [
        ("Content-Type: message/rfc822", bytes),
        ("Content-Type: message/rfc822\nContent-Transfer-Encoding: base64", base64.encodebytes),
        (
            "Content-Disposition: attachment; filename*=utf-8''%C3%A9.EML\n"
            "Content-Transfer-Encoding: quoted-printable",
            quopri.encodestring,
        ),
        ('Content-Type: application/x-any; name="=?utf-8?b?YS5lbWw=?="', bytes),
    ],
)
def test_train_attached_learns_original_message(tmp_path, fields, encode):
    spam_messages = [
        b"X-Odd:no space \xe9\n" + spam + b"=3D \xff\n" for spam in generate_messages("spam", 2)
    ]
    parts = b"".join(b"--b\n%s\n" % build_mail(encode(spam), fields) for spam in spam_messages)
    forwarding_message = build_mail(
        b"--b\n\nSee this\n%s--b--\n" % parts, "Content-Type: multipart/mixed; boundary=b"
    )
    write_mbox(tmp_path / "reports", [forwarding_message, HAM])
    result = run_command("train", "--model", "a", "--attached", "--spam", "reports")
    assert b"1 message(s) with no mail attached" in result.stderr
    run_command("train", "--model", "b", "--spam", write_mbox(tmp_path / "spam", spam_messages))
    assert (
        run_command("export", "--model", "a").stdout == run_command("export", "--model", "b").stdout
    )
    assert b"Forgot 2" in run_command("forget", "--model", "b", "--attached", "reports").stdout


def test_train_and_evaluate_accept_account(tmp_path):
    (tmp_path / "mail").mkdir()
    write_mbox(tmp_path / "mail/Inbox\x1b[2J", generate_messages("ham", 60))
    write_mbox(tmp_path / "mail/Bad", generate_messages("spam", 60))
    result = run_command("train", "--account", "mail", "--dry-run", "--model", "m")
    assert b"Inbox\\x1b[2J" in result.stdout and b"no junk folder" in result.stderr
    assert "no folder 'Bda'" in assert_fails("train", "--account", "mail", "--folder", "Bda=spam")
    assert not os.path.exists("m")
    account_options = "--account", "mail", "--folder", "bad=spam"
    assert b"60 ham and 60 spam" in run_command("train", *account_options, "--model", "m").stdout
    assert json.loads(run_command("evaluate", *account_options, "--json").stdout)["auc"] > 0.9


@pytest.mark.long
@pytest.mark.parametrize("is_mbox", [True, False])
def test_sort_into_streams_oversized_message(model_path, tmp_path, is_mbox):
    body_line = b">" * is_mbox + b"From here on, an mbox must quote" + b" ." * 999 + b"\n"
    with open("input", "wb") as file:
        file.write((ENVELOPE + HAM + b"\n" + ENVELOPE) * is_mbox + SPAM)
        for _ in range(8):
            file.write(body_line * (MAX_MESSAGE_BYTES // len(body_line)))
        file.write((b"\n" + ENVELOPE + HAM) * is_mbox)
    child = start_command(
        "score", "input", "--model", model_path, "--sort-into", "out", "--threshold=-1e9"
    )
    peak_kib = 0
    while child.poll() is None:
        with open(f"/proc/{child.pid}/status") as status_file:
            peak_kib = max(
                [peak_kib, *(int(line.split()[1]) for line in status_file if "VmHWM" in line)]
            )
    assert child.returncode == 0 and 0 < peak_kib * 1024 < os.path.getsize("input")
    expected = [hash(message) for message in fastnb.read_mailbox("input")]
    assert [hash(message) for message in fastnb.read_mailbox("out/spam")] == expected
    assert len(expected) == 1 + 2 * is_mbox
