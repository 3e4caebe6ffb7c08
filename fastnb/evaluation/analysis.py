"""`evaluate`: run a protocol on a binary dataset, compute its metrics and analyse its errors."""

import collections
import dataclasses
import math
import os
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Unpack

import numpy as np

from fastnb.classifier import Classifier
from fastnb.evaluation import runs
from fastnb.evaluation.dataset import Dataset, Indices, Scores, extract_zones
from fastnb.evaluation.experiments import Experiments, diagnose_curve
from fastnb.evaluation.metrics import MIN_HAM_FOR_0_1_PERCENT, compute_binary_metrics
from fastnb.evaluation.results import (
    Analysis,
    DatasetInfo,
    Diagnosis,
    Evaluation,
    Figures,
    InformativeToken,
    KindErrors,
    Misclassification,
    StoredModelInfo,
)
from fastnb.evaluation.runner import Runner, count_learned_messages, take_snapshot
from fastnb.evaluation.runs import RunResult
from fastnb.evaluation.splits import Split, make_split
from fastnb.inputs.mailboxes.mailbox import Path
from fastnb.inputs.messages import iter_message_chunks
from fastnb.kernels.abi.constants import (
    ALTERNATIVE,
    ATTACHMENT,
    LABELS,
    MARKUP,
    PAIR_BIT,
    SPAM_VERDICT,
    TRAIT,
    VERDICTS,
)
from fastnb.model.explaining import explain_message, trace_tokens
from fastnb.model.named_rows import NamedRowBuilder
from fastnb.model.scoring import BinaryRowScorer
from fastnb.progress import Progress
from fastnb.results import Token
from fastnb.settings import RULES, Options, Settings

PROTOCOLS = ("split", "kfold", "time", "online")
TUNING_ADVICE = "fastnb tune shows whether another threshold would safely catch more spam."
# The limits of the report's tables.
_MAX_MISCLASSIFICATIONS, _MAX_CLUES, _MAX_INFORMATIVE_TOKENS, _MAX_SUBJECT_LENGTH = 15, 5, 20, 100
_SCRIPT_SAMPLE_LENGTH = 500  # a longer sample seldom changes the detected script
_SUSPECT_LOG_ODDS = math.log(99)  # a label is suspect if the log-odds against it exceed this
# The analysis suggests tuning outside these limits.
_MAX_FALSE_POSITIVE_RATE, _MIN_RECALL = 0.002, 0.9


def evaluate(
    mail: Dataset,
    *,
    model: Classifier | Path | None = None,
    protocol: str | None = None,
    seed: int = 0,
    fold_count: int = 5,
    analyse: bool = True,
    **options: Unpack[Options],
) -> Evaluation:
    """Evaluate a classifier with `options`. With `analyse=False`, compute only the metrics.

    The default `protocol` is "split". With `model`, evaluate that model on the messages that it
    has not learned, without changing it.

    >>> texts = [f"{words} {n}" for n in range(50) for words in ("lunch at noon", "cheap pills")]
    >>> evaluate(Dataset.from_messages(texts, ["ham", "spam"] * 50), analyse=False).figures.auc
    1.0
    """
    if model is not None:
        return _evaluate_stored_model(mail, model, protocol, seed, analyse, options)
    protocol = "split" if protocol is None else protocol
    if protocol not in PROTOCOLS:
        raise ValueError(f"protocol must be one of {', '.join(PROTOCOLS)}, got {protocol!r}")
    runner, settings = Runner(mail), Settings.from_options(**options)
    split = make_split(mail, by_time=protocol == "time", seed=seed)
    run = runs.run_protocol(runner, settings, protocol, seed, fold_count)
    return build_evaluation(runner, settings, run, seed, split if analyse else None)


def _evaluate_stored_model(
    dataset: Dataset,
    source: Classifier | Path,
    protocol: str | None,
    seed: int,
    analyse: bool,
    options: Options,
) -> Evaluation:
    if protocol not in (None, "online"):
        raise ValueError(f"protocol must be None or 'online' with a model, got {protocol!r}")
    if isinstance(source, Classifier):
        path, (model, ledger) = None, take_snapshot(source, options)
    else:
        with Classifier.open(source, readonly=True) as classifier:
            path, (model, ledger) = os.fsdecode(source), take_snapshot(classifier, options)
    runner, unseen = Runner(dataset), runs.select_unseen_messages(dataset, ledger)
    run = runs.run_stored_model(runner, model, unseen, online=protocol == "online")
    ham_count, spam_count = count_learned_messages(model)
    overlap_counts = unseen.learned_count, unseen.duplicate_count, unseen.unchecked_count
    model_info = StoredModelInfo(path, ham_count, spam_count, *overlap_counts)
    result = build_evaluation(runner, model.settings, run, seed, None)
    analysis = _analyse_errors(dataset, result, run, None, unseen.indices) if analyse else None
    return dataclasses.replace(result, model=model_info, analysis=analysis)


def build_evaluation(
    runner: Runner[Dataset], settings: Settings, run: RunResult, seed: int, split: Split | None
) -> Evaluation:
    """Compute the metrics of `run`. With `split`, add an analysis that experiments on it."""
    dataset, (indices, scores, verdicts, _) = runner.dataset, run.output
    is_spam, spam_count = dataset.is_spam[indices], dataset.is_spam[dataset.usable_indices].sum()
    result = Evaluation(
        run.protocol,
        settings,
        compute_binary_metrics(scores, is_spam, verdicts),
        scores.tolist(),
        is_spam.tolist(),
        None,
        DatasetInfo(dataset.name, int(len(dataset.usable_indices) - spam_count), int(spam_count)),
        seed,
        run.description,
    )
    if split is None:
        return result
    experiments = Experiments(runner, split.training, split.validation)
    with Progress("Analysing", 5, unit="step") as progress:
        curve = progress.record_step(experiments.compute_learning_curve(settings))
        diagnosis = diagnose_curve(curve, is_learnable=experiments.is_learnable(settings))
        analysis = dataclasses.replace(
            progress.record_step(_analyse_errors(dataset, result, run, diagnosis, split.training)),
            learning_curve=curve.points,
            smoothing=progress.record_step(experiments.sweep_alpha(settings)),
            ablation=progress.record_step(experiments.run_ablation(settings)),
            decay=progress.record_step(experiments.sweep_half_life(settings)),
        )
    return dataclasses.replace(result, analysis=analysis)


def _analyse_errors(
    dataset: Dataset,
    result: Evaluation,
    run: RunResult,
    diagnosis: Diagnosis | None,
    ranking_indices: Indices,
) -> Analysis:
    """Return an analysis without experiments. Rank tokens on the messages `ranking_indices`."""
    errors = _find_worst_misclassifications(dataset, run)
    suspects = [
        error
        for error in errors
        if (error.log_odds if error.label == "ham" else -error.log_odds) > _SUSPECT_LOG_ODDS
    ]
    if diagnosis and diagnosis.kind == "no signal":
        suspects = []  # such a model's scores are no evidence against a label
    return Analysis(
        diagnosis=diagnosis,
        mistakes=errors,
        suspect_labels=suspects,
        kinds=count_errors_by_kind(dataset, run.output.indices, run.output.predictions),
        informative_tokens=find_informative_tokens(dataset, ranking_indices, result.settings),
        next_steps=_suggest_next_steps(result.figures, diagnosis, len(suspects)),
    )


def _suggest_next_steps(
    metrics: Figures, diagnosis: Diagnosis | None, suspect_count: int
) -> list[str]:
    steps = [diagnosis.advice] if diagnosis else []
    if diagnosis and diagnosis.kind == "no signal":
        return steps
    if suspect_count:
        steps.append(f"Look at {suspect_count} label(s) that the filter disputes at 99 to 1.")
    if metrics.false_positives > _MAX_FALSE_POSITIVE_RATE * metrics.ham:
        steps.append("To lose less good mail, run fastnb tune with a higher --cost-ratio.")
    elif metrics.recall < _MIN_RECALL:
        steps.append(TUNING_ADVICE)
    if metrics.ham < MIN_HAM_FOR_0_1_PERCENT:
        steps.append(
            f"Only {metrics.ham} good mails were tested, too few to measure a loss of 1 in 1,000."
        )
    return steps


def _find_worst_misclassifications(dataset: Dataset, run: RunResult) -> list[Misclassification]:
    indices, scores, verdicts, is_undertrained = run.output
    is_spam = dataset.is_spam[indices]
    positions = np.flatnonzero(((verdicts == SPAM_VERDICT) != is_spam) & ~is_undertrained)
    margins = np.where(is_spam, scores, -scores)[positions]
    positions = positions[np.argsort(margins, kind="stable")[:_MAX_MISCLASSIFICATIONS]]
    return [_describe_misclassification(dataset, run, position) for position in positions.tolist()]


def _describe_misclassification(
    dataset: Dataset, run: RunResult, position: int
) -> Misclassification:
    """Describe the message at `position` in `run`, with clues from the model that scored it."""
    index, score, verdict, _ = (column[position].item() for column in run.output)
    message, model = dataset.get_message(index), run.get_model(index)
    row_builder = NamedRowBuilder(["from", "subject"], BinaryRowScorer())
    ((sender, subject),) = row_builder.build_rows(model, next(iter_message_chunks([message])))
    clues = explain_message(model, message)[:_MAX_CLUES]
    if isinstance(message, Mapping):
        # Put the longest field first: it is usually the content, and the text is truncated.
        message = " | ".join(sorted(map(str, filter(None, message.values())), key=len)[::-1])
    if isinstance(message, str):
        subject = message[:_MAX_SUBJECT_LENGTH] + "…" * (len(message) > _MAX_SUBJECT_LENGTH)
    source, label = dataset.sources[index], LABELS[dataset.codes[index]]
    return Misclassification(source, label, VERDICTS[verdict], score, sender, subject, clues)


def count_errors_by_kind(dataset: Dataset, indices: Indices, verdicts: Indices) -> list[KindErrors]:
    """Count the errors among `indices` for each kind of message, most frequent kind first."""
    list_keys = np.array(trace_tokens(b"List-Id:\nList-Post:\nMailing-List:\n", pairs=False)[0])
    counts_by_kind: dict[str, Indices] = collections.defaultdict(lambda: np.zeros(3, np.int64))
    for index, is_predicted_spam in zip(indices.tolist(), verdicts == SPAM_VERDICT, strict=True):
        is_spam = dataset.is_spam[index]
        for kind in _iter_message_kinds(dataset, index, list_keys):
            counts_by_kind[kind] += (1, is_predicted_spam > is_spam, is_predicted_spam < is_spam)
    kinds = [KindErrors(kind, *counts.tolist()) for kind, counts in counts_by_kind.items()]
    return sorted(kinds, key=lambda kind: -kind.messages)


def _iter_message_kinds(dataset: Dataset, index: int, list_keys: Indices) -> Iterator[str]:
    keys = dataset.get_keys(index)
    zones = extract_zones(keys)
    yield "HTML" if ((zones == MARKUP) | (zones == ALTERNATIVE)).any() else "plain text"
    if (keys[:, None] == list_keys).any():
        yield "mailing list"
    if (zones == ATTACHMENT).any():
        yield "attachment"
    yield f"{_detect_script(dataset, index)} script"


def _detect_script(dataset: Dataset, index: int) -> str:
    """Return the most frequent script at the start of the body, or of the plain alternative."""
    message = dataset.get_message(index)
    tokens = dict.fromkeys(trace_tokens(message, pairs=False)[1])
    body, alternative = (
        "".join(word for word, zone in tokens if zone == name) for name in ("body", "alternative")
    )
    if isinstance(message, Mapping) and not body:  # a record's zones are its field names
        body = "".join(word for word, _ in tokens)
    text = (body or alternative)[:_SCRIPT_SAMPLE_LENGTH]
    if text.isascii():
        return "Latin"
    counts = collections.Counter(
        unicodedata.name(letter, "other").split()[0] for letter in text if letter.isalpha()
    )
    script = max(counts, key=counts.__getitem__, default="other")
    return script if script == "CJK" else script.title()


def find_informative_tokens(
    dataset: Dataset, indices: Indices, settings: Settings
) -> list[InformativeToken]:
    """Return the tokens with the highest information gain, among those that `settings` uses."""
    indices = np.unique(dataset.original_indices[indices])
    keys_by_message = [np.unique(dataset.get_keys(index)) for index in indices.tolist()]
    all_keys, is_spam = np.concatenate(keys_by_message), dataset.is_spam[indices]
    keys, counts = np.unique(all_keys, return_counts=True)
    spam_keys = np.sort(all_keys[np.repeat(is_spam, list(map(len, keys_by_message)))])
    spam_counts = np.bincount(np.searchsorted(keys, spam_keys), minlength=len(keys))
    is_used = settings.pairs | (keys & PAIR_BIT == 0)
    is_used &= RULES[settings.rule].uses_traits | (extract_zones(keys) != TRAIT)
    keys, counts, spam_counts = keys[is_used], counts[is_used], spam_counts[is_used]
    ham_counts = counts - spam_counts
    ham_total, spam_total = np.array((~is_spam).sum()), np.array(is_spam.sum())
    gains = (
        _compute_entropy(ham_total, spam_total)
        - _compute_entropy(ham_counts, spam_counts)
        - _compute_entropy(ham_total - ham_counts, spam_total - spam_counts)
    ) / len(indices)
    top_indices = np.argsort(-gains, kind="stable")[:_MAX_INFORMATIVE_TOKENS]
    tokens: dict[int, Token] = {}
    pending_keys = keys[top_indices]
    for index, message_keys in zip(indices.tolist(), keys_by_message, strict=True):
        if not len(pending_keys):
            break
        if (is_present := np.isin(pending_keys, message_keys)).any():
            trace = trace_tokens(dataset.get_message(index), pairs=True, traits=True)
            tokens.update(zip(*trace, strict=True))
            pending_keys = pending_keys[~is_present]
    return [
        InformativeToken(*tokens[keys[i]], float(gains[i]), int(ham_counts[i]), int(spam_counts[i]))
        for i in top_indices
    ]


def _compute_entropy(ham_counts: Indices, spam_counts: Indices) -> Scores:
    """Return the entropy of the label in bits, multiplied by the number of messages."""
    all_counts = ham_counts + spam_counts, ham_counts, spam_counts
    total_term, ham_term, spam_term = (n * np.log2(np.maximum(n, 1)) for n in all_counts)
    return np.asarray(total_term - ham_term - spam_term)
