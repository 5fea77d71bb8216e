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


def operation_of(function: Callable[..., Any], value: Any) -> str | None:
    """The key in `FUNCTIONS` for an atom of this function and value, if there is one."""
    if function is operator.pow:
        return "pow" if type(value) is float else None
    name = getattr(function, "__name__", "")
    return name if FUNCTIONS.get(name) is function else None


def _arithmetic(op: str, neutral: int, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: SizeExpr, other: Any) -> SizeExpr:
        is_neutral = type(other) is int and other == neutral
        return self if is_neutral else SizeExpr(op, (other, self) if reflected else (self, other))

    return method


@dataclass(frozen=True, repr=False)
class SizeExpr:
    """`op` is a key of `FUNCTIONS`, or "symbol", whose one argument is its name."""

    op: str
    args: tuple[Any, ...]

    # So that a pass can build a graph over a module's sizes.
    __add__, __radd__ = _arithmetic("add", 0), _arithmetic("add", 0, True)
    __mul__, __rmul__ = _arithmetic("mul", 1), _arithmetic("mul", 1, True)
    __sub__, __floordiv__ = _arithmetic("sub", 0), _arithmetic("floordiv", 1)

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


def is_float(size: Any) -> bool:
    if not isinstance(size, SizeExpr):
        return isinstance(size, float)
    if size.op in ("symbol", "int", "floor", "ceil", "eq", "ne", "lt", "le"):
        return False
    return size.op in ("truediv", "float", "sqrt", "log", "pow") or any(map(is_float, size.args))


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

    @property
    def is_exact(self) -> bool:
        return self.least is not None and self.least == self.greatest

    def holds(self, evaluate: Evaluator) -> bool:
        value = evaluate(self.size)
        too_low = self.least is not None and value < self.least
        too_high = self.greatest is not None and value > self.greatest
        return not (too_low or too_high or value in self.excluded)

    def __str__(self) -> str:
        is_comparison = _INFIX.get(FUNCTIONS.get(self.size.op, symbol), ("", 1))[1] == 0
        if is_comparison and self.least == self.greatest and self.least in (0, 1):
            return f"{self.size}" if self.least else f"not {self.size}"
        if self.is_exact:
            return f"{self.size._text(1)} == {self.least}"
        signs = [(">=", self.least), ("<=", self.greatest), *(("!=", x) for x in self.excluded)]
        return ", ".join(f"{self.size._text(1)} {sign} {x}" for sign, x in signs if x is not None)


def nearest_unmet(cases: Sequence[Sequence[Requirement]], evaluate: Evaluator) -> Requirement:
    """For an error where no case holds. A case that is for other sizes of 0 or 1 explains least."""

    def distance(requires: Sequence[Requirement]) -> int:
        unmet = [x for x in requires if x.size.op == "symbol" and not x.holds(evaluate)]
        return sum(x.least == x.greatest or evaluate(x.size) < 2 for x in unmet)

    return next(x for x in min(cases, key=distance) if not x.holds(evaluate))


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
        if name := operation_of(atom.function, atom.value):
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


def _apply(op: str, *args: Any) -> Any:
    has_symbols = any(isinstance(x, SizeExpr) for x in args)
    return SizeExpr(op, args) if has_symbols else FUNCTIONS[op](*args)
