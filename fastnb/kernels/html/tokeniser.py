"""Tokenise HTML by the standard: delimit tags, comments and raw text, and parse attributes."""

from fastnb.kernels.abi.parser_state import HtmlParserState
from fastnb.kernels.html.elements import build_keyword_table, get_element_kinds, hash_markup_name
from fastnb.kernels.text.hashing import look_up_hash
from fastnb.kernels.text.scan import (
    APOSTROPHE,
    BANG,
    CR,
    EQUALS,
    GREATER,
    LESS,
    QUESTION,
    QUOTE,
    SLASH,
    SPACE,
    TAB,
    find_byte,
    find_bytes,
    get_byte,
    is_letter,
    peek_bytes,
    peek_lowercase,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import find_lowest_bit, load_word, make_mask, pack_bytes
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel

_ATTRIBUTE_NAMES = b"""href src action formaction poster data style class id hidden open popover
    color face size text link bgcolor background media type charset content http-equiv
    shadowrootmode"""
(
    HREF, SRC, ACTION, FORM_ACTION, POSTER, DATA, STYLE, CLASS, ID, HIDDEN, OPEN_ATTRIBUTE, POPOVER,
    COLOR, FACE, SIZE, TEXT, LINK, BGCOLOR, BACKGROUND, MEDIA, TYPE, CHARSET, CONTENT, HTTP_EQUIV,
    SHADOW_ROOT,
) = range(len(_ATTRIBUTE_NAMES.split()))  # fmt: skip
_ATTRIBUTES = build_keyword_table({name: i for i, name in enumerate(_ATTRIBUTE_NAMES.split())})

_SCRIPT, _PLAINTEXT = get_element_kinds("script plaintext")
_VERTICAL_TAB = 0x0B  # the only byte from TAB to CR that is not HTML whitespace
_TWO_DASHES, _COMMENT_START = pack_bytes(b"--"), pack_bytes(b"<!--")
_SCRIPT_NAME, _END_TAG = pack_bytes(b"script"), pack_bytes(b"</")
_LETTER_BITS = pack_bytes(b"\x40" * 8)
_UNESCAPED, _ESCAPED, _DOUBLY_ESCAPED = range(3)  # the script data states


@inline
def is_space(byte: int) -> bool:
    """Return whether `byte` is whitespace, which HTML and CSS define identically."""
    return (byte == SPACE) | ((TAB <= byte <= CR) & (byte != _VERTICAL_TAB))


@inline
def match_spaces(text: Bytes, offset: int) -> int:
    """Return the `is_space` bit mask of the block at `offset`."""
    control_mask = match_range(text, offset, TAB, CR) & ~match_byte(text, offset, _VERTICAL_TAB)
    return control_mask | match_byte(text, offset, SPACE)


@inline
def skip_html_spaces(text: Bytes, offset: int) -> int:
    """Skip whitespace. Unlike `skip_whitespace`, stop at other control bytes, as browsers do."""
    while offset < len(text) and is_space(text[offset]):
        offset += 1
    return offset


@inline
def is_all_spaces(text: Bytes) -> bool:
    """Return whether `text` is all whitespace, by blocks, since indents between tags are long."""
    for offset in range(0, len(text), BLOCK):
        if ~match_spaces(text, offset) & make_mask(len(text) - offset):
            return False
    return True


@inline
def find_word_end(text: Bytes, offset: int, first: int, second: int, third: int) -> int:
    """Return the offset of the next whitespace, `first`, `second` or `third`, or `len(text)`."""
    while offset < len(text):
        stop_mask = match_spaces(text, offset) | match_byte(text, offset, first)
        stop_mask |= match_byte(text, offset, second) | match_byte(text, offset, third)
        if stop_mask:
            return min(offset + find_lowest_bit(stop_mask), len(text))
        offset += BLOCK
    return len(text)


@inline
def get_bloom_bit(name_hash: int) -> int:
    """Return the bit for `name_hash` in a one-word Bloom filter."""
    return 1 << (name_hash & 63)


@inline
def _find_name_end(source: Bytes, offset: int, terminator: int) -> int:
    """Return the offset of the next whitespace, "/", ">" or `terminator`, or `len(source)`.

    Letters have bit 0x40 set and those bytes do not. Testing it finds the end of a short name in a
    third of a vector comparison's latency, and all later work depends on the result.
    """
    end = offset + (find_lowest_bit(~load_word(source, offset) & _LETTER_BITS) >> 3)
    if end == offset + 8 and end < len(source):
        end += find_lowest_bit(~load_word(source, end) & _LETTER_BITS) >> 3
    byte = get_byte(source, end)
    if (byte == SPACE) | (byte == GREATER) | (byte == terminator):
        return end
    return find_word_end(source, offset, SLASH, GREATER, terminator)


@inline
def read_tag_name(source: Bytes, start: int) -> Bytes:
    """Return the tag name at `start`."""
    return source[start : _find_name_end(source, start, GREATER)]


@kernel
def parse_attributes(html: HtmlParserState, source: Bytes, offset: int) -> int:
    """Record the attributes from `offset` on. Return the offset of ">", or `len(source)`."""
    attribute_mask = bloom = 0
    html.is_self_closing = False
    while offset < len(source) and source[offset] != GREATER:
        if is_space(source[offset]) or source[offset] == SLASH:
            html.is_self_closing = (
                source[offset] == SLASH and get_byte(source, offset + 1) == GREATER
            )
            offset += 1
            continue
        end = _find_name_end(source, offset + 1, EQUALS)
        name_hash = hash_markup_name(source[offset:end])
        start = end = offset = skip_html_spaces(source, end)
        if get_byte(source, offset) == EQUALS:
            start = skip_html_spaces(source, offset + 1)
            quote = get_byte(source, start)
            if quote == QUOTE or quote == APOSTROPHE:
                start += 1
                end = find_byte(source, start, quote)
                offset = end + 1
            else:
                offset = end = find_word_end(source, start, GREATER, GREATER, GREATER)
        bloom |= get_bloom_bit(name_hash)
        attribute = look_up_hash(_ATTRIBUTES, name_hash)
        # The first of duplicate attributes takes precedence.
        if attribute >= 0 and not attribute_mask >> attribute & 1:
            attribute_mask |= 1 << attribute
            html.attributes[2 * attribute], html.attributes[2 * attribute + 1] = start, end
    html.attribute_mask, html.attribute_bloom = attribute_mask, bloom
    return min(offset, len(source))


@inline
def has_attribute(html: HtmlParserState, attribute: int) -> bool:
    """Return whether the current tag has `attribute`."""
    return html.attribute_mask >> attribute & 1 != 0


@inline
def get_attribute(html: HtmlParserState, source: Bytes, attribute: int) -> Bytes:
    """Return the undecoded value of `attribute`, or an empty span if the current tag lacks it."""
    if not has_attribute(html, attribute):
        return source[:0]
    return source[html.attributes[2 * attribute] : html.attributes[2 * attribute + 1]]


@kernel
def skip_comment(source: Bytes, offset: int) -> int:
    """Return the end of the comment or doctype at the non-tag "<" at `offset`, else `offset`."""
    if peek_bytes(source, offset, 4) != _COMMENT_START:
        next_byte = get_byte(source, offset + 1)
        is_bogus = next_byte == BANG or next_byte == QUESTION or next_byte == SLASH
        return min(find_byte(source, offset, GREATER) + 1, len(source)) if is_bogus else offset
    end = find_byte(source, offset + 4, GREATER)
    while end < len(source):
        # "-->" may share its dashes with "<!--", but "--!>" may not.
        has_bang = source[end - 1] == BANG and end - 3 >= offset + 4
        if peek_bytes(source, end - 2 - has_bang, 2) == _TWO_DASHES:
            return end + 1
        end = find_byte(source, end + 1, GREATER)
    return end


@inline
def find_tag_name_start(source: Bytes, offset: int) -> int:
    """Return the start of the tag name after the "<" at `offset`, or 0 if it starts no tag."""
    start = offset + 1 + (get_byte(source, offset + 1) == SLASH)
    return start if is_letter(get_byte(source, start)) else 0


@inline
def _is_tag_name(source: Bytes, offset: int, packed_name: int, length: int) -> bool:
    next_byte = get_byte(source, offset + length)
    is_terminated = is_space(next_byte) or next_byte == SLASH or next_byte == GREATER
    return is_terminated and peek_lowercase(source, offset, length) == packed_name


@kernel
def _find_script_end(source: Bytes, offset: int) -> int:
    """Return the offset of a script's end tag. After "<!--", "<script>" escapes one "</script>"."""
    state = _UNESCAPED
    while offset < len(source):
        stop_mask = match_byte(source, offset, LESS) | match_byte(source, offset, GREATER)
        offset += find_lowest_bit(stop_mask)
        if not stop_mask or offset >= len(source):
            continue
        if source[offset] == GREATER:
            state = _UNESCAPED if peek_bytes(source, offset - 2, 2) == _TWO_DASHES else state
        elif get_byte(source, offset + 1) == SLASH and _is_tag_name(
            source, offset + 2, _SCRIPT_NAME, 6
        ):
            if state != _DOUBLY_ESCAPED:
                return offset
            state = _ESCAPED
        elif state == _UNESCAPED and peek_bytes(source, offset, 4) == _COMMENT_START:
            state = _ESCAPED
        elif state == _ESCAPED and _is_tag_name(source, offset + 1, _SCRIPT_NAME, 6):
            state = _DOUBLY_ESCAPED
        offset += 1
    return len(source)


@kernel
def find_raw_text_end(source: Bytes, offset: int, kind: int, name: Bytes) -> int:
    """Return the offset of the end tag of the raw-text element `name`, or `len(source)`."""
    if kind == _SCRIPT:
        return _find_script_end(source, offset)
    if kind == _PLAINTEXT:
        return len(source)
    packed_name = peek_lowercase(name, 0, 8)  # no other raw-text element has a longer name
    offset = find_bytes(source, offset, _END_TAG, 2)
    while offset < len(source) and not _is_tag_name(source, offset + 2, packed_name, len(name)):
        offset = find_bytes(source, offset + 2, _END_TAG, 2)
    return offset


@kernel
def find_caseless(text: Bytes, offset: int, pattern: int, length: int) -> int:
    """Find `pattern`, up to eight packed lower-case letters, in a short `text`, ignoring case."""
    while offset < len(text) and peek_lowercase(text, offset, length) != pattern:
        offset += 1
    return offset
