"""Compiles generated source: Numba types it and lowers it to LLVM IR, and LLVM makes an object.

Numba's own pipeline spends most of its time on things that these functions do not have, such as
arrays, closures and Python wrappers, so only the passes that they need are run.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, compiler, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.cpu import CPUContext
from numba.core.typing import BaseContext
from numba.core.typing.templates import RegistryLoader

from flowjit.ir.dtypes import F64, I64
from flowjit.lowering.numba import typing
from flowjit.lowering.numba.values import BYTES, WORD, Code, LLVMValue, Typed
from flowjit.lowering.target import Target


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("flowjit")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


class _Context(CPUContext):  # type: ignore[misc]
    """Loads only numbers and `range`. Numba's arrays, containers and runtime take a second."""

    def load_additional_registries(self) -> None:
        for name in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
            import_module(f"numba.cpython.{name}")

    def post_lowering(self, module: ir.Module, library: object) -> None:
        """There is no runtime to link."""

    def debug_print(self, builder: ir.IRBuilder, text: str) -> None:
        """NUMBA_DEBUG_JIT is meant for the user's own functions."""


class _TypingContext(BaseContext):  # type: ignore[misc]
    """Skips the attribute templates, which would make Numba load its whole context."""

    def install_registry(self, registry: object) -> None:
        loader = self._registries.setdefault(registry, RegistryLoader(registry))
        list(loader.new_registrations("attributes"))
        super().install_registry(registry)


@cache
def _context() -> _Context:
    return _Context(_TypingContext())


class _Library:
    """Takes the place of Numba's code library, which would optimise and load the code itself."""

    name = "flowjit"
    recorded_timings = None

    def __init__(self, target: Target) -> None:
        self.target = target
        self.modules: list[ir.Module] = []
        self._reload_init: set[object] = set()

    def create_ir_module(self, name: str) -> ir.Module:
        return ir.Module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules.append(module)


Unpack = Callable[[Code, Sequence[LLVMValue]], Sequence[LLVMValue]]


def lower_function(
    function: Callable[..., Any],
    parameters: Sequence[typing.NumbaType],
    target: Target,
    symbol: str,
    words: int,
    unpack: Unpack = lambda code, words: words,
) -> ir.Module:
    """A module in which `symbol` is a C function that takes `words` words and returns one.

    `unpack` turns those words into the arguments of `function`.
    """
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt = "numpy", False
    library, context = _Library(target), _context()
    result = compiler.compile_extra(
        context.typing_context,
        context,
        function,
        tuple(parameters),
        types.int64,
        flags,
        {},
        library=library,
        pipeline_class=_Pipeline,
    )
    (module,) = library.modules
    inner = module.get_global(result.fndesc.mangled_name)
    # Numba's own name holds a counter, which would make each dump differ from the last.
    inner.name, inner.linkage = f"{symbol}_body", "internal"
    inner.attributes.add("alwaysinline")
    entry = cgutils.get_or_insert_function(module, ir.FunctionType(WORD, [WORD] * words), symbol)
    entry.attributes.add("nounwind")
    builder = ir.IRBuilder(entry.append_basic_block())
    args = unpack(Code(builder, target), entry.args)
    _, value = context.call_conv.call_function(builder, inner, types.int64, parameters, args)
    builder.ret(value)
    for variable in module.globals.values():
        if variable.name.startswith("_ZN08NumbaEnv"):
            variable.linkage = "internal"
    return module


def _lower_kernel(source: str, symbol: str, target: Target) -> ir.Module:
    """`symbol(arguments, sizes, begin, end, scratch)` returns the kernel's status.

    `arguments` points to a word for each buffer and scalar: an address, an int64 or a float64.
    """
    function, kinds = typing.define(source, typing.namespace())
    declared = list(function.__annotations__.values())

    def unpack(code: Code, words: Sequence[LLVMValue]) -> list[LLVMValue]:
        b = code.b
        table = b.inttoptr(words[0], WORD.as_pointer())
        passed = [b.load(b.gep(table, [WORD(k)])) for k in range(len(declared) - 4)]
        values = []
        for word, kind in zip([*passed, *words[1:]], declared, strict=True):
            if isinstance(kind, typing.Pointer):
                values.append(b.inttoptr(word, BYTES))
            elif kind.element.is_floating_point:
                number = Typed(b.bitcast(word, ir.DoubleType()), F64)
                values.append(code.convert(number, kind.element))
            else:
                values.append(code.convert(Typed(word, I64), kind.element))
        return values

    return lower_function(function, kinds, target, symbol, 5, unpack)


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, opt=2, codemodel="jitdefault", jit=True
    )


def optimize(modules: Sequence[ir.Module], target: Target) -> llvm.ModuleRef:
    """Links and optimises. Vectors are explicit, so LLVM's vectorisers stay off."""
    machine = _machine(target)
    # The modules use LLVM's global context. A private one could be collected before them, and
    # they would then be freed twice.
    linked, *others = (llvm.parse_assembly(str(module)) for module in modules)
    for other in others:
        linked.link_in(other)
    linked.name, linked.triple = "flowjit", target.triple
    linked.data_layout = str(machine.target_data)
    linked.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    manager = passes.getModulePassManager()
    try:
        manager.run(linked, passes)
    finally:
        # llvmlite's `close` resolves to an empty `_dispose` instead of this one, and leaks 90 KB.
        llvm.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()
    return linked


def kernel_module(source: str, symbol: str, target: Target) -> llvm.ModuleRef:
    return optimize([_lower_kernel(source, symbol, target)], target)


def assembly(module: llvm.ModuleRef, target: Target) -> str:
    return str(_machine(target).emit_assembly(module))


def object_code(module: llvm.ModuleRef, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(module))
