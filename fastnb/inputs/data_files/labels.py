"""Resolve label strings, from a file or the command line, to classes or to HAM and SPAM."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
lazy import difflib

from fastnb.errors import join_truncated
from fastnb.inputs.data_files.blocks import DataError
from fastnb.kernels.abi.constants import HAM, SPAM
from fastnb.results import ClassLabel
lazy from fastnb.inputs.data_files.data_file import RecordBlock

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
# Labels such as "yes" and "junk" are not guessed: the column could mean "is legitimate", and
# inverted labels would lose legitimate mail.
_CODES_BY_LABEL = {"ham": HAM, "0": HAM, "false": HAM, "spam": SPAM, "1": SPAM, "true": SPAM}
_LABEL_HINT = "use ham and spam, 0 and 1, or false and true"
_MIN_TYPO_SIMILARITY = 0.65  # about two matching letters in three
_MAX_DISPLAY_LENGTH = 30
# In a file of ham and spam, other labels are outliers if at most one row in this many has them.
# The limit is higher for labels that look like typos.
_MIN_ROWS_PER_OUTLIER, _MIN_ROWS_PER_TYPO = 50, 10


def _normalise_label(label: ClassLabel) -> str:
    return " ".join(str(label).casefold().split())


def match_labels(
    texts: Iterable[str], model_classes: Sequence[ClassLabel] = ()
) -> dict[str, ClassLabel]:
    """Map each of `texts` to one of `model_classes`, ignoring case and spaces, or to a new class.

    New texts that differ only in case or spaces all map to the first of them.

    >>> match_labels(["2", "7", "true"], model_classes=[2, True])
    {'2': 2, '7': 7, 'true': True}
    """
    string_classes = {label: label for label in model_classes if isinstance(label, str)}
    classes_by_key = {_normalise_label(label): label for label in reversed(model_classes)}
    has_numbers = bool(model_classes) and not string_classes
    matches: dict[str, ClassLabel] = {}
    for text in texts:
        if text in string_classes:
            matches[text] = string_classes[text]
        else:
            new_class = int(text) if has_numbers and _INTEGER.fullmatch(text) else text
            matches[text] = classes_by_key.setdefault(_normalise_label(text), new_class)
    merges = [
        f"{text!r} as {label!r}"
        for text, label in matches.items()
        if isinstance(label, str) and label != text
    ]
    if merges:
        warning = f"merged labels that differ only in case or spaces: {join_truncated(merges)}"
        warnings.warn(warning, stacklevel=2)
    return matches


def map_binary_labels(labels: Iterable[str]) -> dict[str, int] | None:
    """Map each of `labels` to HAM or SPAM, or return None if any label is neither."""
    try:
        return {label: _CODES_BY_LABEL[label.lower()] for label in set(labels)}
    except KeyError:
        return None


def _find_non_binary_labels(labels: Iterable[str]) -> list[str]:
    return [label for label in dict.fromkeys(labels) if map_binary_labels([label]) is None]


def _format_labels(labels: list[str]) -> str:
    return join_truncated([repr(label[:_MAX_DISPLAY_LENGTH]) for label in labels])


def encode_binary_labels(records: RecordBlock) -> bytes:
    """Return HAM or SPAM for each record. Raise DataError for any other label."""
    if (codes := map_binary_labels(records.labels)) is not None:
        return bytes(map(codes.__getitem__, records.labels))
    invalid_labels = _find_non_binary_labels(records.labels)
    location = records.format_location(records.labels.index(invalid_labels[0]))
    raise DataError(
        f"{location}: this needs a spam filter, for which the label(s) "
        f"{_format_labels(invalid_labels)} mean neither ham nor spam; {_LABEL_HINT}"
    )


def _is_typo(label: str) -> bool:
    return bool(
        difflib.get_close_matches(label.lower(), _CODES_BY_LABEL, cutoff=_MIN_TYPO_SIMILARITY)
    )


def reject_outlier_labels(
    row_counts: Mapping[str, int], first_locations: Mapping[str, str]
) -> None:
    """Raise DataError if the labels, which key both mappings, are ham, spam and a few outliers."""
    outliers = _find_non_binary_labels(first_locations)
    codes = map_binary_labels(row_counts.keys() - outliers) or {}
    if not outliers or len(set(codes.values())) < 2:
        return
    outlier_count, total = sum(row_counts[label] for label in outliers), sum(row_counts.values())
    if all(label.removeprefix("-").isdecimal() for label in row_counts):
        # Among classes such as 0, 1 and 2, one may be rare.
        is_error = outlier_count == 1 and total >= _MIN_ROWS_PER_OUTLIER
    elif outlier_count <= max(total // _MIN_ROWS_PER_TYPO, 1) and all(map(_is_typo, outliers)):
        is_error = True
    else:
        is_error = outlier_count <= max(total // _MIN_ROWS_PER_OUTLIER, total >= _MIN_ROWS_PER_TYPO)
    if is_error:
        raise DataError(
            f"{first_locations[outliers[0]]}: the labels are ham and spam, except for "
            f"{outlier_count} row(s) of {_format_labels(outliers)}; {_LABEL_HINT}, "
            "or pass --many-classes to keep them all as classes"
        )
