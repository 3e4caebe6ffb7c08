"""Build the tables that `folding` uses from Python's `unicodedata`."""

import sys
import unicodedata

# A `PLAIN` character is replaced by its folded bytes. A `COMBINING` character may first compose
# with the previous one. A `BIGRAM` character belongs to a script that is written without spaces.
# A `CONFUSABLE` character is like `PLAIN`, but its alphabet has homoglyphs of Latin letters.
PLAIN, COMBINING, BIGRAM, CONFUSABLE = range(4)
CONFUSABLE_START, CONFUSABLE_END = 0x370, 0x590  # Greek, Cyrillic and Armenian
PAGE_BITS = 6  # a page of the table has 64 characters
# A table entry is a 64-bit word: six bytes of folded text, one for their count, one for the kind.
_MAX_FOLDED_BYTES = 6
LENGTH_SHIFT, KIND_SHIFT = 48, 56

_BIGRAM_RANGES = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1100, 0x11FF),  # Hangul jamo
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x9FFF),  # kana, Han
    (0xAC00, 0xD7FF),  # Hangul
    (0xF900, 0xFAFF),  # compatibility Han
    (0x20000, 0x3FFFF),  # the two planes of rarer Han
)
# Default-ignorable characters that are not in the category Cf: fillers and variation selectors.
_INVISIBLE = {0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x3164, 0xFFA0}
_INVISIBLE.update(range(0x180B, 0x1810), range(0xFE00, 0xFE10), range(0xE0100, 0xE01F0))
_INVISIBLE.update((0x0640, 0x07FA))  # the Arabic and N'Ko tatweel only elongate a word
# Box drawing and similar symbols are decorative, so unlike other symbols they give no token.
_DECORATION = {*range(0x2500, 0x25A0), *range(0x2800, 0x2900), 0xFFFC, 0xFFFD}
# Higher planes hold only Han, which folds to itself, and the invisible characters of plane 14.
_LOW_PLANES, _TAG_CHARACTERS = range(0x20000), range(0xE0000, 0xE0200)


def build_compositions() -> dict[tuple[str, str], str]:
    """Map each (base character, mark) pair that NFC composes to the composed character."""
    compositions = {}
    for character in map(chr, _LOW_PLANES):
        parts = unicodedata.normalize("NFD", character)
        # Any mark may be last: the two accents of a Vietnamese letter occur in both orders.
        for index in range(1, len(parts)):
            base = unicodedata.normalize("NFC", parts[:index] + parts[index + 1 :])
            if len(base) == 1 and unicodedata.normalize("NFC", base + parts[index]) == character:
                compositions[base, parts[index]] = character
    return compositions


def _compute_folding(character: str, keep_case: bool, marks: set[str]) -> tuple[str, int]:
    code_point, category = ord(character), unicodedata.category(character)
    if category == "Cf" or code_point in _INVISIBLE:
        return "", COMBINING  # like a mark, it does not end a run of `BIGRAM` characters
    if category in ("Sc", "So") and code_point not in _DECORATION and code_point > 0x7F:
        nfkc = unicodedata.normalize("NFKC", character)
        if not (len(nfkc) == 1 and nfkc.isalpha()):
            return f" {character} ", PLAIN
    elif category[0] not in "LMN" and category not in ("Cn", "Co"):
        nfkc = unicodedata.normalize("NFKC", character)
        return (nfkc if len(nfkc) == 1 and nfkc.isascii() else " "), PLAIN
    text = unicodedata.normalize("NFKC", character)
    if not keep_case:
        # The Turkish dotted I would fold to "i" and a combining dot, which lowercase text lacks.
        text = unicodedata.normalize("NFC", text.replace("İ", "i").casefold())
    if len(text.encode()) > _MAX_FOLDED_BYTES or not (text.isalnum() or category[0] in "LM"):
        text = character
    if text in marks or category[0] == "M":
        return text, COMBINING
    if len(text) == 1 and CONFUSABLE_START <= ord(text) < CONFUSABLE_END:
        return text, CONFUSABLE
    is_bigram = len(text) == 1 and any(low <= ord(text) <= high for low, high in _BIGRAM_RANGES)
    return text, BIGRAM if is_bigram else PLAIN


def _pack_entry(character: str, keep_case: bool, marks: set[str]) -> int:
    """Pack the kind, the folded length, and the folded bytes XOR the bytes of `character`.

    The XOR makes pages of characters that fold to themselves equal, so they are stored once.
    """
    text, kind = _compute_folding(character, keep_case, marks)
    folded_bytes, input_bytes = text.encode(), character.encode(errors="surrogatepass")
    difference = int.from_bytes(folded_bytes, "little") ^ int.from_bytes(input_bytes, "little")
    return kind << KIND_SHIFT | len(folded_bytes) << LENGTH_SHIFT | difference


def build_folding_pages(marks: set[str]) -> tuple[list[int], list[int]]:
    """Return a two-level table: page offsets (case-folding, then case-preserving) and entries."""
    page_size = 1 << PAGE_BITS
    pages: dict[tuple[int, ...], int] = {}
    offsets: list[int] = []
    for keep_case in (False, True):
        for start in range(0, sys.maxunicode + 1, page_size):
            if start in _LOW_PLANES or start in _TAG_CHARACTERS:
                code_points = range(start, start + page_size)
                page = tuple(_pack_entry(chr(code), keep_case, marks) for code in code_points)
            else:
                # These characters fold to themselves, so only the kind and the length are stored.
                page = (
                    _pack_entry(chr(start), True, marks) >> LENGTH_SHIFT << LENGTH_SHIFT,
                ) * page_size
            offsets.append(pages.setdefault(page, len(pages) * page_size))
    return offsets, [entry for page in pages for entry in page]
