"""Sizes in a canonical form, so that the printer can do arithmetic on them and compare them.

Two sizes are equal only if they are so for every value of the symbols. Unlike a `Symbolic`, a
polynomial has no example to answer from, so the text that is printed needs no further guards.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from flowjit.ir.size_expr import FUNCTIONS, SizeExpr, is_float

Size: TypeAlias = Any  # An int or a `Polynomial`. As an op's number, also a float or a `SizeExpr`.
Range: TypeAlias = tuple[float, float]
_UNBOUNDED = -math.inf, math.inf


class Atom(NamedTuple):
    """A symbol, or an integer that is no polynomial of them, such as a quotient."""

    size: SizeExpr
    range: Range = _UNBOUNDED


Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


@dataclass(frozen=True)
class Polynomial:
    """It is never a constant, since that is an int. The terms of highest degree come first."""

    terms: tuple[Term, ...]

    def __add__(self, other: Size) -> Size:
        return _total([*self.terms, *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        return _total((x + y, a * b) for x, a in self.terms for y, b in terms_of(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Size) -> Size:
        return self + -1 * other

    def __rsub__(self, other: Size) -> Size:
        return -1 * self + other

    def __floordiv__(self, divisor: int) -> Size:
        quotient, rest = divide(self, divisor)
        return of_atom(Atom(SizeExpr("floordiv", (self, divisor)))) if rest else quotient


def terms_of(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),) * bool(size)


def _total(terms: Iterable[Term]) -> Size:
    factors: Counter[Monomial] = Counter()
    for monomial, factor in terms:
        factors[tuple(sorted(monomial, key=repr))] += factor
    kept = sorted((x for x in factors.items() if x[1]), key=lambda x: (-len(x[0]), repr(x[0])))
    return Polynomial(tuple(kept)) if kept and kept[0][0] else factors[()]


def of_atom(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`size == quotient * divisor + rest`, by long division. Factors round toward zero."""
    (leading, scale), quotient = terms_of(divisor)[0], 0
    while True:
        for monomial, factor in terms_of(size):
            if abs(factor) >= abs(scale) and Counter(leading) <= Counter(monomial):
                times = abs(factor) // abs(scale) * (1 if factor * scale > 0 else -1)
                part = _total([((*(Counter(monomial) - Counter(leading)).elements(),), times)])
                quotient, size = quotient + part, size - part * divisor
                break
        else:
            return quotient, size


def is_nonnegative(size: Size) -> bool:
    """True only if the symbols' ranges prove it."""
    least = 0.0
    for monomial, factor in terms_of(size):
        if any(x.range[0] < 0 for x in monomial):
            return False
        ends = [x.range[factor < 0] for x in monomial]
        least += 0 if 0 in ends else factor * math.prod(ends)
    return least >= 0


def canonical(size: Any, symbols: Mapping[str, Size]) -> Size:
    """An integer becomes an int or a polynomial. A float stays an expression, over those."""
    if not isinstance(size, SizeExpr):
        return size
    if size.op == "symbol":
        return symbols[size.args[0]]
    args = tuple(canonical(x, symbols) for x in size.args)
    found = SizeExpr(size.op, args)
    is_constant = not any(isinstance(x, SizeExpr | Polynomial) for x in args)
    if is_constant or (size.op in ("add", "sub", "mul") and not is_float(found)):
        return FUNCTIONS[size.op](*args)
    return found if is_float(found) else of_atom(Atom(found))


def dense_order(steps: Mapping[int, Size], shape: Sequence[Size], first: Size) -> list[int] | None:
    """The axes, outermost first, if with these steps they count in `first`s and leave no gap."""
    left, order = dict(steps), list[int]()
    while left:
        axis = next((axis for axis, step in left.items() if step == first), None)
        if axis is None:
            return None
        order.insert(0, axis)
        first = left.pop(axis) * shape[axis]
    return order
