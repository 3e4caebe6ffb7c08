"""Open a model file as a `BinaryModel` or a `MulticlassModel`, so that commands need not branch.

`open_model` selects the class. Each class holds what the commands print or accept for its kind.
"""

import abc
import os
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from fastnb import Activity, ClassClue, Classifier, Clue
from fastnb.cli.defaults import warn_if_undertrained
from fastnb.errors import escape_unprintable, join_truncated
from fastnb.inputs.chunks import Message
from fastnb.kernels.abi.constants import VERDICTS
from fastnb.model.scoring import BinaryRowScorer, MulticlassRowScorer, RowScorer
from fastnb.results import ClassLabel
from fastnb.settings import DEFAULT_TIMEOUT, ClassOptions, reject_spam_options
from fastnb.store.sqlite.file_store import FileStore
lazy from fastnb import MultiClassifier

_MAX_OTHER_CLASSES = 3  # in an explanation's summary


class Explanation(NamedTuple):
    """What `fastnb explain` prints for one message."""

    summary: str
    json_fields: dict[str, Any]
    clues: Sequence[Clue | ClassClue]
    # The heading and the clue's field name of each count column. If empty, there is no table.
    count_columns: Sequence[tuple[str, str]]
    footer: str = ""


class CommandModel(abc.ABC):
    """A `classifier`, with the operations that differ between the two kinds of model."""

    description: ClassVar[str]
    row_scorer: ClassVar[RowScorer]
    classifier: Classifier | MultiClassifier

    @abc.abstractmethod
    def get_classes(self) -> list[ClassLabel] | None:
        """Return the learned classes, or None if they are always ham and spam."""

    @abc.abstractmethod
    def get_output_labels(self) -> Sequence[Hashable]:
        """Return the verdicts or classes that a message can get."""

    @abc.abstractmethod
    def store_settings(self, settings: Mapping[str, Any]) -> None:
        """Store `settings` in the model, rejecting those that it lacks."""

    @abc.abstractmethod
    def warn_if_undertrained(self) -> None:
        """Print a warning if the model has learned too few messages to classify."""

    @abc.abstractmethod
    def format_message_counts(self) -> str:
        """Return the end of the sentence "The model has", which `fastnb train` prints."""

    @abc.abstractmethod
    def collect_info(self, file_size: int) -> dict[str, Any]:
        """Return the fields of `fastnb info --json`, except for `path`."""

    @abc.abstractmethod
    def format_info(self, fields: dict[str, Any]) -> list[str]:
        """Return the lines of `fastnb info` for the JSON `fields`, which may be modified."""

    @abc.abstractmethod
    def explain_message(self, message: Message) -> Explanation:
        """Classify `message`, and return the result with its clues."""


def _collect_common_info(token_count: int, file_size: int, activity: Activity) -> dict[str, Any]:
    seconds = activity.last_learned
    timestamp = seconds and time.strftime("%FT%TZ", time.gmtime(seconds))  # ISO 8601, in UTC
    return {"tokens": token_count, "bytes": file_size, "last_learned": timestamp}


def _format_fields(fields: dict[str, Any]) -> list[str]:
    fields["last_learned"] = fields["last_learned"] or "not known"
    lines = []
    for name, value in fields.items():
        text = f"{value:.6g}" if isinstance(value, float) else escape_unprintable(str(value))
        lines.append(f"{name.replace('_', ' '):<15}{text}")
    return lines


class BinaryModel(CommandModel):
    """A spam filter."""

    description, row_scorer = "a spam filter", BinaryRowScorer()

    def __init__(self, classifier: Classifier) -> None:
        self.classifier: Classifier = classifier

    def get_classes(self) -> None:
        return None

    def get_output_labels(self) -> Sequence[Hashable]:
        return VERDICTS

    def store_settings(self, settings: Mapping[str, Any]) -> None:
        self.classifier.configure(**settings)

    def warn_if_undertrained(self) -> None:
        warn_if_undertrained(self.classifier.info())

    def format_message_counts(self) -> str:
        info = self.classifier.info()
        return f"{info.ham_messages} ham and {info.spam_messages} spam."

    def collect_info(self, file_size: int) -> dict[str, Any]:
        info, activity = self.classifier.info(), self.classifier.activity()
        return {
            "ham_messages": info.ham_messages,
            "spam_messages": info.spam_messages,
            **_collect_common_info(info.tokens, file_size, activity),
            "recent_corrections": activity.corrections,
            "misfiled": activity.misfiled,
            **info.settings._asdict(),
        }

    def format_info(self, fields: dict[str, Any]) -> list[str]:
        correction_count = fields.pop("recent_corrections")
        fields["misfiled"] = f"{fields['misfiled']} of the last {correction_count} corrections"
        return _format_fields(fields)

    def explain_message(self, message: Message) -> Explanation:
        result, clues = self.classifier.classify(message), self.classifier.explain(message)
        verdict, log_odds, probability = result
        prior = log_odds - sum(clue.log_odds for clue in clues)  # so the column sums to `log_odds`
        return Explanation(
            f"{verdict}: log-odds {log_odds:.2f}, probability {probability:.4f}",
            result._asdict() | {"prior": prior},
            clues,
            [("ham", "ham"), ("spam", "spam")],
            f"{prior:+8.2f}  from the prior",
        )


def _stringify_labels(clue: ClassClue) -> ClassClue:
    rival = None if clue.rival is None else str(clue.rival)
    return clue._replace(label=str(clue.label), rival=rival)


class MulticlassModel(CommandModel):
    """A model of any number of classes."""

    description, row_scorer = "a model of many classes", MulticlassRowScorer()

    def __init__(self, classifier: MultiClassifier) -> None:
        self.classifier: MultiClassifier = classifier

    def get_classes(self) -> list[ClassLabel]:
        return self.classifier.classes

    def get_output_labels(self) -> Sequence[Hashable]:
        return self.classifier.classes

    def store_settings(self, settings: Mapping[str, Any]) -> None:
        reject_spam_options(settings)
        self.classifier.configure(**settings)

    def warn_if_undertrained(self) -> None:
        pass  # it has no `min_messages`

    def format_message_counts(self) -> str:
        counts = self.classifier.info().messages
        total = f"{sum(counts.values())} messages in {len(counts)} class{'es' * (len(counts) != 1)}"
        details = join_truncated([f"{label} ({count})" for label, count in counts.items()])
        return f"{total}{': ' * bool(counts)}{details}"

    def collect_info(self, file_size: int) -> dict[str, Any]:
        settings, counts, posting_count = self.classifier.info()
        return {
            "messages": sum(counts.values()),
            "classes": list(counts),
            "class_messages": counts,
            **_collect_common_info(posting_count, file_size, self.classifier.activity()),
            **{name: getattr(settings, name) for name in ("rule", *ClassOptions.__annotations__)},
        }

    def format_info(self, fields: dict[str, Any]) -> list[str]:
        counts = fields.pop("class_messages")
        lines = _format_fields(fields | {"classes": len(counts)})
        rows = [f"{count:8}  {escape_unprintable(str(label))}" for label, count in counts.items()]
        return [*lines, "", "messages  class", *rows] if rows else lines

    def explain_message(self, message: Message) -> Explanation:
        label = self.classifier.predict(message)
        # Labels are strings, as in the rows of `score`, because JSON keys must be.
        name, clues = str(label), list(map(_stringify_labels, self.classifier.explain(message)))
        probabilities = self.classifier.probabilities(message)
        probability = probabilities[label]
        fields = {"label": name, "probability": probability, "probabilities": probabilities}
        summary = f"{escape_unprintable(name)}: probability {probability:.4f}"
        cells = [f"{key} {value:.4f}" for key, value in probabilities.items() if key != label]
        if cells:
            summary += f"\nnext: {escape_unprintable(', '.join(cells[:_MAX_OTHER_CLASSES]))}"
        if not clues:
            footer = "\nNo token that the model knows tells this class from the next."
            return Explanation(summary, fields, clues, [], footer)
        rival = "-" if clues[0].rival is None else str(clues[0].rival)
        return Explanation(summary, fields, clues, [(name, "count"), (rival, "rival_count")])


def open_model(
    path: str,
    *,
    base: str | None = None,
    readonly: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    **settings: Any,
) -> CommandModel:
    """Open a binary or multiclass model, as its file specifies. A `base` requires a binary one."""
    store = FileStore(os.path.abspath(path), readonly=True, timeout=timeout)
    options: dict[str, Any] = {"readonly": readonly, "timeout": timeout, **settings}
    if base is not None or not store.get_settings().has_classes:
        return BinaryModel(Classifier.open(path, base=base, **options))
    reject_spam_options(settings)
    return MulticlassModel(MultiClassifier.open(path, **options))
