"""`fastnb train`: learn mailboxes or a data file into a model file."""

import argparse
import os
import sys

from fastnb import Learned, Taken, models
from fastnb.cli.defaults import create_default_directory, print_diagnostic
from fastnb.cli.model_kinds import open_model
from fastnb.cli.options import (
    ATTACHED_HELP,
    CommandParser,
    get_setting_overrides,
    has_class_mailboxes,
    has_data_file,
)
from fastnb.cli.sources import InputOpener, open_class_mailboxes
from fastnb.errors import escape_unprintable
lazy from fastnb.cli.sources import open_data_file, print_column_roles


def _print_mail_folders(mail_folders: list[Taken]) -> None:
    # The name is last, so that its length and its script cannot misalign the columns.
    print(f"{'role':<5}{'taken':>8}{'unread':>8}{'deleted':>8}{'skipped':>8}  folder")
    for name, role, *counts in mail_folders:
        print(f"{role:<5}{''.join(f'{count:8}' for count in counts)}  {_escape_for_stdout(name)}")
    if not any(mail_folder.role == "spam" for mail_folder in mail_folders):
        print_diagnostic("found no junk folder: name yours with --folder NAME=spam")


def _escape_for_stdout(name: str) -> str:
    """Escape `name` so that printing cannot fail: the model has already been changed."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return escape_unprintable(name).encode(encoding, "backslashreplace").decode(encoding)


def _print_summary(
    options: argparse.Namespace, learned: Learned, *, show_kind: bool = False
) -> None:
    model = open_model(options.model, base=options.base, readonly=True)
    prefix = f"Made {model.description}. " * show_kind
    summary = f"Learned {learned.new} new, {learned.moved} moved, {learned.known} already known."
    counts = _escape_for_stdout(model.format_message_counts())
    print(f"{prefix}{summary} The model has {counts}")
    model.warn_if_undertrained()


def _is_incremental(options: argparse.Namespace) -> bool:
    return os.path.exists(options.model) and not options.rebuild


def _train_classes(options: argparse.Namespace) -> int:
    settings, inputs = get_setting_overrides(options), InputOpener()
    is_new = not _is_incremental(options)
    mailboxes = open_class_mailboxes(options, inputs, attached=options.attached)
    create_default_directory(options.model)
    learned = models.train_classes(
        options.model, mailboxes, again=options.again, rebuild=options.rebuild,
        threads=options.threads, timeout=options.timeout, **settings,
    )  # fmt: skip
    _print_summary(options, learned, show_kind=is_new)
    return inputs.exit_status


def _train_on_data(options: argparse.Namespace) -> None:
    settings, data = get_setting_overrides(options), open_data_file(options)
    is_incremental = _is_incremental(options)
    create_default_directory(options.model)
    learned = models.train_on_data(
        options.model, data, base=options.base, many_classes=options.many_classes,
        again=options.again, rebuild=options.rebuild, threads=options.threads,
        timeout=options.timeout, **settings,
    )  # fmt: skip
    print_column_roles(data)
    if is_incremental and not options.id:
        print_diagnostic(
            "rows with no id count again in each run: if the model had any of these already, "
            "start afresh with --rebuild, and give --id COLUMN to learn each row once"
        )
    _print_summary(options, learned, show_kind=not is_incremental)


def run_train(arguments: list[str]) -> int:
    """Train --model, creating it if it is missing. Return 1 if a file was skipped, otherwise 0."""
    parser = CommandParser("train", "--ham ham.mbox --spam spam.mbox")
    parser.add_base_option()
    parser.add_ham_spam_options()
    parser.add_class_options()
    parser.add_account_options()
    parser.add_data_options()
    parser.add_flag("--dry-run", "count the mail in the account's folders, and learn nothing")
    parser.add_flag("--attached", ATTACHED_HELP)
    parser.add_flag("--again", "relearn known mail, as a correction")
    parser.add_flag(
        "--rebuild", "replace the model with one trained on only this mail and these options"
    )
    parser.add_threads_option()
    parser.add_timeout_option()
    parser.add_setting_options()
    options = parser.parse_args(arguments)
    has_class_option = has_class_mailboxes(
        options, "ham", "spam", "account", "folder", "dry_run", "data", "base"
    )
    if has_data_file(options, "ham", "spam", "account", "folder", "dry_run", "attached"):
        if options.again and not options.id:
            parser.error("--again needs --id, since only a row with an id can be recognised")
        _train_on_data(options)
        return 0
    if has_class_option:
        return _train_classes(options)
    if not (options.ham or options.spam or options.account):
        parser.error("give --ham, --spam or both, or --account, or --data, or --class")
    if options.dry_run and (options.ham or options.spam):
        parser.error("--dry-run goes with --account alone")
    if options.attached and not (options.ham or options.spam):
        parser.error("--attached goes with --ham or --spam")
    settings, inputs = get_setting_overrides(options), InputOpener()
    ham = inputs.open_mailboxes(options.ham, attached=options.attached)
    spam = inputs.open_mailboxes(options.spam, attached=options.attached)
    account = inputs.open_account(options)
    if account and options.dry_run:
        _print_mail_folders(account.survey())
        print("This was a dry run: nothing was learned.")
        return inputs.exit_status
    create_default_directory(options.model)
    learned = models.train(
        options.model, ham, spam, account=account, base=options.base,
        again=options.again, rebuild=options.rebuild, threads=options.threads,
        timeout=options.timeout, **settings,
    )  # fmt: skip
    if account:
        _print_mail_folders(account.folders)
    _print_summary(options, learned)
    return inputs.exit_status
