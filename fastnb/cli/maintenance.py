"""The small commands that inspect, copy or change a model, and `fastnb compile`."""

import os
import sys
lazy import json

from fastnb.cli.defaults import create_default_directory
from fastnb.cli.options import (
    ATTACHED_HELP,
    MAILBOX_HELP,
    OVERWRITE_HELP,
    CommandParser,
    get_setting_overrides,
)
from fastnb.errors import escape_unprintable
from fastnb.settings import ADJUSTABLE_SETTINGS
lazy from fastnb import models
lazy from fastnb.cli.model_kinds import open_model
lazy from fastnb.cli.sources import InputOpener
lazy from fastnb.inputs.mailboxes.mailbox import reject_closed_stdin
lazy from fastnb.runtime.loader import load_kernels


def run_backup(arguments: list[str]) -> None:
    """Copy a model that other processes may be changing. With --overwrite it also restores."""
    parser = CommandParser("backup", "monday.fastnb --model mail.fastnb")
    parser.add_argument("copy", metavar="COPY", help="the model file to write")
    parser.add_flag("--overwrite", OVERWRITE_HELP)
    options = parser.parse_args(arguments)
    models.backup(options.model, options.copy, overwrite=options.overwrite)


def run_check(arguments: list[str]) -> None:
    """Verify a model file. Corruption raises an error, which causes exit status 1."""
    options = CommandParser("check", "--model mail.fastnb").parse_args(arguments)
    models.check(options.model)
    print(f"{escape_unprintable(options.model)} is whole.")


def run_compile(arguments: list[str]) -> None:
    """Compile the kernels if their sources changed, and print the build for this processor."""
    CommandParser("compile", "", has_model_option=False).parse_args(arguments)
    print(f"The kernels are compiled, for {load_kernels().build} and later processors.")


def run_export(arguments: list[str]) -> None:
    """Write a model to standard output, as the text that `fastnb import` reads."""
    options = CommandParser("export", "--model mail.fastnb > mail.txt").parse_args(arguments)
    sys.stdout.writelines(models.export_model(options.model))


def run_forget(arguments: list[str]) -> int:
    """Unlearn messages, ignoring unknown ones. Return 1 if a file was skipped, otherwise 0."""
    parser = CommandParser("forget", "message.eml")
    parser.add_argument("mailboxes", metavar="MAILBOX", nargs="+", help=MAILBOX_HELP)
    parser.add_flag("--attached", ATTACHED_HELP)
    parser.add_base_option()
    parser.add_timeout_option()
    options, inputs = parser.parse_intermixed_args(arguments), InputOpener()
    mailboxes = inputs.open_mailboxes(options.mailboxes, attached=options.attached)
    model = open_model(options.model, base=options.base, timeout=options.timeout)
    with model.classifier as classifier:
        print(f"Forgot {classifier.unlearn_mailbox(mailboxes)} message(s).")
    return inputs.exit_status


def run_import(arguments: list[str]) -> None:
    """Create a model from exported text."""
    parser = CommandParser("import", "mail.txt --model restored.fastnb")
    parser.add_argument(
        "file", metavar="FILE", nargs="?", default="-", help="default: standard input"
    )
    parser.add_flag("--overwrite", OVERWRITE_HELP)
    options = parser.parse_args(arguments)
    reject_closed_stdin(options.file)
    create_default_directory(options.model)
    source = sys.stdin.fileno() if options.file == "-" else options.file
    with open(source, encoding="utf-8-sig", errors="replace") as lines:
        models.import_model(lines, options.model, overwrite=options.overwrite)


def run_info(arguments: list[str]) -> None:
    """Print a model's settings and size, as one field per line or as a JSON object."""
    parser = CommandParser("info", "--json")
    parser.add_base_option()
    parser.add_flag("--json", "print one JSON object")
    options = parser.parse_args(arguments)
    model = open_model(options.model, base=options.base, readonly=True)
    file_size = os.path.getsize(options.model) if os.path.exists(options.model) else 0
    fields = {"path": os.path.abspath(options.model), **model.collect_info(file_size)}
    print(json.dumps(fields, indent=2) if options.json else "\n".join(model.format_info(fields)))
    model.warn_if_undertrained()


def run_merge(arguments: list[str]) -> None:
    """Write the sum of several models to --model."""
    parser = CommandParser("merge", "home.fastnb work.fastnb --model both.fastnb")
    parser.add_argument(
        "sources", metavar="MODEL", nargs="+", help="the models to add; --model is the result"
    )
    parser.add_flag("--overwrite", OVERWRITE_HELP)
    options = parser.parse_intermixed_args(arguments)
    create_default_directory(options.model)
    models.merge(options.sources, options.model, overwrite=options.overwrite)


def run_set(arguments: list[str]) -> None:
    """Store settings that need no retraining in the model."""
    parser = CommandParser("set", "--threshold 4")
    parser.add_setting_options(ADJUSTABLE_SETTINGS)
    parser.add_timeout_option()
    options = parser.parse_args(arguments)
    if not (settings := get_setting_overrides(options)):
        parser.error("give at least one setting to change")
    open_model(options.model, timeout=options.timeout).store_settings(settings)
