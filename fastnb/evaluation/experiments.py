"""Learning curves, setting sweeps and ablation, and the diagnosis of a learning curve.

The experiments use only the training and validation sets, never the test set.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastnb.evaluation import thresholds
from fastnb.evaluation.dataset import BoolArray, Dataset, Indices, Scores
from fastnb.evaluation.metrics import compute_error_rate, compute_log_loss, compute_roca_percent
from fastnb.evaluation.results import CurvePoint, Diagnosis, Trial
from fastnb.evaluation.runner import Runner
from fastnb.model.state import Model
from fastnb.model.tokenising import TokenBatch
from fastnb.settings import Settings

# In messages, about half a decade apart. None disables decay.
HALF_LIVES = (100.0, 300.0, 1000.0, 3000.0, 10_000.0, 30_000.0, None)
_ALPHA_EXPONENTS = range(-4, 5)  # the sweep covers `alpha` / 16 to `alpha` * 16
# The learning curve's sample sizes grow geometrically, from `_MIN_SAMPLE_SIZE` to all messages.
_CURVE_POINT_COUNT, _MIN_SAMPLE_SIZE = 8, 20
_MAX_GOOD_FIT_ERROR = 0.005  # a validation error up to this needs no advice
_MIN_SIGNAL_Z_SCORE = 3.0  # random labels reach this about once in 700 runs
_MIN_GAIN_Z_SCORE = 2.0  # a gain of only two errors does not reach this
_SAMPLE_SIZE_RATIO = 4  # the last point is compared with a sample at least this many times smaller


class LearningCurve(NamedTuple):
    """A learning curve's points and, for each, a mask of the misclassified validation messages."""

    points: list[CurvePoint]
    error_masks: list[BoolArray]


def _is_better_than_random(scores: Scores, is_spam: BoolArray) -> bool:
    """Return whether a Mann-Whitney test on independent messages rejects a random ranking."""
    ham_count, spam_count = int((~is_spam).sum()), int(is_spam.sum())
    if not ham_count or not spam_count:
        return False
    standard_error = np.sqrt((ham_count + spam_count + 1) / (12 * ham_count * spam_count))
    excess_auc = 0.5 - compute_roca_percent(scores, is_spam) / 100
    return bool(excess_auc > _MIN_SIGNAL_Z_SCORE * standard_error)


def diagnose_curve(curve: LearningCurve, *, is_learnable: bool) -> Diagnosis:
    """Diagnose `curve`. Advise more training data only if it shows a significant gain."""
    if not is_learnable:
        return Diagnosis(
            "no signal",
            "The labels cannot be learned from this mail: the filter ranks new messages no better "
            "than chance would. Check that ham and spam are not mixed up, and that each class has "
            "more than a few dozen different messages.",
        )
    points, error_masks = curve
    last_point = points[-1]
    summary = (
        f"At even odds, a model of {last_point.messages:,} messages gets wrong "
        f"{last_point.training_error:.1%} of those (training) and {last_point.validation_error:.1%}"
        f" of {len(error_masks[-1]):,} others (validation, not the test figures above)."
    )
    if last_point.validation_error <= _MAX_GOOD_FIT_ERROR:
        return Diagnosis("good fit", f"{summary} Keep correcting its mistakes.")
    if last_point.training_error >= last_point.validation_error / 2:
        return Diagnosis(
            "high bias",
            f"{summary} It errs even on mail that it has learned, so more mail will do little. "
            "Check the labels, keep the full headers, and try other settings with fastnb tune.",
        )
    max_size = last_point.messages // _SAMPLE_SIZE_RATIO
    index = max((i for i, point in enumerate(points) if point.messages <= max_size), default=0)
    size, error_rate = points[index].messages, points[index].validation_error
    summary += f" With {size:,} learned, validation error was {error_rate:.1%}"
    savings = error_masks[index].astype(float) - error_masks[-1]
    if thresholds.compute_evidence(savings, 1) > _MIN_GAIN_Z_SCORE:
        return Diagnosis("high variance", f"{summary}, so more mail should help.")
    return Diagnosis(
        "no clear trend",
        f"{summary}, which shows no clear gain from more mail. Check the labels of the mistakes.",
    )


def scale_alpha(settings: Settings, factors: Iterable[float]) -> list[float]:
    """Return `settings.alpha` times each of `factors`, omitting values that `Settings` rejects."""
    return [alpha for factor in factors if 1e-12 <= (alpha := settings.alpha * factor) <= 1e9]


class Experiments:
    """Trains new models on the training set, and scores the validation set."""

    def __init__(self, runner: Runner[Dataset], training: Indices, validation: Indices) -> None:
        self._runner, self._dataset, self._is_spam = runner, runner.dataset, runner.dataset.is_spam
        self._training_indices, self._validation_indices = training, validation
        self._all_indices = np.concatenate([training, validation])

    def _score_validation(self, settings: Settings, batch: TokenBatch | None = None) -> Scores:
        """Return the validation set's log-odds. `batch` replaces the dataset's usual keys."""
        model = self._runner.train_model(settings, self._training_indices, batch)
        return self._runner.score_messages(model, self._validation_indices, batch).scores

    def _score_online(self, settings: Settings, order: Indices) -> Scores:
        return self._runner.score_messages(Model(settings), order, online=True).scores

    def _build_trials(
        self,
        variants: Iterable[tuple[str, Any, Scores]],
        baseline_scores: Scores,
        indices: Indices,
        measured_on: str = "validation",
    ) -> list[Trial]:
        """Return a trial for each (name, value, scores of `indices`) in `variants`."""
        is_spam, trials = self._is_spam[indices], []
        baseline_error = compute_error_rate(baseline_scores, is_spam)
        for name, value, scores in variants:
            error, loss = compute_error_rate(scores, is_spam), compute_log_loss(scores, is_spam)
            trials.append(Trial(name, value, error, error - baseline_error, loss, measured_on))
        return trials

    def sweep_alpha(self, settings: Settings) -> list[Trial]:
        """Return a trial for each of several multiples of `settings.alpha`."""
        variants = (
            ("alpha", alpha, self._score_validation(settings.replace_options(alpha=alpha)))
            for alpha in scale_alpha(settings, (2.0**exponent for exponent in _ALPHA_EXPONENTS))
        )
        baseline_scores = self._score_validation(settings)
        return self._build_trials(variants, baseline_scores, self._validation_indices)

    def sweep_half_life(self, settings: Settings) -> list[Trial]:
        """Return a trial for each half-life, run online, since decay needs the order of arrival."""
        order = self._dataset.sort_by_arrival(self._all_indices)
        scores_by_value = {
            value: self._score_online(settings.replace_options(half_life=value), order)
            for value in sorted({*HALF_LIVES, settings.half_life}, key=lambda v: v or np.inf)
        }
        variants = (("half_life", value, scores) for value, scores in scores_by_value.items())
        return self._build_trials(variants, scores_by_value[settings.half_life], order, "online")

    def run_ablation(self, settings: Settings) -> list[Trial]:
        """Return the baseline trial, followed by a trial for each feature change."""
        baseline_scores = self._score_validation(settings)
        variants = [("baseline", None, baseline_scores)]
        for name, batch in self._runner.features.iter_variants(self._training_indices, settings):
            variants.append((name, None, self._score_validation(settings, batch)))
        name = "occurrences, not presence" if settings.presence else "presence, not occurrences"
        scores = self._score_validation(settings.replace_options(presence=not settings.presence))
        variants.append((name, None, scores))
        return self._build_trials(variants, baseline_scores, self._validation_indices)

    def compute_learning_curve(self, settings: Settings) -> LearningCurve:
        """Return the error rates after training on nested random samples of increasing size."""
        max_size = len(self._training_indices)
        permutation = np.random.default_rng(0).permutation(max_size)
        sizes = np.geomspace(min(_MIN_SAMPLE_SIZE, max_size), max_size, _CURVE_POINT_COUNT)
        curve = LearningCurve([], [])
        for size in map(int, np.unique(sizes.round())):
            sample = self._training_indices[np.sort(permutation[:size])]
            model = self._runner.train_model(settings, sample)
            training_errors, validation_errors = (
                (self._runner.score_messages(model, indices).scores > 0) != self._is_spam[indices]
                for indices in (sample, self._validation_indices)
            )
            error_rates = float(training_errors.mean()), float(validation_errors.mean())
            curve.points.append(CurvePoint(size, *error_rates))
            curve.error_masks.append(validation_errors)
        return curve

    def is_learnable(self, settings: Settings) -> bool:
        """Return whether an online run ranks the messages significantly better than at random.

        The messages are shuffled and deduplicated, so neither order nor duplicates leak a label.
        """
        indices = self._all_indices[self._dataset.find_distinct_positions(self._all_indices)]
        order = np.random.default_rng(0).permutation(indices)
        # Try the defaults too, so that poor settings are not diagnosed as bad labels.
        return any(
            _is_better_than_random(self._score_online(candidate, order), self._is_spam[order])
            for candidate in dict.fromkeys((settings, Settings()))
        )
