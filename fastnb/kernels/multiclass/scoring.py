"""Compute a score for each class from a message's keys.

Each token contributes to the score of every class in which it has a count.
"""

import math

from fastnb.kernels.abi.constants import MIN_SEEN_COUNT, PAIR_BIT, TRAIT, TRAIT_MASK
from fastnb.kernels.abi.model_state import (
    MAX_CLASSES,
    POSTINGS_PER_BATCH,
    TOKEN_MASK,
    TOKENS_PER_BATCH,
    ModelState,
    PendingPostings,
    ScoringBuffers,
)
from fastnb.kernels.counts.lookup import find_first_positions, match_keys
from fastnb.kernels.counts.slots import pack_counts, unpack_halves
from fastnb.kernels.multiclass.postings import (
    get_posting_class,
    get_posting_count,
    get_postings,
    prefetch_postings,
)
from fastnb.kernels.text.traits import TRAITS_AFTER_FIRST_WORDS
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import (
    approximate_log,
    compute_sqrt,
    float32,
    float_from_bits,
    float_to_bits,
)
from fastnb.runtime.lang.int_vectors import store_lanes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.vectors import LANES

_PREFETCH_DISTANCE = 16
_MAX_TOTAL = 1e15  # only a forged model has more, and its square would overflow a float32
_LABEL_BITS = MAX_CLASSES.bit_length()


@kernel
def select_weighted_tokens(model: ModelState, scoring: ScoringBuffers, keys: Ints) -> Ints:
    """Return the unique tokens of `keys`, and set each one's weight to 1 + ln(occurrences).

    Of a text's traits, only those of its opening words are kept. The others occur in most classes,
    so they would double the work for a short text, and they say little about its topic.
    """
    if len(keys) > TRAITS_AFTER_FIRST_WORDS and keys[len(keys) - 1] & TRAIT_MASK == TRAIT:
        keys = keys[: len(keys) - TRAITS_AFTER_FIRST_WORDS]
    find_first_positions(scoring, keys)
    positions, tokens, count = scoring.first_positions, scoring.unique_keys, 0
    occurrences, weights = scoring.occurrence_counts, scoring.token_weights
    for index in range(len(keys)):
        occurrences[index] = 0
        occurrences[positions[index]] += 1
    for index in range(len(keys)):
        token = keys[index] & TOKEN_MASK
        tokens[count], occurrences[count] = token, occurrences[index]
        count += (positions[index] == index) & (token != 0)
    for index in range(count):
        log_count = approximate_log(float32(occurrences[index]))
        weights[index] = float_to_bits(float32(float32(1.0) + log_count))
    return tokens[:count]


@inline
def get_token_weight(scoring: ScoringBuffers, index: int) -> float:
    """Return the weight of token `index` in the last result of `select_weighted_tokens`."""
    return float_from_bits(scoring.token_weights[index])


@inline
def get_class_factor(model: ModelState, label: int) -> float32:
    """Return the factor that balances the stored counts of class `label`."""
    return float_from_bits(model.classes.factors[label])


@inline
def queue_postings(
    model: ModelState, scoring: ScoringBuffers, index: int, batch_index: int, start: int
) -> int:
    """Queue match `index` at `batch_index`, and its postings at `start`. Return their end."""
    pending, factors, params = scoring.pending_postings, model.classes.factors, model.classes.params
    postings, key = get_postings(model.table, scoring.posting_words[index:]), scoring.keys[index]
    labels, counts = pending.labels[start:], pending.counts[start:]
    count_sum = square_sum = max_count = float32(0.0)
    for position in range(len(postings)):
        label = get_posting_class(postings[position])
        count = float32(get_posting_count(postings[position]) * float_from_bits(factors[label]))
        labels[position], counts[position] = label, float_to_bits(count)
        count_sum += count
        square_sum += count * count
        max_count = count if count > max_count else max_count
    weight = get_token_weight(scoring, scoring.token_indices[index])
    pair_weight, opening_weight = params.pair_weight, params.opening_weight
    weight *= (
        pair_weight if key & PAIR_BIT else opening_weight if key & TRAIT_MASK == TRAIT else 1.0
    )
    pending.count_sums[batch_index] = float_to_bits(count_sum)
    pending.square_sums[batch_index] = float_to_bits(square_sum)
    pending.max_counts[batch_index] = float_to_bits(max_count)
    pending.weights[batch_index] = float_to_bits(float32(weight))
    pending.posting_ends[batch_index] = start + len(postings)
    return start + len(postings)


@inline
def compute_score_contribution(count: float32, unit: float32, gain: float32) -> float32:
    """Return what a token adds to the score of a class in which its balanced count is `count`."""
    return float32(gain * approximate_log(float32(float32(1.0) + count * unit)))


@kernel
def compute_token_terms(model: ModelState, pending: PendingPostings, token_count: int) -> None:
    """Fill `units`, `gains` and `max_contribution_squares`, in a loop that LLVM vectorises."""
    classes, params, zero = model.classes, model.classes.params, float32(0.0)
    scale, uniform_share = float32(classes.scale), float32(classes.uniform_share)
    shrinkage = float32(params.shrinkage)
    concentration_scale = float32(classes.concentration_scale)
    min_concentration = float32(params.min_concentration)
    smoothing = float32(params.smoothing)
    smoothing_rate = float32(params.relative_smoothing * uniform_share)
    count_sums, square_sums = pending.count_sums, pending.square_sums
    max_counts, weights = pending.max_counts, pending.weights
    units, gains, max_squares = pending.units, pending.gains, pending.max_contribution_squares
    for index in range(token_count):
        total = float_from_bits(count_sums[index])
        scaled_total = total * scale
        is_seen = (scaled_total >= float32(MIN_SEEN_COUNT)) & (scaled_total < float32(_MAX_TOTAL))
        # From 0 for a token that is uniform across classes, to 1 for a token in a single class.
        concentration = (
            float_from_bits(square_sums[index]) / (total * total) - uniform_share
        ) * concentration_scale
        gain = compute_sqrt((concentration if concentration > zero else zero) + min_concentration)
        gain *= scaled_total / (scaled_total + shrinkage) * float_from_bits(weights[index])
        unit = scale / (smoothing + smoothing_rate * scaled_total)
        max_contribution = compute_score_contribution(
            float_from_bits(max_counts[index]), unit, gain
        )
        units[index] = float_to_bits(unit if is_seen else zero)
        gains[index] = float_to_bits(gain if is_seen else zero)
        max_squares[index] = float_to_bits(max_contribution * max_contribution if is_seen else zero)


@kernel
def _flush_postings(
    model: ModelState, scoring: ScoringBuffers, token_count: int, square_sum: float
) -> float:
    """Add the queued contributions to `class_scores`.

    Return `square_sum` plus the square of each token's maximum contribution.
    """
    pending, scores, start = scoring.pending_postings, scoring.class_scores, 0
    compute_token_terms(model, pending, token_count)
    for token in range(token_count):
        terms = pack_counts(
            float_from_bits(pending.units[token]), float_from_bits(pending.gains[token])
        )
        for position in range(start, pending.posting_ends[token], 2 * LANES):
            store_lanes(pending.terms, position, terms)
            store_lanes(pending.terms, position + LANES, terms)
        start = pending.posting_ends[token]
        square_sum += float_from_bits(pending.max_contribution_squares[token])
    labels, counts, halves = pending.labels, pending.counts, pending.term_halves
    contributions, posting_count = pending.contributions, start
    for index in range(posting_count):  # LLVM vectorises this loop
        unit, gain = unpack_halves(halves, index)
        contributions[index] = float_to_bits(
            compute_score_contribution(float_from_bits(counts[index]), unit, gain)
        )
    for index in range(posting_count):
        scores[labels[index]] += float_from_bits(contributions[index])
    return square_sum


@inline
def _match_tokens(model: ModelState, scoring: ScoringBuffers, tokens: Ints) -> None:
    """Run `match_keys`, and write each match's index in `tokens` to `scoring.token_indices`."""
    match_keys(model.table, scoring, tokens)
    match_index = 0
    for index in range(len(tokens)):
        scoring.token_indices[match_index] = index
        match_index += (scoring.keys[match_index] == tokens[index]) & (
            match_index < scoring.match_count
        )


@kernel
def score_classes(model: ModelState, scoring: ScoringBuffers, tokens: Ints) -> bool:
    """Fill `scoring.class_scores`, and return whether any token contributed."""
    scores, words, table = scoring.class_scores, scoring.posting_words, model.table
    for label in range(model.classes.class_count):
        scores[label] = 0.0
    _match_tokens(model, scoring, tokens)
    for index in range(min(_PREFETCH_DISTANCE, scoring.match_count)):
        prefetch_postings(table, words[index])
    square_sum, token_count, posting_count = 0.0, 0, 0
    for index in range(scoring.match_count):
        prefetch_postings(table, words[index + _PREFETCH_DISTANCE])
        posting_count = queue_postings(model, scoring, index, token_count, posting_count)
        token_count += 1
        if (
            posting_count >= POSTINGS_PER_BATCH
            or token_count == TOKENS_PER_BATCH
            or index == scoring.match_count - 1
        ):
            square_sum = _flush_postings(model, scoring, token_count, square_sum)
            token_count = posting_count = 0
    # Tokens are far from independent, so the sums are divided by their standard deviation.
    scale = 1 / math.sqrt(model.classes.params.base_variance + square_sum)
    scoring.class_score_scale = scale
    for label in range(model.classes.class_count):
        scores[label] = float32(scores[label] * scale)  # as `find_best_class` compares them
    return square_sum > 0


@kernel
def find_best_class(model: ModelState, scoring: ScoringBuffers, excluded_label: int) -> int:
    """Return the non-empty class with the highest score, except `excluded_label`, or -1 if none."""
    scores, factors, max_rank = scoring.class_scores, model.classes.factors, -1
    # A positive float's bits sort as its value does. With the label below them, one `max` suffices.
    for label in range(model.classes.class_count):
        rank = float_to_bits(float32(scores[label])) << _LABEL_BITS | MAX_CLASSES - label
        max_rank = max(max_rank, rank if (factors[label] != 0) & (label != excluded_label) else -1)
    return MAX_CLASSES - (max_rank & MAX_CLASSES) if max_rank >= 0 else -1
