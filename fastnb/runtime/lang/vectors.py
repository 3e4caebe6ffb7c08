"""The `Lanes` type, and the LLVM IR emitters that the vector instructions share."""

from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 8  # 64-bit words in a 512-bit vector
VECTOR = ir.VectorType(ir.IntType(64), LANES)
_INT32 = ir.IntType(32)
# The only features that change the code itself. The compiler defines a constant for each.
FEATURE_SYMBOLS = {name: f"fastnb_has_{name}" for name in ("avx2", "avx512f", "avx512vbmi2")}


class LanesType(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of eight words. `int_vectors` defines its operators."""


register_model(LanesType)(lambda manager, type_: models.PrimitiveModel(manager, type_, VECTOR))

if TYPE_CHECKING:
    type Lanes = int
    type Word = int
else:
    Lanes = LanesType("Lanes")
    Word = LanesType("Word")  # an int or Lanes: a function of these is compiled for both


def emit_feature_test(builder: Any, name: str) -> Any:
    """Emit whether the build may use the feature `name`. LLVM removes the dead branch."""
    symbol, module = FEATURE_SYMBOLS[name], builder.module
    flag = module.globals.get(symbol) or ir.GlobalVariable(module, ir.IntType(8), symbol)
    return builder.trunc(builder.load(flag), ir.IntType(1))


def emit_broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    """Emit a `vector_type` with `value` in every element. A vector `value` is returned as is."""
    if value.type == vector_type:
        return value
    if value.type != vector_type.element:
        value = builder.trunc(value, vector_type.element)
    vector = builder.insert_element(vector_type(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, vector_type.count)(None))


def emit_intrinsic(builder: Any, name: str, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`, which returns the type of its first argument."""
    result_type = arguments[0].type
    is_vector = isinstance(result_type, ir.VectorType)
    suffix = f"v{result_type.count}{result_type.element}" if is_vector else result_type
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.{suffix}"
    )
    return builder.call(function, arguments)


def emit_compress(builder: Any, vector: Any, mask: Any) -> Any:
    """Emit `vector` with the elements that `mask` selects moved to the front."""
    return emit_intrinsic(
        builder, "experimental.vector.compress", vector, mask, vector.type(ir.Undefined)
    )
