"""Combiners, the monoids that reductions and scans use: sum, product, min, max and argmax."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from flowjit.ir import scalar
from flowjit.ir.dtypes import I64, DType, value_range
from flowjit.ir.scalar import Expr, eq, ne, select

State = tuple[Expr, ...]


@dataclass(frozen=True)
class Combiner:
    """A tuple-valued monoid. Schedules merge in any order, so it must be commutative too.

    `merge` reads the left state as args 0 to n - 1 and the right one as args n to 2n - 1.
    """

    name: str
    identity: State
    merge: State
    pools: bool = False  # Whether pooling uses it, and so often reads every other element.

    def combine(self, left: State, right: State) -> State:
        return scalar.substitute(self.merge, left + right)


def define(
    name: str, identity: State, merge: Callable[[State, State], State], pools: bool = False
) -> Combiner:
    size = len(identity)
    args = tuple(scalar.arg(k, identity[k % size].dtype) for k in range(2 * size))
    return Combiner(name, identity, merge(args[:size], args[size:]), pools)


@cache
def sum_(dtype: DType) -> Combiner:
    return define("sum", (scalar.const(dtype, 0),), lambda a, b: (a[0] + b[0],))


@cache
def product(dtype: DType) -> Combiner:
    return define("product", (scalar.const(dtype, 1),), lambda a, b: (a[0] * b[0],))


def _identity(dtype: DType, op: str) -> Expr:
    return scalar.const(dtype, value_range(dtype)[op == "min"])


@cache
def min_max(dtype: DType, op: str) -> Combiner:
    """The least (`op` is "min") or greatest ("max") element, or NaN if there is one."""
    identity = (_identity(dtype, op),)
    return define(op, identity, lambda a, b: (scalar.apply(op, a[0], b[0]),), pools=op == "max")


@cache
def arg_min_max(dtype: DType, op: str) -> Combiner:
    """Combines (value, index) pairs, keeping the first NaN or else the first extreme value."""

    def merge(left: State, right: State) -> State:
        (a, a_index), (b, b_index) = left, right
        better, tied = (b < a if op == "min" else a < b), eq(a, b)
        if dtype.kind == "float":
            better = better | (ne(b, b) & eq(a, a))
            tied = tied | (ne(b, b) & ne(a, a))
        take = better | (tied & (b_index < a_index))
        return select(take, b, a), select(take, b_index, a_index)

    return define(f"arg{op}", (_identity(dtype, op), _identity(I64, "min")), merge, op == "max")


@cache
def tupled(parts: tuple[Combiner, ...]) -> Combiner:
    """Does several reductions in one pass. Its state is the concatenation of theirs."""

    def merge(left: State, right: State) -> State:
        merged: State = ()
        for part in parts:
            own = slice(len(merged), len(merged) + len(part.identity))
            merged += part.combine(left[own], right[own])
        return merged

    name, identity = "_and_".join(x.name for x in parts), sum((x.identity for x in parts), ())
    return define(name, identity, merge, parts[-1].pools)
