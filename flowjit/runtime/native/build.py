"""Compiles the native functions into one object file."""

import ast
import inspect
from functools import cache
from types import ModuleType

from numba.core import types

from flowjit.lowering.numba import compiler, machine_code
from flowjit.lowering.target import Target
from flowjit.runtime.native import backward, c_api, compiled_call, dispatch, intrinsics
from flowjit.runtime.object_code import check_symbols

# Importing these has defined every native function.
__all__ = ["backward", "build", "compiled_call", "dispatch"]


def lower(target: Target) -> list[str]:
    """An LLVM module for each native function."""

    @cache
    def definitions(module: ModuleType) -> dict[str, ast.FunctionDef]:
        statements = ast.parse(inspect.getsource(module)).body
        return {x.name: x for x in statements if isinstance(x, ast.FunctionDef)}

    modules = []
    for name, function in intrinsics.FUNCTIONS.items():
        tree, words = definitions(inspect.getmodule(function))[name], function.__code__.co_argcount
        parameters, symbol = [types.int64] * words, intrinsics.symbol(name)
        modules.append(
            compiler.lower_function(tree, parameters, function.__globals__, target, symbol, words)
        )
    return modules


def build(target: Target) -> bytes:
    return check_symbols(machine_code.object_code(lower(target), target), c_api.FUNCTIONS)
