"""The entry point of the command line. It imports only the selected command's module."""

import contextlib
import gc
import os
import sys
lazy import warnings

lazy from fastnb import __version__
lazy from fastnb.cli.commands import (
    COMMANDS,
    EXIT_FAILURE,
    EXIT_INTERRUPTED,
    EXIT_USAGE,
    load_command,
)
lazy from fastnb.cli.completion import complete_command_line
lazy from fastnb.cli.defaults import print_diagnostic
lazy from fastnb.cli.filter import run_filter
lazy from fastnb.cli.options import UsageError
lazy from fastnb.errors import Error, format_error
lazy from fastnb.progress import Progress
lazy from fastnb.runtime.buffers import HugePages

# Commands whose result would be lost if standard output were closed.
_STDOUT_COMMANDS = ("score", "explain", "evaluate", "tune", "info", "export", "completion")
_HELP_ARGUMENTS = ("-h", "--help", "help", "--version")
_USAGE_EXAMPLE = "fastnb train --ham ham.mbox --spam spam.mbox\n  fastnb score inbox.mbox"


def _format_overview() -> str:
    command_lines = "".join(f"  {name:<12}{summary}\n" for name, (*_, summary) in COMMANDS.items())
    return (
        "usage: fastnb COMMAND [OPTIONS]\n\nA fast naive Bayes spam filter.\n\n"
        f"commands:\n{command_lines}\nexample:\n  {_USAGE_EXAMPLE}\n\n"
        "Each command has its own --help."
    )


def _reserve_closed_descriptors() -> None:
    """Prevent a file opened later, such as a model, from getting descriptor 0, 1 or 2.

    Each placeholder is opened in the opposite mode, so I/O on it fails as on a closed descriptor.
    """
    for descriptor, mode in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            with contextlib.suppress(OSError):  # a chroot may have no /dev/null
                os.open(os.devnull, mode)  # returns the lowest free number, which is `descriptor`


def _report_failure(message: str, status: int) -> int:
    if sys.stderr is not None:  # otherwise `print` would fall back to standard output
        print(f"fastnb: {message}", file=sys.stderr)
    return status


def _run_command(name: str, arguments: list[str]) -> int:
    HugePages.restrict_to_large_tables()
    Progress.is_enabled = True
    warnings.showwarning = lambda message, *_, **__: print_diagnostic(str(message))
    try:
        status = int(load_command(name)(arguments) or 0)
        if sys.stdout is not None:
            sys.stdout.flush()
        return status
    except UsageError as error:
        print_diagnostic(f"{format_error(error)} (see fastnb {name} --help)")
        return EXIT_USAGE
    except KeyboardInterrupt:
        print_diagnostic("interrupted")
        return EXIT_INTERRUPTED
    except Exception as error:
        if not isinstance(error, BrokenPipeError):  # normal after `| head`
            is_user_error = isinstance(error, Error | ValueError | OSError)
            prefix = "" if is_user_error else f"{type(error).__name__}: "
            print_diagnostic(prefix + format_error(error))
        return EXIT_FAILURE


def script() -> None:
    """Run the `fastnb` program. Skip interpreter shutdown, which takes longer than most jobs."""
    _reserve_closed_descriptors()
    gc.set_threshold(200_000)  # start-up and training allocate many objects and no cycles
    status = main()
    for stream in [stream for stream in (sys.stdout, sys.stderr) if stream]:
        with contextlib.suppress(OSError):  # `main` has reported it
            stream.flush()
    os._exit(status)


def main(arguments: list[str] | None = None) -> int:
    """Run the command line `arguments`, by default from `sys.argv`, and return its exit status."""
    if arguments is None and "_ARGCOMPLETE" in os.environ:  # the user pressed Tab
        complete_command_line()
    name, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or [""]
    # Bypass `_run_command`: its imports could fail before `filter` can pass the mail on.
    if name == "filter":
        return run_filter(command_arguments)
    if sys.stdout is None and name in (*_STDOUT_COMMANDS, *_HELP_ARGUMENTS):
        return _report_failure(
            f"standard output is closed, and {name} writes its result there", EXIT_FAILURE
        )
    if name in COMMANDS:
        return _run_command(name, command_arguments)
    if name in _HELP_ARGUMENTS:
        print(f"fastnb {__version__}" if name == "--version" else _format_overview())
        return 0
    message = f"there is no command {name!a}" if name else "a command is required"
    return _report_failure(f"{message} (see fastnb --help)", EXIT_USAGE)
