"""`tools/run.py speed` prints consistent measurements. No test asserts a speed."""

import os
import re
import subprocess
import sys

import pytest

from bench.generated_mail import generate_corpus
from bench.peers.isolated.adapters import VowpalWabbit
from bench.peers.remote import RemotePeer
from fastnb import Classifier
from tests.support import ROOT, find_program
from tools import fetch_spamassassin
from tools.sample_mail import generate_messages

SMALL_RUN_OPTIONS = ["--messages", "100", "--megabytes", "1"]
ROW_PATTERN = re.compile(
    r"^  (learn|score)  (\S.*?) +([\d,.]+) +([\d,]+)(?:  fastnb is .*)?$", re.M
)
FASTNB_ROWS = [("learn", "fastnb"), ("score", "fastnb"), ("score", "fastnb, one thread")]
# Simulate a fresh install: no peers, and none of the libraries from the other extras.
MINIMAL_INSTALL_SCRIPT = """
import os, runpy, shutil, sys
os.environ["FASTNB_PEER_PYTHON"] = "absent"
shutil.which = lambda *_, **__: None
sys.modules.update(dict.fromkeys(["sklearn", "matplotlib", "pytest_benchmark"]))
runpy.run_module("bench.speed", run_name="__main__")
"""


def run_speed(*command, corpora_directory):
    environment = os.environ | {"FASTNB_CORPORA": str(corpora_directory), "FASTNB_SKIP_NOTHING": ""}
    command = [sys.executable, *command, *SMALL_RUN_OPTIONS]
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


def parse_number(text):
    return float(text.replace(",", ""))


def test_speed_runs_without_corpora_or_peers(tmp_path):
    output = run_speed("-c", MINIMAL_INSTALL_SCRIPT, corpora_directory=tmp_path)
    rows, mails = ROW_PATTERN.findall(output), generate_corpus(100).messages
    assert "Generated mail" in output and [row[:2] for row in rows] == FASTNB_ROWS
    for (*_, megabytes_per_second, messages_per_second), timed_mails in zip(
        rows, (mails[::2], *[mails[1::2]] * 2), strict=True
    ):
        mean_megabytes = sum(map(len, timed_mails)) / len(timed_mails) / 1e6
        assert parse_number(megabytes_per_second) == pytest.approx(
            parse_number(messages_per_second) * mean_megabytes, abs=0.06
        )
    half_lives = re.findall(r"^ +([\d,]+) +([\d,.]+)$", output, re.M)
    assert len(half_lives) == 5
    for expected, actual in half_lives:
        assert parse_number(actual) == pytest.approx(parse_number(expected), rel=1e-4)
    install_hints = output.partition("Not found")[2]
    for command in ("install bogofilter-bdb", "run.py peers", "fetch_spamassassin.py"):
        assert command in install_hints


@pytest.mark.long
def test_speed_includes_available_peers_and_corpora(tmp_path):
    find_program("bogofilter-bdb"), find_program("crm"), RemotePeer(VowpalWabbit)
    labelled_messages = [
        (message, label) for label in ("ham", "spam") for message in generate_messages(label, 20)
    ]
    fetch_spamassassin.pack_corpus(labelled_messages, tmp_path / "spamassassin.tar.xz")
    tables, _, install_hints = run_speed(
        "tools/run.py", "speed", corpora_directory=tmp_path
    ).partition("Not found")
    generated_table, corpus_table = tables.split("Real mail: the spamassassin corpus")
    for table in (generated_table, corpus_table):
        rows = {
            (operation, implementation.partition(",")[0])
            for operation, implementation, *_ in ROW_PATTERN.findall(table)
        }
        for name in ("fastnb", "bogofilter", "CRM114", "Vowpal Wabbit"):
            assert {("learn", name), ("score", name)} <= rows and f"  {name}:" not in install_hints
    assert "nvdimm" in install_hints and "spamassassin" not in install_hints


def test_generated_mail_has_realistic_size_and_vocabulary():
    mails, labels = generate_corpus(1000)
    classifier = Classifier(rule="counts")
    assert classifier.learn_many(mails, labels).new == 1000
    assert 4e6 < sum(map(len, mails)) < 7e6 and classifier.info().tokens > 100_000
