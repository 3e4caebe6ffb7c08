"""Configure the process for a long run, and accept spamd connections until a stop signal."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import os
import signal
import socket
import stat
import sys
from collections.abc import Iterator

from fastnb import Error
from fastnb.delivery import metrics
from fastnb.delivery.connections import Client
from fastnb.delivery.dispatcher import Dispatcher
from fastnb.delivery.model_registry import ModelRegistry
from fastnb.errors import format_error

type Address = str | tuple[str, int]  # a Unix socket's path, or a host and a port
_BACKLOG = 1024  # connections waiting to be accepted
_SOCKET_UMASK = 0o117  # a Unix socket is rw-rw----
_RETRY_SECONDS = 0.1  # after `accept` fails for lack of resources
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

# The parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_SETTINGS = {
    # By default this grows to 32 MB, and large mails then fragment the heap.
    _M_MMAP_THRESHOLD: 1 << 20,
    _M_TRIM_THRESHOLD: 4 << 20,
    # A per-thread arena would retain that thread's peak usage.
    _M_ARENA_MAX: 1,
}
_GC_THRESHOLD = 2000
_SWITCH_INTERVAL_SECONDS = 0.0005

_log = logging.getLogger("fastnb.serve")


def _remove_stale_socket(path: str) -> None:
    """Remove `path` only if it is a socket that no server listens on."""
    with contextlib.suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            try:
                probe.connect(path)
            except ConnectionRefusedError:
                os.remove(path)


@contextlib.contextmanager
def _open_listener(address: Address) -> Iterator[socket.socket]:
    if isinstance(address, str):
        _remove_stale_socket(address)
        family = socket.AF_UNIX
    else:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with contextlib.ExitStack() as cleanup, socket.socket(family) as listener:
        umask = os.umask(_SOCKET_UMASK)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            listener.bind(address)
        except OSError as error:
            raise Error(f"cannot listen on {address}: {format_error(error)}") from error
        finally:
            os.umask(umask)
        if isinstance(address, str):
            # Another server may have bound the path by the time this one exits.
            cleanup.callback(_remove_stale_socket, address)
        listener.listen(_BACKLOG)
        yield listener


def _format_address(listener: socket.socket) -> str:
    address = listener.getsockname()
    if isinstance(address, str):
        return address
    return ("[{}]:{}" if listener.family == socket.AF_INET6 else "{}:{}").format(*address)


async def _accept_connections(listener: socket.socket, dispatcher: Dispatcher) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
        except OSError as error:
            metrics.error_counter.increment("busy")
            _log.warning("cannot accept a connection: %s", format_error(error))
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            await dispatcher.admit_client(Client(connection))


async def _run_until_stopped(listener: socket.socket, dispatcher: Dispatcher) -> None:
    loop = asyncio.get_running_loop()
    accept_task = asyncio.create_task(_accept_connections(listener, dispatcher))
    for stop_signal in _STOP_SIGNALS:
        loop.add_signal_handler(stop_signal, accept_task.cancel)
    loop.add_signal_handler(signal.SIGHUP, dispatcher.reopen_models)
    _log.info("listening on %s", _format_address(listener))
    with contextlib.suppress(asyncio.CancelledError):
        await accept_task
    listener.close()
    await dispatcher.drain_requests()
    # Closing the loop would restore the default handlers, which terminate the process.
    for signal_number in (*_STOP_SIGNALS, signal.SIGHUP):
        loop.remove_signal_handler(signal_number)
        signal.signal(signal_number, signal.SIG_IGN)


def run_server(models: ModelRegistry, address: Address, metrics_address: Address | None) -> None:
    """Serve until SIGTERM or SIGINT, then finish the active requests. SIGHUP reopens `models`."""
    with _open_listener(address) as listener, contextlib.ExitStack() as cleanup:
        if metrics_address:
            metrics_listener = cleanup.enter_context(_open_listener(metrics_address))
            metrics.start_metrics_server(metrics_listener)
            _log.info("metrics at http://%s/metrics", _format_address(metrics_listener))
        asyncio.run(_run_until_stopped(listener, Dispatcher(models)))


def prepare_process() -> None:
    """Tune the process so that freed memory returns to the system. Call before starting threads."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for parameter, value in _MALLOC_SETTINGS.items():
            mallopt(parameter, value)
    gc.set_threshold(_GC_THRESHOLD)  # other commands almost disable garbage collection
    # A small request acquires the GIL dozens of times, possibly in contention with a large one.
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
