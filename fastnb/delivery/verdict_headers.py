"""Replace a mail's forged verdict fields with fastnb's, and preserve every other byte.

This is pure Python, because it must work when the kernels cannot be loaded.
"""

import io
from collections.abc import Iterator

_VERDICT_FIELD_NAMES = (b"x-spam-status", b"x-spam-flag")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# A line that starts with one of these continues the previous field (RFC 5322).
_CONTINUATION_PREFIXES = (b" ", b"\t")
# The limit for one read, so that an unterminated line cannot exhaust memory.
_MAX_READ_BYTES = 1 << 20


def _is_verdict_field(line: bytes) -> bool:
    name, colon, _ = line.partition(b":")
    return bool(colon) and name.rstrip(b" \t").lower() in _VERDICT_FIELD_NAMES


def _is_envelope(line: bytes) -> bool:
    return line.startswith(b"From ") and not line[5:].lstrip().startswith(b":")


class MailRewriter:
    """Reads a mail incrementally from `stream`, and omits its verdict fields."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        line = stream.readline(_MAX_READ_BYTES)
        # The new fields follow only `prefix`: a byte order mark, an envelope line, and any indented
        # lines, which would otherwise become their continuation lines.
        prefix_parts = [_BYTE_ORDER_MARK if line.startswith(_BYTE_ORDER_MARK) else b""]
        line, prefix_bytes = line[len(prefix_parts[0]) :], 0
        while line.endswith(b"\n") and prefix_bytes < _MAX_READ_BYTES:
            is_envelope = len(prefix_parts) == 1 and _is_envelope(line)
            if not (is_envelope or line.startswith(_CONTINUATION_PREFIXES)):
                break
            prefix_parts.append(line)
            prefix_bytes += len(line)
            line = stream.readline(_MAX_READ_BYTES)
        self.prefix, self._first_line = b"".join(prefix_parts), line
        complete_line = line if line.endswith(b"\n") else self.prefix
        self._line_end = "\r\n" if complete_line.endswith(b"\r\n") else "\n"

    def format_verdict_fields(self, field_name: str, status: str, *, is_spam: bool) -> bytes:
        """Return the verdict fields, to be written directly after `prefix`."""
        if self._first_line.startswith(_CONTINUATION_PREFIXES):
            return b""  # a field cannot be inserted before or after an unterminated indented line
        fields = [f"{field_name}: {status}", *["X-Spam-Flag: YES"] * is_spam]
        return "".join(field + self._line_end for field in fields).encode("ascii")

    def iter_header(self) -> Iterator[bytes]:
        """Yield the header after `prefix`, including its terminating blank line."""
        line, is_line_start, is_forged = self._first_line, True, False
        while line:
            if is_line_start and not line.startswith(_CONTINUATION_PREFIXES):
                is_forged = _is_verdict_field(line)
            if not is_forged:
                yield line
            if is_line_start and line in (b"\n", b"\r\n"):
                return
            is_line_start = line.endswith(b"\n")
            line = self._stream.readline(_MAX_READ_BYTES)

    def iter_header_and_body(self) -> Iterator[bytes]:
        """Yield everything after `prefix`, in blocks."""
        yield from self.iter_header()
        yield from iter(lambda: self._stream.read(_MAX_READ_BYTES), b"")
