"""Divides the sizes that a program allows into regions, in each of which one run's guards hold."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from math import log, prod
from operator import floordiv, getitem, mod

from flowjit.ir.sizes import ShapeEnv, Sizes
from flowjit.runtime.template_code import encode_template
from flowjit.runtime.templates import run_template
from flowjit.runtime.words import Encoded

Range = tuple[int, int | None]  # The least and the greatest value of a size, which may have none.

# Up to this many combinations of sizes are all tested. Of more, about this many are.
_MAX_POINTS = 2**16
# A sampled combination has at most this product, which keeps the guards' arithmetic within words.
_MAX_PRODUCT = 2**26


def symbols_at(env: ShapeEnv, point: Sizes, fixed: Collection[int] = ()) -> Sizes:
    """A symbol for each size that is not `fixed`. Sizes of 0 and 1 make other code, so they are."""
    found = list(point)
    for k, value in enumerate(point):
        if value > 1 and k not in fixed:
            found[k] = env.atom(None, ("sizes", k), value)
            env.guard(found[k]).least = 2  # type: ignore[arg-type]
    return tuple(found)


def _sample(limits: Range, count: int) -> set[int]:
    """The first sizes, the last ones, and those around each power of two and midway between."""
    least, greatest = limits
    marks = [least + count // 2, *(k << bits for bits in range(25) for k in (2, 3))]
    spread = [x + step for x in marks for step in ((-1, 0, 1) if count > 150 else (0,))]
    ends = [] if greatest is None else [greatest - 1, greatest]
    found = {*range(least, least + max(count // 2, 4)), *spread[:: -(-50 // count)], *ends}
    return {x for x in found if least <= x and (greatest is None or x <= greatest)}


def _multiples(env: ShapeEnv, size: int) -> Iterator[int]:
    """A function that divides a size by a number may take another path where nothing is left."""
    for x in env.atoms:
        if x.function in (floordiv, mod) and x.arguments[0] is size and type(x.arguments[1]) is int:
            yield from (k * x.arguments[1] for k in (1, 2, 3))


class Domain:
    """Iterate over it for a point that no region has yet, and then `add` the region around that."""

    def __init__(self, ranges: Sequence[Range], first: Sizes, nearest_first: bool = False) -> None:
        """The points come from the smallest up, or else by their distance from `first`."""
        self.ranges, self._first, self._nearest_first = ranges, first, nearest_first
        counts = [_MAX_POINTS + 1 if high is None else high - low + 1 for low, high in ranges]
        self.is_exhaustive = prod(counts) <= _MAX_POINTS
        each = _MAX_POINTS if self.is_exhaustive else int(_MAX_POINTS ** (1 / len(ranges)) / 2)
        self._axes = [
            set(range(x[0], x[0] + count)) if count <= each else _sample(x, max(each, 2))
            for x, count in zip(ranges, counts, strict=True)
        ]
        for axis, x in zip(self._axes, first, strict=True):
            axis.add(x)
        self._regions: list[Callable[[Sizes], object]] = []
        self._pending = self._points(self._axes)

    def _points(self, axes: Sequence[set[int]]) -> list[Sizes]:
        """Those that are in no region, the next one last."""
        points: list[Sizes] = list(product(*axes))
        if not self.is_exhaustive:
            least = prod(low or 1 for low, _ in self.ranges)
            points = [x for x in points if prod(filter(None, x)) <= _MAX_PRODUCT * least]
        for contains in self._regions:
            points = [x for x in points if not contains(x)]
        if not self._nearest_first:
            return sorted(points, key=lambda x: (sum(x), x), reverse=True)
        distances = [
            {x: abs(log((x + 1) / (first + 1))) for x in axis}
            for axis, first in zip(axes, self._first, strict=True)
        ]
        return sorted(points, key=lambda x: (sum(map(getitem, distances, x)), x), reverse=True)

    def __iter__(self) -> Iterator[Sizes]:
        yield self._first
        while self._pending:
            yield self._pending.pop()

    def add(self, env: ShapeEnv, sizes: Sizes) -> list[Sizes]:
        """`sizes` are the symbols and the fixed sizes of a run that logged its guards in `env`.

        Returns the points that are new in the region, in their order.
        """
        template: Encoded | None = None
        with suppress(OverflowError):  # Such a region is left as the one point.
            template = encode_template(env, sizes, True)
        if template is None:
            return []
        self._regions.append(contains := partial(run_template, template, given=()))
        inside = {x: None for x in reversed(self._pending) if contains(x)}
        self._pending = [x for x in self._pending if x not in inside]
        for k, size in enumerate(sizes) if not self.is_exhaustive else ():
            if guard := env.guards.get(id(size)):
                ends = [x + step for x in (guard.least, guard.greatest) if x for step in (-1, 1)]
                self._sample_too(k, {*ends, *guard.excluded, *_multiples(env, size)})
        return list(inside)

    def _sample_too(self, k: int, values: set[int]) -> None:
        """A sample must not miss the far side of a threshold."""
        low, high = self.ranges[k]
        new = {
            x
            for x in values - self._axes[k]
            if low <= x <= (_MAX_PRODUCT if high is None else high)
        }
        if new:
            self._pending[:0] = self._points([*self._axes[:k], new, *self._axes[k + 1 :]])
            self._axes[k] |= new
