"""Reduce the log-odds of a mail that is unlike the spam that the model has learned.

A model with a narrow ham sample scores other good mail as spam. But real spam comes by the routes
and from the programs of earlier spam. So familiarity is the fraction of a mail's tokens, other than
its words, that occur in spam. Words cannot lower it, since a sender can add any words. But words
that mostly occur in earlier spam raise it, so that a new relay does not hide spam.
"""

import math

from fastnb.kernels.abi.constants import (
    ATTACHMENT,
    BODY,
    FAMILIARITY_INDEX,
    FORM,
    HEADER,
    IN_SPAM,
    LINK,
    MARKUP,
    SEEN,
    SUBJECT,
    ZONE_MASK,
)
from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.lookup import deduplicate_keys
from fastnb.kernels.rules.calibration import compute_score_decay, is_undertrained
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import count_bits, make_mask
from fastnb.runtime.lang.int_vectors import append_lanes, fill_lanes, load_lanes, widen_lanes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.vectors import LANES

# Zone masks, with a bit for each zone.
ORIGIN_ZONES = sum(1 << zone for zone in (HEADER, MARKUP, LINK, ATTACHMENT, FORM))
WORD_ZONES = 1 << BODY | 1 << SUBJECT
_UNKNOWN_PSEUDOCOUNT = 8  # tokens added to every mail, so that a short header is less familiar
_NO_HEADER = -1.0
# The sum and the weight of learned spam's familiarity, in `model.score_history`.
_SUM_INDEX, _WEIGHT_INDEX = FAMILIARITY_INDEX, FAMILIARITY_INDEX + 1
_ROUNDING_TOLERANCE = 1e-9
# In spam messages. The mean familiarity must adapt quickly to a lasting change in mail routing.
_HALF_LIFE = 60.0


@inline
def _compute_decay(old_clock: int, new_clock: int) -> float:
    return compute_score_decay(old_clock, new_clock) * math.exp2(
        (old_clock - new_clock) / _HALF_LIFE
    )


@inline
def _has_header(keys: Ints) -> bool:
    for first in range(0, len(keys), LANES):
        if (load_lanes(keys, first) & ZONE_MASK == HEADER) & make_mask(len(keys) - first):
            return True
    return False


@inline
def _match_zones(keys: Ints, first: int, zone_mask: int) -> int:
    """Return a bit for each of eight keys from index `first`, set if its zone is in `zone_mask`."""
    in_zones = fill_lanes(zone_mask) >> (load_lanes(keys, first) & ZONE_MASK) & 1
    return (in_zones != 0) & make_mask(len(keys) - first)


@inline
def _count_unique_keys(scoring: ScoringBuffers, keys: Ints, zone_mask: int) -> int:
    """Count unique keys in `zone_mask`. A frozen lookup marked only the seen keys' repeats."""
    seen_count, unknown_count, unknown_keys = 0, 0, scoring.unknown_keys
    for first in range(0, len(keys), LANES):
        mask, evidence = _match_zones(keys, first, zone_mask), widen_lanes(scoring.evidence, first)
        seen_count += count_bits(mask & (evidence & SEEN != 0))
        unknown_count = append_lanes(
            unknown_keys, unknown_count, load_lanes(keys, first), mask & (evidence == 0)
        )
    return seen_count + len(deduplicate_keys(scoring, unknown_keys[:unknown_count], unknown_keys))


@kernel
def _compute_spam_overlap(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, zone_mask: int
) -> float:
    """Return the fraction of the keys in `zone_mask` that occur in spam, by `scoring.evidence`."""
    spam_count, key_count, tags, evidence = 0, 0, scoring.tags, scoring.evidence
    for index in range(scoring.match_count):
        spam_count += zone_mask >> (tags[index] & ZONE_MASK) & (
            evidence[index] & IN_SPAM == IN_SPAM
        )
    if len(model.frozen_table.entries):
        key_count = _count_unique_keys(scoring, keys, zone_mask)
    else:
        for first in range(0, len(keys), LANES):
            key_count += count_bits(_match_zones(keys, first, zone_mask))
    return spam_count / (key_count + _UNKNOWN_PSEUDOCOUNT)


@inline
def _compute_familiarity(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> float:
    return (
        _compute_spam_overlap(model, scoring, keys, ORIGIN_ZONES)
        if _has_header(keys)
        else _NO_HEADER
    )


@inline
def compute_penalty(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, log_odds: float
) -> float:
    """Return the penalty to subtract from the `log_odds` of the matched `keys`."""
    if log_odds <= 0 or model.score_history[_SUM_INDEX] <= 0 or is_undertrained(model):
        return 0.0
    familiarity, params = _compute_familiarity(model, scoring, keys), model.params
    ratio = familiarity * (model.score_history[_WEIGHT_INDEX] + 1) / model.score_history[_SUM_INDEX]
    retention = (ratio - params.low_familiarity) / (
        params.full_familiarity - params.low_familiarity
    )
    if familiarity == _NO_HEADER or retention >= 1:
        return 0.0
    word_overlap = max(
        _compute_spam_overlap(model, scoring, keys, WORD_ZONES) - params.low_word_overlap, 0.0
    )
    # With far more spam than ham, most words of any mail occur in spam.
    word_overlap *= min(model.ham.learned_count / model.spam.learned_count, 1.0)
    retention += word_overlap / (params.full_word_overlap - params.low_word_overlap)
    return log_odds * (1 - min(max(retention, params.min_retention), 1.0))


@inline
def _add_familiarity(model: ModelState, familiarity: float, weight: float) -> None:
    history = model.score_history
    if familiarity != _NO_HEADER:
        history[_WEIGHT_INDEX] = max(history[_WEIGHT_INDEX] + weight, 0.0)
        new_sum = min(history[_SUM_INDEX] + weight * familiarity, history[_WEIGHT_INDEX])
        history[_SUM_INDEX] = new_sum if new_sum > _ROUNDING_TOLERANCE else 0.0


@inline
def record_spam(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> None:
    """Decay the mean familiarity, and add that of a matched spam that is about to be learned."""
    history, factor = model.score_history, _compute_decay(model.spam.clock, model.spam.clock + 1)
    history[_SUM_INDEX] = history[_SUM_INDEX] * factor
    history[_WEIGHT_INDEX] = history[_WEIGHT_INDEX] * factor
    _add_familiarity(model, _compute_familiarity(model, scoring, keys), 1.0)


@inline
def unrecord_spam(model: ModelState, scoring: ScoringBuffers, keys: Ints, clock: int) -> None:
    """Remove a matched, unlearned spam. Its current familiarity approximates that at `clock`."""
    _add_familiarity(
        model, _compute_familiarity(model, scoring, keys), -_compute_decay(clock, model.spam.clock)
    )
