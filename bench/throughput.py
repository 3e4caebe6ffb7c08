"""Time each filter as it learns one half of a corpus and scores the other half."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bench.peers.isolated.adapters import VowpalWabbit
from bench.peers.isolated.loops import learn_mails, score_mails
from bench.peers.programs import Bogofilter, Crm114
from bench.peers.remote import RemotePeer
from bench.timing import FASTNB, Job, make_process_job, measure_median_seconds
from bench.workloads import Workloads
from tools.corpora import Corpus

SAMPLE_SIZE = 150  # messages, for a peer that processes them one at a time


class InputSize(NamedTuple):
    megabytes: float
    message_count: int

    @classmethod
    def from_mails(cls, mails: list[bytes]) -> InputSize:
        return cls(sum(map(len, mails)) / 1e6, len(mails))


class Rate(NamedTuple):
    operation: str
    variant: str
    megabytes_per_second: float
    messages_per_second: float


def _measure_rate(operation: str, variant: str, size: InputSize, job: Job) -> Rate:
    duration = measure_median_seconds(job)
    return Rate(operation, variant, size.megabytes / duration, size.message_count / duration)


class ThroughputBenchmark:
    """Each `iter_*_rates` method yields rates as it measures them, or skips a missing filter."""

    def __init__(self, corpus: Corpus, workloads: Workloads, megabytes: float) -> None:
        self._directory = workloads.directory
        self._train_corpus = Corpus(corpus.messages[::2], corpus.labels[::2])
        self._test_mails = corpus.messages[1::2]
        self._ham, self._spam = workloads.write_class_mboxes(self._train_corpus)
        self._mbox, message_count = workloads.write_mbox(self._test_mails, megabytes)
        self.train_size = InputSize.from_mails(self._train_corpus.messages)
        self.test_size = InputSize.from_mails(
            self._test_mails * (message_count // len(self._test_mails))
        )

    def _measure_scoring(
        self, variant: str, *command: object, header_rows: int = 0, **options: Any
    ) -> Rate:
        output_path = self._directory / "rows"
        rate = _measure_rate(
            "score",
            variant,
            self.test_size,
            make_process_job(*command, stdout=output_path, **options),
        )
        assert output_path.read_bytes().count(b"\n") == header_rows + self.test_size.message_count
        return rate

    def iter_fastnb_rates(self) -> Iterator[Rate]:
        model = self._directory / "model"

        def train_model() -> None:
            model.unlink(missing_ok=True)
            make_process_job(
                FASTNB, "train", "--ham", self._ham, "--spam", self._spam, "--model", model
            )()

        yield _measure_rate("learn", "", self.train_size, train_model)
        score_command = FASTNB, "score", self._mbox, "--model", model
        yield self._measure_scoring("", *score_command, header_rows=1)
        yield self._measure_scoring("one thread", *score_command, "--threads", 1, header_rows=1)

    def iter_bogofilter_rates(self) -> Iterator[Rate]:
        peer = Bogofilter(self._directory / "bogofilter")
        yield _measure_rate("learn", "", self.train_size, lambda: peer.train(self._ham, self._spam))
        yield self._measure_scoring(
            "", *peer.command, "-T", "-M", stdin=self._mbox, expected_statuses=(0, 1, 2)
        )

    def _iter_per_message_rates(self, make_job: Callable[..., Job], variant: str) -> Iterator[Rate]:
        """Yield rates on a sample. `make_job` takes a loop and its arguments after `peer`."""
        step = len(self._test_mails) // SAMPLE_SIZE + 1
        mails, labels, test_mails = (
            column[::step] for column in (*self._train_corpus, self._test_mails)
        )
        yield _measure_rate(
            "learn", variant, InputSize.from_mails(mails), make_job(learn_mails, mails, labels)
        )
        yield _measure_rate(
            "score", variant, InputSize.from_mails(test_mails), make_job(score_mails, test_mails)
        )

    def iter_crm114_rates(self) -> Iterator[Rate]:
        peer = Crm114(self._directory / "crm114")
        return self._iter_per_message_rates(
            lambda loop, *arguments: functools.partial(loop, peer, *arguments),
            "a process for each mail",
        )

    def iter_wabbit_rates(self) -> Iterator[Rate]:
        """Yield rates with and without tokenisation, since Vowpal Wabbit cannot parse mail."""
        peer, variant = RemotePeer(VowpalWabbit), "finding words not timed"
        yield from self._iter_per_message_rates(peer.make_job, "Python finds the words")
        labelled_lines = list(map(VowpalWabbit.format_line, *self._train_corpus, strict=True))
        lines = list(map(VowpalWabbit.format_line, self._test_mails))
        learn_job = peer.make_job(VowpalWabbit.learn_lines, labelled_lines)
        predict_job = peer.make_job(VowpalWabbit.predict_lines, lines)
        yield _measure_rate("learn", variant, self.train_size, learn_job)
        yield _measure_rate("score", variant, InputSize.from_mails(self._test_mails), predict_job)
