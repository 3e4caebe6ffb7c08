"""Compute binary and multiclass metrics from scores and true labels."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn import metrics

from fastnb.evaluation.dataset import BoolArray, Indices, Scores
from fastnb.evaluation.results import Figures, MulticlassMetrics, PerClassMetrics
from fastnb.kernels.abi.constants import LABELS, SPAM_VERDICT, VERDICTS
from fastnb.results import ClassLabel

# The ham counts at which one false positive equals each rate.
MIN_HAM_FOR_0_1_PERCENT, MIN_HAM_FOR_1_PERCENT = 1000, 100
_ROUNDING_TOLERANCE = 1e-9  # a perfect ranking's ROC area can round to slightly below 1
_RESAMPLE_COUNT = 200  # puts five resamples beyond each end of a 95% interval
_CALIBRATION_BIN_COUNT = 10  # the conventional number


def to_probabilities(scores: Scores) -> Scores:
    """Convert log-odds to probabilities, without overflow."""
    return np.exp(-np.logaddexp(0, -scores))


def compute_error_rate(scores: Scores, is_spam: BoolArray) -> float:
    """Return the fraction of messages that are misclassified at a threshold of 0."""
    return float(np.mean((scores > 0) != is_spam))


def compute_log_loss(scores: Scores, is_spam: BoolArray) -> float:
    """Return the log loss from log-odds, since the probabilities of large scores round to 1."""
    return float(np.mean(np.logaddexp(0, np.where(is_spam, -scores, scores))))


def assign_calibration_bins(probabilities: Scores) -> Indices:
    """Return each probability's index among `_CALIBRATION_BIN_COUNT` bins of equal width."""
    bins = (probabilities * _CALIBRATION_BIN_COUNT).astype(np.int64)
    return np.minimum(bins, _CALIBRATION_BIN_COUNT - 1)


def compute_calibration_error(probabilities: Scores, outcomes: BoolArray) -> float:
    """Return the expected calibration error of `probabilities` as predictions of `outcomes`."""
    bins = assign_calibration_bins(probabilities)
    return float(np.abs(np.bincount(bins, probabilities - outcomes)).sum() / len(probabilities))


def compute_binary_calibration_error(scores: Scores, is_spam: BoolArray) -> float:
    """Return the expected calibration error of log-odds of spam."""
    return compute_calibration_error(to_probabilities(scores), is_spam)


def compute_roca_percent(scores: Scores, is_spam: BoolArray) -> float:
    """Return (1-ROCA)%: the percentage of (ham, spam) pairs that are ranked wrongly."""
    return float(100 * (1 - metrics.roc_auc_score(is_spam, scores)))


def compute_roca_interval(scores: Scores, is_spam: BoolArray) -> tuple[float, float]:
    """Return a 95% interval for (1-ROCA)%, by a bootstrap that resamples each class."""
    rng = np.random.default_rng(0)
    classes = np.flatnonzero(is_spam), np.flatnonzero(~is_spam)
    samples = (
        np.concatenate([rng.choice(indices, len(indices)) for indices in classes])
        for _ in range(_RESAMPLE_COUNT)
    )
    rocas = [compute_roca_percent(scores[sample], is_spam[sample]) for sample in samples]
    low, high = np.percentile(rocas, (2.5, 97.5))
    return float(low), float(high)


def count_errors_by_threshold(scores: Scores, is_spam: BoolArray) -> tuple[Scores, Scores, Scores]:
    """Return false positives, false negatives and the inclusive thresholds, in descending order."""
    fpr, tpr, thresholds = metrics.roc_curve(is_spam, scores, drop_intermediate=False)
    return np.rint(fpr * (~is_spam).sum()), np.rint((1 - tpr) * is_spam.sum()), thresholds


def compute_binary_metrics(scores: Scores, is_spam: BoolArray, verdicts: Indices) -> Figures:
    """Return every metric of a binary evaluation. `verdicts` are indices into `VERDICTS`."""
    is_predicted_spam, log_loss = verdicts == SPAM_VERDICT, compute_log_loss(scores, is_spam)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        is_spam, is_predicted_spam, average="binary", zero_division=0
    )
    false_positives, false_negatives, _ = count_errors_by_threshold(scores, is_spam)
    ham_count, spam_count = (~is_spam).sum(), is_spam.sum()
    roca = compute_roca_percent(scores, is_spam)
    low, high = compute_roca_interval(scores, is_spam)

    def count_verdicts(code: int) -> dict[str, int]:
        counts = np.bincount(verdicts[is_spam == code], minlength=len(VERDICTS))
        return dict(zip(VERDICTS, counts.tolist(), strict=True))

    def compute_miss_rate(ham_per_error: int) -> float | None:
        if ham_count < ham_per_error:
            return None
        is_within_limit = false_positives * ham_per_error <= ham_count
        return float(false_negatives[is_within_limit].min() / spam_count)

    return Figures(
        messages=len(scores),
        confusion={label: count_verdicts(code) for code, label in enumerate(LABELS)},
        false_positives=int((is_predicted_spam & ~is_spam).sum()),
        false_negatives=int((~is_predicted_spam & is_spam).sum()),
        precision=float(precision),
        recall=float(recall),
        f1=float(f1),
        accuracy=float(np.mean(is_predicted_spam == is_spam)),
        majority_accuracy=float(max(ham_count, spam_count) / len(scores)),
        auc=1 - roca / 100,
        roca_percent=roca,
        roca_interval=None if math.isclose(low, high, abs_tol=_ROUNDING_TOLERANCE) else (low, high),
        missed_at_0_1_percent=compute_miss_rate(MIN_HAM_FOR_0_1_PERCENT),
        missed_at_1_percent=compute_miss_rate(MIN_HAM_FOR_1_PERCENT),
        log_loss=log_loss,
        bits_per_message=log_loss / math.log(2),
        calibration_error=compute_binary_calibration_error(scores, is_spam),
    )


def compute_multiclass_metrics(
    labels: Sequence[ClassLabel],
    true_codes: Indices,
    predicted_codes: Indices,
    true_log_probabilities: Scores,
    predicted_log_probabilities: Scores,
) -> MulticlassMetrics:
    """Return every metric of a multiclass evaluation. The codes are indices into `labels`.

    A label that is neither the true nor the predicted class of any message is omitted.
    """
    codes = np.union1d(true_codes, predicted_codes)
    classes, is_correct = [labels[code] for code in codes.tolist()], true_codes == predicted_codes
    matrix = np.zeros((len(codes), len(codes)), np.int64)
    np.add.at(matrix, tuple(np.searchsorted(codes, [true_codes, predicted_codes])), 1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        true_codes, predicted_codes, labels=codes, average=None, zero_division=0
    )
    support = matrix.sum(axis=1)
    columns = (column.tolist() for column in (precision, recall, f1, support))
    # An unlearned class has probability 0, which would make the mean loss infinite.
    losses = np.abs(true_log_probabilities[np.isfinite(true_log_probabilities)])
    confidences = np.exp(predicted_log_probabilities)
    return MulticlassMetrics(
        messages=len(true_codes),
        accuracy=float(is_correct.mean()),
        majority_accuracy=float(support.max() / len(true_codes)),
        macro_f1=float(f1.mean()),
        log_loss=float(losses.mean()) if len(losses) else None,
        calibration_error=compute_calibration_error(confidences, is_correct),
        of_unlearned_classes=len(true_codes) - len(losses),
        classes=classes,
        confusion_matrix=matrix.tolist(),
        per_class=dict(zip(classes, map(PerClassMetrics, *columns, strict=True), strict=True)),
    )
