"""The evaluation protocols, for binary and multiclass models alike.

Each takes a `Runner`, and settings or a stored model, and returns the scored test messages.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnb.evaluation.dataset import BaseDataset, Indices
from fastnb.evaluation.runner import Runner, ScoredMessages
from fastnb.evaluation.splits import Holdout, Split, make_folds, make_split
from fastnb.model.ledger import Ledger
from fastnb.model.state import Model
from fastnb.settings import Settings


class RunResult(NamedTuple):
    """The test messages of one protocol, each scored by a model that had not learned it."""

    protocol: str
    description: str
    output: ScoredMessages
    get_model: Callable[[int], Model]  # returns the model that scored the message with this index


class UnseenMessages(NamedTuple):
    """The messages that a stored model can be tested on, and the counts of `StoredModelInfo`."""

    indices: Indices
    learned_count: int
    duplicate_count: int
    unchecked_count: int

    @property
    def excluded_count(self) -> int:
        """The number of usable messages that are not in `indices`."""
        return self.learned_count + self.duplicate_count


def score_holdouts(
    runner: Runner[BaseDataset], holdouts: list[Holdout], get_model: Callable[[int], Model]
) -> ScoredMessages:
    """Score each holdout's test set with the model that `get_model` returns for its index."""
    outputs = [runner.score_messages(get_model(i), test) for i, (_, test) in enumerate(holdouts)]
    return ScoredMessages(*map(np.concatenate, zip(*outputs, strict=True)))


def _run_holdouts(
    runner: Runner[BaseDataset],
    settings: Settings,
    holdouts: list[Holdout],
    protocol: str,
    description: str,
) -> RunResult:
    # Only an analysis uses a model again, so otherwise each is freed after scoring.
    @functools.lru_cache(None if runner.dataset.supports_analysis else 0)
    def train_model(holdout_index: int) -> Model:
        return runner.train_model(settings, holdouts[holdout_index][0])

    def get_model(index: int) -> Model:
        return next(train_model(i) for i, (_, test) in enumerate(holdouts) if index in test)

    output = score_holdouts(runner, holdouts, train_model)
    return RunResult(protocol, description, output, get_model)


def run_split(
    runner: Runner[BaseDataset], settings: Settings, split: Split, *, by_time: bool
) -> RunResult:
    """Train on `split.training`, and score `split.test`."""
    test_set, training_set = ("the newest", "the oldest") if by_time else ("a random", "another")
    description = (
        f"{test_set} {len(split.test):,} messages, "
        f"after learning {training_set} {len(split.training):,}"
    )
    holdouts = [(split.training, split.test)]
    return _run_holdouts(runner, settings, holdouts, "time" if by_time else "split", description)


def _run_kfold(
    runner: Runner[BaseDataset], settings: Settings, fold_count: int, seed: int
) -> RunResult:
    indices = runner.dataset.usable_indices
    holdouts = make_folds(runner.dataset, indices, fold_count, seed)
    description = f"all {len(indices):,} messages, in {fold_count} folds"
    return _run_holdouts(runner, settings, holdouts, "kfold", description)


def _replay_online(runner: Runner[BaseDataset], model: Model, order: Indices, index: int) -> Model:
    """Return `model` as it was when an online run over `order` reached message `index`."""
    return runner.train_online(model, order[: np.argmax(order == index)])


def run_online(
    runner: Runner[BaseDataset], settings: Settings, test_indices: Indices | None = None
) -> RunResult:
    """Score and then learn each message, in order of arrival. Return `test_indices`, or all."""
    model, order = Model(settings), runner.dataset.arrival_order
    output = runner.score_messages(model, order, online=True)
    is_first_scored = len(output.indices) == len(order)  # an empty multiclass model has no output
    if test_indices is not None:
        output = output.select_messages(np.isin(output.indices, test_indices))
    count, early_count = len(output.indices), output.is_undertrained.sum()
    test_set = f"{count:,} messages, each" if is_first_scored else "each message but the first,"
    description = f"{test_set} after learning all that came before it"
    if early_count:
        description += f" ({early_count:,} came too early for a verdict, and count as unsure)"
    get_model = functools.partial(_replay_online, runner, model, order)
    return RunResult("online", description, output, get_model)


def run_protocol(
    runner: Runner[BaseDataset], settings: Settings, protocol: str, seed: int, fold_count: int
) -> RunResult:
    """Run `protocol`, which is "split", "time", "kfold" or "online", with new models."""
    if protocol == "online":
        return run_online(runner, settings)
    if protocol == "kfold":
        return _run_kfold(runner, settings, fold_count, seed)
    by_time = protocol == "time"
    split = make_split(runner.dataset, by_time=by_time, seed=seed)
    return run_split(runner, settings, split, by_time=by_time)


def select_unseen_messages(dataset: BaseDataset, ledger: Ledger) -> UnseenMessages:
    """Exclude the messages that are in `ledger`, with any label, and their duplicates."""
    batch, groups, order = dataset.batch, dataset.duplicate_groups, dataset.arrival_order
    # An older model's ledger holds legacy identities.
    identities = (identity or b"" for identity in batch.identities)
    is_learned = np.array(
        [key in ledger or batch.legacy_identities.get(key) in ledger for key in identities]
    )
    is_seen = np.isin(groups, groups[is_learned])
    indices = order[~is_seen[order]]
    return UnseenMessages(
        indices,
        learned_count=int(is_learned[order].sum()),
        duplicate_count=int((is_seen & ~is_learned)[order].sum()),
        unchecked_count=sum(batch.identities[index] is None for index in indices.tolist()),
    )


def run_stored_model(
    runner: Runner[BaseDataset], model: Model, unseen: UnseenMessages, *, online: bool
) -> RunResult:
    """Score `unseen.indices`. If `online`, a copy of `model` learns each after scoring it."""
    subset_name = f"without the {unseen.excluded_count:,} that the model has learned, the mail"
    runner.dataset.require_class_sizes(unseen.indices, 1, subset_name)
    output = runner.score_messages(model, unseen.indices, online=online)
    description = f"{len(output.indices):,} messages, judged by the stored model"
    if not online:
        return RunResult("model", description, output, lambda _: model)
    description += ", of which a copy learned each in turn"
    get_model = functools.partial(_replay_online, runner, model, unseen.indices)
    return RunResult("online", description, output, get_model)
