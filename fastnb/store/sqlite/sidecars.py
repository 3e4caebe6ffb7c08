"""The file names that SQLite reserves beside a model: MODEL-journal and MODEL-wal.

SQLite treats any file with such a name as its own, and deletes it even when only reading the model.
So the file's first bytes are checked before SQLite sees it.
"""

import contextlib
import os
import stat

from fastnb.errors import ModelError

# From SQLite's file format. A journal starts with zeros until it has been synced.
_MAGIC_BY_SUFFIX = {
    "-journal": (bytes.fromhex("d9d505f920a163d7"), bytes(12)),
    "-wal": (bytes.fromhex("377f0682"), bytes.fromhex("377f0683")),
}
_HEADER_BYTES = 12


def _read_header(path: str) -> bytes | None:
    """Return a regular file's first bytes, no bytes if it is missing, or None for another type."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None
        with open(path, "rb", buffering=0) as file:
            return file.read(_HEADER_BYTES)
    except FileNotFoundError:
        return b""


def find_sidecars(model_path: str) -> list[str]:
    """Return the paths of SQLite's non-empty files beside `model_path`, which has no symlinks.

    Raise ModelError if any other file has one of their names. An empty file passes, because a
    journal is empty when it is created.
    """
    paths = []
    for suffix, magic in _MAGIC_BY_SUFFIX.items():
        header = _read_header(path := model_path + suffix)
        if header is None or (header and not header.startswith(magic)):
            raise ModelError(
                f"cannot use the model {model_path}: SQLite reserves the name {path}, "
                "and would delete that file; rename the file or the model"
            )
        if header:
            paths.append(path)
    return paths


def validate_sidecars(model_path: str) -> None:
    """Raise ModelError if a transaction on `model_path` would delete a user's file."""
    # SQLite deletes no file that it cannot open, and its own error says what is wrong.
    with contextlib.suppress(OSError):
        find_sidecars(model_path)
