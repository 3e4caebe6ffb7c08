"""Compute a tokenised message's class, probabilities or clues from its class scores.

A softmax gives uncalibrated log-odds that the best class is correct. They are calibrated like the
adaptive rule's raw scores, with misclassifications in the ham histogram and correct predictions in
the spam histogram.
"""

import math

from fastnb.kernels.abi.constants import HAM, NO_BIN, SCORE_BINS, SPAM
from fastnb.kernels.abi.model_state import (
    TOKEN_MASK,
    ClueBuffers,
    ModelState,
    ScoringBuffers,
    WorkspaceState,
)
from fastnb.kernels.counts.decay import get_class_totals
from fastnb.kernels.multiclass.postings import find_count, get_postings
from fastnb.kernels.multiclass.scoring import (
    compute_score_contribution,
    compute_token_terms,
    find_best_class,
    get_class_factor,
    queue_postings,
    score_classes,
    select_weighted_tokens,
)
from fastnb.kernels.rules import calibration
from fastnb.runtime.buffers import Floats, Ints
from fastnb.runtime.lang.bits import float32, float_from_bits
from fastnb.runtime.lang.jit import inline, kernel

# A class this far below the runner-up adds nothing to a float64, or almost nothing to a score bin.
_EXACT_CUTOFF, _APPROXIMATE_CUTOFF = -50.0, -8.0
_CERTAIN_LOG_ODDS = 100.0  # for a class that has no rival


@kernel
def predict_class(model: ModelState, scoring: ScoringBuffers, tokens: Ints) -> int:
    """Return the most probable class. With no seen token, use only the classes' message counts."""
    scoring.has_class_scores = score_classes(model, scoring, tokens)
    if not scoring.has_class_scores:
        for label in range(model.classes.class_count):
            message_count = max(get_class_totals(model, label).learned_count, 1)
            scoring.class_scores[label] = math.log(message_count) / model.classes.params.logit_scale
    return find_best_class(model, scoring, -1)


@kernel
def _compare_rivals(
    model: ModelState, scoring: ScoringBuffers, best_label: int, cutoff: float
) -> tuple[float, float]:
    """Return the logit of `best_label`, and the log-sum-exp of its rivals' logits.

    Both are relative to the runner-up. Rivals at or below `cutoff` are skipped.
    """
    runner_up = find_best_class(model, scoring, best_label)
    logit_scale = model.classes.params.logit_scale
    if runner_up < 0:
        return _CERTAIN_LOG_ODDS, 0.0
    scores, total = scoring.class_scores, 0.0
    for label in range(model.classes.class_count):
        logit = logit_scale * (scores[label] - scores[runner_up])
        if logit > cutoff and label != best_label and model.classes.factors[label]:
            total += math.exp(logit)
    return logit_scale * (scores[best_label] - scores[runner_up]), math.log(total)


@inline
def _calibrate_margin(
    model: ModelState, scoring: ScoringBuffers, margin: float, rivals_log_sum_exp: float
) -> float:
    """Return the best class's log-odds, keeping it at least as probable as the runner-up."""
    raw_score = margin - rivals_log_sum_exp
    if not scoring.has_class_scores or margin == _CERTAIN_LOG_ODDS:
        return raw_score
    return max(
        calibration.calibrate_score(model, raw_score),
        -rivals_log_sum_exp + min(margin, 1.0) / _CERTAIN_LOG_ODDS,
    )


@inline
def _to_log_probability(log_odds: float) -> float:
    return min(log_odds, 0.0) - math.log(1 + math.exp(-abs(log_odds)))


@kernel
def _compute_best_log_probability(
    model: ModelState, scoring: ScoringBuffers, best_label: int
) -> float:
    """Return the log-probability of `best_label`, the result of `predict_class`."""
    margin, rivals_log_sum_exp = _compare_rivals(model, scoring, best_label, _EXACT_CUTOFF)
    return _to_log_probability(_calibrate_margin(model, scoring, margin, rivals_log_sum_exp))


@kernel
def _write_log_probabilities(
    model: ModelState, scoring: ScoringBuffers, best_label: int, out: Floats
) -> None:
    """Write each class's log-probability. The rivals share the remainder by a softmax."""
    margin, rivals_log_sum_exp = _compare_rivals(model, scoring, best_label, _EXACT_CUTOFF)
    log_odds = _calibrate_margin(model, scoring, margin, rivals_log_sum_exp)
    scores = scoring.class_scores
    offset = _to_log_probability(-log_odds) - rivals_log_sum_exp + margin
    for label in range(model.classes.class_count):
        logit = model.classes.params.logit_scale * (scores[label] - scores[best_label])
        out[label] = offset + logit if model.classes.factors[label] else -math.inf
    out[best_label] = _to_log_probability(log_odds)


@kernel
def record_outcome(model: ModelState, scoring: ScoringBuffers, best_label: int, label: int) -> int:
    """Record the confidence of the prediction for a message about to be learned. Return its bin."""
    clock = model.classes.clock
    calibration.decay_histogram(model, HAM, clock)
    calibration.decay_histogram(model, SPAM, clock)
    # The model cannot predict a class that has no messages.
    if (
        not scoring.has_class_scores
        or model.classes.active_count < 2
        or not model.classes.factors[label]
    ):
        return NO_BIN
    margin, rivals_log_sum_exp = _compare_rivals(model, scoring, best_label, _APPROXIMATE_CUTOFF)
    outcome = SPAM if best_label == label else HAM
    return outcome * SCORE_BINS + calibration.add_score(model, outcome, margin - rivals_log_sum_exp)


@inline
def unrecord_outcome(model: ModelState, label: int, score_bin: int, clock: int) -> None:
    """Undo `record_outcome`. Only the class's `clock` is stored, so assume the others kept pace."""
    if 0 <= score_bin < 2 * SCORE_BINS:
        new_clock = model.classes.clock
        old_clock = new_clock * max(clock, 0) // max(get_class_totals(model, label).clock, 1)
        weight = calibration.compute_score_decay(old_clock, new_clock)
        calibration.remove_score(model, score_bin // SCORE_BINS, score_bin % SCORE_BINS, weight)


@kernel
def predict_keys(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, log_probabilities: Floats
) -> int:
    """Return the most probable class.

    `log_probabilities` receives each class's value if it is long enough, or else the best class's
    if it is not empty.
    """
    best_label = predict_class(model, scoring, select_weighted_tokens(model, scoring, keys))
    if len(log_probabilities) >= max(model.classes.class_count, 1):
        _write_log_probabilities(model, scoring, best_label, log_probabilities)
    elif len(log_probabilities):
        log_probabilities[0] = _compute_best_log_probability(model, scoring, best_label)
    return best_label


@inline
def _get_count(postings: Ints, label: int) -> float:
    return find_count(postings, label)[2] if label >= 0 else 0.0


@kernel
def list_class_clues(
    workspace: WorkspaceState, model: ModelState, label: int, clues: ClueBuffers
) -> int:
    """List each seen token's contribution to class `label`, minus that to the best rival.

    The tokens are those of `workspace.parser`. Return the number of clues.
    """
    scoring, keys = workspace.scoring, workspace.parser.keys[: workspace.parser.key_count]
    classes = model.classes
    predict_class(model, scoring, select_weighted_tokens(model, scoring, keys))
    clues.rival = rival = find_best_class(model, scoring, label)
    clue_count = position = 0
    for index in range(scoring.match_count):
        while keys[position] & TOKEN_MASK != scoring.keys[index]:
            position += 1
        postings = get_postings(model.table, scoring.posting_words[index:])
        queue_postings(model, scoring, index, 0, 0)
        compute_token_terms(model, scoring.pending_postings, 1)
        unit = float_from_bits(scoring.pending_postings.units[0])
        gain = float32(
            float_from_bits(scoring.pending_postings.gains[0]) * scoring.class_score_scale
        )
        label_count, rival_count = _get_count(postings, label), _get_count(postings, rival)
        margin = compute_score_contribution(
            float32(label_count * get_class_factor(model, label)), unit, gain
        )
        margin -= compute_score_contribution(
            float32(rival_count * get_class_factor(model, max(rival, 0))), unit, gain
        )
        clues.positions[clue_count] = position
        clues.log_odds[clue_count] = margin * classes.params.logit_scale
        clues.class_counts[clue_count] = label_count * classes.decay_scales[label]
        clues.rival_counts[clue_count] = rival_count * classes.decay_scales[max(rival, 0)]
        clue_count += gain > 0 and label_count + rival_count > 0
    return clue_count
