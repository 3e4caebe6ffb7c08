from pathlib import Path

import pytest

from bench.recorder import MetricRecorder
from bench.timing import JobTimer
from bench.workloads import Workloads

TIMEOUT_SECONDS = 3600
METRICS_KEY = pytest.StashKey[MetricRecorder]()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="small inputs, and no speed targets")
    parser.addoption("--save", type=Path, help="write this run's metrics to a JSON file")
    parser.addoption("--against", type=Path, help="flag metrics that are worse than in that file")


def pytest_collection_modifyitems(items):
    """Raise the timeout: a first run records the peers' scores, which takes many minutes."""
    for item in items:
        item.add_marker(pytest.mark.timeout(TIMEOUT_SECONDS))


def pytest_configure(config):
    config.stash[METRICS_KEY] = MetricRecorder(config.getoption("--against"))


@pytest.fixture(scope="session")
def is_quick(request):
    return request.config.getoption("--quick")


@pytest.fixture
def metrics(request):
    return request.config.stash[METRICS_KEY]


@pytest.fixture(scope="session")
def workloads(tmp_path_factory, is_quick):
    return Workloads(tmp_path_factory.mktemp("work"), is_quick)


@pytest.fixture
def timer(benchmark, is_quick):
    return JobTimer(benchmark, is_quick)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a benchmark if a metric that it recorded misses its target or has regressed."""
    metrics = item.config.stash[METRICS_KEY]
    existing_names = set(metrics.by_name)
    result = yield
    names = [name for name in metrics.by_name if name not in existing_names]
    if item.config.getoption("--quick") and "timer" in item.fixturenames:
        metrics.by_name |= {name: metrics.by_name[name]._replace(target=None) for name in names}
    item.user_properties += [("metric", metrics.format_line(name)) for name in names]
    if failures := [metrics.format_line(name) for name in names if metrics.describe_failures(name)]:
        pytest.fail("\n".join(failures), pytrace=False)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Print each benchmark's metrics as soon as it ends, since a full run is long."""
    result = yield
    if lines := [line for kind, line in item.user_properties if kind == "metric"]:
        item.config.get_terminal_writer().write("\n".join(["", *lines, ""]), flush=True)
    return result


def pytest_terminal_summary(terminalreporter, config):
    metrics = config.stash[METRICS_KEY]
    terminalreporter.section("figures")
    for name in metrics.by_name:
        terminalreporter.line(metrics.format_line(name))
    if path := config.getoption("--save"):
        metrics.save(path)
