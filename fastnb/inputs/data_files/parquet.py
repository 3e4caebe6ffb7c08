"""Read Parquet as blocks, with pyarrow, which is an optional dependency."""

# mypy: disable-error-code="import-untyped, import-not-found"

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from fastnb.errors import MissingExtraError
from fastnb.inputs.chunks import CHUNK_MESSAGES
from fastnb.inputs.data_files.blocks import Block, Cells, DataError, normalise_column_names

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise MissingExtraError(
        "Parquet needs pyarrow: install fastnb's extra, with "
        "pip install '.[parquet]' in its source directory"
    ) from error

_READ_BYTES = 1 << 20  # without a buffer, pyarrow reads a whole row group at once
_BLOCK_BYTES = 1 << 20


def _to_cells(column: Any) -> Cells:
    # Avoid `fill_null`, which imports pandas, and a needless `cast`, which imports pyarrow.compute.
    # Those imports take longer than reading most files.
    if column.type not in (pa.string(), pa.large_string()):
        # Lists, structs and binary data are not converted.
        with contextlib.suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
            column = column.cast(pa.large_string())
    cells = column.to_pylist()
    return ["" if cell is None else cell for cell in cells] if column.null_count else list(cells)


def _build_block(batch: Any, names: list[str], file_name: str, first_row: int) -> Block:
    return Block(
        names,
        len(batch),
        lambda column_index: _to_cells(batch[column_index]),
        lambda row_index: f"{file_name}, row {first_row + row_index}",
    )


def _compute_batch_size(metadata: Any) -> int:
    """Return the number of rows in about _BLOCK_BYTES, up to CHUNK_MESSAGES."""
    byte_count = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    return int(min(_BLOCK_BYTES * metadata.num_rows // (byte_count + 1) + 1, CHUNK_MESSAGES))


def iter_parquet_blocks(stream: IO[bytes], file_name: str) -> Iterator[Block]:
    """Yield the rows of `stream`. Error messages number them from 1."""
    with contextlib.ExitStack() as stack:
        if not stream.seekable():  # the format has its index at the end
            pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, stream)
        try:
            file = pq.ParquetFile(stream, buffer_size=_READ_BYTES, pre_buffer=False)
            names, first_row = normalise_column_names(file.schema_arrow.names, file_name), 1
            yield Block(names, 0, lambda _: (), str)  # a table with no rows still has columns
            for batch in file.iter_batches(_compute_batch_size(file.metadata), use_threads=False):
                yield _build_block(batch, names, file_name, first_row)
                first_row += len(batch)
        except pa.ArrowException as error:
            raise DataError(f"cannot read {file_name}: {error}") from error
