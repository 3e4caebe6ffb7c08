"""Install with pip outside the checkout, and run with no compiler and no write access."""

import ast
import ctypes
import os
import resource
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import Distribution

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT, SPAM, find_program
from tools import fetch_spamassassin
from tools.sample_mail import generate_message, write_samples

PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1


def run_checked(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the project's sources, without compiled kernels."""
    directory = tmp_path_factory.mktemp("source")
    ignore_patterns = shutil.ignore_patterns("__pycache__", "*.kernels")
    shutil.copytree(ROOT / "fastnb", directory / "fastnb", ignore=ignore_patterns)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, directory)
    for command in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -m test",
    ):
        run_checked(find_program("git"), *command.split(), cwd=directory)
    return directory


@pytest.fixture(scope="module")
def no_compiler_env(tmp_path_factory):
    """An environment in which every C compiler and linker fails."""
    directory = tmp_path_factory.mktemp("no-compiler")
    for name in ("cc", "gcc", "clang", "ld", "as"):
        (directory / name).symlink_to(find_program("false"))
    return os.environ | {"PATH": f"{directory}:{os.environ['PATH']}", "CC": str(directory / "cc")}


@pytest.fixture(scope="module")
def wheel(checkout, no_compiler_env, tmp_path_factory):
    """A wheel that is built from an sdist."""
    directory = tmp_path_factory.mktemp("dist")
    run_checked(sys.executable, "-m", "build", "--outdir", directory, checkout, env=no_compiler_env)
    with tarfile.open(next(directory.glob("*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if name.endswith(".kernels")]
    return next(directory.glob(f"*-py3-none-*_{os.uname().machine}.whl"))


def restrict_memory():
    """Limit the address space as Dovecot does, and deny write-execute memory as systemd does."""
    resource.setrlimit(resource.RLIMIT_AS, (256 << 20,) * 2)
    if ctypes.CDLL(None).prctl(PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0):
        raise OSError("this kernel has no PR_SET_MDWE")


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_without_compiling(
    request, checkout, no_compiler_env, tmp_path, source
):
    venv = tmp_path / "environment"
    run_checked(sys.executable, "-m", "venv", venv)
    target = request.getfixturevalue("wheel") if source == "wheel" else f"git+{checkout.as_uri()}"
    run_checked(venv / "bin/pip", "install", target, env=no_compiler_env)
    (package,) = venv.glob("lib/*/site-packages/fastnb")
    assert (package / "py.typed").exists() and (package / "evaluation/report.html").exists()
    assert not [*package.parent.glob("numba"), *package.parent.glob("llvmlite")]
    (distribution,) = Distribution.discover(name="fastnb", path=[str(package.parent)])
    requirements = map(Requirement, distribution.requires)
    assert {
        specifier.operator
        for requirement in requirements
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        for specifier in requirement.specifier
    } == {">="}
    other_cpu_env = os.environ | {"FASTNB_CPU": "znver3", "FASTNB_CACHE": str(tmp_path / "cache")}
    compile_result = subprocess.run(
        [venv / "bin/fastnb", "compile"], env=other_cpu_env, capture_output=True, text=True
    )
    assert compile_result.returncode == 1 and "pip install '.[compile]'" in compile_result.stderr
    run_checked("chmod", "-R", "a-w", venv)
    # Root bypasses file permissions, so map it to an unprivileged uid.
    unshare_prefix = (
        [find_program("unshare"), "--map-user=1000", "--map-group=1000"]
        if os.geteuid() == 0
        else []
    )
    write_samples(tmp_path)
    minimal_env = {"PATH": str(venv / "bin"), "HOME": "/dev/null", "TMPDIR": "/dev/null"}
    run_options = {
        "cwd": tmp_path,
        "env": minimal_env | {"FASTNB_MODEL": "model"},
        "preexec_fn": restrict_memory,
    }
    try:
        check_script = f"import os; print(os.access('{package}', os.W_OK))"
        assert (
            run_checked(*unshare_prefix, "python", "-c", check_script, **run_options) == "False\n"
        )
        run_checked(
            *unshare_prefix,
            "fastnb",
            "train",
            "--ham",
            "ham.mbox",
            "--spam",
            "spam.mbox",
            **run_options,
        )
        rows = run_checked(
            *unshare_prefix, "fastnb", "score", "inbox.mbox", **run_options
        ).splitlines()[1:]
        filter_output = run_checked(
            *unshare_prefix, "fastnb", "filter", input=SPAM.decode(), **run_options
        )
    finally:
        run_checked("chmod", "-R", "u+w", venv)
        shutil.rmtree(venv)
    assert [row.split("\t")[2] for row in rows] == ["ham", "spam", "ham"] * 3
    assert filter_output.startswith("X-SPAM-Status: SPAM")


@pytest.mark.parametrize("name", ["setup.py", "fastnb/version.py", "tools/run.py"])
def test_file_that_runs_before_the_version_check_parses_on_an_old_python(name):
    """Otherwise the user sees a SyntaxError in place of the required version."""
    tree = ast.parse((ROOT / name).read_text(), feature_version=(3, 6))
    # `feature_version` lets lazy imports through.
    assert not any(getattr(node, "is_lazy", False) for node in ast.walk(tree))


def test_fetch_spamassassin_packs_messages_in_arrival_order(tmp_path):
    for index, (part, label) in enumerate(reversed(fetch_spamassassin.ARCHIVE_LABELS.items())):
        (tmp_path / "mail").write_bytes(generate_message(label, index))
        with tarfile.open(tmp_path / part, "w:bz2") as archive:
            archive.add(tmp_path / "mail", "part/00001.abc")
            archive.add(tmp_path / "mail", "part/cmds")
    fetch_spamassassin.pack_corpus(
        fetch_spamassassin.fetch_corpus(tmp_path.as_uri()), tmp_path / "out.tar.xz"
    )
    with tarfile.open(tmp_path / "out.tar.xz") as output_archive:
        assert (
            output_archive.extractfile("spamassassin/index").read().split()[::2]
            == [b"spam"] * 2 + [b"ham"] * 3
        )
        assert output_archive.extractfile("spamassassin/data/00004").read() == generate_message(
            "ham", 4
        )
