"""The server's counters, and an HTTP endpoint that serves them in Prometheus's text format."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from fastnb.delivery.errors import EXIT_CODES_BY_CAUSE
from fastnb.kernels.abi.constants import LABELS, VERDICTS

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_IDLE_TIMEOUT_SECONDS = 2  # one client is served at a time
_RETRY_SECONDS = 0.1  # after `accept` fails for lack of resources


class Counter:
    """A counter with one label. Its `values` are fixed, so a request cannot inject text."""

    def __init__(self, name: str, help_text: str, label: str, values: tuple[str, ...]) -> None:
        self._name, self._help, self._label = f"fastnb_{name}_total", help_text, label
        self._counts, self._lock = dict.fromkeys(values, 0), threading.Lock()

    def increment(self, value: str) -> None:
        """Add 1 to the count for `value`. Thread-safe."""
        with self._lock:
            self._counts[value] += 1

    def iter_lines(self) -> Iterator[str]:
        """Yield the counter in Prometheus's text format."""
        yield f"# HELP {self._name} {self._help}\n# TYPE {self._name} counter\n"
        for value, count in self._counts.items():
            yield f'{self._name}{{{self._label}="{value}"}} {count}\n'


verdict_counter = Counter("verdicts", "Mails scored.", "verdict", VERDICTS)
correction_counter = Counter(
    "corrections", "TELL requests processed.", "outcome", (*LABELS, "forgotten", "unchanged")
)
error_counter = Counter(
    "errors",
    "Rejected or aborted requests, and other errors.",
    "cause",
    (*EXIT_CODES_BY_CAUSE, "user_model"),
)


class _MetricsHandler(BaseHTTPRequestHandler):
    timeout = _IDLE_TIMEOUT_SECONDS

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        counters = (verdict_counter, correction_counter, error_counter)
        body = "".join(line for counter in counters for line in counter.iter_lines()).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log: the server's log is for mail requests."""


def start_metrics_server(listener: socket.socket) -> None:
    """Serve /metrics until the process exits, on a separate thread so that it delays no mail."""

    def serve_requests() -> None:
        while listener.fileno() >= 0:
            try:
                connection, address = listener.accept()
            except OSError:
                time.sleep(_RETRY_SECONDS)
                continue
            with connection, contextlib.suppress(OSError):
                _MetricsHandler(connection, address, None)  # type: ignore[arg-type]

    threading.Thread(target=serve_requests, daemon=True).start()
