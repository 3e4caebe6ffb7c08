"""The result types of the API."""

import gc
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from fastnb.settings import Settings

type Label = Literal["ham", "spam"]
type Verdict = Literal["ham", "unsure", "spam"]
type ClassLabel = str | int
type Role = Literal["ham", "spam", "skip"]


def build_named_tuples[T: tuple[Any, ...]](tuple_type: type[T], *columns: Iterable[Any]) -> list[T]:
    """Return a `tuple_type` for each row of `columns`, without a Python call per row."""
    create_tuple: Callable[..., T] = tuple.__new__
    # The tuples have no cycles, but would trigger collections that take longer than scoring.
    was_gc_enabled = gc.isenabled()
    try:
        gc.disable()
        return list(map(create_tuple, itertools.repeat(tuple_type), zip(*columns, strict=True)))
    finally:
        if was_gc_enabled:
            gc.enable()


class Result(NamedTuple):
    """A message's verdict, its natural-log odds of spam, and its probability of spam."""

    verdict: Verdict
    log_odds: float
    probability: float


class Row(NamedTuple):
    """One message of a mailbox. `index` counts from 0."""

    source: str
    index: int  # type: ignore[assignment]
    verdict: Verdict
    log_odds: float
    probability: float
    message_id: str
    from_: str
    subject: str


setattr(Row, "from", Row.from_)  # the column name, for `getattr`


class Token(NamedTuple):
    """A word, a pair of words or a name, and the part of the message that it came from."""

    text: str
    zone: str


class Clue(NamedTuple):
    """A token, its decayed counts, and its contribution to the score."""

    token: str
    zone: str
    ham: float
    spam: float
    log_odds: float


class ClassClue(NamedTuple):
    """A token, its decayed counts in the classes `label` and `rival`, and its contribution.

    `log_odds` are for `label` against `rival`, before calibration.
    """

    token: str
    zone: str
    label: ClassLabel
    count: float  # type: ignore[assignment]
    rival: ClassLabel | None
    rival_count: float
    log_odds: float


class Prediction(NamedTuple):
    """A message's most probable class, and its probability."""

    label: ClassLabel
    probability: float


class ClassesInfo(NamedTuple):
    """A multiclass model's settings, its message count per class, and its number of postings."""

    settings: Settings
    messages: dict[ClassLabel, int]
    tokens: int


class Counts(NamedTuple):
    """A token's counts in ham and in spam, decayed to the present."""

    ham: float
    spam: float


class Learned(NamedTuple):
    """How many messages were new, replaced their ledger entry, or were already learned."""

    new: int
    moved: int
    known: int


class Taken(NamedTuple):
    """The message counts of one mail folder. `taken` messages were labelled with its `role`."""

    name: str
    role: Role
    taken: int
    unread: int
    deleted: int
    skipped: int  # because of `role`, or as duplicates in All Mail of mail in another folder


class Activity(NamedTuple):
    """When a model last learned, and how many of its last `corrections` it had `misfiled`.

    `last_learned` is in seconds since the Unix epoch, or None if it is unknown.
    """

    last_learned: float | None
    corrections: int
    misfiled: int


class Info(NamedTuple):
    """A model's settings, how many messages it has learned (undecayed), and its size."""

    settings: Settings
    ham_messages: int
    spam_messages: int
    tokens: int

    @property
    def missing(self) -> str:
        """A description of the messages that verdicts still require, or an empty string."""
        min_count, counts = self.settings.min_messages, self._get_message_counts().items()
        return " and ".join(
            f"{min_count - count} more {label}" for label, count in counts if count < min_count
        )

    def _get_message_counts(self) -> dict[str, int]:
        return {"ham": self.ham_messages, "spam": self.spam_messages}


class LayeredInfo(Info):
    """The `Info` of a user model. `base` is the `Info` of its base model."""

    base: Info

    def _get_message_counts(self) -> dict[str, int]:
        return {
            label: count + self.base._get_message_counts()[label]
            for label, count in super()._get_message_counts().items()
        }
