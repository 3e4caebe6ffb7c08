"""Copy the rows of Arrow arrays into a chunk's text and bounds.

Values are copied once, since kernels read past a text's end and Arrow's buffers have no padding.
A view may point into any number of buffers, so a value is read by its address from `memory`, a
span over the whole address space. Each address is first checked against its own buffer.
"""

from fastnb.kernels.abi.constants import (
    BOUNDS_WORDS,
    END,
    ENVELOPE,
    ITEM_MARK,
    KIND,
    MAIL,
    MAX_MESSAGE_BYTES,
    MAX_TEXT_BYTES,
    NAME_MARK,
    RECORD,
    START,
    TEXT,
    VALUE_MARK,
)
from fastnb.kernels.abi.parser_state import (
    CELL_LENGTH,
    CELL_POSITION,
    CELL_WORDS,
    DICTIONARY_LAYOUT,
    NULL_LAYOUT,
    NULL_POSITION,
    OFFSET32_LAYOUT,
    STRUCT_LAYOUT,
    VIEW_BYTES,
    VIEW_LAYOUT,
    ArrowLevel,
)
from fastnb.kernels.text.scan import QUESTION, append_bytes, find_byte
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    find_lowest_bit,
    load_word,
    make_mask,
    store_word,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, copy_block, match_range
from fastnb.runtime.lang.jit import inline, kernel

# A view is four 32-bit numbers. A text of up to 12 bytes is stored inline in the last three.
_VIEW_LENGTH, _VIEW_PREFIX, _VIEW_BUFFER, _VIEW_START, _VIEW_FIELD_COUNT = range(5)
_MAX_INLINE_BYTES, _INLINE_START = 12, 4
_INVALID_LENGTH = -1


@kernel
def init_cells(cells: Ints, first_row: int) -> int:
    """Point `cells` at consecutive rows from `first_row`."""
    for index in range(len(cells) // CELL_WORDS):
        cells[index * CELL_WORDS + CELL_POSITION] = first_row + index
        cells[index * CELL_WORDS + CELL_LENGTH] = 0
    return 0


@inline
def _read_dictionary_index(level: ArrowLevel, row: int) -> int:
    """Return the dictionary index of `row` as unsigned, so that a negative one is out of range."""
    index = 0
    for offset in range(level.index_bytes):
        index |= level.indices[row * level.index_bytes + offset] << 8 * offset
    return index if index >= 0 else make_mask(63)


@inline
def _resolve_range(
    level: ArrowLevel, buffer_index: int, start: int, length: int
) -> tuple[int, int]:
    if (
        0 <= buffer_index < len(level.buffer_sizes)
        and start >= 0
        and 0 <= length <= level.buffer_sizes[buffer_index] - start
    ):
        return level.buffer_addresses[buffer_index] + start, length
    return 0, _INVALID_LENGTH


@inline
def _resolve_row(level: ArrowLevel, row: int) -> tuple[int, int]:
    """Return the position (a child's row or an address) and the length of a non-null `row`."""
    if level.layout == STRUCT_LAYOUT:
        return row, 0
    if level.layout == DICTIONARY_LAYOUT:
        return _read_dictionary_index(level, row), 0
    if level.layout == VIEW_LAYOUT:
        view = level.int32_data[row * _VIEW_FIELD_COUNT :]
        if 0 <= view[_VIEW_LENGTH] <= _MAX_INLINE_BYTES:
            return _resolve_range(level, 0, row * VIEW_BYTES + _INLINE_START, view[_VIEW_LENGTH])
        # The views themselves are listed as the first buffer.
        return _resolve_range(level, view[_VIEW_BUFFER] + 1, view[_VIEW_START], view[_VIEW_LENGTH])
    if level.layout == OFFSET32_LAYOUT:
        return _resolve_range(
            level, 0, level.int32_data[row], level.int32_data[row + 1] - level.int32_data[row]
        )
    return _resolve_range(
        level, 0, level.int64_data[row], level.int64_data[row + 1] - level.int64_data[row]
    )


@kernel
def resolve_cells(level: ArrowLevel, cells: Ints) -> int:
    """Resolve `cells` through `level`. Return the index of the first invalid cell, or the count."""
    for index in range(len(cells) // CELL_WORDS):
        cell = cells[index * CELL_WORDS :]
        if cell[CELL_POSITION] == NULL_POSITION:
            continue
        if cell[CELL_POSITION] >= level.length:
            return index
        row = level.offset + cell[CELL_POSITION]
        is_valid = not len(level.validity) or level.validity[row >> 3] >> (row & 7) & 1 != 0
        if level.layout == NULL_LAYOUT or not is_valid:
            cell[CELL_POSITION] = NULL_POSITION
            continue
        cell[CELL_POSITION], cell[CELL_LENGTH] = _resolve_row(level, row)
        if cell[CELL_LENGTH] == _INVALID_LENGTH:
            return index
    return len(cells) // CELL_WORDS


@inline
def _clamp_length(cell: Ints, kind: int) -> int:
    return int(min(cell[CELL_LENGTH], MAX_MESSAGE_BYTES if kind == MAIL else MAX_TEXT_BYTES))


@kernel
def compute_row_bounds(
    cells: Ints, stride: int, empty_record: Bytes, kind: int, max_bytes: int, bounds: Ints
) -> int:
    """Write rows' bounds until `bounds` is full or `max_bytes` is reached. Return the row count.

    A row's cells are `stride` words apart. `empty_record` has the field names, with empty values.
    """
    end = 0
    for row in range(len(bounds) // BOUNDS_WORDS):
        if end >= max_bytes:
            return row
        row_bounds = bounds[row * BOUNDS_WORDS :]
        row_bounds[ENVELOPE] = row_bounds[START] = end
        for cell_start in range(row * CELL_WORDS, len(cells), stride):
            end += _clamp_length(cells[cell_start:], kind)
        row_bounds[END] = end = end + len(empty_record)
        row_bounds[KIND] = (
            TEXT
            if kind == MAIL and cells[row * CELL_WORDS + CELL_POSITION] == NULL_POSITION
            else kind
        )
    return len(bounds) // BOUNDS_WORDS


@inline
def _copy_unpadded(target: Bytes, source: Bytes) -> None:
    """Copy `source` without reading past its end: the last load overlaps the previous one."""
    if len(source) >= BLOCK:
        for offset in range(0, len(source) - BLOCK, BLOCK):
            copy_block(target, offset, source, offset)
        copy_block(target, len(source) - BLOCK, source, len(source) - BLOCK)
    elif len(source) >= 8:
        for step in range(0, BLOCK, 8):  # a fixed trip count avoids a branch misprediction
            offset = min(step, len(source) - 8)
            store_word(target, offset, load_word(source, offset))
    else:
        for offset in range(len(source)):
            target[offset] = source[offset]


@inline
def _replace_markers(value: Bytes) -> None:
    """Replace record markers in `value` with "?", since Arrow text may be invalid UTF-8."""
    for offset in range(0, len(value), BLOCK):
        mask = match_range(value, offset, ITEM_MARK, NAME_MARK) & make_mask(len(value) - offset)
        while mask:
            value[offset + find_lowest_bit(mask)] = QUESTION
            mask = clear_lowest_bit(mask)


@kernel
def copy_rows(
    memory: Bytes, cells: Ints, stride: int, empty_record: Bytes, bounds: Ints, text: Bytes
) -> int:
    """Copy the rows that `compute_row_bounds` measured into `text`."""
    for row in range(len(bounds) // BOUNDS_WORDS):
        end, kind = bounds[row * BOUNDS_WORDS + START], bounds[row * BOUNDS_WORDS + KIND]
        name_start = 0
        for cell_start in range(row * CELL_WORDS, len(cells), stride):
            if kind == RECORD:
                name_end = find_byte(empty_record, name_start, VALUE_MARK) + 1
                end = append_bytes(text, end, empty_record[name_start:name_end])
                name_start = name_end
            value = text[end : end + _clamp_length(cells[cell_start:], kind)]
            if len(value):
                _copy_unpadded(value, memory[cells[cell_start + CELL_POSITION] :][: len(value)])
            if kind == RECORD:
                _replace_markers(value)
            end += len(value)
    return 0
