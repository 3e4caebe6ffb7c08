"""The stack of open elements. Each frame stores its nearest boundaries, to avoid any search."""

from fastnb.kernels.abi.parser_state import (
    FRAME_WORDS,
    MAX_OPEN_ELEMENTS,
    MAX_PENDING_FORMATTING,
    HtmlParserState,
)
from fastnb.kernels.html.computed_style import (
    BREAKS_WORD,
    CANVAS_STYLE,
    HIDES_TEXT,
    INDENT_SHIFT,
    NO_WRAP,
    STARTS_LINE,
    compute_style,
)
from fastnb.kernels.html.elements import (
    FORMATTING,
    FOSTER_PARENTING,
    ID_MASK,
    MARKER,
    NO_ITEM_BOUNDARY,
    SCOPE,
    SPECIAL,
    TABLE_PART,
    get_element_kinds,
    has_shared_id,
)
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.jit import inline, kernel

(
    # Words that describe the element, independent of its position.
    KIND, NAME_HASH, OWN_EFFECTS, OWN_COLOUR, OWN_BACKGROUND,
    BLOOM,  # a Bloom filter of its keys, including its ancestors' once it is open
    TAG_INDEX,
    # Words that depend on its position in the tree.
    EFFECTS, COLOUR, BACKGROUND,
    SCOPE_DEPTH, SPECIAL_DEPTH, ITEM_DEPTH,
    _PREVIOUS_DEPTH,  # the depth of the nearest ancestor with the same id
    PENDING_START,  # pending elements before this index are outside its table cell
    _MARKUP_START,
) = range(FRAME_WORDS)  # fmt: skip
# Frame 0 is the canvas, so depth 0 can mean "not open". The html element has depth 1.
BODY_DEPTH = 2

_A, _TABLE = get_element_kinds("a table")
_MAX_PARENT_DEPTH = 512  # browsers make deeper elements children of the one at this depth
_RESERVED_FRAMES = 256  # the last frames are reserved for descendants of hidden elements
_MAX_IDENTICAL_PENDING = 3  # the standard's "Noah's Ark" clause
# Each short tag can reopen every pending element, so limit their count, more so if unstyled.
_MAX_STYLED_PENDING, _MAX_UNSTYLED_PENDING = 6, 3
_MAX_ID_COLLISIONS = 8  # only crafted input has more unknown elements with one id
_INFINITE_INDENT = 1 << 40


@inline
def get_frame(html: HtmlParserState, depth: int) -> Ints:
    """Return the frame of the open element at `depth`."""
    return html.frames[depth * FRAME_WORDS :]


@inline
def get_top_frame(html: HtmlParserState) -> Ints:
    """Return the frame of the innermost open element."""
    return get_frame(html, html.depth)


@inline
def get_pending_frame(html: HtmlParserState, index: int) -> Ints:
    """Return the frame of a formatting element to be reopened. Inner elements come first."""
    return html.pending_formatting[index * FRAME_WORDS :]


@inline
def get_depth(html: HtmlParserState, kind: int) -> int:
    """Return the depth of the innermost open element with the id of `kind`, or 0."""
    return int(html.depth_by_id[kind & ID_MASK])


@inline
def find_depth_by_name(html: HtmlParserState, kind: int, name_hash: int) -> int:
    """Return `get_depth`, but also compare `name_hash` if `kind` has a shared id."""
    depth = get_depth(html, kind)
    if has_shared_id(kind):
        for _ in range(_MAX_ID_COLLISIONS):
            if depth and get_frame(html, depth)[NAME_HASH] != name_hash:
                depth = get_frame(html, depth)[_PREVIOUS_DEPTH]
    return depth


@inline
def get_insertion_parent(html: HtmlParserState) -> Ints:
    """Return the frame that receives text. Between table cells, that is the table's parent."""
    if get_top_frame(html)[KIND] & FOSTER_PARENTING:
        return get_frame(html, max(get_depth(html, _TABLE) - 1, 0))
    return get_top_frame(html)


@inline
def copy_element(target: Ints, source: Ints) -> None:
    """Copy the position-independent words of a frame from `source` to `target`."""
    for index in range(EFFECTS):
        target[index] = source[index]


@kernel
def _add_pending_formatting(html: HtmlParserState, frame: Ints) -> None:
    start, identical_count = frame[PENDING_START], 0
    is_unstyled = not frame[OWN_EFFECTS] | frame[OWN_COLOUR] | frame[OWN_BACKGROUND]
    max_count = _MAX_UNSTYLED_PENDING if is_unstyled else _MAX_STYLED_PENDING
    if html.pending_count >= min(start + max_count, MAX_PENDING_FORMATTING):
        return
    for index in range(start, html.pending_count):
        pending_frame = get_pending_frame(html, index)
        identical_count += (
            (pending_frame[KIND] == frame[KIND])
            & (pending_frame[OWN_EFFECTS] == frame[OWN_EFFECTS])
            & (pending_frame[OWN_COLOUR] == frame[OWN_COLOUR])
        )
    if identical_count < _MAX_IDENTICAL_PENDING:
        copy_element(get_pending_frame(html, html.pending_count), frame)
        html.pending_count += 1


@inline
def pop_element(html: HtmlParserState) -> None:
    """Close the innermost element permanently. Its frame stays readable until the next push."""
    frame = get_top_frame(html)
    html.depth -= 1
    html.depth_by_id[frame[KIND] & ID_MASK] = frame[_PREVIOUS_DEPTH]
    html.needs_space |= frame[EFFECTS] & BREAKS_WORD
    html.markup_end = max(html.visible_markup_end, min(html.markup_end, frame[_MARKUP_START]))
    if frame[EFFECTS] & STARTS_LINE:
        html.offscreen_bytes = 0
    if frame[KIND] & MARKER:
        html.pending_count = min(html.pending_count, frame[PENDING_START])
    if frame[KIND] == _A:
        html.pending_link = html.url_buffer[:0]


@kernel
def close_descendants(html: HtmlParserState, depth: int) -> None:
    """Close the elements deeper than `depth`, and queue the formatting ones for reopening."""
    while html.depth > depth:
        if get_top_frame(html)[KIND] & FORMATTING:
            _add_pending_formatting(html, get_top_frame(html))
        pop_element(html)


@kernel
def close_element(html: HtmlParserState, depth: int) -> None:
    """Close the element at `depth` and its descendants."""
    if html.depth > depth:
        close_descendants(html, depth)
    pop_element(html)


@kernel
def push_element(html: HtmlParserState, element: Ints) -> None:
    """Open `element` inside the innermost open element."""
    if html.depth >= MAX_OPEN_ELEMENTS - _RESERVED_FRAMES and (
        html.depth == MAX_OPEN_ELEMENTS - 1 or not get_top_frame(html)[EFFECTS] & HIDES_TEXT
    ):
        needs_space = html.needs_space
        pop_element(html)
        html.needs_space = needs_space
    kind, previous_top = element[KIND], get_top_frame(html)
    parent = previous_top if kind & TABLE_PART else get_insertion_parent(html)
    if html.depth > _MAX_PARENT_DEPTH:
        parent = get_frame(html, _MAX_PARENT_DEPTH)
    effects, colour, background = compute_style(
        html,
        (parent[EFFECTS], parent[COLOUR], parent[BACKGROUND]),
        (element[OWN_EFFECTS], element[OWN_COLOUR], element[OWN_BACKGROUND]),
    )
    html.depth = depth = html.depth + 1
    frame = get_top_frame(html)
    copy_element(frame, element)
    frame[BLOOM] |= previous_top[BLOOM]
    frame[EFFECTS], frame[COLOUR], frame[BACKGROUND] = effects, colour, background
    frame[SCOPE_DEPTH] = depth if kind & SCOPE else previous_top[SCOPE_DEPTH]
    frame[SPECIAL_DEPTH] = depth if kind & SPECIAL else previous_top[SPECIAL_DEPTH]
    is_item_boundary = kind & (SPECIAL | NO_ITEM_BOUNDARY) == SPECIAL
    frame[ITEM_DEPTH] = depth if is_item_boundary else previous_top[ITEM_DEPTH]
    frame[PENDING_START] = html.pending_count if kind & MARKER else previous_top[PENDING_START]
    frame[_MARKUP_START] = html.markup_end
    frame[_PREVIOUS_DEPTH] = get_depth(html, kind)
    html.depth_by_id[kind & ID_MASK] = depth
    html.needs_space |= effects & BREAKS_WORD
    if effects & STARTS_LINE:
        indent = effects >> INDENT_SHIFT
        html.offscreen_bytes = _INFINITE_INDENT if effects & NO_WRAP and indent else indent


@inline
def reopen_formatting(html: HtmlParserState) -> None:
    """Reopen the formatting elements that were closed before their end tags."""
    while html.pending_count > get_top_frame(html)[PENDING_START]:
        html.pending_count -= 1
        push_element(html, get_pending_frame(html, html.pending_count))


@kernel
def reset_stack(html: HtmlParserState) -> None:
    """Close all elements, leaving only the canvas frame."""
    close_descendants(html, 0)
    html.pending_count = 0
    canvas = get_top_frame(html)
    canvas[EFFECTS], canvas[COLOUR], canvas[BACKGROUND] = CANVAS_STYLE
