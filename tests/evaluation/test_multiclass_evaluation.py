"""The `evaluate` command on multiclass data."""

import json
import math
import random

import numpy as np
import pytest

from fastnb import MultiClassifier
from fastnb.cli import main
from fastnb.evaluation.metrics import compute_multiclass_metrics
from fastnb.progress import Progress
from tests.support import build_mail
from tools.sample_mail import write_mbox


@pytest.fixture
def evaluator(capsys, monkeypatch, tmp_path):
    """A function that runs `evaluate` in this process, where scikit-learn is already imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Progress, "is_enabled", Progress.is_enabled)
    monkeypatch.setattr("warnings.showwarning", None)

    def run_evaluate(*arguments, rows=None, status=0):
        if rows is not None:
            lines = (json.dumps({"label": label, "text": text}) + "\n" for label, text in rows)
            (tmp_path / "rows.jsonl").write_text("".join(lines))
            arguments = ("--data", "rows.jsonl", *arguments)
        assert main(["evaluate", *arguments]) == status
        stdout, stderr = capsys.readouterr()
        return stderr if status else json.loads(stdout) if "--json" in arguments else stdout

    return run_evaluate


def generate_rows(class_count, rows_per_class, seed=0):
    """Return (label, text) rows in which the vocabularies of adjacent classes overlap."""
    randrange = random.Random(seed).randrange
    return [
        (
            label,
            " ".join(f"w{3 * label + randrange(7)}" for _ in range(3)) + f" n{seed}x{label}x{n}",
        )
        for n in range(rows_per_class)
        for label in range(class_count)
    ]


def test_metrics_match_worked_example():
    true_codes, predicted_codes = np.array([0, 0, 0, 2, 3]), np.array([0, 0, 2, 2, 0])
    true_log_probabilities = np.array([*np.log([0.75, 0.75, 0.25, 0.75]), -math.inf])
    metrics = compute_multiclass_metrics(
        "abcd", true_codes, predicted_codes, true_log_probabilities, np.log([0.75] * 5)
    )
    assert metrics.classes == ["a", "c", "d"]
    assert metrics.confusion_matrix == [[2, 1, 0], [0, 1, 0], [1, 0, 0]]
    assert list(vars(metrics.per_class["c"]).values()) == pytest.approx([0.5, 1, 2 / 3, 1])
    assert (metrics.accuracy, metrics.macro_f1) == pytest.approx((0.6, 4 / 9))
    assert metrics.log_loss == pytest.approx(-math.log(0.75**3 * 0.25) / 4)
    assert (metrics.calibration_error, metrics.of_unlearned_classes) == pytest.approx((0.15, 1))


@pytest.mark.parametrize(
    ("options", "support"), [([], 10), (["--protocol", "time"], 10), (["--folds", "3"], 50)]
)
def test_confusion_matrix_covers_held_out_messages(evaluator, options, support):
    result = evaluator("--json", "--no-pairs", *options, rows=generate_rows(3, 50))
    assert result["classes"] == list(result["per_class"]) == ["0", "1", "2"]
    assert list(map(sum, result["confusion_matrix"])) == [support] * 3
    assert 0.4 < result["accuracy"] == np.trace(result["confusion_matrix"]) / (3 * support)


@pytest.mark.parametrize("template", ["word{}", "http://host{}.example/"])
def test_duplicates_stay_in_same_fold(evaluator, template):
    rows = [("abc"[n % 3], template.format(n)) for n in range(150)] * 5
    assert evaluator("--json", "--folds", "5", rows=rows)["accuracy"] < 0.6


def test_online_protocol_predicts_before_learning(evaluator):
    rows, classifier, probabilities = generate_rows(3, 30), MultiClassifier(), []
    for label, text in rows:
        probabilities.append(classifier.probabilities(text).get(label))
        classifier.learn(text, label)
    result = evaluator("--json", "--online", rows=rows)
    assert (result["messages"], result["of_unlearned_classes"]) == (89, 2)
    assert result["log_loss"] == pytest.approx(-np.log(probabilities[3:]).mean())


def test_stored_model_with_int_labels_is_evaluated(evaluator, tmp_path):
    classifier, rows = MultiClassifier(), generate_rows(3, 20, seed=1)
    for label, text in generate_rows(3, 20):
        classifier.learn(text, label)
    classifier.save(tmp_path / "model")
    model_bytes = (tmp_path / "model").read_bytes()
    result = evaluator("--json", "--model", "model", rows=rows)
    assert result["classes"] == [0, 1, 2]
    assert result["accuracy"] == np.mean(
        [classifier.predict(text) == label for label, text in rows]
    )
    online_result = evaluator("--json", "--model", "model", "--online", rows=rows)
    assert (
        online_result["log_loss"] != result["log_loss"]
        and (tmp_path / "model").read_bytes() == model_bytes
    )
    # The model type selects multiclass metrics, although labels 0 and 1 could mean ham and spam.
    assert "per_class" in evaluator("--json", "--model", "model", rows=generate_rows(2, 5))


def test_stored_model_evaluation_excludes_learned_mail(evaluator, tmp_path):
    classifier = MultiClassifier()
    for name in ("work", "home"):
        mails = [build_mail(f"{name} news item{n}\n", f"Subject: {name}") for n in range(10)]
        write_mbox(tmp_path / name, mails)
        classifier.learn_many(mails[:4], name)
    classifier.save(tmp_path / "model")
    options = "--class", "work=work", "--class", "home=home", "--json"
    assert evaluator(*options)["confusion_matrix"] == [[2, 0], [0, 2]]
    result = evaluator(*options, "--model", "model")
    assert (result["left_out"], result["confusion_matrix"]) == (8, [[6, 0], [0, 6]])


def test_text_summary_fits_100_columns(evaluator):
    assert "Confusion matrix" in evaluator(rows=generate_rows(3, 20))
    text = evaluator(rows=generate_rows(77, 10))
    assert text.count(" taken for ") == 15 and max(map(len, text.splitlines())) <= 100


def test_evaluate_rejects_invalid_options_and_data(evaluator, tmp_path):
    rows = generate_rows(3, 20)
    assert "spam filter" in evaluator("--report", "page.html", rows=rows, status=1)
    assert "spam filter" in evaluator("--threshold", "1", rows=rows, status=1)
    assert "one class" in evaluator(rows=[("a", "hello"), ("a", "again")], status=1)
    assert "too few" in evaluator(rows=[("a", "hello"), ("b", "again")], status=1)
    assert "'spma'" in evaluator(rows=[("ham", "a"), ("spam", "b"), ("spma", "c")], status=1)
    assert not (tmp_path / "page.html").exists()
