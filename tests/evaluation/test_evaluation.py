import json
import math
import random
import shlex
import subprocess
import sys

import numpy as np
import pytest

import fastnb
from fastnb import Classifier, Settings
from fastnb.evaluation import Dataset, evaluate, tune
from fastnb.evaluation.features import FeatureVariants
from fastnb.evaluation.metrics import compute_binary_metrics
from fastnb.evaluation.splits import make_folds, make_split
from tests.support import assert_fails, build_mail, build_mixed_mail, run_command
from tools.sample_mail import generate_message, generate_messages, write_mbox, write_samples


def test_metrics_match_worked_example():
    # As odds: ham 1/9, 1/3, 3 and 19; spam 1/2, 7 and 99.
    scores, is_spam = (
        np.log([1 / 9, 1 / 3, 3, 19, 1 / 2, 7, 99]),
        np.array([0, 0, 0, 0, 1, 1, 1], bool),
    )
    metrics = compute_binary_metrics(scores, is_spam, np.array([0, 0, 1, 2, 0, 1, 2]))
    assert metrics.confusion == {
        "ham": {"ham": 2, "unsure": 1, "spam": 1},
        "spam": {"ham": 1, "unsure": 1, "spam": 1},
    }
    loss = -math.log(0.9 * 0.75 * 0.25 * 0.05 * (1 / 3) * 0.875 * 0.99) / 7
    expected = {
        "false_positives": 1,
        "false_negatives": 2,
        "precision": 1 / 2,
        "recall": 1 / 3,
        "f1": 0.4,
        "accuracy": 4 / 7,
        "majority_accuracy": 4 / 7,
        "auc": (2 + 3 + 4) / 12,
        "roca_percent": 25,
        "log_loss": loss,
        "bits_per_message": loss / math.log(2),
        "calibration_error": (0.1 + 0.25 + 2 / 3 + 0.75 + 0.125 + abs(0.95 + 0.99 - 1)) / 7,
    }
    assert {name: getattr(metrics, name) for name in expected} == pytest.approx(expected)


def test_splits_are_stratified_seeded_and_keep_duplicates_together():
    originals = generate_messages("ham", 100) + generate_messages("spam", 50)
    copies = [b"Received: by another route\n" + original for original in originals]
    data = Dataset.from_messages(originals + copies, (["ham"] * 100 + ["spam"] * 50) * 2)
    split = make_split(data, by_time=False, seed=1)
    assert [(len(part), data.is_spam[part].sum()) for part in split] == [
        (180, 60),
        (60, 20),
        (60, 20),
    ]
    assert split.test.tolist() == make_split(data, by_time=False, seed=1).test.tolist()
    assert split.test.tolist() != make_split(data, by_time=False, seed=2).test.tolist()
    test_folds = [test for _, test in make_folds(data, data.usable_indices, 7, 0)]
    assert sorted(np.concatenate(test_folds)) == list(range(300))
    for part in (*split, *test_folds):
        assert 2 * len(set(part % 150)) == len(part)


def test_time_split_orders_mailboxes_by_arrival(tmp_path):
    ham_path = write_mbox(
        tmp_path / "ham", [generate_message("ham", 2 * n) for n in reversed(range(30))]
    )
    spam_path = write_mbox(
        tmp_path / "spam", [generate_message("spam", 2 * n + 1) for n in range(30)]
    )
    split = make_split(Dataset.from_mailboxes(ham_path, spam_path), by_time=True, seed=0)
    assert np.concatenate(split).tolist() == [i for n in range(30) for i in (29 - n, 30 + n)]


@pytest.mark.parametrize("options", [{}, {"rule": "counts", "pairs": False, "half_life": 9}])
def test_protocol_scores_match_classifier(options):
    mails, labels = build_mixed_mail(60)
    mails, labels = mails + mails[:10], labels + labels[:10]
    data, classifier, scores = Dataset.from_messages(mails, labels), Classifier(**options), []
    for mail_bytes, label in zip(mails, labels, strict=True):
        scores.append(classifier.score(mail_bytes))
        classifier.learn(mail_bytes, label)
    assert evaluate(data, protocol="online", analyse=False, **options).scores == pytest.approx(
        scores
    )
    split, classifier = make_split(data, by_time=False, seed=0), Classifier(**options)
    classifier.learn_many([mails[i] for i in split.training], [labels[i] for i in split.training])
    expected = classifier.score_many([mails[i] for i in split.test])
    assert evaluate(data, analyse=False, **options).scores == pytest.approx(expected)


def generate_texts(count, vocabulary_size, noise):
    """Return texts of 4 class-specific words, and their labels. Word length reveals no class."""
    rng = random.Random(0)
    labels = [rng.choice(["ham", "spam"]) for _ in range(count)]
    texts = [
        " ".join(f"{label[0]}{rng.randrange(vocabulary_size)}" for _ in range(4))
        for label in labels
    ]
    return texts, [
        rng.choice(["ham", "spam"]) if rng.random() < noise else label for label in labels
    ]


@pytest.mark.parametrize(
    ("data_arguments", "expected_kind"),
    [((3000, 6, 0.6), "high bias"), ((600, 2000, 0), "high variance"), ((600, 20, 0), "good fit")],
)
def test_diagnosis_identifies_bias_variance_and_good_fit(data_arguments, expected_kind):
    assert (
        evaluate(Dataset.from_messages(*generate_texts(*data_arguments))).analysis.diagnosis.kind
        == expected_kind
    )


def test_tune_is_independent_of_test_labels():
    texts, labels = generate_texts(2000, 300, 0.1)
    split = make_split(Dataset.from_messages(texts, labels), by_time=False, seed=0)
    flipped_labels = list(labels)
    for i in split.test:
        flipped_labels[i] = "ham" if labels[i] == "spam" else "spam"
    first, second = (
        tune(Dataset.from_messages(texts, variant), split=split)
        for variant in (labels, flipped_labels)
    )
    assert (first.settings, first.threshold, first.trials) == (
        second.settings,
        second.threshold,
        second.trials,
    )
    assert first.test.figures.auc == pytest.approx(1 - second.test.figures.auc) != 0.5


def test_ablation_removes_named_tokens():
    html_mail = build_mail(
        "<b>Running runs</b> http://a.example", "Subject: Hi", "Content-Type: text/html"
    )
    data = Dataset.from_messages(
        [html_mail, *build_mixed_mail(20)[0]], ["ham", *build_mixed_mail(20)[1]]
    )
    variants = {
        name: list(batch.copy_keys(0).view)
        for name, batch in FeatureVariants(data).iter_variants(data.usable_indices, Settings())
    }
    tokens = dict(zip(data.get_keys(0).tolist(), fastnb.tokens(html_mail), strict=True))

    def get_removed_tokens(name):
        return {token for key, token in tokens.items() if key not in variants[name]}

    assert get_removed_tokens("no HTML markup") == {("b", "markup")}
    assert get_removed_tokens("no links") == {("a.example", "link")}
    assert get_removed_tokens("no headers") == {
        token for token in tokens.values() if token.zone[:4] in ("head", "form")
    }
    assert {token.text for token in get_removed_tokens("no case folding")} == {
        "hi",
        "running",
        "running runs",
    }
    assert len(set(variants["with English stemming"])) == len(tokens) - 1


@pytest.fixture
def samples(tmp_path, monkeypatch):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    return ["--ham", "ham.mbox", "--spam", "spam.mbox"]


def test_evaluate_reads_index_and_leaves_model_unchanged(samples, model_path, tmp_path):
    lines = []
    for number, (mail_bytes, label) in enumerate(
        zip(*build_mixed_mail(40, first_index=100), strict=True)
    ):
        (tmp_path / f"mail {number}").write_bytes(mail_bytes)
        lines.append(f"{label.title()}\tmail {number}\r\n")
    (tmp_path / "index").write_text("\ufeff" + "".join(lines) + "\r\n")
    model_bytes = model_path.read_bytes()
    result = json.loads(
        run_command(
            "evaluate", "--index", "index", "--online", "--json", "--model", model_path
        ).stdout
    )
    assert {
        "auc",
        "precision",
        "recall",
        "f1",
        "false_positives",
        "false_negatives",
        "log_loss",
    } < set(result)
    assert result["messages"] == 80 and model_path.read_bytes() == model_bytes
    for line, expected_error in (
        ("maybe x", "line 2: expected"),
        ("ham nowhere", "line 2: nowhere"),
        ("", "1 ham and 0 spam"),
    ):
        (tmp_path / "index").write_text(lines[0] + line)
        assert expected_error in assert_fails("evaluate", "--index", "index")
    assert "one class" in assert_fails("evaluate", "--ham", "ham.mbox", status=2)


def test_tune_applies_settings_or_prints_retrain_command(samples):
    arguments = ["tune", *samples, "--cost-ratio", "5:1", "--apply", "--model", "m"]
    output = run_command(*arguments).stdout.decode()
    assert "too little mail" in output and "needs retraining" in output
    run_command(*shlex.split(output.splitlines()[-1])[1:])
    Classifier.open("m").configure(threshold=9)
    assert b"Stored threshold 1.61" in run_command(*arguments).stdout
    assert Classifier.open("m").settings.threshold == pytest.approx(math.log(5))


def test_tune_reads_account_and_reports_its_name(tmp_path):
    (account := tmp_path / "account").mkdir()
    write_mbox(account / "Inbox", generate_messages("ham", 30))
    write_mbox(account / "Junk", generate_messages("spam", 25))
    data = json.loads(run_command("tune", "--account", account, "--json").stdout)
    assert data["data"] == {"name": str(account), "ham": 30, "spam": 25}
    assert data["cost"] == data["defaults"]["cost"]


def test_missing_extra_error_gives_install_command():
    code = (
        "import sys, fastnb.cli as cli; sys.modules['jinja2'] = None; sys.exit(cli.main(['tune']))"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 1 and "pip install '.[evaluate]'" in process.stderr
