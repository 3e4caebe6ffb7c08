"""Tokenise a record into keys. `abi.constants` describes a record's bytes.

The field `text` is tokenised as a plain text. Any other field is tokenised independently of its
name. The name's hash is then mixed into its keys, which gives each field its own namespace.
"""

from fastnb.kernels.abi.constants import (
    HTML_FIELD,
    ITEM_MARK,
    MAX_CELL_BYTES,
    MAX_TEXT_BYTES,
    MAX_TOKENS,
    NAME_MARK,
    TAG_MASK,
    TEXT_FIELD,
    TRACE_FIELD,
    VALUE_MARK,
)
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.html.visible_text import extract_visible_text
from fastnb.kernels.records.values import add_unsplit_token, add_value, truncate_for_trace
from fastnb.kernels.text.hashing import hash_bytes
from fastnb.kernels.text.links import add_text
from fastnb.kernels.text.scan import find_byte, peek_bytes
from fastnb.kernels.text.traits import MAX_TRAITS, add_traits
from fastnb.kernels.text.words import append_trace
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import count_bits, make_mask, pack_bytes
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte
from fastnb.runtime.lang.jit import inline, kernel

# Field names with NAME_MARK before them and VALUE_MARK after.
_MARKED_TEXT_NAME, _MARKED_HTML_NAME = (
    pack_bytes(bytes([NAME_MARK, *name, VALUE_MARK])) for name in (TEXT_FIELD, HTML_FIELD)
)
_MARKED_NAME_BYTES = len(TEXT_FIELD) + 2
_RESERVED_KEYS_PER_FIELD = 256  # for each later field, so that a long one cannot use every key


@inline
def _count_fields(record: Bytes) -> int:
    count = 0
    for offset in range(0, len(record), BLOCK):
        count += count_bits(match_byte(record, offset, NAME_MARK) & make_mask(len(record) - offset))
    return count


@kernel
def _add_items(parser: ParserState, items: Bytes) -> None:
    start = 1
    while start < len(items):
        end = find_byte(items, start, ITEM_MARK)
        if end > start:
            add_unsplit_token(parser, items[start:end], parser.key_count)
        start = end + 1


@kernel
def _add_field(parser: ParserState, name: Bytes, value: Bytes, is_html: bool) -> None:
    first_index = parser.key_count
    if parser.is_tracing:
        append_trace(parser, truncate_for_trace(name), TRACE_FIELD)
    if value[0] == ITEM_MARK:
        _add_items(parser, value)
    elif is_html:
        add_text(parser, extract_visible_text(parser, value))
    else:
        add_value(parser, value)
    keys, namespace = parser.keys, hash_bytes(name, len(name)) & ~TAG_MASK
    for index in range(first_index, parser.key_count):
        keys[index] ^= namespace


@kernel
def add_record(parser: ParserState, record: Bytes) -> None:
    """Add the tokens of each field of `record`, and then the traits of its `text` field."""
    text, text_key_count, offset, remaining_fields = record[:0], 0, 0, _count_fields(record)
    while offset < len(record):
        name_end = find_byte(record, offset, VALUE_MARK)
        end, remaining_fields = find_byte(record, name_end, NAME_MARK), remaining_fields - 1
        value = record[min(name_end + 1, end) : end][:MAX_TEXT_BYTES]
        marked_name = peek_bytes(record, offset, _MARKED_NAME_BYTES)
        parser.key_limit = MAX_TOKENS - MAX_TRAITS - _RESERVED_KEYS_PER_FIELD * remaining_fields
        if (
            len(value)
            and marked_name == _MARKED_TEXT_NAME
            and offset == 0
            and value[0] != ITEM_MARK
        ):
            add_text(parser, value)
            text, text_key_count = value, parser.key_count
        elif len(value):
            _add_field(parser, record[offset:name_end], value, marked_name == _MARKED_HTML_NAME)
        if len(value) > len(parser.summary.subject) and value[0] != ITEM_MARK:
            parser.summary.subject = value[:MAX_CELL_BYTES]  # a row shows the longest text
        offset = end
    add_traits(parser, text, text_key_count)
