"""The unfiltered mail server that docs/site.md assumes, with SMTP and IMAP clients."""

import contextlib
import imaplib
import os
import re
import smtplib
import time

from tests.delivery.sandbox import Sandbox
from tests.support import find_program, skip_or_fail

# Debian cannot install Postfix beside Exim, so .ci/run unpacks it here.
POSTFIX_DIRECTORY = "/var/cache/fastnb-tests/postfix"
PASSWORD = "only-in-the-sandbox"
_UNTRUSTED_SOURCE_ADDRESS = ("127.0.0.2", 0)  # the recipes trust 127.0.0.1
_WAIT_TIMEOUT_SECONDS = 30

_INSTALL_POSTFIX_SCRIPT = f"""
rm -rf /etc/postfix /var/lib/postfix
tar -cC {POSTFIX_DIRECTORY} etc/postfix usr | tar -xC / --keep-directory-symlink
cp /usr/share/postfix/master.cf.dist /etc/postfix/master.cf
touch /etc/postfix/dynamicmaps.cf
getent group postdrop || groupadd --system postdrop
getent passwd postfix || useradd --system --user-group postfix
chgrp postdrop /usr/sbin/postdrop /usr/sbin/postqueue
chmod g+s /usr/sbin/postdrop /usr/sbin/postqueue
mkdir /var/spool/postfix
"""
_POSTFIX_CONFIG = """
compatibility_level = 3.6
myhostname = mail.example.org
mydestination = example.org, mail.example.org
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.1
smtpd_peername_lookup = no
default_transport = error
relay_transport = error
maillog_file = /var/log/postfix.log
alias_maps = texthash:/etc/postfix/aliases
alias_database =
virtual_alias_maps = texthash:/etc/postfix/virtual
mailbox_transport = lmtp:unix:private/dovecot-lmtp
"""
_CERTIFICATE_SCRIPT = """
cd /etc/dovecot/private
rm -f dovecot.key dovecot.pem
openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=imap.example.org \\
    -keyout dovecot.key -out dovecot.pem
echo 127.0.0.1 mail.example.org localhost imap.example.org > /etc/hosts
"""
_DOVECOT_CONFIG = """
listen = 127.0.0.1
log_path = /var/log/dovecot.log
service lmtp {
  unix_listener /var/spool/postfix/private/dovecot-lmtp {
    user = postfix
  }
}
"""
_MAILDIR_CONFIG_BY_VERSION = {
    "2.3": "mail_location = maildir:~/Maildir\nauth_username_format = %Ln\n",
    "2.4": "mail_driver = maildir\nmail_path = ~/Maildir\nmail_inbox_path = ~/Maildir\n",
}


def get_header_value(mail, name):
    """Return the value of field `name`. `email` stops at the malformed fields that tests send."""
    return re.search(rf"^{name}: (.*)", mail.decode(), re.MULTILINE)[1]


def wait_until(condition):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is false after {_WAIT_TIMEOUT_SECONDS} s"
        time.sleep(0.02)
    return value


class MailHost(Sandbox):
    """Debian's default configuration, with LMTP delivery to Maildirs. No daemon is started."""

    def __init__(self, directory):
        for name in ("dovecot", "sievec", "/usr/lib/dovecot/lmtp", "spamass-milter"):
            find_program(name)
        if not os.path.isdir(POSTFIX_DIRECTORY):
            skip_or_fail(f"Postfix unpacked in {POSTFIX_DIRECTORY}, as .ci/run does it")
        super().__init__(directory, POSTFIX_DIRECTORY)
        self.run_script(_INSTALL_POSTFIX_SCRIPT)
        self.write_file("/etc/postfix/main.cf", _POSTFIX_CONFIG)
        self.run_script("touch /etc/postfix/aliases /etc/postfix/virtual; postfix check")
        self.run_script(_CERTIFICATE_SCRIPT)
        self.dovecot_version = self.run_script("dovecot --version")[:3]
        self.write_file(
            "/etc/dovecot/conf.d/98-host.conf",
            _DOVECOT_CONFIG + _MAILDIR_CONFIG_BY_VERSION[self.dovecot_version],
        )

    def add_user(self, username):
        self.run_script(f"useradd -m -s /bin/sh {username}; chmod 700 ~{username}")
        self.run_script("chpasswd", input=f"{username}:{PASSWORD}".encode())

    def start_dovecot(self):
        self.run_script(
            "dovecot > /var/log/dovecot.out 2>&1 || { cat /var/log/dovecot.out; false; }"
        )

    def read_logs(self):
        return self.run_script("tail -n 200 /var/log/*.log", status=None)

    def send_mail(self, mail, *usernames):
        """Send `mail` from an untrusted address, and wait until the Postfix queue is empty."""
        sender = get_header_value(mail, "From")

        def connect_smtp():
            return smtplib.SMTP(
                "127.0.0.1", 25, sender.partition("@")[2], 60, _UNTRUSTED_SOURCE_ADDRESS
            )

        with self.create_client(connect_smtp) as smtp:
            recipients = [f"{username}@example.org" for username in usernames]
            smtp.sendmail(sender, recipients, mail.replace(b"\n", b"\r\n"))
        wait_until(lambda: "is empty" in self.run_script("postqueue -p"))

    @contextlib.contextmanager
    def open_account(self, username):
        with self.create_client(lambda: imaplib.IMAP4("127.0.0.1", timeout=60)) as imap:
            imap.login(username, PASSWORD)
            yield ImapAccount(imap)


class ImapAccount:
    """Mail client operations over IMAP. Messages are looked up by Message-ID."""

    def __init__(self, imap):
        self._imap = imap

    def _run_imap(self, command, *arguments):
        status, data = getattr(self._imap, command)(*arguments)
        assert status == "OK", data
        return data

    def _find_uids(self, mail, mail_folder):
        self._run_imap("select", mail_folder)
        message_id = get_header_value(mail, "Message-ID")
        return self._run_imap("uid", "SEARCH", "HEADER", "Message-ID", f'"{message_id}"')[0].split()

    def find_mail_folders(self, mail):
        """Return "INBOX" or "Junk" once for each copy of `mail` in that mail folder."""
        return [
            mail_folder
            for mail_folder in ("INBOX", "Junk")
            for _ in self._find_uids(mail, mail_folder)
        ]

    def fetch_mail(self, mail, mail_folder):
        (uid,) = self._find_uids(mail, mail_folder)
        return self._run_imap("uid", "FETCH", uid, "BODY.PEEK[]")[0][1]

    def mark_seen(self, mail, mail_folder):
        (uid,) = self._find_uids(mail, mail_folder)
        self._run_imap("uid", "STORE", uid, "+FLAGS", r"(\Seen)")

    def create_mail_folder(self, mail_folder):
        self._imap.create(mail_folder)  # unchecked, since it may already exist

    def move_mail(self, mail, source, target):
        self.create_mail_folder(target)
        (uid,) = self._find_uids(mail, source)
        self._run_imap("uid", "MOVE", uid, target)

    def append_mail(self, mail, mail_folder):
        self._run_imap("append", mail_folder, None, None, mail)
