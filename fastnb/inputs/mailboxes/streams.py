"""Read an mbox, a single message or an Apple Mail .emlx file from a file or a pipe, as chunks."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

from fastnb.errors import MailboxError, NotMailError
from fastnb.inputs import chunks, file_types
from fastnb.inputs.byte_streams import (
    READ_BYTES,
    BufferPool,
    CrToLfStream,
    FileReader,
    fill_buffer,
    open_decompressed,
    slice_bytes,
)
from fastnb.inputs.chunks import Chunk, build_chunk
from fastnb.inputs.mailboxes.mbox import (
    MARGIN_BYTES,
    MboxSplitter,
    build_fragment_chunk,
    open_splitter_for_range,
)
from fastnb.inputs.mailboxes.mbox_ranges import DeferredMbox
from fastnb.inputs.mailboxes.read_options import ReadOptions
from fastnb.inputs.parallel import WorkItem, read_chunks
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import DELETED, MAX_MESSAGE_BYTES, READ, UNREAD
from fastnb.runtime.buffers import Bytes

# An .emlx file contains the message's length, the message and a property list.
EMLX_SUFFIX = ".emlx"
_EMLX_LENGTH = re.compile(rb"[ \t]*(\d{1,18})[ \t\r]*\n")
# Only the flags are needed, and parsing the property list would take longer than scoring the mail.
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_EMLX_READ_FLAG, _EMLX_DELETED_FLAG = 1, 2
_MAX_SERIAL_RANGES = 2  # reading so few ranges in parallel is no faster


def parse_emlx(data: bytes) -> tuple[bytes, int]:
    """Return the message and its state. With no length line, all of `data` is the message."""
    length_match = _EMLX_LENGTH.match(data)
    if not length_match:
        return data, 0
    start, state = length_match.end(), 0
    end = start + int(length_match[1])
    if flags_match := _EMLX_FLAGS.search(data, min(end, len(data))):
        flags = int(flags_match[1])
        state = READ if flags & _EMLX_READ_FLAG else UNREAD
        state |= DELETED if flags & _EMLX_DELETED_FLAG else 0
    return data[start:end], state


def _read_single_message(
    stream: Any, text: Bytes, name: str, options: ReadOptions
) -> Iterator[Chunk]:
    is_emlx = name.endswith(EMLX_SUFFIX)  # its state is at the end, so all of it must be read
    fragments, byte_count = [bytes(text.view)], len(text)
    while (options.keep_whole or is_emlx or byte_count < MAX_MESSAGE_BYTES) and (
        fragment := stream.read(READ_BYTES)
    ):
        fragments.append(fragment)
        byte_count += len(fragment)
    if is_emlx:
        mail, state = parse_emlx(b"".join(fragments))
        yield build_chunk([mail])._replace(states=bytes([state]))
        return
    fragment = stream.read(READ_BYTES) if options.stream_overflow else b""
    fragments = [b"".join(fragments)]
    yield build_chunk([fragments.pop()])._replace(is_truncated=bool(fragment))
    while fragment:
        yield build_fragment_chunk(Bytes.copy_buffer(fragment))
        fragment = stream.read(READ_BYTES)


def _read_mbox(
    stream: Any, head_splitter: MboxSplitter, options: ReadOptions
) -> Iterator[WorkItem]:
    is_file = isinstance(stream, FileReader)
    needs_seek = is_file and options.start
    splitter = open_splitter_for_range(stream, options) if needs_seek else head_splitter
    if splitter is None:
        return
    splitter.skip_to(options.start)
    if is_file:
        mbox = DeferredMbox(stream, splitter)
        if len(mbox.compute_range_starts()) > _MAX_SERIAL_RANGES:
            yield mbox
            return
    yield from splitter.iter_chunks(options.stop)


def _read_uncompressed(
    stream: Any, text: Bytes, is_eof: bool, name: str, options: ReadOptions
) -> Iterator[WorkItem]:
    head = bytes(text.view[:MARGIN_BYTES])
    description = file_types.detect_unsupported_format(head)
    is_ambiguous = not (options.is_mail or file_types.has_mail_start(head))
    if is_ambiguous and not description:
        description = file_types.detect_non_mail_format(name, head)
    if description:
        raise NotMailError(f"{name} is not a mailbox: it is {description}")
    if file_types.has_cr_line_endings(head):
        stream = CrToLfStream(bytes(text.view), stream)
        text, is_eof = fill_buffer(stream, b"", len(text) + 1)
    if options.may_be_mbox:
        offset = len(head) - len(head.removeprefix(codecs.BOM_UTF8).lstrip())
        mbox_text = slice_bytes(text, offset, len(text))
        if get_kernels().is_mbox(mbox_text) or (is_eof and not len(mbox_text)):
            options = options._replace(
                source=name, first_entry_offset=offset, buffer_pool=BufferPool()
            )
            splitter = MboxSplitter(stream, mbox_text, offset, is_eof, options)
            yield from _read_mbox(stream, splitter, options)
            return
    if is_ambiguous and options.needs_header and not file_types.has_mail_fields(head):
        raise NotMailError(f"{name} is not a mailbox: it is text with no header")
    if options.start == 0 < options.stop:
        yield from _read_single_message(stream, text, name, options)


def _read_stream(stream: Any, name: str, options: ReadOptions) -> Iterator[WorkItem]:
    read_size = max(chunks.CHUNK_BYTES, MARGIN_BYTES)
    text, is_eof = fill_buffer(stream, b"", read_size)
    if module_name := file_types.detect_decompressor(bytes(text.view[:MARGIN_BYTES])):
        with open_decompressed(module_name, bytes(text.view), stream) as decompressor:
            text, is_eof = fill_buffer(decompressor, b"", read_size)
            yield from _read_uncompressed(decompressor, text, is_eof, name, options)
    else:
        yield from _read_uncompressed(stream, text, is_eof, name, options)


def iter_stream_work_items(stream: Any, name: str, options: ReadOptions) -> Iterator[WorkItem]:
    """Yield the messages of `stream`, with `name` as their source.

    A large uncompressed mbox in a `FileReader` is yielded unread, as a `DeferredMbox`.
    """
    try:
        for item in _read_stream(stream, name, options):
            yield item._replace(sources=(name,)) if isinstance(item, Chunk) else item
            del item
    except Exception as error:
        if file_types.is_corruption_error(error):
            raise MailboxError(f"cannot read {name}: {error}") from error
        raise


def iter_stream_chunks(stream: Any, name: str, options: ReadOptions) -> Iterator[Chunk]:
    """Read the items of `iter_stream_work_items` on the calling thread."""
    return read_chunks(iter_stream_work_items(stream, name, options))
