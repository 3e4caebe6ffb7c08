"""Classify a message, a chunk or a token batch with a binary or a multiclass model."""

import abc
import array
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from fastnb.errors import ModelError
from fastnb.inputs.chunks import Chunk
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import (
    LABEL_COLUMN,
    LOG_ODDS_COLUMN,
    MAX_FIELD_BYTES,
    MAX_ROW_BYTES,
    NO_ROWS,
    PROBABILITY_COLUMN,
    VERDICT_COLUMN,
    VERDICTS,
)
from fastnb.kernels.abi.model_state import RowWriter
from fastnb.model.tokenising import TokenBatch
from fastnb.model.views import ScoringModel
from fastnb.model.workspace import (
    Workspace,
    acquire_parser_workspace,
    acquire_workspace,
    release_workspace,
)
from fastnb.results import ClassLabel, Prediction
from fastnb.runtime.buffers import Bytes, Floats, Ints, allocate_uninitialised
lazy from fastnb.model.row_format import ColumnSet, RowLayout

_ROW_BUFFER_BYTES = 8 * MAX_ROW_BYTES  # nearly always enough for a chunk's rows
# Which log-probabilities `predict_chunk` returns for each message.
NO_PROBABILITIES, TOP_PROBABILITY, ALL_PROBABILITIES = range(3)

type _CellsByCode = dict[int, Iterable[Any]]  # keyed by column code


class RowScorer(abc.ABC):
    """The `columns` of one kind of model, and how it fills them for the messages of a chunk."""

    @property
    @abc.abstractmethod
    def columns(self) -> ColumnSet:
        """The available columns. As a property, it keeps the import of `row_format` lazy."""

    @abc.abstractmethod
    def get_labels(self, model: ScoringModel) -> Sequence[ClassLabel]:
        """Return the verdict or the class of each label code."""

    @abc.abstractmethod
    def format_rows(
        self, model: ScoringModel, chunk: Chunk, layout: RowLayout
    ) -> tuple[Sequence[int], bytes]:
        """Return each message's label code, and the rows of `layout`."""

    @abc.abstractmethod
    def compute_cells(
        self, model: ScoringModel, chunk: Chunk, layout: RowLayout
    ) -> tuple[_CellsByCode, bytes]:
        """Return the result columns as Python values, and the rows of `layout`."""


def _write_rows(
    model: ScoringModel,
    chunk: Chunk,
    layout: RowLayout | None,
    run_kernel: Callable[[Workspace, RowWriter, int], int],
) -> bytes:
    """Return the rows of `chunk`.

    `run_kernel` takes a message index, writes rows while they fit, and returns the next index.
    """
    writer = RowWriter(style=NO_ROWS) if layout is None else layout.create_writer(chunk)
    fragments, index, workspace = [], 0, acquire_parser_workspace(pairs=model.settings.pairs)
    output = workspace.get_output_buffer(Bytes, _ROW_BUFFER_BYTES)
    writer.attach(output=output, scratch=workspace.get_output_buffer(Bytes, MAX_FIELD_BYTES))
    while index < chunk.message_count:
        index = run_kernel(workspace, writer, index)
        fragments.append(output.view[: writer.output_length].tobytes())
    release_workspace(workspace)
    return b"".join(fragments)


def build_mboxes(chunk: Chunk, codes: Iterable[int]) -> dict[int, memoryview]:
    """Group the messages of `chunk` by their verdict or class `codes`, as one mbox per code."""
    message_codes = Ints.wrap_buffer(array.array("q", codes))
    # Quoting adds at most one byte per five, and each message may gain an envelope line.
    max_bytes = chunk.byte_count * 6 // 5 + 64 * chunk.message_count + 256
    output, mboxes = Bytes.wrap_buffer(allocate_uninitialised(max_bytes)), {}
    for code in set(message_codes.view):
        length = get_kernels().gather_mbox(chunk.text, chunk.bounds, message_codes, code, output)
        mboxes[code] = output.view[:length]
        output = Bytes.wrap_buffer(output.view[length:])
    return mboxes


# Binary models


class ScoreBatch(NamedTuple):
    """Each message's log-odds, its verdict as an index into VERDICTS, and any formatted rows."""

    scores: memoryview[float]
    verdicts: Bytes
    rows: bytes = b""


def compute_probabilities(scores: memoryview[float]) -> memoryview[float]:
    """Convert the log-odds in `scores` to probabilities of spam."""
    probabilities = Floats.allocate(len(scores))
    get_kernels().compute_probabilities(Floats.wrap_buffer(scores), probabilities)
    return probabilities.view


def classify_small_message(model: ScoringModel, message: bytes, kind: int) -> tuple[float, int]:
    """Return the score and the verdict of a `message` that fits a workspace, in one kernel call."""
    workspace, length = acquire_workspace(), len(message)
    workspace.message[:length] = message
    verdict = get_kernels().classify_message(workspace.reference, model.reference, length, kind)
    score = workspace.scoring.score
    release_workspace(workspace)
    return score, verdict


def classify_keys(model: ScoringModel, keys: Ints) -> tuple[float, int]:
    """Return the score and the verdict for a message's `keys`."""
    workspace = acquire_workspace()
    verdict = get_kernels().classify_keys(model.state, workspace.scoring, keys)
    score = workspace.scoring.score
    release_workspace(workspace)
    return score, verdict


def score_batch(model: ScoringModel, batch: TokenBatch, message_indices: Ints) -> ScoreBatch:
    """Score the messages of `batch` at `message_indices`."""
    scores, verdicts = Floats.allocate(len(message_indices)), Bytes.allocate(len(message_indices))
    workspace = acquire_workspace()
    get_kernels().classify_batch(
        model.state, workspace.scoring, batch.keys, batch.offsets, message_indices, scores, verdicts
    )
    release_workspace(workspace)
    return ScoreBatch(scores.view, verdicts)


def score_chunk(model: ScoringModel, chunk: Chunk, layout: RowLayout | None = None) -> ScoreBatch:
    """Score the messages of `chunk`, and format their rows if there is a `layout`."""
    scores, verdicts = Floats.allocate(chunk.message_count), Bytes.allocate(chunk.message_count)
    state = model.select_bulk_state(len(chunk.text))

    def run_kernel(workspace: Workspace, writer: RowWriter, start: int) -> int:
        workspace.reserve_frozen_slots(len(state.frozen_table.entries))
        return get_kernels().score_chunk(
            workspace.parser, state, workspace.scoring, writer,
            chunk.text, chunk.bounds, start, scores, verdicts,
        )  # fmt: skip

    return ScoreBatch(scores.view, verdicts, _write_rows(model, chunk, layout, run_kernel))


class BinaryRowScorer(RowScorer):
    """Rows with a verdict and log-odds."""

    @property
    def columns(self) -> ColumnSet:
        return ColumnSet("a spam filter", ["label"])

    def get_labels(self, model: ScoringModel) -> Sequence[ClassLabel]:
        return VERDICTS

    def format_rows(
        self, model: ScoringModel, chunk: Chunk, layout: RowLayout
    ) -> tuple[Sequence[int], bytes]:
        _, verdicts, rows = score_chunk(model, chunk, layout)
        return verdicts.view, rows

    def compute_cells(
        self, model: ScoringModel, chunk: Chunk, layout: RowLayout
    ) -> tuple[_CellsByCode, bytes]:
        scores, verdicts, rows = score_chunk(model, chunk, layout)
        return {
            VERDICT_COLUMN: map(VERDICTS.__getitem__, verdicts.view),
            LOG_ODDS_COLUMN: scores,
            PROBABILITY_COLUMN: compute_probabilities(scores),
        }, rows


# Multiclass models


class ChunkPredictions(NamedTuple):
    """Each message's class code, and the concatenation of their log-probabilities."""

    codes: memoryview[int]
    log_probabilities: memoryview[float]


def _require_classes(model: ScoringModel) -> None:
    if not model.state.classes.active_count:
        raise ModelError("the classifier has no classes yet: learn a message first")


def predict_small_message(model: ScoringModel, message: bytes, kind: int) -> ClassLabel:
    """Return the label for a `message` that fits a workspace, in one kernel call."""
    workspace, length = acquire_workspace(), len(message)
    workspace.message[:length] = message
    code = get_kernels().predict_message(workspace.reference, model.reference, length, kind) - 1
    release_workspace(workspace)
    if code < 0:
        _require_classes(model)
    return model.get_label(code)


def predict_keys(model: ScoringModel, keys: Ints) -> tuple[int, memoryview[float]]:
    """Return the class code for a message's `keys`, and the log-probability of each code."""
    _require_classes(model)
    log_probabilities = Floats.allocate(model.state.classes.class_count)
    workspace = acquire_workspace()
    code = get_kernels().predict_keys(model.state, workspace.scoring, keys, log_probabilities)
    release_workspace(workspace)
    return code, log_probabilities.view


def predict_label(model: ScoringModel, keys: Ints) -> ClassLabel:
    """Return the label of the most probable class for a message's `keys`."""
    return model.get_label(predict_keys(model, keys)[0])


def predict_probabilities(model: ScoringModel, keys: Ints) -> dict[ClassLabel, float]:
    """Return the probability of each non-empty class for a message's `keys`, highest first."""
    if not (active_count := model.state.classes.active_count):
        return {}
    logarithms = predict_keys(model, keys)[1].tolist()
    codes = sorted(range(len(logarithms)), key=logarithms.__getitem__, reverse=True)
    return {model.get_label(code): math.exp(logarithms[code]) for code in codes[:active_count]}


def predict_chunk(
    model: ScoringModel, chunk: Chunk, probability_mode: int = NO_PROBABILITIES
) -> ChunkPredictions:
    """Predict the class of each message in `chunk`."""
    _require_classes(model)
    width = (0, 1, model.state.classes.class_count)[probability_mode]
    codes = Ints.allocate(chunk.message_count)
    log_probabilities = Floats.allocate(chunk.message_count * width)
    workspace = acquire_parser_workspace(pairs=model.settings.pairs)
    get_kernels().predict_chunk(
        workspace.state, model.state, chunk.text, chunk.bounds, codes, log_probabilities
    )
    release_workspace(workspace)
    return ChunkPredictions(codes.view, log_probabilities.view)


def _predict_rows(
    model: ScoringModel, chunk: Chunk, layout: RowLayout
) -> tuple[ChunkPredictions, bytes]:
    """Predict the class of each message in `chunk`, and format their rows."""
    _require_classes(model)
    texts = [str(label).encode(errors="replace") for label in model.labels or ()]
    labels, codes = Bytes.copy_buffer(b"".join(texts)), Ints.allocate(chunk.message_count)
    offsets = Ints.wrap_buffer(array.array("q", itertools.accumulate(map(len, texts), initial=0)))
    log_probabilities = Floats.allocate(chunk.message_count)

    def run_kernel(workspace: Workspace, writer: RowWriter, start: int) -> int:
        return get_kernels().label_chunk(
            workspace.state, model.state, writer, chunk.text, chunk.bounds, start, codes,
            labels, offsets, log_probabilities,
        )  # fmt: skip

    rows = _write_rows(model, chunk, layout, run_kernel)
    return ChunkPredictions(codes.view, log_probabilities.view), rows


def predict_labels(model: ScoringModel, chunk: Chunk) -> list[ClassLabel]:
    """Return the predicted label of each message in `chunk`."""
    return list(map((model.labels or ()).__getitem__, predict_chunk(model, chunk).codes))


def predict_with_probabilities(model: ScoringModel, chunk: Chunk) -> list[Prediction]:
    """Return the predicted label of each message in `chunk`, with its probability."""
    codes, log_probabilities = predict_chunk(model, chunk, TOP_PROBABILITY)
    labels = map((model.labels or ()).__getitem__, codes)
    return list(map(Prediction, labels, map(math.exp, log_probabilities), strict=True))


class MulticlassRowScorer(RowScorer):
    """Rows with a class label."""

    @property
    def columns(self) -> ColumnSet:
        return ColumnSet("a model of many classes", ["verdict", "log_odds"])

    def get_labels(self, model: ScoringModel) -> Sequence[ClassLabel]:
        return model.labels or ()

    def format_rows(
        self, model: ScoringModel, chunk: Chunk, layout: RowLayout
    ) -> tuple[Sequence[int], bytes]:
        predictions, rows = _predict_rows(model, chunk, layout)
        return predictions.codes, rows

    def compute_cells(
        self, model: ScoringModel, chunk: Chunk, layout: RowLayout
    ) -> tuple[_CellsByCode, bytes]:
        predictions, rows = _predict_rows(model, chunk, layout)
        return {
            LABEL_COLUMN: map(self.get_labels(model).__getitem__, predictions.codes),
            PROBABILITY_COLUMN: map(math.exp, predictions.log_probabilities),
        }, rows
