"""Run a fastnb command, and print its total and its parallel CPU seconds.

    python -m bench.serial_time score inbox.mbox --threads 2

Only a worker's time inside a kernel or a read, without the GIL, counts as parallel. Start-up,
loading the model, the coordinating thread, writing rows, all Python code and this instrumentation
count as serial.
"""

import os
import sys
import threading
import time

from fastnb import cli
from fastnb.model import workspace
from fastnb.runtime import image, threads


class _ThreadState(threading.local):
    is_in_job = False


_thread_state = _ThreadState()
_parallel_seconds: list[float] = []


def _wrap_with_timer(function, sign=1):
    def run_timed(*arguments):
        start = time.thread_time()
        result = function(*arguments)
        if _thread_state.is_in_job:
            _parallel_seconds.append(sign * (time.thread_time() - start))
        return result

    return run_timed


def _install_timers():
    find_kernel, run_job = image.Kernels.__getattr__, threads._Job.run

    def find_timed_kernel(kernels, name):
        setattr(kernels, name, _wrap_with_timer(find_kernel(kernels, name)))
        return getattr(kernels, name)

    def run_marked_job(job, work_item):
        _thread_state.is_in_job = True
        run_job(job, work_item)
        _thread_state.is_in_job = False

    image.Kernels.__getattr__, threads._Job.run = find_timed_kernel, run_marked_job
    os.preadv = _wrap_with_timer(os.preadv)
    # A kernel calls back into Python for a rare charset.
    workspace._decode_for_kernel = _wrap_with_timer(workspace._decode_for_kernel, -1)


if __name__ == "__main__":
    _install_timers()
    status = cli.main(sys.argv[1:])
    print(time.process_time(), sum(_parallel_seconds), file=sys.stderr)
    sys.exit(status)
