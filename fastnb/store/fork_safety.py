"""Prevent a forked child from inheriting a partly applied change or an open SQLite connection.

SQLite forbids a child to use or even to close its parent's connection. So a fork waits for every
store's locks, under which all transactions run, and then closes the connections that are idle.
"""

import contextlib
import itertools
import os
import weakref
lazy import sqlite3

from fastnb.runtime.locks import InterruptSafeLock

_locks: weakref.WeakValueDictionary[int, InterruptSafeLock] = weakref.WeakValueDictionary()
_lock_ids = itertools.count()
_registry_lock = InterruptSafeLock()
# Each connection that may be open, and the id of the process that opened it.
_connections: dict[sqlite3.Connection, int] = {}
_closing_lock = InterruptSafeLock()
_closing_lock.is_reentrant = True  # garbage collection can close a connection at any time


def create_fork_safe_lock() -> InterruptSafeLock:
    """Return a lock that `fork` waits for. Acquire several only in their order of creation."""
    lock = InterruptSafeLock()
    with _registry_lock:
        _locks[next(_lock_ids)] = lock
    return lock


def register_connection(connection: sqlite3.Connection) -> None:
    """Close `connection` before any fork. It must be used only under a fork-safe lock."""
    _connections[connection] = os.getpid()


def is_registered(connection: sqlite3.Connection) -> bool:
    """Return whether this process opened `connection`, and has not forked since.

    Comparing process ids covers a host that forks in C, without running Python's hooks.
    """
    return _connections.get(connection) == os.getpid()


def close_connection(connection: sqlite3.Connection) -> None:
    """Close and unregister the idle `connection`, while no other thread forks."""
    with _closing_lock:
        if is_registered(connection):
            connection.close()
            _connections.pop(connection, None)


def _prepare_fork() -> None:
    _registry_lock.acquire()
    for lock in (*_locks.values(), _closing_lock):
        lock.acquire()
    for connection in list(_connections):
        close_connection(connection)


def _finish_fork() -> None:
    for lock in (_closing_lock, *_locks.values(), _registry_lock):
        with contextlib.suppress(RuntimeError):  # this thread no longer holds it
            while True:
                lock.release()


# Python abandons a hook that Ctrl-C interrupts, and forks anyway. The second run completes it.
for _ in range(2):
    os.register_at_fork(
        before=_prepare_fork, after_in_parent=_finish_fork, after_in_child=_finish_fork
    )
