"""A checked routine fails exactly when the original would leave a buffer."""

from itertools import product

import numpy as np
import pytest

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import I64
from flowjit.ir.interpreter.loops import run_routine
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.passes.check_bounds import check_bounds
from flowjit.ir.verify_routine import verify_routine

LENGTH = 6


def dense(b, data, x, y, z):
    with b.loop("i", x, y, kind="vector") as i:
        b.store(data, i + z, i)


def strided(b, data, x, y, z):
    with b.loop("i", 0, x) as i, b.loop("j", 0, 2, kind="vector") as j:
        b.store(data, i * y + z + j, i)


def conditional(b, data, x, y, z):
    with b.loop("i", 0, x) as i:
        with b.when(y > 0):
            b.store(data, i + z, i)
        with b.otherwise(), b.when(i < 2):
            b.store(data, i - y, i)


def moving(b, data, x, y, z):
    at, stop = b.variable(z), b.variable(x)
    with b.loop("i", 0, stop) as i:
        b.store(data, at + i, b.load(data, i & 3) + 1)
        b.assign(at, at + y)
        b.assign(stop, 0)


def quadratic(b, data, x, y, z):
    with b.loop("i", 0, x) as i:
        b.store(data, i * (y - i) + z, i)


def built(body):
    b = RoutineBuilder()
    sizes = tuple(map(b.size, "xyz"))
    body(b, data := b.array("data", I64, "inout"), *sizes)
    routine = loops.Routine("test", (loops.Array(data, True, True),), sizes, b.finish(), False)
    verify_routine(routine)
    return routine


def run(routine, sizes):
    data = np.zeros(LENGTH, np.int64)
    held = run_routine(RoutineKernel(routine, 1, sizes, (0,), (LENGTH,)), [data])
    return data.tolist() if held else None


@pytest.mark.parametrize("lengths", [None, (LENGTH,)])
@pytest.mark.parametrize("body", [dense, strided, conditional, moving, quadratic])
def test_it_fails_where_the_interpreter_finds_an_access_outside(body, lengths):
    routine, outcomes = built(body), set()
    checked = check_bounds(routine, lengths)
    # Four steps of 2**62 wrap around to where they began.
    for sizes in product([-1, 0, 1, 3, 5, 7], [-2, 0, 1, 4, 6], [-1, 0, 1, 5]):
        for own in [sizes] + [(sizes[0], 2**62, sizes[2])] * (body is not dense):
            try:
                expected = run(routine, own)
            except IndexError:
                expected = None
            assert run(checked, own + (LENGTH,) * (lengths is None)) == expected, own
            outcomes.add(expected is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize("body", [dense, strided])
def test_linear_accesses_are_tested_outside_all_loops(body):
    checked = check_bounds(built(body))
    inner = [s.body for s in loops.statements(checked.body) if isinstance(s, loops.For)]
    assert checked.can_fail
    assert not any(isinstance(s, loops.Fail) for x in inner for s in loops.statements(x))


def test_constant_bounds_need_no_test():
    routine = built(lambda b, data, *_: dense(b, data, 1, 4, scalar.index(2)))
    assert not check_bounds(routine, (6,)).can_fail and check_bounds(routine, (5,)).can_fail
