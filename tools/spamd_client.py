"""A minimal loopback spamd client and a process memory reader, for tests and benchmarks."""

import socket
from pathlib import Path


def build_request(method: str, mail: bytes, *headers: str) -> bytes:
    lines = [f"{method} SPAMC/1.5", f"Content-length: {len(mail)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + mail


def open_connection(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def receive_reply(connection: socket.socket) -> bytes:
    with connection:
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def send_request(port: int, data: bytes) -> bytes:
    connection = open_connection(port)
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
    return receive_reply(connection)


def build_tell_request(mail: bytes, label: str, *headers: str) -> bytes:
    return build_request("TELL", mail, f"Message-class: {label}", "Set: local", *headers)


def read_rss_megabytes(pid: int, *, peak: bool = False) -> float:
    """Return the current resident set size of process `pid`, or its maximum if `peak`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024
