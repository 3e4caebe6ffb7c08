"""Vector instructions on blocks of 64 bytes. LLVM lowers them for AVX-512, AVX2 or NEON.

A `match_` function returns one bit for each byte of the block at `offset`. The block may extend
past the span's end, so callers must mask off those bits.
"""

# mypy: disable-error-code="empty-body"

from typing import Any

from llvmlite import ir

from fastnb.runtime.buffers import Bytes, Int32s, Shorts
from fastnb.runtime.lang.jit import instruction
from fastnb.runtime.lang.spans import BYTE, INT, INT32, SHORT, emit_load, emit_pointer, emit_store
from fastnb.runtime.lang.vectors import emit_broadcast, emit_compress, emit_feature_test

BLOCK = 64  # so that one bit for each byte fills a word
_BYTE_VECTOR = ir.VectorType(BYTE, BLOCK)
_MASK_VECTOR = ir.VectorType(ir.IntType(1), BLOCK)
_SHORT_VECTOR = ir.VectorType(SHORT, BLOCK // 2)


def _emit_load(builder: Any, span: Any, offset: Any) -> Any:
    return emit_load(builder, emit_pointer(builder, span, offset, _BYTE_VECTOR, BLOCK))


def _emit_store(builder: Any, span: Any, offset: Any, block: Any) -> None:
    emit_store(builder, block, emit_pointer(builder, span, offset, _BYTE_VECTOR, BLOCK))


def _emit_range_test(builder: Any, block: Any, low: Any, high: Any) -> Any:
    # Bytes below `low` wrap round to large values, so one unsigned comparison tests both ends.
    distance = builder.sub(block, emit_broadcast(builder, low, _BYTE_VECTOR))
    return builder.icmp_unsigned(
        "<=", distance, emit_broadcast(builder, builder.sub(high, low), _BYTE_VECTOR)
    )


def _emit_lower_case(builder: Any, block: Any) -> Any:
    upper_mask = _emit_range_test(builder, block, INT(ord("A")), INT(ord("Z")))
    return builder.select(
        upper_mask, builder.or_(block, emit_broadcast(builder, INT(0x20), _BYTE_VECTOR)), block
    )


def _emit_match_byte(builder: Any, span: Any, offset: Any, byte: Any) -> Any:
    match_mask = builder.icmp_unsigned(
        "==", _emit_load(builder, span, offset), emit_broadcast(builder, byte, _BYTE_VECTOR)
    )
    return builder.bitcast(match_mask, INT)


@instruction(_emit_match_byte)
def match_byte(span: Bytes, offset: int, byte: int) -> int:
    """Return a mask of the bytes that equal the low eight bits of `byte`."""


def _emit_match_range(builder: Any, span: Any, offset: Any, low: Any, high: Any) -> Any:
    return builder.bitcast(
        _emit_range_test(builder, _emit_load(builder, span, offset), low, high), INT
    )


@instruction(_emit_match_range)
def match_range(span: Bytes, offset: int, low: int, high: int) -> int:
    """Return a mask of the bytes from `low` to `high`, inclusive."""


def _emit_copy_block(
    builder: Any, target: Any, target_offset: Any, source: Any, source_offset: Any
) -> None:
    _emit_store(builder, target, target_offset, _emit_load(builder, source, source_offset))


@instruction(_emit_copy_block)
def copy_block(target: Bytes, target_offset: int, source: Bytes, source_offset: int) -> None:
    """Copy exactly 64 bytes. Either block may extend into its span's padding."""


def _emit_lower_block(
    builder: Any, target: Any, target_offset: Any, source: Any, source_offset: Any
) -> None:
    block = _emit_lower_case(builder, _emit_load(builder, source, source_offset))
    _emit_store(builder, target, target_offset, block)


@instruction(_emit_lower_block)
def lower_block(target: Bytes, target_offset: int, source: Bytes, source_offset: int) -> None:
    """Copy a block, converting its ASCII letters to lower case."""


def _emit_match_shorts(builder: Any, span: Any, index: Any, value: Any) -> Any:
    shorts = emit_load(
        builder, emit_pointer(builder, span, builder.shl(index, INT(1)), _SHORT_VECTOR, BLOCK)
    )
    match_mask = builder.icmp_unsigned("==", shorts, emit_broadcast(builder, value, _SHORT_VECTOR))
    return builder.zext(builder.bitcast(match_mask, INT32), INT)


@instruction(_emit_match_shorts)
def match_shorts(span: Shorts, index: int, value: int) -> int:
    """Return a mask of the 32 elements from `index` that equal the low 16 bits of `value`."""


def _emit_compress_block(
    builder: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, mask: Any
) -> None:
    mask_vector = builder.bitcast(mask, _MASK_VECTOR)
    block = emit_compress(builder, _emit_load(builder, source, source_offset), mask_vector)
    _emit_store(builder, target, target_offset, block)


@instruction(_emit_compress_block)
def compress_block(
    target: Bytes, target_offset: int, source: Bytes, source_offset: int, mask: int
) -> None:
    """Store the bytes that `mask` selects contiguously. The rest of the block is undefined.

    This is fast only if `has_byte_compress()`.
    """


def _emit_store_positions(builder: Any, out: Any, index: Any, mask: Any, base: Any) -> None:
    mask_vector = builder.bitcast(mask, _MASK_VECTOR)
    positions = emit_compress(builder, _BYTE_VECTOR(list(range(BLOCK))), mask_vector)
    vector_type = ir.VectorType(INT32, 32)
    low_positions = builder.zext(
        builder.shuffle_vector(positions, positions, vector_type(list(range(32)))), vector_type
    )
    pointer = emit_pointer(builder, out, builder.shl(index, INT(2)), vector_type, 128)
    emit_store(
        builder, builder.add(low_positions, emit_broadcast(builder, base, vector_type)), pointer
    )


@instruction(_emit_store_positions)
def store_32_positions(out: Int32s, index: int, mask: int, base: int) -> None:
    """Store `base` plus the bit index of each of the lowest 32 set bits of `mask`.

    This is fast only if `has_byte_compress()`.
    """


@instruction(lambda builder: emit_feature_test(builder, "avx512vbmi2"))
def has_byte_compress() -> bool:
    """Return whether the build has an instruction that compresses a vector of bytes."""
