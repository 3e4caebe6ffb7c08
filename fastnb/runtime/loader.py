"""Load the kernels from the package's image or, if that does not match, from the user's cache.

The cache holds images compiled after the package was built, such as for edited sources. An image is
machine code, so a cached one is read only if nobody but this user or root could have written it.
"""

import os
from collections.abc import Callable, Iterator
lazy import fcntl
lazy import re

import xxhash

from fastnb.errors import CompileError
from fastnb.runtime.image import Image, Kernels, get_platform
from fastnb.runtime.locks import InterruptSafeLock
lazy from fastnb.runtime import build

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
BUILT_IMAGE_PATH = os.path.join(_PACKAGE_DIRECTORY, "runtime", "built.kernels")

_MAX_CACHED_IMAGES = 8  # several checkouts may share one directory
_IMAGE_NAME_PATTERN = r"[0-9a-f]{32}\.kernels"  # the directory may hold a user's files too
_WRITABLE_BY_OTHERS = 0o022

_loaded_kernels: list[Kernels] = []
_load_lock = InterruptSafeLock()


def _reset_lock() -> None:
    """Replace `_load_lock` after a fork, since the thread that held it is not in the child."""
    global _load_lock
    _load_lock = InterruptSafeLock()


os.register_at_fork(after_in_child=_reset_lock)


def _is_bounds_checked() -> bool:
    """Return whether FASTNB_BOUNDSCHECK requests kernels that check every access."""
    return os.environ.get("FASTNB_BOUNDSCHECK", "0") != "0"


def _iter_python_files(directory: str) -> Iterator[str]:
    for name in sorted(os.listdir(directory)):
        if name.endswith(".py"):
            yield f"{directory}/{name}"
        elif name != "__pycache__" and os.path.isdir(f"{directory}/{name}"):
            yield from _iter_python_files(f"{directory}/{name}")


def compute_source_key(*, check_bounds: bool) -> str:
    """Return a hash of the kernels' sources, the platform and `check_bounds`."""
    digest = xxhash.xxh3_128(repr((get_platform(), check_bounds)).encode())
    for package in ("kernels", "runtime"):
        for path in _iter_python_files(os.path.join(_PACKAGE_DIRECTORY, package)):
            with open(path, "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def make_image_name(source_key: str, build_name: str | None) -> str:
    """Return the cache file name for `source_key` and the requested `build_name`, if any."""
    return f"{xxhash.xxh3_128_hexdigest(repr((source_key, build_name)).encode())}.kernels"


def _is_trusted(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & _WRITABLE_BY_OTHERS


def _iter_cache_directories() -> Iterator[str]:
    """Yield the trusted cache directories that are not mounted noexec, in order of preference."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    primary_path = os.environ.get("FASTNB_CACHE") or os.path.join(cache_home, "fastnb")
    fallback_path = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"fastnb-{os.geteuid()}")
    for directory in filter(os.path.isabs, (primary_path, fallback_path)):
        try:
            os.makedirs(directory, 0o700, exist_ok=True)
            owner = os.lstat(directory).st_uid  # of the link, if it is one
            is_trusted = _is_trusted(os.stat(directory)) and owner in (0, os.geteuid())
            allows_exec = not os.statvfs(directory).f_flag & getattr(os, "ST_NOEXEC", 0)
        except OSError:
            continue
        if is_trusted and allows_exec:
            yield directory


def iter_trusted_images(name: str) -> Iterator[str]:
    """Yield the path of each readable, trusted cache file called `name`."""
    for directory in _iter_cache_directories():
        path = os.path.join(directory, name)
        if os.access(path, os.R_OK) and _is_trusted(os.stat(path)):
            yield path


def find_writable_cache_directory() -> str:
    """Return the directory for a newly compiled image, or raise `CompileError`."""
    directory = next((path for path in _iter_cache_directories() if os.access(path, os.W_OK)), None)
    if directory is None:
        raise CompileError(
            "the kernels must be compiled, but no cache directory is writable: "
            "reinstall fastnb, or set FASTNB_CACHE to a private, writable directory"
        )
    return directory


def write_cached_image(name: str, write_image: Callable[[str], object]) -> None:
    """Call `write_image(path)` under the cache's file lock, then remove the oldest images.

    This is not a context manager, since Ctrl-C could leave a generator suspended holding the lock.
    """
    directory = find_writable_cache_directory()
    # NFS grants an exclusive lock only on a file that is open for writing.
    with open(os.path.join(directory, "compile.lock"), "a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        write_image(os.path.join(directory, name))
        entries = [
            entry
            for entry in os.scandir(directory)
            if re.fullmatch(_IMAGE_NAME_PATTERN, entry.name)
        ]
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[:-_MAX_CACHED_IMAGES]:
            os.remove(entry.path)


def _load_image(path: str, source_key: str, build_name: str | None) -> Kernels | None:
    """Load `build_name`, or the fastest build if it is None, from the image at `path`.

    Return None if the image is missing, corrupt, for another `source_key`, or lacks the build.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            image = Image(file.fileno())
            if image.source_key == source_key:
                builds = [build_name] if build_name else image.list_runnable_builds()
                if builds and builds[-1] in image.builds:
                    return Kernels(image, builds[-1], check_bounds=_is_bounds_checked())
    except FileNotFoundError, ValueError:
        pass
    return None


def _find_kernels(*, may_compile: bool) -> Kernels | None:
    source_key = compute_source_key(check_bounds=_is_bounds_checked())
    build_name = os.environ.get("FASTNB_CPU") or None
    if kernels := _load_image(BUILT_IMAGE_PATH, source_key, build_name):
        return kernels

    def load_cached_image() -> Kernels | None:
        paths = iter_trusted_images(image_name)
        candidates = (_load_image(path, source_key, build_name) for path in paths)
        return next(filter(None, candidates), None)

    def compile_if_missing(path: str) -> None:
        if not load_cached_image():  # another process may have compiled it during the wait
            builds = [build_name] if build_name else []
            build.build_image(path, builds, check_bounds=_is_bounds_checked())

    image_name = make_image_name(source_key, build_name)
    if (kernels := load_cached_image()) or not may_compile:
        return kernels
    write_cached_image(image_name, compile_if_missing)
    return load_cached_image()


def try_load_kernels() -> bool:
    """Load the kernels unless they must be compiled. Return whether they are loaded."""
    if not _loaded_kernels and (kernels := _find_kernels(may_compile=False)):
        _loaded_kernels.append(kernels)
    return bool(_loaded_kernels)


def load_kernels() -> Kernels:
    """Return the kernels, loading them on the first call and compiling them if necessary."""
    if not _loaded_kernels:
        with _load_lock:
            kernels = _loaded_kernels[0] if _loaded_kernels else _find_kernels(may_compile=True)
            if not kernels:
                raise CompileError("the kernels were compiled, but cannot be loaded")
            _loaded_kernels[:] = [kernels]
    return _loaded_kernels[0]
