"""Fold UTF-8 text to a normal form, with one spelling per word and only ASCII between words.

Folding normalises case, composes accents, removes invisible characters and replaces non-ASCII
punctuation with spaces. Scripts without spaces become overlapping bigrams: ABCD gives "AB BC CD".
In a word that mixes two alphabets, homoglyphs are replaced so that it has one. Invalid bytes stay
inside their word. Folding stops when the output buffer is full.
"""

from fastnb.kernels.text import scan, unicode_tables
from fastnb.kernels.text.hashing import ABSENT, build_lookup_table, hash_16_bytes, look_up_hash
from fastnb.kernels.text.scan import (
    CASE_BIT,
    LOWER_A,
    LOWER_Z,
    NINE,
    SPACE,
    UPPER_A,
    UPPER_Z,
    ZERO,
    append_bytes,
    get_byte,
    is_digit,
    is_letter,
    peek_bytes,
)
from fastnb.kernels.text.unicode_tables import (
    BIGRAM,
    COMBINING,
    CONFUSABLE,
    CONFUSABLE_END,
    CONFUSABLE_START,
    KIND_SHIFT,
    LENGTH_SHIFT,
    PAGE_BITS,
    PLAIN,
)
from fastnb.runtime.buffers import Bytes, Int32s, Ints
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    count_leading_zeros,
    find_lowest_bit,
    load_word,
    make_mask,
    pack_bytes,
    store_word,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, copy_block, lower_block, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

# Pairs of a lowercase letter and the Latin letter that it or its uppercase form resembles.
_LATIN_HOMOGLYPHS = """
    аa вb еe кk мm нh оo рp сc тt уy хx ьb іi јj ѕs ԁd ԛq ԝw һh ӏl үy ѵv ёe їi гr пn
    αa βb γy εe ζz ηn ιi κk μu νv οo ρp τt υu χx ωw ϳj σo
    հh ոn սu օo ցg զq"""
# The uppercase forms of these Greek letters resemble different Latin letters from the lowercase.
_UPPERCASE_LATIN_HOMOGLYPHS = "ηh μm νn υy"
# Pairs of a Latin letter and the Cyrillic letter that it or its uppercase form resembles.
_CYRILLIC_HOMOGLYPHS = "aа bв cс eе hн kк mм oо pр tт xх yу uи nп"
_FIRST_CYRILLIC, _LAST_CYRILLIC = 0x400, 0x52F
_FIRST_LEAD, _LAST_LEAD = 0xC3, 0xDF  # the lead bytes of two-byte letters
_MIN_THREE_BYTE_LEAD = 0xE0  # the lowest lead byte of a character of three or more bytes
_HIGH_BITS = pack_bytes(b"\x80" * 8)  # all clear in eight bytes of ASCII
_MAX_WORD_BYTES = 64  # a longer run of letters is not tokenised as a word
_CONTEXT_BYTES = 16  # the distance to search backwards for the previous word
# The replacement is built after the end of the word, and one byte can expand to three.
_HOMOGLYPH_SCRATCH_BYTES = 2 * BLOCK + 3 * _MAX_WORD_BYTES
# For one replacement inside the loop of `_fold_characters` and one after it.
_OUTPUT_MARGIN_BYTES = 2 * _HOMOGLYPH_SCRATCH_BYTES

_compositions = unicode_tables.build_compositions()
_page_offsets, _entries = unicode_tables.build_folding_pages({mark for _, mark in _compositions})
_PAGE_OFFSETS, _ENTRIES = make_constant(Int32s, _page_offsets), make_constant(Ints, _entries)
_CASE_SENSITIVE_PAGE_START = len(_page_offsets) // 2
# A key is a base character and a mark, each in its own 64-bit word, as `_compose_mark` hashes them.
_COMPOSITIONS = build_lookup_table(
    {
        base.encode().ljust(8, b"\0") + mark.encode(): ord(composite)
        for (base, mark), composite in _compositions.items()
    }
)


def _build_homoglyph_table(pairs: str) -> Int32s:
    homoglyphs = {ord(source): ord(target) for source, target in pairs.split()}  # type: ignore[str-unpack]
    return make_constant(Int32s, (homoglyphs.get(code, 0) for code in range(CONFUSABLE_END)))


_TO_LATIN = _build_homoglyph_table(_LATIN_HOMOGLYPHS)
_TO_CYRILLIC = _build_homoglyph_table(_CYRILLIC_HOMOGLYPHS)
_UPPERCASE_TO_LATIN = _build_homoglyph_table(f"{_LATIN_HOMOGLYPHS} {_UPPERCASE_LATIN_HOMOGLYPHS}")


@inline
def _get_homoglyph(table: Int32s, code_point: int) -> int:
    return int(table[code_point]) if 0 <= code_point < CONFUSABLE_END else 0


@inline
def _is_word_byte(byte: int) -> bool:
    return is_letter(byte) or is_digit(byte) or byte >= 0x80


@kernel
def _is_last_letter_cyrillic(text: Bytes) -> bool:
    """Return whether the last letter of `text` is Cyrillic, skipping any symbols after it."""
    for offset in range(len(text) - 1, max(len(text) - _CONTEXT_BYTES, 0) - 1, -1):
        if is_letter(text[offset]) or _FIRST_LEAD <= text[offset] <= _LAST_LEAD:
            return bool(_FIRST_CYRILLIC <= scan.decode_utf8(text, offset)[0] <= _LAST_CYRILLIC)
    return False


@kernel
def _replace_homoglyphs(output: Bytes, end: int, has_uppercase: bool) -> int:
    """Rewrite the word that ends at `end` in one alphabet, if possible. Return its new end."""
    start = end
    while start > 0 and end - start <= _MAX_WORD_BYTES and _is_word_byte(output[start - 1]):
        start -= 1
    word, to_latin = output[start:end], _UPPERCASE_TO_LATIN if has_uppercase else _TO_LATIN
    can_be_latin = can_be_cyrillic = len(word) <= _MAX_WORD_BYTES
    offset = 0
    while offset < len(word):
        code, input_length = scan.decode_utf8(word, offset)
        offset += input_length
        if code < 0x80:
            can_be_cyrillic &= is_digit(code) or _get_homoglyph(_TO_CYRILLIC, code | CASE_BIT) > 0
        else:
            can_be_cyrillic &= _FIRST_CYRILLIC <= code <= _LAST_CYRILLIC
            can_be_latin &= code < CONFUSABLE_START or _get_homoglyph(to_latin, code) > 0
    if not (can_be_latin or can_be_cyrillic):
        return end
    # A word that consists only of homoglyphs takes the alphabet of the previous word.
    is_cyrillic = can_be_cyrillic and (not can_be_latin or _is_last_letter_cyrillic(output[:start]))
    table, offset, scratch_end = _TO_CYRILLIC if is_cyrillic else to_latin, 0, end + BLOCK
    while offset < len(word):
        code, input_length = scan.decode_utf8(word, offset)
        character, length = scan.encode_utf8(
            _get_homoglyph(table, code) or (code if code >= 0 else scan.REPLACEMENT_CHARACTER)
        )
        store_word(output, scratch_end, character)
        offset += input_length
        scratch_end += length
    return append_bytes(output, start, output[end + BLOCK : scratch_end])


@inline
def _fold_code_point(code_point: int, input_bytes: int, keep_case: int) -> tuple[int, int, int]:
    page = _PAGE_OFFSETS[keep_case * _CASE_SENSITIVE_PAGE_START + (code_point >> PAGE_BITS)]
    entry = _ENTRIES[page + (code_point & make_mask(PAGE_BITS))]
    # `entry` holds the folded bytes XOR `input_bytes`, so a second XOR recovers them.
    return (
        entry >> KIND_SHIFT,
        (entry ^ input_bytes) & make_mask(LENGTH_SHIFT),
        entry >> LENGTH_SHIFT & 0xFF,
    )


@inline
def fold_character(text: Bytes, offset: int, keep_case: int) -> tuple[int, int, int, int]:
    """Fold the character at `offset`. Return (input length, kind, folded bytes, folded length)."""
    code_point, input_length = scan.decode_utf8(text, offset)
    input_bytes = load_word(text, offset) & make_mask(8 * input_length)
    if code_point == scan.INVALID_CODE_POINT:
        return 1, PLAIN, input_bytes, 1
    kind, folded_bytes, length = _fold_code_point(code_point, input_bytes, keep_case)
    return input_length, kind, folded_bytes, length


@kernel
def _compose_mark(output: Bytes, end: int, mark: int, length: int) -> int:
    """Compose `mark` with the character before `end`, or else append it. Return the new end."""
    start = max(end - 1, 0)
    # Skip backwards over continuation bytes (10xxxxxx) to the lead byte.
    while start > max(end - 4, 0) and output[start] & 0xC0 == 0x80:
        start -= 1
    composite = look_up_hash(
        _COMPOSITIONS, hash_16_bytes(peek_bytes(output, start, end - start), mark, 0)
    )
    if composite != ABSENT:
        end = start
        mark, length = scan.encode_utf8(composite)
    store_word(output, end, mark)
    return end + length


@kernel
def _fold_characters(
    text: Bytes, offset: int, output: Bytes, end: int, keep_case: int
) -> tuple[int, int]:
    """Fold single characters until a block path may apply. Return the new `offset` and `end`."""
    run_length = 0  # consecutive `BIGRAM` characters
    last_start = end  # the offset of the last of them in `output`
    was_latin, was_confusable = end > 0 and is_letter(output[end - 1]), False
    # Both describe the current word. `has_uppercase` covers only its `CONFUSABLE` letters.
    is_mixed = has_uppercase = False
    while offset < len(text) and end < len(output) - _OUTPUT_MARGIN_BYTES:
        input_length, kind, folded_bytes, length = fold_character(text, offset, keep_case)
        is_uppercase = folded_bytes != peek_bytes(text, offset, input_length)
        offset += input_length
        if kind == COMBINING:
            # A `BIGRAM` character and its marks must fit the 64-bit word that copies them below.
            if length and (not run_length or end + length - last_start <= 8):
                end = _compose_mark(output, end, folded_bytes, length)
            continue
        lead, is_confusable = folded_bytes & 0xFF, kind == CONFUSABLE
        is_latin = is_letter(lead)
        is_word_end = ((lead < 0x80) & (not is_latin) & (not is_digit(lead))) | (kind == BIGRAM)
        if is_mixed & is_word_end:
            end, is_mixed = _replace_homoglyphs(output, end, has_uppercase), False
        is_mixed |= (is_latin & was_confusable) | (is_confusable & was_latin)
        has_uppercase = (has_uppercase | (is_confusable & is_uppercase)) & (not is_word_end)
        was_latin, was_confusable = is_latin, is_confusable
        if kind == BIGRAM:
            # Start a new word, which inside a run begins with a copy of the previous character.
            # The second character of a run completes the first word instead.
            if run_length != 1:
                previous_bytes, copy_length = (
                    load_word(output, last_start),
                    (end - last_start) * (run_length > 0),
                )
                output[end] = SPACE
                store_word(output, end + 1, previous_bytes)
                end += 1 + copy_length
            run_length += 1
            last_start = end
        elif run_length:
            output[end] = SPACE
            end += 1
            run_length = 0
        store_word(output, end, folded_bytes)
        end += length
        if not peek_bytes(text, offset, 8) & _HIGH_BITS and not (
            run_length or is_mixed or was_confusable
        ):
            break
        if (input_length == 1) & is_word_end & (get_byte(text, offset) < _MIN_THREE_BYTE_LEAD):
            break
    return offset, _replace_homoglyphs(output, end, has_uppercase) if is_mixed else end


@kernel
def _fold_block_in_place(text: Bytes, offset: int, output: Bytes, end: int, keep_case: int) -> int:
    """Fold the non-ASCII letters of the block copied to `output[end:]`. Return the length folded.

    This handles whole words in one alphabet whose non-ASCII letters have two bytes before and after
    folding, as in most European languages. No letter then has a data dependency on the previous.
    """
    non_ascii, leads = match_range(text, offset, 0x80, 0xFF), match_range(text, offset, 0xC2, 0xDF)
    continuations = match_range(text, offset, 0x80, 0xBF)
    stop = min(
        find_lowest_bit(non_ascii & ~leads & ~continuations | continuations ^ leads << 1),
        len(text) - offset,
    )
    latin = match_range(text, offset, LOWER_A, LOWER_Z) | match_range(
        text, offset, UPPER_A, UPPER_Z
    )
    latin_neighbours = latin << 1 | latin >> 2 | (end > 0 and is_letter(output[end - 1]))
    leads &= make_mask(stop)
    while leads:
        bit, leads = find_lowest_bit(leads), clear_lowest_bit(leads)
        input_bytes = load_word(text, offset + bit) & 0xFFFF
        kind, folded_bytes, length = _fold_code_point(
            (input_bytes & 0x1F) << 6 | input_bytes >> 8 & 0x3F, input_bytes, keep_case
        )
        is_unmixed = (kind == PLAIN) | ((kind == CONFUSABLE) & (latin_neighbours >> bit & 1 == 0))
        if not (is_unmixed & (length == 2) & (folded_bytes & 0x80 != 0)):
            stop = bit
            break
        output[end + bit], output[end + bit + 1] = folded_bytes, folded_bytes >> 8
    word_ends = ~(non_ascii | latin | match_range(text, offset, ZERO, NINE)) & make_mask(stop)
    return BLOCK - count_leading_zeros(word_ends)


@inline
def fold_text(text: Bytes, output: Bytes, keep_case: int) -> Bytes:
    """Fold `text` into `output`, a block at a time where possible, and return the result."""
    offset = end = 0
    while offset < len(text) and end < len(output) - _OUTPUT_MARGIN_BYTES:
        if keep_case:
            copy_block(output, end, text, offset)
        else:
            lower_block(output, end, text, offset)
        non_ascii = match_range(text, offset, 0x80, 0xFF) & make_mask(len(text) - offset)
        if non_ascii:
            ascii_length = find_lowest_bit(non_ascii)
            is_short = text[offset + ascii_length] < _MIN_THREE_BYTE_LEAD
            length = _fold_block_in_place(text, offset, output, end, keep_case) if is_short else 0
            if length > ascii_length:
                offset, end = offset + length, end + length
            else:
                offset, end = _fold_characters(
                    text, offset + ascii_length, output, end + ascii_length, keep_case
                )
        else:
            end += min(len(text) - offset, BLOCK)
            offset += BLOCK
    return output[:end]
