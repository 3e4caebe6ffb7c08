"""The fitted constants of the adaptive rule.

Each model holds a copy, so that `bench/search.py` can try other values on the real kernels.
docs/rule.md gives the formulas that use them.
"""

import array

from fastnb.runtime.buffers import Floats, Struct, struct


@struct
class Hyperparameters(Struct):
    """The values that the search may change."""

    # The raw score.
    token_balance: float  # the weight of tokens, against messages, in comparing class sizes
    shrinkage: float  # the total count at which a token's evidence is halved
    pair_weight: float  # a pair partly repeats the evidence of its two words
    zone_weights: Floats  # indexed by zone
    base_variance: (
        float  # the constant term of a zone's variance; it limits the score of few tokens
    )
    variance_per_token: float  # the coefficient of the token count in that variance
    variance_per_square: float  # the coefficient of the summed squared evidence
    coverage_power: float
    gain: float
    bias: float

    # Learning. A message that is correct by its class's margin is learned with half weight.
    ham_margin: float
    spam_margin: float
    temperature: float

    # The default calibration line, and the penalties that regularise a fit toward it.
    slope: float
    intercept: float
    slope_penalty: float
    intercept_penalty: float
    # The class ratio in training is a poor estimate of that in received mail, so the assumed odds
    # are bounded.
    odds_scale: float  # scales the learned odds, since ham drifts more than spam does
    min_odds: float
    max_odds: float
    imbalance_shift: float  # training on one class alone biases raw scores toward it
    undertrained_prior: float  # the weight of the class ratio while a class is nearly empty

    # With little ham and much spam, the log-odds shrink.
    scarcity_shrinkage: float  # the maximum fraction that is removed
    scarcity_ham_count: float  # the ham count at which that fraction is halved
    scarcity_odds: float  # the ratio of spam to ham at which it is halved

    # A linear ramp over a mail's familiarity, relative to the mean familiarity of spam.
    low_familiarity: float  # where the ramp would retain none of the log-odds of spam
    full_familiarity: float  # where it retains all of them
    min_retention: float
    # A second ramp, over the fraction of the mail's words seen in spam. It only adds retention.
    low_word_overlap: float
    full_word_overlap: float


ADAPTIVE_PARAMS = Hyperparameters(
    token_balance=0.87,
    shrinkage=1.34,
    pair_weight=0.65,
    base_variance=8.5,
    variance_per_token=0.14,
    variance_per_square=2.5,
    coverage_power=0.65,
    gain=1.23,
    bias=0.45,
    ham_margin=1.91,
    spam_margin=3.34,
    temperature=0.51,
    slope=0.97,
    intercept=0.91,
    slope_penalty=1.03,
    intercept_penalty=0.29,
    odds_scale=0.75,
    min_odds=0.31,
    max_odds=1.3,
    imbalance_shift=0.35,
    undertrained_prior=0.23,
    scarcity_shrinkage=0.53,
    scarcity_ham_count=61.0,
    scarcity_odds=1.22,
    low_familiarity=0.47,
    full_familiarity=0.99,
    min_retention=0.2,
    low_word_overlap=0.43,
    full_word_overlap=0.7,
)
# Alternative, body, header, subject, markup, link, attachment, form.
ADAPTIVE_PARAMS.attach(
    zone_weights=Floats.wrap_buffer(array.array("d", (0.1, 1, 0.86, 1.02, 0.35, 0.51, 0.5, 0.85)))
)
# A multiclass model uses only this rule's calibration, regularised toward the identity.
IDENTITY_CALIBRATION = Hyperparameters(
    slope=1.0, intercept=0.0, slope_penalty=5.0, intercept_penalty=5.0
)
