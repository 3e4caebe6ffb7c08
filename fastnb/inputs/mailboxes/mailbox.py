"""Open a mailbox of any kind and read it: an mbox, a directory, one message or standard input."""

import os
import stat
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator

from fastnb.errors import MailboxError, MailboxWarning, escape_unprintable, format_error
from fastnb.inputs.byte_streams import FileReader
from fastnb.inputs.chunks import Chunk
from fastnb.inputs.file_types import COMPRESSED_SUFFIXES
from fastnb.inputs.mailboxes.directories import (
    can_be_mbox,
    is_maildir,
    iter_directory_chunks,
    list_directory,
)
from fastnb.inputs.mailboxes.read_options import NO_STOP, ReadOptions, Skipped, validate_byte_range
from fastnb.inputs.mailboxes.streams import iter_stream_chunks, iter_stream_work_items
from fastnb.inputs.parallel import WorkItem, read_chunks
from fastnb.progress import Progress
lazy from fastnb.inputs.mailboxes.attachments import iter_attached_chunks

type Path = str | os.PathLike[str]
type Mailboxes = Path | Mailbox | Iterable[Path | Mailbox]

STANDARD_INPUT = "-"
_STANDARD_INPUT_NAMES = (STANDARD_INPUT, "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


def reject_closed_stdin(path: str) -> None:
    """Raise MailboxError if `path` is standard input, and the process started with it closed."""
    if sys.stdin is None and path in _STANDARD_INPUT_NAMES:
        raise MailboxError("cannot read standard input: it is closed")


def warn_of_error(error: Exception) -> None:
    """Issue a MailboxWarning for an unreadable file. This is the default `report` callback."""
    warnings.warn(f"skipped: {format_error(error)}", MailboxWarning, stacklevel=2)


def warn_of_skipped(path: str, skipped: Skipped) -> None:
    """Issue one MailboxWarning that summarises `skipped`, unless nothing was skipped."""
    if text := str(skipped):
        warnings.warn(f"{escape_unprintable(path)}: skipped {text}", MailboxWarning, stacklevel=2)


class Mailbox:
    """An mbox, a directory, one message or standard input, which is read on demand.

    After reading, `skipped` counts what was skipped.
    """

    def __init__(
        self,
        path: Path,
        report: Callable[[Exception], None] = warn_of_error,
        *,
        attached: bool = False,
        start: int = 0,
        stop: int | None = None,
    ) -> None:
        """Check `path`, and list it if it is a directory.

        `report` is called with the error for each file in a directory that cannot be read. With
        `attached`, the messages are the mails that are attached to those at `path`. `start` and
        `stop` select the messages that begin in that range of a file's decompressed bytes.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"a mailbox path must be a str or PathLike, not {type(path).__name__}")
        self.path, self._report_error, self._listing = os.fsdecode(path), report, None
        self._reads_attachments, self.skipped = attached, Skipped()
        self._byte_range = start, stop = validate_byte_range(start, stop)
        self.size: int | None = None  # the number of bytes to read, if it is known
        reject_closed_stdin(self.path)
        if self.path == STANDARD_INPUT:
            return
        status = os.stat(self.path)
        if stat.S_ISDIR(status.st_mode):
            if self._byte_range != (0, NO_STOP):
                raise MailboxError(f"{self.path} is a directory, but start and stop need a file")
            self._listing = list_directory(self.path)
            if self._listing.subdirectories and not (self._listing.files or is_maildir(self.path)):
                raise MailboxError(
                    f"{self.path} contains only directories: name the ones to read, "
                    "or pass it to fastnb train --account"
                )
            self.size = sum(file.size for file in self._listing.files)
        elif stat.S_ISREG(status.st_mode) and not self.path.endswith(COMPRESSED_SUFFIXES):
            self.size = max(min(status.st_size, stop) - start, 0)

    def iter_chunks(
        self, *, keep_whole: bool = False, stream_overflow: bool = False
    ) -> Iterator[Chunk]:
        """Read the messages on the calling thread.

        A message that exceeds the size limit is truncated. `keep_whole` disables that, and
        `stream_overflow` yields the remainder in chunks with no messages.
        """
        return read_chunks(self._iter_work_items(keep_whole, stream_overflow, None))

    def iter_work_items(
        self, on_chunk: Callable[[Chunk], object] | None = None, *, keep_whole: bool = False
    ) -> Iterator[WorkItem]:
        """Yield items for `map_chunks` to read in parallel. `on_chunk` gets each chunk in order."""
        return self._iter_work_items(keep_whole, False, on_chunk)

    def _iter_work_items(
        self, keep_whole: bool, stream_overflow: bool, on_chunk: Callable[[Chunk], object] | None
    ) -> Iterator[WorkItem]:
        index, self.skipped = 0, Skipped()

        def process_in_order(chunk: Chunk) -> Chunk:
            nonlocal index
            progress.advance(chunk.byte_count)
            chunk, index = chunk._replace(first_index=index), index + chunk.message_count
            if on_chunk:
                on_chunk(chunk)
            return chunk

        start, stop = self._byte_range
        keep_whole = keep_whole or self._reads_attachments
        options = ReadOptions(self.skipped, keep_whole, stream_overflow, start=start, stop=stop)
        work_items = self._read_path(options)
        if self._reads_attachments:
            work_items = iter_attached_chunks(read_chunks(work_items), self.skipped)
        with Progress(escape_unprintable(os.path.basename(self.path)), self.size) as progress:
            for item in work_items:
                if isinstance(item, Chunk):
                    yield process_in_order(item)
                else:
                    yield item._replace(process_in_order=process_in_order)
                del item
        warn_of_skipped(self.path, self.skipped)

    def _read_path(self, options: ReadOptions) -> Iterator[WorkItem]:
        if self._listing is not None:
            options.skipped.subfolders += map(os.path.basename, self._listing.subdirectories)
            yield from iter_directory_chunks(self._listing, self._report_error, options)
        elif self.path == STANDARD_INPUT:
            options = options._replace(may_be_single_message=True)
            yield from iter_stream_chunks(sys.stdin.buffer, self.path, options)
        else:
            # The suffix, or an adjacent Thunderbird index, identifies a file as a mail folder.
            is_mail_folder = self.path.endswith("mbox") or os.path.exists(f"{self.path}.msf")
            may_be_mbox = can_be_mbox(self.path)
            options = options._replace(
                may_be_mbox=may_be_mbox,
                is_mail=not may_be_mbox,
                may_be_single_message=not is_mail_folder,
            )
            with open(self.path, "rb", buffering=0) as file:
                is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode) and not file.tell()
                stream = FileReader(file) if is_regular else file
                yield from iter_stream_work_items(stream, self.path, options)


def as_mailbox(mailbox: Path | Mailbox, start: int = 0, stop: int | None = None) -> Mailbox:
    """Open `mailbox` if it is a path. Return a `Mailbox` unchanged, with its own `report`."""
    if not isinstance(mailbox, Mailbox):
        return Mailbox(mailbox, start=start, stop=stop)
    if start or stop is not None:
        raise ValueError("start and stop need a path: for a Mailbox, pass them to its constructor")
    return mailbox


def as_mailbox_list(mailboxes: Mailboxes) -> list[Mailbox]:
    """Open one mailbox or an iterable of them."""
    if isinstance(mailboxes, str | os.PathLike | Mailbox):
        return [as_mailbox(mailboxes)]
    return list(map(as_mailbox, mailboxes))


def read_mailbox(path: Path | Mailbox, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """Yield each message's bytes, without an mbox's envelope line and "From " quoting.

    `start` and `stop` select the messages that begin in that byte range.

    >>> import pathlib, tempfile
    >>> envelope = b"From ann@example.com Mon Mar  4 09:15:00 2024\\n"
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "inbox.mbox")
    ...     _ = path.write_bytes(envelope + b"Subject: Hi\\n\\n>From me\\n")
    ...     list(read_mailbox(path))
    [b'Subject: Hi\\n\\nFrom me\\n']
    """
    chunks = as_mailbox(path, start, stop).iter_chunks(keep_whole=True)
    return (chunk.unquote_message(i) for chunk in chunks for i in range(chunk.message_count))
