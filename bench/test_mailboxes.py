"""`fastnb score` and `fastnb train` as processes, compared with bogofilter."""

import base64
import itertools
import random
import shutil

import pytest
import xxhash

from bench.peers.programs import Bogofilter, Crm114
from bench.timing import (
    FASTNB,
    make_process_job,
    measure_interleaved,
    measure_peak_megabytes,
    measure_seconds,
)
from bench.workloads import Workloads, get_corpus
from tools import corpora

VERDICT_STATUSES = (0, 1, 2)
SPEEDUP_TARGETS = {"spamassassin": 40, "modern-spam": 50}


def make_score_job(workloads, mailbox, *options, model=None, stdin=None):
    arguments = [mailbox, "--model", model or workloads.model, *options]
    return make_process_job(
        FASTNB, "score", *arguments, stdin=stdin, stdout=workloads.directory / "fastnb.out"
    )


def assert_all_scored(workloads, message_count, *, check_peer=True):
    assert (workloads.directory / "fastnb.out").read_bytes().count(b"\n") == message_count + 1
    assert (
        not check_peer
        or (workloads.directory / "peer.out").read_bytes().count(b"\n") == message_count
    )


def make_bogofilter_job(workloads, *options, stdin=None):
    output = workloads.directory / "peer.out"
    return make_process_job(
        *workloads.bogofilter.command,
        "-T",
        *options,
        stdin=stdin,
        stdout=output,
        expected_statuses=VERDICT_STATUSES,
    )


def read_and_hash(path):
    digest, buffer = xxhash.xxh3_64(), bytearray(1 << 19)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            digest.update(buffer)


@pytest.mark.parametrize("name", ["spamassassin", "modern-spam"])
def test_large_mbox_throughput_meets_target(workloads, timer, metrics, name):
    path, message_count = workloads.write_mbox(get_corpus(name).messages)
    jobs = (
        make_score_job(workloads, path, "--threads", 1),
        make_bogofilter_job(workloads, "-M", stdin=path),
        lambda: read_and_hash(path),
    )
    fastnb_time, single_thread_time, peer_time, read_time = timer(
        make_score_job(workloads, path), *jobs
    )
    assert_all_scored(workloads, message_count)
    megabytes = path.stat().st_size / 1e6
    metrics.record_high(
        f"{name} mbox: times bogofilter",
        peer_time / fastnb_time,
        SPEEDUP_TARGETS[name],
        f"{megabytes:.0f} MB",
    )
    metrics.record_high(
        f"{name} mbox, one thread: times bogofilter", peer_time / single_thread_time, 22
    )
    metrics.record_high(
        f"{name} mbox: MB/s",
        megabytes / fastnb_time,
        note=f"bogofilter {megabytes / peer_time:.1f}",
    )
    metrics.record_high(f"{name} mbox: messages/s", message_count / fastnb_time)
    metrics.record_high(f"{name} mbox, read and hashed only: MB/s", megabytes / read_time)
    metrics.record_low(
        f"{name} mbox: peak MB",
        measure_peak_megabytes(FASTNB, "score", path, "--model", workloads.model),
        200,
    )


def test_unseen_mail_throughput_is_recorded(workloads, metrics, tmp_path):
    """The large mbox benchmark, in contrast, scores both filters' `spamassassin` training set."""
    mails, labels = get_corpus("spamassassin")
    ham, spam = Workloads(tmp_path).write_class_mboxes(corpora.Corpus(mails[::2], labels[::2]))
    peer, model = Bogofilter(tmp_path / "bogofilter"), tmp_path / "model"
    peer.train(ham, spam)
    make_process_job(FASTNB, "train", "--ham", ham, "--spam", spam, "--model", model)()
    for name, test_mails in (
        ("the other half", mails[1::2]),
        ("nvdimm", get_corpus("nvdimm").messages),
    ):
        path, message_count = workloads.write_mbox(test_mails)
        peer_job = make_process_job(
            *peer.command,
            "-T",
            "-M",
            stdin=path,
            stdout=workloads.directory / "peer.out",
            expected_statuses=VERDICT_STATUSES,
        )
        jobs = (
            make_score_job(workloads, path, model=model),
            make_score_job(workloads, path, "--threads", 1, model=model),
            peer_job,
        )
        fastnb_time, single_thread_time, peer_time = measure_interleaved(*jobs)
        assert_all_scored(workloads, message_count)
        note = f"{path.stat().st_size / 1e6 / fastnb_time:.0f} MB/s"
        metrics.record_high(
            f"not learned, {name}: times bogofilter", peer_time / fastnb_time, note=note
        )
        metrics.record_high(
            f"not learned, {name}, one thread: times bogofilter", peer_time / single_thread_time
        )
        path.unlink()


def test_small_mbox_throughput_meets_target(workloads, timer, metrics, tmp_path):
    mails, labels = get_corpus("spamassassin")
    path, message_count = workloads.write_mbox(mails, 1)
    fastnb_time, peer_time = timer(
        make_score_job(workloads, path),
        make_bogofilter_job(workloads, "-M", stdin=path),
        timeout_seconds=8,
    )
    assert_all_scored(workloads, message_count)
    metrics.record_high("32 MB mbox: times bogofilter", peer_time / fastnb_time, 8)
    crm, sample = Crm114(tmp_path / "crm"), mails[::30]
    for mail, label in zip(sample, labels[::30], strict=True):
        crm.learn(mail, label, 0)
    rate = len(sample) / measure_seconds(lambda: list(map(crm.score, sample)))
    metrics.record_high(
        "32 MB mbox: times CRM114, at a process a message", message_count / fastnb_time / rate
    )


def test_maildir_throughput_meets_target(workloads, timer, metrics, is_quick):
    mails, message_count = get_corpus("spamassassin").messages, 6000 if is_quick else 60_000
    for subdirectory in ("cur", "new", "tmp"):
        (workloads.directory / "maildir" / subdirectory).mkdir(parents=True)
    for index in range(message_count):
        mail = corpora.as_mbox([mails[index % len(mails)]]).partition(b"\n")[2]
        workloads.write_file(f"maildir/cur/{1_700_000_000 + index}.M1P1.host:2,S", mail)
    fastnb_time, peer_time = timer(
        make_score_job(workloads, workloads.directory / "maildir"),
        make_bogofilter_job(workloads, "-B", workloads.directory / "maildir"),
        rounds=5,
    )
    assert_all_scored(workloads, message_count)
    metrics.record_high(
        "Maildir: times bogofilter -B", peer_time / fastnb_time, 10, f"{message_count} files"
    )


def test_input_and_output_variant_overhead_meets_target(workloads, timer, metrics):
    (path, _), output_directory = (
        workloads.write_mbox(get_corpus("spamassassin").messages),
        workloads.directory / "sorted",
    )
    output_directory.mkdir()
    sort_directories = (output_directory / str(index) for index in range(99))
    copy_paths = (output_directory / f"copy-{index}" for index in range(99))
    variants = {
        name: make_score_job(workloads, path, "--format", name)
        for name in ("csv", "jsonl", "table")
    }
    variants["standard input"] = make_score_job(workloads, "-", stdin=path)
    variants["a pipe"] = make_process_job(
        "sh", "-c", f"cat {path} | {FASTNB} score - --model {workloads.model}"
    )
    variants["--sort-into"] = lambda: make_score_job(
        workloads, path, "--sort-into", next(sort_directories)
    )()
    tsv_time, copy_time, *durations = timer(
        make_score_job(workloads, path),
        lambda: shutil.copyfile(path, next(copy_paths)),
        *variants.values(),
        rounds=5,
    )
    shutil.rmtree(output_directory)
    for name, duration in zip(variants, durations, strict=True):
        copy_overhead = copy_time if name in ("a pipe", "--sort-into") else 0
        metrics.record_low(
            f"{name}: times TSV{', less a copy' * bool(copy_overhead)}",
            (duration - copy_overhead) / tsv_time,
            1.5,
        )


def iter_mail_of_kind(kind):
    """Yield messages with the corpus's headers and bodies of the given `kind`."""
    rng = random.Random(0)
    alphabet = "оеаинтсрвлкмдпуяыьгзбчйхжшюцщэфъ"
    russian_words = [
        "".join(rng.choices(alphabet, range(32, 0, -1), k=rng.randint(2, 11)))
        for _ in range(30_000)
    ]
    han_characters = bytes(
        byte for row in range(0xB0, 0xD7) for cell in range(0xA1, 0xFF) for byte in (row, cell)
    ).decode("gbk")
    chinese_words = [
        "".join(rng.choices(han_characters, k=rng.randint(1, 3))) + "，" * (rng.random() < 0.15)
        for _ in range(30_000)
    ]
    zipf_weights = list(itertools.accumulate(1 / rank for rank in range(1, 30_001)))
    for mail in get_corpus("spamassassin").messages[::3]:
        header, _, body = mail.partition(b"\n\n")
        if kind == "HTML":
            yield from [mail] * (b"text/html" in header)
            continue
        fields = b"Content-Type: text/plain; charset=%s\nContent-Transfer-Encoding: %s\n"
        if kind == "base64":
            fields, body = fields % (b"utf-8", b"base64"), base64.encodebytes(body)
        else:
            script, charset = kind.split()
            words, separator = (russian_words, " ") if script == "Cyrillic" else (chinese_words, "")
            lines = (
                separator.join(rng.choices(words, cum_weights=zipf_weights, k=10))
                for _ in range(len(body) // 60)
            )
            fields, body = (
                fields % (charset.encode(), b"8bit"),
                "\n".join(lines).encode(charset)[: len(body)],
            )
        yield b"From x\n" + fields + header.partition(b"\n")[2] + b"\n\n" + body


def test_throughput_meets_target_for_each_body_encoding(workloads, timer, metrics):
    kinds = ["base64", "HTML", "Cyrillic utf-8", "Cyrillic koi8-r", "CJK utf-8", "CJK gbk"]
    baseline_path = workloads.write_mbox(get_corpus("spamassassin").messages)[0]
    paths = [workloads.write_mbox(list(iter_mail_of_kind(kind)))[0] for kind in kinds]
    baseline_time, *durations = timer(
        *(make_score_job(workloads, path) for path in [baseline_path, *paths]), rounds=5
    )
    for kind, path, duration in zip(kinds, paths, durations, strict=True):
        metrics.record_high(
            f"{kind} mail: share of the usual MB/s",
            path.stat().st_size / duration / (baseline_path.stat().st_size / baseline_time),
            1 / 3,
        )
        path.unlink()


def test_large_mailbox_and_model_scale_within_targets(workloads, timer, metrics, is_quick):
    mails = get_corpus("spamassassin").messages
    (path, message_count), large_model = (
        workloads.write_mbox(mails),
        workloads.get_sized_model(500_000 if is_quick else 5_000_000),
    )
    tenfold_path = workloads.write_file("tenfold", path.read_bytes(), 10)
    baseline_time, tenfold_time, large_model_time = timer(
        make_score_job(workloads, path),
        make_score_job(workloads, tenfold_path),
        make_score_job(workloads, path, model=large_model),
        rounds=5,
    )
    assert_all_scored(workloads, message_count, check_peer=False)
    peaks = [
        measure_peak_megabytes(FASTNB, "score", mbox_path, "--model", workloads.model)
        for mbox_path in (path, tenfold_path)
    ]
    tenfold_path.unlink()
    metrics.record_low("ten times the mailbox: times the time", tenfold_time / baseline_time, 11)
    metrics.record_low("ten times the mailbox: times the peak memory", peaks[1] / peaks[0], 1.5)
    metrics.record_high(
        "a model of 5 million tokens: share of the usual speed",
        baseline_time / large_model_time,
        0.5,
    )
    metrics.record_low(
        "a model of 5 million tokens: peak MB",
        measure_peak_megabytes(FASTNB, "score", path, "--model", large_model),
    )


def test_avx2_build_output_matches_native(workloads, timer, metrics):
    path = workloads.write_mbox(get_corpus("spamassassin").messages)[0]
    avx2_job = make_process_job(
        "env",
        "FASTNB_CPU=haswell",
        FASTNB,
        "score",
        path,
        "--model",
        workloads.model,
        stdout=workloads.directory / "avx2",
    )
    avx2_time, native_time = timer(avx2_job, make_score_job(workloads, path))
    assert (workloads.directory / "avx2").read_bytes() == (
        workloads.directory / "fastnb.out"
    ).read_bytes()
    metrics.record_high(
        "compiled for AVX2: share of this processor's speed", native_time / avx2_time
    )


def test_train_is_faster_than_bogofilter(workloads, timer, metrics, tmp_path):
    ham, spam = workloads.training_mboxes
    model_paths = (tmp_path / str(index) for index in range(99))

    def train_model():
        make_process_job(
            FASTNB, "train", "--ham", ham, "--spam", spam, "--model", next(model_paths)
        )()

    fastnb_time, peer_time = timer(
        train_model, lambda: workloads.bogofilter.train(ham, spam), timeout_seconds=10
    )
    metrics.record_high(
        "train: times bogofilter", peer_time / fastnb_time, 6, f"{fastnb_time:.2f} s"
    )


def test_tune_duration_meets_target(workloads, timer, metrics):
    ham, spam = workloads.training_mboxes

    def run_bogofilter_pass():
        workloads.bogofilter.train(ham, spam)
        make_bogofilter_job(workloads, "-M", stdin=ham)()
        make_bogofilter_job(workloads, "-M", stdin=spam)()

    command = [FASTNB, "tune", "--ham", ham, "--spam", spam]
    fastnb_time, report_time, peer_time = timer(
        make_process_job(*command),
        make_process_job(*command, "--report", workloads.directory / "r.html"),
        run_bogofilter_pass,
        rounds=2,
    )
    metrics.record_low(
        "tune: bogofilter passes", fastnb_time / peer_time, 10, f"{fastnb_time:.1f} s"
    )
    metrics.record_low(
        "tune --report: bogofilter passes", report_time / peer_time, 10, f"{report_time:.1f} s"
    )
