"""Parse the header of a stored message for its state: read, unread or deleted.

A sender can forge any field, but cannot place it above those of the program that stored the mail.
Thunderbird and Takeout write their fields at the top of the header, so these count only there, and
they override the fields of any other program.
"""

from fastnb.kernels.abi.constants import BOUNDS_WORDS, DELETED, READ, TAKEOUT, THUNDERBIRD, UNREAD
from fastnb.kernels.mime.fields import find_field_end, find_header_start
from fastnb.kernels.text.scan import (
    CASE_BIT,
    COLON,
    CR,
    LF,
    SPACE,
    UPPER_A,
    UPPER_Z,
    get_byte,
    get_newline_length,
    parse_hex_digit,
    peek_lowercase,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import find_lowest_bit, pack_bytes
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte
from fastnb.runtime.lang.jit import inline, kernel

_STATUS_BYTES, _X_STATUS_BYTES, _CONTENT_LENGTH_BYTES = map(
    len, ("Status", "X-Status", "Content-Length")
)
_UPPER_G, _UPPER_U = b"GU"
# Field names are compared eight bytes at a time.
_X_MOZILL, _A_STATUS = pack_bytes(b"x-mozill"), pack_bytes(b"a-status")
# On POP mail, X-Account-Key and X-UIDL precede X-Mozilla-Status.
_X_ACCOUN = pack_bytes(b"x-accoun")
_X_UIDL = pack_bytes(b"x-uidl:")
_X_GM, _X_GMAIL = pack_bytes(b"x-gm-thr"), pack_bytes(b"x-gmail-")
_STATUS, _X_STATUS = pack_bytes(b"status:"), pack_bytes(b"x-status")
_MOZILLA_NAME_BYTES = len("x-mozilla-status")
_STATUS2_SUFFIX = pack_bytes(b"2:")
# From Thunderbird's nsMsgMessageFlags. The last is in X-Mozilla-Status2.
_MOZILLA_READ, _MOZILLA_EXPUNGED, _MOZILLA_IMAP_DELETED = 0x1, 0x8, 0x200000
_MAX_HEX_DIGITS = 8
_NO_FLAGS = -1


def _build_letter_mask(letters: bytes) -> int:
    return sum(1 << letter - UPPER_A for letter in letters)


# Answered, deleted, flagged, new, old, read, draft and unread. Any other letter indicates prose.
_FLAG_LETTERS = _build_letter_mask(b"ADFNORTU")
_DELETED_FLAG = _build_letter_mask(b"D")
_READ_FLAG = _build_letter_mask(b"R")


@inline
def _match_name_suffix(text: Bytes, colon: int, uppercase_letter: int, distance: int) -> int:
    """Match each colon that has `uppercase_letter`, in either case, `distance` bytes before it."""
    offset = colon - distance
    letters = match_byte(text, offset, uppercase_letter)
    letters |= match_byte(text, offset, uppercase_letter | CASE_BIT)
    return letters & match_byte(text, colon, COLON)


@kernel
def find_candidate_line(text: Bytes, offset: int) -> int:
    """Find the next line after `offset` that may be Status, X-Status, Content-Length or blank.

    Return its offset, or `len(text)`. Most headers have only the blank line, which a search by
    blocks reaches much faster than iterating over the fields.
    """
    while offset < len(text):
        line_start = offset + 1
        matches = match_byte(text, offset, LF) & (
            match_byte(text, line_start, LF)
            | match_byte(text, line_start, CR)
            | _match_name_suffix(text, line_start + _STATUS_BYTES, _UPPER_U, 2)
            | _match_name_suffix(text, line_start + _X_STATUS_BYTES, _UPPER_U, 2)
            | _match_name_suffix(text, line_start + _CONTENT_LENGTH_BYTES, _UPPER_G, 3)
        )
        if matches:
            return min(line_start + find_lowest_bit(matches), len(text))
        offset += BLOCK
    return len(text)


@kernel
def _parse_hex_flags(value: Bytes) -> int:
    value, flags = strip_whitespace(value), 0
    if not 0 < len(value) <= _MAX_HEX_DIGITS:
        return _NO_FLAGS
    for offset in range(len(value)):
        if parse_hex_digit(value[offset]) < 0:
            return _NO_FLAGS
        flags = flags << 4 | parse_hex_digit(value[offset])
    return flags


@kernel
def _parse_letter_flags(value: Bytes) -> int:
    flags = 0
    for offset in range(len(value)):
        if UPPER_A <= value[offset] <= UPPER_Z:
            flags |= 1 << value[offset] - UPPER_A
        elif value[offset] > SPACE:
            return _NO_FLAGS
    return _NO_FLAGS if flags & ~_FLAG_LETTERS else flags


@kernel
def _parse_thunderbird_state(mail: Bytes, offset: int) -> int:
    """Parse the X-Mozilla-Status value at `offset`, and any X-Mozilla-Status2 directly after it."""
    end = find_field_end(mail, offset)
    flags = _parse_hex_flags(mail[offset:end])
    if flags == _NO_FLAGS:
        return THUNDERBIRD
    is_deleted = flags & _MOZILLA_EXPUNGED
    offset = end + _MOZILLA_NAME_BYTES
    if offset < len(mail) and peek_lowercase(mail, end, 8) == _X_MOZILL:
        status2_flags = _parse_hex_flags(mail[offset + 2 : find_field_end(mail, offset)])
        if peek_lowercase(mail, offset, 2) == _STATUS2_SUFFIX and status2_flags != _NO_FLAGS:
            is_deleted |= status2_flags & _MOZILLA_IMAP_DELETED
    return (
        THUNDERBIRD | (READ if flags & _MOZILLA_READ else UNREAD) | (DELETED if is_deleted else 0)
    )


@kernel
def _parse_unix_state(mail: Bytes, offset: int, first_candidate: int) -> int:
    """Parse the last Status and X-Status fields, because Unix clients append them to the header."""
    read_state = deleted_state = 0
    while offset < len(mail) and not get_newline_length(mail, offset):
        if peek_lowercase(mail, offset, 7) == _STATUS:
            flags = _parse_letter_flags(mail[offset + 7 : find_field_end(mail, offset)])
            if flags != _NO_FLAGS:
                read_state = READ if flags & _READ_FLAG else UNREAD
        elif peek_lowercase(mail, offset, 8) == _X_STATUS and get_byte(mail, offset + 8) == COLON:
            flags = _parse_letter_flags(mail[offset + 9 : find_field_end(mail, offset)])
            deleted_state = DELETED if flags != _NO_FLAGS and flags & _DELETED_FLAG else 0
        offset = first_candidate if first_candidate > offset else find_candidate_line(mail, offset)
    return read_state | deleted_state


@kernel
def parse_header_state(mail: Bytes, first_candidate: int) -> int:
    """Return `read_stored_state(mail)`. `first_candidate` is from `find_candidate_line`, or 0."""
    offset = find_header_start(mail)
    while offset < len(mail):
        name = peek_lowercase(mail, offset, 8)
        if name == _X_GM or name == _X_GMAIL:
            return TAKEOUT
        if name == _X_MOZILL:
            colon = offset + _MOZILLA_NAME_BYTES
            if get_byte(mail, colon) == COLON and peek_lowercase(mail, offset + 8, 8) == _A_STATUS:
                return _parse_thunderbird_state(mail, colon + 1)
        elif name != _X_ACCOUN and peek_lowercase(mail, offset, 7) != _X_UIDL:
            break
        offset = find_field_end(mail, offset)
    return _parse_unix_state(mail, offset, first_candidate)


@kernel
def read_stored_state(mail: Bytes) -> int:
    """Return the `READ`, `UNREAD`, `DELETED`, `THUNDERBIRD` and `TAKEOUT` flags of `mail`."""
    return parse_header_state(mail, 0)


@kernel
def drop_deleted_messages(bounds: Ints, states: Bytes) -> int:
    """Compact `bounds` to the messages without `DELETED` in `states`, and return their count."""
    count = 0
    for index in range(len(states)):
        for i in range(BOUNDS_WORDS):
            bounds[count * BOUNDS_WORDS + i] = bounds[index * BOUNDS_WORDS + i]
        count += not states[index] & DELETED
    return count
