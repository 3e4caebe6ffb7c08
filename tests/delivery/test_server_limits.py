"""Slow, idle or large requests neither exceed the server's memory limit nor block other clients."""

import asyncio
import contextlib
import os
import select
import socket
import sqlite3
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastnb.delivery import connections as connections_module
from fastnb.delivery.dispatcher import MAX_CONNECTIONS, Dispatcher
from fastnb.delivery.model_registry import ModelRegistry
from fastnb.delivery.request import MAX_MAIL_BYTES, SMALL_MAIL_BYTES
from tests.support import SPAM
from tools.spamd_client import (
    build_request,
    build_tell_request,
    open_connection,
    read_rss_megabytes,
    receive_reply,
    send_request,
)

MB = 1 << 20


def build_padded_spam(byte_count):
    return SPAM + b" " * (byte_count - len(SPAM))


def is_classified_as_spam(port, mail=SPAM):
    return b"Spam: True" in send_request(port, build_request("CHECK", mail))


@pytest.fixture
def open_stalled_connection():
    """Return a function that connects, sends `data` and leaves the connection open."""
    with contextlib.ExitStack() as connections:

        def connect_and_send(port, data):
            connection = connections.enter_context(open_connection(port))
            connection.sendall(data)
            return connection

        yield connect_and_send


def test_server_returns_large_mail_intact_for_each_framing(start_server):
    port = start_server().port
    for byte_count in (SMALL_MAIL_BYTES, SMALL_MAIL_BYTES + 1, MAX_MAIL_BYTES):
        mail = build_padded_spam(byte_count)
        for data in (
            build_request("PROCESS", mail),
            build_request("PROCESS", zlib.compress(mail, 1) + b"\r\n", "Compress: zlib"),
            b"PROCESS SPAMC/1.5\r\n\r\n" + mail,
        ):
            headers, _, body = send_request(port, data).partition(b"\r\n\r\n")
            assert body.endswith(mail) and b"Content-length: %d\r" % len(body) in headers
    assert b"65 message larger" in send_request(port, b"CHECK SPAMC/1.5\r\n\r\n" + mail + b" ")


def test_rejected_and_truncated_requests_do_not_leak_memory(start_server, model_path):
    server, mail = start_server(), build_padded_spam(MB)
    assert is_classified_as_spam(server.port, mail)
    baseline_megabytes = read_rss_megabytes(server.pid)
    model_path.unlink()
    for _ in range(100):
        assert b"76 message shorter" in send_request(server.port, build_request("CHECK", mail)[:-1])
        assert b"77 learning is off" in send_request(server.port, build_tell_request(mail, "ham"))
        assert b"75 the model" in send_request(server.port, build_request("CHECK", mail))
    assert read_rss_megabytes(server.pid) < baseline_megabytes + 10


def test_compressed_requests_share_memory_limit_and_all_complete(start_server):
    server = start_server()
    baseline_megabytes = read_rss_megabytes(server.pid)
    data = build_request("CHECK", zlib.compress(build_padded_spam(60 * MB)), "Compress: zlib")
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(send_request, [server.port] * 12, [data] * 12))
    assert all(b"Spam: " in reply for reply in replies)
    assert read_rss_megabytes(server.pid, peak=True) < baseline_megabytes + 200


def test_many_short_header_lines_use_bounded_memory(start_server):
    server, mail = start_server(), b"a:\n" * 2_000_000
    baseline_megabytes = read_rss_megabytes(server.pid)
    assert send_request(server.port, build_request("HEADERS", mail)).endswith(mail)
    assert read_rss_megabytes(server.pid, peak=True) < baseline_megabytes + 50


def test_idle_connections_are_evicted_and_use_no_threads(start_server, open_stalled_connection):
    server = start_server("--port", 0, "--allow-learn")
    thread_ids = os.listdir(f"/proc/{server.pid}/task")
    idle_connections = [
        open_stalled_connection(server.port, b"CHECK SPAMC/1.5\r\n")
        for _ in range(MAX_CONNECTIONS + 50)
    ]
    assert is_classified_as_spam(server.port)
    assert b"DidSet" in send_request(server.port, build_tell_request(SPAM, "spam"))
    assert receive_reply(idle_connections[0]).startswith(b"SPAMD/1.0 75 too busy")
    assert not select.select(idle_connections[-1:], [], [], 0)[0]  # the newest is not evicted
    assert os.listdir(f"/proc/{server.pid}/task") == thread_ids
    for connection in idle_connections:
        connection.close()


@pytest.mark.parametrize("unsent_byte_count", [1, 0], ids=["slow_sender", "slow_receiver"])
def test_slow_clients_are_evicted_to_free_memory(
    start_server, open_stalled_connection, unsent_byte_count
):
    server, data = start_server(), build_request("PROCESS", build_padded_spam(MAX_MAIL_BYTES))
    slow_connections = [
        open_stalled_connection(server.port, data[: len(data) - unsent_byte_count])
        for _ in range(2)
    ]
    assert is_classified_as_spam(server.port)
    assert is_classified_as_spam(server.port, build_padded_spam(MB))
    assert server.log_path.read_text().count("too busy") == 1
    for connection in slow_connections:
        connection.close()


def test_corrections_blocked_on_model_lock_do_not_block_scoring(
    start_server, model_path, open_stalled_connection
):
    port = start_server("--port", 0, "--allow-learn").port
    with contextlib.closing(sqlite3.connect(model_path)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        blocked_connections = [
            open_stalled_connection(port, build_tell_request(SPAM, "spam"))
            for _ in range(MAX_CONNECTIONS + 10)
        ]
        assert is_classified_as_spam(port)
    assert b"DidSet" in receive_reply(blocked_connections[0])


@pytest.mark.parametrize("timeout_name", ["IDLE_TIMEOUT_SECONDS", "REQUEST_TIMEOUT_SECONDS"])
def test_silent_client_times_out(model_path, monkeypatch, timeout_name):
    async def serve_connection(connection):
        connection.setblocking(False)
        dispatcher = Dispatcher(ModelRegistry(model_path, None, {}, allow_learn=False))
        await dispatcher.admit_client(connections_module.Client(connection))
        await asyncio.wait_for(dispatcher.drain_requests(), 10)

    monkeypatch.setattr(connections_module, timeout_name, 0.05)
    client_socket, server_socket = socket.socketpair()
    asyncio.run(serve_connection(server_socket))
    assert receive_reply(client_socket).startswith(b"SPAMD/1.0 75 timed out")
