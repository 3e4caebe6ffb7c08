"""Resolve charset labels, and convert text in a labelled charset to UTF-8.

Kernels convert single-byte charsets, and the two-byte characters of East Asian charsets, with
tables built from Python's codecs. Any other text is decoded by a callback into Python's codec.
"""

import array
import codecs
import encodings.aliases
import re
import string
import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

import webencodings

from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text import scan
from fastnb.kernels.text.hashing import ABSENT, build_lookup_table, look_up_name
from fastnb.kernels.text.scan import (
    CASE_BIT,
    STAR,
    append_block_until,
    append_bytes,
    find_byte,
    get_byte,
    is_digit,
    is_letter,
    peek_bytes,
)
from fastnb.runtime.buffers import Bytes, Int32s
from fastnb.runtime.lang.bits import (
    invoke_callback,
    make_mask,
    pack_bytes,
    shift_right,
    store_word,
    swap_bytes,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

UTF_8 = ABSENT  # a failed lookup of a label then needs no special case
_UNMAPPED = -1  # a character is missing from the table, so Python's codec must decode the text

# Mail that is labelled with one of these codecs is often encoded in its superset.
_SUPERSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "big5hkscs",
    "iso2022_jp": "iso2022_jp_ext",
    "iso8859-1": "cp1252",
}
# Browsers reject these labels or ignore a byte order mark, but mail clients do not.
_MAIL_ONLY_CODECS = {"utf-16": "utf-16", "unicode-1-1-utf-7": "utf-7", "hz-gb-2312": "hz"}
_UTF_8_COMPATIBLE = ("ascii", "utf-8")
_WIDE_CODECS = ("utf-16", "utf-32")  # name prefixes of the codecs that encode ASCII with NULs
# The multi-byte charsets that have no shift states and are common enough to need a table.
_DOUBLE_BYTE_CODECS = ("big5hkscs", "cp932", "cp949", "euc_jp", "gb18030")
_NAME_BYTES = 32  # fits any codec name and a terminating NUL
_UTF_8_BOM, _UTF_16_LE_BOM, _UTF_16_BE_BOM = map(pack_bytes, (BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE))
# Chinese text in UTF-16 can consist of ASCII bytes by chance, but only if it is shorter than this.
_MIN_ASCII_BYTES = 24


def _find_python_codec(label: str) -> str | None:
    try:
        b"text".decode(label, "replace")  # rejects codecs that are not text encodings
    except LookupError:
        return None
    return codecs.lookup(label).name


def _is_ascii_compatible(codec: str) -> bool:
    """Return False for EBCDIC: no mail client displays it, so its label could only hide text."""
    return string.ascii_letters.encode().decode(codec, "replace") == string.ascii_letters


def _build_codec_map() -> dict[bytes, str]:
    """Map each label, reduced to letters and digits, to its codec. Other labels mean UTF-8."""
    aliases = encodings.aliases.aliases
    names = {label: _find_python_codec(label) for label in (*aliases, *aliases.values())}
    for label, browser_name in webencodings.LABELS.items():
        if browser_name not in ("replacement", "x-user-defined"):
            is_ascii = _find_python_codec(label) == "ascii"
            names[label] = None if is_ascii else webencodings.lookup(label).codec_info.name
    name_by_label = {
        re.sub("[^a-z0-9]", "", label): name for label, name in (names | _MAIL_ONLY_CODECS).items()
    }
    return {
        label.encode(): _SUPERSETS.get(name, name)
        for label, name in name_by_label.items()
        if name
        and name not in _UTF_8_COMPATIBLE
        and (_is_ascii_compatible(name) or name.startswith(_WIDE_CODECS))
    }


def _build_single_byte_table(codec: str) -> str | None:
    """Return the character of each byte, or None unless `codec` is a single-byte ASCII superset."""
    module = sys.modules[codecs.lookup(codec).incrementaldecoder.__module__]
    if not hasattr(module, "decoding_table"):
        return None
    characters = bytes(range(256)).decode(codec, "replace")
    return characters if characters[:128] == bytes(range(128)).decode() else None


def _build_double_byte_table(codec: str) -> list[int]:
    """Return the code point of each byte pair from 0x8000, or 0 unless it is one 16-bit value."""
    texts = (pair.to_bytes(2).decode(codec, "replace") for pair in range(0x8000, 0x10000))
    return [ord(text) if len(text) == 1 and text < "\ufffd" else 0 for text in texts]


_codec_by_label = _build_codec_map()
_table_by_codec = {
    name: _build_single_byte_table(name) for name in sorted(set(_codec_by_label.values()))
}
# A charset is an index into this list: single-byte codecs, then `_DOUBLE_BYTE_CODECS`, then others.
_codec_names = sorted(
    _table_by_codec,
    key=lambda name: (_table_by_codec[name] is None, name not in _DOUBLE_BYTE_CODECS),
)
_SINGLE_BYTE_CHARSET_COUNT = sum(table is not None for table in _table_by_codec.values())
_CHARSETS = build_lookup_table(
    {label: _codec_names.index(name) for label, name in _codec_by_label.items()}
)
_CODEC_NAMES = make_constant(
    Bytes, b"".join(name.encode().ljust(_NAME_BYTES, b"\0") for name in _codec_names)
)
# For each single-byte charset and byte: the UTF-8 bytes, with their count in the top byte.
_SINGLE_BYTE_TABLES = make_constant(
    Int32s,
    (
        pack_bytes(character.encode()) | len(character.encode()) << 24
        for name in _codec_names
        for character in _table_by_codec[name] or ""
    ),
)
# For each double-byte charset and byte pair from 0x8000: a 16-bit code point, or 0.
_DOUBLE_BYTE_TABLES = make_constant(
    Bytes,
    b"".join(
        array.array("H", _build_double_byte_table(name)).tobytes()
        for name in sorted(_DOUBLE_BYTE_CODECS)
    ),
)
_DOUBLE_BYTE_TABLE_BYTES = len(_DOUBLE_BYTE_TABLES) // len(_DOUBLE_BYTE_CODECS)
_CODE_UNIT_BYTES = make_constant(
    Bytes, (int(name[4:6]) // 8 if name.startswith(_WIDE_CODECS) else 1 for name in _codec_names)
)
_UTF_16, _UTF_32 = map(_codec_names.index, _WIDE_CODECS)


@kernel
def look_up_charset(parser: ParserState, label: Bytes) -> int:
    """Return the charset of `label`, or `UTF_8` if it is empty, unknown or us-ascii."""
    length = 0
    for offset in range(min(len(label), BLOCK)):
        if label[offset] == STAR:  # a language tag follows (RFC 2231)
            break
        # Branchless filter: write every byte, but advance only past a letter or a digit.
        parser.name_buffer[length] = label[offset] | CASE_BIT
        length += is_letter(label[offset]) | is_digit(label[offset])
    return look_up_name(_CHARSETS, parser.name_buffer[:length])


@kernel
def _is_utf32(text: Bytes) -> bool:
    """Return whether every four bytes of `text` are a code point, in either byte order."""
    is_little_endian = is_big_endian = len(text) >= 4
    for offset in range(0, len(text) - 3, 4):
        is_little_endian &= peek_bytes(text, offset, 4) <= sys.maxunicode
        is_big_endian &= shift_right(swap_bytes(peek_bytes(text, offset, 4)), 32) <= sys.maxunicode
    return is_little_endian or is_big_endian


@inline
def _is_all_in_range(text: Bytes, low: int, high: int) -> bool:
    i = 0
    while i < len(text) and not ~match_range(text, i, low, high) & make_mask(len(text) - i):
        i += BLOCK
    return i >= len(text)


@kernel
def detect_charset(text: Bytes, declared_charset: int) -> int:
    """Return the charset of `text`.

    As in a browser, a byte order mark overrides `declared_charset`. UTF-16 and UTF-32 are accepted
    only if the bytes of `text` are plausible for them.
    """
    unit_bytes = _CODE_UNIT_BYTES[declared_charset] if declared_charset != UTF_8 else 1
    if unit_bytes == 4 and _is_utf32(text):
        return declared_charset
    if peek_bytes(text, 0, 3) == _UTF_8_BOM:
        return UTF_8
    has_bom = peek_bytes(text, 0, 2) == _UTF_16_LE_BOM or peek_bytes(text, 0, 2) == _UTF_16_BE_BOM
    if has_bom and peek_bytes(text, 0, 4) == _UTF_16_LE_BOM and _is_utf32(text):
        return _UTF_32
    if has_bom or unit_bytes == 2:
        is_ascii = len(text) >= _MIN_ASCII_BYTES and _is_all_in_range(text[2:], 1, 0x7F)
        return UTF_8 if is_ascii else _UTF_16 if has_bom else declared_charset
    return UTF_8 if unit_bytes == 4 else declared_charset


@inline
def is_wide_charset(charset: int) -> bool:
    """Return whether `charset` is UTF-16 or UTF-32, whose text cannot contain an ASCII label."""
    return charset != UTF_8 and _CODE_UNIT_BYTES[charset] > 1


@kernel
def can_read_as_utf8(text: Bytes, charset: int) -> bool:
    """Return whether `text` needs no conversion. Much mail in a single-byte charset is ASCII."""
    if charset == UTF_8 or charset >= _SINGLE_BYTE_CHARSET_COUNT:
        return charset == UTF_8
    return _is_all_in_range(text, 0, 0x7F)


@kernel
def _convert_single_bytes(text: Bytes, table: Int32s, output: Bytes) -> int:
    offset = end = 0
    while offset < len(text):
        ascii_length = append_block_until(
            output, end, text, offset, match_range(text, offset, 0x80, 0xFF)
        )
        offset += ascii_length
        end += ascii_length
        if ascii_length < BLOCK:
            # Non-ASCII bytes are usually clustered, so convert half a block by table.
            stop = min(offset + BLOCK // 2, len(text))
            for i in range(offset, stop):
                entry = table[text[i]]
                store_word(output, end, entry)
                end += entry >> 24
            offset = stop
    return end


@kernel
def _convert_double_bytes(text: Bytes, table: Bytes, output: Bytes) -> int:
    offset = end = 0
    while offset < len(text):
        ascii_length = append_block_until(
            output, end, text, offset, match_range(text, offset, 0x80, 0xFF)
        )
        offset += ascii_length
        end += ascii_length
        while get_byte(text, offset) >= 0x80:
            code_point = peek_bytes(
                table, 2 * ((text[offset] - 0x80) << 8 | get_byte(text, offset + 1)), 2
            )
            if not code_point:
                return _UNMAPPED
            character, length = scan.encode_utf8(code_point)
            store_word(output, end, character)
            offset += 2
            end += length
    return end


@kernel
def convert_to_utf8(parser: ParserState, text: Bytes, charset: int, output: Bytes) -> int:
    """Write `text` to `output` as UTF-8. Return the length, which is at most `3 * len(text)`."""
    charset = detect_charset(text, charset) if is_wide_charset(charset) else charset
    if charset == UTF_8:
        return append_bytes(output, 0, text)
    if charset < _SINGLE_BYTE_CHARSET_COUNT:
        return _convert_single_bytes(text, _SINGLE_BYTE_TABLES[256 * charset :], output)
    table_offset = (charset - _SINGLE_BYTE_CHARSET_COUNT) * _DOUBLE_BYTE_TABLE_BYTES
    length = (
        _convert_double_bytes(text, _DOUBLE_BYTE_TABLES[table_offset:], output)
        if table_offset < len(_DOUBLE_BYTE_TABLES)
        else _UNMAPPED
    )
    if length != _UNMAPPED:
        return length
    call, name = parser.codec, _CODEC_NAMES[_NAME_BYTES * charset :]
    call.charset_name = name[: find_byte(name, 0, 0)]
    call.source = text
    call.target = output[: 3 * len(text)]
    call.output_length = 0
    call.pending_count += 1
    invoke_callback(call.callback_address)
    return call.output_length
