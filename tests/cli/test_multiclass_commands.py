"""CLI commands on a multiclass model."""

import csv
import io
import json
import os
import pty
from pathlib import Path

import pytest

from fastnb import Classifier, MultiClassifier, read_mailbox
from tests.support import assert_fails, build_mail, run_command, start_command
from tools.sample_mail import write_mbox

TOPICS = {
    "billing": "refund my invoice",
    "account": "reset my password",
    "delivery": "track my parcel",
}
ROWS = [(label, f"{text} {n}") for n in range(10) for label, text in TOPICS.items()]
COLUMNS = ["source", "index", "label", "probability", "message_id", "from", "subject"]
MODEL_PATH = "topics.fastnb"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FASTNB_MODEL", MODEL_PATH)


def write_csv(rows, path="rows.csv"):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("label", "text"), *rows])
    return path


def write_labelled_csv(labels):
    return write_csv((label, f"word{index}") for index, label in enumerate(labels))


def get_class_counts():
    return MultiClassifier.open(MODEL_PATH, readonly=True).info().messages


def save_model(rows=ROWS):
    classifier = MultiClassifier()
    classifier.learn_many([text for _, text in rows], [label for label, _ in rows])
    classifier.save(MODEL_PATH)
    return classifier


def build_topic_messages(text, message_count=4):
    return [
        build_mail(f"{text}\n", f"Subject: {text} {n}", "From: a@example.com")
        for n in range(message_count)
    ]


def write_class_mboxes():
    """Write one mbox for each topic, and return the `--class` options that name them."""
    for label, text in TOPICS.items():
        write_mbox(Path(f"{label}=.mbox"), build_topic_messages(text))
    return [f"--class={label}={label}=.mbox" for label in TOPICS]


def run_score(*arguments, format="jsonl"):
    output = run_command("score", *arguments, "--format", format).stdout.decode()
    if format == "jsonl":
        return list(map(json.loads, output.splitlines()))
    return list(csv.DictReader(io.StringIO(output), delimiter={"csv": ",", "tsv": "\t"}[format]))


def test_train_from_stdin_matches_python_api():
    result = run_command("train", "--data", "-", input=Path(write_csv(ROWS)).read_bytes())
    assert b"Made a model of many classes" in result.stdout and b"3 classes" in result.stdout
    expected = MultiClassifier()
    expected.learn_many([text for _, text in ROWS], [label for label, _ in ROWS])
    actual = MultiClassifier.open(MODEL_PATH).probabilities("my invoice")
    assert actual == pytest.approx(expected.probabilities("my invoice"))


@pytest.mark.parametrize(
    "labels",
    [["0", "1", "2"], ["junk", "ok"], ["ham", "spam", "scam"] * 9, list(map(str, range(3000)))],
)
def test_train_creates_multiclass_model_for_non_binary_labels(labels):
    run_command("train", "--data", write_labelled_csv(labels))
    assert get_class_counts() == {label: labels.count(label) for label in labels}


def test_train_creates_binary_model_for_ham_and_spam_by_default():
    path = write_labelled_csv(["Spam", "ham", "spam"])
    assert b"Made a spam filter" in run_command("train", "--data", path).stdout
    assert Classifier.open(MODEL_PATH).info().spam_messages == 2
    assert "is a spam filter" in assert_fails("train", "--data", path, "--many-classes")
    run_command("train", "--data", write_labelled_csv(["0", "1"]), "--many-classes", "--rebuild")
    run_command("train", "--data", write_labelled_csv(["0", "1"]))
    assert get_class_counts() == {"0": 2, "1": 2}


@pytest.mark.parametrize(
    "labels",
    [["ham", "spam", "spma"], ["ham", "spam"] * 1500 + ["junk"], ["0", "1"] * 30 + ["11"]],
)
def test_train_rejects_mistyped_label_and_creates_no_model(labels):
    error = assert_fails("train", "--data", write_labelled_csv(labels))
    assert f"row {len(labels) + 1}" in error and repr(labels[-1]) in error
    assert not os.path.exists(MODEL_PATH)
    run_command("train", "--data", "rows.csv", "--many-classes")
    assert len(get_class_counts()) == 3


def test_train_merges_labels_that_differ_in_case_or_whitespace():
    result = run_command(
        "train", "--data", write_labelled_csv(["Tech  help", "tech help", " tech help", "sales"])
    )
    assert b"'Tech  help' as 'tech help'" in result.stderr
    run_command("train", "--data", write_labelled_csv(["SALES"]))
    assert get_class_counts() == {"tech help": 3, "sales": 2}


@pytest.mark.parametrize(
    ("existing_labels", "input_labels", "expected"),
    [
        ([1, 2], ["1.0", "2", "3"], {1: 2, 2: 2, 3: 1}),
        ([False, True], ["TRUE", "0"], {False: 2, True: 2}),
        (["a", "A"], ["A"], {"a": 1, "A": 2}),
    ],
)
def test_train_maps_text_labels_to_existing_classes(existing_labels, input_labels, expected):
    save_model([(label, "words") for label in existing_labels])
    run_command("train", "--data", write_labelled_csv(input_labels))
    assert get_class_counts() == expected


def test_train_deduplicates_and_relabels_and_forget_unlearns():
    options = write_class_mboxes()
    run_command("train", *options)
    assert b"0 new, 0 moved, 12 already known" in run_command("train", *options).stdout
    assert b"4 moved" in run_command("train", "--class", "account=billing=.mbox").stdout
    assert b"Forgot 4" in run_command("forget", "delivery=.mbox").stdout
    assert get_class_counts() == {"account": 8}


@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl"])
def test_score_rows_match_python_api(format):
    classifier, texts = save_model(), [*TOPICS.values(), "my"] * 700
    rows = run_score("--data", write_csv(("", text) for text in texts), format=format)
    expected = classifier.classify_many(texts)
    assert list(rows[0]) == COLUMNS
    assert [(int(row["index"]), row["subject"]) for row in rows] == list(enumerate(texts))
    assert [row["label"] for row in rows] == [prediction.label for prediction in expected]
    probabilities = [float(row["probability"]) for row in rows]
    assert probabilities == pytest.approx(
        [prediction.probability for prediction in expected], abs=1e-6
    )


def test_labels_are_escaped_in_output():
    labels = ['=cmd("x")', "a\x1b[2J\tb", -1]
    save_model([(label, text) for label, text in zip(labels, TOPICS.values(), strict=True)] * 5)
    path = write_csv(TOPICS.items())
    actual = [row["label"] for row in run_score("--data", path, format="csv")]
    assert actual == ['\'=cmd("x")', "a [2J b", "-1"]
    assert run_score("--data", path)[0]["label"] == labels[0]
    for command in (["info"], ["explain", "--text", "my password"], ["train", "--data", path]):
        assert b"\x1b" not in run_command(*command).stdout


def test_score_prints_aligned_table_on_terminal():
    save_model()
    master_fd, slave_fd = pty.openpty()
    with open(master_fd, "rb", buffering=0) as master, open(slave_fd, "wb") as slave:
        assert start_command("score", "--data", write_csv(TOPICS.items()), stdout=slave).wait() == 0
        header, *lines = master.read(4096).decode().splitlines()
    assert [line[header.index("label") :].split()[0] for line in lines] == list(TOPICS)
    assert [line[header.index("subject") :] for line in lines] == list(TOPICS.values())


def test_sort_into_sanitises_class_names_without_saved_model():
    write_class_mboxes()
    topic_by_class = {"../up": "billing", "A/b": "account", "a_b": "delivery"}
    options = [f"--class={name}={topic}=.mbox" for name, topic in topic_by_class.items()]
    write_mbox(
        Path("inbox"),
        [message for text in TOPICS.values() for message in build_topic_messages(text, 2)],
    )
    rows = run_score("inbox", *options, "--sort-into", "out")
    assert [row["label"] for row in rows[::2]] == list(topic_by_class)
    for name, text in zip(("_._up", "A_b~2", "a_b"), TOPICS.values(), strict=True):
        assert [text.encode() in message for message in read_mailbox(f"out/{name}")] == [True] * 2
    assert len(os.listdir("out")) == 3 and not os.path.exists(MODEL_PATH)


def test_explain_accepts_text_row_or_message():
    save_model()
    output = run_command("explain", "--text", ROWS[1][1]).stdout
    assert output.startswith(b"account: probability") and b" password\n" in output
    verdict, cells, clues = run_command(
        "explain", "--data", write_csv(ROWS), "--index", 1
    ).stdout.split(b"\n\n")
    assert verdict + b"\n\n" + clues == output and ROWS[1][1].encode() in cells
    assert "no index 30" in assert_fails("explain", "--data", "rows.csv", "--index", 30)
    write_class_mboxes()
    assert run_command("explain", "billing=.mbox", "--index", 3).stdout.startswith(b"billing:")


def test_maintenance_commands_support_multiclass_model():
    save_model()
    run_command("set", "--max-tokens", 5000)
    run_command("check")
    run_command("backup", "copy")
    run_command(
        "import", "--model", "restored", input=run_command("export", "--model", "copy").stdout
    )
    info = json.loads(run_command("info", "--json", "--model", "restored").stdout)
    assert info["class_messages"] == dict.fromkeys(TOPICS, 10)
    assert info["max_tokens"] == 5000 and "threshold" not in info


@pytest.mark.parametrize(
    "command",
    [
        "serve --socket socket",
        f"merge {MODEL_PATH} {MODEL_PATH} --model sum",
        "tune --data rows.csv",
        "set --threshold 3",
        "score --data rows.csv --threshold 3",
        "explain --text hello --threshold 3",
        "train --data rows.csv --min-messages 3",
        "train --data rows.csv --rule counts --model new",
        "train --ham billing=.mbox",
    ],
)
def test_binary_only_commands_reject_multiclass_model(command):
    original_info = save_model().info()
    write_csv(ROWS)
    write_class_mboxes()
    assert "spam filter" in assert_fails(*command.split())
    assert MultiClassifier.open(MODEL_PATH).info() == original_info and not os.path.exists("new")


def test_filter_passes_mail_through_with_multiclass_model():
    save_model()
    result = run_command("filter", input=(message := build_topic_messages("hello")[0]))
    assert result.stdout.endswith(message) and b"UNSURE, reason=bad-model" in result.stdout
    assert b"not a spam filter" in result.stderr


@pytest.mark.parametrize(
    "command",
    ["train --class a", "train --class a=b --ham c", "train --many-classes --ham c", "explain"],
)
def test_invalid_usage_suggests_help(command):
    assert "--help" in assert_fails(*command.split(), status=2)
