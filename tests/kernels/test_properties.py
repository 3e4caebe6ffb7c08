"""No input causes an out-of-bounds access, and results do not depend on how the API is called."""

import array
import math
import random
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fastnb
from fastnb import Classifier
from fastnb.inputs import chunks
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import MAX_TEXT_BYTES
from fastnb.model.tables import create_table
from fastnb.runtime import image
from fastnb.runtime.buffers import Bytes, Ints
from tests.support import (
    ENVELOPE,
    MAIL_FORMS,
    build_mail,
    build_mixed_mail,
    load_raw_mail,
    run_command,
)

SAMPLES = [path.read_bytes() for path in sorted(MAIL_FORMS.glob("*.*m*"))]
SYNTAX_FRAGMENTS = [
    *rb"""=? ?= ?B? ?q? = =0 -- < > </ <!-- --> & &# &#x &amp ; : " ' ( ) \ * *0*= % :// @ . [ ]
    <style> <a From boundary= charset= name= utf-16 gbk koi8-r [SPAM] ***""".split(),
    *(
        b"\n",
        b"\r\n",
        b"\n\n",
        b"\n ",
        b"\0",
        b"\xff",
        b"\xe4\xb8",
        b"\xcc\x81",
        "中".encode(),
        ENVELOPE,
    ),
    *(
        b"\nContent-Type: %s\n" % media_type
        for media_type in (b"text/html", b"message/rfc822", b"multipart/digest; boundary=m1")
    ),
    *(b"\nContent-Transfer-Encoding: base64\n", b"\nContent-Length: 9\n", b"\n--m1\n", b"x" * 63),
]


def iter_mutated_mail(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        data = bytearray(rng.choice(SAMPLES))
        for _ in range(rng.randrange(12)):
            offset = rng.randint(0, len(data))
            data[offset : offset + rng.choice([0, 0, 1, 5, 40])] = rng.choice(
                [*SYNTAX_FRAGMENTS, rng.randbytes(3)]
            )
        yield bytes(data[: rng.choice([None, rng.randint(0, len(data))])])


def test_bounds_checks_are_enabled():
    with pytest.raises(IndexError):
        get_kernels().find_next_separator(Bytes.wrap_buffer(bytearray(b"unpadded")), 0, True)


@pytest.mark.parametrize("rule", ["adaptive", "counts"])
def test_mutated_mail_scores_equally_singly_and_in_batch(rule):
    messages, classifier = list(iter_mutated_mail(rule, 20_000)), Classifier(rule=rule)
    classifier.learn_many(messages[:2000], ["ham", "spam"] * 1000, ids=range(2000))
    scores = classifier.score_many(messages, threads=1)
    assert np.isfinite(scores).all()
    assert scores.tolist() == [classifier.score(message) for message in messages]
    for thread_count in (2, 7):
        assert (
            classifier.score_many(iter(messages), threads=thread_count).tolist() == scores.tolist()
        )


@given(
    st.binary(max_size=400) | st.lists(st.sampled_from(SYNTAX_FRAGMENTS), max_size=60).map(b"".join)
)
@settings(max_examples=500)
@example("see http://ก and ://中".encode())
def test_arbitrary_bytes_are_learned_scored_and_explained(data):
    classifier = Classifier()
    for message in (data, build_mail(data, "Content-Type: text/html"), b"Subject:" + data):
        classifier.learn(message, "spam")
        clues = classifier.explain(message)
        assert math.isfinite(classifier.score(message))
        assert {clue[:2] for clue in clues} == set(fastnb.tokens(message))


HTML_HEADER = b"Content-Type: text/html\n\n"
PATHOLOGICAL_PATTERNS = [
    *(
        (HTML_HEADER, unit)
        for unit in (b"<", b"<a b='", b'<a b=" >', b"<style>", b"<!-- >", b"&", b"&nGt;", b"<a ://")
    ),
    *(
        (b"\n", unit)
        for unit in (b"!", b"a ", b"://", "中".encode(), "é\u0301".encode(), "©".encode(), b"\xff")
    ),
    *(
        (b"", unit)
        for unit in (
            b"a:\n",
            b"Subject: =?a?b?\n",
            b"From \n",
            b"X",
            b"Content-Type: message/rfc822\n\n",
        )
    ),
    *((b"Subject: ", unit) for unit in (b"=?", b"=?gbk?q?=ff?= =?big5?q?=ff?=", b"[SPAM]", b"*")),
    (b"Content-Type: text/plain; charset=cp874\n\n", b"\xa1"),
    (b"Content-Type: text/html; charset=shift_jis\n\n", b"\xb1"),
    (b"Content-Transfer-Encoding: quoted-printable\n\n=", b" "),
    (b"Content-Transfer-Encoding: base64\n\n", b"=\n"),
    (
        b"Content-Type: multipart/mixed; boundary=b\n\n",
        b"--b\nContent-Type: multipart/mixed; boundary=b\n\n",
    ),
    (b"Content-Type: text/plain", b"; charset*1=a"),
]


@pytest.mark.parametrize(("prefix", "unit"), PATHOLOGICAL_PATTERNS)
def test_pathological_mail_stays_in_bounds(trained_classifier, tmp_path, prefix, unit):
    message = prefix + unit * (3 * MAX_TEXT_BYTES // 2 // len(unit))
    trained_classifier.learn(message, "spam")
    (tmp_path / "flood.eml").write_bytes(message)
    (row,) = trained_classifier.classify_mailbox(tmp_path / "flood.eml")
    assert math.isfinite(row.log_odds)


@pytest.mark.parametrize("seed", range(4))
def test_rows_do_not_depend_on_chunk_size(trained_classifier, tmp_path, monkeypatch, seed):
    path = tmp_path / "mutants.mbox"
    path.write_bytes(
        b"".join(ENVELOPE + message + b"\n" for message in iter_mutated_mail(seed, 1500))
    )
    expected = list(fastnb.read_mailbox(path)), list(trained_classifier.classify_mailbox(path))
    assert len(expected[0]) > 1000
    for chunk_bytes in (1, 97, 4097, 30_011):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
        assert (
            list(fastnb.read_mailbox(path)),
            list(trained_classifier.classify_mailbox(path)),
        ) == expected


@pytest.mark.parametrize("half_life", [None, 7.5])
def test_batch_learning_equals_sequential_learning(half_life):
    messages, labels = build_mixed_mail(100)
    batch, sequential = (Classifier(rule="counts", half_life=half_life) for _ in range(2))
    batch.learn_many(messages, labels, threads=3)
    for message, label in zip(messages, labels, strict=True):
        sequential.learn(message, label)
    assert batch.score_many(messages).tolist() == sequential.score_many(messages).tolist()


SCORE_MAILBOX_SCRIPT = """
import sys, fastnb
print(fastnb.Classifier.open(sys.argv[1]).score_mailbox(sys.argv[2]).tolist())
"""


@pytest.mark.long
def test_all_runnable_builds_give_equal_scores(tmp_path, monkeypatch):
    features = llvm.get_host_cpu_features()
    builds = image.select_runnable_builds({name for name in features if features[name]})
    messages = [*load_raw_mail("modern-spam")[:200], *iter_mutated_mail(0, 400)]
    classifier, maildir = Classifier(), tmp_path / "mail"
    classifier.learn_many(messages[::2], ["ham", "spam"] * 150, ids=range(300))
    classifier.save(tmp_path / "model")
    (maildir / "cur").mkdir(parents=True)
    for i, message in enumerate(messages):
        (maildir / "cur" / str(i)).write_bytes(message)
    command = [sys.executable, "-c", SCORE_MAILBOX_SCRIPT, tmp_path / "model", maildir]
    expected = subprocess.run(command, capture_output=True, check=True).stdout
    for build in builds:
        monkeypatch.setenv("FASTNB_CPU", build)
        assert f"for {build} ".encode() in run_command("compile").stdout
        assert subprocess.run(command, capture_output=True, check=True).stdout == expected
    assert len(set(expected.split())) > 200


def test_repeated_new_key_gets_one_slot_for_any_salt():
    keys = Ints.copy_buffer(array.array("q", [*range(1, 71)] * 3))
    for salt in range(1, 40):
        table, slot_indices = create_table(salt * 0x1234567890ABCDF, 400), Ints.allocate(300)
        get_kernels().add_keys(table, keys, slot_indices)
        actual = slot_indices.view[: len(keys)].tolist()
        assert (
            actual == actual[:70] * 3
            and len(set(actual)) == table.key_count == 70
            and min(actual) >= 0
        )
