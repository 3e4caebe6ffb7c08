"""A read-only copy of the table for scoring, small enough to stay in the CPU's caches.

A perfect hash gives each key its own slot, which is found without probing. Keys are hashed into
small buckets. Each bucket has a pilot: a number that is mixed into its keys' hashes, chosen by
trial so that all of them map to free slots.

An unknown key also maps to some slot, so each entry holds the top 37 bits of its key's hash, above
its evidence. About one unknown key in a hundred billion is a false match. To detect repeats, each
thread has a byte for each slot, with the generation of the last message that used it.

Each step is a separate short loop. In a single loop, updates of the generations would wait for the
table's cache misses, which doubles the time.
"""

from fastnb.kernels.abi.constants import EVIDENCE_BITS, REPEAT, TAG_MASK
from fastnb.kernels.abi.model_state import FrozenTable, ScoringBuffers
from fastnb.kernels.counts.slots import count_slots, get_counts, get_key
from fastnb.kernels.counts.table import reduce_range
from fastnb.runtime.buffers import Bytes, Int32s, Ints
from fastnb.runtime.lang.bits import prefetch_word, wrapping_multiply
from fastnb.runtime.lang.int_vectors import blend_lanes, load_lanes, narrow_lanes, store_lanes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.vectors import LANES, Word

_PILOT_COUNT = 1 << 15  # a typical bucket needs ten trials
# Any odd numbers with well-mixed bits would work.
_PILOT_MULTIPLIER, _SLOT_MULTIPLIER = 0x9E3779B1, 0x5851F42D4C957F2D
_LARGE_BUCKET_SIZE = 7  # buckets of this size or more are rare, so they are not sorted by size
_SLOTS_PER_BATCH = 2048
_EVIDENCE_MASK, _HASH_BITS = (1 << EVIDENCE_BITS) - 1, 64 - EVIDENCE_BITS
_PREFETCH_DISTANCE = 48  # enough requests in flight to hide a cache miss
_MAX_GENERATION = 0xFF


@inline
def _compute_slot(key_hash: Word, pilot: Word, slot_count: int) -> Word:
    mixed_hash = key_hash ^ (pilot & _PILOT_COUNT - 1) * _PILOT_MULTIPLIER
    return reduce_range(wrapping_multiply(mixed_hash, _SLOT_MULTIPLIER), slot_count)


@inline
def _list_buckets(frozen: FrozenTable, scoring: ScoringBuffers, keys: Ints) -> None:
    multiplier, bucket_count = frozen.salt | 1, len(frozen.pilots)
    for first in range(0, len(keys), LANES):
        hashes = wrapping_multiply(load_lanes(keys, first), multiplier)
        store_lanes(scoring.hashes, first, hashes)
        store_lanes(scoring.bucket_indices, first, reduce_range(hashes, bucket_count))


@inline
def _list_frozen_slots(frozen: FrozenTable, scoring: ScoringBuffers, keys: Ints) -> None:
    """Write each key's slot to `scoring.frozen_slots`, and its hash to `scoring.hashes`."""
    _list_buckets(frozen, scoring, keys)
    bucket_pilots, buckets, pilots = frozen.pilots, scoring.bucket_indices, scoring.pilots
    hashes, slots = scoring.hashes, scoring.frozen_slots
    for index in range(len(keys)):
        pilots[index] = bucket_pilots[buckets[index]]
    for first in range(0, len(keys), LANES):
        hash_lanes, pilot_lanes = load_lanes(hashes, first), load_lanes(pilots, first)
        store_lanes(slots, first, _compute_slot(hash_lanes, pilot_lanes, len(frozen.entries)))


@kernel
def list_nonzero_slots(slots: Ints, start: int, scoring: ScoringBuffers) -> int:
    """List a batch of slots with nonzero counts as matches. Return the next value of `start`."""
    keys, counts, count = scoring.keys, scoring.counts, 0
    end = min(start + _SLOTS_PER_BATCH, count_slots(slots))
    for slot in range(start, end):
        keys[count], counts[count] = get_key(slots, slot), get_counts(slots, slot)
        count += get_counts(slots, slot) != 0
    scoring.match_count = count
    return end


@kernel
def _sort_into_buckets(
    frozen: FrozenTable, scoring: ScoringBuffers, slots: Ints, starts: Int32s
) -> None:
    """Write the keys' hashes to `frozen.sorted_hashes` in bucket order, by counting sort."""
    sizes = starts  # the first pass counts into the same buffer
    for is_writing in range(2):
        next_slot = 0
        while next_slot < count_slots(slots):
            next_slot = list_nonzero_slots(slots, next_slot, scoring)
            _list_buckets(frozen, scoring, scoring.keys[: scoring.match_count])
            for index in range(scoring.match_count):
                bucket = scoring.bucket_indices[index]
                if is_writing:
                    starts[bucket] -= 1
                    frozen.sorted_hashes[starts[bucket]] = scoring.hashes[index]
                else:
                    sizes[bucket] += 1
        for bucket in range(0 if is_writing else len(frozen.pilots)):
            starts[bucket + 1] = starts[bucket] + sizes[bucket + 1]


@inline
def _try_claim_slots(hashes: Ints, pilot: int, occupancy: Bytes) -> bool:
    """Mark the slots of all `hashes` in `occupancy`, or none if any collides. Return success."""
    has_collision = 0
    for index in range(len(hashes)):
        has_collision |= occupancy[_compute_slot(hashes[index], pilot, len(occupancy))]
    if has_collision:
        return False
    for index in range(len(hashes)):
        slot = _compute_slot(hashes[index], pilot, len(occupancy))
        if occupancy[slot]:  # claimed by another key of this bucket
            for claimed_index in range(index):
                occupancy[_compute_slot(hashes[claimed_index], pilot, len(occupancy))] = False
            return False
        occupancy[slot] = True
    return True


@kernel
def choose_pilots(
    frozen: FrozenTable, scoring: ScoringBuffers, slots: Ints, starts: Int32s, occupancy: Bytes
) -> bool:
    """Choose a pilot for each bucket, and return whether all have one. Success zeroes the entries.

    `starts` must have a zero for each bucket plus one, and `occupancy` a zero for each slot.
    """
    _sort_into_buckets(frozen, scoring, slots, starts)
    hashes, entries, pilots = frozen.sorted_hashes, frozen.entries, frozen.pilots
    # Large buckets are the hardest to fit, so they go first, while most slots are free.
    for size in range(_LARGE_BUCKET_SIZE, 0, -1):
        for bucket in range(len(pilots)):
            if min(starts[bucket + 1] - starts[bucket], _LARGE_BUCKET_SIZE) == size:
                pilot, bucket_hashes = 0, hashes[starts[bucket] : starts[bucket + 1]]
                while not _try_claim_slots(bucket_hashes, pilot, occupancy):
                    pilot += 1
                    if pilot == _PILOT_COUNT:
                        return False
                pilots[bucket] = pilot
    for slot in range(len(entries)):
        entries[slot] = 0
    return True


@kernel
def store_evidence(frozen: FrozenTable, scoring: ScoringBuffers) -> None:
    """Write an entry for each of `scoring.keys`, with its `scoring.evidence`."""
    _list_frozen_slots(frozen, scoring, scoring.keys[: scoring.match_count])
    for index in range(scoring.match_count):
        entry = scoring.hashes[index] & ~_EVIDENCE_MASK | scoring.evidence[index] & _EVIDENCE_MASK
        frozen.entries[scoring.frozen_slots[index]] = entry


@inline
def _advance_generation(scoring: ScoringBuffers) -> int:
    generations = scoring.slot_generations
    if scoring.slot_generation == _MAX_GENERATION:
        scoring.slot_generation = 0
        for slot in range(len(generations)):
            generations[slot] = 0
    scoring.slot_generation += 1
    return scoring.slot_generation


@kernel
def look_up_evidence(frozen: FrozenTable, scoring: ScoringBuffers, keys: Ints) -> None:
    """Write each key's tag and evidence: 0 for an unknown key, REPEAT for a known key's repeat."""
    _list_frozen_slots(frozen, scoring, keys)
    entries, tags, evidence = frozen.entries, scoring.tags, scoring.evidence
    generations, previous_generations = scoring.slot_generations, scoring.previous_generations
    generation = _advance_generation(scoring)
    slots, key_entries = scoring.frozen_slots, scoring.frozen_entries
    for index in range(len(keys)):
        prefetch_word(entries, slots[index + _PREFETCH_DISTANCE])
        key_entries[index] = entries[slots[index]]
    for first in range(0, len(keys), LANES):
        entry_lanes = load_lanes(key_entries, first)
        is_known = (entry_lanes ^ load_lanes(scoring.hashes, first)) & ~_EVIDENCE_MASK == 0
        evidence_lanes = entry_lanes << _HASH_BITS >> _HASH_BITS
        narrow_lanes(evidence, first, blend_lanes(is_known, evidence_lanes, 0))
        # Unknown keys share one extra element of `generations`.
        store_lanes(slots, first, blend_lanes(is_known, load_lanes(slots, first), len(entries)))
    for index in range(len(keys)):
        slot = slots[index]
        previous_generations[index], generations[slot] = generations[slot], generation
    for index in range(len(keys)):
        is_repeat = (previous_generations[index] == generation) & (evidence[index] != 0)
        evidence[index] = REPEAT if is_repeat else evidence[index]
        tags[index] = keys[index] & TAG_MASK
    scoring.match_count = len(keys)
