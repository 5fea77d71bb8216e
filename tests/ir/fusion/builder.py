"""Builds small kernel programs for the tests of fusion."""

import numpy as np

from flowjit.ir import combiners
from flowjit.ir.dtypes import I64
from flowjit.ir.fusion import after_each_pass, fuse_program
from flowjit.ir.fusion.convert import to_steps
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.interpreter.kernel import run_program
from flowjit.ir.interpreter.loops import Pointer
from flowjit.ir.kernel import (
    Access,
    Axis,
    Body,
    Kernel,
    Memory,
    Program,
    Reduction,
    Store,
)
from flowjit.ir.kernel import read as read_operand
from flowjit.ir.kernel import state as state_of
from flowjit.ir.sizes import Span
from flowjit.lowering import scheduler
from flowjit.lowering.target import find_target
from tests.support import seeded

LIMITS = Limits(rows=2, block_bytes=2**20)


class Builder:
    """Builds a program over int64, so that the order of a sum does not change its result.

    An operand is a tuple: a buffer, an offset, and then a stride for each axis.
    """

    def __init__(self):
        self.buffers, self.kernels = [], []

    def buffer(self, role, length):
        self.buffers.append(Memory(role, len(self.buffers), I64, Span(0, length)))
        return len(self.buffers) - 1

    def add(self, name, extents, target, function, *sources, summed=()):
        """`target = function(*sources)`, summed over the axes in `summed`."""
        operands = [*sources, target]
        value, reductions = function(*(read_operand(k, I64) for k in range(len(sources)))), ()
        if summed:
            value, reductions = state_of(0, 0, I64), (Reduction(combiners.sum_(I64), (value,)),)
        body = Body((I64,) * len(operands), (), reductions, (Store(len(sources), value),))
        axes = [
            Axis(n, k in summed, tuple(x[2 + k] for x in operands)) for k, n in enumerate(extents)
        ]
        axes.sort(key=lambda axis: axis.reduced)
        accesses = tuple(Access(*x[:2]) for x in operands)
        self.kernels.append(Kernel(tuple(axes), accesses, (), body, ops=(name,)))

    def program(self):
        return Program(tuple(self.buffers), tuple(self.kernels))

    def steps(self):
        return to_steps(self.program())

    def fused(self, limits=LIMITS):
        """The fused program. Each pass must verify, and leave the same inputs and outputs."""
        expected = _outcome(self.program())
        for name, program in after_each_pass(self.program(), limits):
            np.testing.assert_equal(_outcome(program), expected, f"after {name}")
        assert fuse_program(self.program(), limits) == program
        # Whatever fusion makes, the back end must be able to schedule.
        scheduler.schedule_program(program, find_target("cpu"))
        return program


def _outcome(program):
    arrays = [seeded(k).integers(-9, 10, x.span.size) for k, x in enumerate(program.buffers)]
    assert run_program(program, list(map(Pointer, arrays)), ()) == 0
    return [a for a, x in zip(arrays, program.buffers, strict=True) if x.role != "temporary"]


def names(program):
    return [" ".join(kernel.ops) for kernel in program.kernels]


def same(x):
    return x


def triple(x):
    return x * 3


def minus(x, y):
    return x - y


def costly(x):
    for _ in range(20):
        x = x * x + 1
    return x


def three_buffers(*lengths):
    b = Builder()
    return b, *map(b.buffer, ("input", "temporary", "output"), lengths)
