"""Hash HTML and CSS names case-insensitively, and map an element's name hash to its kind.

A kind is an element id, plus one bit for each group that contains the element.

A branch on a name stalls until its hash is ready, so a name of up to eight bytes, as most are, is
hashed with one multiplication. Such names never collide.
"""

from collections.abc import Mapping

from fastnb.kernels.abi.parser_state import ELEMENT_ID_COUNT
from fastnb.kernels.text.hashing import (
    ABSENT,
    HASH_STEP,
    build_lookup_table,
    hash_16_bytes,
    look_up_hash,
    precompute_hash,
)
from fastnb.kernels.text.scan import peek_lowercase
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import pack_bytes, shift_right, to_signed, wrapping_multiply
from fastnb.runtime.lang.jit import inline

_WORD_BYTES, _MAX_KEYWORD_BYTES = 8, 31
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # any odd number with well-mixed bits


def precompute_keyword_hash(name: bytes) -> int:
    """Compute `hash_keyword(name)` in Python, for building tables."""
    if len(name) > _MAX_KEYWORD_BYTES:
        raise ValueError(f"name must have at most {_MAX_KEYWORD_BYTES} bytes, got {name!r}")
    if len(name) > _WORD_BYTES:
        return precompute_hash(name)
    product = ~pack_bytes(name) * _HASH_MULTIPLIER % (1 << 64)
    return to_signed(product ^ product >> 32)


def build_keyword_table(values: Mapping[bytes, int]) -> Ints:
    """Build a table for `look_up_hash`, keyed by `hash_keyword`."""
    return build_lookup_table(values, precompute_keyword_hash)


@inline
def hash_caseless(name: Bytes, seed: int) -> int:
    """Return `hash_bytes` of `name` in lower case, if it has only letters, digits and dashes."""
    offset = 0
    while True:
        high = peek_lowercase(name, offset + 8, 8) if len(name) > offset + 8 else 0
        seed = hash_16_bytes(peek_lowercase(name, offset, 8), high, seed)
        offset += HASH_STEP
        if offset >= len(name):
            return seed


@inline
def hash_markup_name(name: Bytes) -> int:
    """Hash an element or attribute name, which may be a custom one."""
    if len(name) > _WORD_BYTES:
        return hash_caseless(name, 0)
    product = wrapping_multiply(~peek_lowercase(name, 0, _WORD_BYTES), _HASH_MULTIPLIER)
    return product ^ shift_right(product, 32)


@inline
def hash_keyword(text: Bytes) -> int:
    """Hash `text` for comparison with known names. Only a prefix is read, as it may be long."""
    return hash_markup_name(text[: _MAX_KEYWORD_BYTES + 1])


ID_MASK = ELEMENT_ID_COUNT - 1
_names_by_group: dict[int, list[bytes]] = {}


def _define_group(names: str) -> int:
    bit = ELEMENT_ID_COUNT << len(_names_by_group)
    _names_by_group[bit] = names.encode().split()
    return bit


_HEADINGS = "h1 h2 h3 h4 h5 h6"
_SECTIONS = "tbody tfoot thead"
_CONTAINERS = f"""{_HEADINGS} address article aside blockquote center dd details dir div dl dt
    fieldset figcaption figure footer form header hgroup hr li listing main menu nav ol p plaintext
    pre search section summary ul xmp"""
_CELLS = "caption td th"
_MARKERS = f"{_CELLS} applet marquee object template"

# Groups that select the tokeniser's state after the start tag.
RAW_TEXT = _define_group("iframe noembed noframes plaintext script style textarea title xmp")
ESCAPABLE = _define_group("textarea title")

# Groups for tree construction, named as in the HTML standard where it has a name.
VOID = _define_group("""area base basefont bgsound br col colgroup embed frame hr image img input
    keygen link meta param source track wbr""")
ROOT = _define_group("body frameset head html")
IN_HEAD = _define_group(
    "base basefont bgsound link meta noframes noscript script style template title"
)
CLOSES_P = _define_group(f"{_CONTAINERS} dialog")
SPECIAL = _define_group(f"{_CONTAINERS} {_MARKERS} {_SECTIONS} button noscript select table tr")
SCOPE = _define_group(f"{_MARKERS} select table")
MARKER = _define_group(_MARKERS)
FORMATTING = _define_group("a b big code em font i nobr s small strike strong tt u")
HEADING = _define_group(_HEADINGS)
LIST_ITEM = _define_group("dd dt li")
# A new list item closes an open one across these.
NO_ITEM_BOUNDARY = _define_group("address div p")
IMPLIED_END = _define_group("dd dt li optgroup option p rb rp rt")
ANNOTATION = _define_group("rb rp rt")
TABLE_PART = _define_group(f"{_CELLS} {_SECTIONS} col colgroup tr")
# Content directly inside these is inserted before the table.
FOSTER_PARENTING = _define_group(f"{_SECTIONS} table tr")
CLOSES_OTHERS = _define_group("a button input nobr optgroup option rb rp rt select table")
STARTS_FOREIGN = _define_group("math svg")
INTEGRATION_POINT = _define_group("desc foreignobject mi mn mo ms mtext title")
ENDS_FOREIGN = _define_group(f"""{_HEADINGS} b big blockquote body br center code dd div dl dt em
    embed head hr i img li listing menu meta nobr ol p pre ruby s small span strike strong sub sup
    table tt u ul var""")

# Groups for default rendering. Only `BLOCK_LEVEL` and `WIDGET` elements separate adjacent text.
BLOCK_LEVEL = _define_group(
    f"{_CONTAINERS} {_CELLS} {_SECTIONS} dialog legend marquee optgroup table tr"
)
WIDGET = _define_group("br button frame iframe image img input option q select textarea")
PREFORMATTED = _define_group("listing plaintext pre textarea xmp")
UNRENDERED = _define_group("""basefont bgsound datalist link meta noembed noframes param rp script
    style template title""")
UNRENDERED_IN_SVG = _define_group("desc metadata script style title")
SVG_TEXT = _define_group("foreignobject text")
EMBEDDED = _define_group("area audio base embed hr iframe image img input object source svg video")
REPLACES_CONTENTS = _define_group("audio iframe meter progress video")
CONTROL = _define_group("button input select textarea")
HAS_BGCOLOR = _define_group(f"{_SECTIONS} body marquee table td th tr")
HAS_DEFAULT_STYLE = _define_group(
    "a body button details dialog font input mark select svg table textarea"
)
HAS_URL = _define_group("a area base form frame iframe img link")

# Not a group: an element inside svg or math has this bit, and few of the others.
FOREIGN = _define_group("")

_ELEMENT_NAMES = sorted({name for names in _names_by_group.values() for name in names})
_FIRST_SHARED_ID = ELEMENT_ID_COUNT // 2
_KIND_BY_NAME = {
    name: element_id + sum(bit for bit, names in _names_by_group.items() if name in names)
    for element_id, name in enumerate(_ELEMENT_NAMES, 1)
}
# Any heading's end tag closes any heading.
_KIND_BY_NAME |= dict.fromkeys(_names_by_group[HEADING], _KIND_BY_NAME[b"h1"])
_KIND_TABLE = build_keyword_table(_KIND_BY_NAME)


def get_element_kinds(names: str) -> list[int]:
    """Return the kinds of the space-separated `names`, for use as constants."""
    return [_KIND_BY_NAME[name] for name in names.encode().split()]


@inline
def get_element_kind(name_hash: int) -> int:
    """Return the kind for `name_hash`. An unknown element gets a shared id and no groups."""
    kind = look_up_hash(_KIND_TABLE, name_hash)
    return kind if kind != ABSENT else _FIRST_SHARED_ID | name_hash & ID_MASK


@inline
def has_shared_id(kind: int) -> bool:
    """Return whether other elements may have the id of `kind`, so that names must be compared."""
    return kind & _FIRST_SHARED_ID != 0
