"""Stable argsort and top-k for a GPU, whose block of threads shares out each "vector" loop.

A block finds the least keys of a row by a radix select, and orders them by a bitonic sort. Longer
results are sorted a tile at a time, and then merged.
"""

from collections.abc import Callable
from math import floor, prod, sqrt

from flowjit.ir import affine, build, sizes
from flowjit.ir.dtypes import I32, I64, DType, value_range
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, apply, cast, const, eq, index, maximum, minimum, ne, select
from flowjit.ops.routines import binary_search, sort_select

# The most elements that a block sorts. With the histograms, they just fit in its shared memory.
TILE = 2048
# Each thread counts its own keys' digits, so that no atomics are needed.
_THREADS, _DIGIT_BITS = 256, 4
_DIGITS = 1 << _DIGIT_BITS
# Fewer rows than `_MANY_ROWS` leave a GPU idle, so long ones are cut into chunks.
SHORTEST_CHUNK, _MANY_ROWS = 8192, 256
_LONGEST_ROW = 2**31 - 1  # A block keeps its counts and indices in int32.


class _RadixSelect:
    """Finds the `k`th least (key, index) pair a digit at a time, from the key's highest digit.

    It stops once all pairs with the digits found so far are wanted, so only ties reach the index.
    """

    def __init__(self, b: RoutineBuilder, keys: Buffer, counts: Buffer, n: Expr, k: Expr) -> None:
        self.b, self.keys, self.counts, self.n = b, keys, counts, n
        self.wanted, self.left = b.variable(k, "wanted"), b.variable(n, "left")
        zeros = const(keys.dtype, 0), const(I32, 0)
        self.prefixes = [b.variable(x, "prefix") for x in zeros]
        self.masks = [b.variable(x, "mask") for x in zeros]
        self.sign = value_range(keys.dtype)[0]
        for part, prefix in enumerate(self.prefixes):
            with b.loop("done", 0, prefix.dtype.bits, _DIGIT_BITS) as done:
                shift = b.let(cast(prefix.dtype.bits - _DIGIT_BITS - done, prefix.dtype), "shift")
                is_needed = self.left > self.wanted
                with b.when(is_needed & ((cast(n, I32) >> shift) > 0) if part else is_needed):
                    self._count(part, shift)
                    self._choose(part, shift)

    def _own_pairs(self, thread: Expr, visit: Callable[[Expr, Expr], None]) -> None:
        with self.b.loop("i", thread, self.n, _THREADS) as i:
            visit(self.b.load(self.keys, i, name="key"), self.b.let(cast(i, I32), "place"))

    def _increment(self, slot: Expr, by: Expr) -> None:
        self.b.store(self.counts, slot, self.b.load(self.counts, slot) + cast(by, I32))

    def _count(self, part: int, shift: Expr) -> None:
        """Leaves the count of each digit in the first thread's histogram."""
        b, counts = self.b, self.counts

        def count(key: Expr, place: Expr) -> None:
            pair = key ^ self.sign, place  # The flipped sign puts negative keys first.
            same = [eq(x & m, p) for x, m, p in zip(pair, self.masks, self.prefixes, strict=True)]
            digit = cast((pair[part] >> shift) & (_DIGITS - 1), I64)
            self._increment(b.let(digit * _THREADS + thread, "slot"), same[0] & same[1])

        with b.loop("thread", 0, _THREADS, kind="vector") as thread:
            with b.loop("digit", 0, _DIGITS) as digit:
                b.store(counts, digit * _THREADS + thread, 0)
            self._own_pairs(thread, count)
        # Two rounds add up the threads' histograms, sixteen at a time.
        for bits, stop in (4, _THREADS), (0, 16):
            with b.loop("j", 0, _DIGITS << bits, kind="vector") as j:
                first = b.let((j >> bits) * _THREADS + (j & ((1 << bits) - 1)), "first")
                total = b.variable(const(I32, 0), "total")
                with b.loop("other", 0, stop, 1 << bits) as other:
                    b.assign(total, total + b.load(counts, first + other))
                b.store(counts, first, total)

    def _choose(self, part: int, shift: Expr) -> None:
        b, prefix, mask = self.b, self.prefixes[part], self.masks[part]
        chosen, skipped, before = (b.variable(index(0), x) for x in ("chosen", "skipped", "before"))
        with b.loop("digit", 0, _DIGITS) as digit:
            count = b.let(cast(b.load(self.counts, digit * _THREADS), I64), "count")
            with b.when(before < self.wanted):
                b.assign_all((chosen, skipped, self.left), (digit, before, count))
            b.assign(before, before + count)
        b.assign(self.wanted, self.wanted - skipped)
        b.assign(prefix, prefix | (cast(chosen, prefix.dtype) << shift))
        b.assign(mask, mask | (const(mask.dtype, _DIGITS - 1) << shift))

    def _is_selected(self, key: Expr, place: Expr) -> Expr:
        known, bound = key & self.masks[0], self.prefixes[0] ^ self.sign
        return (known < bound) | (eq(known, bound) & ((place & self.masks[1]) <= self.prefixes[1]))

    def collect(self, keys: Buffer, places: Buffer) -> None:
        """Stores the `k` least pairs, in no particular order."""
        b = self.b

        def append(key: Expr, place: Expr) -> None:
            with b.when(self._is_selected(key, place)):
                b.store(keys, at, key)
                b.store(places, at, place)
                b.assign(at, at + 1)

        with b.loop("thread", 0, _THREADS, kind="vector") as thread:
            b.store(self.counts, thread, 0)
            self._own_pairs(thread, lambda *pair: self._increment(thread, self._is_selected(*pair)))
        with b.loop("thread", 0, _THREADS, kind="vector") as thread:
            at = b.variable(index(0), "at")
            with b.loop("earlier", 0, thread) as earlier:
                b.assign(at, at + cast(b.load(self.counts, earlier), I64))
            self._own_pairs(thread, append)


def _bitonic_sort(b: RoutineBuilder, keys: Buffer, places: Buffer, n: Expr) -> None:
    """Every comparator puts the lesser pair first, so those past the end can be left out."""
    with b.loop("level", 0, (TILE - 1).bit_length()) as level, b.when((index(1) << level) < n):
        with b.loop("step", 0, level + 1) as step:
            half = b.let(index(1) << (level - step), "half")
            flipped = b.let(select(eq(step, 0), 2 * half - 1, half), "flipped")
            with b.loop("pair", 0, n >> 1, kind="vector") as pair:
                high = b.let(pair + (pair & -half) + half, "high")
                with b.when(high < n):
                    ends = b.let(high ^ flipped, "low"), high
                    (x, y), (i, j) = ([b.load(z, at) for at in ends] for z in (keys, places))
                    with b.when((y < x) | (eq(y, x) & (j < i))):
                        for at, key, place in zip(ends, (y, x), (j, i), strict=True):
                            b.store(keys, at, key)
                            b.store(places, at, place)


@RoutineBuilder.define("least_keys")
def _least_keys(b: RoutineBuilder, dtype: DType, of_chunks: bool) -> None:
    """The `k` least keys in order, and their indices. `k` is at most `TILE`.

    With `of_chunks`, the keys are this routine's results for chunks of a row, of `length` each.
    """
    n, k = b.size("n"), b.size("k")
    given = b.array("given", dtype, "in")
    if of_chunks:
        length, within = b.size("length"), b.array("within", I64, "in")
    least, order = b.array("least", dtype, "out"), b.array("order", I64, "out")
    keys, places = b.allocate("keys", dtype, k), b.allocate("places", I32, k)
    counts = b.allocate("counts", I32, _DIGITS * _THREADS)
    with b.when(k < n):
        _RadixSelect(b, given, counts, n, k).collect(keys, places)
    with b.otherwise(), b.loop("i", 0, n, kind="vector") as i:
        b.store(keys, i, b.load(given, i))
        b.store(places, i, cast(i, I32))
    _bitonic_sort(b, keys, places, k)
    with b.loop("i", 0, k, kind="vector") as i:
        place = b.let(cast(b.load(places, i), I64), "place")
        if of_chunks:
            place = apply("quot", place, k) * length + b.load(within, place)
        b.store(least, i, b.load(keys, i))
        b.store(order, i, place)


@RoutineBuilder.define("merge_runs")
def _merge_runs(b: RoutineBuilder, dtype: DType) -> None:
    """Merges the sorted runs of `1 << level` in pairs. Each element searches the other run.

    A batch element is the tile at `starts`. In runs of one tile, indices count from its start.
    """
    n, level = b.size("n"), b.size("level")
    start = b.load(b.array("starts", I64, "in"), 0, name="start")
    keys, order = b.array("keys", dtype, "in", True), b.array("order", I64, "in", True)
    merged, new_order = b.array("merged", dtype, "out", True), b.array("moved", I64, "out", True)
    first, width = b.let(apply("rem", start, n), "first"), b.let(index(1) << level, "width")
    row, shift = b.let(start - first, "row"), b.let(select(eq(width, TILE), first, 0), "shift")
    other = b.let(minimum((first ^ width) & -width, n), "other")
    stop, is_second = b.let(minimum(other + width, n), "stop"), b.let(ne(first & width, 0))
    with b.loop("i", 0, TILE, kind="vector") as i:
        key, found = b.load(keys, start + i, name="key"), b.variable(other, "found")
        with b.loop("step", 0, level + 1) as step:
            probe = b.let(found + (width >> step), "probe")
            element = b.load(keys, row + maximum(minimum(probe, stop) - 1, 0), name="element")
            b.assign(found, binary_search.advance(found, probe, stop, element, key, is_second))
        at = b.let(row + (first & ~width) + i + found - other, "at")
        b.store(merged, at, key)
        b.store(new_order, at, b.load(order, start + i) + shift)


def _least_of_chunks(values: Value, descending: bool, length: int, k: int) -> tuple[Value, ...]:
    """`_least_keys` of each chunk. The greatest key fills up the last one, and loses every tie."""
    *batch, n = values.shape
    shape, size = (*batch, -(-n // length), length), build.size(n)
    places = build.iota(shape, [*[0] * len(batch), length, 1])
    clamped = build.map_(lambda i, n: minimum(i, n - 1), places, size)
    keys = sort_select.keys_of(build.gather(values, len(batch), clamped), descending)
    greatest = value_range(keys.dtype)[1]
    keys = build.map_(lambda key, i, n: select(i < n, key, greatest), keys, places, size)
    return build.call(_least_keys(keys.dtype, False), shape[:-1], (length, k), keys, (k,), (k,))


def _merge_argsort(values: Value, descending: bool) -> Value:
    keys, order = _least_of_chunks(values, descending, TILE, TILE)
    tiles, n = keys.shape[:-1], keys.shape[-2] * TILE
    starts, shape = build.iota(tiles, affine.row_major(keys.shape)[:-1]), (*tiles[:-1], n)
    level = (TILE - 1).bit_length()
    # A comparison lets a symbolic length vary between powers of two, where `range` would pin it.
    while 1 << level < values.shape[-1]:
        arrays = starts, keys, order, shape, shape
        keys, order = build.call(_merge_runs(keys.dtype), tiles, (n, level), *arrays)
        level += 1
    return order


def argsort(values: Value, descending: bool, k: int, may_split: bool) -> Value:
    """At least the first `k` indices that sort each row. `k` must be positive."""
    *batch, n = values.shape
    if k > TILE:
        return _merge_argsort(values, descending)
    if n > _LONGEST_ROW or (may_split and n > 2 * SHORTEST_CHUNK and prod(batch) < _MANY_ROWS):
        # This length gives the chunks and their results about the same work.
        length = sizes.maximum(sizes.call(floor, sizes.call(sqrt, n * k)), SHORTEST_CHUNK)
        keys, within = _least_of_chunks(values, descending, length, k)
        routine, counts = _least_keys(keys.dtype, True), (keys.shape[-2] * k, k, length)
        return build.call(routine, tuple(batch), counts, keys, within, (k,), (k,))[1]
    keys = sort_select.keys_of(values, descending)
    return build.call(_least_keys(keys.dtype, False), tuple(batch), (n, k), keys, (k,), (k,))[1]
