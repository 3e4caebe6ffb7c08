"""Let one user's corrections decide the verdict of similar mail, without affecting other mail.

Counts that are large enough to override a base model also shift much unrelated mail. So the counts
stay small, and the score of a mail that resembles the user's trained mail is moved toward that
mail's label. Similarity is the fraction of the mail's rare tokens that the user trained on, in
excess of the fraction expected by chance.

Mail can be similar by content or by origin. The second also requires the same From field, because
all of one user's mail shares the fields that name the user and the last relays.
"""

import math

from fastnb.kernels.abi.constants import (
    HAM,
    HEADER,
    MIN_SEEN_COUNT,
    PAIR_BIT,
    SPAM,
    TAG_MASK,
    ZONE_MASK,
)
from fastnb.kernels.abi.model_state import ModelState, ScoringBuffers
from fastnb.kernels.counts.overlay import decay_user_counts, look_up_user_counts, recover_base_count
from fastnb.kernels.rules.calibration import compute_ramp
from fastnb.kernels.rules.familiarity import ORIGIN_ZONES, WORD_ZONES
from fastnb.kernels.text.hashing import precompute_hash
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.jit import inline, kernel

_TARGET_LOG_ODDS = 7.0  # the magnitude of the log-odds of a fully similar mail
# The adjustment starts at these similarities, and is complete _RAMP_WIDTH above them. The threshold
# for spam is higher, because a false positive costs more.
_MIN_HAM_SIMILARITY, _MIN_SPAM_SIMILARITY, _RAMP_WIDTH = 0.35, 0.42, 0.1
# With the same From field, the origin need only show that the field is not forged.
_MIN_ORIGIN_SIMILARITY = 0.3
_UNSEEN_PSEUDOCOUNT = 0.3  # the count of a token that is not in the base model
# A token's weight is (1 - its rate) ** power. A small model has no rare token, so its power is low.
_MAX_POWER, _MESSAGES_PER_POWER = 12.0, 25.0
# Tokens added to every mail, so that a few matches, such as a name in a greeting, are not enough.
_TOKEN_PSEUDOCOUNT, _PSEUDOCOUNT_PER_POWER = 1.0, 0.33
_FROM_KEY = precompute_hash(b"from") & ~TAG_MASK | HEADER  # the key of the field's name
_MIN_ADDRESS_WORDS = 3
# Fractions of the From field's keys that the user trained on.
_MIN_SENDER_OVERLAP, _FULL_SENDER_OVERLAP = 0.7, 0.9
# Tag masks. _WORD_TAGS excludes pairs, which are nearly all new even if the words are familiar.
_ORIGIN_TAGS, _WORD_TAGS = ORIGIN_ZONES | ORIGIN_ZONES << ZONE_MASK + 1, WORD_ZONES


@inline
def _compute_power(base_total: float) -> float:
    return min(base_total / _MESSAGES_PER_POWER, _MAX_POWER)


@inline
def _compute_token_weight(
    count: float, base_total: float, user_total: float
) -> tuple[float, float]:
    """Return a token's weight, and the probability that none of `user_total` messages has it.

    The token is in `count` of the base model's `base_total` messages.
    """
    log_absence = math.log(
        max(1 - (count + _UNSEEN_PSEUDOCOUNT) / (base_total + _UNSEEN_PSEUDOCOUNT), MIN_SEEN_COUNT)
    )
    return math.exp(log_absence * _compute_power(base_total)), math.exp(log_absence * user_total)


@kernel
def _compute_similarity(
    combined: ModelState, scoring: ScoringBuffers, keys: Ints, tag_mask: int, label: int
) -> float:
    """Return the similarity of the matched `keys` in `tag_mask` to the user's mail with `label`."""
    overlay = combined.overlay
    base_ham = overlay.ham.base_totals.message_count * combined.ham_decay_scale
    base_spam = overlay.spam.base_totals.message_count * combined.spam_decay_scale
    user_total = combined.ham.message_count * combined.ham_decay_scale - base_ham
    if label == SPAM:
        user_total = combined.spam.message_count * combined.spam_decay_scale - base_spam
    unseen_count, untrained_sum, expected_sum = 0, 0.0, 0.0
    for index in range(len(keys)):
        unseen_count += tag_mask >> (keys[index] & TAG_MASK) & 1
    for index in range(scoring.match_count):
        if tag_mask >> (scoring.keys[index] & TAG_MASK) & 1:
            unseen_count -= 1
            key, user_counts = scoring.keys[index], scoring.user_counts[index]
            ham, spam = decay_user_counts(combined, user_counts)
            count = recover_base_count(combined, key, scoring.counts[index], user_counts)
            weight, probability = _compute_token_weight(count, base_ham + base_spam, user_total)
            untrained_sum += weight * (1 - (spam if label == SPAM else ham) / max(ham + spam, 1.0))
            expected_sum += weight * probability
    weight, probability = _compute_token_weight(0.0, base_ham + base_spam, user_total)
    untrained_sum += unseen_count * weight
    expected_sum += unseen_count * weight * probability
    pseudocount = _TOKEN_PSEUDOCOUNT + _PSEUDOCOUNT_PER_POWER * _compute_power(base_ham + base_spam)
    return (expected_sum - untrained_sum) / (expected_sum + pseudocount)


@inline
def _find_sender_keys(keys: Ints) -> Ints:
    """Return the From field's keys after its name and shape: words and pairs, ending in a pair."""
    start = 0
    while start < len(keys) and keys[start] != _FROM_KEY:
        start += 1
    start = min(start + 2, len(keys))
    end = min(start + _MIN_ADDRESS_WORDS, len(keys))
    while end + 1 < len(keys) and keys[end + 1] & TAG_MASK == HEADER | PAIR_BIT:
        end += 2
    return keys[start:end]


@kernel
def _compute_sender_similarity(combined: ModelState, sender_keys: Ints, label: int) -> float:
    """Return 0 to 1: how closely `sender_keys` match the user's mail with `label`."""
    overlap = 0.0
    for index in range(len(sender_keys)):
        ham, spam = decay_user_counts(combined, look_up_user_counts(combined, sender_keys[index]))
        overlap += min(spam if label == SPAM else ham, 1.0)
    return compute_ramp(
        overlap / max(len(sender_keys), 1), _MIN_SENDER_OVERLAP, _FULL_SENDER_OVERLAP
    )


@kernel
def _compute_adjustment_weight(
    combined: ModelState, scoring: ScoringBuffers, keys: Ints, sender_keys: Ints, label: int
) -> float:
    start = _MIN_SPAM_SIMILARITY if label == SPAM else _MIN_HAM_SIMILARITY
    weight = compute_ramp(
        _compute_similarity(combined, scoring, keys, _WORD_TAGS, label), start, start + _RAMP_WIDTH
    )
    sender_similarity = _compute_sender_similarity(combined, sender_keys, label)
    if sender_similarity > weight:
        origin_similarity = _compute_similarity(combined, scoring, keys, _ORIGIN_TAGS, label)
        end = _MIN_ORIGIN_SIMILARITY + _RAMP_WIDTH
        origin_weight = compute_ramp(origin_similarity, _MIN_ORIGIN_SIMILARITY, end)
        weight = max(weight, sender_similarity * origin_weight)
    return weight


@kernel
def compute_similarity_adjustment(
    combined: ModelState, scoring: ScoringBuffers, all_keys: Ints, keys: Ints
) -> float:
    """Return the adjustment to `scoring.score` for the counted `keys`, which were matched last."""
    overlay, sender_keys, score = combined.overlay, _find_sender_keys(all_keys), scoring.score
    if (
        score < _TARGET_LOG_ODDS
        and combined.spam.message_count - overlay.spam.base_totals.message_count > MIN_SEEN_COUNT
    ):
        score += (_TARGET_LOG_ODDS - score) * _compute_adjustment_weight(
            combined, scoring, keys, sender_keys, SPAM
        )
    if (
        score > -_TARGET_LOG_ODDS
        and combined.ham.message_count - overlay.ham.base_totals.message_count > MIN_SEEN_COUNT
    ):
        score -= (_TARGET_LOG_ODDS + score) * _compute_adjustment_weight(
            combined, scoring, keys, sender_keys, HAM
        )
    return score - scoring.score
