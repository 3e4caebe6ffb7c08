"""Search for the constants of MultiClassifier, using only the training splits.

python -m bench.class_search [TRIES]

It prints the best values, to be copied into fastnb/kernels/abi/model_state.py.
"""

import functools
import sys
from typing import NamedTuple

import numpy as np

from bench.search import search_constants
from fastnb import Settings
from fastnb.inputs.chunks import Chunk
from fastnb.inputs.messages import iter_message_chunks
from fastnb.kernels.abi.model_state import MULTICLASS_PARAMS
from fastnb.model import scoring
from fastnb.model.changes import TrainChange
from fastnb.model.labels import EncodedLabels, encode_class_labels
from fastnb.model.state import Model
from fastnb.model.tokenising import TokenBatch, tokenise_chunks
from tools.corpora import load_topic_corpus

CONSTANT_NAMES = [name for name in type(MULTICLASS_PARAMS).__annotations__ if name != "logit_scale"]
# (corpus, training rows, test rows, weight). Some cases have few examples per class.
CASES = (
    ("news20", slice(4000), slice(8000, None), 2),
    ("news20", slice(4000, 4600), slice(5000, 7000), 0.6),
    ("r8", slice(4000), slice(4000, None), 1),
    ("r8", slice(1485, None), slice(1485), 1),
    ("r8", slice(400), slice(3000, None), 0.6),
    ("banking77", slice(7500), slice(7500, None), 1),
    ("banking77", slice(2500, None), slice(2500), 1),
    ("banking77", slice(1200), slice(7000, None), 0.6),
    ("mr", slice(5300), slice(5300, None), 1),
    ("mr", slice(1800, None), slice(1800), 1),
)
_SOFT_MARGIN = 0.06  # fraction of the mean margin within which a message counts as partly wrong


class Case(NamedTuple):
    batch: TokenBatch
    labels: EncodedLabels
    test_chunks: list[Chunk]
    true_classes: list[int]


@functools.cache
def load_case(case_index: int) -> Case:
    name, train_slice, test_slice, _ = CASES[case_index]
    texts, labels = load_topic_corpus(name, "train")
    encoded_labels = encode_class_labels(labels[train_slice])
    rows = [
        row
        for row in list(zip(texts, labels, strict=True))[test_slice]
        if row[1] in encoded_labels.names
    ]
    batch = tokenise_chunks(iter_message_chunks(texts[train_slice]), pairs=True)
    chunks = list(iter_message_chunks([text for text, _ in rows]))
    return Case(
        batch, encoded_labels, chunks, [encoded_labels.names.index(label) for _, label in rows]
    )


def compute_margins(case_index: int) -> np.ndarray:
    """Return each test message's true class score minus its highest other class score."""
    batch, labels, chunks, true_classes = load_case(case_index)
    model, change = Model(Settings.from_class_options()), TrainChange(batch, labels)
    change.plan({}, model.settings, ()).apply_to_copy(model)
    model.state.slope, model.state.intercept = 1, 0  # disable calibration, to get raw margins
    chunk_scores = [
        scoring.predict_chunk(model, chunk, scoring.ALL_PROBABILITIES).log_probabilities
        for chunk in chunks
    ]
    scores, rows = (
        np.concatenate(chunk_scores).reshape(len(true_classes), -1),
        np.arange(len(true_classes)),
    )
    true_scores, scores[rows, true_classes] = scores[rows, true_classes], -np.inf
    return true_scores - scores.max(axis=1)


def compute_loss() -> float:
    """Return the mean square root of the error rate, which balances easy and hard corpora."""
    error_rates = [
        np.mean(1 - np.tanh(margins / (_SOFT_MARGIN * np.abs(margins).mean()))) / 2
        for margins in map(compute_margins, range(len(CASES)))
    ]
    return float(np.average(np.sqrt(error_rates), weights=[case[-1] for case in CASES]))


if __name__ == "__main__":
    search_constants(
        MULTICLASS_PARAMS,
        CONSTANT_NAMES,
        compute_loss,
        int(sys.argv[1]) if sys.argv[1:] else 400,
        0.0003,
        0.3,
    )
