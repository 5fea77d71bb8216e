"""Bounds on size expressions, with which a module's requirements are made few and readable."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import product
from math import ceil, floor, inf, prod
from typing import Any

from flowjit.ir.scalar import COMPARISONS
from flowjit.ir.size_expr import FUNCTIONS, Evaluator, Requirement, SizeExpr, is_float, symbol
from flowjit.ir.sizes import Terms, add_terms, multiply_terms

Interval = tuple[Any, Any]

_ANY: Interval = (-inf, inf)
_LARGEST = 2**62  # No symbol is larger.
_MAX_TERMS = 256


def _symbols(size: Any) -> set[SizeExpr]:
    if not isinstance(size, SizeExpr):
        return set()
    return {size} if size.op == "symbol" else set().union(*map(_symbols, size.args))


def _compared(op: str, left: Interval, right: Interval) -> Interval:
    if op in ("lt", "le"):
        return int(FUNCTIONS[op](left[1], right[0])), int(FUNCTIONS[op](left[0], right[1]))
    is_apart = left[1] < right[0] or right[1] < left[0]
    return (int(op == "ne"),) * 2 if is_apart else (0, 1)


def _interval(op: str, parts: Sequence[Interval]) -> Interval:
    """An operation that is monotonic in each argument has its extremes at the corners."""
    (first_low, _), (last_low, last_high) = parts[0], parts[-1]
    if op in COMPARISONS:
        return _compared(op, *parts)
    if not all(-inf < x < inf for part in parts for x in part):
        return _ANY
    if op == "mod":
        return (0, last_high - isinstance(last_high, int)) if last_low > 0 else _ANY
    if op in ("floordiv", "truediv") and last_low <= 0 <= last_high:
        return _ANY
    if op in ("sqrt", "log", "pow") and first_low <= 0:
        return _ANY
    try:
        corners = [FUNCTIONS[op](*corner) for corner in product(*parts)]
    except OverflowError:
        return _ANY
    return min(corners), max(corners)


class _Facts:
    """What the requirements that have been kept so far say of each expression."""

    def __init__(self, known: dict[SizeExpr, Interval]) -> None:
        self.known = known

    def interval(self, size: Any) -> Interval:
        if not isinstance(size, SizeExpr):
            return size, size
        if size.op == "symbol":
            return self.known[size]
        low, high = _interval(size.op, list(map(self.interval, size.args)))
        if size.op == "mod" and is_float(size):
            high += 1
        least, greatest = self.known.get(size, _ANY)
        return max(low, least), min(high, greatest)

    def _expanded(self, size: Any, widths: dict[Any, Any], opens_quotients: bool) -> Terms:
        """The size in variables that go from 0 to their `widths`, so that equal terms cancel."""
        if not isinstance(size, SizeExpr):
            return {(): size}
        by = size.args[-1]
        if size.op in ("add", "sub", "mul"):
            a, b = (self._expanded(x, widths, opens_quotients) for x in size.args)
            if size.op != "mul":
                return add_terms(a, b, 1 if size.op == "add" else -1)
            if len(a) * len(b) > _MAX_TERMS:
                raise OverflowError
            return multiply_terms(a, b)
        if opens_quotients and size.op == "floordiv" and type(by) is int and by > 0:
            rest = SizeExpr("mod", size.args)
            whole = self._expanded(SizeExpr("sub", (size.args[0], rest)), widths, True)
            return add_terms({}, whole, Fraction(1, by))
        low, high = self.interval(size)
        if not -inf < low <= high < inf:
            raise OverflowError
        widths[size] = high - low
        return {(): low, (list(widths).index(size),): 1}

    def bounds(self, size: SizeExpr) -> Interval:
        """A lower and an upper bound, which need not be tight."""
        low, high = self.interval(size)
        for opens_quotients in () if is_float(size) else (False, True):
            widths: dict[Any, Any] = {}
            try:
                terms = self._expanded(size, widths, opens_quotients)
            except OverflowError:
                continue
            each, constant = list(widths.values()), terms.pop((), 0)
            reaches = [c * prod(each[k] for k in monomial) for monomial, c in terms.items()]
            low = max(low, ceil(constant + sum(x for x in reaches if x < 0)))
            high = min(high, floor(constant + sum(x for x in reaches if x > 0)))
        return low, high

    def direction(self, size: Any) -> int | None:
        """1 if it never falls as its one symbol grows, -1 if it never rises, 0 if constant."""
        if not isinstance(size, SizeExpr) or size.op == "symbol":
            return int(isinstance(size, SizeExpr))
        signs: list[Any] = list(map(self.direction, size.args))
        if None in signs:
            return None
        if size.op == "sub":
            signs[1] *= -1
        elif size.op in ("mul", "floordiv", "truediv") and not signs[1]:
            signs = [signs[0] * (1 if size.args[1] > 0 else -1)]
        elif size.op == "mul" and not signs[0]:
            signs = [signs[1] * (1 if size.args[0] > 0 else -1)]
        elif size.op == "mul":
            signs += [1, -1] * any(self.interval(x)[0] < 0 for x in size.args)
        elif size.op not in ("add", "min", "max", "floor", "ceil", "int", "float"):
            return None
        found = set(signs) - {0}
        return found.pop() if len(found) == 1 else None

    def _narrow_symbol(self, x: Requirement) -> bool:
        """Turns the limits of a monotonic size into its symbol's. False if it is not monotonic."""
        own, *others = _symbols(x.size)
        if others or not (sign := self.direction(x.size)):
            return False
        start, last = self.known[own]
        least, greatest = (x.least, x.greatest)[::sign]

        def first_where(compare: Any, limit: Any) -> int:
            def holds(value: int) -> Any:
                return compare(sign * Evaluator({own.args[0]: value})(x.size), sign * limit)

            return int(start + bisect_left(range(start, last + 1), True, key=holds))

        low = start if least is None else first_where(operator.ge, least)
        self.known[own] = low, last if greatest is None else first_where(operator.gt, greatest) - 1
        return True

    def remaining(self, x: Requirement) -> Requirement:
        """The part of `x` that is not known yet. From now on it is known."""
        low, high = self.bounds(x.size)
        least = low if x.least is None else max(low, x.least)
        greatest = high if x.greatest is None else min(high, x.greatest)
        is_int = not is_float(x.size)  # Only then is the next value one further on.
        while is_int and least in x.excluded:
            least += 1
        while is_int and greatest in x.excluded:
            greatest -= 1
        excluded = tuple(y for y in x.excluded if least <= y <= greatest)
        if (least, greatest) == (low, high):
            return Requirement(x.size, excluded=excluded)
        ends = (least if least > low else None), (greatest if greatest < high else None)
        if self._narrow_symbol(Requirement(x.size, *ends)):
            return Requirement(x.size, excluded=excluded)
        self.known[x.size] = least, greatest
        return Requirement(x.size, *((least, least) if least == greatest else ends), excluded)


def simplified(
    requirements: Sequence[Requirement], ranges: Mapping[str, tuple[int, int | None]]
) -> list[Requirement]:
    """Requirements that hold at just the same sizes, among those within `ranges`.

    The symbols' own come first. The others keep their order, so none is evaluated where an earlier
    one has found it undefined.
    """
    declared = {
        symbol(name): (low, _LARGEST if high is None else min(high, _LARGEST))
        for name, (low, high) in ranges.items()
    }
    narrowed, before = declared, None
    while narrowed != before:
        facts, before = _Facts(dict(narrowed)), narrowed
        requirements = [x for x in map(facts.remaining, requirements) if x != Requirement(x.size)]
        narrowed = {x: facts.known[x] for x in declared}
    own = []
    for x, (low, high) in narrowed.items():
        ends = [None if a == b else a for a, b in zip((low, high), declared[x], strict=True)]
        excluded = tuple(sorted({n for y in requirements if y.size == x for n in y.excluded}))
        if ends != [None, None] or excluded:
            least, greatest = (low, low) if low == high else ends
            own.append(Requirement(x, least, greatest, excluded))
    return [*own, *(x for x in requirements if x.size.op != "symbol")]
