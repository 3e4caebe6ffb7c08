"""The HTML standard's tree construction, as far as it determines the ancestors of each text."""

from fastnb.kernels.abi.parser_state import ATTRIBUTE_WORDS, MAX_TAGS, HtmlParserState, ParserState
from fastnb.kernels.html import elements, tokeniser
from fastnb.kernels.html.computed_style import CLEAR_SHIFT, HIDES_TEXT, REMOVED
from fastnb.kernels.html.element_style import style_element
from fastnb.kernels.html.elements import (
    FOREIGN,
    FORMATTING,
    FOSTER_PARENTING,
    ID_MASK,
    SCOPE,
    SPECIAL,
    TABLE_PART,
    get_element_kind,
    get_element_kinds,
    precompute_keyword_hash,
)
from fastnb.kernels.html.stack import (
    BODY_DEPTH,
    COLOUR,
    EFFECTS,
    ITEM_DEPTH,
    KIND,
    NAME_HASH,
    OWN_BACKGROUND,
    OWN_COLOUR,
    OWN_EFFECTS,
    PENDING_START,
    SCOPE_DEPTH,
    SPECIAL_DEPTH,
    TAG_INDEX,
    close_descendants,
    close_element,
    copy_element,
    find_depth_by_name,
    get_depth,
    get_frame,
    get_insertion_parent,
    get_pending_frame,
    get_top_frame,
    pop_element,
    push_element,
    reopen_formatting,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import clear_lowest_bit, find_lowest_bit
from fastnb.runtime.lang.jit import inline, kernel

_HTML, _BODY, _P, _BR, _LI, _OL, _UL, _FORM, _TEMPLATE = get_element_kinds(
    "html body p br li ol ul form template"
)
_TABLE, _TBODY, _TR, _TD, _TH, _CAPTION = get_element_kinds("table tbody tr td th caption")
_A, _NOBR, _FONT, _BUTTON, _DIALOG, _NOSCRIPT = get_element_kinds(
    "a nobr font button dialog noscript"
)
_SELECT, _INPUT, _OPTION, _OPTGROUP = get_element_kinds("select input option optgroup")
_HTML_NAME, _BODY_NAME, _TBODY_NAME, _TR_NAME = map(
    precompute_keyword_hash, b"html body tbody tr".split()
)
# Indices within each half of `root_attributes`.
_ATTRIBUTE_MASK, _ATTRIBUTE_BLOOM = ATTRIBUTE_WORDS - 2, ATTRIBUTE_WORDS - 1
_FONT_ATTRIBUTES = 1 << tokeniser.COLOR | 1 << tokeniser.FACE | 1 << tokeniser.SIZE
_FOREIGN_KIND_MASK = (
    ID_MASK | elements.UNRENDERED_IN_SVG | elements.SVG_TEXT | elements.HAS_URL | elements.EMBEDDED
)
_IMPLIES_END_TAG = elements.CLOSES_P | elements.CLOSES_OTHERS
# A misnested formatting element is removed from under at most this many open descendants. If it has
# more, they are closed with it.
_MAX_ADOPTION_DEPTH = 16


@kernel
def reset_tree(html: HtmlParserState) -> None:
    """Clear the root attributes and reparented tags, at the start of a part."""
    for start in (0, ATTRIBUTE_WORDS):
        html.root_attributes[start + _ATTRIBUTE_MASK] = 0
        html.root_attributes[start + _ATTRIBUTE_BLOOM] = 0
    for index in range(html.reparented_end):
        html.reparented_tags[index] = 0
    html.reparented_end = 0


@kernel
def merge_root_attributes(html: HtmlParserState, kind: int) -> None:
    """Add to the html or body element those attributes of the current tag that it lacks."""
    if (kind != _HTML and kind != _BODY) or get_depth(html, _TEMPLATE):
        return
    root = html.root_attributes[ATTRIBUTE_WORDS if kind == _BODY else 0 :]
    new_mask = html.attribute_mask & ~root[_ATTRIBUTE_MASK]
    html.needs_reparse |= html.in_body and new_mask != 0
    root[_ATTRIBUTE_MASK] |= new_mask
    root[_ATTRIBUTE_BLOOM] |= html.attribute_bloom
    while new_mask:
        index, new_mask = 2 * find_lowest_bit(new_mask), clear_lowest_bit(new_mask)
        root[index], root[index + 1] = html.attributes[index], html.attributes[index + 1]


@kernel
def _open_implied_element(
    parser: ParserState, source: Bytes, kind: int, name_hash: int, root_start: int
) -> None:
    """Open an implied element. `root_start` indexes `root_attributes`, or is -1 for none."""
    html = parser.html
    saved_attributes = html.attributes, html.attribute_mask, html.attribute_bloom
    html.attribute_mask = html.attribute_bloom = 0
    if root_start >= 0:
        html.attributes = root = html.root_attributes[root_start:]
        html.attribute_mask, html.attribute_bloom = root[_ATTRIBUTE_MASK], root[_ATTRIBUTE_BLOOM]
    style_element(parser, source, kind, name_hash)
    html.attributes, html.attribute_mask, html.attribute_bloom = saved_attributes
    push_element(html, html.element)


@kernel
def open_body(parser: ParserState, source: Bytes) -> None:
    """Open the html and body elements, once the head's style sheets have been parsed."""
    html = parser.html
    if html.depth:  # in a template of the head
        return
    html.in_body = True
    _open_implied_element(parser, source, _HTML, _HTML_NAME, 0)
    _open_implied_element(parser, source, _BODY, _BODY_NAME, ATTRIBUTE_WORDS)
    html.body_colour = get_top_frame(html)[COLOUR]


@inline
def is_in_foreign_content(html: HtmlParserState) -> bool:
    """Return whether the parser is inside svg or math content."""
    return bool(get_top_frame(html)[KIND] & (FOREIGN | SCOPE) == FOREIGN)


@inline
def _is_in_scope(html: HtmlParserState, depth: int) -> bool:
    return depth > 0 and depth >= get_top_frame(html)[SCOPE_DEPTH]


@inline
def _close_paragraph(html: HtmlParserState) -> bool:
    depth = get_depth(html, _P)
    is_open = _is_in_scope(html, depth) and depth > get_depth(html, _BUTTON)
    if is_open:
        close_element(html, depth)
    return is_open


@inline
def _get_table_depth(html: HtmlParserState) -> int:
    depth = get_depth(html, _TABLE)
    return depth if depth > get_depth(html, _TEMPLATE) else 0


@inline
def _is_between_cells(html: HtmlParserState) -> bool:
    cell_depth = max(get_depth(html, _TD), get_depth(html, _TH), get_depth(html, _CAPTION))
    return _get_table_depth(html) > cell_depth


@kernel
def _mark_reparented(html: HtmlParserState, tag_index: int) -> None:
    """Record that text moved out of the hiding element at `tag_index`, and request a reparse."""
    html.needs_reparse |= not html.reparented_tags[tag_index >> 3] >> (tag_index & 7) & 1
    html.reparented_tags[tag_index >> 3] |= 1 << (tag_index & 7)
    html.reparented_end = max(html.reparented_end, (tag_index >> 3) + 1)


@kernel
def _remove_from_stack(html: HtmlParserState, depth: int, retained_groups: int) -> None:
    """Close the element at `depth`, but keep its descendants in `retained_groups` open."""
    top_depth, needs_space = html.depth, html.needs_space
    while html.depth >= depth:
        pop_element(html)
    for inner_depth in range(depth + 1, top_depth + 1):
        frame = get_frame(html, inner_depth)
        if frame[KIND] & retained_groups:
            push_element(html, frame)
        elif frame[EFFECTS] & HIDES_TEXT:
            _mark_reparented(html, frame[TAG_INDEX])
    html.needs_space = needs_space


@kernel
def _end_formatting_element(html: HtmlParserState, kind: int) -> None:
    """Run the adoption agency algorithm: open blocks move out of the element and stay open."""
    for index in range(get_top_frame(html)[PENDING_START], html.pending_count):
        if get_pending_frame(html, index)[KIND] == kind:
            html.pending_count -= 1
            for i in range(index, html.pending_count):
                copy_element(get_pending_frame(html, i), get_pending_frame(html, i + 1))
            return
    depth, block_depth = get_depth(html, kind), get_top_frame(html)[SPECIAL_DEPTH]
    if not _is_in_scope(html, depth):
        return
    if block_depth < depth or block_depth > depth + _MAX_ADOPTION_DEPTH:
        close_element(html, depth)
        return
    close_descendants(html, block_depth)
    _remove_from_stack(html, depth, SPECIAL | FORMATTING)


@kernel
def _end_form(html: HtmlParserState) -> None:
    """Handle a form's end tag, which leaves the form's descendants open."""
    depth, was_open, html.in_form = get_depth(html, _FORM), html.in_form, False
    if not was_open or not _is_in_scope(html, depth):
        return
    while get_top_frame(html)[KIND] & elements.IMPLIED_END:
        pop_element(html)
    form = get_frame(html, depth)
    # Descendants would still inherit the form's style, which may be what makes them visible.
    is_styled = form[OWN_EFFECTS] >> CLEAR_SHIFT | form[OWN_COLOUR] | form[OWN_BACKGROUND]
    if is_styled or not depth < html.depth <= depth + _MAX_ADOPTION_DEPTH:
        close_element(html, depth)
    else:
        _remove_from_stack(html, depth, -1)


@kernel
def _prepare_table_context(parser: ParserState, source: Bytes, kind: int) -> bool:
    """Close and imply elements for the table part `kind`. Return whether a table is open."""
    html = parser.html
    table_depth = _get_table_depth(html)
    if not table_depth:
        return False
    # An open section and row directly follow their table on the stack.
    level_count = 2 if kind == _TD or kind == _TH else 1 if kind == _TR else 0
    parent_depth = table_depth
    while (
        parent_depth < min(table_depth + level_count, html.depth)
        and get_frame(html, parent_depth + 1)[KIND] & FOSTER_PARENTING
    ):
        parent_depth += 1
    close_descendants(html, parent_depth)
    if level_count and parent_depth == table_depth:
        _open_implied_element(parser, source, _TBODY, _TBODY_NAME, -1)
    if level_count == 2 and parent_depth < table_depth + 2:
        _open_implied_element(parser, source, _TR, _TR_NAME, -1)
    return True


@kernel
def _close_implied_elements(html: HtmlParserState, kind: int) -> bool:
    """Close the elements that a start tag of `kind` ends. Return whether it opens an element."""
    if kind == _FORM:
        was_open, html.in_form = html.in_form, True
        if was_open or _is_between_cells(html):
            return False
    if kind & elements.LIST_ITEM:
        depth = get_top_frame(html)[ITEM_DEPTH]
        item_kind = get_frame(html, depth)[KIND]
        if item_kind & elements.LIST_ITEM and (item_kind == _LI) == (kind == _LI):
            close_element(html, depth)
    if kind == _TABLE and _is_between_cells(html):
        close_element(html, get_depth(html, _TABLE))
    if kind & elements.CLOSES_P or (kind == _TABLE and not html.quirks_mode):
        _close_paragraph(html)
    if kind & get_top_frame(html)[KIND] & (elements.HEADING | elements.ANNOTATION):
        pop_element(html)
    elif kind == _A or kind == _NOBR:
        _end_formatting_element(html, kind)
    elif kind == _OPTION or kind == _OPTGROUP:
        if get_top_frame(html)[KIND] == _OPTION:
            pop_element(html)
        if get_top_frame(html)[KIND] == kind:
            pop_element(html)
    elif kind == _BUTTON or kind == _SELECT or kind == _INPUT:
        depth = get_depth(html, _BUTTON if kind == _BUTTON else _SELECT)
        if _is_in_scope(html, depth):
            close_element(html, depth)
            return kind != _SELECT
    return True


@kernel
def _exit_foreign_content(html: HtmlParserState) -> None:
    while is_in_foreign_content(html):
        pop_element(html)


@inline
def resolve_element_kind(html: HtmlParserState, kind: int) -> int:
    """Return a start tag's kind in this context, after closing any svg or math that it ends."""
    if is_in_foreign_content(html):
        if kind & elements.ENDS_FOREIGN or (
            kind == _FONT and html.attribute_mask & _FONT_ATTRIBUTES
        ):
            _exit_foreign_content(html)
            return kind
    elif not kind & elements.STARTS_FOREIGN:
        return kind
    # Drop the ids of special HTML elements, so that no svg element is treated as, say, a table.
    foreign_kind = kind & _FOREIGN_KIND_MASK if not kind & SPECIAL else ID_MASK
    return FOREIGN | foreign_kind | (SCOPE | SPECIAL if kind & elements.INTEGRATION_POINT else 0)


@inline
def start_element(parser: ParserState, source: Bytes, kind: int, name_hash: int) -> bool:
    """Open the element of the current tag. Return False if browsers ignore the tag."""
    html, element = parser.html, parser.html.element
    if kind & TABLE_PART:
        if not _prepare_table_context(parser, source, kind):
            return False
    elif kind & _IMPLIES_END_TAG and not _close_implied_elements(html, kind):
        return False
    if not kind & (elements.BLOCK_LEVEL | elements.UNRENDERED | TABLE_PART):
        reopen_formatting(html)
    html.tag_count = tag_index = min(html.tag_count + 1, MAX_TAGS - 1)
    style_element(parser, source, kind, name_hash)
    if html.reparented_end and html.reparented_tags[tag_index >> 3] >> (tag_index & 7) & 1:
        element[OWN_EFFECTS] = element[OWN_COLOUR] = element[OWN_BACKGROUND] = 0
    element[TAG_INDEX] = tag_index
    push_element(html, element)
    return True


@kernel
def _end_element_slow_path(html: HtmlParserState, kind: int, name_hash: int) -> None:
    if is_in_foreign_content(html) and (kind == _P or kind == _BR):
        _exit_foreign_content(html)
    depth, top_frame = find_depth_by_name(html, kind, name_hash), get_top_frame(html)
    if kind & FORMATTING and not get_frame(html, depth)[KIND] & FOREIGN:
        _end_formatting_element(html, kind)
        return
    if kind == _P or kind == _BR:
        if kind == _BR or not _close_paragraph(html):  # browsers insert an empty element
            html.needs_space |= not get_insertion_parent(html)[EFFECTS] & REMOVED
            html.offscreen_bytes = 0
        return
    if kind == _FORM:
        _end_form(html)
        return
    if kind & TABLE_PART or kind == _TABLE:
        boundary = max(get_depth(html, _TABLE), get_depth(html, _TEMPLATE))
    elif kind == _TEMPLATE:
        boundary = 0
    elif kind == _LI:
        boundary = max(top_frame[SCOPE_DEPTH], get_depth(html, _OL), get_depth(html, _UL))
    elif (kind & SPECIAL and kind != _NOSCRIPT) or kind == _DIALOG:
        boundary = top_frame[SCOPE_DEPTH]
    elif top_frame[KIND] & get_frame(html, depth)[KIND] & FOREIGN:
        boundary = 0
    else:
        boundary = top_frame[SPECIAL_DEPTH]
    if depth >= max(boundary, BODY_DEPTH + 1 if html.in_body else 1):
        close_element(html, depth)


@inline
def end_element(html: HtmlParserState, name_hash: int) -> None:
    """Handle an end tag. It almost always closes the innermost element, but may close none."""
    top_frame = get_top_frame(html)
    is_simple = html.pending_count == top_frame[PENDING_START] and top_frame[KIND] != _FORM
    if top_frame[NAME_HASH] == name_hash and is_simple and html.depth > BODY_DEPTH:
        pop_element(html)
    else:
        _end_element_slow_path(html, get_element_kind(name_hash), name_hash)
