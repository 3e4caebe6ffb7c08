"""Tokenise a header, and store the fields that describe the body or appear in output rows.

Encoded words (RFC 2047) are decoded to UTF-8. Some fields also give their shape as a token, because
each mail client formats dates, addresses and identifiers differently. For example, the shape of
"Ann Lee <ann@example.com>" is "Aa Aa <a@a.a>".
"""

from fastnb.kernels.abi.constants import BODY, FORM, HEADER, MAX_FIELD_BYTES, SUBJECT, TRACE_FIELD
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime import limits
from fastnb.kernels.mime.fields import (
    CONTENT_TYPE,
    DATE,
    DISPOSITION,
    ENCODING,
    FROM,
    IGNORED,
    LINKS_ONLY,
    MALFORMED,
    MESSAGE_ID,
    NAME_ONLY,
    RECEIVED,
    SUBJECT_FIELD,
    UNKNOWN,
    get_field_kind,
    read_next_field,
)
from fastnb.kernels.mime.transfer_encodings import decode_base64, decode_quoted_printable
from fastnb.kernels.mime.verdict_fields import (
    is_verdict_field,
    remove_verdict_methods,
    remove_verdict_tags,
)
from fastnb.kernels.text.charsets import UTF_8, convert_to_utf8, look_up_charset
from fastnb.kernels.text.hashing import hash_bytes, precompute_hash
from fastnb.kernels.text.links import add_links
from fastnb.kernels.text.scan import (
    CASE_BIT,
    LOWER_A,
    LOWER_Z,
    NINE,
    QUESTION,
    SEMICOLON,
    SPACE,
    UNDERSCORE,
    UPPER_A,
    UPPER_Z,
    ZERO,
    append_bytes,
    find_byte,
    find_bytes,
    get_byte,
    skip_whitespace,
    strip_whitespace,
)
from fastnb.kernels.text.words import add_hashed_token, add_words, append_trace
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import clear_lowest_bit, find_lowest_bit, make_mask, pack_bytes
from fastnb.runtime.lang.byte_vectors import BLOCK, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

# The role of a header: that of the mail, of a forwarded mail or of a MIME part, or parsed only for
# `parser.part`.
TOP_LEVEL, FORWARDED, PART, NO_TOKENS = range(4)
# A longer value in an unknown field is nearly always a signature or a tracking code.
_MAX_UNKNOWN_VALUE_BYTES = 160
_ID = pack_bytes(b"id ")
_AUTHENTICATION_RESULTS = precompute_hash(b"authentication-results")
_B_ENCODING, _Q_ENCODING = b"bq"
_ENCODED_WORD_START, _ENCODED_WORD_END = pack_bytes(b"=?"), pack_bytes(b"?=")

_MAX_SHAPE_BYTES = 24  # a longer shape would more often be unique to one mail
# A run of bytes in one of these ranges is written as one character.
_SHAPE_RANGES = {
    (LOWER_A, LOWER_Z): "a",
    (UPPER_A, UPPER_Z): "A",
    (ZERO, NINE): "0",
    (0, SPACE): " ",
    (0x7F, 0xFF): "?",
}
_SHAPE_BY_BYTE = {
    byte: ord(symbol)
    for (low, high), symbol in _SHAPE_RANGES.items()
    for byte in range(low, high + 1)
}
_SHAPE_BY_BYTE[ord("+")] = ord("-")  # so that the shape of a date is independent of its time zone
_SHAPE_TABLE = make_constant(Bytes, (_SHAPE_BY_BYTE.get(byte, byte) for byte in range(256)))


@kernel
def _add_field_shape(parser: ParserState, value: Bytes, seed: int) -> None:
    """Add the shape of the first block of `value`. `seed` is the hash of the field name."""
    value = strip_whitespace(value)
    repeat_mask = 0
    # These duplicate the keys of `_SHAPE_RANGES`, because a kernel cannot read a dict.
    for low, high in (
        (LOWER_A, LOWER_Z),
        (UPPER_A, UPPER_Z),
        (ZERO, NINE),
        (0, SPACE),
        (0x7F, 0xFF),
    ):
        range_mask = match_range(value, 0, low, high)
        # Bit n represents byte n, so this marks each byte whose predecessor is in the same range.
        repeat_mask |= range_mask & range_mask << 1
    # The remaining bits are the first byte of each run, and every punctuation byte.
    starts, shape, length = ~repeat_mask & make_mask(len(value)), parser.name_buffer, 0
    while starts and length < _MAX_SHAPE_BYTES:
        shape[length] = _SHAPE_TABLE[value[find_lowest_bit(starts)]]
        starts = clear_lowest_bit(starts)
        length += 1
    add_hashed_token(parser, shape[:length], hash_bytes(shape[:length], seed), FORM)


@kernel
def _decode_payload(parser: ParserState, payload: Bytes, encoding: int, output: Bytes) -> int:
    if encoding == _B_ENCODING:
        return decode_base64(payload, output)
    scratch = parser.utf8_text
    for offset in range(len(payload)):
        scratch[offset] = SPACE if payload[offset] == UNDERSCORE else payload[offset]
    return decode_quoted_printable(scratch[: len(payload)], output)


@kernel
def _decode_encoded_words(parser: ParserState, value: Bytes, start: int) -> Bytes:
    # Adjacent words in one charset are converted together, because a character may span two words.
    output, pending_bytes = parser.field_buffer, parser.decoded_text
    offset = end = pending_length = 0
    pending_charset = UTF_8
    while start < len(value):
        label_end = find_byte(value[: start + BLOCK], start + 2, QUESTION)
        encoding = get_byte(value, label_end + 1) | CASE_BIT
        is_known_encoding = encoding == _B_ENCODING or encoding == _Q_ENCODING
        if not is_known_encoding or get_byte(value, label_end + 2) != QUESTION:
            start = find_bytes(value, start + 2, _ENCODED_WORD_START, 2)
            continue
        payload_end = find_bytes(value, label_end + 3, _ENCODED_WORD_END, 2)
        charset = look_up_charset(parser, value[start + 2 : label_end])
        is_adjacent = offset > 0 and skip_whitespace(value, offset) == start
        if not is_adjacent or charset != pending_charset:
            end += convert_to_utf8(
                parser, pending_bytes[:pending_length], pending_charset, output[end:]
            )
            pending_length, pending_charset = 0, charset
        if not is_adjacent:
            end = append_bytes(output, end, value[offset:start])
        payload = value[label_end + 3 : payload_end]
        pending_length += _decode_payload(parser, payload, encoding, pending_bytes[pending_length:])
        offset = min(payload_end + 2, len(value))
        start = find_bytes(value, offset, _ENCODED_WORD_START, 2)
    end += convert_to_utf8(parser, pending_bytes[:pending_length], pending_charset, output[end:])
    return output[: append_bytes(output, end, value[offset:])]


@inline
def decode_field(parser: ParserState, value: Bytes) -> Bytes:
    """Return `value` decoded into `parser.field_buffer`, or itself if it has no encoded words."""
    start = find_bytes(value, 0, _ENCODED_WORD_START, 2)
    return value if start == len(value) else _decode_encoded_words(parser, value, start)


@inline
def _limit_content_field(parser: ParserState, value: Bytes, role: int) -> Bytes:
    return value if role == NO_TOKENS else limits.truncate_part_field(parser, value)


@inline
def _store_field(parser: ParserState, kind: int, value: Bytes, role: int) -> None:
    """Store the first occurrence of each field that later stages need."""
    part, summary = parser.part, parser.summary
    if kind == CONTENT_TYPE and not len(part.content_type):
        part.content_type = _limit_content_field(parser, value, role)
    elif kind == ENCODING and not len(part.encoding):
        part.encoding = _limit_content_field(parser, value, role)
    elif kind == DISPOSITION and not len(part.disposition):
        part.disposition = _limit_content_field(parser, value, role)
    elif role == TOP_LEVEL:
        if kind == SUBJECT_FIELD and not len(summary.subject):
            summary.subject = value
        elif kind == FROM and not len(summary.sender):
            summary.sender = value
        elif kind == MESSAGE_ID and not len(summary.message_id):
            summary.message_id = value
        elif kind == DATE and not len(summary.date):
            summary.date = value


@inline
def _extract_route(value: Bytes) -> Bytes:
    """Return the hosts and protocol of a Received `value`: the text before its queue id or date."""
    value = value[: find_byte(value, 0, SEMICOLON)]
    offset = find_bytes(value, 1, _ID, 3)
    while offset < len(value) and value[offset - 1] > SPACE:
        offset = find_bytes(value, offset + 1, _ID, 3)
    return value[:offset]


@inline
def _add_field(parser: ParserState, name: Bytes, name_hash: int, kind: int, value: Bytes) -> None:
    if parser.is_tracing:
        append_trace(parser, name[:0], TRACE_FIELD)
    add_hashed_token(parser, name, name_hash, HEADER)
    if parser.is_tracing:
        append_trace(parser, name, TRACE_FIELD)
    if kind >= DATE:
        _add_field_shape(parser, value, name_hash)
    if (
        kind == NAME_ONLY
        or kind == DATE
        or (kind == UNKNOWN and len(strip_whitespace(value)) > _MAX_UNKNOWN_VALUE_BYTES)
    ):
        return
    if kind == LINKS_ONLY:
        add_links(parser, value)
    elif kind == RECEIVED:
        add_words(parser, _extract_route(value), HEADER, name_hash)
    elif kind == SUBJECT_FIELD:
        subject = remove_verdict_tags(parser, decode_field(parser, value))
        add_words(parser, subject, SUBJECT, name_hash)
    elif name_hash == _AUTHENTICATION_RESULTS:
        results = remove_verdict_methods(parser, value)
        add_words(parser, decode_field(parser, results), HEADER, name_hash)
    else:
        add_words(parser, decode_field(parser, value), HEADER, name_hash)


@kernel
def parse_header(parser: ParserState, text: Bytes, start: int, role: int) -> int:
    """Parse the header at `start` into `parser.part` and tokens. Return the start of the body."""
    part = parser.part
    part.content_type = part.encoding = part.disposition = text[:0]
    offset, is_malformed = start, False
    while True:
        name, value, offset = read_next_field(parser, text, offset, offset == start)
        if not len(name):
            return offset
        kind, name_hash = get_field_kind(name)
        if kind == IGNORED:
            continue
        value = limits.truncate_text(
            parser, value, MAX_FIELD_BYTES, limits.FIELD * (role != NO_TOKENS)
        )
        if kind > RECEIVED:
            _store_field(parser, kind, value, role)
        needs_tokens = role == TOP_LEVEL or kind == SUBJECT_FIELD or kind == FROM
        is_malformed |= kind == MALFORMED
        if role == NO_TOKENS or not (needs_tokens or is_malformed):
            continue
        field_bytes = len(name) + len(value)
        is_reserved = limits.try_reserve_field(parser, kind, name_hash, field_bytes)
        if is_reserved and not is_verdict_field(name, kind, value):
            if needs_tokens and kind != MALFORMED:
                _add_field(parser, name, name_hash, kind, value)
            # Some mail clients display everything after a malformed line as the body.
            if is_malformed:
                add_words(parser, value, BODY, 0)
