"""The argument parser, the options that several commands share, and their validation."""

import argparse
import os
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from fastnb.cli.commands import COMMANDS
from fastnb.cli.defaults import get_default_model_path
from fastnb.settings import DEFAULT_TIMEOUT, SPAM_RULES, Settings

MAILBOX_HELP = "an mbox (also .gz, .bz2, .xz, .zst), a Maildir or directory, one message, or -"
ATTACHED_HELP = "use the mails that are attached to the messages, instead of the messages"
OVERWRITE_HELP = "replace the model if it exists"


class UsageError(Exception):
    """The command line is invalid. It causes exit status 2 and a reference to --help."""


class HelpExit(SystemExit):
    """The exit after --help. Shell completion gets a command's parser from `parser`."""

    def __init__(self, parser: CommandParser) -> None:
        super().__init__(0)
        self.parser = parser


def argument_type[T](expected: str) -> Callable[[Callable[[str], T]], Callable[[str], T]]:
    """Make a `type=` function report its ValueError with the `expected` form of the value.

    argparse would otherwise show the function's name.
    """

    def decorate(parse: Callable[[str], T]) -> Callable[[str], T]:
        def parse_argument(text: str) -> T:
            try:
                return parse(text)
            except ValueError as error:
                raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}") from error

        return parse_argument

    return decorate


@argument_type("a number of messages or 'none'")
def _parse_half_life(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


@argument_type("a positive integer")
def parse_positive_integer(text: str) -> int:
    """Parse a count of 1 or more."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


@argument_type("a byte offset of 0 or more")
def _parse_offset(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


@argument_type("a number of seconds of 0 or more")
def _parse_seconds(text: str) -> float:
    if not float(text) >= 0:  # also rejects NaN
        raise ValueError(text)
    return float(text)


@argument_type("NAME=ham, NAME=spam or NAME=skip")
def _parse_folder_role(text: str) -> tuple[str, str]:
    name, _, role = text.rpartition("=")  # the name may contain "="
    if not name or role.lower() not in ("ham", "spam", "skip"):
        raise ValueError(text)
    return name, role.lower()


@argument_type("NAME=MAILBOX")
def _parse_class_mailbox(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")  # the path may contain "="
    if not name.strip() or not path:
        raise ValueError(text)
    return name.strip(), os.path.expanduser(path)  # a shell does not expand a tilde here


@argument_type("a column name")
def _parse_column_name(text: str) -> str:
    if not text.strip():
        raise ValueError(text)
    return text


@argument_type("column names separated by commas")
def _parse_column_names(text: str) -> list[str]:
    names = text.split(",")
    if not all(map(str.strip, names)):
        raise ValueError(text)
    return names


class _StoreOnceAction(argparse.Action):
    """Rejects a second value, for which argparse would silently drop the first."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        if getattr(options, self.dest) is not None:
            parser.error(f"{flag} can be given only once")
        setattr(options, self.dest, value)


_BOOLEAN_OPTION: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
_SETTING_OPTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "half_life": ({"type": _parse_half_life}, "messages after which a count has halved, or none"),
    "rule": ({"choices": SPAM_RULES}, "the scoring rule"),
    "alpha": ({"type": float}, "smoothing"),
    "pairs": (_BOOLEAN_OPTION, "also use adjacent word pairs as tokens"),
    "presence": (_BOOLEAN_OPTION, "count a token once per message"),
    "threshold": ({"type": float}, "log-odds above which a message is spam"),
    "ham_threshold": ({"type": float}, "log-odds below which it is ham"),
    "min_messages": ({"type": int}, "messages per class that verdicts require"),
    "max_tokens": ({"type": int}, "maximum number of tokens in the model"),
}


class CommandParser(argparse.ArgumentParser):
    """The parser of one command. Its help ends with `example`."""

    def __init__(self, command: str, example: str, *, has_model_option: bool = True) -> None:
        *_, summary = COMMANDS[command]
        super().__init__(
            f"fastnb {command}",
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  fastnb {command} {example}",
            # A fixed width avoids importing shutil in each delivery.
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=80),
            allow_abbrev=False,
        )
        if has_model_option:
            help = "default: $FASTNB_MODEL, else ~/.local/share/fastnb/model.fastnb"
            self.add_argument(
                "--model", metavar="PATH", default=get_default_model_path(), help=help
            )

    def error(self, message: str) -> NoReturn:
        """Raise UsageError instead of exiting, so that `filter` can still pass its mail on."""
        raise UsageError(message)

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """Raise HelpExit. Only --help calls this method, since `error` raises."""
        raise HelpExit(self)

    def add_flag(self, name: str, help: str) -> None:
        """Add an option that takes no value and is off by default."""
        self.add_argument(name, action="store_true", help=help)

    def add_ham_spam_options(self) -> None:
        """Add --ham and --spam. Each takes several mailboxes, and may be repeated."""
        for flag in ("--ham", "--spam"):
            self.add_argument(
                flag, metavar="MAILBOX", nargs="+", action="extend", default=[], help=MAILBOX_HELP
            )

    def add_class_options(self, *, has_data_option: bool = True) -> None:
        """Add --class, which may be repeated, and --many-classes if `has_data_option`."""
        self.add_argument(
            "--class", dest="classes", metavar="NAME=MAILBOX", type=_parse_class_mailbox,
            action="append", default=[], help="the mail of one class of a multiclass model",
        )  # fmt: skip
        if has_data_option:
            self.add_flag("--many-classes", "treat any labels of --data as class names")

    def add_account_options(self) -> None:
        """Add --account, which takes several paths, and --folder. Both may be repeated."""
        self.add_argument(
            "--account", metavar="PATH", nargs="+", action="extend", default=[],
            help="a Maildir tree, a directory of mboxes, a Thunderbird profile, Apple Mail's "
            "directory or a Gmail Takeout: junk is spam, and mail that was read is ham",
        )  # fmt: skip
        self.add_argument(
            "--folder", metavar="NAME=ROLE", type=_parse_folder_role, action="append", default=[],
            help="treat a mail folder of the account as ham or spam, or skip it",
        )  # fmt: skip

    def add_data_options(self) -> None:
        """Add --data, and the options that select its columns. See `has_data_file`."""
        self.add_argument(
            "--data", metavar="FILE", action=_StoreOnceAction,
            help="a CSV, TSV, JSON Lines or Parquet file with one record per row, or -",
        )  # fmt: skip
        self.add_argument(
            "--label", metavar="COLUMN", type=_parse_column_name, help="the label column (label)"
        )
        self.add_argument(
            "--fields", metavar="A,B", type=_parse_column_names, action="extend",
            help="the columns to read (the other text columns)",
        )  # fmt: skip
        self.add_argument(
            "--id",
            metavar="COLUMN",
            type=_parse_column_name,
            help="the id column: each id is learned once",
        )

    def add_base_option(self) -> None:
        """Add --base, which defaults to None."""
        help = "a read-only base model under --model: scores use both"
        self.add_argument("--base", metavar="MODEL", help=help)

    def add_threads_option(self) -> None:
        """Add --threads, which defaults to None."""
        self.add_argument(
            "--threads", metavar="N", type=parse_positive_integer, help="default: all cores"
        )

    def add_range_options(self) -> None:
        """Add --start and --stop, for `get_byte_range`."""
        help = "only the messages that begin {} this byte of the mailbox"
        self.add_argument(
            "--start", metavar="BYTE", type=_parse_offset, help=help.format("at or after")
        )
        self.add_argument("--stop", metavar="BYTE", type=_parse_offset, help=help.format("before"))

    def add_timeout_option(self) -> None:
        """Add --timeout, for a command that changes the model."""
        help = f"how long to wait for a locked model ({DEFAULT_TIMEOUT:g})"
        self.add_argument(
            "--timeout", metavar="SECONDS", type=_parse_seconds, default=DEFAULT_TIMEOUT, help=help
        )

    def add_setting_options(self, names: Iterable[str] = Settings._fields) -> None:
        """Add an option for each of `names`. An omitted one is absent from the namespace."""
        for name in names:
            keywords, help = _SETTING_OPTIONS[name]
            default = getattr(Settings(), name)
            default_text = f"{default:.5g}" if isinstance(default, float) else default
            metavar: dict[str, Any] = {"metavar": "N"} if "type" in keywords else {}
            flag = f"--{name.replace('_', '-')}"
            help = f"{help} ({default_text})"
            self.add_argument(flag, default=argparse.SUPPRESS, help=help, **keywords, **metavar)


def get_setting_overrides(options: argparse.Namespace) -> dict[str, Any]:
    """Validate and return only the settings that the command line specifies."""
    overrides = {name: value for name, value in vars(options).items() if name in Settings._fields}
    try:
        # The model's threshold is not known yet, so accept any `ham_threshold` here.
        Settings(threshold=1e300).replace_options(**overrides)
    except ValueError as error:
        raise UsageError(error) from error
    return overrides


def has_data_file(options: argparse.Namespace, *excluded_options: str) -> bool:
    """Return whether --data is present, and if so reject the `excluded_options`."""
    has_data = options.data is not None
    for name in excluded_options if has_data else ("label", "fields", "id"):
        if getattr(options, name):
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"{flag} {'does not go with' if has_data else 'needs'} --data")
    return has_data


def get_byte_range(options: argparse.Namespace, mailbox_count: int) -> dict[str, Any]:
    """Return --start and --stop as keyword arguments of `Mailbox`."""
    bounds = {"start": options.start, "stop": options.stop}
    byte_range = {name: offset for name, offset in bounds.items() if offset is not None}
    if byte_range and mailbox_count != 1:
        raise UsageError("--start and --stop require exactly one mailbox")
    if options.stop is not None and options.stop < (options.start or 0):
        raise UsageError(f"--stop {options.stop} is before --start {options.start}")
    return byte_range


def has_class_mailboxes(options: argparse.Namespace, *excluded_options: str) -> bool:
    """Return whether --class is present, and if so reject the `excluded_options`."""
    if getattr(options, "many_classes", False) and options.data is None and not options.classes:
        raise UsageError("--many-classes needs --data")
    for name in excluded_options if options.classes else ():
        if getattr(options, name):
            raise UsageError(f"--{name.replace('_', '-')} does not go with --class")
    return bool(options.classes)
