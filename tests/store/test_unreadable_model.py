"""An unreadable model is distinguished from a corrupt one, and is not modified."""

import os
import subprocess
import sys

import pytest

from fastnb import Classifier
from fastnb.errors import UnreadableModelError
from tests.support import FASTNB, SPAM, find_program

# Each path under the test's directory, and the expected cause when its mode is 0.
CAUSE_BY_PATH = {
    "site/model": "permission denied for the file",
    "site": "permission denied for a parent directory",
    "site/model-journal": "permission denied for {directory}/site/model-journal",
}
OPEN_SCRIPT = """
import fastnb, sys
try:
    fastnb.Classifier.open(sys.argv[1], readonly=sys.argv[2] == "read")
except fastnb.ModelError as error:
    print(type(error).__name__, isinstance(error, PermissionError))
"""
DESCRIPTOR_LIMIT_SCRIPT = """
import fastnb, resource, sys
classifier = fastnb.Classifier.open(sys.argv[1])
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try:
    classifier.info()
except fastnb.ModelError as error:
    print(type(error).__name__, error)
"""


def run_unprivileged(*command):
    # File modes do not restrict root, so map it to another user id.
    user_prefix = [find_program("unshare"), "--map-user=1000", "--map-group=1000"] * (
        os.geteuid() == 0
    )
    return subprocess.run(
        [*user_prefix, *command], input=SPAM.decode(), capture_output=True, text=True
    )


@pytest.fixture(params=CAUSE_BY_PATH)
def unreadable_model(request, model_path, tmp_path):
    """The path of an unreadable model, and the expected error message."""
    (tmp_path / "site").mkdir()
    path, denied_path = tmp_path / "site/model", tmp_path / request.param
    path.write_bytes(model_path.read_bytes())
    if not denied_path.exists():
        denied_path.write_bytes(b"left by another user's writer")
    denied_path.chmod(0)
    cause = CAUSE_BY_PATH[request.param].format(directory=tmp_path)
    yield path, f"cannot read the model {path}: {cause}"
    denied_path.chmod(0o700)
    assert path.read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize("access_mode", ["read", "write"])
def test_open_raises_permission_error(unreadable_model, access_mode):
    process = run_unprivileged(sys.executable, "-c", OPEN_SCRIPT, unreadable_model[0], access_mode)
    assert process.stdout == "UnreadableModelError True\n", process.stderr


@pytest.mark.parametrize("command", ["info", "check", "export", "score -", "forget -"])
def test_commands_report_cause(unreadable_model, command):
    path, expected_error = unreadable_model
    process = run_unprivileged(*FASTNB, *command.split(), "--model", path)
    assert (process.returncode, process.stderr) == (1, f"fastnb: {expected_error}\n")


@pytest.mark.parametrize("options", [("--model", "--base"), ("--base", "--model")])
def test_unreadable_user_or_base_model_is_not_treated_as_missing(
    unreadable_model, model_path, options
):
    path, expected_error = unreadable_model
    process = run_unprivileged(*FASTNB, "is-spam", options[0], path, options[1], model_path)
    assert (process.returncode, process.stderr) == (1, f"fastnb: {expected_error}\n")


def test_rebuild_does_not_replace_unreadable_model(unreadable_model):
    process = run_unprivileged(
        *FASTNB, "train", "--rebuild", "--spam", "-", "--model", unreadable_model[0]
    )
    assert process.returncode == 1 and "permission denied" in process.stderr.lower()


def test_open_rejects_symlink_loop(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UnreadableModelError, match="symbolic links"):
        Classifier.open(tmp_path / "loop")


def test_descriptor_exhaustion_is_not_reported_as_permission_error(model_path):
    output = run_unprivileged(sys.executable, "-c", DESCRIPTOR_LIMIT_SCRIPT, model_path).stdout
    assert output.startswith("UnreadableModelError") and "too many files" in output
