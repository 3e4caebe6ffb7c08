"""Read bytes from a file, a pipe or a decompressor into padded, pooled buffers for the kernels.

Files are read, not mapped: if a mail client truncated a mapped file, SIGBUS would end the process.
"""

import collections
import importlib
import io
import os
import threading
from typing import Any

from fastnb.errors import MailboxError
from fastnb.runtime.buffers import PADDING, Bytes, allocate_uninitialised

# The size of one stream read. It is small because a decompressor allocates a copy of each read.
READ_BYTES = 1 << 20
# Buffer sizes are rounded up to a multiple of this, so that reads of similar size reuse a buffer.
_SIZE_STEP_BYTES = 256 << 10
_MAX_POOLED_BUFFERS = 40  # more than are ever in use at once


def _has_views(buffer: bytearray) -> bool:
    """Try to resize `buffer`, which fails while any view of it exists."""
    try:
        buffer.append(buffer.pop())
    except BufferError:
        return True
    return False


class BufferPool(threading.local):
    """Reusable buffers for each thread. Page faults on new memory would double a read's time."""

    def __init__(self) -> None:
        self._buffers: collections.deque[bytearray] = collections.deque(maxlen=_MAX_POOLED_BUFFERS)

    def acquire_buffer(self, size: int) -> bytearray:
        """Return at least `size` bytes, which are not reused while any view of them exists."""
        if size < _SIZE_STEP_BYTES:
            return allocate_uninitialised(size)
        # Chunks are released in order, so only the oldest buffer is checked.
        is_oldest_free = self._buffers and not _has_views(self._buffers[0])
        buffer = self._buffers.popleft() if is_oldest_free else None
        if buffer is None or len(buffer) < size:
            buffer = allocate_uninitialised(size + -size % _SIZE_STEP_BYTES)
        self._buffers.append(buffer)
        return buffer


class _PrefixedStream(io.RawIOBase):
    """The bytes of `head`, followed by those of `stream`."""

    def __init__(self, head: bytes, stream: Any) -> None:
        self._head, self._stream = io.BytesIO(head), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return int(self._head.readinto(buffer) or self._stream.readinto(buffer))


class CrToLfStream(_PrefixedStream):
    """A stream whose CR line endings are read as LF."""

    def readinto(self, buffer: Any) -> int:
        """Read into `buffer` and replace each CR with an LF, which preserves offsets."""
        length = super().readinto(buffer)
        buffer[:length] = bytes(buffer[:length]).replace(b"\r", b"\n")
        return length


class FileReader(io.RawIOBase):
    """A reader of a regular file with its own position, so that several can read concurrently."""

    def __init__(self, file: io.FileIO, position: int = 0) -> None:
        self._file, self.position = file, position

    def clone_at(self, position: int) -> FileReader:
        """Return a new reader of the same file that starts at `position`."""
        return FileReader(self._file, position)

    def get_size(self) -> int:
        """Return the file's current size in bytes."""
        return os.fstat(self._file.fileno()).st_size

    def readinto(self, buffer: Any) -> int:
        """Read into `buffer` from `position`, and advance `position`."""
        try:
            length = os.preadv(self._file.fileno(), [buffer], self.position)
        except OSError as error:
            raise MailboxError(f"cannot read {self._file.name}: {error}") from error
        self.position += length
        return length


def prepend_head(head: bytes, stream: Any) -> io.BufferedReader:
    """Return a reader of all of `stream`, including the `head` that was already read from it."""
    return io.BufferedReader(_PrefixedStream(head, stream))


def open_decompressed(module_name: str, head: bytes, stream: Any) -> Any:
    """Decompress `head` and `stream` with the module that `detect_decompressor` returned."""
    return importlib.import_module(module_name).open(prepend_head(head, stream))


def fill_buffer(
    stream: Any, prefix: Any, size: int, pool: BufferPool | None = None
) -> tuple[Bytes, bool]:
    """Return `prefix` and bytes of `stream`, at most `size` in total, and whether EOF was hit."""
    capacity = size + PADDING
    buffer = pool.acquire_buffer(capacity) if pool else allocate_uninitialised(capacity)
    view, end = memoryview(buffer), len(prefix)
    view[:end] = prefix
    read_size = size if isinstance(stream, FileReader) else READ_BYTES
    while end < size and (byte_count := stream.readinto(view[end : min(size, end + read_size)])):
        end += byte_count
    return Bytes.wrap_buffer(buffer, end), end < size


def slice_bytes(text: Bytes, start: int, end: int) -> Bytes:
    """Return `text[start:end]` without copying. The bytes after `end` serve as its padding."""
    span = Bytes(text.address + start, end - start, text.capacity_bytes - start)
    span.view = text.view[start:end]
    return span
