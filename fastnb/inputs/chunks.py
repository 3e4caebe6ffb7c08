"""Encode messages and pack them into chunks.

A chunk is a buffer of messages: the unit of work of one kernel call on one thread. This module also
detects raw mail that was passed as a str, which would be scored as one plain text.
"""

import array
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
lazy import email.message

from fastnb.inputs.scalars import is_instance, to_python_value
from fastnb.kernels.abi.constants import (
    BOUNDS_WORDS,
    END,
    ENVELOPE,
    KIND,
    MAIL,
    RECORD,
    START,
    TEXT,
)
from fastnb.runtime.buffers import PADDING, Bytes, Ints
lazy from fastnb.inputs.records import decode_record, encode_record

type Message = bytes | bytearray | memoryview | str | Mapping[Any, Any] | email.message.Message

# Small enough to be in the CPU cache when the kernel reads it.
CHUNK_BYTES = 1 << 19
# Limits the length of per-message arrays when messages are short.
CHUNK_MESSAGES = 2048
NO_FILE_OFFSET = -1  # for messages that are whole files, or do not come from a file
_ENCODE_BATCH_SIZE = 32  # messages of a sequence that are encoded in one call
_ZERO_PADDING = bytes(PADDING)
_MAX_HEADER_BYTES = 1 << 16  # the fields that Python reads are near the start
_MAX_RAW_HEADER_BYTES = 1 << 17
_BLANK_LINE_PATTERN = rb"\n\r?\n"
# An optional byte order mark and envelope line, fields with their folded lines, and a blank line.
_HEADER_PATTERN = rb"(?:\xef\xbb\xbf)?(?:From .*\n)?((?:[!-9;-~]+:.*\n(?:[ \t].*\n)*+)++)\r?\n"
_MAIL_FIELD_PATTERN = rb"(?im)^(?:from|to|subject|date|received|message-id|content-type):"


class Chunk(NamedTuple):
    """Consecutive messages in `text`, each described by BOUNDS_WORDS integers in `bounds`."""

    text: Bytes
    bounds: Ints
    message_count: int
    sources: Sequence[str] = ("",)  # one source for all the messages, or one for each
    first_index: int = 0
    states: bytes = b""  # each message's state bits, such as READ, if its mailbox stores them
    # The only message exceeds the size limit, and continues in chunks with no messages.
    is_truncated: bool = False
    # The offset of `text` in its decompressed mbox. Add a message's ENVELOPE to get its offset.
    file_offset: int = NO_FILE_OFFSET

    @property
    def byte_count(self) -> int:
        """The length of `text` up to the end of the last message."""
        if not self.message_count:
            return len(self.text)
        return int(self.bounds.view[(self.message_count - 1) * BOUNDS_WORDS + END])

    def get_message(self, index: int) -> bytes:
        """Return a copy of a message's bytes, without its envelope line."""
        bounds = self.bounds.view[index * BOUNDS_WORDS :]
        return self.text.view[bounds[START] : bounds[END]].tobytes()

    def decode_message(self, index: int) -> bytes | str | Mapping[str, str | list[str]]:
        """Return a message as its input type: bytes for mail, a str or a record."""
        data, kind = self.get_message(index), self.bounds.view[index * BOUNDS_WORDS + KIND]
        if kind == RECORD:
            return decode_record(data)
        return data.decode(errors="replace") if kind == TEXT else data

    def unquote_message(self, index: int) -> bytes:
        """Return a message without the mbox quoting of its "From " lines."""
        message = self.get_message(index)
        is_quoted = b">From " in message and self.get_envelope(index)
        return re.sub(rb"(?m)^>(>*From )", rb"\1", message) if is_quoted else message

    def get_envelope(self, index: int) -> bytes:
        """Return a message's "From " line, which is empty unless it comes from an mbox."""
        bounds = self.bounds.view[index * BOUNDS_WORDS :]
        return self.text.view[bounds[ENVELOPE] : bounds[START]].tobytes()

    def get_header(self, index: int) -> bytes:
        """Return a copy of a message's header."""
        bounds = self.bounds.view[index * BOUNDS_WORDS :]
        return extract_header(self.text.view[bounds[START] : bounds[END]])

    def get_source(self, index: int) -> str:
        """Return the path of a message's file, or the id of a data file's row."""
        return self.sources[index % len(self.sources)]

    def select_messages(self, indices: Sequence[int]) -> Chunk:
        """Return a chunk of the messages at `indices`, without copying their text."""
        if len(indices) == self.message_count:
            return self
        view = self.bounds.view
        bounds = bytearray().join(view[i * BOUNDS_WORDS :][:BOUNDS_WORDS] for i in indices)
        sources = self.sources if len(self.sources) == 1 else [self.sources[i] for i in indices]
        states = self.states and bytes(self.states[i] for i in indices)
        return Chunk(
            self.text,
            Ints.wrap_buffer(bounds),
            len(indices),
            sources,
            states=states,
            file_offset=self.file_offset,
        )


def extract_header(mail: bytes | memoryview) -> bytes:
    """Return the header of `mail`, truncated to _MAX_HEADER_BYTES."""
    blank_line = re.compile(_BLANK_LINE_PATTERN).search(mail, 0, _MAX_HEADER_BYTES)
    return bytes(mail[: blank_line.start() + 1 if blank_line else _MAX_HEADER_BYTES])


def is_columnar(data: object) -> bool:
    """Return whether `data` may be an array or a table, without importing any library."""
    attributes = ("shape", "collect_schema", "__arrow_c_stream__", "__arrow_c_array__")
    return any(hasattr(type(data), name) for name in attributes)


def _is_library_scalar(value: object) -> bool:
    """Return whether `value` is an Arrow scalar or a row of a structured NumPy array."""
    return is_instance(value, "pyarrow", "Scalar") or is_instance(value, "numpy", "void")


def _is_email_message(message: object) -> bool:
    return is_instance(message, "email.message", "Message")


def encode_message(message: Message) -> tuple[bytes, int]:
    """Return the bytes of `message` and its kind: MAIL, TEXT or RECORD."""
    if isinstance(message, str):
        return message.encode("utf-8", "replace"), TEXT
    if isinstance(message, bytes):
        return message, MAIL
    if type(message) is dict:
        return encode_record(message), RECORD
    if _is_email_message(message):
        return _serialise_email(message), MAIL  # type: ignore[arg-type]
    return _encode_other_type(message)


def _encode_other_type(message: Any) -> tuple[bytes, int]:
    if _is_library_scalar(message):  # it may support the buffer protocol, but is not raw mail
        value = to_python_value(message)
        return encode_message("" if value is None else value)
    if isinstance(message, Mapping):
        return encode_record(message), RECORD
    with contextlib.suppress(TypeError, ValueError), memoryview(message) as view:
        # A buffer of any other format holds numbers or object pointers.
        formats = ("B",) if hasattr(message, "dtype") else ("B", "b", "c")
        if view.ndim == 1 and view.format.lstrip("<>=@") in formats:
            return view.tobytes(), MAIL
    hint = ": pass a column of texts to a method such as score_many" if is_columnar(message) else ""
    raise TypeError(
        "message must be bytes, str, a mapping or an email Message, "
        f"not {type(message).__name__}{hint}"
    )


def _serialise_email(message: email.message.Message) -> bytes:
    # Disable refolding, so that a parsed mail has the same identity as its original bytes.
    policy = message.policy.clone(max_line_length=None)
    try:
        return message.as_bytes(policy=policy)
    except UnicodeEncodeError:  # `message` was parsed from a str with non-ASCII characters
        return message.as_string(policy=policy).encode(errors="replace")


def build_chunk(messages: Sequence[bytes], kinds: Iterable[int] | None = None) -> Chunk:
    """Concatenate encoded `messages` into a chunk. `kinds` defaults to MAIL for each."""
    offsets = array.array("q", itertools.accumulate(map(len, messages), initial=0))
    bounds = array.array("q", [MAIL]) * (BOUNDS_WORDS * len(messages))
    bounds[ENVELOPE::BOUNDS_WORDS] = bounds[START::BOUNDS_WORDS] = offsets[:-1]
    bounds[END::BOUNDS_WORDS] = offsets[1:]
    if kinds is not None:
        bounds[KIND::BOUNDS_WORDS] = array.array("q", kinds)
    text = Bytes.wrap_buffer(bytearray().join([*messages, _ZERO_PADDING]), offsets[-1])
    return Chunk(text, Ints.wrap_buffer(bounds), len(messages))


def _encode_row(message: Message, row_index: int) -> tuple[bytes, int]:
    """Call `encode_message`, but encode a null as an empty text, and add `row_index` to errors."""
    try:
        return encode_message("" if message is None else message)
    except TypeError as error:
        if to_python_value(message) is None:
            return encode_message("")
        raise TypeError(f"row {row_index}: {error}") from None
    except ValueError as error:
        raise ValueError(f"row {row_index}: {error}") from None


def _encode_messages(messages: list[Message], first_row: int) -> tuple[list[bytes], list[int]]:
    try:  # Plain texts are short and numerous, so avoid a Python call for each.
        return list(map(str.encode, messages)), [TEXT] * len(messages)  # type: ignore[arg-type]
    except TypeError, UnicodeEncodeError:
        pass
    try:
        payloads, kinds = zip(*map(encode_message, messages), strict=True)
    except TypeError, ValueError:
        payloads, kinds = zip(*map(_encode_row, messages, itertools.count(first_row)), strict=True)
    return list(payloads), list(kinds)


def pack_messages(messages: Iterable[Message], first_row: int = 0) -> Iterator[Chunk]:
    """Pack Python objects into chunks, consuming `messages` lazily."""
    payloads: list[bytes] = []
    kinds: list[int] = []
    byte_count, row_index, iterator = 0, first_row, iter(messages)
    # A sequence is already in memory. Another iterable may yield large items or reuse one buffer.
    batch_size = _ENCODE_BATCH_SIZE if isinstance(messages, Sequence) else 1
    while batch := list(itertools.islice(iterator, batch_size)):
        batch_payloads, batch_kinds = _encode_messages(batch, row_index)
        row_index += batch_size
        payloads += batch_payloads
        kinds += batch_kinds
        byte_count += sum(map(len, batch_payloads))
        if byte_count >= CHUNK_BYTES or len(payloads) >= CHUNK_MESSAGES:
            yield build_chunk(payloads, kinds)
            payloads, kinds, byte_count = [], [], 0
    if payloads:
        yield build_chunk(payloads, kinds)


def reject_single_message(messages: object) -> None:
    """Raise TypeError if `messages` is one message, which would iterate as characters or keys."""
    if isinstance(messages, Mapping):
        raise TypeError(
            "expected an iterable of messages, not one message: wrap a record in a list, "
            "or convert a mapping of columns to a data frame"
        )
    is_string = isinstance(messages, str | bytes | bytearray | memoryview)
    if is_string or _is_email_message(messages) or _is_library_scalar(messages):
        raise TypeError("expected an iterable of messages, not one message: wrap it in a list")


def is_raw_mail(text: bytes | memoryview) -> bool:
    """Return whether `text` starts with a complete header that has a standard mail field."""
    header = re.match(_HEADER_PATTERN, text[:_MAX_RAW_HEADER_BYTES])
    return bool(header and re.search(_MAIL_FIELD_PATTERN, header[1]))


def reject_raw_mail(text: bytes | memoryview) -> None:
    """Raise ValueError if `text` is raw mail. Call this for a model that has learned only mail."""
    if is_raw_mail(text):
        raise ValueError(
            "this str is a raw mail, and a str is read as plain text: pass bytes, "
            'as from open(path, "rb").read()'
        )


def reject_raw_mail_in_chunk(chunk: Chunk) -> Chunk:
    """Call `reject_raw_mail` for each plain text in `chunk`, and return `chunk`."""
    text, bounds = chunk.text.view, chunk.bounds.view[: chunk.message_count * BOUNDS_WORDS]
    if TEXT in bounds[KIND::BOUNDS_WORDS].tolist() and re.search(_BLANK_LINE_PATTERN, text):
        for offset in range(0, len(bounds), BOUNDS_WORDS):
            if bounds[offset + KIND] == TEXT:
                reject_raw_mail(text[bounds[offset + START] : bounds[offset + END]])
    return chunk
