"""CI does not run the benchmarks, so check that they still import after a rename."""

import subprocess
import sys

from tests.support import ROOT


def test_benchmarks_are_collected_without_errors():
    arguments = [sys.executable, "-m", "pytest", "--collect-only", "-q", "bench"]
    process = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
