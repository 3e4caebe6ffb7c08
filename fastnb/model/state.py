"""The in-memory model: its settings, its totals and its count table."""

import itertools
import struct
from typing import Any, NamedTuple

from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import LABELS
from fastnb.kernels.abi.hyperparameters import ADAPTIVE_PARAMS, IDENTITY_CALIBRATION
from fastnb.kernels.abi.model_state import MAX_CLASSES, MULTICLASS_PARAMS, ModelState
from fastnb.model.labels import SPAM_CODES
from fastnb.model.tables import ClassCountTable, CountTable, find_eviction_threshold, generate_salt
from fastnb.model.totals import (
    ClassTotals,
    Totals,
    advance_epochs,
    compute_decay_rate,
    rescale_slots,
)
from fastnb.model.views import FrozenStateCache
from fastnb.results import ClassLabel
from fastnb.runtime.buffers import Bytes, Floats, Int32s, Ints, make_reference
from fastnb.settings import RULES, Settings

_CLASS_TOTALS_STRUCT = struct.Struct("=3q2d")  # `ClassTotalsState`, to convert all classes at once
_CLASS_TOTALS_WORDS = _CLASS_TOTALS_STRUCT.size // Ints.itemsize
_HAM_OFFSET, _TABLE_OFFSET = (vars(ModelState)[name].offset for name in ("ham", "table"))
_UNLIMITED_TOKENS = 1 << 62


class TrainingHistory(NamedTuple):
    """A model's recent training activity. No score depends on it, and exports omit it."""

    learned_at: float = 0.0  # a Unix timestamp, or 0 if unknown
    correction_count: int = 0  # `ModelState` documents these two fields
    misclassified_mask: int = 0


class Model:
    """Owns the `state` that the kernels take. A store synchronises access to it."""

    def __init__(
        self,
        settings: Settings,
        totals: Totals | None = None,
        salt: int | None = None,
        capacity: int = 0,
    ) -> None:
        """Create a model whose table is empty and can hold `capacity` tokens."""
        self.state = ModelState()
        totals = totals or (Totals(classes=(), labels=()) if settings.has_classes else Totals())
        self.reference = make_reference(self.state)
        self.state.attach(score_history=(scores := Floats.copy_buffer(totals.scores)))
        self._score_histograms = scores.view.cast("B")
        self.table = (
            self._init_multiclass_state() if settings.has_classes else self._init_binary_state()
        )
        self.table.salt = generate_salt() if salt is None else salt
        self.table.clear(capacity)
        self.update(settings, totals)
        # The store's reader count, as a list because `append` and `pop` are atomic. The model
        # must not change while the list is non-empty.
        self.readers: list[None] = []
        self.learned_at = 0.0
        self._frozen_cache: FrozenStateCache | None = None

    def _init_binary_state(self) -> CountTable:
        self.state.params = ADAPTIVE_PARAMS
        buffer = memoryview(self.state).cast("B")[_HAM_OFFSET:]  # `spam` directly follows `ham`
        class_totals = Ints.wrap_buffer(buffer, len(LABELS) * _CLASS_TOTALS_WORDS)
        self.state.class_totals, self._class_totals = class_totals, class_totals.view.cast("B")
        return CountTable.from_buffer(self.state, _TABLE_OFFSET)

    def _init_multiclass_state(self) -> CountTable:
        """Allocate for every possible class code, since untouched pages cost no memory."""
        code_count, self._class_state = MAX_CLASSES + 1, self.state.classes
        self.state.params, self._class_state.params = IDENTITY_CALIBRATION, MULTICLASS_PARAMS
        class_totals = Ints.allocate(code_count * _CLASS_TOTALS_WORDS)
        self.state.class_totals, self._class_totals = class_totals, class_totals.view.cast("B")
        self._class_state.attach(
            dirty_flags=Bytes.allocate(code_count),
            factors=Int32s.allocate(code_count),
            decay_scales=Floats.allocate(code_count),
            token_counts=Floats.allocate(code_count),
            message_counts=Floats.allocate(code_count),
        )
        return ClassCountTable.from_buffer(self.state, _TABLE_OFFSET)

    @property
    def labels(self) -> tuple[ClassLabel, ...] | None:
        """A multiclass model's labels, by code. A new one appears once a kernel has learned it."""
        return None if self._labels is None else self._labels[: self.state.classes.class_count]

    def get_label(self, code: int) -> ClassLabel:
        """Return the label of the class `code`, in constant time."""
        return (self._labels or LABELS)[code]

    def set_labels(self, labels: tuple[ClassLabel, ...] | None) -> None:
        """Replace the labels with `labels`, which must start with the current ones."""
        self._labels = labels
        self.codes_by_label = SPAM_CODES if labels is None else dict(zip(labels, itertools.count()))

    @property
    def has_only_mail(self) -> bool:
        """Whether the model has learned at least one message, and only mail."""
        self.has_texts = bool(self.state.has_texts)
        return not self.has_texts and self.get_totals().has_only_mail

    def select_bulk_state(self, byte_count: int) -> ModelState:
        """Return `state`, or its frozen copy once enough bytes have been scored to justify one."""
        if self.settings.rule != "adaptive" or not self.settings.presence:
            return self.state
        if self._frozen_cache is None or self._frozen_cache.state_bytes != bytes(self.state):
            self._frozen_cache = FrozenStateCache(self.state)
        return self._frozen_cache.select_state(self.state, byte_count)

    @classmethod
    def from_slots(cls, settings: Settings, totals: Totals, slots: bytes) -> Model:
        """Return a model that holds the packed `slots`."""
        model = cls(settings, totals)
        model.table.load_slots(Ints.copy_buffer(slots))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        slots = self.table.dump_slots().view.tobytes()
        return Model.from_slots, (self.settings, self.get_totals(), slots)

    def update(self, settings: Settings, totals: Totals) -> None:
        """Replace the settings and the totals, keeping the counts."""
        self.settings, state, rule = settings, self.state, RULES[settings.rule]
        state.rule, state.alpha = rule.code, settings.alpha
        state.pairs, state.presence = settings.pairs, settings.presence
        state.counts_traits, state.max_message_tokens = rule.uses_traits, rule.max_message_tokens
        state.decay = compute_decay_rate(settings)
        state.max_tokens = self._get_token_limit(settings)
        state.threshold, state.ham_threshold = settings.threshold, settings.ham_threshold
        state.min_messages = settings.min_messages
        class_totals = b"".join(itertools.starmap(_CLASS_TOTALS_STRUCT.pack, totals.classes))
        self._class_totals[: len(class_totals)] = class_totals
        self.set_labels(totals.labels)
        self.has_texts = totals.has_texts  # faster to read than `state.has_texts`, but may be stale
        state.classes.class_count, state.has_texts = len(totals.labels or ()), totals.has_texts
        state.vocabulary_size, self._score_histograms[:] = totals.vocabulary, totals.scores
        get_kernels().refresh_model(state)

    def _get_token_limit(self, settings: Settings) -> int:
        return settings.max_tokens

    def get_totals(self) -> Totals:
        """Return a copy of the current totals."""
        state, labels = self.state, self.labels
        byte_count = _CLASS_TOTALS_STRUCT.size * len(LABELS if labels is None else labels)
        rows = _CLASS_TOTALS_STRUCT.iter_unpack(self._class_totals[:byte_count])
        classes, scores = tuple(map(ClassTotals._make, rows)), bytes(self._score_histograms)
        return Totals(classes, state.vocabulary_size, scores, bool(state.has_texts), labels)

    @property
    def history(self) -> TrainingHistory:
        """When the model last learned, and which recent corrections it had misclassified."""
        return TrainingHistory(
            self.learned_at, self.state.correction_count, self.state.misclassified_mask
        )

    def set_history(self, history: TrainingHistory) -> None:
        """Continue from the `history` of another copy of the model."""
        self.learned_at, self.state.correction_count, self.state.misclassified_mask = history

    def dump_changed_slots(self, *, with_zeros: bool) -> Ints:
        """Return packed slots that include every count changed by learning or unlearning."""
        if isinstance(self.table, ClassCountTable):
            class_mask = self._class_state.dirty_flags
            return self.table.dump_slots(with_zeros=with_zeros, class_mask=class_mask)
        return self.table.dump_slots(with_zeros=with_zeros)

    def copy(self) -> Model:
        """Return a deep copy, which has no readers."""
        model = Model(self.settings, self.get_totals())
        model.table.copy_from(self.table)
        model.set_history(self.history)
        return model

    def rescale(self) -> None:
        """Advance the epochs, so that the stored counts are close to the decayed counts."""
        old_totals = self.get_totals()
        new_totals = advance_epochs(old_totals, self.settings)
        self.table.edit_slots(lambda slots: rescale_slots(slots, old_totals, new_totals))
        self.update(self.settings, new_totals)

    def sweep(self) -> None:
        """Rescale, drop the fully decayed tokens, and evict the lowest ranks over `max_tokens`."""
        self.rescale()
        slots = self.table.dump_slots()
        threshold = find_eviction_threshold(self.state, self.settings.max_tokens, lambda: [slots])
        get_kernels().evict_slots(self.state, slots, threshold.min_rank)
        self.table.replace_slots(slots, threshold.token_count)
        self.update(self.settings, self.get_totals()._replace(vocabulary=threshold.token_count))


class PartialModel(Model):
    """A model whose table holds only the keys that one message or one change needs."""

    _was_rescaled = False

    def _get_token_limit(self, settings: Settings) -> int:
        return _UNLIMITED_TOKENS

    def sweep(self) -> None:
        """Only rescale. Eviction needs every token, so the store does it."""
        self.rescale()
        self._was_rescaled = True

    @property
    def needs_sweep(self) -> bool:
        """Whether the full model would have been swept by now."""
        return self._was_rescaled or self.state.vocabulary_size > self.settings.max_tokens
