"""Compiles kernels to object code, checks its symbols, and loads it with LLVM's JIT linker."""

import mmap
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import llvmlite.binding as llvm

from flowjit.lowering.numba import machine_code
from flowjit.lowering.target import Target
from flowjit.runtime.cpython import immortal
from flowjit.runtime.system import undefined_symbols

# All that a kernel may call. LLVM turns some operations into calls of helpers, such as
# `__truncsfbf2`, which the process may lack, and a missing one would crash it.
LIBRARY_SYMBOLS = frozenset(
    ["memcpy", "memmove", "memset", "pow", "fmod", "fmodf", "floor", "floorf", "trunc", "truncf"]
)

_LOAD_HEADROOM = 2**21  # In bytes. The C library's heap may grow by a megabyte at a time.

_ARCHIVE_MAGIC = b"OBJECTS\0"

NEEDS_EXTRA = "CUDA needs flowjit's cuda extra: pip install 'flowjit[cuda]'"


def check_symbols(code: bytes, allowed: Collection[str] = ()) -> bytes:
    if unknown := undefined_symbols(code) - LIBRARY_SYMBOLS - set(allowed):
        raise RuntimeError(f"generated code would call {', '.join(sorted(unknown))}")
    return code


def gpu_compiler() -> ModuleType:
    if find_spec("numba_cuda") is None:
        raise RuntimeError(NEEDS_EXTRA)
    return import_module("flowjit.lowering.numba.gpu_compiler")


def compile_kernel(source: str, symbol: str, target: Target) -> bytes:
    """An ELF object for a CPU, or a cubin."""
    if target.is_gpu:
        return bytes(gpu_compiler().cubin(source, symbol, target))
    from flowjit.lowering.numba import compiler  # A warm process never imports Numba.

    module = compiler.lower_kernel(source, symbol, target)
    return check_symbols(machine_code.object_code([module], target))


def archive(objects: Sequence[bytes]) -> bytes:
    """Objects that refer to each other, as code that `load` takes."""
    return _ARCHIVE_MAGIC + b"".join(len(x).to_bytes(8, "little") + x for x in objects)


def _objects(code: bytes) -> Iterator[bytes]:
    if not code.startswith(_ARCHIVE_MAGIC):
        yield code
        return
    end = len(_ARCHIVE_MAGIC)
    while (start := end + 8) < len(code):
        end = start + int.from_bytes(code[end:start], "little")
        yield code[start:end]


@cache
def _engine() -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    # Tensors are freed, and workers spin, after Python has begun to shut down.
    return immortal(llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))


def load(code: bytes) -> None:
    try:  # Test for memory first, since LLVM aborts the process when it has none.
        mmap.mmap(-1, _LOAD_HEADROOM + 4 * len(code), mmap.MAP_PRIVATE).close()
    except OSError as error:
        raise MemoryError(f"not enough memory to load a kernel: {error.strerror}") from None
    for part in _objects(code):
        _engine().add_object_file(llvm.ObjectFileRef.from_data(part))


def address_of(symbol: str) -> int:
    address = int(_engine().get_function_address(symbol))
    if not address:
        raise RuntimeError(f"loaded code has no {symbol}")
    return address
