"""`evaluate` reports only metrics and diagnoses that the dataset supports."""

import copy
import json
import random

import numpy as np
import pytest

from fastnb import Classifier
from fastnb.errors import ConflictError
from fastnb.evaluation import Dataset, evaluate, report, summaries
from fastnb.evaluation.experiments import LearningCurve, diagnose_curve
from fastnb.evaluation.metrics import compute_binary_metrics
from fastnb.evaluation.results import CurvePoint
from tests.support import assert_fails, build_mixed_mail, run_command
from tools.sample_mail import generate_messages, write_mbox


@pytest.mark.parametrize(
    ("ham_count", "at_1_percent", "at_0_1_percent"),
    [(99, None, None), (100, 0.5, None), (999, 0, None), (1000, 0, 0.5)],
)
def test_miss_rate_at_false_positive_limit_needs_enough_ham(
    ham_count, at_1_percent, at_0_1_percent
):
    scores = np.array([-5.0] * (ham_count - 2) + [2, 4] + [1, 3])
    metrics = compute_binary_metrics(
        scores, np.arange(ham_count + 2) >= ham_count, np.where(scores > 0, 2, 0)
    )
    assert (metrics.missed_at_1_percent, metrics.missed_at_0_1_percent) == (
        at_1_percent,
        at_0_1_percent,
    )


def test_small_dataset_reports_no_miss_rate_or_zero_width_interval():
    result = evaluate(Dataset.from_messages(*build_mixed_mail(60)), analyse=False)
    assert result.figures.auc == 1 and report.as_json_data(result)["roca_interval"] is None
    assert "not measured: needs 1,000 good mails, has 12" in summaries.format_binary_summary(result)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("mail_count", "spam_fraction"), [(120, 0.5), (600, 0.5), (600, 0.1)])
def test_random_labels_are_diagnosed_as_no_signal(mail_count, spam_fraction, seed):
    rng = random.Random(seed)
    mails = build_mixed_mail(mail_count // 2)[0]
    labels = ["spam" if rng.random() < spam_fraction else "ham" for _ in mails]
    result = evaluate(Dataset.from_messages(mails, labels), seed=seed)
    assert result.analysis.diagnosis.kind == "no signal" and not result.analysis.suspect_labels
    text = summaries.format_binary_summary(result)
    assert "cannot be learned" in text and "more mail" not in text


def test_minimum_dataset_is_diagnosed_as_good_fit():
    diagnosis = evaluate(Dataset.from_messages(*build_mixed_mail(20))).analysis.diagnosis
    assert diagnosis.kind == "good fit"


@pytest.mark.parametrize(
    ("initial_errors", "expected_kind"), [(22, "no clear trend"), (40, "high variance")]
)
def test_diagnosis_advises_more_mail_only_if_error_rate_fell(initial_errors, expected_kind):
    points = [CurvePoint(100, 0, initial_errors / 100), CurvePoint(400, 0, 0.2)]
    curve = LearningCurve(points, [np.arange(100) < initial_errors, np.arange(100) < 20])
    assert diagnose_curve(curve, is_learnable=True).kind == expected_kind


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("split", "a random 20 messages, after learning another 60"),
        ("time", "the newest 20 messages, after learning the oldest 60"),
        ("kfold", "all 100 messages, in 5 folds"),
        ("online", "20 came too early for a verdict"),
    ],
)
def test_each_error_rate_names_its_test_set(protocol, expected):
    result = evaluate(Dataset.from_messages(*build_mixed_mail(50)), protocol=protocol)
    text, data = summaries.format_binary_summary(result), report.as_json_data(result)
    assert expected in text and expected in data["measured_on"]
    assert "of 20 others (validation, not the test figures above)" in text
    assert {trial["measured_on"] for trial in data["ablation"]} == {"validation"}


def test_stored_model_is_evaluated_on_unseen_mail_only(trained_classifier):
    mails, labels = build_mixed_mail(90)
    resent_mail = mails[0].replace(b"Message-ID: <", b"Message-ID: <again.")
    data = Dataset.from_messages([*mails, resent_mail], [*labels, "ham"])
    initial_scores = trained_classifier.score_many(mails[120:])
    result = evaluate(data, model=trained_classifier, threshold=1000)
    assert (result.model.learned, result.model.copies) == (120, 1)
    assert result.scores == pytest.approx(initial_scores) and result.figures.recall == 0
    assert result.analysis.diagnosis is None and result.analysis.mistakes[0].clues

    model_copy, scores = copy.copy(trained_classifier), []
    for message, label in zip(mails[120:], labels[120:], strict=True):
        scores.append(model_copy.score(message))
        model_copy.learn(message, label)
    assert evaluate(data, model=trained_classifier, protocol="online").scores == pytest.approx(
        scores
    )
    assert trained_classifier.score_many(mails[120:]).tolist() == initial_scores.tolist()
    assert trained_classifier.settings == Classifier().settings
    with pytest.raises(ConflictError, match="pairs"):
        evaluate(data, model=trained_classifier, pairs=False)


def test_summary_warns_about_possibly_learned_texts():
    texts = [f"{words} {n}" for n in range(30) for words in ("lunch at", "cheap pills")]
    (classifier := Classifier(pairs=False)).learn_many(texts, ["ham", "spam"] * 30)
    result = evaluate(Dataset.from_messages(texts, ["ham", "spam"] * 30), model=classifier)
    assert "any of these 60, the figures are too good" in summaries.format_binary_summary(result)


@pytest.mark.long
def test_evaluate_command_uses_model_flag(model_path, tmp_path):
    def prepare_args(count, labels=("ham", "spam")):
        ham, spam = (
            write_mbox(tmp_path / label, generate_messages(label, count)) for label in labels
        )
        return "evaluate", "--ham", ham, "--spam", spam, "--model", model_path

    model_bytes = model_path.read_bytes()
    data = json.loads(run_command(*prepare_args(80, ("spam", "ham")), "--json").stdout)
    assert (data["auc"], data["messages"], data["left_out"]) == (0, 40, 120)
    assert b"Left out 120 message(s) that it has learned." in run_command(*prepare_args(80)).stdout
    assert "without the 120 that the model has learned" in assert_fails(*prepare_args(60))
    assert "pairs is True in the model" in assert_fails(*prepare_args(80), "--no-pairs")
    assert "kfold" in assert_fails(*prepare_args(80), "--folds", "3", status=2)
    assert "nowhere" in assert_fails(*prepare_args(80), "--model", tmp_path / "nowhere")
    assert model_path.read_bytes() == model_bytes
