"""Apply an `UpdatePlan` to a model: the only path by which batches are learned and unlearned.

A plan is a sequence of steps. First each removal is unlearned, or retrained if an example repeats
it with the same label. Then each example is learned.
"""

from fastnb.kernels.abi.constants import (
    APPLIED,
    NEEDS_CAPACITY,
    NEEDS_SWEEP,
    NO_EXAMPLE,
    PAUSED,
    SCORE_ONLY,
)
from fastnb.kernels.abi.model_state import ExampleBatch, ModelState, ScoringBuffers, UpdatePlan
from fastnb.kernels.counts.decay import get_class_totals, may_need_sweep
from fastnb.kernels.rules.dispatch import (
    can_fit_keys,
    can_retrain,
    classify_keys,
    learn_keys,
    refresh_model,
    retrain_keys,
    unlearn_keys,
)
from fastnb.kernels.rules.overlay_training import learn_overlay_keys
from fastnb.runtime.buffers import Ints
from fastnb.runtime.lang.bits import prefetch_word
from fastnb.runtime.lang.jit import inline, kernel

# Return to Python after this much work, for Ctrl-C and the progress bar. Work is measured in keys,
# plus a fixed overhead for each message.
_WORK_BETWEEN_PAUSES, _WORK_PER_MESSAGE = 1 << 23, 100
# A larger update is not applied in place, since it would block scoring.
_MAX_IN_PLACE_WORK = 1 << 20
# Corrections arrive in small batches. A batch of more messages than this is bulk training.
_MAX_CORRECTIONS = 64
_MAX_PREFETCH_KEYS, _KEYS_PER_CACHE_LINE = 256, 8


@inline
def _get_example_keys(examples: ExampleBatch, index: int) -> Ints:
    return examples.keys[examples.offsets[index] : examples.offsets[index + 1]]


@inline
def _prefetch_keys(examples: ExampleBatch, step: int) -> None:
    """Prefetch the keys of `examples.order[step]`, since the CPU cannot predict that order."""
    if step < len(examples.order):
        keys = _get_example_keys(examples, examples.order[step])
        for offset in range(0, min(len(keys), _MAX_PREFETCH_KEYS), _KEYS_PER_CACHE_LINE):
            prefetch_word(keys, offset)


@inline
def _has_overlay(plan: UpdatePlan) -> bool:
    return len(plan.overlay_model.class_totals) > 0


@inline
def _apply_removal(
    model: ModelState, scoring: ScoringBuffers, plan: UpdatePlan, index: int
) -> None:
    """Unlearn removal `index`, or retrain on it in place of the example that repeats it."""
    removals, examples, example = plan.removals, plan.examples, plan.retrain_indices[index]
    keys, label = _get_example_keys(removals, index), removals.labels[index]
    totals, score_bin = get_class_totals(model, label), removals.score_bins[index]
    weight, clock = max(removals.weights[index], 0.0), min(removals.clocks[index], totals.clock)
    if example != NO_EXAMPLE and can_retrain(model) and not _has_overlay(plan):
        entry = retrain_keys(model, scoring, keys, label, (weight, clock, score_bin))
        examples.weights[example], examples.clocks[example], examples.score_bins[example] = entry
        examples.labels[example] = SCORE_ONLY
    else:
        totals.learned_count = max(totals.learned_count - 1, 0)
        unlearn_keys(model, scoring, keys, label, (weight, clock, score_bin))


@inline
def _learn_example(
    model: ModelState, scoring: ScoringBuffers, plan: UpdatePlan, index: int, is_bulk: bool
) -> None:
    examples = plan.examples
    keys, label = _get_example_keys(examples, index), examples.labels[index]
    if len(plan.scores):
        plan.verdicts[index] = classify_keys(model, scoring, keys)
        plan.scores[index] = scoring.score
    if label != SCORE_ONLY:
        sample_weight = plan.sample_weights[index] if len(plan.sample_weights) else 1.0
        if _has_overlay(plan):
            weight, score_bin = learn_overlay_keys(
                plan.overlay_model, model, scoring, keys, label, sample_weight, is_bulk
            )
        else:
            weight, score_bin = learn_keys(
                model, scoring, keys, plan.has_unique_keys != 0, label, sample_weight, is_bulk
            )
        examples.weights[index], examples.score_bins[index] = weight, score_bin
        examples.clocks[index] = get_class_totals(model, label).clock


@kernel
def apply_plan(model: ModelState, scoring: ScoringBuffers, plan: UpdatePlan) -> int:
    """Run the steps of `plan` until it is applied or Python must intervene. Return the status."""
    removal_count, example_count = len(plan.removals.order), len(plan.examples.order)
    is_bulk = example_count > _MAX_CORRECTIONS and not len(plan.scores)
    status, work = APPLIED, 0
    while plan.completed_steps < removal_count + example_count and status == APPLIED:
        is_example = plan.completed_steps >= removal_count
        if is_example:
            index = plan.examples.order[plan.completed_steps - removal_count]
        else:
            index = plan.removals.order[plan.completed_steps]
        key_count = len(_get_example_keys(plan.examples if is_example else plan.removals, index))
        if not can_fit_keys(model, key_count) or work > _WORK_BETWEEN_PAUSES:
            status = PAUSED if work > _WORK_BETWEEN_PAUSES else NEEDS_CAPACITY
            plan.needed_capacity = key_count
            break
        if is_example:
            _prefetch_keys(plan.examples, plan.completed_steps - removal_count + 1)
            _learn_example(model, scoring, plan, index, is_bulk)
        else:
            _apply_removal(model, scoring, plan, index)
            if plan.completed_steps == removal_count - 1:
                refresh_model(model)
        status = NEEDS_SWEEP if may_need_sweep(model, 0, 0) else APPLIED
        plan.completed_steps += 1
        work += key_count + _WORK_PER_MESSAGE
    if is_bulk:
        refresh_model(model)
    model.has_texts |= plan.has_texts
    plan.is_applied = status == APPLIED
    return status


@inline
def can_apply_in_place(model: ModelState, message_count: int, key_count: int) -> bool:
    """Return whether this much can be learned in one short call, with no resize or sweep."""
    if key_count + _WORK_PER_MESSAGE * message_count > _MAX_IN_PLACE_WORK:
        return False
    return can_fit_keys(model, key_count) and not may_need_sweep(model, message_count, key_count)


@inline
def _count_keys(examples: ExampleBatch) -> int:
    key_count = 0
    for step in range(len(examples.order)):
        key_count += len(_get_example_keys(examples, examples.order[step]))
    return key_count


@kernel
def try_apply_in_place(model: ModelState, scoring: ScoringBuffers, plan: UpdatePlan) -> int:
    """Apply all of `plan` or none, and return `is_applied`. Python cannot interrupt it."""
    message_count = len(plan.removals.order) + len(plan.examples.order)
    key_count = _count_keys(plan.removals) + _count_keys(plan.examples)
    if can_apply_in_place(model, message_count, key_count):
        apply_plan(model, scoring, plan)
    return plan.is_applied


@kernel
def _sort_by_key(keys: Ints, items: Ints, starts: Ints, out: Ints) -> None:
    """Sort `items` into `out` by `keys[item]`, stably. `starts` must have a zero for each key."""
    sizes = starts  # the first pass counts into the same buffer
    for index in range(len(items)):
        sizes[keys[items[index]]] += 1
    total = 0
    for key in range(len(starts)):
        starts[key], total = total, total + sizes[key]
    for index in range(len(items)):
        out[starts[keys[items[index]]]] = items[index]
        starts[keys[items[index]]] += 1


@kernel
def interleave_classes(examples: ExampleBatch, class_ends: Ints, scratch: Ints) -> int:
    """Spread each class evenly through `examples.order`, preserving the order within the class.

    `class_ends` must have a zero for each class, and `scratch` three zeros for each example.
    """
    order, labels, count = examples.order, examples.labels, len(examples.order)
    positions, grouped = scratch, scratch[len(labels) :][:count]
    starts = scratch[2 * len(labels) :][:count]
    _sort_by_key(labels, order, class_ends, grouped)
    for index in range(count):
        label = labels[grouped[index]]
        start = class_ends[label - 1] if label else 0
        # A message's relative position is (its index in its class + 1/2) / the size of the class.
        positions[grouped[index]] = (
            (2 * (index - start) + 1) * count // (2 * (class_ends[label] - start))
        )
    _sort_by_key(positions, grouped, starts, order)
    return 0
