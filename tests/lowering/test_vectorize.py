"""A routine's "vector" loops, as whole vectors and transposed tiles on a CPU."""

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.op import Op
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import build, loops
from flowjit.ir.dtypes import F32
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.passes.check_bounds import check_bounds
from flowjit.lowering.cpu.vectorize import along_loops
from tests.support import MACHINES, seeded

UNWRITTEN = -7


@RoutineBuilder.define("moved")
def routine(b, dtype, move):
    rows, columns = b.size("rows"), b.size("columns")
    x, y = b.array("x", dtype, "in"), b.array("y", dtype, "out")
    with b.loop("i", 0, rows * columns) as i:
        b.store(y, i, UNWRITTEN)
    move(b, x, y, rows, columns)


def transposed(b, x, y, rows, columns):
    with b.loop("i", 1, rows, kind="vector") as i, b.loop("j", 0, columns, kind="vector") as j:
        b.store(y, j * rows + i, b.load(x, i * columns + j))


def upside_down(b, x, y, rows, columns):
    with b.loop("i", 0, rows, kind="vector") as i, b.loop("j", 0, columns, kind="vector") as j:
        b.store(y, (columns - 1 - j) * rows + i, b.load(x, (rows - 1 - i) * columns + j))


def triangle(b, x, y, rows, columns):
    with b.loop("i", 0, rows, kind="vector") as i, b.loop("j", i, columns, kind="vector") as j:
        b.store(y, j * rows + i, b.load(x, i * columns + j))


def negated(b, x, y, rows, columns):
    with b.loop("i", 0, rows, kind="vector") as i, b.loop("j", 0, columns, kind="vector") as j:
        b.store(y, j * rows + i, -b.load(x, i * columns + j))


def from_column_20(b, x, y, rows, columns):
    with b.loop("i", 0, rows, kind="vector") as i, b.loop("j", 20, columns, kind="vector") as j:
        b.store(y, j * rows + i, b.load(x, i * columns + j))


def backwards(b, x, y, rows, columns):
    with b.loop("i", 0, rows * columns, kind="vector") as i:
        b.store(y, i, b.load(x, rows * columns - 1 - i))


def odd_places(b, x, y, rows, columns):
    with b.loop("i", 0, (rows * columns) >> 1, kind="vector") as i:
        b.store(y, i, b.load(x, i * 2 + 1))


def padded(x, length):
    return np.pad(x, (0, length - len(x)), constant_values=UNWRITTEN)


EXPECTED = {
    transposed: lambda x: np.where(np.arange(len(x)) > 0, x.T, UNWRITTEN),
    upside_down: lambda x: x[::-1, ::-1].T,
    triangle: lambda x: np.where(np.tri(*x.T.shape, dtype=bool), x.T, UNWRITTEN),
    from_column_20: lambda x: np.where(np.arange(x.shape[1]) >= 20, x, UNWRITTEN).T,
    negated: lambda x: -x.T,
    backwards: lambda x: x.ravel()[::-1],
    odd_places: lambda x: padded(x.ravel()[1::2], x.size),
}


def op_for(move):
    def define(x):
        return build.call(routine(x.dtype, move), x.shape[:1], x.shape[1:], x, x.shape[1:])[0]

    op = Op("moved", define, listed_as="transpose", vjp=NO_GRADIENT)
    return lambda x: op.run((), x)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("move", EXPECTED, ids=lambda x: x.__name__)
def test_whole_vectors_and_edges(move, machine, on_machine):
    on_machine(machine)
    moved = op_for(move)
    for dtype in ("float32", "int64"):
        for shape in [(1, 1), (3, 40), (16, 16), (17, 32), (35, 37)]:
            x = seeded().integers(0, 1000, (2, *shape)).astype(dtype)
            expected = [EXPECTED[move](each).ravel() for each in x]
            np.testing.assert_array_equal(moved(flow.tensor(x)).numpy().reshape(2, -1), expected)


@pytest.mark.parametrize(
    ("move", "text"),
    [
        (transposed, "transpose "),
        (upside_down, "transpose "),
        (backwards, "stride -1"),
        (odd_places, "stride 2"),
    ],
)
def test_the_loops_use_vectors(move, text):
    assert text in flow.dump(op_for(move), flow.empty(2, 35, 37), stage="loops")


@pytest.mark.parametrize("move", [transposed, from_column_20])
def test_bounds_checks_leave_the_tiles(move):
    lowered = along_loops(check_bounds(routine(F32, move)).computation, 8)
    assert any(isinstance(s, loops.Transpose) for s in loops.statements(lowered))
