"""Eight doubles in one vector, with + - * and /. A float operand is broadcast to every lane.

LLVM may not reorder a sum of floats, so it cannot vectorise one automatically. These instructions
make the order explicit, so the result is the same on every processor.
"""

# mypy: disable-error-code="empty-body"

import operator
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from fastnb.runtime.buffers import Floats
from fastnb.runtime.lang.jit import instruction
from fastnb.runtime.lang.spans import INT, INT32, emit_load, emit_pointer
from fastnb.runtime.lang.vectors import LANES, emit_broadcast

_DOUBLE = ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class _FloatLanesType(types.Type):  # type: ignore[misc]
    pass


register_model(_FloatLanesType)(
    lambda manager, type_: models.PrimitiveModel(manager, type_, _VECTOR)
)

if TYPE_CHECKING:
    type FloatLanes = float
else:
    FloatLanes = _FloatLanesType("FloatLanes")


def _define_operator(function: Any, instruction_name: str) -> None:
    def resolve_types(_: Any, arguments: Any, __: Any) -> Any:
        operand_types = [
            type_ if isinstance(type_, _FloatLanesType) else types.float64 for type_ in arguments
        ]
        result_type: Any = FloatLanes
        return result_type(*operand_types) if FloatLanes in operand_types else None

    def lower_operator(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction_name)(
            *(emit_broadcast(builder, value, _VECTOR) for value in arguments)
        )

    template = type(instruction_name, (templates.AbstractTemplate,), {"generic": resolve_types})
    templates.infer_global(function)(template)
    for operand_types in (
        (_FloatLanesType, _FloatLanesType),
        (_FloatLanesType, types.Float),
        (types.Float, _FloatLanesType),
    ):
        lower_builtin(function, *operand_types)(lower_operator)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


@instruction(lambda builder, value: emit_broadcast(builder, value, _VECTOR))
def fill_floats(value: float) -> FloatLanes:
    """Return a vector with `value` in every lane."""


def _emit_load(builder: Any, span: Any, index: Any) -> Any:
    itemsize = Floats.itemsize
    pointer = emit_pointer(
        builder, span, builder.mul(index, INT(itemsize)), _VECTOR, LANES * itemsize
    )
    return emit_load(builder, pointer)


@instruction(_emit_load)
def load_floats(span: Floats, index: int) -> FloatLanes:
    """Read eight elements from `index`. They may lie in the span's padding."""


def _emit_powers(builder: Any, base: Any) -> Any:
    result = _VECTOR([1.0] * LANES)
    for bit in (1, 2, 4):  # exponentiation by squaring, with the lane index as the exponent
        has_bit = ir.VectorType(ir.IntType(1), LANES)([bool(lane & bit) for lane in range(LANES)])
        result = builder.select(
            has_bit, builder.fmul(result, emit_broadcast(builder, base, _VECTOR)), result
        )
        base = builder.fmul(base, base)
    return result


@instruction(_emit_powers)
def compute_powers(base: float) -> FloatLanes:
    """Return `base` to the powers 0 to 7."""


def _emit_clamp_min(builder: Any, values: Any, min_value: Any) -> Any:
    min_value = emit_broadcast(builder, min_value, _VECTOR)
    return builder.select(builder.fcmp_ordered(">", values, min_value), values, min_value)


@instruction(_emit_clamp_min)
def clamp_min(values: FloatLanes, min_value: float) -> FloatLanes:
    """Return `max(value, min_value)` in every lane."""


def _emit_sum(builder: Any, values: Any) -> Any:
    for step in (4, 2, 1):
        permutation = ir.VectorType(INT32, LANES)([lane ^ step for lane in range(LANES)])
        values = builder.fadd(values, builder.shuffle_vector(values, values, permutation))
    return builder.extract_element(values, INT32(0))


@instruction(_emit_sum)
def sum_lanes(values: FloatLanes) -> float:
    """Return the sum of the lanes, added pairwise in a fixed order."""
