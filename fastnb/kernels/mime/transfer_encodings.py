"""Decode base64, quoted-printable and format=flowed. The output is never longer than the input."""

from fastnb.kernels.text.scan import (
    EQUALS,
    GREATER,
    LF,
    SPACE,
    append_bytes,
    find_byte,
    find_next_line,
    get_byte,
    get_newline_length,
    is_blank,
    skip_whitespace,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes, Ints, Shorts
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    find_lowest_bit,
    load_word,
    make_mask,
    pack_bytes,
    store_word,
    swap_bytes,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, copy_block, match_byte
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
# -1 for a byte outside the alphabet, so that one invalid byte makes its whole group negative.
_SEXTETS = make_constant(Ints, (_BASE64_ALPHABET.find(byte) for byte in range(256)))
_HEX_DIGITS = make_constant(
    Shorts, (b"0123456789ABCDEF".find(bytes([byte]).upper()) for byte in range(256))
)
_SIGNATURE_LINE = pack_bytes(b"-- ")  # ends with a space, but is not a flowed line (RFC 3676)


@inline
def _decode_group(text: Bytes, offset: int) -> int:
    """Decode four characters to 24 bits. The result is negative if any character is invalid."""
    high_bits = _SEXTETS[text[offset]] << 18 | _SEXTETS[text[offset + 1]] << 12
    return int(high_bits | _SEXTETS[text[offset + 2]] << 6 | _SEXTETS[text[offset + 3]])


@kernel
def _is_base64_line(text: Bytes, offset: int) -> bool:
    line = strip_whitespace(text[offset : find_byte(text, offset, LF)])
    offset = 0
    while offset < len(line) and (_SEXTETS[line[offset]] >= 0 or line[offset] == EQUALS):
        offset += 1
    return offset == len(line)


@kernel
def decode_base64(text: Bytes, output: Bytes) -> int:
    """Decode `text` into `output`, and return the length.

    Bytes outside the alphabet are ignored (RFC 2045), and padding is optional.
    """
    offset = end = bits = bit_count = checked_offset = 0
    while offset < len(text):
        # The fast path decodes groups of four. Near newlines and invalid bytes, characters are
        # decoded singly, and the lowest `bit_count` bits of `bits` are an incomplete byte.
        while not bit_count and offset + 4 <= len(text):
            group = _decode_group(text, offset)
            if group < 0:
                break
            # Shift the 24 bits to the top, so that the byte swap puts their highest byte first.
            store_word(output, end, swap_bytes(group << 40))
            offset += 4
            end += 3
        byte = get_byte(text, offset)
        offset += 1
        if _SEXTETS[byte] >= 0:
            bits = (bits & 0xFF) << 6 | _SEXTETS[byte]
            bit_count += 6
            if bit_count >= 8:
                bit_count -= 8
                output[end] = bits >> bit_count
                end += 1
        elif byte == EQUALS:
            bit_count = 0
            # Padding is followed by more base64, or by a plain-text footer from a mailing list.
            if offset > checked_offset and get_newline_length(text, offset):
                checked_offset = skip_whitespace(text, offset)
                if not _is_base64_line(text, checked_offset):
                    return append_bytes(output, end, text[offset:])
    return end


@inline
def _decode_escape(text: Bytes, offset: int, output: Bytes, end: int) -> tuple[int, int]:
    """Decode the bytes after an "=" that is at `output[end]`. Return the new `offset` and `end`."""
    if get_byte(text, offset) == LF:
        return offset + 1, end
    # Negative if either byte is not a hexadecimal digit, because -1 has every bit set.
    value = _HEX_DIGITS[get_byte(text, offset)] << 4 | _HEX_DIGITS[get_byte(text, offset + 1)]
    if value >= 0:
        output[end] = value
        return offset + 2, end + 1
    padding_end = offset
    while is_blank(get_byte(text, padding_end)):
        padding_end += 1
    if padding_end == len(text) or get_newline_length(text, padding_end):
        return padding_end + get_newline_length(text, padding_end), end
    return offset, end + 1


@kernel
def decode_quoted_printable(text: Bytes, output: Bytes) -> int:
    """Decode `text` into `output`, and return the length.

    An "=" that starts neither an escape nor a soft line break is copied.
    """
    offset = end = 0
    # Blocks have fixed offsets, so finding an "=" does not depend on decoding the previous one.
    for block_start in range(0, len(text), BLOCK):
        escapes = match_byte(text, block_start, EQUALS) & make_mask(len(text) - block_start)
        while escapes:
            escape_start, escapes = (
                block_start + find_lowest_bit(escapes),
                clear_lowest_bit(escapes),
            )
            copy_block(output, end, text, offset)
            offset, end = _decode_escape(
                text, escape_start + 1, output, end + escape_start - offset
            )
        copy_block(output, end, text, offset)
        literal_length = max(min(block_start + BLOCK, len(text)) - offset, 0)
        offset, end = offset + literal_length, end + literal_length
    return end


@kernel
def join_flowed_lines(text: Bytes, output: Bytes) -> int:
    """Join format=flowed lines with delsp=yes (RFC 3676) into `output`. Return the length."""
    offset = end = 0
    is_flowed = False
    while offset < len(text):
        line = text[offset : find_next_line(text, offset)]
        offset += len(line)
        start = 0
        while is_flowed and get_byte(line, start) == GREATER:
            start += 1
        start += is_flowed and get_byte(line, start) == SPACE
        stop = len(line)
        while stop > start and get_newline_length(line, stop - 1) == len(line) - stop + 1:
            stop -= 1
        is_signature = stop == 3 and load_word(line, 0) & make_mask(24) == _SIGNATURE_LINE
        is_flowed = stop > start and line[stop - 1] == SPACE and not is_signature
        end = append_bytes(output, end, line[start : stop - 1 if is_flowed else len(line)])
    return end
