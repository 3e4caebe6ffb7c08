"""The `--json` keys of `evaluate` and `tune` are field names, so a rename must not change them."""

import json

import pytest

from fastnb import Classifier
from tests.support import build_mixed_mail, run_command
from tools.sample_mail import write_mbox

BINARY_METRICS = (
    "messages confusion false_positives false_negatives precision recall f1 accuracy "
    "majority_accuracy auc roca_percent roca_interval missed_at_0_1_percent missed_at_1_percent "
    "log_loss bits_per_message calibration_error"
)
BINARY_RUN = "protocol settings scores is_spam data seed measured_on model version left_out"
ANALYSIS = (
    "diagnosis mistakes suspect_labels kinds informative_tokens next_steps learning_curve "
    "ablation smoothing decay"
)
SETTINGS = "half_life rule alpha pairs presence threshold ham_threshold min_messages max_tokens"
TRIAL = "name value error error_change log_loss measured_on"
BINARY_ARGUMENTS = "--ham", "ham", "--spam", "spam"


@pytest.fixture(autouse=True)
def mailboxes(tmp_path, monkeypatch):
    """The mboxes `ham` and `spam` in the current directory."""
    monkeypatch.chdir(tmp_path)
    mails = build_mixed_mail(30)[0]
    write_mbox(tmp_path / "ham", mails[::2])
    write_mbox(tmp_path / "spam", mails[1::2])


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json").stdout)


def assert_keys(data, expected):
    """`expected` maps a dotted path in `data` to the keys of the object there, in order."""
    for path, expected_keys in expected.items():
        value = data
        for key in filter(None, path.split(".")):
            value = value[int(key) if key.isdigit() else key]
        assert list(value) == expected_keys.split(), path


def test_binary_evaluate_json_has_expected_keys():
    # No score reaches this threshold, so `mistakes` is not empty.
    data = run_json_command("evaluate", *BINARY_ARGUMENTS, "--threshold", "1000")
    expected = {
        "": f"{BINARY_METRICS} {ANALYSIS} {BINARY_RUN}",
        "confusion": "ham spam",
        "confusion.ham": "ham unsure spam",
        "diagnosis": "kind advice",
        "mistakes.0": "source label verdict log_odds sender subject clues",
        "mistakes.0.clues.0": "token zone ham spam log_odds",
        "kinds.0": "kind messages false_positives false_negatives",
        "informative_tokens.0": "token zone bits ham spam",
        "learning_curve.0": "messages training_error validation_error",
        "ablation.0": TRIAL,
        "smoothing.0": TRIAL,
        "decay.0": TRIAL,
        "settings": SETTINGS,
        "data": "name ham spam",
    }
    assert_keys(data, expected)


def test_stored_model_json_has_expected_keys():
    Classifier().save("model")
    expected = {
        "": f"{BINARY_METRICS} {ANALYSIS} {BINARY_RUN}",
        "model": "path ham_messages spam_messages learned copies unchecked",
    }
    assert_keys(run_json_command("evaluate", *BINARY_ARGUMENTS, "--model", "model"), expected)


def test_multiclass_evaluate_json_has_expected_keys():
    expected = {
        "": "messages accuracy majority_accuracy macro_f1 log_loss calibration_error "
        "of_unlearned_classes classes confusion_matrix per_class protocol measured_on seed "
        "settings left_out unchecked version",
        "per_class.a": "precision recall f1 support",
        "settings": SETTINGS,
    }
    assert_keys(run_json_command("evaluate", "--class", "a=ham", "--class", "b=spam"), expected)


def test_tune_json_has_expected_keys():
    expected = {
        "": f"{BINARY_METRICS} {BINARY_RUN} threshold trials cost_ratio cost baseline defaults",
        "threshold": "threshold goal supported note",
        "trials.0": f"{TRIAL} cost cost_change evidence evidence_needed adopted",
        "baseline": f"{BINARY_METRICS} settings cost",
        "defaults": f"{BINARY_METRICS} settings cost",
    }
    assert_keys(run_json_command("tune", *BINARY_ARGUMENTS), expected)
