"""Concurrent use of one model file: locks, backups, restores and a crashed writer."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import threading

import pytest

from fastnb import BusyModelError, Classifier, models
from fastnb.store.sqlite import tables
from tests.support import (
    FASTNB,
    HAM,
    SPAM,
    assert_fails,
    build_mixed_mail,
    find_program,
    run_command,
)
from tools.sample_mail import generate_message, generate_messages


@contextlib.contextmanager
def hold_lock(path, *statements):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement).fetchall()
        yield


@pytest.mark.parametrize(
    "lock_statements", [["BEGIN IMMEDIATE"], ["BEGIN EXCLUSIVE"], ["BEGIN", "SELECT * FROM header"]]
)
def test_change_times_out_on_held_lock(model_path, lock_statements):
    classifier = Classifier.open(model_path, timeout=0.3)
    with hold_lock(model_path, *lock_statements):
        with pytest.raises(BusyModelError, match="locked"):
            classifier.learn(SPAM, "spam")
        assert "locked" in assert_fails(
            "train", "--model", model_path, "--timeout", "0.1", "--spam", "-", input=SPAM
        )
    assert classifier.learn(SPAM, "spam").new == 1


def test_slow_check_and_waiting_writer_do_not_block_readers(model_path, monkeypatch):
    started_event = threading.Event()
    resume_event = threading.Event()
    iter_ledger_entries = tables.iter_ledger_entries

    def read_ledger_after_resume(*arguments):
        started_event.set()
        resume_event.wait()
        return iter_ledger_entries(*arguments)

    monkeypatch.setattr(tables, "iter_ledger_entries", read_ledger_after_resume)
    checker = threading.Thread(target=models.check, args=[model_path])
    writer = threading.Thread(target=Classifier.open(model_path).learn, args=[SPAM, "spam"])
    checker.start()
    started_event.wait()
    writer.start()
    try:
        for _ in range(3):
            assert (
                run_command("filter", "--model", model_path, input=SPAM).stdout[:19]
                == b"X-SPAM-Status: SPAM"
            )
        assert writer.is_alive()
    finally:
        resume_event.set()
        checker.join()
        writer.join()
    assert Classifier.open(model_path).info().spam_messages == 61


@pytest.mark.parametrize("later_change_count", [0, 1, 2, 5])
def test_reader_detects_restored_backup(model_path, tmp_path, later_change_count):
    backup_path = shutil.copy(model_path, tmp_path / "backup")
    reader = Classifier.open(model_path)
    writer = Classifier.open(model_path)
    writer.learn(SPAM, "ham")
    reader.score_many([SPAM])
    shutil.copyfile(backup_path, model_path)
    for new_mail in generate_messages("ham", later_change_count, start_index=700):
        writer.learn(new_mail, "spam")
    expected = Classifier.open(model_path).score_many([HAM, SPAM]).tolist()
    assert reader.score_many([HAM, SPAM]).tolist() == expected


def test_backup_during_writes_is_consistent_and_restorable(model_path, tmp_path):
    stop_event, backup_path = threading.Event(), tmp_path / "copy"

    def learn_until_stopped():
        classifier, index = Classifier.open(model_path), 100
        while not stop_event.is_set():
            classifier.learn_many(*build_mixed_mail(1, index := index + 1))

    (writer := threading.Thread(target=learn_until_stopped)).start()
    try:
        message_counts = set()
        while len(message_counts) < 30:
            models.backup(model_path, backup_path, overwrite=True)
            models.check(backup_path)
            message_counts.add(Classifier.open(backup_path).info()[1:3])
    finally:
        stop_event.set()
        writer.join()
    assert all(ham == spam for ham, spam in message_counts)
    assert "exists" in assert_fails("backup", model_path, "--model", backup_path)
    reader = Classifier.open(model_path)
    reader.learn(generate_message("spam", 5), "ham")
    reader.score_many([SPAM])
    run_command("backup", model_path, "--model", backup_path, "--overwrite")
    assert reader.score(SPAM) == Classifier.open(backup_path).score(SPAM)


CRASH_DURING_WRITE_SCRIPT = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in ("PRAGMA cache_size = 1", "BEGIN", "UPDATE shards SET entries = zeroblob(9000)"):
    connection.execute(statement)
os._exit(0)
"""


@pytest.mark.parametrize("file_mode", [0o444, 0o644])
def test_reader_without_write_permission_reads_after_writer_crash(model_path, tmp_path, file_mode):
    (directory := tmp_path / "site").mkdir()
    path = shutil.copy(model_path, directory / "m")
    expected = run_command("filter", "--model", path, input=SPAM).stdout
    subprocess.run([sys.executable, "-c", CRASH_DURING_WRITE_SCRIPT, path], check=True)
    assert path.read_bytes() != model_path.read_bytes()
    for name in ("m", "m-journal"):
        (directory / name).chmod(file_mode)
    directory.chmod(0o555)
    # File modes do not restrict root, so map it to another user id.
    user_prefix = [find_program("unshare"), "--map-user=1000", "--map-group=1000"] * (
        os.geteuid() == 0
    )
    process = subprocess.run(
        [*user_prefix, *FASTNB, "filter", "--model", path], input=SPAM, capture_output=True
    )
    directory.chmod(0o755)
    assert (process.stdout, process.stderr) == (expected, b"")
    assert (directory / "m-journal").exists()
