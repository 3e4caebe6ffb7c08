"""Measure the decay rate of a model's counts."""

import math

from fastnb import Classifier

ELAPSED_HALF_LIVES = 3


def measure_half_life(half_life: int, rule: str = "adaptive") -> float:
    """Return the half-life in messages, from a token's count after many messages without it."""
    classifier, filler_count = (
        Classifier(rule=rule, half_life=half_life),
        ELAPSED_HALF_LIVES * half_life,
    )
    classifier.learn("marker", "spam")
    classifier.learn_many(["filler"] * filler_count, "spam")
    return filler_count / -math.log2(classifier.counts("marker").spam)
