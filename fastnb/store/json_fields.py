"""Encode and validate the JSON for settings and totals, which model files and exports share.

The stored fields are listed here, separately from the in-memory structures. A new field in those
structures therefore changes no file until it is added here, with a migration.
"""

import array
import math
from collections.abc import Iterable, Mapping
from typing import Any

from fastnb.errors import ModelError
from fastnb.kernels.abi.constants import MAX_SLOTS, TOKENISER_VERSION
from fastnb.kernels.abi.model_state import MAX_CLASSES
from fastnb.model.labels import normalise_label
from fastnb.model.totals import ClassTotals, Totals, has_valid_epoch
from fastnb.results import ClassLabel
from fastnb.settings import ClassOptions, Settings

_SETTING_NAMES = (
    "half_life", "rule", "alpha", "pairs", "presence",
    "threshold", "ham_threshold", "min_messages", "max_tokens",
)  # fmt: skip
_BINARY_CLASS_NAMES = ("ham", "spam")
_CLASS_FIELD_TYPES = {
    "learned": int,
    "clock": int,
    "epoch": int,
    "messages": float,
    "tokens": float,
}
# A 65-bin histogram for each class, then two familiarity values, which format 1 lacks.
_HISTOGRAM_BIN_COUNT, _SCORES_LENGTH = 130, 132
_VOCABULARY_LIMIT = MAX_SLOTS // 4
# Low enough that the sum of a few stored numbers fits a kernel's int64.
MAX_STORED_NUMBER = 1 << 62


def encode_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as JSON data."""
    return {name: getattr(settings, name) for name in _SETTING_NAMES}


def encode_totals(totals: Totals, scores: Any) -> dict[str, Any]:
    """Return `totals` as JSON data. `scores` is `totals.scores` as the caller encodes it."""
    classes = [
        {name: getattr(class_totals, name) for name in _CLASS_FIELD_TYPES}
        for class_totals in totals.classes
    ]
    if totals.labels is None:
        fields: dict[str, Any] = dict(zip(_BINARY_CLASS_NAMES, classes, strict=True))
    else:
        fields = {"labels": totals.labels, "classes": classes}
    return fields | {
        "vocabulary": totals.vocabulary,
        "scores": scores,
        "has_texts": totals.has_texts,
    }


def _decode_settings(fields: Mapping[str, Any]) -> Settings:
    if fields["rule"] != "classes":
        return Settings.from_options(**fields)
    options = {name: fields[name] for name in ClassOptions.__annotations__}
    return Settings.from_class_options(**options)


def _decode_labels(fields: Mapping[str, Any]) -> tuple[ClassLabel, ...]:
    labels = tuple(map(normalise_label, fields["labels"]))
    if not len(set(labels)) == len(labels) == len(fields["classes"]) <= MAX_CLASSES:
        raise ValueError(
            f"labels must be unique, one per class and at most {MAX_CLASSES}, "
            f"got {len(labels)} ({len(set(labels))} unique) for {len(fields['classes'])} classes"
        )
    return labels


def _decode_class_totals(fields: Mapping[str, Any], settings: Settings) -> ClassTotals:
    if {name: type(value) for name, value in dict(fields).items()} == _CLASS_FIELD_TYPES:
        totals = ClassTotals(**fields)
        if (
            all(abs(value) < MAX_STORED_NUMBER for value in totals)
            and min(totals.learned, totals.messages, totals.tokens) >= 0
            and has_valid_epoch(totals, settings)
        ):
            return totals
    raise ValueError(f"a class has invalid totals: {fields!r:.200}")


def decode_settings_and_totals(
    settings_fields: Mapping[str, Any],
    totals_fields: Mapping[str, Any],
    scores: Iterable[float],
    tokeniser: int,
) -> tuple[Settings, Totals]:
    """Decode the stored JSON. Raise ValueError, TypeError or KeyError if it is invalid."""
    if tokeniser > TOKENISER_VERSION:
        raise ModelError(f"the model has tokeniser version {tokeniser}, which needs a newer fastnb")
    settings, vocabulary = _decode_settings(dict(settings_fields)), totals_fields["vocabulary"]
    bins = array.array("d", scores)
    if type(vocabulary) is not int or not 0 <= vocabulary < _VOCABULARY_LIMIT:
        raise ValueError(
            f"vocabulary must be an int in [0, {_VOCABULARY_LIMIT}), got {vocabulary!r:.50}"
        )
    if len(bins) == _HISTOGRAM_BIN_COUNT:
        bins.extend([0.0] * (_SCORES_LENGTH - _HISTOGRAM_BIN_COUNT))
    if len(bins) != _SCORES_LENGTH or not math.isfinite(sum(bins)) or min(bins) < 0:
        raise ValueError(f"scores must be {_SCORES_LENGTH} finite, non-negative numbers")
    labels = _decode_labels(totals_fields) if settings.has_classes else None
    if labels is None:
        class_fields = [totals_fields[name] for name in _BINARY_CLASS_NAMES]
    else:
        class_fields = totals_fields["classes"]
    classes = tuple(_decode_class_totals(fields, settings) for fields in class_fields)
    has_texts = bool(totals_fields["has_texts"])
    return settings, Totals(classes, vocabulary, bins.tobytes(), has_texts, labels)
