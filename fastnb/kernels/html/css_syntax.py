"""Lexical analysis of CSS: comments, strings, escapes, brackets, numbers and lengths."""

from fastnb.kernels.html.elements import build_keyword_table, hash_keyword
from fastnb.kernels.html.tokeniser import is_space, match_spaces, skip_html_spaces
from fastnb.kernels.text import scan
from fastnb.kernels.text.hashing import ABSENT, look_up_hash
from fastnb.kernels.text.scan import (
    APOSTROPHE,
    BACKSLASH,
    CLOSE_PAREN,
    CR,
    DASH,
    DOT,
    LF,
    OPEN_PAREN,
    OPEN_SQUARE,
    PERCENT,
    PLUS,
    QUOTE,
    SLASH,
    SPACE,
    STAR,
    UNDERSCORE,
    ZERO,
    append_block_until,
    find_bytes,
    get_byte,
    is_digit,
    is_letter,
    parse_hex_digit,
    peek_lowercase,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import find_lowest_bit, pack_bytes, shift_right, store_word
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel

CLOSE_SQUARE, OPEN_CURLY, CLOSE_CURLY = b"]{}"
# A value that cannot be evaluated, such as var(--x). It never hides text.
UNKNOWN = -1
# In normalised CSS, an escaped ASCII symbol is `ESCAPE`, which never occurs in UTF-8, followed by
# the symbol with `HIGH_BIT` set.
ESCAPE, HIGH_BIT = 0xFF, 0x80
_COMMENT_END, _URL = pack_bytes(b"*/"), pack_bytes(b"url")
_FORM_FEED = 0x0C
_MAX_ESCAPE_DIGITS = 6

FIXED_ONE = 256  # numbers are in fixed point
_MAX_NUMBER = 1e6  # keeps products of numbers within a word
FONT_PIXELS = 16  # a browser's default
SCREEN_PIXELS = 1024  # the width of a desktop mail client's message pane
NO_NUMBER, UNITLESS, PIXELS, EMS, PERCENTAGE = range(5)
_PIXELS_PER_UNIT = {
    b"px": 1, b"pt": 4 / 3, b"pc": 16, b"in": 96, b"cm": 96 / 2.54, b"mm": 96 / 25.4,
    b"q": 96 / 101.6, b"rem": FONT_PIXELS,
    **dict.fromkeys((b"vw", b"vh", b"vmin", b"vmax"), SCREEN_PIXELS / 100),
}  # fmt: skip
_EMS_PER_UNIT = {b"em": 1, b"ex": 0.5, b"ch": 0.5}
_UNIT_BITS = 3
_UNITS = build_keyword_table(
    {
        name: round(size * FIXED_ONE) << _UNIT_BITS | unit
        for unit, sizes in ((PIXELS, _PIXELS_PER_UNIT), (EMS, _EMS_PER_UNIT))
        for name, size in sizes.items()
    }
)


@inline
def _is_name_byte(byte: int) -> bool:
    """Return whether `byte` can be part of an identifier."""
    is_symbol = (byte == DASH) | (byte == UNDERSCORE)
    return is_letter(byte) | is_digit(byte) | is_symbol | (byte >= HIGH_BIT)


@kernel
def find_identifier_end(css: Bytes, offset: int) -> int:
    """Return the end of the identifier that starts at `offset`."""
    while offset < len(css) and _is_name_byte(css[offset]):
        offset += 1
    return offset


@kernel
def _decode_escape(css: Bytes, offset: int) -> tuple[int, int, int]:
    """Decode the escape after a backslash. Return its packed bytes, their count and its end."""
    code_point, end = 0, offset
    while end < offset + _MAX_ESCAPE_DIGITS and parse_hex_digit(get_byte(css, end)) >= 0:
        code_point = code_point * 16 + parse_hex_digit(css[end])
        end += 1
    if end > offset:
        end += is_space(get_byte(css, end))
    else:
        code_point, end = get_byte(css, offset), offset + 1
        if code_point >= HIGH_BIT:
            return code_point, 1, end
    if code_point < HIGH_BIT and not is_letter(code_point) and code_point != DASH:
        return ESCAPE | (code_point | HIGH_BIT) << 8, 2, end
    character, length = scan.encode_utf8(min(code_point, scan.MAX_CODE_POINT))
    return character, length, end


@kernel
def _find_string_end(css: Bytes, offset: int, terminator: int) -> int:
    """Return the offset after a string or an unquoted URL. A newline also terminates a string."""
    while offset < len(css) and css[offset] != terminator:
        if terminator != CLOSE_PAREN and (
            css[offset] == LF or css[offset] == CR or css[offset] == _FORM_FEED
        ):
            break
        offset += 1 + (css[offset] == BACKSLASH)
    return offset + 1


@kernel
def normalise_css(css: Bytes, output: Bytes) -> Bytes:
    """Copy `css` to `output` without comments or escapes. Reduce strings to `"` and empty url()."""
    offset = end = 0
    while offset < len(css) and end < len(output):
        stop_mask = match_byte(css, offset, SLASH) | match_byte(css, offset, BACKSLASH)
        stop_mask |= match_byte(css, offset, QUOTE) | match_range(
            css, offset, APOSTROPHE, OPEN_PAREN
        )
        run_length = append_block_until(output, end, css, offset, stop_mask)
        offset += run_length
        end += run_length
        if run_length == BLOCK or offset == len(css) or end >= len(output):
            continue
        byte, offset = css[offset], offset + 1
        replacement, length = byte, 1
        if byte == BACKSLASH:
            replacement, length, offset = _decode_escape(css, offset)
        elif byte == QUOTE or byte == APOSTROPHE:
            replacement, offset = QUOTE, _find_string_end(css, offset, byte)
        elif byte == SLASH and get_byte(css, offset) == STAR:
            offset = find_bytes(css, offset + 1, _COMMENT_END, 2) + 2
            follows_name = end > 0 and _is_name_byte(output[end - 1])
            separates_names = follows_name and _is_name_byte(get_byte(css, offset))
            replacement, length = SPACE, 1 if separates_names else 0
        elif byte == OPEN_PAREN and end >= 3 and peek_lowercase(output, end - 3, 3) == _URL:
            first_byte = get_byte(css, skip_html_spaces(css, offset))
            if first_byte != QUOTE and first_byte != APOSTROPHE:
                replacement, length = OPEN_PAREN | CLOSE_PAREN << 8, 2
                offset = _find_string_end(css, offset, CLOSE_PAREN)
        store_word(output, end, replacement)
        end += length
    return output[:end]


@kernel
def find_top_level(css: Bytes, offset: int, first: int, second: int) -> int:
    """Return the offset of the next `first` or `second` byte outside brackets, or `len(css)`.

    If `first` is `SPACE`, it matches any whitespace.
    """
    bracket_stack = 0  # expected closing brackets, a byte each; only the innermost eight fit
    while offset < len(css):
        stop_mask = match_byte(css, offset, first) | match_byte(css, offset, second)
        stop_mask |= match_range(css, offset, OPEN_PAREN, CLOSE_PAREN)
        stop_mask |= match_range(css, offset, OPEN_CURLY, CLOSE_CURLY)
        stop_mask |= match_range(css, offset, OPEN_SQUARE, CLOSE_SQUARE)
        if first == SPACE:
            stop_mask |= match_spaces(css, offset)
        offset += find_lowest_bit(stop_mask)
        if not stop_mask or offset >= len(css):
            continue
        byte = SPACE if is_space(css[offset]) else css[offset]
        if not bracket_stack and (byte == first or byte == second):
            return offset
        if byte == OPEN_PAREN:
            bracket_stack = bracket_stack << 8 | CLOSE_PAREN
        elif byte == OPEN_SQUARE:
            bracket_stack = bracket_stack << 8 | CLOSE_SQUARE
        elif byte == OPEN_CURLY:
            bracket_stack = bracket_stack << 8 | CLOSE_CURLY
        elif byte == bracket_stack & 0xFF:
            bracket_stack = shift_right(bracket_stack, 8)
        offset += 1
    return len(css)


@kernel
def trim_spaces(css: Bytes) -> Bytes:
    """Return `css` without leading and trailing whitespace."""
    start, end = skip_html_spaces(css, 0), len(css)
    while end > start and is_space(css[end - 1]):
        end -= 1
    return css[start:end]


@kernel
def split_component(value: Bytes, separator: int) -> tuple[Bytes, Bytes]:
    """Return the first component of `value`, and what follows its spaces and one `separator`."""
    end = find_top_level(value, 0, SPACE, separator)
    offset = skip_html_spaces(value, end)
    if offset < len(value) and value[offset] == separator:
        offset = skip_html_spaces(value, offset + 1)
    return value[:end], value[offset:]


@kernel
def parse_number(value: Bytes) -> tuple[int, int]:
    """Parse all of `value` as a fixed-point number and a unit. No non-zero number rounds to 0."""
    sign = get_byte(value, 0)
    offset = 1 if sign == DASH or sign == PLUS else 0
    number, scale = 0.0, 1.0
    digits_start = offset
    while is_digit(get_byte(value, offset)):
        number = min(number * 10 + value[offset] - ZERO, _MAX_NUMBER)
        offset += 1
    if get_byte(value, offset) == DOT and is_digit(get_byte(value, offset + 1)):
        offset += 1
        while is_digit(get_byte(value, offset)):
            scale /= 10
            number += scale * (value[offset] - ZERO)
            offset += 1
    if offset == digits_start:
        return 0, NO_NUMBER
    unit_size, unit = FIXED_ONE, UNITLESS
    if offset == len(value) - 1 and value[offset] == PERCENT:
        unit = PERCENTAGE
    elif offset < len(value):
        unit_entry = look_up_hash(_UNITS, hash_keyword(value[offset:]))
        if unit_entry == ABSENT:
            return 0, NO_NUMBER
        unit_size, unit = unit_entry >> _UNIT_BITS, unit_entry & (1 << _UNIT_BITS) - 1
    fixed_point = max(int(number * unit_size), 1) if number > 0 else 0
    return -fixed_point if sign == DASH else fixed_point, unit


@kernel
def parse_length(value: Bytes, quirks_mode: int) -> tuple[int, int]:
    """Parse like `parse_number`, but read a unitless number as pixels where browsers do."""
    number, unit = parse_number(value)
    if unit == UNITLESS:
        return number, PIXELS if quirks_mode or not number else NO_NUMBER
    return number, unit


@kernel
def parse_pixels(value: Bytes, quirks_mode: int) -> tuple[int, bool]:
    """Return `value` in whole pixels at the default font size, and whether it is a length."""
    number, unit = parse_length(value, quirks_mode)
    return number * (FONT_PIXELS if unit == EMS else 1) // FIXED_ONE, unit == PIXELS or unit == EMS
