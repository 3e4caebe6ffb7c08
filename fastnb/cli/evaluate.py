"""`fastnb evaluate` and `fastnb tune`: measure accuracy on labelled mail, and search settings."""

import argparse
import json
import os
from collections.abc import Sequence
from typing import Any
lazy import shlex

from fastnb import Classifier, Error, ModelError, Settings
from fastnb.cli.defaults import print_diagnostic
from fastnb.cli.options import (
    CommandParser,
    argument_type,
    get_setting_overrides,
    has_class_mailboxes,
    has_data_file,
)
from fastnb.cli.sources import (
    InputOpener,
    open_class_mailboxes,
    open_data_file,
    print_column_roles,
)
from fastnb.errors import escape_unprintable
from fastnb.evaluation import Dataset, Evaluation, Tuning, evaluate, report, summaries, tune
from fastnb.evaluation.analysis import PROTOCOLS
from fastnb.evaluation.dataset import ClassDataset, read_dataset
from fastnb.evaluation.multiclass import evaluate_classes, evaluate_stored_classes
from fastnb.evaluation.results import ClassEvaluation
from fastnb.evaluation.summaries import format_multiclass_summary
from fastnb.inputs.mailboxes.mailbox import reject_closed_stdin
from fastnb.results import ClassLabel
from fastnb.settings import ADJUSTABLE_SETTINGS, reject_spam_options
lazy from fastnb import MultiClassifier
lazy from fastnb.cli.model_kinds import open_model

_DEFAULT_FOLD_COUNT = 5


def _build_parser(command: str, example: str, *, has_model_option: bool = True) -> CommandParser:
    """Return a parser with the options that both commands share."""
    parser = CommandParser(command, example, has_model_option=has_model_option)
    parser.add_ham_spam_options()
    parser.add_account_options()
    parser.add_data_options()
    parser.add_argument("--index", metavar="FILE", help="lines of 'ham FILE' or 'spam FILE'")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="the split's seed (0)")
    parser.add_flag("--json", "print the full result as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="write an HTML report with plots")
    parser.add_setting_options()
    return parser


def _validate_sources(parser: CommandParser, options: argparse.Namespace) -> bool:
    """Validate the input and --report options before the long run. Return whether --data is set."""
    has_data, account = has_data_file(options, "ham", "spam", "account", "index"), options.account
    if not has_data and bool(options.index) == bool(options.ham or options.spam or account):
        parser.error("give --ham and --spam, or --account, or --index, or --data")
    if not (has_data or options.index or account or (options.ham and options.spam)):
        parser.error("one class is not enough: give both --ham and --spam")
    report_path = options.report
    if (
        report_path
        and os.path.isfile(report_path)
        and os.path.getsize(report_path)
        and not report_path.endswith((".html", ".htm"))
    ):
        raise Error(f"{report_path} exists and is not an .html file, so it is not overwritten")
    return has_data


def _load_binary_dataset(
    parser: CommandParser, options: argparse.Namespace, inputs: InputOpener
) -> Dataset:
    """Read the ham and spam that `options` name."""
    account = inputs.open_account(options)
    if _validate_sources(parser, options):
        dataset = Dataset.from_data_file(data := open_data_file(options))
        print_column_roles(data)
        return dataset
    if options.index:
        reject_closed_stdin(options.index)
        return Dataset.from_index(options.index)
    ham, spam = inputs.open_mailboxes(options.ham), inputs.open_mailboxes(options.spam)
    return Dataset.from_mailboxes(ham, spam, account=account)


def _print_result(
    options: argparse.Namespace, result: Evaluation | Tuning | ClassEvaluation, text: str
) -> None:
    """Print `text`, or `result` as JSON with --json."""
    print(json.dumps(report.as_json_data(result)) if options.json else text)


def _write_report(options: argparse.Namespace, result: Evaluation | Tuning) -> None:
    """Write the file of --report, if the option is set."""
    if options.report:
        page = report.as_html(result)
        # The report quotes mail, so only its owner may read it.
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(options.report, flags, 0o600), "w", encoding="utf-8") as file:
            file.write(page)


def _read_stored_classes(options: argparse.Namespace) -> Sequence[ClassLabel] | None:
    """Return the classes of --model, or None if it is binary. Reject an unsuitable model early."""
    model = open_model(options.model, readonly=True, **get_setting_overrides(options))
    with model.classifier:
        if options.classes or options.many_classes:  # `open` rejects a binary model
            return MultiClassifier.open(options.model, readonly=True).classes
        classes = model.get_classes()
    if classes is not None and options.data is None:
        raise ModelError(f"{options.model} sorts into many classes: give --class or --data")
    return classes


def _load_dataset(
    parser: CommandParser, options: argparse.Namespace, inputs: InputOpener
) -> Dataset | ClassDataset:
    """Read a dataset of the kind that --model, else the options, else the labels determine."""
    has_class_option = has_class_mailboxes(
        options, "ham", "spam", "account", "folder", "index", "data"
    )
    stored_classes = None if options.model is None else _read_stored_classes(options)
    if not has_data_file(options, "folder"):
        if has_class_option:
            return ClassDataset.from_mailboxes(
                open_class_mailboxes(options, inputs), stored_classes or ()
            )
        return _load_binary_dataset(parser, options, inputs)
    _validate_sources(parser, options)
    has_classes = (
        (options.many_classes or None) if options.model is None else stored_classes is not None
    )
    dataset = read_dataset(data := open_data_file(options), has_classes, stored_classes or ())
    if isinstance(dataset, ClassDataset):
        _reject_binary_only_flags(options)
    print_column_roles(data)
    return dataset


def _reject_binary_only_flags(options: argparse.Namespace) -> None:
    reject_spam_options(get_setting_overrides(options))
    if options.report:
        raise Error("--report needs a spam filter: for many classes, --json has every metric")


def run_evaluate(arguments: list[str]) -> int:
    """Print accuracy metrics, changing no model. Return 1 if a file was skipped, otherwise 0."""
    example = "--ham ham.mbox --spam spam.mbox --report report.html"
    parser = _build_parser("evaluate", example, has_model_option=False)
    parser.add_argument(
        "--model", metavar="PATH", help="test this model, on the mail that it has not learned"
    )
    parser.add_argument("--protocol", choices=PROTOCOLS, help="default: split, 60/20/20")
    parser.add_argument(
        "--online", dest="protocol", action="store_const", const="online",
        help="score and then learn each message, in order of arrival",
    )  # fmt: skip
    parser.add_argument(
        "--folds", metavar="K", type=int, help=f"k-fold, with K folds ({_DEFAULT_FOLD_COUNT})"
    )
    parser.add_class_options()
    options, inputs = parser.parse_args(arguments), InputOpener()
    settings, protocol = get_setting_overrides(options), options.protocol
    if options.folds is not None:
        if protocol not in (None, "kfold"):
            parser.error(f"--folds does not go with the {protocol} protocol")
        protocol = "kfold"
    if options.model is not None and protocol not in (None, "online"):
        parser.error(f"--model is tested unchanged or --online, not by the {protocol} protocol")
    if options.classes or options.many_classes:
        _reject_binary_only_flags(options)
    dataset = _load_dataset(parser, options, inputs)
    run_options = {
        "seed": options.seed,
        "fold_count": _DEFAULT_FOLD_COUNT if options.folds is None else options.folds,
        **settings,
    }
    if isinstance(dataset, Dataset):
        result = evaluate(dataset, model=options.model, protocol=protocol, **run_options)
        _print_result(options, result, summaries.format_binary_summary(result))
        _write_report(options, result)
        return inputs.exit_status
    if options.model is None:
        class_result = evaluate_classes(dataset, protocol or "split", **run_options)
    else:
        class_result = evaluate_stored_classes(dataset, options.model, online=protocol == "online")
    _print_result(options, class_result, format_multiclass_summary(class_result))
    return inputs.exit_status


@argument_type("a positive ratio such as 10:1 or 10")
def _parse_ratio(text: str) -> float:
    numerator, _, denominator = text.partition(":")
    if not float(numerator) > 0 < float(denominator or 1):
        raise ValueError(text)
    return float(numerator) / float(denominator or 1)


@argument_type("a fraction such as 0.001 or 0.1%")
def _parse_fraction(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _format_train_flags(settings: Settings) -> list[str]:
    """Return the options of `fastnb train` for the non-default values in `settings`."""
    flags = []
    for name, value, default in summaries.zip_with_defaults(settings):
        flag = name.replace("_", "-")
        if value != default and isinstance(value, bool):
            flags.append(f"--{'' if value else 'no-'}{flag}")
        elif value != default:
            flags.append(
                f"--{flag}={value:.6g}" if isinstance(value, float) else f"--{flag}={value}"
            )
    return flags


def _apply_settings(
    options: argparse.Namespace, settings: Settings, stored_settings: Settings | None
) -> str:
    """Store `settings` in --model unless they need retraining. Return a message for the user."""
    conflicts = (
        stored_settings.list_retraining_conflicts(settings)
        if stored_settings
        else ["there is no model yet"]
    )
    if not conflicts:
        adjustable_settings: dict[str, Any] = {
            name: getattr(settings, name) for name in ADJUSTABLE_SETTINGS
        }
        Classifier.open(options.model).configure(**adjustable_settings)
        return f"Stored threshold {settings.threshold:.2f} in {escape_unprintable(options.model)}."
    mailbox_options = {"--account": options.account, "--ham": options.ham, "--spam": options.spam}
    input_flags = [
        argument for flag, paths in mailbox_options.items() if paths for argument in (flag, *paths)
    ]
    input_flags += [f"--folder={name}={role}" for name, role in options.folder]
    column_options = {"--label": options.label, "--fields": ",".join(options.fields or ())}
    data_options = {"--data": options.data, **column_options, "--id": options.id}
    input_flags += [f"{flag}={value}" for flag, value in data_options.items() if value]
    input_flags = input_flags or ["--ham", "HAM", "--spam", "SPAM"]
    command = ["fastnb", "train", "--rebuild", "--model", options.model]
    command += input_flags + _format_train_flags(settings)
    reason, command_line = "; ".join(conflicts), escape_unprintable(shlex.join(command))
    return f"Nothing was stored, since this needs retraining ({reason}):\n  {command_line}"


def run_tune(arguments: list[str]) -> int:
    """Print the best settings, and store them with --apply. Return 1 if a file was skipped."""
    parser = _build_parser("tune", "--ham ham.mbox --spam spam.mbox --cost-ratio 10:1 --apply")
    objective_group = parser.add_mutually_exclusive_group()
    objective_group.add_argument(
        "--cost-ratio",
        metavar="R",
        type=_parse_ratio,
        default=10.0,
        help="cost of a false positive relative to a false negative (10:1)",
    )
    objective_group.add_argument(
        "--best-f1", action="store_true", help="choose the threshold by F1"
    )
    objective_group.add_argument(
        "--max-false-positives",
        metavar="SHARE",
        type=_parse_fraction,
        help="such as 0.001 or 0.1%%",
    )
    parser.add_argument(
        "--protocol", choices=("split", "time"), default="split", help="how to split"
    )
    parser.add_flag("--apply", "start from the model's settings, and store the result in it")
    options, inputs = parser.parse_args(arguments), InputOpener()
    settings, stored_settings = get_setting_overrides(options), None
    if options.apply and os.path.exists(options.model):
        stored_settings = Classifier.open(options.model, readonly=True).settings
        settings = stored_settings.replace_options(**settings)._asdict()
    result = tune(
        _load_binary_dataset(parser, options, inputs),
        cost_ratio=options.cost_ratio,
        best_f1=options.best_f1,
        max_false_positives=options.max_false_positives,
        by_time=options.protocol == "time",
        seed=options.seed,
        analyse=bool(options.report),
        **settings,
    )
    flags = " ".join(_format_train_flags(result.settings)) or "the defaults"
    _print_result(options, result, f"Settings: {flags}\n{summaries.format_tuning_summary(result)}")
    _write_report(options, result)
    if options.apply:
        message = _apply_settings(options, result.settings, stored_settings)
        print_diagnostic(message) if options.json else print(f"\n{message}")
    return inputs.exit_status
