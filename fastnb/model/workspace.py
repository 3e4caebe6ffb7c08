"""The scratch memory that one thread's kernel calls use, and a pool that reuses it."""

import ctypes
from typing import Any, cast

from fastnb.kernels.abi.constants import (
    IDENTITY_WORDS,
    MAX_BOUNDARY_BYTES,
    MAX_DEPTH,
    MAX_FIELD_BYTES,
    MAX_HOST_BYTES,
    MAX_MESSAGE_BYTES,
    MAX_SECTIONS,
    MAX_TEXT_BYTES,
    MAX_TOKENS,
    ZONE_MASK,
)
from fastnb.kernels.abi.model_state import MAX_CLASSES, WorkspaceState, allocate_pending_postings
from fastnb.kernels.abi.parser_state import CodecCall, allocate_html_buffers
from fastnb.model.tables import generate_salt
from fastnb.runtime.buffers import Bytes, Floats, Int32s, Ints, Span, make_reference

# Each buffer is sized for the worst case, and uses no physical memory until it is touched. Together
# they must fit the 256 MB of address space that Dovecot allows a filter.
_MAX_DECODED_BYTES = MAX_TEXT_BYTES
_MAX_CONVERTED_BYTES = 3 * _MAX_DECODED_BYTES  # one byte can become three in UTF-8
# An entity can be longer than its name. Folding stops when its buffer is full.
_MAX_EXPANDED_BYTES = 4 * _MAX_DECODED_BYTES
_VECTOR_PADDING = 64  # spans are written, and read ahead, in whole vectors
_MAX_WORD_COUNT = MAX_TOKENS // 2 + 4 * _VECTOR_PADDING  # each word also gives a pair
# A message up to this size, as nearly all are, is copied into the workspace with no allocation.
SMALL_MESSAGE_BYTES = 1 << 20
_CALLBACK_TYPE = ctypes.CFUNCTYPE(None)


def _decode_for_kernel(call: CodecCall) -> None:
    name, source = (
        ctypes.string_at(span.address, span.length) for span in (call.charset_name, call.source)
    )
    try:
        text = source.decode(name.decode(), "replace")
    except UnicodeError, RuntimeError:  # some ISO-2022 escapes fail even under "replace"
        text = source.decode(errors="replace")
    utf8_text = text.encode(errors="replace")
    call.output_length = min(len(utf8_text), call.target.length)
    ctypes.memmove(call.target.address, utf8_text, call.output_length)
    call.pending_count -= 1


class Workspace:
    """The memory that one kernel call at a time needs, apart from the model."""

    def __init__(self) -> None:
        self.state = WorkspaceState()
        self.reference = make_reference(self.state)
        self.parser, self.scoring = self.state.parser, self.state.scoring
        self._message_buffer = Bytes.allocate(SMALL_MESSAGE_BYTES)
        self.state.attach(message=self._message_buffer)
        self.parser.attach(
            keys=Ints.allocate(MAX_TOKENS),
            boundaries=Bytes.allocate(MAX_DEPTH * MAX_BOUNDARY_BYTES),
            boundary_lengths=Ints.allocate(MAX_DEPTH),
            boundary_hashes=Ints.allocate(MAX_DEPTH),
            section_offsets=Ints.allocate(MAX_SECTIONS),
            link_buffer=Bytes.allocate(_MAX_DECODED_BYTES),
            host_buffer=Bytes.allocate(MAX_HOST_BYTES),
            digest_flags=Ints.allocate(MAX_DEPTH),
            forward_queue=Bytes.allocate(_MAX_DECODED_BYTES),
            decoded_text=Bytes.allocate(_MAX_DECODED_BYTES),
            utf8_text=Bytes.allocate(_MAX_CONVERTED_BYTES),
            visible_text=Bytes.allocate(_MAX_EXPANDED_BYTES),
            field_buffer=Bytes.allocate(3 * MAX_FIELD_BYTES),
            parameter_buffer=Bytes.allocate(MAX_FIELD_BYTES),
            lane_buffer=Ints.allocate(16),
            name_buffer=Bytes.allocate(64),
            folded_text=Bytes.allocate(_MAX_EXPANDED_BYTES),
            word_starts=Int32s.allocate(_MAX_WORD_COUNT),
            word_ends=Int32s.allocate(_MAX_WORD_COUNT),
        )
        self._html_parser = self.parser.html
        allocate_html_buffers(self._html_parser, generate_salt())
        self.codec = codec = self.parser.codec
        self._callback = _CALLBACK_TYPE(lambda: _decode_for_kernel(codec))
        codec.callback_address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

        self.scoring.salt = generate_salt()
        capacity = MAX_TOKENS + _VECTOR_PADDING
        self.scoring.attach(
            keys=Ints.allocate(capacity),
            slot_indices=Ints.allocate(capacity),
            tags=Bytes.allocate(capacity),
            counts=(counts := Ints.allocate(capacity)),
            count_halves=Int32s.wrap_buffer(counts.view),
            evidence=Int32s.allocate(capacity),
            class_scores=Floats.allocate(MAX_CLASSES),
            zone_sums=Ints.allocate(3 * (ZONE_MASK + 1)),
            zone_weights=Floats.allocate(ZONE_MASK + 1),
            position_set=Int32s.allocate(2 * MAX_TOKENS),
            first_positions=Int32s.allocate(capacity),
            unique_keys=Ints.allocate(capacity),
        )
        self._pending_postings = self.scoring.pending_postings
        allocate_pending_postings(self._pending_postings)
        self.message, self.keys = self._message_buffer.view, self.parser.buffers["keys"].view
        self.identity = Ints.allocate(IDENTITY_WORDS)
        self.has_default_options = True  # whether `parser` has no option set except `pairs`
        self._output_buffers: dict[tuple[type[Span], int], Any] = {}

    def copy_message(self, message: bytes) -> Bytes:
        """Return a padded copy of `message`, truncated to MAX_MESSAGE_BYTES."""
        if len(message) > SMALL_MESSAGE_BYTES:
            return Bytes.copy_buffer(memoryview(message)[:MAX_MESSAGE_BYTES])
        self.message[: len(message)] = message
        buffer = self._message_buffer
        return Bytes(buffer.address, len(message), buffer.capacity_bytes)

    def reserve_frozen_slots(self, slot_count: int) -> None:
        """Size `scoring.slot_generations` for a frozen table of `slot_count` slots."""
        if slot_count and len(self.scoring.slot_generations) != slot_count + 1:
            self.scoring.attach(slot_generations=Bytes.allocate(slot_count + 1))

    def get_output_buffer[S: Span](self, span_type: type[S], length: int) -> S:
        """Return a buffer for a kernel's output. Calls with equal arguments return the same one."""
        if (span_type, length) not in self._output_buffers:
            self._output_buffers[span_type, length] = span_type.allocate(length)
        return cast(S, self._output_buffers[span_type, length])


_idle_workspaces: list[Workspace] = []


def acquire_workspace() -> Workspace:
    """Return a workspace that no other call is using. After an error it need not be released."""
    try:
        return _idle_workspaces.pop()
    except IndexError:
        return Workspace()


def acquire_parser_workspace(
    *, pairs: bool, keep_case: bool = False, trace: bool = False
) -> Workspace:
    """Acquire a workspace, and set these options on its parser."""
    workspace = acquire_workspace()
    workspace.parser.pairs = pairs
    if keep_case or trace:
        workspace.parser.keep_case, workspace.parser.is_tracing = keep_case, trace
        workspace.has_default_options = False
    return workspace


def release_workspace(workspace: Workspace) -> None:
    """Reset the parser options of `workspace`, and return it to the pool."""
    if workspace.codec.pending_count:  # ctypes swallows a Ctrl-C that comes while Python decodes
        raise KeyboardInterrupt
    if not workspace.has_default_options:
        workspace.parser.keep_case = workspace.parser.is_tracing = False
        workspace.has_default_options = True
    _idle_workspaces.append(workspace)
