"""Matrix inversion by Gauss-Jordan elimination with row pivoting, as routines.

The pivots are those of an LU factorisation. They are compared by the bits of their magnitude, so
a NaN is chosen and propagates. Multipliers come from a true division, so that equal rows cancel
exactly. `info` is 0, or the number of the first pivot that was zero.
"""

from flowjit.ir import affine, build, combiners
from flowjit.ir.dtypes import I32, I64, DType, same_size_integer
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import RoutineBuilder, Size
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, cast, const, eq, fma, index, select
from flowjit.ops.routines import LARGEST_IN_LANES, LARGEST_UNBLOCKED
from flowjit.ops.routines.small_matrices import find_pivot, magnitude, record_failure

# Columns are padded to whole vectors of any target.
_PADDING = 16


@RoutineBuilder.define("invert_{n}x{n}", uniform=True)
def _batch_vectorized(b: RoutineBuilder, dtype: DType, n: int) -> None:
    """Swaps rows and columns with selects, so that no address depends on the data."""
    integer = same_size_integer(dtype)
    matrix = b.array("matrix", dtype, "in")
    a = b.array("inverse", dtype, "out")
    status = b.array("status", I32, "out")
    swaps = b.allocate("swaps", integer, n, "stack")
    with b.loop("i", 0, n * n) as i:
        b.store(a, i, b.load(matrix, i))
    info = b.variable(const(I32, 0), "info")

    def exchange(k: Expr, partner: Expr, between: int, along: int) -> list[Expr]:
        """Swaps row or column `k` with `partner` >= k. Returns the new contents of `k`."""
        own = [b.load(a, k * between + j * along, name="own") for j in range(n)]
        line = [b.variable(x, "line") for x in own]
        with b.loop("i", k + 1, n) as i:
            chosen = b.let(eq(partner, cast(i, integer)), "chosen")
            for j in range(n):
                other = b.load(a, i * between + j * along)
                b.assign(line[j], select(chosen, other, line[j]))
                b.store(a, i * between + j * along, select(chosen, own[j], other))
        return line

    with b.loop("k", 0, n) as k:
        pivot, row = find_pivot(b, a, k, n, n)
        b.store(swaps, k, row)
        b.assign(info, record_failure(info, eq(pivot, 0.0), k))
        line = exchange(k, row, n, 1)
        with b.loop("other", 0, n - 1) as other:
            i = b.let(other + cast(other >= k, I64), "i")
            factor = b.let(-b.load(a, i * n + k) / pivot, "factor")
            for j in range(n):
                b.store(a, i * n + j, fma(factor, line[j], b.load(a, i * n + j)))
            b.store(a, i * n + k, factor)
        scale = b.let(1.0 / pivot, "scale")
        for j in range(n):
            b.store(a, k * n + j, line[j] * scale)
        b.store(a, k * (n + 1), scale)
    with b.loop("back", 1, n) as back:
        k = b.let(n - 1 - back, "k")
        for j, x in enumerate(exchange(k, b.load(swaps, k), 1, n)):
            b.store(a, j * n + k, x)
    b.store(status, 0, info)


class _Panel(RoutineBuilder):
    """Eliminates a panel of columns, which is stored transposed. Rows are never swapped.

    `order` lists the pivot rows, and `taken` is -1 for them and 0 for the others.
    """

    def __init__(self) -> None:
        super().__init__()
        self.n, self.pitch = self.size("n"), self.size("pitch")

    def fetch(self, panel: Buffer, matrix: Buffer, first: Size, width: Expr) -> None:
        with self.loop("i", self.n, self.pitch, kind="vector") as i:
            with self.loop("j", 0, width) as j:
                self.store(panel, j * self.pitch + i, 0.0)
        with self.loop("i", 0, self.n, kind="vector") as i, self.loop("j", 0, width) as j:
            self.store(panel, j * self.pitch + i, self.load(matrix, i * self.n + first + j))

    def eliminate(
        self, panel: Buffer, order: Buffer, taken: Buffer, info: Expr, first: Size, width: Expr
    ) -> None:
        line, pitch, integer = self.allocate("line", panel.dtype, width), self.pitch, taken.dtype
        with self.loop("k", 0, width) as k:
            best = self.variable(const(integer, -1), "best")
            row = self.variable(index(0), "row")
            with self.loop("i", 0, self.n, kind="vector") as i:
                size = self.let(magnitude(self.load(panel, k * pitch + i)) | self.load(taken, i))
                self.reduce_into(combiners.arg_min_max(integer, "max"), (best, row), size, i)
            self.store(order, first + k, row)
            self.store(taken, row, -1)
            with self.loop("j", 0, width, kind="vector") as j:
                self.store(line, j, self.load(panel, j * pitch + row))
            pivot = self.load(line, k, name="pivot")
            self.assign(info, record_failure(info, eq(pivot, 0.0), first + k))
            with self.loop("i", 0, pitch, kind="vector") as i:
                own = self.let(eq(cast(i, integer), cast(row, integer)), "own")
                numerator = select(own, 1.0, -self.load(panel, k * pitch + i))
                factor = self.let(numerator / pivot, "factor")
                with self.loop("j", 0, width) as j:
                    old = select(own, 0.0, self.load(panel, j * pitch + i))
                    self.store(panel, j * pitch + i, fma(factor, self.load(line, j), old))
                self.store(panel, k * pitch + i, factor)

    def unpermute(
        self, inverse: Buffer, source: Buffer, order: Buffer, down: Size, across: Size
    ) -> None:
        """Row k of the inverse is pivot row k, and column `order[j]` of it is column j."""
        place = self.allocate("place", I64, self.n)
        with self.loop("j", 0, self.n) as j:
            self.store(place, self.load(order, j), j * across)
        with self.loop("k", 0, self.n) as k:
            start = self.let(self.load(order, k) * down, "start")
            with self.loop("j", 0, self.n, kind="vector") as j:
                self.store(inverse, k * self.n + j, self.load(source, start + self.load(place, j)))


@_Panel.define("invert")
def _unblocked(b: _Panel, dtype: DType) -> None:
    matrix = b.array("matrix", dtype, "in")
    inverse = b.array("inverse", dtype, "out")
    status = b.array("status", I32, "out")
    panel, order = b.allocate("panel", dtype, b.n * b.pitch), b.allocate("order", I64, b.n)
    taken = b.allocate("taken", same_size_integer(dtype), b.pitch)
    with b.loop("i", 0, b.pitch, kind="vector") as i:
        b.store(taken, i, 0)
    info = b.variable(const(I32, 0), "info")
    b.fetch(panel, matrix, 0, b.n)
    b.eliminate(panel, order, taken, info, 0, b.n)
    b.unpermute(inverse, panel, order, 1, b.pitch)
    b.store(status, 0, info)


@_Panel.define("eliminate_panel")
def _block_step(b: _Panel, dtype: DType) -> None:
    """Eliminates a panel, and leaves `matrix` so that adding `panel.T @ rows` finishes the step."""
    first, width, n = b.size("first"), b.size("width"), b.n
    matrix = b.array("matrix", dtype, "inout")
    order = b.array("order", I64, "inout")
    taken = b.array("taken", same_size_integer(dtype), "inout")
    status = b.array("status", I32, "inout")
    panel = b.array("panel", dtype, "out")
    rows = b.array("rows", dtype, "out")
    info = b.load(status, 0, name="info")
    b.fetch(panel, matrix, first, width)
    b.eliminate(panel, order, taken, info, first, width)
    b.store(status, 0, info)
    with b.loop("i", 0, n) as i, b.loop("j", 0, width, kind="vector") as j:
        b.store(matrix, i * n + first + j, 0.0)
    with b.loop("k", 0, width) as k:
        start = b.let(b.load(order, first + k) * n, "start")
        with b.loop("j", 0, n, kind="vector") as j:
            b.store(rows, k * n + j, b.load(matrix, start + j))
            b.store(matrix, start + j, 0.0)
        b.store(rows, k * n + first + k, 1.0)


@_Panel.define("unpermute")
def _unpermute(b: _Panel, dtype: DType) -> None:
    matrix = b.array("matrix", dtype, "in")
    order = b.array("order", I64, "in")
    b.unpermute(b.array("inverse", dtype, "out"), matrix, order, b.n, 1)


def _blocked(matrix: Value, pitch: int) -> tuple[Value, ...]:
    dtype, batch, n = matrix.dtype, matrix.shape[:-2], matrix.shape[-1]
    # A panel runs on one thread, so it is as narrow as it can be without slowing the products.
    step = 16 if n <= 256 else 32 if n <= 1024 else max(64, n // 256)
    order, taken, info = (
        build.broadcast(build.size(0, kind), batch + shape)
        for kind, shape in ((I64, (n,)), (same_size_integer(dtype), (n,)), (I32, ()))
    )
    outer, (i, j, k) = range(len(batch)), range(len(batch), len(batch) + 3)
    for first in range(0, n, step):
        width = min(step, n - first)
        arrays = matrix, order, taken, info, (width, pitch), (width, n)
        results = build.call(_block_step(dtype), batch, (n, pitch, first, width), *arrays)
        matrix, order, taken, info, panel, rows = results
        domain = (*batch, n, n, width)
        left = build.reindex(panel, domain, tuple(map(affine.axis, [*outer, k, i])))
        product = build.contract(left, build.broadcast(rows, domain, [*outer, k, j]), [k])
        matrix = build.update(matrix, build.map_(lambda x, y: x + y, matrix, product))
    return build.call(_unpermute(dtype), batch, (n, pitch), matrix, order, (n, n))[0], info


def invert(matrix: Value) -> tuple[Value, ...]:
    dtype, batch, n = matrix.dtype, matrix.shape[:-2], matrix.shape[-1]
    if n == 0:
        return build.materialize(matrix), build.broadcast(build.size(0, I32), batch)
    pitch = -(-n // _PADDING) * _PADDING
    if n > LARGEST_UNBLOCKED:
        # Columns that are a multiple of 4 KiB apart would all map to one cache set.
        return _blocked(matrix, pitch + _PADDING * (pitch % 128 == 0))
    if n <= LARGEST_IN_LANES:
        return build.call(_batch_vectorized(dtype, n), batch, (), matrix, (n, n), ())
    return build.call(_unblocked(dtype), batch, (n, pitch), matrix, (n, n), ())
