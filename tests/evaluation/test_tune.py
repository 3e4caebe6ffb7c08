"""`tune` changes a setting only when the improvement is statistically significant."""

import json
import math
import random
from string import ascii_lowercase

import numpy as np
import pytest

from fastnb import Settings
from fastnb.evaluation import Dataset, evaluate, report, summaries, thresholds, tune
from fastnb.evaluation.analysis import TUNING_ADVICE
from fastnb.evaluation.splits import make_time_folds
from fastnb.evaluation.thresholds import TuningGoal, choose_threshold

INITIAL_THRESHOLD = math.log(10)


def tune_threshold(goal, ham, spam):
    """Call `choose_threshold`. `ham` and `spam` map each score to its message count."""
    scores = np.repeat([*ham, *spam], [*ham.values(), *spam.values()]).astype(float)
    return choose_threshold(
        scores, np.arange(len(scores)) >= sum(ham.values()), goal, INITIAL_THRESHOLD
    )


def test_evidence_strength_matches_binomial_probability():
    # At a cost ratio of 10:1, a change breaks even if 10 in 11 reclassified messages are spam.
    assert math.exp(-(thresholds.compute_evidence(np.ones(30), 10) ** 2) / 2) == pytest.approx(
        (10 / 11) ** 30, rel=0.02
    )
    assert thresholds.compute_evidence(np.array([1.0] * 10 + [-10]), 10) == pytest.approx(
        0, abs=1e-6
    )
    assert (
        thresholds.compute_min_evidence(1) == pytest.approx(1.645, abs=1e-3)
        and thresholds.compute_min_evidence(20) > 2.8
    )


def test_threshold_changes_only_with_significant_evidence():
    assert tune_threshold(TuningGoal(), {-5: 3000}, {1: 15, 9: 100}).threshold == INITIAL_THRESHOLD
    assert -5 < tune_threshold(TuningGoal(), {-5: 3000}, {1: 80, 9: 100}).threshold < 1
    assert (
        tune_threshold(TuningGoal(), {-5: 3000, 1: 8}, {1: 80, 9: 100}).threshold
        == INITIAL_THRESHOLD
    )
    assert tune_threshold(TuningGoal(), {-5: 3000, 3: 2}, {9: 100}).threshold == INITIAL_THRESHOLD
    assert 3 < tune_threshold(TuningGoal(), {-5: 3000, 3: 12}, {9: 100}).threshold < 9
    assert (
        -5
        < tune_threshold(TuningGoal(best_f1=True), {-5: 3000, 1: 8}, {1: 80, 9: 100}).threshold
        < 1
    )


def test_false_positive_limit_needs_evidence_only_to_lower_threshold():
    goal, spam = TuningGoal(max_false_positives=0.001), {0.5: 40, 3: 25, 9: 100}
    assert 4 < tune_threshold(goal, {-5: 3000, 4: 5}, spam).threshold < 9
    # 2 in 3,002 is below `max_false_positives`, but is consistent with a true rate above it.
    assert tune_threshold(goal, {-5: 3000, 1: 2}, {0.5: 40, 9: 100}).threshold == INITIAL_THRESHOLD
    assert -5 < tune_threshold(goal, {-5: 9000, 1: 2}, spam).threshold < 0.5
    choice = tune_threshold(goal, {-5: 500}, spam)
    assert (
        choice.threshold == INITIAL_THRESHOLD
        and not choice.supported
        and "too little mail" in choice.note
    )


def generate_dataset(count, generate_words, seed=0):
    rng = random.Random(seed)
    labels = [rng.choice(["ham", "spam"]) for _ in range(count)]
    texts = [" ".join(generate_words(rng, label, i / count)) for i, label in enumerate(labels)]
    return Dataset.from_messages(texts, labels)


def generate_filler(rng):
    return [f"w{rng.randrange(50)}" for _ in range(3)]


def generate_separable(rng, label, _):
    return [f"{label}{rng.randrange(40)}" for _ in range(5)] + generate_filler(rng)


def generate_word_order(rng, label, _):
    words = [f"{side}{rng.randrange(3)}" for side in ("left", "right")]
    # Put the pair in the middle, so that the traits of the text's ends do not encode its order.
    return generate_filler(rng) + (words if label == "ham" else words[::-1]) + generate_filler(rng)


def generate_repetition(rng, label, _):
    frequent_word, single_word = ("free", "lunch") if label == "spam" else ("lunch", "free")
    # A rare word follows each, so that word pairs do not encode the occurrence counts.
    return [
        f"{word} {''.join(rng.sample(ascii_lowercase, 5))}"
        for word in [frequent_word] * 6 + [single_word]
    ]


def generate_drift(rng, label, time_fraction):
    prefix = "left" if (label == "ham") == int(3 * time_fraction) % 2 else "right"
    return [f"{prefix}{rng.randrange(30)}" for _ in range(6)]


@pytest.mark.parametrize(
    ("generate_words", "count", "options", "setting"),
    [
        (generate_word_order, 600, {"pairs": False}, "pairs"),
        (generate_repetition, 600, {"rule": "counts"}, "presence"),
        (generate_drift, 3000, {}, "half_life"),
    ],
)
def test_tune_adopts_setting_that_data_needs(generate_words, count, options, setting):
    tuning = tune(generate_dataset(count, generate_words), **options)
    assert setting in [trial.name for trial in tuning.trials if trial.adopted]
    assert getattr(tuning.settings, setting) != getattr(tuning.baseline.settings, setting)
    assert tuning.cost(tuning.test) < 0.7 * tuning.cost(tuning.baseline)
    assert f"{setting} goes from" in summaries.format_tuning_summary(tuning)
    assert tuning.test.protocol == ("online" if setting == "half_life" else "split")


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_tune_keeps_suitable_default_settings(seed, by_time):
    assert (
        tune(generate_dataset(600, generate_separable, seed), seed=seed, by_time=by_time).settings
        == Settings()
    )


def test_tune_keeps_explicit_threshold_without_evidence():
    assert tune(generate_dataset(60, generate_separable), threshold=3).settings.threshold == 3


def test_tune_resets_extreme_alpha():
    tuning = tune(generate_dataset(600, generate_separable), alpha=1e7)
    assert tuning.settings == Settings()
    assert tuning.cost(tuning.test) < tuning.cost(tuning.baseline)


def test_tuned_result_does_not_advise_tuning():
    dataset = generate_dataset(100, generate_separable)
    assert TUNING_ADVICE in evaluate(dataset, threshold=1000).analysis.next_steps
    result = tune(dataset, threshold=1000, analyse=True).test
    assert result.figures.recall == 0 and TUNING_ADVICE not in result.analysis.next_steps


def test_tuning_is_compared_with_defaults_and_baseline():
    dataset = generate_dataset(600, generate_word_order)
    tuning = tune(dataset, seed=3, pairs=False)
    assert tuning.defaults.figures == evaluate(dataset, seed=3, analyse=False).figures
    assert tuning.baseline.figures == evaluate(dataset, seed=3, analyse=False, pairs=False).figures
    assert [row[0] for row in summaries.format_comparison_table(tuning)[1:]] == [
        "tuned",
        "defaults",
        "as given",
    ]
    data = json.loads(json.dumps(report.as_json_data(tuning)))
    for metrics in (data, data["defaults"], data["baseline"]):
        assert metrics["cost"] == 10 * metrics["false_positives"] + metrics["false_negatives"]


def test_time_validation_trains_only_on_earlier_mail():
    dataset = generate_dataset(200, generate_word_order)
    for training, test in make_time_folds(dataset, dataset.usable_indices, 4):
        assert dataset.duplicate_groups[training].max() < dataset.duplicate_groups[test].min()
