"""Tokenise messages into a `TokenBatch`, which can be learned or scored any number of times."""

import array
import ctypes
import itertools
import mmap
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple
lazy import tempfile

from fastnb.inputs.chunks import Chunk
from fastnb.inputs.parallel import WorkItem, map_chunks
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import (
    BOUNDS_WORDS,
    IDENTITY_BYTES,
    IDENTITY_WORDS,
    KEY_BYTES,
    KIND,
    MAIL,
    MAX_TOKENS,
)
from fastnb.model.workspace import acquire_parser_workspace, release_workspace
from fastnb.runtime.buffers import PADDING, Ints, get_address, map_memory
lazy from fastnb.inputs.labelled import LabelledMailboxes, describe_label_conflict

# Untouched pages cost no memory, so a spool grows in a few large steps.
_SPOOL_CAPACITIES = (1 << 20, 64 << 20, 128 << 20)
# About one chunk's keys. The kernel returns when MAX_TOKENS more would not fit.
_KEYS_PER_CALL = 1 << 17
_IDENTITY_RECORD_BYTES = IDENTITY_WORDS * KEY_BYTES  # a mail's identity, then its legacy identity
_NO_LEGACY_IDENTITY = bytes(IDENTITY_BYTES)

# Maps a mail's identity to the one that tokeniser 1 computes, if they differ.
type _LegacyIdentities = dict[bytes, bytes]


class TokenBatch(NamedTuple):
    """The concatenated keys of many messages."""

    keys: Ints
    offsets: Ints  # message i has keys[offsets[i]:offsets[i + 1]]
    identities: list[bytes | None]  # None for a text or a record
    has_pairs: bool
    legacy_identities: _LegacyIdentities
    is_distinct: bool = False  # whether each message has only the first occurrence of each key

    def copy_keys(self, index: int) -> Ints:
        """Return a copy of the keys of message `index`."""
        return Ints.copy_buffer(self.get_key_bytes(index))

    def get_key_bytes(self, index: int) -> bytes:
        """Return the keys of message `index`, in the form that the ledger stores."""
        offsets = self.offsets.view
        return self.keys.view[offsets[index] : offsets[index + 1]].tobytes()


class _Spool:
    """An append-only buffer that moves to an anonymous temporary file when it is large.

    Unlike `SpooledTemporaryFile`, it exposes its memory, as the kernels need.
    """

    def __init__(self) -> None:
        self._buffer, self._byte_count = memoryview(b""), 0
        self._file: IO[bytes] | None = None

    def _grow_buffer(self, min_bytes: int) -> None:
        contents = self._buffer[: self._byte_count]
        if min_bytes > _SPOOL_CAPACITIES[-1]:
            self._file, self._buffer = tempfile.TemporaryFile(), memoryview(b"")  # noqa: SIM115
            self._file.write(contents)
        elif self._byte_count:
            self._buffer = map_memory(min(size for size in _SPOOL_CAPACITIES if size >= min_bytes))
            self._buffer[: self._byte_count] = contents
        else:  # the first write is often the only one
            self._buffer = memoryview(bytearray(min_bytes + PADDING))

    def write(self, data: bytes) -> None:
        """Append `data`."""
        end = self._byte_count + len(data)
        if not self._file and end > len(self._buffer):
            self._grow_buffer(end)
        if self._file:
            self._file.write(data)
        elif data:  # unlike slice assignment, `memmove` releases the GIL during its page faults
            ctypes.memmove(get_address(self._buffer) + self._byte_count, data, len(data))
        self._byte_count = end

    def finish(self) -> Ints:
        """Return the contents, with the padding that kernels need."""
        length = self._byte_count // Ints.itemsize
        self.write(bytes(PADDING))
        if not self._file:
            return Ints.wrap_buffer(self._buffer, length)
        with self._file:
            self._file.flush()
            return Ints.wrap_buffer(mmap.mmap(self._file.fileno(), 0), length)


def tokenise_message(
    data: bytes, kind: int, *, pairs: bool, needs_identity: bool = True
) -> TokenBatch:
    """Return a batch of one encoded message, without the set-up cost of `tokenise_chunks`."""
    workspace = acquire_parser_workspace(pairs=pairs)
    text = workspace.copy_message(data)
    key_count = get_kernels().tokenise_message(workspace.parser, text, kind)
    keys = Ints.copy_buffer(workspace.keys[:key_count])
    identity, legacy_identities = None, {}
    if needs_identity and kind == MAIL:
        get_kernels().identify_mail(workspace.parser, text, workspace.identity)
        hashes = workspace.identity.view.tobytes()
        identity, legacy_identities = hashes[:IDENTITY_BYTES], _extract_legacy_identities(hashes)
    release_workspace(workspace)
    offsets = Ints.wrap_buffer(array.array("q", (0, key_count)))
    return TokenBatch(keys, offsets, [identity], pairs, legacy_identities)


def _extract_identities(chunk: Chunk, hashes: bytes) -> list[bytes | None]:
    kinds = chunk.bounds.view[KIND::BOUNDS_WORDS][: chunk.message_count].tolist()
    if MAIL not in kinds:
        return [None] * len(kinds)
    return [
        hashes[offset : offset + IDENTITY_BYTES] if kind == MAIL else None
        for kind, offset in zip(kinds, range(0, len(hashes), _IDENTITY_RECORD_BYTES), strict=True)
    ]


def _extract_legacy_identities(hashes: bytes) -> _LegacyIdentities:
    return {
        hashes[offset - IDENTITY_BYTES : offset]: legacy_identity
        for offset in range(IDENTITY_BYTES, len(hashes), _IDENTITY_RECORD_BYTES)
        if (legacy_identity := hashes[offset : offset + IDENTITY_BYTES]) != _NO_LEGACY_IDENTITY
    }


def tokenise_chunks(
    chunks: Iterator[WorkItem],
    *,
    pairs: bool,
    keep_case: bool = False,
    distinct: bool = False,
    threads: int | None = None,
    on_chunk: Callable[[Chunk, list[bytes | None]], None] | None = None,
) -> TokenBatch:
    """Tokenise every message in `chunks`, in parallel.

    `distinct` drops duplicate keys, which halves the input of the single thread that learns.
    `on_chunk` is called with each chunk and its messages' identities, in order.
    """

    def tokenise_chunk(chunk: Chunk) -> tuple[Chunk, list[bytes], Ints, bytes]:
        lengths = Ints.allocate(chunk.message_count)
        hashes = Ints.allocate(IDENTITY_WORDS * chunk.message_count)
        workspace = acquire_parser_workspace(pairs=pairs, keep_case=keep_case)
        output = workspace.get_output_buffer(Ints, _KEYS_PER_CALL + MAX_TOKENS)
        fragments, end = [], 0
        while end < chunk.message_count:
            start = end
            end = get_kernels().tokenise_chunk(
                workspace.state, distinct, chunk.text, chunk.bounds, start, output, lengths, hashes
            )
            fragments.append(output.view[: sum(lengths.view[start:end])].tobytes())
        release_workspace(workspace)
        return chunk, fragments, lengths, hashes.view.tobytes()

    spool = _Spool()
    offsets = array.array("q", [0])
    identities: list[bytes | None] = []
    legacy_identities: _LegacyIdentities = {}
    for chunk, fragments, lengths, hashes in map_chunks(tokenise_chunk, chunks, threads):
        new_identities = _extract_identities(chunk, hashes)
        legacy_identities |= _extract_legacy_identities(hashes) if any(new_identities) else {}
        if on_chunk:
            on_chunk(chunk, new_identities)
        del chunk
        for fragment in fragments:
            spool.write(fragment)
        offsets.extend(itertools.accumulate(lengths.view, initial=offsets.pop()))
        identities += new_identities
    return TokenBatch(
        spool.finish(), Ints.wrap_buffer(offsets), identities, pairs, legacy_identities, distinct
    )


def tokenise_labelled(
    mail: LabelledMailboxes, *, pairs: bool, distinct: bool = False, threads: int | None = None
) -> tuple[TokenBatch, dict[bytes, str]]:
    """Return the batch for `mail`, and a description of each identity that has two labels."""
    first_indices: dict[bytes | None, int] = {}
    descriptions: dict[bytes, str] = {}
    chunk_start = 0

    # A message's subject is available only while its chunk is in memory.
    def record_conflicts(chunk: Chunk, identities: list[bytes | None]) -> None:
        nonlocal chunk_start
        for index, identity in enumerate(identities, chunk_start):
            first_index = first_indices.setdefault(identity, index)
            if first_index != index and identity and mail.labels[first_index] != mail.labels[index]:
                header = chunk.get_header(index - chunk_start)
                descriptions[identity] = describe_label_conflict(
                    header, mail.get_source(first_index), mail.get_source(index)
                )
        chunk_start += len(identities)

    chunks = mail.iter_work_items()
    batch = tokenise_chunks(
        chunks, pairs=pairs, distinct=distinct, threads=threads, on_chunk=record_conflicts
    )
    return batch, descriptions
