"""The test cost after `tune` against that of the default settings, over many splits."""

import pytest

from bench.workloads import get_corpus
from fastnb import Settings
from fastnb.evaluation import Dataset, tune
from tools.corpora import ALL_MAIL_CORPORA, SHORT_TEXT_CORPORA

SEED_COUNT = 20


@pytest.mark.parametrize("name", [*ALL_MAIL_CORPORA, *SHORT_TEXT_CORPORA])
def test_tuned_cost_does_not_exceed_default_cost(name, metrics, is_quick):
    dataset = Dataset.from_messages(*get_corpus(name))
    tunings = [tune(dataset, seed=seed) for seed in range(1 if is_quick else SEED_COUNT)]
    tuned_cost = sum(tuning.cost(tuning.test) for tuning in tunings)
    default_cost = sum(tuning.cost(tuning.defaults) for tuning in tunings)
    changed_count = sum(tuning.settings != Settings() for tuning in tunings)
    metrics.record_low(
        f"{name}: test cost after tune",
        tuned_cost,
        max_value=None if is_quick else default_cost,
        note=f"defaults {default_cost:g}; {changed_count} of {len(tunings)} runs changed something",
    )
