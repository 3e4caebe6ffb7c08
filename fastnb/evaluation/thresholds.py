"""Choose a threshold from validation scores, and test paired costs for a significant gain."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastnb.evaluation.dataset import BoolArray, Scores
from fastnb.evaluation.results import ThresholdChoice

DEFAULT_COST_RATIO = 10.0  # the default threshold is its logarithm
# The probability that any candidate passes the test when none is better.
_FAMILY_ERROR_RATE = 0.05
_LIKELIHOOD_GRID_SIZE = 400  # the number of points at which the likelihood is evaluated
_MIN_SPAM_COUNT = 30  # a heuristic: with fewer, single messages would determine the threshold
# With no errors in n messages, the error rate is below 3 / n with 95% confidence.
_RULE_OF_THREE, _CEILING_SIGNIFICANCE = 3, 0.05
_THRESHOLD_MARGIN = 0.05  # the minimum distance above the ham scores that must pass, in log-odds
# The candidate changes to the threshold, in log-odds. Of two that tie, the earlier is chosen.
_THRESHOLD_OFFSETS = [
    sign * size for size in (0.5, 1, 1.5, 2, 3, 4, 6, 8, 16, 32) for sign in (1, -1)
]


def compute_costs(is_predicted_spam: BoolArray, is_spam: BoolArray, cost_ratio: float) -> Scores:
    """Return each message's cost: `cost_ratio` for a false positive, and 1 for a false negative."""
    return np.where(is_predicted_spam == is_spam, 0.0, np.where(is_spam, 1.0, cost_ratio))


def compute_evidence(savings: Scores, cost_ratio: float) -> float:
    """Return by how many standard errors the mean of independent `savings` exceeds zero.

    This is the square root of the empirical likelihood ratio statistic. A t-test would accept ten
    fewer false negatives and no new false positive, although one future false positive may cost as
    much as all ten. This test allows for a loss of `cost_ratio` even if `savings` has none.

    >>> round(compute_evidence(np.ones(10), 10), 1), round(compute_evidence(np.ones(100), 10), 1)
    (1.4, 4.4)
    """
    values, counts = np.unique(savings, return_counts=True)
    multipliers = np.arange(_LIKELIHOOD_GRID_SIZE) / _LIKELIHOOD_GRID_SIZE / max(cost_ratio, 1)
    return math.sqrt(2 * float((np.log1p(np.outer(multipliers, values)) @ counts).max()))


def compute_min_evidence(candidate_count: int) -> float:
    """Return the evidence needed among `candidate_count` candidates, by Bonferroni's bound."""
    return NormalDist().inv_cdf(1 - _FAMILY_ERROR_RATE / candidate_count)


class TuningGoal(NamedTuple):
    """The best F1, a ceiling on the false positive rate or, by default, the lowest cost."""

    cost_ratio: float = DEFAULT_COST_RATIO
    best_f1: bool = False
    max_false_positives: float | None = None

    def validate(self) -> None:
        """Raise `ValueError` if a field is out of range, or if two goals are set."""
        ceiling = self.max_false_positives
        if not 0 < self.cost_ratio < math.inf:
            raise ValueError(f"cost_ratio must be finite and above 0, got {self.cost_ratio}")
        if ceiling is not None and not 0 < ceiling < 1:
            raise ValueError(
                f"max_false_positives must be a fraction in (0, 1), such as 0.001, got {ceiling}"
            )
        if ceiling is not None and self.best_f1:
            raise ValueError("best_f1 and max_false_positives are mutually exclusive")

    @property
    def description(self) -> str:
        """The goal as display text."""
        if self.max_false_positives is not None:
            return f"at most {100 * self.max_false_positives:g}% false positives"
        return "best F1" if self.best_f1 else f"the lowest cost at {self.cost_ratio:g}:1"

    @property
    def effective_cost_ratio(self) -> float:
        """The cost of a false positive, in false negatives. F1 weights the two equally."""
        return 1.0 if self.best_f1 else self.cost_ratio

    def get_initial_threshold(self, current_threshold: float) -> float:
        """Return `current_threshold` at the default cost ratio, else the calibrated optimum."""
        cost_ratio = self.effective_cost_ratio
        return current_threshold if cost_ratio == DEFAULT_COST_RATIO else math.log(cost_ratio)


def choose_threshold(
    scores: Scores, is_spam: BoolArray, goal: TuningGoal, initial_threshold: float
) -> ThresholdChoice:
    """Keep `initial_threshold` unless `scores`, which must be independent, support another."""
    ham_count, spam_count = int((~is_spam).sum()), int(is_spam.sum())
    if (ceiling := goal.max_false_positives) is None:
        min_ham_count = math.ceil(_MIN_SPAM_COUNT * goal.effective_cost_ratio)
        threshold = _choose_by_cost(scores, is_spam, goal, initial_threshold)
    else:
        min_ham_count = math.ceil(_RULE_OF_THREE / ceiling)
        threshold = _choose_by_ceiling(scores, is_spam, ceiling, initial_threshold)
    counts_text = f"{ham_count:,} ham and {spam_count:,} spam"
    if has_changed := threshold != initial_threshold:
        note = f"It moved from {initial_threshold:.2f} on the evidence of {counts_text}."
    else:
        note = f"No other did clearly better on {counts_text}."
    has_enough_data = ham_count >= min_ham_count and spam_count >= _MIN_SPAM_COUNT
    is_supported = has_enough_data or (ceiling is None and has_changed)
    if not is_supported:
        purpose = "choose finely" if ceiling is None else "show that the ceiling holds"
        note += f" That is too little mail to {purpose}:"
        note += f" it takes {min_ham_count:,} ham and {_MIN_SPAM_COUNT} spam."
    return ThresholdChoice(threshold, goal.description, is_supported, note)


def _choose_by_cost(
    scores: Scores, is_spam: BoolArray, goal: TuningGoal, initial_threshold: float
) -> float:
    """Return the candidate with the strongest significant evidence, or `initial_threshold`."""
    cost_ratio, initial_predictions = goal.effective_cost_ratio, scores > initial_threshold
    initial_costs = compute_costs(initial_predictions, is_spam, cost_ratio)
    initial_f1 = _compute_f1(initial_predictions, is_spam)
    best_threshold, best_evidence = initial_threshold, compute_min_evidence(len(_THRESHOLD_OFFSETS))
    for threshold in (initial_threshold + offset for offset in _THRESHOLD_OFFSETS):
        if goal.best_f1 and _compute_f1(scores > threshold, is_spam) <= initial_f1:
            continue
        savings = initial_costs - compute_costs(scores > threshold, is_spam, cost_ratio)
        if (evidence := compute_evidence(savings, cost_ratio)) > best_evidence:
            best_threshold, best_evidence = threshold, evidence
    return best_threshold


def _compute_f1(is_predicted_spam: BoolArray, is_spam: BoolArray) -> float:
    true_positives = int((is_predicted_spam & is_spam).sum())
    return 2 * true_positives / max(int(is_predicted_spam.sum() + is_spam.sum()), 1)


def _choose_by_ceiling(
    scores: Scores, is_spam: BoolArray, ceiling: float, threshold: float
) -> float:
    """Raise `threshold` until `scores` meet `ceiling`, or lower it while new data should too."""
    ham_scores = np.sort(scores[~is_spam])[::-1]
    allowed_count = int(ceiling * len(ham_scores))
    if (ham_scores > threshold).sum() > allowed_count:
        return float(ham_scores[allowed_count]) + _THRESHOLD_MARGIN
    if (safe_count := _compute_max_false_positives(len(ham_scores), ceiling)) < 0:
        return threshold
    min_score = ham_scores[safe_count] + 2 * _THRESHOLD_MARGIN
    missed_scores = scores[is_spam & (scores > min_score) & (scores <= threshold)]
    return float(missed_scores.min()) - _THRESHOLD_MARGIN if len(missed_scores) else threshold


def _compute_max_false_positives(ham_count: int, ceiling: float) -> int:
    """Return the largest count that shows a rate significantly below `ceiling`, or -1 if none."""
    counts = np.arange(1, ham_count)
    log_ratios = np.log((ham_count - counts + 1) / counts * ceiling / (1 - ceiling))
    binomial_pmf = np.exp(ham_count * math.log1p(-ceiling) + np.append(0, np.cumsum(log_ratios)))
    return int((np.cumsum(binomial_pmf) <= _CEILING_SIGNIFICANCE).sum()) - 1
