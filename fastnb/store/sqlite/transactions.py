"""Transactions on a model file. SQLite supplies the locks, the atomic commit and the recovery.

No lock is held between calls. The rollback journal, unlike a write-ahead log, keeps the model in
one file at rest, and allows reading without write permission on its directory.

A transaction's body is a callback, and no cursor outlives a query. A suspended generator or a
cursor in a traceback would keep the file locked after Ctrl-C.
"""

import contextlib
import itertools
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Sequence
from typing import Any
lazy import shutil
lazy import tempfile

from fastnb.errors import (
    BusyModelError,
    DamagedModelError,
    MissingModelError,
    ModelError,
    UnreadableModelError,
)
from fastnb.store.fork_safety import close_connection, is_registered, register_connection
from fastnb.store.sqlite.format import APPLICATION_ID, FORMAT_VERSION, SCHEMA, CorruptionError
from fastnb.store.sqlite.sidecars import validate_sidecars

_ROWS_PER_INSERT = 128  # within SQLite's lowest limit of 999 parameters
# SQLite's busy handler ignores Ctrl-C and has a long backoff, so use a short timeout and retry.
_BUSY_TIMEOUT_SECONDS = 0.02
# A writer that waits for readers also blocks new ones. After this long it admits them and retries.
_WRITER_WAIT_SECONDS = 0.1
_CORRUPTION_CODES = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_TOOBIG,
)
# The errors from rolling back a crashed writer's journal without write permission.
_RECOVERY_FAILURE_CODES = (
    sqlite3.SQLITE_READONLY_ROLLBACK,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR_DELETE,
)
# Read errors with a cause outside the file, such as a lost mount or lock service.
_READ_FAILURE_CODES = (
    sqlite3.SQLITE_IOERR_READ,
    sqlite3.SQLITE_IOERR_FSTAT,
    sqlite3.SQLITE_IOERR_ACCESS,
    sqlite3.SQLITE_IOERR_LOCK,
    sqlite3.SQLITE_IOERR_RDLOCK,
    sqlite3.SQLITE_PERM,
)
_WRITE_PRAGMAS = (
    "synchronous = EXTRA",  # also syncs the directory, without which a commit may be undone
    "fullfsync = ON",
    "secure_delete = FAST",  # some builds would also write zeros over every freed page
)
_STORED_SCHEMA = [(statement.encode(),) for statement in SCHEMA]
STORAGE_ERRORS = (sqlite3.Error, CorruptionError, UnicodeDecodeError)  # for `translate_error`


class _ExclusiveLockRequiredError(Exception):
    """The transaction must be restarted with an exclusive lock."""


def _get_error_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)


def _is_busy(error: sqlite3.Error) -> bool:
    return _get_error_code(error) & 0xFF == sqlite3.SQLITE_BUSY  # the low byte is the primary code


def _build_unreadable_error(path: str, cause: str) -> UnreadableModelError:
    return UnreadableModelError(f"cannot read the model {path}: {cause}")


def _diagnose_open_failure(path: str) -> str:
    """Return the cause, which SQLite omits. Opening the file would drop other threads' locks."""
    journal = f"{os.path.realpath(path)}-journal"
    for file, name in ((path, "the file"), (journal, journal)):
        if os.path.exists(file) and not os.access(file, os.R_OK, effective_ids=True):
            return f"permission denied for {name}"
    return "opening it or its journal failed (are too many files open?)"


def stat_model_file(path: str) -> os.stat_result:
    """Return the status of the model file, or raise a ModelError that gives the cause."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise MissingModelError(
            f"there is no model at {path}: make one with fastnb train"
        ) from None
    except PermissionError:
        raise _build_unreadable_error(path, "permission denied for a parent directory") from None
    except OSError as error:
        raise _build_unreadable_error(path, str(error.strerror).lower()) from None
    if not stat.S_ISREG(status.st_mode):
        raise ModelError(f"{path} is not a fastnb model: it is not a file")
    return status


def get_file_signature(status: os.stat_result) -> tuple[int, ...]:
    """Return the fields of `status` that change when a file is written or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Transaction:
    """A connection to an existing file."""

    def __init__(self, path: str, *, exclusive: bool = False) -> None:
        self.path, self.is_exclusive, self.format_version = path, exclusive, FORMAT_VERSION
        self._has_written, self._real_path = False, os.path.realpath(path)
        quoted_path = "%" + os.fsencode(path).hex("%")
        self.connection = sqlite3.connect(
            f"file:{quoted_path}?mode=rw",
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            uri=True,
            check_same_thread=False,
        )
        register_connection(self.connection)

    def __del__(self) -> None:
        if hasattr(self, "connection"):
            close_connection(self.connection)

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run `statement`, and return all of its rows."""
        return self.connection.execute(statement, parameters).fetchall()

    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run `statement` with each of `rows` as its parameters."""
        if rows:
            self.connection.executemany(statement, rows)

    def insert_rows(self, table_name: str, rows: Sequence[Sequence[Any]]) -> None:
        """Insert `rows`, many per statement, in two thirds of the time of `execute_many`."""
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            batch = rows[start : start + _ROWS_PER_INSERT]
            placeholders = ",".join([f"({','.join('?' * len(batch[0]))})"] * len(batch))
            values = list(itertools.chain.from_iterable(batch))
            self.connection.execute(f"INSERT INTO {table_name} VALUES {placeholders}", values)

    def require_exclusive(self) -> None:
        """Restart with an exclusive lock unless it is held, so that pages can spill to disk."""
        if not self.is_exclusive:
            raise _ExclusiveLockRequiredError

    def _query_with_retry(self, statement: str, deadline: float) -> list[Any]:
        while True:
            try:
                return self.query(statement)
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise

    def _verify_file(self, deadline: float) -> None:
        if self._query_with_retry("PRAGMA application_id", deadline)[0][0] != APPLICATION_ID:
            if os.stat(self.path).st_size == 0:
                raise DamagedModelError(f"{self.path} is not a fastnb model: it is empty")
            raise ModelError(f"{self.path} is not a fastnb model")
        self.format_version, page_count, page_size = (
            self.query(f"PRAGMA {name}")[0][0]
            for name in ("user_version", "page_count", "page_size")
        )
        if not 1 <= self.format_version <= FORMAT_VERSION:
            raise ModelError(
                f"{self.path} has model format {self.format_version}, which needs a newer fastnb"
            )
        # Any other schema could hold a view or a trigger, which is code.
        schema = self.query("SELECT CAST(sql AS BLOB) FROM sqlite_master ORDER BY rowid")
        if schema != _STORED_SCHEMA:
            raise CorruptionError("its schema is not the expected one")
        if os.stat(self.path).st_size < page_count * page_size:
            raise CorruptionError("it is truncated")

    def _begin_write(self, deadline: float) -> None:
        if not self._has_written:
            # Spilling would block readers before the commit.
            spill = "ON" if self.is_exclusive else "OFF"
            for pragma in (*_WRITE_PRAGMAS, f"cache_spill = {spill}"):
                self._query_with_retry(f"PRAGMA {pragma}", deadline)
            if os.stat(self.path).st_size == 0:  # BEGIN would initialise it as a database
                self._verify_file(deadline)
        if not self.is_exclusive:
            self._query_with_retry("BEGIN IMMEDIATE", deadline)
            return
        self.query(f"PRAGMA busy_timeout = {1000 * _WRITER_WAIT_SECONDS:.0f}")
        while True:
            try:
                self.query("BEGIN EXCLUSIVE")
                return
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
            time.sleep(_WRITER_WAIT_SECONDS)

    def read[R](self, body: Callable[[Transaction], R], deadline: float) -> R:
        """Begin, verify the file and run `body`. Then close the connection."""
        try:
            validate_sidecars(self._real_path)
            self._query_with_retry("PRAGMA cache_size = 32", deadline)  # rows are read once
            self.query("BEGIN")
            self._verify_file(deadline)
            return body(self)
        finally:
            self.connection.close()

    def write[R](self, body: Callable[[Transaction], R], deadline: float) -> R:
        """Begin, verify the file, run `body` and commit. An error closes the connection."""
        try:
            validate_sidecars(self._real_path)
            self._begin_write(deadline)
            if not self._has_written:  # otherwise the file is unchanged since it was verified
                self._verify_file(deadline)
            result = body(self)
            try:
                self._query_with_retry("COMMIT", time.monotonic() + _WRITER_WAIT_SECONDS)
            except sqlite3.OperationalError as error:
                raise (_ExclusiveLockRequiredError if _is_busy(error) else error) from None
        except BaseException:
            self.connection.close()
            raise
        self._has_written = True
        return result


def translate_error(path: str, error: Exception) -> ModelError:
    """Convert one of STORAGE_ERRORS to a ModelError that names `path` and the cause."""
    if not isinstance(error, sqlite3.Error):
        return DamagedModelError(f"the model {path} is damaged: {error}")
    code = _get_error_code(error)
    if code == sqlite3.SQLITE_NOTADB:
        return ModelError(f"{path} is not a fastnb model, or its start is damaged")
    if code & 0xFF in _CORRUPTION_CODES:
        return DamagedModelError(f"the model {path} is damaged or truncated: {error}")
    if _is_busy(error):
        return BusyModelError(f"timed out: another process has the model {path} locked")
    if code == sqlite3.SQLITE_READONLY_ROLLBACK:
        advice = "run fastnb check as a user who may write to it"
        return _build_unreadable_error(path, f"a write was interrupted; {advice}")
    if code & 0xFF == sqlite3.SQLITE_CANTOPEN:
        return _build_unreadable_error(path, _diagnose_open_failure(path))
    if code in _READ_FAILURE_CODES:
        return _build_unreadable_error(path, str(error))
    if code & 0xFF == sqlite3.SQLITE_READONLY:
        cause = "the file or its directory may not be written"
    else:
        cause = f"{error}{' (is the disk full?)' * (code == sqlite3.SQLITE_IOERR_WRITE)}"
    return ModelError(f"cannot use the model {path}: {cause}")


class TransactionWriter:
    """Runs write transactions on one file, one at a time.

    Connecting costs a fifth of a small commit, so the connection is reused while nothing else
    modifies the file. SQLite's own cache validation would miss a backup copied over the file.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._cached_transaction: tuple[tuple[int, ...], Transaction] | None = None

    def is_file_unchanged(self) -> bool:
        """Return whether there has been no write and no fork since this writer's last commit."""
        cache = self._cached_transaction
        return (
            cache is not None
            and is_registered(cache[1].connection)
            and cache[0] == get_file_signature(stat_model_file(self.path))
        )

    def write[R](self, body: Callable[[Transaction], R], deadline: float) -> R:
        """Run `body` and commit. If that needs an exclusive lock, `body` is run a second time."""
        cache = self._cached_transaction if self.is_file_unchanged() else None
        self._cached_transaction = None
        if not cache:
            stat_model_file(self.path)
        try:
            try:
                transaction = cache[1] if cache else Transaction(self.path)
                result = transaction.write(body, deadline)
            except _ExclusiveLockRequiredError:
                return Transaction(self.path, exclusive=True).write(body, deadline)
        except STORAGE_ERRORS as error:
            raise translate_error(self.path, error) from error
        with contextlib.suppress(OSError):
            self._cached_transaction = get_file_signature(os.stat(self.path)), transaction
        return result

    def close(self) -> None:
        """Release the connection."""
        self._cached_transaction = None


def run_read_transaction[R](path: str, body: Callable[[Transaction], R], deadline: float) -> R:
    """Run `body` on one version of the file, waiting only while a writer commits."""
    stat_model_file(path)
    try:
        try:
            return Transaction(path).read(body, deadline)
        except sqlite3.OperationalError as error:
            if _get_error_code(error) not in _RECOVERY_FAILURE_CODES:
                raise
            with contextlib.suppress(OSError):
                return _read_recovered_copy(path, body, deadline)
            return Transaction(path).read(body, deadline)  # another process may have recovered it
    except STORAGE_ERRORS as error:
        raise translate_error(path, error) from error


def _read_recovered_copy[R](path: str, body: Callable[[Transaction], R], deadline: float) -> R:
    """Roll back a crashed writer's journal in a private copy, and run `body` on that."""
    path = os.path.realpath(path)
    journal = f"{path}-journal"
    old_status = os.stat(journal)
    with tempfile.TemporaryDirectory() as directory:
        copy_path = shutil.copyfile(path, os.path.join(directory, "model"))
        shutil.copyfile(journal, f"{copy_path}-journal")
        # While the journal is unchanged, only pages that it restores can have been written.
        status = os.stat(journal)
        if (old_status.st_ino, old_status.st_ctime_ns) != (status.st_ino, status.st_ctime_ns):
            raise FileNotFoundError(journal)
        return Transaction(copy_path).read(body, deadline)
