"""The multiclass classifier: a thin API over a store and its model."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, Unpack

lazy import numpy as np
lazy from numpy.typing import NDArray

from fastnb.base_classifier import BaseClassifier
from fastnb.inputs.chunks import Chunk, Message, reject_single_message
from fastnb.inputs.labelled import LabelledClassMailboxes
from fastnb.inputs.mailboxes.mailbox import Mailbox, Mailboxes, Path, as_mailbox
from fastnb.inputs.messages import iter_message_chunks
from fastnb.model import scoring
from fastnb.model.changes import TrainChange
from fastnb.model.labels import (
    EncodedLabels,
    encode_class_indices,
    encode_class_labels,
    normalise_label,
)
from fastnb.model.tokenising import tokenise_labelled
from fastnb.model.views import ScoringModel
from fastnb.results import ClassClue, ClassesInfo, ClassLabel, Learned, Prediction
from fastnb.runtime.buffers import Ints
from fastnb.settings import DEFAULT_TIMEOUT, ClassOptions, Settings
from fastnb.store.memory import MemoryStore
lazy from fastnb.model.explaining import explain_class


class MultiClassifier(BaseClassifier[list[Prediction], list[Any]]):
    """A classifier whose classes are created as their labels (str or int) are learned.

    It takes the same messages as `Classifier`, and is also thread-safe. See docs/classes.md.

    >>> topics = MultiClassifier()
    >>> topics.learn_many(["refund my invoice", "reset my password"], ["billing", "account"])
    Learned(new=2, moved=0, known=0)
    >>> topics.predict("where is the invoice?")
    'billing'
    """

    _has_classes = True
    _row_scorer = scoring.MulticlassRowScorer()
    _build_settings = Settings.from_class_options

    def __init__(self, **options: Unpack[ClassOptions]) -> None:
        """Create an empty classifier in memory."""
        super().__init__(MemoryStore(self._create_empty_snapshot(options)))

    @classmethod
    def open(
        cls,
        path: Path,
        *,
        create: bool = False,
        readonly: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        **options: Unpack[ClassOptions],
    ) -> Self:
        """Open the model file at `path`, as `Classifier.open` does."""
        return cls._open_file(path, create, readonly, timeout, options)

    def configure(self, *, max_tokens: int) -> None:
        """Store a new `max_tokens`, the only setting that needs no retraining."""
        self._apply_settings({"max_tokens": max_tokens})

    def info(self) -> ClassesInfo:
        """Return the settings, each class's message count, and the number of stored counts."""
        settings, totals = self._store.get_settings_and_totals()
        counts = (class_totals.learned for class_totals in totals.classes)
        pairs = zip(totals.labels or (), counts, strict=True)
        message_counts = {label: count for label, count in pairs if count}
        return ClassesInfo(settings, message_counts, totals.vocabulary)

    @property
    def classes(self) -> list[ClassLabel]:
        """The labels that have messages."""
        return list(self.info().messages)

    def _format_summary(self) -> str:
        _, message_counts, posting_count = self.info()
        class_count, message_count = len(message_counts), sum(message_counts.values())
        return f"{class_count:,} classes, {message_count:,} messages, {posting_count:,} counts"

    # Learning

    def _encode_labels(self, labels: Sequence[Any]) -> EncodedLabels:
        return encode_class_labels(labels)

    def learn_mailbox(
        self,
        mailbox: Path | Mailbox,
        label: ClassLabel,
        *,
        again: bool = False,
        start: int = 0,
        stop: int | None = None,
        threads: int | None = None,
    ) -> Learned:
        """Learn every message of an mbox, a Maildir or a directory, with one label."""
        mailboxes = {label: [as_mailbox(mailbox, start, stop)]}
        return self.learn_mailboxes(mailboxes, again=again, threads=threads)

    def learn_mailboxes(
        self,
        mailboxes: Mapping[Any, Mailboxes],
        *,
        again: bool = False,
        threads: int | None = None,
    ) -> Learned:
        """Learn each label's mailboxes together, which is more accurate than one after another."""
        mail = LabelledClassMailboxes(
            {normalise_label(label): sources for label, sources in mailboxes.items()}
        )
        batch, descriptions = tokenise_labelled(
            mail, pairs=self._store.has_training_pairs(), threads=threads
        )
        labels = encode_class_indices(mail.labels, mail.classes)
        change = TrainChange(batch, labels, again=again, conflict_descriptions=descriptions)
        return self._store.apply_change(change)

    # Predicting

    def predict(self, message: Message) -> ClassLabel:
        """Return the most probable label. Raise ModelError if nothing has been learned."""
        return self._run_on_message(message, scoring.predict_small_message, scoring.predict_label)

    def probabilities(self, message: Message) -> dict[ClassLabel, float]:
        """Return each class's probability, highest first, or {} if nothing has been learned.

        >>> topics = MultiClassifier()
        >>> _ = topics.learn_many(["invoice", "refund", "password"], [1, 1, 2])
        >>> {label: round(p, 2) for label, p in topics.probabilities("").items()}
        {1: 0.67, 2: 0.33}
        """
        return self._run_on_message(message, None, scoring.predict_probabilities)

    def predict_many(
        self, messages: Iterable[Message], *, threads: int | None = None
    ) -> list[ClassLabel]:
        """Return each message's predicted label, in order. They do not depend on `threads`."""
        reject_single_message(messages)
        chunks = iter_message_chunks(messages)
        return self._join_rows(self.map_chunks(scoring.predict_labels, chunks, threads))

    def classify_many(
        self, messages: Iterable[Message], *, threads: int | None = None
    ) -> list[Prediction]:
        """Return each message's most probable label, with its probability."""
        reject_single_message(messages)
        chunks = iter_message_chunks(messages)
        return self._join_rows(self.map_chunks(scoring.predict_with_probabilities, chunks, threads))

    def _get_default_row_builder(self) -> Callable[[ScoringModel, Chunk], Iterable[Any]]:
        return scoring.predict_with_probabilities

    def _join_rows(self, row_groups: Iterator[Iterable[Any]]) -> list[Any]:
        return list(itertools.chain.from_iterable(row_groups))

    def log_probabilities_many(
        self,
        messages: Iterable[Message],
        classes: Iterable[ClassLabel] | None = None,
        *,
        threads: int | None = None,
    ) -> NDArray[np.float64]:
        """Return natural-log probabilities, with a row per message and a column per class.

        `classes` defaults to `self.classes`. A class with no messages has a probability of 0.
        """
        reject_single_message(messages)
        labels = self.classes if classes is None else list(map(normalise_label, classes))

        def predict_matrix(model: ScoringModel, chunk: Chunk) -> NDArray[np.float64]:
            predictions = scoring.predict_chunk(model, chunk, scoring.ALL_PROBABILITIES)
            width = model.state.classes.class_count
            codes = np.array([model.codes_by_label.get(label, width) for label in labels], np.intp)
            matrix = np.array(predictions.log_probabilities).reshape(chunk.message_count, width)
            return np.where(codes < width, matrix[:, np.minimum(codes, width - 1)], -np.inf)

        matrices = self.map_chunks(predict_matrix, iter_message_chunks(messages), threads)
        return np.concatenate([np.empty((0, len(labels))), *matrices])

    def explain(self, message: Message, label: ClassLabel | None = None) -> list[ClassClue]:
        """Return each known token's evidence for a class against its top rival, strongest first.

        The class is the predicted one, unless `label` is given.

        >>> topics = MultiClassifier()
        >>> _ = topics.learn_many(["pay my invoice", "reset my password"], ["billing", "account"])
        >>> clue = topics.explain("my invoice")[0]
        >>> clue.token, clue.label, clue.rival
        ('invoice', 'billing', 'account')
        """

        def list_clues(model: ScoringModel, keys: Ints) -> list[ClassClue]:
            if label is None:
                return explain_class(model, message, scoring.predict_keys(model, keys)[0])
            if label not in (model.labels or ()):
                raise ValueError(f"label must be one of the classifier's classes, not {label!r}")
            return explain_class(model, message, model.codes_by_label[label])

        return self._run_on_message(message, None, list_clues)
