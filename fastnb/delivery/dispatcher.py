"""Serve each connection from request to reply, within shared connection and memory limits.

The event loop does all socket I/O. Four worker threads run the handlers: two for small mail, one
for large mail and one for learning. Small mail therefore never queues behind the other kinds, and
at most four kernel workspaces exist.
"""

import asyncio
import logging
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from fastnb.delivery import metrics
from fastnb.delivery.connections import Client, ResourcePool
from fastnb.delivery.errors import RequestError, to_request_error
from fastnb.delivery.model_registry import ModelRegistry
from fastnb.delivery.request import (
    BODYLESS_VERBS,
    MAX_MAIL_BYTES,
    SMALL_MAIL_BYTES,
    Request,
    read_request,
)
from fastnb.delivery.spamd import Response, handle_request

MAX_CONNECTIONS = 256
_LARGE_MAIL_POOL_BYTES = 2 * MAX_MAIL_BYTES  # shared by large mails, then by their replies
# A client is dropped after this stall if its connection is needed, or this lag if its memory is.
_MAX_STALL_SECONDS, _MAX_LAG_SECONDS = 0.5, 2.0
# Dropping a client takes several event loop iterations, so drop a batch to shorten the queue.
_CONNECTION_HEADROOM = 15
_RESERVED_DESCRIPTORS = 32  # for model files and the server's own use

_log = logging.getLogger("fastnb.serve")


def _start_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return a pool whose threads are all running, so that no request has to start one."""
    pool, barrier = ThreadPoolExecutor(thread_count), threading.Barrier(thread_count + 1)
    try:
        for _ in range(thread_count):
            pool.submit(barrier.wait)
    except RuntimeError:
        barrier.abort()
        raise
    barrier.wait()
    return pool


def _compute_connection_limit() -> int:
    max_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if max_descriptors == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return max(min(MAX_CONNECTIONS, max_descriptors - _RESERVED_DESCRIPTORS), 1)


class _WorkerQueue:
    """One worker thread. Requests queue on a `ResourcePool`, so a queued one can be dropped."""

    def __init__(self) -> None:
        self.executor, self.semaphore = _start_thread_pool(1), ResourcePool(1)


class Dispatcher:
    """Admits clients and routes requests to workers. Used only on the event loop's thread."""

    def __init__(self, models: ModelRegistry) -> None:
        self._models = models
        self._connection_pool = ResourcePool(
            _compute_connection_limit(),
            _MAX_STALL_SECONDS,
            Client.get_stall_seconds,
            _CONNECTION_HEADROOM,
        )
        self._memory_pool = ResourcePool(_LARGE_MAIL_POOL_BYTES, _MAX_LAG_SECONDS)
        self._small_mail_executor = _start_thread_pool(2)
        self._large_mail_queue, self._training_queue = _WorkerQueue(), _WorkerQueue()
        self._active_tasks: set[asyncio.Task[None]] = set()

    async def admit_client(self, client: Client) -> None:
        """Wait for a free connection slot, then serve `client` in a background task."""
        try:
            await self._connection_pool.acquire(client)
        except RequestError as error:
            _log.info("- %s", self._reject_request(client, error))
            self._close_client(client)
            return
        task = asyncio.create_task(self._serve_client(client))
        self._active_tasks.add(task)
        task.add_done_callback(self._active_tasks.discard)

    def reopen_models(self) -> None:
        """Reopen the models on the training thread, between corrections. Scoring continues."""
        self._training_queue.executor.submit(self._reopen_models)

    def _reopen_models(self) -> None:
        try:
            self._models.reopen()
        except Exception as error:
            metrics.error_counter.increment("model")
            _log.warning("could not reopen the models: %s", to_request_error(error).detail)
        else:
            _log.info("reopened the models")

    async def drain_requests(self) -> None:
        """Wait for the active requests to finish."""
        await asyncio.gather(*self._active_tasks)

    async def _serve_client(self, client: Client) -> None:
        start_time = time.monotonic()
        try:
            summary, outcome, has_more_input = await self._respond_to_client(client)
            self._memory_pool.release(client)
            _log.info("%s %s, %.1f ms", summary, outcome, 1000 * (time.monotonic() - start_time))
            if has_more_input:
                await client.discard_input()
        finally:
            self._close_client(client)

    async def _respond_to_client(self, client: Client) -> tuple[str, str, bool]:
        """Return the request's summary and outcome, and whether more input may arrive."""
        verb = summary = "-"
        try:
            request = await read_request(client, self._memory_pool)
            verb, summary = request.verb, f"{request.verb} {len(request.mail)} bytes"
            reply = await self._dispatch_request(client, request)
        except Exception as error:
            reply = to_request_error(error)
        if isinstance(reply, RequestError):
            # `spamc -K` treats any status line as success, even an error's.
            return summary, self._reject_request(client, reply, is_silent=verb == "PING"), True
        del request  # the reply reuses the mail's allocation
        self._memory_pool.release(client, retained_units=len(reply.body))
        try:
            await client.send_reply(reply.head, reply.body)
        except RequestError as error:
            metrics.error_counter.increment(error.cause)
            return summary, f"{reply.outcome}, not sent: {error.text}", False
        return summary, reply.outcome, verb in BODYLESS_VERBS

    async def _dispatch_request(self, client: Client, request: Request) -> Response | RequestError:
        loop = asyncio.get_running_loop()
        if request.verb != "TELL" and len(request.mail) <= SMALL_MAIL_BYTES:
            return await loop.run_in_executor(self._small_mail_executor, self._run_handler, request)
        queue = self._training_queue if request.verb == "TELL" else self._large_mail_queue
        try:
            await queue.semaphore.acquire(client)
            return await loop.run_in_executor(queue.executor, self._run_handler, request)
        finally:
            queue.semaphore.release(client)

    def _run_handler(self, request: Request) -> Response | RequestError:
        """Return the reply or the error. An error raised across threads forms a reference cycle."""
        try:
            return handle_request(request, self._models)
        except Exception as error:
            return to_request_error(error)

    def _reject_request(
        self, client: Client, error: RequestError, *, is_silent: bool = False
    ) -> str:
        metrics.error_counter.increment(error.cause)
        if not is_silent:
            client.try_send_line(error.format_reply())
        return f"rejected: {error.detail}"

    def _close_client(self, client: Client) -> None:
        client.close()
        self._memory_pool.release(client)
        self._connection_pool.release(client)
