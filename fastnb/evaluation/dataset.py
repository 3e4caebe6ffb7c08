"""Read and tokenise labelled messages once, for any number of experiments.

The dataset's type selects the task: `Dataset` is binary, and `ClassDataset` is multiclass.
"""

import bisect
import functools
import itertools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from fastnb.errors import (
    Error,
    MailboxError,
    MailboxWarning,
    escape_unprintable,
    format_error,
    join_truncated,
)
from fastnb.inputs.accounts.account import Account, as_account
from fastnb.inputs.chunks import Chunk, Message, reject_single_message
from fastnb.inputs.data_files.data_file import DataFile
from fastnb.inputs.data_files.labelled_rows import LabelledRows
from fastnb.inputs.headers import parse_arrival_time
from fastnb.inputs.labelled import (
    LabelledClassMailboxes,
    LabelledMailboxes,
    describe_label_conflict,
    group_mailboxes_by_class,
)
from fastnb.inputs.mailboxes.mailbox import Mailboxes, Path, as_mailbox_list
from fastnb.inputs.messages import iter_message_chunks
from fastnb.kernels.abi.constants import (
    ALTERNATIVE,
    BODY,
    BOUNDS_WORDS,
    KIND,
    LABELS,
    MAIL,
    SUBJECT,
    TRAIT,
    TRAIT_MASK,
    ZONE_MASK,
)
from fastnb.model.labels import EncodedLabels, encode_class_indices, encode_spam_labels
from fastnb.model.ledger import find_first_occurrences, hash_id
from fastnb.model.tokenising import TokenBatch, tokenise_chunks
from fastnb.results import ClassLabel

type Indices = NDArray[np.int64]
type Scores = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]

_MIN_MESSAGES_PER_CLASS = 20  # with fewer, a model of the training set would give no verdicts


class TooFewMessagesError(Error, ValueError):
    """A dataset, or a part of it, has too few messages to evaluate."""


def extract_zones(keys: Indices) -> NDArray[np.uint8]:
    """Return each key's zone, or `TRAIT` for a trait, whose zone bits equal `ALTERNATIVE`."""
    tags = keys.astype(np.uint8) & TRAIT_MASK
    return np.where(tags == TRAIT, tags, tags & ZONE_MASK)


class BaseDataset:
    """Messages in memory, with their keys and class codes. Use a `from_` constructor."""

    supports_analysis: ClassVar[bool]  # an analysis needs a validation set and each fold's model
    _conflict_description: ClassVar[str]

    def __init__(
        self,
        chunks: list[Chunk],
        labels: EncodedLabels,
        sources: list[str],
        name: str,
        *,
        is_in_arrival_order: bool = True,
        ids: Sequence[str] | None = None,
    ) -> None:
        self.chunks, self.labels, self.sources, self.name = chunks, labels, sources, name
        self._is_in_arrival_order = is_in_arrival_order
        self.codes: Indices = np.fromiter(labels.codes, np.int64)
        self._chunk_starts = [0, *itertools.accumulate(chunk.message_count for chunk in chunks)]
        if (count := self._chunk_starts[-1]) != len(self.codes):
            raise ValueError(f"there are {count} messages but {len(self.codes)} labels")
        self.batch: TokenBatch = tokenise_chunks(iter(chunks), pairs=True)
        if ids:
            self.batch = self.batch._replace(identities=list(map(hash_id, ids)))
        identities = self.batch.identities
        first_indices, conflicts = find_first_occurrences(identities, labels.codes, range(count))
        # For each message, the first one with its identity, which is the only one a model learns.
        self.original_indices: Indices = np.array(
            [first_indices.get(identity or b"", i) for i, identity in enumerate(identities)], int
        )
        # The messages that have no conflicting labels.
        self.usable_indices: Indices = np.flatnonzero(
            [identity not in conflicts for identity in identities]
        )
        if conflicts:
            self._warn_label_conflicts(conflicts, ids)
        self._validate_size()

    @classmethod
    def _from_labelled_mailboxes(
        cls, mail: LabelledMailboxes, name: str, classes: Sequence[ClassLabel] | None = None
    ) -> Self:
        chunks = list(mail.iter_chunks())
        locations = [(chunk, i) for chunk in chunks for i in range(chunk.message_count)]
        if mail.selected_indices is None:
            codes = list(mail.labels)
            sources = [f"{chunk.get_source(i)} #{chunk.first_index + i}" for chunk, i in locations]
        else:
            codes = [mail.labels[index] for index in mail.selected_indices]
            locations = [locations[index] for index in mail.selected_indices]
            chunks = list(iter_message_chunks(chunk.get_message(i) for chunk, i in locations))
            sources = [chunk.get_source(i) for chunk, i in locations]
        labels = EncodedLabels(codes) if classes is None else encode_class_indices(codes, classes)
        return cls(chunks, labels, sources, name, is_in_arrival_order=False)

    def _warn_label_conflicts(
        self, conflicts: Mapping[bytes, int], ids: Sequence[str] | None
    ) -> None:
        """Warn of the excluded messages. `conflicts` maps an identity to its first index."""
        descriptions = {}
        for index, identity in enumerate(self.batch.identities):
            first_index = conflicts.get(identity or b"", index)
            if self.codes[index] != self.codes[first_index]:
                sources = self.sources[first_index], self.sources[index]
                descriptions[identity] = (
                    f"id {ids[index]}"
                    if ids
                    else describe_label_conflict(self._get_header(index), *sources)
                )
        warnings.warn(
            f"left out {len(self.codes) - len(self.usable_indices)} message(s) that are given "
            f"{self._conflict_description} ({join_truncated(list(descriptions.values()), '; ')})",
            MailboxWarning,
            skip_file_prefixes=(os.path.dirname(__file__),),
        )

    def _validate_size(self) -> None:
        self.require_class_sizes(self.usable_indices, _MIN_MESSAGES_PER_CLASS, "the mail")
        if not len(self.usable_indices):
            raise TooFewMessagesError(f"too few messages: {self.name} has none to test")

    def require_class_sizes(self, indices: Indices, min_count: int, description: str) -> None:
        """Raise `TooFewMessagesError` if a required class has fewer than `min_count` of `indices`.

        `description` names those messages in the error. By default no class is required.
        """

    def _locate_message(self, index: int) -> tuple[Chunk, int]:
        """Return the chunk of message `index`, and the message's index in that chunk."""
        chunk_index = bisect.bisect_right(self._chunk_starts, index) - 1
        return self.chunks[chunk_index], index - self._chunk_starts[chunk_index]

    def _get_header(self, index: int) -> bytes:
        chunk, local_index = self._locate_message(index)
        is_mail = chunk.bounds.view[local_index * BOUNDS_WORDS + KIND] == MAIL
        return chunk.get_header(local_index) if is_mail else b""

    def get_message(self, index: int) -> Message:
        """Return message `index`: a mail as bytes, a plain text as a str, or a record."""
        chunk, local_index = self._locate_message(index)
        return chunk.decode_message(local_index)

    def get_keys(self, index: int) -> Indices:
        """Return the keys of message `index`, including pairs."""
        return np.frombuffer(self.batch.copy_keys(index).view, np.int64)

    def _get_content_keys(self, index: int) -> bytes:
        """Return the keys of the message's subject and body, or nothing if it has no body."""
        keys = self.get_keys(index)
        zones = extract_zones(keys)
        # A sender can vary the plain alternative freely, so use it only if there is no other body.
        is_body = zones == (BODY if (zones == BODY).any() else ALTERNATIVE)
        return keys[is_body | (zones == SUBJECT)].tobytes() if is_body.any() else b""

    @functools.cached_property
    def duplicate_groups(self) -> Indices:
        """For each message, the index of the first one with the same subject and body."""
        index_by_hash: dict[int, int] = {}
        groups = self.original_indices.copy()
        for index in range(len(groups)):
            if keys := self._get_content_keys(index):
                groups[index] = index_by_hash.setdefault(xxhash.xxh3_64_intdigest(keys), index)
        return groups

    def find_distinct_positions(self, indices: Indices) -> Indices:
        """Return the position in `indices` of the first message of each duplicate group."""
        return np.unique(self.duplicate_groups[indices], return_index=True)[1]

    @functools.cached_property
    def arrival_order(self) -> Indices:
        """`usable_indices`, oldest message first."""
        indices = self.usable_indices
        if self._is_in_arrival_order:
            return indices
        times = np.array([parse_arrival_time(self._get_header(index)) for index in indices], float)
        codes, quantiles = self.codes[indices], np.zeros(len(times))
        for members in (np.flatnonzero(codes == code) for code in np.unique(codes)):
            quantiles[members] = (np.arange(len(members)) + 0.5) / len(members)
            # Interpolate an undated mail's time from the adjacent mails of its class.
            if len(dated_members := members[np.isfinite(times[members])]):
                times[members] = np.interp(members, dated_members, times[dated_members])
        return indices[np.lexsort((quantiles, times) if np.isfinite(times).all() else (quantiles,))]

    def sort_by_arrival(self, indices: Indices) -> Indices:
        """Return `indices`, oldest message first."""
        return self.arrival_order[np.isin(self.arrival_order, indices)]


class Dataset(BaseDataset):
    """Ham and spam in memory, with their keys. Use a `from_` constructor."""

    supports_analysis = True
    _conflict_description = "as both ham and spam"

    @classmethod
    def from_messages(cls, messages: Iterable[Message], labels: Iterable[str]) -> Dataset:
        """Read `messages`, which are assumed to be in order of arrival."""
        reject_single_message(messages)
        labels = list(labels)
        if invalid_labels := set(labels) - set(LABELS):
            raise ValueError(f"a label must be 'ham' or 'spam', got {invalid_labels.pop()!r}")
        chunks, sources = list(iter_message_chunks(messages)), [f"#{i}" for i in range(len(labels))]
        return cls(chunks, encode_spam_labels(labels), sources, "messages given in Python")

    @classmethod
    def from_data_file(cls, data: Path | DataFile) -> Dataset:
        """Read a CSV, TSV, JSON Lines or Parquet file, whose rows are in order of arrival."""
        data = data if isinstance(data, DataFile) else DataFile(os.fsdecode(data))
        return cast(Dataset, read_dataset(data, has_classes=False))

    @classmethod
    def from_mailboxes(
        cls, ham: Mailboxes = (), spam: Mailboxes = (), *, account: Path | Account | None = None
    ) -> Dataset:
        """Read mailboxes or an account. The messages' dates give the order of arrival."""
        ham, spam = as_mailbox_list(ham), as_mailbox_list(spam)
        account = None if account is None else as_account(account)
        paths = [*(account.paths if account else ()), *(mailbox.path for mailbox in (*ham, *spam))]
        name = join_truncated(["standard input" if path == "-" else path for path in paths])
        return cls._from_labelled_mailboxes(LabelledMailboxes(ham, spam, account), name)

    @classmethod
    def from_index(cls, path: Path) -> Dataset:
        """Read a TREC index: lines of "ham FILE" or "spam FILE", in order of arrival."""
        messages, labels, sources = [], [], []
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as lines:
            for line_number, line in enumerate(lines, 1):
                if not line.strip() or line.startswith("#"):
                    continue
                location, fields = f"{path}, line {line_number}", line.strip().split(None, 1)
                if len(fields) != 2 or fields[0].lower() not in LABELS:
                    raise MailboxError(f"{location}: expected 'ham FILE' or 'spam FILE'")
                label, source = fields
                try:
                    with open(os.path.join(os.path.dirname(path), source), "rb") as file:
                        messages.append(file.read())
                except (OSError, ValueError) as error:
                    raise MailboxError(f"{location}: {format_error(error)}") from error
                labels.append(label.lower())
                sources.append(source)
        chunks = list(iter_message_chunks(messages))
        return cls(chunks, encode_spam_labels(labels), sources, os.fsdecode(path))

    @functools.cached_property
    def is_spam(self) -> BoolArray:
        """Whether each message is labelled spam."""
        return self.codes.astype(np.bool_)

    def require_class_sizes(self, indices: Indices, min_count: int, description: str) -> None:
        spam_count = int(self.is_spam[indices].sum())
        ham_count = len(indices) - spam_count
        if min(ham_count, spam_count) < min_count:
            raise TooFewMessagesError(
                f"too few messages: {description} has {ham_count} ham and {spam_count} spam, "
                f"and needs at least {min_count} of each class"
            )


class ClassDataset(BaseDataset):
    """Messages of any number of classes, each of any size. `codes` index `labels.names`."""

    supports_analysis = False
    _conflict_description = "with two labels"

    @classmethod
    def from_mailboxes(
        cls, mailboxes: Mapping[str, Mailboxes], model_classes: Sequence[ClassLabel] = ()
    ) -> ClassDataset:
        """Read each class's mailboxes. `model_classes` are those of the model under test."""
        mail = LabelledClassMailboxes(group_mailboxes_by_class(mailboxes, model_classes))
        return cls._from_labelled_mailboxes(mail, join_truncated(mail.paths), mail.classes)

    def _get_content_keys(self, index: int) -> bytes:
        """Fall back on all keys, since a text with no words, such as a link, has duplicates too."""
        return super()._get_content_keys(index) or self.batch.get_key_bytes(index)


def read_dataset(
    data: DataFile, has_classes: bool | None = None, model_classes: Sequence[ClassLabel] = ()
) -> Dataset | ClassDataset:
    """Read a data file. If `has_classes` is None, its labels select the dataset's type.

    `model_classes` holds the classes of the model under test.
    """
    rows = LabelledRows(data, has_classes)
    chunks: list[Chunk] = []
    sources: list[str] = []
    for records in rows.iter_records():
        chunks.append(records.to_chunk())
        sources += map(records.format_location, range(len(records.labels)))
    name = escape_unprintable(data.name)
    if (codes := rows.get_binary_labels()) is not None:
        return Dataset(chunks, EncodedLabels(codes), sources, name, ids=rows.ids)
    labels = encode_class_indices(rows.codes, rows.resolve_classes(model_classes))
    return ClassDataset(chunks, labels, sources, name, ids=rows.ids)
