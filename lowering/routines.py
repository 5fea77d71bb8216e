"""Helpers that the CPU's and the GPU's schedules for routines share."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from flowjit.ir import loops
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.loops import Block, Buffer
from flowjit.ir.scalar import Expr


def relocated(block: Block, place: Callable[[Buffer, Expr], tuple[Buffer, Expr]]) -> Block:
    """`block`, with the buffer and the index of each access mapped through `place`."""

    def moved(s: loops.Statement) -> loops.Statement:
        if isinstance(s, loops.Load | loops.Store):
            buffer, index = place(s.buffer, s.index)
            return replace(s, buffer=buffer, index=index)
        return loops.map_blocks(s, lambda inner: relocated(inner, place))

    return tuple(map(moved, block))


def shifted(block: Block, starts: dict[Buffer, Expr]) -> Block:
    """`block`, with its accesses to these buffers counted from their `starts`."""
    return relocated(block, lambda buffer, at: (buffer, starts.get(buffer, 0) + at))


def scratch_needed(kernel: RoutineKernel) -> list[tuple[DType, int]]:
    """The type and length of each allocation. A length is a sum of products of sizes."""
    sizes = dict(zip(kernel.routine.sizes, kernel.sizes, strict=True))

    def value(expr: Expr) -> int:
        if not expr.args:
            return int(expr.attr if expr.op == "const" else sizes[expr])
        operands = list(map(value, expr.args))
        return {"add": sum(operands), "mul": prod(operands)}[expr.op]

    return [(s.buffer.dtype, value(s.length)) for s in kernel.routine.allocations]
