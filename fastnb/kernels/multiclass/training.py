"""Train a multiclass model. A message that is already classified correctly has little weight."""

import math

from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.decay import compute_class_growth, compute_increment, get_class_totals
from fastnb.kernels.counts.slots import get_counts_span
from fastnb.kernels.counts.table import add_keys
from fastnb.kernels.counts.update import add_clamped
from fastnb.kernels.multiclass import prediction
from fastnb.kernels.multiclass.postings import find_count, get_postings, set_count
from fastnb.kernels.multiclass.scoring import (
    find_best_class,
    get_token_weight,
    select_weighted_tokens,
)
from fastnb.kernels.rules.calibration import fit_unweighted_calibration
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import float32, float_to_bits
from fastnb.runtime.lang.jit import inline, kernel

_MIN_WEIGHT = 0.03  # smaller weights would fill the table with uninformative tokens
_MAX_EXPONENT = 50.0  # keeps `exp` finite
_TOKEN_PSEUDOCOUNT = 20.0  # so that an empty class's size is not zero


@kernel
def _refresh_class(model: ModelState, label: int) -> None:
    classes, totals = model.classes, get_class_totals(model, label)
    classes.decay_scales[label] = decay_scale = 1 / compute_increment(model, totals, totals.clock)
    classes.token_counts[label] = totals.token_count * decay_scale
    classes.message_counts[label] = totals.message_count * decay_scale
    balance_factor = math.exp(
        -classes.params.balance * math.log(classes.token_counts[label] + _TOKEN_PSEUDOCOUNT)
    )
    classes.factors[label] = (
        float_to_bits(float32(decay_scale * balance_factor)) if totals.learned_count else 0
    )


@kernel
def _sum_class_totals(model: ModelState) -> None:
    classes = model.classes
    token_count = message_count = 0.0
    active_count = clock = 0
    growth = -math.inf
    for label in range(classes.class_count):
        totals = get_class_totals(model, label)
        token_count += classes.token_counts[label]
        message_count += classes.message_counts[label]
        active_count += classes.factors[label] != 0
        clock += totals.clock
        growth = max(growth, compute_class_growth(model, totals))
    classes.active_count, classes.clock, model.growth = active_count, clock, max(growth, 0.0)
    classes.uniform_share = 1 / max(active_count, 2)
    classes.concentration_scale = 1 / (1 - classes.uniform_share)
    mean_size = token_count / max(active_count, 1) + _TOKEN_PSEUDOCOUNT
    classes.scale = math.exp(classes.params.balance * math.log(mean_size))
    classes.mean_length = (
        token_count / message_count if min(token_count, message_count) > 0 else 0.0
    )


@kernel
def refresh_classes(model: ModelState) -> None:
    """Recompute the classes' factors and the calibration."""
    for label in range(model.classes.class_count):
        _refresh_class(model, label)
    _sum_class_totals(model)
    fit_unweighted_calibration(model)


@inline
def _sum_token_weights(scoring: ScoringBuffers, tokens: Ints) -> float:
    total = 0.0
    for index in range(len(tokens)):
        total += get_token_weight(scoring, index)
    return total


@kernel
def _add_tokens(
    model: ModelState, scoring: ScoringBuffers, tokens: Ints, label: int, weight: float, clock: int
) -> None:
    """Add weighted `tokens` to class `label` with `weight`, as of `clock`. Clamp counts at zero."""
    if not weight:
        return
    totals, table, vocabulary_delta = get_class_totals(model, label), model.table, 0
    increment = weight * compute_increment(model, totals, clock)
    add_keys(table, tokens, scoring.slot_indices)
    for index in range(len(tokens)):
        slot = scoring.slot_indices[index]
        delta = float(float32(increment * get_token_weight(scoring, index)))
        postings = get_postings(table, get_counts_span(table.slots, slot))
        position, is_present, old_count = find_count(postings, label)
        new_count = float32(add_clamped(old_count, delta))
        set_count(table, slot, position, is_present, label, new_count)
        vocabulary_delta += (new_count != 0) - (old_count != 0)
    model.vocabulary_size += vocabulary_delta
    model.change_count += 1
    model.classes.dirty_flags[label] = True
    totals.message_count = add_clamped(totals.message_count, increment)
    totals.token_count = add_clamped(
        totals.token_count, increment * _sum_token_weights(scoring, tokens)
    )


@inline
def _compute_weight(
    model: ModelState, scoring: ScoringBuffers, tokens: Ints, label: int, best_label: int
) -> float:
    classes, params = model.classes, model.classes.params
    rival = best_label if best_label != label else find_best_class(model, scoring, label)
    margin = 0.0
    if rival >= 0 and scoring.has_class_scores:
        margin = scoring.class_scores[label] - scoring.class_scores[rival]
    weight = 1 / (1 + math.exp(min((margin - params.margin) / params.temperature, _MAX_EXPONENT)))
    if not weight >= _MIN_WEIGHT:
        return 0.0
    if classes.mean_length and len(tokens):
        relative_length = _sum_token_weights(scoring, tokens) / classes.mean_length
        weight *= math.exp(-params.length_power * math.log(relative_length))
    return weight


@kernel
def learn_class(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    sample_weight: float,
    is_bulk: bool,
) -> tuple[float, int]:
    """Learn a message with `sample_weight`. Return the weight and the score bin."""
    model.classes.class_count = max(model.classes.class_count, label + 1)
    totals, tokens = get_class_totals(model, label), select_weighted_tokens(model, scoring, keys)
    best_label = prediction.predict_class(model, scoring, tokens)
    weight = sample_weight * _compute_weight(model, scoring, tokens, label, best_label)
    score_bin = prediction.record_outcome(model, scoring, best_label, label)
    totals.clock += 1  # the other classes do not decay
    totals.learned_count += 1
    _add_tokens(model, scoring, tokens, label, weight, totals.clock)
    _refresh_class(model, label)
    _sum_class_totals(model)
    if not is_bulk:
        fit_unweighted_calibration(model)
    return weight, score_bin


@inline
def unlearn_class(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    entry: tuple[float, int, int],
) -> None:
    """Subtract all that a message added. `entry` is its weight, clock and score bin."""
    weight, clock, score_bin = entry
    prediction.unrecord_outcome(model, label, score_bin, clock)
    _add_tokens(model, scoring, select_weighted_tokens(model, scoring, keys), label, -weight, clock)
