import bz2
import gzip
import lzma
import mailbox
import os
import re
import subprocess
import sys
from compression import zstd

import pytest

import fastnb
from fastnb.inputs.mailboxes import mbox as mbox_module
from fastnb.kernels.abi import constants
from fastnb.kernels.abi.constants import MAX_MESSAGE_BYTES
from tests.support import ENVELOPE, HAM, SPAM, load_raw_mail
from tools import corpora
from tools.sample_mail import generate_messages, write_mbox

MAILS = generate_messages("ham", 12)
MBOX = b"".join(ENVELOPE + mail + b"\n" for mail in MAILS)


def write_and_read(tmp_path, data, name="box"):
    (tmp_path / name).write_bytes(data)
    return list(fastnb.read_mailbox(tmp_path / name))


def test_reading_mailbox_does_not_import_email_package(tmp_path):
    (tmp_path / "box").write_bytes(MBOX)
    program = (
        "import sys, fastnb\n"
        "print(len(list(fastnb.read_mailbox(sys.argv[1]))), 'email.message' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "box"])
    assert output.split() == [b"12", b"False"]


@pytest.mark.parametrize(
    "separator",
    [
        b"From - Mon Mar 04 09:15:00 2024",
        b"From MAILER-DAEMON Mon Mar  4 09:15 PST 2024",
        b'From "ann lee"@example.com Mon Mar  4 09:15:00 2024 -0500',
        b"From ann Mon Mar  4 09:15:00 2024 remote from host",
        b"From ann@example.com Mon, 04 Mar 2024 09:15:00 +0000 (UTC)",
        b"From ann@example.com 2024-03-04T09:15:00Z",
        b"From  Mon Mar  4 09:15:00 2024",
        b"From ann@example.com",
        b"From ",
    ],
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_mbox_splits_on_each_separator_format(tmp_path, separator, line_end):
    data = MBOX.replace(ENVELOPE, separator + b"\n").replace(b"\n", line_end)
    assert write_and_read(tmp_path, data) == [mail.replace(b"\n", line_end) for mail in MAILS]


@pytest.mark.parametrize(
    "body",
    [
        b"\nFrom 10:30 on Mon Mar 4 2024 we are closed\nNote: shelves moved\nTo: all\n",
        b"\nFrom Ann\nSubject: pasted\nTo: bob\n",
        b"\nFrom the log at Mon Mar  4 09:15:00 2024\nit failed\n",
        b"From -\nNote: one field is no header\n",
        b"From ann@example.com\nTo: bob\nSubject: pasted\n",
        ENVELOPE + b"is how a separator looks\n",
    ],
)
def test_mbox_does_not_split_on_from_line_in_body(tmp_path, body):
    data = ENVELOPE + HAM + body + b"\n" + ENVELOPE + SPAM
    assert write_and_read(tmp_path, data) == [HAM + body, SPAM]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_compressed_mbox_is_read_and_truncation_is_rejected(tmp_path, compress):
    assert write_and_read(tmp_path, compress(MBOX)) == MAILS
    with pytest.raises(fastnb.MailboxError, match="cannot read"):
        write_and_read(tmp_path, compress(MBOX)[:-20])


def test_concatenated_gzip_members_are_read(tmp_path):
    assert (
        write_and_read(tmp_path, gzip.compress(MBOX[:999]) + gzip.compress(MBOX[999:]) + bytes(9))
        == MAILS
    )


@pytest.mark.parametrize("offset", [2, 10, -8], ids=["method", "data", "checksum"])
def test_corrupt_gzip_is_rejected(tmp_path, offset):
    data = bytearray(gzip.compress(MBOX))
    data[offset : offset + 4] = b"\xff" * 4
    with pytest.raises(fastnb.MailboxError, match=r"cannot read .*box: \w"):
        write_and_read(tmp_path, data)


@pytest.mark.parametrize("separator", [b"From - \n", b"From -\r\n", b"From \r\n"])
def test_thunderbird_dateless_separator_needs_no_blank_line(tmp_path, separator):
    assert write_and_read(tmp_path, b"".join(separator + mail for mail in MAILS)) == MAILS


def test_dovecot_compressed_maildir_is_read(tmp_path):
    (tmp_path / "cur").mkdir()
    (tmp_path / "cur/1.host,S=400:2,S").write_bytes(zstd.compress(HAM))
    assert list(fastnb.read_mailbox(tmp_path)) == [HAM]


@pytest.mark.parametrize("compress", [bytes, zstd.compress])
def test_stale_content_lengths_do_not_cause_quadratic_copying(tmp_path, monkeypatch, compress):
    mail = b"Content-Length: %d\n" % (MAX_MESSAGE_BYTES - 999) + HAM + b"filler\n" * 2000
    mail_count = 3 * MAX_MESSAGE_BYTES // len(mail)
    path = write_mbox(tmp_path / "box", [mail] * mail_count)
    file_size = path.stat().st_size
    path.write_bytes(compress(path.read_bytes()))
    carry_sizes, fill_buffer = [], mbox_module.fill_buffer
    monkeypatch.setattr(
        mbox_module,
        "fill_buffer",
        lambda *args: carry_sizes.append(len(args[1])) or fill_buffer(*args),
    )
    assert sum(chunk.message_count for chunk in fastnb.Mailbox(path).iter_chunks()) == mail_count
    assert sum(carry_sizes) < 3 * file_size


def test_mbox_tolerates_bom_truncation_cr_line_ends_and_blank_file(tmp_path):
    assert write_and_read(tmp_path, b"\xef\xbb\xbf\n\n" + MBOX) == MAILS
    assert write_and_read(tmp_path, b"end of a cut mail\n\n" + MBOX) == [
        b"end of a cut mail\n",
        *MAILS,
    ]
    assert write_and_read(tmp_path, MBOX.replace(b"\n", b"\r")) == MAILS
    assert write_and_read(tmp_path, b"\n \n") == []


def test_from_quoting_is_removed_only_in_mbox(tmp_path):
    assert write_and_read(tmp_path, ENVELOPE + HAM + b">From a\n>>From b\n") == [
        HAM + b"From a\n>From b\n"
    ]
    assert write_and_read(tmp_path, HAM + b">From a\n") == [HAM + b">From a\n"]


def test_mbox_of_many_tiny_messages_is_read(tmp_path):
    assert write_and_read(tmp_path, (ENVELOPE + b"To: a\n\n\n") * 30_000) == [b"To: a\n\n"] * 30_000


@pytest.mark.long
@pytest.mark.parametrize("corpus", ["spamassassin", "modern-spam"])
def test_corpus_mbox_keeps_message_count(tmp_path, corpus):
    mails = load_raw_mail(corpus)
    assert len(write_and_read(tmp_path, corpora.as_mbox(mails))) == len(mails)


def test_oversized_message_is_scored_and_read_in_full(trained_classifier, tmp_path):
    huge_mail = SPAM + (b" " * 99 + b"\n") * (MAX_MESSAGE_BYTES // 80)
    path = write_mbox(tmp_path / "box", [HAM, huge_mail, HAM, huge_mail])
    assert (
        trained_classifier.score_mailbox(path).tolist()
        == [trained_classifier.score(HAM), trained_classifier.score(huge_mail)] * 2
    )
    assert trained_classifier.classify(huge_mail).verdict == "spam"
    assert list(fastnb.read_mailbox(path)) == [HAM, huge_mail] * 2


@pytest.mark.parametrize("compress", [bytes, zstd.compress])
def test_chunks_give_file_offset_of_each_message(tmp_path, compress):
    huge_mail = ENVELOPE + SPAM + (b" " * 99 + b"\n") * (MAX_MESSAGE_BYTES // 80)
    data = b"\xef\xbb\xbf\n" + MBOX * 200 + huge_mail + MBOX * 200
    (tmp_path / "box").write_bytes(compress(data))
    offsets = [
        chunk.file_offset + chunk.bounds.view[index * constants.BOUNDS_WORDS + constants.ENVELOPE]
        for chunk in fastnb.Mailbox(tmp_path / "box").iter_chunks()
        for index in range(chunk.message_count)
    ]
    assert offsets == [match.start() for match in re.finditer(ENVELOPE, data)]


@pytest.mark.filterwarnings("ignore::fastnb.MailboxWarning")
def test_directories_are_read_oldest_first(tmp_path):
    maildir, mh = mailbox.Maildir(tmp_path / "maildir"), mailbox.MH(tmp_path / "mh")
    (tmp_path / "plain").mkdir()
    maildir.add_folder("Junk").add(SPAM)
    (tmp_path / "maildir/tmp/unfinished").write_bytes(SPAM)
    (tmp_path / "mh/,3").write_bytes(SPAM)
    (tmp_path / "plain/.DS_Store").write_bytes(b"\0\0")
    for mtime, mail in enumerate(MAILS):
        mh.add(mail)
        for path in (
            f"maildir/{('cur', 'new')[mtime % 2]}/{99 - mtime}",
            f"plain/{99 - mtime}.eml",
        ):
            (tmp_path / path).write_bytes(mail)
            os.utime(tmp_path / path, (mtime, mtime))
    for name in ("maildir", "mh", "plain"):
        assert list(fastnb.read_mailbox(tmp_path / name)) == MAILS


def test_mboxes_named_by_year_are_not_read_as_mh_messages(tmp_path):
    (tmp_path / "2022").touch()
    write_mbox(tmp_path / "2024", MAILS[5:])
    write_mbox(tmp_path / "2023", MAILS[:5])
    assert list(fastnb.read_mailbox(tmp_path)) == MAILS


def test_directory_of_mbox_and_emlx_files_is_read(tmp_path):
    (tmp_path / "a.mbox").write_bytes(MBOX)
    (tmp_path / "b.emlx").write_bytes(b"%d  \n%s<plist/>" % (len(SPAM), SPAM))
    assert list(fastnb.read_mailbox(tmp_path)) == [*MAILS, SPAM]


def test_unreadable_files_are_reported_and_skipped(trained_classifier, tmp_path):
    (tmp_path / "a").symlink_to("nowhere")
    (tmp_path / "b").write_bytes(b"%PDF-1.7")
    (tmp_path / "c").write_bytes(SPAM)
    with pytest.warns(fastnb.MailboxWarning) as warnings:
        assert [row.source for row in trained_classifier.classify_mailbox(tmp_path)] == [
            str(tmp_path / "c")
        ]
    assert len(warnings) == 2


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        (b"%PDF-1.4\n", "PDF"),
        (b"!BDN\0", "pst"),
        (b"\x7fELF\0\0", "binary"),
        ("To: a".encode("utf-16"), "UTF-16"),
    ],
)
def test_non_mailbox_file_is_rejected(tmp_path, data, pattern):
    with pytest.raises(fastnb.MailboxError, match=pattern):
        write_and_read(tmp_path, data)


def test_identity_is_unchanged_by_move_from_mbox_to_maildir(tmp_path):
    mbox, maildir = mailbox.mbox(tmp_path / "mbox"), mailbox.Maildir(tmp_path / "maildir")
    for mail in MAILS:
        seen_message = mailbox.mboxMessage(mail + b"From here on\n")
        seen_message.set_flags("RO")
        mbox.add(seen_message)
        maildir.add(mailbox.MaildirMessage(seen_message))
    mbox.close()
    classifier = fastnb.Classifier()
    assert classifier.learn_mailbox(tmp_path / "mbox", "ham") == (12, 0, 0)
    assert classifier.learn_mailbox(tmp_path / "maildir", "spam") == (0, 12, 0)
    assert classifier.unlearn_mailbox(tmp_path / "mbox") == 12
