"""The "counts" rule: textbook naive Bayes, by presence or multinomial."""

import math

from fastnb.kernels.abi.constants import MIN_SEEN_COUNT, NO_BIN
from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.decay import decay_counts, get_class_totals, update_decay_scales
from fastnb.kernels.counts.lookup import match_counts
from fastnb.kernels.counts.update import add_message
from fastnb.kernels.rules.verdict import is_verdict_correct, record_correction
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.jit import inline, kernel


@kernel
def refresh_model(model: ModelState) -> None:
    """Recompute `log_prior`, and `log_ratio_offset`, which every seen token adds to the score."""
    update_decay_scales(model)
    ham, spam, alpha = model.ham, model.spam, model.alpha
    ham_total = ham.message_count * model.ham_decay_scale
    spam_total = spam.message_count * model.spam_decay_scale
    model.log_prior = math.log((spam_total + alpha) / (ham_total + alpha))
    if model.presence:
        model.log_ratio_offset = math.log((ham_total + 2 * alpha) / (spam_total + 2 * alpha))
        return
    # As in scikit-learn's MultinomialNB, the prior is not smoothed.
    if min(ham_total, spam_total) >= MIN_SEEN_COUNT:
        model.log_prior = math.log(spam_total / ham_total)
    smoothing = alpha * max(model.vocabulary_size, 1)
    model.log_ratio_offset = math.log(
        (ham.token_count * model.ham_decay_scale + smoothing)
        / (spam.token_count * model.spam_decay_scale + smoothing)
    )


@inline
def compute_contribution(model: ModelState, scoring: ScoringBuffers, index: int) -> float:
    """Return what matched token `index` adds to the score."""
    ham, spam = decay_counts(model, scoring.counts[index])
    if not MIN_SEEN_COUNT <= ham + spam < math.inf or min(ham, spam) < 0:
        return 0.0
    return math.log((spam + model.alpha) / (ham + model.alpha)) + model.log_ratio_offset


@kernel
def score_keys(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> float:
    """Return the log-odds of counted `keys`."""
    match_counts(model, scoring, keys)
    log_odds = model.log_prior
    for index in range(scoring.match_count):
        log_odds += compute_contribution(model, scoring, index)
    return log_odds


@kernel
def learn_keys(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, label: int, weight: float, is_bulk: bool
) -> tuple[float, int]:
    """Learn counted `keys` with exactly `weight`, and decay both classes."""
    if not is_bulk:
        record_correction(
            model, not is_verdict_correct(model, score_keys(model, scoring, keys), label)
        )
    model.ham.clock += 1
    model.spam.clock += 1
    totals = get_class_totals(model, label)
    totals.learned_count += 1
    add_message(model, scoring, keys, label, weight, totals.clock)
    refresh_model(model)
    return weight, NO_BIN
