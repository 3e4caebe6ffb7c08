"""A token's counts in multiple classes, in memory proportional to the number of nonzero counts.

A posting is one word: a class and a float32 count. Most tokens have one posting, which their slot
holds in place of the two counts. Any other slot points to a list in `table.posting_pool`, sorted by
class, whose capacity is the next power of two. A full list moves to the end of the pool. Postings
are never removed: the table is rebuilt instead.
"""

from fastnb.kernels.abi.constants import ADD, REPLACE_IF_PRESENT
from fastnb.kernels.abi.model_state import TOKEN_BITS, TOKEN_MASK, TableState
from fastnb.kernels.counts.slots import (
    count_slots,
    get_counts,
    get_counts_span,
    get_key,
    pack_counts,
    set_counts,
    set_slot,
    unpack_counts,
)
from fastnb.kernels.counts.table import NO_SLOT, find_or_insert_slot, find_slot
from fastnb.runtime.buffers import Bytes, Floats, Ints
from fastnb.runtime.lang.bits import (
    float32,
    float_from_bits,
    float_to_bits,
    prefetch_word,
    select_int,
    shift_right,
)
from fastnb.runtime.lang.jit import inline, kernel

_COUNT_BITS = 32
_LENGTH_BITS = 64 - TOKEN_BITS
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
# A list's capacity is under twice its length, and so is the sum of its earlier capacities.
_WORDS_PER_POSTING = 4


@inline
def _pack_posting(label: int, count: float32) -> int:
    """Return a positive word, since 0 is a slot with no counts and a negative word is a pointer."""
    return label + 1 << _COUNT_BITS | float_to_bits(count)


@inline
def get_posting_class(posting: int) -> int:
    """Return the class code of `posting`."""
    return (posting >> _COUNT_BITS) - 1


@inline
def get_posting_count(posting: int) -> float32:
    """Return the stored count of `posting`."""
    return float_from_bits(posting)


@inline
def get_key_class(key: int) -> int:
    """Return the class code in a packed slot's `key`."""
    return shift_right(key, TOKEN_BITS)


@inline
def get_postings(table: TableState, word: Ints) -> Ints:
    """Return a token's postings. `word` is a span that starts with its slot's second word."""
    if word[0] >= 0:
        return word[: int(word[0] != 0)]
    start = ~word[0] >> _LENGTH_BITS
    return table.posting_pool[start : start + (~word[0] & _LENGTH_MASK)]


@inline
def prefetch_postings(table: TableState, word: int) -> None:
    """Prefetch the list that a slot's `word` points to, if any."""
    prefetch_word(table.posting_pool, max(~word >> _LENGTH_BITS, 0))


@kernel
def compute_pool_size(table: TableState, posting_count: int) -> int:
    """Return a length of `table.posting_pool` that suffices for `posting_count` more postings."""
    moved_count = min(table.pool_end, posting_count * table.max_list_length) + posting_count
    return table.pool_end + _WORDS_PER_POSTING * (posting_count + moved_count)


@inline
def _bisect_postings(postings: Ints, label: int) -> int:
    """Return the position of `label`, or where to insert it, by branchless binary search."""
    start, length, min_posting = 0, len(postings), _pack_posting(label, float32(0.0))
    while length > 1:
        half = length >> 1
        start = select_int(postings[start + half - 1] < min_posting, start + half, start)
        length -= half
    return start + (length > 0 and postings[start] < min_posting)


@kernel
def _insert_posting(table: TableState, slot: int, position: int, posting: int) -> None:
    old_postings, pool = get_postings(table, get_counts_span(table.slots, slot)), table.posting_pool
    length, start = len(old_postings), ~get_counts(table.slots, slot) >> _LENGTH_BITS
    if not length:
        set_counts(table.slots, slot, posting)
        return
    if length & length - 1 == 0:  # the list is full
        if length == 1 or start + length != table.pool_end:
            start = table.pool_end
            for index in range(length):
                pool[start + index] = old_postings[index]
        table.pool_end = start + 2 * length
    for index in range(start + length, start + position, -1):
        pool[index] = pool[index - 1]
    pool[start + position] = posting
    set_counts(table.slots, slot, ~(start << _LENGTH_BITS | length + 1))
    table.max_list_length = max(table.max_list_length, length + 1)


@inline
def find_count(postings: Ints, label: int) -> tuple[int, bool, float32]:
    """Return the (insertion) position of `label`, whether it is present, and its count."""
    position = _bisect_postings(postings, label)
    is_present = position < len(postings) and get_posting_class(postings[position]) == label
    count = get_posting_count(postings[position]) if is_present else float32(0.0)
    return position, is_present, count


@inline
def set_count(
    table: TableState, slot: int, position: int, is_present: bool, label: int, count: float32
) -> None:
    """Set the count of `label` at the `position` from `find_count`. The pool must have capacity."""
    if is_present:
        postings = get_postings(table, get_counts_span(table.slots, slot))
        postings[position] = _pack_posting(label, count)
    elif count:
        _insert_posting(table, slot, position, _pack_posting(label, count))


@kernel
def load_postings(table: TableState, slots: Ints, mode: int) -> int:
    """Act as `load_slots` for a table of postings. A key is present if its token is."""
    for index in range(count_slots(slots)):
        key, count = get_key(slots, index), unpack_counts(get_counts(slots, index))[0]
        token, label = key & TOKEN_MASK, min(get_key_class(key), _LENGTH_MASK - 1)
        if not token or (mode == REPLACE_IF_PRESENT and find_slot(table, token) == NO_SLOT):
            continue
        slot = find_or_insert_slot(table, token)
        postings = get_postings(table, get_counts_span(table.slots, slot))
        position, is_present, old_count = find_count(postings, label)
        new_count = float32(count + old_count) if mode == ADD else count
        set_count(table, slot, position, is_present, label, new_count)
    return 0


@kernel
def dump_postings(table: TableState, include_zeros: int, class_mask: Bytes, out: Ints) -> int:
    """Pack the counts of the classes in `class_mask`, or of all if it is empty. Return how many.

    With `include_zeros`, a token that has no posting gives a zero count of class 0.
    """
    total = 0
    for slot in range(count_slots(table.slots)):
        token = get_key(table.slots, slot)
        postings = get_postings(table, get_counts_span(table.slots, slot))
        if token and include_zeros and not len(postings) and not len(class_mask):
            set_slot(out, total, token, 0)
            total += 1
        for position in range(len(postings)):
            label = get_posting_class(postings[position])
            count = get_posting_count(postings[position])
            if (count or include_zeros) and (not len(class_mask) or class_mask[label]):
                set_slot(out, total, token | label << TOKEN_BITS, pack_counts(count, float32(0.0)))
                total += 1
    return total


@kernel
def gather_postings(tokens: Ints, source: TableState, out: Ints) -> int:
    """Pack the counts in `source` of the packed slots `tokens` into `out`, while they fit.

    Return the number of counts, including any that did not fit.
    """
    total = 0
    for index in range(count_slots(tokens)):
        token = get_key(tokens, index)
        slot = find_slot(source, token) if token else NO_SLOT
        if slot == NO_SLOT:
            continue
        postings = get_postings(source, get_counts_span(source.slots, slot))
        for position in range(len(postings)):
            if total < count_slots(out):
                key = token | get_posting_class(postings[position]) << TOKEN_BITS
                count = get_posting_count(postings[position])
                set_slot(out, total, key, pack_counts(count, float32(0.0)))
            total += 1
    return total


@kernel
def mask_token_keys(keys: Ints) -> int:
    """Truncate each key to the TOKEN_BITS bits that a table of postings stores."""
    for index in range(len(keys)):
        keys[index] &= TOKEN_MASK
    return 0


@kernel
def scale_postings(slots: Ints, factors: Floats) -> int:
    """Multiply each packed slot's count by its class's factor."""
    for slot in range(count_slots(slots)):
        label = get_key_class(get_key(slots, slot))
        count = unpack_counts(get_counts(slots, slot))[0]
        if label < len(factors):
            set_counts(slots, slot, pack_counts(float32(count * factors[label]), float32(0.0)))
    return 0
