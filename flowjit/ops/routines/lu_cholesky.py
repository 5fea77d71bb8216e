"""Blocked LU and Cholesky factorisation, and triangular solves, for matrices of any order.

Each works down the diagonal a panel at a time. A routine factors the panel, and a matrix product
then updates the trailing matrix.
"""

from collections.abc import Callable, Iterator

from flowjit.ir import affine, build, combiners, graph
from flowjit.ir.affine import Affine, Index
from flowjit.ir.dtypes import I32, I64, DType, same_size_integer
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, apply, cast, const, eq, fma, maximum, minimum, ne, select
from flowjit.ir.sizes import Span
from flowjit.ops.routines import LARGEST_UNBLOCKED
from flowjit.ops.routines.rows import permuted
from flowjit.ops.routines.small_matrices import magnitude, record_failure

# Cholesky's trailing update goes this many rows at a time, to skip most of the lower triangle.
_BAND = 192

_Factor = Callable[[Expr], Expr]


def _panels(n: int) -> Iterator[range]:
    step = n if n <= LARGEST_UNBLOCKED else 32 if n <= 2048 else n // 64
    return (range(first, min(first + step, n)) for first in range(0, n, step or 1))


def transposed(matrix: Value) -> Value:
    rank = len(matrix.shape)
    return permuted(matrix, [*range(rank - 2), rank - 1, rank - 2])


def _recursive_panels(n: int) -> Iterator[tuple[range, range, range]]:
    """Yields each panel, the finished rows to apply after it, and the rows that they update.

    This is the order of a recursive factorisation by halves, in which most products have a large K.
    """
    for number, panel in enumerate(panels := list(_panels(n)), 1):
        span = (number & -number) * len(panels[0])
        done = range(panel.start + len(panels[0]) - span, panel.stop)
        yield panel, done, range(panel.stop, min(panel.stop + span, n))


def _corner(matrix: Value, row: int, column: int) -> Index:
    k = len(matrix.shape) - 2
    return (*affine.identity(k), Affine(row, ((k, 1),)), Affine(column, ((k + 1, 1),)))


def _block(matrix: Value, rows: range, columns: range | Span) -> Value:
    width = columns.size if isinstance(columns, Span) else len(columns)
    shape = (*matrix.shape[:-2], len(rows), width)
    return build.reindex(matrix, shape, _corner(matrix, rows.start, columns.start))


def _copied(matrix: Value, rows: range, columns: range | Span) -> Value:
    """A copy of a block, since a product that read the matrix could not update it in place."""
    return build.materialize(_block(matrix, rows, columns))


def _minus_product(target: Value, left: Value, right: Value, row: int, column: int) -> Value:
    """Subtracts `left @ right` from the block of `target` that starts at `row` and `column`."""
    k, shape = len(target.shape) - 2, (*left.shape[:-1], right.shape[-1])
    if 0 in shape:
        return target
    domain, corner = (*shape, left.shape[-1]), _corner(target, row, column)
    product = build.contract(
        build.broadcast(left, domain, [*range(k), k, k + 2]),
        build.broadcast(right, domain, [*range(k), k + 2, k + 1]),
        [k + 2],
    )
    rest = build.map_(Expr.__sub__, build.reindex(target, shape, corner), product)
    return graph.Update(target.dtype, target.shape, (target, rest), corner)


def _minus_rows(
    b: RoutineBuilder, rows: Buffer, pitch: Expr, at: Expr, first: Expr, row: Expr, factor: _Factor
) -> Expr:
    """Element `at` of `row`, minus `factor(k)` times that of each row k from `first` up to it."""
    rest = b.variable(b.load(rows, row * pitch + at), "rest")
    with b.loop("k", first, row) as k:
        b.assign(rest, fma(-factor(k), b.load(rows, k * pitch + at), rest))
    return rest


def _swap(b: RoutineBuilder, buffer: Buffer, i: Expr, j: Expr) -> None:
    one, other = b.load(buffer, i), b.load(buffer, j)
    b.store(buffer, i, other)
    b.store(buffer, j, one)


@RoutineBuilder.define("lu_panel")
def _lu_panel(b: RoutineBuilder, dtype: DType) -> None:
    """The panel is copied out transposed, so that the long loops run along its columns."""
    m, n, first, width, pitch = map(b.size, ("m", "n", "first", "width", "pitch"))
    a = b.array("matrix", dtype, "inout")
    pivots, status = (b.array(x, I32, "inout") for x in ("pivots", "status"))
    last, height = b.let(first + width, "last"), b.let(m - first, "height")
    panel, info = b.allocate("panel", dtype, width * pitch), b.load(status, 0, name="info")
    with b.loop("i", 0, height, kind="vector") as i, b.loop("j", 0, width) as j:
        b.store(panel, j * pitch + i, b.load(a, (first + i) * n + first + j))
    with b.loop("k", 0, width) as k:
        integer = same_size_integer(dtype)
        best, row = b.variable(const(integer, -1), "best"), b.variable(k, "row")
        with b.loop("i", k, height, kind="vector") as i:
            size = b.let(magnitude(b.load(panel, k * pitch + i)))
            b.reduce_into(combiners.arg_min_max(integer, "max"), (best, row), size, i)
        b.store(pivots, first + k, cast(first + row + 1, I32))
        with b.when(ne(row, k)):
            with b.loop("j", 0, width) as j:
                _swap(b, panel, j * pitch + k, j * pitch + row)
            with b.loop("j", 0, n, kind="vector") as j:
                _swap(b, a, (first + k) * n + j, (first + row) * n + j)
        pivot = b.load(panel, k * pitch + k, name="pivot")
        b.assign(info, record_failure(info, eq(pivot, 0.0), first + k))
        divisor = b.let(select(eq(pivot, 0.0), 1.0, pivot), "divisor")
        with b.loop("i", k + 1, height, kind="vector") as i:
            factor = b.let(b.load(panel, k * pitch + i) / divisor, "factor")
            b.store(panel, k * pitch + i, factor)
            with b.loop("j", k + 1, width) as j:
                old = b.load(panel, j * pitch + i)
                b.store(panel, j * pitch + i, fma(-factor, b.load(panel, j * pitch + k), old))
    with b.loop("i", 0, height) as i, b.loop("j", 0, width, kind="vector") as j:
        b.store(a, (first + i) * n + first + j, b.load(panel, j * pitch + i))
    with b.loop("i", first + 1, last) as i, b.loop("j", last, n, kind="vector") as j:
        b.store(a, i * n + j, _minus_rows(b, a, n, j, first, i, lambda k: b.load(a, i * n + k)))
    b.store(status, 0, info)


def lu(matrix: Value) -> tuple[Value, Value, Value]:
    """Returns both factors in one matrix, the pivots and `info`, as LAPACK's `getrf` does."""
    batch, (m, n), routine = matrix.shape[:-2], matrix.shape[-2:], _lu_panel(matrix.dtype)
    pivots, info = (build.broadcast(build.size(0, I32), batch + x) for x in ((min(m, n),), ()))
    for panel in _panels(min(m, n)):
        first, last = panel.start, panel.stop
        # An odd number of cache lines, or the columns would all map to a few cache sets.
        sizes = m, n, first, last - first, (-(-(m - first) // 16) | 1) * 16
        matrix, pivots, info = build.call(routine, batch, sizes, matrix, pivots, info)
        strips = _copied(matrix, range(last, m), panel), _copied(matrix, panel, range(last, n))
        matrix = _minus_product(matrix, *strips, last, last)
    return matrix, pivots, info


@RoutineBuilder.define("cholesky_panel")
def _cholesky_panel(b: RoutineBuilder, dtype: DType) -> None:
    n, first, last = map(b.size, ("n", "first", "last"))
    a = b.array("matrix", dtype, "inout")
    status = b.array("status", I32, "inout")
    info = b.load(status, 0, name="info")
    with b.loop("i", first, last) as i:
        square = _minus_rows(b, a, n, i, first, i, lambda k: b.load(a, i + k * n))
        b.assign(info, record_failure(info, ~(square > 0.0), i))
        pivot = b.let(apply("sqrt", square), "pivot")
        with b.loop("j", i + 1, n, kind="vector") as j:
            rest = _minus_rows(b, a, n, j, first, i, lambda k: b.load(a, i + k * n))
            b.store(a, i * n + j, rest / pivot)
        with b.loop("j", 0, i, kind="vector") as j:
            b.store(a, i * n + j, 0.0)
        b.store(a, i * n + i, pivot)
    b.store(status, 0, info)


def upper_cholesky(matrix: Value) -> tuple[Value, Value]:
    """Returns the upper factor, computed from the upper triangle, and `info`."""
    batch, n = matrix.shape[:-2], matrix.shape[-1]
    info = build.broadcast(build.size(0, I32), batch)
    for panel, done, pending in _recursive_panels(n):
        sizes = n, panel.start, panel.stop
        matrix, info = build.call(_cholesky_panel(matrix.dtype), batch, sizes, matrix, info)
        strip, depth = _copied(matrix, done, range(pending.start, n)), range(len(done))
        for top in range(0, len(pending), band := max(_BAND, n // 16)):
            left = transposed(_block(strip, depth, range(top, min(top + band, len(pending)))))
            right = _block(strip, depth, range(top, n - pending.start))
            matrix = _minus_product(matrix, left, right, pending[top], pending[top])
    return matrix, info


@RoutineBuilder.define("substitute")
def _substitution(b: RoutineBuilder, dtype: DType, single: bool) -> None:
    """Forward substitution. With a `single` column, it vectorizes the dot product instead."""
    n, count, first, last, unit = map(b.size, ("n", "count", "first", "last", "unit"))
    lower = b.array("lower", dtype, "in")
    x = b.array("solution", dtype, "inout")
    with b.loop("i", first, last) as i:
        pivot = b.let(select(eq(unit, 0), b.load(lower, i * n + i), 1.0), "pivot")
        if single:
            known = b.variable(const(dtype, 0), "known")
            with b.loop("k", 0, i, kind="vector") as k:
                term = b.let(b.load(lower, i * n + k) * b.load(x, k))
                b.reduce_into(combiners.sum_(dtype), (known,), term)
            b.store(x, i, (b.load(x, i) - known) / pivot)
        else:
            with b.loop("j", 0, count, kind="vector") as j:
                rest = _minus_rows(b, x, count, j, first, i, lambda k: b.load(lower, i * n + k))
                b.store(x, i * count + j, rest / pivot)


def _reversed(value: Value, *dims: int) -> Value:
    index = list(affine.identity(len(value.shape)))
    for dim in dims:
        index[dim] = Affine(value.shape[dim] - 1, ((len(index) + dim, -1),))
    return build.reindex(value, value.shape, tuple(index))


def substitute(triangle: Value, rhs: Value, upper: bool, unit: bool) -> Value:
    """Solves `triangle @ x = sides`. It reads neither the other triangle nor a `unit` diagonal."""
    if 0 in rhs.shape:
        return rhs
    if upper:
        lower = _reversed(triangle, -2, -1)
        return _reversed(substitute(lower, _reversed(rhs, -2), False, unit), -2)
    batch, (n, count) = rhs.shape[:-2], rhs.shape[-2:]
    routine = _substitution(rhs.dtype, count == 1)
    panels = [(range(n), range(n), range(0))] if count == 1 else list(_recursive_panels(n))
    triangle = build.materialize(triangle) if len(panels) > 1 else triangle
    for panel, done, pending in panels:
        sizes = n, count, panel.start, panel.stop, int(unit)
        (rhs,) = build.call(routine, batch, sizes, triangle, rhs)
        pair = _block(triangle, pending, done), _copied(rhs, done, Span(0, count))
        rhs = _minus_product(rhs, *pair, pending.start, 0)
    return rhs


@RoutineBuilder.define("swap_rows")
def _permutation(b: RoutineBuilder) -> None:
    m, count = b.size("m"), b.size("count")
    pivots = b.array("pivots", I32, "in")
    order = b.array("order", I64, "out")
    with b.loop("i", 0, m) as i:
        b.store(order, i, i)
    with b.loop("k", 0, count) as k:
        row = b.let(minimum(maximum(cast(b.load(pivots, k), I64), 1), m) - 1, "row")
        _swap(b, order, k, row)


def row_order(pivots: Value, m: int) -> Value:
    """Converts LAPACK's pivots to a permutation: the source of each of the `m` rows."""
    return build.call(_permutation(), pivots.shape[:-1], (m, pivots.shape[-1]), pivots, (m,))[0]
