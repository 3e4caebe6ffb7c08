"""The setup in docs/site.md, run verbatim with real Postfix, spamass-milter, Dovecot and Exim.

The tests share one site, and each creates its own users.
"""

import contextlib
import email
import itertools
import json
import os
import re
import smtplib
from email.message import EmailMessage
from email.utils import formatdate

import pytest

from tests.delivery.mail_host import MailHost, get_header_value, wait_until
from tests.support import HAM, SPAM, build_mail, find_program, read_code_blocks
from tools.sample_mail import FIRST_ARRIVAL_TIME, generate_message, generate_messages, write_mbox

pytestmark = pytest.mark.long
CODE_BLOCKS = dict(read_code_blocks("docs/site.md"))
UNIT_PATH = "/etc/systemd/system/fastnb.service"
GTUBE_MAIL = HAM + CODE_BLOCKS["text gtube"].encode()
FORGED_FIELDS = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, forged\nx-spam-flag : YES\n"
# The standard name, a translation, a name unknown to fastnb, and two that suggest another role.
TRASH_MAIL_FOLDERS = ["Trash", '"&BBoEPgRABDcEOAQ9BDA-"', "Sbwriel", "Archive", "INBOX.Old"]
TOPICS = {
    "wine": "tasting of burgundy and claret from our cellar, with cheese and a vineyard tour",
    "boats": "regatta moorings and dinghy sails at the marina, with anchors and rigging",
}
_user_ids = itertools.count()


def build_bulk_mail(sender, subject, text, number):
    """Return message `number` of a series of similar but distinct messages."""
    return build_mail(
        f"{text} This is number {number}.\n",
        f"From: {sender}",
        "To: reader@example.com",
        f"Subject: {subject} ({number})",
        f"Date: {formatdate(FIRST_ARRIVAL_TIME + number)}",
        f"Message-ID: <{number}.{sender}>",
    )


def build_newsletter(topic, number):
    """Return a message that the base model classifies as ham."""
    text = f"Thanks for the question. Tomorrow: {TOPICS[topic]}."
    return build_bulk_mail(f"news@{topic}.example.com", f"Notes on {topic}", text, number)


def build_offer(number):
    """Return a message that the base model classifies as spam."""
    text = (
        "Exclusive limited offer: click to claim your guaranteed discount and a cash bonus on "
        "cheap walking boots and tents. Be the winner of our prize, or unsubscribe."
    )
    return build_bulk_mail("boots@example.net", "Last chance: 90% off boots", text, number)


def add_delivery_fields(sample):
    """Prepend the fields that delivery adds, which docs/site.md requires in training mail."""
    sender = get_header_value(sample, "From")
    return f"""Return-Path: <{sender}>
Delivered-To: reader@example.org
Received: from mail.example.org by mail.example.org with LMTP
Received: from {sender.partition("@")[2]} (unknown [127.0.0.2])
\tby mail.example.org (Postfix) with ESMTP
{sample.decode()}""".encode()


def start_service(site):
    """Start the server as systemd would from the unit file, without the hardening options."""
    unit = dict(re.findall(r"^(\w+)=(.*)", CODE_BLOCKS[f"systemd {UNIT_PATH}"], re.MULTILINE))
    user = unit["User"]
    site.run_script(
        f"install -d -o {user} -g {user} /run/{unit['RuntimeDirectory']}; cd /\n"
        f"setpriv --reuid {user} --regid {user} --init-groups --no-new-privs {unit['ExecStart']} "
        ">> /var/log/fastnb.log 2>&1 &\necho $! > /run/fastnb.pid"
    )
    wait_until(lambda: site.run_script("ls /run/fastnb"))
    site.run_script(CODE_BLOCKS["sh health"])


@contextlib.contextmanager
def suspend_service(site):
    site.run_script("kill $(cat /run/fastnb.pid)")
    wait_until(lambda: not site.run_script("ls /run/fastnb"))
    try:
        yield
    finally:
        start_service(site)


def configure_site(site, directory):
    for label in ("ham", "spam"):
        mbox = write_mbox(
            directory / label, map(add_delivery_fields, generate_messages(label, 150))
        )
        site.write_file(f"{label}.mbox", mbox.read_bytes())
    for info, text in CODE_BLOCKS.items():
        language, _, path = info.partition(" ")
        is_other_version = language.startswith("dovecot") and site.dovecot_version not in language
        if path.startswith("/") and not is_other_version:
            site.write_file(path, text, append=path.endswith("main.cf"))
    site.write_file("/etc/postfix/virtual", "lead@example.org lead@example.org, deputy\n")
    site.run_script(CODE_BLOCKS["sh site-model"] + CODE_BLOCKS["sh milter-group"])
    start_service(site)
    site.run_script("/etc/init.d/spamass-milter start > /var/log/milter.log 2>&1; postfix start")
    site.start_dovecot()
    site.run_script(CODE_BLOCKS["sh compile-sieve"] + CODE_BLOCKS["sh nightly-modes"])


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    with contextlib.closing(MailHost(tmp_path_factory.mktemp("sandbox"))) as site:
        configure_site(site, tmp_path_factory.mktemp("mail"))
        yield site


@pytest.fixture
def site(running_site):
    yield running_site
    print(running_site.read_logs())  # pytest shows this output on failure
    assert not re.findall(
        "(?:Error|Fatal|Panic):.*", running_site.run_script("cat /var/log/dovecot.log")
    )


@pytest.fixture
def create_user(site):
    """Return a function that adds a user and returns `(username, account)`. Teardown deletes it."""
    with contextlib.ExitStack() as cleanup:

        def add_user(username=None):
            username = username or f"user{next(_user_ids)}"
            site.add_user(username)
            cleanup.callback(site.run_script, f"userdel --force {username}")
            return username, cleanup.enter_context(site.open_account(username))

        yield add_user


def get_user_counts(site, user):
    """Return the ham and spam counts in the model of `user`."""
    if "mail.fastnb" not in site.run_script("ls", user=user):
        return 0, 0
    info = json.loads(
        site.run_script("fastnb info --json --model mail.fastnb 2> /dev/null", user=user)
    )
    return info["ham_messages"], info["spam_messages"]


def run_nightly_job(site):
    assert site.run_script("/etc/cron.daily/fastnb") == ""


def get_verdict_fields(raw_mail):
    header_lines = itertools.takewhile(bool, raw_mail.decode().splitlines())
    return [line for line in header_lines if line.lower().startswith("x-spam")]


def test_correction_changes_next_verdict_only_for_its_user(site, create_user):
    usernames, (ann, bob, cat) = zip(*(create_user() for _ in range(3)), strict=True)

    def deliver_mail(mail):
        site.send_mail(mail, *usernames)
        return [
            mail_folder
            for account in (ann, bob, cat)
            for mail_folder in account.find_mail_folders(mail)
        ]

    base_model_checksum = site.run_script("cksum /var/lib/fastnb/site.fastnb")
    assert deliver_mail(build_newsletter("wine", 1)) == ["INBOX", "INBOX", "INBOX"]
    assert deliver_mail(build_offer(1)) == ["Junk", "Junk", "Junk"]
    ann.move_mail(build_newsletter("wine", 1), "INBOX", "Junk")
    assert deliver_mail(build_newsletter("wine", 2)) == ["Junk", "INBOX", "INBOX"]
    bob.move_mail(build_offer(1), "Junk", "INBOX")
    assert deliver_mail(build_offer(2)) == ["Junk", "INBOX", "Junk"]
    assert deliver_mail(HAM) == ["INBOX", "INBOX", "INBOX"]
    assert deliver_mail(SPAM) == ["Junk", "Junk", "Junk"]
    assert [get_user_counts(site, username) for username in usernames] == [(0, 1), (1, 0), (0, 0)]
    assert site.run_script("cksum /var/lib/fastnb/site.fastnb") == base_model_checksum


def test_delivery_runs_under_dovecot_memory_limit(site, create_user):
    create_user()
    limits = site.run_script("cat /proc/$(pgrep -nx imap)/limits")
    assert re.search(rf"Max (address space|data size) +{256 << 20} ", limits)


def test_deleting_spam_does_not_train(site, create_user):
    username, account = create_user()
    for number, trash_mail_folder in enumerate(TRASH_MAIL_FOLDERS):
        site.send_mail(build_offer(number), username)
        account.mark_seen(build_offer(number), "Junk")
        account.move_mail(build_offer(number), "Junk", trash_mail_folder)
    run_nightly_job(site)
    assert get_user_counts(site, username) == (0, 0)


def test_mail_appended_to_junk_stays_learned_after_deletion(site, create_user):
    username, account = create_user()
    account.append_mail(build_newsletter("wine", 1), "Junk")
    assert get_user_counts(site, username) == (0, 1)
    account.mark_seen(build_newsletter("wine", 1), "Junk")
    account.move_mail(build_newsletter("wine", 1), "Junk", "Sbwriel")
    run_nightly_job(site)
    assert get_user_counts(site, username) == (0, 1)


def test_nightly_job_learns_reviewed_mail_and_keeps_corrections(site, create_user):
    username, account = create_user()
    unread_ham, false_negative = generate_message("ham", 9002), build_newsletter("wine", 1)
    for sent_mail in (
        HAM,
        unread_ham,
        false_negative,
        build_offer(1),
        build_offer(2),
        build_offer(3),
    ):
        site.send_mail(sent_mail, username)
    account.mark_seen(HAM, "INBOX")
    account.mark_seen(build_offer(2), "Junk")
    account.move_mail(build_offer(1), "Junk", "INBOX")
    account.mark_seen(build_offer(1), "INBOX")
    site.run_script(
        "mv $(grep -rl burgundy Maildir/cur Maildir/new) Maildir/.Junk/cur", user=username
    )
    assert get_user_counts(site, username) == (1, 0)
    run_nightly_job(site)
    assert get_user_counts(site, username) == (2, 1)
    assert site.run_script(f"stat -c '%U %a' ~{username}/mail.fastnb") == f"{username} 600\n"
    for sent_mail, mail_folder in (
        (build_offer(4), "INBOX"),
        (build_newsletter("wine", 2), "Junk"),
    ):
        site.send_mail(sent_mail, username)
        assert account.find_mail_folders(sent_mail) == [mail_folder]


def test_user_sieve_rules_see_verdict_and_receive_no_spam(site, create_user):
    username, account = create_user()
    account.create_mail_folder("Good")
    rules = 'if header :contains "X-Spam-Status" "log-odds" { fileinto "Good"; }'
    site.write_file(".dovecot.sieve", f'require "fileinto";\n{rules}\n', user=username)
    for sent_mail in (HAM, SPAM):
        site.send_mail(sent_mail, username)
    assert get_verdict_fields(account.fetch_mail(HAM, "Good"))[0].startswith("X-SPAM-Status: HAM")
    assert (account.find_mail_folders(HAM), account.find_mail_folders(SPAM)) == ([], ["Junk"])


def test_alias_recipients_get_one_copy_each(site, create_user):
    """Mail for `lead` also goes to `deputy`, and would again if it were expanded twice."""
    accounts = [create_user(username)[1] for username in ("lead", "deputy")]
    site.send_mail(HAM, "lead")
    assert [account.find_mail_folders(HAM) for account in accounts] == [["INBOX"], ["INBOX"]]


def test_gtube_is_rejected_during_smtp(site, create_user):
    username, account = create_user()
    with pytest.raises(smtplib.SMTPDataError) as exc_info:
        site.send_mail(GTUBE_MAIL, username)
    assert (exc_info.value.smtp_code, exc_info.value.smtp_error[:5]) == (550, b"5.7.1")
    assert account.find_mail_folders(GTUBE_MAIL) == []


def test_mail_is_delivered_and_sorted_with_server_stopped(site, create_user):
    username, account = create_user()
    with suspend_service(site):
        for sent_mail in (FORGED_FIELDS + HAM, SPAM):
            site.send_mail(sent_mail, username)
    assert (account.find_mail_folders(HAM), account.find_mail_folders(SPAM)) == (
        ["INBOX"],
        ["Junk"],
    )


def test_mail_is_delivered_with_milter_unreachable(site, create_user):
    username, account = create_user()
    site.run_script("cd /var/spool/postfix; mv spamass away")
    try:
        site.send_mail(GTUBE_MAIL, username)
    finally:
        site.run_script("cd /var/spool/postfix; mv away spamass")
    assert account.find_mail_folders(GTUBE_MAIL) == ["Junk"]


def test_postfix_without_dovecot_adds_base_verdict_and_strips_forged_fields(site, create_user):
    username, _ = create_user()
    site.write_file(".forward", "~/unsorted\n", user=username)  # bypasses Dovecot

    def deliver_mail(sent_mail):
        site.send_mail(sent_mail, username)
        return site.run_script("cat unsorted; rm unsorted", user=username).encode()

    site.run_script("postconf mailbox_transport= && postfix reload")
    try:
        assert "X-Spam-Flag: YES" in get_verdict_fields(deliver_mail(SPAM))
        (status,) = get_verdict_fields(deliver_mail(FORGED_FIELDS + HAM))
        assert status.startswith("X-Spam-Status: No")
        with suspend_service(site):
            assert get_verdict_fields(deliver_mail(FORGED_FIELDS + HAM)) == []
        assert b"X-Spam-Flag: YES" in deliver_mail(build_spam_report(b"X-Spam-Flag: YES\n" + HAM))
    finally:
        site.run_script(
            "postconf mailbox_transport=lmtp:unix:private/dovecot-lmtp && postfix reload"
        )


def build_spam_report(attachment):
    report = EmailMessage()
    report["From"] = "library@example.org"
    report["Subject"] = "Notes on the draft report"
    report.set_content("Please review the attached. Thanks.")
    report.add_attachment(email.message_from_bytes(attachment, _class=EmailMessage))
    return report.as_bytes()


def test_base_model_correction_affects_all_users(site, create_user):
    (reporter, reporter_account), (username, account) = create_user(), create_user()
    site.send_mail(build_newsletter("boats", 1), reporter)
    site.write_file(
        "report.eml",
        build_spam_report(reporter_account.fetch_mail(build_newsletter("boats", 1), "INBOX")),
    )
    site.run_script("cp -p /var/lib/fastnb/site.fastnb before")
    try:
        site.run_script(CODE_BLOCKS["sh site-correction"])
        site.send_mail(build_newsletter("boats", 2), username)
    finally:
        site.run_script("mv before /var/lib/fastnb/site.fastnb")
    assert account.find_mail_folders(build_newsletter("boats", 2)) == ["Junk"]


def test_mail_user_cannot_access_server_or_train_base_model(site, create_user):
    username, _ = create_user()
    site.run_script("spamc --socket /run/fastnb/socket -K", user=username, status=os.EX_NOPERM)
    train_command = "fastnb train --model /var/lib/fastnb/site.fastnb --ham -"
    assert "may not be written" in site.run_script(
        train_command, user=username, input=SPAM, status=1
    )


def test_systemd_unit_is_valid_and_reload_keeps_server_running(site):
    find_program("systemd-analyze")
    assert site.run_script(f"systemd-analyze verify --man=no {UNIT_PATH}") == ""
    reload_command = re.search("ExecReload=(.*)", CODE_BLOCKS[f"systemd {UNIT_PATH}"])[1]
    site.run_script(f"MAINPID=$(cat /run/fastnb.pid); {reload_command}")
    wait_until(lambda: "reopened the models" in site.run_script("cat /var/log/fastnb.log"))
    site.run_script(CODE_BLOCKS["sh health"])


def test_exim_acl_flags_spam_rejects_gtube_and_fails_open(site):
    find_program("exim4")
    main_config = (
        "primary_hostname = localhost\nkeep_environment =\nspool_directory = /var/spool/exim\n"
    )
    main_config += "acl_smtp_rcpt = accept\nacl_smtp_data = data\n"
    acl = f"begin acl\ndata:\n{CODE_BLOCKS['exim acl']}accept message = added [$headers_added]\n"
    site.write_file("/etc/exim.conf", main_config + CODE_BLOCKS["exim main"] + acl)
    site.run_script(CODE_BLOCKS["sh exim-group"] + "install -d -o Debian-exim /var/spool/exim")

    def get_smtp_reply(sent_mail):
        smtp_commands = (
            b"HELO a\nMAIL FROM:<a@example.net>\nRCPT TO:<b@example.org>\nDATA\n%s.\nQUIT\n"
        )
        command = "exim4 -C /etc/exim.conf -bh 127.0.0.2 2> /dev/null"
        return site.run_script(
            command, input=(smtp_commands % sent_mail).replace(b"\n", b"\r\n")
        ).partition("354")[2]

    assert "250 added [X-Spam-Flag: YES" in get_smtp_reply(SPAM)
    assert "250 added []" in get_smtp_reply(HAM)
    assert "550 This looks like spam" in get_smtp_reply(GTUBE_MAIL)
    with suspend_service(site):
        assert "250 added []" in get_smtp_reply(SPAM)
