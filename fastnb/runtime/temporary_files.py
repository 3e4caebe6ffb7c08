"""Write a file under a temporary name, to be renamed once it is complete.

`tempfile` is not used, because it takes several milliseconds to import.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import BinaryIO

_open_private = functools.partial(os.open, mode=0o600)


@contextlib.contextmanager
def open_temporary_file(target_path: str) -> Iterator[BinaryIO]:
    """Create a private file beside `target_path`. It is removed unless the caller renames it.

    The name is random and the file must be new, so no existing file is overwritten or removed.
    """
    path = os.path.join(os.path.dirname(target_path), f".fastnb-{os.urandom(8).hex()}.tmp")
    with open(path, "xb", opener=_open_private) as file:
        try:
            yield file
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
