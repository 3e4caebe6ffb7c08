"""Pack and load an image: one file with the compiled kernels, in one or more processor builds.

The file starts with a checksum, the length of its index, and the index. Each build follows, aligned
to a page, so that it can be mapped directly from the file. Systems that forbid making memory
executable still allow that. The processor's features decide which builds can run.
"""

import ctypes
import marshal
import mmap
import os
import sys
from collections.abc import Callable, Collection
from typing import Any

import xxhash
lazy import llvmlite.binding as llvm

from fastnb.errors import CompileError
from fastnb.runtime.buffers import Span, Struct

# Each x86-64 build, slowest first, under LLVM's name for the first processor that could run it.
# A build uses the features that are listed for it and for those before it.
_X86_BUILDS = {
    "x86-64": "",
    "haswell": "avx avx2 bmi bmi2 fma lzcnt movbe popcnt sse3 sse4.1 sse4.2 ssse3",
    "skylake-avx512": "avx512bw avx512cd avx512dq avx512f avx512vl f16c",
    "icelake-server": "avx512vbmi avx512vbmi2",
}
# Each feature's bit in the result of CPUID, by leaf and register.
_EBX, _ECX, _EXTENDED_LEAF = 1, 2, 0x80000001
_FEATURE_BITS = {
    (1, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22,
                "popcnt": 23, "osxsave": 27, "avx": 28, "f16c": 29},
    (7, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28,
                "avx512bw": 30, "avx512vl": 31},
    (7, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6},
    (_EXTENDED_LEAF, _ECX): {"lzcnt": 5},
}  # fmt: skip
# The registers that the operating system must save for a feature, as bits of XCR0.
_XCR0_MASKS = {"avx": 0x06, "avx512f": 0xE6}

SYMBOL_PREFIX = "fastnb_"
PROBE_BUILD = "probe"  # stored with the x86-64 builds; it reads the processor's features
# An entry point's return value when a bounds check fails.
BOUNDS_FAULT = -(1 << 62)
LIBC_FUNCTIONS = {"exp", "exp2", "log", "memcpy", "memmove", "memset", "sqrt"}
PAGE_BYTES = 4096  # on x86-64, where builds are mapped
_CHECKSUM_BYTES, _LENGTH_BYTES = 8, 4
_MARSHAL_VERSION = 4  # readable by every supported Python version
# ctypes passes an instance by reference where it expects a pointer.
_ARGUMENT_TYPES: dict[str, Any] = {
    "int": ctypes.c_int64,
    "float": ctypes.c_double,
    "span": ctypes.POINTER(Span),
    "struct": ctypes.POINTER(Struct),
}
# The code, its symbols' offsets, and the offset at which to store each C library function's
# address. Unlinked code is an object file, with None for both dictionaries.
Build = tuple[bytes, dict[str, int] | None, dict[str, int] | None]
Signatures = dict[str, list[str]]


def get_platform() -> tuple[str, str]:
    """Return the operating system and the architecture that machine code must target."""
    return sys.platform, os.uname().machine


def is_x86_linux() -> bool:
    """Return whether this is the platform that has several builds, which `compiler` links."""
    return get_platform() == ("linux", "x86_64")


def list_builds() -> list[str]:
    """Return the names of the builds in a package, slowest first."""
    return list(_X86_BUILDS) if is_x86_linux() else ["generic"]


def get_build_features(build: str) -> list[str] | None:
    """Return the features of an x86-64 `build`, or None for any other LLVM processor name."""
    features = []
    for name, added_features in _X86_BUILDS.items():
        features += added_features.split()
        if name == build:
            return features
    return None


def select_runnable_builds(features: Collection[str]) -> list[str]:
    """Return the builds that require only `features`, slowest first."""
    return [
        name
        for name in list_builds()
        if all(feature in features for feature in get_build_features(name) or ())
    ]


def read_features(cpuid: Callable[..., int], xgetbv: Callable[[], int]) -> set[str]:
    """Return the processor's features. /proc may be missing, or describe an emulator's host."""
    registers = (ctypes.c_uint32 * 4)()
    cpuid(0, registers)
    max_leaf, features = registers[0], set()
    for (leaf, register), bits in _FEATURE_BITS.items():
        if leaf <= max_leaf or leaf == _EXTENDED_LEAF:
            cpuid(leaf, registers)
            features |= {name for name, bit in bits.items() if registers[register] >> bit & 1}
    xcr0 = xgetbv() if "osxsave" in features else 0
    return features - {name for name, mask in _XCR0_MASKS.items() if xcr0 & mask != mask}


def _pad_to_page(data: bytes) -> bytes:
    return data + bytes(-len(data) % PAGE_BYTES)


def pack_image(source_key: str, signatures: Signatures, builds: dict[str, Build]) -> bytes:
    """Return the bytes of an image of `builds`, compiled from sources with `source_key`."""
    build_index, blocks = {}, b""
    for name, (code, *symbols) in builds.items():
        symbol_data = marshal.dumps(symbols, _MARSHAL_VERSION)
        build_index[name] = len(blocks), len(code), xxhash.xxh3_64_digest(code), symbol_data
        blocks += _pad_to_page(code)
    index = marshal.dumps((source_key, signatures, build_index), _MARSHAL_VERSION)
    header = xxhash.xxh3_64_digest(index) + len(index).to_bytes(_LENGTH_BYTES)
    return _pad_to_page(header + index) + blocks


class Image:
    """The index of an open image file. Raises ValueError if the file is corrupt."""

    def __init__(self, descriptor: int) -> None:
        header = os.pread(descriptor, _CHECKSUM_BYTES + _LENGTH_BYTES, 0)
        self._descriptor, self._file_size = descriptor, os.fstat(descriptor).st_size
        index_length = min(int.from_bytes(header[_CHECKSUM_BYTES:]), self._file_size)
        index = os.pread(descriptor, index_length, len(header))
        if xxhash.xxh3_64_digest(index) != header[:_CHECKSUM_BYTES]:
            raise ValueError("the image's index does not match its checksum")
        self.source_key, self.signatures, self._build_index = marshal.loads(index)
        self._code_offset = len(_pad_to_page(header + index))

    @property
    def builds(self) -> list[str]:
        """The names of the builds, without `PROBE_BUILD`."""
        return [name for name in self._build_index if name != PROBE_BUILD]

    def list_runnable_builds(self) -> list[str]:
        """Return the builds that this processor can run, slowest first."""
        if PROBE_BUILD not in self._build_index:
            return self.builds
        resolve_symbol = self.load_build(PROBE_BUILD)
        cpuid, xgetbv = (_make_c_function(resolve_symbol(name)) for name in ("cpuid", "xgetbv"))
        names = select_runnable_builds(read_features(cpuid, xgetbv))
        return [name for name in names if name in self._build_index]

    def load_build(self, build: str) -> Callable[[str], int]:
        """Load `build`. Return a function from an entry point's name to its address."""
        offset, size, checksum, symbol_data = self._build_index[build]
        offset, (symbols, imports) = offset + self._code_offset, marshal.loads(symbol_data)
        if offset + size > self._file_size:
            raise ValueError(f"build {build!r} extends past the end of the image")
        if symbols is None:
            return _load_object(
                _verify_checksum(os.pread(self._descriptor, size, offset), checksum)
            )
        base_address = _map_code(self._descriptor, offset, size)
        _verify_checksum((ctypes.c_char * size).from_address(base_address), checksum)
        _bind_imports(base_address, imports)
        return lambda name: int(base_address + symbols[SYMBOL_PREFIX + name])


def _verify_checksum(code: Any, checksum: bytes) -> Any:
    if xxhash.xxh3_64_digest(code) != checksum:
        raise ValueError("the image's code does not match its checksum")
    return code


def _make_c_function(address: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int64)(address)


def _call_libc(name: str, *arguments: int) -> int:
    function = ctypes.CDLL(None, use_errno=True)[name]
    function.restype = ctypes.c_ssize_t
    if (result := function(*map(ctypes.c_ssize_t, arguments))) == -1:
        raise CompileError(f"cannot run the kernels: {os.strerror(ctypes.get_errno())}")
    return int(result)


def _map_code(descriptor: int, offset: int, size: int) -> int:
    """Map code and return its address, which Python's `mmap` hides for read-only memory."""
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    return _call_libc("mmap", 0, size, protection, mmap.MAP_PRIVATE, descriptor, offset)


def _bind_imports(base_address: int, imports: dict[str, int]) -> None:
    """Store the addresses of `imports`. Their page is never both writable and executable."""
    if not imports:
        return
    page_address, libc = base_address + min(imports.values()), ctypes.CDLL(None)
    _call_libc("mprotect", page_address, PAGE_BYTES, mmap.PROT_READ | mmap.PROT_WRITE)
    for name, offset in imports.items():
        library = libc if hasattr(libc, name) else ctypes.CDLL("libm.so.6")
        address = ctypes.cast(library[name], ctypes.c_void_p).value
        ctypes.c_void_p.from_address(base_address + offset).value = address
    _call_libc("mprotect", page_address, PAGE_BYTES, mmap.PROT_READ)


def _load_object(code: bytes) -> Callable[[str], int]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return lambda name: int(engine.get_function_address(SYMBOL_PREFIX + name))


def _raise_on_fault(result: int, *_: Any) -> int:
    if result == BOUNDS_FAULT:
        raise IndexError("a kernel accessed memory out of bounds")
    return result


class Kernels:
    """One build's entry points, as attributes. Calls release the GIL."""

    def __init__(self, image: Image, build: str, *, check_bounds: bool) -> None:
        self.build, self._check_bounds = build, check_bounds
        self._signatures, self._resolve_symbol = image.signatures, image.load_build(build)

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name not in self._signatures:
            raise AttributeError(name)
        function = _make_c_function(self._resolve_symbol(name))
        # `argtypes` costs 80 ns an argument, so a kernel with an int32 parameter omits it. ctypes
        # then passes each int as an int32, and each structure must come from `make_reference`.
        kinds = self._signatures[name]
        function.argtypes = None if "int32" in kinds else [_ARGUMENT_TYPES[kind] for kind in kinds]
        if self._check_bounds:
            function.errcheck = _raise_on_fault
        setattr(self, name, function)
        return function  # type: ignore[no-any-return]
