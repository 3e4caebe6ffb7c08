"""Find the URLs in visible text or in an attribute, and add their hosts as tokens.

Paths give no tokens, because they are mostly tracking codes. A URL that a mail gateway or a
redirector has wrapped is replaced by its target. `add_text` adds both words and links.
"""

from fastnb.kernels.abi.constants import BODY
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text.folding import fold_character
from fastnb.kernels.text.hashing import ABSENT, build_lookup_table, look_up_name, lowercase_name
from fastnb.kernels.text.hosts import add_host, decode_percent_escapes, parse_host
from fastnb.kernels.text.scan import (
    AMPERSAND,
    AT_SIGN,
    BACKSLASH,
    CLOSE_SQUARE,
    COLON,
    COMMA,
    CR,
    DASH,
    DOT,
    GREATER,
    HASH,
    LESS,
    LF,
    OPEN_PAREN,
    OPEN_SQUARE,
    PERCENT,
    QUESTION,
    QUOTE,
    SLASH,
    SPACE,
    TAB,
    UNDERSCORE,
    find_byte,
    find_bytes,
    find_last_byte,
    get_byte,
    has_prefix,
    is_digit,
    is_letter,
    strip_whitespace,
)
from fastnb.kernels.text.unicode_tables import BIGRAM
from fastnb.kernels.text.words import add_words
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import find_lowest_bit, make_mask, pack_bytes
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

# The location of the target URL: a query parameter, a query parameter with Proofpoint's escapes,
# the remainder of the path after its prefix, or the last path segment.
_IN_PARAMETER, _IN_PROOFPOINT_PARAMETER, _IN_PATH_SUFFIX, _IN_LAST_SEGMENT = range(4)
_GOOGLE = [
    (b"/url?", _IN_PARAMETER, b"q="),
    (b"/url?", _IN_PARAMETER, b"url="),
    (b"/amp/s/", _IN_PATH_SUFFIX, b""),
]
_PROOFPOINT = [
    (b"/v1/", _IN_PARAMETER, b"u="),
    (b"/v2/", _IN_PROOFPOINT_PARAMETER, b"u="),
    (b"/v3/__", _IN_PATH_SUFFIX, b""),
]
_SAFE_LINKS = [(b"", _IN_PARAMETER, b"url=")]
# Patterns of (path prefix, location, parameter name), for a host and its direct subdomains.
_GATEWAYS = {
    b"safelinks.protection.outlook.com": _SAFE_LINKS,
    b"safelinks.protection.office365.us": _SAFE_LINKS,
    b"urldefense.com": _PROOFPOINT,
    b"urldefense.us": _PROOFPOINT,
    b"urldefense.proofpoint.com": _PROOFPOINT,
    b"linkprotect.cudasvc.com": [(b"/url?", _IN_PARAMETER, b"a=")],
    b"secure-web.cisco.com": [(b"/", _IN_LAST_SEGMENT, b"")],
    b"trendmicro.com": [(b"/wis/clicktime/", _IN_PARAMETER, b"url=")],
    b"clicktime.symantec.com": [(b"/", _IN_PARAMETER, b"u=")],
    b"protect2.fireeye.com": [(b"/", _IN_PARAMETER, b"u=")],
    b"protect.checkpoint.com": [(b"/v2/___", _IN_PATH_SUFFIX, b"")],
    # Sophos and Mimecast expose only the target's domain in plain text.
    b"protection.sophos.com": [(b"", _IN_PARAMETER, b"d=")],
    b"mimecast.com": [(b"/s/", _IN_PARAMETER, b"domain=")],
    b"m.mimecastprotect.com": [(b"/s/", _IN_PARAMETER, b"domain=")],
    b"google.com": _GOOGLE,
    b"youtube.com": [(b"/redirect?", _IN_PARAMETER, b"q=")],
    b"facebook.com": [(b"/l.php?", _IN_PARAMETER, b"u=")],
}
# Each pattern is a row: its location, whether the host has a next row, and two NUL-padded strings.
_TEXT_BYTES = 16
_ROW_LOCATION = 0
_ROW_HAS_NEXT = 1
_ROW_PATH = 2
_ROW_PARAMETER = 2 + _TEXT_BYTES
_ROW_BYTES = 2 + 2 * _TEXT_BYTES
_rows, _first_row_by_host = bytearray(), {}
for _host, _patterns in _GATEWAYS.items():
    _first_row_by_host[_host] = len(_rows)
    for _number, (_path, _location, _name) in enumerate(_patterns, 1):
        _rows += bytes([_location, _number < len(_patterns)])
        _rows += _path.ljust(_TEXT_BYTES, b"\0") + _name.ljust(_TEXT_BYTES, b"\0")
_GATEWAY_ROWS, _FIRST_ROWS = make_constant(Bytes, _rows), build_lookup_table(_first_row_by_host)
_TWO_UNDERSCORES = make_constant(Bytes, b"__")  # terminates an `_IN_PATH_SUFFIX` target
_MAX_GATEWAY_DEPTH = 4  # mail passes few gateways, and each level costs a pass over the URL

_SCHEME_SEPARATOR = pack_bytes(b"://")
# After these schemes a browser accepts zero or more slashes or backslashes.
_WEB_SCHEMES = build_lookup_table(dict.fromkeys((b"http", b"https", b"ftp", b"ws", b"wss"), 1))
# In prose, these bytes terminate a host. Other punctuation is stripped only from its end.
_HOST_TERMINATORS = make_constant(Bytes, (byte in b"()[]{}|^`',;" for byte in range(0x80)))
_NO_LINK = -1


@inline
def _get_row_text(offset: int) -> Bytes:
    return _GATEWAY_ROWS[offset : find_byte(_GATEWAY_ROWS, offset, 0)]


@kernel
def _get_query_parameter(path: Bytes, name: Bytes) -> Bytes:
    query = path[: find_byte(path, 0, HASH)]
    start = find_byte(query, 0, QUESTION) + 1
    while start < len(query):
        end = find_byte(query, start, AMPERSAND)
        if has_prefix(query[start:end], name):
            return query[start + len(name) : end]
        start = end + 1
    return path[:0]


@kernel
def _unescape_proofpoint(url: Bytes, output: Bytes) -> Bytes:
    """Reverse Proofpoint's escapes, which are "-" for "%" and "_" for "/"."""
    for offset in range(len(url)):
        byte = url[offset]
        output[offset] = PERCENT if byte == DASH else SLASH if byte == UNDERSCORE else byte
    return output[: len(url)]


@kernel
def _extract_target_url(path: Bytes, row: int, output: Bytes) -> Bytes:
    location, prefix = _GATEWAY_ROWS[row + _ROW_LOCATION], _get_row_text(row + _ROW_PATH)
    if not has_prefix(path, prefix):
        return path[:0]
    if location == _IN_PATH_SUFFIX:
        suffix, end = path[len(prefix) :], 0
        while end < len(suffix) and not has_prefix(suffix[end:], _TWO_UNDERSCORES):
            end += 1
        return suffix[:end]
    if location == _IN_LAST_SEGMENT:
        return decode_percent_escapes(path[min(find_byte(path, 1, SLASH) + 1, len(path)) :], output)
    url = _get_query_parameter(path, _get_row_text(row + _ROW_PARAMETER))
    return decode_percent_escapes(
        _unescape_proofpoint(url, output) if location == _IN_PROOFPOINT_PARAMETER else url, output
    )


@kernel
def _unwrap_gateway_url(host: Bytes, path: Bytes, output: Bytes) -> Bytes:
    """Return the target of a gateway URL, or an empty span. `path` may overlap `output`."""
    row = look_up_name(_FIRST_ROWS, host)
    if row == ABSENT:
        row = look_up_name(_FIRST_ROWS, host[min(find_byte(host, 0, DOT) + 1, len(host)) :])
    while row != ABSENT:
        url = _extract_target_url(path, row, output)
        if len(url):
            return url
        row = row + _ROW_BYTES if _GATEWAY_ROWS[row + _ROW_HAS_NEXT] else ABSENT
    return path[:0]


@inline
def _is_slash(byte: int) -> bool:
    return (byte == SLASH) | (byte == BACKSLASH)


@inline
def _match_authority_terminators(text: Bytes, offset: int) -> int:
    mask = match_byte(text, offset, SLASH) | match_byte(text, offset, BACKSLASH)
    return mask | match_byte(text, offset, QUESTION) | match_byte(text, offset, HASH)


@inline
def _match_prose_terminators(text: Bytes, offset: int) -> int:
    mask = match_range(text, offset, 0, SPACE) | match_byte(text, offset, QUOTE)
    return mask | match_byte(text, offset, LESS) | match_byte(text, offset, GREATER)


@inline
def _read_authority(text: Bytes, start: int, is_prose: bool) -> Bytes:
    offset = start
    while offset < len(text):
        terminators = (
            _match_authority_terminators(text, offset)
            | _match_prose_terminators(text, offset) * is_prose
        )
        if terminators:
            return text[start : offset + find_lowest_bit(terminators)]
        offset += BLOCK
    return text[start:]


@kernel
def _find_authority_start(parser: ParserState, url: Bytes) -> int:
    """Return the offset of the authority in `url`, or `_NO_LINK` if it has none."""
    offset = 0
    while is_letter(get_byte(url, offset)):
        offset += 1
    has_scheme = offset > 0 and get_byte(url, offset) == COLON
    start = offset + 1 if has_scheme else 0
    is_web = (
        has_scheme and look_up_name(_WEB_SCHEMES, lowercase_name(parser, url[:offset])) != ABSENT
    )
    offset = start
    while _is_slash(get_byte(url, offset)):
        offset += 1
    return offset if is_web or offset - start >= 2 else _NO_LINK


@kernel
def _add_link(parser: ParserState, authority: Bytes, path: Bytes) -> None:
    host = parse_host(parser, authority)
    for _ in range(_MAX_GATEWAY_DEPTH):
        url = _unwrap_gateway_url(host, path, parser.link_buffer) if len(path) > 1 else path[:0]
        if not len(url):
            break
        start = max(_find_authority_start(parser, url), 0)  # some gateways omit the scheme
        authority = _read_authority(url, start, False)
        host, path = parse_host(parser, authority), url[start + len(authority) :]
    add_host(parser, host)


@inline
def add_url_host(parser: ParserState, url: Bytes, start: int) -> None:
    """Add the host of the complete URL `url`, whose authority is at offset `start`."""
    authority = _read_authority(url, start, False)
    _add_link(parser, authority, url[start + len(authority) :])


@kernel
def _remove_tabs_and_newlines(url: Bytes, output: Bytes) -> Bytes:
    """Return `url` without tabs and newlines, which a browser ignores anywhere in a URL."""
    i = 0
    while i < len(url) and not match_range(url, i, TAB, CR) & make_mask(len(url) - i):
        i += BLOCK
    if i >= len(url):
        return url
    end = 0
    for i in range(len(url)):
        output[end] = url[i]
        end += url[i] != TAB and url[i] != LF and url[i] != CR
    return output[:end]


@kernel
def add_url(parser: ParserState, url: Bytes) -> None:
    """Add the host of the complete URL `url`, such as a decoded attribute value."""
    url = _remove_tabs_and_newlines(
        strip_whitespace(url)[: len(parser.link_buffer)], parser.link_buffer
    )
    start = _find_authority_start(parser, url)
    if start != _NO_LINK:
        add_url_host(parser, url, start)


@kernel
def _strip_trailing_punctuation(authority: Bytes) -> Bytes:
    """Return `authority` without any punctuation or prose that directly follows the host."""
    offset = end = find_last_byte(authority, AT_SIGN) + 1
    if get_byte(authority, offset) == OPEN_SQUARE:  # an IPv6 address
        return authority[: find_byte(authority, offset, CLOSE_SQUARE) + 1]
    while offset < len(authority):
        byte = authority[offset]
        if byte < len(_HOST_TERMINATORS):
            if _HOST_TERMINATORS[byte]:
                break
            offset += 1
            end = offset if is_letter(byte) | is_digit(byte) else end
            continue
        # In a script without spaces, prose continues directly after a URL.
        input_length, kind, folded_bytes, length = fold_character(authority, offset, False)
        if (length and folded_bytes & 0xFF == SPACE) or (
            kind == BIGRAM and offset > 0 and is_letter(authority[offset - 1])
        ):
            break
        end = offset = offset + input_length
    return authority[:end]


@inline
def _read_path(text: Bytes, start: int) -> Bytes:
    """Return the path at `start`. It ends at "(", "[" or ",", which may precede another link."""
    offset = start
    while offset < len(text):
        terminators = _match_prose_terminators(text, offset) | match_byte(text, offset, COMMA)
        terminators |= match_byte(text, offset, OPEN_PAREN) | match_byte(text, offset, OPEN_SQUARE)
        if terminators:
            return text[start : offset + find_lowest_bit(terminators)]
        offset += BLOCK
    return text[start:]


@kernel
def add_links(parser: ParserState, text: Bytes) -> None:
    """Add the host of every URL in the prose `text`, except a URL inside another's path."""
    offset = find_bytes(text, 0, _SCHEME_SEPARATOR, 3)
    while offset < len(text):
        offset += 3
        while _is_slash(get_byte(text, offset)):
            offset += 1
        raw_authority = _read_authority(text, offset, True)
        authority = _strip_trailing_punctuation(raw_authority)
        offset += len(authority)
        path = _read_path(text, offset) if len(authority) == len(raw_authority) else text[:0]
        _add_link(parser, authority, path[: len(parser.link_buffer)])
        offset = find_bytes(text, offset + len(path), _SCHEME_SEPARATOR, 3)


@kernel
def add_text(parser: ParserState, text: Bytes) -> None:
    """Add the body words and the links of the UTF-8 `text`."""
    add_words(parser, text, BODY, 0)
    add_links(parser, text)
