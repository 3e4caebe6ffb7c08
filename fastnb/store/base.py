"""The store interface, and the protocol by which threads share a store's model."""

import abc
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from fastnb.model.changes import Change
from fastnb.model.snapshot import Snapshot
from fastnb.model.state import TrainingHistory
from fastnb.model.totals import Totals
from fastnb.model.views import ScoringModel
from fastnb.runtime.buffers import Ints
from fastnb.settings import Settings
from fastnb.store.fork_safety import create_fork_safe_lock


class Store[M: ScoringModel = Any](abc.ABC):
    """A copy-on-write holder of a model: if it has readers, a writer changes a copy."""

    path: str | None = None  # of the model file, if any
    base_store: Store | None = None  # of the base model, if any

    def __init__(self) -> None:
        self._write_lock = create_fork_safe_lock()  # held for the whole of a change
        self._lock = create_fork_safe_lock()  # held briefly, to modify or replace the model
        self.needs_keys = False  # whether passing `keys` makes the next `acquire_model` cheaper
        self.overrides: Mapping[str, Any] = {}

    def set_overrides(self, overrides: Mapping[str, Any]) -> None:  # noqa: B027
        """Override stored verdict settings for this store, without affecting other processes."""

    @abc.abstractmethod
    def acquire_model(self, keys: Ints | None = None) -> M:
        """Return the current model, which does not change until `release_model`.

        With `keys`, it may hold the counts of only those keys.
        """

    @abc.abstractmethod
    def release_model(self, model: M) -> None:
        """End a read of `model`. If Ctrl-C skips this call, the next change only costs a copy."""

    @contextlib.contextmanager
    def read_model(self, keys: Ints | None = None) -> Iterator[M]:
        """Acquire the current model for the duration of a `with` block."""
        model = self.acquire_model(keys)
        try:
            yield model
        finally:
            self.release_model(model)

    @abc.abstractmethod
    def apply_change[R](self, change: Change[R]) -> R:
        """Apply `change` atomically, even if interrupted, and return its result."""

    @abc.abstractmethod
    def get_settings(self) -> Settings:
        """Return the current settings."""

    @abc.abstractmethod
    def has_training_pairs(self) -> bool:
        """Return the `pairs` setting for tokenising a message to learn, as cheaply as possible."""

    def has_scoring_pairs(self) -> bool:
        """Return the `pairs` setting for tokenising a message to score."""
        return self.has_training_pairs()

    def can_drop_repeats(self) -> bool:
        """Return whether learning needs only distinct keys. An overlay's similarity needs all."""
        return self.base_store is None and self.get_settings().ignores_repeats

    def has_only_mail(self) -> bool:
        """Return whether the model has learned at least one message, and only mail."""
        return self.get_settings_and_totals()[1].has_only_mail

    @abc.abstractmethod
    def get_history(self) -> TrainingHistory:
        """Return the model's recent training activity."""

    @abc.abstractmethod
    def get_settings_and_totals(self) -> tuple[Settings, Totals]:
        """Return the settings and the totals, read atomically."""

    @abc.abstractmethod
    def take_snapshot(self) -> Snapshot:
        """Return a copy of the stored model and its ledger."""

    def snapshot_layers(self) -> list[Snapshot]:
        """Return a snapshot of the model, followed by one of its base model, if any."""
        return [self.take_snapshot()]

    @abc.abstractmethod
    def close(self) -> None:
        """Release the store's resources."""
