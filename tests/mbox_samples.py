"""Mboxes with edge cases for the splitter, and a function that reads their entries."""

import random
import warnings

import fastnb
from fastnb.kernels.abi import constants
from tests.support import ENVELOPE

IMAP_INTERNAL_ENTRY = (
    ENVELOPE + b"X-IMAP: 1 2\nSubject: DON'T DELETE THIS MESSAGE\n\nkept by a server\n\n"
)
DATELESS_ENVELOPE = (
    b"From ann@example.com\n"  # a separator only after a blank line, or a Content-Length
)
_STATUS_LINES = [b""] * 5 + [
    b"Status: RO\n",
    b"X-Status: D\n",
    b"X-Spam-Status: No\n",
    b"broken line\n",
]
_BODY_LINES = [
    b"plain words\n",
    b"\n",
    b"From here on\n",
    b">From quoted\n",
    b"filler " * 40 + b"\n",
]


def _build_entry(rng, line_end, depth=0):
    """Build an mbox entry. Its body may nest entries, with or without a Content-Length."""
    body = b"".join(rng.choices(_BODY_LINES, k=rng.randint(0, 8))).replace(b"\n", line_end)
    while depth < 2 and rng.random() < 0.3:
        body += line_end * rng.randint(0, 1) + _build_entry(rng, line_end, depth + 1)
    header = rng.choice([ENVELOPE, ENVELOPE, DATELESS_ENVELOPE]) + b"To: bob\n"
    header += b"Subject: %d\n" % rng.getrandbits(40) + rng.choice(_STATUS_LINES)
    if rng.random() < 0.7:
        length_error = rng.choice([0] * 6 + [-9, 1, 50, 9000, 1 << 24])
        header += b"Content-Length: %d\n" % max(len(body) + length_error, 0)
    return (header + b"\n").replace(b"\n", line_end) + body + line_end * (rng.random() < 0.8)


def build_edge_case_mbox(seed, entry_count=60):
    rng = random.Random(seed)
    line_end = rng.choice([b"\n", b"\r\n"])
    prefix = rng.choice(
        [b"", b"", b"\xef\xbb\xbf", b"\n \n", IMAP_INTERNAL_ENTRY, b"end of a mail\n\n"]
    )
    return prefix + b"".join(_build_entry(rng, line_end) for _ in range(entry_count))


def read_entries(chunks):
    """Return the offset, text and state of each message in `chunks`."""
    with warnings.catch_warnings(action="ignore", category=fastnb.MailboxWarning):
        return [
            (
                chunk.file_offset
                + chunk.bounds.view[i * constants.BOUNDS_WORDS + constants.ENVELOPE],
                chunk.get_message(i),
                chunk.states[i : i + 1],
            )
            for chunk in chunks
            for i in range(chunk.message_count)
        ]
