"""A linear recurrence along one dimension, and Euclid's GCD."""

from collections.abc import Sequence

from flowjit.ir import build, scalar
from flowjit.ir.dtypes import DType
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
