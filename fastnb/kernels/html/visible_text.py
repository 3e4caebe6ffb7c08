"""Take an HTML part, return its visible text, and add the tokens of its markup and links."""

from fastnb.kernels.abi.constants import MARKUP
from fastnb.kernels.abi.parser_state import MAX_MARKUP_BYTES, HtmlParserState, ParserState
from fastnb.kernels.html.cascade import MAX_MATCHING_STEPS, decode_attribute
from fastnb.kernels.html.colours import LINK_BLUE
from fastnb.kernels.html.computed_style import (
    HIDES_EMBEDDED,
    HIDES_TAG,
    HIDES_TEXT,
    INVISIBLE,
    LOW_CONTRAST,
    REMOVED,
)
from fastnb.kernels.html.css_syntax import normalise_css
from fastnb.kernels.html.elements import (
    EMBEDDED,
    ESCAPABLE,
    FOREIGN,
    FOSTER_PARENTING,
    HAS_URL,
    ID_MASK,
    IN_HEAD,
    RAW_TEXT,
    ROOT,
    UNRENDERED,
    VOID,
    WIDGET,
    get_element_kind,
    get_element_kinds,
    hash_keyword,
    hash_markup_name,
    precompute_keyword_hash,
)
from fastnb.kernels.html.entities import decode_entities, decode_entity
from fastnb.kernels.html.prescan import is_quirks_mode
from fastnb.kernels.html.stack import (
    EFFECTS,
    KIND,
    get_depth,
    get_insertion_parent,
    get_top_frame,
    pop_element,
    reopen_formatting,
    reset_stack,
)
from fastnb.kernels.html.stylesheets import (
    NO_MATCH,
    clear_rules,
    evaluate_media_queries,
    parse_stylesheet,
)
from fastnb.kernels.html.tokeniser import (
    DATA,
    HREF,
    MEDIA,
    TYPE,
    find_raw_text_end,
    find_tag_name_start,
    get_attribute,
    is_all_spaces,
    is_space,
    parse_attributes,
    read_tag_name,
    skip_comment,
)
from fastnb.kernels.html.tree_builder import (
    end_element,
    is_in_foreign_content,
    merge_root_attributes,
    open_body,
    reset_tree,
    resolve_element_kind,
    start_element,
)
from fastnb.kernels.text.links import add_url
from fastnb.kernels.text.scan import (
    AMPERSAND,
    GREATER,
    LESS,
    SPACE,
    append_block_until,
    find_byte,
    find_bytes,
    get_byte,
    is_letter,
    peek_bytes,
)
from fastnb.kernels.text.words import add_words
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import clear_lowest_bit, find_lowest_bit, pack_bytes, store_word
from fastnb.runtime.lang.byte_vectors import BLOCK, copy_block, match_byte
from fastnb.runtime.lang.jit import inline, kernel

_SCHEME_SEPARATOR = pack_bytes(b"://")
_URL_ATTRIBUTES = (2 << DATA) - 1  # the attributes from HREF to DATA

_A, _STYLE, _TEMPLATE, _BODY, _NOSCRIPT = get_element_kinds("a style template body noscript")
_TEXT_CSS = precompute_keyword_hash(b"text/css")
_CDATA_START, _CDATA_END = pack_bytes(b"![CDATA["), pack_bytes(b"]]>")
_BYTE_ORDER_MARK = pack_bytes(b"\xef\xbb\xbf")


@kernel
def _add_attribute_link(parser: ParserState, value: Bytes) -> None:
    add_url(parser, decode_entities(value, parser.html.url_buffer))


@inline
def _commit_pending_markup(parser: ParserState) -> None:
    """Count the open tags and the pending link, even if hidden, since a descendant is visible."""
    html = parser.html
    html.visible_markup_end = html.markup_end
    if len(html.pending_link):
        _add_attribute_link(parser, html.pending_link)
        html.pending_link = html.url_buffer[:0]


@kernel
def _append_markup(html: HtmlParserState, tag: Bytes, kind: int) -> None:
    """Append the whole words in the first block of `tag`, stopping before any URL's host."""
    if kind & HAS_URL:
        tag = tag[: find_bytes(tag, 0, _SCHEME_SEPARATOR, 3)]
    copy_block(html.markup, html.markup_end, tag, 0)
    length = min(len(tag), BLOCK)
    while length < len(tag) and length and is_letter(tag[length]):
        length -= 1
    html.markup[html.markup_end + length] = SPACE
    html.markup_end += length + 1


@inline
def _emit_tag(parser: ParserState, source: Bytes, tag: Bytes, kind: int, effects: int) -> None:
    """Emit the current start tag's markup and links. If it is hidden, leave them pending."""
    html = parser.html
    if html.markup_end < MAX_MARKUP_BYTES:
        _append_markup(html, tag, kind)
    if effects & (HIDES_EMBEDDED if kind & EMBEDDED else HIDES_TAG):
        if kind == _A:
            html.pending_link = get_attribute(html, source, HREF)
        return
    _commit_pending_markup(parser)
    url_mask = html.attribute_mask & _URL_ATTRIBUTES if kind & (HAS_URL | EMBEDDED) else 0
    while url_mask:
        _add_attribute_link(parser, get_attribute(html, source, find_lowest_bit(url_mask)))
        url_mask = clear_lowest_bit(url_mask)


@kernel
def _emit_text(parser: ParserState, text: Bytes, effects: int, has_references: bool) -> None:
    """Append the non-empty `text` to `parser.visible_text`, unless `effects` hides it."""
    html, output = parser.html, parser.visible_text
    if effects & HIDES_TEXT:
        # Invisible and low-contrast whitespace still separates words.
        if not effects & HIDES_TEXT & ~(INVISIBLE | LOW_CONTRAST):
            html.needs_space |= is_space(text[0]) | is_space(text[len(text) - 1])
        return
    offset = min(html.offscreen_bytes, len(text))
    html.offscreen_bytes -= offset
    if offset == len(text):
        return
    _commit_pending_markup(parser)
    output[html.text_end] = SPACE
    end = html.text_end + (html.needs_space != 0)
    while offset < len(text):
        stop_mask = match_byte(text, offset, 0)
        stop_mask |= match_byte(text, offset, AMPERSAND if has_references else 0)
        run_length = append_block_until(output, end, text, offset, stop_mask)
        offset += run_length
        end += run_length
        if run_length == BLOCK or offset == len(text):
            continue
        offset += 1
        if text[offset - 1]:  # browsers drop a NUL
            character, length, offset = decode_entity(text, offset)
            store_word(output, end, character)
            end += length
    html.text_end, html.needs_space = end, False


@inline
def _handle_text(parser: ParserState, source: Bytes, text: Bytes) -> None:
    html = parser.html
    if (not html.in_body or get_top_frame(html)[KIND] & FOSTER_PARENTING) and is_all_spaces(text):
        return
    if not html.in_body:
        open_body(parser, source)
    reopen_formatting(html)
    _emit_text(parser, text, get_insertion_parent(html)[EFFECTS], True)


@kernel
def _handle_style_element(parser: ParserState, source: Bytes, start: int, end: int) -> None:
    """Add the rules in `source[start:end]`, if the current style tag applies to the screen."""
    html = parser.html
    if start < html.sheets_end:
        return
    html.sheets_end = start + 1
    content_type = decode_attribute(parser, get_attribute(html, source, TYPE))
    if get_depth(html, _TEMPLATE) or (
        len(content_type) and hash_keyword(content_type) != _TEXT_CSS
    ):
        return
    media = decode_attribute(parser, get_attribute(html, source, MEDIA))
    media_match = evaluate_media_queries(normalise_css(media, parser.folded_text))
    if media_match != NO_MATCH:
        parse_stylesheet(parser, source[start:end], media_match)


@inline
def _handle_start_tag(
    parser: ParserState, source: Bytes, start: int, end: int, name_hash: int
) -> int:
    """Handle the tag from `start` to its ">" at `end`. Return the offset at which to resume."""
    html, tag, offset = parser.html, source[start:end], end + 1
    kind = resolve_element_kind(html, get_element_kind(name_hash))
    if kind & ROOT:
        merge_root_attributes(html, kind)
        if not get_insertion_parent(html)[EFFECTS] & REMOVED:
            _emit_tag(parser, source, tag, kind, 0)
        if kind == _BODY and not html.in_body:
            open_body(parser, source)
        return offset
    if not html.in_body and not kind & IN_HEAD:
        open_body(parser, source)
    # Regardless of style, elements in the head are not rendered, and its noscript has no children.
    is_in_head = not html.in_body and kind != _TEMPLATE and kind & (UNRENDERED | RAW_TEXT) != 0
    is_open = (
        not is_in_head
        and (html.in_body or kind != _NOSCRIPT)
        and start_element(parser, source, kind, name_hash)
    )
    if is_open:
        effects = get_top_frame(html)[EFFECTS]
    else:
        effects = REMOVED if is_in_head else get_insertion_parent(html)[EFFECTS]
    if not effects & REMOVED:
        _emit_tag(parser, source, tag, kind, effects)
        if kind & WIDGET:  # it ends the line, or may be as wide as the indent
            html.offscreen_bytes = 0
    if kind & RAW_TEXT:
        text = source[
            offset : find_raw_text_end(source, offset, kind, read_tag_name(source, start))
        ]
        if kind == _STYLE:
            _handle_style_element(parser, source, offset, offset + len(text))
        if len(text):
            _emit_text(parser, text, effects, kind & ESCAPABLE != 0)
        offset += len(text)
    elif kind & ID_MASK == _STYLE & ID_MASK:  # svg's style element is not raw text
        _handle_style_element(parser, source, offset, find_byte(source, offset, LESS))
    if is_open and (kind & (VOID | RAW_TEXT) or (kind & FOREIGN and html.is_self_closing)):
        pop_element(html)
    return offset


@kernel
def _handle_non_tag(parser: ParserState, source: Bytes, offset: int) -> int:
    """Handle a "<" at `offset` that starts no tag. Return the offset at which to resume."""
    if is_in_foreign_content(parser.html) and peek_bytes(source, offset + 1, 8) == _CDATA_START:
        end = find_bytes(source, offset + 9, _CDATA_END, 3)
        if end > offset + 9:
            _emit_text(parser, source[offset + 9 : end], get_top_frame(parser.html)[EFFECTS], False)
        return end + 3
    end = skip_comment(source, offset)
    if end == offset:
        end = find_byte(source, offset + 1, LESS)
        _handle_text(parser, source, source[offset:end])
    return end


@kernel
def _run_parse_pass(parser: ParserState, source: Bytes, restart_budget: int) -> int:
    """Parse `source`, and return the offset reached.

    Stop early if a reparse becomes necessary within the first `restart_budget` bytes.
    """
    html, had_layers = parser.html, parser.html.has_layers
    reset_stack(html)
    html.in_body = html.in_form = html.tag_count = 0
    html.text_end = html.needs_space = html.offscreen_bytes = 0
    html.markup_end = html.visible_markup_end = html.needs_reparse = html.has_low_contrast = 0
    html.remaining_steps = MAX_MATCHING_STEPS
    html.link_colour, html.pending_link = LINK_BLUE, source[:0]
    offset = 0
    while offset < len(source):
        if source[offset] != LESS:
            end = find_byte(source, offset, LESS)
            _handle_text(parser, source, source[offset:end])
            offset = end
            continue
        start = find_tag_name_start(source, offset)
        if not start:
            offset = _handle_non_tag(parser, source, offset)
            continue
        tag_name = read_tag_name(source, start)
        name_hash, end = hash_markup_name(tag_name), start + len(tag_name)
        is_start_tag = start == offset + 1
        html.attribute_mask = html.attribute_bloom = html.is_self_closing = 0
        if get_byte(source, end) != GREATER:
            end = parse_attributes(html, source, end)
        if end == len(source):  # browsers drop an unterminated tag
            break
        if is_start_tag:
            offset = _handle_start_tag(parser, source, start, end, name_hash)
            if html.needs_reparse and offset <= restart_budget:
                return offset
        else:
            end_element(html, name_hash)
            offset = end + 1
    html.needs_reparse |= html.has_low_contrast and html.has_layers and not had_layers
    return len(source)


@kernel
def extract_visible_text(parser: ParserState, source: Bytes) -> Bytes:
    """Return the visible text, in `parser.visible_text`. Overwrites `parser.folded_text`."""
    html, key_count, trace_length = parser.html, parser.key_count, parser.trace_length
    source = source[3 if peek_bytes(source, 0, 3) == _BYTE_ORDER_MARK else 0 :]
    html.generation += 1
    html.quirks_mode = is_quirks_mode(source)
    html.sheets_end = html.has_layers = 0
    clear_rules(html)
    reset_tree(html)
    # A tag, such as a late style element, can change the style of earlier text. Most occur early,
    # where a restart is cheap. Once restarts have cost half of `source`, run two complete passes.
    restart_budget = len(source) // 2
    while True:
        parsed_bytes = _run_parse_pass(parser, source, restart_budget)
        if not html.needs_reparse or restart_budget < 0:
            break
        restart_budget -= parsed_bytes
        parser.key_count, parser.trace_length = key_count, trace_length
    add_words(parser, html.markup[: html.visible_markup_end], MARKUP, 0)
    return parser.visible_text[: html.text_end]
