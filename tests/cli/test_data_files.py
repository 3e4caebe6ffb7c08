import bz2
import csv
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from fastnb import Classifier
from fastnb.inputs.chunks import encode_message
from fastnb.inputs.data_files.blocks import DataError
from fastnb.inputs.data_files.data_file import DataFile
from fastnb.inputs.data_files.labels import map_binary_labels
from fastnb.kernels.abi.constants import COLUMNS, HAM, SPAM
from tests.support import ENVELOPE, assert_fails, run_command
from tests.support import HAM as HAM_MAIL

HEADER = ["label", "text", "author"]
ROWS = [
    ["spam", 'Win a "free" prize, now; really', "promo"],
    ["ham", "Café at noon?\nBring the notes", "Ann Lee"],
    ["ham", '"Quoted" at the start', ""],
]
RECORDS = [(label, {"text": text, "author": author}) for label, text, author in ROWS]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arrow():
    pytest.importorskip("pyarrow.parquet")
    return pytest.importorskip("pyarrow")


def format_csv(rows=ROWS, header=HEADER, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return buffer.getvalue()


def format_json_lines(rows=ROWS, header=HEADER):
    return "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)


def write_input(content, path="input"):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_records(path, **options):
    """Return `(label, record)` for each row. `label` is None in an unlabelled file."""
    return [
        (
            block.labels[index] if block.labels else None,
            {name: cells[index] for name, cells in block.fields.items()},
        )
        for block in DataFile(path, **options).iter_records()
        for index in range(block.to_chunk().message_count)
    ]


def build_comment_rows(row_count=60):
    """Return `row_count` rows with the columns of `COMMENT_HEADER`."""
    words = ("see you at lunch, friend", "win free cash prizes")
    return [
        [index, ("ham", "spam")[index % 2], f"{words[index % 2]} w{index} v{index % 7}",
         f"user {index % 6}", index / 4, f"2024-03-{index % 28 + 1:02} 09:15:00"]
        for index in range(row_count)
    ]  # fmt: skip


COMMENT_HEADER = ["id", "label", "text", "author", "rating", "sent"]


def write_comments(path="comments.csv", row_count=60):
    return write_input(format_csv(build_comment_rows(row_count), COMMENT_HEADER), path)


def run_export(model):
    return run_command("export", "--model", model).stdout


EQUIVALENT_INPUTS = {
    "clean": format_csv(),
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "byte order mark": "\ufeff" + format_csv(quoting=csv.QUOTE_ALL),
    "CRLF": format_csv().replace("\n", "\r\n"),
    "CR": format_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line end": format_csv().rstrip("\n"),
    "blank rows": "\n" + format_csv([[], ROWS[0], ["", "", ""], [" "], *ROWS[1:], []]),
    "title": "Comments\n\n" + format_csv(),
    "padded title": "Comments;;\nExported on;4 March;\n;;\n" + format_csv(delimiter=";"),
    "title with commas": "Comments, all, 2024\n" + format_csv(),
    "sep line": "sep=;\n" + format_csv(delimiter=";"),
    "spaced names": format_csv(header=[" Label ", "TEXT ", " author"]),
    "spaced labels": format_csv([[f" {label} ", *cells] for label, *cells in ROWS]),
    "trailing columns": format_csv([[*row, "", ""] for row in ROWS], [*HEADER, "", ""]),
    "trailing delimiter": format_csv([[*row, ""] for row in ROWS]),
    "index": format_csv([[index, *row] for index, row in enumerate(ROWS)], ["", *HEADER]),
    "index read back": format_csv(
        [[index, *row] for index, row in enumerate(ROWS)], ["Unnamed: 0", *HEADER]
    ),
    "joined files": format_csv(ROWS[:1]) + format_csv(ROWS[1:]),
    "JSON Lines": format_json_lines(),
    "JSON with gaps": "\ufeff\n"
    + format_json_lines().replace('""}', "null}").replace("\n", "\r\n\r\n"),
    "JSON in two cases": format_json_lines(ROWS[:1], ["Label", "Text", "Author"])
    + format_json_lines(ROWS[1:]),
    "gzip": gzip.compress(format_csv().encode()),
    "bzip2": bz2.compress(format_json_lines().encode()),
    "xz": lzma.compress(format_csv().encode()),
}


@pytest.mark.parametrize("case", EQUIVALENT_INPUTS)
def test_data_file_reads_same_records_from_equivalent_inputs(case):
    assert read_records(write_input(EQUIVALENT_INPUTS[case])) == RECORDS


@pytest.mark.parametrize("case", ["semicolons", "tabs", "title", "index"])
def test_data_file_detects_header_without_known_column_names(case):
    text = EQUIVALENT_INPUTS[case].replace("label", "kind").replace("text", "body")
    records = read_records(write_input(text), label=None, is_labelled=False)
    assert [record["body"] for _, record in records] == [row[1] for row in ROWS]


def test_data_file_does_not_mistake_known_name_in_cell_for_header():
    rows = read_records(
        write_input("kind,body\nimage,Look\ntext,Hello\n"), label=None, is_labelled=False
    )
    assert [record["body"] for _, record in rows] == ["Look", "Hello"]


def test_data_file_reads_unquoted_tsv():
    texts = ['"Open quote', "between", 'closed here"', '"Yes" she said']
    for expected in (texts, texts[:3]):
        path = write_input("label\ttext\n" + "".join(f"ham\t{text}\n" for text in expected))
        assert [record["text"] for _, record in read_records(path)] == expected


def test_data_file_reads_very_long_cell():
    text = "a long line\n" * 100_000
    rows = read_records(write_input(format_csv([["ham", text], ["spam", "short"]], HEADER[:2])))
    assert rows == [("ham", {"text": text}), ("spam", {"text": "short"})]


def test_single_column_file_keeps_empty_texts():
    rows = read_records(
        write_input('text\nfirst; one\n""\n\nthird\n'), label=None, is_labelled=False
    )
    assert [record["text"] for _, record in rows] == ["first; one", "", "third"]


def build_workbook():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return buffer.getvalue()


VALID_CSV = "label,text\n" + "ham,see you at noon\n" * 20_000
INVALID_INPUTS = {
    "Latin-1": (format_csv().encode("latin-1"), "line 3: it is not UTF-8"),
    "late Latin-1": (f"{VALID_CSV}ham,é\n".encode("latin-1"), "line 20002: it is not UTF-8"),
    "UTF-16": (format_csv().encode("utf-16"), "UTF-16 text; save it as UTF-8"),
    "no header": (format_csv(ROWS[1:], ROWS[0]), "row 1: found no header"),
    "no header, short texts": ("ham,OK\nspam,Win\n", "row 1: found no header"),
    "no label": (format_csv(header=["kind", "text", "by"]), "no column 'label'.*kind, text, by"),
    "long row": (format_csv() + "ham,Yes, please,Bob\n", r"row 5 \(line 6\): it has 4 cell"),
    "short row": (f"{VALID_CSV}ham\n", "row 20002: it has 1 cell"),
    "spilled text": ("label,text,,\nham,Yes, please,\n", "row 2: it has 4 cell"),
    "unclosed quote": (f'{VALID_CSV}ham,"Open\nham,next\n', "row 20002: a quote is not closed"),
    "swallowed rows": ('label,text\nham,"Open\nham,"a, b"\n', "row 2: a quote is not closed"),
    "missing label": ("label,text\n\nham,Hi\n ,Win\n", "row 4: the label in 'label' is missing"),
    "repeated name": ("label,text,Text\nham,a,b\n", "row 1: the column name 'text' is repeated"),
    "only numbers": ("label,id,size\nham,a1,2.5\n", "no column of text"),
    "only a header": ("label,text\n", "no rows"),
    "empty": ("", "is empty"),
    "workbook": (build_workbook(), "Excel workbook"),
    "mbox": (ENVELOPE + HAM_MAIL, "an mbox.*without --data"),
    "cut gzip": (gzip.compress(VALID_CSV.encode())[:-20], "cannot read input"),
    "cut JSON": (format_json_lines() + '\n{"label": "ham", "te', "line 5: it is not valid JSON"),
    "JSON array": (json.dumps([{"label": "ham", "text": "Hi"}]), "line 1: it is not one JSON"),
    "null label": (
        format_json_lines() + '{"label": null}',
        "line 4: the label in 'label' is missing",
    ),
    "list of labels": ('{"label": ["a"], "text": "Hi"}', "line 1: the label .* not a text or"),
    "nested text": ('{"label": 1, "text": {"a": "b"}}', "line 1: 'text' holds neither"),
}


@pytest.mark.parametrize("case", INVALID_INPUTS)
def test_data_file_error_reports_cause_and_row(case):
    content, expected_error = INVALID_INPUTS[case]
    with pytest.raises(DataError, match=expected_error):
        read_records(write_input(content))


def test_train_learns_nothing_from_file_with_late_error(model_path):
    original_export, path = run_export(model_path), write_input(INVALID_INPUTS["short row"][0])
    assert "row 20002" in assert_fails("train", "--data", path, "--model", model_path)
    assert "row 20002" in assert_fails("train", "--data", path, "--model", "new")
    assert run_export(model_path) == original_export and not os.path.exists("new")


def test_rebuild_rejects_file_without_words(model_path):
    path = write_input("label,text\nham,\nspam,\n")
    assert "no words" in assert_fails("train", "--data", path, "--model", model_path, "--rebuild")


def test_data_file_normalises_labels_to_text():
    labels = [" billing ", "Sales", "2.0", "2.50", "TRUE"]
    path = write_input(format_csv([[label, "Hi"] for label in labels], HEADER[:2]))
    assert [label for label, _ in read_records(path)] == ["billing", "Sales", "2", "2.50", "TRUE"]
    path = write_input(format_json_lines([[label, "Hi"] for label in (1, 0.0, True)], HEADER[:2]))
    assert [label for label, _ in read_records(path)] == ["1", "0", "true"]


def test_only_standard_labels_map_to_ham_and_spam():
    assert map_binary_labels(["Spam", "HAM", "Spam"]) == {"Spam": SPAM, "HAM": HAM}
    assert map_binary_labels(["0", "1"]) == {"0": HAM, "1": SPAM}
    assert map_binary_labels(["TRUE", "false"]) == {"TRUE": SPAM, "false": HAM}
    for labels in (["junk", "ok"], ["yes", "no"], ["-1", "1"], ["0", "1", "2"], ["spam", "other"]):
        assert map_binary_labels(labels) is None
    run_command("train", "--data", write_comments())
    error = assert_fails("train", "--data", write_input("label,text\nspam,Hi\njunk,Win\nok,Yes\n"))
    assert "row 3" in error and "'junk', 'ok'" in error


def test_default_fields_are_text_columns():
    row = {
        "label": "ham", "Text": "12345", "ip": "192.0.2.7", "email": "a@example.com", "note": "",
        "comment_id": "z13abc", "key": "123e4567-e89b-12d3-a456-426614174000", "price": "$1,200.50",
        "sent": "2024-03-04T09:15:00Z", "day": "4 March 2024", "seen": "TRUE", "verdict": "spam",
    }  # fmt: skip
    path = write_input(format_csv([row.values()], row))
    assert DataFile(path).roles.fields == ["text", "ip", "email", "note"]
    assert DataFile(path, fields=["PRICE", " ip"]).roles.fields == ["price", "ip"]
    with pytest.raises(DataError, match="holds the labels"):
        DataFile(path, label=None, fields=["text", "Label"], is_labelled=False)


def test_list_column_is_field_only_when_requested():
    path = write_input(
        format_json_lines([["ham", "Hi", ["new", 7]], ["ham", "Yo", None]], [*HEADER[:2], "tags"])
    )
    assert DataFile(path).roles.ignored_columns == ["tags"]
    assert [row["tags"] for _, row in read_records(path, fields=["tags"])] == [["new", "7"], ""]


def test_data_file_encodes_values_like_python_api():
    for value in ("100% plain", ["new", "mobile"], "half an emoji \ud83d", "long " * 2_000_000):
        path = write_input(format_json_lines([["ham", "Hi", value]]))
        (block,) = DataFile(path, fields=["author", "text"]).iter_records()
        assert block.to_chunk().get_message(0) == encode_message({"text": "Hi", "author": value})[0]


def test_data_file_warns_about_late_json_key():
    path = write_input(format_json_lines(ROWS * 3000) + '{"label": "ham", "title": "Hi"}')
    with pytest.warns(UserWarning, match="left out title"):
        assert len(read_records(path)) == 9001


@pytest.mark.long
@pytest.mark.parametrize("format_rows", [format_csv, format_json_lines])
def test_data_file_memory_is_independent_of_file_size(format_rows):
    path = write_input(format_rows([["ham", "two\nlines " * 500, "Ann"]] * 8000))
    tracemalloc.start()
    row_count = sum(len(block.labels) for block in DataFile(path).iter_records())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert row_count == 8000 and peak_bytes < os.path.getsize(path) / 8


def test_train_on_data_file_matches_python_api():
    result = run_command("train", "--data", write_comments(), "--model", "command")
    assert b"60 new" in result.stdout
    assert result.stderr == (
        b"fastnb: comments.csv: fields: text, author; label: label; left out: id, rating, sent\n"
    )
    classifier = Classifier()
    records = [{"text": row[2], "author": row[3]} for row in build_comment_rows()]
    classifier.learn_many(records, [row[1] for row in build_comment_rows()])
    classifier.save("library")
    assert run_export("command") == run_export("library")


def test_train_gives_same_model_for_every_format(arrow):
    columns = dict(
        zip(COMMENT_HEADER, map(list, zip(*build_comment_rows(), strict=True)), strict=True)
    )
    columns["label"] = [label == "spam" for label in columns["label"]]
    columns["sent"] = arrow.array(columns["sent"]).cast(arrow.timestamp("ns"))
    columns["author"] = arrow.array(columns["author"]).dictionary_encode()
    columns["vector"] = [[0.5, 1.0]] * 60
    arrow.parquet.write_table(arrow.table(columns), "comments.parquet", row_group_size=25)
    numeric_label_rows = [[row[0], float(row[0] % 2), *row[2:]] for row in build_comment_rows()]
    run_command("train", "--data", write_comments(), "--model", "csv")
    for path in (
        "comments.parquet",
        write_input(format_json_lines(numeric_label_rows, COMMENT_HEADER)),
    ):
        run_command("train", "--data", path, "--model", "file", "--rebuild")
        compressed_data = gzip.compress(Path(path).read_bytes())
        run_command("train", "--data", "-", "--model", "piped", "--rebuild", input=compressed_data)
        assert run_export("file") == run_export("piped") == run_export("csv")


def test_train_rejects_invalid_parquet(arrow):
    arrow.parquet.write_table(arrow.table({"label": ["ham", None], "text": ["a", "b"]}), "input")
    assert "row 2: the label" in assert_fails("train", "--data", "input")
    assert "cannot read" in assert_fails(
        "train", "--data", write_input(Path("input").read_bytes()[:-9])
    )


def test_only_parquet_requires_optional_dependency():
    script = (
        "import sys; sys.modules.update(pyarrow=None, pandas=None, polars=None);"
        "from fastnb.cli import script; script()"
    )
    command = [sys.executable, "-c", script, "train", "--data"]
    assert subprocess.run([*command, write_comments()], capture_output=True).returncode == 0
    result = subprocess.run([*command, write_input(b"PAR1")], capture_output=True)
    assert result.returncode == 1 and b".[parquet]" in result.stderr


def test_train_deduplicates_rows_only_with_ids():
    path = write_comments()
    run_command("train", "--data", path, "--model", "plain")
    repeat_result = run_command("train", "--data", path, "--model", "plain")
    assert b"60 ham and 60 spam" in repeat_result.stdout and b"--id" in repeat_result.stderr

    run_command("train", "--data", path, "--id", "ID")
    rows = build_comment_rows(62)
    rows[0][1] = "spam"
    result = run_command(
        "train", "--data", write_input(format_json_lines(rows, COMMENT_HEADER)), "--id", "id"
    )
    assert b"2 new, 1 moved, 59 already known" in result.stdout and b"--id" not in result.stderr


@pytest.mark.parametrize("format", ["tsv", "csv", "jsonl", "table"])
def test_score_prints_one_row_per_record(format):
    run_command("train", "--data", write_comments(), "--model", "model")
    texts = ["=cmd() win\x1b[2J free cash", "", 'see you\nat "lunch"'] * 1000
    path = write_input(format_csv([[text, "user 1"] for text in texts], ["Text", "author"]))
    output = run_command(
        "score", "--data", path, "--model", "model", "--format", format
    ).stdout.decode()
    lines = output.splitlines()
    assert len(lines) == len(texts) + (format != "jsonl") and "\x1b" not in output
    if format == "table":
        assert lines[-1].split()[:2] == ["2999", "ham"]
        return
    dialect = "excel" if format == "csv" else "excel-tab"
    rows = list(
        map(json.loads, lines) if format == "jsonl" else csv.DictReader(lines, dialect=dialect)
    )
    expected = Classifier.open("model").score_many(
        {"text": text, "author": "user 1"} for text in texts
    )
    assert tuple(rows[0]) == COLUMNS and rows[0]["source"] == path
    assert rows[0]["subject"] == "'" * (format != "jsonl") + "=cmd() win [2J free cash"
    assert [int(row["index"]) for row in rows] == list(range(len(texts)))
    assert [float(row["log_odds"]) for row in rows] == pytest.approx(expected, abs=1e-6)


def test_score_ignores_label_column():
    run_command("train", "--data", write_comments())
    expected = run_command("score", "--data", write_input("text\nwin\nlunch\n")).stdout
    for header, options in (("Label", ()), ("kind", ("--label", "kind"))):
        result = run_command(
            "score", "--data", write_input(f"{header},text\njunk mail,win\n,lunch\n"), *options
        )
        assert result.stdout == expected and b"fields: text;" in result.stderr


def test_score_prints_escaped_id_as_source():
    run_command("train", "--data", write_comments())
    ids = ["=1+1", "a\0b", *map(str, range(5000))]
    path = write_input(format_csv([[id, "win"] for id in ids], ["key", "text"]))
    output = run_command("score", "--data", path, "--id", "key").stdout.decode()
    assert [line.split("\t")[0] for line in output.splitlines()[1:]] == ["'=1+1", "a b", *ids[2:]]


def test_score_warns_about_column_with_no_known_tokens():
    run_command("train", "--data", write_comments())
    for name, expects_warning in (("text", False), ("body", True)):
        result = run_command(
            "score", "--data", write_input(f"author,{name}\nuser 1,win free cash prizes\n")
        )
        assert (b"knows no word" in result.stderr) == expects_warning


def test_evaluate_and_tune_accept_data_file():
    path = write_comments(row_count=200)
    metrics = json.loads(
        run_command("evaluate", "--data", path, "--json", "--report", "page.html").stdout
    )
    assert (metrics["auc"], metrics["false_positives"]) == (1, 0)
    assert "comments.csv" in Path("page.html").read_text()
    output = run_command("tune", "--data", path, "--fields", "text", "--apply").stdout
    assert b"--data=comments.csv --fields=text" in output


def test_evaluate_excludes_ids_that_model_has_learned():
    run_command("train", "--data", write_comments(), "--id", "id", "--model", "model")
    path = write_comments(row_count=100)
    output = run_command("evaluate", "--data", path, "--id", "id", "--model", "model").stdout
    assert b"40 messages, judged by the stored model" in output


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("train --data a --ham b", "--ham does not go with --data"),
        ("train --data a --data b", "only once"),
        ("train --data a --again", "needs --id"),
        ("train --ham a --fields b", "--fields needs --data"),
        ("train --data a --fields b,,c", "--fields"),
        ("score a --data b", "or else give --data"),
        ("score --data a --sort-into b", "--sort-into does not go"),
        ("evaluate --data a --index b", "--index does not go"),
    ],
)
def test_invalid_data_options_are_usage_errors(arguments, expected_error):
    assert expected_error in assert_fails(*arguments.split(), status=2)


def test_data_file_passed_as_mailbox_suggests_data_option():
    assert "--data" in assert_fails("train", "--ham", write_comments())


@pytest.mark.parametrize("middle_row", ["ham,one line\n", 'ham,"two\nlines"\n'])
def test_late_error_reports_row_and_line(middle_row):
    filler_rows = "ham,Lunch at noon\n" * 20_000
    with pytest.raises(DataError) as exc_info:
        read_records(
            write_input(f"label,text\n{filler_rows}{middle_row}{filler_rows}ham,one,too many\n")
        )
    assert ("row 40003 (line 40004):" if '"' in middle_row else "row 40003:") in str(exc_info.value)
