"""Map a function over a stream of work items on several threads, yielding results in order.

Plain threads over kernels that release the GIL are safe under fork and under callers' own
threads, unlike Numba's parallel layers. `concurrent.futures` is not used because it takes 4.5 ms
to import, which is a tenth of the time to score a mailbox of 32 MB.
"""

import _thread
import collections
import functools
import math
import os
import resource
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Final
lazy from queue import Empty, SimpleQueue

# A sentinel work item: the next item is not read until all earlier ones are complete.
BARRIER: Final = None
# Reading pauses while the items whose results are not yet yielded exceed this size.
_MAX_BYTES_IN_FLIGHT = 16 << 20
# More threads give no speed-up, because part of the work holds the GIL.
_MAX_THREADS = 64
# The bytes that a thread reserves for its workspace, stack and heap. Few become resident.
_ADDRESS_SPACE_PER_THREAD = 256 << 20


def _read_cgroup_quota(directory: str) -> float:
    """Return the CPU quota of the cgroup (v1 or v2) in `directory`, in cores."""
    fields = []
    for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        if os.access(f"{directory}/{name}", os.R_OK):
            with open(f"{directory}/{name}", "rb") as file:
                fields += file.read().split()
    return int(fields[0]) / int(fields[1]) if fields and fields[0].isdigit() else math.inf


@functools.cache
def _read_cpu_quota(listing_path: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> float:
    """Return the lowest CPU quota of this process's cgroup and its ancestors, in cores."""
    if not os.access(listing_path, os.R_OK):
        return math.inf
    with open(listing_path, "rb") as file:
        groups = [os.fsdecode(line).split(":", 2) for line in file.read().splitlines()]
    quotas = [
        _read_cgroup_quota("/".join([root, controllers, *path.split("/")[:depth]]))
        for _, controllers, path in groups
        if not controllers or "cpu" in controllers.split(",")
        for depth in range(1, path.rstrip("/").count("/") + 2)
    ]
    return min(quotas, default=math.inf)


def resolve_thread_count(threads: int | None) -> int:
    """Validate and cap `threads`. None means as many as the cores and resource limits allow."""
    if threads is None:
        get_affinity = getattr(os, "sched_getaffinity", None)
        threads = len(get_affinity(0)) if get_affinity else os.cpu_count() or 1
        threads = math.ceil(min(threads, _read_cpu_quota()))
        address_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_limit != resource.RLIM_INFINITY:
            threads = max(min(threads, address_limit // _ADDRESS_SPACE_PER_THREAD), 1)
    if not hasattr(threads, "__index__") or threads < 1:
        raise ValueError(f"threads must be an integer of at least 1, got {threads!r}")
    return min(int(threads), _MAX_THREADS)


class _Job[P, R]:
    def __init__(self, work_item: P, byte_count: int) -> None:
        self.work_item, self.byte_count = work_item, byte_count
        self.pending_lock = threading.Lock()
        self.pending_lock.acquire()
        self.error: BaseException | None = None

    def run(self, function: Callable[[P], R]) -> None:
        try:
            self.result = function(self.work_item)
        except BaseException as error:
            self.error = error
            if not isinstance(error, Exception):
                raise
        finally:
            del self.work_item
            self.pending_lock.release()

    def wait(self) -> R:
        with self.pending_lock:
            if self.error:
                raise self.error
            return self.result


def map_in_order[P, R](
    function: Callable[[P], R],
    work_items: Iterator[P | None],
    get_byte_count: Callable[[P], int],
    thread_count: int,
) -> Generator[R]:
    """Yield `function(item)` for each of `work_items`, computed on `thread_count` threads.

    Only the calling thread reads `work_items`. `get_byte_count` returns an item's size.
    """
    job_queue: SimpleQueue[_Job[P, R] | None] = SimpleQueue()
    jobs: collections.deque[_Job[P, R]] = collections.deque()
    worker_locks: list[threading.Lock] = []  # each is held until its thread exits
    bytes_in_flight = 0

    def run_worker(worker_lock: threading.Lock) -> None:
        try:
            while job := job_queue.get():
                job.run(function)
            job_queue.put(None)  # pass the stop sentinel to the next worker
        finally:
            worker_lock.release()

    def try_run_queued_job() -> bool:
        """Run a job on the calling thread, so that there are no more threads than cores."""
        try:
            job = job_queue.get_nowait()
        except Empty:
            return False
        assert job
        job.run(function)
        return True

    def finish_oldest_job() -> R:
        nonlocal bytes_in_flight
        while jobs[0].pending_lock.locked() and try_run_queued_job():
            pass
        bytes_in_flight -= jobs[0].byte_count
        return jobs.popleft().wait()

    try:
        for work_item in work_items:
            if work_item is BARRIER:
                while jobs:
                    yield finish_oldest_job()
                continue
            jobs.append(_Job(work_item, get_byte_count(work_item)))
            bytes_in_flight += jobs[-1].byte_count
            job_queue.put(jobs[-1])
            del work_item
            if len(worker_locks) < min(thread_count, len(jobs)) - 1:
                worker_lock = threading.Lock()
                worker_lock.acquire()
                # Ctrl-C during `Thread.start` can surface as a RuntimeError.
                _thread.start_new_thread(run_worker, (worker_lock,))
                worker_locks.append(worker_lock)  # only a started thread may be joined
            if job_queue.qsize() > 2 * thread_count:  # enough jobs to keep every worker busy
                try_run_queued_job()
            while jobs and (
                not jobs[0].pending_lock.locked() or bytes_in_flight > _MAX_BYTES_IN_FLIGHT
            ):
                yield finish_oldest_job()
        while jobs:
            yield finish_oldest_job()
    finally:
        job_queue.put(None)
        for worker_lock in [] if sys.is_finalizing() else worker_locks:
            worker_lock.acquire()
