"""Compiles generated source with numba-cuda, which no other module imports. It needs no GPU."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

# One module of numba-cuda 0.30 reads this name as it loads, and NumPy 2.5 has removed it.
if "row_stack" not in vars(np):
    vars(np)["row_stack"] = np.vstack
    try:
        import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba.core import types
from numba.cuda import compiler, cudadecl, cudaimpl
from numba.cuda.core import typed_passes, untyped_passes
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.compiler_machinery import PassManager
from numba.cuda.cudadrv import nvvm
from numba.cuda.datamodel import models
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import register_model, typeof_impl
from numba.cuda.typing import templates

from flowjit.lowering.numba import typing
from flowjit.lowering.numba.emit import FUNCTION_NAME
from flowjit.lowering.numba.gpu_intrinsics import INTRINSICS, GpuCode
from flowjit.lowering.numba.values import Intrinsic
from flowjit.lowering.target import Target, find_target

_ENTRY = "flowjit_entry"


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Only the passes that these functions need, as for the CPU."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("flowjit")
        for step in (
            compiler.CUDATranslateBytecode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            compiler.CreateLibrary,
            compiler.CUDANativeLowering,
            compiler.CUDABackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def _register(name: str, intrinsic: Intrinsic) -> Callable[..., Any]:
    """A function whose calls compile to `intrinsic`.

    This is what `numba.extending.intrinsic` does, but for any number of arguments, and without a
    new registration for each signature.
    """

    def handle(*args: Any) -> None:
        intrinsic(*args)

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = handle
        prefer_literal = True

        def generic(self, args: Sequence[typing.NumbaType], keywords: Any) -> Any:
            return typing.signature(intrinsic, args, templates)

    def lower(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        code = GpuCode(builder, find_target("cuda:sm_80"))  # The IR is the same for every GPU.
        result = intrinsic.build(code, *map(typing.typed, sig.args, args))
        return context.get_dummy_value() if intrinsic.result == "none" else result

    handle.__name__ = name
    cudadecl.registry.register_global(handle, types.Function(Template))
    cudaimpl.registry.lower(handle, types.VarArg(types.Any))(lower)
    return handle


@cache
def _namespace() -> dict[str, Any]:
    typing.register_types(models, register_model, typeof_impl, cudaimpl.registry.lower_constant)
    scope = typing.type_names() | {"launch_bounds": lambda *bounds: bounds}
    return scope | {name: _register(name, intrinsic) for name, intrinsic in INTRINSICS.items()}


def _define(source: str) -> tuple[Any, list[typing.NumbaType]]:
    """The function in generated source, and the types of its parameters."""
    scope = dict(_namespace())
    exec(compile(source, "<flowjit kernel>", "exec"), scope)
    function = scope[FUNCTION_NAME]
    declared = [kind for name, kind in function.__annotations__.items() if name != "return"]
    return function, list(map(typing.parameter_type, declared))


@lru_cache(4)
@global_compiler_lock  # type: ignore[untyped-decorator]
def llvm_text(source: str) -> str:
    """The kernel as NVVM IR, which is the same for every GPU."""
    function, kinds = _define(source)
    flags = compiler.CUDAFlags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.compute_capability = "numpy", (8, 0)
    contexts = cuda_target.typing_context, cuda_target.target_context
    convention = compiler.CUDACallConv(contexts[1])
    with compiler.utils.numba_target_override():
        result = compiler.compile_extra(
            *contexts, function, tuple(kinds), types.none, flags, {},
            pipeline_class=_Pipeline, call_conv=convention, abi_info={},
        )  # fmt: skip
    kernel = result.library.get_function(result.fndesc.llvm_func_name)
    compiler.kernel_fixup(kernel, debug=False)
    nvvm.set_launch_bounds(kernel, function.__annotations__["return"])
    return str(kernel.module).replace(result.fndesc.llvm_func_name, _ENTRY)


def ptx(source: str, symbol: str, target: Target) -> str:
    """FMA contraction is off, so that results match the CPU's."""
    architecture = target.processor.replace("sm_", "compute_")
    module = llvm_text(source).replace(_ENTRY, symbol)
    text = nvvm.compile_ir(module, arch=architecture, opt=3, fma=False)
    return str(text.decode().rstrip("\0"))


def cubin(source: str, symbol: str, target: Target) -> bytes:
    code = ObjectCode.from_ptx(ptx(source, symbol, target).encode())
    return bytes(Linker(code, options=LinkerOptions(arch=target.processor)).link("cubin").code)
