"""GEMM in shared memory and registers, for matrix products and, implicitly, convolutions.

N and K may each be several axes. A block keeps their offsets in tables, and packs slices of A and B
through those, so a convolution's im2col matrix is never built. A product with few tiles and a long
K is split along K (split-K).
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

from flowjit.ir import loops
from flowjit.ir.contraction import Contraction, find_contraction, gemm_factors
from flowjit.ir.dtypes import BOOL, F32, I64, U8
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import BLOCK, THREAD
from flowjit.ir.loops import Function
from flowjit.ir.passes.split_reduction import can_split
from flowjit.ir.scalar import Expr, const, eq, index, minimum, ne, select
from flowjit.lowering.axes import cdiv, total_extent
from flowjit.lowering.body_builder import Offsets, Point, advance, reduction_results
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.gemm.microkernel import (
    Format,
    RegisterTile,
    format_for,
    microkernel,
    staging_bytes,
)
from flowjit.lowering.cuda.gemm.pack import Packer, has_aligned_vectors, may_vectorize, reads_of
from flowjit.lowering.cuda.grid import FlatAxes, GridBuilder
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

# The axes that the batch, N and K can each fold into one index.
_LEVELS = 3
_SECTOR_BYTES = 32  # The granularity of reads from global memory.
_K_TABLE = 64  # The steps of K whose offsets are computed at once.
# Each has tables in shared memory, and a place in each thread's registers.
_MAX_READS = 4


class _Tables:
    """The offsets of one factor's operands along its lines and along K, in shared memory."""

    def __init__(self, b: GridBuilder, factor: Expr, lines: int) -> None:
        self.b, self.count, operands = b, lines, [x.attr for x in reads_of(factor)]
        self.lines = {k: b.allocate("line_offsets", I64, lines, "shared") for k in operands}
        self.steps = {k: b.allocate("k_offsets", I64, 2 * _K_TABLE, "shared") for k in operands}

    def set_line(self, offsets: Offsets) -> None:
        """Thread i has the offsets of line i."""
        with self.b.when(THREAD < self.count):
            for k, table in self.lines.items():
                self.b.store(table, THREAD, offsets[k])

    def set_step(self, step: Expr, offsets: Offsets) -> None:
        for k, table in self.steps.items():
            self.b.store(table, step & (2 * _K_TABLE - 1), offsets[k])

    def locate(self, first: Expr, line: Expr, step: Expr) -> Offsets:
        b, offsets = self.b, [index(0)] * len(self.b.starts)
        for k, table in self.lines.items():
            along = b.load(self.steps[k], (first & (2 * _K_TABLE - 1)) + step)
            offsets[k] = b.let(b.load(table, line, line.lanes) + along)
        return tuple(offsets)


def _format(body: Body) -> Format:
    return format_for(body.reductions[0], gemm_factors(body))


@dataclass(frozen=True)
class Gemm:
    """A block computes `block_m` × `block_n` results, and fetches each slice one step ahead.

    If both factors have aligned vectors, `vectors` says for each whether they lie along K. If it is
    `swapped`, the body's second factor is A.
    """

    block_m: int
    block_n: int
    vectors: tuple[bool, ...] = ()
    swapped: bool = False

    def lower(self, body: Body, target: Target) -> Function:
        b, (reduction,), format = GridBuilder(body, target), body.reductions, _format(body)
        batches, columns, depth = (FlatAxes(b, x, _LEVELS) for x in ("batch", "column", "term"))
        rows, down = b.size("rows"), b.per_operand("row_stride")
        rows_first = ne(b.size("rows_first"), 0)
        fewer, more = b.divisor("fewer"), b.divisor("more")
        factors, sides = gemm_factors(body)[:: -1 if self.swapped else 1], self._sides
        given = [b.let(ne(b.size("along_k"), 0)) for _ in sides]
        directions = [const(BOOL, x) for x in self.vectors] or given
        tables = [_Tables(b, *pair) for pair in zip(factors, sides, strict=True)]
        # Both factors' slices are double-buffered. The results then pass through the same memory.
        dtype, each = reduction.combiner.identity[0].dtype, sum(map(format.slice_bytes, sides))
        size = max(2 * each, staging_bytes(format, dtype, self.block_n))
        memory = b.allocate("memory", U8, size, "shared")
        slices, staging = b.view("slices", memory, format.dtype), b.view("staging", memory, dtype)
        kept = b.allocate("kept", I64, 1, "shared")
        starts = 0, format.slice_bytes(self.block_m) // format.dtype.itemsize
        both = each // format.dtype.itemsize

        def tabulate(first: Expr) -> None:
            with b.when(THREAD < _K_TABLE):
                offsets = depth.locate(b.let(first + THREAD), (index(0),) * len(down))
                for x in tables:
                    x.set_step(first + THREAD, offsets)

        def fetch(side: int, first: Expr) -> None:
            packers[side].fetch(partial(tables[side].locate, first), depth.total - first)

        def store(side: int, half: Expr) -> None:
            packers[side].store(packers[side].slice(slices, half + starts[side]))

        def step(k0: Expr) -> None:
            """Multiplies one slice of each factor, and packs the next."""
            half = b.let(select(eq(k0 & format.depth, 0), index(0), both), "half")
            pair = lhs.slice(slices, half), rhs.slice(slices, half + starts[1])
            fetch(0, k0 + format.depth)
            if not isinstance(sums, RegisterTile):
                fetch(1, k0 + format.depth)
                sums.multiply(*pair)
                store(0, both - half)
            else:
                # Half a slice is long enough to hide a load, so the factors share their registers.
                middle, stop = format.depth // 2, b.let(depth.total - k0, "stop")
                sums.reduce(*pair, factors, 0, minimum(stop, middle))
                store(0, both - half)
                fetch(1, k0 + format.depth)
                sums.reduce(*pair, factors, middle, minimum(stop, format.depth))
            store(1, both - half)
            b.emit(loops.Barrier())

        def place(tile: Expr) -> tuple[Expr, Expr, Offsets]:
            rest, minor = b.divide(tile, fewer)
            batch, major = b.divide(rest, more)
            top = b.let(select(rows_first, minor, major) * self.block_m, "top")
            first = b.let(select(rows_first, major, minor) * self.block_n, "first")
            return top, first, batches.locate(batch, b.starts)

        top, first, corner = place(BLOCK)
        with b.when(eq(THREAD, 0)):
            b.store(kept, 0, BLOCK)
        lhs, rhs = packers = [
            Packer(b, format, *own, bool(self.vectors))
            for own in zip(factors, sides, directions, strict=True)
        ]
        tables[0].set_line(advance(corner, down, minimum(top + THREAD, lhs.last_line(rows))))
        line = b.let(minimum(first + THREAD, rhs.last_line(columns.total)))
        tables[1].set_line(columns.locate(line, corner))
        tabulate(index(0))
        b.emit(loops.Barrier())
        for action, side in product((fetch, store), (0, 1)):
            action(side, index(0))
        b.emit(loops.Barrier())
        sums = microkernel(b, format, reduction, *sides)
        # A step that is a variable spares the registers in which `range` counts iterations.
        with b.loop("k0", 0, depth.total, b.variable(index(format.depth))) as k0:
            with b.when(eq(k0 & (_K_TABLE - 1), 0) & (k0 + _K_TABLE < depth.total)):
                tabulate(k0 + _K_TABLE)
            step(k0)
        # Finding the tile's place again frees the registers that would have held it.
        top, first, corner = place(b.load(kept, 0))
        column = b.let(first + sums.own_column, "column")
        corner = columns.locate(b.let(minimum(column, columns.total - 1)), corner)
        apart = tuple(b.let(x * sums.row_step) for x in down)
        for row, values, count in sums.results(staging, b.let(rows - top)):
            with b.when(column < columns.total):
                point = Point(advance(corner, down, top + row), apart, values.lanes, count)
                b.epilogue(point, reduction_results(0, (values,)))
        return b.function(min_blocks=1 if self._needs_many_registers(body) else 2)

    @property
    def _sides(self) -> tuple[int, int]:
        return self.block_m, self.block_n

    def _needs_many_registers(self, body: Body) -> bool:
        """Whether the sums and the fetched elements would spill at 128 registers a thread."""
        fetched = sum(
            max(x.dtype.itemsize // 4, 1) * lines // 64 * (4 if self.vectors else lanes)
            for factor, lines in zip(gemm_factors(body), self._sides, strict=True)
            for x in reads_of(factor)
            for lanes in [_format(body).lanes]
        )
        return self.block_m * self.block_n // 256 + fetched > 80


# The time of a multiply-add in each tile, relative to the largest. This model is an estimate.
_SLOWDOWN = {(64, 64): 1.5, (64, 128): 1.2, (128, 128): 1.0}
# A tile's prologue and epilogue take as long as this many more steps of K.
_FIXED_K = 48
# In multiply-adds on one multiprocessor: a launch, and writing and reading one partial sum.
_LAUNCH_COST, _PARTIAL_COST = 600_000, 0.5


def _tile_shapes(body: Body) -> list[tuple[int, int]]:
    factors = gemm_factors(body)
    if not factors or sum(len(reads_of(x)) for x in factors) > _MAX_READS:
        return []
    # A larger tile would not leave room for its tables, or for two blocks on a multiprocessor.
    if factors[0].dtype is not F32 or not body.sums_products:
        return list(_SLOWDOWN)[:1]
    return list(_SLOWDOWN)[: None if all(len(reads_of(x)) == 1 for x in factors) else 2]


def _may_vectorize(body: Body) -> bool:
    return all(may_vectorize(body, _format(body), x) for x in gemm_factors(body))


def variants(body: Body) -> list[Gemm]:
    return [
        Gemm(*shape, vectors, swapped)
        for shape in _tile_shapes(body)
        for vectors in [(), *(product((False, True), repeat=2) if _may_vectorize(body) else ())]
        for swapped in (False, True)[: 2 - body.sums_products]
    ]


def find(kernel: Kernel) -> Contraction | None:
    """The contraction, unless it would leave most of a tile empty and is better as a reduction."""
    found = find_contraction(kernel) if _tile_shapes(kernel.body) else None
    if found is None:
        return None
    found = found._replace(n=found.n[-_LEVELS:], k=found.k or [kernel.unit_axis])
    fits = len(found.batch) <= _LEVELS and len(found.k) <= _LEVELS and total_extent(found.k) > 0
    fills = min(total_extent(found.m), 64) * min(total_extent(found.n), 64) > 256
    return found if fits and fills else None


def _tiles(found: Contraction, shape: tuple[int, int]) -> tuple[int, int, int]:
    """The number of tiles along M, along N, and in all."""
    down = cdiv(total_extent(found.m), shape[0])
    across = cdiv(total_extent(found.n), shape[1])
    return down, across, down * across * total_extent(found.batch)


def _processors(target: Target) -> int:
    return target.resident_threads // 2048


def _speed(body: Body) -> int:
    """An estimate of the rate of multiply-adds, relative to that without tensor cores."""
    format = _format(body)
    return format.lanes // 2 if format.on_tensor_cores else 1


def _cost(
    shape: tuple[int, int], speed: int, found: Contraction, parts: int, target: Target
) -> float:
    """The busiest multiprocessor's time, in multiply-adds. A lone block leaves it partly idle."""
    waves = max(cdiv(_tiles(found, shape)[2] * parts, _processors(target)), 1.3)
    work = shape[0] * shape[1] * (total_extent(found.k) / parts + _FIXED_K)
    partials = parts * total_extent(found.parallel)
    summing = _LAUNCH_COST + _PARTIAL_COST * partials if parts > 1 else 0
    return waves * work * _SLOWDOWN[shape] / speed + summing


def _splits(kernel: Kernel, spare_levels: int, max_parts: int) -> dict[int, tuple[int, int]]:
    """Ways to split K, as an axis and a chunk size, keyed by the number of parts."""
    found, outer = {}, 1
    for cut in [k for k, axis in enumerate(kernel.axes) if axis.reduced][:spare_levels]:
        extent = kernel.axes[cut].extent
        counts = range(2, min(extent, max_parts // outer) + 1)
        # A shorter last chunk takes a launch of its own, so it is the last resort.
        even = [n for n in counts if extent % n == 0]
        for n in even if len(even) > 3 else [*even, *(n for n in counts if n.bit_count() == 1)]:
            found[outer * n] = cut, extent // n
        outer *= extent
    return found


def where_to_split(
    kernel: Kernel, found: Contraction, target: Target
) -> tuple[Kernel, int, int] | None:
    """The arguments of `split_reduction`, if the tiles are too few to fill the device."""
    options, speed = _tile_shapes(kernel.body), _speed(kernel.body)
    max_parts = min(total_extent(found.k) // 64, 4 * _processors(target))
    if not can_split(kernel.body) or _tiles(found, options[-1])[2] >= 4 * _processors(target):
        return None
    splits = _splits(kernel, _LEVELS - len(found.batch), max_parts)
    best = min([1, *splits], key=lambda n: min(_cost(x, speed, found, n, target) for x in options))
    return (kernel, *splits[best]) if best > 1 else None


def _per_sector(axes: list[Axis], factor: Expr) -> int:
    """The elements along the innermost axis that a read of the least dense operand fetches."""
    strides = [abs(axes[-1].strides[x.attr]) * x.dtype.itemsize for x in reads_of(factor)]
    return min(axes[-1].extent, _SECTOR_BYTES // max(1, *strides))


def schedule(
    kernel: Kernel, found: Contraction, context: ScheduleContext
) -> tuple[Gemm, LaunchParams]:
    body, target = kernel.body, context.target
    shape = min(_tile_shapes(body), key=lambda x: _cost(x, _speed(body), found, 1, target))
    (down, across, tiles), (rows,) = _tiles(found, shape), found.m
    sizes = grid.common_sizes(kernel)
    for folded in (found.batch, found.n, found.k):
        sizes += grid.flat_sizes(kernel, folded, _LEVELS)
    # Blocks that run together then share the larger operand's lines in the cache.
    sizes += [rows.extent, *rows.strides, int(down < across)]
    sizes += [*grid.divisor(min(down, across)), *grid.divisor(max(down, across))]
    vectorized, directions = context.aligned and _may_vectorize(body), []
    for factor, lines in ((found.lhs, found.m), (found.rhs, found.n)):
        along_k = _per_sector(found.k, factor) > _per_sector(lines, factor)
        along = (found.k if along_k else lines)[-1]
        vectorized = vectorized and has_aligned_vectors(kernel, factor, along, _format(body).lanes)
        directions.append(bool(along_k))
    swapped = found.lhs is not gemm_factors(body)[0]
    sizes += map(int, directions)
    # No memory could hold the results of more tiles than a grid may have blocks.
    params = grid.launch_params(sizes, tiles, target)._replace(tasks=tiles)
    return Gemm(*shape, tuple(directions) if vectorized else (), swapped), params
