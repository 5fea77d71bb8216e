"""Routines along one dimension (a linear recurrence, scatter-reduce), and Euclid's GCD."""

from collections.abc import Sequence
from contextlib import nullcontext
from math import prod

from flowjit.ir import affine, build, scalar
from flowjit.ir.affine import ZERO
from flowjit.ir.dtypes import BOOL, I64, DType
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.scalar import const, ne


def permuted(value: Value, order: Sequence[int]) -> Value:
    order = list(order)
    if order == sorted(order):
        return value
    shape = tuple(value.shape[dim] for dim in order)
    return build.broadcast(value, shape, [order.index(dim) for dim in range(len(order))])


def to_last(value: Value, dim: int) -> Value:
    return permuted(value, [*build.kept_dims(len(value.shape), [dim]), dim])


def from_last(value: Value, dim: int) -> Value:
    last = len(value.shape) - 1
    return permuted(value, [*range(dim), last, *range(dim, last)])


@RoutineBuilder.define("recur_backwards")
def _recurrence(b: RoutineBuilder, dtype: DType) -> None:
    n = b.size("n")
    factors, terms = (b.array(x, dtype, "in") for x in ("factors", "terms"))
    sums = b.array("sums", dtype, "out")
    carried = b.variable(const(dtype, 0), "carried")
    with b.loop("done", 0, n) as done:
        i = b.let(n - 1 - done, "i")
        here = b.let(b.load(terms, i) + carried, "here")
        b.store(sums, i, here)
        b.assign(carried, here * b.load(factors, i))


def recur_backwards(factors: Value, terms: Value, dim: int) -> Value:
    """Solves s[i] = terms[i] + factors[i + 1] s[i + 1], along `dim`."""
    factors, terms = to_last(factors, dim), to_last(terms, dim)
    batch, row = terms.shape[:-1], terms.shape[-1:]
    return from_last(build.call(_recurrence(terms.dtype), batch, row, factors, terms, row)[0], dim)


@RoutineBuilder.define("scatter_{op}")
def _scatter_reduce(b: RoutineBuilder, dtype: DType, op: str, has_rows: bool) -> None:
    n, width = b.size("n"), b.size("width") if has_rows else 1
    table = b.array("table", dtype, "inout")
    indices = b.array("indices", I64, "in")
    values = b.array("values", dtype, "in")
    step = "and" if (op, dtype) == ("mul", BOOL) else op
    with b.loop("i", 0, n) as i:
        at = b.let(b.load(indices, i) * width, "at")
        with b.loop("j", 0, width, kind="vector") if has_rows else nullcontext(0) as j:
            old, new = b.load(table, at + j), b.load(values, i * width + j)
            b.store(table, at + j, scalar.apply(step, old, new))


def scatter_reduce(table: Value, dim: int, indices: Value, values: Value, op: str) -> Value:
    """Like `build.scatter`, with a scalar op in place of the sum."""
    rows = [to_last(x, dim) for x in (table, indices, values)]
    batch, row = rows[1].shape[:-1], rows[1].shape[-1:]
    routine = _scatter_reduce(table.dtype, op, False)
    return from_last(build.call(routine, batch, row, *rows)[0], dim)


def scatter_reduce_rows(table: Value, dim: int, indices: Value, values: Value, op: str) -> Value:
    """The same, for `indices` that are equal along the dimensions after `dim`, and not empty."""
    shape, rest = indices.shape[: dim + 1], indices.shape[dim + 1 :]
    firsts = build.reindex(indices, shape, (*affine.identity(dim + 1), *[ZERO] * len(rest)))
    routine, sizes = _scatter_reduce(table.dtype, op, True), (shape[dim], prod(rest))
    return build.call(routine, shape[:dim], sizes, table, firsts, values)[0]


@RoutineBuilder.define("euclid")
def _euclid(b: RoutineBuilder, dtype: DType) -> None:
    given = [b.array(name, dtype, "in") for name in ("left", "right")]
    divisor = b.array("divisor", dtype, "out")
    x, y = (b.variable(b.load(array, 0), "number") for array in given)
    # Fibonacci numbers take the most steps: under 1.5 for each bit.
    with b.loop("step", 0, dtype.bits * 3 // 2), b.when(ne(y, 0)):
        safe = scalar.select(ne(y, -1), y, 1) if dtype.is_signed else y
        rest = b.variable(scalar.apply("rem", x, safe), "rest")
        b.assign(x, y)
        b.assign(y, rest)
    b.store(divisor, 0, abs(x))


def greatest_common_divisor(left: Value, right: Value) -> Value:
    return build.call(_euclid(left.dtype), left.shape, (), left, right, ())[0]
