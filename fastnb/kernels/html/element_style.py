"""Take a tag, and compute the element's own style in the format of `computed_style`."""

from fastnb.kernels.abi.parser_state import HtmlParserState, ParserState
from fastnb.kernels.html import elements, tokeniser
from fastnb.kernels.html import properties as css
from fastnb.kernels.html.cascade import (
    apply_declaration,
    apply_inline_style,
    apply_rules,
    collect_selector_keys,
    decode_attribute,
    get_cascaded_value,
)
from fastnb.kernels.html.colours import LINK_BLUE, TRANSPARENT, parse_attribute_colour
from fastnb.kernels.html.computed_style import (
    BREAKS_WORD,
    CLEAR_SHIFT,
    CLIPPED,
    COLLAPSED,
    DEFAULT_SIZE,
    FONT_SHIFT,
    INDENT_SHIFT,
    INLINE_BLOCK,
    INVISIBLE,
    IS_SUMMARY,
    MAX_INDENT,
    NO_WRAP,
    OFFSCREEN,
    OFFSCREEN_RIGHT,
    OUTLINED,
    REMOVED,
    SHIFTED,
    STARTS_LINE,
    SVG_NON_TEXT,
)
from fastnb.kernels.html.css_syntax import UNKNOWN
from fastnb.kernels.html.properties import HIDING, pack_declaration
from fastnb.kernels.html.stack import (
    BLOOM,
    KIND,
    NAME_HASH,
    OWN_BACKGROUND,
    OWN_COLOUR,
    OWN_EFFECTS,
    get_top_frame,
)
from fastnb.kernels.html.tokeniser import get_attribute, has_attribute
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.jit import inline, kernel

_A, _BODY, _DETAILS, _DIALOG, _FONT, _MARK, _SUMMARY, _SVG, _TABLE, _TEMPLATE = (
    elements.get_element_kinds("a body details dialog font mark summary svg table template")
)
_STYLING_ATTRIBUTES = sum(
    1 << attribute
    for attribute in (tokeniser.HIDDEN, tokeniser.POPOVER, tokeniser.BGCOLOR, tokeniser.BACKGROUND)
)
_LETTER_PIXELS = 7  # the mean width of a letter at the default size
_NO_INDENT = 1  # unlike 0, this overrides an inherited indent
_BOX_PROPERTIES = sum(
    1 << property_id
    for property_id in (
        css.POSITION, css.OVERFLOW, css.CONTENT_VISIBILITY, css.MARGIN_LEFT, css.OPACITY,
        css.CLIP_PATH, css.TRANSFORM, css.PADDING,
    )
)  # fmt: skip
# These elements grow to fit their text.
_UNSIZED = elements.TABLE_PART | elements.FOSTER_PARENTING | elements.ROOT


@kernel
def _declare_default(html: HtmlParserState, property_id: int, value: int) -> None:
    """Declare `value` at the lowest priority, so that any rule overrides it."""
    apply_declaration(html, pack_declaration(property_id, value), 0)


@kernel
def _declare_default_colour(
    parser: ParserState, source: Bytes, property_id: int, attribute: int
) -> None:
    if has_attribute(parser.html, attribute):
        value = decode_attribute(parser, get_attribute(parser.html, source, attribute))
        _declare_default(parser.html, property_id, parse_attribute_colour(value))


@kernel
def _apply_default_styles(parser: ParserState, source: Bytes, kind: int) -> None:
    """Apply the user-agent style sheet and the presentational attributes."""
    html = parser.html
    is_closed = kind == _DIALOG and not has_attribute(html, tokeniser.OPEN_ATTRIBUTE)
    if (
        kind & elements.UNRENDERED
        or is_closed
        or has_attribute(html, tokeniser.HIDDEN)
        or has_attribute(html, tokeniser.POPOVER)
    ):
        _declare_default(html, css.DISPLAY, HIDING)
    if kind & elements.HAS_BGCOLOR:
        _declare_default_colour(parser, source, css.BACKGROUND_COLOUR, tokeniser.BGCOLOR)
        if len(get_attribute(html, source, tokeniser.BACKGROUND)):
            _declare_default(html, css.BACKGROUND_IMAGE, UNKNOWN)
    if kind == _A and has_attribute(html, tokeniser.HREF):
        _declare_default(html, css.COLOUR, html.link_colour)
    elif kind == _FONT:
        _declare_default_colour(parser, source, css.COLOUR, tokeniser.COLOR)
        if len(get_attribute(html, source, tokeniser.SIZE)):
            _declare_default(html, css.FONT_SIZE, DEFAULT_SIZE)
    elif kind == _BODY:
        _declare_default_colour(parser, source, css.COLOUR, tokeniser.TEXT)
        colour = parse_attribute_colour(
            decode_attribute(parser, get_attribute(html, source, tokeniser.LINK))
        )
        html.link_colour = colour if colour else LINK_BLUE
    elif kind == _TABLE and html.quirks_mode:
        _declare_default(html, css.COLOUR, html.body_colour)
        _declare_default(html, css.FONT_SIZE, DEFAULT_SIZE)
        _declare_default(html, css.INDENT, UNKNOWN)
    elif kind & elements.CONTROL or kind == _MARK or kind == _DIALOG:
        _declare_default(html, css.COLOUR, UNKNOWN)
        _declare_default(html, css.BACKGROUND_COLOUR, UNKNOWN)
        if kind & elements.CONTROL:
            _declare_default(html, css.FONT_SIZE, DEFAULT_SIZE)


@kernel
def _compute_box_effects(html: HtmlParserState, is_box: bool, is_sized: bool) -> int:
    """Return the flags that the element's position, size and clipping set or clear."""
    position = get_cascaded_value(html, css.POSITION)
    effects = 0
    if position >= css.ABSOLUTE or position == UNKNOWN:
        effects = (CLIPPED if position == css.ABSOLUTE else CLIPPED | OFFSCREEN) << CLEAR_SHIFT
    margin = get_cascaded_value(html, css.MARGIN_LEFT)
    if margin:
        effects |= OFFSCREEN if margin == HIDING else SHIFTED
    if position > 0:
        for start_side, end_side in ((css.LEFT, css.RIGHT), (css.TOP, css.BOTTOM)):
            offset = get_cascaded_value(
                html, start_side if html.declared_mask >> start_side & 1 else end_side
            )
            is_far_right = offset == css.LARGE_OFFSET and start_side == css.LEFT
            if offset == HIDING:
                effects |= OFFSCREEN
            elif is_far_right:
                effects |= OFFSCREEN | OFFSCREEN_RIGHT
            elif offset:
                effects |= SHIFTED
    if get_cascaded_value(html, css.TRANSFORM) == UNKNOWN:
        effects |= SHIFTED | OUTLINED
    # One shift may cancel another.
    if effects & SHIFTED or get_cascaded_value(html, css.PADDING) == css.LARGE_OFFSET:
        effects = effects & ~OFFSCREEN | SHIFTED
    if (
        is_sized
        and get_cascaded_value(html, css.OVERFLOW) == HIDING
        and not get_cascaded_value(html, css.PADDING)
    ):
        for size_property in range(css.WIDTH, css.MAX_HEIGHT + 1):
            if get_cascaded_value(html, size_property) == HIDING:
                effects |= OFFSCREEN if position > 0 else CLIPPED
    if (
        get_cascaded_value(html, css.OPACITY) == HIDING
        or get_cascaded_value(html, css.CLIP_PATH) == HIDING
        or (position >= css.ABSOLUTE and get_cascaded_value(html, css.CLIP) == HIDING)
        or (is_box and get_cascaded_value(html, css.TRANSFORM) == HIDING)
        or (is_sized and get_cascaded_value(html, css.CONTENT_VISIBILITY) == HIDING)
    ):
        effects |= REMOVED
    return effects


@inline
def _toggle_effect(value: int, effect: int) -> int:
    """Return bits that set `effect` for `HIDING`, and clear it for any other non-zero `value`."""
    return effect if value == HIDING else effect << CLEAR_SHIFT if value else 0


@inline
def _get_default_flow(kind: int) -> int:
    if kind & elements.BLOCK_LEVEL:
        return BREAKS_WORD | STARTS_LINE
    return BREAKS_WORD if kind & elements.WIDGET else 0


@kernel
def _compute_effects(html: HtmlParserState, kind: int) -> int:
    """Return the effects word for the cascaded values."""
    display = get_cascaded_value(html, css.DISPLAY)
    if display == HIDING:
        return REMOVED
    effects = _get_default_flow(kind)
    is_positioned = get_cascaded_value(html, css.POSITION) >= css.ABSOLUTE
    is_out_of_flow = is_positioned or get_cascaded_value(html, css.FLOAT) > 0
    if display == css.BLOCK_BOX or display == css.TABLE_BOX:
        effects = BREAKS_WORD | STARTS_LINE
    elif display == css.INLINE_BOX:
        effects = effects & BREAKS_WORD | INLINE_BLOCK | STARTS_LINE
    elif display == css.INLINE and not is_out_of_flow and not kind & (elements.WIDGET | _UNSIZED):
        effects = 0
    if get_cascaded_value(html, css.ANIMATION):
        return effects | (INVISIBLE << CLEAR_SHIFT) | OUTLINED | DEFAULT_SIZE << FONT_SHIFT

    if html.declared_mask & _BOX_PROPERTIES:
        is_box = is_out_of_flow or (effects & STARTS_LINE != 0 and display != UNKNOWN)
        is_table = display == css.TABLE_BOX or (kind & _UNSIZED != 0 and display <= css.INLINE)
        effects |= _compute_box_effects(html, is_box, is_box and not is_table)
        if is_positioned and effects & (REMOVED | OFFSCREEN):
            effects &= ~BREAKS_WORD
    effects |= _toggle_effect(get_cascaded_value(html, css.VISIBILITY), INVISIBLE)
    effects |= _toggle_effect(get_cascaded_value(html, css.WHITE_SPACE), NO_WRAP)
    effects |= OUTLINED if get_cascaded_value(html, css.OUTLINE) else 0
    size, indent = get_cascaded_value(html, css.FONT_SIZE), get_cascaded_value(html, css.INDENT)
    if indent:
        if (
            kind & elements.PREFORMATTED
            or get_cascaded_value(html, css.WHITE_SPACE) == css.OTHER_KEYWORD
        ):
            indent = UNKNOWN  # any newline may end the first line
        effects |= min(max(indent // _LETTER_PIXELS, _NO_INDENT), MAX_INDENT) << INDENT_SHIFT
    return effects | (DEFAULT_SIZE if size == UNKNOWN else size) << FONT_SHIFT


@inline
def _compute_background(html: HtmlParserState, kind: int, effects: int) -> int:
    colour = get_cascaded_value(html, css.BACKGROUND_COLOUR)
    colour |= get_cascaded_value(html, css.BACKGROUND_IMAGE)
    colour = 0 if colour == TRANSPARENT else colour
    if get_cascaded_value(html, css.POSITION) < css.ABSOLUTE:
        return colour
    # Without layout, it is unknown what a positioned box overlaps.
    if (colour or kind & elements.EMBEDDED) and not effects & (REMOVED | OFFSCREEN):
        html.has_layers = True
    return colour if colour else UNKNOWN


@inline
def _get_intrinsic_effects(html: HtmlParserState, kind: int) -> int:
    """Return the effects that no CSS can override."""
    if kind & elements.FOREIGN:
        if kind & elements.UNRENDERED_IN_SVG:
            return REMOVED
        if kind & elements.SVG_TEXT:
            return BREAKS_WORD | OUTLINED | SVG_NON_TEXT << CLEAR_SHIFT | DEFAULT_SIZE << FONT_SHIFT
        return SVG_NON_TEXT if kind & elements.ID_MASK == _SVG & elements.ID_MASK else 0
    if kind & elements.REPLACES_CONTENTS or (
        kind == _DETAILS and not has_attribute(html, tokeniser.OPEN_ATTRIBUTE)
    ):
        return COLLAPSED
    return IS_SUMMARY if kind == _SUMMARY else REMOVED if kind == _TEMPLATE else 0


@kernel
def style_element(parser: ParserState, source: Bytes, kind: int, name_hash: int) -> None:
    """Fill `parser.html.element` from the current tag."""
    html, element = parser.html, parser.html.element
    element[KIND], element[NAME_HASH] = kind, name_hash
    element[OWN_EFFECTS] = element[OWN_COLOUR] = element[OWN_BACKGROUND] = element[BLOOM] = 0
    # A shadow root is rendered in its parent.
    if kind == _TEMPLATE and has_attribute(html, tokeniser.SHADOW_ROOT):
        return
    html.declared_mask = 0
    has_defaults = (
        kind & (elements.HAS_DEFAULT_STYLE | elements.UNRENDERED)
        or html.attribute_mask & _STYLING_ATTRIBUTES
    )
    if has_defaults and not kind & elements.FOREIGN:
        _apply_default_styles(parser, source, kind)
    key_count, element[BLOOM] = collect_selector_keys(parser, source, name_hash)
    if html.rule_count or html.has_overflowed:
        apply_rules(html, key_count, element[BLOOM], get_top_frame(html)[BLOOM])
    if has_attribute(html, tokeniser.STYLE):
        apply_inline_style(parser, get_attribute(html, source, tokeniser.STYLE))
    effects = _get_default_flow(kind)
    if html.declared_mask:
        effects = _compute_effects(html, kind)
        element[OWN_COLOUR] = get_cascaded_value(html, css.COLOUR)
        element[OWN_BACKGROUND] = _compute_background(html, kind, effects)
    intrinsic_effects = _get_intrinsic_effects(html, kind)
    if intrinsic_effects >> FONT_SHIFT:
        effects &= (1 << FONT_SHIFT) - 1
    element[OWN_EFFECTS] = effects | intrinsic_effects
