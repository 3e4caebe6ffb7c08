"""`fastnb filter`: copy one mail from standard input to standard output, with its verdict.

The mail must be passed on even if an import fails. So every import except `delivery.pipe` is lazy,
and is first resolved inside `_classify_mail`.
"""

lazy from typing import Any

from fastnb.delivery.pipe import NoVerdictError, filter_mail
lazy from fastnb import Classifier, ModelError, Result
lazy from fastnb.cli.defaults import get_default_model_path, warn_if_undertrained
lazy from fastnb.cli.options import CommandParser, UsageError, get_setting_overrides
lazy from fastnb.errors import MissingModelError, UnreadableModelError, format_error
lazy from fastnb.runtime import loader
lazy from fastnb.runtime.buffers import HugePages


def _parse_with_argparse(arguments: list[str]) -> dict[str, Any]:
    parser = CommandParser("filter", "--model mail.fastnb < message.eml")
    parser.add_base_option()
    parser.add_setting_options(["threshold"])
    try:
        options = parser.parse_args(arguments)
        return {"path": options.model, "base": options.base, **get_setting_overrides(options)}
    except UsageError as error:
        raise NoVerdictError("wrong-usage", format_error(error)) from error


def _parse_open_options(arguments: list[str]) -> dict[str, Any]:
    """Return the arguments of `Classifier.open`.

    --model and --base are parsed without argparse, which would take a tenth of the run time.
    """
    flags, values = arguments[::2], arguments[1::2]
    is_simple = len(flags) == len(values) and {"--model", "--base"}.issuperset(flags)
    if not is_simple or any(value.startswith("-") for value in values):
        return _parse_with_argparse(arguments)
    paths = dict(zip(flags, values, strict=True))
    return {"path": paths.get("--model", get_default_model_path()), "base": paths.get("--base")}


def _classify_mail(arguments: list[str], mail: bytes) -> Result:
    HugePages.restrict_to_large_tables()
    try:
        classifier = Classifier.open(readonly=True, **_parse_open_options(arguments))
        if not loader.try_load_kernels():
            raise NoVerdictError("not-compiled", "the kernels need compiling: run fastnb compile")
        result = classifier.classify(mail)
    except ModelError as error:
        reasons = {MissingModelError: "no-model", UnreadableModelError: "unreadable-model"}
        raise NoVerdictError(reasons.get(type(error), "bad-model"), format_error(error)) from error
    if result.verdict == "unsure":
        warn_if_undertrained(classifier.info())
    return result


def run_filter(arguments: list[str]) -> int:
    """Return 0 if the mail was passed on, with or without a verdict, and otherwise 75."""
    if "-h" in arguments or "--help" in arguments:
        _parse_with_argparse(["--help"])
    return filter_mail(0, 1, lambda mail: _classify_mail(arguments, mail))
