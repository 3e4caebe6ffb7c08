"""Convert log-odds to a verdict. Every front end and every evaluation uses this module."""

from fastnb.kernels.abi.constants import (
    HAM_VERDICT,
    RECENT_CORRECTIONS,
    SPAM,
    SPAM_VERDICT,
    UNSURE_VERDICT,
)
from fastnb.kernels.abi.model_state import ModelState
from fastnb.runtime.lang.bits import make_mask
from fastnb.runtime.lang.jit import inline


@inline
def _apply_thresholds(model: ModelState, log_odds: float) -> int:
    if log_odds > model.threshold:
        return SPAM_VERDICT
    return HAM_VERDICT if log_odds < model.ham_threshold else UNSURE_VERDICT


@inline
def compute_verdict(model: ModelState, log_odds: float, token_count: int) -> int:
    """Return the verdict: unsure with no tokens, or while a class has under `min_messages`."""
    min_learned_count = min(model.ham.learned_count, model.spam.learned_count)
    if not token_count or min_learned_count < model.min_messages:
        return UNSURE_VERDICT
    return _apply_thresholds(model, log_odds)


@inline
def is_verdict_correct(model: ModelState, log_odds: float, label: int) -> bool:
    """Return whether `log_odds` pass the threshold of `label`."""
    return _apply_thresholds(model, log_odds) == (SPAM_VERDICT if label == SPAM else HAM_VERDICT)


@inline
def record_correction(model: ModelState, is_misclassified: bool) -> None:
    """Record whether the model misclassified a correction, before it learned that message."""
    model.correction_count = min(model.correction_count + 1, RECENT_CORRECTIONS)
    mask = model.misclassified_mask << 1 | is_misclassified
    model.misclassified_mask = mask & make_mask(RECENT_CORRECTIONS)
