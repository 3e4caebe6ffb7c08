"""Client connections with timeouts, and the pools that share limited resources among them.

Every wait on a `Client` has a timeout and can be cancelled, so a `ResourcePool` can drop a slow
client whose allocation another client needs.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastnb.delivery.errors import RequestError

IDLE_TIMEOUT_SECONDS = 15.0
# Applies to receiving and queueing a request, and again to sending the reply.
REQUEST_TIMEOUT_SECONDS = 60.0
_LINGER_SECONDS = 1.0  # to discard unread input before closing
_BLOCK_BYTES = 1 << 16  # per socket read or write
# A client accumulates lag below this transfer rate, so a very slow client counts as an idle one.
_MIN_BYTES_PER_SECOND = 1 << 20

_EVICTION_INTERVAL_SECONDS = 0.05  # between eviction passes while a pool has waiters


class Client:
    """A connection, used only on the event loop's thread. Any failure raises `RequestError`."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._loop = connection, asyncio.get_running_loop()
        self._read_buffer = b""
        self._timeout: asyncio.Timeout | None = None  # set during a wait
        self._queued_at: float | None = None
        self.is_dropped = self._has_received = False
        self._reset_deadline(REQUEST_TIMEOUT_SECONDS)

    def _reset_deadline(self, seconds: float) -> None:
        self._lag_start_time = time.monotonic()
        self._deadline = self._lag_start_time + seconds

    def get_lag_seconds(self) -> float:
        """Return the client's accumulated lag, or 0 unless the server is waiting on its socket."""
        if self._timeout is None or self._queued_at is not None:
            return 0.0
        return time.monotonic() - self._lag_start_time

    def get_stall_seconds(self) -> float:
        """Return the time spent in the current queue, or the lag if the client is not queued."""
        if self._queued_at is None:
            return self.get_lag_seconds()
        return time.monotonic() - self._queued_at

    def drop(self) -> None:
        """Make the current wait and all later ones fail, so that its resources are released."""
        self.is_dropped = True
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(self._loop.time())

    async def _wait_with_timeout[R](
        self, coroutine: Coroutine[Any, Any, R], max_seconds: float
    ) -> R:
        seconds = min(max_seconds, self._deadline - time.monotonic())
        try:
            if self.is_dropped or seconds <= 0:
                coroutine.close()
                raise TimeoutError
            async with asyncio.timeout(seconds) as self._timeout:
                return await coroutine
        except TimeoutError:
            if self.is_dropped or self._queued_at is not None:
                raise RequestError("busy", "too busy: try again later") from None
            raise RequestError("timeout", "timed out waiting for the client") from None
        except OSError:
            raise RequestError("connection_lost", "connection lost") from None
        finally:
            self._timeout = None

    async def wait_in_queue(self, grant: Coroutine[Any, Any, object]) -> None:
        """Await `grant`, a wait for a server resource, which does not count as lag."""
        self._queued_at = time.monotonic()
        try:
            await self._wait_with_timeout(grant, REQUEST_TIMEOUT_SECONDS)
        finally:
            self._lag_start_time, self._queued_at = time.monotonic(), None

    def _record_transfer(self, byte_count: int) -> None:
        credit_seconds = byte_count / _MIN_BYTES_PER_SECOND
        self._lag_start_time = min(self._lag_start_time + credit_seconds, time.monotonic())

    async def _receive_block(self) -> bytes:
        if self._has_received:  # yield, or a socket that is always ready starves other tasks
            await asyncio.sleep(0)
        self._has_received = True
        block = await self._wait_with_timeout(
            self._loop.sock_recv(self._socket, _BLOCK_BYTES), IDLE_TIMEOUT_SECONDS
        )
        self._record_transfer(len(block))
        return block

    async def read(self, max_bytes: int) -> bytes:
        """Return up to `max_bytes` bytes, or no bytes at the end of input."""
        block = self._read_buffer or await self._receive_block()
        self._read_buffer = block[max_bytes:]
        return block[:max_bytes]

    async def read_line(self, max_bytes: int) -> bytes:
        """Return a line with its terminator, truncated at `max_bytes` or the end of input."""
        while not (end := self._read_buffer.find(b"\n", 0, max_bytes) + 1):
            if len(self._read_buffer) >= max_bytes or not (block := await self._receive_block()):
                return await self.read(max_bytes) if self._read_buffer else b""
            self._read_buffer += block
        return await self.read(end)

    async def send_reply(self, head: bytes, body: bytes) -> None:
        """Send `head` and `body`. A short reply takes one write, as some clients read only once."""
        self._reset_deadline(REQUEST_TIMEOUT_SECONDS)
        for start in range(0, max(len(body), 1), _BLOCK_BYTES):
            block = (b"" if start else head) + body[start : start + _BLOCK_BYTES]
            await self._wait_with_timeout(
                self._loop.sock_sendall(self._socket, block), IDLE_TIMEOUT_SECONDS
            )
            self._record_transfer(len(block))
            if start:
                await asyncio.sleep(0)

    def try_send_line(self, line: bytes) -> None:
        """Send a short `line` without blocking, even if the client was dropped. Ignore errors."""
        with contextlib.suppress(OSError):
            self._socket.send(line)

    async def discard_input(self) -> None:
        """Discard unread input, or `close` would reset the connection and lose the reply."""
        self._reset_deadline(_LINGER_SECONDS)
        with contextlib.suppress(OSError, RequestError):
            self._socket.shutdown(socket.SHUT_WR)
            while await self._receive_block():
                pass

    def close(self) -> None:
        """Close the connection."""
        self._read_buffer = b""
        self._socket.close()


class ResourcePool:
    """A weighted semaphore that grants the smallest request first, and equal ones in FIFO order.

    While there are waiters, holders whose `get_delay` exceeds `max_delay_seconds` are dropped in
    descending order of delay, until the next request fits with `headroom` extra units.
    """

    def __init__(
        self,
        capacity: int,
        max_delay_seconds: float = 0.0,
        get_delay: Callable[[Client], float] = Client.get_lag_seconds,
        headroom: int = 0,
    ) -> None:
        self._free_units, self._headroom = capacity, headroom
        self._max_delay_seconds, self._get_delay = max_delay_seconds, get_delay
        self._allocations: dict[Client, int] = {}
        self._waiters: dict[Client, tuple[int, asyncio.Event]] = {}
        self._eviction_timer: asyncio.TimerHandle | None = None

    async def acquire(self, client: Client, units: int = 1) -> None:
        """Wait for `units`. A client acquires once, and must call `release` even if this raises."""
        if not self._waiters and units <= self._free_units:
            self._grant_units(client, units)
            return
        self._waiters[client] = units, (grant_event := asyncio.Event())
        self._wake_waiters()
        await client.wait_in_queue(grant_event.wait())

    def release(self, client: Client, *, retained_units: int = 0) -> None:
        """Free the allocation of `client`, if it has one, except for `retained_units`."""
        self._waiters.pop(client, None)
        allocated_units = self._allocations.pop(client, 0)
        self._free_units += allocated_units
        if allocated_units and retained_units:
            self._grant_units(client, min(allocated_units, retained_units))
        self._wake_waiters()

    def _grant_units(self, client: Client, units: int) -> None:
        self._allocations[client] = units
        self._free_units -= units

    def _wake_waiters(self) -> None:
        while self._waiters:
            client, (units, grant_event) = min(self._waiters.items(), key=lambda item: item[1][0])
            if units > self._free_units:
                self._evict_slow_clients(units)
                return
            del self._waiters[client]
            self._grant_units(client, units)
            grant_event.set()

    def _evict_slow_clients(self, units: int) -> None:
        reclaimable_units = self._free_units + sum(
            allocation for client, allocation in self._allocations.items() if client.is_dropped
        )
        slow_clients = [
            client
            for client in self._allocations
            if not client.is_dropped and self._get_delay(client) > self._max_delay_seconds
        ]
        slow_clients.sort(key=self._get_delay)
        target_units = units + self._headroom * (reclaimable_units < units)
        while slow_clients and reclaimable_units < target_units:
            reclaimable_units += self._allocations[slow_clients[-1]]
            slow_clients.pop().drop()
        if self._eviction_timer:
            self._eviction_timer.cancel()
        self._eviction_timer = asyncio.get_running_loop().call_later(
            _EVICTION_INTERVAL_SECONDS, self._wake_waiters
        )
