"""The ledger's rules: what it records for a message, and how a batch is deduplicated."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple
lazy import uuid

import xxhash

type Id = str | int | bytes | uuid.UUID


class LedgerEntry(NamedTuple):
    """All that is needed to unlearn a learned message."""

    label: int
    weight: float
    clock: int  # the class's clock when the message was learned
    score_bin: int  # its bin in the calibration histogram, or NO_BIN
    # Stored only for a message with an id, which may be edited before it is unlearned.
    # A mail's identity determines its keys.
    keys: bytes = b""


type Ledger = dict[bytes, LedgerEntry]  # by identity
type LedgerEdits = tuple[Ledger, Ledger]  # the entries to remove, and then those to add


def hash_id(id: Id) -> bytes:
    """Return the identity for a caller's `id`. A UUID or an int is hashed as its text."""
    if "uuid" in sys.modules and isinstance(id, uuid.UUID):  # avoids importing `uuid`
        id = str(id)
    if not isinstance(id, str | bytes) and not hasattr(id, "__index__"):
        raise TypeError(f"id must be a str, bytes, an int or a UUID, not {type(id).__name__}")
    return xxhash.xxh3_128_digest(id if isinstance(id, bytes) else str(id).encode())


class FirstOccurrences(NamedTuple):
    """The index at which each identity first occurs in a batch."""

    consistent: dict[bytes, int]  # identities with one label, which are learned
    conflicting: dict[bytes, int]  # identities with two labels, which are skipped


def find_first_occurrences(
    identities: Sequence[bytes | None], labels: Sequence[int], indices: Iterable[int]
) -> FirstOccurrences:
    """Deduplicate the messages at `indices`, ignoring those with no identity."""
    first_indices: dict[bytes, int] = {}
    conflicts = {
        identity: first_indices[identity]
        for i in indices
        if (identity := identities[i])
        and labels[first_indices.setdefault(identity, i)] != labels[i]
    }
    for identity in conflicts:
        del first_indices[identity]
    return FirstOccurrences(first_indices, conflicts)
