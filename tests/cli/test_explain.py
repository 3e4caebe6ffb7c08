"""`explain --index` explains the message that `score` prints with the same index."""

import gzip
import json
import mailbox
from pathlib import Path

import pytest

from fastnb import MultiClassifier
from fastnb.cli import main
from tests.support import SPAM, build_mixed_mail
from tools.sample_mail import write_mbox

pytestmark = pytest.mark.filterwarnings("ignore::fastnb.MailboxWarning")
MESSAGES = build_mixed_mail(2, first_index=700)[0]
MESSAGES_WITH_DELETED = [MESSAGES[0], b"X-Status: D\n" + SPAM, *MESSAGES[1:]]


@pytest.fixture
def run_main(tmp_path, model_path, monkeypatch, capfd):
    """Return a function that runs a command and returns its stdout, in-process for speed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FASTNB_MODEL", str(model_path))
    monkeypatch.setattr("fastnb.progress.Progress.is_enabled", False)
    monkeypatch.setattr("warnings.showwarning", None)

    def capture_output(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capfd.readouterr().out

    return capture_output


def write_plain_mbox(path):
    write_mbox(path, MESSAGES_WITH_DELETED)


def write_large_gzip_mbox(path):
    messages = build_mixed_mail(1000)[0] + MESSAGES_WITH_DELETED
    path.write_bytes(gzip.compress(write_mbox(path, messages).read_bytes()))


def write_maildir(path):
    maildir = mailbox.Maildir(path)
    (path / "cur/0:2,ST").write_bytes(SPAM)
    for message in MESSAGES:
        maildir.add(message)


def write_directory_with_mbox(path):
    path.mkdir()
    (path / "a.eml").write_bytes(SPAM)
    (path / "b.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    write_plain_mbox(path / "c.mbox")
    (path / "d.eml").write_bytes(build_mixed_mail(1)[0][0])


@pytest.mark.parametrize(
    "write_mailbox",
    [write_plain_mbox, write_large_gzip_mbox, write_maildir, write_directory_with_mbox],
)
def test_explain_index_matches_score_row(run_main, write_mailbox):
    write_mailbox(Path("box"))
    columns = "source,index,verdict,log_odds,probability,message_id,from,date,subject"
    lines = run_main("score", "box", "--format", "jsonl", "--columns", columns).splitlines()
    assert len(lines) >= len(MESSAGES)
    for row in map(json.loads, lines[-6:]):
        actual = json.loads(run_main("explain", "box", "--index", row["index"], "--json"))
        assert {name: actual[name] for name in row} == pytest.approx(row, abs=1e-6)
        text = run_main("explain", "box", "--index", row["index"])
        assert all(row[name] in text for name in ("source", "message_id", "date", "subject"))
    assert main(["explain", "box", "--index", str(len(lines))]) == 1


def test_explain_json_lists_all_clues_unless_top_is_set(run_main, trained_classifier):
    Path("mail").write_bytes(SPAM)
    actual = json.loads(run_main("explain", "mail", "--json"))
    assert actual["clues"] == [clue._asdict() for clue in trained_classifier.explain(SPAM)]
    assert actual["prior"] == pytest.approx(trained_classifier.prior, abs=1e-4)
    assert (
        json.loads(run_main("explain", "mail", "--json", "--top", 3))["clues"]
        == actual["clues"][:3]
    )


def test_explain_json_supports_multiclass_model(run_main):
    classifier = MultiClassifier()
    classifier.learn_many(["pay my invoice", "reset my password"], [7, "account"])
    classifier.save("topics")
    Path("rows.csv").write_text("text\nmy password\nmy invoice\n")
    actual = json.loads(
        run_main("explain", "--data=rows.csv", "--index=1", "--json", "--model=topics")
    )
    probabilities = classifier.probabilities("my invoice")
    assert (actual["subject"], actual["label"], actual["probability"]) == (
        "my invoice",
        "7",
        probabilities[7],
    )
    assert actual["probabilities"] == {"7": probabilities[7], "account": probabilities["account"]}
    assert actual["clues"][0] == classifier.explain("my invoice")[0]._asdict() | {"label": "7"}
