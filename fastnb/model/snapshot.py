"""A complete model with its ledger: the unit that is saved, pickled, exported and merged."""

import array
from collections.abc import Sequence
from typing import NamedTuple

from fastnb.errors import ModelError
from fastnb.kernels.abi.constants import ADD
from fastnb.model.ledger import Ledger
from fastnb.model.state import Model
from fastnb.model.totals import ClassTotals, Totals, restart_clocks
from fastnb.settings import Settings


class Snapshot(NamedTuple):
    """A private copy of a model and its ledger."""

    model: Model
    ledger: Ledger

    @classmethod
    def create_empty(cls, settings: Settings) -> Snapshot:
        """Return an untrained model with `settings`."""
        return cls(Model(settings), {})


def _validate_mergeable(snapshots: Sequence[Snapshot]) -> None:
    if any(model.labels is not None for model, _ in snapshots):
        raise ModelError("only spam filters can be merged: train one model on all of the data")
    for model, _ in snapshots[1:]:
        if conflicts := snapshots[0].model.settings.list_retraining_conflicts(model.settings):
            reason = "; ".join(conflicts).replace("the model", "the first")
            raise ModelError(f"cannot merge: {reason}")
    identities = [identity for _, ledger in snapshots for identity in ledger]
    if duplicate_count := len(identities) - len(set(identities)):
        raise ModelError(f"cannot merge: the models share {duplicate_count} message(s)")


def merge_snapshots(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Return the sum of the decayed counts, with the first model's settings and clocks at 0."""
    _validate_mergeable(snapshots)
    result, class_totals, histograms = Model(snapshots[0].model.settings), [], []
    ledger: Ledger = {}
    for model, entries in snapshots:
        slots, totals = model.table.dump_slots(), model.get_totals()
        class_totals.append(restart_clocks(slots, totals, model.settings))
        histograms.append(array.array("d", totals.scores))
        result.table.load_slots(slots, ADD)
        for identity, entry in entries.items():
            ledger[identity] = entry._replace(clock=entry.clock - totals.classes[entry.label].clock)

    classes = tuple(
        ClassTotals._make(map(sum, zip(*totals_by_model, strict=True)))
        for totals_by_model in zip(*class_totals, strict=True)
    )
    scores = array.array("d", map(sum, zip(*histograms, strict=True))).tobytes()
    has_texts = any(model.state.has_texts for model, _ in snapshots)
    result.update(result.settings, Totals(classes, result.table.key_count, scores, has_texts))
    result.sweep()
    return Snapshot(result, ledger)
