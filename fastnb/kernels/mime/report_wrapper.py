"""Find the mail inside SpamAssassin's report wrapper (its `report_safe` setting).

A wrapper has two parts: the report, and the original mail with `x-spam-type=original`. A sender
could forge one to hide the first part, so it is unwrapped only if it was created after delivery.
"""

from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime.fields import RECEIVED, find_header_start, get_field_kind, read_next_field
from fastnb.kernels.mime.headers import NO_TOKENS, parse_header
from fastnb.kernels.mime.multipart import NO_LEVEL, find_next_delimiter
from fastnb.kernels.text.scan import (
    OPEN_SQUARE,
    SPACE,
    find_byte,
    find_next_line,
    has_prefix,
    is_digit,
    peek_lowercase,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import pack_bytes
from fastnb.runtime.lang.jit import kernel
from fastnb.runtime.lang.spans import make_constant

_ORIGINAL_PARAMETER = make_constant(Bytes, b"x-spam-type=original")
_SPAMASSASSIN = make_constant(Bytes, b"SpamAssassin")
_X_SPAM_PREFIX, _IPV6 = pack_bytes(b"x-spam-"), pack_bytes(b"ipv6:")
# The prefixes of loopback and private addresses (RFC 1918, 4193 and 4291), space-terminated.
_PRIVATE_PREFIXES = make_constant(
    Bytes,
    b"127. 10. 192.168. ::1] fc fd fe80: " + b"".join(b"172.%d. " % n for n in range(16, 32)),
)


@kernel
def _has_substring(text: Bytes, pattern: Bytes) -> bool:
    offset = find_byte(text, 0, pattern[0])
    while offset < len(text) and not has_prefix(text[offset:], pattern):
        offset = find_byte(text, offset + 1, pattern[0])
    return offset < len(text)


@kernel
def _is_private_address(address: Bytes) -> bool:
    start = 0
    while start < len(_PRIVATE_PREFIXES):
        end = find_byte(_PRIVATE_PREFIXES, start, SPACE)
        if has_prefix(address, _PRIVATE_PREFIXES[start:end]):
            return True
        start = end + 1
    return False


@kernel
def _has_public_address(value: Bytes) -> bool:
    """Return whether the Received `value` has a public IP address in square brackets."""
    start = find_byte(value, 0, OPEN_SQUARE) + 1
    while start < len(value):
        start += 5 * (peek_lowercase(value, start, 5) == _IPV6)
        if start < len(value) and is_digit(value[start]) and not _is_private_address(value[start:]):
            return True
        start = find_byte(value, start, OPEN_SQUARE) + 1
    return False


@kernel
def _is_local_wrapper(parser: ParserState, message: Bytes) -> bool:
    """Return whether SpamAssassin wrote the header, with no later hop from a public address."""
    offset = start = find_header_start(message)
    has_spam_field = False
    while True:
        name, value, offset = read_next_field(parser, message, offset, offset == start)
        if not len(name):
            return has_spam_field
        has_spam_field |= peek_lowercase(name, 0, 7) == _X_SPAM_PREFIX
        if get_field_kind(name)[0] == RECEIVED:
            if _has_public_address(value):
                return False
            if _has_substring(value, _SPAMASSASSIN):
                return True


@kernel
def find_wrapped_mail(parser: ParserState, message: Bytes, first_delimiter: int) -> Bytes:
    """Return the original mail, or an empty span if `message` is not a local wrapper.

    `first_delimiter` is the offset of the first delimiter line of the outer multipart.
    """
    delimiter, level, is_closing = find_next_delimiter(
        parser, message, find_next_line(message, first_delimiter)
    )
    if level == NO_LEVEL or is_closing:
        return message[:0]
    start = parse_header(parser, message, find_next_line(message, delimiter), NO_TOKENS)
    if not _has_substring(parser.part.content_type, _ORIGINAL_PARAMETER):
        return message[:0]
    end, level, is_closing = find_next_delimiter(parser, message, start)
    is_last = level == NO_LEVEL or is_closing
    return message[start:end] if is_last and _is_local_wrapper(parser, message) else message[:0]
