"""The store for an in-memory model.

Ctrl-C can interrupt Python between any two calls, so a change takes effect in a single step: one
kernel call if it is small, and otherwise the assignment that installs a modified copy. The ledger
is edited afterwards. If that is interrupted, the next call that needs the ledger completes it.
"""

from typing import Any

from fastnb.model.changes import Change, SingleTextChange
from fastnb.model.plans import Plan
from fastnb.model.snapshot import Snapshot
from fastnb.model.state import Model, TrainingHistory
from fastnb.model.totals import Totals
from fastnb.runtime.buffers import Ints
from fastnb.settings import Settings
from fastnb.store.base import Store


class MemoryStore(Store[Model]):
    """Takes ownership of `snapshot`."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._model, self._ledger = snapshot
        # The last plan and the model that it was tried on, until its ledger edits are flushed.
        self._pending_plan: tuple[Plan[Any], Model] | None = None

    def acquire_model(self, keys: Ints | None = None) -> Model:
        # A writer takes the lock and then checks `readers`, and a reader does the reverse.
        # So at least one of them detects the other.
        model = self._model
        model.readers.append(None)
        if self._lock.locked():
            with self._lock:  # wait for a kernel that may be modifying the model in place
                pass
        return model

    def release_model(self, model: Model) -> None:
        model.readers.pop()

    def apply_change[R](self, change: Change[R]) -> R:
        if type(change) is SingleTextChange:
            # If no other change is in progress, one lock is enough for one kernel call.
            with self._lock:
                is_busy = self._write_lock.locked() or self._model.readers or self._pending_plan
                if not is_busy and change.try_apply_in_place(self._model):
                    return change.result  # type: ignore[return-value]
        with self._write_lock:
            self._flush_ledger_edits()
            with self._lock:  # wait for a single-text call that is in progress
                model, ledger = self._model, self._ledger
            entries = {key: ledger[key] for key in change.identities if key in ledger}
            plan = change.plan(entries, model.settings, model.labels)
            if plan.is_empty:
                return plan.result
            self._pending_plan = plan, model
            with self._lock:
                is_applied = not model.readers and plan.try_apply_in_place(model)
            if not is_applied:
                model = model.copy()
                self._pending_plan = plan, model
                plan.apply_to_copy(model)
                with self._lock:
                    self._model = model
            self._flush_ledger_edits()
            return plan.result

    def _flush_ledger_edits(self) -> None:
        """Edit the ledger if the pending plan took effect. This is idempotent."""
        if self._pending_plan:
            plan, model = self._pending_plan
            if model is self._model and (edits := plan.build_ledger_edits()):
                removed_entries, added_entries = edits
                for identity in removed_entries:
                    self._ledger.pop(identity, None)
                self._ledger |= added_entries
            self._pending_plan = None

    def get_settings(self) -> Settings:
        return self._model.settings

    def has_training_pairs(self) -> bool:
        return self._model.settings.pairs

    def get_settings_and_totals(self) -> tuple[Settings, Totals]:
        with self._lock:
            return self._model.settings, self._model.get_totals()

    def get_history(self) -> TrainingHistory:
        with self._lock:
            return self._model.history

    def take_snapshot(self) -> Snapshot:
        with self._write_lock:
            self._flush_ledger_edits()
            with self._lock:  # wait for a single-text call that is in progress
                model = self._model
            return Snapshot(model.copy(), dict(self._ledger))

    def detach_snapshot(self) -> Snapshot:
        """Return the model and the ledger without copying. The store must not be used again."""
        return Snapshot(self._model, self._ledger)

    def close(self) -> None:
        """Do nothing, since the store holds only memory."""
