"""Compiled functions of words must do what Python does with the same source."""

import ast
import ctypes
import time
from itertools import count, product

import pytest
from numba.core import types

from flowjit.lowering.numba import compiler, machine_code
from flowjit.lowering.target import find_target
from flowjit.runtime import object_code

_numbers = count()


def define(body):
    return "def f(a, b):\n" + "\n".join(f"    {line}" for line in body.strip().splitlines())


def compiled(source, scope):
    target, symbol = find_target("cpu"), f"test_frontend_{next(_numbers)}"
    tree = ast.parse(source).body[0]
    module = compiler.lower_function(tree, [types.int64] * 2, scope, target, symbol, 2)
    object_code.load(machine_code.object_code([module], target))
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(object_code.address_of(symbol))


BODIES = {
    "arithmetic": "return (a - b * 3 + -a) ^ (~b & 12 | a << 2) + (a >> 1) - -5",
    "floor division": "return a // b * 100 + a % b if b != 0 else -9223372036854775808",
    "bools as integers": "return (a < b) + (a == 0) * 2 + (not b) * 4 + ((a > 0) & (b > 0)) * 8",
    "and, or": "return (a and b) * 100 + (a or b or 7) * 10 + (a > 0 and b)",
    "chained comparisons": "return -1 <= a < b != 2",
    "globals": "return a * SCALE + time.CLOCK_MONOTONIC",
    "swap": "a, b = b, a - b\nc = d = a + 1\nreturn a * 100 + b * 10 + c * d",
    "a bool that becomes an integer": """
x = a > 0
for k in range(3):
    b += x
    x = k + 2
return b""",
    "a variable that outlives its block": """
if a > 0:
    x = a * b
b += 1
if a > 0:
    return x + b
return 0""",
    "ranges": """
total = 0
for i in range(a, 5, 2):
    total = total * 3 + i
for i in range(b, -2, -1):
    total = total * 3 + i
for i in range(a, b, b if b else 1):
    total = total * 3 + i
return total""",
    "a range is evaluated once": """
total = i = 0
for i in range(a):
    a -= 1
    i += b
    total += i
return total * 100 + i""",
    "break and continue": """
total = 0
while True:
    a += 1
    for i in range(4):
        if i == b:
            continue
        elif i == a:
            break
        total += i + 1
    if a > 3:
        return total""",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_function_agrees_with_python(name):
    source, scope = define(BODIES[name]), {"SCALE": 1 << 40, "time": time}
    native = compiled(source, scope)
    exec(source, scope)
    for a, b in product(range(-3, 5), repeat=2):
        assert native(a, b) == scope["f"](a, b), (a, b)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return a in (1, 2)", "line 2: .* is not supported"),
        ("x = a, b\nreturn 0", "a, b.` is not supported"),
        ("return a / b", "`a / b` is not supported"),
        ("return missing", "`missing` is not defined"),
        ("return 'text'", "is not a number"),
        ("return 9223372036854775808", "does not fit in 64 bits"),
        ("x = y\ny = 1\nreturn x", "`y` is read before it is assigned"),
        ("a = 0.5\nreturn 0", "a holds both int64 and float64"),
        ("if a:\n    return 1", "can end without returning a value"),
    ],
)
def test_what_is_outside_the_subset_is_refused(body, message):
    with pytest.raises(TypeError, match=message):
        compiled(define(body), {})
