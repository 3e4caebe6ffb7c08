"""The slot: a token's key in one word, and its two float32 counts in the next.

No other kernel depends on that layout. These functions work on any span of slots: a table's, or the
packed slots that are loaded, dumped and stored.
"""

from fastnb.kernels.abi.constants import SLOT_WORDS, SPAM
from fastnb.runtime.buffers import Int32s, Ints
from fastnb.runtime.lang.bits import float32, float_from_bits, float_to_bits, prefetch_word
from fastnb.runtime.lang.jit import inline, kernel

_COUNT_BITS = 32


@inline
def count_slots(slots: Ints) -> int:
    """Return the number of slots in `slots`."""
    return len(slots) // SLOT_WORDS


@inline
def get_key(slots: Ints, slot: int) -> int:
    """Return the key of `slot`, or 0 if the slot is free."""
    return int(slots[SLOT_WORDS * slot])


@inline
def get_counts(slots: Ints, slot: int) -> int:
    """Return the two counts of `slot` as one word, which is 0 if both are zero."""
    return int(slots[SLOT_WORDS * slot + 1])


@inline
def get_counts_span(slots: Ints, slot: int) -> Ints:
    """Return a one-element span over the word that `get_counts` reads."""
    return slots[SLOT_WORDS * slot + 1 :][:1]


@inline
def set_counts(slots: Ints, slot: int, counts: int) -> None:
    """Replace both counts of `slot`."""
    slots[SLOT_WORDS * slot + 1] = counts


@inline
def set_slot(slots: Ints, slot: int, key: int, counts: int) -> None:
    """Replace the key and the counts of `slot`."""
    slots[SLOT_WORDS * slot] = key
    set_counts(slots, slot, counts)


@inline
def prefetch_slot(slots: Ints, slot: int) -> None:
    """Start to load `slot` into the CPU cache."""
    prefetch_word(slots, SLOT_WORDS * slot)


@inline
def unpack_counts(counts: int) -> tuple[float32, float32]:
    """Return the ham count and the spam count."""
    return float_from_bits(counts), float_from_bits(counts >> _COUNT_BITS)


@inline
def unpack_halves(halves: Int32s, index: int) -> tuple[float32, float32]:
    """Unpack word `index` of a span that is viewed as 32-bit halves, which LLVM can vectorise."""
    return float_from_bits(halves[2 * index]), float_from_bits(halves[2 * index + 1])


@inline
def pack_counts(ham: float32, spam: float32) -> int:
    """Return both counts as one word: the inverse of `unpack_counts`."""
    return float_to_bits(ham) | float_to_bits(spam) << _COUNT_BITS


@inline
def get_class_count(counts: int, label: int) -> float32:
    """Return the count of class `label`."""
    ham, spam = unpack_counts(counts)
    return spam if label == SPAM else ham


@inline
def replace_class_count(counts: int, label: int, count: float32) -> int:
    """Return `counts` with the count of class `label` replaced by `count`."""
    ham, spam = unpack_counts(counts)
    return pack_counts(ham, count) if label == SPAM else pack_counts(count, spam)


@kernel
def scale_slots(slots: Ints, ham_factor: float, spam_factor: float) -> int:
    """Multiply each class's counts by its factor."""
    for slot in range(count_slots(slots)):
        ham, spam = unpack_counts(get_counts(slots, slot))
        set_counts(slots, slot, pack_counts(float32(ham * ham_factor), float32(spam * spam_factor)))
    return 0
