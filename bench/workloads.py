"""The benchmarks' inputs and trained models, each built once per run."""

import compileall
import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import fastnb
from bench.peers.programs import Bogofilter
from fastnb import Classifier
from fastnb.kernels.abi.api import get_kernels
from tests.support import require_corpus
from tools import corpora
from tools.sample_mail import iter_random_texts


def get_corpus(name: str) -> corpora.Corpus:
    return corpora.load_corpus(require_corpus(name))


def get_spam_mask(name: str, flip_rate: float = 0.0) -> NDArray[np.bool_]:
    is_spam = np.array(get_corpus(name).labels) == "spam"
    return is_spam ^ (np.random.default_rng(0).random(len(is_spam)) < flip_rate)


def to_label_names(is_spam: NDArray[np.bool_]) -> list[str]:
    return ["spam" if flag else "ham" for flag in is_spam]


class Workloads:
    def __init__(self, directory: Path, is_quick: bool = False) -> None:
        get_kernels()
        compileall.compile_dir(Path(fastnb.__file__).parent, quiet=1)  # as pip would
        self.directory, self.megabytes = directory, 30 if is_quick else 300
        self.get_sized_model = functools.cache(self._build_sized_model)

    def write_file(self, name: str, data: bytes, repeat_count: int = 1) -> Path:
        with open(self.directory / name, "wb") as file:
            file.writelines([data] * repeat_count)
        return self.directory / name

    def write_mbox(self, mails: list[bytes], megabytes: float | None = None) -> tuple[Path, int]:
        """Write `mails`, repeated to at least `megabytes`. Return the path and message count."""
        data = corpora.as_mbox(mails)
        repeat_count = int(np.ceil((megabytes or self.megabytes) * 1e6 / len(data)))
        path = self.write_file(f"{hash(data)}-{repeat_count}.mbox", data, repeat_count)
        return path, repeat_count * len(mails)

    def write_class_mboxes(self, corpus: corpora.Corpus) -> tuple[Path, Path]:
        """Write a ham mbox and a spam mbox, and return their paths."""
        examples = list(zip(*corpus, strict=True))
        ham, spam = (
            self.write_file(
                class_name,
                corpora.as_mbox([message for message, label in examples if label == class_name]),
            )
            for class_name in ("ham", "spam")
        )
        return ham, spam

    @functools.cached_property
    def training_mboxes(self) -> tuple[Path, Path]:
        return self.write_class_mboxes(get_corpus("spamassassin"))

    @functools.cached_property
    def model(self) -> Path:
        classifier = Classifier()
        classifier.learn_mailboxes(*self.training_mboxes)
        classifier.save(self.directory / "model")
        return self.directory / "model"

    @functools.cached_property
    def bogofilter(self) -> Bogofilter:
        peer = Bogofilter(self.directory / "bogofilter")
        peer.train(*self.training_mboxes)
        return peer

    def _build_sized_model(self, token_count: int) -> Path:
        """Return the path of a model of real mail, padded with random words to `token_count`."""
        classifier, (mails, labels) = Classifier(), get_corpus("spamassassin")
        step = 1 if token_count > 1_000_000 else 100
        classifier.learn_many(mails[::step], labels[::step])
        seed = 0
        while (missing_count := token_count - classifier.info().tokens) > 0:
            text_count, seed = min(missing_count // 400 + 2, 2000), seed + 1
            classifier.learn_many(
                iter_random_texts(text_count, 200, seed), ["ham", "spam"][seed % 2]
            )
        classifier.save(self.directory / f"model-{token_count}")
        return self.directory / f"model-{token_count}"
