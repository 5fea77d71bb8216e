"""Evaluates templates: straight-line code over 64-bit registers, which `abi` describes."""

from llvmlite import ir

from flowjit.lowering.numba.values import WORD, Code, LLVMValue
from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.native.intrinsics import increase, intrinsic, native, peek, poke
from flowjit.runtime.native.objects import forward, held, item, items, list_item


@intrinsic
def overflows(code: Code, *words: LLVMValue) -> LLVMValue:
    """Whether `a * b + c` does not fit in a word."""
    b, wide = code.b, ir.IntType(128)
    left, right, addend = (b.sext(word, wide) for word in words)
    exact = b.add(b.mul(left, right), addend)
    return b.zext(b.icmp_signed("!=", exact, b.sext(b.trunc(exact, WORD), wide)), WORD)


@native
def operand(code: int, registers: int, k: int) -> int:
    return peek(registers, k) if k >= 0 else peek(code, -k)


@native
def unbox(value: int, target: int) -> int:
    """Stores an int's value. Returns 0 if it is no int, or is too large."""
    poke(target, 0, c.PyLong_AsLongLong(value))
    if peek(target, 0) != -1 or c.PyErr_Occurred() == 0:
        return 1
    return c.PyErr_Clear()


@native
def matches(code: int, registers: int, start: int, count: int, sizes: int, spare: int) -> int:
    if peek(sizes, o.LENGTH) != count:
        return 0
    for k in range(count):
        is_word = unbox(item(sizes, k), spare)
        if is_word == 0 or peek(spare, 0) != operand(code, registers, peek(code, start + k)):
            return 0
    return 1


@native
def gathered(code: int, registers: int, kind: int, start: int, count: int) -> int:
    """The operands that are listed from `start` on, as a tuple or as bytes."""
    is_tuple = kind == abi.MAKE_TUPLE
    made = c.PyTuple_New(count) if is_tuple else c.PyBytes_FromStringAndSize(0, 8 * count)
    if made == 0:
        return 0
    target = items(made) if is_tuple else c.PyBytes_AsString(made)
    for k in range(count):
        word = operand(code, registers, peek(code, start + k))
        poke(target, k, held(word) if is_tuple else word)
    return made


@native
def execute(code: int, registers: int, step: int, target: int) -> int:
    """Runs one instruction. Returns 0 for a miss, or with an exception set."""
    kind, a = peek(step, 0), operand(code, registers, peek(step, 1))
    b, third = operand(code, registers, peek(step, 2)), operand(code, registers, peek(step, 3))
    value, goes_on = 0, 1
    if kind == abi.MULTIPLY_ADD:
        value, goes_on = a * b + third, 1 - overflows(a, b, third)
    elif kind == abi.WITHIN:
        goes_on = 1 if b <= a <= third else 0
    elif kind == abi.DIFFERENT:
        goes_on = 1 if a != b else 0
    elif kind == abi.QUOTIENT or kind == abi.REMAINDER:
        if b == 0 or (b == -1 and overflows(a, b, 0) != 0):
            return 0
        value = a // b if kind == abi.QUOTIENT else a % b
    elif kind == abi.LEAST or kind == abi.GREATEST:
        value = a if (a < b) == (kind == abi.LEAST) else b
    elif kind == abi.ITEM:
        goes_on = 1 if b < peek(a, o.LENGTH) else 0
        value = item(a, b) if goes_on != 0 else 0
    elif kind == abi.UNBOX:
        return unbox(a, target)
    elif kind == abi.MATCH:
        return matches(code, registers, peek(code, abi.LISTS) + a, b, third, target)
    else:
        if kind == abi.BOX:
            value = c.PyLong_FromLongLong(a)
        elif kind == abi.CALL_FUNCTION:
            value = c.PyObject_Call(a, b, 0)
        else:
            value = gathered(code, registers, kind, peek(code, abi.LISTS) + a, b)
        goes_on = 1 if value != 0 else 0
    poke(target, 0, value)
    return goes_on


@native
def run_template(code: int, sizes: int, given: int) -> int:
    """The result, or 0 for a miss, or 0 with an exception set."""
    count, steps = peek(code, abi.INSTRUCTIONS), code + 8 * abi.TEMPLATE_HEADER
    registers = c.PyMem_Malloc(8 * (count + 2))
    if registers == 0:
        return 0
    poke(registers, 0, sizes)
    poke(registers, 1, given)
    done = 0
    while done < count and execute(code, registers, steps + 32 * done, registers + 16 + 8 * done):
        done += 1
    result = held(operand(code, registers, peek(code, abi.RETURNED))) if done == count else 0
    for k in range(done):
        if peek(steps, 4 * k) >= abi.BOX:
            c.Py_DecRef(peek(registers, 2 + k))
    c.PyMem_Free(registers)
    return result


@native
def evaluate(unused: int, args: int, count: int) -> int:
    """`Templates.evaluate`. Its data are a list of templates, a counter of hits in a bytearray, and
    the function that takes a miss."""
    templates, k = item(peek(args, 0), 0), 0
    while k < peek(templates, o.LENGTH):
        template = held(list_item(templates, k))  # A function that it calls may change the list.
        result = run_template(c.PyBytes_AsString(template), peek(args, 1), peek(args, 2))
        c.Py_DecRef(template)
        if result != 0:
            increase(c.PyByteArray_AsString(item(peek(args, 0), 1)), 0, 1)
        if result != 0 or c.PyErr_Occurred() != 0:
            return result
        k += 1
    return forward(args, count, 2)
