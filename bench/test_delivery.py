"""Per-message latency: start-up, `fastnb filter` and the server."""

import itertools
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench.timing import FASTNB, make_process_job, measure_seconds
from bench.workloads import get_corpus
from tests.support import ROOT, find_program
from tools.spamd_client import build_request, send_request


@pytest.fixture(scope="module")
def mail_files(workloads):
    mails = get_corpus("spamassassin").messages[::10]
    return [workloads.write_file(f"mail-{index}", mail) for index, mail in enumerate(mails)]


def make_cycling_job(paths, *command, stdout=None):
    path_cycle = itertools.cycle(paths)
    return lambda: make_process_job(*command, stdin=next(path_cycle), stdout=stdout)()


def test_filter_latency_meets_target(workloads, timer, metrics, mail_files):
    filter_job = make_cycling_job(
        mail_files[::10],
        FASTNB,
        "filter",
        "--model",
        workloads.model,
        stdout=workloads.directory / "fastnb.out",
    )
    bogofilter_job = make_cycling_job(mail_files[::10], *workloads.bogofilter.command, "-p", "-e")
    fastnb_time, python_time, peer_time = timer(
        filter_job, make_process_job(sys.executable, "-c", "pass"), bogofilter_job, rounds=60
    )
    assert b"log-odds=" in (workloads.directory / "fastnb.out").read_bytes()
    metrics.record_low(
        "filter: times python -c pass", fastnb_time / python_time, 3, f"{1000 * fastnb_time:.0f} ms"
    )
    metrics.record_low("filter: times bogofilter -p -e", fastnb_time / peer_time)


def test_build_time_and_first_mail_latency_meet_targets(
    workloads, timer, metrics, mail_files, tmp_path
):
    source_directory, install_directory = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "fastnb", source_directory / "fastnb", ignore=shutil.ignore_patterns("*.kernels")
    )
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    install_arguments = (
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        install_directory,
        source_directory,
    )
    (build_time,) = timer(make_process_job(sys.executable, *install_arguments), rounds=1)
    metrics.record_low("building and installing: seconds", build_time, 180)
    isolated_environment = f"PYTHONPATH={install_directory}", "HOME=/dev/null", "TMPDIR=/dev/null"
    command = "env", "-i", *isolated_environment, sys.executable, "-P", "-m", "fastnb", "filter"
    first_mail_job = make_process_job(
        *command, "--model", workloads.model, stdin=mail_files[0], stdout=tmp_path / "out"
    )
    metrics.record_low("the first mail after that: seconds", measure_seconds(first_mail_job), 1)
    assert b"log-odds=" in (tmp_path / "out").read_bytes()


@pytest.fixture
def port(workloads):
    log_path = workloads.directory / "server.log"
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(
            [FASTNB, "serve", "--port", "0", "--model", workloads.model], stderr=log_file
        ) as server,
    ):
        while server.poll() is None and "listening" not in log_path.read_text():
            time.sleep(0.05)
        yield int(log_path.read_text().rpartition(":")[2])
        server.terminate()


def test_server_latency_meets_target(workloads, timer, metrics, mail_files, port, is_quick):
    spamc_job = make_cycling_job(
        mail_files, find_program("spamc"), "-x", "-d", "127.0.0.1", "-p", port
    )
    fastnb_time, peer_time = timer(
        spamc_job,
        make_cycling_job(mail_files, *workloads.bogofilter.command, "-p", "-e"),
        rounds=len(mail_files),
    )
    metrics.record_low(
        "spamc: times bogofilter -p -e",
        fastnb_time / peer_time,
        1.5,
        f"{1000 * fastnb_time:.1f} ms",
    )

    def check_mail(data):
        assert b"0 EX_OK" in send_request(port, data)

    requests = [
        build_request("CHECK", mail)
        for mail in get_corpus("spamassassin").messages[:: 10 if is_quick else 1]
    ]
    for client_count in (1, 32):
        with ThreadPoolExecutor(client_count) as pool:
            start = time.perf_counter()
            latencies = list(
                pool.map(lambda data: measure_seconds(lambda: check_mail(data)), requests)
            )
            rate = len(requests) / (time.perf_counter() - start)
        metrics.record_high(f"server, {client_count} client(s): requests/s", rate)
        metrics.record_low(
            f"server, {client_count} client(s): 99th percentile, ms",
            1000 * np.percentile(latencies, 99),
        )
