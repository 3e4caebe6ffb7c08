"""`tune`: select settings and a threshold by validation, then evaluate them on the test set.

A setting changes only on significant evidence. The test set has no part in the selection.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from fastnb.evaluation import runs, thresholds
from fastnb.evaluation.analysis import TUNING_ADVICE, build_evaluation
from fastnb.evaluation.dataset import Dataset, Indices, Scores
from fastnb.evaluation.experiments import HALF_LIVES, scale_alpha
from fastnb.evaluation.metrics import compute_error_rate, compute_log_loss
from fastnb.evaluation.results import Candidate, Evaluation, Tuning
from fastnb.evaluation.runner import Runner, ScoredMessages
from fastnb.evaluation.splits import Split, make_folds, make_split, make_time_folds
from fastnb.evaluation.thresholds import DEFAULT_COST_RATIO, TuningGoal, choose_threshold
from fastnb.kernels.abi.constants import SPAM_VERDICT
from fastnb.model.state import Model
from fastnb.progress import Progress
from fastnb.settings import RULES, Options, Settings

_FOLD_COUNT = 4  # of 80% of the messages, so each model trains on 60%, as the tested model does
_ALPHA_FACTORS = (1 / 64, 1 / 16, 1 / 4, 4, 16, 64)


class _Validator:
    """Scores the messages `indices` under any settings, with models that have not learned them."""

    def __init__(
        self,
        dataset: Dataset,
        name: str,
        indices: Indices,
        score_messages: Callable[[Settings], ScoredMessages],
    ) -> None:
        self.name, self.score_messages = name, functools.cache(score_messages)
        self.is_spam = dataset.is_spam[indices]
        # Errors on duplicates are correlated, so only one of each group counts as evidence.
        self.distinct_positions = dataset.find_distinct_positions(indices)


def _build_cross_validator(
    runner: Runner[Dataset], indices: Indices, *, by_time: bool, seed: int
) -> _Validator:
    dataset = runner.dataset
    if by_time:
        name, folds = "cross-validated by time", make_time_folds(dataset, indices, _FOLD_COUNT)
    else:
        name, folds = "cross-validated", make_folds(dataset, indices, _FOLD_COUNT, seed)

    def score_messages(settings: Settings) -> ScoredMessages:
        return runs.score_holdouts(
            runner, folds, lambda i: runner.train_model(settings, folds[i][0])
        )

    return _Validator(dataset, name, np.concatenate([test for _, test in folds]), score_messages)


def _build_online_validator(
    runner: Runner[Dataset], indices: Indices, initial_settings: Settings
) -> _Validator:
    """Validate in order of arrival, as decay requires, from the first verdict onwards."""
    order = runner.dataset.sort_by_arrival(indices)
    mask = ~runner.compute_undertrained_mask(Model(initial_settings), order, online=True)
    mask |= not mask.any()

    def score_messages(settings: Settings) -> ScoredMessages:
        return runner.score_messages(Model(settings), order, online=True).select_messages(mask)

    return _Validator(runner.dataset, "online", order[mask], score_messages)


def _list_alternatives(settings: Settings) -> dict[str, list[Any]]:
    """Return each setting's candidate values, in the order in which the settings are tuned."""
    # Always try the default `alpha`, and before the features, whose trials a bad one would skew.
    alphas = {*scale_alpha(settings, _ALPHA_FACTORS), RULES[settings.rule].default_alpha}
    return {
        "half_life": [value for value in HALF_LIVES if value != settings.half_life],
        "alpha": sorted(alphas - {settings.alpha}),
        "pairs": [not settings.pairs],
        "presence": [not settings.presence],
    }


def _sweep_setting(
    validator: _Validator, settings: Settings, name: str, cost_ratio: float, min_evidence: float
) -> list[Candidate]:
    """Try each value of the setting `name`. Adopt the significant gain with the lowest cost."""
    is_spam = validator.is_spam

    def measure_settings(candidate: Settings) -> tuple[Scores, float, float]:
        _, scores, verdicts, _ = validator.score_messages(candidate)
        costs = thresholds.compute_costs(verdicts == SPAM_VERDICT, is_spam, cost_ratio)
        return costs, compute_error_rate(scores, is_spam), compute_log_loss(scores, is_spam)

    baseline_costs, baseline_error, baseline_loss = measure_settings(settings)
    trials = []
    for value in (getattr(settings, name), *_list_alternatives(settings)[name]):
        costs, error, loss = measure_settings(settings.replace_options(**{name: value}))
        savings = (baseline_costs - costs)[validator.distinct_positions]
        trials.append(
            Candidate(
                name,
                value,
                error,
                error - baseline_error,
                loss,
                validator.name,
                cost=float(costs.sum()),
                cost_change=float(costs.sum() - baseline_costs.sum()),
                evidence=thresholds.compute_evidence(savings, cost_ratio),
                evidence_needed=min_evidence,
                adopted=False,
            )
        )
    # A lower cost with a higher log loss is only a shift of the scores, as a new threshold gives.
    improvements = [
        trial
        for trial in trials
        if trial.evidence > min_evidence
        and trial.cost_change < 0
        and trial.log_loss < baseline_loss
    ]
    best_trial = min(improvements, key=lambda trial: (trial.cost, trial.log_loss), default=None)
    return [dataclasses.replace(trial, adopted=trial is best_trial) for trial in trials]


def tune(
    mail: Dataset,
    *,
    cost_ratio: float = DEFAULT_COST_RATIO,
    best_f1: bool = False,
    max_false_positives: float | None = None,
    by_time: bool = False,
    seed: int = 0,
    split: Split | None = None,
    analyse: bool = False,
    **options: Unpack[Options],
) -> Tuning:
    """Tune `half_life`, `alpha`, `pairs`, `presence` and `threshold`, starting from `options`.

    >>> texts = [f"{words} {n}" for n in range(100) for words in ("lunch at", "cheap pills")]
    >>> tuning = tune(Dataset.from_messages(texts, ["ham", "spam"] * 100))
    >>> tuning.test.figures.false_positives
    0
    >>> tuning.threshold.supported  # too few messages to choose a threshold
    False
    """
    goal = TuningGoal(cost_ratio, best_f1, max_false_positives)
    goal.validate()
    cost_ratio = goal.effective_cost_ratio
    runner, baseline = Runner(mail), Settings.from_options(**options)
    split = split or make_split(mail, by_time=by_time, seed=seed)
    indices = np.concatenate([split.training, split.validation])
    settings = baseline.replace_options(threshold=goal.get_initial_threshold(baseline.threshold))
    online_validator = _build_online_validator(runner, indices, settings)
    validator = _build_cross_validator(runner, indices, by_time=by_time, seed=seed)
    alternatives = _list_alternatives(settings)
    min_evidence = thresholds.compute_min_evidence(sum(map(len, alternatives.values())))
    trials: list[Candidate] = []
    adopted_options: dict[str, Any] = {}
    with Progress("Tuning", len(alternatives), unit="setting") as progress:
        for name in alternatives:
            sweep_validator = online_validator if name == "half_life" else validator
            trials += _sweep_setting(sweep_validator, settings, name, cost_ratio, min_evidence)
            adopted_options = {trial.name: trial.value for trial in trials if trial.adopted}
            settings = settings.replace_options(**adopted_options)
            # Data that needs another half-life drifts, so keep its order from here on.
            if settings.half_life != baseline.half_life:
                validator = online_validator
            progress.advance(1)
    positions = validator.distinct_positions
    scores = validator.score_messages(settings).scores[positions]
    choice = choose_threshold(scores, validator.is_spam[positions], goal, settings.threshold)
    settings = baseline.replace_options(**adopted_options | {"threshold": choice.threshold})

    @functools.cache
    def evaluate_settings(candidate: Settings) -> Evaluation:
        if validator is online_validator:
            run = runs.run_online(runner, candidate, split.test)
        else:
            run = runs.run_split(runner, candidate, split, by_time=by_time)
        analysis_split = split if analyse and candidate == settings else None
        result = build_evaluation(runner, candidate, run, seed, analysis_split)
        if result.analysis and TUNING_ADVICE in result.analysis.next_steps:
            result.analysis.next_steps.remove(TUNING_ADVICE)
        return result

    test, baseline_test, default_test = map(evaluate_settings, (settings, baseline, Settings()))
    return Tuning(settings, choice, trials, test, baseline_test, default_test, cost_ratio)
