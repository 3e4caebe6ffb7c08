"""Training scenarios. For speed, each corpus is tokenised once and there is no ledger.

The benchmarks report these scenarios, and `bench.search` fits the rule's constants to them.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.workloads import get_corpus, get_spam_mask
from fastnb import Settings
from fastnb.evaluation.dataset import BoolArray, Scores
from fastnb.inputs.messages import iter_message_chunks
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.hyperparameters import ADAPTIVE_PARAMS
from fastnb.model.changes import TrainChange
from fastnb.model.scoring import score_batch
from fastnb.model.state import Model
from fastnb.model.tokenising import TokenBatch, tokenise_chunks
from fastnb.runtime.buffers import Ints

Indices = NDArray[np.int64]
TRAINING_ORDERS = ("in one run", "ham then spam", "spam then ham")
_MIN_TEST_SPAM = 200  # held out even if fewer than 1,000 spam messages remain for training


class TokenisedCorpus(NamedTuple):
    batch: TokenBatch
    is_spam: BoolArray

    def shuffle_indices(self, seed: int) -> tuple[Indices, Indices]:
        """Return the ham indices and the spam indices, each in random order."""
        order = np.random.default_rng(seed).permutation(len(self.is_spam))
        return order[~self.is_spam[order]], order[self.is_spam[order]]


class HeldOutScores(NamedTuple):
    """The log-odds of messages that the model has not learned."""

    ham: Scores
    spam: Scores

    def compute_spam_percentages(self) -> tuple[float, float]:
        fpr, tpr = (100 * float(np.mean(scores > Settings().threshold)) for scores in self)
        return fpr, tpr


@functools.cache
def tokenise_corpus(name: str) -> TokenisedCorpus:
    batch = tokenise_chunks(iter_message_chunks(get_corpus(name).messages), pairs=True)
    return TokenisedCorpus(
        batch._replace(identities=[None] * len(batch.identities)), get_spam_mask(name)
    )


def _train_model(
    model: Model, name: str, indices: Iterable[int], is_online: bool = False
) -> TrainChange:
    batch, is_spam = tokenise_corpus(name)
    change = TrainChange(batch, is_spam.tobytes(), message_indices=list(indices), online=is_online)
    change.plan({}, model.settings).apply_to_copy(model)
    return change


def _build_model(name: str, *runs: Indices) -> Model:
    model = Model(Settings())
    for run in runs:
        _train_model(model, name, run.tolist())
    return model


def _score_messages(model: Model, name: str, indices: Indices) -> Scores:
    return np.array(
        score_batch(model, tokenise_corpus(name).batch, Ints.copy_buffer(indices.tobytes())).scores
    )


class Trial(NamedTuple):
    """A trained model, and the indices of its test ham and spam in the corpus `name`."""

    model: Model
    name: str
    ham: Indices
    spam: Indices

    def score_held_out(self) -> HeldOutScores:
        """Score the test messages with `ADAPTIVE_PARAMS`, which the search may have changed."""
        self.model.state.params = ADAPTIVE_PARAMS
        get_kernels().refresh_model(self.model.state)
        return HeldOutScores(
            *(_score_messages(self.model, self.name, indices) for indices in (self.ham, self.spam))
        )


def compute_online_scores(name: str, seed: int | None = None) -> Scores:
    """Return each message's score before it is learned, in arrival order or shuffled by `seed`."""
    order = np.arange(len(tokenise_corpus(name).is_spam))
    if seed is not None:
        order = np.random.default_rng(seed).permutation(order)
    return np.array(
        _train_model(Model(Settings()), name, order.tolist(), is_online=True).scores.view
    )


def build_cross_corpus_trials(
    name: str, other_names: Iterable[str], max_test_count: int | None = None
) -> list[Trial]:
    """Train on all of the corpus `name`, and return a trial for each of `other_names`."""
    model = _build_model(name, np.arange(len(tokenise_corpus(name).is_spam)))
    return [
        Trial(
            model,
            other_name,
            *(
                indices[:max_test_count]
                for indices in tokenise_corpus(other_name).shuffle_indices(0)
            ),
        )
        for other_name in other_names
    ]


def build_split_trial(
    name: str,
    seed: int,
    ham_count: int,
    spam_count: int,
    order: str,
    max_test_count: int | None = None,
) -> Trial:
    """Train on a random sample, and hold out up to `max_test_count` other messages per class."""
    ham, spam = tokenise_corpus(name).shuffle_indices(seed)
    spam_count = min(spam_count, len(spam) - _MIN_TEST_SPAM)
    runs = ham[:ham_count], spam[:spam_count]
    ordered_runs = dict(
        zip(TRAINING_ORDERS, ([np.concatenate(runs)], runs, runs[::-1]), strict=True)
    )[order]
    return Trial(
        _build_model(name, *ordered_runs),
        name,
        ham[ham_count:][:max_test_count],
        spam[spam_count:][:max_test_count],
    )


def build_missed_spam_trial(name: str, seed: int, max_test_count: int | None = None) -> Trial:
    """Train on 30 ham and 15 spam, then on each false negative among 1,000 more spam messages."""
    ham, spam = tokenise_corpus(name).shuffle_indices(seed)
    model, threshold = (
        _build_model(name, np.concatenate([ham[:30], spam[:15]])),
        Settings().threshold,
    )
    end = min(1015, len(spam) - _MIN_TEST_SPAM)
    for index in range(15, end):
        if _score_messages(model, name, spam[index : index + 1])[0] <= threshold:
            _train_model(model, name, [spam[index]])
    return Trial(model, name, ham[30:][:max_test_count], spam[end:][:max_test_count])
