"""Convert Arrow arrays of texts or mail, and batches of text columns, to chunks.

Any library's data is read through Arrow's C data interface, so pyarrow is not needed. The
structures are those of Arrow's `c/abi.h`. They arrive in capsules, whose destructors release any
structure that is not yet released. Python describes each array's buffers once, and kernels do the
per-row work.
"""

import array
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from fastnb.inputs.chunks import CHUNK_BYTES, CHUNK_MESSAGES, Chunk
from fastnb.inputs.records import get_record_layout
from fastnb.kernels.abi import parser_state as layouts
from fastnb.kernels.abi.api import get_kernels
from fastnb.kernels.abi.constants import BOUNDS_WORDS, END, MAIL, RECORD, TEXT
from fastnb.kernels.abi.parser_state import CELL_WORDS, VIEW_BYTES, ArrowLevel
from fastnb.runtime.buffers import PADDING, Bytes, Int32s, Ints, Span, allocate_uninitialised

# The format strings of the C data interface.
_STRUCT_FORMAT = b"+s"
_VALUE_FORMATS = {
    b"n": (layouts.NULL_LAYOUT, TEXT),
    b"u": (layouts.OFFSET32_LAYOUT, TEXT),
    b"U": (layouts.OFFSET64_LAYOUT, TEXT),
    b"vu": (layouts.VIEW_LAYOUT, TEXT),
    b"z": (layouts.OFFSET32_LAYOUT, MAIL),
    b"Z": (layouts.OFFSET64_LAYOUT, MAIL),
    b"vz": (layouts.VIEW_LAYOUT, MAIL),
}
_INDEX_BYTES = {b"c": 1, b"s": 2, b"i": 4, b"l": 8}  # unsigned formats are upper case
_ADDRESS_SPACE = Bytes(0, 1 << 62, 1 << 62)


class _ArrowSchema(ctypes.Structure):
    """An array's type."""


class _ArrowArray(ctypes.Structure):
    """An array's buffers."""


class _ArrowArrayStream(ctypes.Structure):
    pass


_ArrowSchema._fields_ = (
    ("format", c_char_p),
    ("name", c_char_p),
    ("metadata", c_void_p),
    ("flags", c_int64),
    ("n_children", c_int64),
    ("children", POINTER(POINTER(_ArrowSchema))),
    ("dictionary", POINTER(_ArrowSchema)),
    ("release", ctypes.PYFUNCTYPE(None, POINTER(_ArrowSchema))),
    ("private_data", c_void_p),
)
_ArrowArray._fields_ = (
    ("length", c_int64),
    ("null_count", c_int64),
    ("offset", c_int64),
    ("n_buffers", c_int64),
    ("n_children", c_int64),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(_ArrowArray))),
    ("dictionary", POINTER(_ArrowArray)),
    ("release", ctypes.PYFUNCTYPE(None, POINTER(_ArrowArray))),
    ("private_data", c_void_p),
)
# CFUNCTYPE releases the GIL, since a stream may wait for threads that need it.
_ArrowArrayStream._fields_ = (
    ("get_schema", ctypes.CFUNCTYPE(c_int, POINTER(_ArrowArrayStream), POINTER(_ArrowSchema))),
    ("get_next", ctypes.CFUNCTYPE(c_int, POINTER(_ArrowArrayStream), POINTER(_ArrowArray))),
    ("get_last_error", ctypes.CFUNCTYPE(c_char_p, POINTER(_ArrowArrayStream))),
    ("release", c_void_p),
    ("private_data", c_void_p),
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _BatchLayout(NamedTuple):
    kind: int
    columns: list[list[ArrowLevel]]  # for each column, the levels from a row to its value
    empty_record: bytes = b""


def is_arrow(data: object) -> bool:
    """Return whether `data` can export an Arrow array or stream."""
    return hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")


def _unwrap_capsule[S: ctypes.Structure](capsule: object, struct_type: type[S], name: bytes) -> S:
    return struct_type.from_address(_get_capsule_pointer(capsule, name))


def _check_stream_status(stream: _ArrowArrayStream, status: int) -> None:
    if status:
        cause = (stream.get_last_error(stream) or b"unknown error").decode(errors="replace")
        raise OSError(status, f"cannot read the Arrow stream: {cause}")


def iter_arrow_arrays(data: Any) -> Iterator[tuple[_ArrowSchema, _ArrowArray]]:
    """Yield the schema and array of each batch. Both are valid only until the next iteration."""
    if hasattr(type(data), "__arrow_c_array__"):
        capsules = data.__arrow_c_array__()
        yield (
            _unwrap_capsule(capsules[0], _ArrowSchema, b"arrow_schema"),
            _unwrap_capsule(capsules[1], _ArrowArray, b"arrow_array"),
        )
        return
    capsule = data.__arrow_c_stream__()
    stream = _unwrap_capsule(capsule, _ArrowArrayStream, b"arrow_array_stream")
    schema, batch = _ArrowSchema(), _ArrowArray()
    try:
        _check_stream_status(stream, stream.get_schema(stream, schema))
        while True:
            _check_stream_status(stream, stream.get_next(stream, batch))
            if not batch.release:
                return
            yield schema, batch
            batch.release(batch)
    finally:
        for struct in (batch, schema):
            if struct.release:
                struct.release(struct)


def _get_children(parent: _ArrowSchema | _ArrowArray) -> list[Any]:
    return [parent.children[i].contents for i in range(parent.n_children)]


def get_message_kind(schema: _ArrowSchema) -> int | None:
    """Return MAIL, TEXT or RECORD for the rows of `schema`, or None if no kernel reads the type."""
    if schema.dictionary:
        kind = get_message_kind(schema.dictionary.contents)
        return None if kind == RECORD else kind
    if schema.format == _STRUCT_FORMAT:
        is_all_text = all(get_message_kind(child) == TEXT for child in _get_children(schema))
        return RECORD if is_all_text else None
    return _VALUE_FORMATS[schema.format][1] if schema.format in _VALUE_FORMATS else None


def _make_span[S: Span](span_type: type[S], address: int | None, length: int) -> S:
    return span_type(address, length, length * span_type.itemsize) if address else span_type()


def _build_level(layout: int, data: _ArrowArray) -> ArrowLevel:
    level = ArrowLevel(layout=layout, offset=data.offset, length=data.length)
    if layout != layouts.NULL_LAYOUT and data.null_count:  # -1 if the nulls were not counted
        level.validity = _make_span(Bytes, data.buffers[0], (data.offset + data.length + 7) // 8)
    return level


def _build_levels(schema: _ArrowSchema, data: _ArrowArray) -> list[ArrowLevel]:
    end_row = data.offset + data.length
    if schema.dictionary:
        level = _build_level(layouts.DICTIONARY_LAYOUT, data)
        level.index_bytes = _INDEX_BYTES[schema.format.lower()]
        level.indices = _make_span(Bytes, data.buffers[1], end_row * level.index_bytes)
        return [level, *_build_levels(schema.dictionary.contents, data.dictionary.contents)]
    level = _build_level(_VALUE_FORMATS[schema.format][0], data)
    if level.layout == layouts.NULL_LAYOUT or not data.length:
        return [level]
    buffers = [address or 0 for address in data.buffers[1 : data.n_buffers]]
    if level.layout == layouts.VIEW_LAYOUT:
        # `buffers` holds the views, any number of data buffers, and then the data buffers' sizes.
        level.int32_data = _make_span(Int32s, buffers[0], end_row * VIEW_BYTES // Int32s.itemsize)
        *addresses, sizes_address = buffers
        data_sizes = (c_int64 * (len(addresses) - 1)).from_address(sizes_address)
        sizes = [end_row * VIEW_BYTES, *data_sizes]
    elif level.layout == layouts.OFFSET32_LAYOUT:
        level.int32_data = _make_span(Int32s, buffers[0], end_row + 1)
        addresses = buffers[1:]
        sizes = [(ctypes.c_int32 * (end_row + 1)).from_address(buffers[0])[-1]]
    else:
        level.int64_data = _make_span(Ints, buffers[0], end_row + 1)
        addresses = buffers[1:]
        sizes = [(c_int64 * (end_row + 1)).from_address(buffers[0])[-1]]
    level.attach(
        buffer_addresses=Ints.wrap_buffer(array.array("q", addresses)),
        buffer_sizes=Ints.wrap_buffer(array.array("q", sizes)),
    )
    return [level]


def _build_batch_layout(schema: _ArrowSchema, data: _ArrowArray, kind: int) -> _BatchLayout:
    if kind != RECORD:
        return _BatchLayout(kind, [_build_levels(schema, data)])
    schemas, arrays = _get_children(schema), _get_children(data)
    struct_level = _build_level(layouts.STRUCT_LAYOUT, data)
    layout = get_record_layout(tuple((child.name or b"").decode() for child in schemas))
    columns = [[struct_level, *_build_levels(schemas[i], arrays[i])] for i in layout.field_order]
    return _BatchLayout(kind, columns, layout.empty_record)


def _allocate_ints(length: int) -> Ints:
    return Ints.wrap_buffer(allocate_uninitialised(length * Ints.itemsize))


def _copy_rows_to_chunks(layout: _BatchLayout, cells: Ints, row_count: int) -> Iterator[Chunk]:
    names, stride = Bytes.copy_buffer(layout.empty_record), row_count * CELL_WORDS
    while row_count:
        bounds = _allocate_ints(row_count * BOUNDS_WORDS)
        chunk_row_count = get_kernels().compute_row_bounds(
            cells, stride, names, layout.kind, CHUNK_BYTES, bounds
        )
        bounds = Ints.wrap_buffer(bounds.view, chunk_row_count * BOUNDS_WORDS)
        byte_count = bounds.view[END - BOUNDS_WORDS]
        text = Bytes.wrap_buffer(allocate_uninitialised(byte_count + PADDING), byte_count)
        get_kernels().copy_rows(_ADDRESS_SPACE, cells, stride, names, bounds, text)
        yield Chunk(text, bounds, chunk_row_count)
        cells = Ints.wrap_buffer(cells.view[chunk_row_count * CELL_WORDS :])
        row_count -= chunk_row_count


def iter_arrow_chunks(
    schema: _ArrowSchema, data: _ArrowArray, kind: int, first_row: int
) -> Iterator[Chunk]:
    """Yield chunks that own a copy of their text. Errors number the rows from `first_row`."""
    layout = _build_batch_layout(schema, data, kind)
    for start in range(0, data.length, CHUNK_MESSAGES):
        row_count = min(CHUNK_MESSAGES, data.length - start)
        stride = row_count * CELL_WORDS
        cells = _allocate_ints(stride * len(layout.columns))
        for index, levels in enumerate(layout.columns):
            column = Ints.wrap_buffer(cells.view[index * stride :], stride)
            get_kernels().init_cells(column, start)
            for level in levels:
                if (valid_count := get_kernels().resolve_cells(level, column)) < row_count:
                    row_index = first_row + start + valid_count
                    raise ValueError(f"row {row_index}: the Arrow data is corrupt")
        yield from _copy_rows_to_chunks(layout, cells, row_count)
