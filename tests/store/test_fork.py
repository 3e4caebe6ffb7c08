"""No SQLite connection is open when a process forks, so no child can use or close one."""

import contextlib
import multiprocessing
import os
import sqlite3
import sys
import threading

import pytest

from fastnb import Classifier, models
from fastnb.store import fork_safety
from tests.support import HAM, SPAM
from tools.sample_mail import generate_message

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]


def count_descriptors(directory):
    count = 0
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # the listing's own descriptor
            count += os.readlink(f"/proc/self/fd/{name}").startswith(str(directory))
    return count


def run_in_child(function):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(function()))
    child.start()
    child.join()
    return child.exitcode


def test_fork_closes_the_idle_connection_and_both_processes_can_learn(model_path, tmp_path):
    classifier = Classifier.open(model_path)
    classifier.learn(SPAM, "spam")
    assert count_descriptors(tmp_path) == 1
    assert run_in_child(lambda: count_descriptors(tmp_path)) == 0
    assert classifier.learn(HAM, "ham").new == 1
    assert run_in_child(lambda: classifier.learn(generate_message("ham", 9002), "ham").new) == 1
    assert classifier.info()[1:3] == (62, 61)
    models.check(model_path)


def test_child_inherits_no_connection_from_busy_threads(trained_classifier, model_path, tmp_path):
    stop_event = threading.Event()

    def call_until_stopped(function):
        while not stop_event.is_set():
            function()

    functions = [
        lambda: Classifier.open(model_path).learn("cheap pills", "spam"),
        lambda: Classifier.open(model_path).score(SPAM),
        lambda: trained_classifier.save(tmp_path / "copy", overwrite=True),
    ]
    threads = [
        threading.Thread(target=call_until_stopped, args=[function]) for function in functions
    ]
    for thread in threads:
        thread.start()
    try:
        counts = [run_in_child(lambda: count_descriptors(tmp_path)) for _ in range(40)]
        assert all(thread.is_alive() for thread in threads)
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()
    assert counts == [0] * 40


def test_connection_of_another_process_is_neither_used_nor_closed(model_path, monkeypatch):
    """Simulate a fork from C, which runs none of Python's fork hooks."""
    monkeypatch.setattr(fork_safety, "_connections", {})
    classifier, statements = Classifier.open(model_path), []
    classifier.learn(SPAM, "spam")
    (inherited_connection,) = fork_safety._connections
    inherited_connection.set_trace_callback(statements.append)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    classifier.learn(HAM, "ham")
    (new_connection,) = fork_safety._connections.keys() - {inherited_connection}
    classifier.close()
    assert statements == []
    assert inherited_connection.execute("SELECT count(*) FROM ledger").fetchall() == [(122,)]
    inherited_connection.close()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        new_connection.execute("SELECT 1")
