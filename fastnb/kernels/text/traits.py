"""Add the traits of a plain text as tokens: byte counts, prefix and suffix shapes, and first words.

A short text has few words, and no header that identifies its source. Traits supply extra evidence
that is independent of the language.
"""

from fastnb.kernels.abi.constants import BODY, TAG_MASK, TRACE_END, TRAIT
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text.hashing import hash_16_bytes, hash_bytes
from fastnb.kernels.text.scan import (
    LOWER_A,
    LOWER_Z,
    NINE,
    SPACE,
    UPPER_A,
    UPPER_Z,
    ZERO,
    append_bytes,
    find_byte,
    peek_bytes,
    strip_whitespace,
)
from fastnb.kernels.text.words import append_trace
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import (
    count_bits,
    count_leading_zeros,
    make_mask,
    pack_bytes,
    store_word,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

_SIZE_TRAITS = ("bytes", "digits", "capitals", "lower", "non-ascii", "spaces", "marks")
_TRAIT_KINDS = (*_SIZE_TRAITS, "starts", "ends", "opens")
(
    _BYTES,
    _DIGITS,
    _UPPERCASE,
    _LOWERCASE,
    _NON_ASCII,
    _SPACES,
    _PUNCTUATION,
    _PREFIX_SHAPE,
    _SUFFIX_SHAPE,
    _FIRST_WORDS,
) = range(10)
_NAME_BYTES = 16
_TRAIT_NAMES = make_constant(
    Bytes, b"".join(f"#{kind}=".encode().ljust(_NAME_BYTES) for kind in _TRAIT_KINDS)
)
MAX_TRAITS = len(_TRAIT_KINDS) + 1  # `_FIRST_WORDS` occurs twice: for one word and for two
TRAITS_AFTER_FIRST_WORDS = len(_TRAIT_KINDS) - 1
_SHAPE_CHARACTERS = 6
_MIN_CONTINUATION_BYTE, _MIN_LEAD_BYTE = 0x80, 0xC0  # in UTF-8
# The UTF-8 prefixes of punctuation, symbols and emoji: U+2000 to U+303F, and U+F000 upwards.
_SYMBOL_LEAD, _CJK_SYMBOL_PREFIX, _FULL_WIDTH_LEAD = 0xE2, pack_bytes(b"\xe3\x80"), 0xEF
_SHAPE_RANGES = {
    "a": (LOWER_A, LOWER_Z),
    "A": (UPPER_A, UPPER_Z),
    "9": (ZERO, NINE),
    " ": (0, SPACE),
}
_SHAPE_RANGES["x"] = (_MIN_CONTINUATION_BYTE, 0xFF)
_SHAPE_BY_BYTE = {
    byte: ord(symbol)
    for symbol, (low, high) in _SHAPE_RANGES.items()
    for byte in range(low, high + 1)
}
_SHAPE_TABLE = make_constant(Bytes, (_SHAPE_BY_BYTE.get(byte, byte) for byte in range(256)))


@kernel
def _trace_trait(parser: ParserState, kind: int, value: Bytes) -> None:
    end = append_bytes(
        parser.field_buffer, 0, strip_whitespace(_TRAIT_NAMES[kind * _NAME_BYTES :][:_NAME_BYTES])
    )
    append_trace(
        parser, parser.field_buffer[: append_bytes(parser.field_buffer, end, value)], TRACE_END
    )


@inline
def _add_trait_key(parser: ParserState, token_hash: int) -> None:
    parser.keys[parser.key_count] = token_hash & ~TAG_MASK | TRAIT
    parser.key_count += 1


@kernel
def _trace_size(parser: ParserState, kind: int, size: int) -> None:
    digits, start = parser.name_buffer, BLOCK // 2
    while size or start == BLOCK // 2:
        start -= 1
        digits[start], size = ZERO + size % 10, size // 10
    _trace_trait(parser, kind, digits[start : BLOCK // 2])


@inline
def _add_size(parser: ParserState, kind: int, size: int) -> None:
    """Add `size` rounded down to its two highest bits, which gives two buckets per doubling."""
    size &= ~make_mask(max(62 - count_leading_zeros(size), 0))
    _add_trait_key(parser, hash_16_bytes(size, 0, kind))
    if parser.is_tracing:
        _trace_size(parser, kind, size)


@inline
def _add_sizes(parser: ParserState, text: Bytes) -> None:
    digit_count = upper_count = lower_count = non_ascii_count = space_count = 0
    for offset in range(0, len(text), BLOCK):
        valid_mask = make_mask(len(text) - offset)
        digit_count += count_bits(match_range(text, offset, ZERO, NINE) & valid_mask)
        upper_count += count_bits(match_range(text, offset, UPPER_A, UPPER_Z) & valid_mask)
        lower_count += count_bits(match_range(text, offset, LOWER_A, LOWER_Z) & valid_mask)
        non_ascii_count += count_bits(match_range(text, offset, 0x80, 0xFF) & valid_mask)
        space_count += count_bits(match_range(text, offset, 0, SPACE) & valid_mask)
    _add_size(parser, _BYTES, len(text))
    _add_size(parser, _DIGITS, digit_count)
    _add_size(parser, _UPPERCASE, upper_count)
    _add_size(parser, _LOWERCASE, lower_count)
    _add_size(parser, _NON_ASCII, non_ascii_count)
    _add_size(parser, _SPACES, space_count)
    other_count = (
        len(text) - digit_count - upper_count - lower_count - non_ascii_count - space_count
    )
    _add_size(parser, _PUNCTUATION, other_count)


@inline
def _is_continuation_byte(byte: int) -> bool:
    return _MIN_CONTINUATION_BYTE <= byte < _MIN_LEAD_BYTE


@kernel
def _add_shape(parser: ParserState, kind: int, text: Bytes) -> None:
    """Add the shape of the first `_SHAPE_CHARACTERS` characters of `text`.

    Letters become "A", "a" or "x", digits become "9", and runs are truncated to two characters.
    """
    shape, end, offset, previous_character, repeat_count = parser.name_buffer, 0, 0, -1, 0
    for _ in range(_SHAPE_CHARACTERS):
        if offset >= len(text):
            break
        byte, start = text[offset], offset
        offset += 1
        while offset < min(len(text), start + 4) and _is_continuation_byte(text[offset]):
            offset += 1
        is_symbol = byte >= _SYMBOL_LEAD and (
            byte == _SYMBOL_LEAD
            or byte >= _FULL_WIDTH_LEAD
            or peek_bytes(text, start, 2) == _CJK_SYMBOL_PREFIX
        )
        character = peek_bytes(text, start, offset - start) if is_symbol else _SHAPE_TABLE[byte]
        repeat_count = repeat_count + 1 if character == previous_character else 0
        previous_character = character
        store_word(shape, end, character)
        end += (offset - start if is_symbol else 1) * (repeat_count < 2)
    _add_trait_key(parser, hash_bytes(shape[:end], kind))
    if parser.is_tracing:
        _trace_trait(parser, kind, shape[:end])


@inline
def _get_last_characters(text: Bytes) -> Bytes:
    start, count = len(text), 0
    while start and count < _SHAPE_CHARACTERS and len(text) - start < 4 * _SHAPE_CHARACTERS:
        start -= 1
        count += not _is_continuation_byte(text[start])
    return text[start:]


@inline
def _add_first_words(parser: ParserState, word_count: int) -> None:
    """Add the first one or two words, which are at the start of `parser.keys` and the trace."""
    keys = parser.keys
    _add_trait_key(parser, hash_16_bytes(keys[0], keys[1] if word_count == 2 else 0, _FIRST_WORDS))
    if parser.is_tracing:
        first_end = find_byte(parser.trace, 0, TRACE_END)
        end = find_byte(parser.trace, first_end + 1, TRACE_END) if word_count == 2 else first_end
        append_bytes(parser.parameter_buffer, 0, parser.trace[:end])
        parser.parameter_buffer[first_end] = SPACE
        _trace_trait(parser, _FIRST_WORDS, parser.parameter_buffer[:end])


@kernel
def add_traits(parser: ParserState, text: Bytes, text_key_count: int) -> None:
    """Add the traits of `text`, which produced `parser.keys[:text_key_count]`, if it has keys."""
    if not text_key_count:
        return
    has_two_words = text_key_count > 1 and parser.keys[1] & TAG_MASK == BODY
    _add_first_words(parser, 1)
    if has_two_words:
        _add_first_words(parser, 2)
    text = strip_whitespace(text)
    _add_sizes(parser, text)
    _add_shape(parser, _PREFIX_SHAPE, text)
    _add_shape(parser, _SUFFIX_SHAPE, _get_last_characters(text))
