"""Compute an element's style from its own style and its parent's computed style.

Both kinds of style are three words: effects, text colour and background colour. The effects word
packs the flags below, a `FONT_SIZE` value, and the number of offscreen bytes in the first line.
"""

from fastnb.kernels.abi.parser_state import HtmlParserState
from fastnb.kernels.html.colours import BLACK, WHITE, composite_colour, is_low_contrast
from fastnb.kernels.html.css_syntax import FIXED_ONE, FONT_PIXELS, UNKNOWN
from fastnb.kernels.html.properties import ABSOLUTE_SIZE, MAX_FONT_SIZE, RELATIVE_SIZE, SIZE_SHIFT
from fastnb.runtime.lang.jit import inline, kernel

(
    # Inherited.
    REMOVED,  # with all its descendants
    INVISIBLE,
    CLIPPED,  # by a box that does not clip a positioned child
    OFFSCREEN,  # or clipped by a box that clips all but fixed children
    SVG_NON_TEXT,  # in svg, but in none of its text elements
    OUTLINED,  # its text may be drawn in a colour or size other than the computed one
    NO_WRAP,
    OFFSCREEN_RIGHT,  # `OFFSCREEN` to the right, so a large shift to the left cancels it
    # Not inherited.
    COLLAPSED,  # the element is rendered, but its contents are not
    BREAKS_WORD,  # it separates the words before and after it
    STARTS_LINE,
    INLINE_BLOCK,
    IS_SUMMARY,  # a summary element, which is visible in a closed details element
    SHIFTED,  # it has a large positive offset from its parent, so it may be on screen again
    # Only in a computed style.
    TINY_FONT,
    LOW_CONTRAST,
) = (1 << bit for bit in range(16))  # fmt: skip
_INHERITED, _UNINHERITED = COLLAPSED - 1, TINY_FONT - COLLAPSED
# An element's own style can clear inherited flags. It stores those flags shifted by `CLEAR_SHIFT`.
CLEAR_SHIFT = 16
FONT_SHIFT, INDENT_SHIFT = 24, 48
_SIZE_MASK, MAX_INDENT = (1 << INDENT_SHIFT - FONT_SHIFT) - 1, (1 << 15) - 1
DEFAULT_SIZE = FONT_PIXELS * FIXED_ONE << SIZE_SHIFT
CANVAS_STYLE = DEFAULT_SIZE << FONT_SHIFT, BLACK, WHITE

HIDES_EMBEDDED = REMOVED | INVISIBLE | CLIPPED | OFFSCREEN
HIDES_TAG = HIDES_EMBEDDED | TINY_FONT | LOW_CONTRAST
HIDES_TEXT = HIDES_TAG | SVG_NON_TEXT | COLLAPSED
_MIN_READABLE_SIZE = 3 * FIXED_ONE  # pixels


@inline
def _compute_font_size(parent_size: int, own_size: int) -> int:
    if not own_size & RELATIVE_SIZE:
        return own_size if own_size else parent_size
    size = ((parent_size >> SIZE_SHIFT) * (own_size >> SIZE_SHIFT) + FIXED_ONE - 1) // FIXED_ONE
    return min(size, MAX_FONT_SIZE) << SIZE_SHIFT | parent_size & ABSOLUTE_SIZE


@kernel
def _merge_styles(
    html: HtmlParserState, parent: tuple[int, int, int], style: tuple[int, int, int]
) -> tuple[int, int, int]:
    parent_effects, colour, background = parent
    own_effects, own_colour, own_background = style
    effects = (
        parent_effects & _INHERITED & ~(own_effects >> CLEAR_SHIFT)
        | own_effects & (1 << CLEAR_SHIFT) - 1
    )
    if parent_effects & OFFSCREEN and (
        own_effects & SHIFTED
        or (own_effects & OFFSCREEN and (own_effects ^ parent_effects) & OFFSCREEN_RIGHT)
    ):
        effects &= ~OFFSCREEN
    if parent_effects & COLLAPSED and not (
        own_effects & IS_SUMMARY and parent_effects & STARTS_LINE
    ):
        effects |= REMOVED
    if parent_effects & (REMOVED | COLLAPSED) and effects & REMOVED:
        return REMOVED, colour, background
    # A tiny font around inline blocks only removes the spaces between columns.
    if own_effects & INLINE_BLOCK and parent_effects & TINY_FONT:
        effects |= BREAKS_WORD

    parent_size = parent_effects >> FONT_SHIFT & _SIZE_MASK
    size = _compute_font_size(parent_size, own_effects >> FONT_SHIFT & _SIZE_MASK)
    # Browsers enforce a minimum font size, unless the size is 0 or derives from a length.
    min_size = _MIN_READABLE_SIZE if size & ABSOLUTE_SIZE and not effects & OUTLINED else 1
    if size >> SIZE_SHIFT < min_size:
        effects |= TINY_FONT
    own_indent = own_effects >> INDENT_SHIFT
    indent = own_indent if own_indent else parent_effects >> INDENT_SHIFT
    effects |= size << FONT_SHIFT | (indent if indent > 1 else 0) << INDENT_SHIFT

    colour = own_colour if own_colour else colour
    if own_background:
        background = composite_colour(background, own_background)
    if not effects & OUTLINED and is_low_contrast(
        colour, UNKNOWN if html.has_layers else background
    ):
        effects |= LOW_CONTRAST
        html.has_low_contrast = True
    return effects, colour, background


@inline
def compute_style(
    html: HtmlParserState, parent: tuple[int, int, int], style: tuple[int, int, int]
) -> tuple[int, int, int]:
    """Return the computed style for `style` under `parent`. Most elements only inherit."""
    parent_effects, colour, background = parent
    if style[0] & ~(BREAKS_WORD | STARTS_LINE) | style[1] | style[2] | parent_effects & COLLAPSED:
        return _merge_styles(html, parent, style)
    effects = parent_effects & ~_UNINHERITED | (0 if parent_effects & REMOVED else style[0])
    return effects, colour, background
