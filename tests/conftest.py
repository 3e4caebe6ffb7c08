"""In-process tests run bounds-checked kernels. Subprocesses run the release kernels."""

import compileall
import os

import hypothesis
import pytest

from fastnb import Classifier
from fastnb.kernels.abi.api import get_kernels
from tests.support import ROOT, build_mixed_mail, start_command

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Run the slow files directly in tests/ first, to balance the load across workers."""
    items.sort(key=lambda item: item.path.parent != ROOT / "tests")


def pytest_configure():
    """Set PYTHONWARNINGS, since pytest's `filterwarnings` does not apply to subprocesses."""
    os.environ["PYTHONWARNINGS"] = "error::DeprecationWarning,error::FutureWarning"


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    # If writing bytecode is disabled, each subprocess would otherwise recompile the sources.
    compileall.compile_dir(ROOT / "fastnb", quiet=2)
    compile_process = start_command("compile")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTNB_BOUNDSCHECK", "1")
        get_kernels()
    assert compile_process.communicate()[1] == b""


@pytest.fixture(autouse=True)
def isolated_default_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", os.fspath(tmp_path / "data"))
    monkeypatch.delenv("FASTNB_MODEL", raising=False)


@pytest.fixture
def trained_classifier():
    classifier = Classifier()
    classifier.learn_many(*build_mixed_mail(60))
    return classifier


@pytest.fixture
def model_path(trained_classifier, tmp_path):
    trained_classifier.save(tmp_path / "model.fastnb")
    return tmp_path / "model.fastnb"
