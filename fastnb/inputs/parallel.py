"""Process chunks on several threads, which also read the ranges of a deferred mbox.

The `del` statements release each buffer before the next is read, so that it can be reused.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from fastnb.inputs.chunks import CHUNK_BYTES, Chunk
from fastnb.runtime.threads import BARRIER, map_in_order, resolve_thread_count
lazy from fastnb.inputs.mailboxes.mbox_ranges import DeferredMbox, MboxRange

type WorkItem = Chunk | DeferredMbox


def read_chunks(work_items: Iterable[WorkItem]) -> Iterator[Chunk]:
    """Yield every chunk of `work_items`, read on the calling thread."""
    for item in work_items:
        yield from [item] if isinstance(item, Chunk) else item.iter_chunks()
        del item


def _iter_tasks(work_items: Iterable[WorkItem]) -> Iterator[Chunk | MboxRange | None]:
    for item in work_items:
        if isinstance(item, Chunk):
            yield item
        else:
            yield from item.iter_ranges()
            yield BARRIER  # requesting the next item closes the file
        del item


def _estimate_task_bytes(task: Chunk | MboxRange) -> int:
    """Return the size of `task`. A queued range is unread, so its size is nominal.

    The nominal size limits the number of queued ranges.
    """
    return len(task.text) if isinstance(task, Chunk) else CHUNK_BYTES


def map_chunks[R](
    function: Callable[[Chunk], R], work_items: Iterable[WorkItem], threads: int | None
) -> Iterator[R]:
    """Yield `function(chunk)` for each chunk of `work_items`, in order."""
    thread_count = resolve_thread_count(threads)
    if thread_count == 1:
        yield from map(function, read_chunks(work_items))
        return

    def run_task(task: Chunk | MboxRange) -> list[R]:
        if isinstance(task, Chunk):
            return [function(task)]
        return list(map(function, task.take_chunks()))

    task_results = map_in_order(
        run_task, _iter_tasks(work_items), _estimate_task_bytes, thread_count
    )
    with contextlib.closing(task_results):
        for results in task_results:
            yield from results
            del results
