"""Stable argsort, top-k and k-th element of each row, over integer keys."""

from flowjit.ir import build
from flowjit.ir.dtypes import BOOL, I32, I64, U32, U64, DType, compute_type, value_range
from flowjit.ir.formulas.basic import bits_of, is_nan
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import RoutineBuilder, Size
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, cast, const, eq, index, minimum, ne, select

# Up to this length, comparing all pairs is faster than a radix sort.
LONGEST_COMPARED = 128
# The largest k for which top-k uses insertion.
MOST_INSERTED = 32
_DIGITS = 256


def key_of(x: Expr) -> Expr:
    if x.dtype in (U32, U64):
        return bits_of(x) ^ value_range(bits_of(x).dtype)[0]
    if not x.dtype.is_floating_point:
        return x if x.dtype is I64 else cast(x, I32)
    wide = cast(x, compute_type(x.dtype))
    bits = bits_of(wide + 0.0)  # The sum turns -0.0 into 0.0.
    top = value_range(bits.dtype)[1]
    return select(is_nan(wide), top, bits ^ ((bits >> (bits.dtype.bits - 1)) & top))


def keys_of(values: Value, descending: bool) -> Value:
    """Integer keys whose ascending order is the order wanted. NaN is the greatest value."""
    flag = build.size(descending, BOOL)
    return build.map_(lambda x, back: select(back, ~key_of(x), key_of(x)), values, flag)


@RoutineBuilder.define("rank_sort")
def _rank_sort(b: RoutineBuilder, dtype: DType) -> None:
    n = b.size("n")
    keys = b.array("keys", dtype, "in")
    order = b.array("order", I64, "out")
    ranks = b.allocate("ranks", dtype, n)
    with b.loop("i", 0, n, kind="vector") as i:
        key, place = b.load(keys, i, name="key"), b.let(cast(i, dtype), "place")
        rank = b.variable(const(dtype, 0), "rank")
        with b.loop("j", 0, n) as j:
            other = b.load(keys, j, name="other")
            before = (other < key) | (eq(other, key) & (cast(j, dtype) < place))
            b.assign(rank, rank + cast(before, dtype))
        b.store(ranks, i, rank)
    with b.loop("i", 0, n, kind="vector") as i:
        b.store(order, cast(b.load(ranks, i), I64), i)


def _digit(key: Expr, place: Size) -> Expr:
    """The sign bit is flipped, so that negative keys come first."""
    return (cast(key ^ value_range(key.dtype)[0], I64) >> (8 * place)) & (_DIGITS - 1)


def _clear(b: RoutineBuilder, counts: Buffer, length: int) -> None:
    with b.loop("d", 0, length, kind="vector") as d:
        b.store(counts, d, 0)


def _count(b: RoutineBuilder, counts: Buffer, slot: Expr) -> Expr:
    """Increments a counter, and returns its old value."""
    slot = b.let(slot, "slot")
    before = b.load(counts, slot, name="before")
    b.store(counts, slot, before + 1)
    return before


@RoutineBuilder.define("radix_sort")
def _radix_sort(b: RoutineBuilder, dtype: DType) -> None:
    """An LSD radix sort. It skips each byte in which all keys agree."""
    n = b.size("n")
    given = b.array("given", dtype, "in")
    order = b.array("order", I64, "out")
    keys, indices = b.allocate("keys", dtype, n * 2), b.allocate("indices", I64, n * 2)
    counts = b.allocate("counts", I64, _DIGITS * dtype.itemsize)
    _clear(b, counts, _DIGITS * dtype.itemsize)
    with b.loop("i", 0, n, kind="vector") as i:
        b.store(keys, i, b.load(given, i))
        b.store(indices, i, i)
    with b.loop("i", 0, n) as i:
        key = b.load(given, i, name="key")
        for k in range(dtype.itemsize):
            _count(b, counts, _digit(key, k) + k * _DIGITS)
    source = b.variable(index(0), "source")
    with b.loop("byte", 0, dtype.itemsize) as byte:
        first = b.let(byte * _DIGITS, "first")
        with b.when(ne(b.load(counts, first + _digit(b.load(given, 0), byte)), n)):
            start = b.variable(n - source, "start")
            with b.loop("d", first, first + _DIGITS) as d:
                count = b.load(counts, d, name="count")
                b.store(counts, d, start)
                b.assign(start, start + count)
            with b.loop("i", source, source + n) as i:
                key, place = b.load(keys, i, name="key"), b.load(indices, i, name="place")
                at = _count(b, counts, first + _digit(key, byte))
                b.store(keys, at, key)
                b.store(indices, at, place)
            b.assign(source, n - source)
    with b.loop("i", 0, n, kind="vector") as i:
        b.store(order, i, b.load(indices, source + i))


def argsort(keys: Value) -> Value:
    *batch, n = keys.shape
    routine = (_rank_sort if n <= LONGEST_COMPARED else _radix_sort)(keys.dtype)
    return build.call(routine, tuple(batch), (n,), keys, (n,))[0]


@RoutineBuilder.define("insertion_topk")
def _insertion_topk(b: RoutineBuilder, dtype: DType) -> None:
    n, k = b.size("n"), b.size("k")
    keys = b.array("keys", dtype, "in")
    order = b.array("order", I64, "out")
    best = b.allocate("best", dtype, k)
    worst = b.variable(const(dtype, 0), "worst")
    with b.loop("i", 0, n) as i:
        key = b.load(keys, i, name="key")
        with b.when((key < worst) | (i < k)):
            top = b.let(minimum(i, k - 1), "top")
            at = b.variable(top, "at")
            # Every slot is visited, since a loop of varying length would be mispredicted.
            with b.loop("back", 0, top) as back:
                j = b.let(top - 1 - back, "j")
                other, place = b.load(best, j, name="other"), b.load(order, j, name="place")
                b.store(best, at, other)
                b.store(order, at, place)
                b.assign(at, at - cast(key < other, I64))
            b.store(best, at, key)
            b.store(order, at, i)
            b.assign(worst, b.load(best, top))


def topk_by_insertion(keys: Value, k: int) -> Value:
    """The first `k` of `argsort(keys)`, for a `k` of at least 1."""
    *batch, n = keys.shape
    return build.call(_insertion_topk(keys.dtype), tuple(batch), (n, k), keys, (k,))[0]


@RoutineBuilder.define("radix_select")
def _radix_select(b: RoutineBuilder, dtype: DType) -> None:
    """From the highest byte down, keeps only the keys in the bucket that holds the wanted rank."""
    n = b.size("n")
    keys = b.array("keys", dtype, "inout")
    ranks = b.array("ranks", I64, "in")
    found = b.array("found", I64, "out")
    indices, counts = b.allocate("indices", I64, n), b.allocate("counts", I64, _DIGITS)
    with b.loop("i", 0, n, kind="vector") as i:
        b.store(indices, i, i)
    rank, left = b.variable(b.load(ranks, 0), "rank"), b.variable(n, "left")
    with b.loop("done", 0, dtype.itemsize) as done, b.when(left > 1):
        byte = b.let(dtype.itemsize - 1 - done, "byte")
        _clear(b, counts, _DIGITS)
        with b.loop("i", 0, left) as i:
            _count(b, counts, _digit(b.load(keys, i), byte))
        total, skipped, selected = (
            b.variable(index(0), x) for x in ("total", "skipped", "selected")
        )
        with b.loop("d", 0, _DIGITS) as d:
            b.assign(total, total + b.load(counts, d))
            b.assign(skipped, select(total <= rank, total, skipped))
            b.assign(selected, selected + cast(total <= rank, I64))
        kept = b.variable(index(0), "kept")
        with b.loop("i", 0, left) as i:
            key, place = b.load(keys, i, name="key"), b.load(indices, i, name="place")
            b.store(keys, kept, key)
            b.store(indices, kept, place)
            b.assign(kept, kept + cast(eq(_digit(key, byte), selected), I64))
        b.assign(rank, rank - skipped)
        b.assign(left, kept)
    b.store(found, 0, b.load(indices, rank))


def kth_index(keys: Value, ranks: Value) -> Value:
    """Element `ranks` of `argsort(keys)` in each row. `ranks` has a last dimension of 1."""
    *batch, n = keys.shape
    return build.call(_radix_select(keys.dtype), tuple(batch), (n,), keys, ranks, (1,))[1]


@RoutineBuilder.define("filter_up_to")
def _filter_up_to(b: RoutineBuilder, dtype: DType) -> None:
    n = b.size("n")
    keys = b.array("keys", dtype, "in")
    limits = b.array("limits", I64, "in")
    indices = b.array("indices", I64, "out")
    last = b.load(limits, 0, name="last")
    limit, kept = b.load(keys, last, name="limit"), b.variable(index(0), "kept")
    with b.loop("i", 0, n) as i:
        key = b.load(keys, i, name="key")
        with b.when((key < limit) | (eq(key, limit) & (i <= last))):
            b.store(indices, kept, i)
            b.assign(kept, kept + 1)


def topk_by_selection(keys: Value, k: int) -> Value:
    """The first `k` of `argsort(keys)`. It selects the k-th key, and sorts only those up to it."""
    *batch, n = keys.shape
    last = kth_index(keys, build.broadcast(build.size(k - 1), (*batch, 1)))
    (indices,) = build.call(_filter_up_to(keys.dtype), tuple(batch), (n,), keys, last, (k,))
    selected = build.gather(build.materialize(keys), len(batch), indices)
    return build.gather(indices, len(batch), argsort(selected))
