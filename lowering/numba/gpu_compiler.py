"""Compiles generated source with numba-cuda, which no other module imports. It needs no GPU."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

# numba-cuda 0.30 still refers to this name, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba.core import types
from numba.cuda import compiler, cudadecl, cudaimpl
from numba.cuda.core import typed_passes, untyped_passes
from numba.cuda.core.compiler_machinery import PassManager
from numba.cuda.cudadrv import nvvm
from numba.cuda.datamodel import models
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import register_model, typeof_impl
from numba.cuda.typing import templates

from flowjit.lowering.numba import typing
from flowjit.lowering.numba.gpu_intrinsics import INTRINSICS, GpuCode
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


@cache
def _namespace() -> dict[str, Any]:
    typing.register_types(models, register_model, typeof_impl, cudaimpl.registry.lower_constant)
    scope, any_gpu = typing.type_names(), find_target("cuda:sm_80")
    scope["launch_bounds"] = lambda *bounds: bounds
    frontend = templates, cudadecl.registry.register_global, cudaimpl.registry.lower
    for name, intrinsic in INTRINSICS.items():
        scope[name] = typing.register(name, intrinsic, frontend, lambda _, b: GpuCode(b, any_gpu))
    return scope


@lru_cache(4)
def llvm_text(source: str) -> str:
    """The kernel as NVVM IR, which is the same for every GPU."""
    function, kinds = typing.define(source, _namespace())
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
