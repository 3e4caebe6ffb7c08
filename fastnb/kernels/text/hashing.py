"""Hash tokens, and build constant lookup tables that map the hash of a name to an integer.

A token is zero-padded to 16 bytes and hashed with XXH3-64, which then never branches on length.
A longer token is chained: the hash of each 16 bytes is the seed for the next.
"""

from collections.abc import Callable, Mapping

import xxhash

from fastnb.kernels.abi.parser_state import ParserState
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang import int_vectors  # noqa: F401 (for its operators)
from fastnb.runtime.lang.bits import (
    load_word,
    multiply_wide,
    shift_right,
    swap_bytes,
    to_signed,
    wrapping_add,
    wrapping_multiply,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, lower_block
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant
from fastnb.runtime.lang.vectors import Word

HASH_STEP = 16  # the maximum length on XXH3's code path for 9 to 16 bytes
ABSENT = -1  # the result of looking up an unknown name
# The minimum slots per entry. A small table is sparse, so that most lookups need one probe.
_SMALL_TABLE_ENTRIES, _SPARSE_SLOTS_PER_ENTRY, _DENSE_SLOTS_PER_ENTRY = 1000, 8, 2

# From the XXH3 specification: words of its default secret, and its avalanche multiplier.
_FLIP_LOW = to_signed(0x1F67B3B7A4A44072 ^ 0x78E5C0CC4EE679CB)
_FLIP_HIGH = to_signed(0x2172FFCC7DD05A82 ^ 0x8E2443F7744608B8)
_AVALANCHE = 0x165667919E3779F9
# The 16 bytes at offset `HASH_STEP - n` are a mask that keeps the first n bytes.
_PREFIX_MASKS = make_constant(Bytes, [0xFF] * HASH_STEP + [0] * HASH_STEP)


@inline
def hash_16_bytes(low: Word, high: Word, seed: int) -> Word:
    """Return the XXH3-64 hash of the 16 bytes in `low` and `high`."""
    low ^= wrapping_add(_FLIP_LOW, seed)
    # XXH3 subtracts `seed` here, and -seed is ~seed + 1.
    high ^= wrapping_add(_FLIP_HIGH + 1, ~seed)
    product_low, product_high = multiply_wide(low, high)
    state = wrapping_add(
        wrapping_add(swap_bytes(low), HASH_STEP), wrapping_add(high, product_low ^ product_high)
    )
    state = wrapping_multiply(state ^ shift_right(state, 37), _AVALANCHE)
    return state ^ shift_right(state, 32)


@inline
def load_16_bytes(text: Bytes, offset: int, length: int) -> tuple[int, int]:
    """Return `length` bytes at `offset`, at most 16, as two zero-padded words."""
    low = load_word(text, offset) & load_word(_PREFIX_MASKS, HASH_STEP - length)
    return low, load_word(text, offset + 8) & load_word(_PREFIX_MASKS, HASH_STEP + 8 - length)


@inline
def hash_bytes(text: Bytes, seed: int) -> int:
    """Return the hash of `text`. A field name's hash as `seed` gives each field a namespace."""
    offset = 0
    while True:
        low, high = load_16_bytes(text, offset, min(len(text) - offset, HASH_STEP))
        seed = hash_16_bytes(low, high, seed)
        offset += HASH_STEP
        if offset >= len(text):
            return seed


@inline
def lowercase_name(parser: ParserState, name: Bytes) -> Bytes:
    """Return the first block of `name` in lowercase. The result is in `parser.name_buffer`."""
    lower_block(parser.name_buffer, 0, name, 0)
    return parser.name_buffer[: min(len(name), BLOCK)]


def precompute_hash(name: bytes) -> int:
    """Compute `hash_bytes(name, 0)` in Python, for constants and tables."""
    seed = 0
    for i in range(0, max(len(name), 1), HASH_STEP):
        seed = xxhash.xxh3_64_intdigest(name[i : i + HASH_STEP].ljust(HASH_STEP, b"\0"), seed)
    return to_signed(seed)


def build_lookup_table(
    values: Mapping[bytes, int], hash_function: Callable[[bytes], int] = precompute_hash
) -> Ints:
    """Build an open-addressing table of (hash, value) pairs for `look_up_name`."""
    words = [0, ABSENT] * (
        (_SPARSE_SLOTS_PER_ENTRY if len(values) < _SMALL_TABLE_ENTRIES else _DENSE_SLOTS_PER_ENTRY)
        << len(values).bit_length()
    )
    for name, value in values.items():
        key = hash_function(name)
        index = key & (len(words) - 2)
        while words[index]:
            index = (index + 2) % len(words)
        words[index : index + 2] = key, value
    return make_constant(Ints, words)


@inline
def look_up_hash(table: Ints, key: int) -> int:
    """Return the value for the hash `key`, or `ABSENT`, which is the value of every empty slot."""
    # `len(table)` is a power of two, so this mask both wraps the index and keeps it even.
    index = key & (len(table) - 2)
    while (table[index] != key) & (table[index] != 0):
        index = (index + 2) & (len(table) - 2)
    return int(table[index + 1])


@kernel
def look_up_name(table: Ints, name: Bytes) -> int:
    """Return the value for `name`, or `ABSENT`."""
    return look_up_hash(table, hash_bytes(name, 0))
