"""The count tables: allocate them, load and dump packed slots, and choose which tokens to evict."""

import math
import os
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import (
    GROUP_SLOTS,
    PREFETCH_DISTANCE,
    REPLACE,
    REPLACE_IF_PRESENT,
    SLOT_FORMAT,
    SLOT_WORDS,
)
from fastnb.kernels.abi.model_state import ModelState, RankSample, Sharding, TableState
from fastnb.runtime.buffers import Bytes, Ints, Shorts

SLOT_STRUCT = struct.Struct(SLOT_FORMAT)
_SINGLE_SHARD = Sharding(shard_count=1)
_ALL_CLASSES = Bytes()  # an empty `class_mask`
_INITIAL_LOAD_FACTOR = 0.64  # at which 1% of the slot groups are full
_EXTRA_GROUP_COUNT = 8  # so that an empty table can hold one message
# (token limit, growth factor below it). A larger factor saves time, and a smaller one memory.
_GROWTH_FACTORS = ((100_000, 4), (1_000_000, 2), (math.inf, 1.3))
# Keys are added in batches, so that no capacity is reserved for their duplicates.
_KEYS_PER_BATCH = 1 << 16

# Eviction frees 10% of the table, so that it is rare.
_RETAINED_FRACTION = 0.9
# A sample of this many ranks estimates that fraction to within a few parts in a thousand.
_RANK_SAMPLE_SIZE = 1 << 16
# If fewer sampled ranks than this would be retained, the threshold gets a margin and is refined.
_MIN_RELIABLE_SAMPLE_SIZE, _SAMPLE_MARGIN = 4096, 64


def generate_salt() -> int:
    """Return a secret random int64, which randomises the slot or shard of each key."""
    return int.from_bytes(os.urandom(8), "little", signed=True)


def count_slots(slots: Ints) -> int:
    """Return the number of packed slots in `slots`."""
    return len(slots) // SLOT_WORDS


class CountTable(TableState):
    """Keys and their stored counts. Call `clear` on a new table before using it."""

    def clear(self, capacity: float) -> None:
        """Drop all counts, and allocate for `capacity` tokens."""
        self._reset_slots(capacity)

    def _reset_slots(self, capacity: float) -> None:
        group_count = int(capacity / _INITIAL_LOAD_FACTOR) // GROUP_SLOTS + _EXTRA_GROUP_COUNT
        self._allocate_slots(group_count * GROUP_SLOTS)
        self.key_count = 0

    def _allocate_slots(self, slot_count: int) -> None:
        self.attach(
            fingerprints=Shorts.allocate(slot_count, dense=True),
            slots=Ints.allocate(SLOT_WORDS * slot_count, dense=True),
        )

    def reserve(self, token_count: int) -> None:
        """Grow the table if it cannot hold `token_count` more tokens."""
        if not get_kernels().has_capacity(self, token_count):
            slots = self._pack_slots(with_zeros=True)
            growth = next(factor for limit, factor in _GROWTH_FACTORS if self.key_count < limit)
            self._reset_slots(max(self.key_count + token_count, self.key_count * growth))
            get_kernels().load_slots(self, slots, REPLACE)

    def add_keys(self, key_arrays: Iterable[Ints]) -> None:
        """Insert each key that is absent, with zero counts."""
        for keys in key_arrays:
            for start in range(0, len(keys), _KEYS_PER_BATCH):
                batch = Ints.copy_buffer(keys.view[start : start + _KEYS_PER_BATCH])
                self.reserve(len(batch))
                get_kernels().add_keys(self, batch, Ints.allocate(len(batch) + PREFETCH_DISTANCE))

    def load_slots(self, slots: Ints, mode: int = REPLACE) -> None:
        """Load the packed `slots`. `mode` is ADD, REPLACE or REPLACE_IF_PRESENT."""
        if mode != REPLACE_IF_PRESENT:
            self.reserve(count_slots(slots))
        get_kernels().load_slots(self, slots, mode)

    def replace_slots(self, slots: Ints, token_count: int) -> None:
        """Replace the contents with `slots`, of which `token_count` are occupied."""
        self.clear(token_count)
        get_kernels().load_slots(self, slots, REPLACE)  # evicted slots need no capacity

    def dump_slots(self, *, with_zeros: bool = False) -> Ints:
        """Return the occupied slots, packed."""
        return self._pack_slots(with_zeros=with_zeros)

    def _pack_slots(self, *, with_zeros: bool) -> Ints:
        output = Ints.allocate(SLOT_WORDS * self.key_count, dense=True)
        slot_count = get_kernels().group_slots(
            self.slots, with_zeros, _SINGLE_SHARD, 0, Ints.allocate(1), output
        )
        return Ints.wrap_buffer(output.view, SLOT_WORDS * slot_count)

    def as_slots(self) -> tuple[Ints, int]:
        """Return slots with all of the counts, and an upper bound on how many are occupied."""
        return self.slots, self.key_count

    def edit_slots(self, edit: Callable[[Ints], None]) -> None:
        """Call `edit` to modify the counts in an array of slots."""
        edit(self.slots)

    def copy_counts(self, source: CountTable) -> None:
        """Set each key's counts to those in `source`."""
        get_kernels().copy_counts(self.slots, source)

    def copy_from(self, source: CountTable) -> None:
        """Replace the contents with a deep copy of `source`."""
        self._allocate_slots(len(source.fingerprints))
        for name in ("fingerprints", "slots"):
            self.buffers[name].view[:] = source.buffers[name].view
        self.key_count, self.salt = source.key_count, source.salt


def create_table(salt: int, capacity: float) -> CountTable:
    """Return an empty table for `capacity` tokens that belongs to no model."""
    table = CountTable(salt=salt)
    table.clear(capacity)
    return table


class ClassCountTable(CountTable):
    """A multiclass model's table, which `kernels.multiclass.postings` documents.

    Each of its packed slots holds one posting, with the class code in the key.
    """

    def clear(self, capacity: float) -> None:
        super().clear(capacity)
        self.pool_end = self.max_list_length = 0
        self.attach(posting_pool=Ints.allocate(0))

    def reserve(self, token_count: int) -> None:
        """Grow the table and the posting pool if they cannot hold `token_count` more postings."""
        super().reserve(token_count)
        self._reserve_pool(token_count)

    def _reserve_pool(self, posting_count: int) -> None:
        pool_size = get_kernels().compute_pool_size(self, posting_count)
        if pool_size > len(self.posting_pool):
            self._copy_pool(self, 2 * pool_size)

    def _copy_pool(self, source: CountTable, pool_size: int) -> None:
        pool = Ints.allocate(pool_size, dense=True)
        pool.view[: source.pool_end] = source.buffers["posting_pool"].view[: source.pool_end]
        self.attach(posting_pool=pool)
        self.pool_end, self.max_list_length = source.pool_end, source.max_list_length

    def add_keys(self, key_arrays: Iterable[Ints]) -> None:
        super().add_keys(map(_to_token_keys, key_arrays))

    def load_slots(self, slots: Ints, mode: int = REPLACE) -> None:
        reserve = self._reserve_pool if mode == REPLACE_IF_PRESENT else self.reserve
        for start in range(0, len(slots), SLOT_WORDS * _KEYS_PER_BATCH):
            batch = Ints.wrap_buffer(slots.view[start : start + SLOT_WORDS * _KEYS_PER_BATCH])
            reserve(count_slots(batch))
            get_kernels().load_postings(self, batch, mode)

    def replace_slots(self, slots: Ints, token_count: int) -> None:
        self.clear(min(token_count, self.key_count))
        self.load_slots(slots)

    def dump_slots(self, *, with_zeros: bool = False, class_mask: Bytes = _ALL_CLASSES) -> Ints:
        """Return the postings of the classes in `class_mask`, as packed slots."""
        output = Ints.allocate(SLOT_WORDS * (self.key_count + self.pool_end), dense=True)
        slot_count = get_kernels().dump_postings(self, with_zeros, class_mask, output)
        return Ints.wrap_buffer(output.view, SLOT_WORDS * slot_count)

    def as_slots(self) -> tuple[Ints, int]:
        slots = self.dump_slots()
        return slots, count_slots(slots)

    def edit_slots(self, edit: Callable[[Ints], None]) -> None:
        edit(slots := self.dump_slots(with_zeros=True))
        self.load_slots(slots, REPLACE_IF_PRESENT)

    def copy_counts(self, source: CountTable) -> None:
        posting_count = get_kernels().gather_postings(self.slots, source, Ints())
        slots = Ints.allocate(SLOT_WORDS * posting_count)
        get_kernels().gather_postings(self.slots, source, slots)
        self.load_slots(slots, REPLACE_IF_PRESENT)

    def copy_from(self, source: CountTable) -> None:
        super().copy_from(source)
        self._copy_pool(source, len(source.posting_pool))


def _to_token_keys(keys: Ints) -> Ints:
    get_kernels().mask_token_keys(token_keys := Ints.copy_buffer(keys.view))
    return token_keys


class EvictionThreshold(NamedTuple):
    """The lowest rank that `evict_slots` retains, and the number of tokens retained."""

    min_rank: int
    token_count: int


def find_eviction_threshold(
    state: ModelState, max_tokens: int, iter_slots: Callable[[], Iterable[Ints]]
) -> EvictionThreshold:
    """Return a threshold that drops the fully decayed tokens and retains at most `max_tokens`.

    Each sampling pass streams `iter_slots()`, so a model file is swept without being loaded.
    """
    min_rank, token_count = 0, state.vocabulary_size
    while True:
        sample = RankSample(min_rank=min_rank, sample_interval=token_count // _RANK_SAMPLE_SIZE + 1)
        sample.attach(ranks=Ints.allocate(min(2 * _RANK_SAMPLE_SIZE, token_count + _SAMPLE_MARGIN)))
        for slots in iter_slots():
            get_kernels().sample_ranks(state, slots, sample)
        if sample.token_count <= max_tokens:
            return EvictionThreshold(min_rank, sample.token_count)
        ranks = sorted(sample.buffers["ranks"].view[: sample.sample_count], reverse=True)
        keep_count = math.ceil(max_tokens * _RETAINED_FRACTION * len(ranks) / sample.token_count)
        if len(ranks) < sample.token_count and keep_count < _MIN_RELIABLE_SAMPLE_SIZE:
            max_keep_count = math.floor(len(ranks) * _RETAINED_FRACTION)
            keep_count = min(2 * keep_count + _SAMPLE_MARGIN, max_keep_count)
        min_rank = max(ranks[keep_count - 1] if keep_count else 0, min_rank + 1)
        token_count = sample.token_count * keep_count // max(len(ranks), 1)
