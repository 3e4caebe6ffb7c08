"""Tab completion in real shells on a pseudo-terminal."""

import os
import pty
import select
import shlex
import subprocess
import sys
import termios

import pytest

from fastnb.cli import completion
from fastnb.cli.commands import COMMANDS
from tests.support import FASTNB, ROOT, find_program, run_command

# For each shell: flags that skip the user's configuration, and the command that loads completion.
SHELLS = {
    "bash": ("--norc -i", 'eval "$(fastnb completion bash)"'),
    "zsh": ("-f -i", 'autoload -U compinit; compinit -uD; eval "$(fastnb completion zsh)"'),
    "fish": ("--no-config -i", "fastnb completion fish | source"),
}
EXPECTED_COMPLETIONS = {
    "sco": "score",
    "score --form": "score --format",
    "score --format js": "score --format jsonl",
    "score inb": "score inbox.mbox",
    "score my": "score 'my mail'",
    "score inbox.mbox --columns date,sen": "score inbox.mbox --columns date,sender",
    "train --ham a inb": "train --ham a inbox.mbox",
    "train --ham a --sp": "train --ham a --spam",
    "train --class work=inb": "train --class work=inbox.mbox",
    "train --threads inb": "train --threads inb",
    "filter --ba": "filter --base",
    "evaluate --onl": "evaluate --online",
}
_READ_TIMEOUT_SECONDS = 120


def read_until(master_fd, marker):
    output = b""
    while marker not in output:
        assert select.select([master_fd], [], [], _READ_TIMEOUT_SECONDS)[0], output
        output += os.read(master_fd, 9999)


@pytest.mark.long
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_options_and_paths(shell, tmp_path):
    for name in ("inbox.mbox", "my mail"):
        (tmp_path / name).touch()
    # This stub forwards completion requests to fastnb. For other calls it records the arguments.
    (tmp_path / "fastnb").write_text(
        '#!/bin/sh\n[ -n "$_ARGCOMPLETE" -o "$1" = completion ] &&\n'
        f'exec {shlex.join(FASTNB)} "$@"\n'
        "printf '%s\\n' \"$@\" > entered; echo noted-it\n"
    )
    (tmp_path / "fastnb").chmod(0o755)
    flags, load_command = SHELLS[shell]
    environment = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        "HOME": str(tmp_path),
        "TERM": "xterm",
    }
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(master_fd, (24, 200))
    child = subprocess.Popen(
        [find_program("setsid"), "--ctty", find_program(shell), *flags.split()],
        stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, cwd=tmp_path, env=environment,
    )  # fmt: skip
    try:
        os.write(master_fd, f"{load_command}; fastnb\n".encode())
        read_until(master_fd, b"noted-it")
        for prefix, expected in EXPECTED_COMPLETIONS.items():
            os.write(master_fd, f"fastnb {prefix}\t\n".encode())
            read_until(master_fd, b"noted-it")
            assert (tmp_path / "entered").read_text().splitlines() == shlex.split(expected)
    finally:
        child.kill()
        child.wait()
        os.close(master_fd)
        os.close(slave_fd)


def test_every_metavar_has_completer_or_is_exempt():
    """A new metavar needs an entry in the completer table or in `exempt_metavars`."""
    exempt_metavars = {
        None,
        "A,B",
        "BYTE",
        "COLUMN",
        "HOST",
        "K",
        "N",
        "NAME=ROLE",
        "R",
        "SECONDS",
        "SHARE",
        "TEXT",
    }
    parsers = list(map(completion._get_command_parser, COMMANDS))
    assert [parser.prog for parser in parsers] == [f"fastnb {name}" for name in COMMANDS]
    metavars = {action.metavar for parser in parsers for action in parser._actions}
    assert metavars - exempt_metavars == set(completion._COMPLETERS)


def test_only_completion_command_imports_argcomplete(model_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    assert b"argcomplete" in run_command("completion", "bash", env=environment).stderr
    assert b"argcomplete" not in run_command("info", "--model", model_path, env=environment).stderr
