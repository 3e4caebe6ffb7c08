"""The project's pytest settings fail the tests that would otherwise pass, skip or hang."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


def run_pytest(tmp_path, source, skip_nothing="1"):
    path = tmp_path / "test_sample.py"
    path.write_text(f"import pytest, subprocess, sys, time, warnings\n{source}\n")
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", path]
    environment = os.environ | {"FASTNB_SKIP_NOTHING": skip_nothing}
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def test(): warnings.warn('old', DeprecationWarning)", "DeprecationWarning: old"),
        ("@pytest.mark.timeout(0.1)\ndef test(): time.sleep(60)", "Timeout"),
        ("@pytest.mark.xfail\ndef test(): assert False", "must name the exception"),
        ("@pytest.mark.xfail(raises=AssertionError)\ndef test(): 1 + ''", "TypeError"),
        ("@pytest.mark.xfail(raises=AssertionError)\ndef test(): pass", "XPASS"),
        ("def test(): pytest.importorskip('absent')", "FASTNB_SKIP_NOTHING is set"),
        ("pytest.importorskip('absent')\ndef test(): pass", "FASTNB_SKIP_NOTHING is set"),
    ],
)
def test_pytest_settings_fail_unreliable_test(tmp_path, source, expected):
    process = run_pytest(tmp_path, source)
    assert process.returncode != 0 and expected in process.stdout + process.stderr


def test_missing_module_is_skipped_by_default(tmp_path):
    process = run_pytest(tmp_path, "def test(): pytest.importorskip('absent')", skip_nothing="")
    assert process.returncode == 0 and "1 skipped" in process.stdout


def test_every_test_has_a_timeout(pytestconfig):
    assert float(pytestconfig.getini("timeout")) > 0


def test_deprecation_fails_a_child_process():
    program = "import warnings; warnings.warn('old', DeprecationWarning)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 1
