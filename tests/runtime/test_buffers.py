"""Structures that Python shares with the kernels."""

import ctypes

import pytest

from fastnb.runtime.buffers import Ints, Struct, declare_alias, struct


@struct
class Example(Struct):
    keys: Ints
    hashes: Ints = declare_alias("keys")


def test_attach_sets_field():
    example = Example()
    example.attach(keys=Ints.allocate(3))
    assert len(example.keys) == 3


@pytest.mark.parametrize("name", ["key", "attach"])
def test_attach_rejects_unknown_field(name):
    with pytest.raises(AttributeError, match=f"Example has no field '{name}'"):
        Example().attach(**{name: Ints.allocate(3)})


def test_alias_shares_its_field_and_adds_no_memory():
    example = Example()
    example.attach(keys=Ints.allocate(3))
    assert example.hashes.address == example.keys.address != 0
    assert ctypes.sizeof(Example) == ctypes.sizeof(Ints)
