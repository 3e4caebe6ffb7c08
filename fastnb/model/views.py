"""Read-only views that borrow a model's count table: a user's overlay, and a frozen copy."""

import threading
from collections.abc import Mapping
from typing import Any, Protocol

from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import LABELS
from fastnb.kernels.abi.model_state import FrozenTable, ModelState
from fastnb.model.labels import SPAM_CODES
from fastnb.model.tables import generate_salt
from fastnb.model.workspace import acquire_workspace, release_workspace
from fastnb.results import ClassLabel
from fastnb.runtime.buffers import Bytes, Int32s, Ints, Reference, Shorts, make_reference
from fastnb.settings import Settings

# A higher load factor, or larger buckets, would make a frozen table slower to build.
_FROZEN_LOAD_FACTOR, _EXTRA_SLOT_COUNT, _TOKENS_PER_BUCKET = 0.82, 64, 3
# A model is frozen after scoring this many bytes per token, about half of the break-even point.
# A table that exceeds the CPU caches costs more per token to freeze, so its threshold is higher.
_FREEZE_BYTES_PER_TOKEN, _CPU_CACHE_TOKEN_COUNT = 24, 750_000


class ScoringModel(Protocol):
    """What scoring needs from a `Model` or an `OverlayModel`."""

    settings: Settings
    state: ModelState
    reference: Reference[ModelState]  # to `state`
    # A copy of `state.has_texts` that is faster to read. It may be false when that is true.
    has_texts: bool

    @property
    def has_only_mail(self) -> bool:
        """Whether the model has learned at least one message, and only mail."""

    @property
    def labels(self) -> tuple[ClassLabel, ...] | None:
        """The labels of a multiclass model, indexed by class code, or None for a binary model."""

    @property
    def codes_by_label(self) -> Mapping[Any, int]:
        """The class code of each label."""

    def get_label(self, code: int) -> ClassLabel:
        """Return the label of the class `code`, in constant time."""

    def select_bulk_state(self, byte_count: int) -> ModelState:
        """Return the fastest state with which to score a chunk of `byte_count` bytes."""


def create_overlay_state(base_model: ScoringModel, settings: Settings) -> ModelState:
    """Return a state that borrows the table of `base_model`, with the verdict `settings`."""
    state = ModelState.from_buffer_copy(base_model.state)
    state.threshold, state.ham_threshold = settings.threshold, settings.ham_threshold
    state.min_messages = settings.min_messages
    get_kernels().init_overlay(state)
    return state


class OverlayModel(ScoringModel):
    """A user's binary model on top of a base model. It is valid while both are acquired."""

    labels, codes_by_label = None, SPAM_CODES

    def __init__(
        self, base_model: ScoringModel, user_model: ScoringModel | None, settings: Settings
    ) -> None:
        self.base_model, self.user_model, self.settings = base_model, user_model, settings
        self.state = create_overlay_state(base_model, settings)
        self.reference = make_reference(self.state)
        self.has_texts = base_model.has_texts
        if user_model:
            get_kernels().refresh_overlay(self.state, user_model.state)

    @property
    def has_only_mail(self) -> bool:
        user_model = self.user_model
        return self.base_model.has_only_mail and not (user_model and user_model.state.has_texts)

    def get_label(self, code: int) -> ClassLabel:
        return LABELS[code]

    def select_bulk_state(self, byte_count: int) -> ModelState:
        return self.state


def _freeze_state(state: ModelState) -> ModelState:
    """Return a copy of `state` with a frozen table. It is valid while `state` is unchanged."""
    slot_count = int(state.table.key_count / _FROZEN_LOAD_FACTOR) + _EXTRA_SLOT_COUNT
    bucket_count = state.table.key_count // _TOKENS_PER_BUCKET + 1
    table = FrozenTable(salt=generate_salt())
    table.attach(
        entries=Ints.allocate(slot_count, dense=True),
        pilots=Shorts.allocate(bucket_count, dense=True),
    )
    frozen_state = ModelState.from_buffer_copy(state)
    frozen_state.attach(frozen_table=table)
    bucket_starts = Int32s.allocate(bucket_count + 1, dense=True)
    occupied_flags = Bytes.allocate(slot_count, dense=True)
    workspace = acquire_workspace()
    if not get_kernels().freeze_model(
        frozen_state, workspace.scoring, bucket_starts, occupied_flags
    ):
        frozen_state.attach(frozen_table=FrozenTable())  # fall back to the count table
    release_workspace(workspace)
    return frozen_state


class FrozenStateCache:
    """Freezes one version of a model's state once enough bytes are scored, across calls."""

    def __init__(self, state: ModelState) -> None:
        self.state_bytes, self._lock = bytes(state), threading.Lock()
        token_count = state.table.key_count
        self._bytes_until_freeze = (
            _FREEZE_BYTES_PER_TOKEN * token_count * (1 + token_count / _CPU_CACHE_TOKEN_COUNT)
        )
        self._frozen_state: ModelState | None = None

    def select_state(self, state: ModelState, byte_count: int) -> ModelState:
        """Return the frozen copy of `state` if it is ready, and otherwise `state`."""
        self._bytes_until_freeze -= byte_count
        # The lock is never released, so exactly one thread freezes and no other waits for it.
        if self._bytes_until_freeze < 0 and self._lock.acquire(blocking=False):
            self._frozen_state = _freeze_state(state)
        return self._frozen_state or state
