"""Single instructions on 64-bit words. Kernels use signed integers throughout."""
# mypy: disable-error-code="empty-body"

import math
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils

from fastnb.runtime.buffers import Bytes, Ints, Shorts
from fastnb.runtime.lang.jit import instruction
from fastnb.runtime.lang.spans import INT, INT32, emit_load, emit_pointer, emit_store
from fastnb.runtime.lang.vectors import LANES, VECTOR, Word, emit_broadcast, emit_intrinsic

if TYPE_CHECKING:
    float32 = float
    int32 = int
else:
    from numba import float32 as float32
    from numba import int32 as int32

# The float32 nearest the square root of 1/2. Subtracting it before taking the exponent leaves a
# mantissa from 0.71 to 1.41, where the logarithm's series converges quickly.
_SQRT_HALF_BITS = 0x3F3504F3
_MANTISSA_BITS = 23  # of a float32
_INT128, _FALSE = ir.IntType(128), ir.IntType(1)(0)


def to_signed(value: int) -> int:
    """Return the unsigned 64-bit `value` as the signed integer with the same bits."""
    return value - (value >> 63 << 64)


def pack_bytes(text: bytes) -> int:
    """Return `text`, of at most eight bytes, as the word that `load_word` would read."""
    return int.from_bytes(text, "little", signed=len(text) == 8)


@instruction(lambda builder, word: builder.cttz(word, _FALSE))
def find_lowest_bit(word: int) -> int:
    """Return the index of the lowest set bit, or 64 if `word` is 0."""


@instruction(lambda builder, word: builder.ctlz(word, _FALSE))
def count_leading_zeros(word: int) -> int:
    """Return the number of zero bits above the highest set bit."""


@instruction(lambda builder, word: builder.ctpop(word))
def count_bits(word: int) -> int:
    """Return the number of set bits (the population count)."""


@instruction(lambda builder, word: builder.and_(word, builder.sub(word, INT(1))))
def clear_lowest_bit(word: int) -> int:
    """Clear the lowest set bit. With `find_lowest_bit`, this iterates over a mask."""


@instruction(lambda builder, word: emit_intrinsic(builder, "bswap", word))
def swap_bytes(word: Word) -> Word:
    """Reverse the eight bytes, between little-endian and big-endian."""


@instruction(lambda builder, word, count: builder.lshr(word, count))
def shift_right(word: Word, count: Word) -> Word:
    """Shift right logically. `>>` is an arithmetic shift, which copies the sign."""


@instruction(lambda builder, left, right: builder.add(left, right))
def wrapping_add(left: Word, right: Word) -> Word:
    """Return the sum modulo 2 ** 64. Numba's `+` lets LLVM assume that it never overflows."""


@instruction(lambda builder, left, right: builder.mul(left, right))
def wrapping_multiply(left: Word, right: Word) -> Word:
    """Return the product modulo 2 ** 64."""


def _emit_vector_multiply_wide(builder: Any, left: Any, right: Any) -> Any:
    """Emit a 128-bit product from four 32-bit ones, since vector units have nothing wider."""
    shift, mask = VECTOR([32] * LANES), VECTOR([0xFFFFFFFF] * LANES)
    # Hide the constant, or LLVM recognises the pattern and emits a scalar multiplication a lane.
    opaque_shift = emit_broadcast(
        builder, builder.asm(ir.FunctionType(INT, [INT]), "", "=r,0", [INT(32)], False), VECTOR
    )
    halves = [(builder.and_(value, mask), builder.lshr(value, shift)) for value in (left, right)]
    low_low, low_high, high_low, high_high = (
        builder.mul(a, b) for a in halves[0] for b in halves[1]
    )
    middle = builder.add(
        builder.add(builder.lshr(low_low, shift), builder.and_(low_high, mask)), high_low
    )
    high = builder.add(
        builder.add(builder.lshr(low_high, shift), builder.lshr(middle, opaque_shift)), high_high
    )
    low = builder.or_(builder.shl(middle, shift), builder.and_(low_low, mask))
    return cgutils.pack_array(builder, [low, high])


def _emit_multiply_wide(builder: Any, left: Any, right: Any) -> Any:
    if left.type == VECTOR:
        return _emit_vector_multiply_wide(builder, left, right)
    product = builder.mul(builder.zext(left, _INT128), builder.zext(right, _INT128))
    halves = [builder.trunc(half, INT) for half in (product, builder.lshr(product, _INT128(64)))]
    return cgutils.pack_array(builder, halves)


@instruction(_emit_multiply_wide)
def multiply_wide(left: Word, right: Word) -> tuple[Word, Word]:
    """Return the low and high halves of the unsigned 128-bit product."""


def _emit_mask(builder: Any, count: Any) -> Any:
    ones = count.type(-1)
    low_bits = builder.xor(builder.shl(ones, count), ones)
    return builder.select(builder.icmp_unsigned(">=", count, count.type(64)), ones, low_bits)


@instruction(_emit_mask)
def make_mask(count: Word) -> Word:
    """Return a mask of the lowest `count` bits, or of all bits if `count` is 64 or more."""


def _emit_select(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    result = builder.select(condition, if_true, if_false)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


@instruction(_emit_select)
def select_int(condition: bool, if_true: int, if_false: int) -> int:
    """Select a value by a conditional move, for an unpredictable `condition`."""


@instruction(
    lambda builder, span, offset: emit_load(builder, emit_pointer(builder, span, offset, INT, 8))
)
def load_word(span: Bytes, offset: int) -> int:
    """Read eight bytes, little-endian, at `offset`. They may lie in the span's padding."""


def _emit_store_word(builder: Any, span: Any, offset: Any, word: Any) -> None:
    emit_store(builder, word, emit_pointer(builder, span, offset, INT, 8))


@instruction(_emit_store_word)
def store_word(span: Bytes, offset: int, word: int) -> None:
    """Write eight bytes, little-endian, at `offset`. They may lie in the span's padding."""


def _emit_prefetch(builder: Any, span: Any, offset: Any) -> None:
    pointer = builder.gep(builder.extract_value(span, 0), [offset])  # a prefetch never faults
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [pointer, INT32(0), INT32(3), INT32(1)])  # read, high locality, data


@instruction(lambda builder, span, index: _emit_prefetch(builder, span, builder.shl(index, INT(3))))
def prefetch_word(span: Ints, index: int) -> None:
    """Prefetch `span[index]` into the L1 cache. `index` may be out of bounds."""


@instruction(lambda builder, span, index: _emit_prefetch(builder, span, builder.shl(index, INT(1))))
def prefetch_short(span: Shorts, index: int) -> None:
    """Prefetch a 16-bit element, like `prefetch_word`."""


@instruction(lambda builder, word: builder.bitcast(builder.trunc(word, INT32), ir.FloatType()))
def float_from_bits(word: int) -> float32:
    """Reinterpret the low 32 bits of `word` as a float32."""


@instruction(lambda builder, value: builder.zext(builder.bitcast(value, INT32), INT))
def float_to_bits(value: float32) -> int:
    """Return the bit pattern of `value`, zero-extended to 64 bits."""


@instruction(lambda builder, value: builder.sext(builder.fptosi(value, INT32), INT))
def truncate_float(value: float32) -> int:
    """Return `int(value)`, which must fit 32 bits so that every vector unit can convert it."""


def _emit_log(builder: Any, value: Any) -> Any:
    # value = 2 ** exponent * m, with m near 1, where ln m = 2 * (t + t**3/3 + t**5/5 + ...).
    float_type, bits = value.type, builder.bitcast(value, INT32)
    exponent = builder.ashr(builder.sub(bits, INT32(_SQRT_HALF_BITS)), INT32(_MANTISSA_BITS))
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, INT32(_MANTISSA_BITS))), float_type)
    t = builder.fdiv(builder.fsub(m, float_type(1)), builder.fadd(m, float_type(1)))
    series = float_type(2 / 5)
    for coefficient in (2 / 3, 2):
        series = builder.fadd(builder.fmul(series, builder.fmul(t, t)), float_type(coefficient))
    exponent_term = builder.fmul(builder.sitofp(exponent, float_type), float_type(math.log(2)))
    return builder.fadd(exponent_term, builder.fmul(t, series))


@instruction(_emit_log)
def approximate_log(value: float32) -> float32:
    """Return the natural logarithm to within 2e-6, using only vectorisable arithmetic."""


def _emit_sqrt(builder: Any, value: Any) -> Any:
    return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [value.type]), [value])


@instruction(_emit_sqrt)
def compute_sqrt(value: float32) -> float32:
    """Return the square root by a vectorisable instruction. `math.sqrt` would call libm."""


def _emit_call(builder: Any, address: Any) -> None:
    builder.call(builder.inttoptr(address, ir.FunctionType(ir.VoidType(), []).as_pointer()), [])


@instruction(_emit_call)
def invoke_callback(address: int) -> None:
    """Call the C function of type `void (void)` at `address`."""
