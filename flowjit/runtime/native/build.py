"""Compiles the native functions into one object file."""

from numba.core import types

from flowjit.lowering.numba import compiler
from flowjit.lowering.target import Target
from flowjit.runtime.native import c_api, compiled_call, intrinsics
from flowjit.runtime.object_code import check_symbols

# Importing `compiled_call` has defined every native function.
__all__ = ["build", "compiled_call"]


def build(target: Target) -> bytes:
    modules = []
    for name, function in intrinsics.FUNCTIONS.items():
        words = function.__code__.co_argcount
        parameters = [types.int64] * words
        modules.append(
            compiler.lower_function(function, parameters, target, intrinsics.symbol(name), words)
        )
    code = compiler.object_code(compiler.optimize(modules, target), target)
    return check_symbols(code, c_api.FUNCTIONS)
