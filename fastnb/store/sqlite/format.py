"""The model file's format: its schema, its header and the encoding of its rows.

To change any of it, increment FORMAT_VERSION and add a step to `migrations`.
"""

import array
import binascii
import json
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import xxhash

from fastnb.kernels.abi.constants import KEY_BYTES, LABELS, MAX_SLOTS, MAX_TOKENS, TOKENISER_VERSION
from fastnb.model.ledger import LedgerEntry
from fastnb.model.state import TrainingHistory
from fastnb.model.totals import Totals
from fastnb.settings import Settings
from fastnb.store.json_fields import (
    MAX_STORED_NUMBER,
    decode_settings_and_totals,
    encode_settings,
    encode_totals,
)

APPLICATION_ID = int.from_bytes(b"fsNB")
FORMAT_VERSION = 2
SCHEMA = (
    "CREATE TABLE header (json BLOB, checksum BLOB)",
    "CREATE TABLE shards (id INTEGER PRIMARY KEY, entries BLOB, checksum BLOB)",
    "CREATE TABLE journal (id INTEGER PRIMARY KEY, entries BLOB, checksum BLOB)",
    "CREATE TABLE ledger (identity BLOB PRIMARY KEY, entry BLOB) WITHOUT ROWID",
)
# A token in a row of `shards` or `journal`: its key, its ham count and its spam count. A slot in
# memory has the same layout, so rows are loaded without conversion.
TOKEN_STRUCT = struct.Struct("<Qff")
# A ledger entry after its checksum, and before any keys: label, weight, clock and score bin.
_ENTRY_STRUCT = struct.Struct("<Bdqb")
# An entry with a class code over 1, or a bin over 127, has this byte and then wider fields.
_WIDE_ENTRY_MARKER, _WIDE_ENTRY_STRUCT = b"\xff", struct.Struct("<xHdqh")
_MAX_NARROW_BIN = 127
_MAX_TIMESTAMP = 2e11  # seconds; keeps the year within four digits
_ENTRY_CHECKSUM_BYTES = 4  # the ledger has a row for every message, so rows are kept small


class CorruptionError(Exception):
    """The file is corrupt. `translate_error` adds its path to the message."""


class Header(NamedTuple):
    """The settings, the totals, and the values that verify the other tables. Names are stored."""

    settings: Settings
    totals: Totals
    salt: int
    generation: int  # random for each rewrite of the shards; seeds the row checksums
    first_shard: int  # the row id of shard 0
    shards: int
    journal_rows: int = 0
    journal_bytes: int = 0
    # Each is the XOR of its table's checksums. It detects a lost row or a divergent file.
    journal_checksum: int = 0
    ledger_checksum: int = 0
    history: TrainingHistory = TrainingHistory()


_INTEGER_FIELDS = Header._fields[2:-1]


def encode_header(header: Header) -> tuple[bytes, bytes]:
    """Return the header's row. The histograms use base64, since decimals are slow to convert."""
    scores = binascii.b2a_base64(header.totals.scores, newline=False).decode()
    fields = {
        "tokeniser": TOKENISER_VERSION,
        "settings": encode_settings(header.settings),
        "totals": encode_totals(header.totals, scores),
        **{name: getattr(header, name) for name in _INTEGER_FIELDS},
        "history": header.history,
    }
    text = json.dumps(fields).encode()
    return text, compute_header_checksum(text)


def compute_header_checksum(text: bytes) -> bytes:
    """Return the checksum of the header's JSON `text`."""
    return xxhash.xxh3_64_digest(text)


def decode_header(fields: dict[str, Any]) -> Header:
    """Decode the header's JSON. Raise ValueError, TypeError or KeyError if it is invalid."""
    scores = array.array("d", binascii.a2b_base64(fields["totals"]["scores"]))
    settings, totals = decode_settings_and_totals(
        fields["settings"], fields["totals"], scores, fields["tokeniser"]
    )
    learned_at, correction_count, misclassified_mask = fields["history"]
    if not (
        0 <= learned_at < _MAX_TIMESTAMP
        and 0 <= correction_count < 64
        and 0 <= misclassified_mask < 1 << correction_count
    ):
        raise ValueError(f"history is out of range: {fields['history']!r:.100}")
    history = TrainingHistory(float(learned_at), correction_count, int(misclassified_mask))
    integers = {name: fields[name] for name in _INTEGER_FIELDS}
    header = Header(settings, totals, **integers, history=history)
    if set(map(type, integers.values())) != {int} or not (
        0 < header.shards < MAX_SLOTS
        and 0 <= header.first_shard < MAX_STORED_NUMBER
        and 0 <= header.journal_rows < MAX_SLOTS
    ):
        raise ValueError(f"a field is not an int or is out of range: {integers!r:.400}")
    return header


def compute_row_checksums(
    header: Header, ids: Sequence[int], blobs: Sequence[Any]
) -> tuple[bytes, ...]:
    """Return the checksums of count rows. The seed detects a wrong row id or generation."""
    return tuple(
        map(xxhash.xxh3_64_digest, blobs, map(header.generation.__xor__, ids), strict=True)
    )


def _compute_entry_checksum(identity: bytes, body: bytes) -> bytes:
    return xxhash.xxh3_64_digest(identity + body)[:_ENTRY_CHECKSUM_BYTES]


def extract_entry_checksum(blob: bytes) -> int:
    """Return an encoded entry's contribution to `Header.ledger_checksum`."""
    return int.from_bytes(blob[:_ENTRY_CHECKSUM_BYTES])


def encode_entry(identity: bytes, entry: LedgerEntry) -> bytes:
    """Return the stored form of `entry`, with its checksum."""
    label, weight, clock, score_bin, keys = entry
    if label < len(LABELS) and score_bin <= _MAX_NARROW_BIN:
        body = _ENTRY_STRUCT.pack(label, weight, clock, score_bin) + keys
    else:
        fields = _WIDE_ENTRY_STRUCT.pack(label, weight, clock, score_bin)[1:]
        body = _WIDE_ENTRY_MARKER + fields + keys
    return _compute_entry_checksum(identity, body) + body


def decode_entry(identity: Any, blob: Any) -> LedgerEntry:
    """Verify and decode a ledger row, whose columns may have any type if the file is corrupt."""
    if type(identity) is type(blob) is bytes:
        checksum, body = blob[:_ENTRY_CHECKSUM_BYTES], blob[_ENTRY_CHECKSUM_BYTES:]
        layout = _WIDE_ENTRY_STRUCT if body[:1] == _WIDE_ENTRY_MARKER else _ENTRY_STRUCT
        keys = body[layout.size :]
        has_valid_length = len(body) >= layout.size and len(keys) <= KEY_BYTES * MAX_TOKENS
        if has_valid_length and _compute_entry_checksum(identity, body) == checksum:
            return LedgerEntry._make((*layout.unpack_from(body), keys))
    raise CorruptionError("a row of its ledger table fails its checksum")
