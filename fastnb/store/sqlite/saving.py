"""Write a whole model to a path atomically."""

import fcntl
import os
import stat
import time
from collections.abc import Callable
from typing import BinaryIO

from fastnb.errors import BusyModelError, DamagedModelError, ModelExistsError
from fastnb.model.snapshot import Snapshot
from fastnb.runtime.temporary_files import open_temporary_file
from fastnb.settings import DEFAULT_TIMEOUT
from fastnb.store.fork_safety import create_fork_safe_lock
from fastnb.store.sqlite.format import APPLICATION_ID, FORMAT_VERSION, SCHEMA
from fastnb.store.sqlite.sidecars import find_sidecars
from fastnb.store.sqlite.tables import edit_ledger, write_header, write_model
from fastnb.store.sqlite.transactions import (
    STORAGE_ERRORS,
    Transaction,
    TransactionWriter,
    translate_error,
)

_POLL_SECONDS = 0.005  # flock has no timeout of its own
_NEW_FILE_PRAGMAS = (
    "page_size = 4096",
    "auto_vacuum = FULL",  # so that the file shrinks when the model does
    # No journal is needed: nothing opens the file until it is renamed.
    "journal_mode = OFF",
    "synchronous = OFF",
    f"application_id = {APPLICATION_ID}",
    f"user_version = {FORMAT_VERSION}",
)


def _write_snapshot(transaction: Transaction, snapshot: Snapshot) -> None:
    transaction.query("DELETE FROM header")
    transaction.query("DELETE FROM ledger")
    checksum = edit_ledger(transaction, {}, snapshot.ledger)
    header = write_model(transaction, snapshot.model)
    header = header._replace(ledger_checksum=checksum, history=snapshot.model.history)
    write_header(transaction, header)


def _write_new_file(file: BinaryIO, snapshot: Snapshot, old_status: os.stat_result | None) -> None:
    transaction = Transaction(file.name)
    try:
        for statement in (*(f"PRAGMA {pragma}" for pragma in _NEW_FILE_PRAGMAS), "BEGIN", *SCHEMA):
            transaction.query(statement)
        _write_snapshot(transaction, snapshot)
        transaction.query("COMMIT")
    finally:
        transaction.connection.close()
    if old_status:
        os.fchown(file.fileno(), old_status.st_uid, old_status.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(old_status.st_mode))
    os.fsync(file.fileno())


def _lock_directory(directory_fd: int, path: str, timeout: float) -> None:
    """Serialise the processes that create a model in the directory of `path`."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return fcntl.flock(directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                text = f"timed out: another process has the directory of {path} locked"
                raise BusyModelError(text) from None
            time.sleep(_POLL_SECONDS)


def _create_file(path: str, snapshot: Snapshot, timeout: float, *, replace: bool) -> bool:
    directory_fd = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        with open_temporary_file(path) as file:
            _write_new_file(file, snapshot, os.stat(path) if replace else None)
            _lock_directory(directory_fd, path, timeout)
            if os.path.lexists(path) and not replace:
                return False
            for sidecar in find_sidecars(path):
                os.remove(sidecar)  # SQLite would apply an old model's journal to this one
            os.rename(file.name, path)
        os.fsync(directory_fd)
    except STORAGE_ERRORS as error:
        raise translate_error(path, error) from error
    finally:
        os.close(directory_fd)
    return True


def create_model_file(
    path: str, get_snapshot: Callable[[], Snapshot], timeout: float = DEFAULT_TIMEOUT
) -> bool:
    """Create the model unless `path` exists. Return whether it was created."""
    if os.path.exists(path):
        return False
    snapshot = get_snapshot()
    with create_fork_safe_lock():
        return _create_file(os.path.realpath(path), snapshot, timeout, replace=False)


def save_snapshot(
    path: str, snapshot: Snapshot, *, overwrite: bool, timeout: float = DEFAULT_TIMEOUT
) -> None:
    """Write `snapshot` to `path`. Only a model is overwritten: a wrong path may be a mailbox."""
    if create_model_file(path, lambda: snapshot, timeout):
        return
    if not overwrite:
        raise ModelExistsError(f"{path} exists: replacing a model needs overwrite")
    with create_fork_safe_lock():
        try:
            TransactionWriter(path).write(
                lambda transaction: _write_snapshot(transaction, snapshot),
                time.monotonic() + timeout,
            )
        except DamagedModelError:
            _create_file(os.path.realpath(path), snapshot, timeout, replace=True)
