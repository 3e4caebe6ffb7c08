"""Write the mboxes of `fastnb score --sort-into`: one for each verdict or class."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import BinaryIO

from fastnb import Error
from fastnb.inputs.chunks import Chunk
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import DEFAULT_ENVELOPE, ENVELOPE
from fastnb.runtime.buffers import Bytes

_FRAGMENT_BYTES = 1 << 20  # bytes per call of the quoting kernel
_BLANK_LINE_ENDS = (b"\n\n", b"\n\r\n")
_TAIL_BYTES = max(map(len, _BLANK_LINE_ENDS))
_MAX_MBOXES = 200  # all are open at once, and some systems allow a process only 256 files
# Characters with a special meaning in a path, a shell or a directory listing.
_UNSAFE_CHARACTERS = re.compile(r"[^\w.-]|^[.-]|\.$")
_MAX_FILE_NAME_LENGTH = 60  # characters, of up to four bytes each


class _OversizedMessageWriter:
    """Writes a message that exceeds the size limit, one fragment at a time."""

    def __init__(self, file: BinaryIO, head: Chunk) -> None:
        self._file, self._is_from_mbox = file, bool(head.get_envelope(0))
        text = head.text.view[head.bounds.view[ENVELOPE] : head.byte_count]
        self._pending_bytes = b"" if bytes(text[:5]) == b"From " else DEFAULT_ENVELOPE
        self._tail = b""
        for offset in range(0, len(text), _FRAGMENT_BYTES):
            self.write_fragment(text[offset : offset + _FRAGMENT_BYTES])

    def write_fragment(self, fragment: memoryview) -> None:
        # Buffer the last line with its preceding LF, since only a complete line can be quoted.
        text = self._pending_bytes + fragment
        split_offset = text.rfind(b"\n")
        split_offset = split_offset if split_offset > 0 else len(text)
        self._write_quoted(text[:split_offset])
        self._pending_bytes = text[split_offset:]
        self._tail = (self._tail + fragment[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def _write_quoted(self, text: bytes) -> None:
        if self._is_from_mbox:
            self._file.write(text)
            return
        output = Bytes.allocate(2 * len(text))
        byte_count = get_kernels().quote_after_envelope(Bytes.copy_buffer(text), output)
        self._file.write(output.view[:byte_count])

    def finish_message(self) -> None:
        self._write_quoted(self._pending_bytes)
        if not (self._is_from_mbox and self._tail.endswith(_BLANK_LINE_ENDS)):
            self._file.write(b"\n" if self._tail.endswith(b"\n") else b"\n\n")


class MboxWriter:
    """Appends messages to the mbox of their verdict or class."""

    def __init__(self, get_file: Callable[[Hashable], BinaryIO]) -> None:
        self._get_file = get_file
        self._oversized_writer: _OversizedMessageWriter | None = None

    def write_messages(self, texts: Mapping[Hashable, memoryview]) -> None:
        """Append complete messages. `texts` maps each label to its mbox text."""
        self.finish_oversized_message()
        for label, text in texts.items():
            self._get_file(label).write(text)

    def start_oversized_message(self, head: Chunk, label: Hashable) -> None:
        """Start a message of which `head` holds only the first part."""
        self.finish_oversized_message()
        self._oversized_writer = _OversizedMessageWriter(self._get_file(label), head)

    def write_fragment(self, fragment: Chunk) -> None:
        """Append the next fragment of the oversized message."""
        assert self._oversized_writer
        self._oversized_writer.write_fragment(fragment.text.view)

    def finish_oversized_message(self) -> None:
        """Finish the oversized message, if there is one."""
        if self._oversized_writer:
            self._oversized_writer.finish_message()
        self._oversized_writer = None


def _reserve_file_name(label: Hashable, used_names: set[str]) -> str:
    """Return a safe file name that is not in `used_names`, ignoring case, and add it there."""
    stem = _UNSAFE_CHARACTERS.sub("_", str(label)[:_MAX_FILE_NAME_LENGTH]) or "_"
    names = itertools.chain([stem], (f"{stem}~{number}" for number in itertools.count(2)))
    name = next(name for name in names if name.casefold() not in used_names)
    used_names.add(name.casefold())
    return name


@contextlib.contextmanager
def open_mbox_writer(directory: str, labels: Sequence[Hashable]) -> Iterator[MboxWriter]:
    """Create a private mbox in `directory` for each of `labels`. Remove them on an error."""
    if len(labels) > _MAX_MBOXES:
        raise Error(f"--sort-into writes at most {_MAX_MBOXES} mboxes, not {len(labels)}")
    used_names: set[str] = set()
    # A label that is already a safe file name takes precedence in a name collision.
    sorted_labels = sorted(labels, key=lambda label: bool(_UNSAFE_CHARACTERS.search(str(label))))
    paths = {
        label: os.path.join(directory, _reserve_file_name(label, used_names))
        for label in sorted_labels
    }
    for path in filter(os.path.lexists, paths.values()):
        raise Error(f"{path} exists, and mail is never overwritten: name another directory")
    os.makedirs(directory, 0o700, exist_ok=True)
    with contextlib.ExitStack() as remove_stack:
        with contextlib.ExitStack() as close_stack:
            files: dict[Hashable, BinaryIO] = {}

            def get_file(label: Hashable) -> BinaryIO:
                if label not in files:  # another process may have added a class since the start
                    path = paths.get(label) or os.path.join(
                        directory, _reserve_file_name(label, used_names)
                    )
                    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                    remove_stack.callback(os.remove, path)
                    files[label] = close_stack.enter_context(open(descriptor, "wb"))
                return files[label]

            for label in labels:
                get_file(label)
            writer = MboxWriter(get_file)
            yield writer
            writer.finish_oversized_message()
        remove_stack.pop_all()
