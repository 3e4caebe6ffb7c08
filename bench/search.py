"""Search for the adaptive rule's constants with the real kernels, from their current values.

python -m bench.search ranking|verdicts [TRIES]

It prints the best values, to be copied into fastnb/kernels/abi/hyperparameters.py. The search
excludes `HELD_OUT_CORPORA`: validate the result on them with
`pytest bench -k "scenarios or online"`.
"""

import functools
import sys
from collections.abc import Callable

import cma
import numpy as np

from bench import scenarios
from bench.accuracy import drop_warm_up
from bench.scenarios import TRAINING_ORDERS, Trial, compute_online_scores, tokenise_corpus
from fastnb import Settings
from fastnb.evaluation.dataset import Scores
from fastnb.evaluation.metrics import compute_log_loss, compute_roca_percent
from fastnb.kernels.abi import constants as constants_module
from fastnb.kernels.abi.hyperparameters import ADAPTIVE_PARAMS
from fastnb.runtime.buffers import Struct
from tools.corpora import ALL_MAIL_CORPORA, SHORT_TEXT_CORPORA

HELD_OUT_CORPORA = ("enron3", "telegram_ru", "sms_tr")
TUNING_MAIL, TUNING_TEXTS = (
    [name for name in corpus_names if name not in HELD_OUT_CORPORA]
    for corpus_names in (ALL_MAIL_CORPORA, SHORT_TEXT_CORPORA)
)
# `gain`, `bias` and `coverage_power` are fixed: stored models hold raw scores on their scale.
RANKING_CONSTANTS = [
    "token_balance",
    "shrinkage",
    "pair_weight",
    "base_variance",
    "variance_per_token",
    "variance_per_square",
    "ham_margin",
    "spam_margin",
    "temperature",
    "HEADER",
    "SUBJECT",
    "MARKUP",
    "LINK",
    "FORM",
]
VERDICT_CONSTANTS = [
    "slope",
    "intercept",
    "slope_penalty",
    "intercept_penalty",
    "odds_scale",
    "min_odds",
    "max_odds",
    "imbalance_shift",
    "undertrained_prior",
    "scarcity_shrinkage",
    "scarcity_ham_count",
    "scarcity_odds",
    "low_familiarity",
    "full_familiarity",
    "min_retention",
    "low_word_overlap",
    "full_word_overlap",
]
_SEEDS, _MAX_TEST_COUNT = range(3), 500
_ZONE_WEIGHTS = ADAPTIVE_PARAMS.buffers["zone_weights"].view


def get_constant(name: str, constants: Struct = ADAPTIVE_PARAMS) -> float:
    """Return the constant `name`. An upper-case `name` selects a zone's weight."""
    return (
        _ZONE_WEIGHTS[getattr(constants_module, name)]
        if name.isupper()
        else getattr(constants, name)
    )


def set_constant(name: str, value: float, constants: Struct = ADAPTIVE_PARAMS) -> None:
    if name.isupper():
        _ZONE_WEIGHTS[getattr(constants_module, name)] = value
    else:
        setattr(constants, name, value)


def compute_ranking_loss() -> float:
    """Return the mean logarithm of online (1-ROCA)% over two orders. Mail has double weight."""
    losses = [
        np.log(
            compute_roca_percent(compute_online_scores(name, seed), tokenise_corpus(name).is_spam)
            + 0.01
        )
        for name in (*TUNING_MAIL, *TUNING_TEXTS)
        for seed in (None, 0)
    ]
    return float(
        np.average(losses, weights=np.repeat([2] * len(TUNING_MAIL) + [1] * len(TUNING_TEXTS), 2))
    )


def _compute_soft_spam_percent(scores: Scores) -> float:
    """Return the percentage classified as spam, with a soft threshold to keep the loss smooth."""
    return float(50 * (1 + np.tanh(3 * (scores - Settings().threshold))).mean())


def _compute_rates(trials: list[Trial]) -> tuple[float, float, float]:
    """Return the mean and worst false positive rate and the mean true positive rate, in percent."""
    fpr, tpr = np.array(
        [list(map(_compute_soft_spam_percent, trial.score_held_out())) for trial in trials]
    ).T
    return fpr.mean(), fpr.max(), tpr.mean()


@functools.cache
def _build_cases() -> list[tuple[list[Trial], float, float]]:
    """Return (trials, max_fpr, min_tpr) tuples. The bounds are the targets with a safety margin.

    `VERDICT_CONSTANTS` do not affect batch training, so the result is cached.
    """
    cases = []
    for name in TUNING_MAIL:
        other_names = [other_name for other_name in TUNING_MAIL if other_name != name]
        for trial in scenarios.build_cross_corpus_trials(name, other_names, 4 * _MAX_TEST_COUNT):
            cases.append(([trial], 1.2, 80 * (trial.name[:5] == name[:5])))
        ham_count, spam_count = (
            len(indices) * 7 // 10 for indices in tokenise_corpus(name).shuffle_indices(0)
        )
        sizes = {(count, 1000): (0.6, 0) for count in (10, 20, 30, 50)} | {(100, 1000): (1.5, 83)}
        splits = [
            (size, order, targets) for size, targets in sizes.items() for order in TRAINING_ORDERS
        ]
        splits += [((ham_count, spam_count), order, (0.7, 88)) for order in TRAINING_ORDERS]
        imbalanced_sizes = (ham_count, ham_count // 10), (spam_count // 10, spam_count)
        splits += [(size, TRAINING_ORDERS[0], (0.9, 86)) for size in imbalanced_sizes]
        splits.append(((30, 60), TRAINING_ORDERS[0], (1.0, 50)))
        for size, order, targets in splits:
            trials = [
                scenarios.build_split_trial(name, seed, *size, order, _MAX_TEST_COUNT)
                for seed in _SEEDS
            ]
            cases.append((trials, *targets))
    return cases


def _compute_online_loss(name: str) -> float:
    scores, is_spam = compute_online_scores(name), tokenise_corpus(name).is_spam
    ranking_loss = np.log(compute_roca_percent(scores, is_spam) + 0.02)
    scores, is_spam = drop_warm_up(scores, is_spam)
    fpr, fnr = (
        _compute_soft_spam_percent(scores[~is_spam]),
        100 - _compute_soft_spam_percent(scores[is_spam]),
    )
    cost = (10 * fpr * (~is_spam).sum() + fnr * is_spam.sum()) / 100
    fit_loss = 0.5 * np.log(compute_log_loss(scores, is_spam) + 0.01) + 3 * max(fpr - 0.6, 0)
    return float(
        fit_loss + (2 * np.log(cost + 50) + 3 * ranking_loss) * (1 if name in TUNING_MAIL else 0.15)
    )


def compute_verdict_loss() -> float:
    """Return the online cost and ranking loss, plus a penalty for each missed target."""
    missed_spam_cases = [
        (
            [scenarios.build_missed_spam_trial(name, seed, _MAX_TEST_COUNT) for seed in _SEEDS],
            0.6,
            40,
        )
        for name in TUNING_MAIL
        if name != "nvdimm"  # it has no false positives with any constants
    ]
    loss = sum(map(_compute_online_loss, (*TUNING_MAIL, *TUNING_TEXTS)))
    for trials, max_fpr, min_tpr in (*_build_cases(), *missed_spam_cases):
        fpr, worst_fpr, tpr = _compute_rates(trials)
        loss += 0.7 * max(fpr - max_fpr, 0) + 0.2 * max(worst_fpr - 2.5 * max_fpr, 0)
        loss += 0.07 * max(min_tpr - tpr, 0) - 0.001 * tpr
    return loss


def search_constants(
    constants: Struct,
    names: list[str],
    compute_loss: Callable[[], float],
    max_evaluations: int,
    l2_penalty: float,
    step_size: float,
) -> None:
    """Fit a factor for each constant. `l2_penalty` keeps factors with little effect near 1."""
    initial_values = np.array([get_constant(name, constants) for name in names])

    def evaluate_candidate(log_factors: Scores) -> float:
        for name, value in zip(names, initial_values * np.exp(log_factors), strict=True):
            set_constant(name, value, constants)
        return compute_loss() + l2_penalty * float(log_factors @ log_factors)

    initial_loss = evaluate_candidate(np.zeros(len(names)))
    strategy = cma.CMAEvolutionStrategy([0.0] * len(names), step_size, {"seed": 1, "verbose": -9})
    strategy.optimize(evaluate_candidate, maxfun=max_evaluations)
    print(
        f"loss {initial_loss:.4f} before, {evaluate_candidate(strategy.result.xfavorite):.4f} after"
    )
    print(*(f"{name}={get_constant(name, constants):.3g}," for name in names), sep="\n")


if __name__ == "__main__":
    stages = {
        "ranking": (RANKING_CONSTANTS, compute_ranking_loss),
        "verdicts": (VERDICT_CONSTANTS, compute_verdict_loss),
    }
    search_constants(
        ADAPTIVE_PARAMS, *stages[sys.argv[1]], int(sys.argv[2]) if sys.argv[2:] else 500, 0.05, 0.15
    )
