"""Parse a CSS declaration block into one word for each declaration that affects visibility.

The word is the value shifted by `VALUE_SHIFT`, above the `IMPORTANT` bit and the property id.
"""

from fastnb.kernels.html.colours import TRANSPARENT, parse_colour
from fastnb.kernels.html.css_syntax import (
    EMS,
    FIXED_ONE,
    FONT_PIXELS,
    NO_NUMBER,
    OPEN_CURLY,
    PERCENTAGE,
    PIXELS,
    UNITLESS,
    UNKNOWN,
    find_identifier_end,
    find_top_level,
    parse_length,
    parse_number,
    parse_pixels,
    split_component,
    trim_spaces,
)
from fastnb.kernels.html.elements import build_keyword_table, hash_keyword, precompute_keyword_hash
from fastnb.kernels.html.tokeniser import find_caseless, skip_html_spaces
from fastnb.kernels.text.hashing import ABSENT, look_up_hash
from fastnb.kernels.text.scan import (
    BANG,
    CLOSE_PAREN,
    COLON,
    COMMA,
    NINE,
    OPEN_PAREN,
    SEMICOLON,
    SLASH,
    SPACE,
    ZERO,
    find_byte,
    get_byte,
    is_letter,
)
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import make_mask, pack_bytes
from fastnb.runtime.lang.byte_vectors import match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel

PROPERTY_MASK, IMPORTANT, VALUE_SHIFT = 31, 32, 6
MAX_BLOCK_DECLARATIONS = 2 * (PROPERTY_MASK + 1)  # a normal and an important one per property
(
    DISPLAY, VISIBILITY, POSITION, OVERFLOW, FLOAT, WHITE_SPACE, CONTENT_VISIBILITY,
    WIDTH, HEIGHT, MAX_WIDTH, MAX_HEIGHT, LEFT, TOP, RIGHT, BOTTOM, MARGIN_LEFT, INDENT,
    OPACITY, CLIP, CLIP_PATH, TRANSFORM, FONT_SIZE, COLOUR, BACKGROUND_COLOUR, BACKGROUND_IMAGE,
    PADDING,  # padding or a minimum size, in which a zero-size box still shows text
    OUTLINE,  # any property that draws text in another colour or size
    ANIMATION,  # any property that may override the others, except `DISPLAY`
    # These are stored under the property ids above.
    _FONT, _BACKGROUND, _MARGIN, _BOX_SHADOW, _ALL,
) = range(33)  # fmt: skip

# Property values. Any property may also be `UNKNOWN`, and an undeclared one is always 0.
HIDING = 1
INLINE, BLOCK_BOX, INLINE_BOX, TABLE_BOX = range(2, 6)  # of DISPLAY
RELATIVE, ABSOLUTE, FIXED = range(2, 5)  # of POSITION
OTHER_KEYWORD = 2  # of the other keyword properties, as in "visible", "nowrap" and "float: left"
LARGE_OFFSET = 2  # of an offset; a large negative offset is `HIDING`
# A `FONT_SIZE` value is a number above these two flags. A size from a keyword has neither flag.
RELATIVE_SIZE, ABSOLUTE_SIZE, SIZE_SHIFT = 1, 2, 2
MAX_FONT_SIZE = (1 << 22) - 1

# Offsets of this many pixels take a box off the screen: "-999px" is the smallest in common use.
_OFFSCREEN_NEGATIVE, _OFFSCREEN_POSITIVE = -999, 3000
# A negative margin also widens the box, so more of its text stays on the screen.
_OFFSCREEN_MARGIN = -5000
_MAX_HIDDEN_PIXELS = 1  # no letter is visible in a box this small
_MAX_HIDDEN_OPACITY = FIXED_ONE // 20
_MIN_FONT_WEIGHT = 1 * FIXED_ONE  # in the font shorthand, a unitless number >= this is a weight


def _invert_groups(groups: dict[int, str]) -> dict[bytes, int]:
    return {name: value for value, names in groups.items() for name in names.encode().split()}


_PROPERTIES = build_keyword_table(_invert_groups({
    DISPLAY: "display", VISIBILITY: "visibility", POSITION: "position",
    OVERFLOW: "overflow overflow-x overflow-y", FLOAT: "float", WHITE_SPACE: "white-space",
    CONTENT_VISIBILITY: "content-visibility", WIDTH: "width", HEIGHT: "height",
    MAX_WIDTH: "max-width", MAX_HEIGHT: "max-height", LEFT: "left", TOP: "top", RIGHT: "right",
    BOTTOM: "bottom", MARGIN_LEFT: "margin-left", INDENT: "text-indent",
    OPACITY: "opacity -webkit-opacity", CLIP: "clip", CLIP_PATH: "clip-path",
    TRANSFORM: "transform -webkit-transform", FONT_SIZE: "font-size", _FONT: "font",
    COLOUR: "color", BACKGROUND_COLOUR: "background-color", BACKGROUND_IMAGE: "background-image",
    _BACKGROUND: "background",
    PADDING: """padding padding-top padding-bottom padding-left padding-right padding-block
        padding-inline min-height min-width flex flex-grow flex-basis block-size inline-size""",
    OUTLINE: """text-shadow -webkit-text-stroke -webkit-text-stroke-width -webkit-text-fill-color
        background-clip -webkit-background-clip mix-blend-mode filter
        backdrop-filter border-image zoom scale""",
    ANIMATION: "animation animation-name -webkit-animation inset translate",
    _MARGIN: "margin", _BOX_SHADOW: "box-shadow -webkit-box-shadow", _ALL: "all",
}))  # fmt: skip
_KEYWORDS = {
    DISPLAY: {
        HIDING: "none", INLINE: "inline contents ruby ruby-text math",
        BLOCK_BOX: "block flex grid list-item flow flow-root -webkit-box -webkit-flex",
        INLINE_BOX: "inline-block inline-flex inline-grid -webkit-inline-box -webkit-inline-flex",
        TABLE_BOX: """table inline-table table-cell table-row table-caption table-row-group
            table-header-group table-footer-group""",
    },
    VISIBILITY: {HIDING: "hidden collapse", OTHER_KEYWORD: "visible"},
    POSITION: {0: "static sticky", RELATIVE: "relative", ABSOLUTE: "absolute", FIXED: "fixed"},
    OVERFLOW: {HIDING: "hidden clip auto scroll", 0: "visible"},
    FLOAT: {OTHER_KEYWORD: "left right", 0: "none"},
    WHITE_SPACE: {HIDING: "nowrap", OTHER_KEYWORD: "normal pre pre-wrap pre-line break-spaces"},
    CONTENT_VISIBILITY: {HIDING: "hidden", 0: "visible auto"},
}  # fmt: skip
# Each keyword maps to four bits per property in `_KEYWORDS`: its value plus 1, or 0 if invalid.
_KEYWORD_VALUES = build_keyword_table(
    {
        name: sum(
            _invert_groups(groups).get(name, -1) + 1 << 4 * property_id
            for property_id, groups in _KEYWORDS.items()
        )
        for groups in _KEYWORDS.values()
        for name in _invert_groups(groups)
    }
)
_DEFAULT_SIZE = FONT_PIXELS * FIXED_ONE << SIZE_SHIFT
_SIZE_NAMES = build_keyword_table(_invert_groups({
    _DEFAULT_SIZE: "xx-small x-small small medium large x-large xx-large xxx-large",
    FIXED_ONE * 5 // 6 << SIZE_SHIFT | RELATIVE_SIZE: "smaller",
    FIXED_ONE * 6 // 5 << SIZE_SHIFT | RELATIVE_SIZE: "larger",
}))  # fmt: skip
_INHERIT, _RESET, _NONE, _FONT_MODIFIER, _PLACEMENT, _CURRENT_COLOUR = range(6)
_COMMON_KEYWORDS = build_keyword_table(_invert_groups({
    _INHERIT: "inherit unset", _RESET: "initial revert revert-layer", _NONE: "none",
    _FONT_MODIFIER: "normal italic oblique bold bolder lighter small-caps",
    _PLACEMENT: "repeat no-repeat repeat-x repeat-y scroll fixed left right top bottom center",
    _CURRENT_COLOUR: "currentcolor",
}))  # fmt: skip
_IMPORTANT_KEYWORD, _RECT, _INSET, _CIRCLE = map(
    precompute_keyword_hash, b"important rect inset circle".split()
)
_SCALE, _SCALE_X, _SCALE_Y, _TRANSLATE, _TRANSLATE_X, _TRANSLATE_Y = map(
    precompute_keyword_hash, b"scale scalex scaley translate translatex translatey".split()
)
_INSET_TEXT = pack_bytes(b"inset")
_INVALID = -2  # a value that browsers ignore, so an earlier declaration still applies


@kernel
def _look_up_common_keyword(value: Bytes) -> int:
    return look_up_hash(_COMMON_KEYWORDS, hash_keyword(value))


@kernel
def _parse_font_size(value: Bytes, quirks_mode: int) -> int:
    number, unit = parse_length(value, quirks_mode)
    if unit == NO_NUMBER:
        return look_up_hash(_SIZE_NAMES, hash_keyword(value))
    if number < 0:
        return _INVALID
    number = (number + 99) // 100 if unit == PERCENTAGE else number
    is_relative = unit == EMS or unit == PERCENTAGE
    size_flag = RELATIVE_SIZE if is_relative else ABSOLUTE_SIZE
    return min(number, MAX_FONT_SIZE) << SIZE_SHIFT | size_flag


@kernel
def _parse_font_shorthand(value: Bytes) -> int:
    """Return the size in a font shorthand: style, weight, size, optional line height, family."""
    while len(value):
        component, remainder = split_component(value, SLASH)
        number, unit = parse_number(component)
        if _look_up_common_keyword(component) != _FONT_MODIFIER and not (
            unit == UNITLESS and number >= _MIN_FONT_WEIGHT
        ):
            if find_byte(value, 0, SLASH) < len(value):
                remainder = split_component(remainder, SPACE)[1]
            has_family = len(remainder) > 0 and not ZERO <= remainder[0] <= NINE
            return _parse_font_size(component, False) if has_family else UNKNOWN
        value = remainder
    return UNKNOWN


@kernel
def _parse_background_shorthand(value: Bytes) -> int:
    """Return the colour in a background shorthand, or `UNKNOWN` if it has an image."""
    colour = 0
    while len(value):
        component, value = split_component(value, SPACE)
        keyword = _look_up_common_keyword(component)
        if keyword != _NONE and keyword != _PLACEMENT and parse_number(component)[1] == NO_NUMBER:
            colour = UNKNOWN if colour else parse_colour(component, False)
    return colour if colour else TRANSPARENT


@kernel
def _parse_clip_or_transform(property_id: int, value: Bytes) -> int:
    """Return `HIDING` if a clip, clip-path or transform hides the whole box, else `UNKNOWN`."""
    start = find_byte(value, 0, OPEN_PAREN) + 1
    if find_byte(value, 0, CLOSE_PAREN) != len(value) - 1 or start >= len(value):
        return UNKNOWN
    function = hash_keyword(value[: start - 1])
    arguments = trim_spaces(value[start : len(value) - 1])
    first = second = third = fourth = count = first_unit = 0
    while len(arguments):
        component, arguments = split_component(arguments, COMMA)
        number, unit = parse_number(component)
        if unit == NO_NUMBER:
            return UNKNOWN
        if not count:
            first, first_unit = number, unit
        second, third, fourth, count = third, fourth, number, count + 1
    if property_id == CLIP:  # top, right, bottom, left
        is_empty = min(third - first, second - fourth) <= _MAX_HIDDEN_PIXELS * FIXED_ONE
        is_hiding = function == _RECT and count == 4 and is_empty
    elif property_id == CLIP_PATH:
        is_inset = function == _INSET and first_unit == PERCENTAGE and first >= 50 * FIXED_ONE
        is_hiding = count == 1 and (is_inset or (function == _CIRCLE and not first))
    elif function == _SCALE or function == _SCALE_X or function == _SCALE_Y:
        is_hiding = 0 < count <= 1 + (function == _SCALE) and first_unit == UNITLESS and not first
    else:
        is_translation = (
            function == _TRANSLATE or function == _TRANSLATE_X or function == _TRANSLATE_Y
        )
        is_hiding = (
            is_translation
            and count == 1
            and first_unit == PIXELS
            and first <= _OFFSCREEN_MARGIN * FIXED_ONE
        )
    return HIDING if is_hiding else UNKNOWN


@kernel
def _parse_distance(property_id: int, value: Bytes, quirks_mode: int) -> int:
    pixels, is_length = parse_pixels(value, quirks_mode)
    if not is_length:
        return UNKNOWN
    if property_id <= MAX_HEIGHT:
        return _INVALID if pixels < 0 else HIDING if pixels <= _MAX_HIDDEN_PIXELS else 0
    if property_id == INDENT:
        return -pixels if pixels <= _OFFSCREEN_NEGATIVE else UNKNOWN
    pixels = -pixels if property_id == RIGHT or property_id == BOTTOM else pixels
    if pixels <= (_OFFSCREEN_MARGIN if property_id == MARGIN_LEFT else _OFFSCREEN_NEGATIVE):
        return HIDING
    if pixels >= _OFFSCREEN_POSITIVE:
        return LARGE_OFFSET
    return UNKNOWN if pixels >= -_OFFSCREEN_NEGATIVE // 2 else 0


@kernel
def _parse_value(property_id: int, value: Bytes, quirks_mode: int) -> int:
    if property_id == PADDING or property_id == _MARGIN:
        # These are too frequent to parse fully. Treat three consecutive digits as a large offset.
        digit_mask = match_range(value, 0, ZERO, NINE) & make_mask(len(value))
        if digit_mask & digit_mask >> 1 & digit_mask >> 2:
            return LARGE_OFFSET
        if property_id == _MARGIN:
            return 0
        return UNKNOWN if digit_mask & ~match_byte(value, 0, ZERO) else _INVALID
    if property_id == _BOX_SHADOW:  # an inset shadow can act as a background
        return UNKNOWN if find_caseless(value, 0, _INSET_TEXT, 5) < len(value) else _INVALID
    if property_id == OUTLINE and len(value) == 1:  # such as the legacy "zoom: 1"
        return UNKNOWN if ZERO + 1 < value[0] <= NINE else _INVALID
    keyword = _look_up_common_keyword(value) if is_letter(value[0]) else ABSENT
    if keyword == _INHERIT:
        is_inherited = property_id == VISIBILITY or property_id == FONT_SIZE or property_id == _FONT
        return 0 if is_inherited or property_id == COLOUR else UNKNOWN
    if keyword == _RESET:
        return UNKNOWN
    if property_id <= CONTENT_VISIBILITY:
        entry = max(look_up_hash(_KEYWORD_VALUES, hash_keyword(value)), 0) >> 4 * property_id & 15
        if entry:
            return entry - 1
        return _INVALID if find_identifier_end(value, 0) == len(value) else UNKNOWN
    if property_id <= INDENT:
        return _parse_distance(property_id, value, quirks_mode)
    if property_id == OPACITY:
        number, unit = parse_number(value)
        number = number // 100 if unit == PERCENTAGE else number
        is_valid = unit == UNITLESS or unit == PERCENTAGE
        return HIDING if is_valid and number <= _MAX_HIDDEN_OPACITY else 0
    if property_id <= TRANSFORM:
        return 0 if keyword == _NONE else _parse_clip_or_transform(property_id, value)
    if property_id == FONT_SIZE:
        return _parse_font_size(value, quirks_mode)
    if property_id == _FONT:
        return _parse_font_shorthand(value)
    if property_id == COLOUR or property_id == BACKGROUND_COLOUR:
        if property_id == COLOUR and keyword == _CURRENT_COLOUR:
            return 0
        return parse_colour(value, quirks_mode)
    if property_id == _BACKGROUND:
        return _parse_background_shorthand(value)
    return 0 if keyword == _NONE else UNKNOWN


@inline
def pack_declaration(property_id: int, value: int) -> int:
    """Return the declaration word for `property_id` and `value`."""
    return value << VALUE_SHIFT | property_id


@kernel
def _put_declaration(output: Ints, count: int, declaration: int) -> int:
    """Add `declaration` to `output[:count]`, replacing any that it overrides. Return the count."""
    index = 0
    while index < count and (output[index] ^ declaration) & (PROPERTY_MASK | IMPORTANT):
        index += 1
    output[index] = declaration
    return max(count, index + 1)


@kernel
def _reset_all_properties(output: Ints, count: int, important_bit: int) -> int:
    count = _put_declaration(output, count, pack_declaration(DISPLAY, UNKNOWN) | important_bit)
    return _put_declaration(output, count, pack_declaration(ANIMATION, UNKNOWN) | important_bit)


@kernel
def parse_declarations(css: Bytes, quirks_mode: int, output: Ints) -> int:
    """Parse a block of normalised CSS into `output`, and return the declaration count."""
    count = end = 0
    while end < len(css):
        start = skip_html_spaces(css, end)
        end = find_top_level(css, start, SEMICOLON, OPEN_CURLY)
        if get_byte(css, end) == OPEN_CURLY:  # a nested rule
            return _reset_all_properties(output, count, 0)
        text = css[start:end]
        end += 1
        colon = find_byte(text, 0, COLON)
        property_id = look_up_hash(_PROPERTIES, hash_keyword(trim_spaces(text[:colon])))
        if property_id == ABSENT or colon == len(text):
            continue
        bang = find_byte(text, colon, BANG)
        important_bit = IMPORTANT if bang < len(text) else 0
        value_text = trim_spaces(text[colon + 1 : bang])
        if not len(value_text) or (
            important_bit and hash_keyword(trim_spaces(text[bang + 1 :])) != _IMPORTANT_KEYWORD
        ):
            continue
        value = _parse_value(property_id, value_text, quirks_mode)
        if value == _INVALID:
            continue
        if property_id == _BACKGROUND:
            image = pack_declaration(BACKGROUND_IMAGE, UNKNOWN if value == UNKNOWN else 0)
            count = _put_declaration(output, count, image | important_bit)
            property_id = BACKGROUND_COLOUR
        elif property_id == _ALL:
            count = _reset_all_properties(output, count, important_bit)
            continue
        elif property_id == _FONT:
            property_id = FONT_SIZE
        elif property_id == _MARGIN:
            property_id = MARGIN_LEFT
        elif property_id == _BOX_SHADOW:
            property_id = OUTLINE
        count = _put_declaration(
            output, count, pack_declaration(property_id, value) | important_bit
        )
    return count
