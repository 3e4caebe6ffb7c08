"""fastnb as a scikit-learn classifier of texts, records or raw mail. See docs/estimators.md."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fastnb.classifier import Classifier
from fastnb.errors import MissingExtraError
from fastnb.inputs.chunks import Message
from fastnb.inputs.columns import as_list
from fastnb.kernels.abi.hyperparameters import ADAPTIVE_PARAMS
from fastnb.multiclass import MultiClassifier
from fastnb.settings import RuleName, Settings

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import assert_all_finite, check_array, column_or_1d
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    message = "fastnb.sklearn needs scikit-learn: pip install scikit-learn"
    raise MissingExtraError(message) from error

_DEFAULTS = Settings()
_HAM_SPAM_LABEL_PAIRS = ((0, 1), (-1, 1), ("ham", "spam"))  # False is 0 and True is 1
_MAX_LOG_ODDS = 1e6  # replaces infinite log-odds, which scikit-learn's metrics reject


class FastNBClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier of any number of classes.

    It wraps a `fastnb.Classifier` if one of two labels is spam, else a `fastnb.MultiClassifier`.
    A `spam_label` of "auto" treats 1, True or "spam" as spam, and None treats no label as spam.

    As in scikit-learn, `predict` returns the most probable class. A `threshold` of ln 10 gives the
    spam filter's stricter verdict. A `class_weight` multiplies a class's odds. A `half_life` of
    "auto" is the default one, but None under "counts", so that the row order has no effect.

    >>> texts = ["cheap pills now", "lunch at noon", "cheap watches", "notes from lunch"]
    >>> model = FastNBClassifier(rule="counts").fit(texts, ["spam", "ham", "spam", "ham"])
    >>> model.predict(["cheap pills", "lunch today"]).tolist()
    ['spam', 'ham']
    """

    classes_: NDArray[Any]
    classifier_: Classifier | MultiClassifier
    codes_: NDArray[np.intp]  # the label that `classifier_` has for each of `classes_`
    spam_label_: Any  # None if no class is known to be spam
    # For each class: the number of rows with a positive weight, and the sum of their weights.
    _totals: NDArray[np.float64]

    def __init__(
        self,
        *,
        spam_label: Any = "auto",
        threshold: float = 0.0,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        half_life: float | Literal["auto"] | None = "auto",
        rule: RuleName = "adaptive",
        alpha: float | None = None,
        pairs: bool = _DEFAULTS.pairs,
        presence: bool = _DEFAULTS.presence,
        max_tokens: int = _DEFAULTS.max_tokens,
        threads: int | None = None,
    ) -> None:
        self.spam_label = spam_label
        self.threshold = threshold
        self.class_weight = class_weight
        self.half_life = half_life
        self.rule = rule
        self.alpha = alpha
        self.pairs = pairs
        self.presence = presence
        self.max_tokens = max_tokens
        self.threads = threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.string = inputs.dict = inputs.allow_nan = True
        inputs.two_d_array = False
        tags.classifier_tags.multi_class = self.rule != "counts"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_totals")  # the last attribute that training sets

    # Learning

    def fit(self, X: Iterable[Message], y: Any, sample_weight: Any = None) -> Self:
        """Discard the fitted state, and learn the messages `X`."""
        self._clear_fitted_state()
        labels = _validate_labels(y)
        self._init_classifier(np.unique(labels))
        return self._learn_batch(X, labels, sample_weight)

    def partial_fit(
        self, X: Iterable[Message], y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn more messages. The first call needs `classes`, unless its `y` has them all."""
        labels = _validate_labels(y)
        class_labels = None if classes is None else np.unique(_validate_labels(classes))
        if not self.__sklearn_is_fitted__():
            self._clear_fitted_state()
            self._init_classifier(np.unique(labels) if class_labels is None else class_labels)
            if class_labels is None and len(self.classes_) == 1:
                raise ValueError("y has only one class: name them all with classes=")
        elif class_labels is not None and not np.array_equal(class_labels, self.classes_):
            raise ValueError(f"classes is {class_labels}, but was {self.classes_} at first")
        return self._learn_batch(X, labels, sample_weight)

    def _clear_fitted_state(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name == "_totals"]:
            delattr(self, name)

    def _init_classifier(self, classes: NDArray[Any]) -> None:
        self.spam_label_ = _find_spam_label(classes.tolist(), self.spam_label)
        self.classes_ = classes
        self._check_threshold()
        self.classifier_ = self._create_classifier()
        has_spam_label = self.spam_label_ is not None
        codes = classes == self.spam_label_ if has_spam_label else np.arange(len(classes))
        self.codes_ = codes.astype(np.intp)

    def _check_threshold(self) -> None:
        threshold = _DEFAULTS.replace_options(threshold=self.threshold).threshold
        if threshold and self.spam_label_ is None:
            raise ValueError(
                f"threshold={threshold:g} requires a spam label, and the labels are "
                f"{self.classes_}: set spam_label, or use class_weight"
            )

    def _create_classifier(self) -> Classifier | MultiClassifier:
        options: dict[str, Any] = {"pairs": self.pairs, "max_tokens": self.max_tokens}
        if self.half_life != "auto":
            options["half_life"] = self.half_life
        elif self.rule == "counts":
            options["half_life"] = None
        if self.rule == "counts" and len(self.classes_) != 2:
            raise ValueError(
                "Only binary classification is supported. rule='counts' needs two classes, "
                f"and y has {len(self.classes_)} class(es)"
            )
        # "counts" is symmetric in its two classes, so either can be encoded as spam.
        if self.spam_label_ is not None or self.rule != "adaptive":
            options |= {"rule": self.rule, "alpha": self.alpha, "presence": self.presence}
            return Classifier(**options, threshold=self.threshold)
        if self.alpha is not None or not self.presence:
            raise ValueError(
                "alpha and presence are options of the spam filter, and none of the labels "
                f"{self.classes_} is known to be spam: leave them out, or set spam_label"
            )
        return MultiClassifier(**options)

    def _learn_batch(self, X: Iterable[Message], labels: NDArray[Any], sample_weight: Any) -> Self:
        is_first, class_count = not self.__sklearn_is_fitted__(), len(self.classes_)
        self._check_columns(X, reset=is_first)
        indices = self._find_class_indices(labels)
        weights = _validate_sample_weights(sample_weight, len(labels))
        old_totals = np.zeros((2, class_count)) if is_first else self._totals
        totals = old_totals + [
            np.bincount(indices, addends, class_count) for addends in (weights > 0, weights)
        ]
        if not totals.any():
            raise ValueError("there is nothing to learn: every sample weight is zero")
        # Weighting the counts has little effect under a rule that normalises the class sizes. So
        # a class's mean weight multiplies its odds, and the counts use the relative weights.
        row_counts, weight_sums = totals
        is_adaptive = self.classifier_.settings.rule != "counts"
        means = np.divide(
            weight_sums, row_counts, out=np.ones(class_count), where=(row_counts > 0) & is_adaptive
        )
        log_weights = self._compute_log_weights(totals, means)
        codes = self.codes_
        if self.spam_label_ is None:
            codes = _assign_codes_by_first_occurrence(
                codes, old_totals[0] > 0, indices[weights > 0]
            )
        relative_weights = None if sample_weight is None else weights / means[indices]
        self.classifier_.learn_many(
            _extract_messages(X), codes[indices], weights=relative_weights, threads=self.threads
        )
        self.codes_, self._log_weights, self._totals = codes, log_weights, totals
        return self

    def _find_class_indices(self, labels: NDArray[Any]) -> NDArray[np.intp]:
        indices = {label: index for index, label in enumerate(self.classes_.tolist())}
        try:
            return np.fromiter(map(indices.__getitem__, labels.tolist()), np.intp, len(labels))
        except KeyError as error:
            raise ValueError(f"the label {error} is not one of {self.classes_}") from None

    def _compute_log_weights(self, totals: NDArray[np.float64], means: NDArray[np.float64]) -> Any:
        """Return the term to add to each class's log-probability."""
        row_counts, weight_sums = totals
        if self.class_weight == "balanced":
            # Cancel the model's class priors. `totals` covers every batch so far.
            priors, rule = weight_sums / means, self.classifier_.settings.rule
            if rule == "adaptive" and row_counts.all():
                ham_count, spam_count = row_counts[self.codes_.argsort()]
                bounds = (
                    np.array([ADAPTIVE_PARAMS.min_odds, ADAPTIVE_PARAMS.max_odds])
                    / ADAPTIVE_PARAMS.odds_scale
                )
                priors = np.clip(spam_count / ham_count, *bounds) ** self.codes_
            weights = np.divide(1, priors, out=np.zeros(len(priors)), where=priors > 0)
        else:
            classes = self.classes_
            class_weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
            weights = class_weights * means * (row_counts > 0)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"class_weight must be 0 or more, and not all 0: {self.class_weight}")
        with np.errstate(divide="ignore"):
            return np.log(weights / weights.max())

    def _check_columns(self, X: Any, *, reset: bool) -> None:
        """Reject renamed columns: each would be a new field, for which the model has no counts."""
        is_table = len(getattr(X, "shape", ())) == 2
        validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=is_table)

    # Predicting

    def _compute_scores(self, X: Iterable[Message]) -> NDArray[np.float64]:
        """Return each class's log-probability, up to an additive constant per row."""
        check_is_fitted(self)
        self._check_columns(X, reset=False)
        X = _extract_messages(X)
        if isinstance(self.classifier_, Classifier):
            scores = np.outer(self.classifier_.score_many(X, threads=self.threads), self.codes_)
        else:
            codes = self.codes_.tolist()
            scores = self.classifier_.log_probabilities_many(X, codes, threads=self.threads)
        scores += self._log_weights
        return scores

    def predict_log_proba(self, X: Iterable[Message]) -> NDArray[np.float64]:
        """Return the natural logarithms of `predict_proba`, exact even where that rounds to 0."""
        scores = self._compute_scores(X)
        scores -= scores.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        return scores

    def predict_proba(self, X: Iterable[Message]) -> NDArray[np.float64]:
        """Return one row for each message, with a column for each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Iterable[Message]) -> NDArray[np.float64]:
        """Return the log-odds of `classes_[1]` for two classes, otherwise `predict_log_proba`."""
        check_is_fitted(self)
        is_binary = len(self.classes_) == 2
        scores = np.diff(self._compute_scores(X))[:, 0] if is_binary else self.predict_log_proba(X)
        return np.clip(scores, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)

    def predict(self, X: Iterable[Message]) -> NDArray[Any]:
        """Return the most probable class, but spam only if its log-odds exceed `threshold`."""
        scores = self._compute_scores(X)
        self._check_threshold()  # `set_params` may have changed it
        if self.spam_label_ is None:
            return np.asarray(self.classes_[scores.argmax(axis=1)])
        ham_index, spam_index = self.codes_.argsort()
        is_spam = scores[:, spam_index] - scores[:, ham_index] > self.threshold
        return np.asarray(self.classes_[np.where(is_spam, spam_index, ham_index)])


def _extract_messages(X: Any) -> Any:
    """Unwrap a one-column table of texts or raw mail, which is how a pipeline passes a column."""
    if not hasattr(X, "columns") or getattr(X, "shape", ())[1:] != (1,):
        return X
    column = as_list(X)
    return column if set(map(type, column)) <= {str, bytes, type(None)} else X


def _validate_labels(y: Any) -> NDArray[Any]:
    labels: NDArray[Any] = column_or_1d(y, warn=True)
    if not len(labels):
        raise ValueError("there is nothing to learn: y is empty")
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def _validate_sample_weights(sample_weight: Any, label_count: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(label_count)
    weights: NDArray[np.float64] = check_array(
        sample_weight,
        dtype=np.float64,
        ensure_2d=False,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (label_count,):
        raise ValueError(
            f"there are {label_count} labels, but sample_weight has shape {weights.shape}"
        )
    return weights


def _find_spam_label(classes: list[Any], spam_label: Any) -> Any:
    """Return the one of `classes` that is spam, or None."""
    if spam_label == "auto":
        lowercase_labels = [label.lower() if isinstance(label, str) else label for label in classes]
        for ham, spam in _HAM_SPAM_LABEL_PAIRS:
            if lowercase_labels in ([ham, spam], [spam, ham]):
                return classes[lowercase_labels.index(spam)]
        return None
    if spam_label is not None and (len(classes) != 2 or spam_label not in classes):
        raise ValueError(
            f"spam_label={spam_label!r} must be one of two labels, and they are {classes}: if "
            "cross_val_predict has numbered them, give it True for spam and leave spam_label out"
        )
    return spam_label


def _assign_codes_by_first_occurrence(
    codes: NDArray[np.intp], is_learned: NDArray[np.bool_], indices: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return codes in order of first occurrence in `indices`. Learned classes keep their codes.

    Training interleaves a batch's classes in code order, so with codes in label order, renaming a
    class would change the model.
    """
    first_rows = np.full(len(codes), len(indices))
    np.minimum.at(first_rows, indices, np.arange(len(indices)))
    return np.where(is_learned, codes - len(codes), first_rows).argsort(kind="stable").argsort()
