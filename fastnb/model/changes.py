"""The changes that a store can apply: learning, unlearning and new settings.

A change is tokenised before the model is locked. Under the lock, the store reads the ledger
entries of the change's `identities` and passes them to `plan`, which returns a `Plan` to apply.
"""

import abc
import array
import itertools
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fastnb.errors import MailboxWarning, ModelError, join_truncated
from fastnb.inputs.chunks import is_raw_mail, reject_raw_mail
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import (
    KEY_BYTES,
    LABELS,
    NO_EXAMPLE,
    SCORE_ONLY,
    TEXT,
    TRAIT,
    TRAIT_MASK,
)
from fastnb.kernels.abi.model_state import ExampleBatch, ModelState, UpdatePlan
from fastnb.model.labels import EncodedLabels, encode_class_labels, encode_spam_labels
from fastnb.model.ledger import Id, Ledger, LedgerEntry, find_first_occurrences, hash_id
from fastnb.model.plans import BatchPlan, EmptyPlan, Plan, TrainPlan, get_ledger_keys
from fastnb.model.state import Model
from fastnb.model.tokenising import TokenBatch, tokenise_labelled, tokenise_message
from fastnb.model.workspace import SMALL_MESSAGE_BYTES, acquire_workspace, release_workspace
from fastnb.results import ClassLabel, Learned
from fastnb.runtime.buffers import Bytes, Floats, Ints
from fastnb.settings import RULES, Settings
lazy from fastnb.inputs.labelled import LabelledMailboxes

type _ClassLabels = tuple[ClassLabel, ...] | None
_NO_ONLINE_OUTPUT = Floats(), Bytes()


class Change[R](abc.ABC):
    """An atomic change whose result is an `R`. It can be planned any number of times."""

    __slots__ = ()
    identities: Sequence[bytes] = ()  # whose ledger entries `plan` needs

    @abc.abstractmethod
    def plan(self, entries: Ledger, settings: Settings, classes: _ClassLabels = None) -> Plan[R]:
        """Return the plan for a model with `settings` and, if it is multiclass, `classes`.

        `entries` has the model's ledger entry for each of `identities` that has one.
        """


class _BatchChange[R](Change[R]):
    """A change to the counts and the ledger for the messages of `batch`."""

    def __init__(
        self, batch: TokenBatch, ids: Sequence[Id | None] | None, indices: Mapping[bytes, int]
    ) -> None:
        """`indices` has the message index of each identity to be changed."""
        self.batch, self._ids, self._index_by_identity = batch, ids, indices
        legacy = batch.legacy_identities
        self.identities = [*indices, *[legacy[key] for key in indices if key in legacy]]

    def _validate_settings(self, settings: Settings) -> None:
        needs_repeats = self.batch.is_distinct and not settings.ignores_repeats
        if settings.pairs != self.batch.has_pairs or needs_repeats:
            raise ModelError("the model was concurrently rebuilt with other settings: try again")

    def _match_entries(self, entries: Ledger) -> dict[bytes, bytes]:
        """Map each identity that the model has learned to its key in `entries`.

        An older model may have stored a mail under its legacy identity.
        """
        if not entries:
            return {}
        indices, legacy = self._index_by_identity, self.batch.legacy_identities
        matches = {identity: identity for identity in indices if identity in entries}
        if not legacy:
            return matches
        fallbacks = {legacy[key]: key for key in indices if key in legacy and key not in entries}
        return matches | {identity: key for key, identity in fallbacks.items() if key in entries}

    def _plan_removals(
        self, entries: Ledger, matches: Mapping[bytes, bytes], classes: _ClassLabels
    ) -> tuple[UpdatePlan, Ledger]:
        """Return the steps that unlearn `matches`, and the ledger entries that they remove."""
        steps = UpdatePlan()
        if not matches:
            return steps, {}
        removed_entries = [entries[key] for key in matches.values()]
        ids, indices = self._ids, map(self._index_by_identity.__getitem__, matches)
        keys = [
            self.batch.get_key_bytes(i) if ids is None or ids[i] is None else entry.keys
            for i, entry in zip(indices, removed_entries, strict=True)
        ]
        labels, weights, clocks, score_bins, _ = zip(*removed_entries, strict=True)
        max_code = max(len(LABELS if classes is None else classes) - 1, 0)
        removals = ExampleBatch()
        removals.attach(
            keys=Ints.copy_buffer(b"".join(keys)),
            offsets=_to_ints(itertools.accumulate((len(k) // KEY_BYTES for k in keys), initial=0)),
            order=_to_ints(range(len(keys))),
            labels=_to_ints(min(label, max_code) for label in labels),
            weights=Floats.wrap_buffer(array.array("d", weights)),
            clocks=_to_ints(clocks),
            score_bins=_to_ints(score_bins),
        )
        steps.attach(removals=removals, retrain_indices=_to_ints([NO_EXAMPLE] * len(keys)))
        return steps, dict(zip(matches.values(), removed_entries, strict=True))


class UnlearnChange(_BatchChange[int]):
    """Unlearns the messages of `batch`. The result is how many of them were in the ledger."""

    def __init__(self, batch: TokenBatch, ids: Sequence[Id | None] | None) -> None:
        identities = _resolve_identities(batch, ids)
        super().__init__(batch, ids, {key: i for i, key in enumerate(identities) if key})

    def plan(self, entries: Ledger, settings: Settings, classes: _ClassLabels = None) -> Plan[int]:
        self._validate_settings(settings)
        steps, removed_entries = self._plan_removals(entries, self._match_entries(entries), classes)
        if not removed_entries:
            return EmptyPlan(0)
        return BatchPlan(len(removed_entries), steps, removed_entries)


class TrainChange(_BatchChange[Learned]):
    """Learns the messages of `batch`, each identity only once."""

    def __init__(
        self,
        batch: TokenBatch,
        labels: bytes | EncodedLabels,
        ids: Sequence[Id | None] | None = None,
        *,
        weights: array.array[float] | None = None,
        again: bool = False,
        message_indices: Sequence[int] | None = None,
        online: bool = False,
        conflict_descriptions: Mapping[bytes, str] | None = None,
    ) -> None:
        """`message_indices` selects and orders the messages. The default is all of them.

        With `online`, each is classified just before it is learned, into the output buffers
        `scores` and `verdicts`. `conflict_descriptions` describes each identity that has two
        labels, for the warning.
        """
        labels = EncodedLabels(labels) if isinstance(labels, bytes) else labels
        identities = _resolve_identities(batch, ids)
        order = range(len(labels.codes)) if message_indices is None else message_indices
        if weights and 0 in weights:
            order = [i for i in order if weights[i]]
        indices: dict[bytes, int] = {}
        self._has_identities = any(identities)
        if self._has_identities:
            indices, conflicts = find_first_occurrences(identities, labels.codes, order)
            _warn_label_conflicts(conflicts, labels, conflict_descriptions or {})
        if ids is not None:
            # Of several texts with one id and one label, the last wins, as in separate calls.
            for i in order:
                j = indices.get(identity := identities[i] or b"", i)
                if j != i and get_ledger_keys(batch, ids, j) != get_ledger_keys(batch, ids, i):
                    indices[identity] = i
        super().__init__(batch, ids, indices)
        self._message_identities, self._message_indices = identities, order
        self._labels, self._weights = labels, weights
        self._should_relearn, self._is_online = again, online
        self.scores, self.verdicts = (
            (Floats.allocate(len(identities)), Bytes.allocate(len(identities)))
            if online
            else _NO_ONLINE_OUTPUT
        )

    def plan(
        self,
        entries: Ledger,
        settings: Settings,
        classes: _ClassLabels = None,
        overlay_state: ModelState | None = None,
    ) -> Plan[Learned]:
        """With `overlay_state`, the model is a user's, and its base model is used in scoring."""
        self._validate_settings(settings)
        labels = self._labels if classes is None else self._labels.remap_codes(classes)
        indices, matches = self._index_by_identity, self._match_entries(entries)
        unchanged_identities = {
            identity
            for identity, key in matches.items()
            if self._is_unchanged(entries[key], indices[identity], labels)
        }
        if unchanged_identities and not self._should_relearn:
            matches = {k: v for k, v in matches.items() if k not in unchanged_identities}
            indices = {k: i for k, i in indices.items() if k not in unchanged_identities}
        identities, order, known_count = self._message_identities, self._message_indices, 0
        if self._has_identities:
            known_count = sum(identities[i] in self._index_by_identity for i in order)
            known_count -= len(indices)
            order = [i for i in order if not (key := identities[i]) or indices.get(key) == i]
        result = Learned(len(order) - len(matches), len(matches), known_count)
        if not order and not self._is_online:
            return EmptyPlan(result)
        steps, removed_entries = self._plan_removals(entries, matches, classes)
        for removal_index, identity in enumerate(matches):
            if identity in unchanged_identities:
                steps.buffers["retrain_indices"].view[removal_index] = indices[identity]
        self._add_examples(steps, labels, order, settings)
        if overlay_state:
            steps.overlay_model = overlay_state
        return TrainPlan(
            result, steps, removed_entries, self.batch, self._ids, labels, order, indices
        )

    def _is_unchanged(self, entry: LedgerEntry, index: int, labels: EncodedLabels) -> bool:
        """Return whether `entry` has the label and the keys of message `index`."""
        if entry.label != labels.codes[index]:
            return False
        keys = get_ledger_keys(self.batch, self._ids, index)
        return _strip_traits(entry.keys) == _strip_traits(keys)

    def _add_examples(
        self, steps: UpdatePlan, labels: EncodedLabels, order: Sequence[int], settings: Settings
    ) -> None:
        """Add the steps that learn the messages at the indices in `order`."""
        batch, codes = self.batch, _to_ints(list(labels.codes))
        message_count = len(batch.identities)
        if self._is_online:
            for index in set(self._message_indices).difference(order):
                codes.view[index] = SCORE_ONLY
            steps.attach(scores=self.scores, verdicts=self.verdicts)
        examples = ExampleBatch()
        examples.attach(
            keys=batch.keys,
            offsets=batch.offsets,
            order=_to_ints(self._message_indices if self._is_online else order),
            labels=codes,
            weights=Floats.allocate(message_count),
            clocks=Ints.allocate(message_count),
            score_bins=Ints.allocate(message_count),
        )
        if RULES[settings.rule].interleaves_classes and len(order) > 1 and not self._is_online:
            class_ends = Ints.allocate(len(labels.names or LABELS))
            get_kernels().interleave_classes(examples, class_ends, Ints.allocate(3 * message_count))
        steps.attach(examples=examples)
        steps.has_texts, steps.has_unique_keys = None in batch.identities, batch.is_distinct
        if self._weights:
            steps.attach(sample_weights=Floats.wrap_buffer(self._weights))


class OverlayTrainChange(Change[Learned]):
    """Applies `change` to a user's model, on top of the base model in `overlay_state`."""

    def __init__(self, change: TrainChange, overlay_state: ModelState) -> None:
        self._change, self._overlay_state = change, overlay_state
        self.identities = change.identities

    def plan(
        self, entries: Ledger, settings: Settings, classes: _ClassLabels = None
    ) -> Plan[Learned]:
        return self._change.plan(entries, settings, classes, self._overlay_state)


def build_train_change(
    mail: LabelledMailboxes, *, pairs: bool, distinct: bool, again: bool, threads: int | None
) -> TrainChange:
    """Read and tokenise `mail`, and return the change that learns it."""
    batch, descriptions = tokenise_labelled(mail, pairs=pairs, distinct=distinct, threads=threads)
    return TrainChange(
        batch,
        bytes(mail.labels),
        again=again,
        message_indices=mail.selected_indices,
        conflict_descriptions=descriptions,
    )


class SingleTextChange(Change[Learned], Plan[Learned]):
    """Learns one text or record that has no id.

    It has no ledger entry, so it is its own plan, and one kernel call can tokenise and learn it.
    """

    __slots__ = ("_data", "_kind", "_label")
    result = Learned(1, 0, 0)

    def __init__(self, data: bytes, kind: int, label: Any) -> None:
        self._data, self._kind, self._label = data, kind, label

    def plan(
        self, entries: Ledger, settings: Settings, classes: _ClassLabels = None
    ) -> Plan[Learned]:
        return self

    def _encode_label(self, model: Model) -> EncodedLabels:
        return (encode_spam_labels if model.labels is None else encode_class_labels)([self._label])

    def _resolve_label_code(self, model: Model) -> int:
        """Return the code of a label that is new to `model`, or is not in its canonical form."""
        labels = self._encode_label(model)
        if model.labels is not None:
            labels = labels.remap_codes(model.labels)
            model.set_labels(labels.names)
        return labels.codes[0]

    def try_apply_in_place(self, model: Model) -> bool:
        data, code = self._data, model.codes_by_label.get(self._label)
        if not model.has_texts and self._kind == TEXT and model.has_only_mail:
            reject_raw_mail(data)
        if (length := len(data)) > SMALL_MESSAGE_BYTES:
            return False
        if code is None:
            code = self._resolve_label_code(model)
        workspace = acquire_workspace()
        workspace.message[:length] = data
        is_applied = get_kernels().learn_text(
            workspace.reference, model.reference, length, self._kind, code
        )
        release_workspace(workspace)
        model.learned_at = time.time()
        return is_applied > 0

    def list_keys(self, settings: Settings) -> Sequence[Ints]:
        return [tokenise_message(self._data, self._kind, pairs=settings.pairs).keys]

    def validate_text(self, has_only_mail: Callable[[], bool]) -> None:
        """Raise ValueError if the text is a raw mail and the model has learned only mail."""
        if self._kind == TEXT and is_raw_mail(self._data) and has_only_mail():
            reject_raw_mail(self._data)

    def to_train_change(self, pairs: bool, labels: EncodedLabels | None = None) -> TrainChange:
        """Return the equivalent batch change. Without `labels`, the label is ham or spam."""
        batch = tokenise_message(self._data, self._kind, pairs=pairs)
        return TrainChange(batch, labels or encode_spam_labels([self._label]))

    def apply_to_copy(self, model: Model) -> None:
        if not self.try_apply_in_place(model):
            change = self.to_train_change(model.settings.pairs, self._encode_label(model))
            change.plan({}, model.settings, model.labels).apply_to_copy(model)


class SettingsChange(Change[None], Plan[None]):
    """Changes the settings that need no retraining. It is its own plan."""

    result = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options

    def plan(self, entries: Ledger, settings: Settings, classes: _ClassLabels = None) -> Plan[None]:
        return self

    def apply_to_copy(self, model: Model) -> None:
        old_settings = model.settings
        settings = old_settings.replace_options(**self._options)
        if conflicts := old_settings.list_retraining_conflicts(settings):
            raise ModelError(f"{'; '.join(conflicts)}: changing that needs retraining")
        # A value that equals the stored one as displayed is accepted, but must not replace it.
        settings = settings._replace(half_life=old_settings.half_life, alpha=old_settings.alpha)
        model.update(settings, model.get_totals())
        if model.state.vocabulary_size > settings.max_tokens:
            model.sweep()


def _resolve_identities(
    batch: TokenBatch, ids: Sequence[Id | None] | None
) -> Sequence[bytes | None]:
    """Return each message's identity: the hash of its id if it has one, else that in `batch`."""
    if ids is None:
        return batch.identities
    pairs = zip(ids, batch.identities, strict=True)
    return [identity if id is None else hash_id(id) for id, identity in pairs]


def _strip_traits(keys: bytes) -> bytes:
    """Return `keys` without the trailing traits, which tokeniser 1 does not produce."""
    end = len(keys)
    while end and keys[end - KEY_BYTES] & TRAIT_MASK == TRAIT:
        end -= KEY_BYTES
    return keys[:end]


def _to_ints(values: Iterable[int]) -> Ints:
    return Ints.wrap_buffer(array.array("q", values))


def _warn_label_conflicts(
    conflicts: Mapping[bytes, int], labels: EncodedLabels, descriptions: Mapping[bytes, str]
) -> None:
    if conflicts:
        identities = sorted(conflicts, key=conflicts.__getitem__)
        details = [descriptions.get(key, f"index {conflicts[key]}") for key in identities]
        reason = "as both ham and spam" if labels.names is None else "with two labels"
        text = (
            f"skipped {len(conflicts)} message(s) given {reason} ({join_truncated(details, '; ')})"
        )
        warnings.warn(text, MailboxWarning, stacklevel=2)
