"""Time fastnb and its peers in alternation, since only ratios within one run are comparable."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

FASTNB = str(Path(sys.executable).with_name("fastnb"))
Job = Callable[[], object]


class MeasuredSeconds(float):
    """A duration measured in another process. A job returns it to override the caller's timing."""


def measure_seconds(job: Job) -> float:
    start = time.perf_counter()
    if isinstance(result := job(), MeasuredSeconds):
        return result
    del result  # freeing it is part of the job
    return time.perf_counter() - start


def measure_median_seconds(job: Job, rounds: int = 5, timeout_seconds: float = 2) -> float:
    """Return the median duration of `job`. No round starts after `timeout_seconds` in total."""
    durations: list[float] = []
    while len(durations) < rounds and sum(durations) < timeout_seconds:
        durations.append(measure_seconds(job))
    return statistics.median(durations)


def measure_interleaved(*jobs: Job, rounds: int = 9, timeout_seconds: float = 20) -> list[float]:
    """Return each job's median duration. Unlike `JobTimer`, a benchmark may call it repeatedly."""
    durations: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        _run_round(jobs, durations, timeout_seconds)
    return list(map(statistics.median, durations))


def _run_round(jobs: Sequence[Job], durations: list[list[float]], timeout_seconds: float) -> None:
    for job, job_durations in zip(jobs, durations, strict=True):
        if sum(job_durations) < timeout_seconds:
            job_durations.append(measure_seconds(job))


def make_process_job(
    *command: object,
    stdin: Path | None = None,
    stdout: Path | None = None,
    expected_statuses: tuple[int, ...] = (0,),
) -> Job:
    """Return a job that runs `command` as a subprocess."""

    def run_process() -> None:
        with (
            open(stdin or "/dev/null", "rb") as input_file,
            open(stdout or "/dev/null", "wb") as output_file,
        ):
            status = subprocess.call(list(map(str, command)), stdin=input_file, stdout=output_file)
        assert status in expected_statuses, command

    return run_process


def measure_peak_megabytes(*command: object) -> float:
    """Return the peak RSS of `command`, via a small parent: a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=-3, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *map(str, command)])) / 1024


class JobTimer:
    def __init__(self, benchmark: Any, is_quick: bool) -> None:
        self._benchmark, self._is_quick = benchmark, is_quick

    def __call__(
        self, main_job: Job, *other_jobs: Job, rounds: int = 9, timeout_seconds: float = 20
    ) -> list[float]:
        """Run the jobs round-robin, and return each one's median duration.

        A job in `other_jobs` is skipped once its total duration reaches `timeout_seconds`.
        """
        durations: list[list[float]] = [[] for _ in other_jobs]

        self._benchmark.pedantic(
            main_job,
            setup=lambda: _run_round(other_jobs, durations, timeout_seconds),
            rounds=max(rounds // 4, 1) if self._is_quick else rounds,
        )
        return [self._benchmark.stats.stats.median, *map(statistics.median, durations)]
