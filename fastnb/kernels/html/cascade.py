"""The CSS cascade: take a tag, and find each property's value from rules and inline style."""

from fastnb.kernels.abi.parser_state import (
    STYLE_CACHE_SLOTS,
    STYLE_CACHE_WORDS,
    HtmlParserState,
    ParserState,
)
from fastnb.kernels.html.css_syntax import UNKNOWN, normalise_css
from fastnb.kernels.html.entities import decode_entities
from fastnb.kernels.html.properties import (
    IMPORTANT,
    PROPERTY_MASK,
    VALUE_SHIFT,
    pack_declaration,
    parse_declarations,
)
from fastnb.kernels.html.stylesheets import (
    ANCESTOR_BLOOM,
    ANY_ELEMENT,
    COUNT_BITS,
    DECLARATIONS,
    ELEMENT_BLOOM,
    NEXT_RULE,
    PRIORITY,
    RULE_KEY,
    SECOND_KEY,
    TAG,
    UNCERTAIN_PRIORITY,
    can_unhide,
    get_bucket_index,
    get_rule,
    hash_selector_name,
    mark_key_seen,
)
from fastnb.kernels.html.tokeniser import (
    CLASS,
    ID,
    find_word_end,
    get_attribute,
    get_bloom_bit,
    has_attribute,
    skip_html_spaces,
)
from fastnb.kernels.text.hashing import HASH_STEP, hash_16_bytes, load_16_bytes
from fastnb.kernels.text.scan import AMPERSAND, DOT, HASH, SPACE, find_byte
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import clear_lowest_bit, find_lowest_bit, make_mask, wrapping_multiply
from fastnb.runtime.lang.jit import inline, kernel

# Matching costs rules times elements, so limit the steps per part to 1000 times what real mail
# needs. Beyond the limit, every rule is treated as uncertain.
MAX_MATCHING_STEPS = 3_000_000
_INLINE_PRIORITY, _IMPORTANT_PRIORITY = 1 << 40, 1 << 41
_MAX_CACHED_STYLE_BYTES = 4096
_CACHE_HASH, _CACHE_COUNT, _CACHE_DECLARATIONS = range(3)  # the words of a `style_cache` slot


@inline
def apply_declaration(html: HtmlParserState, declaration: int, priority: int) -> None:
    """Set the cascaded value from `declaration`, unless one of higher priority has set it."""
    property_id = declaration & PROPERTY_MASK
    priority += _IMPORTANT_PRIORITY if declaration & IMPORTANT else 0
    if not html.declared_mask >> property_id & 1 or priority >= html.priorities[property_id]:
        html.declared_mask |= 1 << property_id
        html.cascaded_values[property_id] = declaration >> VALUE_SHIFT
        html.priorities[property_id] = priority


@inline
def get_cascaded_value(html: HtmlParserState, property_id: int) -> int:
    """Return the value of `property_id` for the current element, or 0 if it is undeclared."""
    return int(html.cascaded_values[property_id]) & -(html.declared_mask >> property_id & 1)


@kernel
def decode_attribute(parser: ParserState, value: Bytes) -> Bytes:
    """Return `value` with its character references decoded.

    The result is valid until the next call, and `normalise_css` does not overwrite it.
    """
    if find_byte(value, 0, AMPERSAND) == len(value):
        return value
    return decode_entities(value, parser.visible_text[parser.html.text_end :])


@inline
def collect_selector_keys(parser: ParserState, source: Bytes, tag: int) -> tuple[int, int]:
    """Fill `selector_keys` for the current element. Return their count and their Bloom filter."""
    html, keys = parser.html, parser.html.selector_keys
    keys[0], keys[1], key_count = ANY_ELEMENT, tag, 2
    if has_attribute(html, ID):
        element_id = decode_attribute(parser, get_attribute(html, source, ID))
        keys[2], key_count = hash_selector_name(html, element_id, HASH), 3
    if has_attribute(html, CLASS):
        classes = decode_attribute(parser, get_attribute(html, source, CLASS))
        offset = skip_html_spaces(classes, 0)
        while offset < len(classes) and key_count < len(keys):
            end = find_word_end(classes, offset, SPACE, SPACE, SPACE)
            keys[key_count] = hash_selector_name(html, classes[offset:end], DOT)
            offset, key_count = skip_html_spaces(classes, end), key_count + 1
    bloom = html.attribute_bloom
    for index in range(key_count):
        mark_key_seen(html, keys[index])
        bloom |= get_bloom_bit(keys[index])
    return key_count, bloom


@inline
def _has_selector_key(html: HtmlParserState, key_count: int, key: int) -> bool:
    html.remaining_steps -= key_count
    index = 0
    while index < key_count and html.selector_keys[index] != key:
        index += 1
    return index < key_count


@kernel
def _apply_declarations(html: HtmlParserState, packed_range: int, priority: int) -> None:
    start, count = packed_range >> COUNT_BITS, packed_range & make_mask(COUNT_BITS)
    html.remaining_steps -= count
    for index in range(start, start + count):
        declaration = html.declarations[index]
        if priority < UNCERTAIN_PRIORITY:
            apply_declaration(html, declaration, priority)
        elif can_unhide(declaration):
            unknown_declaration = pack_declaration(declaration & make_mask(VALUE_SHIFT), UNKNOWN)
            apply_declaration(html, unknown_declaration, priority)


@kernel
def apply_rules(html: HtmlParserState, key_count: int, bloom: int, ancestor_bloom: int) -> None:
    """Apply the matching rules to the element whose keys are in `html.selector_keys`."""
    tag = html.selector_keys[1]
    for index in range(key_count):
        key = html.selector_keys[index]
        rule_index = html.rule_buckets[get_bucket_index(key)]
        while rule_index and html.remaining_steps > 0:
            rule = get_rule(html, rule_index)
            rule_index = rule[NEXT_RULE]
            html.remaining_steps -= 1
            if (
                rule[RULE_KEY] != key
                or rule[ELEMENT_BLOOM] & ~bloom
                or rule[ANCESTOR_BLOOM] & ~ancestor_bloom
            ):
                continue
            if (not rule[TAG] or rule[TAG] == tag) and (
                not rule[SECOND_KEY] or _has_selector_key(html, key_count, rule[SECOND_KEY])
            ):
                _apply_declarations(html, rule[DECLARATIONS], rule[PRIORITY])
    if html.has_overflowed or html.remaining_steps <= 0 or key_count == len(html.selector_keys):
        uncertain_mask = html.unhiding_properties
        while uncertain_mask:
            apply_declaration(
                html, pack_declaration(find_lowest_bit(uncertain_mask), UNKNOWN), UNCERTAIN_PRIORITY
            )
            uncertain_mask = clear_lowest_bit(uncertain_mask)


@inline
def _hash_inline_style(style: Bytes, seed: int) -> int:
    """Hash `style`. Unlike in `hash_bytes`, the steps have no data dependency on each other."""
    key = 0
    for offset in range(0, len(style) + 1, HASH_STEP):
        low, high = load_16_bytes(style, offset, min(len(style) - offset, HASH_STEP))
        key ^= hash_16_bytes(low, high, wrapping_multiply(seed, offset + 1))
    return key ^ len(style)


@kernel
def apply_inline_style(parser: ParserState, style: Bytes) -> None:
    """Apply a style attribute. Documents repeat these, so the parsed declarations are cached."""
    html = parser.html
    key = _hash_inline_style(style, html.salt ^ html.quirks_mode)
    slot = html.style_cache[(key & STYLE_CACHE_SLOTS - 1) * STYLE_CACHE_WORDS :]
    declarations, count = slot[_CACHE_DECLARATIONS:], slot[_CACHE_COUNT]
    if slot[_CACHE_HASH] != key:
        declarations = html.declarations[html.declaration_count :]
        css = normalise_css(decode_attribute(parser, style), parser.folded_text)
        count = parse_declarations(css, html.quirks_mode, declarations)
        # Do not cache a long style: the buffer may truncate it here but not in another part.
        if (
            _CACHE_DECLARATIONS + count <= STYLE_CACHE_WORDS
            and len(style) <= _MAX_CACHED_STYLE_BYTES
        ):
            slot[_CACHE_HASH], slot[_CACHE_COUNT] = key, count
            for index in range(count):
                slot[_CACHE_DECLARATIONS + index] = declarations[index]
    for index in range(count):
        apply_declaration(html, declarations[index], _INLINE_PRIORITY)
