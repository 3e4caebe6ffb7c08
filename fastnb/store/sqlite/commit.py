"""Apply a plan to a private model, and write the result to the file in the cheapest way.

That is a journal row, a compaction of the journal into new shards, or a rewrite of the model.
"""

import collections
from collections.abc import Iterator

from fastnb.kernels.abi.api import get_kernels
from fastnb.model.plans import Plan
from fastnb.model.state import Model, PartialModel
from fastnb.model.tables import CountTable, create_table, find_eviction_threshold, generate_salt
from fastnb.model.totals import rescale_slots
from fastnb.runtime.buffers import Ints
from fastnb.store.sqlite import tables
from fastnb.store.sqlite.format import TOKEN_STRUCT, Header
from fastnb.store.sqlite.transactions import Transaction

_SHARDS_PER_BATCH = 1024  # their table fits the CPU cache
_TOKENS_PER_BATCH = 64 * _SHARDS_PER_BATCH
# Every open reads the journal, and every compaction rewrites the shards. As a trade-off, the
# journal may grow to half the size of the shards, within these bounds.
_MIN_JOURNAL_LIMIT_BYTES, _MAX_JOURNAL_LIMIT_BYTES = 512 << 10, 8 << 20
_ROW_OVERHEAD_BYTES = 1024  # the fixed cost of reading a row, as a number of bytes read
# Rewriting more tokens than this would hold too many dirty pages in memory until the commit.
_MAX_BUFFERED_TOKENS = 1_500_000


class _Compaction:
    """Merges the journal and one change into new shards, and sweeps them if a sweep is due.

    Shards are processed in batches, so memory use is independent of the model's size. New rows take
    the ids after the old ones, and reuse the pages of the rows already merged. The constructor
    does all the reading that must precede the first write.
    """

    def __init__(self, transaction: Transaction, header: Header, model: PartialModel) -> None:
        self._old_header, self._partial_model, self._min_rank = header, model, None
        if needs_sweep := model.needs_sweep:
            model.rescale()
        self._totals = model.get_totals()
        # The tokens whose counts differ from those in the shards.
        self._changed_counts = create_table(header.salt, 0)
        tables.load_journal(transaction, header, self._changed_counts)
        rescale_slots(self._changed_counts.slots, header.totals, self._totals)
        changed_slots = model.table.dump_slots(with_zeros=True)
        model.table.clear(0)  # for the largest mail, both tables would exceed Dovecot's limit
        self._changed_counts.load_slots(changed_slots)
        if needs_sweep:
            collections.deque(tables.iter_ledger_entries(transaction, header), 0)  # verifies it
            self._min_rank, model.state.vocabulary_size = find_eviction_threshold(
                model.state,
                model.settings.max_tokens,
                lambda: (table.slots for _, table in self._iter_shard_batches(transaction, header)),
            )

    def _iter_shard_batches(
        self, transaction: Transaction, header: Header
    ) -> Iterator[tuple[range, CountTable]]:
        """Yield each batch of the shards of `header`, with a table that includes their tokens."""
        old_header = self._old_header
        old_count, new_count = old_header.shards, header.shards
        changes = tables.group_by_shard(self._changed_counts, header, range(new_count))
        step = max(_SHARDS_PER_BATCH * new_count // max(old_count, new_count), 1)
        for start in range(0, new_count, step):
            stop = min(start + step, new_count)
            # Old and new shards divide the same order of keys, each into equal parts.
            old_shards = range(start * old_count // new_count, -(-stop * old_count // new_count))
            # With the file's salt, these keys would all hash to one region of the table.
            table = create_table(generate_salt(), min(_TOKENS_PER_BATCH, self._totals.vocabulary))
            for slots in tables.iter_shard_slots(transaction, old_header, old_shards):
                rescale_slots(slots, old_header.totals, self._totals)
                get_kernels().copy_counts(slots, self._changed_counts)
                self._load_retained_slots(slots, table)
            self._load_retained_slots(Ints.copy_buffer(changes.get_shard_slots(start, stop)), table)
            yield range(start, stop), table

    def _load_retained_slots(self, slots: Ints, table: CountTable) -> None:
        if self._min_rank is not None:
            get_kernels().evict_slots(self._partial_model.state, slots, self._min_rank)
        table.load_slots(slots)

    def write(self, transaction: Transaction) -> Header:
        """Replace the shards and the journal. Return the header, without `ledger_checksum`."""
        old_header = self._old_header
        first_shard = old_header.first_shard + old_header.shards
        header = tables.create_generation_header(self._partial_model, old_header.salt, first_shard)
        transaction.query("DELETE FROM journal")
        for shards, table in self._iter_shard_batches(transaction, header):
            merged_count = shards.stop * old_header.shards // header.shards
            end_id = old_header.first_shard + merged_count
            transaction.query("DELETE FROM shards WHERE id < ?", (end_id,))
            tables.write_shards(transaction, header, table, shards)
        return header


def _is_journal_full(header: Header, added_bytes: int) -> bool:
    limit_bytes = header.totals.vocabulary * TOKEN_STRUCT.size // 2
    size_bytes = header.journal_bytes + added_bytes + header.journal_rows * _ROW_OVERHEAD_BYTES
    return size_bytes > min(max(limit_bytes, _MIN_JOURNAL_LIMIT_BYTES), _MAX_JOURNAL_LIMIT_BYTES)


class PendingCommit[R]:
    """An applied plan, which any transaction that still reads `base_header` can write."""

    def __init__(
        self, transaction: Transaction, base_header: Header, model: Model, plan: Plan[R]
    ) -> None:
        model.set_history(base_header.history)
        plan.apply_to_copy(model)
        self.base_header, self.result, self._model = base_header, plan.result, model
        self._ledger_edits = plan.build_ledger_edits() or ({}, {})
        self.changed_slots = self._compaction = None
        self.is_incremental = False  # whether only the counts in `changed_slots` have changed
        if not isinstance(model, PartialModel):
            return
        # A mail that was already classified correctly has weight 0, and changes no count.
        if model.state.change_count:
            self.changed_slots = model.dump_changed_slots(with_zeros=bool(self._ledger_edits[0]))
        needs_sweep = model.needs_sweep
        if needs_sweep or (
            self.changed_slots and _is_journal_full(base_header, self.changed_slots.view.nbytes)
        ):
            self._compaction = _Compaction(transaction, base_header, model)
        self.is_incremental = not needs_sweep

    def write(self, transaction: Transaction) -> Header:
        """Write the counts, the ledger edits and the new header. Return that header."""
        model, base_header = self._model, self.base_header
        if self._compaction:
            if base_header.totals.vocabulary > _MAX_BUFFERED_TOKENS:
                transaction.require_exclusive()
            header = self._compaction.write(transaction)
        elif isinstance(model, PartialModel):
            header = base_header._replace(settings=model.settings, totals=model.get_totals())
            if self.changed_slots:
                header = tables.append_to_journal(transaction, header, self.changed_slots)
        else:
            header = tables.write_model(transaction, model)
        checksum_delta = tables.edit_ledger(transaction, *self._ledger_edits)
        header = header._replace(
            ledger_checksum=base_header.ledger_checksum ^ checksum_delta, history=model.history
        )
        tables.write_header(transaction, header)
        return header
