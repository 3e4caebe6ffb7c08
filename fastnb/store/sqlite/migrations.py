"""Read a model of an earlier format.

Each step converts a header to the next format version. It writes nothing, so an old model also
opens on a read-only disk. The first change upgrades the file itself.
"""

import base64
import functools
import operator
import sqlite3
import struct
from collections.abc import Callable
from typing import Any

type _HeaderFields = dict[str, Any]
_MAIL_ENTRY_BYTES = 22  # in format 1; the entry of a text with an id has its keys too


def _migrate_from_v1(connection: sqlite3.Connection, fields: _HeaderFields) -> _HeaderFields:
    """Convert format 1, which has decimal histograms, shards from id 0 and no journal checksum.

    It also lacks `has_texts`, which is true unless every learned message has a mail's entry.
    """
    scores = fields["totals"]["scores"]
    encoded_scores = base64.b64encode(struct.pack(f"<{len(scores)}d", *scores)).decode()
    rows = connection.execute("SELECT checksum FROM journal").fetchall()
    checksum = functools.reduce(operator.xor, (int.from_bytes(row[0]) for row in rows), 0)
    query = f"SELECT count(*) FROM ledger WHERE length(entry) = {_MAIL_ENTRY_BYTES}"
    ((mail_count,),) = connection.execute(query).fetchall()
    totals = fields["totals"] | {"scores": encoded_scores}
    totals["has_texts"] = totals["ham"]["learned"] + totals["spam"]["learned"] > mail_count
    new_fields = {"first_shard": 0, "journal_checksum": checksum, "history": (0.0, 0, 0)}
    return fields | {"totals": totals} | new_fields


_MIGRATION_STEPS: dict[int, Callable[[sqlite3.Connection, _HeaderFields], _HeaderFields]] = {
    1: _migrate_from_v1
}


def migrate_header(
    connection: sqlite3.Connection, version: int, fields: _HeaderFields
) -> _HeaderFields:
    """Return the header `fields` of format `version`, converted to the current format."""
    while version in _MIGRATION_STEPS:
        fields = _MIGRATION_STEPS[version](connection, fields)
        version += 1
    return fields
