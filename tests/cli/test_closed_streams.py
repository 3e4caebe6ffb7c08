"""Commands that are started with standard input, output or error closed, as by `>&-`."""

import os
import socket
import subprocess
import sys
import time

import pytest

from fastnb import Classifier, models
from tests.support import SPAM, assert_fails, run_command, start_command
from tools.sample_mail import write_samples

STDIN, STDOUT, STDERR = range(3)


def close_in_child(*fds):
    """Return the `subprocess` options that close `fds` in the child process."""
    return {"preexec_fn": lambda: [os.close(fd) for fd in fds]}


@pytest.fixture(autouse=True)
def sample_files(model_path, tmp_path, monkeypatch):
    write_samples(tmp_path)
    (tmp_path / "message.eml").write_bytes(SPAM)
    (tmp_path / "export.txt").write_text("".join(models.export_model(model_path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FASTNB_MODEL", str(model_path))


@pytest.mark.parametrize(
    "closed_fds", [[STDIN], [STDOUT], [STDERR], [STDIN, STDOUT, STDERR]], ids=str
)
def test_modifying_commands_succeed_with_closed_streams(model_path, closed_fds):
    def assert_succeeds(command):
        assert run_command(*command.split(), **close_in_child(*closed_fds)).stderr == b""

    assert_succeeds("train --spam message.eml")
    assert Classifier.open(model_path).info().spam_messages == 61
    assert_succeeds("forget message.eml")
    assert_succeeds("set --threshold 4")
    assert Classifier.open(model_path).settings.threshold == 4
    assert_succeeds("import export.txt --model imported")
    assert_succeeds("merge imported --model merged")
    assert_succeeds("check")
    assert_succeeds("compile")
    for path in (model_path, "imported", "merged"):
        assert Classifier.open(path).info().spam_messages == 60


@pytest.mark.parametrize(
    "command",
    [
        "score inbox.mbox --sort-into sorted",
        "explain message.eml",
        "info",
        "export",
        "evaluate --ham ham.mbox --spam spam.mbox --report report.html",
        "tune --ham ham.mbox --spam spam.mbox --apply",
        "--version",
    ],
)
def test_output_commands_fail_with_closed_stdout(command):
    original_files = sorted(os.listdir())
    assert "standard output is closed" in assert_fails(*command.split(), **close_in_child(STDOUT))
    assert sorted(os.listdir()) == original_files


@pytest.mark.parametrize(
    "command",
    [
        "train --ham ham.mbox --spam - --model new",
        "train --spam /dev/stdin --model new",
        "forget ham.mbox -",
        "score inbox.mbox -",
        "explain -",
        "import --model new",
    ],
)
def test_input_commands_fail_without_side_effects_with_closed_stdin(model_path, command):
    original_state = sorted(os.listdir()), model_path.read_bytes()
    assert "standard input: it is closed" in assert_fails(*command.split(), **close_in_child(STDIN))
    assert (sorted(os.listdir()), model_path.read_bytes()) == original_state


@pytest.mark.parametrize(("command", "status"), [("scor", 2), ("score", 2), ("score nowhere", 1)])
def test_errors_do_not_go_to_stdout_with_closed_stderr(command, status):
    assert run_command(*command.split(), status=status, **close_in_child(STDERR)).stdout == b""


def test_score_output_is_unchanged_with_closed_stdin_and_stderr():
    result = run_command("score", "inbox.mbox", **close_in_child(STDIN, STDERR))
    assert result.stdout == run_command("score", "inbox.mbox").stdout


@pytest.mark.parametrize("closed_fd", [STDIN, STDOUT])
def test_filter_defers_mail_with_closed_stdin_or_stdout(closed_fd):
    assert "could not copy" in assert_fails(
        "filter", input=SPAM, status=75, **close_in_child(closed_fd)
    )


def test_opened_file_does_not_reuse_standard_descriptor():
    code = (
        "import os, fastnb.cli as cli;"
        "cli.main = lambda: os.open('ham.mbox', os.O_RDONLY);"
        "cli.script()"
    )
    fd = subprocess.call([sys.executable, "-c", code], **close_in_child(STDIN, STDOUT, STDERR))
    assert fd > STDERR


def test_serve_runs_with_all_streams_closed():
    server = start_command("serve", "--socket", "socket", **close_in_child(STDIN, STDOUT, STDERR))
    try:
        deadline = time.monotonic() + 30
        while not os.path.exists("socket"):
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        with socket.socket(socket.AF_UNIX) as client:
            while client.connect_ex("socket"):  # the file exists before `listen` is called
                assert time.monotonic() < deadline
            client.sendall(b"PING SPAMC/1.5\r\n\r\n")
            assert b"PONG" in client.recv(99)
    finally:
        server.terminate()
        server.communicate()
    assert server.returncode == 0
