"""The output columns, and the layout by which the kernels write them as rows.

A `ColumnSet` looks up column names. A `RowLayout` takes the columns and a format, and provides
the header row and a `RowWriter` for each chunk, with the cells that Python computes.
"""

import array
import functools
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fastnb.inputs.chunks import NO_FILE_OFFSET, Chunk
from fastnb.kernels.abi import constants as codes
from fastnb.kernels.abi.constants import (
    BOUNDS_WORDS,
    COLUMNS,
    CSV,
    END,
    ENVELOPE,
    FIELDS,
    JSONL,
    START,
    TABLE,
    TSV,
)
from fastnb.kernels.abi.model_state import RowWriter, TextCursor
from fastnb.runtime.buffers import Bytes, Ints
lazy from fastnb.inputs.accounts.takeout import parse_gmail_labels
lazy from fastnb.inputs.mailboxes import streams

# Each column's code and its width in a table.
_COLUMN_SPECS = {
    "source": (codes.SOURCE_COLUMN, 30),
    "index": (codes.INDEX_COLUMN, 6),
    "verdict": (codes.VERDICT_COLUMN, 7),
    "label": (codes.LABEL_COLUMN, 5),
    "log_odds": (codes.LOG_ODDS_COLUMN, 8),
    "probability": (codes.PROBABILITY_COLUMN, 11),
    "message_id": (codes.MESSAGE_ID_COLUMN, 40),
    "from": (codes.FROM_COLUMN, 30),
    "subject": (codes.SUBJECT_COLUMN, 10),  # a minimum: it fills the remaining width
    "date": (codes.DATE_COLUMN, 20),
    "sender": (codes.SENDER_COLUMN, 30),
    "offset": (codes.OFFSET_COLUMN, 11),
    "length": (codes.LENGTH_COLUMN, 8),
    "path": (codes.PATH_COLUMN, 30),
    "labels": (codes.GMAIL_LABELS_COLUMN, 30),
}
_COLUMN_ALIASES = {"address": "sender", "from_address": "sender", "from_": "from"}
_TABLE_COLUMNS = ("index", "verdict", "label", "log_odds", "probability", "from", "subject")
COLUMN_NAMES = tuple(_COLUMN_SPECS)
_BLANK_LINE_LENGTHS = {ord("\n"): 1, ord("\r"): 2}  # keyed by the line's first byte
_LABEL_CACHE_SIZE = 4096  # distinct sets of Gmail labels
_COLUMN_GAP = "  "
# The text before the first cell, before each later cell, and after the last. %s is the column name.
_DELIMITERS_BY_STYLE = {
    TSV: ("", "\t", "\n"),
    CSV: ("", ",", "\r\n"),
    JSONL: ('{"%s":', ',"%s":', "}\n"),
    FIELDS: ("", "\0", "\0"),
    TABLE: ("", _COLUMN_GAP, "\n"),
}
_TABLE_HEADINGS = {codes.INDEX_COLUMN: "#", codes.LOG_ODDS_COLUMN: "log-odds"}


class Column(NamedTuple):
    """A column's heading, its code for the kernels, and its width on a terminal."""

    name: str
    code: int
    width: int


class ColumnSet:
    """The columns that a model provides: all but `excluded_names`."""

    def __init__(self, model_description: str = "", excluded_names: Sequence[str] = ()) -> None:
        self._model_description = model_description
        self._names = [name for name in COLUMN_NAMES if name not in excluded_names]

    def get_defaults(self, *, is_table: bool) -> list[Column]:
        """Return the default columns. A table has fewer, to fit a terminal."""
        default_names = _TABLE_COLUMNS if is_table else (*COLUMNS, "label")
        return self.parse_names(name for name in self._names if name in default_names)

    def parse_names(self, names: str | Iterable[str]) -> list[Column]:
        """Look up `names`, a list or "A,B". Raise ValueError for a column outside the set."""
        choices = ", ".join(self._names)
        columns: dict[str, Column] = {}
        for text in names.split(",") if isinstance(names, str) else names:
            if not isinstance(text, str):
                raise TypeError(f"a column is named by a str, not {type(text).__name__}")
            heading = text.strip().lower().replace("-", "_")
            name = _COLUMN_ALIASES.get(heading, heading)
            if name not in self._names:
                subject = f"{self._model_description} has" if name in COLUMN_NAMES else "there is"
                raise ValueError(f"{subject} no column {text!r}: choose from {choices}")
            if name in columns:
                raise ValueError(f"the column {name!r} is named twice")
            columns[name] = Column(heading, *_COLUMN_SPECS[name])
        if not columns:
            raise ValueError(f"name at least one column of {choices}")
        return list(columns.values())


def needs_whole_messages(columns: Iterable[Column]) -> bool:
    """Return whether `columns` has `length`, for which an oversized message is read in full."""
    return any(column.code == codes.LENGTH_COLUMN for column in columns)


def _get_bounds_field(chunk: Chunk, field_index: int) -> memoryview[int]:
    return chunk.bounds.view[field_index : chunk.message_count * BOUNDS_WORDS : BOUNDS_WORDS]


def get_entry_offsets(chunk: Chunk) -> list[int]:
    """Return the file offset of each message's "From " line, or 0 outside an mbox."""
    if chunk.file_offset == NO_FILE_OFFSET:
        return [0] * chunk.message_count
    return list(map(chunk.file_offset.__add__, _get_bounds_field(chunk, ENVELOPE)))


def get_entry_lengths(chunk: Chunk) -> list[int]:
    """Return each entry's length in bytes. In an mbox it includes the trailing blank line."""
    spans = zip(_get_bounds_field(chunk, ENVELOPE), _get_bounds_field(chunk, END), strict=True)
    if chunk.file_offset == NO_FILE_OFFSET:
        # An .emlx file has a length line before its message and a property list after it.
        return [
            os.path.getsize(path)
            if (path := chunk.get_source(index)).endswith(streams.EMLX_SUFFIX)
            else end - start
            for index, (start, end) in enumerate(spans)
        ]
    text, size = chunk.text.view, len(chunk.text)
    return [
        end - start + (end < size and _BLANK_LINE_LENGTHS.get(text[end], 0)) for start, end in spans
    ]


@functools.lru_cache(_LABEL_CACHE_SIZE)
def _join_gmail_labels(labels: tuple[str, ...]) -> str:
    """Join `labels` as Gmail does, quoting each that contains a comma or a quote."""
    texts = (label.replace('"', '""').replace("\0", " ") for label in labels)
    return ",".join(f'"{label}"' if "," in label or '"' in label else label for label in texts)


def _format_gmail_labels(chunk: Chunk) -> list[str]:
    """Return each message's Gmail labels, separated by commas."""
    text = chunk.text.view
    spans = zip(_get_bounds_field(chunk, START), _get_bounds_field(chunk, END), strict=True)
    return [_join_gmail_labels(parse_gmail_labels(text[start:end])) for start, end in spans]


def _fit_column_widths(
    columns: Sequence[Column], delimiters: list[str], terminal_width: int
) -> list[int]:
    """Return each column's width. This may modify `delimiters`."""
    widths = [column.width for column in columns]
    for index, column in enumerate(columns):
        # No verdict fills its column, so the number after it needs a smaller gap.
        is_after_verdict = index and columns[index - 1].code == codes.VERDICT_COLUMN
        if is_after_verdict and column.code == codes.LOG_ODDS_COLUMN:
            delimiters[index], widths[index] = "", column.width + 1
    free_width = max(terminal_width - sum(widths) - len("".join(delimiters)), 0)
    for index, column in enumerate(columns[:-1]):  # the kernel widens the last one
        widths[index] += free_width * (column.code == codes.SUBJECT_COLUMN)
    return widths


def _pack_texts(texts: Iterable[str]) -> TextCursor:
    cursor = TextCursor()
    cursor.attach(data=Bytes.copy_buffer("\0".join(texts).encode(errors="surrogateescape")))
    return cursor


class RowLayout:
    """The columns and the format of output rows. It may be shared between threads."""

    def __init__(
        self, columns: Sequence[Column], style: int, *, width: int = 0, path: str | None = None
    ) -> None:
        """`style` is a format constant such as `TSV`, and `width` is the terminal's width.

        `path` is the input file if the chunks' sources are not paths but, for example, record ids.
        """
        self.columns, self._style, self._terminal_width, self._path = columns, style, width, path
        first_delimiter, next_delimiter, self._row_terminator = _DELIMITERS_BY_STYLE[style]
        self._delimiters = [
            (next_delimiter if index else first_delimiter).replace("%s", column.name)
            for index, column in enumerate(columns)
        ]
        self._column_widths = [0] * len(columns)
        if style == TABLE:
            self._column_widths = _fit_column_widths(columns, self._delimiters, width)
        plan, end = array.array("q"), 0
        for column, delimiter, column_width in zip(
            columns, self._delimiters, self._column_widths, strict=True
        ):
            plan.extend((column.code, column_width, end, end := end + len(delimiter)))
        self._column_codes = {column.code for column in columns}
        self._spans = {
            "column_plan": Ints.copy_buffer(plan),
            "delimiters": Bytes.copy_buffer("".join(self._delimiters).encode()),
            "terminator": Bytes.copy_buffer(self._row_terminator.encode()),
        }

    @property
    def header(self) -> str:
        """The row of headings, in the formats that have one."""
        if self._style in (JSONL, FIELDS):
            return ""
        cells = []
        for (name, code, _), width in zip(self.columns, self._column_widths, strict=True):
            heading = _TABLE_HEADINGS.get(code, name) if self._style == TABLE else name
            cells.append(
                heading.rjust(width) if code < codes.FIRST_TEXT_COLUMN else heading.ljust(width)
            )
        return (
            "".join(map(str.__add__, self._delimiters, cells, strict=True)).rstrip()
            + self._row_terminator
        )

    def create_writer(self, chunk: Chunk) -> RowWriter:
        """Return a writer for `chunk`. The caller must attach its output buffers."""
        writer = RowWriter(
            style=self._style, terminal_width=self._terminal_width, first_index=chunk.first_index
        )
        writer.attach(**self._spans)
        if codes.SOURCE_COLUMN in self._column_codes:
            writer.attach(sources=_pack_texts(chunk.sources))
        if codes.PATH_COLUMN in self._column_codes:
            writer.attach(paths=_pack_texts(chunk.sources if self._path is None else [self._path]))
        if codes.GMAIL_LABELS_COLUMN in self._column_codes:
            writer.attach(gmail_labels=_pack_texts(_format_gmail_labels(chunk)))
        if codes.OFFSET_COLUMN in self._column_codes:
            writer.attach(offsets=Ints.wrap_buffer(array.array("q", get_entry_offsets(chunk))))
        if codes.LENGTH_COLUMN in self._column_codes:
            writer.attach(lengths=Ints.wrap_buffer(array.array("q", get_entry_lengths(chunk))))
        return writer
