"""Open the mailboxes and the data file that a command's options name."""

import argparse
from collections.abc import Iterable
from typing import Any

from fastnb.cli.defaults import print_diagnostic
from fastnb.cli.options import UsageError
from fastnb.errors import escape_unprintable, format_error
lazy from fastnb import Account, Classifier, Mailbox, MultiClassifier
lazy from fastnb.inputs.data_files.column_roles import (
    DEFAULT_LABEL_COLUMN,
    SAMPLE_ROW_COUNT,
    format_column_names,
)
lazy from fastnb.inputs.data_files.data_file import DataFile, RecordBlock


class InputOpener:
    """Opens a command's mailboxes, and reports the files in them that cannot be read."""

    def __init__(self) -> None:
        self.exit_status = 0
        self._has_standard_input = False

    def open_mailboxes(self, paths: Iterable[str], **options: Any) -> list[Mailbox]:
        """Validate all `paths` before reading any. A later read error sets `exit_status` to 1."""
        mailboxes = [Mailbox(path, self._report_error, **options) for path in paths]
        for mailbox in mailboxes:
            if mailbox.path == "-" and self._has_standard_input:
                raise UsageError("standard input can be read only once")
            self._has_standard_input |= mailbox.path == "-"
        return mailboxes

    def open_account(self, options: argparse.Namespace) -> Account | None:
        """Return the account that --account and --folder describe, or None."""
        if not options.account:
            if options.folder:
                raise UsageError("--folder needs --account")
            return None
        return Account(options.account, dict(options.folder), self._report_error)

    def _report_error(self, error: Exception) -> None:
        self.exit_status = 1
        print_diagnostic(f"skipped: {format_error(error)}")


def open_data_file(options: argparse.Namespace, *, is_labelled: bool = True) -> DataFile:
    """Open --data. It must have a label column if `is_labelled` or if --label is present."""
    label = options.label or (DEFAULT_LABEL_COLUMN if is_labelled else None)
    fields = options.fields or ()
    return DataFile(
        options.data, label=label, fields=fields, id=options.id, is_labelled=is_labelled
    )


def warn_if_field_unknown(classifier: Classifier | MultiClassifier, block: RecordBlock) -> None:
    """Warn if the model has no token of the largest field in `block`.

    Each field has its own token namespace, so a renamed column would be silently ignored.
    """
    name, cells = max(block.fields.items(), key=lambda field: sum(map(len, field[1])))
    sample_cells = list(filter(None, cells))[:SAMPLE_ROW_COUNT]
    if sample_cells and not any(classifier.explain({name: cell}) for cell in sample_cells):
        print_diagnostic(
            f"the model knows no word of the first rows in the column {name!r}: "
            "it must have the name that it had in training"
        )


def print_column_roles(data: DataFile) -> None:
    """Print each column's role. Call it after reading `data`, so a failure prints only one line."""
    label, fields, id, unused_columns = data.roles
    roles = {"fields": fields, "label": [label], "id": [id], "left out": unused_columns}
    names_by_role = {role: [name for name in names if name] for role, names in roles.items()}
    roles_text = "; ".join(
        f"{role}: {format_column_names(names)}" for role, names in names_by_role.items() if names
    )
    print_diagnostic(f"{escape_unprintable(data.name)}: {roles_text}")


def open_class_mailboxes(
    options: argparse.Namespace, inputs: InputOpener, *, attached: bool = False
) -> dict[str, list[Mailbox]]:
    """Return the mailboxes of --class, by class name."""
    mailboxes_by_class: dict[str, list[Mailbox]] = {}
    mailboxes = inputs.open_mailboxes((path for _, path in options.classes), attached=attached)
    for (name, _), mailbox in zip(options.classes, mailboxes, strict=True):
        mailboxes_by_class.setdefault(name, []).append(mailbox)
    return mailboxes_by_class
