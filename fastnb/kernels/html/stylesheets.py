"""Parse a style element's text into rules, indexed by a key that a matching element must have.

A rule is certain if its selector is one compound of a tag and up to two classes or ids. Any other
rule may or may not apply, so it can unhide text but never hide it. Media queries are evaluated for
a desktop screen.
"""

from fastnb.kernels.abi.parser_state import (
    MAX_RULES,
    RULE_BUCKETS,
    RULE_WORDS,
    HtmlParserState,
    ParserState,
)
from fastnb.kernels.html.css_syntax import (
    CLOSE_CURLY,
    CLOSE_SQUARE,
    ESCAPE,
    HIGH_BIT,
    OPEN_CURLY,
    SCREEN_PIXELS,
    find_identifier_end,
    find_top_level,
    normalise_css,
    parse_pixels,
    split_component,
    trim_spaces,
)
from fastnb.kernels.html.elements import (
    build_keyword_table,
    hash_caseless,
    hash_keyword,
    hash_markup_name,
    precompute_keyword_hash,
)
from fastnb.kernels.html.properties import (
    COLOUR,
    FONT_SIZE,
    HIDING,
    IMPORTANT,
    MAX_BLOCK_DECLARATIONS,
    PROPERTY_MASK,
    SIZE_SHIFT,
    VALUE_SHIFT,
    parse_declarations,
)
from fastnb.kernels.html.tokeniser import get_bloom_bit, is_space, skip_html_spaces
from fastnb.kernels.text.hashing import ABSENT, hash_bytes, look_up_hash
from fastnb.kernels.text.scan import (
    AT_SIGN,
    CLOSE_PAREN,
    COLON,
    COMMA,
    DASH,
    DOT,
    GREATER,
    HASH,
    OPEN_PAREN,
    OPEN_SQUARE,
    PLUS,
    SEMICOLON,
    SPACE,
    STAR,
    find_byte,
    get_byte,
    is_digit,
    peek_bytes,
)
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import pack_bytes
from fastnb.runtime.lang.jit import inline, kernel

# With this ordering, "and" is `min` and "or" is `max`.
NO_MATCH, _POSSIBLE_MATCH, _DEFINITE_MATCH = range(3)
_ONLY, _NOT, _AND, _OR, _ALL, _SCREEN = map(
    precompute_keyword_hash, b"only not and or all screen".split()
)
_MIN_WIDTH, _MIN_DEVICE_WIDTH, _MAX_WIDTH, _MAX_DEVICE_WIDTH = map(
    precompute_keyword_hash, b"min-width min-device-width max-width max-device-width".split()
)
_COLOUR_SCHEME, _LIGHT = map(precompute_keyword_hash, b"prefers-color-scheme light".split())

# The words of a rule. Rule index 0 means no rule. `ELEMENT_BLOOM` and `ANCESTOR_BLOOM` are Bloom
# filters of the names that the selector requires of the element and of its ancestors.
(
    RULE_KEY, NEXT_RULE, TAG, SECOND_KEY, ELEMENT_BLOOM, ANCESTOR_BLOOM, PRIORITY, DECLARATIONS,
) = range(RULE_WORDS)  # fmt: skip
ANY_ELEMENT = 1  # the key of a rule that requires no tag, class or id
COUNT_BITS = 8  # `DECLARATIONS` is start << COUNT_BITS | count
# A priority is the specificity plus the rule index. Uncertain rules override all certain ones.
_TAG_PRIORITY, _CLASS_PRIORITY, _ID_PRIORITY = 1 << 16, 1 << 20, 1 << 24
UNCERTAIN_PRIORITY = 1 << 28

_GENERATION_MASK = 0x7FFF  # the range of an entry in `key_generations`
_TILDE = ord("~")
_COMMENT_START, _COMMENT_END = pack_bytes(b"<!--"), pack_bytes(b"-->")
_MEDIA = precompute_keyword_hash(b"media")
_GROUP_RULES = build_keyword_table(dict.fromkeys(b"supports layer container scope".split(), 0))
# These select content other than the element's text, or a state that a newly opened mail is not in.
_IGNORED_PSEUDO_SELECTORS = build_keyword_table(
    dict.fromkeys(
        b"hover active focus visited before after selection placeholder marker".split(), 0
    )
)


@kernel
def _evaluate_media_feature(feature: Bytes) -> int:
    colon = find_byte(feature, 0, COLON)
    if colon == len(feature):
        return _POSSIBLE_MATCH
    name_hash, value = hash_keyword(trim_spaces(feature[:colon])), trim_spaces(feature[colon + 1 :])
    if name_hash == _COLOUR_SCHEME:
        return _DEFINITE_MATCH if hash_keyword(value) == _LIGHT else NO_MATCH
    pixels, is_length = parse_pixels(value, False)
    if is_length and (name_hash == _MIN_WIDTH or name_hash == _MIN_DEVICE_WIDTH):
        return _DEFINITE_MATCH if pixels <= SCREEN_PIXELS else NO_MATCH
    if is_length and (name_hash == _MAX_WIDTH or name_hash == _MAX_DEVICE_WIDTH):
        return _DEFINITE_MATCH if pixels >= SCREEN_PIXELS else NO_MATCH
    return _POSSIBLE_MATCH


@kernel
def _evaluate_media_query(query: Bytes) -> int:
    match, is_negated, expects_term = _DEFINITE_MATCH, False, True
    while len(query):
        component, query = split_component(query, SPACE)
        keyword = hash_keyword(component)
        if expects_term and (keyword == _ONLY or keyword == _NOT):
            is_negated = keyword == _NOT
            continue
        if expects_term == (keyword == _AND) or keyword == _OR:
            return _POSSIBLE_MATCH
        if component[0] == OPEN_PAREN and component[len(component) - 1] == CLOSE_PAREN:
            match = min(match, _evaluate_media_feature(component[1 : len(component) - 1]))
        elif expects_term and keyword != _ALL and keyword != _SCREEN:
            match = NO_MATCH
        expects_term = not expects_term
    return NO_MATCH if expects_term else _DEFINITE_MATCH - match if is_negated else match


@kernel
def evaluate_media_queries(queries: Bytes) -> int:
    """Return the best match of a list of normalised media `queries`. An empty list matches."""
    match, offset = NO_MATCH if len(trim_spaces(queries)) else _DEFINITE_MATCH, 0
    while offset < len(queries):
        end = find_top_level(queries, offset, COMMA, COMMA)
        match = max(match, _evaluate_media_query(trim_spaces(queries[offset:end])))
        offset = end + 1
    return match


@inline
def get_rule(html: HtmlParserState, rule_index: int) -> Ints:
    """Return the words of the rule at `rule_index`."""
    return html.rules[rule_index * RULE_WORDS :]


@inline
def get_bucket_index(key: int) -> int:
    """Return the index in `rule_buckets` of the chain of rules for `key`."""
    return key & RULE_BUCKETS - 1


@inline
def mark_key_seen(html: HtmlParserState, key: int) -> None:
    """Record that an element has `key`, so that a later rule for it triggers a reparse."""
    html.key_generations[key & len(html.key_generations) - 1] = html.generation & _GENERATION_MASK


@inline
def _is_key_seen(html: HtmlParserState, key: int) -> bool:
    return bool(
        html.key_generations[key & len(html.key_generations) - 1]
        == html.generation & _GENERATION_MASK
    )


@kernel
def hash_selector_name(html: HtmlParserState, name: Bytes, prefix: int) -> int:
    """Return the key of a class (`prefix` is `DOT`) or of an id (`prefix` is `HASH`)."""
    return hash_caseless(name, prefix) if html.quirks_mode else hash_bytes(name, prefix)


@kernel
def can_unhide(declaration: int) -> bool:
    """Return whether `declaration` could make otherwise hidden text visible."""
    property_id, value = declaration & PROPERTY_MASK, declaration >> VALUE_SHIFT
    if property_id == FONT_SIZE:
        return value == 0 or value >> SIZE_SHIFT != 0
    return property_id >= COLOUR or value != HIDING


@kernel
def clear_rules(html: HtmlParserState) -> None:
    """Remove all rules, at the start of a part."""
    for rule_index in range(1, html.rule_count + 1):
        html.rule_buckets[get_bucket_index(get_rule(html, rule_index)[RULE_KEY])] = 0
    html.rule_count = html.declaration_count = html.unhiding_properties = html.has_overflowed = 0


@kernel
def _unescape_name(name: Bytes) -> Bytes:
    """Replace the escapes in a normalised `name` with their ASCII symbols, in place."""
    offset = end = 0
    while offset < len(name):
        is_escape = name[offset] == ESCAPE and offset + 1 < len(name)
        name[end] = name[offset + 1] - HIGH_BIT if is_escape else name[offset]
        offset, end = offset + 1 + is_escape, end + 1
    return name[:end]


@kernel
def _parse_selector(html: HtmlParserState, text: Bytes, rule: Ints) -> tuple[bool, bool]:
    """Fill `rule` from `text`. Return whether it can apply, and whether it is definitely valid."""
    offset = compound_start = tag = key = second_key = bloom = ancestor_bloom = priority = 0
    can_apply = is_valid = True
    while offset < len(text):
        byte, end = text[offset], find_identifier_end(text, offset + 1)
        if byte == DOT or byte == HASH:
            after_dash = offset + 1 + (get_byte(text, offset + 1) == DASH)
            is_valid &= end > after_dash and not is_digit(get_byte(text, after_dash))
            specificity = _CLASS_PRIORITY if byte == DOT else _ID_PRIORITY
            priority = UNCERTAIN_PRIORITY if second_key else priority + specificity
            name = _unescape_name(text[offset + 1 : end])
            second_key, key = key, hash_selector_name(html, name, byte)
            bloom |= get_bloom_bit(key)
        elif is_space(byte) or byte == GREATER or byte == PLUS or byte == _TILDE:
            end = skip_html_spaces(text, offset)
            byte = get_byte(text, end)
            is_sibling = byte == PLUS or byte == _TILDE
            end = skip_html_spaces(text, end + (is_sibling or byte == GREATER))
            is_valid &= offset > compound_start
            ancestor_bloom |= 0 if is_sibling else bloom
            tag = key = second_key = bloom = 0
            compound_start, priority = end, UNCERTAIN_PRIORITY
        elif byte == OPEN_SQUARE:
            start = skip_html_spaces(text, offset + 1)
            bloom |= get_bloom_bit(hash_markup_name(text[start : find_identifier_end(text, start)]))
            end, is_valid = find_top_level(text, start, CLOSE_SQUARE, CLOSE_SQUARE) + 1, False
        elif byte == COLON:
            pseudo_hash = hash_keyword(text[offset + 1 : end])
            can_apply &= look_up_hash(_IGNORED_PSEUDO_SELECTORS, pseudo_hash) == ABSENT
            is_valid = False
        elif byte == OPEN_PAREN:
            end, is_valid = find_top_level(text, offset + 1, CLOSE_PAREN, CLOSE_PAREN) + 1, False
        elif offset == compound_start and byte == STAR:
            end = offset + 1
        elif (
            offset == compound_start
            and find_identifier_end(text, offset) > offset
            and not is_digit(byte)
            and byte != DASH
        ):
            tag = hash_markup_name(text[offset:end])
            bloom, priority = get_bloom_bit(tag), priority + _TAG_PRIORITY
        else:
            can_apply = is_valid = False
        offset = end
    rule[RULE_KEY] = key if key else tag if tag else ANY_ELEMENT
    rule[TAG], rule[SECOND_KEY], rule[PRIORITY] = tag, second_key, priority
    rule[ELEMENT_BLOOM], rule[ANCESTOR_BLOOM] = bloom, ancestor_bloom
    return can_apply and offset > compound_start, is_valid and offset > compound_start


@kernel
def _add_rules(html: HtmlParserState, selectors: Bytes, block: Bytes, is_certain: bool) -> None:
    start = html.declaration_count
    count = parse_declarations(block, html.quirks_mode, html.declarations[start:])
    if not count:
        return
    for index in range(start, start + count):
        declaration = html.declarations[index]
        if can_unhide(declaration):
            html.unhiding_properties |= 1 << (declaration & (PROPERTY_MASK | IMPORTANT))
    html.has_overflowed |= start + count + MAX_BLOCK_DECLARATIONS > len(html.declarations)
    first_rule_index, offset = html.rule_count + 1, 0
    while offset <= len(selectors) and not html.has_overflowed:
        end = find_top_level(selectors, offset, COMMA, COMMA)
        rule = get_rule(html, html.rule_count + 1)
        can_apply, is_valid = _parse_selector(html, trim_spaces(selectors[offset:end]), rule)
        is_certain &= is_valid  # one invalid selector makes browsers drop the whole list
        if can_apply:
            html.rule_count += 1
            html.declaration_count = start + count
            html.has_overflowed = html.rule_count == MAX_RULES
            html.needs_reparse |= _is_key_seen(html, rule[RULE_KEY])
            rule[PRIORITY] += html.rule_count
            rule[DECLARATIONS] = start << COUNT_BITS | count
            rule[NEXT_RULE] = html.rule_buckets[get_bucket_index(rule[RULE_KEY])]
            html.rule_buckets[get_bucket_index(rule[RULE_KEY])] = html.rule_count
        offset = end + 1
    html.needs_reparse |= html.has_overflowed & html.in_body
    if not is_certain:
        for rule_index in range(first_rule_index, html.rule_count + 1):
            get_rule(html, rule_index)[PRIORITY] = UNCERTAIN_PRIORITY


@kernel
def parse_stylesheet(parser: ParserState, text: Bytes, media_match: int) -> None:
    """Add the rules in `text`. `media_match` is the result for the element's media attribute."""
    css = normalise_css(text, parser.folded_text)
    offset = depth = 0
    # The number of open group rules whose conditions definitely match.
    certain_depth = 0 if media_match == _DEFINITE_MATCH else -1
    while True:
        offset = skip_html_spaces(css, offset)
        if offset >= len(css):
            return
        if depth and css[offset] == CLOSE_CURLY:
            offset, depth = offset + 1, depth - 1
            certain_depth = min(certain_depth, depth)
            continue
        if not depth and (
            peek_bytes(css, offset, 4) == _COMMENT_START
            or peek_bytes(css, offset, 3) == _COMMENT_END
        ):
            offset += 4 if css[offset] != DASH else 3
            continue
        terminator = SEMICOLON if css[offset] == AT_SIGN else OPEN_CURLY
        brace_offset = find_top_level(css, offset, OPEN_CURLY, terminator)
        prelude, offset = css[offset:brace_offset], brace_offset + 1
        if get_byte(css, brace_offset) != OPEN_CURLY:
            continue
        if get_byte(prelude, 0) == AT_SIGN:
            end = find_identifier_end(prelude, 1)
            name_hash = hash_keyword(prelude[1:end])
            is_group = look_up_hash(_GROUP_RULES, name_hash) != ABSENT
            media_match = _POSSIBLE_MATCH if is_group else NO_MATCH
            if name_hash == _MEDIA:
                media_match = evaluate_media_queries(prelude[end:])
            if media_match != NO_MATCH:
                certain_depth += media_match == _DEFINITE_MATCH and certain_depth == depth
                depth += 1
                continue
        end = find_top_level(css, offset, CLOSE_CURLY, CLOSE_CURLY)
        if get_byte(prelude, 0) != AT_SIGN:
            _add_rules(parser.html, prelude, css[offset:end], certain_depth == depth)
        offset = end + 1
