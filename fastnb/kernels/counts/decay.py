"""Exponential decay in constant time, and eviction of the slots with the lowest decayed counts.

Stored counts never shrink. Instead each message adds slightly more than the previous one, 2 **
(clock / half_life - epoch), and a count is divided by that increment when it is read. A sweep
raises the epoch before the stored values grow large, and evicts slots by rank.
"""

# mypy: disable-error-code="empty-body"

import math

from fastnb.kernels.abi.constants import CLASSES_RULE, MAX_GROWTH, MIN_SEEN_COUNT, compute_growth
from fastnb.kernels.abi.model_state import ClassTotalsState, ModelState, RankSample
from fastnb.kernels.counts.slots import count_slots, get_counts, get_key, set_slot, unpack_counts
from fastnb.kernels.counts.table import mix_key
from fastnb.kernels.multiclass.postings import get_key_class
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import float32, float_to_bits, make_mask, shift_right
from fastnb.runtime.lang.jit import inline, instruction, kernel
from fastnb.runtime.lang.spans import emit_struct_pointer

_compute_growth = inline(compute_growth)
# A prediction over many messages must never give less growth than the individual steps will.
_ROUNDING_MARGIN = 1 + 1e-6
# An arbitrary constant, unlike the table's salt, so that equal models evict the same tokens.
_TIE_SALT = 0x1E3779B97F4A7C15
_TIE_BITS = 32
_DECAYED_RANK = -1


@instruction(
    lambda builder, span, index: emit_struct_pointer(builder, span, index, ClassTotalsState)
)
def _index_class_totals(class_totals: Ints, index: int) -> ClassTotalsState: ...


@inline
def get_class_totals(model: ModelState, label: int) -> ClassTotalsState:
    """Return the totals and the clock of class `label`."""
    return _index_class_totals(model.class_totals, label)


@inline
def compute_class_growth(model: ModelState, totals: ClassTotalsState) -> float:
    """Return the class's growth: a message now adds 2 ** growth to a stored count."""
    return _compute_growth(totals.clock, model.decay, totals.epoch)


@inline
def compute_increment(model: ModelState, totals: ClassTotalsState, clock: int) -> float:
    """Return what a message of weight 1 added at `clock`, in the current stored units."""
    return math.exp2(_compute_growth(clock, model.decay, totals.epoch))


@inline
def update_decay_scales(model: ModelState) -> None:
    """Set each class's multiplier from stored counts to decayed counts, and `model.growth`."""
    model.ham_decay_scale = 1 / compute_increment(model, model.ham, model.ham.clock)
    model.spam_decay_scale = 1 / compute_increment(model, model.spam, model.spam.clock)
    model.growth = max(
        compute_class_growth(model, model.ham), compute_class_growth(model, model.spam)
    )


@inline
def decay_counts(model: ModelState, counts: int) -> tuple[float, float]:
    """Return the decayed ham and spam counts of a slot."""
    ham, spam = unpack_counts(counts)
    return ham * model.ham_decay_scale, spam * model.spam_decay_scale


@inline
def _needs_rescaling(model: ModelState, message_count: int) -> bool:
    """Return whether stored counts could be too large after `message_count` more messages."""
    return model.growth + message_count * model.decay * _ROUNDING_MARGIN >= MAX_GROWTH


@kernel
def may_need_sweep(model: ModelState, message_count: int, key_count: int) -> int:
    """Return whether a sweep could be due after these additions, or is due now if both are 0."""
    vocabulary_size = model.vocabulary_size + key_count
    return _needs_rescaling(model, message_count + 1) or vocabulary_size > model.max_tokens


@inline
def _compute_rank(model: ModelState, key: int, counts: int) -> int:
    """Return the total count's float bits, which sort as it does, above a hash that breaks ties."""
    if model.rule == CLASSES_RULE:
        total = unpack_counts(counts)[0] * model.classes.decay_scales[get_key_class(key)]
    else:
        ham, spam = decay_counts(model, counts)
        total = ham + spam
    if not total >= MIN_SEEN_COUNT:
        return _DECAYED_RANK
    tie_breaker = shift_right(mix_key(key, _TIE_SALT), _TIE_BITS)
    return float_to_bits(float32(total)) << _TIE_BITS | tie_breaker


@kernel
def sample_ranks(model: ModelState, slots: Ints, sample: RankSample) -> int:
    """Add `slots` to `sample`."""
    for slot in range(count_slots(slots)):
        rank = _compute_rank(model, get_key(slots, slot), get_counts(slots, slot))
        if rank >= sample.min_rank:
            sample.token_count += 1
            is_sampled = (rank & make_mask(_TIE_BITS)) % sample.sample_interval == 0
            if is_sampled and sample.sample_count < len(sample.ranks):
                sample.ranks[sample.sample_count] = rank
                sample.sample_count += 1
    return 0


@kernel
def evict_slots(model: ModelState, slots: Ints, min_rank: int) -> int:
    """Free each slot whose rank is under `min_rank`. A fully decayed slot has _DECAYED_RANK."""
    for slot in range(count_slots(slots)):
        if _compute_rank(model, get_key(slots, slot), get_counts(slots, slot)) < min_rank:
            set_slot(slots, slot, 0, 0)
    return 0
