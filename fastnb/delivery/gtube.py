"""Detect GTUBE, the standard test string that every spam filter classifies as spam.

SpamAssassin searches the subject and the decoded text. This module searches the subject and the
whole body, in pure Python, because the test must work without a model or kernels.
"""

import io

GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
GTUBE_LOG_ODDS = 1000.0  # SpamAssassin's score for it
# Base64 encodes groups of three bytes, so the string has three encodings, one per alignment.
_ENCODED_VARIANTS = (
    GTUBE,
    b"WEpTKkM0SkRCUUFETjEuTlNCTjMqMklETkVOKkdUVUJFLVNUQU5EQVJELUFOVEktVUJFLVRFU1QtRU1BSUwqQy4z",
    b"SlMqQzRKREJRQUROMS5OU0JOMyoySURORU4qR1RVQkUtU1RBTkRBUkQtQU5USS1VQkUtVEVTVC1FTUFJTCpDLjM0",
    b"UypDNEpEQlFBRE4xLk5TQk4zKjJJRE5FTipHVFVCRS1TVEFOREFSRC1BTlRJLVVCRS1URVNULUVNQUlMKkMuMzRY",
)
_MAX_SEARCH_BYTES = 1 << 20
# Encoded lines are longer than two fragments, so a line break splits at most one of the two.
_FRAGMENT_BYTES = 16
_FRAGMENTS = [
    variant[offset : offset + _FRAGMENT_BYTES]
    for variant in _ENCODED_VARIANTS
    for offset in (0, _FRAGMENT_BYTES)
]
_LINE_BREAKS = b"=\r\n"  # "=" starts a soft line break in quoted-printable


def _extract_subject_and_body(mail: bytes) -> bytes:
    stream, subject, in_subject = io.BytesIO(mail), bytearray(), False
    for line in stream:
        if not line.startswith((b" ", b"\t")):
            if b":" not in line and not line.startswith(b"From "):  # end of the header
                return bytes(subject) + line + stream.read()
            in_subject = line.lower().startswith(b"subject:")
        subject += line * in_subject
    return bytes(subject)


def has_gtube(mail: bytes) -> bool:
    """Return whether `mail` contains GTUBE as plain text, quoted-printable or base64."""
    prefix = mail[:_MAX_SEARCH_BYTES]
    if not any(fragment in prefix for fragment in _FRAGMENTS):
        return False
    text = _extract_subject_and_body(prefix).translate(None, _LINE_BREAKS)
    return any(variant in text for variant in _ENCODED_VARIANTS)
