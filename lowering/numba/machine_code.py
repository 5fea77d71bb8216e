"""Optimises LLVM IR and makes machine code of it. Several threads can do so at the same time.

llvmlite takes one global lock for every call, because its modules share an LLVM context. Here each
module has a context and a target machine of its own, so the long calls are made without that lock.
"""

import ctypes
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from flowjit.lowering.target import Target


def _unlocked(name: str) -> Any:
    return getattr(ffi.lib, f"LLVMPY_{name}")._cfn


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _run_passes(
    machine: llvm.TargetMachine, module: llvm.ModuleRef, function: llvm.ValueRef | None
) -> None:
    """On one function, or on the module. Vectors are explicit, so the vectorisers stay off."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = False
    with llvm.create_pass_builder(machine, options) as passes:  # It is good for one run only.
        kind = "Module" if function is None else "Function"
        manager = getattr(passes, f"get{kind}PassManager")()
        try:
            _unlocked(f"RunNew{kind}PassManager")(manager, function or module, passes)
        finally:
            # llvmlite's `close` resolves to an empty `_dispose` instead of this one, and leaks.
            llvm.newpassmanagers.NewPassManager._dispose(manager)
            manager.detach()


@contextmanager
def _optimized(
    modules: Sequence[str], target: Target, elsewhere: Collection[str] = ()
) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    _initialize()
    # The modules must be freed before their context, which the garbage collector would not ensure.
    with ExitStack() as stack:
        context = stack.enter_context(llvm.create_context())
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            target.processor, target.features, opt=2, codemodel="jitdefault", jit=True
        )
        stack.enter_context(machine)
        linked, *others = (stack.enter_context(llvm.parse_assembly(x, context)) for x in modules)
        for other in others:
            linked.link_in(other)
        linked.name, linked.triple = "flowjit", target.triple
        linked.data_layout = str(machine.target_data)
        for value in (*linked.functions, *linked.global_variables) if elsewhere else ():
            if value.name in elsewhere and not value.is_declaration:
                value.linkage = "available_externally"
        linked.verify()
        defined = [x for x in linked.functions if not x.is_declaration]
        # With nothing to inline, the rest of LLVM's pipeline would only repeat the same passes.
        _run_passes(machine, linked, defined[0] if len(defined) == 1 else None)
        yield machine, linked


def optimized_text(modules: Sequence[str], target: Target) -> str:
    with _optimized(modules, target) as (_, module):
        return str(module)


def assembly(modules: Sequence[str], target: Target) -> str:
    with _optimized(modules, target) as (machine, module):
        return str(machine.emit_assembly(module))


def object_code(modules: Sequence[str], target: Target, elsewhere: Collection[str] = ()) -> bytes:
    """Links the modules into one ELF object.

    Another object defines the symbols `elsewhere`. Their definitions here serve only for inlining.
    """
    with _optimized(modules, target, elsewhere) as (machine, module), ffi.OutputString() as error:
        buffer = _unlocked("TargetMachineEmitToMemory")(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
        try:
            start = ffi.lib.LLVMPY_GetBufferStart(buffer)
            return ctypes.string_at(start, ffi.lib.LLVMPY_GetBufferSize(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
