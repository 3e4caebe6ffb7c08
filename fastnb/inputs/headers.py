"""Parse the header fields that Python needs: decoded values, the subject and the arrival time."""

import email.errors
import email.header
import email.utils
import re

from fastnb.inputs.chunks import extract_header

# The date follows a semicolon (RFC 5322). Possessive quantifiers keep a malicious header fast.
_RECEIVED_FIELD = re.compile(rb"\nReceived:[^;\n]*+(?:\n[ \t][^;\n]*+)*+;(.*(?:\n[ \t].*)?)", re.I)
_DATE_FIELD = re.compile(rb"\nDate:(.{0,99})", re.I)


def decode_header_value(value: str) -> str:
    """Unfold `value`, and decode its RFC 2047 encoded words if they are valid."""
    value = re.sub(r"\r?\n", "", value).strip()
    try:
        return str(email.header.make_header(email.header.decode_header(value)))
    except LookupError, ValueError, email.errors.MessageError:
        return value


def find_raw_field(header: bytes, name: bytes) -> bytes:
    """Return the undecoded value of the first field called `name`, or b"" if there is none."""
    match = re.search(rb"(?i)\n%s:(.*(?:\n[ \t].*)*)" % name, b"\n" + header)
    return match[1].strip() if match else b""


def parse_subject(header: bytes) -> str:
    """Return the decoded subject, or "" if there is none."""
    return decode_header_value(find_raw_field(header, b"subject").decode(errors="replace"))


def _parse_timestamp(date: bytes) -> float | None:
    try:
        time_tuple = email.utils.parsedate_tz(date.decode())
        return email.utils.mktime_tz(time_tuple) if time_tuple else None
    except ValueError, OverflowError:
        return None


def parse_arrival_time(mail: bytes) -> float | None:
    """Return the timestamp of the latest Received field, or else of the sender-controlled Date."""
    header = b"\n" + extract_header(mail)
    for pattern in (_RECEIVED_FIELD, _DATE_FIELD):
        match = pattern.search(header)
        if match and (timestamp := _parse_timestamp(match[1])) is not None:
            return timestamp
    return None


def parse_envelope_time(envelope: bytes) -> float | None:
    """Return the timestamp that follows the sender in an mbox's "From " line."""
    return _parse_timestamp(envelope.removeprefix(b"From ").partition(b" ")[2])
