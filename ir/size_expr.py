"""Size expressions: the form in which a module holds the sizes that depend on its symbols.

A `Symbolic` belongs to one run, and has an example value. A `SizeExpr` is plain data, which can be
printed, saved, and evaluated on ints or on the `Symbolic`s of another run.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

from flowjit.ir import sizes
from flowjit.ir.sizes import Atom, ShapeEnv, Symbolic

# The operations, as Python defines them, with their infix signs and precedences.
_INFIX: dict[Callable[..., Any], tuple[str, int]] = {
    operator.eq: ("==", 0),
    operator.ne: ("!=", 0),
    operator.lt: ("<", 0),
    operator.le: ("<=", 0),
    operator.add: ("+", 1),
    operator.sub: ("-", 1),
    operator.mul: ("*", 2),
    operator.floordiv: ("//", 2),
    operator.mod: ("%", 2),
    operator.truediv: ("/", 2),
}
_CALLED: tuple[Callable[..., Any], ...] = (
    *(min, max, float, int, math.floor, math.ceil, math.sqrt, math.log, math.pow),
)
FUNCTIONS = {function.__name__: function for function in (*_INFIX, *_CALLED)}
# No tensor has this many elements, so a condition that a size is smaller always holds.
_HUGE = 2**40


@dataclass(frozen=True, repr=False)
class SizeExpr:
    """`op` is a key of `FUNCTIONS`, or "symbol", whose one argument is its name."""

    op: str
    args: tuple[Any, ...]

    def _text(self, around: int) -> str:
        if self.op == "symbol":
            return str(self.args[0])
        if FUNCTIONS[self.op] not in _INFIX:
            return f"{self.op}({', '.join(map(repr, self.args))})"
        sign, own = _INFIX[FUNCTIONS[self.op]]
        left, right = (
            x._text(own + k) if isinstance(x, SizeExpr) else repr(x)
            for k, x in enumerate(self.args)
        )
        text = f"{left}*{right}" if sign == "*" else f"{left} {sign} {right}"
        return text if own >= around else f"({text})"

    def __repr__(self) -> str:
        return self._text(0)


def symbol(name: str) -> SizeExpr:
    return SizeExpr("symbol", (name,))


class Evaluator:
    """Evaluates sizes at one value of each symbol. Anything that is no `SizeExpr` is left as is."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = values
        self._known: dict[int, tuple[SizeExpr, Any]] = {}

    def __call__(self, size: Any) -> Any:
        if type(size) is not SizeExpr:
            return size
        if id(size) not in self._known:
            self._known[id(size)] = size, self._compute(size)
        return self._known[id(size)][1]

    def _compute(self, size: SizeExpr) -> Any:
        if size.op == "symbol":
            return self.values[size.args[0]]
        function = FUNCTIONS[size.op]
        apply = function if function in _INFIX else partial(sizes.call, function)
        return apply(*map(self, size.args))


class Requirement(NamedTuple):
    """`least <= size <= greatest`, where either end may be None, and `size` is not excluded."""

    size: SizeExpr
    least: float | None = None
    greatest: float | None = None
    excluded: tuple[int, ...] = ()

    def holds(self, evaluate: Evaluator) -> bool:
        value = evaluate(self.size)
        too_low = self.least is not None and value < self.least
        too_high = self.greatest is not None and value > self.greatest
        return not (too_low or too_high or value in self.excluded)

    def __str__(self) -> str:
        if self.least is not None and self.least == self.greatest:
            return f"{self.size._text(1)} == {self.least}"
        signs = [(">=", self.least), ("<=", self.greatest), *(("!=", x) for x in self.excluded)]
        return ", ".join(f"{self.size._text(1)} {sign} {x}" for sign, x in signs if x is not None)


class Converter:
    """Turns one run's `Symbolic`s into size expressions. Input atom ("sizes", k) is `names[k]`.

    An atom whose function has no size expression becomes a constant, and pins the symbols under it.
    """

    def __init__(self, env: ShapeEnv, names: Sequence[str]) -> None:
        self.env, self.names = env, names
        self._known: dict[int, Any] = {}

    def __call__(self, size: Any) -> Any:
        if not isinstance(size, Symbolic):
            return size
        if id(size) not in self._known:
            self._known[id(size)] = self._polynomial(size)
        return self._known[id(size)]

    def _polynomial(self, size: Symbolic) -> Any:
        if (number := size.atom_number) is not None:
            return self._atom(self.env.atoms[number])
        total: Any = None
        # Positive terms come first, and of those the highest powers.
        for monomial, factor in sorted(size.terms.items(), key=lambda x: (x[1] < 0, -len(x[0]))):
            atoms = [self(self.env.polynomial({(k,): 1})) for k in monomial]
            scale = factor if total is None else abs(factor)
            term = reduce(partial(_apply, "mul"), [scale] * (scale != 1 or not atoms) + atoms)
            total = term if total is None else _apply("add" if factor > 0 else "sub", total, term)
        return total

    def _atom(self, atom: Atom) -> Any:
        if atom.function is None:
            return symbol(self.names[atom.arguments[1]])
        name = getattr(atom.function, "__name__", "")
        if atom.function is operator.pow and isinstance(atom.value, float):
            return _apply("pow", *map(self, atom.arguments))
        if FUNCTIONS.get(name) is atom.function:
            return _apply(name, *map(self, atom.arguments))
        sizes.pin_all(atom.arguments)
        return atom.value

    def requirements(self) -> tuple[Requirement, ...]:
        """The guards. Call it last, since converting a size may add one.

        They are in the order of their atoms, so none is evaluated where it is undefined.
        """
        done = 0
        while done < len(self.env.guards):
            done = len(self.env.guards)
            for guard in list(self.env.guards.values()):
                self(guard.subject)
        found = []
        for guard in sorted(self.env.guards.values(), key=sizes.last_atom):
            least, greatest, size = guard.least, guard.greatest, self(guard.subject)
            if guard.is_pinned:
                least = greatest = guard.subject.value
            excluded = set(guard.excluded)
            while least in excluded and least is not None:
                least += 1
            inside = (
                x
                for x in sorted(excluded)
                if (least is None or least <= x) and (greatest is None or x <= greatest)
            )
            requirement = Requirement(size, least, greatest, tuple(inside))
            if isinstance(size, SizeExpr) and requirement != Requirement(size):
                found.append(requirement)
        return tuple(found)


def _bounds(size: Any, ranges: Mapping[str, tuple[float, float]]) -> tuple[float, float]:
    """By interval arithmetic, so they need not be tight."""
    if not isinstance(size, SizeExpr):
        return size, size
    if size.op == "symbol":
        return ranges[size.args[0]]
    parts = [_bounds(x, ranges) for x in size.args]
    (a, b), (c, d) = parts[0], parts[-1]
    if size.op in ("add", "min", "max"):
        lows, highs = zip(*parts, strict=True)
        return FUNCTIONS[size.op](*lows), FUNCTIONS[size.op](*highs)
    if size.op == "sub":
        return a - d, b - c
    if size.op == "mul" and a > 0 and c > 0:
        return a * c, b * d
    if size.op == "floordiv" and a >= 0 and 0 < c == d:
        return a // c, b if b == math.inf else b // c
    return (0, d - 1) if size.op == "mod" and c > 0 else (-math.inf, math.inf)


def simplified(
    requirements: Sequence[Requirement], ranges: Mapping[str, tuple[int, int | None]]
) -> list[Requirement]:
    """Drops the conditions that follow from the symbols' ranges, or that only limit memory."""
    known: dict[str, tuple[float, float]] = {
        name: (low, math.inf if high is None else high) for name, (low, high) in ranges.items()
    }
    kept = []
    # Those on a symbol itself narrow its range for the others.
    for x in sorted(requirements, key=lambda x: x.size.op != "symbol"):
        low, high = _bounds(x.size, known)
        if x.least is None or x.least != x.greatest or low != high:
            if x.least is not None and x.least == x.greatest:
                kept.append(x)
                continue
            least = x.least if x.least is not None and x.least > max(low, -_HUGE) else None
            greatest = (
                x.greatest if x.greatest is not None and x.greatest < min(high, _HUGE) else None
            )
            x = Requirement(
                x.size, least, greatest, tuple(y for y in x.excluded if low <= y <= high)
            )
            kept += [x] * (x != Requirement(x.size))
            if x.size.op == "symbol":
                known[x.size.args[0]] = (
                    low if least is None else least,
                    high if greatest is None else greatest,
                )
    return kept


def _apply(op: str, *args: Any) -> Any:
    has_symbols = any(isinstance(x, SizeExpr) for x in args)
    return SizeExpr(op, args) if has_symbols else FUNCTIONS[op](*args)
