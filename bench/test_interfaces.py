"""Each interface against the simplest equivalent one, on a small input and a large one.

The inputs, `nvdimm` and `telegram_ru`, were not used for performance tuning.
"""

import csv
import functools
import itertools
import json

import pandas as pd
import polars as pl
import pytest

from bench.timing import FASTNB, make_process_job, measure_interleaved
from bench.workloads import Workloads, get_corpus
from fastnb import Classifier, MultiClassifier, read_mailbox
from fastnb.sklearn import FastNBClassifier
from tools import corpora

SIZES = {"small": 100, "large": 30_000}


def sample_corpus(name, size):
    examples = itertools.islice(itertools.cycle(zip(*get_corpus(name), strict=True)), size)
    return corpora.Corpus(*map(list, zip(*examples, strict=True)))


def compare_jobs(metrics, size_name, jobs):
    (baseline_name, baseline_time), *other_results = zip(
        jobs, measure_interleaved(*jobs.values(), rounds=5), strict=True
    )
    for name, duration in other_results:
        metrics.record_low(
            f"{size_name}, {name}: times {baseline_name}",
            duration / baseline_time,
            note=f"{1000 * duration:.1f} ms",
        )


@pytest.fixture(scope="module", params=SIZES)
def size(request, is_quick):
    return request.param, SIZES[request.param] // (
        10 if is_quick and request.param == "large" else 1
    )


@pytest.fixture(scope="module")
def mail_input(size, tmp_path_factory):
    """Workloads and a corpus. Each copy has a unique field, so the ledger sees no duplicates."""
    mails, labels = sample_corpus("nvdimm", size[1])
    unique_mails = [
        b"Comments: %d\n" % index + corpora.strip_envelope(message)
        for index, message in enumerate(mails)
    ]
    return Workloads(tmp_path_factory.mktemp("mail")), corpora.Corpus(unique_mails, labels)


def test_mail_scoring_overhead_is_recorded(workloads, metrics, size, mail_input):
    mail_workloads, (mails, _) = mail_input
    mbox_path, user_model = (
        mail_workloads.write_file("box", corpora.as_mbox(mails)),
        mail_workloads.directory / "user",
    )
    Classifier.open(user_model, create=True, base=workloads.model).learn_many(mails[:40], "spam")
    make_score_job = functools.partial(make_process_job, FASTNB, "score", mbox_path, "--model")
    columns = "date,sender,offset,length,path,labels,verdict"
    jobs = {
        "score": make_score_job(workloads.model),
        "score --columns": make_score_job(workloads.model, "--columns", columns),
        "score --base": make_score_job(user_model, "--base", workloads.model),
        "score --start": make_score_job(workloads.model, "--start", 1),
        "explain --index, the last": make_process_job(
            FASTNB, "explain", mbox_path, "--index", len(mails) - 1, "--model", workloads.model
        ),
    }
    compare_jobs(metrics, size[0], jobs)
    classifier = Classifier.open(workloads.model)
    jobs = {
        "score_mailbox": lambda: classifier.score_mailbox(mbox_path),
        "classify_mailbox": lambda: list(classifier.classify_mailbox(mbox_path)),
        "read_mailbox": lambda: sum(map(len, read_mailbox(mbox_path))),
        "score_many": lambda: classifier.score_many(mails),
    }
    compare_jobs(metrics, size[0], jobs)


def test_mail_training_overhead_is_recorded(workloads, metrics, size, mail_input):
    mail_workloads, (mails, labels) = mail_input
    ham, spam = mail_workloads.write_class_mboxes(mail_input[1])
    account = mail_workloads.directory / "Maildir"
    for index, (message, label) in enumerate(zip(mails, labels, strict=True)):
        directory = account / (".Junk" if label == "spam" else "") / "cur"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{1_700_000_000 + index}.M1P1.host:2,S").write_bytes(message)
    model_paths = (mail_workloads.directory / f"model-{index}" for index in itertools.count())

    def make_train_job(*options):
        return lambda: make_process_job(FASTNB, "train", "--model", next(model_paths), *options)()

    jobs = {
        "train": make_train_job("--ham", ham, "--spam", spam),
        "train --account": make_train_job("--account", account),
        "train --base": make_train_job("--ham", ham, "--spam", spam, "--base", workloads.model),
        "train --class": make_train_job("--class", f"a={ham}", "--class", f"b={spam}"),
    }
    compare_jobs(metrics, size[0], jobs)


def test_text_input_overhead_is_recorded(metrics, size):
    texts, labels = sample_corpus("telegram_ru", size[1])
    spam_filter, multiclass = Classifier(), MultiClassifier()
    spam_filter.learn_many(texts, labels)
    multiclass.learn_many(texts, labels)
    estimator = FastNBClassifier().fit(texts, labels)
    records = [{"text": text, "author": f"user {index % 97}"} for index, text in enumerate(texts)]
    inputs = {
        "a list": texts,
        "a pandas column": pd.Series(texts),
        "a polars column": pl.Series(texts),
        "records": records,
        "a pandas frame": pd.DataFrame(records),
        "a polars frame": pl.DataFrame(records),
    }
    jobs = {name: functools.partial(spam_filter.score_many, data) for name, data in inputs.items()}
    jobs["predict_many"] = lambda: multiclass.predict_many(texts)
    jobs["scikit-learn's predict_proba"] = lambda: estimator.predict_proba(texts)
    compare_jobs(metrics, size[0], jobs)


def test_data_file_overhead_is_recorded(metrics, size, tmp_path):
    rows = list(zip(*sample_corpus("telegram_ru", size[1]), strict=True))
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    lines = (json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
    (tmp_path / "rows.jsonl").write_text("".join(lines))
    pd.read_csv(tmp_path / "rows.csv").to_parquet(tmp_path / "rows.parquet")
    model_option = "--model", tmp_path / "model"
    make_process_job(FASTNB, "train", "--data", tmp_path / "rows.csv", *model_option)()
    jobs = {
        f"score --data, {file_format}": make_process_job(
            FASTNB, "score", "--data", tmp_path / f"rows.{file_format}", *model_option
        )
        for file_format in ("csv", "jsonl", "parquet")
    }
    compare_jobs(metrics, size[0], jobs)
