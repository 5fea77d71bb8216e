"""Intrinsics for native code: loads, stores, atomics and calls, and the `@native` decorator."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir

from flowjit.lowering.numba.values import WORD, Code, Intrinsic, LLVMValue, Typed
from flowjit.runtime.native import abi

Words = Callable[..., int]

STATE_SYMBOL = "flowjit_runtime_state"
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def intrinsic(build: Callable[..., LLVMValue]) -> Words:
    """`build(code, *words)` emits LLVM IR, and returns a word or None, which becomes 0."""

    def on_words(code: Code, *args: Typed) -> LLVMValue:
        result = build(code, *(arg.value for arg in args))
        return WORD(0) if result is None else result

    return cast(Words, Intrinsic("index", on_words))


def symbol(name: str) -> str:
    return f"flowjit_runtime_{name}"


def native(function: Words) -> Words:
    """Compiles `function` into the runtime. Other native functions may call the result."""
    FUNCTIONS[function.__name__] = function
    return intrinsic(lambda code, *words: code.call(symbol(function.__name__), WORD, *words))


def address_of(name: str) -> Words:
    """An intrinsic that gives the address of a native function."""

    def address(code: Code) -> LLVMValue:
        kind = ir.FunctionType(WORD, [WORD] * FUNCTIONS[name].__code__.co_argcount)
        return code.b.ptrtoint(ir.Function(code.b.module, kind, symbol(name)), WORD)

    return intrinsic(address)


def _word(code: Code, address: LLVMValue, position: LLVMValue) -> LLVMValue:
    return code.b.gep(code.b.inttoptr(address, WORD.as_pointer()), [position])


@intrinsic
def state(code: Code) -> LLVMValue:
    block = code.b.module.globals.get(STATE_SYMBOL)
    if block is None:
        block = ir.GlobalVariable(code.b.module, ir.ArrayType(WORD, abi.STATE_WORDS), STATE_SYMBOL)
        block.initializer, block.linkage, block.align = block.value_type(None), "linkonce_odr", 128
    return code.b.ptrtoint(block, WORD)


@intrinsic
def peek(code: Code, address: LLVMValue, position: LLVMValue) -> LLVMValue:
    return code.b.load(_word(code, address, position))


@intrinsic
def poke(code: Code, address: LLVMValue, position: LLVMValue, value: LLVMValue) -> None:
    code.b.store(value, _word(code, address, position))


@intrinsic
def increase(code: Code, address: LLVMValue, position: LLVMValue, amount: LLVMValue) -> LLVMValue:
    """Adds to the word, and returns the new value."""
    total = code.b.add(code.b.load(_word(code, address, position)), amount)
    code.b.store(total, _word(code, address, position))
    return total


@intrinsic
def atomic_peek(code: Code, address: LLVMValue, position: LLVMValue) -> LLVMValue:
    return code.b.load_atomic(_word(code, address, position), "seq_cst", 8)


@intrinsic
def atomic_poke(code: Code, address: LLVMValue, position: LLVMValue, value: LLVMValue) -> None:
    code.b.store_atomic(value, _word(code, address, position), "seq_cst", 8)


@intrinsic
def fetch_add(code: Code, address: LLVMValue, position: LLVMValue, amount: LLVMValue) -> LLVMValue:
    """Adds to the word atomically, and returns the old value."""
    return code.b.atomic_rmw("add", _word(code, address, position), amount, "seq_cst")


@intrinsic
def compare_and_swap(
    code: Code, address: LLVMValue, position: LLVMValue, *values: LLVMValue
) -> LLVMValue:
    """1 if the word held the first value and now holds the second, else 0."""
    outcome = code.b.cmpxchg(_word(code, address, position), *values, "seq_cst", "seq_cst")
    return code.b.zext(code.b.extract_value(outcome, 1), WORD)


def _instruction_barrier(code: Code) -> None:
    code.call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@intrinsic
def pause(code: Code) -> None:
    """Waits for some tens of cycles. AArch64's own `yield` takes no time on a core without SMT."""
    if code.target.is_x86:
        code.call("llvm.x86.sse2.pause", ir.VoidType())
    else:
        _instruction_barrier(code)


@intrinsic
def see_new_code(code: Code) -> None:
    """AArch64 requires this of a thread before it runs code that another thread has loaded."""
    if not code.target.is_x86:
        _instruction_barrier(code)


@intrinsic
def bit_length(code: Code, word: LLVMValue) -> LLVMValue:
    return code.b.sub(WORD(64), code.b.ctlz(word, ir.IntType(1)(0)))


@intrinsic
def to_single(code: Code, bits: LLVMValue) -> LLVMValue:
    """The bits of a double, rounded to those of a float."""
    rounded = code.b.fptrunc(code.b.bitcast(bits, ir.DoubleType()), ir.FloatType())
    return code.b.zext(code.b.bitcast(rounded, ir.IntType(32)), WORD)


@intrinsic
def stack_words(code: Code, count: LLVMValue) -> LLVMValue:
    """The address of `count` words on the stack, as from `alloca`."""
    return code.b.ptrtoint(code.b.alloca(WORD, count), WORD)


@intrinsic
def invoke(code: Code, function: LLVMValue, *words: LLVMValue) -> LLVMValue:
    kind = ir.FunctionType(WORD, [WORD] * len(words))
    return code.b.call(code.b.inttoptr(function, kind.as_pointer()), words)
