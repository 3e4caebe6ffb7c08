"""Spans and structures: the memory layouts that Python and the kernels share."""

import contextlib
import ctypes
import mmap
from typing import TYPE_CHECKING, Any, ClassVar, Self, overload

# Vector loads and stores may run this many bytes past the end of a span.
PADDING = 192
_HUGE_PAGE_BYTES = 2 << 20
# A smaller buffer is faster to zero than to map.
_MIN_MMAP_BYTES = 256 << 10
_SCALAR_TYPES: dict[Any, Any] = {int: ctypes.c_int64, float: ctypes.c_double}


class HugePages:
    """When to use huge pages, which avoid page faults and a TLB miss for each random probe."""

    min_bytes = _HUGE_PAGE_BYTES // 8

    @classmethod
    def restrict_to_large_tables(cls) -> None:
        """Raise `min_bytes`, for a process that uses its memory only once.

        A virtual machine may have returned its free huge pages to the host, and each then takes
        milliseconds to allocate.
        """
        cls.min_bytes = 65 << 20


def map_memory(byte_count: int, *, prefault: bool = False) -> memoryview:
    """Map zeroed memory that the caller will fill. `prefault` populates small pages now."""
    if byte_count < HugePages.min_bytes or not hasattr(mmap, "MADV_HUGEPAGE"):
        populate_flag = getattr(mmap, "MAP_POPULATE", 0) * prefault
        return memoryview(mmap.mmap(-1, byte_count, flags=mmap.MAP_PRIVATE | populate_flag))
    memory = mmap.mmap(-1, byte_count + 2 * _HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)[-get_address(memory) % _HUGE_PAGE_BYTES :]


class Span(ctypes.Structure):
    """A contiguous array. Vector instructions may access up to `capacity_bytes` of it."""

    _fields_ = (
        ("address", ctypes.c_int64),
        ("length", ctypes.c_int64),
        ("capacity_bytes", ctypes.c_int64),
    )
    typecode: ClassVar[Any]  # the element's `struct` format
    itemsize: ClassVar[int]
    view: memoryview[Any]  # the elements, for Python; it also keeps the memory alive

    @classmethod
    def allocate(cls, length: int, *, dense: bool = False) -> Self:
        """Return a zeroed span, paged in on demand. Set `dense` if every page will be used."""
        byte_count = length * cls.itemsize + PADDING
        if byte_count < _MIN_MMAP_BYTES:
            return cls.wrap_buffer(bytearray(byte_count), length)
        if dense:
            return cls.wrap_buffer(map_memory(byte_count, prefault=True), length)
        return cls.wrap_buffer(mmap.mmap(-1, byte_count, flags=mmap.MAP_PRIVATE), length)

    @classmethod
    def wrap_buffer(cls, buffer: Any, length: int | None = None) -> Self:
        """Return the first `length` elements of a writable `buffer`. The remainder is padding."""
        view = memoryview(buffer)
        view = view.cast("B") if view.nbytes else memoryview(bytearray())
        if length is None:
            length = len(view) // cls.itemsize
        span = cls(get_address(view) if view else 0, length, len(view))
        span.view = view[: length * cls.itemsize].cast(cls.typecode)
        return span

    @classmethod
    def copy_buffer(cls, data: Any) -> Self:
        """Return a padded copy of the buffer `data`."""
        buffer = bytearray().join((data, bytes(PADDING)))
        return cls.wrap_buffer(buffer, (len(buffer) - PADDING) // cls.itemsize)

    def __len__(self) -> int:
        return int(self.length)

    if TYPE_CHECKING:  # Only kernels index a span.

        @overload
        def __getitem__(self, index: int) -> Any: ...
        @overload
        def __getitem__(self, index: slice) -> Self: ...
        def __getitem__(self, index: int | slice) -> Any: ...
        def __setitem__(self, index: int, value: float) -> None: ...


class Bytes(Span):
    """Unsigned bytes."""

    typecode, itemsize = "B", 1


class Shorts(Span):
    """16-bit integers."""

    typecode, itemsize = "h", 2


class Int32s(Span):
    """32-bit integers."""

    typecode, itemsize = "i", 4


class Ints(Span):
    """64-bit integers."""

    typecode, itemsize = "q", 8


class Floats(Span):
    """64-bit floats."""

    typecode, itemsize = "d", 8


class Struct(ctypes.Structure):
    """A record that kernels take by reference. Subclasses are decorated with `struct`."""

    def attach(self, **members: Span | Struct) -> None:
        """Set span or structure fields, and keep their memory alive in `self.buffers`."""
        for name, member in members.items():
            if not isinstance(getattr(type(self), name, None), ctypes.CField):
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            setattr(self, name, member)
        self.buffers.update(members)

    @property
    def buffers(self) -> dict[str, Any]:
        """The arguments of `attach`, by field name. Unlike the fields, these have a `view`."""
        buffers: dict[str, Any] = self.__dict__.setdefault("_buffers", {})
        return buffers


def declare_alias(field_name: str) -> Any:
    """Declare a field that reuses the buffer of the span field `field_name` for other contents.

    Both fields have one offset, so an alias needs no `attach`. LLVM also sees one pointer, and can
    vectorise a loop that reads one field and writes the other. Two equal pointers would fail its
    run-time overlap check. A kernel may write an alias's elements, but must not assign the field.
    """
    return field_name


def struct[S: type[Struct]](cls: S) -> S:
    """Lay out a structure from its annotations: int, float, spans and other structures."""
    hints, members = cls.__annotations__, vars(cls)
    aliases = {name: members[name] for name in hints if name in members}
    cls._fields_ = [
        (name, _SCALAR_TYPES.get(hint) or hint)
        for name, hint in hints.items()
        if name not in aliases
    ]
    for name, field_name in aliases.items():
        setattr(cls, name, members[field_name])
    return cls


_new_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def allocate_uninitialised(byte_count: int) -> bytearray:
    """Return a buffer that is not zeroed, since zeroing costs as much as reading into it."""
    return _new_bytearray(None, byte_count)  # type: ignore[no-any-return]


class Reference[S: Struct]:
    """The static type of a pointer to an `S`. At run time it is a result of `ctypes.byref`."""

    _obj: S


def make_reference[S: Struct](record: S) -> Reference[S]:
    """Return a pointer for a kernel whose arguments are not converted. It keeps `record` alive."""
    return ctypes.byref(record)  # type: ignore[return-value]


def get_address(buffer: Any) -> int:
    """Return the start address of a writable `buffer`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
