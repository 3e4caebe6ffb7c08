"""Split UTF-8 text into words, and append their keys to `parser.keys`.

The first pass classifies folded text a block at a time, and lists the start and end of each word.
The second hashes eight words at a time, with no data-dependent branch for an ordinary word.
"""

from fastnb.kernels.abi.constants import (
    BODY,
    MARKUP,
    PAIR_BIT,
    SUBJECT,
    TAG_MASK,
    TRACE_END,
    TRACE_FIELD,
)
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text.folding import fold_text
from fastnb.kernels.text.hashing import HASH_STEP, hash_16_bytes, hash_bytes, lowercase_name
from fastnb.kernels.text.scan import (
    BANG,
    DOLLAR,
    LOWER_A,
    LOWER_Z,
    NINE,
    PERCENT,
    QUESTION,
    UPPER_A,
    UPPER_Z,
    ZERO,
)
from fastnb.runtime.buffers import Bytes, Int32s
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    count_bits,
    find_lowest_bit,
    make_mask,
    pack_bytes,
    shift_right,
    store_word,
)
from fastnb.runtime.lang.byte_vectors import (
    BLOCK,
    has_byte_compress,
    match_byte,
    match_range,
    store_32_positions,
)
from fastnb.runtime.lang.int_vectors import (
    append_lanes,
    blend_lanes,
    fill_lanes,
    interleave_lanes,
    load_lanes,
    load_word_pairs,
    shift_lanes,
    store_lanes,
    widen_lanes,
)
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.vectors import LANES, Lanes

_MAX_WORD_BYTES = 64
# Numbers and random identifiers are replaced by their shape: "#n7" is seven digits, "#x12" is
# twelve letters and digits, and "#long" is anything too long for a word. These are the minimum
# lengths for replacement, in prose and in header fields.
_MIN_TEXT_NUMBER_BYTES = 5
_MIN_TEXT_ID_BYTES = 10
_MIN_FIELD_ID_BYTES = 4
_NUMBER_SHAPE = pack_bytes(b"#n")
_MIXED_SHAPE = pack_bytes(b"#x")
_LONG_SHAPE = pack_bytes(b"#long")
_ASCII_TEN = pack_bytes(b"10")  # adding n << 8 gives the digits of 10 + n
# Any rotation distinguishes "a b" from "b a", and "a a" from zero. Stored keys depend on the value.
_PAIR_ROTATION = 23
_ALL_LANES = 0xFF  # a lane mask has one bit for each of the eight words in a group
_ESCAPED_NUL = pack_bytes(rb"\x00")
_BIT_5, _BIT_6 = pack_bytes(b"\x20" * 8), pack_bytes(b"\x40" * 8)
# The lead bytes of Han, kana and Hangul, whose words are already character bigrams.
_MIN_BIGRAM_LEAD, _MAX_BIGRAM_LEAD = 0xE3, 0xED


@inline
def _append_bit_positions(output: Int32s, count: int, bits: int, base: int) -> int:
    """Append `base` plus the position of each set bit, and return the new `count`.

    Positions are written in fixed-size batches, so that the branches are predictable.
    """
    end = count + count_bits(bits)
    if has_byte_compress() and end - count <= 32:
        store_32_positions(output, count, bits, base)
        return end
    while True:
        for i in range(8):
            output[count + i] = base + find_lowest_bit(bits)
            bits = clear_lowest_bit(bits)
        count += 8
        if count >= end:
            return end


@inline
def _find_words(text: Bytes, starts: Int32s, ends: Int32s, is_prose: bool) -> int:
    """Write the bounds of each run of letters and digits, and return the word count.

    If `is_prose`, each of the symbols ! $ % ? is also a word.
    """
    start_count = end_count = letter_carry = symbol_carry = offset = 0
    while offset <= len(text) and start_count < len(starts) - 2 * BLOCK:
        valid_mask = make_mask(len(text) - offset)
        letters = match_range(text, offset, LOWER_A, LOWER_Z) | match_range(
            text, offset, ZERO, NINE
        )
        letters |= match_range(text, offset, UPPER_A, UPPER_Z) | match_range(
            text, offset, 0x80, 0xFF
        )
        letters &= valid_mask
        symbols = match_range(text, offset, DOLLAR, PERCENT) | match_byte(text, offset, BANG)
        symbols = (symbols | match_byte(text, offset, QUESTION)) & valid_mask * is_prose
        # Bit n represents byte n, so a left shift by one tests the previous byte. A word starts at
        # a letter after a non-letter, and ends at a non-letter after a letter. The top bits carry
        # into the next block.
        after_letter = letters << 1 | letter_carry
        start_count = _append_bit_positions(
            starts, start_count, letters & ~after_letter | symbols, offset
        )
        end_count = _append_bit_positions(
            ends, end_count, after_letter & ~letters | symbols << 1 | symbol_carry, offset
        )
        letter_carry, symbol_carry = shift_right(letters, 63), shift_right(symbols, 63)
        offset += BLOCK
    # The last group always loads eight words, so pad `starts` with valid offsets.
    for index in range(start_count, start_count + LANES):
        starts[index] = 0
    return end_count


@inline
def _compute_shapes(low: Lanes, high: Lanes, lengths: Lanes, is_prose: bool) -> Lanes:
    """Return the shape that replaces each word, or 0. `low` and `high` hold its first 16 bytes."""
    # A digit is 001xxxxx. The shifts align bits 6 and 7 of each byte with its bit 5, which stays
    # set only if both are clear. Symbols match too, but are too short to be replaced.
    digits = (low & ~(low >> 1 | low >> 2) | high & ~(high >> 1 | high >> 2)) & _BIT_5
    # Bit 6 is set in every ASCII letter and in the lead byte of every non-ASCII character.
    number_mask = (low | high) & _BIT_6 == 0
    min_number_bytes = _MIN_TEXT_NUMBER_BYTES if is_prose else _MIN_FIELD_ID_BYTES
    min_id_bytes = _MIN_TEXT_ID_BYTES if is_prose else _MIN_FIELD_ID_BYTES
    shape_mask = (digits != 0) & (
        lengths >= blend_lanes(number_mask, min_number_bytes, min_id_bytes)
    )
    # The length in ASCII digits, which follows the two bytes of "#n" or "#x".
    length_text = blend_lanes(lengths < 10, lengths + ZERO, (lengths - 10 << 8) + _ASCII_TEN)
    return blend_lanes(
        shape_mask, blend_lanes(number_mask, _NUMBER_SHAPE, _MIXED_SHAPE) | length_text << 16, 0
    )


@inline
def _spread_bits(byte: int) -> int:
    """Move bit n of `byte` to bit 2n, as in a Morton code: abcdefgh becomes 0a0b0c0d0e0f0g0h.

    Each step splits every group of bits and shifts its upper half left: by 4, by 2, then by 1.
    """
    byte = (byte | byte << 4) & 0x0F0F
    byte = (byte | byte << 2) & 0x3333
    return (byte | byte << 1) & 0x5555


@kernel
def append_trace(parser: ParserState, text: Bytes, terminator: int) -> None:
    """Append `text`, a token or a field name, and then `terminator` to `parser.trace`.

    Terminator bytes inside `text` are escaped, because a file name may contain any byte.
    """
    end = parser.trace_length
    for offset in range(len(text)):
        if text[offset] > TRACE_FIELD:
            parser.trace[end] = text[offset]
            end += 1
        else:
            store_word(parser.trace, end, _ESCAPED_NUL + (text[offset] << 24))
            end += 4
    parser.trace[end] = terminator
    parser.trace_length = end + 1


@kernel
def _finish_words(
    parser: ParserState, text: Bytes, group_start: int, lane_mask: int, seed: int
) -> None:
    """Run the scalar path for each word in `lane_mask`: rehash it if it is long, and trace it."""
    hashes, shapes = parser.lane_buffer, parser.lane_buffer[LANES:]
    while lane_mask:
        lane = find_lowest_bit(lane_mask)
        lane_mask = clear_lowest_bit(lane_mask)
        word = text[parser.word_starts[group_start + lane] : parser.word_ends[group_start + lane]]
        shape = shapes[lane]
        if len(word) > HASH_STEP:
            has_digit = match_range(word, 0, ZERO, NINE) & make_mask(len(word))
            shape = _LONG_SHAPE if has_digit or len(word) > _MAX_WORD_BYTES else 0
            hashes[lane] = hash_16_bytes(shape, 0, seed) if shape else hash_bytes(word, seed)
        if parser.is_tracing:
            store_word(parser.name_buffer, 0, shape)
            # A shape has three to five bytes, as in "#n7", "#x12" and "#long".
            shape_text = parser.name_buffer[: 3 + (shape >> 24 > 0) + (shape >> 32 > 0)]
            append_trace(parser, shape_text if shape else word, TRACE_END)


@kernel
def add_words(parser: ParserState, text: Bytes, zone: int, seed: int) -> None:
    """Add the key of each word in `text`, followed by that of its pair with the previous word."""
    text = fold_text(text, parser.folded_text, parser.keep_case)
    starts, ends, keys, key_count = (
        parser.word_starts,
        parser.word_ends,
        parser.keys,
        parser.key_count,
    )
    is_prose = (zone == BODY) | (zone == SUBJECT)
    word_count = min(
        _find_words(text, starts, ends, is_prose), max(parser.key_limit - key_count, 0) // 2
    )
    pairing_mask = _ALL_LANES if parser.pairs and zone != MARKUP else 0
    trace_mask = _ALL_LANES if parser.is_tracing else 0
    last_group, pair_mask = fill_lanes(0), 0
    for group_start in range(0, word_count, LANES):
        valid_mask = make_mask(word_count - group_start) & _ALL_LANES
        lengths = widen_lanes(ends, group_start) - widen_lanes(starts, group_start)
        low, high = load_word_pairs(text, starts, group_start)
        # Zero the bytes past the end of each word. A shift by 3 converts bytes to bits.
        low &= make_mask(lengths << 3)
        high = blend_lanes(lengths > 8, high & make_mask(lengths - 8 << 3), 0)
        shapes = _compute_shapes(low, high, lengths, is_prose)
        hashes = hash_16_bytes(
            blend_lanes(shapes != 0, shapes, low), blend_lanes(shapes != 0, 0, high), seed
        )
        scalar_mask = ((lengths > HASH_STEP) | trace_mask) & valid_mask
        bigram_mask = (
            (low & 0xFF >= _MIN_BIGRAM_LEAD) & (low & 0xFF <= _MAX_BIGRAM_LEAD) & valid_mask
        )
        # Bit n is set if word n may pair with the previous word. Each word sets the bit of the
        # next, so bit 8 carries to bit 0 of the next group, and the first word has no pair.
        pair_mask = pair_mask >> LANES | pairing_mask << 1
        if scalar_mask | bigram_mask:
            store_lanes(parser.lane_buffer, 0, hashes)
            store_lanes(parser.lane_buffer, LANES, shapes)
            _finish_words(parser, text, group_start, scalar_mask, seed)
            hashes = load_lanes(parser.lane_buffer, 0)
            pair_mask &= ~(bigram_mask << 1)  # a character bigram does not start a word pair

        # The hash of a pair is its second word's hash XOR its first word's hash rotated.
        first_words, last_group = shift_lanes(last_group, hashes), hashes
        pairs = hashes ^ (
            first_words << _PAIR_ROTATION | shift_right(first_words, 64 - _PAIR_ROTATION)
        )
        # Word keys and pair keys alternate, so their masks are interleaved too.
        key_mask = _spread_bits(valid_mask) | _spread_bits(valid_mask & pair_mask) << 1
        low_keys, high_keys = interleave_lanes(
            hashes & ~TAG_MASK | zone, pairs & ~TAG_MASK | zone + PAIR_BIT
        )
        key_count = append_lanes(keys, key_count, low_keys, key_mask & _ALL_LANES)
        key_count = append_lanes(keys, key_count, high_keys, key_mask >> LANES)
    parser.key_count = key_count


@inline
def add_hashed_token(parser: ParserState, name: Bytes, token_hash: int, zone: int) -> None:
    """Add `name`, whose hash is `token_hash`, as one token without splitting it into words."""
    if parser.key_count < parser.key_limit:
        parser.keys[parser.key_count] = token_hash & ~TAG_MASK | zone
        parser.key_count += 1
        if parser.is_tracing:
            append_trace(parser, name, TRACE_END)


@kernel
def add_name_token(parser: ParserState, name: Bytes, zone: int) -> None:
    """Add `name`, such as a host or a media type, as one lowercase token."""
    name = lowercase_name(parser, name)
    add_hashed_token(parser, name, hash_bytes(name, 0), zone)
