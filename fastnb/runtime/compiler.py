"""Compile the kernels' sources to an image. `build` runs this module in a subprocess.

Numba translates the kernels to LLVM IR once, and LLVM optimises the IR for each build. A NUL is
written to standard error for each kernel that Numba compiles.

An x86-64 ELF object is linked here into one block of position-independent code, which needs no C
toolchain. Mapping the block takes under 1 ms, whereas importing LLVM's loader takes 50 ms. Objects
for other platforms are left for LLVM to load.
"""

import gc
import importlib
import itertools
import multiprocessing
import os
import struct
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import config, types

from fastnb.runtime import image
from fastnb.runtime.image import (
    BOUNDS_FAULT,
    LIBC_FUNCTIONS,
    PAGE_BYTES,
    PROBE_BUILD,
    SYMBOL_PREFIX,
    Build,
    get_build_features,
    is_x86_linux,
    select_runnable_builds,
)
from fastnb.runtime.lang import jit, spans
from fastnb.runtime.lang.jit import llvm_modules
from fastnb.runtime.lang.vectors import FEATURE_SYMBOLS
from fastnb.runtime.loader import compute_source_key
from fastnb.runtime.temporary_files import open_temporary_file
from fastnb.runtime.threads import resolve_thread_count

# From the ELF specification.
_SYMBOL_TABLE_TYPE, _RELOCATIONS_TYPE, _NO_BITS_TYPE = 2, 4, 8  # SHT_SYMTAB, SHT_RELA, SHT_NOBITS
_ALLOC_FLAG = 2  # SHF_ALLOC: the section is in memory at run time
_SECTION_TABLE_OFFSET, _SECTION_SIZES_OFFSET = 40, 58  # of e_shoff; of e_shentsize and e_shnum
_PC_RELATIVE_FORMATS = {2: "<i", 4: "<i", 24: "<q"}  # R_X86_64_PC32, PLT32 and PC64
_JUMP = struct.Struct("<2si")  # an indirect jump: jmp [rip + displacement]
_JUMP_OPCODE, _ADDRESS_BYTES = b"\xff\x25", 8

_TABLE_ALIGNMENT = 64  # a cache line, and the widest vector
# Wrappers for the two x86-64 instructions that report the supported features.
_PROBE_IR = f"""
%Registers = type {{i32, i32, i32, i32}}
define i64 @{SYMBOL_PREFIX}cpuid(i32 %leaf, ptr %out) {{
  %all = call %Registers asm "cpuid", "={{ax}},={{bx}},={{cx}},={{dx}},0,2"(i32 %leaf, i32 0)
  store %Registers %all, ptr %out
  ret i64 0
}}
define i64 @{SYMBOL_PREFIX}xgetbv() {{
  %low = call i64 asm "xgetbv", "={{ax}},{{cx}},~{{dx}}"(i32 0)
  ret i64 %low
}}
"""


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def _link_object(code: bytes) -> Build:
    """Link the ELF object `code`. Return the block, and the offsets of its symbols and imports."""
    (table_offset,) = struct.unpack_from("<Q", code, _SECTION_TABLE_OFFSET)
    entry_bytes, section_count = struct.unpack_from("<HH", code, _SECTION_SIZES_OFFSET)
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", code, table_offset + entry_bytes * index))
        for index in range(section_count)
    ]

    def read_section(section: _Section) -> bytes:
        if section.type == _NO_BITS_TYPE:
            return bytes(section.size)
        return code[section.offset : section.offset + section.size]

    block, section_offsets = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & _ALLOC_FLAG:
            block += bytes(-len(block) % max(section.alignment, 1))
            section_offsets[index] = len(block)
            block += read_section(section)

    (symbol_table,) = (section for section in sections if section.type == _SYMBOL_TABLE_TYPE)
    names = read_section(sections[symbol_table.link])
    symbol_offsets, symbols, stub_offsets = [], {}, {}
    entries = struct.iter_unpack("<IBBHQQ", read_section(symbol_table))
    for name_offset, _, _, section_index, value, _ in entries:
        name = names[name_offset : names.index(0, name_offset)].decode()
        if name and not section_index:  # undefined here, so calls go through a stub
            symbol_offsets.append(len(block))
            stub_offsets[name] = len(block)
            block += bytes(_JUMP.size)
        else:
            symbol_offsets.append(section_offsets.get(section_index, 0) + value)
            symbols[name] = symbol_offsets[-1]

    for section in sections:
        if section.type == _RELOCATIONS_TYPE and section.info in section_offsets:
            relocations = struct.iter_unpack("<QIIq", read_section(section))
            for offset, relocation_type, symbol_index, addend in relocations:
                offset += section_offsets[section.info]
                displacement = symbol_offsets[symbol_index] + addend - offset
                struct.pack_into(_PC_RELATIVE_FORMATS[relocation_type], block, offset, displacement)

    block += bytes(-len(block) % PAGE_BYTES)
    imports = {name: len(block) + _ADDRESS_BYTES * index for index, name in enumerate(stub_offsets)}
    for name, offset in stub_offsets.items():
        _JUMP.pack_into(block, offset, _JUMP_OPCODE, imports[name] - offset - _JUMP.size)
    return bytes(block) + bytes(_ADDRESS_BYTES * len(imports)), symbols, imports


def _wrap_entry_point(name: str, kernel: Any) -> Any:
    """Return a module with a C function that calls `kernel`. Spans are passed by pointer."""
    (overload,) = kernel.overloads.values()
    context, signature = overload.target_context, overload.signature
    module = context.create_module(name)
    span_flags = [isinstance(type_, spans.SpanType) for type_ in signature.args]
    parameter_types = [
        context.get_value_type(type_).as_pointer() if is_span else context.get_value_type(type_)
        for type_, is_span in zip(signature.args, span_flags, strict=True)
    ]
    wrapper = ir.Function(module, ir.FunctionType(spans.INT, parameter_types), SYMBOL_PREFIX + name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    arguments = [
        builder.load(argument) if is_span else argument
        for argument, is_span in zip(wrapper.args, span_flags, strict=True)
    ]
    callee = context.declare_function(module, overload.fndesc)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    builder.ret(builder.select(status.is_error, spans.INT(BOUNDS_FAULT), result))
    return llvm.parse_assembly(str(module))


def _define_tables() -> Any:
    module = ir.Module()
    for symbol, span in spans.constant_tables.items():
        data = bytearray(span.view.tobytes().ljust(span.capacity_bytes, b"\0"))
        table = ir.GlobalVariable(module, ir.ArrayType(spans.BYTE, len(data)), symbol)
        table.initializer, table.global_constant = table.value_type(data), True
        table.align = _TABLE_ALIGNMENT
    return llvm.parse_assembly(str(module))


def _create_target_machine(build: str) -> Any:
    """Return LLVM's target for `build`. An x86-64 build uses only the features probed for it."""
    cpu, features = build, get_build_features(build)
    if features is not None:
        cpu = "x86-64-v4" if "avx512f" in features else "x86-64-v3" if features else "x86-64"
    # By default LLVM splits 512-bit vectors in two, to avoid downclocking on older processors.
    feature_flags = [*(f"+{name}" for name in features), "-prefer-256-bit"] if features else []
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=cpu,
        features=",".join(feature_flags),
        opt=3,
        reloc="pic",
        codemodel="small",
    )


def _link_modules() -> Any:
    module = _define_tables()
    for dependency in (
        *llvm_modules,
        *itertools.starmap(_wrap_entry_point, jit.entry_points.items()),
    ):
        module.link_in(dependency)
    for value in (*module.functions, *module.global_variables):
        is_exported = value.name.removeprefix(SYMBOL_PREFIX) in jit.entry_points
        if not value.is_declaration:
            value.linkage = "external" if is_exported else "internal"
    return module


def _optimise_module(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    undefined_symbols = {
        value.name
        for value in (*module.functions, *module.global_variables)
        if value.is_declaration and not value.name.startswith("llvm.")
    }
    if undefined_symbols - LIBC_FUNCTIONS:
        raise RuntimeError(f"kernels call Numba's runtime: {undefined_symbols - LIBC_FUNCTIONS}")


def _get_argument_kinds(kernel: Any) -> list[str]:
    kinds = {types.Integer: "int", types.Float: "float", spans.SpanType: "span"}
    return [
        "int32" if numba_type == types.int32 else kinds.get(type(numba_type), "struct")
        for numba_type in kernel.signatures[0]
    ]


def _emit_build(module: Any, machine: Any) -> Build:
    code = machine.emit_object(module)
    return _link_object(code) if is_x86_linux() else (code, None, None)


def _compile_build(build: str, bitcode: bytes) -> Build:
    module, machine = llvm.parse_bitcode(bitcode), _create_target_machine(build)
    for name, symbol in FEATURE_SYMBOLS.items():
        is_enabled = int(name in (get_build_features(build) or ()))
        module.link_in(llvm.parse_assembly(f"@{symbol} = hidden constant i8 {is_enabled}"))
    _optimise_module(module, machine)
    return _emit_build(module, machine)


def _select_host_build() -> str:
    features = llvm.get_host_cpu_features() if is_x86_linux() else {}
    return select_runnable_builds({name for name in features if features[name]})[-1]


def _compile_image(builds: list[str]) -> bytes:
    """Return an image of every entry point, in `builds` or else in this processor's build."""
    source_key = compute_source_key(check_bounds=bool(config.BOUNDSCHECK))
    builds = builds or [_select_host_build()]
    importlib.import_module("fastnb.kernels.entry_points")
    bitcode = _link_modules().as_bitcode()
    worker_count = min(len(builds), resolve_thread_count(None))
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork")) as pool:
        results = pool.map(_compile_build, builds, [bitcode] * len(builds))
        blocks = dict(zip(builds, results, strict=True))
    if is_x86_linux():
        llvm.initialize_native_asmparser()
        blocks[PROBE_BUILD] = _emit_build(
            llvm.parse_assembly(_PROBE_IR), _create_target_machine("x86-64")
        )
    signatures = {name: _get_argument_kinds(kernel) for name, kernel in jit.entry_points.items()}
    return image.pack_image(source_key, signatures, blocks)


def main(path: str, *builds: str) -> None:
    """Compile `builds`, and replace `path` atomically, since other processes may have it mapped."""
    gc.disable()  # Numba creates millions of objects, and keeps most of them
    jit.compile_callbacks.append(lambda: print(end="\0", file=sys.stderr, flush=True))
    image_bytes = _compile_image(list(builds))
    with open_temporary_file(path) as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(image_bytes)
        file.flush()
        os.replace(file.name, path)
