"""Tokenise the value of a record's field as a number, an IP address, a link, an address or text.

The kind is inferred from the text alone, so the number 3 and a file's "3" give the same tokens.

An IP address gives a token for itself and for two networks that contain it. An IPv6 address is
parsed into eight 16-bit groups and formatted by RFC 5952, so every notation gives the same tokens.
"""

from fastnb.kernels.abi.constants import FORM, TAG_MASK, TRACE_FIELD
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text.hashing import hash_bytes
from fastnb.kernels.text.hosts import add_host, format_ipv4, parse_host
from fastnb.kernels.text.links import add_text, add_url_host
from fastnb.kernels.text.scan import (
    AT_SIGN,
    CLOSE_SQUARE,
    COLON,
    DASH,
    DOT,
    GREATER,
    LESS,
    NINE,
    OPEN_SQUARE,
    PERCENT,
    SLASH,
    SPACE,
    ZERO,
    append_bytes,
    find_byte,
    find_last_byte,
    get_byte,
    is_digit,
    is_letter,
    parse_hex_digit,
    peek_bytes,
    strip_whitespace,
)
from fastnb.kernels.text.words import add_hashed_token
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import make_mask, pack_bytes
from fastnb.runtime.lang.byte_vectors import BLOCK, lower_block, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

# Unsplit tokens are few and informative, so a separate zone keeps a field's words from outweighing
# them. With HEADER, the rule would treat the record as a mail, and an unfamiliar one.
_UNSPLIT_ZONE = FORM
_MAX_TRACE_ENTRY_BYTES = 128  # so that a token and its zone fit the buffer of `explain`
_ESCAPE_BYTES = 4  # the length of `append_trace`'s escape for a terminator byte

_NO_ADDRESS = _NO_GAP = -1
_GROUP_COUNT, _GROUP_BITS, _IPV4_BITS = 8, 16, 32
# The address itself, the usual subnet, and the usual block of one site or provider.
_IPV4_PREFIXES, _IPV6_PREFIXES = (32, 24, 16), (128, 64, 48)
_IPV4_MAPPED_GROUP = 0xFFFF  # the sixth group of an IPv4 address that a dual-stack socket reports
_HEX_DIGITS = make_constant(Bytes, b"0123456789abcdef")

_MAX_UNSPLIT_BYTES = 2048  # a longer value is only split into words
_SCHEME_SEPARATOR, _WWW = pack_bytes(b"://"), pack_bytes(b"www.")
_NO_LINK = -1
_ABOUT_PREFIX = make_constant(Bytes, b"#about=")


@kernel
def truncate_for_trace(text: Bytes) -> Bytes:
    """Return the longest prefix of whole characters of `text` that fits a trace entry."""
    entry_bytes = end = 0
    for offset in range(len(text)):
        if text[offset] & 0xC0 != 0x80:
            end = offset
        entry_bytes += 1 if text[offset] > TRACE_FIELD else _ESCAPE_BYTES
        if entry_bytes > _MAX_TRACE_ENTRY_BYTES:
            return text[:end]
    return text


@kernel
def add_unsplit_token(parser: ParserState, text: Bytes, first_index: int) -> None:
    """Add `text` as one token, unless its hash is already in `parser.keys[first_index:]`."""
    text_hash = hash_bytes(text, 0)
    if not text[len(text) - 1]:  # the hash pads with NULs, so it ignores trailing ones
        text_hash = hash_bytes(text, len(text))
    for index in range(first_index, parser.key_count):
        if not (parser.keys[index] ^ text_hash) & ~TAG_MASK:
            return
    add_hashed_token(
        parser, truncate_for_trace(text) if parser.is_tracing else text, text_hash, _UNSPLIT_ZONE
    )


@kernel
def _parse_ipv4(text: Bytes) -> int:
    """Parse exactly four decimal octets, since "3" and "1.5" in a field are not addresses."""
    address = offset = 0
    for octet_index in range(4):
        start, value = offset, 0
        while offset < start + 3 and is_digit(get_byte(text, offset)):
            value, offset = value * 10 + text[offset] - ZERO, offset + 1
        is_terminated = offset == len(text) if octet_index == 3 else get_byte(text, offset) == DOT
        if offset == start or value > 0xFF or not is_terminated:
            return _NO_ADDRESS
        address, offset = address << 8 | value, offset + 1
    return address


@kernel
def _parse_ipv6(text: Bytes, groups: Ints) -> bool:
    group_count, gap_index, offset = 0, _NO_GAP, 0
    if get_byte(text, 0) == COLON and get_byte(text, 1) == COLON:
        gap_index, offset = 0, 2
    while offset < len(text):
        start, value = offset, 0
        while offset < start + 4 and parse_hex_digit(get_byte(text, offset)) >= 0:
            value, offset = value << 4 | parse_hex_digit(text[offset]), offset + 1
        if offset == start or group_count == _GROUP_COUNT:
            return False
        if get_byte(text, offset) == DOT:  # the last two groups may be written as IPv4
            value = _parse_ipv4(text[start:])
            if value == _NO_ADDRESS or group_count > _GROUP_COUNT - 2:
                return False
            groups[group_count] = value >> _GROUP_BITS
            group_count, offset = group_count + 1, len(text)
        groups[group_count], group_count = value & make_mask(_GROUP_BITS), group_count + 1
        if offset < len(text) and (text[offset] != COLON or offset + 1 == len(text)):
            return False
        offset += 1
        if gap_index == _NO_GAP and get_byte(text, offset) == COLON:
            gap_index, offset = group_count, offset + 1
    if gap_index == _NO_GAP or group_count == _GROUP_COUNT:
        return gap_index == _NO_GAP and group_count == _GROUP_COUNT
    gap_length = _GROUP_COUNT - group_count
    for index in range(_GROUP_COUNT - 1, gap_index - 1, -1):
        groups[index] = groups[index - gap_length] if index - gap_length >= gap_index else 0
    return True


@kernel
def _format_ipv6(groups: Ints, out: Bytes) -> int:
    # The first longest run of two or more zero groups is omitted.
    gap_index, gap_length, run_length = _NO_GAP, 1, 0
    for index in range(_GROUP_COUNT):
        run_length = 0 if groups[index] else run_length + 1
        if run_length > gap_length:
            gap_index, gap_length = index + 1 - run_length, run_length
    end = index = 0
    while index < _GROUP_COUNT:
        if index == gap_index:
            out[end] = out[end + 1] = COLON
            end, index = end + 2, index + gap_length
            continue
        if end and out[end - 1] != COLON:
            out[end], end = COLON, end + 1
        for shift in range(_GROUP_BITS - 4, -1, -4):
            out[end] = _HEX_DIGITS[groups[index] >> shift & 0xF]
            end += groups[index] >> shift != 0 or shift == 0
        index += 1
    return end


@inline
def _add_network(parser: ParserState, end: int, prefix_bits: int, is_host: bool) -> None:
    """Add `parser.parameter_buffer[:end]` as a token, plus "/prefix_bits" unless `is_host`."""
    out = parser.parameter_buffer
    out[end], out[end + 1], out[end + 2] = SLASH, ZERO + prefix_bits // 10, ZERO + prefix_bits % 10
    add_unsplit_token(parser, out[: end if is_host else end + 3], parser.key_count)


@kernel
def _add_ip_address(parser: ParserState, value: Bytes) -> bool:
    """Add the tokens of `value` if it is an IP address. Return whether it is."""
    address, groups = _parse_ipv4(value), parser.lane_buffer
    if address == _NO_ADDRESS:
        if value[0] == OPEN_SQUARE and value[len(value) - 1] == CLOSE_SQUARE:
            value = value[1 : len(value) - 1]
        # An interface name may follow "%".
        if not _parse_ipv6(value[: find_byte(value, 0, PERCENT)], groups):
            return False
        if (
            groups[0] | groups[1] | groups[2] | groups[3] | groups[4]
            or groups[5] != _IPV4_MAPPED_GROUP
        ):
            for prefix_bits in _IPV6_PREFIXES:
                for index in range(prefix_bits // _GROUP_BITS, _GROUP_COUNT):
                    groups[index] = 0
                end = _format_ipv6(groups, parser.parameter_buffer)
                _add_network(parser, end, prefix_bits, prefix_bits == _GROUP_COUNT * _GROUP_BITS)
            return True
        address = groups[6] << _GROUP_BITS | groups[7]
    for prefix_bits in _IPV4_PREFIXES:
        end = format_ipv4(address & ~make_mask(_IPV4_BITS - prefix_bits), parser.parameter_buffer)
        _add_network(parser, end, prefix_bits, prefix_bits == _IPV4_BITS)
    return True


@inline
def _has_byte_in_range(text: Bytes, low: int, high: int) -> bool:
    for offset in range(0, len(text), BLOCK):
        if match_range(text, offset, low, high) & make_mask(len(text) - offset):
            return True
    return False


@inline
def _is_single_word(value: Bytes) -> bool:
    return 0 < len(value) <= _MAX_UNSPLIT_BYTES and not _has_byte_in_range(value, 0, SPACE)


@inline
def _to_lower_case(parser: ParserState, value: Bytes) -> Bytes:
    for offset in range(0, len(value), BLOCK):
        lower_block(parser.field_buffer, offset, value, offset)
    return parser.field_buffer[: len(value)]


@inline
def _skip_digits(value: Bytes, offset: int) -> int:
    while is_digit(get_byte(value, offset)):
        offset += 1
    return offset


@kernel
def _add_number(parser: ParserState, value: Bytes) -> bool:
    """Add the tokens of `value` if it is a number. Return whether it is.

    The second token is truncated to one significant digit, so that close numbers share it.
    """
    start = int(value[0] == DASH)
    int_end = _skip_digits(value, start)
    end = _skip_digits(value, int_end + 1) if get_byte(value, int_end) == DOT else int_end
    if int_end == start or end < len(value):
        return False
    out, has_significant_digit = parser.parameter_buffer, False
    end = append_bytes(out, 0, _ABOUT_PREFIX)
    for offset in range(len(value)):
        if has_significant_digit and offset >= int_end:
            break
        out[end], end = ZERO if has_significant_digit else value[offset], end + 1
        has_significant_digit |= value[offset] > ZERO
    add_unsplit_token(parser, value, parser.key_count)
    add_unsplit_token(parser, out[:end], parser.key_count)
    return True


@inline
def _find_authority_start(value: Bytes) -> int:
    offset = 0
    while is_letter(get_byte(value, offset)):
        offset += 1
    if offset and peek_bytes(value, offset, 3) == _SCHEME_SEPARATOR:
        return offset + 3
    return (
        0
        if peek_bytes(value, 0, 4) == _WWW and find_byte(value, 0, AT_SIGN) == len(value)
        else _NO_LINK
    )


@inline
def _is_mail_address(value: Bytes) -> bool:
    offset = find_byte(value, 0, AT_SIGN)
    if not 0 < offset < len(value) - 1 or find_byte(value, offset + 1, AT_SIGN) < len(value):
        return False
    if find_byte(value, offset, SLASH) < len(value) or find_byte(value, offset, COLON) < len(value):
        return False
    return find_byte(value, offset + 2, DOT) < len(value) - 1


@kernel
def _add_address(parser: ParserState, value: Bytes) -> bool:
    """If `value` is a link or an e-mail address, add it, its host and domain, and return True."""
    first_index, lower_value = parser.key_count, _to_lower_case(parser, value)
    start = _find_authority_start(lower_value)
    if start != _NO_LINK:
        add_url_host(parser, value, start)
    elif _is_mail_address(value):
        add_host(parser, parse_host(parser, value[find_byte(value, 0, AT_SIGN) + 1 :]))
    else:
        return False
    for index in range(first_index, parser.key_count):
        parser.keys[index] = parser.keys[index] & ~TAG_MASK | _UNSPLIT_ZONE
    add_unsplit_token(parser, lower_value, first_index)
    return True


@kernel
def add_value(parser: ParserState, value: Bytes) -> None:
    """Add the tokens of a field's `value`. The caller mixes in the field's namespace."""
    value, first_index = strip_whitespace(value), parser.key_count
    if len(value) and value[len(value) - 1] == GREATER:  # as in "Ann <ann@example.com>"
        start = find_last_byte(value, LESS) + 1
        address = value[start : len(value) - 1]
        if start and _is_single_word(address) and _add_address(parser, address):
            value = strip_whitespace(value[: start - 1])
    is_single_word = _is_single_word(value)
    if is_single_word and (
        _add_number(parser, value) or _add_ip_address(parser, value) or _add_address(parser, value)
    ):
        return
    # Words go in the body's zone: in a separate zone, an uninformative field would add noise.
    add_text(parser, value)
    # A single word with a digit is an identifier, for which `add_text` adds only shapes.
    if is_single_word and _has_byte_in_range(value, ZERO, NINE):
        add_unsplit_token(parser, _to_lower_case(parser, value), first_index)
