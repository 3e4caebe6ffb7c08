"""A user's model on top of a base model. Scoring uses both, and only the user's is changed."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from fastnb.errors import MissingModelError
from fastnb.model.changes import Change, OverlayTrainChange, SingleTextChange, TrainChange
from fastnb.model.snapshot import Snapshot
from fastnb.model.state import TrainingHistory
from fastnb.model.totals import Totals
from fastnb.model.views import OverlayModel, create_overlay_state
from fastnb.results import Learned
from fastnb.runtime.buffers import Ints
from fastnb.settings import VERDICT_SETTINGS, Settings
from fastnb.store.base import Store

_DEFAULTS = Settings()
# A change with more keys than this reads the whole base model instead of only those keys.
_MAX_PARTIAL_READ_KEYS = 1 << 16


@functools.lru_cache(256)
def _merge_settings(
    base_settings: Settings, user_settings: Settings, overrides: tuple[tuple[str, Any], ...]
) -> Settings:
    """Return `base_settings` with the user's non-default verdict settings, then `overrides`."""
    user_overrides = {
        name: getattr(user_settings, name)
        for name in VERDICT_SETTINGS
        if getattr(user_settings, name) != getattr(_DEFAULTS, name)
    }
    return base_settings.apply_overrides(user_overrides).apply_overrides(dict(overrides))


def _read_or_default[R](read: Callable[[], R], default: R) -> R:
    try:
        return read()
    except MissingModelError:
        return default


class LayeredStore(Store[OverlayModel]):
    """Combines two stores. A missing user model file reads as an empty model."""

    base_store: Store

    def __init__(self, user_store: Store, base_store: Store) -> None:
        if base_store.base_store:
            raise ValueError("base must be a model that has no base of its own")
        path, base_path = user_store.path, base_store.path
        if path and base_path and os.path.realpath(path) == os.path.realpath(base_path):
            raise ValueError(f"the model and its base are the same file, {path}")
        super().__init__()
        self._user_store, self.base_store, self.path = user_store, base_store, path
        self.needs_keys = user_store.needs_keys or base_store.needs_keys

    def _get_effective_settings(self, base_settings: Settings, user_settings: Settings) -> Settings:
        return _merge_settings(base_settings, user_settings, tuple(self.overrides.items()))

    def set_overrides(self, overrides: Mapping[str, Any]) -> None:
        self.overrides = dict(overrides)

    def acquire_model(self, keys: Ints | None = None) -> OverlayModel:
        base_model = self.base_store.acquire_model(keys)
        try:
            user_model = _read_or_default(lambda: self._user_store.acquire_model(keys), None)
        except BaseException:
            self.base_store.release_model(base_model)
            raise
        self.needs_keys = self.base_store.needs_keys or (
            user_model is not None and self._user_store.needs_keys
        )
        user_settings = user_model.settings if user_model else _DEFAULTS
        settings = self._get_effective_settings(base_model.settings, user_settings)
        return OverlayModel(base_model, user_model, settings)

    def release_model(self, model: OverlayModel) -> None:
        self.base_store.release_model(model.base_model)
        if model.user_model:
            self._user_store.release_model(model.user_model)

    def apply_change[R](self, change: Change[R]) -> R:
        if isinstance(change, SingleTextChange | TrainChange):
            return self._learn_over_base(change)  # type: ignore[return-value]
        return self._user_store.apply_change(change)

    def _learn_over_base(self, change: SingleTextChange | TrainChange) -> Learned:
        if isinstance(change, SingleTextChange):
            change.validate_text(self.has_only_mail)
            change = change.to_train_change(self._user_store.has_training_pairs())
        user_settings, keys = self._user_store.get_settings(), change.batch.keys
        is_small = len(keys) <= _MAX_PARTIAL_READ_KEYS
        with self.base_store.read_model(keys if is_small else None) as base_model:
            settings = self._get_effective_settings(base_model.settings, user_settings)
            overlay_state = create_overlay_state(base_model, settings)
            return self._user_store.apply_change(OverlayTrainChange(change, overlay_state))

    def get_settings(self) -> Settings:
        base_settings = self.base_store.get_settings()
        user_settings = _read_or_default(self._user_store.get_settings, _DEFAULTS)
        return self._get_effective_settings(base_settings, user_settings)

    def has_training_pairs(self) -> bool:
        return self._user_store.has_training_pairs()

    def has_scoring_pairs(self) -> bool:
        return self.base_store.has_training_pairs()

    def has_only_mail(self) -> bool:
        return self.base_store.has_only_mail() and not self.get_settings_and_totals()[1].has_texts

    def get_settings_and_totals(self) -> tuple[Settings, Totals]:
        """Return the effective settings, and the totals of the user's model alone."""
        user_settings, totals = _read_or_default(
            self._user_store.get_settings_and_totals, (_DEFAULTS, Totals())
        )
        return self._get_effective_settings(self.base_store.get_settings(), user_settings), totals

    def get_history(self) -> TrainingHistory:
        return _read_or_default(self._user_store.get_history, TrainingHistory())

    def take_snapshot(self) -> Snapshot:
        """Return a snapshot of the user's model alone."""
        return _read_or_default(self._user_store.take_snapshot, Snapshot.create_empty(_DEFAULTS))

    def snapshot_layers(self) -> list[Snapshot]:
        return [self.take_snapshot(), self.base_store.take_snapshot()]

    def close(self) -> None:
        """Close only the user's store. The base may be shared, and reads leave nothing open."""
        self._user_store.close()


def layer_stores(user_store: Store, base_store: Store | None) -> Store:
    """Return `user_store` layered over `base_store`, or unchanged if that is None."""
    return user_store if base_store is None else LayeredStore(user_store, base_store)
