"""The server under site-wide load: many user models, and misbehaving clients."""

import contextlib
import functools
import itertools
import random
import shutil
import subprocess
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.timing import FASTNB, measure_seconds
from bench.workloads import get_corpus
from fastnb import Classifier
from fastnb.delivery.dispatcher import MAX_CONNECTIONS
from fastnb.delivery.request import MAX_MAIL_BYTES, SMALL_MAIL_BYTES
from tests.support import SPAM
from tools.sample_mail import iter_random_texts
from tools.spamd_client import (
    build_request,
    build_tell_request,
    open_connection,
    read_rss_megabytes,
    send_request,
)

CORRECTIONS_PER_USER = 36
MEMORY_BUDGET_MEGABYTES = 700  # documented in docs/server.md


@contextlib.contextmanager
def run_server(log_path, *options):
    command = [FASTNB, "serve", "--port", "0", *options]
    with log_path.open("w") as log_file, subprocess.Popen(command, stderr=log_file) as server:
        try:
            while server.poll() is None and "listening" not in log_path.read_text():
                time.sleep(0.05)
            server.port = int(log_path.read_text().rpartition(":")[2])
            yield server
        finally:
            server.terminate()


def create_user_models(directory, base_path, user_count):
    """Create user models with flipped labels on sampled mail. Those after the 50th are copies."""
    base_model, rng = Classifier.open(base_path, readonly=True), random.Random(0)
    examples = list(zip(*get_corpus("spamassassin"), strict=True))
    directory.mkdir()
    for index in range(user_count):
        path = directory / f"user{index}.fastnb"
        if index >= 50:
            shutil.copy(directory / f"user{index % 50}.fastnb", path)
            continue
        with Classifier.open(path, base=base_model, create=True) as user_model:
            for mail, label in rng.sample(examples, CORRECTIONS_PER_USER):
                user_model.learn(mail, "ham" if label == "spam" else "spam")


def test_server_with_many_users_meets_speed_and_memory_targets(
    workloads, timer, metrics, is_quick, tmp_path
):
    user_count, mails = 100 if is_quick else 1000, get_corpus("spamassassin").messages
    create_user_models(tmp_path / "users", workloads.model, user_count)
    # Round-robin over the users: the worst case for a cache that cannot hold all their models.
    requests = [
        build_request("CHECK", mail, f"User: user{index % user_count}")
        for index, mail in enumerate(mails[: 2 * user_count])
    ]

    def check_all_mails(server):
        replies = [send_request(server.port, data) for data in requests]
        assert all(b"0 EX_OK" in reply for reply in replies)
        return replies

    with (
        run_server(tmp_path / "one.log", "--model", workloads.model) as single_model_server,
        run_server(
            tmp_path / "log", "--model", workloads.model, "--users", tmp_path / "users"
        ) as multi_user_server,
    ):
        cold_time = measure_seconds(lambda: check_all_mails(multi_user_server))
        assert check_all_mails(multi_user_server) != check_all_mails(single_model_server)
        multi_user_time, single_model_time = timer(
            lambda: check_all_mails(multi_user_server),
            lambda: check_all_mails(single_model_server),
            rounds=5,
        )
        peak_rss = read_rss_megabytes(multi_user_server.pid, peak=True)
    assert "site's model in place" not in (tmp_path / "log").read_text()
    name, rate = (
        f"server, {user_count:,} users",
        f"{len(requests) / multi_user_time:.0f} requests/s",
    )
    metrics.record_high(
        f"{name}: speed against one model", single_model_time / multi_user_time, 0.5, rate
    )
    metrics.record_high(f"{name}: the same, just after starting", single_model_time / cold_time)
    metrics.record_low(f"{name}: peak MB", peak_rss, 300)


def build_misbehaving_clients(port, stop_event):
    """Return (job, number of clients that repeat it) pairs."""
    words = " ".join(iter_random_texts(3000, 1000)).encode()
    dense_mail = SPAM + b"a b c d e f g h i j k l m n o p " * (MAX_MAIL_BYTES // 32 - 100)
    html_mail = b"Content-Type: text/html; charset=koi8-r\n\n" + b"<p>\xc1\xc2 &amp; x" * 2_000_000
    large_request = build_request("PROCESS", dense_mail)
    boundary_request = build_request("PROCESS", dense_mail[:SMALL_MAIL_BYTES])

    def make_send_job(data):
        return functools.partial(send_request, port, data)

    def make_compressed_job(mail):
        return make_send_job(build_request("PROCESS", zlib.compress(mail), "Compress: zlib"))

    def send_and_disconnect(data):
        with open_connection(port) as connection:
            connection.sendall(data)

    def send_and_stall(data, trickle_bytes=b""):
        with open_connection(port) as connection:
            connection.sendall(data)
            for _ in range(20):
                if not stop_event.wait(0.25):
                    connection.sendall(trickle_bytes)

    return [
        (make_send_job(b"CHECK SPAMC/1.5\r\n\r\n" + dense_mail + dense_mail), 2),
        (make_send_job(build_request("CHECK", dense_mail + dense_mail)), 1),
        (make_compressed_job(dense_mail), 50),
        (make_compressed_job(dense_mail + dense_mail), 50),
        (make_send_job(large_request), 2),
        (make_send_job(build_request("REPORT", SPAM + words)), 2),
        (make_send_job(build_request("REPORT", html_mail)), 2),
        (make_send_job(build_request("REPORT", dense_mail[:SMALL_MAIL_BYTES])), 1),
        (make_send_job(build_tell_request(SPAM + words, "spam")), 1),
        (make_send_job(build_tell_request(SPAM + words, "ham")), 1),
        (functools.partial(send_and_disconnect, large_request[: 1 << 20]), 2),
        (functools.partial(send_and_stall, large_request), 2),
        (functools.partial(send_and_stall, large_request[:-100], b"a"), 2),
        (functools.partial(send_and_stall, boundary_request[:-100], b"a"), MAX_CONNECTIONS),
    ]


def test_server_under_mixed_load_stays_within_memory_budget(workloads, metrics, is_quick, tmp_path):
    model, stop_event = shutil.copy(workloads.model, tmp_path), threading.Event()
    small_requests = itertools.cycle(
        build_request("CHECK", mail) for mail in get_corpus("spamassassin").messages[:99]
    )

    def repeat_job(job):
        while not stop_event.is_set():
            with contextlib.suppress(OSError):  # the server may close the connection
                job()

    def check_small_mail():
        assert b"0 EX_OK" in send_request(server.port, next(small_requests))

    # Alone, a client type can use the full budget. Together, they contend for connections.
    with run_server(tmp_path / "log", "--model", model, "--allow-learn") as server:
        idle_rss, latencies = read_rss_megabytes(server.pid), []
        client_types = build_misbehaving_clients(server.port, stop_event)
        for client_mix, duration in [
            *(([client_type], 1) for client_type in client_types),
            (client_types, 5 if is_quick else 30),
        ]:
            jobs = [job for job, client_count in client_mix for _ in range(client_count)]
            deadline = time.monotonic() + duration
            with ThreadPoolExecutor(len(jobs)) as pool:
                stop_event.clear()
                futures = [pool.submit(repeat_job, job) for job in jobs]
                try:
                    while time.monotonic() < deadline:
                        latencies.append(measure_seconds(check_small_mail))
                        time.sleep(0.01)
                finally:
                    stop_event.set()
            assert [future.result() for future in futures] == [None] * len(jobs)
        peak_rss, final_rss = (
            read_rss_megabytes(server.pid, peak=True),
            read_rss_megabytes(server.pid),
        )
    assert "internal error" not in (tmp_path / "log").read_text()
    name = "server, mixed load"
    metrics.record_low(
        f"{name}: peak MB above idle",
        peak_rss - idle_rss,
        MEMORY_BUDGET_MEGABYTES,
        f"idle {idle_rss:.0f} MB",
    )
    metrics.record_low(f"{name}: MB above idle afterwards", final_rss - idle_rss)
    metrics.record_low(f"{name}: median wait of a small request, ms", 1000 * np.median(latencies))
    # By design, a full backlog takes two seconds to clear. Client timeouts are 15 s or more.
    metrics.record_low(
        f"{name}: longest wait, ms", 1000 * max(latencies), None if is_quick else 5000
    )
