"""`fastnb completion`: print a shell completion script, and answer its requests.

The script runs fastnb at each Tab, and argcomplete completes from the command's own parser.
"""

import argparse
import contextlib
import io
import os
from collections.abc import Callable, Iterable

import argcomplete
from argcomplete.completers import DirectoriesCompleter, FilesCompleter

from fastnb.cli.commands import COMMANDS, load_command
from fastnb.cli.options import CommandParser, HelpExit
from fastnb.errors import MissingExtraError
lazy from fastnb.model.row_format import COLUMN_NAMES

_SHELLS = ("bash", "zsh", "fish")
_FILE_COMPLETER = FilesCompleter()


def _complete_column_names(prefix: str, **_: object) -> list[str]:
    """Complete the last name of a comma-separated list."""
    head, comma, _last = prefix.rpartition(",")
    return [head + comma + name for name in COLUMN_NAMES if name not in head.split(",")]


def _complete_class_mailbox(prefix: str, **_: object) -> list[str]:
    """Complete the path of NAME=MAILBOX."""
    name, equals, path = prefix.partition("=")
    return [name + equals + match for match in _FILE_COMPLETER(path)] if equals else []


# Keyed by metavar. Any other argument completes only to its `choices`.
_COMPLETERS: dict[str, Callable[..., Iterable[str]]] = {
    **dict.fromkeys(
        ("COPY", "FILE", "FILE.html", "MAILBOX", "MESSAGE", "MODEL", "PATH"), _FILE_COMPLETER
    ),
    "DIRECTORY": DirectoriesCompleter(),
    "NAME=MAILBOX": _complete_class_mailbox,
    "NAME,NAME": _complete_column_names,
}


def _get_command_parser(command: str) -> argparse.ArgumentParser:
    """Run `command` with --help, which has no side effect, to obtain the parser that it builds."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            load_command(command)(["--help"])
    except HelpExit as help_exit:
        return help_exit.parser
    except MissingExtraError:
        pass
    return argparse.ArgumentParser()


def _complete_argument(action: argparse.Action, prefix: str, **context: object) -> Iterable[str]:
    completer = _COMPLETERS.get(str(action.metavar))
    return completer(prefix=prefix, **context) if completer else ()


def complete_command_line() -> None:
    """Write the completions for the shell and exit. Import only the command in `COMP_LINE`."""
    parser, words = argparse.ArgumentParser("fastnb"), os.environ.get("COMP_LINE", "").split()
    parser.add_argument("--version", action="store_true", help="show the version")
    subparsers = parser.add_subparsers()
    command = next((word for word in words if word in COMMANDS), None)
    for name, (*_, summary) in COMMANDS.items():
        parents = [_get_command_parser(name)] if name == command else []
        subparsers.add_parser(name, help=summary, parents=parents, add_help=False)
    argcomplete.autocomplete(
        parser,
        always_complete_options=False,
        default_completer=_complete_argument,  # type: ignore[arg-type]
    )


def run_completion(arguments: list[str]) -> None:
    """Print the script. It lists no option, so it remains valid when fastnb is upgraded."""
    example = 'bash    # put eval "$(fastnb completion bash)" in ~/.bashrc'
    parser = CommandParser("completion", example, has_model_option=False)
    parser.add_argument("shell", choices=_SHELLS)
    shell = parser.parse_args(arguments).shell
    print(argcomplete.shellcode(["fastnb"], use_defaults=False, shell=shell))
