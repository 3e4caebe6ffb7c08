"""A model's totals as plain data, and the rescaling of its stored counts between epochs.

`kernels.counts.decay` documents the clock and the epoch.
"""

import array
import math
from collections.abc import Sequence
from typing import NamedTuple

from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import LABELS, MAX_GROWTH, SCORE_HISTORY_LENGTH, compute_growth
from fastnb.results import ClassLabel
from fastnb.runtime.buffers import Floats, Ints
from fastnb.settings import Settings

# Sweeps keep the growth within MAX_GROWTH, plus or minus one message at the shortest half-life.
_MAX_VALID_GROWTH = 4 * MAX_GROWTH


class ClassTotals(NamedTuple):
    """One class's totals, as in `ClassTotalsState`. The field names are stored in model files."""

    learned: int = 0
    clock: int = 0
    epoch: int = 0
    messages: float = 0.0
    tokens: float = 0.0


class Totals(NamedTuple):
    """A model's data other than its settings, counts and ledger. The defaults are an empty one."""

    classes: tuple[ClassTotals, ...] = (ClassTotals(),) * len(LABELS)  # by class code
    vocabulary: int = 0
    # Each class's score histogram, and then spam's familiarity, as native doubles.
    scores: bytes = array.array("d", [0.0] * SCORE_HISTORY_LENGTH).tobytes()
    has_texts: bool = False  # whether the model has learned anything other than mail
    labels: tuple[ClassLabel, ...] | None = None  # of `classes`, or None for ham and spam

    @property
    def has_only_mail(self) -> bool:
        """Whether the model has learned at least one message, and only mail."""
        return not self.has_texts and any(totals.learned for totals in self.classes)


def compute_decay_rate(settings: Settings) -> float:
    """Return the number of half-lives that pass per message."""
    return 1 / settings.half_life if settings.half_life else 0.0


def has_valid_epoch(totals: ClassTotals, settings: Settings) -> bool:
    """Return whether a model with `settings` can reach the clock and epoch in `totals`."""
    growth = compute_growth(totals.clock, compute_decay_rate(settings), totals.epoch)
    return abs(growth) <= _MAX_VALID_GROWTH


def _scale_totals(totals: ClassTotals, factor: float) -> ClassTotals:
    return totals._replace(messages=totals.messages * factor, tokens=totals.tokens * factor)


def advance_epochs(totals: Totals, settings: Settings) -> Totals:
    """Return `totals` in the epochs in which the next message adds between 1 and 2."""
    classes = []
    for old_totals in totals.classes:
        epoch = math.floor(compute_growth(old_totals.clock + 1, compute_decay_rate(settings), 0))
        factor = 2.0 ** (old_totals.epoch - epoch)
        classes.append(_scale_totals(old_totals, factor)._replace(epoch=epoch))
    return totals._replace(classes=tuple(classes))


def _scale_counts(slots: Ints, factors: list[float], totals: Totals) -> None:
    if totals.labels is None:
        get_kernels().scale_slots(slots, *factors)
    else:
        get_kernels().scale_postings(slots, Floats.wrap_buffer(array.array("d", factors)))


def rescale_slots(slots: Ints, old_totals: Totals, new_totals: Totals) -> None:
    """Convert `slots` to the epochs of `new_totals`. Factors are powers of two, so it is exact."""
    pairs = zip(old_totals.classes, new_totals.classes, strict=False)  # a new class has no slots
    factors = [2.0 ** (old.epoch - new.epoch) for old, new in pairs]
    if set(factors) - {1}:
        _scale_counts(slots, factors, new_totals)


def restart_clocks(slots: Ints, totals: Totals, settings: Settings) -> Sequence[ClassTotals]:
    """Apply all pending decay to `slots`. Return the matching class totals, with clocks at 0."""
    decay_rate = compute_decay_rate(settings)
    factors = [2.0 ** -compute_growth(old.clock, decay_rate, old.epoch) for old in totals.classes]
    _scale_counts(slots, factors, totals)
    pairs = zip(totals.classes, factors, strict=True)
    return [_scale_totals(old, factor)._replace(clock=0, epoch=0) for old, factor in pairs]
