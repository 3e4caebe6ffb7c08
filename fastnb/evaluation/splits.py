"""Partition a dataset's message indices into training, validation and test sets.

Duplicates always stay in one set.
"""

from typing import NamedTuple

import numpy as np

from fastnb.evaluation.dataset import BaseDataset, Indices

type Holdout = tuple[Indices, Indices]  # the training set and the test set

_SPLIT_FRACTIONS = (0.6, 0.2, 0.2)  # the conventional sizes of training, validation and test sets


class Split(NamedTuple):
    """Three disjoint sets of message indices in a dataset."""

    training: Indices
    validation: Indices
    test: Indices


def _partition_in_order(
    dataset: BaseDataset, indices: Indices, fractions: tuple[float, ...]
) -> list[Indices]:
    """Divide `indices` into consecutive parts. A duplicate joins its first occurrence's part."""
    _, first_positions, groups = np.unique(
        dataset.duplicate_groups[indices], return_index=True, return_inverse=True
    )
    group_count = len(first_positions)
    part_indices = np.zeros(len(indices), np.int64)
    part_indices[np.sort(first_positions)] = np.searchsorted(
        np.cumsum(fractions) * group_count, np.arange(group_count) + 0.5
    )
    return [indices[part_indices[first_positions[groups]] == i] for i in range(len(fractions))]


def _partition_stratified(
    dataset: BaseDataset, indices: Indices, fractions: tuple[float, ...], seed: int
) -> list[Indices]:
    """Shuffle `indices`, and divide each class by `fractions`."""
    order = np.random.default_rng(seed).permutation(indices)
    codes = dataset.codes[dataset.duplicate_groups[order]]
    parts_by_class = (
        _partition_in_order(dataset, order[codes == code], fractions) for code in np.unique(codes)
    )
    return [
        order[np.isin(order, np.concatenate(parts))] for parts in zip(*parts_by_class, strict=True)
    ]


def make_split(dataset: BaseDataset, *, by_time: bool, seed: int) -> Split:
    """Split `dataset` in order of arrival if `by_time`, or else at random, stratified by class.

    Unless `dataset.supports_analysis`, the validation set is merged into the training set.
    """
    if by_time:
        parts = _partition_in_order(dataset, dataset.arrival_order, _SPLIT_FRACTIONS)
    else:
        parts = _partition_stratified(dataset, dataset.usable_indices, _SPLIT_FRACTIONS, seed)
    for name, part in zip(Split._fields, parts, strict=True):
        description = f"the {name} set{' by time' * by_time}, with duplicates kept together,"
        dataset.require_class_sizes(part, 1, description)
    if dataset.supports_analysis:
        return Split(*parts)
    return Split(np.concatenate(parts[:2]), np.empty(0, np.int64), parts[2])


def make_folds(dataset: BaseDataset, indices: Indices, fold_count: int, seed: int) -> list[Holdout]:
    """Divide `indices` into stratified random folds, and pair each with all the others."""
    dataset.require_class_sizes(indices, fold_count, f"the mail for {fold_count} folds")
    if fold_count < 2:
        raise ValueError(f"the fold count must be at least 2, got {fold_count}")
    if fold_count > len(indices):
        raise ValueError(f"{len(indices)} messages are too few for {fold_count} folds")
    parts = _partition_stratified(dataset, indices, (1 / fold_count,) * fold_count, seed)
    return [(np.concatenate(parts[:i] + parts[i + 1 :]), test) for i, test in enumerate(parts)]


def make_time_folds(dataset: BaseDataset, indices: Indices, fold_count: int) -> list[Holdout]:
    """Divide the newer half of `indices` into folds, and pair each with all older messages."""
    fractions = (0.5, *(0.5 / fold_count,) * fold_count)
    parts = _partition_in_order(dataset, dataset.sort_by_arrival(indices), fractions)
    return [(np.concatenate(parts[:i]), parts[i]) for i in range(1, len(parts))]
