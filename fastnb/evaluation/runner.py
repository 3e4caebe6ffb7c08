"""Train and score binary and multiclass models on a dataset's keys.

This is the only module of the package that uses stores and changes.
"""

import array
import math
from typing import Final, NamedTuple

import numpy as np

from fastnb.base_classifier import BaseClassifier
from fastnb.evaluation.dataset import BaseDataset, BoolArray, Indices, Scores
from fastnb.evaluation.features import FeatureVariants
from fastnb.model.changes import TrainChange
from fastnb.model.labels import EncodedLabels
from fastnb.model.scoring import predict_keys, score_batch
from fastnb.model.snapshot import Snapshot
from fastnb.model.state import Model
from fastnb.model.tokenising import TokenBatch
from fastnb.progress import Progress
from fastnb.runtime.buffers import Ints
from fastnb.settings import VERDICT_SETTINGS, Options, Settings
from fastnb.store.memory import MemoryStore


class ScoredMessages(NamedTuple):
    """A model's output. Every array has one item for each message in `indices`."""

    indices: Indices
    # Log-odds of spam or, from a multiclass model, rows of two log-probabilities: the true
    # class's and the predicted class's.
    scores: Scores
    predictions: Indices  # indices into `VERDICTS`, or values of `Runner.class_codes`
    is_undertrained: BoolArray  # the model gave no verdicts yet, so this is no misclassification

    def select_messages(self, mask: BoolArray) -> ScoredMessages:
        """Return the output for the messages where `mask` is true."""
        indices, scores, predictions, is_undertrained = self
        return ScoredMessages(indices[mask], scores[mask], predictions[mask], is_undertrained[mask])


class _Trainer:
    """Trains `model` through a private store. The store may change it or replace it."""

    def __init__(self, model: Model) -> None:
        self.model, self._store = model, MemoryStore(Snapshot(model, {}))

    def learn_batch(
        self, batch: TokenBatch, labels: EncodedLabels, indices: list[int], *, online: bool = False
    ) -> TrainChange:
        change = TrainChange(batch, labels, message_indices=indices, online=online)
        self._store.apply_change(change)
        with self._store.read_model() as model:
            self.model = model  # valid until the next change, since nothing else uses the store
        return change


def take_snapshot(classifier: BaseClassifier, options: Options) -> Snapshot:
    """Copy the classifier's model and ledger. `options` may change only `VERDICT_SETTINGS`."""
    snapshot, *base_layers = classifier.__getstate__()
    if base_layers:
        raise ValueError("model must be a classifier without a base model")
    overrides = {name: value for name, value in options.items() if name in VERDICT_SETTINGS}
    settings = snapshot.model.settings.replace_options(**overrides)
    settings.reject_conflicts(**options)
    snapshot.model.update(settings, snapshot.model.get_totals())
    return snapshot


def count_learned_messages(model: Model) -> list[int]:
    """Return the number of messages that `model` has learned, by class code."""
    return [totals.learned for totals in model.get_totals().classes]


class Runner[D: BaseDataset]:
    """Trains and scores on a dataset's keys, by the same code path as the classifiers."""

    def __init__(self, dataset: D) -> None:
        self.dataset: Final = dataset
        self.features = FeatureVariants(dataset)
        # The dataset's classes, followed by any others that a stored model has predicted.
        self.class_codes = {label: code for code, label in enumerate(dataset.labels.names or ())}

    def train_model(
        self, settings: Settings, indices: Indices, batch: TokenBatch | None = None
    ) -> Model:
        """Train a new model on `indices`. `batch` replaces the dataset's usual keys."""
        batch = batch or self.features.get_batch(pairs=settings.pairs)
        trainer = _Trainer(Model(settings._replace(pairs=batch.has_pairs)))
        trainer.learn_batch(batch, self.dataset.labels, indices.tolist())
        return trainer.model

    def train_online(self, model: Model, indices: Indices) -> Model:
        """Return a copy of the binary `model` that has learned `indices` one at a time."""
        trainer, batch = _Trainer(model.copy()), self.features.get_batch(pairs=model.settings.pairs)
        trainer.learn_batch(batch, self.dataset.labels, indices.tolist(), online=True)
        return trainer.model

    def score_messages(
        self,
        model: Model,
        indices: Indices,
        batch: TokenBatch | None = None,
        *,
        online: bool = False,
    ) -> ScoredMessages:
        """Score `indices`. If `online`, a copy of `model` learns each message after scoring it."""
        batch = batch or self.features.get_batch(pairs=model.settings.pairs)
        score = self._predict_classes if model.settings.has_classes else self._classify_messages
        return score(model, indices, batch, online)

    def _classify_messages(
        self, model: Model, indices: Indices, batch: TokenBatch, online: bool
    ) -> ScoredMessages:
        if online:
            trainer = _Trainer(model.copy())
            change = trainer.learn_batch(batch, self.dataset.labels, indices.tolist(), online=True)
            scores, verdicts = np.array(change.scores.view), np.array(change.verdicts.view)
            scores, verdicts = scores[indices], verdicts[indices]
        else:
            output = score_batch(model, batch, Ints.copy_buffer(indices.tobytes()))
            scores, verdicts = np.array(output.scores), np.array(output.verdicts.view)
        is_undertrained = self.compute_undertrained_mask(model, indices, online=online)
        return ScoredMessages(indices, scores, verdicts.astype(np.int64), is_undertrained)

    def compute_undertrained_mask(
        self, model: Model, indices: Indices, *, online: bool
    ) -> BoolArray:
        """Return which of `indices` are scored before the binary `model` reaches `min_messages`."""
        is_learned = np.zeros((2, len(indices)), np.bool_)  # by class code and position
        if online:
            positions = np.unique(self.dataset.original_indices[indices], return_index=True)[1]
            is_learned[self.dataset.codes[indices[positions]], positions] = True
        initial_counts = np.array(count_learned_messages(model))[:, None]
        counts = initial_counts + np.cumsum(is_learned, axis=1) - is_learned
        return np.asarray(counts.min(axis=0) < model.settings.min_messages)

    def _predict_classes(
        self, model: Model, indices: Indices, batch: TokenBatch, online: bool
    ) -> ScoredMessages:
        """Omit from the output any message that is reached while the model has no class."""
        trainer = _Trainer(model.copy() if online else model)
        (codes, classes), class_codes = self.dataset.labels, self.class_codes
        scored_indices, scores, predictions = [], [], []
        with Progress("Testing", len(indices), unit="message") as progress:
            for index in indices.tolist():
                model, keys = trainer.model, batch.copy_keys(index)
                true_label = (classes or ())[codes[index]]
                if model.state.classes.active_count:
                    code, log_probs = predict_keys(model, keys)
                    true_code = model.codes_by_label.get(true_label, len(log_probs))
                    true_score = log_probs[true_code] if true_code < len(log_probs) else -math.inf
                    scored_indices.append(index)
                    scores.append((true_score, log_probs[code]))
                    label = model.get_label(code)
                    predictions.append(class_codes.setdefault(label, len(class_codes)))
                if online:
                    # A change takes time proportional to its batch, so give it only this message.
                    offsets = Ints.wrap_buffer(array.array("q", (0, len(keys))))
                    identities = [batch.identities[index]]
                    example = batch._replace(keys=keys, offsets=offsets, identities=identities)
                    trainer.learn_batch(example, EncodedLabels([0], (true_label,)), [0])
                progress.advance(1)
        return ScoredMessages(
            np.array(scored_indices, np.int64),
            np.array(scores).reshape(-1, 2),
            np.array(predictions, np.int64),
            np.zeros(len(scores), np.bool_),
        )
