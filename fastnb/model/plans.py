"""Plans: the steps that apply a change to one version of a model and its ledger."""

import abc
import time
from collections.abc import Mapping, Sequence

from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import APPLIED, NEEDS_CAPACITY, NEEDS_SWEEP
from fastnb.kernels.abi.model_state import UpdatePlan
from fastnb.model.labels import EncodedLabels
from fastnb.model.ledger import Id, Ledger, LedgerEdits, LedgerEntry
from fastnb.model.state import Model
from fastnb.model.tokenising import TokenBatch
from fastnb.model.workspace import acquire_workspace, release_workspace
from fastnb.progress import Progress
from fastnb.results import Learned
from fastnb.runtime.buffers import Ints
from fastnb.settings import Settings

# Estimate a new table's capacity from the key count. An underestimate costs only a resize.
_KEYS_PER_TOKEN, _MAX_INITIAL_CAPACITY = 16, 500_000


class Plan[R](abc.ABC):
    """A store applies a plan at most once, edits its ledger, and returns the plan's `result`."""

    __slots__ = ()
    result: R
    is_empty = False  # whether there is nothing to apply

    def list_keys(self, settings: Settings) -> Sequence[Ints]:
        """Return the keys whose counts the plan reads or changes."""
        return ()

    @abc.abstractmethod
    def apply_to_copy(self, model: Model) -> None:
        """Change `model`, which must be private to the caller and is invalid after an error."""

    def try_apply_in_place(self, model: Model) -> bool:
        """Change `model` in one uninterruptible kernel call, or change nothing and return False."""
        return False

    def build_ledger_edits(self) -> LedgerEdits | None:
        """Return the ledger edits, or None if there are none or the plan has not been applied.

        This is a separate call because Ctrl-C can discard the return value of the applying one.
        """
        return None


class EmptyPlan[R](Plan[R]):
    """The plan of a change that leaves the model as it is."""

    is_empty = True

    def __init__(self, result: R) -> None:
        self.result = result

    def apply_to_copy(self, model: Model) -> None:
        pass


class BatchPlan[R](Plan[R]):
    """Runs the kernels on `steps`, whose removals unlearn `removed_entries`."""

    def __init__(self, result: R, steps: UpdatePlan, removed_entries: Ledger) -> None:
        self.result, self._steps, self._removed_entries = result, steps, removed_entries

    def list_keys(self, settings: Settings) -> Sequence[Ints]:
        return [self._steps.buffers["removals"].buffers["keys"]] if self._removed_entries else []

    def apply_to_copy(self, model: Model) -> None:
        steps, workspace, status = self._steps, acquire_workspace(), None
        step_count = len(steps.removals.order) + len(steps.examples.order)
        with Progress("Learning", step_count, unit="mail") as progress:
            while status != APPLIED:
                first_step = steps.completed_steps
                status = get_kernels().apply_plan(model.state, workspace.scoring, steps)
                if status == NEEDS_CAPACITY:
                    model.table.reserve(steps.needed_capacity)
                elif status == NEEDS_SWEEP:
                    model.sweep()
                progress.advance(steps.completed_steps - first_step)
        release_workspace(workspace)

    def try_apply_in_place(self, model: Model) -> bool:
        workspace = acquire_workspace()
        is_applied = get_kernels().try_apply_in_place(model.state, workspace.scoring, self._steps)
        release_workspace(workspace)
        return bool(is_applied)

    def build_ledger_edits(self) -> LedgerEdits | None:
        return (self._removed_entries, {}) if self._steps.is_applied else None


def get_ledger_keys(batch: TokenBatch, ids: Sequence[Id | None] | None, index: int) -> bytes:
    """Return the keys that the ledger stores for message `index`: none unless it has an id."""
    return b"" if ids is None or ids[index] is None else batch.get_key_bytes(index)


class TrainPlan(BatchPlan[Learned]):
    """Also learns the messages of `batch` at `indices`.

    `added_indices` has the message index for each identity that gets a ledger entry.
    """

    def __init__(
        self,
        result: Learned,
        steps: UpdatePlan,
        removed_entries: Ledger,
        batch: TokenBatch,
        ids: Sequence[Id | None] | None,
        labels: EncodedLabels,
        indices: Sequence[int],
        added_indices: Mapping[bytes, int],
    ) -> None:
        super().__init__(result, steps, removed_entries)
        self._batch, self._ids, self._labels = batch, ids, labels
        self._indices, self._added_indices = indices, added_indices

    def list_keys(self, settings: Settings) -> Sequence[Ints]:
        if len(self._indices) == len(self._batch.identities):
            return [self._batch.keys, *super().list_keys(settings)]
        # A rescanned archive is large, but only the keys of its few new messages are needed.
        return [*map(self._batch.copy_keys, self._indices), *super().list_keys(settings)]

    def apply_to_copy(self, model: Model) -> None:
        model.set_labels(self._labels.names)
        if not model.table.key_count and model.labels is None:  # avoid repeated resizing
            batch = self._batch
            key_count = len(batch.keys) * len(self._indices) // max(len(batch.identities), 1)
            max_capacity = min(_MAX_INITIAL_CAPACITY, model.settings.max_tokens)
            model.table.reserve(min(key_count // _KEYS_PER_TOKEN, max_capacity))
        super().apply_to_copy(model)
        model.learned_at = time.time()

    def try_apply_in_place(self, model: Model) -> bool:
        model.set_labels(self._labels.names)
        if is_applied := super().try_apply_in_place(model):
            model.learned_at = time.time()
        return is_applied

    def build_ledger_edits(self) -> LedgerEdits | None:
        if not self._steps.is_applied:
            return None
        buffers = self._steps.buffers["examples"].buffers
        weights, clocks = buffers["weights"].view, buffers["clocks"].view
        bins, codes = buffers["score_bins"].view, self._labels.codes
        return self._removed_entries, {
            identity: LedgerEntry(
                codes[i], weights[i], clocks[i], bins[i], get_ledger_keys(self._batch, self._ids, i)
            )
            for identity, i in self._added_indices.items()
        }
