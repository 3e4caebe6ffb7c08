"""The entry points for multiclass evaluation: run a protocol, and compute its metrics."""

from typing import Unpack

import numpy as np

from fastnb.evaluation import runs
from fastnb.evaluation.dataset import ClassDataset, TooFewMessagesError
from fastnb.evaluation.metrics import compute_multiclass_metrics
from fastnb.evaluation.results import ClassEvaluation, MulticlassMetrics
from fastnb.evaluation.runner import Runner, take_snapshot
from fastnb.inputs.mailboxes.mailbox import Path
from fastnb.settings import ClassOptions, Settings
lazy from fastnb.multiclass import MultiClassifier


def _measure_run(
    runner: Runner[ClassDataset], run: runs.RunResult, empty_reason: str
) -> MulticlassMetrics:
    indices, scores, predictions, _ = run.output
    if not len(indices):
        raise TooFewMessagesError(f"too few messages: none is left to test {empty_reason}")
    labels, true_codes = list(runner.class_codes), runner.dataset.codes[indices]
    return compute_multiclass_metrics(labels, true_codes, predictions, *scores.T)


def evaluate_classes(
    dataset: ClassDataset,
    protocol: str = "split",
    *,
    seed: int = 0,
    fold_count: int = 5,
    **options: Unpack[ClassOptions],
) -> ClassEvaluation:
    """Evaluate a new multiclass model with `options`, by one of `analysis.PROTOCOLS`."""
    if len(np.unique(dataset.codes[dataset.usable_indices])) < 2:
        raise TooFewMessagesError(f"{dataset.name} has only one class, and needs at least 2")
    runner, settings = Runner(dataset), Settings.from_class_options(**options)
    run = runs.run_protocol(runner, settings, protocol, seed, fold_count)
    metrics = _measure_run(runner, run, "after training on the others")
    return ClassEvaluation(metrics, run.protocol, run.description, seed, settings)


def evaluate_stored_classes(dataset: ClassDataset, path: Path, *, online: bool) -> ClassEvaluation:
    """Evaluate the model at `path` on unseen messages. If `online`, a copy of it learns them."""
    with MultiClassifier.open(path, readonly=True) as classifier:
        model, ledger = take_snapshot(classifier, {})
    runner, unseen = Runner(dataset), runs.select_unseen_messages(dataset, ledger)
    run = runs.run_stored_model(runner, model, unseen, online=online)
    empty_reason = f"without the {unseen.excluded_count:,} that the model has learned"
    metrics = _measure_run(runner, run, empty_reason)
    counts = unseen.excluded_count, unseen.unchecked_count
    return ClassEvaluation(metrics, run.protocol, run.description, 0, model.settings, *counts)
