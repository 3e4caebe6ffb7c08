"""Read one user's counts on top of a base model's, as if the two models had been merged.

`combined` is a copy of the base model's struct, whose `overlay` refers to the user's table. The two
models' counts are added during lookup, so neither model changes and nothing is precomputed.

All of a user's mail has the header tokens that name the user and the last relays. If the user
trains only on spam, those tokens would classify all of their mail as spam. So for a header token
that is frequent in the user's trained mail, each of the user's classes is scaled to the size of the
smaller one.
"""

from fastnb.kernels.abi.constants import HEADER, ZONE_MASK
from fastnb.kernels.abi.model_state import ClassTotalsState, ModelState, OverlayScales
from fastnb.kernels.counts.slots import get_counts, pack_counts, unpack_counts
from fastnb.kernels.counts.table import NO_SLOT, find_slot
from fastnb.runtime.lang.bits import float32
from fastnb.runtime.lang.jit import inline, kernel

# Between these fractions of a user's messages, a header token is increasingly treated as
# identifying the user rather than a sender.
_OCCASIONAL_RATE, _FREQUENT_RATE = 0.1, 0.3


@inline
def save_base_totals(combined: ModelState) -> None:
    """Save the base model's totals, so that `add_user_totals` can be called repeatedly."""
    overlay = combined.overlay
    for scales, totals in ((overlay.ham, combined.ham), (overlay.spam, combined.spam)):
        base_totals = scales.base_totals
        base_totals.learned_count = totals.learned_count
        base_totals.message_count = totals.message_count
        base_totals.token_count = totals.token_count


@inline
def _add_class_totals(
    totals: ClassTotalsState,
    scales: OverlayScales,
    user: ClassTotalsState,
    scale: float,
    header_weight: float,
) -> None:
    base, scales.user_scale = scales.base_totals, scale
    scales.per_user_message = 1 / user.message_count if user.message_count > 0 else 0.0
    totals.learned_count = base.learned_count + user.learned_count
    totals.message_count = base.message_count + user.message_count * scale
    totals.token_count = base.token_count + user.token_count * scale
    # Compensate for `header_weight`, which would otherwise make such a token seem rarer.
    header_total = base.message_count + user.message_count * scale * header_weight
    scales.base_header_scale = totals.message_count / header_total if header_total > 0 else 1.0
    scales.user_header_scale = scales.base_header_scale * scale * header_weight


@kernel
def add_user_totals(combined: ModelState, user_model: ModelState) -> None:
    """Point `combined` at the table of `user_model`, and give it the sum of both models' totals."""
    overlay = combined.overlay
    table = overlay.table
    table.fingerprints, table.slots = user_model.table.fingerprints, user_model.table.slots
    table.key_count, table.salt = user_model.table.key_count, user_model.table.salt
    ham_total = user_model.ham.message_count * user_model.ham_decay_scale
    spam_total = user_model.spam.message_count * user_model.spam_decay_scale
    is_calibrated = overlay.has_calibration
    ham_weight = spam_total / ham_total if is_calibrated and spam_total < ham_total else 1.0
    spam_weight = ham_total / spam_total if is_calibrated and ham_total < spam_total else 1.0
    ham_scale = user_model.ham_decay_scale / combined.ham_decay_scale
    spam_scale = user_model.spam_decay_scale / combined.spam_decay_scale
    _add_class_totals(combined.ham, overlay.ham, user_model.ham, ham_scale, ham_weight)
    _add_class_totals(combined.spam, overlay.spam, user_model.spam, spam_scale, spam_weight)


@inline
def look_up_user_counts(combined: ModelState, key: int) -> int:
    """Return the counts of `key` in the user's model, or 0."""
    slot = find_slot(combined.overlay.table, key)
    return 0 if slot == NO_SLOT else get_counts(combined.overlay.table.slots, slot)


@inline
def _compute_scales(scales: OverlayScales, key: int, user_count: float32) -> tuple[float, float]:
    """Return the multipliers of the base model's count and of `user_count`."""
    rate = user_count * scales.per_user_message
    ramp = (rate - _OCCASIONAL_RATE) / (_FREQUENT_RATE - _OCCASIONAL_RATE)
    ramp = min(max(ramp, 0.0), 1.0) * (key & ZONE_MASK == HEADER)
    user_scale = scales.user_scale + ramp * (scales.user_header_scale - scales.user_scale)
    return 1 + ramp * (scales.base_header_scale - 1), user_scale


@inline
def combine_counts(combined: ModelState, key: int, base_counts: int, user_counts: int) -> int:
    """Return the sum of a key's counts in both models, in the base model's stored units."""
    (ham, spam), (user_ham, user_spam) = unpack_counts(base_counts), unpack_counts(user_counts)
    ham_scale, user_ham_scale = _compute_scales(combined.overlay.ham, key, user_ham)
    spam_scale, user_spam_scale = _compute_scales(combined.overlay.spam, key, user_spam)
    return pack_counts(
        float32(ham * ham_scale + user_ham * user_ham_scale),
        float32(spam * spam_scale + user_spam * user_spam_scale),
    )


@inline
def recover_base_count(combined: ModelState, key: int, counts: int, user_counts: int) -> float:
    """Undo `combine_counts`, and return the key's total decayed count in the base model."""
    (ham, spam), (user_ham, user_spam) = unpack_counts(counts), unpack_counts(user_counts)
    ham_scale, user_ham_scale = _compute_scales(combined.overlay.ham, key, user_ham)
    spam_scale, user_spam_scale = _compute_scales(combined.overlay.spam, key, user_spam)
    base_ham = (ham - user_ham * user_ham_scale) / ham_scale
    base_spam = (spam - user_spam * user_spam_scale) / spam_scale
    return max(base_ham * combined.ham_decay_scale + base_spam * combined.spam_decay_scale, 0.0)


@inline
def decay_user_counts(combined: ModelState, user_counts: int) -> tuple[float, float]:
    """Return the decayed ham and spam values of `user_counts`."""
    overlay, (ham, spam) = combined.overlay, unpack_counts(user_counts)
    ham_scale = overlay.ham.user_scale * combined.ham_decay_scale
    return ham * ham_scale, spam * overlay.spam.user_scale * combined.spam_decay_scale
