"""Format binary, multiclass and tuning results as text, for the terminal and the HTML report."""

from collections.abc import Iterator

from fastnb.errors import escape_unprintable
from fastnb.evaluation.metrics import MIN_HAM_FOR_0_1_PERCENT, MIN_HAM_FOR_1_PERCENT
from fastnb.evaluation.results import (
    ClassEvaluation,
    Evaluation,
    Misclassification,
    MulticlassMetrics,
    Tuning,
)
from fastnb.results import Info
from fastnb.settings import Settings

_MAX_SUMMARY_MISCLASSIFICATIONS = 3  # the HTML report and the JSON have the others
_MAX_MATRIX_WIDTH = 100  # in terminal columns
_MAX_CONFUSIONS = 15  # about one screen of lines
_UNFAMILIAR_TOKEN = "#unfamiliar"
# Explanations of special clues, by token or by zone.
_CLUE_NOTES = {
    _UNFAMILIAR_TOKEN: "#unfamiliar is no token: it is what was taken off the score because the "
    "mail is unlike the spam that the model has seen.",
    "form": "A form is the shape of a header field, with letters as A or a and digits as 0.",
    "alternative": "The alternative zone is the plain text that stands in for an HTML part.",
    "trait": "A trait is how a text is written: its sizes, its opening, or the look of its ends.",
}


def format_headline(result: Evaluation) -> str:
    """Return one sentence with the numbers of true and false positives."""
    metrics = result.figures
    true_positives = metrics.spam - metrics.false_negatives
    # Round down, so that 100% means no false negatives.
    recall = 1000 * true_positives // metrics.spam / 1000
    return (
        f"It caught {true_positives:,} of {metrics.spam:,} spam ({recall:.1%}) and lost "
        f"{metrics.false_positives:,} of {metrics.ham:,} good mails."
    )


def format_protocol(result: Evaluation) -> str:
    """Return one sentence with the protocol, the threshold and the test set."""
    return (
        f"Test figures ({result.protocol} protocol, threshold {result.settings.threshold:.2f}): "
        f"{result.measured_on}."
    )


def format_model_notes(result: Evaluation) -> list[str]:
    """Return notes on a stored model's training counts and the excluded messages, if any."""
    if not (model := result.model):
        return []
    name = f"The model {escape_unprintable(model.path)}" if model.path else "The model"
    notes = [
        f"{name} has learned {model.ham_messages:,} ham and {model.spam_messages:,} spam.",
        f"Left out {model.learned:,} message(s) that it has learned"
        + f", and {model.copies:,} more that copy them" * bool(model.copies)
        + ".",
    ]
    if missing_text := Info(result.settings, model.ham_messages, model.spam_messages, 0).missing:
        notes.append(f"Its verdicts are unsure until it has learned {missing_text}.")
    if model.unchecked:
        notes.append(_format_unchecked_note(model.unchecked))
    return notes


def _format_unchecked_note(text_count: int) -> str:
    """Return the warning for a stored model that was tested on `text_count` plain texts."""
    return (
        f"It keeps no record of plain texts. If it has learned any of these {text_count:,}"
        ", the figures are too good."
    )


def _format_accuracy(accuracy: float, majority_accuracy: float, adjective: str = "larger") -> str:
    """Format `accuracy` beside the accuracy of always predicting the majority class."""
    return f"{accuracy:.2%} (always the {adjective} class: {majority_accuracy:.2%})"


def format_metrics(result: Evaluation) -> dict[str, str]:
    """Return the formatted metrics by display name, for the terminal and the HTML report."""
    metrics = result.figures
    interval = "too little mail or too few errors for an interval"
    if metrics.roca_interval:
        interval = "95% interval {:.3f} to {:.3f}".format(*metrics.roca_interval)
    predicted_spam_count = sum(row["spam"] for row in metrics.confusion.values())
    precision = f"{metrics.precision:.4f}" if predicted_spam_count else "none called spam"

    def format_miss_rate(rate: float | None, min_ham_count: int) -> str:
        if rate is None:
            return f"not measured: needs {min_ham_count:,} good mails, has {metrics.ham:,}"
        return f"{rate:.1%} of spam, with the threshold set in hindsight"

    return {
        "precision, recall, F1": f"{precision}, {metrics.recall:.4f}, {metrics.f1:.4f}",
        "accuracy": _format_accuracy(metrics.accuracy, metrics.majority_accuracy),
        "ROC area": f"{metrics.auc:.5f}",
        "(1-ROCA)%": f"{metrics.roca_percent:.3f} ({interval})",
        "missed if 1% is lost": format_miss_rate(
            metrics.missed_at_1_percent, MIN_HAM_FOR_1_PERCENT
        ),
        "missed if 0.1% is lost": format_miss_rate(
            metrics.missed_at_0_1_percent, MIN_HAM_FOR_0_1_PERCENT
        ),
        "log loss": f"{metrics.log_loss:.4f} ({metrics.bits_per_message:.3f} bits a message)",
        "calibration error": f"{metrics.calibration_error:.4f}",
    }


def format_binary_summary(result: Evaluation) -> str:
    """Return the terminal summary: confusion matrix, metrics and any advice from the analysis."""
    lines = [format_headline(result), format_protocol(result), *format_model_notes(result), ""]
    lines.append(f"{'verdict:':>14}{'ham':>8}{'unsure':>8}{'spam':>8}")
    for label, row in result.figures.confusion.items():
        lines.append(f"{'really ' + label:<14}" + "".join(f"{count:8}" for count in row.values()))
    lines += ["", *(f"{name:<24}{value}" for name, value in format_metrics(result).items())]
    if analysis := result.analysis:
        lines += ["", f"Diagnosis: {analysis.diagnosis.kind}."] if analysis.diagnosis else [""]
        lines += [f"- {step}" for step in analysis.next_steps]
        lines += ["", "Worst mistakes:"] * bool(analysis.mistakes)
        for error in analysis.mistakes[:_MAX_SUMMARY_MISCLASSIFICATIONS]:
            description = escape_unprintable(
                f"{error.source}  {error.sender[:30]}  {error.subject[:40]}"
            )
            lines.append(f"  {error.label:<5}{error.log_odds:+7.2f}  {description}")
    return "\n".join(lines)


def format_clue_notes(errors: list[Misclassification]) -> list[str]:
    """Return an explanation of each special kind of clue that occurs in `errors`."""
    clues = [clue for error in errors for clue in error.clues]
    kinds = {c.token if c.token == _UNFAMILIAR_TOKEN else c.zone.partition(":")[0] for c in clues}
    return [note for kind, note in _CLUE_NOTES.items() if kind in kinds]


def format_setting_value(value: object) -> str:
    """Format a setting's value for display."""
    if value is None or isinstance(value, bool):
        return {None: "none", True: "on", False: "off"}[value]
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def zip_with_defaults(settings: Settings) -> Iterator[tuple[str, object, object]]:
    """Return (name, value, default) for each setting. The default `alpha` depends on the rule."""
    defaults = Settings.from_options(rule=settings.rule)._replace(rule=Settings().rule)
    return zip(settings._fields, settings, defaults, strict=True)


def format_settings(settings: Settings) -> dict[str, str]:
    """Return the formatted settings by display name, each with its default if that differs."""
    names = {
        "rule": "Scoring rule",
        "half_life": "Half-life, in messages",
        "alpha": "Smoothing (alpha)",
        "pairs": "Word pairs",
        "presence": "A token counts once a message",
        "threshold": "Spam above log-odds",
        "ham_threshold": "Ham below log-odds",
        "min_messages": "Messages of each class before verdicts",
        "max_tokens": "Most tokens kept",
    }
    return {
        names.get(name, name): format_setting_value(value)
        + f" (default: {format_setting_value(default)})" * (value != default)
        for name, value, default in zip_with_defaults(settings)
    }


def format_tuning_changes(tuning: Tuning) -> list[str]:
    """Return a sentence for each changed setting, with its evidence, and one for the threshold."""
    baseline, choice = tuning.baseline.settings, tuning.threshold
    lines = [
        f"{trial.name} goes from {format_setting_value(getattr(baseline, trial.name))} to "
        f"{format_setting_value(trial.value)}: the cost fell from "
        f"{trial.cost - trial.cost_change:,g} to {trial.cost:,g} ({trial.measured_on}), "
        f"by {trial.evidence:.1f} standard errors."
        for trial in tuning.trials
        if trial.adopted
    ] or ["No other half-life, features or smoothing did clearly better, so they stay."]
    return [*lines, f"Threshold {choice.threshold:.2f}, for {choice.goal}. {choice.note}"]


def format_comparison_table(tuning: Tuning) -> list[tuple[str, ...]]:
    """Return a header row, then the test results of the tuned, default and initial settings."""
    results = {"tuned": tuning.test, "defaults": tuning.defaults}
    if tuning.baseline.settings != Settings():
        results["as given"] = tuning.baseline
    cost_heading = f"cost at {tuning.cost_ratio:g}:1"
    return [
        ("settings", "good mail lost", "spam missed", cost_heading, "log loss"),
        *(
            (
                name,
                f"{result.figures.false_positives:,}",
                f"{result.figures.false_negatives:,}",
                f"{tuning.cost(result):,g}",
                f"{result.figures.log_loss:.4f}",
            )
            for name, result in results.items()
        ),
    ]


def format_tuning_summary(tuning: Tuning) -> str:
    """Return the terminal summary: the changes, their evidence and the test results."""
    lines = format_tuning_changes(tuning)
    lines += ["", "On the test mail, which had no part in the choice:"]
    for name, *cells in format_comparison_table(tuning):
        lines.append(f"{name:<10}" + "".join(f"{cell:>16}" for cell in cells))
    return "\n".join([*lines, "", format_binary_summary(tuning.test)])


def _format_multiclass_notes(result: ClassEvaluation) -> list[str]:
    notes = []
    if result.left_out:
        notes.append(
            f"Left out {result.left_out:,} message(s) that it has learned, or that copy them."
        )
    if result.unchecked:
        notes.append(_format_unchecked_note(result.unchecked))
    if unlearned_count := result.figures.of_unlearned_classes:
        notes.append(
            f"{unlearned_count:,} message(s) were of a class that the model had not learned. "
            "They count as wrong, and are left out of the log loss."
        )
    return notes


def _format_per_class_table(metrics: MulticlassMetrics, names: list[str]) -> list[str]:
    # The class name is the last column, so its length and script cannot misalign the others.
    rows = zip(metrics.per_class.values(), names, strict=True)
    return [
        f"{'precision':>9}{'recall':>8}{'F1':>8}{'support':>9}  class",
        *(f"{m.precision:9.4f}{m.recall:8.4f}{m.f1:8.4f}{m.support:9}  {name}" for m, name in rows),
    ]


def _format_confusions(matrix: list[list[int]], names: list[str]) -> list[str]:
    """Return the whole `matrix` if it fits the terminal, or else its most frequent errors."""
    width = len(str(max(len(names), *map(max, matrix)))) + 2
    if width * len(names) + max(map(len, names)) + 6 <= _MAX_MATRIX_WIDTH:
        return [
            "Confusion matrix. A row is the true class, and a column the predicted one:",
            "".join(f"{f'#{i + 1}':>{width}}" for i in range(len(names))),
            *(
                "".join(f"{count:{width}}" for count in row) + f"  {f'#{i + 1}':>3} {names[i]}"
                for i, row in enumerate(matrix)
            ),
        ]
    errors = [
        (count, names[true_code], names[predicted_code])
        for true_code, row in enumerate(matrix)
        for predicted_code, count in enumerate(row)
        if count and true_code != predicted_code
    ]
    top_errors = sorted(errors, key=lambda error: -error[0])[:_MAX_CONFUSIONS]
    return [
        "Commonest confusions (--json has the whole matrix):" if top_errors else "No confusions.",
        *(f"{count:9}  {label} taken for {prediction}" for count, label, prediction in top_errors),
    ]


def format_multiclass_summary(result: ClassEvaluation) -> str:
    """Return the terminal summary: overall metrics, per-class metrics and confusions."""
    metrics = result.figures
    names = [escape_unprintable(str(name)) for name in metrics.classes]
    correct_count = sum(row[i] for i, row in enumerate(metrics.confusion_matrix))
    overall_metrics = {
        "accuracy": _format_accuracy(metrics.accuracy, metrics.majority_accuracy, "largest"),
        "macro F1": f"{metrics.macro_f1:.4f}",
        "log loss": "not measured" if metrics.log_loss is None else f"{metrics.log_loss:.4f}",
        "calibration error": f"{metrics.calibration_error:.4f}",
    }
    sections = (
        [
            f"It gave {correct_count:,} of {metrics.messages:,} messages the right class.",
            f"Test figures ({result.protocol} protocol): {result.measured_on}.",
            *_format_multiclass_notes(result),
        ],
        [f"{name:<24}{value}" for name, value in overall_metrics.items()],
        _format_per_class_table(metrics, names),
        _format_confusions(metrics.confusion_matrix, names),
    )
    return "\n\n".join(map("\n".join, sections))
