"""`fastnb train --data` and `score --data` as processes, compared with only reading the file."""

import collections
import csv
import itertools
import json

import pytest
lazy import pyarrow.parquet

from bench.timing import FASTNB, make_process_job, measure_peak_megabytes
from bench.workloads import get_corpus


def write_csv(path, column_names, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([column_names, *rows])


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        collections.deque(csv.reader(file), 0)


def write_jsonl(path, column_names, rows):
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(
            json.dumps(dict(zip(column_names, row, strict=True))) + "\n" for row in rows
        )


def read_jsonl(path):
    with open(path, encoding="utf-8") as file:
        collections.deque(map(json.loads, file), 0)


def write_parquet(path, column_names, rows):
    pytest.importorskip("pyarrow")
    table = pyarrow.table(list(map(list, zip(*rows, strict=True))), names=column_names)
    # Dictionary encoding would store each repeated text only once.
    pyarrow.parquet.write_table(table, path, use_dictionary=False)


def read_parquet(path):
    for batch in pyarrow.parquet.ParquetFile(path).iter_batches(use_threads=False):
        batch.to_pydict()


FORMATS = {
    "csv": (write_csv, read_csv),
    "jsonl": (write_jsonl, read_jsonl),
    "parquet": (write_parquet, read_parquet),
}


@pytest.mark.parametrize(
    ("file_format", "field_count"), [*((name, 1) for name in FORMATS), ("csv", 2)]
)
def test_data_file_throughput_and_memory_meet_targets(
    workloads, timer, metrics, is_quick, file_format, field_count
):
    row_count, (write_rows, read_rows) = 100_000 if is_quick else 1_000_000, FORMATS[file_format]
    texts, labels = get_corpus("sms")
    authors = (f"user {index % 5000}" for index in range(row_count))
    rows = zip(itertools.cycle(labels), itertools.cycle(texts), authors)
    path, model, output = (
        workloads.directory / name for name in (f"sms.{file_format}", "sms", "rows")
    )
    write_rows(
        path,
        ["label", "text", "author"][: 1 + field_count],
        [row[: 1 + field_count] for row in rows],
    )

    options = "--data", path, "--model", model, "--threads", 1
    train_command, score_command = (
        (FASTNB, "train", "--rebuild", *options),
        (FASTNB, "score", *options),
    )
    score_time, train_time, read_time = timer(
        make_process_job(*score_command, stdout=output),
        make_process_job(*train_command),
        lambda: read_rows(path),
        rounds=3,
    )
    assert output.read_bytes().count(b"\n") == row_count + 1
    name, note = f"SMS {file_format}, {field_count} field(s)", f"{path.stat().st_size / 1e6:.0f} MB"
    metrics.record_high(f"{name}: rows/s learned, one thread", row_count / train_time, note=note)
    metrics.record_high(f"{name}: rows/s scored, one thread", row_count / score_time)
    metrics.record_high(f"{name}: rows/s read into Python only", row_count / read_time)
    metrics.record_low(f"{name}: peak MB to score", measure_peak_megabytes(*score_command), 200)
    metrics.record_low(f"{name}: peak MB to learn", measure_peak_megabytes(*train_command))
