"""Creating, reading and changing a model never deletes or overwrites another file."""

import os
import subprocess
import sys

import pytest

from fastnb import Classifier, ModelError, models
from fastnb.store.sqlite import saving
from tests.store.test_concurrent_access import CRASH_DURING_WRITE_SCRIPT
from tests.support import HAM, ROOT, SPAM, assert_fails, run_command
from tools.sample_mail import generate_messages, write_mbox

RESERVED_SUFFIXES = ["-journal", "-wal"]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("suffix", ["-new", "-new-journal", "-shm", ".tmp"])
def test_train_keeps_a_mailbox_named_after_the_model(tmp_path, suffix):
    mbox = write_mbox(tmp_path / f"spam{suffix}", generate_messages("spam", 3))
    expected = read_directory(tmp_path)
    run_command("train", "--spam", mbox, "--model", tmp_path / "spam")
    run_command("train", "--ham", mbox, "--model", tmp_path / "spam")
    (tmp_path / "spam").unlink()
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("suffix", RESERVED_SUFFIXES)
def test_train_rejects_a_new_model_whose_reserved_name_is_taken(tmp_path, suffix):
    mbox = write_mbox(tmp_path / f"spam{suffix}", generate_messages("spam", 3))
    expected = read_directory(tmp_path)
    assert f"reserves the name {mbox}" in assert_fails(
        "train", "--spam", mbox, "--model", tmp_path / "spam"
    )
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("suffix", RESERVED_SUFFIXES)
@pytest.mark.parametrize("content", ["mail", "model"])
def test_existing_model_is_rejected_while_a_reserved_name_is_taken(
    trained_classifier, model_path, tmp_path, suffix, content
):
    (link := tmp_path / "link").symlink_to(model_path)
    writer = Classifier.open(model_path)
    writer.learn(HAM, "ham")  # leaves its connection open
    other_path = tmp_path / f"{model_path.name}{suffix}"
    other_path.write_bytes(SPAM if content == "mail" else model_path.read_bytes())
    expected = read_directory(tmp_path)
    for call in (
        lambda: writer.learn(SPAM, "spam"),
        lambda: Classifier.open(link),
        lambda: models.check(model_path),
        lambda: trained_classifier.save(model_path, overwrite=True),
    ):
        with pytest.raises(ModelError, match=f"reserves the name {other_path}"):
            call()
    assert run_command("filter", "--model", model_path, input=SPAM).stdout.endswith(SPAM)
    assert read_directory(tmp_path) == expected
    other_path.unlink()
    assert writer.learn(SPAM, "spam").new == 1


def test_save_keeps_a_symlink_with_the_journal_name(trained_classifier, tmp_path):
    (tmp_path / "m-journal").symlink_to("missing")
    with pytest.raises(ModelError, match="reserves the name"):
        trained_classifier.save(tmp_path / "m")
    assert os.listdir(tmp_path) == ["m-journal"]


def test_new_model_discards_the_journal_of_a_deleted_one(model_path, tmp_path):
    subprocess.run([sys.executable, "-c", CRASH_DURING_WRITE_SCRIPT, model_path], check=True)
    model_path.unlink()
    assert os.listdir(tmp_path) == [f"{model_path.name}-journal"]
    assert Classifier.open(model_path, create=True).info().tokens == 0
    assert os.listdir(tmp_path) == [model_path.name]
    models.check(model_path)


def test_save_keeps_a_file_that_appears_while_it_writes(trained_classifier, tmp_path, monkeypatch):
    fill = saving._write_snapshot

    def fill_and_deliver(*arguments):
        fill(*arguments)
        (tmp_path / "m").write_bytes(HAM)

    monkeypatch.setattr(saving, "_write_snapshot", fill_and_deliver)
    with pytest.raises(FileExistsError):
        trained_classifier.save(tmp_path / "m")
    assert read_directory(tmp_path) == {"m": HAM}


def test_sample_script_keeps_an_existing_mailbox(tmp_path):
    (tmp_path / "inbox.mbox").write_bytes(HAM)
    command = [sys.executable, ROOT / "tools/sample_mail.py", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1 and "inbox.mbox exists" in process.stderr
    assert read_directory(tmp_path) == {"inbox.mbox": HAM}
