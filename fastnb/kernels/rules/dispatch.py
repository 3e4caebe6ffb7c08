"""Dispatch each operation of a rule on `model.rule`. A multiclass model has no verdict."""

from fastnb.kernels.abi.constants import ADAPTIVE_RULE, CLASSES_RULE
from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.lookup import drop_uncounted_traits, select_counted_keys
from fastnb.kernels.counts.table import has_capacity
from fastnb.kernels.counts.update import add_message
from fastnb.kernels.multiclass.postings import compute_pool_size
from fastnb.kernels.multiclass.training import learn_class, refresh_classes, unlearn_class
from fastnb.kernels.rules import adaptive, textbook
from fastnb.kernels.rules.calibration import unrecord_score
from fastnb.kernels.rules.similarity import compute_similarity_adjustment
from fastnb.kernels.rules.verdict import compute_verdict
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.jit import inline, kernel


@kernel
def refresh_model(model: ModelState) -> int:
    """Recompute the derived fields that scoring needs. Call it after any change to the totals."""
    if model.rule == ADAPTIVE_RULE:
        adaptive.refresh_model(model)
    elif model.rule == CLASSES_RULE:
        refresh_classes(model)
    else:
        textbook.refresh_model(model)
    return 0


@kernel
def classify_keys(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> int:
    """Return the verdict for a message's `keys`, and write its log-odds to `scoring.score`."""
    scoring.unfamiliarity_penalty = scoring.similarity_adjustment = 0.0
    if len(model.frozen_table.entries):
        scoring.score = adaptive.score_frozen(model, scoring, keys)
        return compute_verdict(model, scoring.score, len(keys))
    counted_keys = select_counted_keys(model, scoring, keys)
    if model.rule == ADAPTIVE_RULE:
        scoring.score = adaptive.score_keys(model, scoring, counted_keys)
    else:
        scoring.score = textbook.score_keys(model, scoring, counted_keys)
    if model.overlay.table.key_count and model.overlay.has_calibration:
        scoring.similarity_adjustment = compute_similarity_adjustment(
            model, scoring, keys, counted_keys
        )
        scoring.score += scoring.similarity_adjustment
    return compute_verdict(model, scoring.score, len(keys))


@inline
def compute_contribution(model: ModelState, scoring: ScoringBuffers, index: int) -> float:
    """Return what matched token `index` added to the score of the last classified message."""
    if model.rule == ADAPTIVE_RULE:
        return adaptive.compute_contribution(model, scoring, index)
    return textbook.compute_contribution(model, scoring, index)


@kernel
def learn_keys(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    has_unique_keys: bool,
    label: int,
    sample_weight: float,
    is_bulk: bool,
) -> tuple[float, int]:
    """Learn a message with `sample_weight`. Return the weight and score bin for its ledger entry.

    The model is refreshed for scoring afterwards, unless `is_bulk`.
    """
    if model.rule == CLASSES_RULE:
        return learn_class(model, scoring, keys, label, sample_weight, is_bulk)
    keys = (
        drop_uncounted_traits(model, keys)
        if has_unique_keys
        else select_counted_keys(model, scoring, keys)
    )
    if model.rule == ADAPTIVE_RULE:
        return adaptive.learn_keys(model, scoring, keys, label, sample_weight, is_bulk)
    return textbook.learn_keys(model, scoring, keys, label, sample_weight, is_bulk)


@inline
def can_fit_keys(model: ModelState, key_count: int) -> bool:
    """Return whether the table has the capacity to learn or unlearn `key_count` keys."""
    table = model.table
    if model.rule == CLASSES_RULE and compute_pool_size(table, key_count) > len(table.posting_pool):
        return False
    return bool(has_capacity(table, key_count))


@inline
def unlearn_keys(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    entry: tuple[float, int, int],
) -> None:
    """Subtract all that a message added. `entry` is its weight, clock and score bin."""
    if model.rule == CLASSES_RULE:
        unlearn_class(model, scoring, keys, label, entry)
        return
    keys, (weight, clock, score_bin) = select_counted_keys(model, scoring, keys), entry
    unrecord_score(model, label, score_bin, clock)
    add_message(model, scoring, keys, label, -weight, clock)
    if model.rule == ADAPTIVE_RULE:
        adaptive.unlearn_familiarity(model, scoring, keys, label, clock)


@inline
def can_retrain(model: ModelState) -> bool:
    """Return whether the rule has `retrain_keys`. If not, a message is unlearned and relearned."""
    return model.rule == ADAPTIVE_RULE


@inline
def retrain_keys(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    entry: tuple[float, int, int],
) -> tuple[float, int, int]:
    """Train again on an already learned message, and return its new ledger entry."""
    return adaptive.retrain_keys(
        model, scoring, select_counted_keys(model, scoring, keys), label, entry
    )
