"""Symbolic sizes, on which the passes and the schedules run just as they do on ints.

A `Symbolic` has an example value, and a polynomial that gives its value at other shapes. Arithmetic
builds polynomials. A comparison answers from the example and logs a *guard*, and a conversion to an
int or a float logs that the value is the example's. So code that has run on symbolic sizes takes
the same path at any sizes that pass its guards, and no pass has to list its assumptions.

Hashing is the exception. Two sizes hash alike only if their polynomials are the same, and a lookup
that misses logs nothing. So a set or a dict may tell sizes apart only where it would be safe to
treat equal ones as different. Anything else must compare them.

Code is annotated with `int` wherever it also takes a `Symbolic`.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
Sizes = tuple[int, ...]
Monomial = tuple[int, ...]  # The numbers of the atoms that it multiplies, sorted.
Terms = dict[Monomial, int]  # Each monomial's coefficient.


@dataclass(slots=True, unsafe_hash=True)
class Span:
    """The offsets from `start` up to `stop`. Unlike a `range`, it may have symbolic ends."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def __bool__(self) -> bool:
        return self.start < self.stop


@dataclass
class Guard:
    """All that has been assumed of one polynomial's value."""

    subject: Symbolic
    least: int | None = None
    greatest: int | None = None
    excluded: set[int] = field(default_factory=set)
    is_pinned: bool = False  # Whether it must have the example's value.


@dataclass
class Atom:
    """A variable of the polynomials: `function(*arguments)`, or an input if it has no function."""

    function: Callable[..., Any] | None
    arguments: tuple[Any, ...]
    value: Any


class ShapeEnv:
    """The atoms and the guards of one run on symbolic sizes."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.size_type: Callable[[ShapeEnv, Terms, Any], Symbolic] = Symbolic
        self.guards: dict[int, Guard] = {}  # By the subject's `id`.
        self.polynomials: dict[frozenset[tuple[Monomial, int]], Symbolic] = {}
        self.results: dict[tuple[Any, ...], Any] = {}  # Of earlier operations.
        # May give an inexact quotient as a polynomial of the sizes, under a guard.
        self.identify: Callable[[Any], Any] = lambda quotient: quotient

    def atom(self, function: Callable[..., Any] | None, arguments: Any, value: Any) -> Any:
        self.atoms.append(Atom(function, arguments, value))
        terms: Terms = {(len(self.atoms) - 1,): 1}
        made = self.polynomials[frozenset(terms.items())] = self.size_type(self, terms, value)
        return made

    def polynomial(self, terms: Terms) -> Any:
        """The one `Symbolic` that has these terms, or an int if they are constant."""
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        found = self.polynomials.get(key := frozenset(terms.items()))
        if found is None:
            value = sum(c * math.prod(self.atoms[k].value for k in m) for m, c in terms.items())
            found = self.polynomials[key] = self.size_type(self, terms, value)
        return found

    def guard(self, subject: Symbolic) -> Guard:
        return self.guards.get(id(subject)) or self.guards.setdefault(id(subject), Guard(subject))


def last_atom(guard: Guard) -> int:
    return max(k for monomial in guard.subject.terms for k in monomial)


def _terms(size: Any) -> Terms:
    return size.terms if isinstance(size, Symbolic) else {(): int(size)}


def example(size: Any) -> Any:
    """The example's value, with no guard."""
    return size.value if isinstance(size, Symbolic) else size


def add_terms(left: Terms, right: Terms, scale: Any = 1) -> Terms:
    """`left + scale * right`, without the terms that cancel."""
    terms = left | {monomial: left.get(monomial, 0) + scale * c for monomial, c in right.items()}
    return {monomial: c for monomial, c in terms.items() if c}


def multiply_terms(left: Terms, right: Terms) -> Terms:
    terms: Terms = {}
    for one, a in left.items():
        for other, b in right.items():
            monomial = tuple(sorted(one + other))
            terms[monomial] = terms.get(monomial, 0) + a * b
    return terms


def _leading(terms: Terms) -> Monomial:
    return max(terms, key=lambda monomial: (len(monomial), monomial))


def _long_division(env: ShapeEnv, dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """Polynomials for which `dividend == whole * divisor + rest`."""
    if divisor == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    left, by = dict(_terms(dividend)), _terms(divisor)
    lead, whole, rest = _leading(by), {}, {}
    while left:
        monomial = _leading(left)
        others = tuple((Counter(monomial) - Counter(lead)).elements())
        if len(others) + len(lead) > len(monomial) or left[monomial] % by[lead]:
            rest[monomial] = left.pop(monomial)
            continue
        whole[others] = factor = left[monomial] // by[lead]
        left = add_terms(left, multiply_terms({others: factor}, by), -1)
    return env.polynomial(whole), env.polynomial(rest)


def _floor_divide(env: ShapeEnv, dividend: Any, divisor: Any) -> Any:
    whole, rest = _long_division(env, dividend, divisor)
    if type(rest) is int and not rest:
        return whole
    return whole + env.identify(call(operator.floordiv, rest, divisor))


def _remainder(env: ShapeEnv, dividend: Any, divisor: Any) -> Any:
    _, rest = _long_division(env, dividend, divisor)
    return 0 if type(rest) is int and not rest else call(operator.mod, rest, divisor)


def _guard_for(env: ShapeEnv, left: Any, right: Any) -> tuple[Guard, int, int] | None:
    """Writes `left - right` as `scale * subject + constant`, unless it is constant.

    So all the thresholds on one size share a guard.
    """
    difference = add_terms(_terms(left), _terms(right), -1)
    terms = {monomial: c for monomial, c in difference.items() if monomial}
    if not terms:
        return None
    scale = math.gcd(*terms.values()) * (1 if terms[max(terms)] > 0 else -1)
    subject = env.polynomial({monomial: c // scale for monomial, c in terms.items()})
    return env.guard(subject), scale, difference.get((), 0)


def _is_equal(env: ShapeEnv, left: Any, right: Any) -> bool:
    holds = bool(example(left) == example(right))
    if (found := _guard_for(env, left, right)) is None:
        return holds
    guard, scale, constant = found
    if holds:
        guard.is_pinned = True
    elif not constant % scale:
        guard.excluded.add(-constant // scale)
    return holds


def _is_less(env: ShapeEnv, left: Any, right: Any) -> bool:
    holds = bool(example(left) < example(right))
    low, high = (left, right) if holds else (right, left)
    if (found := _guard_for(env, high, low)) is None:
        return holds
    guard, scale, constant = found
    constant -= holds  # Now `scale * subject + constant` is at least 0.
    if scale > 0:
        least = -(constant // scale)
        guard.least = least if guard.least is None else max(guard.least, least)
    else:
        greatest = constant // -scale
        guard.greatest = greatest if guard.greatest is None else min(guard.greatest, greatest)
    return holds


_Rule = Callable[[ShapeEnv, Any, Any], Any]
_RULES: dict[Callable[..., Any], _Rule] = {
    operator.add: lambda env, a, b: env.polynomial(add_terms(_terms(a), _terms(b))),
    operator.sub: lambda env, a, b: env.polynomial(add_terms(_terms(a), _terms(b), -1)),
    operator.mul: lambda env, a, b: env.polynomial(multiply_terms(_terms(a), _terms(b))),
    operator.floordiv: _floor_divide,
    operator.mod: _remainder,
    operator.eq: _is_equal,
    operator.ne: lambda env, a, b: not a == b,  # noqa: SIM201
    operator.lt: _is_less,
    operator.le: lambda env, a, b: not b < a,
}
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le)


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    """Integers follow the function's rule, if it has one. Anything else becomes a new atom."""
    rule = _RULES.get(function)

    def method(self: Symbolic, other: Any) -> Any:
        kind = type(other)
        key: tuple[Any, ...]
        if issubclass(kind, Symbolic):
            key, kind = (method, id(self), id(other), None), type(other.value)
        elif isinstance(other, int | float):
            key = method, id(self), other, kind
        else:
            return NotImplemented
        found = self.env.results.get(key)
        if found is None:
            left, right = (other, self) if reflected else (self, other)
            if rule and type(self.value) is int and issubclass(kind, int):
                found = rule(self.env, left, right)
            else:
                found = call(function, left, right)
                found = pinned(found) if function in _COMPARISONS else found
            self.env.results[key] = found
        return found

    return method


def _operators(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _operator(function), _operator(function, reflected=True)


class Symbolic:
    """A value that depends on the sizes. Unless it is an int, its polynomial is a single atom."""

    __slots__ = ("env", "terms", "value")

    def __init__(self, env: ShapeEnv, terms: Terms, value: Any) -> None:
        self.env, self.terms, self.value = env, terms, value

    @property
    def atom_number(self) -> int | None:
        """None unless its polynomial is just one atom."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if len(monomial) == 1 and factor == 1 and not others else None

    def pinned(self) -> Any:
        """The example's value, under a guard that it has this value."""
        self.env.guard(self).is_pinned = True
        return self.value

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __pow__, __rpow__ = _operators(operator.pow)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def bit_length(self) -> Any:
        return call(int.bit_length, self)

    def __iter__(self) -> Any:
        """For an `opaque` function's tuple of results."""
        return iter([call(operator.getitem, self, k) for k in range(len(self.value))])

    def __repr__(self) -> str:
        """It logs no guard, since text is only for error messages."""
        return repr(self.value)


def pinned(value: Any) -> Any:
    """For what machine code depends on: the example's value, under a guard if it is symbolic."""
    return value.pinned() if isinstance(value, Symbolic) else value


def _examples(arguments: tuple[Any, ...], seen: list[Symbolic]) -> tuple[Any, ...]:
    """`arguments` with the example's values, in plain tuples too. Appends what it replaces."""
    values = []
    for x in arguments:
        if isinstance(x, Symbolic):
            seen.append(x)
            x = x.value
        elif type(x) is tuple:
            x = _examples(x, seen)
        values.append(x)
    return tuple(values)


def has_symbols(values: tuple[Any, ...]) -> bool:
    """Whether there is a `Symbolic` in these nested tuples."""
    return any(isinstance(x, Symbolic) or (isinstance(x, tuple) and has_symbols(x)) for x in values)


def inputs_of(size: Symbolic) -> set[int]:
    """The numbers of the input atoms that it depends on."""
    found = set()
    for k in {k for monomial in size.terms for k in monomial}:
        atom, inner = size.env.atoms[k], list[Symbolic]()
        _examples(atom.arguments, inner)
        found |= {k} if atom.function is None else {x for y in inner for x in inputs_of(y)}
    return found


def pin_all(values: tuple[Any, ...]) -> None:
    seen: list[Symbolic] = []
    _examples(values, seen)
    for size in seen:
        size.pinned()


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a pure function on the example's values, and logs no guard.

    If any is symbolic, the result is an atom, for which the function is called again at each shape.
    """
    seen: list[Symbolic] = []
    values = _examples(arguments, seen)
    if not seen:
        return function(*arguments)
    # The text tells 1 from 1.0, and 0.0 from -0.0.
    env, key = seen[0].env, (function, *(repr(x) if type(x) is float else x for x in arguments))
    found = env.results.get(key)
    if found is None:
        found = env.results[key] = env.atom(function, arguments, function(*values))
    return found


def opaque(function: F) -> F:
    """Makes a function go through `call`. Use it where guards would split shapes too finely.

    If it returns a tuple, the tuple's length must not depend on the sizes.
    """
    return cast(F, wraps(function)(lambda *arguments: call(function, *arguments)))


def _extreme(choose: Callable[..., int], sizes: tuple[Any, ...]) -> int:
    symbolic = {id(x): x for x in sizes if isinstance(x, Symbolic)}
    if not symbolic:
        return choose(sizes)
    others = [x for x in sizes if id(x) not in symbolic]
    distinct = [*symbolic.values(), *([choose(others)] if others else [])]
    return cast(int, call(choose, *distinct) if len(distinct) > 1 else distinct[0])


def minimum(*sizes: int) -> int:
    """Unlike `min`, it logs no guard."""
    return _extreme(min, sizes)


def maximum(*sizes: int) -> int:
    return _extreme(max, sizes)


def total(sizes: Sequence[int]) -> int:
    """Their sum, as an atom. Adding many polynomials one by one would take quadratic time."""
    return sizes[0] if len(sizes) == 1 else cast(int, call(sum, tuple(sizes)))


def exact_quotient(dividend: int, divisor: int) -> int:
    """`dividend // divisor` as a polynomial. What does not divide exactly is pinned.

    An atom would hide that two addresses are the same.
    """
    symbolic: list[Symbolic] = []
    _examples((dividend, divisor), symbolic)
    if not symbolic:
        return dividend // divisor
    whole, rest = _long_division(symbolic[0].env, dividend, divisor)
    return cast(int, whole + int(rest // divisor))
