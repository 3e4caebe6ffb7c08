"""Split a byte range of an mbox into the bounds of its complete messages.

A "From " separator is distinguished from prose that starts the same way. The result is independent
of where the range ends: a message is deferred to the next call unless every byte that could
determine its end has been read. `is_eof` is true if `text` extends to the end of the mbox.
"""

from fastnb.kernels.abi.constants import (
    BOUNDS_WORDS,
    END,
    ENVELOPE,
    KIND,
    MAIL,
    MAX_MESSAGE_BYTES,
    NEEDS_MORE_DATA,
    START,
)
from fastnb.kernels.mbox.status_fields import find_candidate_line, parse_header_state
from fastnb.kernels.mime.fields import FROM_SPACE, find_field_end, get_field_name_length
from fastnb.kernels.text.hashing import ABSENT, build_lookup_table, hash_16_bytes, look_up_hash
from fastnb.kernels.text.scan import (
    AT_SIGN,
    COLON,
    COMMA,
    CR,
    DASH,
    GREATER,
    LF,
    SPACE,
    UPPER_Z,
    ZERO,
    find_byte,
    find_bytes,
    find_next_line,
    get_byte,
    get_newline_length,
    is_digit,
    is_letter,
    peek_bytes,
    peek_lowercase,
    skip_whitespace,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import pack_bytes
from fastnb.runtime.lang.jit import inline, kernel

_MAX_SEPARATOR_BYTES = 1024  # a line of mail has at most 998 bytes (RFC 5322)
_LOOKAHEAD_BYTES = 4096  # the maximum that `is_separator` reads
_SEPARATOR_PREFIX = pack_bytes(b"\nFr")  # searching for three bytes is faster than for six
_CONTENT, _LENGTH = pack_bytes(b"content-"), pack_bytes(b"length:")
_FIELD_NAME_BYTES = len("content-length:")

# The components of a date are bit flags, so that they may occur in any order.
_WEEKDAY, _MONTH, _YEAR, _TIME, _OTHER = 1, 2, 4, 8, 16
_DATE = _MONTH | _YEAR | _TIME
_DATE_WORDS = build_lookup_table(
    dict.fromkeys(b"mon tue wed thu fri sat sun".split(), _WEEKDAY)
    | dict.fromkeys(b"jan feb mar apr may jun jul aug sep oct nov dec".split(), _MONTH)
)
_MAX_TIME_ZONE_LETTERS = 5
# No date exceeds these limits, which bound the work for each line.
_MAX_DATE_WORDS, _MAX_DATE_WORD_BYTES = 12, 40
# The first eight bytes of "MAILER-DAEMON", and of UUCP's "remote from HOST" (RFC 976).
_MAILER, _REMOTE_FROM = pack_bytes(b"MAILER-D"), pack_bytes(b"remote f")


@kernel
def _classify_date_word(word: Bytes) -> int:
    """Return the flags of the date components that `word` can be, or 0."""
    if word[len(word) - 1] == COMMA:
        word = word[: len(word) - 1]
    name_flag = look_up_hash(_DATE_WORDS, hash_16_bytes(peek_lowercase(word, 0, 4), 0, 0))
    if name_flag != ABSENT:
        return name_flag
    digit_count = colon_count = letter_count = 0
    for offset in range(len(word)):
        # A lowercase letter or an "@" belongs to the sender.
        if word[offset] > UPPER_Z or word[offset] == AT_SIGN:
            return 0
        digit_count += is_digit(word[offset])
        colon_count += word[offset] == COLON
        letter_count += is_letter(word[offset])
    if letter_count > _MAX_TIME_ZONE_LETTERS:
        return 0
    if digit_count >= 8 and word[4] == DASH:  # 2024-03-04
        return _MONTH | _YEAR | (_TIME if colon_count else 0)
    if digit_count == len(word) == 4:
        return _YEAR
    return _TIME if colon_count and digit_count >= 3 else _OTHER


@kernel
def _split_date(line: Bytes) -> tuple[int, Bytes]:
    """Return the component flags of the date at the end of `line`, and the text before it."""
    date_flags = 0
    for _ in range(_MAX_DATE_WORDS):
        start = len(line)
        while start and line[start - 1] > SPACE and len(line) - start < _MAX_DATE_WORD_BYTES:
            start -= 1
        word_flags = (
            _classify_date_word(line[start:]) if 0 < len(line) - start < _MAX_DATE_WORD_BYTES else 0
        )
        if not word_flags:
            break
        date_flags |= word_flags
        line = strip_whitespace(line[:start])
    return date_flags, line


@kernel
def is_separator(text: Bytes, is_after_blank_line: bool) -> bool:
    """Return whether the first line of `text` is a "From " line that starts a message.

    The line must hold only a sender and a date. Each irregularity (no preceding blank line, no
    following header, an unusual sender, no date) is accepted only if the other criteria are met.
    """
    text = text[:_LOOKAHEAD_BYTES]
    end = find_next_line(text, 0)
    if peek_bytes(text, 0, 5) != FROM_SPACE or end > _MAX_SEPARATOR_BYTES:
        return False
    line = strip_whitespace(text[5:end])
    date_flags, sender = _split_date(line)
    if date_flags & _DATE != _DATE:
        uucp_start = find_bytes(line, 0, _REMOTE_FROM, 8)
        if uucp_start < len(line):
            date_flags, sender = _split_date(strip_whitespace(line[:uucp_start]))
    if get_byte(text, end) == GREATER and peek_bytes(text, end + 1, 5) == FROM_SPACE:
        end = find_next_line(text, end)
    has_header = get_field_name_length(text, end) > 0
    is_one_word = find_byte(sender, 0, SPACE) == len(sender)
    if date_flags & _DATE == _DATE:
        if date_flags & _WEEKDAY:
            return has_header or (is_after_blank_line and is_one_word)
        return has_header and is_after_blank_line and is_one_word and len(sender) > 0
    is_address = (
        len(line) <= 1
        or find_byte(line, 0, AT_SIGN) < len(line)
        or peek_bytes(line, 0, 8) == _MAILER
    )
    # Thunderbird's "From " and "From -" never occur in prose, so they need no preceding blank line.
    is_delimited = is_after_blank_line or len(line) == 0 or (len(line) == 1 and line[0] == DASH)
    if not (is_delimited and has_header and is_address) or find_byte(line, 0, SPACE) < len(line):
        return False
    return get_field_name_length(text, find_field_end(text, end)) > 0


@inline
def _get_preceding_blank_length(text: Bytes, end: int) -> int:
    """Return the length of the blank line that ends at `end`, or 0."""
    if end < 2 or text[end - 1] != LF:
        return 0
    length = 2 if text[end - 2] == CR else 1
    return length if end > length and text[end - length - 1] == LF else 0


@kernel
def find_next_separator(text: Bytes, offset: int, is_eof: int) -> int:
    """Return the offset of the first separator that follows a newline at or after `offset`.

    If there is none, return `len(text)` if `is_eof`, and `NEEDS_MORE_DATA` otherwise.
    """
    while True:
        offset = find_bytes(text, offset, _SEPARATOR_PREFIX, 3) + 1
        if offset + _LOOKAHEAD_BYTES > len(text) and not is_eof:
            return NEEDS_MORE_DATA
        if offset >= len(text):
            return len(text)
        if peek_bytes(text, offset, 5) == FROM_SPACE and is_separator(
            text[offset:], _get_preceding_blank_length(text, offset) > 0
        ):
            return offset


@kernel
def _find_declared_end(text: Bytes, start: int, first_candidate: int) -> int:
    """Return the end of the body according to the Content-Length of the header at `start`, or 0.

    `first_candidate` is `find_candidate_line(text, start)`, or 0 if that is not yet computed.
    """
    line, length = start, -1
    while line < len(text) and not get_newline_length(text, line):
        if (
            peek_lowercase(text, line, 8) == _CONTENT
            and peek_lowercase(text, line + 8, 7) == _LENGTH
        ):
            offset, length = skip_whitespace(text, line + _FIELD_NAME_BYTES), 0
            while is_digit(get_byte(text, offset)) and length <= MAX_MESSAGE_BYTES:
                length = 10 * length + text[offset] - ZERO
                offset += 1
        line = first_candidate if first_candidate > line else find_candidate_line(text, line)
    body_start = line + get_newline_length(text, line)
    is_valid = (
        length >= 0 and body_start > line and body_start + length - start <= MAX_MESSAGE_BYTES
    )
    return body_start + length if is_valid else 0


@kernel
def _find_fields_end(text: Bytes, offset: int) -> int:
    """Return the offset of the first line outside any field. In a valid header it is blank."""
    while get_field_name_length(text, offset):
        offset = find_field_end(text, offset)
    return offset


@kernel
def find_start_after_body(text: Bytes, offset: int) -> int:
    """Return the next message's start or `len(text)` if a body can end at `offset`, else 0."""
    if offset > len(text):
        return 0
    offset += get_newline_length(text, offset)
    is_end = offset == len(text) or (text[offset - 1] == LF and is_separator(text[offset:], True))
    return offset if is_end else 0


@kernel
def is_mbox(text: Bytes) -> int:
    """Return whether `text` is the start of an mbox, whose first message may lack its beginning."""
    if get_field_name_length(text, 0):
        return False
    has_envelope = (
        peek_bytes(text, 0, 5) == FROM_SPACE
        and get_field_name_length(text, find_next_line(text, 0)) > 0
    )
    return (
        has_envelope or is_separator(text, True) or find_next_separator(text, 0, True) < len(text)
    )


@kernel
def split_mbox(text: Bytes, is_eof: int, stop: int, bounds: Ints, states: Bytes) -> int:
    """Write the `bounds` and `states` of messages that start before `stop`, and return their count.

    `text` must start at a message. In the record of `bounds` after the last message, `ENVELOPE` is
    the offset of the unconsumed text. `END` is the end that its Content-Length declares, if that is
    beyond `text` and is the only reason for deferring the message, and 0 otherwise.
    """
    offset = count = pending_end = 0
    while offset < min(len(text), stop) and count < len(states):
        start = (
            find_next_line(text, offset) if peek_bytes(text, offset, 5) == FROM_SPACE else offset
        )
        end = find_next_separator(text, max(start - 1, 0), is_eof)
        if end == NEEDS_MORE_DATA:
            break
        first_candidate = find_candidate_line(text[:end], start)
        declared_end = _find_declared_end(text[:end], start, first_candidate)
        # Content-Length applies only if it ends exactly at a separator or at the end of the mbox.
        if declared_end > end and get_newline_length(text, _find_fields_end(text, start)):
            if declared_end + 4 + _LOOKAHEAD_BYTES > len(text) and not is_eof:
                pending_end = declared_end if declared_end > len(text) else 0
                break
            end = max(end, find_start_after_body(text, declared_end))
        record = bounds[count * BOUNDS_WORDS :]
        record[ENVELOPE], record[START], record[KIND] = offset, start, MAIL
        record[END] = max(end - _get_preceding_blank_length(text, end), start)
        states[count] = parse_header_state(text[start : record[END]], first_candidate - start)
        offset = end
        count += 1
    sentinel = bounds[count * BOUNDS_WORDS :]
    sentinel[ENVELOPE], sentinel[END] = offset, pending_end
    return count


@kernel
def list_content_lengths(text: Bytes, stop: int, pairs: Ints) -> int:
    """Write (offset, declared end) for each "From " line before `stop` with a Content-Length.

    The end is `NEEDS_MORE_DATA` if `text` ends inside the header. Return the number of integers
    written to `pairs`.
    """
    offset = count = 0
    while offset < min(len(text), stop):
        if peek_bytes(text, offset, 5) == FROM_SPACE:
            start = find_next_line(text, offset)
            header = text[: find_next_line(text, _find_fields_end(text, start))]
            declared_end = (
                NEEDS_MORE_DATA
                if len(header) == len(text)
                else _find_declared_end(header, start, 0)
            )
            if declared_end:
                pairs[count], pairs[count + 1] = offset, declared_end
                count += 2
        offset = find_bytes(text, offset, _SEPARATOR_PREFIX, 3) + 1
    return count
