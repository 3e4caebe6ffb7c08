"""Vowpal Wabbit and fastText, which have no build for Python 3.15 and run in worker.py."""

# The benchmarks import this module to name its classes, where neither library is installed.
__lazy_modules__ = ["fasttext", "vowpalwabbit"]

import re
import tempfile
from typing import Any

import fasttext
import vowpalwabbit


def clean_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


class VowpalWabbit:
    """Features are a raw mail's distinct words. It also accepts lines in its own input format."""

    title = "Vowpal Wabbit"

    def __init__(self) -> None:
        self.train([])

    @classmethod
    def _extract_features(cls, mail: bytes) -> list[str]:
        return clean_text(mail.decode("latin-1")).split()

    @classmethod
    def format_line(cls, mail: bytes, label: str | None = None) -> str:
        """Return `mail` in Vowpal Wabbit's input format."""
        target = {"spam": "1 ", "ham": "-1 ", None: ""}[label]
        return f"{target}| {' '.join(dict.fromkeys(cls._extract_features(mail)))}"

    def score(self, mail: bytes) -> float:
        return float(self._workspace.predict(self.format_line(mail)))

    def learn(self, mail: bytes, label: str, score: float) -> None:
        self._workspace.learn(self.format_line(mail, label))

    def train(self, lines: list[str]) -> None:
        """Train a new model on `lines`."""
        self._workspace = vowpalwabbit.Workspace("--loss_function logistic -b 22 --quiet")
        self.learn_lines(lines)

    def learn_lines(self, lines: list[str]) -> None:
        list(map(self._workspace.learn, lines))

    def predict_lines(self, lines: list[str]) -> list[float]:
        return list(map(self._workspace.predict, lines))

    def predict_then_learn(self, lines: list[str], labelled_lines: list[str]) -> None:
        workspace = self._workspace
        for line, labelled_line in zip(lines, labelled_lines, strict=True):
            workspace.predict(line)
            workspace.learn(labelled_line)


class WabbitOnWords(VowpalWabbit):
    """Features are words and punctuation such as $ and !, which is informative in short texts."""

    title = "Vowpal Wabbit on words"

    @classmethod
    def _extract_features(cls, mail: bytes) -> list[str]:
        return re.findall(r"\w+|[^\w\s|:]", mail.decode().lower())


class WabbitOnCharacters(VowpalWabbit):
    """Features are character 2- to 4-grams, which suit short texts in scripts without spaces."""

    title = "Vowpal Wabbit on characters"

    @classmethod
    def _extract_features(cls, mail: bytes) -> list[str]:
        text = re.sub(r"[\s|:]", "_", mail.decode().strip().lower())  # reserved characters
        return [
            text[start : start + size]
            for size in (2, 3, 4)
            for start in range(len(text) - size + 1)
        ]


class MulticlassWabbit:
    """One-against-all with word bigrams, trained in a single pass."""

    def __init__(self, clean_texts: list[str], labels: list[str]) -> None:
        self.classes = sorted(set(labels))
        codes = {label: code for code, label in enumerate(self.classes, 1)}
        self._lines = [
            f"{codes[label]} | {text}" for text, label in zip(clean_texts, labels, strict=True)
        ]

    def train(self) -> None:
        options = f"--oaa {len(self.classes)} --loss_function logistic --ngram 2 -b 24 --quiet"
        self._workspace = vowpalwabbit.Workspace(options)
        for line in self._lines:
            self._workspace.learn(line)

    def predict(self, clean_texts: list[str]) -> list[str]:
        return [self.classes[self._workspace.predict(f"| {text}") - 1] for text in clean_texts]


class FastText:
    """A fastText model, which the constructor trains on `clean_texts`."""

    def __init__(self, clean_texts: list[str], labels: list[str], options: dict[str, Any]) -> None:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.writelines(
                f"__label__{label} {text}\n"
                for text, label in zip(clean_texts, labels, strict=True)
            )
            file.flush()
            self._model = fasttext.train_supervised(file.name, thread=1, verbose=0, **options)

    def predict(self, clean_texts: list[str]) -> list[list[str]]:
        """Return each text's predicted labels, which have the prefix "__label__"."""
        return self._model.predict(clean_texts)[0]

    def clean_and_predict(self, texts: list[str]) -> list[list[str]]:
        return self.predict(list(map(clean_text, texts)))
