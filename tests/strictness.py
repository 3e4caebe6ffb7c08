"""A pytest plugin that rejects `xfail` without `raises`, and can turn skips into failures."""

import os

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if any("raises" not in marker.kwargs for marker in item.iter_markers("xfail")):
            raise pytest.UsageError(f"{item.nodeid}: xfail must name the exception in raises=")


def fail_if_skipped(report):
    """Mark a skipped `report` as failed if FASTNB_SKIP_NOTHING is set."""
    if os.environ.get("FASTNB_SKIP_NOTHING") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"FASTNB_SKIP_NOTHING is set. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    # A skipif marker selects a platform, so its skip is not a missing dependency.
    is_other_platform = any(marker.args[0] for marker in item.iter_markers("skipif"))
    return report if is_other_platform else fail_if_skipped(report)
