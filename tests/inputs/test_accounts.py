"""Each on-disk account layout trains the same model as plain mboxes of its ham and spam."""

import base64
import gzip
import os
import shutil
from email.utils import formatdate

import pytest

import fastnb
from fastnb import Account, models
from tools.sample_mail import FIRST_ARRIVAL_TIME, generate_message, generate_messages, write_mbox

pytestmark = pytest.mark.filterwarnings("ignore::fastnb.MailboxWarning")
HAM, SPAM, IGNORED_SPAM = (
    generate_messages("ham", 30),
    generate_messages("spam", 20),
    generate_messages("spam", 12, start_index=500),
)
READ, UNREAD, DELETED = "read", "unread", "deleted"


def pair_with_state(state, mails):
    return [(mail, state) for mail in mails]


# The ham alternates between two mail folders, so only sorting by date restores its order.
MAIL_FOLDERS = {
    ("INBOX",): [
        *pair_with_state(DELETED, SPAM[:9] + HAM[1::2]),
        *pair_with_state(READ, HAM[::2]),
        *pair_with_state(UNREAD, IGNORED_SPAM[:3]),
    ],
    ("Archive", "Größe"): pair_with_state(READ, HAM[1::2]),
    ("Courrier indésirable",): pair_with_state(DELETED, HAM[:2])
    + pair_with_state(UNREAD, SPAM[:15]),
    ("Courrier indésirable", "Old"): pair_with_state(READ, SPAM[15:]),
    ("Корзина",): pair_with_state(READ, IGNORED_SPAM[3:6]),
    ("Корзина", "Junk"): pair_with_state(READ, IGNORED_SPAM[6:9]),
    ("Entwürfe",): pair_with_state(READ, IGNORED_SPAM[9:]),
}


def encode_utf7(name):
    return "".join(
        char
        if char.isascii()
        else char.encode("utf-7").decode().replace("+", "&", 1).replace("/", ",")
        for char in name
    )


def write_file(path, data, mtime_offset=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (FIRST_ARRIVAL_TIME + mtime_offset,) * 2)


def build_mbox(mails, envelope=b"From - Mon Mar 04 09:15:00 2024\n"):
    return b"".join(envelope + mail + b"\n" for mail in mails)


def write_maildir(path, mails):
    for mtime_offset, (mail, state) in enumerate(mails):
        path_templates = {
            READ: "cur/%d:2,S",
            DELETED: "cur/%d:2,ST",
            UNREAD: ("new/%d", "cur/%d:2,")[mtime_offset % 2],
        }
        write_file(path / (path_templates[state] % (99 - mtime_offset)), mail, mtime_offset)


def write_maildir_plus(root, name, mails, prefix="."):
    write_maildir(
        root / ("" if name == ("INBOX",) else prefix + ".".join(map(encode_utf7, name))), mails
    )


def write_prefixed_maildir(root, name, mails):
    write_maildir_plus(root, name, mails, ".INBOX.")


def write_nested_maildir(root, name, mails):
    write_maildir(root.joinpath(*name), mails)


def write_unix_mboxes(root, name, mails):
    fields = {READ: b"Status: RO\n", UNREAD: b"", DELETED: b"Status: RO\nX-Status: D\n"}
    stored_mails = [
        mail.replace(b"\n\n", b"\n" + fields[state] + b"\n", 1) for mail, state in mails
    ]
    write_file(
        root / f"{'/'.join(name)}.mbox", build_mbox([b"X-IMAP: 17 02\n\nKept.\n", *stored_mails])
    )


def prepare_thunderbird_folder(root, name, mails):
    profile = root / "x7.default"
    write_file(profile / "prefs.js", b"user_pref()")
    write_file(profile / "crashes/log", b"Subject: no mail\n")
    write_file(
        profile / "Mail/Feeds/News", build_mbox([b"X-Mozilla-Status: 0001\n" + IGNORED_SPAM[0]])
    )
    write_file(profile / "ImapMail/imap.example.com/filterlog.html", b"<html>log")
    write_file(profile / "ImapMail/imap.example.com/popstate.dat", b"# POP3 State File\n")
    flags = {READ: 1, UNREAD: 0, DELETED: 9}
    stored_mails = [b"X-Mozilla-Status: %04x\n" % flags[state] + mail for mail, state in mails]
    return profile / "ImapMail/imap.example.com" / ".sbd/".join(name), stored_mails


def write_thunderbird_mbox(root, name, mails):
    path, stored_mails = prepare_thunderbird_folder(root, name, mails)
    write_file(path, build_mbox(stored_mails))
    write_file(path.with_suffix(".msf"), b"// <!-- <mdb:mork")


def write_thunderbird_maildir(root, name, mails):
    path, stored_mails = prepare_thunderbird_folder(root, name, mails)
    for mtime_offset, mail in enumerate(stored_mails):
        write_file(path / f"cur/{99 - mtime_offset}.eml", mail, mtime_offset)


def write_apple_mail(root, name, mails):
    data_directory = root / "V10/A1B2" / "/".join(f"{level}.mbox" for level in name) / "C3D4/Data"
    write_file(data_directory / "Attachments/7/2/sent.emlx", IGNORED_SPAM[0])
    write_file(root / "V10/MailData/Signatures/a.mailsignature", b"Message-Id: <1>\n\nYours\n")
    for index, (mail, state) in enumerate(mails):
        flags = (1 << 33) + {READ: 1, UNREAD: 0, DELETED: 3}[state]
        plist = b"<plist><dict><key>flags</key>\n<integer>%d</integer></dict></plist>" % flags
        relative_path = f"{index % 3}/Messages/{index}{'.partial' * (index % 2)}.emlx"
        write_file(
            data_directory / relative_path, b"%-10d\n%s%s" % (len(mail), mail, plist), 99 - index
        )


def write_apple_export(root, name, mails):
    is_junk = name[0].startswith("Courrier")
    exported_mails = [
        mail for mail, state in mails if state == READ or (is_junk and state == UNREAD)
    ]
    write_file(root / f"{'/'.join(name)}.mbox/mbox", build_mbox(exported_mails))
    write_file(root / f"{'/'.join(name)}.mbox/table_of_contents", b"\0\r\xba\xb0")


def write_takeout(root):
    entries = []
    for name, mails in MAIL_FOLDERS.items():
        for mail, state in (pair for pair in mails if pair[1] != DELETED):
            labels = f'"Spam, or not",{"/".join(name)},{"Non lus" if state == UNREAD else "Ouvert"}'
            encoded_words = [base64.b64encode(part.encode()) for part in (labels[:20], labels[20:])]
            field = b"\n ".join(b"=?UTF-8?B?%s?=" % word for word in encoded_words)
            timestamp = FIRST_ARRIVAL_TIME + (HAM + SPAM + IGNORED_SPAM).index(mail)
            weekday, day, month, year, time_of_day, _ = formatdate(timestamp).split()
            envelope = (
                f"From 1@xxx {weekday[:3]} {month} {day} {time_of_day} +0000 {year}\n".encode()
            )
            entries.append(envelope + b"X-GM-THRID: 1\nX-Gmail-Labels: %s\n%s\n" % (field, mail))
    path = root / "Takeout/Mail/All mail Including Spam and Trash.mbox"
    write_file(path, b"".join(reversed(entries)).replace(b"\n", b"\r\n"))
    write_file(root / "Takeout/archive_browser.html", b"<!DOCTYPE html>")
    return path


def assert_trains_expected_model(tmp_path, account):
    ham, spam = write_mbox(tmp_path / "ham", HAM), write_mbox(tmp_path / "spam", SPAM)
    models.train(tmp_path / "clean", ham, spam)
    model = tmp_path / "model"
    assert models.train(model, account=account) == (50, 0, 0)
    assert list(models.export_model(model)) == list(models.export_model(tmp_path / "clean"))
    original_state = model.read_bytes(), model.stat().st_mtime_ns
    assert models.train(model, account=account) == (0, 0, 50)
    assert (model.read_bytes(), model.stat().st_mtime_ns) == original_state


def write_account(root, write_mail_folder=write_maildir_plus):
    for name, mails in MAIL_FOLDERS.items():
        write_mail_folder(root, name, mails)
    return root


@pytest.mark.parametrize(
    "write_mail_folder",
    [
        *(write_maildir_plus, write_prefixed_maildir, write_nested_maildir, write_unix_mboxes),
        *(write_thunderbird_mbox, write_thunderbird_maildir, write_apple_mail, write_apple_export),
    ],
)
def test_train_reads_each_account_layout(tmp_path, write_mail_folder):
    assert_trains_expected_model(tmp_path, write_account(tmp_path / "account", write_mail_folder))


@pytest.mark.parametrize("file_format", ["directory", "mbox", "gz", "zip", "gztar"])
def test_train_reads_takeout_in_each_format(tmp_path, file_format):
    path = write_takeout(root := tmp_path / "account")
    if file_format == "gz":
        write_file(root := tmp_path / "mail.mbox.gz", gzip.compress(path.read_bytes()))
    elif file_format in ("zip", "gztar"):
        root = shutil.make_archive(tmp_path / "takeout", file_format, root)
    assert_trains_expected_model(tmp_path, path if file_format == "mbox" else root)


@pytest.mark.parametrize("file_format", ["zip", "gztar"])
def test_survey_rejects_truncated_archive(tmp_path, file_format):
    write_takeout(tmp_path / "account")
    path = shutil.make_archive(tmp_path / "takeout", file_format, tmp_path / "account")
    os.truncate(path, os.path.getsize(path) // 2)
    with pytest.raises(fastnb.MailboxError, match=r"cannot read .*takeout"):
        Account(path).survey()


def test_learn_mailbox_rejects_takeout_with_spam_labels_as_ham(tmp_path):
    with pytest.raises(fastnb.MailboxError, match=r"labelled Spam.*--account"):
        fastnb.Classifier().learn_mailbox(write_takeout(tmp_path), "ham")
    false_positive_path = write_mbox(
        tmp_path / "one", [b"X-GM-THRID: 1\nX-Gmail-Labels: Spam\n" + HAM[0]]
    )
    forged_mails = [b"To: a\nX-Gmail-Labels: Spam\n" + mail for mail in HAM]
    paths = [false_positive_path, write_mbox(tmp_path / "forged", forged_mails)]
    assert fastnb.Classifier().learn_mailboxes(paths).new == 31


def test_survey_counts_each_mail_folder_and_applies_overrides(tmp_path):
    overrides = {
        "archive": "spam",
        "Корзина": "ham",
        f".{encode_utf7('Courrier indésirable')}.Old": "skip",
    }
    assert Account(write_account(tmp_path), overrides).survey() == [
        ("Archive/Größe", "spam", 15, 0, 0, 0),
        ("Courrier indésirable", "spam", 15, 0, 2, 0),
        ("Courrier indésirable/Old", "skip", 0, 0, 0, 5),
        ("Entwürfe", "skip", 0, 0, 0, 3),
        ("INBOX", "ham", 15, 3, 24, 0),
        ("Корзина", "ham", 3, 0, 0, 0),
        ("Корзина/Junk", "spam", 3, 0, 0, 0),
    ]
    with pytest.raises(fastnb.MailboxError, match="no folder 'Archiv'"):
        models.train(tmp_path / "model", account=Account(tmp_path, {"Archiv": "spam"}))
    assert not (tmp_path / "model").exists()


def test_learn_account_takes_only_archived_mail_from_all_mail(tmp_path):
    archived_mail = generate_message("ham", 77)
    write_maildir(
        write_account(tmp_path) / ".[Gmail].All Mail",
        pair_with_state(READ, [*HAM, *SPAM, *IGNORED_SPAM, archived_mail]),
    )
    classifier = fastnb.Classifier()
    assert classifier.learn_account(tmp_path) == (51, 0, 0)
    assert classifier.info()[1:3] == (31, 20) and classifier.unlearn(archived_mail)


def test_learn_account_reports_and_skips_mail_with_conflicting_labels(tmp_path):
    write_maildir(write_account(tmp_path) / ".Kept", pair_with_state(READ, SPAM[:1]))
    subject = SPAM[0].split(b"Subject: ")[1].split(b"\n")[0].decode()
    with pytest.warns(fastnb.MailboxWarning) as warnings:
        assert fastnb.Classifier().learn_account(tmp_path).new == 49
    assert f'"{subject}" in {tmp_path}/.Courrier' in str(warnings[-1].message)
    assert f"and {tmp_path}/.Kept/cur/99:2,S" in str(warnings[-1].message)


def test_survey_counts_unseen_mail_in_mh_folders(tmp_path):
    for number, mail in enumerate(HAM[:12], 1):
        write_file(tmp_path / f"inbox/{number}", mail)
    write_file(tmp_path / "inbox/.mh_sequences", b"cur: 1\nunseen: 2 9-11\n")
    assert Account(tmp_path).survey() == [("inbox", "ham", 8, 4, 0, 0)]


def test_learn_account_relabels_mail_moved_to_junk(tmp_path):
    classifier = fastnb.Classifier()
    classifier.learn_account(write_account(tmp_path))
    write_maildir(tmp_path / ".Spam", pair_with_state(READ, HAM[1::2]))
    shutil.rmtree(tmp_path / f".Archive.{encode_utf7('Größe')}")
    assert classifier.learn_account(tmp_path) == (0, 15, 35)
