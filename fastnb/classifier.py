"""The spam filter: a thin API over a store and its binary model."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, Unpack

lazy import numpy as np
lazy from numpy.typing import NDArray

from fastnb.base_classifier import BaseClassifier
from fastnb.inputs.chunks import Chunk, Message, reject_single_message
from fastnb.inputs.messages import iter_message_chunks
from fastnb.kernels.abi.constants import COLUMNS, LABELS, MIN_LOG_ODDS, PAIR_BIT, VERDICTS
from fastnb.model.changes import build_train_change
from fastnb.model.labels import EncodedLabels, encode_spam_labels
from fastnb.model.scoring import (
    BinaryRowScorer,
    ScoreBatch,
    classify_keys,
    classify_small_message,
    compute_probabilities,
    score_chunk,
)
from fastnb.model.views import ScoringModel
from fastnb.results import (
    Clue,
    Counts,
    Info,
    LayeredInfo,
    Learned,
    Result,
    Row,
    Token,
    build_named_tuples,
)
from fastnb.runtime.buffers import Floats
from fastnb.settings import DEFAULT_TIMEOUT, Options, Settings
from fastnb.store.base import Store
from fastnb.store.memory import MemoryStore
lazy from fastnb.inputs.accounts.account import Account
lazy from fastnb.inputs.labelled import LabelledMailboxes
lazy from fastnb.inputs.mailboxes.mailbox import Mailbox, Mailboxes, Path, as_mailbox
lazy from fastnb.model.explaining import explain_message, trace_tokens
lazy from fastnb.model.named_rows import NamedRowBuilder


class Classifier(BaseClassifier[Iterator[Row], Iterator[Any]]):
    """A thread-safe spam filter. docs/python.md describes the options.

    A message is raw mail as bytes, an `email.message.Message`, a plain text as a str, or a record
    of named fields. A label is "ham" or "spam", False or True, or 0 or 1.

    >>> classifier = Classifier(min_messages=1)
    >>> classifier.learn_many(["win a cash prize", "lunch is at noon"], ["spam", "ham"])
    Learned(new=2, moved=0, known=0)
    >>> classifier.score("a cash prize") > classifier.score("lunch at noon")
    True
    """

    _has_classes = False
    _row_scorer = BinaryRowScorer()
    _build_settings = Settings.from_options

    def __init__(self, **options: Unpack[Options]) -> None:
        """Create an empty classifier in memory."""
        super().__init__(MemoryStore(self._create_empty_snapshot(options)))

    @classmethod
    def open(
        cls,
        path: Path,
        *,
        base: Path | Classifier | None = None,
        create: bool = False,
        readonly: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        **options: Unpack[Options],
    ) -> Self:
        """Open the model file at `path`. Changes are written to it, and shared between processes.

        `options` must match the stored settings, except that verdict settings can be overridden
        for this classifier. A call waits `timeout` seconds for a locked file.

        `base` is a shared model that is also used for scoring, and is never changed. With a
        `base`, a `readonly` classifier treats a missing file as an empty model.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = f"{directory}/model"
        ...     _ = Classifier.open(path, create=True).learn("cheap pills", "spam")
        ...     Classifier.open(path).info().spam_messages
        1
        """
        if base is not None and not isinstance(base, Classifier):
            base = Classifier.open(base, readonly=True, timeout=timeout)
        base_store = None if base is None else base._store
        return cls._open_file(path, create, readonly, timeout, options, base_store)

    def configure(self, **options: Unpack[Options]) -> None:
        """Store settings that need no retraining. They replace any overrides passed to `open`."""
        self._apply_settings(options)

    def info(self) -> Info:
        """Return the settings, the message counts and the number of tokens."""
        user_info = _build_info(self._store)
        if self._store.base_store is None:
            return user_info
        info = LayeredInfo(*user_info)
        info.base = _build_info(self._store.base_store)
        return info

    def _format_summary(self) -> str:
        _, ham_count, spam_count, token_count = self.info()
        return f"{ham_count:,} ham, {spam_count:,} spam, {token_count:,} tokens"

    # Learning

    def _encode_labels(self, labels: Sequence[Any]) -> EncodedLabels:
        return encode_spam_labels(labels)

    def learn_mailbox(
        self,
        mailbox: Path | Mailbox,
        label: str | int,
        *,
        start: int = 0,
        stop: int | None = None,
        again: bool = False,
        threads: int | None = None,
    ) -> Learned:
        """Learn every message of an mbox, a Maildir or a directory, with one label."""
        name = LABELS[encode_spam_labels([label]).codes[0]]
        return self.learn_mailboxes(
            **{name: [as_mailbox(mailbox, start, stop)]}, again=again, threads=threads
        )

    def learn_mailboxes(
        self,
        ham: Mailboxes = (),
        spam: Mailboxes = (),
        *,
        again: bool = False,
        threads: int | None = None,
    ) -> Learned:
        """Learn both classes together, which is more accurate than one after the other."""
        return self._learn_labelled(ham, spam, None, again, threads)

    def learn_account(
        self, account: Path | Account, *, again: bool = False, threads: int | None = None
    ) -> Learned:
        """Learn a whole mail `account`: its junk as spam, and its read mail as ham."""
        return self._learn_labelled((), (), account, again, threads)

    def _learn_labelled(
        self,
        ham: Mailboxes,
        spam: Mailboxes,
        account: Path | Account | None,
        again: bool,
        threads: int | None,
    ) -> Learned:
        mail = LabelledMailboxes(ham, spam, account)
        pairs, distinct = self._store.has_training_pairs(), self._store.can_drop_repeats()
        change = build_train_change(
            mail, pairs=pairs, distinct=distinct, again=again, threads=threads
        )
        return self._store.apply_change(change)

    # Scoring

    def score(self, message: Message) -> float:
        """Return the natural-log odds that `message` is spam."""
        return self._run_on_message(message, classify_small_message, classify_keys)[0]

    def classify(self, message: Message) -> Result:
        """Return the verdict for `message`, with its score and its probability of spam.

        >>> Classifier().classify("Nothing has been learned yet").verdict
        'unsure'
        """
        score, verdict = self._run_on_message(message, classify_small_message, classify_keys)
        # The formula of `compute_probabilities`, inlined to save a kernel call.
        probability = 1 / (1 + math.exp(-score if score > MIN_LOG_ODDS else -MIN_LOG_ODDS))
        return tuple.__new__(Result, (VERDICTS[verdict], score, probability))

    def score_many(
        self, messages: Iterable[Message], *, threads: int | None = None
    ) -> NDArray[np.float64]:
        """Return each message's log-odds, in order. They do not depend on `threads`."""
        reject_single_message(messages)
        return _concatenate_scores(
            self.map_chunks(score_chunk, iter_message_chunks(messages), threads)
        )

    def score_mailbox(
        self,
        mailbox: Path | Mailbox,
        *,
        start: int = 0,
        stop: int | None = None,
        threads: int | None = None,
    ) -> NDArray[np.float64]:
        """Return the log-odds of each message of an mbox, a Maildir or a directory."""
        chunks = as_mailbox(mailbox, start, stop).iter_work_items()
        return _concatenate_scores(self.map_chunks(score_chunk, chunks, threads))

    def classify_many(
        self, messages: Iterable[Message], *, threads: int | None = None
    ) -> list[Result]:
        """Return the result of `classify` for each message, in order."""
        reject_single_message(messages)
        batches = list(self.map_chunks(score_chunk, iter_message_chunks(messages), threads))
        verdicts = map(VERDICTS.__getitem__, b"".join(batch.verdicts.view for batch in batches))
        scores = Floats.wrap_buffer(bytearray().join(batch.scores for batch in batches)).view
        return build_named_tuples(Result, verdicts, scores, compute_probabilities(scores))

    def _get_default_row_builder(self) -> Callable[[ScoringModel, Chunk], Iterable[Any]]:
        return NamedRowBuilder(COLUMNS, self._row_scorer, row_type=Row).build_rows

    def _join_rows(self, row_groups: Iterator[Iterable[Any]]) -> Iterator[Any]:
        return (row for rows in row_groups for row in rows)

    # Inspection

    def explain(self, message: Message) -> list[Clue]:
        """Return the known tokens as clues, strongest first. They and `prior` sum to the score.

        >>> classifier = Classifier(rule="counts", half_life=None)
        >>> _ = classifier.learn_many(["cheap pills", "cheap lunch"], ["spam", "ham"])
        >>> [(clue.token, round(clue.log_odds, 3)) for clue in classifier.explain("pills, cheap")]
        [('pills', 0.693), ('cheap', 0.0)]
        """

        def list_clues(model: ScoringModel, *_: object) -> list[Clue]:
            return explain_message(model, message)

        return self._run_on_message(message, list_clues, list_clues)

    @property
    def prior(self) -> float:
        """The score of a message with no known token."""
        return self.score("")

    def counts(self, word: str) -> Counts:
        """Return the current decayed counts of a body `word`, or of a pair of words."""
        if not isinstance(word, str):
            raise TypeError(f"word must be a str, not {type(word).__name__}")
        keys, word_tokens = trace_tokens(word, pairs=True)
        if len(keys) > 1 and not (len(keys) == 3 and keys[2] & PAIR_BIT):
            raise ValueError(f"word must be one word or a pair, not {word!r}: see fastnb.tokens")
        clues = (clue for clue in self.explain(word) if clue.token == word_tokens[-1].text)
        return next((Counts(clue.ham, clue.spam) for clue in clues), Counts(0.0, 0.0))


def tokens(message: Message, *, pairs: bool = True, traits: bool = False) -> list[Token]:
    """Return the tokens that scoring extracts from `message`, in order and with duplicates.

    `traits` includes a plain text's traits, such as its length, which only the adaptive rule uses.

    >>> [token.text for token in tokens("Cheap pills")]
    ['cheap', 'pills', 'cheap pills']
    """
    return trace_tokens(message, pairs=pairs, traits=traits)[1]


def _build_info(store: Store) -> Info:
    settings, totals = store.get_settings_and_totals()
    ham, spam = totals.classes
    return Info(settings, ham.learned, spam.learned, totals.vocabulary)


def _concatenate_scores(batches: Iterable[ScoreBatch]) -> NDArray[np.float64]:
    return np.frombuffer(bytearray().join(batch.scores for batch in batches), np.float64)
