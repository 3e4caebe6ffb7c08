"""Build an image in a subprocess, so that the caller never loads Numba or holds its memory."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

from fastnb.errors import CompileError
from fastnb.progress import Progress
from fastnb.runtime.image import Image, list_builds

# The approximate total for the progress bar.
_KERNEL_COUNT = 570


def _build_environment(check_bounds: bool) -> dict[str, str]:
    """Return the compiler's environment, without the user's `NUMBA_*` variables."""
    environment = {name: value for name, value in os.environ.items() if name[:6] != "NUMBA_"}
    return environment | {
        "NUMBA_BOUNDSCHECK": str(int(check_bounds)),
        "NUMBA_OPT": "0",  # the whole program is optimised once, at the end
        "OPENBLAS_NUM_THREADS": "1",
    }


def build_image(path: str, builds: list[str], *, check_bounds: bool = False) -> None:
    """Write an image to `path` with `builds` or, if it is empty, the fastest for this processor."""
    if not all(map(find_spec, ("numba", "webencodings"))):
        raise CompileError(
            "the installed kernels are corrupt or do not match these sources and settings: "
            "reinstall fastnb, or pip install '.[compile]' in its source directory to compile them"
        )
    # Pass `sys.path` in the program text, because pip's build environment prunes PYTHONPATH.
    program = (
        f"import sys; sys.path[:] = {list(map(os.path.abspath, sys.path))!a}; "
        "from fastnb.runtime.compiler import main; main(*sys.argv[1:])"
    )
    command = [sys.executable, "-c", program, path, *builds]
    with (
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=_build_environment(check_bounds),
        ) as process,
        Progress("Compiling, once", _KERNEL_COUNT, unit="kernel", force_enabled=True) as progress,
    ):
        assert process.stdout
        log = b""
        while output := os.read(process.stdout.fileno(), 4096):
            log += output
            progress.advance(output.count(b"\0"))
    if process.returncode:
        cause = log.replace(b"\0", b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise CompileError(f"cannot compile the kernels: {cause or f'status {process.returncode}'}")


def _is_image_complete(path: str, source_key: str) -> bool:
    try:
        with open(path, "rb") as file:
            image = Image(file.fileno())
            return bool(image.source_key == source_key and image.builds == list_builds())
    except FileNotFoundError, ValueError:
        return False


def build_for_package(path: str, existing_path: str, source_key: str) -> None:
    """Write the package's image to `path`. Reuse `existing_path` if it matches `source_key`."""
    if not _is_image_complete(existing_path, source_key):
        build_image(path, list_builds())
    elif os.path.abspath(path) != existing_path:
        shutil.copyfile(existing_path, path)
