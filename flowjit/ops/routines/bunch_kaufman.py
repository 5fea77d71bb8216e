"""The LDL factorisation of a symmetric matrix by Bunch and Kaufman's pivoting, in LAPACK's form.

A pivot p > 0 is a 1x1 block, whose row was swapped with row p. Two pivots -p are a 2x2 block,
whose second row was swapped with row p. Rows count from 1. A swap leaves the earlier columns alone.
"""

from math import sqrt

from flowjit.ir.dtypes import I32, I64, DType
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, apply, cast, const, eq, select

_ALPHA = (1 + sqrt(17)) / 8  # It gives the least bound on the growth of the elements.


def _swap(b: RoutineBuilder, array: Buffer, left: Expr, right: Expr) -> None:
    old = b.variable(b.load(array, left), "old")
    b.store(array, left, b.load(array, right))
    b.store(array, right, old)


def _solve_pair(p: Expr, q: Expr, r: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Solves [[p, q], [q, r]] for (x, y). Dividing by q, the largest, prevents overflow."""
    p, r, x, y = p / q, r / q, x / q, y / q
    return (r * x - y) / (p * r - 1.0), (p * y - x) / (p * r - 1.0)


@RoutineBuilder.define("ldl")
def factor(b: RoutineBuilder, dtype: DType) -> None:
    """It reads and writes only the lower triangle."""
    n, matrix = b.size("n"), b.array("matrix", dtype, "inout")
    pivots, info = b.array("pivots", I32, "out"), b.array("info", I32, "out")

    def place(i: Expr, j: Expr) -> Expr:
        return apply("max", i, j) * n + apply("min", i, j)

    def at(i: Expr, j: Expr) -> Expr:
        return b.load(matrix, place(i, j))

    first, failed = b.variable(const(I64, 0), "first"), b.variable(const(I64, 0), "failed")
    with b.loop("k", 0, n) as k, b.when(eq(k, first)):
        column, row = (b.variable(const(dtype, 0), "largest") for _ in range(2))
        best, own = b.variable(k, "best"), b.variable(abs(at(k, k)), "own")
        with b.loop("i", k + 1, n) as i, b.when(abs(at(i, k)) > column):
            b.assign(column, abs(at(i, k)))
            b.assign(best, i)
        with b.loop("j", k, n) as j, b.when(~eq(j, best)):
            b.assign(row, apply("max", row, abs(at(best, j))))
        is_zero = b.variable(~(apply("max", own, column) > 0.0), "is_zero")
        moves = b.variable(own < _ALPHA * column * (column / row), "moves")
        is_pair = b.variable(moves & (abs(at(best, best)) < _ALPHA * row), "is_pair")
        last = b.variable(select(is_pair, k + 1, k), "last")
        b.assign(best, select(moves, best, k))
        b.assign(failed, select(is_zero & eq(failed, 0), k + 1, failed))
        b.assign(first, last + 1)
        with b.loop("i", k, first) as i:
            b.store(pivots, i, cast(select(is_pair, -1 - best, best + 1), I32))
        with b.loop("j", k, n) as j, b.when(~eq(j, last) & ~eq(j, best)):
            _swap(b, matrix, place(last, j), place(best, j))
        _swap(b, matrix, place(last, last), place(best, best))
        with b.when(~is_zero), b.loop("j", first, n) as j:
            pair = _solve_pair(at(k, k), at(last, k), at(last, last), at(j, k), at(j, last))
            left = b.variable(select(is_pair, pair[0], at(j, k) / at(k, k)), "left")
            right = b.variable(select(is_pair, pair[1], 0.0), "right")
            with b.loop("i", j, n) as i:
                b.store(matrix, i * n + j, at(i, j) - at(i, k) * left - at(i, last) * right)
            b.store(matrix, j * n + last, right)
            b.store(matrix, j * n + k, left)
    b.store(info, 0, cast(failed, I32))


@RoutineBuilder.define("ldl_solve")
def solve(b: RoutineBuilder, dtype: DType) -> None:
    """Solves for one vector. It clamps the pivots, so that any at all stay in bounds."""
    n, matrix = b.size("n"), b.array("matrix", dtype, "in")
    pivots, x = b.array("pivots", I32, "in"), b.array("x", dtype, "inout")

    def at(i: Expr, j: Expr) -> Expr:
        return b.load(matrix, i * n + j)

    def swap(k: Expr) -> None:
        other = abs(cast(b.load(pivots, k), I64)) - 1
        _swap(b, x, k, b.variable(apply("max", apply("min", other, n - 1), 0), "other"))

    start = b.variable(const(I64, 0), "start")
    with b.loop("k", 0, n) as k, b.when(eq(k, start)):
        last = b.variable(select((b.load(pivots, k) < 0) & (k + 1 < n), k + 1, k), "last")
        b.assign(start, last + 1)
        swap(last)
        with b.loop("j", k, start) as j, b.loop("i", start, n) as i:
            b.store(x, i, b.load(x, i) - at(i, j) * b.load(x, j))
        pair = _solve_pair(at(k, k), at(last, k), at(last, last), b.load(x, k), b.load(x, last))
        left = b.variable(select(last > k, pair[0], b.load(x, k) / at(k, k)), "left")
        b.store(x, last, pair[1])
        b.store(x, k, left)
    with b.loop("done", 0, n) as done, b.when(eq(n - done, start)):
        stop = b.variable(start, "stop")
        b.assign(
            start, stop - select((b.load(pivots, stop - 1) < 0) & (stop > 1), const(I64, 2), 1)
        )
        with b.loop("j", start, stop) as j, b.loop("i", stop, n) as i:
            b.store(x, j, b.load(x, j) - at(i, j) * b.load(x, i))
        swap(stop - 1)
