"""`score --columns`, and the same columns in Python."""

import csv
import gzip
import io
import json
import pickle
from pathlib import Path

import pytest

from fastnb import MultiClassifier, Row
from fastnb.kernels.abi.constants import MAX_CELL_BYTES, MAX_MESSAGE_BYTES
from fastnb.model.row_format import COLUMN_NAMES
from tests.support import (
    ENVELOPE,
    HAM,
    MAIL_FORMS,
    SPAM,
    assert_fails,
    build_mail,
    build_mixed_mail,
    run_command,
)
from tools.sample_mail import write_mbox

pytestmark = pytest.mark.filterwarnings("ignore::fastnb.MailboxWarning")
BINARY_COLUMNS = [name for name in reversed(COLUMN_NAMES) if name != "label"]
MULTICLASS_COLUMNS = [
    name for name in reversed(COLUMN_NAMES) if name not in ("verdict", "log_odds")
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, model_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FASTNB_MODEL", str(model_path))


@pytest.fixture
def topic_classifier():
    classifier = MultiClassifier()
    classifier.learn_many(*build_mixed_mail(20))
    classifier.save("topics")
    return classifier


def run_score(*arguments, format="jsonl", **options):
    output = run_command("score", *arguments, "--format", format, **options).stdout.decode()
    if format == "jsonl":
        return [json.loads(line) for line in output.splitlines()]
    dialect = {"tsv": "excel-tab", "csv": "excel"}[format]
    return list(csv.DictReader(io.StringIO(output, newline=""), dialect=dialect))


@pytest.mark.parametrize("format", ["tsv", "csv", "jsonl"])
@pytest.mark.parametrize("is_multiclass", [False, True])
def test_score_columns_match_python_api(
    trained_classifier, topic_classifier, format, is_multiclass
):
    mbox_path, column_names = (
        MAIL_FORMS / "takeout.mbox",
        MULTICLASS_COLUMNS if is_multiclass else BINARY_COLUMNS,
    )
    model_options = ["--model", "topics"] * is_multiclass
    expected_rows = list(
        (topic_classifier if is_multiclass else trained_classifier).classify_mailbox(
            mbox_path, columns=column_names
        )
    )
    rows = run_score(mbox_path, "--columns", ",".join(column_names), *model_options, format=format)
    assert [(row.labels, row.sender, row.date, row.path) for row in expected_rows] == [
        (labels, "ann@example.com", "2024-03-04T09:15:00Z", str(mbox_path))
        for labels in ("Spam,Leakindia", "Inbox,Leakjuliet")
    ]
    for row, expected_row in zip(rows, expected_rows, strict=True):
        assert list(row) == column_names
        for name, cell in row.items():
            expected_value = getattr(expected_row, name)
            assert type(cell) is (type(expected_value) if format == "jsonl" else str)
            assert type(expected_value)(cell) == pytest.approx(expected_value, abs=1e-6)


def test_classify_mailbox_selects_and_validates_columns(trained_classifier, topic_classifier):
    mbox_path = write_mbox(Path("box"), [HAM, SPAM])
    default_rows = list(trained_classifier.classify_mailbox(mbox_path))
    assert {type(row) for row in default_rows} == {Row}
    assert list(trained_classifier.classify_mailbox(mbox_path, columns=Row._fields)) == default_rows
    assert topic_classifier.classify_mailbox(
        mbox_path, columns="label,probability"
    ) == topic_classifier.classify_mailbox(mbox_path)
    row = next(trained_classifier.classify_mailbox(mbox_path, columns=["From", "from_address"]))
    assert pickle.loads(pickle.dumps(row))._asdict() == {"from_": row[0], "from_address": row[1]}
    for invalid_columns, expected_error in (
        (["label"], "spam filter has no"),
        ([], "at least one"),
    ):
        with pytest.raises(ValueError, match=expected_error):
            trained_classifier.classify_mailbox(mbox_path, columns=invalid_columns)


def test_score_default_columns_have_stable_format(trained_classifier):
    Path("m").write_bytes(build_mail("x\n", "From: a@b", "Subject: Hi", "Message-ID: <1>"))
    verdict, log_odds, probability = trained_classifier.classify(Path("m").read_bytes())
    expected_by_format = {
        "csv": f'"m",0,{verdict},{log_odds:.6f},{probability:.6f},"<1>","a@b","Hi"\r\n',
        "table": f"     0  {verdict:<7}{log_odds:9.2f}{probability:13.4f}  {'a@b':<30}  Hi\n",
    }
    for format, expected in expected_by_format.items():
        assert (
            run_command("score", "m", "--format", format).stdout.decode().partition("\n")[2]
            == expected
        )


def test_score_table_aligns_selected_columns(topic_classifier):
    mbox_path = write_mbox(Path("a-name-that-is-longer-than-its-column"), [HAM, SPAM])

    def get_table_lines(columns, *options):
        output = run_command(
            "score", mbox_path, "--format", "table", "--columns", columns, *options
        ).stdout
        return output.decode().splitlines()

    header, *rows = get_table_lines("date,subject,offset,address,verdict,log_odds")
    assert {len(line) for line in (header, *rows)} == {120}
    for line, row in zip(rows, run_score(mbox_path, "--columns", "subject,address"), strict=True):
        assert all(line[header.index(name) :].startswith(cell) for name, cell in row.items())
    assert get_table_lines("label,index", "--model", "topics") == [
        "label       #",
        "ham         0",
        "spam        1",
    ]
    assert get_table_lines("path,index")[1].split() == [str(mbox_path), "0"]


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_offset_and_length_locate_each_mbox_entry(line_ending, compress):
    deleted_entry = ENVELOPE + b"X-Status: D\n" + HAM + b"\n"
    entries = [ENVELOPE + HAM + b"\n", deleted_entry, ENVELOPE + SPAM] * 700
    entries = [entry.replace(b"\n", line_ending) for entry in entries]
    data = b"\xef\xbb\xbf\n" + b"".join(entries)
    Path("box").write_bytes(compress(data))
    byte_ranges = [row.values() for row in run_score("box", "--columns", "offset,length")]
    assert [data[offset : offset + length] for offset, length in byte_ranges] == [
        entry for entry in entries if b"X-Status" not in entry
    ]


def test_length_column_counts_all_bytes_of_oversized_message(trained_classifier):
    oversized_message = SPAM + (b" " * 99 + b"\n") * (MAX_MESSAGE_BYTES // 90)
    mbox_path, entries = (
        Path("box"),
        [ENVELOPE + message + b"\n" for message in (oversized_message, HAM)],
    )
    mbox_path.write_bytes(b"".join(entries))
    expected = list(map(len, entries))
    rows = list(trained_classifier.classify_mailbox(mbox_path, columns="length,log_odds"))
    assert rows == list(zip(expected, trained_classifier.score_mailbox(mbox_path), strict=True))
    assert [
        row["length"] for row in run_score(mbox_path, "--columns=length", "--sort-into=out")
    ] == expected
    assert sum(path.stat().st_size for path in Path("out").iterdir()) == sum(expected)


def test_offset_and_length_locate_messages_in_directory():
    Path("folder").mkdir()
    labelled_message = b"X-Gmail-Labels: Sent\n" + HAM
    contents_by_path = {
        "folder/a.eml": HAM,
        "folder/b.emlx": b"%d\n%s<plist/>" % (len(SPAM), SPAM),
        "folder/c": ENVELOPE + labelled_message,
        "folder/d.mbox": (ENVELOPE + SPAM + b"\n") * 2,
    }
    for path, data in contents_by_path.items():
        Path(path).write_bytes(data)
    actual = dict.fromkeys(contents_by_path, b"")
    for row in run_score("folder", "--columns", "path,offset,length,labels"):
        actual[row["path"]] += contents_by_path[row["path"]][row["offset"] :][: row["length"]]
        assert row["labels"] == "Sent" * (row["path"] == "folder/c")
    assert actual == contents_by_path


def test_labels_column_is_decoded_and_formula_escaped():
    fields = [
        'X-Gmail-Labels: =?UTF-8?Q?Ge=C3=B6ffnet,"a,_b"?=',
        "X-GM-THRID: 1\nX-Gmail-Labels: =cmd(),Category\n Updates",
        "Received: by a server\nX-Gmail-Labels: Forged",
    ]
    mbox_path = write_mbox(
        Path("box"), [build_mail("x\n", field, "From: <+1@x>") for field in fields]
    )
    rows = run_score(mbox_path, "--columns", "labels,sender", format="csv")
    assert [row["labels"] for row in rows] == ['Geöffnet,"a, b"', "'=cmd(),Category Updates", ""]
    assert rows[0]["sender"] == "'+1@x"


def test_classify_mailbox_truncates_oversized_cells(trained_classifier):
    oversized_value = b"\xff" * (MAX_CELL_BYTES + 9)
    field_names = (b"X-Gmail-Labels", b"Subject", b"Message-ID", b"From")
    mbox_path = write_mbox(
        Path("box"),
        [build_mail("x\n", *(name + b": " + oversized_value for name in field_names))] * 60,
    )
    rows = list(trained_classifier.classify_mailbox(mbox_path, columns=BINARY_COLUMNS))
    assert [row.sender for row in rows] == ["\ufffd" * MAX_CELL_BYTES] * 60


def test_score_data_file_supports_columns_except_offset():
    Path("rows.csv").write_text("key,text\nk1,cheap pills\n")
    options = ["--data", "rows.csv", "--id", "key", "--columns"]
    assert run_score(*options, "subject,path,source", "--columns", "date") == [
        {"subject": "cheap pills", "path": "rows.csv", "source": "k1", "date": ""}
    ]
    assert "for mailboxes" in assert_fails("score", *options, "offset", status=2)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("index,size --model missing", f"no column 'size': choose from {', '.join(COLUMN_NAMES)}"),
        ("index,", "no column ''"),
        ("sender,address", "named twice"),
        ("label", "a spam filter has no column 'label'"),
        ("verdict --model topics", "many classes has no column 'verdict'"),
    ],
)
def test_score_rejects_invalid_column_names(topic_classifier, arguments, expected_error):
    assert expected_error in assert_fails(
        "score", MAIL_FORMS / "plain.eml", "--columns", *arguments.split(), status=2
    )
