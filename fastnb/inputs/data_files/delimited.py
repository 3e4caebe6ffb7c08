"""Read CSV and TSV as blocks, with the standard library's `csv` module.

The delimiter and the header row are detected from the first lines, by the expected column names.
`csv.Sniffer` is not used, because it relies on character frequencies and fails on prose.
"""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import IO, Literal, NamedTuple
lazy from _csv import Reader

from fastnb.inputs.data_files.blocks import (
    Block,
    DataError,
    iter_line_batches,
    normalise_column_name,
    normalise_column_names,
)
from fastnb.inputs.data_files.column_roles import (
    DEFAULT_LABEL_COLUMN,
    TEXT_COLUMN,
    is_non_text_value,
)

_DELIMITERS = ",\t;|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)  # an Excel convention
_HEADER_SEARCH_ROWS = 30
_COLUMN_NAME = re.compile(r"[^\s,;!]+(?: [^\s,;!]+){0,3}")  # up to four words, not a sentence
_MAX_CELL_LENGTH = 1 << 27  # limits the memory that an unclosed quote can use
_MAX_DISPLAY_LENGTH = 60


class _Dialect(NamedTuple):
    """The rules for splitting lines into cells."""

    delimiter: str
    has_quotes: bool = True

    def create_reader(self, lines: Iterable[str], *, strict: bool = True) -> Reader:
        """Return a reader of rows. With `strict`, a misplaced quote raises `csv.Error`."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True, strict=strict
        )


class _HeaderRow(NamedTuple):
    """A header row or a candidate for it. Both numbers count from 1."""

    dialect: _Dialect
    cells: list[str]
    row_number: int
    line_number: int  # of the row's last line


def _get_nonempty_names(cells: list[str]) -> list[str]:
    return [name for name in map(normalise_column_name, cells) if name]


def _read_first_rows(lines: list[str], dialect: _Dialect) -> list[_HeaderRow]:
    reader = dialect.create_reader(lines, strict=False)
    rows = (
        _HeaderRow(dialect, cells, row_number, reader.line_num)
        for row_number, cells in enumerate(reader, 1)
        if _get_nonempty_names(cells)
        and not (row_number == 1 and _SEPARATOR_LINE.fullmatch(lines[0]))
    )
    return list(itertools.islice(rows, _HEADER_SEARCH_ROWS))


def _can_be_column_names(cells: list[str]) -> bool:
    return all(
        _COLUMN_NAME.fullmatch(name) and not is_non_text_value(name)
        for name in _get_nonempty_names(cells)
    )


def _iter_header_candidates(
    rows: list[_HeaderRow], expected_names: Collection[str]
) -> Iterator[tuple[tuple[int, bool], _HeaderRow]]:
    """Yield each possible header with its rank: (matching names, whether it has several cells)."""
    widths = [len(row.cells) for row in rows]
    modal_width = max(reversed(widths), key=widths.count, default=0)
    may_be_data, previous_row_number = False, 0
    for row in rows:
        names, is_wide = _get_nonempty_names(row.cells), len(row.cells) > 1
        match_count = len({*expected_names, DEFAULT_LABEL_COLUMN, TEXT_COLUMN}.intersection(names))
        # A title row has fewer cells than the table, or only one that is not empty.
        is_full = len(row.cells) >= modal_width and (len(names) > 1 or not is_wide)
        if may_be_data:  # "text" can also be a cell's value, so one match is not enough
            has_all_names = bool(expected_names) and set(expected_names) <= set(names)
            is_after_gap = row.row_number > previous_row_number + 1
            is_header = has_all_names or match_count > 1 or (match_count > 0 and is_after_gap)
        else:
            is_header = match_count > 0 or (is_full and _can_be_column_names(row.cells))
        if is_header:
            yield (match_count, is_wide), row
            if match_count and is_full:
                return
        may_be_data, previous_row_number = may_be_data or is_full, row.row_number


def _is_unquoted(lines: list[str], width: int) -> bool:
    """Detect TSV with no quoting, which is common, and in which a text may start with a quote."""
    rows = [cells for cells in _Dialect("\t", has_quotes=False).create_reader(lines) if cells]
    if any(len(cells) != width for cells in rows):
        return False
    with contextlib.suppress(csv.Error):
        return width > 1 and sum(map(bool, _Dialect("\t").create_reader(lines))) != len(rows)
    return True


def _find_header_row(
    lines: list[str], expected_names: Collection[str], file_name: str
) -> _HeaderRow:
    """Return the row with the most expected or default names, or else one of plausible names."""
    # If the table has one column, all delimiters tie and the first is selected.
    delimiters = "\t" + _DELIMITERS if ".tsv" in file_name.lower() else _DELIMITERS
    if match := _SEPARATOR_LINE.fullmatch(lines[0]):
        delimiters = match[1]
    parses = [_read_first_rows(lines, _Dialect(delimiter)) for delimiter in delimiters]
    if not any(parses):
        raise DataError(f"{file_name} is empty")
    candidates = [pair for rows in parses for pair in _iter_header_candidates(rows, expected_names)]
    (match_count, is_wide), header = max(
        candidates, key=lambda pair: pair[0], default=((0, False), None)
    )
    is_table = any(rows and all(len(row.cells) > 1 for row in rows) for rows in parses)
    if header is None or (is_table and not (match_count or is_wide)):
        first_row = next(rows[0] for rows in parses if rows)
        display_text = lines[first_row.line_number - 1].strip()[:_MAX_DISPLAY_LENGTH]
        raise DataError(
            f"{file_name}, row {first_row.row_number}: found no header, but {display_text!r}; "
            "add a first row that names the columns, such as label and text"
        )
    if header.dialect.delimiter == "\t":
        is_unquoted = _is_unquoted(lines[header.line_number :], len(header.cells))
        return header._replace(dialect=_Dialect("\t", has_quotes=not is_unquoted))
    return header


class _RowReader:
    """A reader of the rows after a header."""

    def __init__(self, file_name: str, header: _HeaderRow) -> None:
        self._file_name, self._header = file_name, header
        self._column_names = normalise_column_names(
            header.cells, self._format_location(header.row_number, header.line_number)
        )
        while not self._column_names[-1]:
            self._column_names.pop()
        self._has_new_batch = False

    def _format_location(self, row_number: int, line_number: int) -> str:
        """Format the row number, and the line number if a quoted line break makes it differ.

        A spreadsheet shows row numbers, and an editor shows line numbers.
        """
        suffix = f" (line {line_number})" if line_number != row_number else ""
        return f"{self._file_name}, row {row_number}{suffix}"

    def _mark_new_batch(self, lines: list[str]) -> list[str]:
        self._has_new_batch = True
        return lines

    def iter_blocks(self, head: list[str], batches: Iterator[list[str]]) -> Iterator[Block]:
        """Yield about one block for each batch of lines, so that long cells give fewer rows."""
        row_count = 0
        # Fast path: while each row is one line, line offsets need not be recorded.
        for lines in itertools.chain([head], batches):
            try:
                rows = list(self._header.dialect.create_reader(iter(lines)))
            except csv.Error:  # possibly only because the batch ends inside a cell
                rows = []
            if len(rows) != len(lines):
                yield from self._iter_multiline_blocks(lines, batches, row_count)
                return
            first_row = self._header.row_number + 1 + row_count
            yield self._build_block(rows, first_row, range(row_count, row_count + len(rows)))
            row_count += len(rows)

    def _iter_multiline_blocks(
        self, head: list[str], batches: Iterator[list[str]], row_count: int
    ) -> Iterator[Block]:
        """Yield the remaining blocks, after `row_count` rows of one line each."""
        tail = itertools.chain.from_iterable(map(self._mark_new_batch, batches))
        reader = self._header.dialect.create_reader(itertools.chain(head, tail))
        first_row, rows, line_offsets = self._header.row_number + 1 + row_count, [], [row_count]
        try:
            for row in reader:
                rows.append(row)
                line_offsets.append(row_count + reader.line_num)
                if self._has_new_batch:
                    self._has_new_batch = False
                    yield self._build_block(rows, first_row, line_offsets)
                    first_row, rows, line_offsets = first_row + len(rows), [], line_offsets[-1:]
        except csv.Error:
            location = self._format_location(
                first_row + len(rows), self._header.line_number + line_offsets[-1] + 1
            )
            raise DataError(
                f"{location}: a quote is not closed at the end of its cell; "
                'quote the whole cell, and write each " inside it as ""'
            ) from None
        yield self._build_block(rows, first_row, line_offsets)

    def _build_block(
        self, rows: list[list[str]], first_row: int, line_offsets: Sequence[int]
    ) -> Block:
        """Build a block. `line_offsets` counts the lines between the header and each row."""
        width = len(self._column_names)
        row_indices: Sequence[int] = range(len(rows))

        def format_location(index: int) -> str:
            row_index = row_indices[index]
            line_number = self._header.line_number + line_offsets[row_index] + 1
            return self._format_location(first_row + row_index, line_number)

        columns = list(zip(*rows, strict=False))
        if not self._has_only_regular_rows(rows, columns):
            record_indices = [i for i, row in enumerate(rows) if self._is_record(row)]
            for i in record_indices:
                if len(rows[i]) < width or "".join(rows[i][width:]).strip():
                    description = self._describe_width_mismatch(len(rows[i]))
                    raise DataError(f"{format_location(i)}: {description}")
            row_indices = record_indices
            columns = list(zip(*(rows[i] for i in record_indices), strict=False)) or [()] * width
        return Block(self._column_names, len(row_indices), columns.__getitem__, format_location)

    def _has_only_regular_rows(self, rows: list[list[str]], columns: list[tuple[str, ...]]) -> bool:
        """Run a fast check, with no Python loop over `rows`, that nearly every block passes."""
        return (
            set(map(len, rows)) == {len(self._column_names)}
            and any(all(map(str.strip, column)) for column in columns)
            and self._header.cells not in rows
        )

    def _is_record(self, row: list[str]) -> bool:
        if len(self._column_names) == 1:
            return bool(row)  # writers quote an empty text, to distinguish it from a blank line
        # Concatenated files repeat their header.
        return bool("".join(row).strip()) and row != self._header.cells

    def _describe_width_mismatch(self, cell_count: int) -> str:
        width, delimiter = len(self._column_names), self._header.dialect.delimiter
        character = delimiter if cell_count > width else "\n"
        character_name = {"\n": "a line break", "\t": "a tab"}.get(character, repr(character))
        return (
            f"it has {cell_count} cell(s), but the header has {width}; "
            f"quote a text that contains {character_name}"
        )


def iter_delimited_blocks(
    stream: IO[bytes], file_name: str, expected_names: Collection[str]
) -> Iterator[Block]:
    """Yield the rows that are not blank. `expected_names` help to find the header."""
    batches = iter_line_batches(stream, file_name)
    head = next(batches, [""])
    header = _find_header_row(head, expected_names, file_name)
    return _RowReader(file_name, header).iter_blocks(head[header.line_number :], batches)
