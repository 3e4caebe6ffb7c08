"""What the binary and the multiclass classifier share: a store, training, and running scorers."""

import abc
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, overload

from fastnb.errors import ModelError
from fastnb.inputs.chunks import (
    NO_FILE_OFFSET,
    Chunk,
    Message,
    encode_message,
    is_raw_mail,
    reject_raw_mail,
    reject_raw_mail_in_chunk,
    reject_single_message,
)
from fastnb.inputs.messages import iter_message_chunks
from fastnb.inputs.parallel import WorkItem, map_chunks
from fastnb.kernels.abi.constants import MAIL, TEXT
from fastnb.model.changes import SettingsChange, SingleTextChange, TrainChange, UnlearnChange
from fastnb.model.labels import EncodedLabels, validate_weights
from fastnb.model.ledger import Id
from fastnb.model.scoring import RowScorer
from fastnb.model.snapshot import Snapshot
from fastnb.model.tokenising import TokenBatch, tokenise_chunks, tokenise_message
from fastnb.model.views import ScoringModel
from fastnb.model.workspace import SMALL_MESSAGE_BYTES
from fastnb.results import Activity, Learned
from fastnb.runtime.buffers import Ints
from fastnb.runtime.threads import resolve_thread_count
from fastnb.settings import VERDICT_SETTINGS, Settings
from fastnb.store.base import Store
from fastnb.store.memory import MemoryStore
lazy from fastnb.inputs.columns import as_list
lazy from fastnb.inputs.mailboxes.mailbox import (
    Mailbox,
    Mailboxes,
    Path,
    as_mailbox,
    as_mailbox_list,
)
lazy from fastnb.model.named_rows import NamedRowBuilder
lazy from fastnb.store.layered import LayeredStore
lazy from fastnb.store.sqlite import saving
lazy from fastnb.store.sqlite.file_store import FileStore


class BaseClassifier[DefaultRows = Any, NamedRows = Any](abc.ABC):
    """The base of `Classifier` and `MultiClassifier`.

    The type parameters are what `classify_mailbox` returns without and with `columns`.
    """

    _has_classes: ClassVar[bool]  # the kind of model that a file must contain
    _row_scorer: ClassVar[RowScorer]
    _build_settings: ClassVar[Callable[..., Settings]]

    def __init__(self, store: Store) -> None:
        self._store = store

    @classmethod
    def _from_store(cls, store: Store) -> Self:
        """Return a classifier over `store`. A subclass's own `__init__` only creates a store."""
        classifier = cls.__new__(cls)
        BaseClassifier.__init__(classifier, store)
        return classifier

    @classmethod
    def _create_empty_snapshot(cls, options: Mapping[str, Any]) -> Snapshot:
        return Snapshot.create_empty(cls._build_settings(**options))

    @abc.abstractmethod
    def _encode_labels(self, labels: Sequence[Any]) -> EncodedLabels: ...

    @abc.abstractmethod
    def _format_summary(self) -> str:
        """Return a short summary of the model's contents, for `repr`."""

    def __repr__(self) -> str:
        path = self._store.path
        try:
            summary = self._format_summary()
        except ModelError, OSError:
            summary = "not readable"
        return f"<{type(self).__name__} {repr(path) if path else 'in memory'}: {summary}>"

    @classmethod
    def _open_file(
        cls,
        path: Path,
        create: bool,
        readonly: bool,
        timeout: float,
        options: Mapping[str, Any],
        base_store: Store | None = None,
    ) -> Self:
        if create and readonly:
            raise ValueError("create=True and readonly=True are mutually exclusive")
        path = os.path.abspath(os.fsdecode(path))
        file_store = FileStore(
            path, readonly=readonly, timeout=timeout, has_classes=cls._has_classes
        )
        store = file_store if base_store is None else LayeredStore(file_store, base_store)
        if create:
            saving.create_model_file(path, lambda: cls._create_empty_snapshot(options), timeout)
        overrides = {name: value for name, value in options.items() if name in VERDICT_SETTINGS}
        # With a base model, a read-only classifier works even if the user's file is missing.
        settings = store.get_settings() if readonly else file_store.get_settings()
        settings.replace_options(**overrides).reject_conflicts(**options)
        store.set_overrides(overrides)
        return cls._from_store(store)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write the model to `path` atomically, without any options passed to `open`."""
        path = os.path.abspath(os.fsdecode(path))
        saving.save_snapshot(path, self._store.take_snapshot(), overwrite=overwrite)

    def close(self) -> None:
        """Close the model file, if any. Every change has already been written."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> list[Snapshot]:
        """Return snapshots, so that a pickle or a copy is in memory and has the same verdicts."""
        layers, settings = self._store.snapshot_layers(), self.settings
        overrides = {name: getattr(settings, name) for name in VERDICT_SETTINGS}
        for model, _ in layers:
            model.update(model.settings.replace_options(**overrides), model.get_totals())
        return layers

    def __setstate__(self, layers: list[Snapshot]) -> None:
        stores = [MemoryStore(snapshot) for snapshot in layers]
        BaseClassifier.__init__(self, LayeredStore(*stores) if len(stores) > 1 else stores[0])

    def activity(self) -> Activity:
        """Return when the model last learned, and how many recent corrections it misclassified."""
        learned_at, correction_count, misclassified_mask = self._store.get_history()
        return Activity(learned_at or None, correction_count, misclassified_mask.bit_count())

    @property
    def settings(self) -> Settings:
        """The effective settings."""
        return self._store.get_settings()

    def _apply_settings(self, options: Mapping[str, Any]) -> None:
        self._store.apply_change(SettingsChange(options))
        overrides = self._store.overrides.items()
        self._store.set_overrides({name: value for name, value in overrides if name not in options})

    # Learning

    def learn(
        self,
        message: Message,
        label: str | int,
        *,
        again: bool = False,
        id: Id | None = None,
        weight: float = 1.0,
    ) -> Learned:
        """Learn `message` with `label`. A mail, or any message with an `id`, is learned once.

        A `weight` of 2 adds twice the counts, and one of 0 skips the message.

        >>> from fastnb import Classifier
        >>> classifier = Classifier()
        >>> classifier.learn("see you at noon", "spam", id=7)
        Learned(new=1, moved=0, known=0)
        >>> classifier.learn("see you at noon", "ham", id=7)
        Learned(new=0, moved=1, known=0)
        """
        if type(message) is str:  # `encode_message`, inlined to save a call
            data, kind = message.encode("utf-8", "replace"), TEXT
        else:
            data, kind = encode_message(message)
        if id is None and kind != MAIL and weight == 1:
            return self._store.apply_change(SingleTextChange(data, kind, label))
        if kind == TEXT and is_raw_mail(data) and self._store.has_only_mail():
            reject_raw_mail(data)
        batch = tokenise_message(data, kind, pairs=self._store.has_training_pairs())
        ids, weights = None if id is None else [id], None if weight == 1 else [weight]
        return self._learn_batch(batch, self._encode_labels([label]), ids, weights, again)

    def learn_many(
        self,
        messages: Iterable[Message],
        labels: Iterable[str | int] | int,
        *,
        again: bool = False,
        ids: Iterable[Id | None] | None = None,
        weights: Iterable[float] | None = None,
        threads: int | None = None,
    ) -> Learned:
        """Learn all of `messages` or, on an error, none. `labels` may be one label for all."""
        reject_single_message(messages)
        chunks = iter_message_chunks(messages)
        if self._store.has_only_mail():
            chunks = map(reject_raw_mail_in_chunk, chunks)
        # The ledger stores all the keys of a message with an id, to detect edits.
        pairs = self._store.has_training_pairs()
        distinct = ids is None and self._store.can_drop_repeats()
        batch = tokenise_chunks(chunks, pairs=pairs, distinct=distinct, threads=threads)
        message_count = len(batch.identities)
        if isinstance(labels, Iterable) and not isinstance(labels, str):
            encoded_labels = self._encode_labels(as_list(labels))
        else:
            encoded_labels = self._encode_labels([labels] * message_count)
        id_list = None if ids is None else as_list(ids)
        weight_list = None if weights is None else as_list(weights)
        columns = {"labels": encoded_labels.codes, "ids": id_list, "weights": weight_list}
        for name, values in columns.items():
            if values is not None and len(values) != message_count:
                raise ValueError(f"there are {message_count} messages but {len(values)} {name}")
        return self._learn_batch(batch, encoded_labels, id_list, weight_list, again)

    def _learn_batch(
        self,
        batch: TokenBatch,
        labels: EncodedLabels,
        ids: Sequence[Id | None] | None,
        weights: list[float] | None,
        again: bool,
    ) -> Learned:
        weight_array = None if weights is None else validate_weights(weights)
        change = TrainChange(batch, labels, ids, weights=weight_array, again=again)
        return self._store.apply_change(change)

    def unlearn(self, message: Message = "", *, id: Id | None = None) -> bool:
        """Subtract the counts that `message` or `id` added. Return whether it was known."""
        batch = tokenise_message(*encode_message(message), pairs=self._store.has_training_pairs())
        return self._store.apply_change(UnlearnChange(batch, [id])) > 0

    def unlearn_mailbox(self, mailbox: Mailboxes) -> int:
        """Unlearn a mailbox, or several as one change. Return how many messages were known."""
        chunks = itertools.chain.from_iterable(
            source.iter_work_items() for source in as_mailbox_list(mailbox)
        )
        batch = tokenise_chunks(chunks, pairs=self._store.has_training_pairs())
        return self._store.apply_change(UnlearnChange(batch, None))

    # Scoring

    @abc.abstractmethod
    def _get_default_row_builder(self) -> Callable[[ScoringModel, Chunk], Iterable[Any]]:
        """Return the function that builds a chunk's rows for `classify_mailbox` by default."""

    @abc.abstractmethod
    def _join_rows(self, row_groups: Iterator[Iterable[Any]]) -> DefaultRows | NamedRows:
        """Return the rows of all chunks in the container that `classify_mailbox` returns."""

    @overload
    def classify_mailbox(
        self,
        mailbox: Path | Mailbox,
        *,
        columns: None = None,
        start: int = 0,
        stop: int | None = None,
        threads: int | None = None,
    ) -> DefaultRows: ...
    @overload
    def classify_mailbox(
        self,
        mailbox: Path | Mailbox,
        *,
        columns: Iterable[str],
        start: int = 0,
        stop: int | None = None,
        threads: int | None = None,
    ) -> NamedRows: ...
    def classify_mailbox(
        self,
        mailbox: Path | Mailbox,
        *,
        columns: Iterable[str] | None = None,
        start: int = 0,
        stop: int | None = None,
        threads: int | None = None,
    ) -> DefaultRows | NamedRows:
        """Classify each message of an mbox, a Maildir or a directory.

        `Classifier` yields a `Row` for each as it reads, and `MultiClassifier` returns a list of
        `Prediction`. With `columns`, named as in `fastnb score --columns`, each is instead a named
        tuple of those columns. `index` counts from 0 within the range from `start` to `stop`.
        """
        if columns is None:
            build_rows, keep_whole = self._get_default_row_builder(), False
        else:
            builder = NamedRowBuilder(columns, self._row_scorer)
            build_rows, keep_whole = builder.build_rows, builder.needs_whole_messages
        chunks = as_mailbox(mailbox, start, stop).iter_work_items(keep_whole=keep_whole)
        return self._join_rows(self.map_chunks(build_rows, chunks, threads))

    def _run_on_message[R](
        self,
        message: Message,
        on_bytes: Callable[[ScoringModel, bytes, int], R] | None,
        on_keys: Callable[[ScoringModel, Ints], R],
    ) -> R:
        """Return the result of one of the two functions for `message` and the current model.

        `on_bytes` takes the encoded message and its kind. `on_keys` takes its keys, and is used if
        the message is large, the store needs the keys or `on_bytes` is None.
        """
        if type(message) is str:  # `encode_message`, inlined to save a call
            data, kind = message.encode("utf-8", "replace"), TEXT
        else:
            data, kind = encode_message(message)
        store, keys = self._store, None
        if store.needs_keys or on_bytes is None or len(data) > SMALL_MESSAGE_BYTES:
            pairs = store.has_scoring_pairs()
            keys = tokenise_message(data, kind, pairs=pairs, needs_identity=False).keys
        model = store.acquire_model(keys)  # `read_model` is too slow for a short text
        try:
            if not model.has_texts and kind == TEXT and model.has_only_mail:
                reject_raw_mail(data)
            if keys is not None:
                return on_keys(model, keys)
            assert on_bytes
            return on_bytes(model, data, kind)
        finally:
            store.release_model(model)

    def map_chunks[R](
        self,
        function: Callable[[ScoringModel, Chunk], R],
        chunks: Iterator[WorkItem],
        threads: int | None,
    ) -> Iterator[R]:
        """Internal: yield `function(model, chunk)` per chunk, using one version of the model."""
        thread_count = resolve_thread_count(threads)

        def iter_results() -> Iterator[R]:
            def process_chunk(chunk: Chunk) -> R:
                needs_check = has_only_mail and chunk.file_offset == NO_FILE_OFFSET
                return function(model, reject_raw_mail_in_chunk(chunk) if needs_check else chunk)

            with self._store.read_model() as model:
                has_only_mail = model.has_only_mail
                yield from map_chunks(process_chunk, chunks, thread_count)

        return iter_results()
