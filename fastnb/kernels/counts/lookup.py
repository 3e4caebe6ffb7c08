"""Deduplicate a message's keys, and look up their counts.

Each step is a separate short loop with no unpredictable branch, so that the CPU overlaps many cache
misses. A matching fingerprint is assumed to be a hit. Only a full group or a false match, both
rare, takes the slow path through `find_slot`.
"""

from fastnb.kernels.abi.constants import TAG_MASK, TRAIT, TRAIT_MASK
from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers, TableState
from fastnb.kernels.counts.overlay import combine_counts
from fastnb.kernels.counts.slots import get_counts, get_key
from fastnb.kernels.counts.table import NO_SLOT, find_candidate_slots, find_slot
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import (
    find_lowest_bit,
    make_mask,
    select_int,
    shift_right,
    wrapping_multiply,
)
from fastnb.runtime.lang.int_vectors import append_lanes, load_lanes, store_lanes, widen_lanes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant
from fastnb.runtime.lang.vectors import LANES, Lanes, Word

# A sparse set seldom has a collision, whose branches the CPU cannot predict.
_MIN_SET_SLOTS, _SET_SLOTS_PER_KEY = 4096, 6
# A generation plus a position must fit the set's 32-bit elements.
_MAX_SET_GENERATION = 1 << 30
_LANE_INDICES = make_constant(Ints, range(LANES))


@inline
def _compact_candidates(scoring: ScoringBuffers, keys: Ints) -> int:
    slot_indices, matched_keys, count = scoring.slot_indices, scoring.keys, 0
    for first in range(0, len(keys), LANES):
        candidates, key_lanes = load_lanes(slot_indices, first), load_lanes(keys, first)
        hit_mask = (candidates >= 0) & make_mask(len(keys) - first)
        append_lanes(slot_indices, count, candidates, hit_mask)
        count = append_lanes(matched_keys, count, key_lanes, hit_mask)
    return count


@inline
def _look_up_counts(table: TableState, candidate: int, key: int) -> int:
    slot = candidate if get_key(table.slots, candidate) == key else find_slot(table, key)
    return 0 if slot == NO_SLOT else get_counts(table.slots, slot)


@kernel
def match_keys(table: TableState, scoring: ScoringBuffers, keys: Ints) -> None:
    """List the `keys` that are in `table`, in order. A false match is listed with zero counts."""
    find_candidate_slots(table, keys, scoring.slot_indices)
    scoring.match_count = count = _compact_candidates(scoring, keys)
    matched_keys, tags = scoring.keys, scoring.tags
    slot_indices, counts = scoring.slot_indices, scoring.counts
    for index in range(count):
        tags[index] = matched_keys[index] & TAG_MASK
    for index in range(count):
        counts[index] = _look_up_counts(table, slot_indices[index], matched_keys[index])


@kernel
def _list_all_counts(table: TableState, scoring: ScoringBuffers, keys: Ints, out: Ints) -> None:
    """Write each key's counts to `out`, or 0 if the key is not in `table`."""
    find_candidate_slots(table, keys, scoring.slot_indices)
    for index in range(len(keys)):
        candidate, key = scoring.slot_indices[index], keys[index]
        slot = max(candidate, 0)
        out[index] = select_int(candidate != NO_SLOT, get_counts(table.slots, slot), 0)
        if select_int(candidate != NO_SLOT, get_key(table.slots, slot), key) != key:
            out[index] = _look_up_counts(table, candidate, key)


@kernel
def _match_overlay(combined: ModelState, scoring: ScoringBuffers, keys: Ints) -> None:
    """List the `keys` that are in either table, with their combined counts and `user_counts`."""
    _list_all_counts(combined.overlay.table, scoring, keys, scoring.all_user_counts)
    _list_all_counts(combined.table, scoring, keys, scoring.all_base_counts)
    count = 0
    for index in range(len(keys)):
        key = keys[index]
        base_counts, user_counts = scoring.all_base_counts[index], scoring.all_user_counts[index]
        scoring.counts[count] = (
            combine_counts(combined, key, base_counts, user_counts) if user_counts else base_counts
        )
        scoring.keys[count], scoring.tags[count] = key, key & TAG_MASK
        scoring.user_counts[count] = user_counts
        count += base_counts | user_counts != 0
    scoring.match_count = count


@inline
def match_counts(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> None:
    """Match `keys` in the model's table, and in the user's table if the model has an overlay."""
    if model.overlay.table.key_count:
        _match_overlay(model, scoring, keys)
    else:
        match_keys(model.table, scoring, keys)


@inline
def _make_positions(first: int) -> Lanes:
    return load_lanes(_LANE_INDICES, 0) + first


@inline
def _compute_set_slot(key: Word, salt: int, slot_count: int) -> Word:
    return shift_right(wrapping_multiply(key, salt | 1), 64 - find_lowest_bit(slot_count))


@inline
def _advance_set_generation(scoring: ScoringBuffers, key_count: int) -> int:
    """Return a generation above every value in `position_set`, so that it needs no clearing."""
    position_set = scoring.position_set
    if scoring.set_generation > _MAX_SET_GENERATION:
        scoring.set_generation = 0
        for slot in range(len(position_set)):
            position_set[slot] = 0
    generation = scoring.set_generation + 1
    scoring.set_generation = generation + key_count
    return generation


@kernel
def find_first_positions(scoring: ScoringBuffers, keys: Ints) -> None:
    """Write where each key first occurs to `scoring.first_positions`. Overwrite `unique_keys`.

    A small hash set holds positions, each added to `base`, the message's generation. All keys are
    written to their home slots, last to first, before any is read back. So no step depends on the
    previous one, and only the few keys whose home slot holds a different key need probing.
    """
    entries, positions, salt = scoring.position_set, scoring.first_positions, scoring.salt
    homes, owner_keys = scoring.set_slots, scoring.owner_keys
    collisions = scoring.collided_positions
    base, slot_count = _advance_set_generation(scoring, len(keys)), _MIN_SET_SLOTS
    while slot_count < min(_SET_SLOTS_PER_KEY * len(keys), len(entries)):
        slot_count *= 2
    for first in range(0, len(keys), LANES):
        store_lanes(homes, first, _compute_set_slot(load_lanes(keys, first), salt, slot_count))
    for index in range(len(keys) - 1, -1, -1):
        entries[homes[index]] = base + index
    for index in range(len(keys)):
        positions[index] = position = entries[homes[index]] - base
        owner_keys[index] = keys[position]
    collision_count = 0
    for first in range(0, len(keys), LANES):
        is_collision = load_lanes(owner_keys, first) != load_lanes(keys, first)
        mask = is_collision & make_mask(len(keys) - first)
        collision_count = append_lanes(collisions, collision_count, _make_positions(first), mask)
    for collision_index in range(collision_count):
        index = collisions[collision_index]
        slot = (_compute_set_slot(keys[index], salt, slot_count) + 1) & (slot_count - 1)
        while keys[select_int(entries[slot] >= base, entries[slot] - base, index)] != keys[index]:
            slot = (slot + 1) & (slot_count - 1)
        positions[index] = position = select_int(entries[slot] >= base, entries[slot] - base, index)
        entries[slot] = base + position


@kernel
def deduplicate_keys(scoring: ScoringBuffers, keys: Ints, out: Ints) -> Ints:
    """Write each key's first occurrence to `out`, and return the filled part of `out`."""
    find_first_positions(scoring, keys)
    positions, count = scoring.first_positions, 0
    for first in range(0, len(keys), LANES):
        is_first = widen_lanes(positions, first) == _make_positions(first)
        keep_mask = is_first & make_mask(len(keys) - first)
        count = append_lanes(out, count, load_lanes(keys, first), keep_mask)
    return out[:count]


@inline
def drop_uncounted_traits(model: ModelState, keys: Ints) -> Ints:
    """Return `keys`, without a plain text's traits unless `model.counts_traits` is set."""
    while not model.counts_traits and len(keys) and keys[len(keys) - 1] & TRAIT_MASK == TRAIT:
        keys = keys[: len(keys) - 1]
    return keys


@kernel
def select_counted_keys(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> Ints:
    """Return the keys that the rule counts: deduplicated if `model.presence` is set.

    `drop_uncounted_traits` is applied first.
    """
    keys = drop_uncounted_traits(model, keys)
    return deduplicate_keys(scoring, keys, scoring.unique_keys) if model.presence else keys
