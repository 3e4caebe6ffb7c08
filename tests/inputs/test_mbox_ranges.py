"""A mailbox split at any byte offsets gives the same messages as a full read."""

import gzip
import itertools
import os
import random
import re

import pytest

import fastnb
from fastnb.inputs import chunks
from fastnb.inputs.mailboxes import mbox
from fastnb.kernels.abi.constants import MAX_MESSAGE_BYTES
from tests.mbox_samples import DATELESS_ENVELOPE, build_edge_case_mbox, read_entries
from tests.support import ENVELOPE, HAM, MAIL_FORMS, SPAM, assert_fails, run_command
from tools.sample_mail import generate_messages, write_mbox

pytestmark = pytest.mark.filterwarnings("ignore::fastnb.MailboxWarning")


def read_ranges(path, split_offsets=()):
    """Return the entries of all ranges in order, and each range's counts of skipped messages."""
    ranges = itertools.pairwise([0, *sorted(split_offsets), None])
    mailboxes = [fastnb.Mailbox(path, start=start, stop=stop) for start, stop in ranges]
    all_entries = [entry for mailbox in mailboxes for entry in read_entries(mailbox.iter_chunks())]
    skip_counts = [(mailbox.skipped.deleted, mailbox.skipped.internal) for mailbox in mailboxes]
    return all_entries, skip_counts


def assert_split_matches_full_read(path, split_offsets):
    expected, [expected_skipped] = read_ranges(path)
    actual, skip_counts = read_ranges(path, split_offsets)
    assert actual == expected
    assert tuple(map(sum, zip(*skip_counts, strict=True))) == expected_skipped


@pytest.mark.parametrize("path", sorted(MAIL_FORMS.glob("*.mbox")), ids=lambda path: path.name)
def test_fixture_split_at_every_byte_matches_full_read(path):
    assert_split_matches_full_read(path, range(path.stat().st_size + 2))


@pytest.mark.parametrize("seed", range(40))
def test_random_mbox_split_matches_full_read(tmp_path, monkeypatch, seed):
    rng, data, path = random.Random(seed), build_edge_case_mbox(seed), tmp_path / "box"
    path.write_bytes(data)
    expected, _ = read_ranges(path)
    assert len(expected) > 20
    if seed % 2:  # make headers and Content-Length spans cross read boundaries
        monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.randint(200, 9000))
        monkeypatch.setattr(mbox, "_TAIL_BYTES", rng.randint(1, 200))
    from_offsets = [offset for offset in range(len(data)) if data.startswith(b"From ", offset)]
    split_offsets = [
        offset + rng.choice([-2, -1, 0, 0, 0, 1]) for offset in from_offsets if offset > 1
    ]
    assert_split_matches_full_read(path, split_offsets + rng.sample(range(len(data)), 30))
    for i, (offset, *_) in enumerate(expected):
        mailbox = fastnb.Mailbox(path, start=offset, stop=offset + 1)
        assert read_entries(mailbox.iter_chunks()) == [expected[i]]


@pytest.mark.parametrize("recode", [gzip.compress, lambda data: data.replace(b"\n", b"\r")])
def test_ranges_of_unseekable_mbox_match_plain_mbox(tmp_path, recode):
    data = build_edge_case_mbox(1).replace(b"\r", b"")
    (tmp_path / "plain").write_bytes(data)
    (tmp_path / "other").write_bytes(recode(data))
    split_offsets = random.Random(0).sample(range(len(data)), 30)
    assert read_ranges(tmp_path / "other", split_offsets) == read_ranges(
        tmp_path / "plain", split_offsets
    )


def test_split_honours_content_length_ending_at_dateless_separator(tmp_path):
    body = b"forwarded:\n\n" + ENVELOPE + HAM
    data = (DATELESS_ENVELOPE + b"To: bob\nContent-Length: %d\n\n%s" % (len(body), body)) * 3
    (tmp_path / "box").write_bytes(data)
    assert len(read_ranges(tmp_path / "box")[0]) == 3
    assert_split_matches_full_read(tmp_path / "box", range(len(data)))


def test_split_honours_maximum_content_length(tmp_path):
    entry = ENVELOPE + HAM + b"\n"
    body = entry * ((MAX_MESSAGE_BYTES - 99) // len(entry))
    path = tmp_path / "box"
    path.write_bytes(entry + ENVELOPE + b"Content-Length: %d\n\n" % len(body) + body + entry)
    assert len(read_ranges(path)[0]) == 3
    assert_split_matches_full_read(path, [len(body) // 2, len(body)])


def test_split_inside_oversized_message_matches_full_read(trained_classifier, tmp_path):
    huge_mail = SPAM + (b" " * 99 + b"\n") * (MAX_MESSAGE_BYTES // 80)
    path = write_mbox(tmp_path / "box", [HAM, huge_mail, SPAM])
    ranges = list(itertools.pairwise([0, 99, 9999, len(huge_mail) // 2, len(huge_mail), None]))
    actual = [mail for bounds in ranges for mail in fastnb.read_mailbox(path, *bounds)]
    assert actual == [HAM, huge_mail, SPAM]
    scores = [
        score
        for start, stop in ranges
        for score in trained_classifier.score_mailbox(path, start=start, stop=stop)
    ]
    assert scores == trained_classifier.score_mailbox(path).tolist()


def test_range_read_skips_most_of_large_file(tmp_path, monkeypatch):
    entry = ENVELOPE + b"Content-Length: %d\n" % len(HAM.partition(b"\n\n")[2]) + HAM + b"\n"
    entry_count = 3 * MAX_MESSAGE_BYTES // len(entry)
    (tmp_path / "box").write_bytes(entry * entry_count)
    offsets, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *args: offsets.append(args[2]) or preadv(*args))
    start = (entry_count - 9) * len(entry) - 20
    assert len(list(fastnb.read_mailbox(tmp_path / "box", start, start + 2 * len(entry)))) == 2
    assert min(filter(None, offsets)) > start - 1.1 * MAX_MESSAGE_BYTES


@pytest.mark.parametrize("data", [HAM, ENVELOPE + b"X-Status: D\n" + HAM])
def test_single_message_belongs_to_range_containing_offset_0(tmp_path, data):
    (tmp_path / "one").write_bytes(data)
    ranges = [(0, 0), (0, 1), (1, None), (1 << 70, None)]
    counts = [len(list(fastnb.read_mailbox(tmp_path / "one", *bounds))) for bounds in ranges]
    assert counts == [0, 1, 0, 0]


@pytest.fixture
def mbox_range(tmp_path):
    """The path of an mbox of 10 mails, and the `start` and `stop` that select indices 2 to 4."""
    path = write_mbox(tmp_path / "box", generate_messages("spam", 10))
    offsets = [offset for offset, *_ in read_ranges(path)[0]]
    return path, {"start": offsets[2] - 5, "stop": offsets[4] + 1}


def test_mailbox_methods_accept_start_and_stop(trained_classifier, mbox_range):
    path, bounds = mbox_range
    rows = list(trained_classifier.classify_mailbox(path))[2:5]
    expected = [row._replace(index=index) for index, row in enumerate(rows)]
    assert list(trained_classifier.classify_mailbox(path, **bounds)) == expected
    assert trained_classifier.score_mailbox(path, **bounds).tolist() == [
        row.log_odds for row in rows
    ]
    assert fastnb.Classifier().learn_mailbox(path, "spam", **bounds).new == 3
    multi_classifier = fastnb.MultiClassifier()
    assert multi_classifier.learn_mailbox(path, "offers", **bounds).new == 3
    assert len(multi_classifier.classify_mailbox(path, **bounds)) == 3


def test_commands_accept_start_and_stop(model_path, mbox_range):
    path, bounds = mbox_range
    flags = [f"--{name}={offset}" for name, offset in bounds.items()]

    def run_score(*arguments, **options):
        lines = run_command(
            "score", *arguments, "--model", model_path, **options
        ).stdout.splitlines()
        return [line.split(b"\t")[2:] for line in lines[1:]]

    expected = run_score(path)[2:5]
    assert run_score(path, *flags) == run_score("-", *flags, input=path.read_bytes()) == expected
    by_offset, by_index = (
        run_command("explain", path, flag, "--model", model_path)
        for flag in (flags[0], "--index=2")
    )
    # Message indices are relative to the start of the range.
    assert by_offset.stdout == re.sub(rb"(index: +)2", rb"\g<1>0", by_index.stdout)
    assert "one mailbox" in assert_fails("score", path, path, *flags, status=2)
    assert "before" in assert_fails("score", path, "--start=9", "--stop=8", status=2)
    assert "is a directory" in assert_fails(
        "score", path.parent, "--start=1", "--model", model_path
    )


@pytest.mark.parametrize(
    ("start", "stop", "error_type"),
    [(-1, None, ValueError), (0, -1, ValueError), (5, 4, ValueError), (0.5, None, TypeError)],
)
def test_read_mailbox_rejects_invalid_range(mbox_range, start, stop, error_type):
    with pytest.raises(error_type, match=r"start|stop"):
        fastnb.read_mailbox(mbox_range[0], start, stop)


def test_read_mailbox_rejects_range_for_directory_or_mailbox_object(mbox_range, tmp_path):
    with pytest.raises(fastnb.MailboxError, match="is a directory"):
        fastnb.read_mailbox(tmp_path, stop=100)
    with pytest.raises(ValueError, match="Mailbox"):
        fastnb.read_mailbox(fastnb.Mailbox(mbox_range[0]), start=100)
