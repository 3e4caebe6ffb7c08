"""A classifier's options: their defaults and their valid values."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from fastnb.errors import ConflictError
from fastnb.kernels.abi.constants import ADAPTIVE_RULE, CLASSES_RULE, COUNTS_RULE, MAX_TOKENS

type RuleName = Literal["adaptive", "counts"]


class RuleSpec(NamedTuple):
    """The properties of a rule that Python needs. The rule itself is in `kernels.rules`."""

    code: int
    default_alpha: float
    interleaves_classes: bool  # whether training alternates between a batch's classes
    uses_traits: bool  # whether it counts a plain text's traits as well as its words
    # The maximum that one message adds to its class's token count. Without it, one huge mail in a
    # small class inflates that class's size, and the other class's counts are scaled too high.
    max_message_tokens: int


RULES = {
    "counts": RuleSpec(
        COUNTS_RULE,
        1.0,
        interleaves_classes=False,
        uses_traits=False,
        max_message_tokens=MAX_TOKENS,
    ),
    "adaptive": RuleSpec(
        ADAPTIVE_RULE, 0.05, interleaves_classes=True, uses_traits=True, max_message_tokens=2500
    ),
    "classes": RuleSpec(
        CLASSES_RULE, 1.0, interleaves_classes=True, uses_traits=True, max_message_tokens=MAX_TOKENS
    ),
}
SPAM_RULES = ("counts", "adaptive")  # "classes" is the rule of a `MultiClassifier`
# This, the growth from one change and the free capacity must fit in `MAX_SLOTS`.
_MAX_VOCABULARY_SIZE = 40_000_000
# Seconds to wait for a locked model: enough for another process to learn a large mailbox.
DEFAULT_TIMEOUT = 30.0
# Settings that only map scores to verdicts.
VERDICT_SETTINGS = ("threshold", "ham_threshold", "min_messages")
# Settings that can change in a trained model. Its counts depend on the others.
ADJUSTABLE_SETTINGS = (*VERDICT_SETTINGS, "max_tokens")
# Each numeric option's type and bounds. Outside them, the kernels' arithmetic would overflow.
_OPTION_RANGES: dict[str, tuple[type, float, float]] = {
    "half_life": (float, 0.1, 1e300),
    "alpha": (float, 1e-12, 1e9),
    "threshold": (float, -1e300, 1e300),
    "ham_threshold": (float, -1e300, 1e300),
    "min_messages": (int, 0, 1e18),
    "max_tokens": (int, 1, _MAX_VOCABULARY_SIZE),
}


class Options(TypedDict, total=False):
    """The keyword arguments that set a classifier's `Settings`."""

    half_life: float | None
    rule: RuleName
    alpha: float | None
    pairs: bool
    presence: bool
    threshold: float
    ham_threshold: float | None
    min_messages: int
    max_tokens: int


class ClassOptions(TypedDict, total=False):
    """The subset of `Options` that a multiclass model has."""

    half_life: float | None
    pairs: bool
    max_tokens: int


class Settings(NamedTuple):
    """A model's settings. docs/python.md explains each."""

    half_life: float | None = math.log(0.5) / math.log(0.9999)
    rule: RuleName | Literal["classes"] = "adaptive"
    alpha: float = RULES["adaptive"].default_alpha
    pairs: bool = True
    presence: bool = True
    threshold: float = math.log(10)
    ham_threshold: float = 0.0
    min_messages: int = 10
    max_tokens: int = 8_000_000

    @classmethod
    def from_options(cls, **options: Any) -> Settings:
        """Return a binary model's default settings, overridden by the validated `options`."""
        rule = options.get("rule", cls().rule)
        if rule not in SPAM_RULES:
            raise ValueError(f"rule must be 'adaptive' or 'counts', not {rule!r}")
        return cls(rule=rule, alpha=RULES[rule].default_alpha).replace_options(**options)

    @classmethod
    def from_class_options(cls, **options: Any) -> Settings:
        """Return a multiclass model's default settings, overridden by the validated `options`."""
        _reject_unknown_options(options, ClassOptions.__annotations__)
        return cls(rule="classes", alpha=RULES["classes"].default_alpha).replace_options(**options)

    @property
    def has_classes(self) -> bool:
        """Whether these are the settings of a multiclass model."""
        return self.rule == "classes"

    @property
    def ignores_repeats(self) -> bool:
        """Whether only a token's first occurrence in a message is counted."""
        return self.presence and not self.has_classes

    def replace_options(self, **options: Any) -> Settings:
        """Return a copy with `options`. `ham_threshold` follows `threshold` unless it was set."""
        _reject_unknown_options(options, self._fields)
        values = {
            name: _validate_option(name, value)
            for name, value in options.items()
            if value is not None or name not in ("alpha", "ham_threshold")
        }
        if "threshold" in values and "ham_threshold" not in values:
            is_default = self.ham_threshold == min(self.threshold, 0.0)
            values["ham_threshold"] = min(
                values["threshold"], 0.0 if is_default else self.ham_threshold
            )
        settings = self._replace(**values)
        if settings.ham_threshold > settings.threshold:
            raise ValueError(f"ham_threshold must not be above threshold, {settings.threshold:g}")
        return settings

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Settings:
        """Return `replace_options(**overrides)`, but clamp `ham_threshold` to `threshold`.

        An override must remain valid if another process lowers the stored threshold.
        """
        if overrides.get("ham_threshold") is None:
            return self.replace_options(**overrides) if overrides else self
        ham_threshold = min(overrides["ham_threshold"], overrides.get("threshold", self.threshold))
        return self.replace_options(**{**overrides, "ham_threshold": ham_threshold})

    def list_conflicts(self, **options: Any) -> list[str]:
        """Describe each of `options` that differs from these settings."""
        requested_settings = self.replace_options(**options)
        return [
            f"{name} is {stored_value!r} in the model, not {value!r}"
            for name, stored_value, value in zip(
                self._fields, self, requested_settings, strict=True
            )
            if name in options and not _is_same_value(stored_value, value)
        ]

    def list_retraining_conflicts(self, other: Settings) -> list[str]:
        """Describe the differences from `other` that require retraining."""
        fixed_names = (name for name in self._fields if name not in ADJUSTABLE_SETTINGS)
        return self.list_conflicts(**{name: getattr(other, name) for name in fixed_names})

    def reject_conflicts(self, **options: Any) -> None:
        """Raise a ConflictError that names each option that differs from these settings."""
        if conflicts := self.list_conflicts(**options):
            raise ConflictError(f"{'; '.join(conflicts)}: leave it out, or retrain with --rebuild")


def reject_spam_options(options: Mapping[str, object]) -> None:
    """Raise a ConflictError that names each of `options` that a multiclass model lacks."""
    if names := [name for name in options if name not in ClassOptions.__annotations__]:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in names)
        raise ConflictError(f"{flags} needs a spam filter, and this is a model of many classes")


def _reject_unknown_options(options: Mapping[str, Any], names: Collection[str]) -> None:
    if unknown_names := options.keys() - names:
        raise TypeError(f"unknown option {min(unknown_names)!r}; there are {', '.join(names)}")


def _is_same_value(first: Any, second: Any) -> bool:
    """Compare floats to the precision that is displayed, such as 6931.1 for `half_life`."""
    are_floats = isinstance(first, float) and isinstance(second, float)
    return math.isclose(first, second, rel_tol=1e-5) if are_floats else bool(first == second)


def _validate_option(name: str, value: Any) -> Any:
    if name == "rule" or (name == "half_life" and value is None):
        return value
    if name not in _OPTION_RANGES:
        if value not in (True, False):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    value_type, minimum, maximum = _OPTION_RANGES[name]
    if isinstance(value, bool) or not hasattr(
        value, "__index__" if value_type is int else "__float__"
    ):
        raise TypeError(f"{name} must be a {'whole ' * (value_type is int)}number, not {value!r}")
    if not minimum <= value <= maximum:
        raise ValueError(f"{name} must be from {minimum:g} to {maximum:g}, not {value!r}")
    return value_type(value)
