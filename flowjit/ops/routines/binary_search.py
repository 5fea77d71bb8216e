"""Branch-free binary search, and a merge sort built on it. Both are graphs of gathers."""

from itertools import count

from flowjit.ir import build
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, eq, maximum, minimum, ne, select

_STEPS_IN_A_KERNEL = 4


def _advance(found: Expr, probe: Expr, stop: Expr, element: Expr, value: Expr, right: Expr) -> Expr:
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
        found = build.map_(_advance, found, probe, stop, element, values, right)
        if (done + 1) % _STEPS_IN_A_KERNEL == 0:
            found = build.materialize(found)
    return found


def merge_argsort(keys: Value) -> Value:
    """A stable argsort of each row. To merge two runs, each element searches the other run."""
    last, n = len(keys.shape) - 1, keys.shape[-1]
    own = build.iota(keys.shape, [0] * last + [1])
    keys, order, length = build.materialize(keys), build.materialize(own), build.size(n)
    for level in range((n - 1).bit_length()):
        width = build.size(1 << level)
        start = build.map_(lambda i, w, n: minimum((i ^ w) & -w, n), own, width, length)
        stop = build.map_(lambda s, w, n: minimum(s + w, n), start, width, length)
        second = build.map_(lambda i, w: ne(i & w, 0), own, width)
        found = search(keys, keys, start, stop, second, 1 << level)
        place = build.map_(lambda i, w, f, s: (i & ~w) + f - s, own, width, found, start)
        keys, order = (build.scatter(x, last, place, x, False) for x in (keys, order))
    return order
