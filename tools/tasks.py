"""Set up a virtual environment in .venv, and run a task in it. Only Python is required.

python tools/run.py demo            train on and score a sample mailbox
python tools/run.py speed           MB/s, messages/s and half-lives; needs no corpus or peer
python tools/run.py test [ARGS]     the quick tests; `-m long` runs the others, and `-m ""` all
python tools/run.py lint            ruff and mypy
python tools/run.py bench [ARGS]    the benchmarks
python tools/run.py peers           install Vowpal Wabbit and fastText in .venv-peers
"""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV_DIRECTORY = ROOT / ".venv"
PYTHON = str(VENV_DIRECTORY / "bin" / "python")
SITE_PACKAGES = Path(sysconfig.get_path("purelib", "venv", {"base": VENV_DIRECTORY}))
PEER_VENV_DIRECTORY = ROOT / ".venv-peers"
PEER_PYTHON_VERSION = "3.12"  # the newest with builds of both Vowpal Wabbit and fastText
PYPROJECT_TEXT = (ROOT / "pyproject.toml").read_text()
PIP_INSTALL = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]


def run_python(*arguments: str, cwd: Path | str = ROOT) -> None:
    path = f"{VENV_DIRECTORY / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
    if status := subprocess.call([PYTHON, *arguments], cwd=cwd, env=os.environ | {"PATH": path}):
        sys.exit(status)


def get_marker_path(component: str) -> Path:
    return SITE_PACKAGES / f"fastnb-installed-{component}"


def is_installed(*components: str) -> bool:
    """Return whether each component's marker file holds the current pyproject.toml."""
    return all(
        get_marker_path(component).exists()
        and get_marker_path(component).read_text() == PYPROJECT_TEXT
        for component in components
    )


def install_compiler() -> None:
    """Install the build requirements, which also compile edited kernels."""
    if is_installed("compiler"):
        return
    print(f"Setting up {VENV_DIRECTORY} ...", flush=True)
    if not (SITE_PACKAGES / "pip").exists():
        # An environment of another Python version cannot be upgraded in place.
        is_outdated = (VENV_DIRECTORY / "pyvenv.cfg").exists() and not SITE_PACKAGES.exists()
        venv.create(VENV_DIRECTORY, with_pip=True, clear=is_outdated)
    run_python(*PIP_INSTALL, *tomllib.loads(PYPROJECT_TEXT)["build-system"]["requires"])
    get_marker_path("compiler").write_text(PYPROJECT_TEXT)


def install_fastnb(*extras: str) -> None:
    if not is_installed("fastnb"):
        install_compiler()
        print("Compiling fastnb, which takes about a minute ...", flush=True)
        # The default editable mode adds an import hook, which doubles Python's start-up time.
        options = ["--no-build-isolation", "--config-settings=editable_mode=compat"]
        run_python(*PIP_INSTALL, *options, "--editable", ".")
        get_marker_path("fastnb").write_text(PYPROJECT_TEXT)
    if not is_installed(*extras):
        requirement = f"fastnb[{','.join(extras)}]"  # resolves to the installed copy
        print(f"Installing {requirement} ...", flush=True)
        run_python(*PIP_INSTALL, requirement)
        for extra in extras:
            get_marker_path(extra).write_text(PYPROJECT_TEXT)


@contextlib.contextmanager
def compile_test_kernels_in_background() -> Iterator[None]:
    """Compile the bounds-checked kernels during the `with` block: an install uses only one core."""
    install_compiler()
    with subprocess.Popen(
        [PYTHON, "-m", "fastnb", "compile"],
        cwd=ROOT,
        env=os.environ | {"FASTNB_BOUNDSCHECK": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,  # on failure, the tests recompile and report the error
    ):
        yield


def run_demo(_: list[str]) -> None:
    install_fastnb()
    with tempfile.TemporaryDirectory() as directory:
        run_python("tools/sample_mail.py", directory)
        for command in (
            "train --ham ham.mbox --spam spam.mbox --model demo.fastnb",
            "score inbox.mbox --model demo.fastnb --format table",
        ):
            print(f"$ fastnb {command}", flush=True)
            run_python("-m", "fastnb", *command.split(), cwd=directory)


def run_speed(arguments: list[str]) -> None:
    install_fastnb("speed")
    run_python("-m", "bench.speed", *arguments)


def run_tests(arguments: list[str]) -> None:
    with compile_test_kernels_in_background():
        install_fastnb("test", "speed")  # so that no test has to install while others run
    # Each file runs in one worker, since its tests may share a server or a build.
    xdist_options = [
        "--numprocesses=auto",
        "--maxprocesses=8",
        "--dist=loadfile",
        "--no-loadscope-reorder",
    ]
    run_python("-m", "pytest", *xdist_options, "-m", "not long", *arguments)


def run_linters(_: list[str]) -> None:
    install_fastnb("test", "lint")
    run_python("-m", "ruff", "check")
    run_python("-m", "ruff", "format", "--check")
    run_python("-m", "mypy")


def create_peer_environment() -> bool:
    """Create the peers' environment with conda-forge's Python, else an installed one.

    Return whether either succeeded. conda-forge's build is preferred because it is optimised:
    pyenv's default build slows Vowpal Wabbit by a third.
    """
    shutil.rmtree(PEER_VENV_DIRECTORY, ignore_errors=True)
    commands = (
        [
            "micromamba",
            "create",
            "-yq",
            "-c",
            "conda-forge",
            f"python={PEER_PYTHON_VERSION}",
            "pip",
            "-p",
        ],
        [f"python{PEER_PYTHON_VERSION}", "-m", "venv", "--clear"],
    )
    environment = os.environ | {"PYENV_VERSION": PEER_PYTHON_VERSION}  # overrides .python-version
    return any(
        subprocess.call([*command, PEER_VENV_DIRECTORY], env=environment) == 0
        for command in commands
        if shutil.which(command[0])
    )


def install_peers() -> bool:
    """Install the peers if necessary, and return whether they are installed. Print any failure."""
    marker_path = PEER_VENV_DIRECTORY / "installed-peers"
    requirements = tomllib.loads(PYPROJECT_TEXT)["dependency-groups"]["peers"]
    if marker_path.exists() and marker_path.read_text() == repr(requirements):
        return True
    print(f"Setting up {PEER_VENV_DIRECTORY} ...", flush=True)
    if not create_peer_environment():
        print(
            f"Vowpal Wabbit and fastText need python{PEER_PYTHON_VERSION} or micromamba on the PATH"
        )
        return False
    if subprocess.call([PEER_VENV_DIRECTORY / "bin" / "python", *PIP_INSTALL, *requirements]):
        shutil.rmtree(PEER_VENV_DIRECTORY)  # the benchmarks skip a peer that has no interpreter
        return False
    marker_path.write_text(repr(requirements))
    return True


def run_peer_install(_: list[str]) -> None:
    sys.exit(0 if install_peers() else 1)


def run_benchmarks(arguments: list[str]) -> None:
    if "--quick" in arguments:
        run_speed([])  # first: the others need a long install, and most need corpora
    install_fastnb("bench")
    install_peers()
    run_python("-m", "pytest", "bench", *arguments)


def main(arguments: list[str]) -> None:
    tasks = {
        "demo": run_demo,
        "speed": run_speed,
        "test": run_tests,
        "lint": run_linters,
        "peers": run_peer_install,
        "bench": run_benchmarks,
    }
    if not arguments or arguments[0] not in tasks:
        sys.exit(__doc__)
    tasks[arguments[0]](arguments[1:])
