"""Classify a chunk, and return a named tuple of the selected columns for each message."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any, cast

from fastnb.inputs.chunks import Chunk
from fastnb.kernels.abi import constants as codes
from fastnb.kernels.abi.constants import FIELDS
from fastnb.model import row_format
from fastnb.model.row_format import RowLayout, needs_whole_messages
from fastnb.model.scoring import RowScorer
from fastnb.model.views import ScoringModel

# The columns that the kernels write. Python computes the others, without rounding or escaping.
_KERNEL_COLUMN_CODES = (
    codes.MESSAGE_ID_COLUMN,
    codes.FROM_COLUMN,
    codes.SENDER_COLUMN,
    codes.SUBJECT_COLUMN,
    codes.DATE_COLUMN,
    codes.GMAIL_LABELS_COLUMN,
)


def _unpickle_row(fields: tuple[str, ...], cells: tuple[Any, ...]) -> Any:
    return _get_row_type(fields)(*cells)


@functools.cache
def _get_row_type(fields: tuple[str, ...]) -> Any:
    row_type = cast(Any, collections.namedtuple)("Row", fields)
    if "from_" in fields:
        setattr(row_type, "from", row_type.from_)  # as `fastnb.Row` has
    # The class is not importable, but process pools and Dask must be able to pickle its rows.
    row_type.__reduce__ = lambda row: (_unpickle_row, (fields, tuple(row)))
    return row_type


class NamedRowBuilder:
    """Builds the rows of `fastnb score` as named tuples."""

    def __init__(
        self, names: str | Iterable[str], scorer: RowScorer, *, row_type: Any = None
    ) -> None:
        """`row_type` is a named tuple class for the columns `names`. By default one is created."""
        self._columns = columns = scorer.columns.parse_names(names)
        self._scorer = scorer
        self._layout = RowLayout(
            [column for column in columns if column.code in _KERNEL_COLUMN_CODES], FIELDS
        )
        fields = tuple("from_" if column.name == "from" else column.name for column in columns)
        self._create_row = functools.partial(tuple.__new__, row_type or _get_row_type(fields))
        self.needs_whole_messages = needs_whole_messages(columns)

    def build_rows(self, model: ScoringModel, chunk: Chunk) -> Iterator[Any]:
        """Classify `chunk` immediately, and return a lazy iterator over its rows."""
        cells_by_code, row_bytes = self._scorer.compute_cells(model, chunk, self._layout)
        texts, column_count = row_bytes.decode().split("\0")[:-1], len(self._layout.columns)
        cells_by_code |= {
            column.code: texts[index::column_count]
            for index, column in enumerate(self._layout.columns)
        }
        cells = [
            cells_by_code[code] if code in cells_by_code else _get_location_column(chunk, code)
            for _, code, _ in self._columns
        ]
        return map(self._create_row, zip(*cells, strict=True))


def _get_location_column(chunk: Chunk, code: int) -> Iterable[Any]:
    """Return the cells of a column that locates each message."""
    if code == codes.INDEX_COLUMN:
        return range(chunk.first_index, chunk.first_index + chunk.message_count)
    if code == codes.OFFSET_COLUMN:
        return row_format.get_entry_offsets(chunk)
    if code == codes.LENGTH_COLUMN:
        return row_format.get_entry_lengths(chunk)
    return list(chunk.sources) * (chunk.message_count // len(chunk.sources))
