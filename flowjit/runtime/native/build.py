"""Compiles the native functions into object files."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, groupby
from types import ModuleType

from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from flowjit.lowering.numba import compiler, machine_code
from flowjit.lowering.target import Target
from flowjit.runtime.native import (
    backward,
    c_api,
    compiled_call,
    dispatch,
    first_fit,
    intrinsics,
    template,
)
from flowjit.runtime.object_code import archive, check_symbols

# Importing these has defined every native function.
__all__ = ["backward", "build", "compiled_call", "dispatch", "first_fit", "template"]

# The parts are compiled side by side. Their number is fixed, so that the code is always the same.
_PARTS = 4
# In lines of LLVM IR. A part gets copies of the functions up to this size that it calls, to inline.
_SMALL = 90
_SYMBOL = re.compile(f'@"{intrinsics.symbol("")}(\\w+)"')


def _split(names: Sequence[str]) -> list[list[str]]:
    """Runs of about equal size. Neighbours stay together, since they often call each other."""
    ends = list(accumulate(len(intrinsics.FUNCTIONS[x].__code__.co_code) for x in names))
    numbers = {name: (end - 1) * _PARTS // ends[-1] for name, end in zip(names, ends, strict=True)}
    return [list(run) for _, run in groupby(names, numbers.get)]


def build(target: Target, run_all: Callable[[Sequence[Callable[[], bytes]]], list[bytes]]) -> bytes:
    """`run_all` calls each of its functions, on any thread, and returns their results."""

    @cache
    def definitions(module: ModuleType) -> dict[str, ast.FunctionDef]:
        statements = ast.parse(inspect.getsource(module)).body
        return {x.name: x for x in statements if isinstance(x, ast.FunctionDef)}

    @cache
    def lowered(name: str) -> str:
        function, symbol = intrinsics.FUNCTIONS[name], intrinsics.symbol(name)
        tree, words = definitions(inspect.getmodule(function))[name], function.__code__.co_argcount
        parameters, scope = [types.int64] * words, function.__globals__
        return str(compiler.lower_function(tree, parameters, scope, target, symbol, words))

    def compile_part(own: list[str], has_state: bool) -> bytes:
        names = own.copy()
        with global_compiler_lock:  # Threads that took turns would all be ready late.
            for name in names:
                for callee in _SYMBOL.findall(lowered(name)):
                    is_new = callee in intrinsics.FUNCTIONS and callee not in names
                    if is_new and lowered(callee).count("\n") <= _SMALL:
                        names.append(callee)
        elsewhere = {*map(intrinsics.symbol, names[len(own) :])}
        if not has_state:
            elsewhere.add(intrinsics.STATE_SYMBOL)
        return machine_code.object_code(list(map(lowered, names)), target, elsewhere)

    parts = _split(list(intrinsics.FUNCTIONS))
    objects = run_all([partial(compile_part, part, part is parts[0]) for part in parts])
    own = [intrinsics.STATE_SYMBOL, *map(intrinsics.symbol, intrinsics.FUNCTIONS)]
    return archive([check_symbols(code, [*c_api.FUNCTIONS, *own]) for code in objects])
