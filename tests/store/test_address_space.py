"""A model at the default `max_tokens` works in the 256 MB of address space that Dovecot allows."""

import contextlib
import json
import random
import resource
import sqlite3
import subprocess
import sys
from string import ascii_lowercase

import pytest

from fastnb import Classifier, Settings, models
from tests.support import SPAM, build_mail, run_command
from tools.sample_mail import generate_messages, iter_random_texts, write_mbox

# Runs in a subprocess, whose kernels have no bounds checks.
FILL_MODEL_SCRIPT = """
import sys, fastnb
from tests.support import build_mixed_mail
from tools.sample_mail import iter_random_texts
classifier = fastnb.Classifier()
classifier.learn_many(iter_random_texts(7_350, 500), "ham")
classifier.learn_many(*build_mixed_mail(60))
classifier.save(sys.argv[1])
"""


def run_limited(*arguments, path, input=b""):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_AS, (256 << 20,) * 2)

    process = run_command(*arguments, "--model", path, input=input, preexec_fn=set_limit)
    assert process.stderr == b""
    return process.stdout


def read_generation(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return json.loads(connection.execute("SELECT json FROM header").fetchone()[0])["generation"]


@pytest.fixture
def full_model_path(tmp_path):
    subprocess.run([sys.executable, "-c", FILL_MODEL_SCRIPT, tmp_path / "full"], check=True)
    yield tmp_path / "full"
    (tmp_path / "full").unlink()


@pytest.mark.long
def test_compaction_and_sweep_fit_memory_limit(full_model_path, tmp_path):
    path = full_model_path
    max_tokens, events = Settings().max_tokens, set()
    for i, text in enumerate(iter_random_texts(8, 50_000, seed=1)):  # 500 KB each
        old_generation, token_count = read_generation(path), Classifier.open(path).info().tokens
        correction = build_mail(text, f"Subject: {i}")
        assert b"1 new" in run_limited(
            "train", "--again", "--spam", "-", path=path, input=correction
        )
        was_swept = Classifier.open(path).info().tokens < token_count
        events.add(
            "sweep"
            if was_swept
            else "journal"
            if read_generation(path) == old_generation
            else "compaction"
        )
        assert b"log-odds=" in run_limited("filter", path=path, input=correction)
    assert events == {"journal", "compaction", "sweep"}
    assert 0.89 * max_tokens < Classifier.open(path).info().tokens < 0.93 * max_tokens

    large_mail = SPAM + b"Content-Type: image/png\n\n" + b"A" * (25 << 20)
    assert b"log-odds=" in run_limited("filter", path=path, input=large_mail)
    assert b"1 new" in run_limited("train", "--again", "--spam", "-", path=path, input=large_mail)
    old_generation = read_generation(path)
    rng = random.Random(0)  # maximises the number of distinct keys in one mail
    dense_mail = build_mail(
        " ".join("".join(rng.choices(ascii_lowercase, k=3)) for _ in range(1 << 19))
    )
    assert b"1 new" in run_limited("train", "--again", "--spam", "-", path=path, input=dense_mail)
    assert b"log-odds=" in run_limited("filter", path=path, input=dense_mail)
    mbox = write_mbox(tmp_path / "box", [correction, *generate_messages("ham", 60) * 50])
    assert b"Forgot 61" in run_limited("forget", mbox, path=path)
    assert b"1 new" in run_limited("train", "--again", "--ham", "-", path=path, input=correction)
    assert b"Forgot 1" in run_limited("forget", "-", path=path, input=correction)
    assert read_generation(path) != old_generation
    models.check(path)
