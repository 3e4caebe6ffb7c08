"""Threads that each read a byte range of an mbox give the same result as a serial read."""

import _thread
import errno
import os
import random
import time

import pytest

import fastnb
from fastnb.inputs.mailboxes import mbox_ranges
from fastnb.inputs.parallel import map_chunks
from fastnb.kernels.abi.constants import MAX_MESSAGE_BYTES
from tests.mbox_samples import build_edge_case_mbox, read_entries
from tests.support import ENVELOPE, HAM, MAIL_FORMS, SPAM
from tools.sample_mail import generate_messages, write_mbox

pytestmark = pytest.mark.filterwarnings("ignore::fastnb.MailboxWarning")


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(mbox_ranges, "MAX_RANGE_BYTES", 2000)


def summarise_read(mailbox, chunks):
    chunks = list(chunks)
    indices = [chunk.first_index + i for chunk in chunks for i in range(chunk.message_count)]
    return read_entries(chunks), indices, str(mailbox.skipped)


def iter_chunks_out_of_order(mailbox):
    """Read ranges in reverse, forcing each to search for its start, which threads rarely all do."""
    for mbox in mailbox.iter_work_items():
        ranges = list(mbox.iter_ranges())
        for i in range(0, len(ranges), 50):
            group = [byte_range.take_chunks() for byte_range in reversed(ranges[i : i + 50])]
            yield from (chunk for chunks in reversed(group) for chunk in chunks)


def assert_parallel_matches_serial(mailbox):
    expected = summarise_read(mailbox, mailbox.iter_chunks())
    assert summarise_read(mailbox, iter_chunks_out_of_order(mailbox)) == expected
    assert (
        summarise_read(mailbox, map_chunks(lambda chunk: chunk, mailbox.iter_work_items(), 5))
        == expected
    )


@pytest.mark.parametrize("seed", range(40))
def test_parallel_read_matches_serial_on_random_mboxes(tmp_path, monkeypatch, seed):
    rng, data = random.Random(seed), build_edge_case_mbox(seed)
    monkeypatch.setattr(mbox_ranges, "MAX_RANGE_BYTES", rng.choice([37, 300, 1111]))
    (tmp_path / "box").write_bytes(data)
    assert_parallel_matches_serial(fastnb.Mailbox(tmp_path / "box"))
    start = rng.randrange(len(data) // 4)
    assert_parallel_matches_serial(
        fastnb.Mailbox(tmp_path / "box", start=start, stop=start + len(data) // 2)
    )


@pytest.mark.parametrize("path", sorted(MAIL_FORMS.glob("*.mbox")), ids=lambda path: path.name)
def test_parallel_read_matches_serial_on_fixtures(tmp_path, monkeypatch, path):
    (tmp_path / "box").write_bytes(path.read_bytes() or ENVELOPE + HAM)
    monkeypatch.setattr(mbox_ranges, "MAX_RANGE_BYTES", 7)
    assert_parallel_matches_serial(fastnb.Mailbox(tmp_path / "box"))


def test_parallel_read_handles_oversized_message(trained_classifier, tmp_path):
    huge_mail = SPAM + (b" " * 99 + b"\n") * (MAX_MESSAGE_BYTES // 80)
    path = write_mbox(tmp_path / "box", [HAM, huge_mail, HAM, huge_mail])
    expected, actual = (
        list(trained_classifier.classify_mailbox(path, threads=count)) for count in (1, 4)
    )
    assert actual == expected
    assert [row.index for row in actual] == [0, 1, 2, 3]
    full_chunks = map_chunks(
        lambda chunk: chunk, fastnb.Mailbox(path).iter_work_items(keep_whole=True), 4
    )
    assert [text for _, text, _ in read_entries(full_chunks)] == [HAM, huge_mail] * 2


def test_learn_mailboxes_is_independent_of_thread_count(tmp_path, small_ranges):
    ham_path = write_mbox(tmp_path / "ham", [*generate_messages("ham", 90), SPAM])
    spam_path = write_mbox(tmp_path / "spam", [*generate_messages("spam", 70), SPAM])
    results = []
    for thread_count in (1, 4):
        classifier = fastnb.Classifier()
        with pytest.warns(UserWarning, match=f"{ham_path} and {spam_path}"):
            counts = classifier.learn_mailboxes(ham_path, spam_path, threads=thread_count)
        results.append((counts, classifier.score_mailbox(spam_path, threads=thread_count).tolist()))
    assert results[0] == results[1]
    assert results[0][0].new == 160


def test_skipped_mail_is_reported_once(trained_classifier, tmp_path, small_ranges):
    path = write_mbox(tmp_path / "box", [HAM, b"X-Status: D\n" + SPAM] * 50)
    with pytest.warns(fastnb.MailboxWarning, match="50 deleted") as warnings:
        assert len(trained_classifier.score_mailbox(path, threads=4)) == 50
    assert len(warnings) == 1


def test_parallel_read_stops_at_concurrent_truncation(trained_classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(mbox_ranges, "MAX_RANGE_BYTES", 200_000)
    entry = ENVELOPE + HAM + b"filler\n" * 9000 + b"\n"
    (tmp_path / "box").write_bytes(entry * 700)
    rows = trained_classifier.classify_mailbox(tmp_path / "box", threads=3)
    next(rows)
    os.truncate(tmp_path / "box", 500 * len(entry))
    assert [row.index for row in rows] == list(range(1, 500))


def test_read_error_names_path_and_leaks_no_thread(
    trained_classifier, tmp_path, monkeypatch, small_ranges
):
    path, preadv = write_mbox(tmp_path / "box", generate_messages("ham", 200)), os.preadv

    def preadv_with_error(descriptor, buffers, offset):
        if 20_000 < offset < 25_000:
            raise OSError(errno.EIO, "Input/output error")
        return preadv(descriptor, buffers, offset)

    monkeypatch.setattr(os, "preadv", preadv_with_error)
    initial_thread_count = _thread._count()
    with pytest.raises(fastnb.MailboxError, match=f"cannot read {path}"):
        trained_classifier.score_mailbox(path, threads=4)
    for _ in range(500):  # a worker thread exits shortly after it signals completion
        time.sleep(0.01 * (_thread._count() > initial_thread_count))
    assert _thread._count() <= initial_thread_count


@pytest.mark.parametrize("thread_count", [1, 3])
def test_buffer_is_reused_only_after_its_chunk_is_released(tmp_path, thread_count):
    mails = [b"Subject: %d\n\n" % number + b"filler\n" * 9000 for number in range(250)]
    mailbox = fastnb.Mailbox(write_mbox(tmp_path / "box", mails))
    retained_chunks = list(map_chunks(lambda chunk: chunk, mailbox.iter_work_items(), thread_count))
    assert [text for _, text, _ in read_entries(retained_chunks)] == mails
    buffers = list(
        map_chunks(lambda chunk: chunk.text.view.obj, mailbox.iter_work_items(), thread_count)
    )
    assert len(set(map(id, buffers))) < len(buffers) * 0.75
