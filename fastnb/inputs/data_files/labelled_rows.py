"""Read a data file as a labelled sequence, as `LabelledMailboxes` does for mailboxes."""

import array
import collections
from collections.abc import Iterator, Sequence

from fastnb.inputs.chunks import Chunk
from fastnb.inputs.data_files.data_file import DataFile, RecordBlock
from fastnb.inputs.data_files.labels import (
    encode_binary_labels,
    map_binary_labels,
    match_labels,
    reject_outlier_labels,
)
from fastnb.results import ClassLabel

_MAX_BYTE_CODES = 256  # more than the number of distinct labels that mean ham or spam


class LabelledRows:
    """The rows of a data file. `codes` and `ids` are complete after all rows have been read."""

    def __init__(self, data_file: DataFile, has_classes: bool | None = None) -> None:
        """`has_classes` is whether the model is multiclass. If it is None, the labels decide."""
        self._data_file, self._has_classes = data_file, has_classes
        self.ids: list[str] | None = None if data_file.roles.id is None else []
        self.codes = array.array("B")  # each row's index into the file's distinct labels
        self._codes_by_label: dict[str, int] = {}
        self._first_locations: dict[str, str] = {}

    def _register_labels(self, records: RecordBlock) -> None:
        if self._has_classes is False:
            encode_binary_labels(records)  # reject an invalid label now, not after a long read
        for index, label in enumerate(records.labels):
            if label not in self._codes_by_label:
                self._codes_by_label[label] = len(self._codes_by_label)
                self._first_locations[label] = records.format_location(index)
        if len(self._codes_by_label) > _MAX_BYTE_CODES and self.codes.itemsize == 1:
            self.codes = array.array("I", self.codes)

    def iter_records(self) -> Iterator[RecordBlock]:
        """Yield the rows in file order, appending to `codes` and `ids`."""
        for records in self._data_file.iter_records():
            if not self._codes_by_label.keys() >= set(records.labels):
                self._register_labels(records)
            codes = map(self._codes_by_label.__getitem__, records.labels)
            if self.codes.itemsize == 1:
                self.codes.frombytes(bytes(codes))  # much faster than `extend`
            else:
                self.codes.extend(codes)
            if self.ids is not None:
                self.ids += records.ids
            yield records

    def iter_chunks(self) -> Iterator[Chunk]:
        """Yield the blocks of `iter_records` as chunks."""
        return map(RecordBlock.to_chunk, self.iter_records())

    def get_binary_labels(self) -> bytes | None:
        """Return HAM or SPAM for each row, or None if the rows are for a multiclass model."""
        binary_codes = None if self._has_classes else map_binary_labels(self._codes_by_label)
        if binary_codes is None:
            return None
        table = bytes(map(binary_codes.__getitem__, self._codes_by_label)).ljust(_MAX_BYTE_CODES)
        return self.codes.tobytes().translate(table)

    def resolve_classes(self, model_classes: Sequence[ClassLabel] = ()) -> list[ClassLabel]:
        """Return the class of each distinct code, for a model that has `model_classes`."""
        labels, code_counts = list(self._codes_by_label), collections.Counter(self.codes)
        row_counts = {labels[code]: count for code, count in code_counts.most_common()}
        if self._has_classes is None:
            reject_outlier_labels(row_counts, self._first_locations)
        return list(map(match_labels(row_counts, model_classes).__getitem__, labels))
