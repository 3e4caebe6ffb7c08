"""Convert a NumPy, pandas, polars or Arrow column or table to chunks or to Python values.

This module imports none of those libraries: a caller that has one of their objects already has.
"""

import itertools
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from fastnb.inputs.arrow import get_message_kind, is_arrow, iter_arrow_arrays, iter_arrow_chunks
from fastnb.inputs.chunks import Chunk, pack_messages
from fastnb.inputs.records import get_record_layout
from fastnb.inputs.scalars import is_instance, to_microseconds, to_python_value

_ROWS_PER_BATCH = 1 << 14  # rows converted to Python objects at a time
_BUILTIN_TYPES = {str, bytes, int, bool, type(None)}
_NUMBER_KINDS = "biufc"  # values of NumPy's `dtype.kind`
_FEATURES_HINT = "pass the texts, not features extracted from them"


def as_list(values: Iterable[Any]) -> list[Any]:
    """Convert a column of labels, weights or ids to Python values, with None for a null or NaN.

    >>> import numpy as np
    >>> as_list(np.array([[1.5], [np.nan]]))
    [1.5, None]
    """
    if (table := _get_table_columns(values)) is not None:
        if len(table) != 1:
            raise ValueError(f"expected one column, not a table of {len(table)} columns")
        values = table[0][1]
    items = _list_values(_squeeze_column(values))
    return items if set(map(type, items)) <= _BUILTIN_TYPES else list(map(to_python_value, items))


def iter_column_chunks(data: Any) -> Iterator[Chunk]:
    """Yield chunks of a column's values as messages, or of a table's rows as records."""
    row_index = 0
    # A stream can be read only once, so the conversion method is selected for each batch.
    for batch in data if is_instance(data, "pyarrow", "RecordBatchReader") else [data]:
        for chunk in _iter_batch_chunks(_squeeze_column(batch), row_index):
            row_index += chunk.message_count
            yield chunk


def _iter_batch_chunks(data: Any, first_row: int) -> Iterator[Chunk]:
    if is_instance(data, "numpy", "ndarray") and data.dtype.kind in _NUMBER_KINDS:
        if (data == data).any():  # a column of only nulls is loaded as NaN floats
            raise TypeError(
                f"an array of numbers ({data.dtype}) contains no messages: {_FEATURES_HINT}"
            )
    elif (arrow := _as_arrow(data)) is not None and (yield from _read_arrow(arrow, first_row)):
        return
    if (table := _get_table_columns(data)) is not None:
        # Reject duplicate names now, since a dict would drop them.
        get_record_layout(tuple(name for name, _ in table))
    elif not _is_column(data):
        if is_arrow(data) or getattr(data, "ndim", 1) != 1:
            raise TypeError(
                f"cannot read this {type(data).__name__}: convert it to pandas, polars or pyarrow"
            )
        yield from pack_messages(data, first_row)
        return
    for start in range(0, len(data), _ROWS_PER_BATCH):
        if table is None:
            rows = _slice_column(data, start)
        else:
            rows = _slice_records(table, start, min(_ROWS_PER_BATCH, len(data) - start))
        yield from pack_messages(rows, first_row + start)


def _read_arrow(data: Any, first_row: int) -> Generator[Chunk, None, bool]:
    """Yield the chunks of `data`. If no kernel reads its type, yield nothing and return False."""
    for schema, array in iter_arrow_arrays(data):
        if (kind := get_message_kind(schema)) is None:
            return False
        yield from iter_arrow_chunks(schema, array, kind, first_row)
        first_row += array.length
    return True


def _as_arrow(data: Any) -> Any:
    """Return `data` as Arrow data if it is stored in that format, or else None."""
    # The Arrow export of pandas would convert other columns, and add the index as a column.
    if is_instance(data, "pandas", "DataFrame"):
        columns = [_as_arrow(column) for _, column in data.items()]
        is_all_arrow = columns and all(column is not None for column in columns)
        if not is_all_arrow or not all(isinstance(name, str) for name in data.columns):
            return None
        return sys.modules["pyarrow"].table(columns, names=list(data.columns))
    if is_instance(data, "pandas", "Series", "Index"):
        data = data.array
    if is_instance(data, "pandas.arrays", "ArrowExtensionArray"):
        return data.__arrow_array__()
    if is_instance(data, "polars", "Series", "DataFrame"):
        # `polars.Object` has no Arrow type, and is exported as pointers.
        dtypes = data.dtypes if hasattr(data, "dtypes") else [data.dtype]
        return None if sys.modules["polars"].Object in dtypes or not dtypes else data
    return data if is_arrow(data) else None


def _squeeze_column(data: Any) -> Any:
    """Convert a NumPy array of shape (n, 1) to 1-D. Reject other shapes, sparse and lazy data."""
    if hasattr(data, "nnz"):
        raise TypeError(f"a sparse matrix contains no messages: {_FEATURES_HINT}")
    if is_instance(data, "polars", "LazyFrame"):
        raise TypeError("cannot read a LazyFrame: call its collect() first")
    if not is_instance(data, "numpy", "ndarray") or data.ndim == 1:
        return data
    if data.shape[1:] != (1,):
        raise ValueError(
            f"an array of shape {data.shape} is not one column: select a column, or pass a table "
            "with named columns"
        )
    return (data.A if is_instance(data, "numpy", "matrix") else data)[:, 0]


def _get_table_columns(data: Any) -> Sequence[tuple[Any, Any]] | None:
    """Return the (name, column) pairs of `data`, or None if it is not a table."""
    if is_instance(data, "pandas", "DataFrame"):
        return list(data.items())
    if is_instance(data, "polars", "DataFrame"):
        return [(column.name, column) for column in data.get_columns()]
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return list(zip(data.column_names, data.columns, strict=True))
    if is_instance(data, "numpy", "ndarray") and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    return None


def _is_column(data: Any) -> bool:
    return (
        is_instance(data, "numpy", "ndarray")
        or is_instance(data, "pandas", "Series", "Index")
        or is_instance(data, "pandas.api.extensions", "ExtensionArray")
        or is_instance(data, "polars", "Series")
        or is_instance(data, "pyarrow", "Array", "ChunkedArray")
    )


def _list_values(column: Any) -> list[Any]:
    if is_instance(column, "numpy", "ndarray"):
        column = to_microseconds(column)
    for method_name in ("to_pylist", "to_list", "tolist"):
        if hasattr(type(column), method_name):
            return getattr(column, method_name)()  # type: ignore[no-any-return]
    return list(column)


def _slice_column(column: Any, start: int) -> list[Any]:
    indexer = column.iloc if is_instance(column, "pandas", "Series") else column
    return _list_values(indexer[start : start + _ROWS_PER_BATCH])


def _slice_records(
    table: Sequence[tuple[Any, Any]], start: int, row_count: int
) -> list[dict[Any, Any]]:
    names = [name for name, _ in table]
    slices = [_slice_column(column, start) for _, column in table]
    rows = zip(*slices, strict=True) if slices else itertools.repeat((), row_count)
    return [dict(zip(names, row, strict=True)) for row in rows]
