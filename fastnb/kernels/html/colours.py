"""Parse colours into packed integers, and test whether text contrasts with its background.

A colour is 0 if unspecified, `UNKNOWN`, or `_SPECIFIED_BIT` above one byte each of alpha, red,
green and blue.
"""

from fastnb.kernels.html.css_syntax import (
    FIXED_ONE,
    PERCENTAGE,
    UNITLESS,
    UNKNOWN,
    parse_number,
    split_component,
    trim_spaces,
)
from fastnb.kernels.html.elements import build_keyword_table, hash_keyword
from fastnb.kernels.text.hashing import look_up_hash
from fastnb.kernels.text.scan import (
    CLOSE_PAREN,
    COMMA,
    HASH,
    OPEN_PAREN,
    SLASH,
    find_byte,
    get_byte,
    parse_hex_digit,
    peek_lowercase,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import pack_bytes
from fastnb.runtime.lang.jit import inline, kernel

# The named colours of CSS Color Level 4.
_NAMED_COLOUR_PAIRS = """
    aliceblue:f0f8ff antiquewhite:faebd7 aqua:00ffff aquamarine:7fffd4 azure:f0ffff beige:f5f5dc
    bisque:ffe4c4 black:000000 blanchedalmond:ffebcd blue:0000ff blueviolet:8a2be2 brown:a52a2a
    burlywood:deb887 cadetblue:5f9ea0 chartreuse:7fff00 chocolate:d2691e coral:ff7f50
    cornflowerblue:6495ed cornsilk:fff8dc crimson:dc143c cyan:00ffff darkblue:00008b
    darkcyan:008b8b darkgoldenrod:b8860b darkgray:a9a9a9 darkgreen:006400 darkgrey:a9a9a9
    darkkhaki:bdb76b darkmagenta:8b008b darkolivegreen:556b2f darkorange:ff8c00
    darkorchid:9932cc darkred:8b0000 darksalmon:e9967a darkseagreen:8fbc8f darkslateblue:483d8b
    darkslategray:2f4f4f darkslategrey:2f4f4f darkturquoise:00ced1 darkviolet:9400d3
    deeppink:ff1493 deepskyblue:00bfff dimgray:696969 dimgrey:696969 dodgerblue:1e90ff
    firebrick:b22222 floralwhite:fffaf0 forestgreen:228b22 fuchsia:ff00ff gainsboro:dcdcdc
    ghostwhite:f8f8ff gold:ffd700 goldenrod:daa520 gray:808080 green:008000 greenyellow:adff2f
    grey:808080 honeydew:f0fff0 hotpink:ff69b4 indianred:cd5c5c indigo:4b0082 ivory:fffff0
    khaki:f0e68c lavender:e6e6fa lavenderblush:fff0f5 lawngreen:7cfc00 lemonchiffon:fffacd
    lightblue:add8e6 lightcoral:f08080 lightcyan:e0ffff lightgoldenrodyellow:fafad2
    lightgray:d3d3d3 lightgreen:90ee90 lightgrey:d3d3d3 lightpink:ffb6c1 lightsalmon:ffa07a
    lightseagreen:20b2aa lightskyblue:87cefa lightslategray:778899 lightslategrey:778899
    lightsteelblue:b0c4de lightyellow:ffffe0 lime:00ff00 limegreen:32cd32 linen:faf0e6
    magenta:ff00ff maroon:800000 mediumaquamarine:66cdaa mediumblue:0000cd mediumorchid:ba55d3
    mediumpurple:9370db mediumseagreen:3cb371 mediumslateblue:7b68ee mediumspringgreen:00fa9a
    mediumturquoise:48d1cc mediumvioletred:c71585 midnightblue:191970 mintcream:f5fffa
    mistyrose:ffe4e1 moccasin:ffe4b5 navajowhite:ffdead navy:000080 oldlace:fdf5e6 olive:808000
    olivedrab:6b8e23 orange:ffa500 orangered:ff4500 orchid:da70d6 palegoldenrod:eee8aa
    palegreen:98fb98 paleturquoise:afeeee palevioletred:db7093 papayawhip:ffefd5
    peachpuff:ffdab9 peru:cd853f pink:ffc0cb plum:dda0dd powderblue:b0e0e6 purple:800080
    rebeccapurple:663399 red:ff0000 rosybrown:bc8f8f royalblue:4169e1 saddlebrown:8b4513
    salmon:fa8072 sandybrown:f4a460 seagreen:2e8b57 seashell:fff5ee sienna:a0522d silver:c0c0c0
    skyblue:87ceeb slateblue:6a5acd slategray:708090 slategrey:708090 snow:fffafa
    springgreen:00ff7f steelblue:4682b4 tan:d2b48c teal:008080 thistle:d8bfd8 tomato:ff6347
    turquoise:40e0d0 violet:ee82ee wheat:f5deb3 white:ffffff whitesmoke:f5f5f5 yellow:ffff00
    yellowgreen:9acd32
"""
_RGB_BY_NAME = {pair[:-7].encode(): int(pair[-6:], 16) for pair in _NAMED_COLOUR_PAIRS.split()}


_SPECIFIED_BIT, _ALPHA_SHIFT, _MAX_CHANNEL = 1 << 32, 24, 255
TRANSPARENT = _SPECIFIED_BIT
BLACK = _SPECIFIED_BIT | _MAX_CHANNEL << _ALPHA_SHIFT
WHITE, LINK_BLUE = BLACK | 0xFFFFFF, BLACK | 0x0000EE
# The lookup of an unknown name returns `ABSENT`, which equals `UNKNOWN`.
_NAMED_COLOURS = build_keyword_table(
    {name: BLACK | rgb for name, rgb in _RGB_BY_NAME.items()} | {b"transparent": TRANSPARENT}
)
_RGB, _RGBA = pack_bytes(b"rgb("), pack_bytes(b"rgba(")
# Text within this distance of its background in every channel is unreadable, as #eee is on white.
_MAX_UNREADABLE_DISTANCE = 17


@kernel
def _parse_hex_colour(digits: Bytes) -> int:
    is_short = len(digits) == 3 or len(digits) == 4
    if not is_short and len(digits) != 6 and len(digits) != 8:
        return UNKNOWN
    channels = 0
    for offset in range(len(digits)):
        digit = parse_hex_digit(digits[offset])
        if digit < 0:
            return UNKNOWN
        channels = channels << 8 | digit * 0x11 if is_short else channels << 4 | digit
    if len(digits) % 3 == 0:
        return BLACK | channels
    return _SPECIFIED_BIT | (channels & _MAX_CHANNEL) << _ALPHA_SHIFT | channels >> 8


@kernel
def _parse_rgb_arguments(arguments: Bytes) -> int:
    """Parse the `arguments` of rgb(), with or without commas."""
    has_commas = find_byte(arguments, 0, COMMA) < len(arguments)
    colour = channel_count = first_unit = 0
    while len(arguments) and channel_count < 4:
        separator = COMMA if has_commas else SLASH
        component, remainder = split_component(arguments, separator)
        consumed_text = arguments[: len(arguments) - len(remainder)]
        is_separated = find_byte(consumed_text, 0, separator) < len(consumed_text)
        number, unit = parse_number(component)
        first_unit = first_unit if channel_count else unit
        # Browsers drop a malformed colour, so it must not hide text here.
        if is_separated != (len(remainder) > 0 and (has_commas or channel_count == 2)):
            return UNKNOWN
        if (unit != UNITLESS and unit != PERCENTAGE) or (channel_count < 3 and unit != first_unit):
            return UNKNOWN
        full_scale = 100 if unit == PERCENTAGE else _MAX_CHANNEL if channel_count < 3 else 1
        channel = min(max(number * _MAX_CHANNEL // (full_scale * FIXED_ONE), 0), _MAX_CHANNEL)
        colour = colour << 8 | channel if channel_count < 3 else colour | channel << _ALPHA_SHIFT
        arguments, channel_count = remainder, channel_count + 1
    if len(arguments) or channel_count < 3:
        return UNKNOWN
    return colour | (BLACK if channel_count == 3 else _SPECIFIED_BIT)


@kernel
def parse_colour(value: Bytes, allows_bare_hex: int) -> int:
    """Parse a CSS colour. If `allows_bare_hex`, six hexadecimal digits need no "#"."""
    if get_byte(value, 0) == HASH:
        return _parse_hex_colour(value[1:])
    if peek_lowercase(value, 0, 4) == _RGB or peek_lowercase(value, 0, 5) == _RGBA:
        start = find_byte(value, 0, OPEN_PAREN) + 1
        is_closed = start < len(value) and value[len(value) - 1] == CLOSE_PAREN
        if not is_closed:
            return UNKNOWN
        return _parse_rgb_arguments(trim_spaces(value[start : len(value) - 1]))
    colour = look_up_hash(_NAMED_COLOURS, hash_keyword(value))
    if colour == UNKNOWN and allows_bare_hex and len(value) == 6:
        return _parse_hex_colour(value)
    return colour


@kernel
def parse_attribute_colour(value: Bytes) -> int:
    """Parse an attribute such as bgcolor, which supports neither alpha nor functions."""
    value = trim_spaces(value)
    colour = parse_colour(value, True)
    if not len(value) or (colour == TRANSPARENT and value[0] != HASH):
        return 0
    has_alpha = value[0] == HASH and len(value) % 3 != 1
    return UNKNOWN if has_alpha or value[len(value) - 1] == CLOSE_PAREN else colour


@kernel
def composite_colour(background: int, colour: int) -> int:
    """Return `colour` alpha-blended over `background`, which is opaque or `UNKNOWN`."""
    alpha = colour >> _ALPHA_SHIFT & _MAX_CHANNEL
    if alpha == _MAX_CHANNEL:  # also true of `UNKNOWN`
        return colour
    if not alpha or background == UNKNOWN:
        return background
    blend = BLACK
    for shift in range(0, _ALPHA_SHIFT, 8):
        channel = (colour >> shift & _MAX_CHANNEL) * alpha
        channel += (background >> shift & _MAX_CHANNEL) * (_MAX_CHANNEL - alpha)
        blend |= channel // _MAX_CHANNEL << shift
    return blend


@inline
def is_low_contrast(colour: int, background: int) -> bool:
    """Return whether text in `colour` is definitely unreadable on `background`."""
    alpha = colour >> _ALPHA_SHIFT & _MAX_CHANNEL
    if colour == UNKNOWN or background == UNKNOWN:
        return alpha <= _MAX_UNREADABLE_DISTANCE
    distance = 0
    for shift in (0, 8, 16):
        difference = (colour >> shift & _MAX_CHANNEL) - (background >> shift & _MAX_CHANNEL)
        distance = max(distance, abs(difference))
    return distance * alpha <= _MAX_UNREADABLE_DISTANCE * _MAX_CHANNEL
