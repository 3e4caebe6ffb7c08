"""fastnb as a river classifier of texts, records or raw mail. See docs/estimators.md."""

from typing import Any

from fastnb.classifier import Classifier
from fastnb.errors import MissingExtraError
from fastnb.inputs.chunks import Message
from fastnb.model.labels import normalise_label
from fastnb.multiclass import MultiClassifier
from fastnb.results import ClassLabel

try:
    from river import base
except ImportError as error:
    raise MissingExtraError("fastnb.river needs river: pip install river") from error


class FastNBClassifier(base.Classifier):  # type: ignore[misc]
    """A `fastnb.MultiClassifier`, or with a `spam_label` a `fastnb.Classifier`, and its options.

    The first labels of a stream do not determine the class count, so `spam_label` is not inferred.

    >>> model = FastNBClassifier()
    >>> model.predict_proba_one("where is the invoice?")
    {}
    >>> model.learn_one("refund my invoice", "billing")
    >>> model.learn_one({"text": "reset my password", "plan": "free"}, "account")
    >>> model.predict_one("where is the invoice?")
    'billing'
    """

    def __init__(self, spam_label: ClassLabel | None = None, **options: Any) -> None:
        if unused_names := options.keys() & {"ham_threshold", "min_messages"}:
            raise TypeError(
                f"{min(unused_names)} has no effect: a river classifier is never unsure"
            )
        self.spam_label, self.options = spam_label, options
        self.classifier: Classifier | MultiClassifier = (
            MultiClassifier(**options) if spam_label is None else Classifier(**options)
        )
        # The binary model's other label. river expects both bools to be known from the start.
        self._ham_label: ClassLabel | None = None
        if isinstance(spam_label, bool):
            self._ham_label = not spam_label
        self._has_learned = False

    @property
    def _multiclass(self) -> bool:
        return self.spam_label is None

    def _more_tags(self) -> set[str]:
        return {base.tags.TEXT_INPUT}

    def learn_one(self, x: Message, y: ClassLabel, w: float = 1.0) -> None:
        """Learn a message. `w` is the `weight` of `Classifier.learn`."""
        if self.spam_label is None:
            self.classifier.learn(x, y, weight=w)
        elif y == self.spam_label:
            self.classifier.learn(x, "spam", weight=w)
        elif self._ham_label is None:
            ham_label = normalise_label(y)
            self.classifier.learn(x, "ham", weight=w)
            self._ham_label = ham_label
        elif y == self._ham_label:
            self.classifier.learn(x, "ham", weight=w)
        else:
            labels_text = f"{self.spam_label!r} for spam and {self._ham_label!r}"
            raise ValueError(
                f"a spam filter has two labels, {labels_text}, so it cannot learn {y!r}"
            )
        if w:
            self._has_learned = True

    def predict_proba_one(self, x: Message, **kwargs: Any) -> dict[Any, float]:
        """Return each label's probability, or an empty dict while no labels are known."""
        if isinstance(self.classifier, MultiClassifier):
            return self.classifier.probabilities(x)
        if self._ham_label is None:
            return {}
        probability = self.classifier.classify(x).probability
        return {self._ham_label: 1 - probability, self.spam_label: probability}

    def predict_one(self, x: Message, **kwargs: Any) -> ClassLabel | None:
        """Return the most probable label, or None if untrained. Spam must exceed `threshold`."""
        if not self._has_learned:
            return None
        if isinstance(self.classifier, MultiClassifier):
            return self.classifier.predict(x)
        is_spam = self.classifier.score(x) > self.options.get("threshold", 0.0)
        return self.spam_label if is_spam else self._ham_label
