"""The single-user delivery recipes, run with the real programs."""

import contextlib
import json
import mailbox
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from fastnb import Classifier
from fastnb.runtime.loader import find_writable_cache_directory
from tests.delivery.mail_host import PASSWORD, MailHost
from tests.delivery.sandbox import build_fastnb_script
from tests.support import ENVELOPE, HAM, SPAM, find_program, read_code_blocks
from tools.sample_mail import generate_message

RECIPES = dict(read_code_blocks("docs/delivery.md") + read_code_blocks("docs/mail-programs.md"))
FORGED_HAM = b"X-Spam-Flag: YES\nX-SPAM-Status: SPAM\n" + HAM


class FakeHome:
    """A directory that replaces /home/ann and /usr/local/bin in the recipes."""

    def __init__(self, path):
        self.path = path
        self.write_file("fastnb", build_fastnb_script(find_writable_cache_directory()), 0o755)

    def get_recipe(self, name):
        text = RECIPES[name].replace("/usr/local/bin", str(self.path))
        return text.replace("/home/ann", str(self.path))

    def write_file(self, name, text, mode=0o600):
        (self.path / name).write_text(text)
        (self.path / name).chmod(mode)
        return self.path / name

    def run_program(self, *command, input=b""):
        environment = {"HOME": str(self.path), "USER": pwd.getpwuid(os.geteuid()).pw_name}
        result = subprocess.run(
            command, input=input, capture_output=True, cwd=self.path, env=environment, timeout=60
        )
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr


@pytest.fixture
def home(model_path):
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(model_path, f"{directory}/mail.fastnb")
        yield FakeHome(Path(directory))


def assert_sorted(inbox, junk):
    for mail_folder, mail in ((inbox, HAM), (junk, SPAM)):
        (key,) = mail_folder.keys()
        assert mail.strip() in mail_folder.get_bytes(key)


@pytest.mark.parametrize("uses_absolute_paths", [True, False])
def test_procmail_recipe_sorts_mail(home, uses_absolute_paths):
    recipe = home.get_recipe("procmail")
    if not uses_absolute_paths:
        recipe = recipe.replace(recipe.splitlines()[1], "| fastnb filter")
        recipe = f"PATH={home.path}:/bin\nFASTNB_MODEL={home.path}/mail.fastnb\n{recipe}"
    (home.path / "mail").mkdir()
    rules_path = home.write_file(
        "procmailrc", f"MAILDIR={home.path}\nDEFAULT=mail/inbox\nORGMAIL=mail/inbox\n{recipe}"
    )
    for mail in (FORGED_HAM, SPAM):
        home.run_program(find_program("procmail"), "-m", rules_path, input=ENVELOPE + mail)
    assert_sorted(mailbox.mbox(home.path / "mail/inbox"), mailbox.mbox(home.path / "mail/spam"))


def test_maildrop_recipe_sorts_mail(home):
    inbox = mailbox.Maildir(home.path / "Maildir")
    home.run_program(find_program("maildirmake"), "-f", "Junk", "Maildir")
    junk = inbox.get_folder("Junk")
    rules_path = home.write_file(
        "mailfilter", f'{home.get_recipe("maildrop")}to "{home.path}/Maildir/"\n'
    )
    for mail in (FORGED_HAM, SPAM):
        home.run_program(find_program("maildrop"), rules_path, input=mail)
    assert_sorted(inbox, junk)


def get_learned_counts(home):
    """Return the ham and spam counts beyond the 60 of each that `model_path` starts with."""
    info = Classifier.open(home.path / "mail.fastnb").info()
    return info.ham_messages - 60, info.spam_messages - 60


def test_mutt_macros_train_and_move_mail(home):
    inbox = mailbox.Maildir(home.path / "Maildir")
    junk = mailbox.Maildir(home.path / "Maildir/Junk")
    inbox.add(HAM)
    base_config = "set folder = ~/Maildir\nset spoolfile = ~/Maildir\nset delete = yes\n"
    config_path = home.write_file("muttrc", base_config + home.get_recipe("muttrc"))

    def press_key(key, mail_folder):
        options = f"-n -F {config_path} -f {mail_folder} -e 'push {key}q'"
        mutt_command = f"TERM=vt100 {find_program('mutt')} {options}"
        # `script` provides the terminal that mutt needs.
        home.run_program(find_program("script"), "--return", "--command", mutt_command)
        return len(inbox), len(junk), get_learned_counts(home)

    assert press_key("S", "!") == (0, 1, (0, 1))
    assert press_key("H", "=Junk") == (1, 0, (1, 0))


def test_notmuch_hook_tags_and_learns_mail(home):
    notmuch, inbox = find_program("notmuch"), mailbox.Maildir(home.path / "Maildir")
    home.write_file(".notmuch-config", f"[database]\npath={home.path}/Maildir\n")
    home.run_program(notmuch, "new")
    home.run_program("sh", "-ec", home.get_recipe("sh new-tags"))
    hook_directory = Path(
        home.run_program(notmuch, "config", "get", "database.hook_dir").decode().strip()
    )
    hook_directory.mkdir(exist_ok=True)
    home.write_file(hook_directory / "post-new", home.get_recipe("sh post-new"), 0o755)
    ham_query, spam_query = (
        f"id:{mailbox.Message(mail)['Message-ID'].strip('<>')}" for mail in (FORGED_HAM, SPAM)
    )

    def index_and_get_tags():
        home.run_program(notmuch, "new")
        outputs = (
            home.run_program(notmuch, "search", "--output=tags", query)
            for query in (ham_query, spam_query)
        )
        return [set(tags.decode().split()) - {"unread"} for tags in outputs]

    for mail in (FORGED_HAM, SPAM):
        inbox.add(mail)
    (home.path / "mail.fastnb").rename(home.path / "away")
    assert index_and_get_tags() == [{"inbox", "new"}, {"inbox", "new"}]
    (home.path / "away").rename(home.path / "mail.fastnb")
    assert index_and_get_tags() == [{"inbox"}, {"spam"}]
    home.run_program(notmuch, "tag", "+learn-spam", ham_query)
    assert (index_and_get_tags(), get_learned_counts(home)) == ([{"spam"}, {"spam"}], (0, 1))
    home.run_program(notmuch, "tag", "+learn-ham", ham_query)
    assert (index_and_get_tags(), get_learned_counts(home)) == ([{"inbox"}, {"spam"}], (1, 0))


@pytest.fixture
def imap_host(tmp_path):
    """An IMAP server that filters nothing, with the account `ann`."""
    with contextlib.closing(MailHost(tmp_path)) as host:
        host.add_user("ann")
        host.start_dovecot()
        yield host


@pytest.mark.long
def test_isbg_recipe_sorts_and_learns_mail(imap_host, model_path):
    find_program("isbg")
    imap_host.write_file("mail.fastnb", model_path.read_bytes(), user="ann")
    for path in ("~/.fastnb/spamc", "~/.fastnb/sweep"):
        imap_host.write_file(path, RECIPES[f"sh {path}"], user="ann")
    imap_host.run_script("chmod -R 700 .fastnb", user="ann")
    false_negative, false_positive = generate_message("ham", 9002), generate_message("spam", 9002)
    with imap_host.open_account("ann") as account:
        for mail_folder in ("Junk", "LearnSpam", "LearnHam"):
            account.create_mail_folder(mail_folder)
        for mail in (FORGED_HAM, SPAM, false_negative, false_positive):
            account.append_mail(mail, "INBOX")

        def run_isbg(options):
            imap_host.run_script(f".fastnb/sweep {options}", user="ann")
            return [
                account.find_mail_folders(mail)
                for mail in (HAM, SPAM, false_negative, false_positive)
            ]

        assert run_isbg(f"--savepw --imappasswd {PASSWORD}") == [["INBOX"], ["Junk"]] * 2
        account.move_mail(false_negative, "INBOX", "LearnSpam")
        account.move_mail(false_positive, "Junk", "LearnHam")
        for _ in range(2):
            assert run_isbg("--noninteractive") == [["INBOX"], ["Junk"], [], ["INBOX"]]
    info = imap_host.run_script("fastnb info --json --model mail.fastnb", user="ann")
    assert [json.loads(info)[f"{label}_messages"] for label in ("ham", "spam")] == [61, 61]
