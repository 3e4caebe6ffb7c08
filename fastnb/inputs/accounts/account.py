"""Read an account's mail folders, and select the mail to learn, its labels and its order."""

import collections
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from fastnb.errors import MailboxError
from fastnb.inputs.accounts import roles
from fastnb.inputs.accounts.discovery import MailFolderSource, find_mail_folders
from fastnb.inputs.accounts.roles import ROLES, MailFolderName, RoleResolver, is_known_name
from fastnb.inputs.accounts.takeout import parse_gmail_labels
from fastnb.inputs.chunks import Chunk
from fastnb.inputs.headers import find_raw_field, parse_arrival_time, parse_envelope_time
from fastnb.inputs.mailboxes.mailbox import Path, warn_of_error, warn_of_skipped
from fastnb.inputs.mailboxes.read_options import ReadOptions, Skipped
from fastnb.kernels.abi.constants import HAM, READ, SPAM, TAKEOUT, UNREAD
from fastnb.progress import Progress
from fastnb.results import Role, Taken

# If at least one message in this many has a Status field, the mbox's mail client writes that field.
# If fewer do, the fields arrived with the mail.
_MAX_MESSAGES_PER_STATUS = 4


class _MailFolder(NamedTuple):
    """A mail folder, or the Gmail label that acts as a Takeout message's mail folder."""

    name: str
    role: Role
    is_all_mail: bool = False


class _Candidate(NamedTuple):
    """A message to learn, unless mail that is read later shows it to be unread or a duplicate."""

    timestamp: float
    mail_folder: _MailFolder
    state: int
    all_mail_message_id: bytes  # its Message-ID if it is in All Mail, or else b""


class Account:
    """A mail account whose mail folders determine which mail is ham and which is spam.

    After reading, `folders` has each mail folder's counts, and `skipped` counts what was skipped.
    """

    def __init__(
        self,
        path: Path | Iterable[Path],
        folders: Mapping[str, str] | None = None,
        report: Callable[[Exception], None] = warn_of_error,
    ) -> None:
        """Check `path`. Several paths are read as one account.

        `folders` maps mail folder names to the role "ham", "spam" or "skip". `report` is called
        with the error for each file that cannot be read.
        """
        paths = [path] if isinstance(path, str | os.PathLike) else path
        self.paths = [os.fsdecode(path) for path in paths]
        for account_path in self.paths:
            os.stat(account_path)
        self._roles, self._report_error = RoleResolver(folders or {}), report
        self._reset_state()

    def _reset_state(self) -> None:
        self.folders: list[Taken] = []
        self.skipped = Skipped()
        self.training_order: list[int] = []  # indices of the messages to learn, oldest first
        self._candidates: list[_Candidate] = []
        self._counts: dict[_MailFolder, collections.Counter[str]] = {}
        self._filed_message_ids: set[bytes] = set()  # the Message-IDs outside All Mail

    def survey(self) -> list[Taken]:
        """Read the account without learning it, and return `folders`."""
        collections.deque(self.iter_chunks(), maxlen=0)
        return self.folders

    def iter_chunks(self) -> Iterator[tuple[Chunk, bytes]]:
        """Yield chunks of candidate messages with their labels, and then set `training_order`."""
        self._reset_state()
        display_name = ", ".join(self.paths)
        with Progress("Reading", None) as progress:
            for path in self.paths:
                for source in find_mail_folders(path, self._report_error):
                    yield from self._read_mail_folder(source, progress)
        self._select_messages()
        if not self.folders:
            raise MailboxError(f"found no mail folders in {display_name}")
        self._roles.reject_unmatched_overrides([mail_folder.name for mail_folder in self.folders])
        warn_of_skipped(display_name, self.skipped)

    def _resolve_mail_folder(self, name: MailFolderName) -> _MailFolder:
        role, _ = self._roles.resolve_role(name)
        is_all_mail = role == "ham" and any(
            is_known_name(component, roles.ALL_MAIL_NAMES) for component in name[-1:]
        )
        return _MailFolder("/".join(name), role, is_all_mail)

    def _resolve_takeout_labels(
        self, mbox_name: MailFolderName, labels: tuple[str, ...]
    ) -> tuple[_MailFolder, int]:
        """Return the label that determines a Takeout message's role, and the message's state."""
        role_labels = [label for label in labels if not is_known_name(label, roles.UNREAD_NAMES)]
        names = [*(tuple(label.split("/")) for label in role_labels), mbox_name]

        def get_priority(name: MailFolderName) -> tuple[int, bool]:
            # "Work=ham" must not select discarded mail, so only an override of Gmail's spam or
            # trash label itself changes the role of mail with that label.
            role, is_override = self._roles.resolve_role(name)
            return ROLES.index(role), is_override

        name = max(names, key=get_priority)
        state = TAKEOUT | (UNREAD if len(role_labels) < len(labels) else READ)
        return _MailFolder("/".join(name), self._roles.resolve_role(name)[0]), state

    def _add_count(self, mail_folder: _MailFolder, category: str, message_count: int = 1) -> None:
        if mail_folder not in self._counts:
            self._counts[mail_folder] = collections.Counter()
        self._counts[mail_folder][category] += message_count

    def _read_mail_folder(
        self, source: MailFolderSource, progress: Progress
    ) -> Iterator[tuple[Chunk, bytes]]:
        source_mail_folder, skipped = self._resolve_mail_folder(source.name), Skipped()
        resolve_labels = functools.cache(
            functools.partial(self._resolve_takeout_labels, source.name)
        )
        first_index, timestamp = len(self._candidates), -math.inf
        mbox_states: list[int] = []
        for chunk in source.read_chunks(ReadOptions(skipped, needs_header=True)):
            progress.advance(chunk.byte_count)
            selected_indices, labels = [], bytearray()
            states = chunk.states or bytes(chunk.message_count)
            for index, state in enumerate(states):
                header, mail_folder = chunk.get_header(index), source_mail_folder
                if state & TAKEOUT:
                    mail_folder, state = resolve_labels(parse_gmail_labels(header))
                role, message_id = mail_folder.role, find_raw_field(header, b"message-id")
                if not mail_folder.is_all_mail:
                    self._filed_message_ids.add(message_id)
                if role == "skip" or (role == "ham" and state & UNREAD):
                    self._add_count(mail_folder, "skipped" if role == "skip" else "unread")
                    continue
                if state & TAKEOUT:  # a Takeout mbox is unordered
                    timestamp = parse_envelope_time(chunk.get_envelope(index)) or timestamp
                else:  # preserve the mail folder's order, even if the dates contradict it
                    timestamp = max(timestamp, parse_arrival_time(header) or timestamp)
                all_mail_id = message_id if mail_folder.is_all_mail else b""
                self._candidates.append(_Candidate(timestamp, mail_folder, state, all_mail_id))
                selected_indices.append(index)
                labels.append(SPAM if role == "spam" else HAM)
            if chunk.get_envelope(0):
                mbox_states += states
            if selected_indices:
                yield chunk.select_messages(selected_indices), bytes(labels)
        self._mark_new_mail(first_index, mbox_states)
        if skipped.deleted or not (skipped.not_mail or TAKEOUT in mbox_states):
            self._add_count(source_mail_folder, "deleted", skipped.deleted)
        self.skipped.deleted += skipped.deleted
        self.skipped.internal += skipped.internal
        self.skipped.not_mail += skipped.not_mail

    def _mark_new_mail(self, first_index: int, states: list[int]) -> None:
        """Mark messages with no Status field as unread, if the mbox's client writes that field.

        Such a message is so new that the client has not listed it yet.
        """
        status_count = states.count(READ) + states.count(UNREAD)
        if status_count and (
            states[0] in (READ, UNREAD) or status_count * _MAX_MESSAGES_PER_STATUS >= len(states)
        ):
            self._candidates[first_index:] = [
                candidate._replace(state=candidate.state or UNREAD)
                for candidate in self._candidates[first_index:]
            ]

    def _select_messages(self) -> None:
        for index, (_, mail_folder, state, message_id) in enumerate(self._candidates):
            if mail_folder.role == "ham" and state & UNREAD:
                self._add_count(mail_folder, "unread")
            elif message_id and message_id in self._filed_message_ids:
                self._add_count(mail_folder, "skipped")
            else:
                self._add_count(mail_folder, "taken")
                self.training_order.append(index)
        self.training_order.sort(key=lambda index: self._candidates[index].timestamp)
        self.folders = [
            Taken(name, role, *(counts[key] for key in ("taken", "unread", "deleted", "skipped")))
            for (name, role, _), counts in sorted(self._counts.items())
        ]
        self._candidates, self._filed_message_ids = [], set()


def as_account(account: Path | Account) -> Account:
    """Open `account` if it is a path, or else return it unchanged."""
    return account if isinstance(account, Account) else Account(account)
