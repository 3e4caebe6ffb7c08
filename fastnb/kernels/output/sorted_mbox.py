"""Write the messages of a scored chunk that have one verdict or class as mbox text."""

from fastnb.kernels.abi.constants import BOUNDS_WORDS, DEFAULT_ENVELOPE, END, ENVELOPE, START
from fastnb.kernels.mbox.splitting import is_separator
from fastnb.kernels.mime.fields import FROM_SPACE
from fastnb.kernels.text.scan import CR, GREATER, LF, append_bytes, find_bytes, find_next_line
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.jit import kernel
from fastnb.runtime.lang.spans import make_constant

_ENVELOPE = make_constant(Bytes, DEFAULT_ENVELOPE)


@kernel
def _append_quoted(out: Bytes, end: int, mail: Bytes) -> int:
    """Append `mail`, adding ">" to each line that starts like a separator (mboxrd)."""
    copied_end, offset = 0, find_bytes(mail, 0, FROM_SPACE, 5)
    while offset < len(mail):
        start = offset
        while start and mail[start - 1] == GREATER:
            start -= 1
        if start == 0 or mail[start - 1] == LF:
            end = append_bytes(out, end, mail[copied_end:start])
            out[end] = GREATER
            end, copied_end = end + 1, start
        offset = find_bytes(mail, offset + 1, FROM_SPACE, 5)
    return append_bytes(out, end, mail[copied_end:])


@kernel
def quote_after_envelope(text: Bytes, out: Bytes) -> int:
    """Copy `text` to `out`, quoting every line but the first. Return the length."""
    start = find_next_line(text, 0)
    return _append_quoted(out, append_bytes(out, 0, text[:start]), text[start:])


@kernel
def gather_mbox(text: Bytes, bounds: Ints, codes: Ints, selected_code: int, out: Bytes) -> int:
    """Write the messages whose code is `selected_code` to `out`. Return the length.

    Messages from an mbox keep their envelope and quoting.
    """
    end = 0
    for index in range(len(codes)):
        if codes[index] != selected_code:
            continue
        message_bounds = bounds[index * BOUNDS_WORDS :]
        mail = text[message_bounds[ENVELOPE] : message_bounds[END]]
        if message_bounds[ENVELOPE] < message_bounds[START]:
            end = append_bytes(out, end, mail)
        elif is_separator(mail, True):
            end += quote_after_envelope(mail, out[end:])
        else:
            end = _append_quoted(out, append_bytes(out, end, _ENVELOPE), mail)
        if out[end - 1] != LF:
            out[end] = LF
            end += 1
        # The blank line after a message ends in CRLF only if the previous line does.
        out[end] = CR
        end += out[end - 2] == CR
        out[end] = LF
        end += 1
    return end
