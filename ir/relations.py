"""Chooses symbols for a list of sizes, from samples of that list.

A stride must become a product of the sizes' symbols and not a symbol of its own, or fusion could
not see that two accesses are the same.
"""

import math
import operator
from typing import Any

from flowjit.ir.sizes import ShapeEnv, Sizes, Symbolic


def _direction(column: Sizes) -> tuple[Sizes, int]:
    """The column as a multiple of the shortest one in its direction."""
    scale = math.gcd(*column) * (1 if column[-1] > 0 else -1)
    return tuple(x // scale for x in column), scale


class _Relations:
    """Writes a column, the values of one size in each sample, in terms of earlier columns."""

    def __init__(self) -> None:
        self.known: dict[Sizes, Any] = {}
        self.by_direction: dict[Sizes, tuple[Any, int]] = {}

    def add(self, column: Sizes, size: Any) -> None:
        direction, scale = _direction(column)
        self.known[column] = size
        self.by_direction.setdefault(direction, (size, scale))

    def _multiple(self, column: Sizes) -> Any:
        if len(set(column)) == 1:
            return column[0]
        direction, scale = _direction(column)
        size, own = self.by_direction.get(direction, (None, 1))
        return None if size is None or scale % own else scale // own * size

    def find(self, column: Sizes) -> Any:
        """Strides are products of sizes, and padding and `cat` make sums. None if neither fits."""
        for other, size in self.known.items():
            if not any(map(operator.mod, column, other)):
                factor = self._multiple(tuple(map(operator.floordiv, column, other)))
                if factor is not None:
                    return factor * size
        for other, size in self.known.items():
            scale, rest = divmod(max(column) - min(column), max(other) - min(other))
            for factor in (1,) if rest else (scale, -scale, 1):
                term = self._multiple(
                    tuple(a - factor * b for a, b in zip(column, other, strict=True))
                )
                if term is not None:
                    return factor * size + term
        return None


def _changes(column: Sizes) -> Sizes:
    return tuple(x - column[-1] for x in column)


class _Quotients:
    """Recognises a quotient that is one of the sizes, plus a constant, in every sample.

    A strided convolution computes the height of its result, and the next op is given that height.
    Fusion must see that they are one size.
    """

    def __init__(self, samples: list[Sizes], known: dict[Sizes, Any]) -> None:
        self.samples = samples
        self.by_changes = {_changes(column): size for column, size in reversed(known.items())}

    def _value(self, size: Any, sample: Sizes) -> int | None:
        """The size's value in the sample, or None unless it is a polynomial of the inputs."""
        if not isinstance(size, Symbolic):
            return size if type(size) is int else None
        found = 0
        for monomial, factor in size.terms.items():
            atoms = [size.env.atoms[k] for k in monomial]
            if any(x.function is not None or x.arguments[0] != "sizes" for x in atoms):
                return None
            found += factor * math.prod(sample[x.arguments[1]] for x in atoms)
        return found

    def __call__(self, quotient: Any) -> Any:
        if not isinstance(quotient, Symbolic) or (number := quotient.atom_number) is None:
            return quotient
        column = []
        for sample in self.samples:
            left, right = (self._value(x, sample) for x in quotient.env.atoms[number].arguments)
            if left is None or not right:
                return quotient
            column.append(left // right)
        if (size := self.by_changes.get(_changes(tuple(column)))) is None:
            return quotient
        same = size + (quotient.value - size.value)
        return same if same == quotient else quotient  # The comparison logs the guard.


def generalise(env: ShapeEnv, samples: list[Sizes]) -> Sizes:
    """The last sample with symbols for the sizes that change, and as few symbols as fit them all.

    A relation that holds by chance does no harm, since the template checks every size.
    """
    columns, relations = list(zip(*samples, strict=True)), _Relations()
    changing = {column: k for k, column in enumerate(columns) if min(column) < max(column)}
    for column in sorted(changing, key=lambda column: abs(sum(column))):
        size = relations.find(column)
        if size is None:
            size = env.atom(None, ("sizes", changing[column]), column[-1])
            env.guard(size).excluded.update((-1, 0, 1))
        relations.add(column, size)
    env.identify = _Quotients(samples, relations.known)
    return tuple(relations.known.get(column, column[-1]) for column in columns)
