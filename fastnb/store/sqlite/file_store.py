"""The store for a model file, which any number of processes can read and change concurrently.

A process starts by reading only the keys that each message needs. Once those partial reads have
cost about as much as a full one, it caches the whole model and then replays new journal rows.
"""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastnb.errors import ModelError
from fastnb.model.changes import Change
from fastnb.model.snapshot import Snapshot
from fastnb.model.state import Model, PartialModel, TrainingHistory
from fastnb.model.totals import Totals
from fastnb.runtime.buffers import Ints
from fastnb.settings import DEFAULT_TIMEOUT, Settings
from fastnb.store.base import Store
from fastnb.store.sqlite import tables
from fastnb.store.sqlite.format import CorruptionError, Header
from fastnb.store.sqlite.transactions import (
    Transaction,
    TransactionWriter,
    get_file_signature,
    run_read_transaction,
    stat_model_file,
)
lazy from fastnb.store.sqlite.commit import PendingCommit

# A partial read for one mail touches about this many shards. The first few are always partial.
_SHARDS_PER_PARTIAL_READ, _MIN_PARTIAL_READS = 1000, 4
# A change reads the whole model if its keys, with duplicates, exceed this many per stored token.
_FULL_READ_KEY_RATIO = 2
# For a partial model. A larger set of keys has many duplicates, so the table grows on demand.
_MAX_INITIAL_CAPACITY = 1 << 17
_NS_PER_SECOND = 10**9
# The coarsest timestamp resolution of file systems with, and without, fractions of a second.
_FINE_TICK_NS, _COARSE_TICK_NS = _NS_PER_SECOND // 40, 2 * _NS_PER_SECOND


class FileStore(Store[Model]):
    """Reads nothing until it is used, and holds no file lock between calls."""

    path: str

    def __init__(
        self,
        path: str,
        *,
        readonly: bool,
        timeout: float = DEFAULT_TIMEOUT,
        has_classes: bool | None = None,
    ) -> None:
        """`has_classes` requires a multiclass or a binary model. None accepts either."""
        if not timeout >= 0:
            raise ValueError(f"timeout must be 0 or more seconds, not {timeout!r}")
        super().__init__()
        self.path, self._is_readonly, self._timeout_seconds = path, readonly, timeout
        self._has_classes = has_classes
        self.needs_keys, self._partial_read_count, self._is_closed = True, 0, False
        self._cache: tuple[Model, Header] | None = None
        # The file's signatures when `_cache` and `_has_pairs` were last known to be current.
        self._cache_signature: tuple[int, ...] = ()
        self._pairs_signature: tuple[int, ...] = ()
        self._has_pairs = True
        self._writer = TransactionWriter(path)

    def set_overrides(self, overrides: Mapping[str, Any]) -> None:
        with self._lock:
            self.overrides, self._cache_signature = dict(overrides), ()

    def _compute_deadline(self) -> float:
        if self._is_closed:
            raise ModelError(f"the model {self.path} was closed")
        return time.monotonic() + self._timeout_seconds

    def _run_read[R](self, read: Callable[[Transaction, Header], R], deadline: float) -> R:
        def read_with_header(transaction: Transaction) -> R:
            return read(transaction, self._read_header(transaction))

        return run_read_transaction(self.path, read_with_header, deadline)

    def _read_header(self, transaction: Transaction) -> Header:
        header = tables.read_header(transaction)
        if self._has_classes is False and header.settings.has_classes:
            raise ModelError(f"{self.path} is a model of many classes: it is not a spam filter")
        if self._has_classes and not header.settings.has_classes:
            raise ModelError(f"{self.path} is a spam filter: its only classes are ham and spam")
        return header

    # Reading

    def acquire_model(self, keys: Ints | None = None) -> Model:
        deadline = self._compute_deadline()
        with self._lock:
            if keys is not None and self.needs_keys:
                read = functools.partial(self._read_partial_model, [keys])
                model: Model = self._run_read(read, deadline)
                model.update(model.settings.apply_overrides(self.overrides), model.get_totals())
            else:
                model = self._get_current_model(deadline)
            model.readers.append(None)
            return model

    def release_model(self, model: Model) -> None:
        model.readers.pop()

    def _read_partial_model(
        self,
        keys: Sequence[Ints],
        transaction: Transaction,
        header: Header,
        full_model: Model | None = None,
    ) -> PartialModel:
        """Return a model with only `keys`, and their counts from `full_model` or else the file."""
        capacity = min(2 * sum(map(len, keys)), _MAX_INITIAL_CAPACITY)
        model = PartialModel(header.settings, header.totals, header.salt, capacity)
        model.table.add_keys(keys)
        if full_model:
            model.table.copy_counts(full_model.table)
            return model
        tables.read_counts(transaction, header, model.table)
        self._partial_read_count += 1
        max_read_count = max(header.shards // _SHARDS_PER_PARTIAL_READ, _MIN_PARTIAL_READS)
        if self._partial_read_count >= max_read_count:
            self.needs_keys = False
        return model

    def _get_current_model(self, deadline: float) -> Model:
        status = stat_model_file(self.path)
        if self._cache and get_file_signature(status) == self._cache_signature:
            return self._cache[0]
        # Another write within the same timestamp tick would not change the signature.
        tick_ns = _FINE_TICK_NS if status.st_ctime_ns % _NS_PER_SECOND else _COARSE_TICK_NS
        is_signature_reliable = time.time_ns() - status.st_ctime_ns > tick_ns
        model = self._run_read(self._refresh_cache, deadline)
        self._cache_signature = get_file_signature(status) if is_signature_reliable else ()
        return model

    def _refresh_cache(self, transaction: Transaction, header: Header) -> Model:
        """Cache and return the full model that `header` describes. The caller holds `_lock`."""
        model = self._replay_journal(transaction, header) or tables.read_model(transaction, header)
        return self._cache_model(model, header)

    def _cache_model(self, model: Model, header: Header) -> Model:
        """Cache `model`, whose counts match `header`, with that header's settings and totals."""
        settings = header.settings.apply_overrides(self.overrides)
        if (model.settings, model.get_totals()) != (settings, header.totals):
            model = model.copy() if model.readers else model
            model.update(settings, header.totals)
        self._cache, self.needs_keys = (model, header), False
        return model

    def _replay_journal(self, transaction: Transaction, header: Header) -> Model | None:
        """Return the cached model with the new journal rows, or None if the file has diverged."""
        cache, self._cache = self._cache, None  # an interrupt must not leave it partly updated
        if cache is None:
            return None
        model, old_header = cache
        old_row_count = old_header.journal_rows
        if old_header.generation != header.generation or old_row_count > header.journal_rows:
            return None
        if old_row_count < header.journal_rows and model.readers:
            model = model.copy()
        checksum = tables.load_journal(transaction, header, model.table, skip_rows=old_row_count)
        # After a backup is restored, the same generation can continue with different rows.
        return model if old_header.journal_checksum ^ checksum == header.journal_checksum else None

    def get_settings(self) -> Settings:
        deadline = self._compute_deadline()
        with self._lock:
            if self._cache:
                return self._get_current_model(deadline).settings
        return self.get_settings_and_totals()[0]

    def has_training_pairs(self) -> bool:
        if (
            not self._writer.is_file_unchanged()
            and get_file_signature(stat_model_file(self.path)) != self._pairs_signature
        ):
            self.get_settings_and_totals()
        return self._has_pairs

    def get_settings_and_totals(self) -> tuple[Settings, Totals]:
        deadline = self._compute_deadline()
        signature = get_file_signature(stat_model_file(self.path))
        with self._lock:
            header = self._run_read(lambda _, header: header, deadline)
            self._has_pairs, self._pairs_signature = header.settings.pairs, signature
        return header.settings.apply_overrides(self.overrides), header.totals

    def get_history(self) -> TrainingHistory:
        deadline = self._compute_deadline()
        with self._lock:
            return self._run_read(lambda _, header: header.history, deadline)

    def take_snapshot(self) -> Snapshot:
        """Read the whole file, which also verifies all of it."""

        def read_snapshot(transaction: Transaction, header: Header) -> Snapshot:
            ((report,),) = transaction.query("PRAGMA integrity_check(1)")
            if report != "ok":
                raise CorruptionError(" ".join(report.split()))
            model = tables.read_model(transaction, header)
            return Snapshot(model, dict(tables.iter_ledger_entries(transaction, header)))

        deadline = self._compute_deadline()
        with self._write_lock:  # `_lock` would block scoring in this process
            return self._run_read(read_snapshot, deadline)

    def close(self) -> None:
        self._is_closed, self._cache = True, None
        self._writer.close()

    # Writing

    def apply_change[R](self, change: Change[R]) -> R:
        """Apply `change` to a private model, so that a failed write leaves nothing to undo."""
        if self._is_readonly:
            raise ModelError(f"the model {self.path} was opened with readonly=True")
        commit: PendingCommit[R] | None = None

        def write_change(transaction: Transaction) -> tuple[Header, R]:
            nonlocal commit
            header = self._read_header(transaction)
            if commit is None or commit.base_header != header:  # a retry may reuse the commit
                entries = tables.read_ledger_entries(transaction, change.identities)
                plan = change.plan(entries, header.settings, header.totals.labels)
                if plan.is_empty:
                    commit = None
                    return header, plan.result
                keys = plan.list_keys(header.settings)
                model = self._read_model_for_change(keys, transaction, header)
                commit = PendingCommit(transaction, header, model, plan)
            return commit.write(transaction), commit.result

        deadline = self._compute_deadline()
        with self._write_lock:
            header, result = self._writer.write(write_change, deadline)
            self._has_pairs = header.settings.pairs
            if commit and commit.is_incremental:
                self._apply_commit_to_cache(commit, header)
        return result

    def _apply_commit_to_cache(self, commit: PendingCommit[Any], header: Header) -> None:
        """Update the cached model to `header` directly, since a compaction would force a reload."""
        with self._lock:
            cache = self._cache
            if cache and cache[1] == commit.base_header and not cache[0].readers:
                self._cache, self._cache_signature = None, ()
                if commit.changed_slots:
                    cache[0].table.load_slots(commit.changed_slots)
                self._cache_model(cache[0], header)

    def _read_model_for_change(
        self, keys: Sequence[Ints], transaction: Transaction, header: Header
    ) -> Model:
        if sum(map(len, keys)) > _FULL_READ_KEY_RATIO * header.totals.vocabulary:
            return tables.read_model(transaction, header)
        # An exclusive transaction must not take `_lock`: a reader that it blocks may hold it.
        if self.needs_keys or transaction.is_exclusive:
            return self._read_partial_model(keys, transaction, header)
        with self._lock:
            if (cache := self._cache) and cache[1] == header:
                full_model = cache[0]
            else:
                full_model = self._refresh_cache(transaction, header)
            return self._read_partial_model(keys, transaction, header, full_model)
