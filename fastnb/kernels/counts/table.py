"""The open-addressing table of counts, and the grouping of its slots into a model file's shards.

Each slot has a 16-bit fingerprint of its key. The fingerprints of a group of 32 slots fill one
cache line and are compared by one vector instruction, so an unknown token seldom touches a slot. A
full group overflows into the next. Slots fill in order and are never freed: the table is rebuilt
instead.

Shards and groups order keys in the same way, so dumping and loading access memory sequentially.
"""

from fastnb.kernels.abi.constants import ADD, GROUP_SLOTS, PREFETCH_DISTANCE, REPLACE_IF_PRESENT
from fastnb.kernels.abi.model_state import Sharding, TableState
from fastnb.kernels.counts.slots import (
    count_slots,
    get_counts,
    get_key,
    pack_counts,
    prefetch_slot,
    set_counts,
    set_slot,
    unpack_counts,
)
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    find_lowest_bit,
    prefetch_short,
    select_int,
    shift_right,
    wrapping_multiply,
)
from fastnb.runtime.lang.byte_vectors import match_shorts
from fastnb.runtime.lang.int_vectors import load_lanes, store_lanes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.vectors import LANES, Word

NO_SLOT = -1
_WORD_BITS, _HALF_WORD_BITS = 64, 32
_FREE_FINGERPRINT = 0  # the fingerprint of a slot with no key
# An odd number with well-mixed bits, from the xorshift* generator. Stored shards depend on it.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
# Above this load factor, too many groups overflow.
_MAX_LOAD_FACTOR = 0.8


@inline
def mix_key(key: Word, salt: int) -> Word:
    """Hash `key`. A secret `salt` prevents a sender from crafting tokens that collide."""
    key_hash = wrapping_multiply(key ^ salt, _HASH_MULTIPLIER)
    return wrapping_multiply(key_hash ^ shift_right(key_hash, _HALF_WORD_BITS), salt | 1)


@inline
def reduce_range(key_hash: Word, size: int) -> Word:
    """Map `key_hash` to [0, size) without division: its high half, as a fraction, times `size`.

    The mapping is monotonic, so keys have the same order in a table and in a file's shards,
    whatever their sizes.
    """
    high_half = shift_right(key_hash, _HALF_WORD_BITS)
    return shift_right(wrapping_multiply(high_half, size & 0xFFFFFFFF), _HALF_WORD_BITS)


@inline
def _compute_home_slot(key: Word, salt: int, slot_count: int) -> Word:
    """Return the first slot of the key's group in the high half, and its fingerprint in the low."""
    key_hash = mix_key(key, salt)
    group = reduce_range(key_hash, slot_count // GROUP_SLOTS) * GROUP_SLOTS
    return group << _HALF_WORD_BITS | key_hash >> 16 & 0xFFFF | 1  # never _FREE_FINGERPRINT


@inline
def _is_group_full(table: TableState, group: int) -> bool:
    """Return whether `group` is full, so that its keys may have overflowed into later groups."""
    return bool(table.fingerprints[group + GROUP_SLOTS - 1] != _FREE_FINGERPRINT)


@inline
def _probe_key(table: TableState, key: int) -> tuple[int, bool]:
    """Return the slot of `key`, or the free slot for it, and whether the key is present."""
    fingerprints = table.fingerprints
    home = _compute_home_slot(key, table.salt, len(fingerprints))
    group = home >> _HALF_WORD_BITS
    while True:
        match_mask = match_shorts(fingerprints, group, home)
        while match_mask:
            if get_key(table.slots, group + find_lowest_bit(match_mask)) == key:
                return group + find_lowest_bit(match_mask), True
            match_mask = clear_lowest_bit(match_mask)
        free_mask = match_shorts(fingerprints, group, _FREE_FINGERPRINT)
        if free_mask:
            return group + find_lowest_bit(free_mask), False
        group += GROUP_SLOTS
        if group == len(fingerprints):
            group = 0


@kernel
def find_slot(table: TableState, key: int) -> int:
    """Return the slot index of `key`, or NO_SLOT."""
    slot, is_present = _probe_key(table, key)
    return slot if is_present else NO_SLOT


@kernel
def has_capacity(table: TableState, key_count: int) -> int:
    """Return whether `key_count` more keys fit in `table`."""
    return table.key_count + key_count <= _MAX_LOAD_FACTOR * len(table.fingerprints)


@inline
def _prefetch_home_slot(table: TableState, key: int) -> None:
    home = _compute_home_slot(key, table.salt, len(table.fingerprints))
    prefetch_short(table.fingerprints, home >> _HALF_WORD_BITS)


@inline
def _claim_slot(table: TableState, slot: int, key: int) -> None:
    table.fingerprints[slot] = _compute_home_slot(key, table.salt, 0)
    set_slot(table.slots, slot, key, 0)
    table.key_count += 1


@inline
def find_or_insert_slot(table: TableState, key: int) -> int:
    """Return the slot index of `key`, inserting it if absent. `table` must have a free slot."""
    slot, is_present = _probe_key(table, key)
    if not is_present:
        _claim_slot(table, slot, key)
    return slot


@inline
def find_candidate_slots(table: TableState, keys: Ints, slot_indices: Ints) -> None:
    """Write each key's probable slot, or NO_SLOT, to `slot_indices`.

    `slot_indices` must have PREFETCH_DISTANCE more elements than `keys`.
    """
    fingerprints, slots, salt = table.fingerprints, table.slots, table.salt
    homes = slot_indices  # each is read before its slot index overwrites it
    for first in range(0, len(keys), LANES):
        key_lanes = load_lanes(keys, first)
        store_lanes(homes, first, _compute_home_slot(key_lanes, salt, len(fingerprints)))
    for index in range(min(PREFETCH_DISTANCE, len(keys))):
        prefetch_short(fingerprints, homes[index] >> _HALF_WORD_BITS)
    for index in range(len(keys)):
        prefetch_short(fingerprints, homes[index + PREFETCH_DISTANCE] >> _HALF_WORD_BITS)
        group = homes[index] >> _HALF_WORD_BITS
        match_mask = match_shorts(fingerprints, group, homes[index])
        slot = select_int(match_mask != 0, group + find_lowest_bit(match_mask), NO_SLOT)
        slot_indices[index] = slot
        prefetch_slot(slots, slot)
        if _is_group_full(table, group) and not match_mask:
            slot_indices[index] = find_slot(table, keys[index])


@kernel
def add_keys(table: TableState, keys: Ints, slot_indices: Ints) -> int:
    """Insert absent `keys`, and write all their slots as `find_candidate_slots` does."""
    find_candidate_slots(table, keys, slot_indices)
    # A branch on whether each key is new would be unpredictable, so collect a mask first.
    for first in range(0, len(keys), _WORD_BITS):
        miss_mask = 0
        for index in range(first, min(first + _WORD_BITS, len(keys))):
            slot = slot_indices[index]
            is_miss = (slot == NO_SLOT) | (get_key(table.slots, max(slot, 0)) != keys[index])
            miss_mask |= is_miss << index - first
        while miss_mask:
            index, miss_mask = first + find_lowest_bit(miss_mask), clear_lowest_bit(miss_mask)
            slot_indices[index] = find_or_insert_slot(table, keys[index])
    return 0


@kernel
def load_slots(table: TableState, slots: Ints, mode: int) -> int:
    """Load packed `slots` into `table`, which must have the capacity.

    `mode` is REPLACE, REPLACE_IF_PRESENT or ADD.
    """
    for index in range(count_slots(slots)):
        key, counts = get_key(slots, index), get_counts(slots, index)
        if not key:
            continue
        slot, is_present = _probe_key(table, key)
        if not is_present:
            if mode == REPLACE_IF_PRESENT:
                continue
            _claim_slot(table, slot, key)
        if mode == ADD:
            ham, spam = unpack_counts(get_counts(table.slots, slot))
            added_ham, added_spam = unpack_counts(counts)
            counts = pack_counts(ham + added_ham, spam + added_spam)
        set_counts(table.slots, slot, counts)
    return 0


@kernel
def copy_counts(slots: Ints, source: TableState) -> int:
    """Copy the counts from `source` to each of `slots` whose key is in `source`."""
    for slot in range(count_slots(slots)):
        _prefetch_home_slot(
            source, get_key(slots, min(slot + PREFETCH_DISTANCE, count_slots(slots) - 1))
        )
        key = get_key(slots, slot)
        source_slot = find_slot(source, key) if key else NO_SLOT
        if source_slot != NO_SLOT:
            set_counts(slots, slot, get_counts(source.slots, source_slot))
    return 0


@inline
def _compute_shard(sharding: Sharding, key: int) -> int:
    return reduce_range(mix_key(key & sharding.token_mask, sharding.salt), sharding.shard_count)


@kernel
def group_slots(
    slots: Ints, include_zeros: int, sharding: Sharding, first_shard: int, ends: Ints, out: Ints
) -> int:
    """Pack the slots of `len(ends)` shards from `first_shard` into `out`, and return their count.

    This is a counting sort. The first pass finds each shard's start. The second advances that
    offset to the shard's end, which remains in `ends`.
    """
    total, sizes = 0, ends  # the first pass counts into the same buffer
    for is_writing in range(2):
        for slot in range(count_slots(slots)):
            key, counts = get_key(slots, slot), get_counts(slots, slot)
            if key and (counts or include_zeros):
                shard = _compute_shard(sharding, key) - first_shard
                if 0 <= shard < len(ends):
                    if is_writing:
                        set_slot(out, ends[shard], key, counts)
                        ends[shard] += 1
                    else:
                        sizes[shard] += 1
        if not is_writing:
            for shard in range(len(ends)):
                ends[shard], total = total, total + sizes[shard]
    return total


@kernel
def find_shards(slots: Ints, sharding: Sharding, out: Ints) -> int:
    """Write the shard index of each packed slot to `out`."""
    for slot in range(count_slots(slots)):
        out[slot] = _compute_shard(sharding, get_key(slots, slot))
    return 0
