"""Select which columns are the label, the id and the fields.

Text is distinguished from ids, numbers and dates by its string form, so that all formats agree.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastnb.errors import escape_unprintable
from fastnb.inputs.data_files.blocks import Block, Cells, DataError

DEFAULT_LABEL_COLUMN, TEXT_COLUMN = "label", "text"
# The rows that determine a column's type, regardless of how a format divides them into blocks.
SAMPLE_ROW_COUNT = 200
_MAX_LISTED_COLUMNS = 20
_ID_NAME = re.compile(
    r"(?:.*[ _.-]|user|message|msg|comment|post|row|item|ticket|tweet)?(?:id|uuid|guid)"
    r"|index|unnamed: \d+|__index_level_\d+__"  # the names that pandas writes for its index
)
_NULL_STRINGS = frozenset(
    ("", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", r"\n")
)
_DATE_WORDS = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?"
    r"|sun)(?:day)?|[ap]m|utc|gmt|days?|[tze]"
)
_NON_TEXT_VALUE = re.compile(
    rf"""(?=\D*\d)(?:[-+\d\s.,:/'’%$€£¥()−]|{_DATE_WORDS})++  # a number, a date or a time
    | [\da-f-]{{16,}}  # a UUID or a hash
    | true|false|ham|spam|-?inf""",
    re.VERBOSE,
)
_IP_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}|.*::.*")
_MAX_VALUE_LENGTH = 128  # SHA-512 in hexadecimal
_MIN_TEXT_FRACTION = 0.1  # a numeric column may contain an occasional word


class ColumnRoles(NamedTuple):
    """Column names by role. None or an empty sequence means that no column is selected."""

    label: str | None
    fields: Sequence[str]
    id: str | None
    ignored_columns: Sequence[str] = ()


def is_non_text_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date, a hash, a boolean or a spam label."""
    cell = cell.strip().lower()
    is_match = len(cell) <= _MAX_VALUE_LENGTH and _NON_TEXT_VALUE.fullmatch(cell) is not None
    return is_match and not _IP_ADDRESS.fullmatch(cell)


def _is_null(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in _NULL_STRINGS


def _has_text_cells(cells: Cells) -> bool:
    """Return whether a sample is text. An all-null sample counts, since later rows may be text."""
    values = [cell for cell in cells if not _is_null(cell)]
    text_count = sum(isinstance(value, str) and not is_non_text_value(value) for value in values)
    return text_count >= _MIN_TEXT_FRACTION * len(values)


def _is_text_column(name: str, sample_blocks: list[Block]) -> bool:
    cells = [cell for block in sample_blocks for cell in block.get_cells(name)]
    return name == TEXT_COLUMN or (
        not _ID_NAME.fullmatch(name) and _has_text_cells(cells[:SAMPLE_ROW_COUNT])
    )


def format_column_names(names: Sequence[str]) -> str:
    """Format `names` as a one-line list for a message."""
    return escape_unprintable(
        ", ".join([*names[:_MAX_LISTED_COLUMNS], *["..."] * (len(names) > _MAX_LISTED_COLUMNS)])
    )


def resolve_column_roles(
    request: ColumnRoles, sample_blocks: list[Block], file_name: str
) -> ColumnRoles:
    """Validate the columns in `request` against `sample_blocks`, and infer the other roles."""
    names = list(dict.fromkeys(name for block in sample_blocks for name in block.names if name))
    options = [("--label", request.label), ("--id", request.id)]
    for option, name in [*options, *(("--fields", field) for field in request.fields)]:
        if name is not None and name not in names:
            raise DataError(
                f"{file_name} has no column {name!r}: its header has {format_column_names(names)}; "
                f"choose with {option}, or add a header row"
            )
    # The label column is never a field, even when no labels are read.
    label = request.label or DEFAULT_LABEL_COLUMN
    if label in request.fields:
        raise DataError(f"the column {label!r} holds the labels, so it cannot be in --fields")
    candidates = [name for name in names if name not in (request.label, request.id)]
    fields = request.fields or [
        name for name in candidates if name != label and _is_text_column(name, sample_blocks)
    ]
    if not fields:
        raise DataError(
            f"{file_name} has no column of text among {format_column_names(names)}; "
            "name one with --fields"
        )
    return request._replace(
        fields=fields, ignored_columns=[name for name in candidates if name not in fields]
    )
