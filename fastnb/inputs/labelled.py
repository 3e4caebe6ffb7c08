"""Combine the mailboxes of each class, and optionally an account, into one labelled sequence."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Mapping, MutableSequence, Sequence

from fastnb.inputs.chunks import Chunk
from fastnb.inputs.mailboxes.mailbox import Mailbox, Mailboxes, Path, as_mailbox_list
from fastnb.inputs.parallel import WorkItem, read_chunks
from fastnb.kernels.abi.constants import HAM, SPAM, TAKEOUT
lazy from fastnb.inputs.accounts.account import Account, as_account
lazy from fastnb.inputs.accounts.takeout import reject_spam_as_ham
lazy from fastnb.inputs.data_files.labels import match_labels
lazy from fastnb.inputs.headers import parse_subject
lazy from fastnb.results import ClassLabel

_MAX_SUBJECT_LENGTH = 60  # characters shown in a warning


class LabelledMailboxes:
    """Ham and spam mailboxes. The constructor checks the paths, and reading appends to `labels`."""

    def __init__(
        self, ham: Mailboxes, spam: Mailboxes, account: Path | Account | None = None
    ) -> None:
        self._mailboxes = [
            (mailbox, label)
            for label, mailboxes in ((HAM, ham), (SPAM, spam))
            for mailbox in as_mailbox_list(mailboxes)
        ]
        self._account = None if account is None else as_account(account)
        self.labels: MutableSequence[int] = bytearray()  # each message's class index
        # After reading, the messages to use and their order. None means all, in input order.
        self.selected_indices: list[int] | None = None
        self._chunk_starts: list[int] = []
        self._chunk_sources: list[Sequence[str]] = []

    def _record_chunk(self, chunk: Chunk, labels: Iterable[int]) -> Chunk:
        self._chunk_starts.append(len(self.labels))
        self._chunk_sources.append(chunk.sources)
        self.labels.extend(labels)
        return chunk

    def _label_chunk(self, label: int, chunk: Chunk) -> None:
        if label == HAM and TAKEOUT in chunk.states:
            reject_spam_as_ham(chunk)
        self._record_chunk(chunk, bytes([label]) * chunk.message_count)

    def iter_chunks(self) -> Iterator[Chunk]:
        """Read the items of `iter_work_items` on the calling thread."""
        return read_chunks(self.iter_work_items())

    def iter_work_items(self) -> Iterator[WorkItem]:
        """Yield the account's mail, and then the mailboxes in class order: ham before spam."""
        if self._account:
            for chunk, labels in self._account.iter_chunks():
                yield self._record_chunk(chunk, labels)
        mailbox_start = len(self.labels)
        for mailbox, label in self._mailboxes:
            yield from mailbox.iter_work_items(functools.partial(self._label_chunk, label))
        if self._account:
            indices = [*self._account.training_order, *range(mailbox_start, len(self.labels))]
            self.selected_indices = sorted(indices, key=self.labels.__getitem__)

    def get_source(self, index: int) -> str:
        """Return the path of the message at `index`, which must have been read."""
        chunk_index = bisect.bisect_right(self._chunk_starts, index) - 1
        sources = self._chunk_sources[chunk_index]
        return sources[(index - self._chunk_starts[chunk_index]) % len(sources)]


class LabelledClassMailboxes(LabelledMailboxes):
    """Mailboxes of any number of classes. `labels` holds indices into `classes`."""

    def __init__(self, mailboxes: Mapping[ClassLabel, Mailboxes]) -> None:
        super().__init__((), ())
        self.classes = list(mailboxes)
        self.labels = []  # a class index may not fit in a byte
        for label, class_mailboxes in enumerate(mailboxes.values()):
            self._mailboxes += [(mailbox, label) for mailbox in as_mailbox_list(class_mailboxes)]
        self.paths = [mailbox.path for mailbox, _ in self._mailboxes]

    def _label_chunk(self, label: int, chunk: Chunk) -> None:
        self._record_chunk(chunk, [label] * chunk.message_count)


def group_mailboxes_by_class(
    mailboxes_by_name: Mapping[str, Mailboxes], model_classes: Sequence[ClassLabel] = ()
) -> dict[ClassLabel, list[Mailbox]]:
    """Group mailboxes by the class that `match_labels` resolves each name to."""
    groups: dict[ClassLabel, list[Mailbox]] = {}
    for name, label in match_labels(mailboxes_by_name, model_classes).items():
        groups.setdefault(label, []).extend(as_mailbox_list(mailboxes_by_name[name]))
    return groups


def describe_label_conflict(header: bytes, first_source: str, second_source: str) -> str:
    """Return the text that identifies, in a warning, a mail that has two different labels."""
    return f'"{parse_subject(header)[:_MAX_SUBJECT_LENGTH]}" in {first_source} and {second_source}'
