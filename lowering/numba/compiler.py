"""Lowers a function's source to LLVM IR with Numba.

Numba's own pipeline spends most of its time on things that these functions do not have, such as
arrays, closures, exceptions and Python wrappers. So `frontend` takes the place of all its passes
before lowering, and lowering skips its debugging aids.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from llvmlite import ir
from numba.core import funcdesc, lowering, targetconfig, types
from numba.core import ir as numba_ir
from numba.core.callconv import create_error_model
from numba.core.compiler import Flags
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import CPUContext
from numba.core.typing import BaseContext
from numba.core.typing.templates import RegistryLoader

from flowjit.ir.dtypes import F64, I64
from flowjit.lowering.numba import frontend, typing
from flowjit.lowering.numba.values import BYTES, WORD, Code, Intrinsic, LLVMValue, Typed
from flowjit.lowering.target import Target

Unpack = Callable[[Code, Sequence[LLVMValue]], Sequence[LLVMValue]]


class _Context(CPUContext):  # type: ignore[misc]
    """Loads only numbers. Numba's arrays, containers and runtime take a second."""

    def load_additional_registries(self) -> None:
        for name in ("builtins", "numbers"):
            import_module(f"numba.cpython.{name}")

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
    context = _Context(_TypingContext())
    context.enable_debuginfo, context.error_model = False, create_error_model("numpy", context)
    context.refresh()
    return context


@lru_cache(4096)
def _resolve(function: Callable[..., Any], *args: typing.NumbaType) -> tuple[Any, Any]:
    if isinstance(function, Intrinsic):
        return types.none, typing.signature(function, args)
    context = _context().typing_context
    kind = context.resolve_value_type(function)
    return kind, context.resolve_function_type(kind, args, {})


@cache
def _implementation(kind: typing.NumbaType, signature: Any) -> Any:
    return _context().get_function(kind, signature)


class _Library:
    """Takes the place of Numba's code library, which would optimise and load the code itself."""

    def create_ir_module(self, name: str) -> ir.Module:
        return ir.Module(name)


class _Convention:
    """A C function that returns its result, where Numba's would return a status."""

    def return_value(self, builder: ir.IRBuilder, value: LLVMValue) -> None:
        builder.ret(value)


class _Lower(lowering.Lower):  # type: ignore[misc]
    call_conv = _Convention()

    def __init__(
        self, typed: frontend.TypedFunction, target: Target, symbol: str, words: int, unpack: Unpack
    ) -> None:
        self.typed, self.target, self.words, self.unpack = typed, target, words, unpack
        description = funcdesc.FunctionDescriptor(
            True, __name__, symbol, symbol, "", typed.types, types.int64, typed.signatures, (), ()
        )
        function = numba_ir.FunctionIR(typed.blocks, False, None, typed.blocks[0].loc, {}, 0, ())
        super().__init__(_context(), _Library(), description, function)

    def init(self) -> None:
        self._singly_assigned_vars = self.typed.types.keys() - self.typed.mutable
        self._blk_local_varmap: dict[str, LLVMValue] = {}
        self.latest: dict[str, LLVMValue] = {}  # What the stack slots hold, if this block knows.

    def setup_function(self, description: Any) -> None:
        kind = ir.FunctionType(WORD, [WORD] * self.words)
        self.function = ir.Function(self.module, kind, description.qualname)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block("entry"))
        self.code = Code(self.builder, self.target)
        for name in sorted(self.typed.mutable):
            self.varmap[name] = self.builder.alloca(self.context.get_value_type(self.typeof(name)))

    def extract_function_arguments(self) -> None:
        self.fnargs = self.unpack(self.code, self.function.args)

    def lower_block(self, block: Any) -> None:
        """Numba would print each assignment, in case it has to report an error."""
        self.latest.clear()
        for statement in block.body[:-1]:
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
        self.loc = block.loc
        self.lower_inst(block.terminator)

    def lower_assign(self, kind: typing.NumbaType, statement: Any) -> LLVMValue:
        value = statement.value
        if isinstance(value, numba_ir.Expr):
            return self.lower_call(kind, value)
        if isinstance(value, numba_ir.Const) and callable(value.value):
            return value.value
        return super().lower_assign(kind, statement)

    def lower_call(self, kind: typing.NumbaType, call: Any) -> LLVMValue:
        signature, function = self.typed.signatures[call], self.loadvar(call.func.name)
        args = [self.loadvar(x.name) for x in call.args]
        if isinstance(function, Intrinsic):
            return function.build(self.code, *map(typing.typed, signature.args, args))
        given = (types.unliteral(self.typeof(x.name)) for x in call.args)
        triples = zip(args, given, signature.args, strict=True)
        args = [self.context.cast(self.builder, *triple) for triple in triples]
        return _implementation(self.typeof(call.func.name), signature)(self.builder, args)

    def loadvar(self, name: str) -> LLVMValue:
        if name not in self.varmap:
            return self._blk_local_varmap[name]
        if name not in self.latest:
            self.latest[name] = super().loadvar(name)
        return self.latest[name]

    def storevar(self, value: LLVMValue, name: str) -> None:
        if name in self.varmap:
            self.builder.store(value, self.varmap[name])
        (self.latest if name in self.varmap else self._blk_local_varmap)[name] = value


@global_compiler_lock  # type: ignore[untyped-decorator]
def lower_function(
    tree: ast.FunctionDef,
    parameters: Sequence[typing.NumbaType],
    scope: Mapping[str, Any],
    target: Target,
    symbol: str,
    words: int,
    unpack: Unpack = lambda code, words: words,
) -> str:
    """An LLVM module in which `symbol` is a C function that takes `words` words and returns one.

    `scope` holds the function's globals, and `unpack` turns the words into its arguments.
    """
    with targetconfig.ConfigStack().enter(Flags()):
        typed = frontend.translate(tree, parameters, scope, _resolve)
        lower = _Lower(typed, target, symbol, words, unpack)
        with _context().push_code_library(lower.library):
            lower.lower_normal_function(lower.fndesc)
    return str(lower.module)


# Numba's types are interned without a lock, so even parsing needs this one.
@global_compiler_lock  # type: ignore[untyped-decorator]
def lower_kernel(source: str, symbol: str, target: Target) -> str:
    """`symbol(arguments, sizes, begin, end, scratch)` returns the kernel's status.

    `arguments` points to a word for each buffer and scalar: an address, an int64 or a float64.
    """
    tree, declared = typing.parse(source)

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

    kinds = list(map(typing.parameter_type, declared))
    return str(lower_function(tree, kinds, typing.namespace(), target, symbol, 5, unpack))
