"""Train one user's model, which is read on top of a base model (see `counts.overlay`).

A message is classified by both models together, and added only to the user's. A correctly
classified message adds little or nothing, so the user's model stays small. A misclassified message
is learned with full weight, so that `rules.similarity` can outweigh the base model on similar mail.
"""

from fastnb.kernels.abi.constants import ADAPTIVE_RULE, NO_BIN
from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.decay import get_class_totals, update_decay_scales
from fastnb.kernels.counts.lookup import select_counted_keys
from fastnb.kernels.counts.overlay import add_user_totals, save_base_totals
from fastnb.kernels.counts.update import add_message
from fastnb.kernels.rules import adaptive
from fastnb.kernels.rules.calibration import is_undertrained
from fastnb.kernels.rules.dispatch import classify_keys, refresh_model
from fastnb.kernels.rules.verdict import is_verdict_correct, record_correction
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.jit import inline, kernel

_MAX_WEIGHT = 4.0  # more would change the scores of unrelated mail


@kernel
def init_overlay(combined: ModelState) -> int:
    """Give `combined`, a copy of the base model's struct, an overlay with no user counts."""
    save_base_totals(combined)
    combined.overlay.has_calibration = not is_undertrained(combined)
    return 0


@kernel
def refresh_overlay(combined: ModelState, user_model: ModelState) -> int:
    """Recompute the derived fields of `combined`. Call it after any change to `user_model`."""
    add_user_totals(combined, user_model)
    if combined.rule == ADAPTIVE_RULE and combined.overlay.has_calibration:
        adaptive.balance_classes(combined)
    else:
        refresh_model(combined)
    return 0


@inline
def _is_misclassified(
    combined: ModelState, scoring: ScoringBuffers, keys: Ints, label: int
) -> bool:
    classify_keys(combined, scoring, keys)
    return len(keys) > 0 and not is_verdict_correct(combined, scoring.score, label)


@kernel
def _add_user_message(
    combined: ModelState,
    user_model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    weight: float,
) -> None:
    counted_keys = select_counted_keys(user_model, scoring, keys)
    add_message(
        user_model, scoring, counted_keys, label, weight, get_class_totals(user_model, label).clock
    )
    refresh_overlay(combined, user_model)


@kernel
def learn_overlay_keys(
    combined: ModelState,
    user_model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    sample_weight: float,
    is_bulk: bool,
) -> tuple[float, int]:
    """Act as `learn_keys` for `user_model`. The calibration is shared, so no score is recorded."""
    refresh_overlay(combined, user_model)
    is_misclassified = _is_misclassified(combined, scoring, keys, label)
    totals = get_class_totals(user_model, label)
    weight = (
        adaptive.compute_default_weight(combined, scoring, label)
        if combined.rule == ADAPTIVE_RULE
        else 1.0
    )
    if not is_bulk:
        record_correction(user_model, is_misclassified)
    totals.clock += 1
    totals.learned_count += 1
    update_decay_scales(user_model)
    needs_override = is_misclassified and combined.overlay.has_calibration
    weight = sample_weight if needs_override else sample_weight * weight
    _add_user_message(combined, user_model, scoring, keys, label, weight)
    while (
        needs_override
        and 2 * weight <= _MAX_WEIGHT
        and _is_misclassified(combined, scoring, keys, label)
    ):
        _add_user_message(combined, user_model, scoring, keys, label, weight)
        weight *= 2
    refresh_model(user_model)
    return weight, NO_BIN
