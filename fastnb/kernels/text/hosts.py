"""Parse the authority of a URL to the host that a browser would open, and add the host's tokens.

This follows the WHATWG URL standard wherever that determines the host.
"""

from fastnb.kernels.abi.constants import LINK
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text.folding import fold_character
from fastnb.kernels.text.scan import (
    AT_SIGN,
    CASE_BIT,
    CLOSE_SQUARE,
    COLON,
    DOT,
    OPEN_SQUARE,
    PERCENT,
    SPACE,
    ZERO,
    find_byte,
    find_last_byte,
    get_byte,
    is_digit,
    parse_hex_digit,
    peek_bytes,
)
from fastnb.kernels.text.words import add_name_token
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import make_mask, pack_bytes, store_word
from fastnb.runtime.lang.byte_vectors import BLOCK, lower_block, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

_NUMERIC_HOST = make_constant(Bytes, b"#address")  # the token that all IP addresses share
_MAX_SECOND_LEVEL_BYTES = 3  # as in co.uk and com.br
_LOWER_X = ord("x")
_IDEOGRAPHIC_STOPS = pack_bytes("。".encode()), pack_bytes("｡".encode())  # dots in a host
_NO_NUMBER = -1
_IPV4_BYTES = 4


@inline
def _decode_percent_escape(text: Bytes, offset: int) -> tuple[int, int]:
    """Return the value and the end offset of the percent escape or literal byte at `offset`."""
    value = parse_hex_digit(get_byte(text, offset + 1)) << 4 | parse_hex_digit(
        get_byte(text, offset + 2)
    )
    return (
        (value, offset + 3)
        if text[offset] == PERCENT and value >= 0
        else (int(text[offset]), offset + 1)
    )


@kernel
def decode_percent_escapes(text: Bytes, output: Bytes) -> Bytes:
    """Percent-decode `text` into `output`, which may be the same buffer, and return the result."""
    offset = end = 0
    while offset < len(text):
        output[end], offset = _decode_percent_escape(text, offset)
        end += 1
    return output[:end]


@kernel
def _fold_host(name: Bytes, output: Bytes) -> Bytes:
    """Fold `name` like a word, which approximates IDNA. Return an empty span if it is too long."""
    offset = end = 0
    while offset < len(name):
        if end + 8 > len(output):
            return output[:0]
        prefix = peek_bytes(name, offset, 3)
        input_length, _, folded_bytes, length = fold_character(name, offset, False)
        if prefix == _IDEOGRAPHIC_STOPS[0] or prefix == _IDEOGRAPHIC_STOPS[1]:
            folded_bytes, length = DOT, 1
        elif folded_bytes & 0xFF <= SPACE and length:
            break
        store_word(output, end, folded_bytes)
        offset += input_length
        end += length
    return output[:end]


@kernel
def _parse_ipv4_part(label: Bytes) -> int:
    """Parse `label` as decimal, octal after "0" or hex after "0x", or return `_NO_NUMBER`."""
    base, start = 10, 0
    if get_byte(label, 0) == ZERO and len(label) > 1:
        base, start = (16, 2) if label[1] | CASE_BIT == _LOWER_X else (8, 1)
    value = 0
    for offset in range(start, len(label)):
        if not 0 <= parse_hex_digit(label[offset]) < base or value >> 8 * _IPV4_BYTES:
            return _NO_NUMBER
        value = value * base + parse_hex_digit(label[offset])
    return value if len(label) else _NO_NUMBER


@kernel
def format_ipv4(address: int, output: Bytes) -> int:
    """Write `address` to `output` in dotted-decimal notation, and return the length."""
    end = 0
    for shift in range(8 * (_IPV4_BYTES - 1), -1, -8):
        octet = address >> shift & 0xFF
        for divisor in (100, 10, 1):
            output[end] = ZERO + octet // divisor % 10
            end += octet >= divisor or divisor == 1
        output[end] = DOT
        end += 1
    return end - 1


@kernel
def _normalise_ipv4(host: Bytes, output: Bytes) -> Bytes:
    """Return `host` in dotted-decimal notation, or an empty span if it is not an IPv4 address."""
    address, offset, remaining_bytes = 0, 0, _IPV4_BYTES
    while offset <= len(host):
        dot = find_byte(host, offset, DOT)
        # Each part is one byte, except the last, which fills the remaining bytes.
        value, size = _parse_ipv4_part(host[offset:dot]), remaining_bytes if dot == len(host) else 1
        if value == _NO_NUMBER or not remaining_bytes or value >> 8 * size:
            return output[:0]
        address, offset, remaining_bytes = (
            address << 8 * size | value,
            dot + 1,
            remaining_bytes - size,
        )
    return output[: format_ipv4(address, output)]


@kernel
def parse_host(parser: ParserState, authority: Bytes) -> Bytes:
    """Return the lowercase host of `user@host:port`. The result is in `parser.host_buffer`."""
    output, special_mask = parser.host_buffer, match_range(authority, 0, 0x80, 0xFF)
    special_mask |= match_byte(authority, 0, AT_SIGN) | match_byte(authority, 0, PERCENT)
    special_mask |= match_byte(authority, 0, OPEN_SQUARE)
    if len(authority) <= BLOCK and not special_mask & make_mask(len(authority)):
        lower_block(output, 0, authority, 0)
        host = output[: find_byte(authority, 0, COLON)]
    else:
        # Skip the user information, which can imitate a host, as in "bank.com@".
        name = authority[find_last_byte(authority, AT_SIGN) + 1 :]
        if get_byte(name, 0) == OPEN_SQUARE:
            return _fold_host(name[: find_byte(name, 0, CLOSE_SQUARE) + 1], output)
        name = name[: min(find_byte(name, 0, COLON), len(parser.folded_text))]
        is_escaped = find_byte(name, 0, PERCENT) < len(name)
        host = _fold_host(
            decode_percent_escapes(name, parser.folded_text) if is_escaped else name, output
        )
    while len(host) and host[len(host) - 1] == DOT:
        host = host[: len(host) - 1]
    return host


@inline
def _get_domain(host: Bytes) -> Bytes:
    last_dot = find_last_byte(host, DOT)
    dot = find_last_byte(host[: max(last_dot, 0)], DOT)
    # Under a two-letter country code, a short second-level label is treated as part of the suffix.
    if dot > 0 and len(host) - last_dot == 3 and last_dot - dot <= _MAX_SECOND_LEVEL_BYTES + 1:
        dot = find_last_byte(host[:dot], DOT)
    return host[dot + 1 :] if dot > 0 else host


@kernel
def add_host(parser: ParserState, host: Bytes) -> None:
    """Add tokens for `host`, a result of `parse_host`, and its domain. May overwrite `host`."""
    if not len(host):
        return
    is_ip_address = host[0] == OPEN_SQUARE
    ipv4_text = _normalise_ipv4(host, parser.host_buffer) if is_digit(host[0]) else host[:0]
    if len(ipv4_text):
        host, is_ip_address = ipv4_text, True
    if len(host) < BLOCK:  # a longer host is a tracking code
        add_name_token(parser, host, LINK)
    domain = _NUMERIC_HOST if is_ip_address else _get_domain(host)
    if is_ip_address or len(domain) < min(len(host), BLOCK):
        add_name_token(parser, domain, LINK)
