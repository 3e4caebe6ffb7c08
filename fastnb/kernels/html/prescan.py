"""Scan the start of an HTML part for its declared charset and its doctype."""

from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.html.elements import (
    IN_HEAD,
    RAW_TEXT,
    ROOT,
    get_element_kind,
    get_element_kinds,
    hash_keyword,
    precompute_keyword_hash,
)
from fastnb.kernels.html.tokeniser import (
    CHARSET,
    CONTENT,
    HTTP_EQUIV,
    find_caseless,
    find_raw_text_end,
    find_tag_name_start,
    find_word_end,
    get_attribute,
    has_attribute,
    parse_attributes,
    read_tag_name,
    skip_comment,
    skip_html_spaces,
)
from fastnb.kernels.text.scan import (
    APOSTROPHE,
    EQUALS,
    GREATER,
    LESS,
    QUOTE,
    SEMICOLON,
    find_byte,
    get_byte,
    peek_lowercase,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import pack_bytes
from fastnb.runtime.lang.jit import kernel

# The standard's prescan limit. Browsers continue past it until the end of the head.
_PRESCAN_BYTES = 1024
_META, _BODY = get_element_kinds("meta body")
_CONTENT_TYPE = precompute_keyword_hash(b"content-type")
_CHARSET, _DOCTYPE, _HTML = pack_bytes(b"charset"), pack_bytes(b"!doctype"), pack_bytes(b"html")
_XHTML, _HTML_4, _HTML_401 = pack_bytes(b"xhtml"), pack_bytes(b"html 4.0"), pack_bytes(b"4.01")
_TRANSITIONAL, _FRAMESET, _HTTP = map(pack_bytes, (b"transiti", b"frameset", b"http"))


@kernel
def _extract_charset(content: Bytes) -> Bytes:
    """Return the charset label in `content`, such as "text/html; charset=koi8-r"."""
    offset = 0
    while get_byte(content, offset) != EQUALS or not offset:
        offset = find_caseless(content, offset, _CHARSET, 7)
        if offset == len(content):
            return content[:0]
        offset = skip_html_spaces(content, offset + 7)
    offset = skip_html_spaces(content, offset + 1)
    quote = get_byte(content, offset)
    if quote == QUOTE or quote == APOSTROPHE:
        end = find_byte(content, offset + 1, quote)
        return content[offset + 1 : end] if end < len(content) else content[:0]
    return content[offset : find_word_end(content, offset, SEMICOLON, SEMICOLON, SEMICOLON)]


@kernel
def find_meta_charset(parser: ParserState, source: Bytes) -> Bytes:
    """Return the first charset label in a meta tag of the undecoded `source`, or an empty span."""
    html, in_head = parser.html, True
    offset = find_byte(source, 0, LESS)
    while offset < len(source) and (in_head or offset < _PRESCAN_BYTES):
        start = find_tag_name_start(source, offset)
        if not start:
            offset = find_byte(source, max(skip_comment(source, offset), offset + 1), LESS)
            continue
        name, is_start_tag = read_tag_name(source, start), start == offset + 1
        kind = get_element_kind(hash_keyword(name))
        offset = parse_attributes(html, source, start + len(name))
        if is_start_tag and kind == _META and offset < len(source):
            label = get_attribute(html, source, CHARSET)
            pragma_hash = hash_keyword(get_attribute(html, source, HTTP_EQUIV))
            if not has_attribute(html, CHARSET) and pragma_hash == _CONTENT_TYPE:
                label = _extract_charset(get_attribute(html, source, CONTENT))
            if len(strip_whitespace(label)):
                return strip_whitespace(label)
        if is_start_tag and kind & RAW_TEXT:
            offset = find_raw_text_end(source, offset, kind, name)
        in_head = in_head and kind & (IN_HEAD | ROOT) != 0 and kind != _BODY
        offset = find_byte(source, offset, LESS)
    return source[:0]


@kernel
def _has_keyword(doctype: Bytes, keyword: int, length: int) -> bool:
    return find_caseless(doctype, 0, keyword, length) < len(doctype)


@kernel
def is_quirks_mode(source: Bytes) -> bool:
    """Return whether browsers use quirks mode, where a table inherits no colour or font size."""
    offset = skip_html_spaces(source, 0)
    while get_byte(source, offset) == LESS and peek_lowercase(source, offset + 1, 8) != _DOCTYPE:
        if find_tag_name_start(source, offset) or skip_comment(source, offset) == offset:
            return True
        offset = skip_html_spaces(source, skip_comment(source, offset))
    if get_byte(source, offset) != LESS:
        return True
    doctype = strip_whitespace(source[offset + 9 : find_byte(source, offset, GREATER)])
    if peek_lowercase(doctype, 0, 4) != _HTML:
        return True
    if len(doctype) == 4 or _has_keyword(doctype, _XHTML, 5):
        return False
    if _has_keyword(doctype, _TRANSITIONAL, 8) or _has_keyword(doctype, _FRAMESET, 8):
        return not (_has_keyword(doctype, _HTML_401, 4) and _has_keyword(doctype, _HTTP, 4))
    return not _has_keyword(doctype, _HTML_4, 8)
