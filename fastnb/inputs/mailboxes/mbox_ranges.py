"""Divide a large uncompressed mbox into byte ranges that several threads read and split at once.

A range has the messages that begin in it. The offset and index of its first message are known only
after the previous range is split. So a thread splits speculatively from the first separator, and
then waits for the previous range's end offset. If that differs, it splits again, which happens only
if a Content-Length covers a body that contains separators.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastnb.inputs.byte_streams import FileReader
from fastnb.inputs.chunks import Chunk
from fastnb.inputs.mailboxes.mbox import MboxSplitter, open_splitter_at, open_splitter_at_separator
from fastnb.inputs.mailboxes.read_options import Skipped
from fastnb.runtime.locks import InterruptSafeLock

# Each range runs some Python code under the GIL, so a large mbox uses long ranges. Each thread
# holds one range in memory.
MIN_RANGE_BYTES, MAX_RANGE_BYTES = 1 << 19, 8 << 20
_TARGET_RANGE_COUNT = 64  # enough to balance the load among threads


class DeferredMbox(NamedTuple):
    """The unread messages of `file` from `splitter.offset`, to be read serially or in parallel."""

    file: FileReader
    splitter: MboxSplitter
    # Called for each chunk in file order, never concurrently, but on any thread.
    process_in_order: Callable[[Chunk], Chunk] = lambda chunk: chunk

    def compute_range_starts(self) -> range:
        """Return the start offset of each byte range."""
        start, stop = self.splitter.offset, min(self.splitter.options.stop, self.file.get_size())
        range_bytes = (stop - start) // _TARGET_RANGE_COUNT
        return range(start, stop, min(max(range_bytes, MIN_RANGE_BYTES), MAX_RANGE_BYTES))

    def iter_chunks(self) -> Iterator[Chunk]:
        """Read all the messages on the calling thread."""
        return map(self.process_in_order, self.splitter.iter_chunks(self.splitter.options.stop))

    def iter_ranges(self) -> Iterator[MboxRange]:
        """Yield the byte ranges. The last also includes any mail that is appended meanwhile."""
        mbox_range, starts = None, self.compute_range_starts()
        for start in starts:
            stop = self.splitter.options.stop if start == starts[-1] else start + starts.step
            yield (mbox_range := MboxRange(self, start, stop, starts.step, mbox_range))


class MboxRange:
    """A byte range of an mbox: the task of one thread. It is read on demand."""

    def __init__(
        self, mbox: DeferredMbox, start: int, stop: int, read_size: int, previous: MboxRange | None
    ) -> None:
        self._mbox, self._start, self._stop, self._previous = mbox, start, stop, previous
        self._read_size = read_size
        self._lock = InterruptSafeLock()
        self._chunks: list[Chunk] = []
        self._end_offset: int | None = None  # of the first message after this range

    def take_chunks(self) -> list[Chunk]:
        """Return the range's chunks, and drop its own reference to them."""
        self._resolve_end_offset()
        chunks, self._chunks = self._chunks, []
        return chunks

    def _resolve_end_offset(self) -> int:
        """Return `_end_offset`. The first caller reads, so none waits for an interrupted thread."""
        with self._lock:
            if self._end_offset is None:
                self._end_offset = self._read_range()
                self._previous = None
            return self._end_offset

    def _read_range(self) -> int:
        mbox, previous, read_stop = self._mbox, self._previous, self._start + self._read_size
        options = mbox.splitter.options
        splitter, speculative_start, chunks = None, None, []
        if previous and previous._end_offset is None:
            speculative_options = options._replace(skipped=Skipped())
            splitter = open_splitter_at_separator(
                mbox.file, self._start, read_stop, speculative_options
            )
            if splitter:
                speculative_start, chunks = splitter.offset, list(splitter.iter_chunks(self._stop))
        start = previous._resolve_end_offset() if previous else self._start
        if start >= self._stop:
            return start
        if splitter and start == speculative_start:
            options.skipped.deleted += splitter.options.skipped.deleted
        else:
            read_stop = min(max(read_stop, start), start + self._read_size)
            splitter = open_splitter_at(mbox.file, start, read_stop, options)
            chunks = list(splitter.iter_chunks(self._stop))
        self._chunks = list(map(mbox.process_in_order, chunks))
        return splitter.offset
