"""The results of `evaluate` and `tune`. Their field names are the `--json` keys."""

from dataclasses import dataclass, field
from typing import Literal

from fastnb.results import ClassLabel, Clue
from fastnb.settings import Settings


@dataclass(frozen=True)
class Figures:
    """Binary metrics. Spam is the positive class, and "unsure" counts as not spam."""

    messages: int
    confusion: dict[str, dict[str, int]]  # by label, then by verdict
    false_positives: int
    false_negatives: int
    precision: float
    recall: float
    f1: float
    accuracy: float
    majority_accuracy: float  # of always predicting the larger class
    auc: float
    roca_percent: float  # (1-ROCA)%
    roca_interval: tuple[float, float] | None  # 95%, by bootstrap; None if no resample differs
    # The false negative rate at each false positive rate, with the threshold chosen on the test
    # set. None if the test set has so little ham that one false positive exceeds the rate.
    missed_at_0_1_percent: float | None
    missed_at_1_percent: float | None
    log_loss: float
    bits_per_message: float
    calibration_error: float

    @property
    def ham(self) -> int:
        """The number of ham in the test set."""
        return sum(self.confusion["ham"].values())

    @property
    def spam(self) -> int:
        """The number of spam in the test set."""
        return sum(self.confusion["spam"].values())


@dataclass(frozen=True)
class PerClassMetrics:
    """The metrics of one class. `support` is its number of test messages."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class MulticlassMetrics:
    """Multiclass metrics, as docs/evaluation.md defines them."""

    messages: int
    accuracy: float
    majority_accuracy: float
    macro_f1: float
    log_loss: float | None
    calibration_error: float
    of_unlearned_classes: int
    classes: list[ClassLabel]
    confusion_matrix: list[list[int]]  # a row for each true class
    per_class: dict[ClassLabel, PerClassMetrics]


@dataclass(frozen=True)
class CurvePoint:
    """The error rates of a model whose training set has the size `messages`."""

    messages: int
    training_error: float
    validation_error: float


@dataclass(frozen=True)
class Diagnosis:
    """Whether more training data would help, according to the learning curve."""

    kind: Literal["good fit", "high variance", "high bias", "no clear trend", "no signal"]
    advice: str


@dataclass(frozen=True)
class Misclassification:
    """A message whose verdict differs from its label, with its strongest clues."""

    source: str
    label: str
    verdict: str
    log_odds: float
    sender: str
    subject: str
    clues: list[Clue]


@dataclass(frozen=True)
class KindErrors:
    """The error counts among the test messages of one kind. A message may be of several kinds."""

    kind: str
    messages: int
    false_positives: int
    false_negatives: int


@dataclass(frozen=True)
class InformativeToken:
    """A token, and the information gain of its presence about the label, in `bits`."""

    token: str
    zone: str
    bits: float
    ham: int
    spam: int


@dataclass(frozen=True)
class Trial:
    """The validation result of changing one setting or feature."""

    name: str
    value: float | bool | None
    error: float
    error_change: float
    log_loss: float
    measured_on: str  # only trials with equal `measured_on` are comparable


@dataclass(frozen=True)
class Candidate(Trial):
    """A trial of `tune`, compared with the settings adopted before it."""

    cost: float  # cost ratio * false positives + false negatives
    cost_change: float
    evidence: float  # that the cost is lower, in standard errors
    evidence_needed: float
    adopted: bool


@dataclass(frozen=True)
class Analysis:
    """Error analysis and advice, which need many more training runs than the metrics.

    A stored model cannot be retrained, so it has no learning curve, diagnosis or trials.
    """

    diagnosis: Diagnosis | None
    mistakes: list[Misclassification]
    suspect_labels: list[Misclassification]
    kinds: list[KindErrors]
    informative_tokens: list[InformativeToken]
    next_steps: list[str]
    learning_curve: list[CurvePoint] = field(default_factory=list)
    ablation: list[Trial] = field(default_factory=list)
    smoothing: list[Trial] = field(default_factory=list)
    decay: list[Trial] = field(default_factory=list)


@dataclass(frozen=True)
class DatasetInfo:
    """The dataset's name, and its numbers of usable ham and spam."""

    name: str
    ham: int
    spam: int


@dataclass(frozen=True)
class StoredModelInfo:
    """An evaluated stored model, and its overlap with the dataset."""

    path: str | None  # None for a Classifier
    ham_messages: int
    spam_messages: int
    learned: int  # messages excluded because the model has learned them
    copies: int  # messages excluded as duplicates of those
    unchecked: int  # plain texts that were tested, since a model keeps no record of them

    @property
    def left_out(self) -> int:
        """The number of messages excluded from the test set."""
        return self.learned + self.copies


@dataclass(frozen=True)
class Evaluation:
    """The result of a binary evaluation. `analysis` is None unless `analyse` was true."""

    protocol: str
    settings: Settings
    figures: Figures
    scores: list[float]  # of the test messages
    is_spam: list[bool]
    analysis: Analysis | None
    data: DatasetInfo
    seed: int
    measured_on: str  # a description of the test and training sets
    model: StoredModelInfo | None = None


@dataclass(frozen=True)
class ClassEvaluation:
    """The result of a multiclass evaluation. The last two fields apply to a stored model."""

    figures: MulticlassMetrics
    protocol: str
    measured_on: str
    seed: int
    settings: Settings
    left_out: int = 0  # messages that the model has learned, and their duplicates
    unchecked: int = 0  # as in `StoredModelInfo`


@dataclass(frozen=True)
class ThresholdChoice:
    """A threshold in log-odds, with descriptions of its goal and its evidence."""

    threshold: float
    goal: str
    supported: bool  # whether the validation set was large enough for the goal
    note: str


@dataclass(frozen=True)
class Tuning:
    """The selected settings, all trials, and the results on the test set."""

    settings: Settings
    threshold: ThresholdChoice
    trials: list[Candidate]
    test: Evaluation
    baseline: Evaluation  # the initial settings, on the same test set
    defaults: Evaluation  # the same object as `baseline` if the initial settings are the defaults
    cost_ratio: float

    def cost(self, result: Evaluation) -> float:
        """Return `cost_ratio` times the false positives of `result`, plus its false negatives."""
        return self.cost_ratio * result.figures.false_positives + result.figures.false_negatives
