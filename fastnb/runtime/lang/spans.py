"""Numba's types and lowering for the spans and structures of `runtime.buffers`.

Unlike an array, a span has no reference count and no negative indices, so indexing is one
instruction. Under NUMBA_BOUNDSCHECK=1 every index, slice and vector access is checked.
"""
# Numba's base classes and decorators have no types.
# mypy: disable-error-code="misc, untyped-decorator"

import array
import ctypes
import operator
import typing
from collections.abc import Iterable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model, typeof_impl

from fastnb.runtime.buffers import Span, Struct
from fastnb.runtime.lang.vectors import Word

BYTE, SHORT, INT32, INT = map(ir.IntType, (8, 16, 32, 64))
# By the `array` module's type codes.
_ELEMENT_TYPES = {"B": BYTE, "h": SHORT, "i": INT32, "q": INT, "d": ir.DoubleType()}

# The constant tables, by symbol. Kernels only refer to them; the compiler defines each once.
constant_tables: dict[str, Span] = {}


class SpanType(types.Type):
    """Numba's type for one class of span: a pointer, a length and a capacity in bytes."""

    def __init__(self, cls: type[Span]) -> None:
        self.cls = cls
        self.element_type = types.float64 if cls.typecode == "d" else types.int64
        super().__init__(cls.__name__)


class _StructType(types.Type):
    """Numba's type for one class of structure, which kernels pass by pointer."""

    def __init__(self, cls: type[Struct]) -> None:
        self.cls = cls
        super().__init__(cls.__name__)


def to_numba_type(annotation: Any, word_type: Any = int) -> Any:
    """Return the Numba type for `annotation`, substituting `word_type` for `Word`."""
    annotation = word_type if annotation is Word else annotation
    if typing.get_origin(annotation) is tuple:
        return types.Tuple(
            [to_numba_type(member, word_type) for member in typing.get_args(annotation)]
        )
    if isinstance(annotation, types.Type):
        return annotation
    if issubclass(annotation, Span):
        return SpanType(annotation)
    if issubclass(annotation, Struct):
        return _StructType(annotation)
    scalars = {int: types.int64, float: types.float64, bool: types.boolean, type(None): types.none}
    return scalars[annotation]


def make_constant[S: Span](cls: type[S], values: Iterable[float]) -> S:
    """Return a read-only span of `values`, for kernels to use as a global."""
    span = cls.copy_buffer(array.array(cls.typecode, values))
    symbol = f"fastnb_table_{len(constant_tables)}"
    span.__dict__["symbol"] = symbol
    constant_tables[symbol] = span
    return span


def emit_pointer(builder: Any, span: Any, offset: Any, value_type: Any, byte_count: int) -> Any:
    """Emit a pointer to `byte_count` bytes at the byte `offset`. They may lie in the padding."""
    start, _, capacity_bytes = cgutils.unpack_tuple(builder, span, 3)
    _emit_bounds_check(builder, offset, builder.sub(capacity_bytes, INT(byte_count)))
    return builder.bitcast(builder.gep(start, [offset]), value_type.as_pointer())


def _tag_access(builder: Any, access: Any, alias_class: str) -> Any:
    """Mark `access` as disjoint from other alias classes, so LLVM keeps more in registers."""
    module = builder.module
    node = module.add_metadata([alias_class, module.add_metadata(["fastnb"]), INT(0)])
    access.set_metadata("tbaa", module.add_metadata([node, node, INT(0)]))
    return access


def emit_load(builder: Any, pointer: Any, align: int | None = 1) -> Any:
    """Emit a load from a span. No kernel may access a structure's fields through a span."""
    return _tag_access(builder, builder.load(pointer, align=align), "element")


def emit_store(builder: Any, value: Any, pointer: Any, align: int | None = 1) -> None:
    """Emit a store to a span."""
    _tag_access(builder, builder.store(value, pointer, align=align), "element")


def emit_struct_pointer(builder: Any, span: Any, index: Any, cls: type[Struct]) -> Any:
    """Emit a pointer to element `index` of `span`, viewed as an array of `cls`."""
    struct_bytes = ctypes.sizeof(cls)
    return emit_pointer(builder, span, builder.mul(index, INT(struct_bytes)), BYTE, struct_bytes)


def _emit_bounds_check(builder: Any, value: Any, max_value: Any) -> None:
    """If bounds checks are on, emit code that fails the kernel unless 0 <= value <= max_value."""
    if numba.config.BOUNDSCHECK:
        is_below = builder.icmp_signed("<", value, INT(0))
        is_above = builder.icmp_signed(">", value, max_value)
        with cgutils.if_unlikely(builder, builder.or_(is_below, is_above)):
            builder.ret(INT32(1))  # Numba's status for an exception, which callers propagate


def _emit_element_pointer(builder: Any, span_type: SpanType, span: Any, index: Any) -> Any:
    start, length, _ = cgutils.unpack_tuple(builder, span, 3)
    _emit_bounds_check(builder, index, builder.sub(length, INT(1)))
    return builder.gep(
        builder.bitcast(start, _ELEMENT_TYPES[span_type.cls.typecode].as_pointer()), [index]
    )


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span_type: SpanType) -> None:
        members = [
            ("start", types.voidptr),
            ("length", types.int64),
            ("capacity_bytes", types.int64),
        ]
        super().__init__(manager, span_type, members)


register_model(_StructType)(models.OpaqueModel)
typeof_impl.register(Span)(lambda span, _: SpanType(type(span)))


@imputils.lower_constant(SpanType)
def _lower_constant(context: Any, builder: Any, span_type: SpanType, span: Span) -> Any:
    symbol = span.__dict__["symbol"]
    table = builder.module.globals.get(symbol)
    if table is None:
        table = ir.GlobalVariable(builder.module, BYTE, symbol)
        table.global_constant = True
    return cgutils.make_anonymous_struct(
        builder, [table, INT(span.length), INT(span.capacity_bytes)]
    )


@templates.infer_global(len)
class _LenTemplate(templates.AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return types.int64(*arguments) if isinstance(arguments[0], SpanType) else None


@templates.infer_global(operator.getitem)
class _GetItemTemplate(templates.AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        span_type, index_type = arguments
        if not isinstance(span_type, SpanType):
            return None
        if isinstance(index_type, types.SliceType):
            return span_type(span_type, types.slice2_type)
        return span_type.element_type(span_type, types.int64)


@templates.infer_global(operator.setitem)
class _SetItemTemplate(templates.AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        span_type = arguments[0]
        return (
            types.none(span_type, types.int64, span_type.element_type)
            if isinstance(span_type, SpanType)
            else None
        )


@lower_builtin(len, SpanType)
def _lower_len(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _lower_getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = emit_load(builder, _emit_element_pointer(builder, signature.args[0], *arguments), None)
    emit_extend = {BYTE: builder.zext, SHORT: builder.sext, INT32: builder.sext}.get(value.type)
    return emit_extend(value, INT) if emit_extend else value


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    span, index, value = arguments
    element_type = _ELEMENT_TYPES[signature.args[0].cls.typecode]
    element = builder.trunc(value, element_type) if element_type in (BYTE, SHORT, INT32) else value
    emit_store(
        builder, element, _emit_element_pointer(builder, signature.args[0], span, index), None
    )


@lower_builtin(operator.getitem, SpanType, types.SliceType)
def _lower_slice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a slice. As in Python, `stop` is clamped to the length. `start` must not exceed it."""
    start, length, capacity_bytes = cgutils.unpack_tuple(builder, arguments[0], 3)
    bounds = context.make_helper(builder, signature.args[1], arguments[1])
    stop = builder.select(builder.icmp_signed("<", bounds.stop, length), bounds.stop, length)
    _emit_bounds_check(builder, bounds.start, stop)
    offset = builder.mul(bounds.start, INT(signature.args[0].cls.itemsize))
    members = [
        builder.gep(start, [offset]),
        builder.sub(stop, bounds.start),
        builder.sub(capacity_bytes, offset),
    ]
    return cgutils.make_anonymous_struct(builder, members)


@templates.infer_getattr
class _FieldTemplate(templates.AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct_type: _StructType, name: str) -> Any:
        return to_numba_type(struct_type.cls.__annotations__[name])


def _emit_field_pointer(
    context: Any, builder: Any, struct_type: _StructType, record: Any, name: str
) -> Any:
    field_type = to_numba_type(struct_type.cls.__annotations__[name])
    address = builder.gep(record, [INT(getattr(struct_type.cls, name).offset)])
    if isinstance(field_type, _StructType):
        return field_type, address
    return field_type, builder.bitcast(address, context.get_value_type(field_type).as_pointer())


@imputils.lower_getattr_generic(_StructType)
def _lower_getattr(
    context: Any, builder: Any, struct_type: _StructType, record: Any, name: str
) -> Any:
    field_type, pointer = _emit_field_pointer(context, builder, struct_type, record, name)
    if isinstance(field_type, _StructType):
        return pointer
    return _tag_access(builder, builder.load(pointer), f"{struct_type}.{name}")


@imputils.lower_setattr_generic(_StructType)
def _lower_setattr(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    field_type, pointer = _emit_field_pointer(
        context, builder, signature.args[0], arguments[0], name
    )
    value = context.cast(builder, arguments[1], signature.args[1], field_type)
    _tag_access(builder, builder.store(value, pointer), f"{signature.args[0]}.{name}")
