"""Read and write a model file's four tables: `shards`, `journal`, `header` and `ledger`.

A key's hash selects its shard, so one mail's counts can be read without the rest. The journal has
the counts changed since the shards were written. Every read verifies the row's checksum.
"""

import itertools
import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
lazy from concurrent.futures import ThreadPoolExecutor

from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import REPLACE, REPLACE_IF_PRESENT, SLOT_WORDS
from fastnb.kernels.abi.model_state import TOKEN_MASK, Sharding
from fastnb.model.ledger import Ledger, LedgerEntry
from fastnb.model.state import Model
from fastnb.model.tables import CountTable, count_slots, generate_salt
from fastnb.runtime.buffers import Ints
from fastnb.store.json_fields import MAX_STORED_NUMBER
from fastnb.store.sqlite.format import (
    FORMAT_VERSION,
    CorruptionError,
    Header,
    compute_header_checksum,
    compute_row_checksums,
    decode_entry,
    decode_header,
    encode_entry,
    encode_header,
    extract_entry_checksum,
)
from fastnb.store.sqlite.transactions import Transaction
lazy from fastnb.store.sqlite.migrations import migrate_header

_TOKENS_PER_SHARD = 56  # four shards fill a page
_COUNT_ROWS_PER_QUERY = 256  # so that the rows are still in the CPU cache when they are loaded
_MIN_THREADED_SHARDS = 20_000  # the break-even point for starting a second thread
# Within SQLite's lowest limit of 999 parameters, and little memory even for entries with keys.
_LEDGER_ROWS_PER_QUERY = 500

# The last header read or written, with its JSON text. The next one is usually identical.
_header_cache: list[tuple[bytes, Header]] = []


# Shards and journal


def _iter_count_rows(
    transaction: Transaction, header: Header, table_name: str, ids: Sequence[int]
) -> Iterator[tuple[Ints, Sequence[bytes]]]:
    """Yield the slots and the checksums of the rows with the sorted `ids`, in batches."""
    for start in range(0, len(ids), _COUNT_ROWS_PER_QUERY):
        batch_ids = ids[start : start + _COUNT_ROWS_PER_QUERY]
        if isinstance(batch_ids, range):
            condition, parameters = "BETWEEN ? AND ?", [batch_ids[0], batch_ids[-1]]
        else:
            condition, parameters = f"IN ({','.join('?' * len(batch_ids))})", list(batch_ids)
        query = f"SELECT entries, checksum FROM {table_name} WHERE id {condition} ORDER BY id"
        rows = transaction.query(query, parameters)
        blobs, checksums = zip(*rows, strict=True) if rows else ((), ())
        if len(rows) != len(batch_ids) or set(map(type, blobs)) != {bytes}:
            raise CorruptionError(f"rows are missing from its {table_name} table")
        if compute_row_checksums(header, batch_ids, blobs) != checksums:
            raise CorruptionError(f"a row of its {table_name} table fails its checksum")
        yield Ints.wrap_buffer(bytearray().join(blobs)), checksums


def _build_sharding(header: Header) -> Sharding:
    return Sharding(header.salt, header.shards, TOKEN_MASK if header.settings.has_classes else -1)


def iter_shard_slots(transaction: Transaction, header: Header, shards: range) -> Iterator[Ints]:
    """Yield the slots of `shards`, a batch of rows at a time."""
    ids = range(header.first_shard + shards.start, header.first_shard + shards.stop)
    return (slots for slots, _ in _iter_count_rows(transaction, header, "shards", ids))


def load_journal(
    transaction: Transaction,
    header: Header,
    table: CountTable,
    mode: int = REPLACE,
    skip_rows: int = 0,
) -> int:
    """Load the journal's rows after the first `skip_rows`. Return the XOR of their checksums."""
    checksum_xor, ids = 0, range(skip_rows + 1, header.journal_rows + 1)
    for slots, checksums in _iter_count_rows(transaction, header, "journal", ids):
        table.load_slots(slots, mode)
        for checksum in checksums:
            checksum_xor ^= int.from_bytes(checksum)
    return checksum_xor


def read_model(transaction: Transaction, header: Header) -> Model:
    """Read the full model."""
    model = Model(header.settings, header.totals, header.salt, header.totals.vocabulary)
    model.set_history(header.history)
    batches = iter_shard_slots(transaction, header, range(header.shards))
    if header.shards < _MIN_THREADED_SHARDS:
        for slots in batches:
            model.table.load_slots(slots)
    else:
        with ThreadPoolExecutor(1) as executor:  # loads one batch while the next is read
            future = executor.submit(model.table.load_slots, next(batches))
            for slots in batches:
                future.result()
                future = executor.submit(model.table.load_slots, slots)
            future.result()
    if load_journal(transaction, header, model.table) != header.journal_checksum:
        raise CorruptionError("its journal table does not match the checksum in its header")
    return model


def read_counts(transaction: Transaction, header: Header, table: CountTable) -> None:
    """Read the counts of the keys in `table`, in a time independent of the model's size."""
    if not table.key_count:
        return
    key_slots = table.dump_slots(with_zeros=True)
    shards = Ints.allocate(count_slots(key_slots))
    get_kernels().find_shards(key_slots, _build_sharding(header), shards)
    ids = [header.first_shard + shard for shard in sorted(set(shards.view))]
    for slots, _ in _iter_count_rows(transaction, header, "shards", ids):
        table.load_slots(slots, REPLACE_IF_PRESENT)
    load_journal(transaction, header, table, REPLACE_IF_PRESENT)


class ShardedSlots(NamedTuple):
    """The packed slots of a range of shards."""

    slots: Ints
    starts: list[int]  # the index of each shard's first slot, and then the slot count

    def get_shard_slots(self, start: int, stop: int) -> memoryview[int]:
        """Return the slots of the shards from `start` to `stop`, relative to the range."""
        return self.slots.view[SLOT_WORDS * self.starts[start] : SLOT_WORDS * self.starts[stop]]


def group_by_shard(table: CountTable, header: Header, shards: range) -> ShardedSlots:
    """Return the non-zero slots of `table` that belong to `shards`, as `header` divides them."""
    slots, slot_count = table.as_slots()
    output, ends = Ints.allocate(SLOT_WORDS * slot_count, dense=True), Ints.allocate(len(shards))
    get_kernels().group_slots(slots, False, _build_sharding(header), shards.start, ends, output)
    return ShardedSlots(output, [0, *ends.view])


def _insert_count_rows(
    transaction: Transaction, header: Header, table_name: str, ids: range, blobs: Sequence[Any]
) -> tuple[bytes, ...]:
    checksums = compute_row_checksums(header, ids, blobs)
    transaction.insert_rows(table_name, list(zip(ids, blobs, checksums, strict=True)))
    return checksums


def write_shards(
    transaction: Transaction, header: Header, table: CountTable, shards: range
) -> None:
    """Insert the rows of `shards`. `table` must have all of their tokens."""
    slots, starts = group_by_shard(table, header, shards)
    words = slots.view
    blobs = [words[SLOT_WORDS * i : SLOT_WORDS * j] for i, j in itertools.pairwise(starts)]
    ids = range(header.first_shard + shards.start, header.first_shard + shards.stop)
    _insert_count_rows(transaction, header, "shards", ids, blobs)


def create_generation_header(model: Model, salt: int, first_shard: int) -> Header:
    """Return the header for a new generation of shards sized for `model`, with no journal."""
    shard_count = model.state.vocabulary_size // _TOKENS_PER_SHARD + 1
    generation = generate_salt() % MAX_STORED_NUMBER
    return Header(model.settings, model.get_totals(), salt, generation, first_shard, shard_count)


def write_model(transaction: Transaction, model: Model) -> Header:
    """Replace all of the counts. Return the header, without `ledger_checksum`."""
    header = create_generation_header(model, model.table.salt, 0)
    transaction.query("DELETE FROM journal")
    transaction.query("DELETE FROM shards")
    write_shards(transaction, header, model.table, range(header.shards))
    return header


def append_to_journal(transaction: Transaction, header: Header, slots: Ints) -> Header:
    """Append `slots`, which override earlier slots with the same keys. Return the new header."""
    row_id = header.journal_rows + 1
    ids = range(row_id, row_id + 1)
    (checksum,) = _insert_count_rows(transaction, header, "journal", ids, [slots.view])
    return header._replace(
        journal_rows=row_id,
        journal_bytes=header.journal_bytes + slots.view.nbytes,
        journal_checksum=header.journal_checksum ^ int.from_bytes(checksum),
    )


# Header, which every transaction reads first and every change writes last


def read_header(transaction: Transaction) -> Header:
    """Read and verify the header, and migrate it to the current format."""
    rows = transaction.query("SELECT CAST(json AS BLOB), checksum FROM header LIMIT 2")
    if len(rows) != 1 or compute_header_checksum(text := rows[0][0] or b"") != rows[0][1]:
        raise CorruptionError("its header fails its checksum")
    for cached_text, cached_header in _header_cache:
        if text == cached_text:
            return cached_header
    try:
        fields = json.loads(text)
        if transaction.format_version != FORMAT_VERSION:
            fields = migrate_header(transaction.connection, transaction.format_version, fields)
        header = decode_header(fields)
    except (ValueError, TypeError, KeyError, RecursionError, struct.error) as error:
        raise CorruptionError(f"its header is invalid: {error}") from error
    if transaction.format_version == FORMAT_VERSION:
        _header_cache[:] = [(text, header)]
    return header


def write_header(transaction: Transaction, header: Header) -> None:
    """Replace the header, which also upgrades a file of an earlier format."""
    text, _ = row = encode_header(header)
    transaction.query("INSERT OR REPLACE INTO header (rowid, json, checksum) VALUES (1, ?, ?)", row)
    if transaction.format_version != FORMAT_VERSION:
        transaction.query(f"PRAGMA user_version = {FORMAT_VERSION}")
        transaction.format_version = FORMAT_VERSION
    _header_cache[:] = [(text, header)]


# Ledger


def read_ledger_entries(transaction: Transaction, identities: Sequence[bytes]) -> Ledger:
    """Return the entry of each of `identities` that has one."""
    entries = {}
    for start in range(0, len(identities), _LEDGER_ROWS_PER_QUERY):
        batch = identities[start : start + _LEDGER_ROWS_PER_QUERY]
        placeholders = ",".join("?" * len(batch))
        query = f"SELECT identity, entry FROM ledger WHERE identity IN ({placeholders})"
        for identity, blob in transaction.query(query, batch):
            entries[identity] = decode_entry(identity, blob)
    return entries


def iter_ledger_entries(
    transaction: Transaction, header: Header
) -> Iterator[tuple[bytes, LedgerEntry]]:
    """Yield every identity and its entry. Exhausting the iterator verifies the whole ledger."""
    query = "SELECT identity, entry FROM ledger WHERE identity > ? ORDER BY identity LIMIT ?"
    checksum, last_identity = header.ledger_checksum, b""
    while rows := transaction.query(query, (last_identity, _LEDGER_ROWS_PER_QUERY)):
        for identity, blob in rows:
            entry = decode_entry(identity, blob)
            if identity <= last_identity:
                raise CorruptionError("its ledger table is not sorted")
            yield identity, entry
            checksum, last_identity = checksum ^ extract_entry_checksum(blob), identity
    if checksum:
        raise CorruptionError("its ledger table has missing or extra rows")


def edit_ledger(transaction: Transaction, removed_entries: Ledger, added_entries: Ledger) -> int:
    """Delete and then insert entries. Return the value to XOR into `ledger_checksum`."""
    old_rows, new_rows = (
        [(identity, encode_entry(identity, entries[identity])) for identity in sorted(entries)]
        for entries in (removed_entries, added_entries)
    )
    statement = "DELETE FROM ledger WHERE identity = ?"
    transaction.execute_many(statement, [row[:1] for row in old_rows])
    transaction.insert_rows("ledger", new_rows)
    checksum = 0
    for _, blob in (*old_rows, *new_rows):
        checksum ^= extract_entry_checksum(blob)
    return checksum
