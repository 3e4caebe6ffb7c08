"""Diagnostics and default paths, separate from `options` so that `filter` can skip argparse."""

import contextlib
import os
import sys

lazy from fastnb import Info


def print_diagnostic(text: str) -> None:
    """Write `text` as one line to standard error, ignoring any failure."""
    with contextlib.suppress(OSError, AttributeError):  # standard error may be closed in delivery
        sys.stderr.write(f"fastnb: {text}\n")


def warn_if_undertrained(info: Info) -> None:
    """Print a warning if the model has learned too few messages to give verdicts."""
    if info.missing:
        print_diagnostic(f"every verdict is unsure until the model has learned {info.missing}")


def _get_data_directory() -> str:
    data_home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.path.join(data_home, "fastnb")


def get_default_model_path() -> str:
    """Return the default value of --model."""
    return os.environ.get("FASTNB_MODEL") or os.path.join(_get_data_directory(), "model.fastnb")


def create_default_directory(model_path: str) -> None:
    """Create the private data directory if `model_path` is in it.

    Any other missing directory may be a typing error, so it is not created.
    """
    if os.path.dirname(model_path) == _get_data_directory():
        os.makedirs(_get_data_directory(), 0o700, exist_ok=True)
