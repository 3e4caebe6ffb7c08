"""Validate the caller's labels and weights, and encode them for the kernels."""

import array
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fastnb.errors import ModelError
from fastnb.kernels.abi.constants import HAM, SPAM
from fastnb.kernels.abi.model_state import MAX_CLASSES
from fastnb.results import ClassLabel

# The keys 0 and 1 also match False and True.
SPAM_CODES: dict[Any, int] = {"ham": HAM, "spam": SPAM, 0: HAM, 1: SPAM}
_MAX_LABEL_LENGTH = 1000  # characters; every change to a model file rewrites all of the labels
# Counts are float32, so a larger weight would round away the other messages' counts.
_MAX_WEIGHT = 1e6


class EncodedLabels(NamedTuple):
    """Each message's class code: an index into `names`, or HAM or SPAM if that is None."""

    codes: Sequence[int]
    names: tuple[ClassLabel, ...] | None = None

    def remap_codes(self, model_labels: tuple[ClassLabel, ...]) -> EncodedLabels:
        """Return the same labels encoded against `model_labels`, with new names appended."""
        assert self.names is not None
        names = tuple(dict.fromkeys((*model_labels, *self.names)))
        if len(names) > MAX_CLASSES:
            raise ModelError(f"a model has at most {MAX_CLASSES:,} classes, not {len(names):,}")
        codes_by_name = {name: code for code, name in enumerate(names)}
        new_codes = [codes_by_name[name] for name in self.names]
        return EncodedLabels(list(map(new_codes.__getitem__, self.codes)), names)


def _encode_spam_label(label: Any) -> int:
    try:
        return SPAM_CODES[label.lower() if isinstance(label, str) else label]
    except KeyError, TypeError:
        text = f"label must be 'ham' or 'spam', False or True, or 0 or 1, not {label!r}"
        raise ValueError(f"{text}: for other labels, use MultiClassifier") from None


def encode_spam_labels(labels: Sequence[Any]) -> EncodedLabels:
    """Encode `labels` for a binary model."""
    try:
        return EncodedLabels(bytes(map(SPAM_CODES.__getitem__, labels)))
    except KeyError, TypeError:
        return EncodedLabels(bytes(map(_encode_spam_label, labels)))


def normalise_label(label: Any) -> ClassLabel:
    """Return `label` as a built-in str, int or bool."""
    if isinstance(label, str):
        if len(label) > _MAX_LABEL_LENGTH:
            raise ValueError(
                f"label must have at most {_MAX_LABEL_LENGTH:,} characters, not {len(label):,}: "
                "is it a message?"
            )
        return "".join(label)  # converts a subclass, such as an enum member
    label = label.item() if hasattr(label, "item") else label
    if not hasattr(label, "__index__"):
        raise TypeError(f"label must be a str or an int, not {label!r}")
    return label if isinstance(label, bool) else operator.index(label)


def encode_class_labels(labels: Sequence[Any]) -> EncodedLabels:
    """Encode `labels` for a multiclass model. The names are sorted, so row order has no effect."""
    try:
        unique_labels = set(labels)
    except TypeError:
        unique_labels = set(map(normalise_label, labels))
    names = sorted(
        map(normalise_label, unique_labels), key=lambda name: (isinstance(name, str), name)
    )
    codes_by_name = {name: code for code, name in enumerate(names)}
    return EncodedLabels(list(map(codes_by_name.__getitem__, labels)), tuple(names))


def encode_class_indices(indices: Sequence[int], classes: Sequence[ClassLabel]) -> EncodedLabels:
    """Encode labels that are `indices` into `classes`, which may contain duplicates."""
    codes, names = encode_class_labels(classes)
    return EncodedLabels(list(map(codes.__getitem__, indices)), names)


def validate_weights(weights: Iterable[Any]) -> array.array[float]:
    """Return `weights` as doubles, or raise if one is not a number in range."""
    try:
        values = array.array("d", iter(weights))
    except TypeError as error:
        raise TypeError(f"weight must be a number: {error}") from None
    for value in values:
        if not 0 <= value <= _MAX_WEIGHT:
            raise ValueError(f"weight must be from 0 to {_MAX_WEIGHT:g}, not {value}")
    return values
