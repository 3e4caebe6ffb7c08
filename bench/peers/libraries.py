"""The peers that are Python libraries and run in the benchmarks' own process."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray
lazy from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
lazy from sklearn.naive_bayes import MultinomialNB
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.svm import LinearSVC


class FourGramLogistic:
    """Online logistic regression on the distinct 4-byte strings at the start of a mail."""

    title = "4-gram logistic regression"
    PREFIX_BYTES, LEARNING_RATE, WEIGHT_COUNT = 3500, 0.002, 1_000_081

    def __init__(self, _: Path | None = None) -> None:
        self._weights = np.zeros(self.WEIGHT_COUNT)

    def _compute_feature_indices(self, mail: bytes) -> NDArray[np.uint32]:
        prefix = mail[: self.PREFIX_BYTES].ljust(4)
        grams = np.ndarray(len(prefix) - 3, ">u4", prefix, strides=(1,))
        return np.unique(grams % self.WEIGHT_COUNT)

    def score(self, mail: bytes) -> float:
        return float(self._weights[self._compute_feature_indices(mail)].sum())

    def learn(self, mail: bytes, label: str, score: float) -> None:
        error = (label == "spam") - 1 / (1 + np.exp(-score))
        self._weights[self._compute_feature_indices(mail)] += self.LEARNING_RATE * error


def train_scikit_learn(texts: list[str], labels: list[str]) -> Any:
    return make_pipeline(HashingVectorizer(alternate_sign=False), MultinomialNB()).fit(
        texts, labels
    )


def train_river(texts: list[str], labels: list[str]) -> Any:
    vectoriser = pytest.importorskip("river.feature_extraction").BagOfWords()
    model = vectoriser | pytest.importorskip("river.naive_bayes").MultinomialNB()
    for text, label in zip(texts, labels, strict=True):
        model.learn_one(text, label)
    return model


def train_linear_svm(texts: list[str], labels: list[str], *, use_pairs: bool) -> Any:
    vectoriser = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 1 + use_pairs))
    return make_pipeline(vectoriser, LinearSVC()).fit(texts, labels)
