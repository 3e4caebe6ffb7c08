"""A fast, accurate naive Bayes spam filter.

>>> from fastnb import Classifier
>>> classifier = Classifier(rule="counts", pairs=False, half_life=None, min_messages=1)
>>> classifier.learn_many(["cheap pills", "lunch today"], ["spam", "ham"])
Learned(new=2, moved=0, known=0)
>>> round(classifier.score("cheap pills today"), 3)  # ln 2 + ln 2 - ln 2
0.693
"""

# The imports are lazy, because `fastnb filter` must pass mail on even if one of them fails.
lazy from fastnb import models
lazy from fastnb.classifier import Classifier, tokens
lazy from fastnb.errors import (
    BusyModelError,
    Error,
    MailboxError,
    MailboxWarning,
    ModelError,
    UnreadableModelError,
)
lazy from fastnb.inputs.accounts.account import Account
lazy from fastnb.inputs.mailboxes.mailbox import Mailbox, read_mailbox
lazy from fastnb.multiclass import MultiClassifier
lazy from fastnb.results import (
    Activity,
    ClassClue,
    ClassesInfo,
    Clue,
    Counts,
    Info,
    Learned,
    Prediction,
    Result,
    Row,
    Taken,
    Token,
)
lazy from fastnb.settings import Settings
lazy from fastnb.version import __version__ as __version__

__all__ = [
    "Account", "Activity", "BusyModelError", "ClassClue", "ClassesInfo", "Classifier", "Clue",
    "Counts", "Error", "Info", "Learned", "Mailbox", "MailboxError", "MailboxWarning", "ModelError",
    "MultiClassifier", "Prediction", "Result", "Row", "Settings", "Taken", "Token",
    "UnreadableModelError", "models", "read_mailbox", "tokens",
]  # fmt: skip
