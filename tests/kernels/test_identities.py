"""Stored ledgers are keyed by message identity, so identities must never change."""

import hashlib
import random

from fastnb.inputs.messages import iter_message_chunks
from fastnb.model.tokenising import tokenise_chunks

FRAGMENTS = [b">", b">>", b">" * 70, b"From ", b"F", b"\r", b"\n", b" ", b"x", b"abcdefgh" * 5]
HASH_BUFFER_BYTES = 8192  # the number of bytes that are hashed at once


def iter_edge_case_mail():
    """Yield mail with quoting and line endings at each offset near a block or buffer boundary."""
    rng = random.Random(0)
    for prefix in (b"Subject: a\n\n", b"X-Long: "):
        for length in (
            *range(130),
            *range(HASH_BUFFER_BYTES - 80, HASH_BUFFER_BYTES + 2),
            2 * HASH_BUFFER_BYTES - 1,
        ):
            for suffix in (b">", b">>>", b">From x", b"\r\n>\r>x", b"x"):
                yield prefix + b"y" * length + suffix
            head, tail = (b"".join(rng.choices(FRAGMENTS, k=9)) for _ in range(2))
            yield prefix + head + b"y" * length + tail


def hash_identities():
    identities = tokenise_chunks(iter_message_chunks(iter_edge_case_mail()), pairs=True).identities
    return hashlib.sha256(b"".join(identities)).hexdigest()[:16]


def test_identities_match_first_release():
    assert hash_identities() == "73b66901a85b73dc"
