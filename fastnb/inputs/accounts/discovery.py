"""Find an account's mail folders in a directory tree or an archive."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple
lazy import tarfile
lazy import zipfile

from fastnb.errors import MailboxError
from fastnb.inputs import file_types
from fastnb.inputs.accounts.roles import MailFolderName, get_default_role, parse_mail_folder_name
from fastnb.inputs.chunks import Chunk
from fastnb.inputs.mailboxes.directories import (
    DirectoryListing,
    FileEntry,
    can_be_mbox,
    is_maildir,
    iter_directory_chunks,
    list_directory,
)
from fastnb.inputs.mailboxes.read_options import ReadOptions
from fastnb.inputs.mailboxes.streams import iter_stream_chunks

_ARCHIVE_SUFFIXES = (".zip", ".tgz", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz")
_PROFILE_MAIL_DIRECTORIES = ("ImapMail", "Mail")  # the only mail in a Thunderbird profile
# Apple Mail's signatures and indexes, and Thunderbird's copies for desktop search.
_IGNORED_DIRECTORY_SUFFIXES = ("MailData", ".mozmsgs", ".wdseml")
_HEAD_BYTES = 512  # enough for a magic number, or for blank lines before an envelope line


class MailFolderSource(NamedTuple):
    """A mail folder's name and reader. In an archive, it is readable only until the next yield."""

    name: MailFolderName
    read_chunks: Callable[[ReadOptions], Iterator[Chunk]]


def _is_mbox_name(path: str) -> bool:
    name = os.path.basename(path)
    return name == "mbox" or (name.endswith(".mbox") and name[0] != ".")


def _iter_archive_mboxes(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and stream of each mbox. A Takeout also has files of other products."""
    if path.lower().endswith(".zip"):
        with zipfile.ZipFile(path) as zip_file:
            for name in sorted(filter(_is_mbox_name, zip_file.namelist())):
                with zip_file.open(name) as stream:
                    yield name, stream
        return
    with tarfile.open(path) as tar:
        for member in tar:
            if member.isfile() and _is_mbox_name(member.name) and (file := tar.extractfile(member)):
                yield member.name, file


def _iter_archive_sources(path: str) -> Iterator[MailFolderSource]:
    try:
        for member, stream in _iter_archive_mboxes(path):
            parts = member.removeprefix("./").removesuffix("/mbox").split("/")
            name = tuple(component for part in parts for component in parse_mail_folder_name(part))
            yield MailFolderSource(
                name, functools.partial(iter_stream_chunks, stream, f"{path}/{member}")
            )
    except Exception as error:
        # `zipfile` raises RuntimeError for encryption or an unsupported compression method.
        if file_types.is_corruption_error(error) or isinstance(error, RuntimeError):
            raise MailboxError(f"cannot read {path}: {' '.join(str(error).split())}") from error
        raise


def _is_mbox(file: FileEntry) -> bool:
    if not can_be_mbox(file.path) or file.state:
        return False
    try:
        with open(file.path, "rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError:  # the error is reported when the file is read
        return True
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    return not text or text.startswith(b"From ") or file_types.detect_decompressor(head) is not None


def _iter_file_chunks(path: str, options: ReadOptions) -> Iterator[Chunk]:
    with open(path, "rb", buffering=0) as stream:
        yield from iter_stream_chunks(stream, path, options)


class _DirectoryWalker:
    def __init__(self, report_error: Callable[[Exception], None]) -> None:
        self._report_error = report_error
        self._visited_paths: set[str] = set()

    def _build_source(
        self, name: MailFolderName, files: list[FileEntry], is_plain: bool
    ) -> MailFolderSource:
        listing = DirectoryListing(files, is_plain)
        return MailFolderSource(
            name, functools.partial(iter_directory_chunks, listing, self._report_error)
        )

    def _iter_file_sources(
        self, listing: DirectoryListing, prefix: MailFolderName, name: MailFolderName
    ) -> Iterator[MailFolderSource]:
        """Yield one mail folder for all single-message files, and one for each mbox."""
        message_files, containers = [], []
        for file in listing.files:
            basename = os.path.basename(file.path).lower()
            is_takeout = basename.startswith("takeout") and basename.endswith(_ARCHIVE_SUFFIXES)
            if listing.is_plain and (is_takeout or _is_mbox(file)):
                containers.append((file.path, is_takeout, file))
            else:
                message_files.append(file)
        if message_files:
            yield self._build_source(name, message_files, listing.is_plain)
        for path, is_takeout, file in sorted(containers):
            basename = os.path.basename(path)
            if is_takeout:
                yield from _iter_archive_sources(path)
            elif basename == "mbox":  # Apple Mail exports each mail folder as NAME.mbox/mbox
                yield self._build_source(name, [file], True)
            else:
                yield self._build_source(prefix + parse_mail_folder_name(basename), [file], True)

    def iter_sources(
        self, path: str, prefix: MailFolderName, name: MailFolderName
    ) -> Iterator[MailFolderSource]:
        """Yield the mail folders in and under `path`, skipping links to visited directories.

        `name` is the name of the directory's own mail folder, and `prefix` starts its children's.
        """
        if (real_path := os.path.realpath(path)) in self._visited_paths:
            return
        self._visited_paths.add(real_path)
        listing = list_directory(path)
        children = {os.path.basename(child): child for child in listing.subdirectories}
        if "ImapMail" in children or os.path.exists(os.path.join(path, "prefs.js")):
            children = {key: children[key] for key in _PROFILE_MAIL_DIRECTORIES if key in children}
        elif listing.files:
            yield from self._iter_file_sources(listing, prefix, name)
        elif is_maildir(path):
            yield self._build_source(name, [], False)
        for basename, child in sorted(children.items(), key=lambda item: os.path.islink(item[1])):
            if not basename.endswith(_IGNORED_DIRECTORY_SUFFIXES):
                child_name = prefix + parse_mail_folder_name(basename, is_maildir=is_maildir(child))
                try:
                    yield from self.iter_sources(child, child_name, child_name)
                except OSError as error:
                    self._report_error(error)


def find_mail_folders(
    path: str, report_error: Callable[[Exception], None]
) -> Iterator[MailFolderSource]:
    """Yield the mail folders at `path` in a fixed order, passing read errors to `report_error`."""
    name = parse_mail_folder_name(os.path.basename(os.path.abspath(path)))
    if os.path.isdir(path):
        # The root of a Maildir is the inbox, unless `path` names a special mail folder.
        is_inbox = is_maildir(path) and not any(map(get_default_role, name))
        root_name = ("INBOX",) if is_inbox else name
        yield from _DirectoryWalker(report_error).iter_sources(path, (), root_name)
    elif path.lower().endswith(_ARCHIVE_SUFFIXES):
        yield from _iter_archive_sources(path)
    else:
        yield MailFolderSource(name, functools.partial(_iter_file_chunks, path))
