"""Add a message to its class's counts and totals, or subtract it. Both binary rules use this."""

from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.decay import compute_increment, get_class_totals
from fastnb.kernels.counts.slots import get_class_count, get_counts, replace_class_count, set_counts
from fastnb.kernels.counts.table import add_keys
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import float32
from fastnb.runtime.lang.jit import inline, kernel

# After a subtraction, a remainder below this fraction of the subtracted value is rounding error.
_ROUNDING_TOLERANCE = 2e-6


@inline
def add_clamped(value: float, delta: float) -> float:
    """Return `value + delta`, or 0 if that is negative or only rounding error."""
    return value + delta if value + delta > -delta * _ROUNDING_TOLERANCE else 0.0


@kernel
def add_message(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, label: int, weight: float, clock: int
) -> None:
    """Add counted `keys` to class `label` with `weight`, as of `clock`. Clamp counts at zero."""
    if not weight:
        return
    totals, slots = get_class_totals(model, label), model.table.slots
    slot_indices = scoring.slot_indices
    increment = weight * compute_increment(model, totals, clock)
    add_keys(model.table, keys, slot_indices)
    delta, vocabulary_delta = float(float32(increment)), 0
    for index in range(len(keys)):
        old_counts = get_counts(slots, slot_indices[index])
        new_counts = replace_class_count(
            old_counts, label, float32(add_clamped(get_class_count(old_counts, label), delta))
        )
        set_counts(slots, slot_indices[index], new_counts)
        vocabulary_delta += (new_counts != 0) - (old_counts != 0)
    model.vocabulary_size += vocabulary_delta
    model.change_count += 1
    totals.message_count = add_clamped(totals.message_count, increment)
    totals.token_count = add_clamped(
        totals.token_count, increment * min(len(keys), model.max_message_tokens)
    )
