"""The "adaptive" rule: its score, and the weight with which it learns a message.

docs/rule.md gives the formulas, and tests/reference.py implements them in plain Python. The fitted
constants are in `abi.hyperparameters`.
"""

import math

from fastnb.kernels.abi.constants import (
    BODY,
    EVIDENCE_BITS,
    IN_SPAM,
    MIN_SEEN_COUNT,
    NO_BIN,
    PAIR_BIT,
    SEEN,
    SPAM,
    TAG_MASK,
    TRAIT,
    TRAIT_MASK,
    ZONE_MASK,
)
from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.decay import compute_increment, get_class_totals, update_decay_scales
from fastnb.kernels.counts.frozen import (
    choose_pilots,
    list_nonzero_slots,
    look_up_evidence,
    store_evidence,
)
from fastnb.kernels.counts.lookup import match_counts
from fastnb.kernels.counts.slots import count_slots, unpack_halves
from fastnb.kernels.counts.update import add_message
from fastnb.kernels.rules import familiarity
from fastnb.kernels.rules.calibration import (
    calibrate_score,
    fit_calibration,
    record_score,
    renew_score,
    unrecord_score,
)
from fastnb.kernels.rules.verdict import is_verdict_correct, record_correction
from fastnb.runtime.buffers import Bytes, Int32s, Ints
from fastnb.runtime.lang.bits import (
    approximate_log,
    find_lowest_bit,
    float32,
    shift_right,
    truncate_float,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte
from fastnb.runtime.lang.jit import inline, kernel

# Each class's size starts at about one short message, so that an empty class's is not zero.
_TOKEN_PSEUDOCOUNT, _MESSAGE_PSEUDOCOUNT = 65.0, 0.8
_MIN_COVERAGE = 0.05  # avoids division by zero for a message with no seen token

# Beyond this negative margin, the label is as likely to be wrong as the model, so the weight falls.
_OUTLIER_MARGIN, _MIN_OUTLIER_WEIGHT = 2.0, 0.15
_MIN_WEIGHT = 0.09  # smaller weights would fill the table with uninformative tokens
_MAX_EXPONENT = 50.0  # keeps `exp` finite
# The extra weight for a correction that has not improved its score doubles between these bounds.
_MIN_EXTRA_WEIGHT, _MAX_EXTRA_WEIGHT = 0.25, 4.0

# Evidence is summed as integers, so that the result is the same for any vector width. It is in
# fixed point, above its two flag bits.
_FLAG_BITS, _INTEGER_BITS = 2, 7
_FRACTION_BITS = EVIDENCE_BITS - _FLAG_BITS - _INTEGER_BITS
_FIXED_POINT_ONE = float(1 << _FRACTION_BITS)
_MAX_EVIDENCE = float(1 << _INTEGER_BITS - 1)
_SUM, _SQUARES, _SEEN_COUNT, _SUMS_PER_ZONE = range(4)


@kernel
def balance_classes(model: ModelState) -> None:
    """Set the factors that scale the larger class's counts down to the smaller class's size."""
    update_decay_scales(model)
    ham, spam = model.ham, model.spam
    ham_scale, spam_scale = model.ham_decay_scale, model.spam_decay_scale
    token_ratio = (spam.token_count * spam_scale + _TOKEN_PSEUDOCOUNT) / (
        ham.token_count * ham_scale + _TOKEN_PSEUDOCOUNT
    )
    message_ratio = spam.message_count * spam_scale + _MESSAGE_PSEUDOCOUNT
    message_ratio /= ham.message_count * ham_scale + _MESSAGE_PSEUDOCOUNT
    ratio = message_ratio * math.exp(
        model.params.token_balance * math.log(token_ratio / message_ratio)
    )
    model.ham_factor = ham_scale * min(ratio, 1.0)
    model.spam_factor = spam_scale * min(1 / ratio, 1.0)


@inline
def refresh_model(model: ModelState) -> None:
    """Recompute the class balance and the calibration."""
    balance_classes(model)
    fit_calibration(model)


@inline
def _compute_token_evidence(model: ModelState, scoring: ScoringBuffers) -> None:
    """Fill `scoring.evidence`. The loop has no branch and no call, so that LLVM vectorises it."""
    halves, tags, evidence = scoring.count_halves, scoring.tags, scoring.evidence
    ham_factor, spam_factor = float32(model.ham_factor), float32(model.spam_factor)
    ham_scale, spam_scale = float32(model.ham_decay_scale), float32(model.spam_decay_scale)
    alpha, shrinkage = float32(model.alpha), float32(model.params.shrinkage)
    pair_weight = float32(model.params.pair_weight)
    for index in range(scoring.match_count):
        stored_ham, stored_spam = unpack_halves(halves, index)
        ham, spam = stored_ham * ham_factor, stored_spam * spam_factor
        value = approximate_log(float32((spam + alpha) / (ham + alpha)))
        value *= abs(spam - ham) / (spam + ham + shrinkage)
        value *= pair_weight if tags[index] & PAIR_BIT else float32(1.0)
        # Comparisons are false for the NaN that a forged model could give.
        is_seen = stored_ham * ham_scale + stored_spam * spam_scale >= float32(MIN_SEEN_COUNT)
        is_seen &= abs(value) < float32(_MAX_EVIDENCE)
        fixed_point = truncate_float(
            float32(value * float32(_FIXED_POINT_ONE)) if is_seen else float32(0.0)
        )
        flags = IN_SPAM if stored_spam * spam_scale >= float32(MIN_SEEN_COUNT) else SEEN
        evidence[index] = (fixed_point << _FLAG_BITS) + flags * is_seen


@inline
def _find_run_end(tags: Bytes, position: int, zone: int) -> int:
    """Return the end of the run of words and pairs of `zone` that starts at `position`."""
    while position < len(tags):
        length = find_lowest_bit(
            ~(match_byte(tags, position, zone) | match_byte(tags, position, zone | PAIR_BIT))
        )
        position += length
        if length < BLOCK:
            break
    return min(position, len(tags))


@inline
def _sum_run(evidence: Int32s) -> tuple[int, int, int]:
    total = square_sum = seen_count = 0
    for index in range(len(evidence)):
        value = evidence[index] >> _FLAG_BITS
        total += value
        square_sum += shift_right(value * value, _FRACTION_BITS)
        seen_count += evidence[index] & SEEN
    return total, square_sum, seen_count


@kernel
def _sum_zones(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> float:
    """Return the raw score from `scoring.evidence`. Write each zone's factor to `zone_weights`."""
    tags, sums = scoring.tags[: scoring.match_count], scoring.zone_sums
    weights = scoring.zone_weights
    for index in range(len(sums)):
        sums[index] = 0
    traits_start = len(tags)
    while traits_start and keys[traits_start - 1] & TRAIT_MASK == TRAIT:  # scored as BODY
        traits_start -= 1
        tags[traits_start] = BODY
    start = 0
    while start < len(tags):
        zone = tags[start] & ZONE_MASK
        end = _find_run_end(tags, start, zone)
        run_sum, run_squares, seen_count = _sum_run(scoring.evidence[start:end])
        sums[zone * _SUMS_PER_ZONE + _SUM] += run_sum
        sums[zone * _SUMS_PER_ZONE + _SQUARES] += run_squares
        sums[zone * _SUMS_PER_ZONE + _SEEN_COUNT] += seen_count
        start = end

    # Tokens are far from independent, so each zone's sum is divided by its standard deviation, and
    # the total by a power of the coverage: the weighted number of zones that have seen tokens.
    weighted_sum, coverage, params = 0.0, _MIN_COVERAGE, model.params
    for zone in range(ZONE_MASK + 1):
        seen_count, weight = sums[zone * _SUMS_PER_ZONE + _SEEN_COUNT], params.zone_weights[zone]
        weights[zone] = 0.0
        if seen_count:
            square_sum = sums[zone * _SUMS_PER_ZONE + _SQUARES] / _FIXED_POINT_ONE
            variance = (
                params.base_variance
                + params.variance_per_token * seen_count
                + params.variance_per_square * square_sum
            )
            weights[zone] = weight / math.sqrt(variance)
            weighted_sum += weights[zone] * sums[zone * _SUMS_PER_ZONE + _SUM] / _FIXED_POINT_ONE
            coverage += weight * weight * seen_count / (seen_count + params.base_variance)
    scoring.gain = params.gain * math.exp(-params.coverage_power * math.log(coverage))
    scoring.raw_score = weighted_sum * scoring.gain + params.bias
    return scoring.raw_score


@kernel
def _compute_raw_score(model: ModelState, scoring: ScoringBuffers) -> float:
    """Return the raw score of the matched keys, and fill `scoring.evidence`."""
    _compute_token_evidence(model, scoring)
    return _sum_zones(model, scoring, scoring.keys)


@inline
def _compute_log_odds(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, raw_score: float
) -> float:
    log_odds = calibrate_score(model, raw_score)
    scoring.unfamiliarity_penalty = familiarity.compute_penalty(model, scoring, keys, log_odds)
    return log_odds - scoring.unfamiliarity_penalty


@kernel
def score_keys(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> float:
    """Return the log-odds of counted `keys`."""
    match_counts(model, scoring, keys)
    return _compute_log_odds(model, scoring, keys, _compute_raw_score(model, scoring))


@inline
def score_frozen(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> float:
    """Return the log-odds of `keys`, which may have repeats, by the frozen table."""
    look_up_evidence(model.frozen_table, scoring, keys)
    return _compute_log_odds(model, scoring, keys, _sum_zones(model, scoring, keys))


@kernel
def freeze_model(
    model: ModelState, scoring: ScoringBuffers, bucket_starts: Int32s, occupancy: Bytes
) -> int:
    """Store every token's evidence in the model's empty frozen table. Return whether all fitted."""
    slots, next_slot = model.table.slots, 0
    if not choose_pilots(model.frozen_table, scoring, slots, bucket_starts, occupancy):
        return False
    while next_slot < count_slots(slots):
        next_slot = list_nonzero_slots(slots, next_slot, scoring)
        for index in range(scoring.match_count):
            scoring.tags[index] = scoring.keys[index] & TAG_MASK
        _compute_token_evidence(model, scoring)
        store_evidence(model.frozen_table, scoring)
    return True


@inline
def compute_contribution(model: ModelState, scoring: ScoringBuffers, index: int) -> float:
    """Return what matched token `index` added to the last result of `score_keys`."""
    weight = scoring.zone_weights[scoring.tags[index] & ZONE_MASK] * scoring.gain * model.slope
    return float((scoring.evidence[index] >> _FLAG_BITS) / _FIXED_POINT_ONE * weight)


@kernel
def _compute_weight(model: ModelState, raw_score: float, label: int) -> float:
    """Return a message's learning weight, which is small if `raw_score` is correct by far."""
    params = model.params
    margin, target_margin = (
        (raw_score, params.spam_margin) if label == SPAM else (-raw_score, params.ham_margin)
    )
    weight = 1 / (1 + math.exp(min((margin - target_margin) / params.temperature, _MAX_EXPONENT)))
    if margin < -_OUTLIER_MARGIN:
        weight *= max(math.exp((margin + _OUTLIER_MARGIN) / 2), _MIN_OUTLIER_WEIGHT)
    return weight if weight >= _MIN_WEIGHT else 0.0


@inline
def compute_default_weight(model: ModelState, scoring: ScoringBuffers, label: int) -> float:
    """Return the learning weight of the message that was scored last."""
    has_other_class = (model.ham.learned_count if label == SPAM else model.spam.learned_count) > 0
    return _compute_weight(model, scoring.raw_score, label) if has_other_class else 1.0


@kernel
def _has_score_improved(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, label: int, old_score: float
) -> bool:
    """Return whether the score of `keys` has moved from `old_score` toward `label`."""
    new_score = score_keys(model, scoring, keys)
    return new_score > old_score if label == SPAM else new_score < old_score


@kernel
def _add_extra_weight(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, label: int, old_score: float
) -> float:
    """Add weight until a correction's score moves toward `label`. Return the added weight.

    The default weight can be too small if only the calibrated score was wrong, not the raw score.
    """
    extra_weight = 0.0
    refresh_model(model)
    while extra_weight < _MAX_EXTRA_WEIGHT and not _has_score_improved(
        model, scoring, keys, label, old_score
    ):
        step = max(extra_weight, _MIN_EXTRA_WEIGHT)
        add_message(model, scoring, keys, label, step, get_class_totals(model, label).clock)
        refresh_model(model)
        extra_weight += step
    return extra_weight


@kernel
def learn_keys(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    sample_weight: float,
    is_bulk: bool,
) -> tuple[float, int]:
    """Learn counted `keys` with `sample_weight`. Return the weight and the score bin.

    With `is_bulk`, the calibration is not refitted, and the caller must call `refresh_model`.
    """
    totals = get_class_totals(model, label)
    has_other_class = get_class_totals(model, SPAM - label).learned_count > 0
    match_counts(model, scoring, keys)
    raw_score = _compute_raw_score(model, scoring)
    old_score = 0.0 if is_bulk else _compute_log_odds(model, scoring, keys, raw_score)
    weight = sample_weight * compute_default_weight(model, scoring, label)
    score_bin = record_score(model, label, raw_score)
    if label == SPAM:
        familiarity.record_spam(model, scoring, keys)
    totals.clock += 1  # the other class does not decay
    totals.learned_count += 1
    add_message(model, scoring, keys, label, weight, totals.clock)
    if is_bulk:
        balance_classes(model)
        return weight, score_bin
    refresh_model(model)
    is_misclassified = (
        has_other_class and len(keys) > 0 and not is_verdict_correct(model, old_score, label)
    )
    record_correction(model, is_misclassified)
    if is_misclassified and not _has_score_improved(model, scoring, keys, label, old_score):
        # One score can dominate a calibration with little history, so exclude this one.
        unrecord_score(model, label, score_bin, totals.clock)
        return weight + _add_extra_weight(model, scoring, keys, label, old_score), NO_BIN
    return weight, score_bin


@kernel
def retrain_keys(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    label: int,
    entry: tuple[float, int, int],
) -> tuple[float, int, int]:
    """Train again on a learned message. Return its updated `entry`: weight, clock and score bin.

    Only a misclassified message gains weight, and none loses any, so that a repeated correction
    never undoes an earlier one.
    """
    weight, clock, score_bin = entry
    refresh_model(model)
    old_score, totals = score_keys(model, scoring, keys), get_class_totals(model, label)
    is_ready = min(model.ham.learned_count, model.spam.learned_count) >= max(model.min_messages, 1)
    if not is_ready or not len(keys) or is_verdict_correct(model, old_score, label):
        return entry
    step = max(_compute_weight(model, _compute_raw_score(model, scoring), label), _MIN_EXTRA_WEIGHT)
    add_message(model, scoring, keys, label, step, totals.clock)
    renew_score(model, label, score_bin, clock)
    decayed_weight = (
        weight
        * compute_increment(model, totals, clock)
        / compute_increment(model, totals, totals.clock)
    )
    return (
        decayed_weight + step + _add_extra_weight(model, scoring, keys, label, old_score),
        totals.clock,
        score_bin,
    )


@inline
def unlearn_familiarity(
    model: ModelState, scoring: ScoringBuffers, keys: Ints, label: int, clock: int
) -> None:
    """Remove a message from the mean familiarity of spam, after its counts were subtracted."""
    if label == SPAM:
        match_counts(model, scoring, keys)
        _compute_raw_score(model, scoring)
        familiarity.unrecord_spam(model, scoring, keys, clock)
