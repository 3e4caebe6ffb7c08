"""Mail that its mailbox marks as deleted is skipped, and a sender cannot set that flag."""

import pytest

import fastnb
from tests.support import ENVELOPE, HAM, SPAM
from tools.sample_mail import write_mbox

pytestmark = pytest.mark.filterwarnings("ignore::fastnb.MailboxWarning")
RECEIVED = b"Received: from relay by mx; Mon, 4 Mar 2024 09:15:00 +0000\n"
EXPUNGED = b"X-Mozilla-Status: 0009\nX-Mozilla-Status2: 00000000\n"
NOT_EXPUNGED = b"X-Mozilla-Status: 0001\nX-Mozilla-Status2: 00000000\n"
INTERNAL_ENTRY = (
    b"Subject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA\n%s: 17 0002\n\nKept.\n"
)


def read_with_deleted_count(path):
    mailbox = fastnb.Mailbox(path)
    return list(fastnb.read_mailbox(mailbox)), mailbox.skipped.deleted


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "fields",
    [
        EXPUNGED,
        b"X-Account-Key: account1\nX-UIDL: 77\nX-Mozilla-Status: 100b\n",
        b"X-Mozilla-Status: 0001\nX-Mozilla-Status2: 10200000\n",
        RECEIVED + b"Status: RO\nX-Status: AD \n",
    ],
)
def test_mbox_skips_mail_marked_deleted(tmp_path, fields, line_end):
    path = write_mbox(tmp_path / "box", [fields + SPAM, HAM, fields + SPAM] * 1500)
    path.write_bytes(path.read_bytes().replace(b"\n", line_end))
    assert read_with_deleted_count(path) == ([HAM.replace(b"\n", line_end)] * 1500, 3000)


@pytest.mark.parametrize(
    "mail",
    [
        RECEIVED + EXPUNGED + SPAM,
        NOT_EXPUNGED + EXPUNGED + SPAM,
        NOT_EXPUNGED + b"X-Status: D\n" + SPAM,
        b"X-GM-THRID: 1\nX-Gmail-Labels: Inbox\nX-Status: D\n" + EXPUNGED + SPAM,
        b"X-Status: Delivered\n" + SPAM,
        b"X-Status: DONE\n" + SPAM,
        b"X-Status: D\nX-Status: \n" + SPAM,
        SPAM + b"X-Status: D\n",
        RECEIVED + INTERNAL_ENTRY % b"X-IMAP",
        b"X-IMAPbase: 17 0002\n" + SPAM,
    ],
)
def test_mbox_ignores_forged_or_invalid_deletion_fields(tmp_path, mail):
    assert read_with_deleted_count(write_mbox(tmp_path / "box", [mail, HAM])) == ([mail, HAM], 0)


@pytest.mark.parametrize("field", [b"X-IMAP", b"X-IMAPbase"])
def test_mbox_skips_imap_internal_entry_only_when_first(tmp_path, field):
    entry = INTERNAL_ENTRY % field
    path = write_mbox(tmp_path / "box", [entry, HAM, entry])
    assert read_with_deleted_count(path)[0] == [HAM, entry]
    assert read_with_deleted_count(write_mbox(tmp_path / "box", [entry]))[0] == []


def test_single_deleted_message_is_skipped_only_in_mail_folder(tmp_path):
    path = write_mbox(tmp_path / "Inbox", [EXPUNGED + SPAM])
    assert read_with_deleted_count(path) == ([EXPUNGED + SPAM], 0)
    assert read_with_deleted_count(tmp_path) == ([], 1)
    (tmp_path / "Inbox.msf").touch()
    assert read_with_deleted_count(path) == ([], 1)


@pytest.mark.parametrize("padding", [b"", b"long\n" * 200_000], ids=["short", "long"])
@pytest.mark.parametrize(
    ("name", "fields", "is_deleted"),
    [
        ("cur/1.host:2,ST", b"", True),
        ("cur/1.host!2,T", b"", True),
        ("cur/1.Thost:2,St", b"", False),
        ("cur/1.host:2,S", EXPUNGED + b"X-Status: D\n", False),
        ("new/1.host", EXPUNGED, False),
        ("cur/1.eml", EXPUNGED, True),
        ("cur/1", ENVELOPE + EXPUNGED, True),
        ("cur/1.eml", b"X-Status: D\n", False),
        (",1", b"", True),
        ("1", b"X-Status: D\n", False),
        ("saved.eml", EXPUNGED, False),
    ],
)
def test_deleted_file_is_skipped_in_directory_but_read_by_path(
    tmp_path, name, fields, is_deleted, padding
):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(mail := fields + SPAM + padding)
    assert read_with_deleted_count(tmp_path) == (([], 1) if is_deleted else ([mail], 0))
    assert len(read_with_deleted_count(tmp_path / name)[0]) == 1


def test_emlx_deleted_flag_skips_mail_in_directory(tmp_path):
    flags = b"<key>flags</key>\n\t<integer>%d</integer>"
    for number, mail in ((1, HAM + flags % 2), (3, SPAM)):
        (tmp_path / f"{number}.emlx").write_bytes(b"%d\n%s%s" % (len(mail), mail, flags % number))
    assert read_with_deleted_count(tmp_path) == ([HAM + flags % 2], 1)
    assert read_with_deleted_count(tmp_path / "3.emlx") == ([SPAM], 0)
