"""Parse a MIME field's value and parameters, with comments, quoting and RFC 2231 sections."""

from fastnb.kernels.abi.constants import MAX_SECTIONS
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text.scan import (
    APOSTROPHE,
    BACKSLASH,
    CLOSE_PAREN,
    CR,
    EQUALS,
    LF,
    OPEN_PAREN,
    PERCENT,
    QUOTE,
    SEMICOLON,
    SPACE,
    STAR,
    ZERO,
    find_byte,
    get_byte,
    is_digit,
    parse_hex_digit,
    peek_lowercase,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.jit import inline, kernel

_NO_SECTION = -1


@kernel
def _skip_comments(field: Bytes, offset: int) -> int:
    """Return `offset` advanced past whitespace and nested (comments)."""
    depth = 0
    while offset < len(field):
        byte = field[offset]
        if not depth and byte > SPACE and byte != OPEN_PAREN:
            break
        depth += (byte == OPEN_PAREN) - (byte == CLOSE_PAREN)
        offset += 1 + (byte == BACKSLASH)
    return min(offset, len(field))


@inline
def _find_token_end(field: Bytes, start: int, terminator: int) -> int:
    i = start
    while i < len(field) and field[i] > SPACE and field[i] != SEMICOLON and field[i] != terminator:
        i += 1
    return i


@kernel
def read_first_token(field: Bytes) -> Bytes:
    """Return the first token of `field`: the media type, the encoding or the disposition."""
    start = _skip_comments(field, 0)
    start += get_byte(field, start) == QUOTE
    token = field[start : _find_token_end(field, start, OPEN_PAREN)]
    return token[: find_byte(token, 0, QUOTE)]


@kernel
def _read_next_parameter(field: Bytes, offset: int) -> tuple[Bytes, Bytes, int]:
    """Return the next name, raw value and end offset. The preceding semicolon is optional."""
    start = _skip_comments(field, offset)
    offset = _find_token_end(field, start, EQUALS)
    name = field[start:offset]
    offset = _skip_comments(field, offset)
    if get_byte(field, offset) != EQUALS:
        return name[:0], name[:0], offset + (get_byte(field, offset) == SEMICOLON)
    start = offset = _skip_comments(field, offset + 1)
    if get_byte(field, offset) != QUOTE:
        offset = _find_token_end(field, offset, OPEN_PAREN)
        return name, field[start:offset], offset
    offset += 1
    while offset < len(field) and field[offset] != QUOTE:
        offset += 1 + (field[offset] == BACKSLASH)
    return name, field[start + 1 : offset], min(offset + 1, len(field))


@kernel
def _append_value(output: Bytes, end: int, value: Bytes, is_extended: bool) -> int:
    offset = 0
    while offset < len(value):
        byte = value[offset]
        # Negative if either byte is not a hexadecimal digit, because -1 has every bit set.
        high_nibble = parse_hex_digit(get_byte(value, offset + 1))
        escaped_byte = high_nibble << 4 | parse_hex_digit(get_byte(value, offset + 2))
        if is_extended and byte == PERCENT and escaped_byte >= 0:
            byte = escaped_byte
            offset += 2
        elif byte == BACKSLASH and offset + 1 < len(value):
            offset += 1
            byte = value[offset]
        output[end] = byte
        end += byte != CR and byte != LF
        offset += 1
    return end


@kernel
def _parse_section_number(suffix: Bytes) -> int:
    """Return n for the `suffix` "*n" or "*n*", and 0 for "*"."""
    number, offset = 0, 1
    while offset < 4 and is_digit(get_byte(suffix, offset)):
        number = 10 * number + suffix[offset] - ZERO
        offset += 1
    return number


@kernel
def get_parameter(parser: ParserState, field: Bytes, packed_name: int) -> Bytes:
    """Return the value of the parameter `packed_name`, decoded into `parser.parameter_buffer`."""
    output, starts, section_count, offset = parser.parameter_buffer, parser.section_offsets, 0, 0
    while offset < len(field):
        start = offset
        name, value, offset = _read_next_parameter(field, offset)
        star = find_byte(name, 0, STAR)
        if not 0 < star <= 8 or peek_lowercase(name, 0, star) != packed_name:
            continue
        if star == len(name):
            if not section_count or starts[0] == _NO_SECTION:
                return output[: _append_value(output, 0, value, False)]
            continue
        # Sections may occur in any order, so record the offset of each.
        section = min(_parse_section_number(name[star:]), MAX_SECTIONS)
        while section_count <= section < MAX_SECTIONS:
            starts[section_count] = _NO_SECTION
            section_count += 1
        if section < section_count and starts[section] == _NO_SECTION:
            starts[section] = start
    end = section = 0
    while section < section_count and starts[section] != _NO_SECTION:
        name, value, _ = _read_next_parameter(field, starts[section])
        is_extended = name[len(name) - 1] == STAR
        if is_extended and section == 0:  # charset'language'value
            text_start = find_byte(value, find_byte(value, 0, APOSTROPHE) + 1, APOSTROPHE) + 1
            value = value[text_start if text_start <= len(value) else 0 :]
        end = _append_value(output, end, value, is_extended)
        section += 1
    return output[:end]
