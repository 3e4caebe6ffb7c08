"""Read a data file or standard input as records, with normalised labels and ids.

The first bytes determine the decompressor and the format's reader.
"""

import array
import contextlib
import itertools
import os
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, Any, NamedTuple

from fastnb.errors import escape_unprintable
from fastnb.inputs import file_types
from fastnb.inputs.byte_streams import open_decompressed, prepend_head
from fastnb.inputs.chunks import Chunk, build_chunk
from fastnb.inputs.data_files.blocks import Block, Cells, DataError, normalise_column_name
from fastnb.inputs.data_files.column_roles import (
    DEFAULT_LABEL_COLUMN,
    SAMPLE_ROW_COUNT,
    ColumnRoles,
    format_column_names,
    resolve_column_roles,
)
from fastnb.inputs.mailboxes.mailbox import STANDARD_INPUT, reject_closed_stdin
from fastnb.inputs.records import encode_record, get_record_layout
from fastnb.kernels.abi.constants import MAX_TEXT_BYTES, RECORD
from fastnb.progress import Progress
lazy from fastnb.inputs.data_files.delimited import iter_delimited_blocks
lazy from fastnb.inputs.data_files.json_lines import iter_json_blocks
lazy from fastnb.inputs.data_files.parquet import iter_parquet_blocks

_HEAD_BYTES = 8192
_PARQUET_MAGIC = b"PAR1"
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*["}]')
_JSON_FILE_NAME = re.compile(r"\.(?:jsonl?|ndjson)(?:\.(?:gz|bz2|xz|zst))?$", re.IGNORECASE)
_WORKBOOK_HINT = "an Excel workbook or another archive; save the sheet as CSV UTF-8"
_WORKBOOK_MAGIC_NUMBERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MAIL_HINT = "mail (an mbox or a message); pass it as a mailbox, without --data"
# pandas writes integers in this form if their column has contained a null.
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)\.0+")


def _detect_non_data_format(head: bytes) -> str | None:
    if head.startswith(_WORKBOOK_MAGIC_NUMBERS):
        return _WORKBOOK_HINT
    if file_types.has_mail_start(head) and file_types.has_mail_fields(head):
        return _MAIL_HINT
    # Check only the first line, since a cell may contain anything, even a NUL.
    return file_types.detect_unsupported_format(head.partition(b"\n")[0])


def _open_block_reader(
    stream: IO[bytes], head: bytes, file_name: str, expected_names: Collection[str]
) -> Iterator[Block]:
    if head.startswith(_PARQUET_MAGIC):
        return iter_parquet_blocks(stream, file_name)
    if description := _detect_non_data_format(head):
        raise DataError(
            f"{file_name} is not a CSV, TSV, JSON Lines or Parquet file: it is {description}"
        )
    if _JSON_START.match(head) or _JSON_FILE_NAME.search(file_name):
        return iter_json_blocks(stream, file_name)
    return iter_delimited_blocks(stream, file_name, expected_names)


def _get_display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def _iter_blocks(path: str, expected_names: Collection[str]) -> Iterator[Block]:
    """Yield the rows of `path`. `expected_names` are column names that help to find the header."""
    reject_closed_stdin(path)
    file_name, is_stdin = _get_display_name(path), path == STANDARD_INPUT
    if os.path.isdir(path) and not is_stdin:
        raise DataError(f"{file_name} is a directory, but --data takes one file")
    with contextlib.ExitStack() as stack:
        stream = sys.stdin.buffer if is_stdin else stack.enter_context(open(path, "rb"))
        try:
            head = stream.read(_HEAD_BYTES)
            if module_name := file_types.detect_decompressor(head):
                decompressor = stack.enter_context(open_decompressed(module_name, head, stream))
                stream = prepend_head(head := decompressor.read(_HEAD_BYTES), decompressor)
            elif stream.seekable():
                stream.seek(-len(head), os.SEEK_CUR)
            else:
                stream = prepend_head(head, stream)
            yield from _open_block_reader(stream, head, file_name, expected_names)
        except Exception as error:
            if file_types.is_corruption_error(error):
                raise DataError(f"cannot read {file_name}: {error}") from error
            raise


class RecordBlock(NamedTuple):
    """Consecutive records. `labels` and `ids` are empty unless their columns were requested."""

    fields: dict[str, Cells]
    labels: list[str]
    ids: list[str]
    source: str
    first_index: int
    format_location: Callable[[int], str]

    def _encode_records(self) -> list[bytes]:
        names, columns = tuple(self.fields), list(self.fields.values())
        # Fast path: short texts, the usual case, need no dict or Python call for each row.
        with contextlib.suppress(TypeError, UnicodeEncodeError):
            layout = get_record_layout(names)
            rows = zip(
                *(map(str.encode, cells) for cells in layout.reorder_values(columns)), strict=True
            )
            records = list(map(layout.template.__mod__, rows))
            if max(map(len, records)) <= MAX_TEXT_BYTES:
                return records
        rows = zip(*columns, strict=True)
        return [encode_record(dict(zip(names, row, strict=True))) for row in rows]

    def to_chunk(self) -> Chunk:
        """Pack the records into a chunk. A record's source is its id, if it has one."""
        records = self._encode_records()
        sources = [id.replace("\0", " ") for id in self.ids]  # kernels use NUL as the separator
        return build_chunk(records, array.array("q", [RECORD]) * len(records))._replace(
            sources=sources or [self.source], first_index=self.first_index
        )


def _normalise_cell(cell: str) -> str:
    match = _INTEGRAL_FLOAT.fullmatch(cell := cell.strip())
    return match[1] if match else cell


def _read_required_column(block: Block, name: str | None, role: str) -> list[str]:
    """Return the column `name`, whose `role` is "label" or "id". Every row must have a value."""
    if name is None:
        return []
    cells = block.get_cells(name)
    if set(map(type, cells)) != {str}:
        index = next(i for i, cell in enumerate(cells) if not isinstance(cell, str))
        raise DataError(
            f"{block.format_location(index)}: the {role} in {name!r} is not a text or number"
        )
    values_by_cell = {cell: _normalise_cell(cell) for cell in set(cells)}
    values = list(map(values_by_cell.__getitem__, cells))
    if not all(values_by_cell.values()):
        location = block.format_location(values.index(""))
        raise DataError(f"{location}: the {role} in {name!r} is missing")
    return values


def _normalise_line_endings(text: str) -> str:
    """Convert CRLF to LF, since a text's length is a feature and must not depend on the OS."""
    return text.replace("\r\n", "\n")


def _validate_cell(cell: Any, name: str, block: Block, row_index: int) -> str | list[str]:
    if isinstance(cell, str):
        return _normalise_line_endings(cell)
    if isinstance(cell, list) and all(isinstance(item, str | int | None) for item in cell):
        return [str(item) for item in cell if item is not None]
    raise DataError(
        f"{block.format_location(row_index)}: {name!r} holds neither a text nor a list of texts"
    )


def _read_field_column(block: Block, name: str) -> Cells:
    cells = block.get_cells(name)
    try:
        has_cr = "\r" in "".join(cells)
    except TypeError:
        return [_validate_cell(cell, name, block, i) for i, cell in enumerate(cells)]
    return list(map(_normalise_line_endings, cells)) if has_cr else cells


class DataFile:
    """A table in a file, which `iter_records` can read once."""

    def __init__(
        self,
        path: str,
        *,
        label: str | None = DEFAULT_LABEL_COLUMN,
        fields: Iterable[str] = (),
        id: str | None = None,
        is_labelled: bool = True,
    ) -> None:
        """Read the first rows, and select the columns.

        If `is_labelled` is false, the `label` column is only excluded from the fields.
        """
        self.path, self.name, self._is_labelled = path, _get_display_name(path), is_labelled
        field_names = list(dict.fromkeys(map(normalise_column_name, fields)))
        request = ColumnRoles(
            label and normalise_column_name(label), field_names, id and normalise_column_name(id)
        )
        expected_names = [name for name in (request.label, request.id, *field_names) if name]
        blocks, sample_blocks = _iter_blocks(path, expected_names), []
        for block in blocks:
            sample_blocks.append(block)
            if sum(block.row_count for block in sample_blocks) >= SAMPLE_ROW_COUNT:
                break
        if is_labelled and not any(block.row_count for block in sample_blocks):
            raise DataError(f"{self.name} has no rows to learn from")
        self.roles = resolve_column_roles(request, sample_blocks, self.name)
        self._blocks = itertools.chain(sample_blocks, blocks)
        sample_names = (name for block in sample_blocks for name in block.names)
        self._seen_columns = None if field_names else {"", *sample_names}

    def _warn_of_new_columns(self, block: Block) -> None:
        """Warn of columns that the sample lacked, which only JSON can have.

        The sample's own ignored columns are reported through `roles`.
        """
        if self._seen_columns and (
            names := [name for name in block.names if name not in self._seen_columns]
        ):
            self._seen_columns.update(names)
            text = f"left out {format_column_names(names)}, which the first rows lack; see --fields"
            warnings.warn(f"{escape_unprintable(self.name)}: {text}", stacklevel=2)

    def iter_records(self) -> Iterator[RecordBlock]:
        """Yield the rows in blocks."""
        roles, row_index = self.roles, 0
        label_column = roles.label if self._is_labelled else None
        with Progress(escape_unprintable(self.name), None, unit="row") as progress:
            for block in filter(lambda block: block.row_count, self._blocks):
                self._warn_of_new_columns(block)
                fields = {name: _read_field_column(block, name) for name in roles.fields}
                labels = _read_required_column(block, label_column, "label")
                ids = _read_required_column(block, roles.id, "id")
                yield RecordBlock(fields, labels, ids, self.path, row_index, block.format_location)
                row_index += block.row_count
                progress.advance(block.row_count)
