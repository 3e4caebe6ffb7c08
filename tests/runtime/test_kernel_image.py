"""Compiled kernel images: source key, per-processor builds, caching and loading."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from fastnb.errors import CompileError
from fastnb.runtime import image, loader, threads
from fastnb.runtime.image import Image
from fastnb.runtime.loader import (
    _MAX_CACHED_IMAGES,
    iter_trusted_images,
    make_image_name,
    write_cached_image,
)
from tests.support import ROOT, SPAM, skip_or_fail

requires_x86_linux = pytest.mark.skipif(not image.is_x86_linux(), reason="needs x86-64 Linux")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTNB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_cached_image("a.kernels", lambda path: Path(path).touch(0o644))
    assert list(iter_trusted_images("a.kernels")) == [str(tmp_path / "cache/a.kernels")]
    return tmp_path / "cache"


@pytest.fixture
def built_image():
    if not os.path.exists(loader.BUILT_IMAGE_PATH):
        skip_or_fail("the kernels that an install builds")
    with open(loader.BUILT_IMAGE_PATH, "rb") as file:
        yield Image(file.fileno())


@pytest.mark.parametrize("name", ["a.kernels", "."])
def test_cache_ignores_world_writable_image(cache_directory, name):
    (cache_directory / name).chmod(0o777)
    assert list(iter_trusted_images("a.kernels")) == []


def test_cache_prunes_only_its_own_images(cache_directory):
    names = [make_image_name(str(i), None) for i in range(_MAX_CACHED_IMAGES + 3)]
    for name in names:
        write_cached_image(name, lambda path: Path(path).touch())
    remaining_names = set(os.listdir(cache_directory))
    assert len(remaining_names.intersection(names)) == _MAX_CACHED_IMAGES
    assert "a.kernels" in remaining_names


def test_unwritable_cache_falls_back_to_private_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTNB_CACHE", "/dev/null/cache")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_cached_image("a", (paths := []).append)
    assert paths == [f"{tmp_path}/fastnb-{os.geteuid()}/a"]
    monkeypatch.setenv("TMPDIR", "/dev/null")
    with pytest.raises(CompileError, match="FASTNB_CACHE"):
        write_cached_image("a", paths.append)


@pytest.mark.parametrize("fraction", [0, 0.0001, 0.1])
@pytest.mark.parametrize("is_truncated", [False, True])
def test_loader_rejects_corrupt_image(built_image, tmp_path, fraction, is_truncated):
    copy_path, first_build = shutil.copy(loader.BUILT_IMAGE_PATH, tmp_path), built_image.builds[0]
    assert loader._load_image(copy_path, built_image.source_key, first_build).build == first_build
    data = bytearray((tmp_path / "built.kernels").read_bytes())
    data[int(fraction * len(data))] ^= 1
    (tmp_path / "corrupt").write_bytes(data[: int(fraction * len(data))] if is_truncated else data)
    assert (
        loader._load_image(str(tmp_path / "corrupt"), built_image.source_key, first_build) is None
    )


def test_loader_rejects_image_with_other_source_key(built_image):
    assert (
        loader._load_image(loader.BUILT_IMAGE_PATH, built_image.source_key, None).build
        == built_image.list_runnable_builds()[-1]
    )
    assert loader._load_image(loader.BUILT_IMAGE_PATH, "another key", None) is None


def test_importing_loader_leaves_cache_imports_unresolved():
    program = (
        "import sys; initial_modules = set(sys.modules); import fastnb.runtime.loader; "
        "print(*set(sys.modules) - initial_modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "fastnb.runtime.loader" in modules
    assert {"fcntl", "re", "fastnb.runtime.build"}.isdisjoint(modules)


def test_source_key_covers_files_in_new_directories(tmp_path, monkeypatch):
    for directory in ("kernels/stage/step", "runtime/lang"):
        (tmp_path / directory).mkdir(parents=True)
    monkeypatch.setattr(loader, "_PACKAGE_DIRECTORY", str(tmp_path))
    keys = {loader.compute_source_key(check_bounds=is_checked) for is_checked in (False, True)}
    for source in ("kernels/stage/step/new.py", "runtime/lang/new.py"):
        (tmp_path / source).write_text("changed")
        keys.add(loader.compute_source_key(check_bounds=False))
    assert len(keys) == 4


@requires_x86_linux
def test_processor_detection_matches_llvm(built_image):
    features = llvm.get_host_cpu_features()
    assert built_image.list_runnable_builds() == image.select_runnable_builds(
        {name for name in features if features[name]}
    )


@requires_x86_linux
@pytest.mark.parametrize(
    ("max_leaf", "xcr0", "expected"),
    [
        (13, 0xE7, "icelake-server"),
        (13, 0x07, "haswell"),
        (13, 0x03, "x86-64"),
        (6, 0xE7, "x86-64"),
    ],
)
def test_build_requires_saved_registers_and_cpuid_features(max_leaf, xcr0, expected):
    def fake_cpuid(leaf, registers):
        registers[:] = [0xFFFFFFFF if leaf else max_leaf] * 4

    assert (
        image.select_runnable_builds(image.read_features(fake_cpuid, lambda: xcr0))[-1] == expected
    )


@pytest.mark.parametrize(
    ("cgroup_listing", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000"}, float("inf")),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, float("inf")),
    ],
)
def test_thread_count_respects_cgroup_quota(tmp_path, monkeypatch, cgroup_listing, files, quota):
    for name, text in {"listing": cgroup_listing, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads._read_cpu_quota(str(tmp_path / "listing"), str(tmp_path)) == quota
    monkeypatch.setattr(threads, "_read_cpu_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert threads.resolve_thread_count(None) == {1.5: 2, 1: 1, 0.5: 1}.get(quota, 8)


@pytest.mark.long
def test_edited_sources_on_other_platform_compile_at_first_use(
    trained_classifier, model_path, tmp_path
):
    """On other platforms LLVM loads the kernels, since fastnb's linker does not support them."""
    shutil.copytree(ROOT / "fastnb", tmp_path / "fastnb")
    source_path = tmp_path / "fastnb/runtime/image.py"
    source_path.write_text(source_path.read_text().replace('("linux", "x86_64")', "None"))
    options = {"cwd": tmp_path, "env": os.environ | {"FASTNB_CACHE": str(tmp_path / "cache")}}

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], input=SPAM, **options)

    assert b"reason=not-compiled" in run_python("-m", "fastnb", "filter", "--model", model_path)
    score_statement = (
        f"print(fastnb.Classifier.open('{model_path}').score(sys.stdin.buffer.read()))"
    )
    assert float(
        run_python("-c", f"import fastnb, sys; {score_statement}")
    ) == trained_classifier.score(SPAM)
    assert b"for generic" in run_python("-m", "fastnb", "compile")
    assert b"Status: SPAM" in run_python("-m", "fastnb", "filter", "--model", model_path)
