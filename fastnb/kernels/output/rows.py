"""Write a scored message as one row of `fastnb score`, in the layout from `model.row_format`.

Cell text is untrusted, and is escaped so that it cannot be interpreted as anything but text.
Control characters, bidirectional controls and line ends become spaces, and invalid bytes U+FFFD.
"""

import unicodedata

from fastnb.kernels.abi.constants import (
    CSV,
    DATE_COLUMN,
    FIELDS,
    FIRST_TEXT_COLUMN,
    FROM_COLUMN,
    GMAIL_LABELS_COLUMN,
    INDEX_COLUMN,
    JSONL,
    LABEL_COLUMN,
    LENGTH_COLUMN,
    LOG_ODDS_COLUMN,
    MAX_CELL_BYTES,
    MESSAGE_ID_COLUMN,
    OFFSET_COLUMN,
    PATH_COLUMN,
    PLAN_CODE,
    PLAN_DELIMITER_END,
    PLAN_DELIMITER_START,
    PLAN_WIDTH,
    PLAN_WORDS,
    SENDER_COLUMN,
    SOURCE_COLUMN,
    SUBJECT_COLUMN,
    TABLE,
    TSV,
    VERDICT_COLUMN,
    VERDICTS,
)
from fastnb.kernels.abi.model_state import RowWriter, TextCursor
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime.headers import decode_field
from fastnb.kernels.output.header_values import extract_address, format_iso_date
from fastnb.kernels.rules.calibration import to_probability
from fastnb.kernels.text import scan
from fastnb.kernels.text.scan import (
    APOSTROPHE,
    AT_SIGN,
    BACKSLASH,
    DASH,
    DOT,
    EQUALS,
    PLUS,
    QUOTE,
    SPACE,
    ZERO,
    append_block_until,
    append_bytes,
    find_byte,
    get_byte,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import store_word
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

_UNSAFE_WIDTH = 3  # a sentinel: real widths are 0, 1 or 2
_TILDE = ord("~")  # the last printable ASCII character
_ELLIPSIS = ord("…")

_VERDICT_BYTES = 8  # each, padded with NULs
_VERDICT_NAMES = make_constant(
    Bytes, b"".join(name.encode().ljust(_VERDICT_BYTES, b"\0") for name in VERDICTS)
)
_DECIMALS = 6  # in the machine-readable formats
_TABLE_LOG_ODDS_DECIMALS, _TABLE_PROBABILITY_DECIMALS = 2, 4
_UNLIMITED_WIDTH = 4 * MAX_CELL_BYTES  # more terminal columns than any cell fills


def _measure_width(character: str) -> int:
    category = unicodedata.category(character)
    # Embeddings, overrides and isolates, such as LRE, RLO, PDF and FSI.
    is_bidi_control = unicodedata.bidirectional(character)[:2] in ("LR", "RL", "PD", "FS")
    if category in ("Cc", "Zl", "Zp") or is_bidi_control:
        return _UNSAFE_WIDTH
    if category in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


# The terminal width of each character of the Basic Multilingual Plane. Most others are wide.
_CHARACTER_WIDTHS = make_constant(Bytes, map(_measure_width, map(chr, range(0x10000))))


@inline
def _read_character(text: Bytes, offset: int) -> tuple[int, int, int]:
    """Return the sanitised code point at `offset`, its length in bytes, and its terminal width."""
    code_point, byte_count = scan.decode_utf8(text, offset)
    code_point = scan.REPLACEMENT_CHARACTER if code_point == scan.INVALID_CODE_POINT else code_point
    width = _CHARACTER_WIDTHS[code_point] if code_point < len(_CHARACTER_WIDTHS) else 2
    return (SPACE, byte_count, 1) if width == _UNSAFE_WIDTH else (code_point, byte_count, width)


@inline
def _write_character(out: Bytes, end: int, code_point: int) -> int:
    utf8_word, length = scan.encode_utf8(code_point)
    store_word(out, end, utf8_word)
    return end + length


@inline
def _skip_spaces(text: Bytes, offset: int) -> int:
    while offset < len(text):
        code_point, byte_count, _ = _read_character(text, offset)
        if code_point != SPACE:
            break
        offset += byte_count
    return offset


@kernel
def _write_cell(out: Bytes, end: int, text: Bytes, style: int) -> int:
    """Write `text` escaped for `style`, in at most 3 * MAX_CELL_BYTES + 3 bytes. Return the end."""
    text = text[_skip_spaces(text, 0) :][:MAX_CELL_BYTES]
    is_quoted, first_byte = style == CSV or style == JSONL, get_byte(text, 0)
    # An optional byte is always written, and kept by advancing `end`.
    out[end] = QUOTE
    end += is_quoted
    # A spreadsheet would evaluate a cell with one of these prefixes as a formula.
    is_formula = (
        first_byte == EQUALS
        or first_byte == PLUS
        or first_byte == AT_SIGN
        or (first_byte == DASH and len(text) > 1)
    )
    out[end] = APOSTROPHE
    end += is_formula and style != JSONL and style != FIELDS
    offset = 0
    while offset < len(text):
        stop_mask = ~match_range(text, offset, SPACE, _TILDE) | match_byte(text, offset, QUOTE)
        plain_length = append_block_until(
            out, end, text, offset, stop_mask | match_byte(text, offset, BACKSLASH)
        )
        offset += plain_length
        end += plain_length
        if plain_length == BLOCK or offset == len(text):
            continue
        code_point, byte_count, _ = _read_character(text, offset)
        offset = _skip_spaces(text, offset) if code_point == SPACE else offset + byte_count
        if style == JSONL and (code_point == QUOTE or code_point == BACKSLASH):
            end = _write_character(out, end, BACKSLASH)
        elif style == CSV and code_point == QUOTE:
            end = _write_character(out, end, QUOTE)
        elif style == TSV and code_point == QUOTE and first_byte == QUOTE:
            code_point = APOSTROPHE  # or TSV readers would parse the cell as quoted
        end = _write_character(out, end, code_point)
    out[end] = QUOTE
    return end + is_quoted


@kernel
def _write_truncated_cell(out: Bytes, end: int, text: Bytes, width: int) -> tuple[int, int]:
    """Write `text`, truncated to `width` terminal columns. Return the end and the unused width."""
    text = text[:MAX_CELL_BYTES]
    offset = _skip_spaces(text, 0)
    while offset < len(text):
        code_point, byte_count, character_width = _read_character(text, offset)
        offset = _skip_spaces(text, offset) if code_point == SPACE else offset + byte_count
        if character_width + (offset < len(text)) > width:
            return _write_character(out, end, _ELLIPSIS), width - 1
        end = _write_character(out, end, code_point)
        width -= character_width
    return end, width


@inline
def _write_spaces(out: Bytes, end: int, count: int) -> int:
    for offset in range(end, end + count):
        out[offset] = SPACE
    return end + max(count, 0)


@kernel
def _write_number(out: Bytes, end: int, value: float, decimals: int, width: int) -> int:
    """Write `value` in fixed-point notation, right-aligned in `width`. Return the end."""
    scaled_value = quotient = int(abs(value) * 10**decimals + 0.5)
    digit_count = 0
    while quotient or digit_count <= decimals:
        quotient //= 10
        digit_count += 1
    is_negative = value < 0 and scaled_value > 0
    length = is_negative + digit_count + (decimals > 0)
    start = _write_spaces(out, end, width - length)
    # Digits are written from the right. Without a sign, the last of them overwrites the dash.
    out[start] = DASH
    offset = start + length
    for digit_index in range(digit_count):
        if digit_index and digit_index == decimals:
            offset -= 1
            out[offset] = DOT
        offset -= 1
        out[offset] = ZERO + scaled_value % 10
        scaled_value //= 10
    return start + length


@kernel
def _write_label(out: Bytes, end: int, label: Bytes, style: int) -> int:
    """Write `label`. A negative integer is no formula, so it stays unescaped to match the input."""
    is_number = get_byte(label, 0) == DASH and style != JSONL
    for offset in range(1, len(label)):
        is_number = is_number and ZERO <= label[offset] < ZERO + 10
    return append_bytes(out, end, label) if is_number else _write_cell(out, end, label, style)


@inline
def _read_next_text(texts: TextCursor) -> Bytes:
    """Return the next message's text. The last text repeats, so one can apply to a whole chunk."""
    start = texts.offset
    end = find_byte(texts.data, start, 0)
    if end < len(texts.data):
        texts.offset = end + 1
    return texts.data[start:end]


@kernel
def _decode_display_text(parser: ParserState, value: Bytes) -> Bytes:
    return strip_whitespace(decode_field(parser, value))


@inline
def _extract_sender(parser: ParserState, out: Bytes) -> Bytes:
    """Return the sender's address.

    A decoded name could imitate an address, so the field is decoded only if it has no raw "@".
    """
    value = parser.summary.sender
    has_address = find_byte(value, 0, AT_SIGN) < len(value)
    return extract_address(value if has_address else decode_field(parser, value), out)


@inline
def _get_text_cell(parser: ParserState, writer: RowWriter, column: int, outcome: Bytes) -> Bytes:
    """Return the unescaped text of `column`. The next call may overwrite it."""
    if column == VERDICT_COLUMN or column == LABEL_COLUMN:
        return outcome
    if column == SOURCE_COLUMN:
        return _read_next_text(writer.sources)
    if column == MESSAGE_ID_COLUMN:
        return strip_whitespace(parser.summary.message_id)
    if column == FROM_COLUMN:
        return _decode_display_text(parser, parser.summary.sender)
    if column == SUBJECT_COLUMN:
        return _decode_display_text(parser, parser.summary.subject)
    if column == SENDER_COLUMN:
        return _extract_sender(parser, writer.scratch)
    if column == DATE_COLUMN:
        return format_iso_date(parser.summary.date, writer.scratch)
    return _read_next_text(writer.gmail_labels if column == GMAIL_LABELS_COLUMN else writer.paths)


@inline
def _get_number_cell(
    writer: RowWriter, column: int, index: int, score: float, probability: float
) -> tuple[float, int]:
    """Return the value of the numeric `column`, and its number of decimals."""
    if column == INDEX_COLUMN:
        return float(writer.first_index + index), 0
    if column == OFFSET_COLUMN:
        return float(writer.offsets[index]), 0
    if column == LENGTH_COLUMN:
        return float(writer.lengths[index]), 0
    if column == LOG_ODDS_COLUMN:
        return score, _TABLE_LOG_ODDS_DECIMALS if writer.style == TABLE else _DECIMALS
    return probability, _TABLE_PROBABILITY_DECIMALS if writer.style == TABLE else _DECIMALS


@kernel
def _write_aligned_cell(
    out: Bytes, end: int, text: Bytes, plan: Ints, free_width: int
) -> tuple[int, int]:
    """Write a table's text cell. Return the end and the cell's width.

    `plan` starts at this column. The last column may fill the terminal's `free_width`. A path is
    never truncated, since a partial path is useless.
    """
    width, is_last = plan[PLAN_WIDTH], len(plan) == PLAN_WORDS
    max_width = max(width, free_width) if is_last else width
    max_width = (
        _UNLIMITED_WIDTH
        if plan[PLAN_CODE] == SOURCE_COLUMN or plan[PLAN_CODE] == PATH_COLUMN
        else max_width
    )
    end, unused_width = _write_truncated_cell(out, end, text, max_width)
    text_width = max_width - unused_width
    return _write_spaces(out, end, 0 if is_last else width - text_width), max(width, text_width)


@kernel
def write_outcome_row(
    parser: ParserState,
    writer: RowWriter,
    index: int,
    outcome: Bytes,
    score: float,
    probability: float,
) -> None:
    """Write the row of the message that `parser` last parsed. `outcome` is its verdict or label."""
    out, end = writer.output, writer.output_length
    style, free_width = writer.style, writer.terminal_width
    for plan_index in range(0, len(writer.column_plan), PLAN_WORDS):
        plan = writer.column_plan[plan_index:]
        column = plan[PLAN_CODE]
        delimiter = writer.delimiters[plan[PLAN_DELIMITER_START] : plan[PLAN_DELIMITER_END]]
        start = append_bytes(out, end, delimiter)
        if column < FIRST_TEXT_COLUMN:
            value, decimals = _get_number_cell(writer, column, index, score, probability)
            end = _write_number(out, start, value, decimals, plan[PLAN_WIDTH])
            free_width -= len(delimiter) + end - start
            continue
        text = _get_text_cell(parser, writer, column, outcome)
        if style == TABLE:
            end, width = _write_aligned_cell(out, start, text, plan, free_width - len(delimiter))
            free_width -= len(delimiter) + width
        elif column == VERDICT_COLUMN and style != JSONL:  # a verdict needs no quoting
            end = append_bytes(out, start, text)
        elif column == LABEL_COLUMN:
            end = _write_label(out, start, text, style)
        else:
            end = _write_cell(out, start, text, style)
    writer.output_length = append_bytes(out, end, writer.terminator)


@kernel
def write_row(
    parser: ParserState, writer: RowWriter, index: int, score: float, verdict: int
) -> None:
    """Call `write_outcome_row` with the name of a spam filter's `verdict`."""
    verdict_name = _VERDICT_NAMES[verdict * _VERDICT_BYTES :]
    write_outcome_row(
        parser,
        writer,
        index,
        verdict_name[: find_byte(verdict_name, 0, 0)],
        score,
        to_probability(score),
    )
