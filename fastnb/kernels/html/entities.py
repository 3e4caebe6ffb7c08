"""Decode HTML character references, as browsers do."""

import html.entities

from fastnb.kernels.text import scan
from fastnb.kernels.text.hashing import ABSENT, build_lookup_table, look_up_name
from fastnb.kernels.text.scan import (
    AMPERSAND,
    CASE_BIT,
    EQUALS,
    HASH,
    LOWER_A,
    LOWER_Z,
    NINE,
    SEMICOLON,
    UPPER_A,
    UPPER_Z,
    ZERO,
    append_block_until,
    get_byte,
    is_digit,
    is_letter,
    parse_hex_digit,
)
from fastnb.runtime.buffers import Bytes, Int32s
from fastnb.runtime.lang.bits import find_lowest_bit, make_mask, pack_bytes, store_word
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

# Names include their semicolon, except for the legacy names that browsers accept without one.
_TEXT_BY_NAME = {name.encode(): text.encode() for name, text in html.entities.html5.items()}
# A value is an entity's packed UTF-8 bytes, with their count in the top byte.
_LENGTH_SHIFT = 56
_ENTITIES = build_lookup_table(
    {name: pack_bytes(text) | len(text) << _LENGTH_SHIFT for name, text in _TEXT_BY_NAME.items()}
)
_MAX_NAME_BYTES = max(map(len, _TEXT_BY_NAME))
_MAX_LEGACY_NAME_BYTES = max(len(name) for name in _TEXT_BY_NAME if not name.endswith(b";"))
# Browsers interpret references to 0x80-0x9F as Windows-1252.
_CP1252_CODE_POINTS = make_constant(
    Int32s, map(ord, bytes(range(128, 160)).decode("cp1252", "replace"))
)
_LOWER_X = ord("x")


@kernel
def _decode_numeric_reference(text: Bytes, start: int) -> tuple[int, int, int]:
    base = 16 if get_byte(text, start + 1) | CASE_BIT == _LOWER_X else 10
    digits_start = offset = start + 1 + (base == 16)
    code_point = 0
    while 0 <= parse_hex_digit(get_byte(text, offset)) < base:
        # Saturate just above the valid range, so that a long digit string cannot overflow.
        code_point = min(code_point * base + parse_hex_digit(text[offset]), scan.MAX_CODE_POINT + 1)
        offset += 1
    if offset == digits_start:
        return AMPERSAND, 1, start
    if 0x80 <= code_point < 0xA0:  # the C1 controls
        code_point = _CP1252_CODE_POINTS[code_point - 0x80]
    elif (
        code_point == 0
        or code_point > scan.MAX_CODE_POINT
        or scan.FIRST_SURROGATE <= code_point <= scan.LAST_SURROGATE
    ):
        code_point = scan.REPLACEMENT_CHARACTER
    character, length = scan.encode_utf8(code_point)
    return character, length, offset + (get_byte(text, offset) == SEMICOLON)


@inline
def _find_entity_name_end(text: Bytes, start: int) -> int:
    letter_mask = match_range(text, start, LOWER_A, LOWER_Z)
    letter_mask |= match_range(text, start, UPPER_A, UPPER_Z)
    length = find_lowest_bit(~(letter_mask | match_range(text, start, ZERO, NINE)))
    return min(start + min(length, _MAX_NAME_BYTES), len(text))


@kernel
def decode_entity(text: Bytes, start: int) -> tuple[int, int, int]:
    """Decode the reference after "&". Return packed UTF-8, its length and the reference's end."""
    if get_byte(text, start) == HASH:
        return _decode_numeric_reference(text, start)
    end = _find_entity_name_end(text, start)
    end += get_byte(text, end) == SEMICOLON
    # Use the longest match. Legacy names need no semicolon: "&notit;" is "¬it;".
    while end > start + 1:
        value = look_up_name(_ENTITIES, text[start:end])
        if value != ABSENT:
            return value & make_mask(_LENGTH_SHIFT), value >> _LENGTH_SHIFT, end
        end = min(end - 1, start + _MAX_LEGACY_NAME_BYTES)
    return AMPERSAND, 1, start


@kernel
def decode_entities(value: Bytes, output: Bytes) -> Bytes:
    """Decode the references in the attribute `value` into `output`, truncating it to fit."""
    offset = end = 0
    while offset < len(value) and end < len(output):
        run_length = append_block_until(
            output, end, value, offset, match_byte(value, offset, AMPERSAND)
        )
        offset += run_length
        end += run_length
        if run_length == BLOCK or offset == len(value):
            continue
        # Fast path: most ampersands separate the parameters of a URL's query.
        if get_byte(value, _find_entity_name_end(value, offset + 1)) == EQUALS:
            offset, end = offset + 1, end + 1
            continue
        character, length, reference_end = decode_entity(value, offset + 1)
        next_byte = get_byte(value, reference_end)
        lacks_semicolon = (
            value[reference_end - 1] != SEMICOLON and get_byte(value, offset + 1) != HASH
        )
        if lacks_semicolon and (next_byte == EQUALS or is_letter(next_byte) or is_digit(next_byte)):
            # A query parameter, as in "?a=1&copy=2".
            character, length, reference_end = AMPERSAND, 1, offset + 1
        store_word(output, end, character)
        offset, end = reference_end, end + length
    return output[:end]
