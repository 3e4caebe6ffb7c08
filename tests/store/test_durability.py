"""Durability under SIGKILL, full and read-only file systems, and concurrent processes."""

import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest

from fastnb import Classifier, ModelError, models
from fastnb.store.sqlite import commit
from tests.support import (
    FASTNB,
    HAM,
    SPAM,
    assert_fails,
    build_mixed_mail,
    run_command,
    skip_or_fail,
)
from tools.sample_mail import generate_message, generate_messages, write_mbox

FORK_CONTEXT = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def learn_until_killed(path, first_index, acknowledgement_fd):
    commit._MAX_JOURNAL_LIMIT_BYTES = 6000  # so that some kills occur during compaction
    classifier = Classifier.open(path, create=True)
    for i in range(first_index, first_index + 1000, 2):
        classifier.learn_many(*build_mixed_mail(1, i))
        os.write(acknowledgement_fd, b"%d\n" % i)


@pytest.mark.long
def test_sigkill_loses_no_acknowledged_message(tmp_path):
    rng, path, committed_indices, mid_commit_count = random.Random(0), tmp_path / "m", [], 0
    for attempt in range(200):
        read_fd, write_fd = os.pipe()
        child = FORK_CONTEXT.Process(
            target=learn_until_killed, args=(path, 1000 * attempt, write_fd)
        )
        child.start()
        os.close(write_fd)
        with open(read_fd, "rb") as pipe:
            lines = [pipe.readline()] if attempt % 2 else []
            time.sleep(rng.uniform(0, 0.02))
            child.kill()
            child.join()
            committed_indices += map(int, lines + pipe.readlines())
        assert child.exitcode == -signal.SIGKILL
        mid_commit_count += os.path.exists(f"{path}-journal")
        if path.exists():
            models.check(path)
            info = Classifier.open(path).info()
            assert info.ham_messages == info.spam_messages >= len(committed_indices)
    mails = [generate_message("spam", i) for i in committed_indices]
    assert Classifier.open(path).learn_many(mails, "spam") == (0, 0, len(mails))
    assert len(mails) >= 100 and mid_commit_count >= 5


def test_file_size_limit_leaves_model_intact(model_path, tmp_path):
    archive = write_mbox(tmp_path / "spam", generate_messages("spam", 3000, 100))
    original_bytes = model_path.read_bytes()

    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(original_bytes) + 5000,) * 2)

    assert "disk" in assert_fails(
        "train", "--model", model_path, "--spam", archive, preexec_fn=set_limit
    )
    models.check(model_path)
    assert model_path.read_bytes() == original_bytes
    assert b"3000 new" in run_command("train", "--model", model_path, "--spam", archive).stdout


def run_on_small_tmpfs(directory, script, *arguments):
    """Run the shell `script` in `directory`, with a private 400 KB tmpfs mounted there."""
    directory.mkdir()
    mount = f"mount -t tmpfs -o size=400k tmpfs {directory} && cd {directory}"
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if sys.platform != "linux" or subprocess.call([*unshare, mount], stderr=subprocess.DEVNULL):
        skip_or_fail("permission to mount a file system in a private namespace")
    command = [*unshare, f'{mount} && fastnb="{" ".join(FASTNB)}" && {script}', "sh", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_full_disk_fails_training_and_leaves_model_intact(model_path, tmp_path):
    archive = write_mbox(tmp_path / "spam", generate_messages("spam", 500, 100))
    script = """cp "$1" m; cat /dev/zero > filler 2> /dev/null
        $fastnb train --model m --spam "$2"; $fastnb train --model new --spam "$2"
        rm filler; $fastnb check --model m; $fastnb train --model m --spam "$2"; ls"""
    process = run_on_small_tmpfs(tmp_path / "disk", script, model_path, archive)
    assert ["full" in line for line in process.stderr.splitlines()] == [True, True]
    check_line, train_line, listing = process.stdout.splitlines()
    assert (check_line, train_line[:15], listing) == ("m is whole.", "Learned 500 new", "m")


def test_read_only_disk_allows_scoring_and_rejects_training(model_path, tmp_path):
    (tmp_path / "mail").write_bytes(SPAM)
    script = """cp "$1" m; mount -o remount,ro,bind .
        $fastnb score --model m "$2"; $fastnb train --model m --ham "$2" """
    process = run_on_small_tmpfs(tmp_path / "disk", script, model_path, tmp_path / "mail")
    assert "\tspam\t" in process.stdout
    assert "may not be written" in process.stderr


def learn_spam_messages(classifier, first_index):
    for i in range(first_index, first_index + 30):
        classifier.learn(generate_message("spam", i) + b"common", "spam")


def poll_spam_count(classifier, done_event):
    previous_count = 0
    while previous_count < 240:
        is_finished, count = done_event.is_set(), classifier.counts("common").spam
        assert previous_count <= count == int(count)
        assert count == 240 or not is_finished
        previous_count = count
        time.sleep(0.005)


def test_concurrent_writers_and_readers_see_exact_totals(tmp_path, monkeypatch):
    monkeypatch.setattr(commit, "_MAX_JOURNAL_LIMIT_BYTES", 100_000)
    classifier = Classifier.open(tmp_path / "m", create=True, rule="counts", half_life=None)
    done_event = FORK_CONTEXT.Event()
    classifier.score_many([SPAM])
    writers = [
        FORK_CONTEXT.Process(target=learn_spam_messages, args=(classifier, 100 * i))
        for i in range(6)
    ]
    readers = [
        FORK_CONTEXT.Process(target=poll_spam_count, args=(classifier, done_event))
        for _ in range(8)
    ]
    writers[:0] = [
        threading.Thread(target=learn_spam_messages, args=(classifier, 100 * i)) for i in (6, 7)
    ]
    for worker in writers + readers:
        worker.start()
    for writer in writers:
        writer.join()
    done_event.set()
    for reader in readers:
        reader.join()
    assert [process.exitcode for process in writers[2:] + readers] == [0] * 14
    assert (classifier.counts("common"), classifier.info().spam_messages) == ((0, 240), 240)
    models.check(tmp_path / "m")


def test_concurrent_processes_create_one_model(tmp_path):
    mboxes = [
        write_mbox(tmp_path / f"box{i}", generate_messages("ham", 5, 5 * i)) for i in range(6)
    ]
    trainers = [
        FORK_CONTEXT.Process(target=models.train, args=(tmp_path / "m", mbox)) for mbox in mboxes
    ]
    for trainer in trainers:
        trainer.start()
    for trainer in trainers:
        trainer.join()
    assert Classifier.open(tmp_path / "m").info().ham_messages == 30


def test_training_does_not_block_scoring_and_rolls_back_on_interrupt(model_path, monkeypatch):
    classifier, results = Classifier.open(model_path), []
    original_write = commit.PendingCommit.write

    def write_and_interrupt(*arguments):
        original_write(*arguments)
        results.append(
            run_command("filter", "--model", model_path, input=SPAM, timeout=30).stdout[:19]
        )
        results.append(classifier.classify(HAM).verdict)
        raise KeyboardInterrupt

    monkeypatch.setattr(commit.PendingCommit, "write", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        classifier.learn_many(generate_messages("spam", 3000, 100), "ham")
    assert results == [b"X-SPAM-Status: SPAM", "ham"]
    assert classifier.info().ham_messages == 60


def test_reader_detects_replaced_or_removed_file(model_path, tmp_path):
    reader = Classifier.open(model_path)
    assert reader.classify_many([SPAM])[0].verdict == "spam"
    Classifier().save(tmp_path / "new")
    os.replace(tmp_path / "new", model_path)
    assert reader.classify(SPAM).verdict == "unsure"
    model_path.unlink()
    with pytest.raises(ModelError, match="no model"):
        reader.classify(SPAM)
