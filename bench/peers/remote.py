"""Run a peer in the peers' interpreter. It is timed there, so pipe overhead is excluded."""

import os
import pickle
import subprocess
import weakref
from collections.abc import Callable
from typing import Any

from bench.timing import Job, MeasuredSeconds
from tests.support import ROOT, skip_or_fail

INSTALL_COMMAND = "python3 tools/run.py peers"
_WORKER_SCRIPT = "from bench.peers.isolated.worker import serve_requests; serve_requests()"


class RemotePeer:
    """An instance of a class from bench/peers/isolated, in a process that ends with this object."""

    def __init__(self, peer_class: type, *arguments: object) -> None:
        python = os.environ.get("FASTNB_PEER_PYTHON") or ROOT / ".venv-peers/bin/python"
        if not os.path.exists(python):
            skip_or_fail(f"Vowpal Wabbit and fastText: run {INSTALL_COMMAND}")
        self._process = subprocess.Popen(
            [python, "-E", "-c", _WORKER_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
        )
        weakref.finalize(self, self._process.communicate)
        self._send_request(peer_class, arguments)
        self.call(id)  # wait for the constructor, which must not run while fastnb is timed

    def _send_request(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()

    def _call_timed(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        self._send_request(function, arguments)
        return pickle.load(self._process.stdout)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Return the result of `function(peer, *arguments)`."""
        return self._call_timed(function, arguments)[1]

    def make_job(
        self, function: Callable[..., Any], *arguments: object, result_count: int | None = None
    ) -> Job:
        """Return `call` as a job that checks the result's length against `result_count`, if set."""

        def run_job() -> MeasuredSeconds:
            seconds, result = self._call_timed(function, arguments)
            assert result_count is None or len(result) == result_count
            return MeasuredSeconds(seconds)

        return run_job
