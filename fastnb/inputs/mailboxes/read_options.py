"""The options that all mailbox readers take, and the counts of what they skip."""

import sys
from typing import NamedTuple

from fastnb.errors import join_truncated
from fastnb.inputs.byte_streams import BufferPool

NO_STOP = sys.maxsize


class Skipped:
    """What reading has skipped so far. `str()` gives a one-line summary, or "" for nothing."""

    def __init__(self) -> None:
        self.deleted = 0  # messages that are marked as deleted
        self.internal = 0  # entries that hold an IMAP server's metadata
        self.without_attachment = 0  # with `attached`, messages that have no attached mail
        self.not_mail: list[str] = []  # paths of files that are not mail
        self.subfolders: list[str] = []  # names of subdirectories that were not read

    def __str__(self) -> str:
        paths, names = join_truncated(self.not_mail), join_truncated(self.subfolders)
        counts = (
            (self.deleted, "deleted message(s)"),
            (self.internal, "internal record(s) of an IMAP server"),
            (self.without_attachment, "message(s) with no mail attached"),
            (len(self.not_mail), f"file(s) that are not mail ({paths})"),
            (len(self.subfolders), f"subfolder(s) ({names}), which train --account would read"),
        )
        return "; ".join(f"{count} {description}" for count, description in counts if count)


class ReadOptions(NamedTuple):
    """The options for reading a stream. The reader adds to the counts in `skipped`."""

    skipped: Skipped
    keep_whole: bool = False  # do not truncate a message that exceeds the size limit
    stream_overflow: bool = False  # yield a truncated message's remainder in further chunks
    may_be_mbox: bool = True
    is_mail: bool = False  # the file's name or directory implies mail, regardless of its content
    needs_header: bool = False  # reject a text with no header
    may_be_single_message: bool = False  # if there is only one message, read it even if deleted
    start: int = 0  # read only the messages that begin in the byte range [start, stop)
    stop: int = NO_STOP
    # These are set after the stream is opened.
    source: str = ""
    first_entry_offset: int = 0  # of an mbox's first message, after any BOM and whitespace
    buffer_pool: BufferPool | None = None


def validate_byte_range(start: int, stop: int | None) -> tuple[int, int]:
    """Validate `start` and `stop`, and return them in the form that `ReadOptions` takes."""
    for name, value in (("start", start), ("stop", 0 if stop is None else stop)):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer byte offset, not {value!r}")
        if value < 0:
            raise ValueError(f"{name} must be a byte offset of at least 0, not {value}")
    if stop is not None and stop < start:
        raise ValueError(f"stop ({stop}) is before start ({start})")
    return min(int(start), NO_STOP), NO_STOP if stop is None else min(int(stop), NO_STOP)
