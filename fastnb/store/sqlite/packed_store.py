"""A read-only user model, packed so that thousands fit in memory.

A loaded table takes about 45 bytes per token, and reading the file takes longer than the rest of
a request. So the keys are sorted, and each has an index into the distinct count pairs, of which a
model of a few dozen mails has few. That takes 9 or 10 bytes per token. Each mail is scored with a
partial model that holds only its tokens.
"""

import numpy as np

from fastnb.kernels.abi.constants import SLOT_WORDS
from fastnb.model.state import Model, PartialModel
from fastnb.runtime.buffers import Ints
from fastnb.store.sqlite.file_store import FileStore

# Packing briefly takes about 100 bytes per token, so a larger model is read from its file.
MAX_PACKED_TOKENS = 250_000
_OBJECT_OVERHEAD_BYTES = 8 << 10  # a classifier's size, excluding its arrays and its totals


class ModelTooLargeError(Exception):
    """The model has more than `MAX_PACKED_TOKENS` tokens."""


class PackedStore(FileStore):
    """Scores single messages with the counts that the file had when the store was created.

    `signature` is the file's, or empty if the file is too recent for it to reveal a change.
    `size_bytes` is the store's memory use.
    """

    def __init__(self, path: str, timeout: float) -> None:
        super().__init__(path, readonly=True, timeout=timeout, has_classes=False)
        if self.get_settings_and_totals()[1].vocabulary > MAX_PACKED_TOKENS:
            raise ModelTooLargeError
        with self.read_model() as model:
            self._settings, self._totals = model.settings, model.get_totals()
            keys, counts = np.asarray(model.table.dump_slots().view).reshape(-1, SLOT_WORDS).T
        self.signature, self._cache, self.needs_keys = self._cache_signature, None, True
        order = keys.argsort()
        self._keys = keys[order]
        self._unique_counts, indices = np.unique(counts[order], return_inverse=True)
        self._count_indices = indices.astype(np.min_scalar_type(len(self._unique_counts)))
        array_bytes = self._keys.nbytes + self._unique_counts.nbytes + self._count_indices.nbytes
        self.size_bytes = _OBJECT_OVERHEAD_BYTES + len(self._totals.scores) + array_bytes

    def acquire_model(self, keys: Ints | None = None) -> Model:
        if keys is None:
            return super().acquire_model()
        # With sorted queries, consecutive binary searches mostly hit the CPU cache.
        queries = np.sort(np.asarray(keys.view)) if len(self._keys) else self._keys
        indices = self._keys.searchsorted(queries)
        indices = indices[self._keys.take(indices, mode="clip") == queries]
        slots = np.empty((len(indices), SLOT_WORDS), np.int64)
        slots[:, 0] = self._keys[indices]
        slots[:, 1] = self._unique_counts[self._count_indices[indices]]
        model = PartialModel(self._settings, self._totals, capacity=len(indices))
        model.table.load_slots(Ints.copy_buffer(slots.tobytes()))
        model.readers.append(None)
        return model
