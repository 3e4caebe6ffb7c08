"""Search, compare and copy bytes a block at a time, and decode and encode UTF-8.

A failed search returns `len(text)`. Short byte strings and UTF-8 characters are packed into a
little-endian 64-bit word, so the first byte is the rightmost in a mask.
"""

from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    count_bits,
    count_leading_zeros,
    find_lowest_bit,
    load_word,
    make_mask,
)
from fastnb.runtime.lang.byte_vectors import (
    BLOCK,
    compress_block,
    copy_block,
    has_byte_compress,
    match_byte,
)
from fastnb.runtime.lang.jit import inline, kernel

TAB, LF, CR, SPACE = b"\t\n\r "
BANG, QUOTE, HASH, DOLLAR, PERCENT, AMPERSAND, APOSTROPHE = b"!\"#$%&'"
OPEN_PAREN, CLOSE_PAREN, STAR, PLUS, COMMA, DASH, DOT, SLASH = b"()*+,-./"
COLON, SEMICOLON, LESS, EQUALS, GREATER, QUESTION, AT_SIGN = b":;<=>?@"
OPEN_SQUARE, BACKSLASH, CLOSE_SQUARE, UNDERSCORE, OPEN_BRACE, CLOSE_BRACE = b"[\\]_{}"
ZERO, NINE, UPPER_A, UPPER_Z, LOWER_A, LOWER_Z = b"09AZaz"
CASE_BIT = 0x20  # setting it converts an ASCII letter to lowercase
_CASE_BITS = 0x2020202020202020  # `CASE_BIT` in each byte of a word

INVALID_CODE_POINT = -1
REPLACEMENT_CHARACTER = 0xFFFD
MAX_CODE_POINT = 0x10FFFF
FIRST_SURROGATE, LAST_SURROGATE = 0xD800, 0xDFFF  # reserved for UTF-16, and invalid in UTF-8
# For each sequence length: a mask of its prefix bits, and their required value. A lead byte is
# 110xxxxx, 1110xxxx or 11110xxx, and a continuation byte is 10xxxxxx (RFC 3629).
_UTF8_MASK_2, _UTF8_PREFIX_2 = 0xC0E0, 0x80C0
_UTF8_MASK_3, _UTF8_PREFIX_3 = 0xC0C0F0, 0x8080E0
_UTF8_MASK_4, _UTF8_PREFIX_4 = 0xC0C0C0F8, 0x808080F0


@inline
def get_byte(text: Bytes, offset: int) -> int:
    """Return `text[offset]`, or 0 if `offset` is past the end."""
    return int(text[offset]) if offset < len(text) else 0


@inline
def is_digit(byte: int) -> bool:
    """Return whether `byte` is an ASCII digit."""
    return ZERO <= byte <= NINE


@inline
def is_letter(byte: int) -> bool:
    """Return whether `byte` is an ASCII letter of either case."""
    return LOWER_A <= byte | CASE_BIT <= LOWER_Z


@inline
def is_blank(byte: int) -> bool:
    """Return whether `byte` is a space or a tab."""
    return (byte == SPACE) | (byte == TAB)


@inline
def parse_hex_digit(byte: int) -> int:
    """Return the value of the hexadecimal digit `byte`, or -1."""
    if is_digit(byte):
        return byte - ZERO
    letter_index = (byte | CASE_BIT) - LOWER_A
    return letter_index + 10 if 0 <= letter_index < 6 else -1


@inline
def peek_bytes(text: Bytes, offset: int, length: int) -> int:
    """Return `length` bytes at `offset`, at most 8, as a word, with zeros past the end."""
    return load_word(text, offset) & make_mask(8 * min(length, len(text) - offset))


@inline
def peek_lowercase(text: Bytes, offset: int, length: int) -> int:
    """Return `peek_bytes` with `CASE_BIT` set, to compare letters, digits, "-" and ":"."""
    return (load_word(text, offset) | _CASE_BITS) & make_mask(8 * min(length, len(text) - offset))


@inline
def find_byte(text: Bytes, offset: int, byte: int) -> int:
    """Return the offset of the first `byte` at or after `offset`, or `len(text)`."""
    while offset < len(text):
        matches = match_byte(text, offset, byte)
        if matches:
            return min(offset + find_lowest_bit(matches), len(text))
        offset += BLOCK
    return len(text)


@inline
def find_bytes(text: Bytes, offset: int, pattern: int, length: int) -> int:
    """Return the next offset of the `length` bytes packed in `pattern`, or `len(text)`."""
    while offset < len(text):
        # Blocks loaded one byte apart align each byte with its successors.
        matches = -1
        for i in range(length):
            matches &= match_byte(text, offset + i, pattern >> 8 * i)
        if matches:
            offset += find_lowest_bit(matches)
            return offset if offset + length <= len(text) else len(text)
        offset += BLOCK
    return len(text)


@kernel
def find_last_byte(text: Bytes, byte: int) -> int:
    """Return the offset of the last `byte`. Unlike the other searches, return -1 on failure."""
    for offset in range((len(text) - 1) // BLOCK * BLOCK, -1, -BLOCK):
        matches = match_byte(text, offset, byte) & make_mask(len(text) - offset)
        if matches:
            return offset + BLOCK - 1 - count_leading_zeros(matches)
    return -1


@inline
def find_next_line(text: Bytes, offset: int) -> int:
    """Return the offset after the next LF, or `len(text)`."""
    return min(find_byte(text, offset, LF) + 1, len(text))


@inline
def get_newline_length(text: Bytes, offset: int) -> int:
    """Return 1 for an LF at `offset`, 2 for a CRLF, and 0 otherwise."""
    length = 1 + (get_byte(text, offset) == CR)
    return length if get_byte(text, offset + length - 1) == LF else 0


@inline
def skip_whitespace(text: Bytes, offset: int) -> int:
    """Return `offset` advanced past spaces and C0 control bytes, which include newlines."""
    while offset < len(text) and text[offset] <= SPACE:
        offset += 1
    return offset


@kernel
def strip_whitespace(text: Bytes) -> Bytes:
    """Return a slice of `text` without leading and trailing spaces and C0 control bytes."""
    start, end = skip_whitespace(text, 0), len(text)
    while end > start and text[end - 1] <= SPACE:
        end -= 1
    return text[start:end]


@kernel
def has_prefix(text: Bytes, prefix: Bytes) -> bool:
    """Return whether `text` starts with `prefix`, case-sensitively."""
    if len(text) < len(prefix):
        return False
    i = 0
    while i < len(prefix) and peek_bytes(text, i, len(prefix) - i) == peek_bytes(prefix, i, 8):
        i += 8
    return i >= len(prefix)


@inline
def append_bytes(target: Bytes, target_offset: int, source: Bytes) -> int:
    """Copy `source` to `target` and return the end offset. May write up to a block beyond it."""
    offset = 0
    while offset < len(source):
        copy_block(target, target_offset + offset, source, offset)
        offset += BLOCK
    return target_offset + len(source)


@inline
def append_block_except(
    target: Bytes, target_offset: int, source: Bytes, offset: int, drop_mask: int
) -> int:
    """Copy the block at `offset` without the bytes in `drop_mask`. Return the end in `target`."""
    length = min(len(source) - offset, BLOCK)
    drop_mask &= make_mask(length)
    end = target_offset + length - count_bits(drop_mask)
    if has_byte_compress():
        compress_block(target, target_offset, source, offset, ~drop_mask)
        return end
    copy_block(target, target_offset, source, offset)
    while drop_mask:
        bit, drop_mask = find_lowest_bit(drop_mask), clear_lowest_bit(drop_mask)
        copy_block(target, target_offset + bit, source, offset + bit + 1)
        target_offset -= 1
    return end


@inline
def append_block_until(
    target: Bytes, target_offset: int, source: Bytes, offset: int, stop_mask: int
) -> int:
    """Copy the block at `offset`. Return the number of bytes before the first in `stop_mask`."""
    copy_block(target, target_offset, source, offset)
    return min(find_lowest_bit(stop_mask), len(source) - offset)


@inline
def decode_utf8(text: Bytes, offset: int) -> tuple[int, int]:
    """Return the code point at `offset` and its length in bytes, or `(INVALID_CODE_POINT, 1)`."""
    word = peek_bytes(text, offset, 4)
    if not word & 0x80:
        return word & 0x7F, 1
    second_bits, third_bits = word >> 8 & 0x3F, word >> 16 & 0x3F
    # Each lower bound rejects overlong encodings.
    if word & _UTF8_MASK_2 == _UTF8_PREFIX_2:
        code_point = (word & 0x1F) << 6 | second_bits
        if code_point >= 0x80:
            return code_point, 2
    elif word & _UTF8_MASK_3 == _UTF8_PREFIX_3:
        code_point = (word & 0x0F) << 12 | second_bits << 6 | third_bits
        # The 2,048 surrogates differ only in their lowest 11 bits.
        if code_point >= 0x800 and code_point >> 11 != FIRST_SURROGATE >> 11:
            return code_point, 3
    elif word & _UTF8_MASK_4 == _UTF8_PREFIX_4:
        code_point = (word & 7) << 18 | second_bits << 12 | third_bits << 6 | word >> 24 & 0x3F
        if 0x10000 <= code_point <= MAX_CODE_POINT:
            return code_point, 4
    return INVALID_CODE_POINT, 1


@inline
def encode_utf8(code: int) -> tuple[int, int]:
    """Return the packed UTF-8 bytes of the code point `code`, and their count."""
    if code < 0x80:
        return code, 1
    low, middle = code & 0x3F, code >> 6 & 0x3F
    if code < 0x800:
        return _UTF8_PREFIX_2 | code >> 6 | low << 8, 2
    if code < 0x10000:
        return _UTF8_PREFIX_3 | code >> 12 | middle << 8 | low << 16, 3
    return _UTF8_PREFIX_4 | code >> 18 | (code >> 12 & 0x3F) << 8 | middle << 16 | low << 24, 4
