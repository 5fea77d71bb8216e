"""Branch-free binary search, as a graph of gathers."""

from itertools import count

from flowjit.ir import build
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, eq, maximum, minimum, ne, select

_STEPS_IN_A_KERNEL = 4


def advance(found: Expr, probe: Expr, stop: Expr, element: Expr, value: Expr, right: Expr) -> Expr:
    """One step of the search. `element` is the one just before `probe`."""
    before = (element < value) | (right & eq(element, value))
    if value.dtype.is_floating_point:
        before = before | ne(value, value)
    return select(before & (probe <= stop), probe, found)


def search(
    table: Value, values: Value, start: Value, stop: Value, right: Value, most: int
) -> Value:
    """The insertion point of each value in its sorted, non-empty row, from `start` to `stop`.

    Those are at most `most` apart. Where `right` holds, a value goes after equal elements.
    """
    found = build.broadcast(start, values.shape)
    steps = next(k for k in count(0, _STEPS_IN_A_KERNEL) if most < 1 << k)
    for done in range(steps):
        probe = build.map_(Expr.__add__, found, build.size(1 << (steps - 1 - done)))
        at = build.map_(lambda p, s: maximum(minimum(p, s) - 1, 0), probe, stop)
        element = build.gather(table, len(table.shape) - 1, at)
        found = build.map_(advance, found, probe, stop, element, values, right)
        if (done + 1) % _STEPS_IN_A_KERNEL == 0:
            found = build.materialize(found)
    return found
