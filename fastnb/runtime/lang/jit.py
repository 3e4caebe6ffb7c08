"""Decorators that compile an annotated Python function to LLVM IR, collected in `llvm_modules`.

Numba's own linking and code generation are disabled. They would link every function with its
callees and emit machine code, which doubles the compile time. That code would never run, because
`runtime.compiler` links all the modules once.
"""

# Numba's base classes have no types.
# mypy: disable-error-code="misc"

import inspect
import typing
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import codegen
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from fastnb.runtime.lang.spans import to_numba_type
from fastnb.runtime.lang.vectors import VECTOR, Lanes, Word, emit_broadcast

llvm_modules: list[Any] = []
# Called after each kernel is compiled, for the progress bar.
compile_callbacks: list[Callable[[], None]] = []
# The kernels that Python may call, by name.
entry_points: dict[str, Any] = {}


class _CollectingLibrary(codegen.JITCodeLibrary):
    def add_llvm_module(self, module: Any) -> None:
        llvm_modules.append(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


_codegen = cpu_target.target_context.codegen()
_codegen._library_class = _CollectingLibrary
_codegen.set_env = lambda name, environment: None  # the original writes to machine code


def _derive_signatures(function: Callable[..., Any]) -> list[Any]:
    """Return the Numba signature of `function`, or two if a parameter is a `Word`."""
    hints = typing.get_type_hints(function)
    return_hint = hints.pop("return")
    return [
        to_numba_type(return_hint, word_type)(
            *(to_numba_type(hint, word_type) for hint in hints.values())
        )
        for word_type in ((int, Lanes) if any(hint is Word for hint in hints.values()) else (int,))
    ]


def _compile_kernel[F: Callable[..., Any]](function: F, *, forceinline: bool) -> F:
    dispatcher = numba.njit(
        _derive_signatures(function),
        forceinline=forceinline,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)
    for callback in compile_callbacks:
        callback()
    return cast(F, dispatcher)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function now, for other kernels to call. It may neither allocate nor raise."""
    return _compile_kernel(function, forceinline=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that LLVM always inlines. Numba's own inlining is far slower to compile."""
    return _compile_kernel(function, forceinline=True)


def export_kernels(*kernels: Any) -> None:
    """Register `kernels` as entry points that Python calls by name. Each must return an int."""
    entry_points.update({dispatcher.__name__: dispatcher for dispatcher in kernels})


def entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel and register it as an entry point."""
    export_kernels(dispatcher := kernel(function))
    return dispatcher


def instruction[F: Callable[..., Any]](emit: Callable[..., Any]) -> Callable[[F], F]:
    """Implement a typed stub function with the LLVM IR that `emit(builder, *arguments)` builds."""

    def decorate(declaration: F) -> F:
        signatures = _derive_signatures(declaration)

        def resolve_types(context: Any, *argument_types: Any, **keyword_types: Any) -> Any:
            argument_types = (*argument_types, *keyword_types.values())
            signature = signatures[-1 if Lanes in argument_types else 0]

            def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
                values = [
                    emit_broadcast(builder, value, VECTOR) if expected_type == Lanes else value
                    for value, expected_type in zip(arguments, signature.args, strict=True)
                ]
                result = emit(builder, *values)
                return context.get_dummy_value() if result is None else result

            # An int is accepted for a `Lanes` parameter, and is broadcast.
            parameter_types = (
                numba.int64 if expected_type == Lanes != actual_type else expected_type
                for expected_type, actual_type in zip(signature.args, argument_types, strict=True)
            )
            return signature.return_type(*parameter_types), generate_code

        # Numba binds a call's arguments to the parameters that follow the typing context.
        names = ["context", *inspect.signature(declaration).parameters]
        resolve_types.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        )
        resolve_types.__name__ = declaration.__name__
        return cast(F, intrinsic(resolve_types))

    return decorate
