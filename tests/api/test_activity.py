"""`Classifier.activity`: the last learning time and the counts of recent corrections."""

import calendar
import json
import time

import pytest

import fastnb
from fastnb import Activity, Classifier
from tests.support import HAM, SPAM, build_mixed_mail, run_command


@pytest.mark.parametrize("rule", ["adaptive", "counts"])
@pytest.mark.parametrize("is_file_backed", [False, True])
def test_activity_counts_corrections_but_not_bulk_training(tmp_path, rule, is_file_backed):
    create_classifier = (
        Classifier.open if is_file_backed else lambda *_, create, rule: Classifier(rule=rule)
    )
    classifier, start_time = (
        create_classifier(tmp_path / "model", create=True, rule=rule),
        time.time(),
    )
    assert classifier.activity() == Activity(None, 0, 0)
    classifier.learn_many(*build_mixed_mail(60))
    assert start_time <= classifier.activity().last_learned <= time.time()
    classifier.learn(HAM, "ham")
    classifier.learn(SPAM, "ham")
    assert classifier.activity()[1:] == (2, 1)
    misfiled_count = 0
    for message, label in zip(*build_mixed_mail(25, first_index=100), strict=True):
        misfiled_count += classifier.classify(message).verdict != label
        classifier.learn(message, label)
    assert classifier.activity()[1:] == (50, misfiled_count)


def test_activity_changes_only_on_learning_and_survives_backup(model_path, tmp_path):
    classifier = Classifier.open(model_path)
    classifier.learn(SPAM, "ham")
    expected = classifier.activity()
    classifier.learn(SPAM, "ham")
    classifier.configure(threshold=3)
    fastnb.models.backup(model_path, tmp_path / "copy")
    assert Classifier.open(tmp_path / "copy").activity() == classifier.activity() == expected


def test_info_command_prints_activity(model_path):
    run_command("train", "--model", model_path, "--ham", "-", input=SPAM)
    assert b"1 of the last 1 corrections" in run_command("info", "--model", model_path).stdout
    timestamp_text = json.loads(run_command("info", "--json", "--model", model_path).stdout)[
        "last_learned"
    ]
    epoch_seconds = calendar.timegm(time.strptime(timestamp_text, "%Y-%m-%dT%H:%M:%SZ"))
    assert epoch_seconds == int(Classifier.open(model_path).activity().last_learned)
