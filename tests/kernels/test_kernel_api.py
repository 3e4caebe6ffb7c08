"""`KernelApi` declares exactly the entry points of the compiled image."""

import typing

from fastnb.kernels.abi.api import KernelApi, get_kernels
from fastnb.runtime.buffers import Reference, Span


def list_argument_kinds(method):
    hints = list(typing.get_type_hints(method).values())[:-1]
    if Reference in map(typing.get_origin, hints):
        return ["int32" if hint is int else "struct" for hint in hints]
    scalar_kinds = {int: "int", float: "float"}
    return [
        scalar_kinds.get(hint) or ("span" if issubclass(hint, Span) else "struct") for hint in hints
    ]


def test_kernel_api_matches_image_signatures():
    actual = {
        name: list_argument_kinds(getattr(KernelApi, name))
        for name in typing.get_protocol_members(KernelApi)
    }
    assert actual == get_kernels()._signatures
