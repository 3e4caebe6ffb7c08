"""List a Maildir or an MH, Apple Mail or plain directory, oldest first, and read it as chunks."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fastnb.errors import MailboxError, NotMailError
from fastnb.inputs import chunks, file_types
from fastnb.inputs.chunks import CHUNK_MESSAGES, Chunk, build_chunk
from fastnb.inputs.mailboxes.read_options import ReadOptions
from fastnb.inputs.mailboxes.streams import EMLX_SUFFIX, iter_stream_chunks, parse_emlx
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import DELETED, READ, THUNDERBIRD, UNREAD
from fastnb.runtime.buffers import Bytes

# Files that mail clients and file managers store next to the mail.
_METADATA_PREFIXES = (
    ".",
    "dovecot",
    "table_of_contents",
    "msgFilterRules",
    "Thumbs.db",
    "desktop.ini",
)
_METADATA_SUFFIXES = (".msf", ".plist", ".lock")
_SINGLE_MESSAGE_SUFFIXES = (".eml", EMLX_SUFFIX)
_ENVELOPE_START = b"From "
_MAILDIR_SUBDIRECTORIES = ("cur", "new", "tmp")
_APPLE_MAILBOX_SUFFIXES = (".mbox", ".imapmbox")
# Programs use ";" or "!" on file systems that do not allow ":" in a name.
_MAILDIR_FLAGS = re.compile(r"[:;!]2,([A-Za-z]*)")
_SAMPLE_FILE_COUNT = 16  # enough to distinguish a directory of mail from one of plain texts
_HEAD_BYTES = 4096  # enough for a mail client's fields and the first fields that a server added
_STATE_FIELD_PATTERN = rb"\nX-(?:Mozilla-Status|Status|IMAP)"


class FileEntry(NamedTuple):
    """A file in a directory. Entries sort in order of arrival."""

    arrival_key: int  # its message number if it has one, or else its modification time
    path: str
    size: int
    # The state bits that its path implies. THUNDERBIRD alone: its header may have the state.
    state: int = 0


class DirectoryListing(NamedTuple):
    """The contents of a directory."""

    files: list[FileEntry]  # oldest first
    is_plain: bool  # if false, each file is exactly one message
    subdirectories: Sequence[str] = ()  # paths


def can_be_mbox(path: str) -> bool:
    """Return False if the suffix of `path` implies one message, regardless of any "From " lines."""
    return not path.lower().endswith(_SINGLE_MESSAGE_SUFFIXES)


def is_maildir(path: str) -> bool:
    """Return whether `path` has a `cur` or a `new` subdirectory.

    One is enough, because archives drop empty directories and Thunderbird creates no `new`.
    """
    children = (os.path.join(path, name) for name in ("cur", "new"))
    # A child that is itself a Maildir is a mail folder that the user named "new".
    return any(os.path.isdir(child) and not os.path.isdir(f"{child}/cur") for child in children)


def _build_file_entry(
    entry: os.DirEntry[str], state: int = 0, message_number: int | None = None
) -> FileEntry:
    try:
        status = entry.stat()
    except OSError:  # the error is reported when the file is read
        return FileEntry(message_number or 0, entry.path, 0, state)
    arrival_key = status.st_mtime_ns if message_number is None else message_number
    return FileEntry(arrival_key, entry.path, status.st_size, state)


def _scan_directory(path: str) -> tuple[list[os.DirEntry[str]], list[str]]:
    """Return the files that may be mail, and the paths of subdirectories that may contain mail."""
    files, subdirectories = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            name = entry.name
            if entry.is_file() or (entry.is_symlink() and not os.path.exists(entry)):
                if not (name.startswith(_METADATA_PREFIXES) or name.endswith(_METADATA_SUFFIXES)):
                    files.append(entry)
            # Maildir++ mail folders are hidden directories, as are KMail's NAME.directory.
            elif entry.is_dir() and (
                name[0] != "." or is_maildir(entry.path) or name.endswith(".directory")
            ):
                subdirectories.append(entry.path)
    return files, sorted(subdirectories)


def _parse_maildir_state(file_name: str, subdirectory_name: str) -> int:
    if flags := _MAILDIR_FLAGS.search(file_name):
        return DELETED if "T" in flags[1] else READ if "S" in flags[1] else UNREAD
    return UNREAD if subdirectory_name == "new" else THUNDERBIRD


def _iter_maildir_files(path: str) -> Iterator[FileEntry]:
    for name in ("cur", "new"):
        if os.path.isdir(directory := os.path.join(path, name)):
            for entry in _scan_directory(directory)[0]:
                yield _build_file_entry(entry, _parse_maildir_state(entry.name, name))


def _iter_apple_files(directories: list[str]) -> Iterator[FileEntry]:
    """Yield the .emlx files in `Messages` directories at any depth, numbered in arrival order."""
    for directory in directories:
        name = os.path.basename(directory)
        if name != "Attachments" and not name.endswith(_APPLE_MAILBOX_SUFFIXES):
            entries, subdirectories = _scan_directory(directory)
            yield from _iter_apple_files(subdirectories)
            for entry in entries:
                stem = entry.name.partition(".")[0]
                if entry.name.endswith(EMLX_SUFFIX):
                    message_number = int(stem) if stem.isdecimal() else None
                    yield _build_file_entry(entry, message_number=message_number)


def _read_mh_unseen(path: str) -> list[range]:
    try:
        with open(os.path.join(path, ".mh_sequences"), "rb") as file:
            sequence = re.search(rb"^unseen:.*(?:\n[ \t].*)*", file.read(), re.MULTILINE)
    except OSError:
        return []
    ranges = re.findall(rb"(\d{1,18})(?:-(\d{1,18}))?", sequence[0]) if sequence else []
    return [range(int(first), int(last or first) + 1) for first, last in ranges]


def _has_numbered_mboxes(path: str, files: list[FileEntry]) -> bool:
    """Return whether numbered `files` are mboxes, often named by year, and not MH messages."""
    first_file = next((file for file in files if file.size and file.state != DELETED), None)
    if os.path.exists(os.path.join(path, ".mh_sequences")):
        return False
    if first_file is None:
        return True
    try:
        with open(first_file.path, "rb") as stream:
            return stream.read(len(_ENVELOPE_START)) == _ENVELOPE_START
    except OSError:  # the error is reported when the file is read
        return False


def list_directory(path: str) -> DirectoryListing:
    """List `path` without recursing into mail folders, since one of them may be the junk folder."""
    entries, subdirectories = _scan_directory(path)
    if is_maildir(path):
        internal_paths = [os.path.join(path, name) for name in _MAILDIR_SUBDIRECTORIES]
        mail_folders = [
            child
            for child in subdirectories
            if is_maildir(child)
            or not (child in internal_paths or os.path.basename(child).startswith("courier"))
        ]
        return DirectoryListing(sorted(_iter_maildir_files(path)), False, mail_folders)
    is_apple = os.path.abspath(path).endswith(_APPLE_MAILBOX_SUFFIXES)
    if is_apple and (files := sorted(_iter_apple_files(subdirectories))):
        mail_folders = [
            child for child in subdirectories if child.endswith(_APPLE_MAILBOX_SUFFIXES)
        ]
        return DirectoryListing(files, False, mail_folders)
    # MH numbers its messages in order of arrival, and prefixes deleted ones with "," or "#".
    deleted_entries = {
        entry.name: entry
        for entry in entries
        if entry.name[0] in ",#" and entry.name[1:].isdecimal()
    }
    files = [_build_file_entry(entry, DELETED) for entry in deleted_entries.values()]
    live_entries = [entry for entry in entries if entry.name[0] not in ",#"]
    if not live_entries or not all(entry.name.isdecimal() for entry in live_entries):
        files += (
            _build_file_entry(entry) for entry in entries if entry.name not in deleted_entries
        )
        return DirectoryListing(sorted(files), True, subdirectories)
    unseen_ranges = _read_mh_unseen(path)
    for entry in live_entries:
        message_number = int(entry.name)
        is_unseen = any(message_number in numbers for numbers in unseen_ranges)
        files.append(_build_file_entry(entry, UNREAD if is_unseen else 0, message_number))
    files.sort()
    return DirectoryListing(files, _has_numbered_mboxes(path, files), subdirectories)


def _has_mostly_mail(listing: DirectoryListing) -> bool:
    """Return whether at least half of a sample is mail, so that a README would be an outlier."""
    sample, mail_count = listing.files[:: len(listing.files) // _SAMPLE_FILE_COUNT + 1], 0
    for file in sample:
        with contextlib.suppress(OSError), open(file.path, "rb") as stream:
            mail_count += file_types.has_mail_fields(stream.read(_HEAD_BYTES))
    return 2 * mail_count >= len(sample)


def _read_small_message(file: FileEntry, may_be_mbox: bool) -> bytes | None:
    """Return the bytes of `file` if it is one small plain message, as nearly all are, or None."""
    if file.size > chunks.CHUNK_BYTES:
        return None
    descriptor = os.open(file.path, os.O_RDONLY)
    try:
        # One extra byte detects whether the file has grown since it was listed.
        data = os.read(descriptor, file.size + 1)
    finally:
        os.close(descriptor)
    if may_be_mbox and (b"\nFrom " in data or not file_types.has_mail_start(data)):
        return None
    if may_be_mbox and data.startswith(b"From ") and re.search(_STATE_FIELD_PATTERN, data):
        return None  # an mbox of one entry, which may be deleted or internal
    return data if len(data) == file.size and file_types.is_plain_mail(data) else None


def _resolve_state(file: FileEntry, head: bytes) -> int:
    """Return a single-message file's state. Only Thunderbird stores that in the header."""
    if file.state != THUNDERBIRD:
        return file.state
    state = get_kernels().read_stored_state(Bytes.copy_buffer(head[:_HEAD_BYTES]))
    return state if state & THUNDERBIRD else 0


def _stream_file(file: FileEntry, options: ReadOptions) -> Iterator[Chunk]:
    with open(file.path, "rb", buffering=0) as stream:
        for chunk in iter_stream_chunks(stream, file.path, options):
            if chunk.message_count and not chunk.states:
                chunk = chunk._replace(states=bytes([_resolve_state(file, chunk.get_header(0))]))
            if chunk.message_count and chunk.states[0] & DELETED:
                options.skipped.deleted += 1
                return
            yield chunk


def iter_directory_chunks(
    listing: DirectoryListing, report_error: Callable[[Exception], None], options: ReadOptions
) -> Iterator[Chunk]:
    """Read the files in order, batching small ones. Pass each read error to `report_error`."""
    messages: list[bytes] = []
    paths: list[str] = []
    byte_count, states = 0, bytearray()
    needs_header = functools.cache(lambda: options.needs_header or _has_mostly_mail(listing))

    def flush_batch() -> Iterator[Chunk]:
        nonlocal messages, paths, byte_count, states
        if messages:
            yield build_chunk(messages)._replace(sources=paths, states=bytes(states))
        messages, paths, byte_count, states = [], [], 0, bytearray()

    for file in listing.files:
        may_be_mbox = listing.is_plain and can_be_mbox(file.path)
        try:
            data = b"" if file.state == DELETED else _read_small_message(file, may_be_mbox)
            if data is None:
                yield from flush_batch()
                file_options = options._replace(
                    may_be_mbox=may_be_mbox,
                    is_mail=not may_be_mbox,
                    needs_header=may_be_mbox and needs_header(),
                )
                yield from _stream_file(file, file_options)
                continue
        except (OSError, MailboxError) as error:
            if listing.is_plain and isinstance(error, NotMailError):
                options.skipped.not_mail.append(file.path)
            else:
                report_error(error)
            continue
        is_emlx = file.path.endswith(EMLX_SUFFIX)
        data, state = parse_emlx(data) if is_emlx else (data, _resolve_state(file, data))
        if state & DELETED:
            options.skipped.deleted += 1
            continue
        messages.append(data)
        paths.append(file.path)
        states.append(state)
        byte_count += len(data)
        if byte_count >= chunks.CHUNK_BYTES or len(messages) == CHUNK_MESSAGES:
            yield from flush_batch()
    yield from flush_batch()
