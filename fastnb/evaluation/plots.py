"""The report's plots. Each `_plot_` function draws an `Evaluation` on `axes`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn import metrics

from fastnb.evaluation.dataset import BoolArray, Scores
from fastnb.evaluation.metrics import (
    assign_calibration_bins,
    count_errors_by_threshold,
    to_probabilities,
)
from fastnb.evaluation.results import Evaluation
from fastnb.evaluation.summaries import format_setting_value

# Blue and orange, which are distinguishable with colour blindness, and grey.
_HAM_COLOUR, _SPAM_COLOUR, _GUIDE_COLOUR = "#2a6fb0", "#d1602a", "#666666"
_FIGURE_INCHES = (4.2, 3.1)  # keeps the labels legible at a phone's width
_TUKEY_FENCE = 3  # an outlier is this many interquartile ranges beyond its class's quartiles
_MAX_BIN_COUNT = 50
_Z_95 = 1.96  # for a 95% interval


def _to_arrays(result: Evaluation) -> tuple[Scores, BoolArray]:
    return np.array(result.scores), np.array(result.is_spam)


def _set_log_axis(axes: Axes, values: Sequence[float]) -> None:
    """Label every second one of the log-spaced `values`. Minor tick labels would overlap."""
    axes.set_xscale("log")
    axes.minorticks_off()
    ticks = values[::-2]
    axes.set_xticks(ticks, [format_setting_value(tick) for tick in ticks])


def _plot_error_tradeoff(axes: Axes, result: Evaluation) -> None:
    """Plot false negatives against false positives near the optimum, with lines of equal cost."""
    fp_counts, fn_counts, _ = count_errors_by_threshold(*_to_arrays(result))
    axes.plot(fp_counts, fn_counts, color=_HAM_COLOUR, label="as the threshold varies")
    optimal_fp_count = float(fp_counts[np.argmin(fp_counts + fn_counts)])
    width = max(3 * optimal_fp_count, 2 * result.figures.false_positives, 10)
    for cost_ratio, line_style in ((1, ":"), (10, "--")):
        cost = (cost_ratio * fp_counts + fn_counts).min()
        label = f"lowest cost at {cost_ratio}:1 ({cost:.0f})"
        axes.plot([0, cost / cost_ratio], [cost, 0], line_style, color=_GUIDE_COLOUR, label=label)
    point = result.figures.false_positives, result.figures.false_negatives
    label = f"threshold {result.settings.threshold:.2f}"
    axes.plot(*point, "o", color=_SPAM_COLOUR, label=label, clip_on=False)
    height = 1.3 * max((10 * fp_counts + fn_counts).min(), point[1], 5)
    axes.set(xlabel="good mail lost (false positives)", ylabel="spam missed (false negatives)")
    axes.set(xlim=(-0.03 * width, width), ylim=(-0.03 * height, height))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend()


def _plot_precision_recall(axes: Axes, result: Evaluation) -> None:
    """Plot precision against recall over all thresholds, with spam as the positive class."""
    precision, recall, _ = metrics.precision_recall_curve(result.is_spam, result.scores)
    axes.plot(recall, precision, color=_HAM_COLOUR)
    axes.set(xlabel="recall", ylabel="precision")


def _plot_roc(axes: Axes, result: Evaluation) -> None:
    """Plot the ROC curve, on a log scale down to the lowest measurable false positive rate."""
    fpr, tpr, _ = metrics.roc_curve(result.is_spam, result.scores)
    axes.plot(fpr, tpr, color=_HAM_COLOUR)
    rates = [10.0**-power for power in range(min(max(len(str(result.figures.ham)) - 1, 1), 4) + 1)]
    axes.set_xscale("symlog", linthresh=rates[-1])
    axes.minorticks_off()
    axes.set_xticks([0, *rates], ["0", *(f"{100 * rate:g}%" for rate in rates)])
    axes.set(xlabel="good mail lost", ylabel="spam caught", xlim=(-rates[-1] / 10, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _plot_score_histograms(axes: Axes, result: Evaluation) -> None:
    """Plot each class's log-odds, and shade the unsure band. Clip outliers to the end bins."""
    scores, is_spam = _to_arrays(result)
    q1, q3 = np.array([np.percentile(scores[mask], (25, 75)) for mask in (is_spam, ~is_spam)]).T
    margin = _TUKEY_FENCE * (q3 - q1) + 1
    inliers = scores[(scores >= (q1 - margin).min()) & (scores <= (q3 + margin).max())]
    bin_count = min(int(3 * len(inliers) ** 0.5), _MAX_BIN_COUNT)
    bins = np.histogram_bin_edges(inliers, bin_count).tolist()
    clipped_scores = np.clip(scores, bins[0], bins[-1])
    axes.hist(clipped_scores[~is_spam], bins, color=_HAM_COLOUR, alpha=0.7, label="ham")
    axes.hist(clipped_scores[is_spam], bins, color=_SPAM_COLOUR, alpha=0.7, label="spam")
    label, limits, settings = "log-odds", axes.get_xlim(), result.settings
    if outlier_count := len(scores) - len(inliers):
        label += f" ({outlier_count:,} further out, in the end bars)"
    band = np.clip([settings.ham_threshold, settings.threshold], *limits).tolist()
    axes.axvspan(band[0], band[1], color=_GUIDE_COLOUR, alpha=0.2, label="unsure")
    axes.set(xlabel=label, ylabel="messages", xlim=limits)
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])  # leave space for the legend
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(loc="upper center", ncols=3, columnspacing=1)


def _plot_calibration(axes: Axes, result: Evaluation) -> None:
    """Plot the observed spam fraction by predicted probability, with Wilson intervals."""
    scores, is_spam = _to_arrays(result)
    probabilities = to_probabilities(scores)
    _, bins, counts = np.unique(
        assign_calibration_bins(probabilities), return_inverse=True, return_counts=True
    )
    means, rates = (np.bincount(bins, values) / counts for values in (probabilities, is_spam))
    denominators = 1 + _Z_95**2 / counts
    centres = (rates + _Z_95**2 / (2 * counts)) / denominators
    variances = rates * (1 - rates) / counts + (_Z_95 / (2 * counts)) ** 2
    margins = _Z_95 * np.sqrt(variances) / denominators
    axes.plot([0, 1], [0, 1], "--", color=_GUIDE_COLOUR)
    axes.vlines(means, centres - margins, centres + margins, color=_HAM_COLOUR, alpha=0.4)
    axes.plot(means, rates, "o", color=_HAM_COLOUR)
    axes.set(xlabel="predicted probability of spam", ylabel="share that was spam")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _plot_learning_curves(axes: Axes, result: Evaluation) -> None:
    """Plot training and validation error against the size of the training set."""
    assert result.analysis
    curve = result.analysis.learning_curve
    sizes = [point.messages for point in curve]
    axes.plot(sizes, [p.training_error for p in curve], "o-", color=_HAM_COLOUR, label="training")
    axes.plot(
        sizes, [p.validation_error for p in curve], "o-", color=_SPAM_COLOUR, label="validation"
    )
    _set_log_axis(axes, sizes)
    axes.set(xlabel="messages learned", ylabel="error at even odds")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def _plot_smoothing(axes: Axes, result: Evaluation) -> None:
    """Plot validation log loss against `alpha`, and mark the current value."""
    assert result.analysis
    alphas = [trial.value or 0.0 for trial in result.analysis.smoothing]
    losses = [trial.log_loss for trial in result.analysis.smoothing]
    axes.plot(alphas, losses, "o-", color=_HAM_COLOUR)
    axes.axvline(result.settings.alpha, color=_GUIDE_COLOUR, linestyle="--", label="in use")
    _set_log_axis(axes, alphas)
    axes.set(xlabel="alpha", ylabel="validation log loss", ylim=(0, 1.2 * max(losses) or 1))
    axes.legend(loc="lower left")


def _plot_decay(axes: Axes, result: Evaluation) -> None:
    """Plot online error against `half_life`, and mark the current value."""
    assert result.analysis
    half_lives = [trial.value for trial in result.analysis.decay]
    errors = [trial.error for trial in result.analysis.decay]
    axes.plot(errors, "o-", color=_HAM_COLOUR, clip_on=False)
    current_index = half_lives.index(result.settings.half_life)
    axes.axvline(current_index, color=_GUIDE_COLOUR, linestyle="--", label="in use")
    axes.set_xticks(
        range(len(half_lives)), list(map(format_setting_value, half_lives)), rotation=40, ha="right"
    )
    axes.set(xlabel="half-life, in messages", ylabel="online error at even odds")
    axes.set(ylim=(0, 1.2 * max(errors) or 0.01))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower left")


class Plot(NamedTuple):
    """A plot's title, its caption, and the function that draws it."""

    title: str
    caption: str
    draw: Callable[[Axes, Evaluation], None]

    def create_figure(self, result: Evaluation) -> Figure:
        """Return a new figure with this plot of `result`."""
        figure = Figure(_FIGURE_INCHES, layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        self.draw(axes, result)
        return figure


TEST_PLOTS = (
    Plot(
        "Scores",
        "Log-odds of 0 are even odds. The less the two classes overlap, the better.",
        _plot_score_histograms,
    ),
    Plot(
        "Calibration",
        "True probabilities lie on the diagonal. The bars are 95% intervals.",
        _plot_calibration,
    ),
    Plot(
        "Good mail lost against spam missed",
        "What other thresholds would have done, in hindsight.",
        _plot_error_tradeoff,
    ),
    Plot("ROC", "The same trade as shares, over every threshold.", _plot_roc),
    Plot("Precision against recall", "Spam is the positive class.", _plot_precision_recall),
)
EXPERIMENT_PLOTS = (
    Plot(
        "Learning curves",
        "More mail helps while the validation error falls.",
        _plot_learning_curves,
    ),
    Plot(
        "Decay",
        "How fast to forget, tried on this mail in order of arrival. Lower is better.",
        _plot_decay,
    ),
    Plot("Smoothing", "Lower is better. Small differences are noise.", _plot_smoothing),
)
