"""A lock that a KeyboardInterrupt cannot leave held.

`with threading.Lock()` calls `__enter__` before the statement's exception handler is in place, so
an exception raised as that call returns skips `__exit__`. Here the lock is acquired under a handler
of its own. `__exit__` stays the C method, because a Python one could be interrupted on entry.
"""

import _thread
import contextlib

from fastnb.errors import Error


class InterruptSafeLock(_thread.RLock):  # type: ignore[misc]
    """An RLock, because only an RLock records whether an interrupted `acquire` took effect."""

    is_reentrant = False

    def __enter__(self) -> None:  # type: ignore[override]
        if self._is_owned() and not self.is_reentrant:  # type: ignore[attr-defined]
            raise Error("a signal handler cannot use a classifier whose call it interrupted")
        try:
            self.acquire()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # interrupted before it was acquired
                self.release()
            raise
