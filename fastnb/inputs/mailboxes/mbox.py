"""Split an mbox into chunks of its undeleted messages, from its start or from any file offset.

The first separator after an offset need not start a message: it may be a body line that a
Content-Length covers. Only a header shows that, so the preceding bytes are searched for one.
"""

import collections
import re
from collections.abc import Iterator
from typing import Any

from fastnb.inputs import chunks
from fastnb.inputs.byte_streams import FileReader, fill_buffer, slice_bytes
from fastnb.inputs.chunks import CHUNK_MESSAGES, Chunk
from fastnb.inputs.mailboxes.read_options import ReadOptions, Skipped
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import (
    BOUNDS_WORDS,
    DELETED,
    END,
    ENVELOPE,
    MAX_MESSAGE_BYTES,
    NEEDS_MORE_DATA,
)
from fastnb.runtime.buffers import Bytes, Ints, allocate_uninitialised

# More than a separator line plus the lookahead that the kernel needs to recognise one.
MARGIN_BYTES = 8192
# The bytes before a separator that show whether a blank line precedes it.
_LOOKBEHIND_BYTES = 3
# The bytes to read past `stop`. Most messages that begin before `stop` end within them.
_TAIL_BYTES = 32 << 10
# The scored part of a message, with a separator on each side.
_MAX_READ_BYTES = MAX_MESSAGE_BYTES + 2 * MARGIN_BYTES
# One call splits about this much, so that an enlarged buffer is still divided among threads.
_SPLIT_BYTES = 8 << 20
# Each chunk needs a return to Python, whose code has been evicted from the CPU cache by then. So
# once this much of an mbox has been read, and it is probably large, each read is of several chunks.
_LARGE_MBOX_BYTES, _CHUNKS_PER_LARGE_READ = 16 << 20, 4
_MAX_LINE_END_BYTES = 2  # between the end of a body and the next message
_DELETED_STATES = bytes(state for state in range(256) if state & DELETED)
# The internal first entry of UW-IMAP and Dovecot has X-IMAP. A real first mail may have X-IMAPbase.
_IMAP_INTERNAL_PATTERN = (
    rb"(?ims)^X-IMAP: *\d|\A(?=.*^X-IMAPbase:).*^Subject: DON'T DELETE THIS MESSAGE"
)


def build_fragment_chunk(text: Bytes) -> Chunk:
    """Return a chunk with no messages, whose `text` continues a truncated message."""
    return Chunk(text, Ints.allocate(0), 0)


def _is_imap_internal(header: bytes) -> bool:
    # External mail always has a Received field, so a sender cannot forge an internal entry.
    lowercase_header = header.lower()
    return (
        b"x-imap" in lowercase_header
        and b"received:" not in lowercase_header
        and bool(re.search(_IMAP_INTERNAL_PATTERN, header))
    )


def _find_start_after_length(file: FileReader, body_end: int) -> int | None:
    """Return the next message's offset, or None if a Content-Length cannot end at `body_end`."""
    text, _ = fill_buffer(file.clone_at(body_end - 1), b"", MARGIN_BYTES)
    start = get_kernels().find_start_after_body(text, 1)
    return body_end - 1 + start if start else None


class MboxSplitter:
    """Splits an mbox, starting at any message and stopping at any byte.

    `offset` is where the next message begins, `text` holds the bytes already read from there, and
    `is_eof` is whether `stream` has no more.
    """

    def __init__(
        self, stream: Any, text: Bytes, offset: int, is_eof: bool, options: ReadOptions
    ) -> None:
        self._stream, self._text, self.offset, self._is_eof = stream, text, offset, is_eof
        self.options = options
        self._bounds = Ints.wrap_buffer(
            allocate_uninitialised(8 * BOUNDS_WORDS * (CHUNK_MESSAGES + 1))
        )
        self._states = Bytes.wrap_buffer(allocate_uninitialised(CHUNK_MESSAGES))

    def iter_chunks(self, stop: int) -> Iterator[Chunk]:
        """Yield the messages that begin before `stop`. An incomplete one stays in the buffer."""
        has_advanced = False
        while self.offset < stop and (len(self._text) or not self._is_eof):
            split_stop = min(stop - self.offset, _SPLIT_BYTES)
            message_count, byte_count, needs_more = self._split_buffer(split_stop)
            if message_count:
                chunk, has_advanced = self._take_chunk(message_count, byte_count), True
                if chunk.message_count:
                    yield chunk
                del chunk
            elif not self.options.keep_whole and len(self._text) >= _MAX_READ_BYTES:
                yield from self._read_oversized_message()
                continue
            if needs_more:
                self._refill_buffer(stop, has_advanced)
                has_advanced = False

    def skip_to(self, offset: int) -> None:
        """Discard the messages that begin before `offset`, without counting any as skipped."""
        options = self.options
        self.options = options._replace(skipped=Skipped(), keep_whole=False, stream_overflow=False)
        collections.deque(self.iter_chunks(offset), maxlen=0)
        self.options = options

    def _split_buffer(self, stop: int) -> tuple[int, int, bool]:
        """Return the count and size of the complete messages, and whether the next needs a read."""
        split_mbox, text, bounds = get_kernels().split_mbox, self._text, self._bounds
        count = split_mbox(text, self._is_eof, stop, bounds, self._states)
        length, body_end = (bounds.view[count * BOUNDS_WORDS + word] for word in (ENVELOPE, END))
        if body_end and self._is_wrong_length(self.offset + body_end):
            # At EOF, the kernel ignores a Content-Length that points past the end of `text`.
            count = split_mbox(text, True, length + 1, bounds, self._states)
            return count, bounds.view[count * BOUNDS_WORDS + ENVELOPE], False
        return count, length, not self._is_eof and length < stop and count < CHUNK_MESSAGES

    def _is_wrong_length(self, body_end: int) -> bool:
        """Check `body_end` by random access. A stream that is not a file must be read that far."""
        stream = self._stream
        return isinstance(stream, FileReader) and _find_start_after_length(stream, body_end) is None

    def _refill_buffer(self, stop: int, has_advanced: bool) -> None:
        # The buffer doubles, which bounds the copying for a long message or for many distant
        # Content-Length ends. A single message needs at most _MAX_READ_BYTES.
        buffered_bytes = len(self._text)
        needed_bytes = max(stop - self.offset - buffered_bytes, 0) + _TAIL_BYTES
        is_large = self.offset - self.options.start > _LARGE_MBOX_BYTES
        default_bytes = chunks.CHUNK_BYTES * (_CHUNKS_PER_LARGE_READ if is_large else 1)
        size = buffered_bytes + max(min(needed_bytes, default_bytes), buffered_bytes)
        if not (self.options.keep_whole or has_advanced):
            size = max(min(size, _MAX_READ_BYTES), buffered_bytes + 1)
        # Only reads of the default size use the pool.
        pool = self.options.buffer_pool if buffered_bytes < default_bytes <= needed_bytes else None
        self._text, self._is_eof = fill_buffer(self._stream, self._text.view, size, pool)

    def _consume_bytes(self, length: int) -> Bytes:
        """Remove the first `length` bytes from the buffer, and return them."""
        text = self._text
        self._text = slice_bytes(text, length, len(text))
        self.offset += length
        return slice_bytes(text, 0, length)

    def _take_chunk(self, message_count: int, length: int) -> Chunk:
        """Return the messages that were just split, without deleted and internal entries."""
        options, offset = self.options, self.offset
        bounds = Ints.copy_buffer(self._bounds.view[: message_count * BOUNDS_WORDS])
        states = self._states.view[:message_count].tobytes()
        text = self._consume_bytes(length)
        chunk = Chunk(text, bounds, message_count, (options.source,), 0, states, file_offset=offset)
        if offset == options.first_entry_offset:
            is_only_message = message_count == 1 and self._is_eof and not len(self._text)
            if _is_imap_internal(chunk.get_header(0)):
                options.skipped.internal += 1
                chunk = chunk.select_messages(range(1, message_count))
            elif options.may_be_single_message and is_only_message:
                return chunk._replace(states=b"")
        live_states = chunk.states.translate(None, _DELETED_STATES)
        if len(live_states) == chunk.message_count:
            return chunk
        options.skipped.deleted += chunk.message_count - len(live_states)
        get_kernels().drop_deleted_messages(chunk.bounds, Bytes.copy_buffer(chunk.states))
        return chunk._replace(message_count=len(live_states), states=live_states)

    def _read_oversized_message(self) -> Iterator[Chunk]:
        """Truncate a message that exceeds the size limit, and read up to the next separator."""
        kernels, options = get_kernels(), self.options
        kernels.split_mbox(self._text, True, 1, self._bounds, self._states)
        self._bounds.view[END] = length = len(self._text) - MARGIN_BYTES
        chunk = self._take_chunk(1, length)._replace(is_truncated=options.stream_overflow)
        self._text = Bytes.copy_buffer(self._text.view)
        needs_fragments = chunk.is_truncated and chunk.message_count
        if chunk.message_count:
            yield chunk
        del chunk
        end = NEEDS_MORE_DATA
        while end < 0:
            size = chunks.CHUNK_BYTES + 2 * MARGIN_BYTES
            self._text, self._is_eof = fill_buffer(
                self._stream, self._text.view, size, options.buffer_pool
            )
            end = kernels.find_next_separator(self._text, _LOOKBEHIND_BYTES - 1, self._is_eof)
            fragment = self._consume_bytes(end if end >= 0 else len(self._text) - MARGIN_BYTES)
            if needs_fragments:
                yield build_fragment_chunk(fragment)._replace(sources=(options.source,))


def open_splitter_at(
    file: FileReader, offset: int, stop: int, options: ReadOptions
) -> MboxSplitter:
    """Return a splitter at `offset`, which must start a message, with a buffer up to `stop`."""
    stream = file.clone_at(offset)
    text, is_eof = fill_buffer(stream, b"", stop - offset + _TAIL_BYTES, options.buffer_pool)
    return MboxSplitter(stream, text, offset, is_eof, options)


def open_splitter_at_separator(
    file: FileReader, start: int, stop: int, options: ReadOptions
) -> MboxSplitter | None:
    """Return a splitter at the first separator in [`start`, `stop`), or None if there is none."""
    read_start = max(start - _LOOKBEHIND_BYTES, options.first_entry_offset)
    stream, size = file.clone_at(read_start), stop - read_start + max(_TAIL_BYTES, MARGIN_BYTES)
    text, is_eof = fill_buffer(stream, b"", size, options.buffer_pool)
    offset = get_kernels().find_next_separator(text, start - read_start - 1, is_eof)
    if offset == NEEDS_MORE_DATA or read_start + offset >= stop:
        return None
    text = slice_bytes(text, offset, len(text))
    return MboxSplitter(stream, text, read_start + offset, is_eof, options)


def _iter_content_lengths_reversed(
    file: FileReader, start: int, stop: int
) -> Iterator[tuple[int, int]]:
    """Yield (offset, body end) for each header in [`start`, `stop`) that has a Content-Length."""
    text, _ = fill_buffer(file.clone_at(start), b"", stop - start + _TAIL_BYTES)
    pairs = Ints.allocate((stop - start) // 2 + 2)  # a "From " line has at least six bytes
    for i in reversed(range(0, get_kernels().list_content_lengths(text, stop - start, pairs), 2)):
        offset, body_end = pairs.view[i : i + 2]
        yield start + offset, body_end if body_end == NEEDS_MORE_DATA else start + body_end


def _is_inside_body(file: FileReader, body_end: int, offset: int, options: ReadOptions) -> bool:
    """Return whether a Content-Length up to `body_end` invalidates a search from `offset`."""
    if (
        body_end + _MAX_LINE_END_BYTES < offset
        or (next_start := _find_start_after_length(file, body_end)) is None
    ):
        return False
    if next_start == offset:  # after a Content-Length, the test for a separator is less strict
        return open_splitter_at_separator(file, offset, offset + 1, options) is None
    return next_start > offset


def _find_offset_outside_bodies(file: FileReader, offset: int, options: ReadOptions) -> int:
    """Return an offset at or before `offset` that no Content-Length covers.

    A Content-Length above the size limit is ignored, which bounds the backward search.
    """
    stop = offset
    while stop > max(options.first_entry_offset, offset - _MAX_READ_BYTES):
        start = max(stop - chunks.CHUNK_BYTES, options.first_entry_offset)
        for header_offset, body_end in _iter_content_lengths_reversed(file, start, stop):
            if body_end == NEEDS_MORE_DATA or _is_inside_body(file, body_end, offset, options):
                offset = header_offset
        stop = start
    return offset


def open_splitter_for_range(file: FileReader, options: ReadOptions) -> MboxSplitter | None:
    """Return a splitter at or before the byte range's first message, or None if it has none."""
    file_size, first_offset = file.get_size(), options.first_entry_offset
    offset = _find_offset_outside_bodies(file, min(options.start, file_size), options)
    if offset <= first_offset:
        return open_splitter_at(file, first_offset, first_offset, options)
    for start in range(offset, min(options.stop, file_size), chunks.CHUNK_BYTES):
        if splitter := open_splitter_at_separator(file, start, start + chunks.CHUNK_BYTES, options):
            return splitter
    return None
