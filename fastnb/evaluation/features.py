"""Variants of a dataset's keys for the ablation, each with one feature removed or added.

They are derived from the existing keys where possible, to avoid tokenising again.
"""

import functools
from collections.abc import Iterator

import numpy as np
import snowballstemmer

from fastnb.evaluation.dataset import BaseDataset, BoolArray, Indices, extract_zones
from fastnb.kernels.abi.constants import (
    ALTERNATIVE,
    BODY,
    FORM,
    HEADER,
    LINK,
    MARKUP,
    PAIR_BIT,
    SUBJECT,
    TAG_MASK,
    TRAIT,
)
from fastnb.model.explaining import trace_tokens
from fastnb.model.tokenising import TokenBatch, tokenise_chunks
from fastnb.runtime.buffers import Ints
from fastnb.settings import RULES, Settings

_VOCABULARY_SIZES = (50_000, 10_000)  # the textbook's limits
_PAIR_HASH_MULTIPLIER = 0x9E3779B1  # any odd number makes a stemmed pair's key order-dependent


def _get_key_array(batch: TokenBatch) -> Indices:
    return np.frombuffer(batch.keys.view, np.int64)


def _get_offset_array(batch: TokenBatch) -> Indices:
    return np.frombuffer(batch.offsets.view, np.int64)


def _filter_keys(batch: TokenBatch, mask: BoolArray) -> TokenBatch:
    indices = np.flatnonzero(mask)
    keys = Ints.copy_buffer(_get_key_array(batch)[indices])
    offsets = Ints.wrap_buffer(np.searchsorted(indices, _get_offset_array(batch)))
    return batch._replace(keys=keys, offsets=offsets)


def _find_body_pairs(keys: Indices) -> tuple[Indices, Indices, Indices]:
    """Return the indices of the body's pairs, their left words and their right words."""
    pair_indices = np.flatnonzero(keys & TAG_MASK == BODY | PAIR_BIT)
    # A pair follows its right word, so the previous pair may lie between the two words.
    left_indices = pair_indices - 2 - (keys[pair_indices - 2] & PAIR_BIT != 0)
    return pair_indices, left_indices, pair_indices - 1


class FeatureVariants:
    """A dataset's batch, and its variants for the ablation."""

    def __init__(self, dataset: BaseDataset) -> None:
        self._dataset = dataset

    def get_batch(self, *, pairs: bool) -> TokenBatch:
        """Return the keys for a model with this value of the `pairs` setting."""
        return self._dataset.batch if pairs else self._unigram_batch

    @functools.cached_property
    def _unigram_batch(self) -> TokenBatch:
        batch = self._dataset.batch
        return _filter_keys(batch, _get_key_array(batch) & PAIR_BIT == 0)._replace(has_pairs=False)

    def iter_variants(
        self, training_indices: Indices, settings: Settings
    ) -> Iterator[tuple[str, TokenBatch]]:
        """Yield each variant's name and batch. Each batch is about as large as the dataset."""
        pairs = settings.pairs
        batch = self.get_batch(pairs=pairs)
        yield "no pairs" if pairs else "with pairs", self.get_batch(pairs=not pairs)
        keys = _get_key_array(batch)
        zones = extract_zones(keys)
        is_header = (zones == HEADER) | (zones == SUBJECT) | (zones == FORM)
        yield "no headers", _filter_keys(batch, ~is_header)
        yield "no HTML markup", _filter_keys(batch, zones != MARKUP)
        yield "no links", _filter_keys(batch, zones != LINK)
        if (zones == ALTERNATIVE).any():
            yield "no plain alternative of HTML", _filter_keys(batch, zones != ALTERNATIVE)
        if RULES[settings.rule].uses_traits and (zones == TRAIT).any():
            yield "no text traits", _filter_keys(batch, zones != TRAIT)
        chunks = iter(self._dataset.chunks)
        yield "no case folding", tokenise_chunks(chunks, pairs=pairs, keep_case=True)

        word_indices = np.flatnonzero(keys & TAG_MASK == BODY)
        vocabulary, first_positions, word_ids = np.unique(
            keys[word_indices], return_index=True, return_inverse=True
        )
        message_indices = np.searchsorted(_get_offset_array(batch), word_indices, "right") - 1
        training_counts = np.bincount(
            word_ids[np.isin(message_indices, training_indices)], minlength=len(vocabulary)
        )
        ranks = np.argsort(np.argsort(-training_counts, kind="stable"))[word_ids]
        pair_indices, left_indices, right_indices = _find_body_pairs(keys)
        for size in _VOCABULARY_SIZES:
            mask = np.ones(len(keys), np.bool_)
            mask[word_indices] = ranks < size
            mask[pair_indices] = mask[left_indices] & mask[right_indices]
            yield f"only the {size:,} most frequent words", _filter_keys(batch, mask)

        stem_keys = self._compute_stem_keys(vocabulary, np.unique(message_indices[first_positions]))
        keys = keys.copy()
        keys[word_indices] = stem_keys[word_ids]
        pair_hashes = keys[left_indices] * _PAIR_HASH_MULTIPLIER ^ keys[right_indices]
        keys[pair_indices] = pair_hashes & ~TAG_MASK | BODY | PAIR_BIT
        yield "with English stemming", batch._replace(keys=Ints.copy_buffer(keys))

    def _compute_stem_keys(self, vocabulary: Indices, message_indices: Indices) -> Indices:
        """Map each key in `vocabulary` to the key of the first word with the same stem."""
        text_by_key: dict[int, str] = {}
        for index in message_indices:
            keys, tokens = trace_tokens(self._dataset.get_message(index), pairs=False)
            text_by_key.update(zip(keys, (token.text for token in tokens), strict=True))
        word_keys = vocabulary.tolist()
        stems = snowballstemmer.stemmer("english").stemWords([text_by_key[k] for k in word_keys])
        key_by_stem: dict[str, int] = {}
        return np.fromiter(map(key_by_stem.setdefault, stems, word_keys, strict=True), np.int64)
