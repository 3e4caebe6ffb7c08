"""Eight 64-bit words in one vector, with the operators of an int.

An int operand is broadcast to every lane. A comparison returns an int with one bit for each lane.
"""

# mypy: disable-error-code="empty-body"

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin

from fastnb.runtime.buffers import Bytes, Int32s, Ints
from fastnb.runtime.lang.bits import count_bits
from fastnb.runtime.lang.jit import inline, instruction
from fastnb.runtime.lang.spans import (
    BYTE,
    INT,
    INT32,
    emit_load,
    emit_pointer,
    emit_store,
    make_constant,
)
from fastnb.runtime.lang.vectors import (
    LANES,
    VECTOR,
    Lanes,
    LanesType,
    emit_broadcast,
    emit_compress,
    emit_feature_test,
)

_MASK_VECTOR, _INT32_VECTOR = ir.VectorType(ir.IntType(1), LANES), ir.VectorType(INT32, LANES)
_HALF_LANES = LANES // 2
_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_ARITHMETIC |= {"lshift": "shl", "rshift": "ashr"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _define_operator(function: Any, name: str) -> None:
    """Register the typing and the lowering of one operator of `Lanes`."""

    def resolve_types(_: Any, arguments: Any, __: Any) -> Any:
        operand_types = [
            type_ if isinstance(type_, LanesType) else types.int64 for type_ in arguments
        ]
        result_type: Any = types.int64 if name in _COMPARISONS else Lanes
        return result_type(*operand_types) if Lanes in operand_types else None

    def lower_operator(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (emit_broadcast(builder, value, VECTOR) for value in arguments)
        if name in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[name])(left, right)
        mask = builder.icmp_signed(_COMPARISONS[name], left, right)
        return builder.zext(builder.bitcast(mask, BYTE), INT)

    templates.infer_global(function)(
        type(name, (templates.AbstractTemplate,), {"generic": resolve_types})
    )
    for pair in ((LanesType, LanesType), (LanesType, types.Integer), (types.Integer, LanesType)):
        lower_builtin(function, *pair)(lower_operator)


for _name in (*_ARITHMETIC, *_COMPARISONS):
    _define_operator(getattr(operator, f"__{_name}__"), _name)
for _name in _ARITHMETIC:
    _define_operator(getattr(operator, f"i{_name}"), _name)


@templates.infer_global(operator.invert)
class _InvertTemplate(templates.ConcreteTemplate):  # type: ignore[misc]
    cases = (templates.signature(Lanes, Lanes),)


lower_builtin(operator.invert, LanesType)(lambda _, builder, __, values: builder.not_(*values))


def _to_mask_vector(builder: Any, mask: Any) -> Any:
    return builder.bitcast(builder.trunc(mask, BYTE), _MASK_VECTOR)


def _emit_shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(list(order)))


def _emit_vector_pointer(builder: Any, span: Any, index: Any, vector_type: Any) -> Any:
    itemsize = vector_type.element.width // 8
    return emit_pointer(
        builder, span, builder.mul(index, INT(itemsize)), vector_type, LANES * itemsize
    )


@instruction(lambda builder, word: emit_broadcast(builder, word, VECTOR))
def fill_lanes(word: int) -> Lanes:
    """Return a vector with `word` in every lane."""


@instruction(
    lambda builder, mask, if_set, if_clear: builder.select(
        _to_mask_vector(builder, mask), if_set, if_clear
    )
)
def blend_lanes(mask: int, if_set: Lanes, if_clear: Lanes) -> Lanes:
    """Take each lane from `if_set` if its bit of `mask` is set, else from `if_clear`."""


@instruction(
    lambda builder, span, index: emit_load(
        builder, _emit_vector_pointer(builder, span, index, VECTOR)
    )
)
def load_lanes(span: Ints, index: int) -> Lanes:
    """Read eight elements from `index`. They may lie in the span's padding."""


def _emit_widen(builder: Any, span: Any, index: Any) -> Any:
    return builder.sext(
        emit_load(builder, _emit_vector_pointer(builder, span, index, _INT32_VECTOR)), VECTOR
    )


@instruction(_emit_widen)
def widen_lanes(span: Int32s, index: int) -> Lanes:
    """Read eight 32-bit elements from `index`, sign-extended to 64 bits."""


def _emit_store(builder: Any, span: Any, index: Any, lanes: Any) -> None:
    emit_store(builder, lanes, _emit_vector_pointer(builder, span, index, VECTOR))


@instruction(_emit_store)
def store_lanes(span: Ints, index: int, lanes: Lanes) -> None:
    """Write eight elements from `index`. They may lie in the span's padding."""


def _emit_narrow(builder: Any, span: Any, index: Any, lanes: Any) -> None:
    emit_store(
        builder,
        builder.trunc(lanes, _INT32_VECTOR),
        _emit_vector_pointer(builder, span, index, _INT32_VECTOR),
    )


@instruction(_emit_narrow)
def narrow_lanes(span: Int32s, index: int, lanes: Lanes) -> None:
    """Write the low 32 bits of each lane from `index`: the inverse of `widen_lanes`."""


def _emit_append(builder: Any, span: Any, index: Any, lanes: Any, mask: Any) -> Any:
    _emit_store(builder, span, index, emit_compress(builder, lanes, _to_mask_vector(builder, mask)))
    return builder.add(index, builder.ctpop(mask))


@instruction(_emit_append)
def _append_compressed(span: Ints, index: int, lanes: Lanes, mask: int) -> int: ...


def _emit_store_permuted(
    builder: Any, span: Any, index: Any, lanes: Any, is_upper: Any, order: Any
) -> None:
    halves = [
        _emit_shuffle(builder, lanes, lanes, range(start, start + _HALF_LANES))
        for start in (0, _HALF_LANES)
    ]
    words = builder.bitcast(builder.select(is_upper, *reversed(halves)), _INT32_VECTOR)
    function_type = ir.FunctionType(_INT32_VECTOR, [_INT32_VECTOR, _INT32_VECTOR])
    permute = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.permd")
    result = builder.call(permute, [words, builder.trunc(order, _INT32_VECTOR)])
    emit_store(
        builder, result, emit_pointer(builder, span, builder.shl(index, INT(3)), _INT32_VECTOR, 32)
    )


@instruction(_emit_store_permuted)
def _store_permuted(span: Ints, index: int, lanes: Lanes, is_upper: bool, order: Lanes) -> None: ...


def _build_permutation(mask: int) -> list[int]:
    """Return the order of four lanes' 32-bit words that puts the lanes in `mask` first."""
    return sorted(range(LANES), key=lambda word: not mask >> word // 2 & 1)


_PERMUTATIONS = make_constant(
    Int32s, (word for mask in range(1 << _HALF_LANES) for word in _build_permutation(mask))
)


@instruction(
    lambda builder: builder.xor(*(emit_feature_test(builder, name) for name in ("avx2", "avx512f")))
)
def _has_only_avx2() -> bool: ...


@inline
def append_lanes(span: Ints, index: int, lanes: Lanes, mask: int) -> int:
    """Store the lanes that `mask` selects contiguously from `index`, and return their end.

    The elements from that end to `index + LANES` become undefined.
    """
    if not _has_only_avx2():
        return _append_compressed(span, index, lanes, mask)
    # AVX2 cannot compress, and LLVM would move one lane at a time.
    lower_mask, upper_mask = mask & (1 << _HALF_LANES) - 1, mask >> _HALF_LANES
    _store_permuted(span, index, lanes, False, widen_lanes(_PERMUTATIONS, LANES * lower_mask))
    index += count_bits(lower_mask)
    _store_permuted(span, index, lanes, True, widen_lanes(_PERMUTATIONS, LANES * upper_mask))
    return index + count_bits(upper_mask)


def _emit_load_word_pairs(builder: Any, text: Any, starts: Any, index: Any) -> Any:
    # Plain loads: gather instructions are slow on many processors.
    vectors = []
    for lane in range(LANES):
        offset = builder.shl(builder.add(index, INT(lane)), INT(2))
        start = builder.zext(
            emit_load(builder, emit_pointer(builder, starts, offset, INT32, 4)), INT
        )
        vectors.append(
            emit_load(builder, emit_pointer(builder, text, start, ir.VectorType(INT, 2), 16))
        )
    while len(vectors) > 2:
        order = range(2 * vectors[0].type.count)
        vectors = [
            _emit_shuffle(builder, vectors[i], vectors[i + 1], order)
            for i in range(0, len(vectors), 2)
        ]
    halves = [
        _emit_shuffle(builder, vectors[0], vectors[1], range(half, 2 * LANES, 2)) for half in (0, 1)
    ]
    return cgutils.pack_array(builder, halves)


@instruction(_emit_load_word_pairs)
def load_word_pairs(text: Bytes, starts: Int32s, index: int) -> tuple[Lanes, Lanes]:
    """Read the first and the second word of `text` at each of `starts[index : index + 8]`."""


@instruction(
    lambda builder, previous, lanes: _emit_shuffle(
        builder, previous, lanes, range(LANES - 1, 2 * LANES - 1)
    )
)
def shift_lanes(previous: Lanes, lanes: Lanes) -> Lanes:
    """Return the last lane of `previous`, followed by the first seven of `lanes`."""


def _emit_interleave(builder: Any, first: Any, second: Any) -> Any:
    order = [lane + side for lane in range(LANES) for side in (0, LANES)]
    halves = [
        _emit_shuffle(builder, first, second, half) for half in (order[:LANES], order[LANES:])
    ]
    return cgutils.pack_array(builder, halves)


@instruction(_emit_interleave)
def interleave_lanes(first: Lanes, second: Lanes) -> tuple[Lanes, Lanes]:
    """Return first[0], second[0], first[1], second[1] and so on, as two vectors."""
