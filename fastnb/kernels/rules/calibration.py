"""Convert the adaptive rule's raw score to calibrated log-odds.

Each learned message's raw score, from just before it was learned, is recorded in its class's
histogram. A line is fitted to both histograms by logistic regression. Unlike an online fit,
histograms can be decremented by `unlearn` and summed by `merge`.
"""

import math

from fastnb.kernels.abi.constants import HAM, MIN_LOG_ODDS, NO_BIN, SCORE_BINS, SPAM
from fastnb.kernels.abi.model_state import ModelState
from fastnb.kernels.counts.decay import get_class_totals
from fastnb.runtime.buffers import Floats
from fastnb.runtime.lang.float_vectors import (
    clamp_min,
    compute_powers,
    fill_floats,
    load_floats,
    sum_lanes,
)
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant
from fastnb.runtime.lang.vectors import LANES

_BINS_PER_UNIT, _MIDDLE_BIN = 4, SCORE_BINS // 2  # the middle bin holds a raw score of 0
# Each bin's raw score, and a mask for the last vector of bins, which runs past the end.
_RAW_SCORES = make_constant(
    Floats, ((index - _MIDDLE_BIN) / _BINS_PER_UNIT for index in range(SCORE_BINS))
)
_BIN_MASK = make_constant(Floats, [1] * SCORE_BINS)
_MIN_MESSAGES = 5
# Old scores decay. They decay faster at a low clock, while the model is still improving quickly.
_HALF_LIFE, _CLOCK_OFFSET = 2000.0, 20
_ROUNDING_TOLERANCE = 1e-9  # a smaller value in a bin is rounding error from a subtraction

_MIN_SLOPE_RATIO = 0.4  # of the default slope, so that wrong labels cannot flatten the line
# The history's weight rises from 0, at 50% accuracy on each class, to 1 at 70%.
_CHANCE_ACCURACY, _TRUSTED_ACCURACY, _SCORE_PSEUDOCOUNT = 0.5, 0.7, 2
# The default line classifies raw scores up to -1 as ham. Training only on misclassifications
# records few such scores, so the weight also rises with their fraction of ham, between these rates.
_EASY_HAM_MASK = make_constant(
    Floats, (index <= _MIDDLE_BIN - _BINS_PER_UNIT for index in range(SCORE_BINS))
)
_MIN_EASY_HAM_RATE, _TRUSTED_EASY_HAM_RATE = 0.08, 0.13
_IMBALANCE_PSEUDOCOUNT = 20  # with fewer scores, a one-class history barely shifts the line
_MINORITY_PSEUDOCOUNT = 5  # likewise, for the smaller class of a two-class history

# Newton's method overshoots on well-separated classes, unless its steps are bounded.
_MAX_NEWTON_STEPS, _MAX_SLOPE_STEP, _MAX_INTERCEPT_STEP, _MIN_CURVATURE = 8, 0.5, 1.0, 1e-3
_STEP_TOLERANCE = 0.02  # the next step would be about the square of this


@inline
def to_probability(log_odds: float) -> float:
    """Convert `log_odds` to a probability."""
    return 1 / (1 + math.exp(-max(log_odds, MIN_LOG_ODDS)))


@kernel
def compute_probabilities(log_odds: Floats, out: Floats) -> int:
    """Write the probability for each of `log_odds` to `out`."""
    for index in range(len(log_odds)):
        out[index] = to_probability(log_odds[index])
    return 0


@inline
def calibrate_score(model: ModelState, raw_score: float) -> float:
    """Convert `raw_score` to log-odds."""
    return raw_score * model.slope + model.intercept


@inline
def _get_histogram(model: ModelState, label: int) -> Floats:
    return model.score_history[label * SCORE_BINS :][:SCORE_BINS]


@inline
def compute_score_decay(old_clock: int, new_clock: int) -> float:
    """Return the weight that remains at `new_clock` of a score recorded at `old_clock`."""
    return (
        math.exp2((old_clock - new_clock) / _HALF_LIFE)
        * max(old_clock + _CLOCK_OFFSET, 0)
        / (new_clock + _CLOCK_OFFSET)
    )


@inline
def is_undertrained(model: ModelState) -> bool:
    """Return whether a class has too few messages for current scores to predict later ones."""
    return min(model.ham.learned_count, model.spam.learned_count) < _MIN_MESSAGES


@kernel
def decay_histogram(model: ModelState, label: int, clock: int) -> None:
    """Decay the histogram of `label` by one message, starting at `clock`."""
    histogram, factor = _get_histogram(model, label), compute_score_decay(clock, clock + 1)
    for index in range(SCORE_BINS):
        histogram[index] = histogram[index] * factor


@inline
def add_score(model: ModelState, label: int, raw_score: float) -> int:
    """Add `raw_score` to the histogram of `label`, and return its bin."""
    position = raw_score * _BINS_PER_UNIT + _MIDDLE_BIN + 0.5
    index = int(min(position, SCORE_BINS - 1.0)) if position > 0 else 0
    _get_histogram(model, label)[index] += 1
    return index


@inline
def remove_score(model: ModelState, label: int, score_bin: int, weight: float) -> None:
    """Subtract `weight` from `score_bin` in the histogram of `label`."""
    histogram = _get_histogram(model, label)
    remainder = histogram[score_bin] - weight
    histogram[score_bin] = remainder if remainder > _ROUNDING_TOLERANCE else 0.0


@kernel
def record_score(model: ModelState, label: int, raw_score: float) -> int:
    """Decay the histogram of `label` and add `raw_score`. Return its bin, or NO_BIN."""
    decay_histogram(model, label, get_class_totals(model, label).clock)
    return NO_BIN if is_undertrained(model) else add_score(model, label, raw_score)


@kernel
def unrecord_score(model: ModelState, label: int, score_bin: int, clock: int) -> None:
    """Subtract the remaining weight of a score that was recorded at `clock`."""
    if 0 <= score_bin < SCORE_BINS:
        weight = compute_score_decay(clock, get_class_totals(model, label).clock)
        remove_score(model, label, score_bin, weight)


@inline
def renew_score(model: ModelState, label: int, score_bin: int, clock: int) -> None:
    """Restore a score that was recorded at `clock` to full weight."""
    if 0 <= score_bin < SCORE_BINS:
        unrecord_score(model, label, score_bin, clock)
        histogram = _get_histogram(model, label)
        histogram[score_bin] = histogram[score_bin] + 1


@inline
def _sum_halves(histogram: Floats) -> tuple[float, float]:
    """Return the totals below and above the middle bin."""
    lower_sums = upper_sums = fill_floats(0.0)
    for first in range(0, _MIDDLE_BIN, LANES):
        lower_sums += load_floats(histogram, first)
        upper_sums += load_floats(histogram, _MIDDLE_BIN + 1 + first)
    return sum_lanes(lower_sums), sum_lanes(upper_sums)


@inline
def _sum_weighted_bins(histogram: Floats, weights: Floats) -> float:
    """Return the dot product of `histogram` and `weights`."""
    sums = fill_floats(0.0)
    for first in range(0, SCORE_BINS, LANES):
        sums += load_floats(histogram, first) * load_floats(weights, first)
    return sum_lanes(sums)


@inline
def compute_ramp(value: float, low: float, high: float) -> float:
    """Interpolate from 0 at `low` to 1 at `high`, clamped to that range."""
    return min(max((value - low) / (high - low), 0.0), 1.0)


@inline
def _compute_newton_step(
    model: ModelState, ham_weight: float, spam_weight: float, slope: float, intercept: float
) -> tuple[float, float]:
    """Return the Newton steps of `slope` and `intercept` for the weighted histograms."""
    ham_bins, spam_bins = _get_histogram(model, HAM), _get_histogram(model, SPAM)
    # The bins are evenly spaced, so their odds of ham form a geometric series.
    factor = math.exp(-slope / _BINS_PER_UNIT)
    ham_odds = compute_powers(factor) * math.exp(slope * _MIDDLE_BIN / _BINS_PER_UNIT - intercept)
    residuals = raw_residuals = curvatures = raw_curvatures = square_curvatures = fill_floats(0.0)
    for first in range(0, SCORE_BINS, LANES):
        raw_score, is_bin = load_floats(_RAW_SCORES, first), load_floats(_BIN_MASK, first)
        spam = load_floats(spam_bins, first) * is_bin * spam_weight
        total = load_floats(ham_bins, first) * is_bin * ham_weight + spam
        probability = 1 / (1 + ham_odds)
        residual = spam - total * probability
        curvature = total * clamp_min(probability * (1 - probability), _MIN_CURVATURE)
        residuals += residual
        raw_residuals += residual * raw_score
        curvatures += curvature
        raw_curvatures += curvature * raw_score
        square_curvatures += curvature * raw_score * raw_score
        ham_odds *= factor**LANES
    params = model.params
    slope_gradient = sum_lanes(raw_residuals) + params.slope_penalty * (params.slope - slope)
    intercept_gradient = sum_lanes(residuals) + params.intercept_penalty * (
        params.intercept - intercept
    )
    slope_hessian = sum_lanes(square_curvatures) + params.slope_penalty
    cross_hessian = sum_lanes(raw_curvatures)
    intercept_hessian = sum_lanes(curvatures) + params.intercept_penalty
    determinant = slope_hessian * intercept_hessian - cross_hessian * cross_hessian
    return (
        (intercept_hessian * slope_gradient - cross_hessian * intercept_gradient) / determinant,
        (slope_hessian * intercept_gradient - cross_hessian * slope_gradient) / determinant,
    )


@kernel
def _fit_logistic(
    model: ModelState, ham_weight: float, spam_weight: float, intercept: float
) -> tuple[float, float]:
    """Return the slope and intercept that fit the weighted histograms, starting at `intercept`."""
    slope = model.params.slope
    for _ in range(_MAX_NEWTON_STEPS if ham_weight else 0):
        slope_step, intercept_step = _compute_newton_step(
            model, ham_weight, spam_weight, slope, intercept
        )
        slope += min(max(slope_step, -_MAX_SLOPE_STEP), _MAX_SLOPE_STEP)
        slope = max(slope, _MIN_SLOPE_RATIO * model.params.slope)
        intercept += min(max(intercept_step, -_MAX_INTERCEPT_STEP), _MAX_INTERCEPT_STEP)
        if max(abs(slope_step), abs(intercept_step)) < _STEP_TOLERANCE:
            break
    return slope, intercept


@inline
def fit_unweighted_calibration(model: ModelState) -> None:
    """Fit `model.slope` and `model.intercept` to the histograms, with equal class weights."""
    model.slope, model.intercept = _fit_logistic(model, 1.0, 1.0, model.params.intercept)


@inline
def _compute_scarcity(model: ModelState, odds: float) -> float:
    """Return the scarcity of ham, from 0 to 1.

    A small ham sample covers few kinds of good mail, and a large spam sample contains most words.
    """
    ham_ratio = model.ham.learned_count / model.params.scarcity_ham_count
    odds_ratio = odds / model.params.scarcity_odds
    return odds_ratio**2 / (1 + odds_ratio**2) / (1 + ham_ratio**4)


@kernel
def fit_calibration(model: ModelState) -> None:
    """Fit `model.slope` and `model.intercept` to the histograms."""
    params, odds = model.params, (model.spam.learned_count + 1) / (model.ham.learned_count + 1)
    if is_undertrained(model):
        model.slope, model.intercept = params.slope, params.undertrained_prior * math.log(odds)
        return
    ham_correct, ham_wrong = _sum_halves(_get_histogram(model, HAM))
    spam_wrong, spam_correct = _sum_halves(_get_histogram(model, SPAM))
    ham_total = ham_correct + ham_wrong + _get_histogram(model, HAM)[_MIDDLE_BIN]
    spam_total = spam_correct + spam_wrong + _get_histogram(model, SPAM)[_MIDDLE_BIN]
    # A history of one class, or of misclassifications only, would invert the line: ignore it.
    accuracy = min(
        ham_correct / (ham_total + _SCORE_PSEUDOCOUNT),
        spam_correct / (spam_total + _SCORE_PSEUDOCOUNT),
    )
    easy_ham_rate = _sum_weighted_bins(_get_histogram(model, HAM), _EASY_HAM_MASK) / (
        ham_total + _SCORE_PSEUDOCOUNT
    )
    history_weight = compute_ramp(accuracy, _CHANCE_ACCURACY, _TRUSTED_ACCURACY) * compute_ramp(
        easy_ham_rate, _MIN_EASY_HAM_RATE, _TRUSTED_EASY_HAM_RATE
    )
    # Scarce ham was scored before most of the spam was learned, so its scores are too low.
    scarcity = _compute_scarcity(model, odds)
    history_weight *= (1 - scarcity) ** 2
    assumed_odds = max(min(odds * params.odds_scale, params.max_odds), params.min_odds)
    ham_weight = history_weight * min(odds / params.min_odds, 1.0)
    spam_weight = ham_weight * assumed_odds * ham_total / max(spam_total, 1.0)
    imbalance = (ham_total - spam_total) / (ham_total + spam_total + _IMBALANCE_PSEUDOCOUNT)
    intercept = params.intercept + (1 - history_weight) * params.imbalance_shift * imbalance
    if history_weight < 1 and odds < 1:
        # If spam is rare and hard to separate, the default line could score most ham above zero.
        # The mean ham should be no more likely to be spam than a random message is.
        mean_ham_score = _sum_weighted_bins(_get_histogram(model, HAM), _RAW_SCORES) / (
            ham_total + _SCORE_PSEUDOCOUNT
        )
        excess = max(params.slope * mean_ham_score + intercept - math.log(assumed_odds), 0.0)
        minority_total = min(ham_total, spam_total)
        minority_weight = minority_total / (minority_total + _MINORITY_PSEUDOCOUNT)
        intercept -= excess * minority_weight * compute_ramp(1 - odds, 0.0, 0.5)
    slope, intercept = _fit_logistic(model, ham_weight, spam_weight, intercept)
    retention = 1 - params.scarcity_shrinkage * scarcity
    model.slope, model.intercept = slope * retention, intercept * retention
