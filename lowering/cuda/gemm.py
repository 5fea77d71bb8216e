"""GEMM in shared memory and registers, for matrix products and, implicitly, convolutions.

N and K may each be several axes. A block keeps their offsets in tables, and packs slices of A and B
through those, so a convolution's im2col matrix is never built. A product with few tiles and a long
K is split along K (split-K).
"""

from dataclasses import dataclass
from itertools import chain, product

from flowjit.ir import loops, scalar
from flowjit.ir.contraction import Contraction, find_contraction, gemm_factors
from flowjit.ir.dtypes import F32, I64
from flowjit.ir.kernel import Axis, Body, Kernel, operands_read
from flowjit.ir.loop_builder import THREAD, ceil_div
from flowjit.ir.loops import Function
from flowjit.ir.passes.split_reduction import can_split
from flowjit.ir.scalar import Expr, eq, index, minimum, ne, select
from flowjit.lowering.axes import cdiv, total_extent
from flowjit.lowering.body_builder import Point, advance, reduction_results
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import THREADS, FlatAxes, GridBuilder
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

# The threads form a square of this side, which is also the depth of a slice of K.
_SIDE = 16
# A thread's rows, and its columns, are `_SIDE` apart, so that neighbouring threads touch
# neighbouring global memory. In a slice, four of them lie together and are moved as one vector.
_LANES = 4
_GROUP = _SIDE * _LANES
# The axes that the batch, N and K can each fold into one index.
_LEVELS = 3
_SECTOR_BYTES = 32  # The granularity of reads from global memory.


def _read_of(factor: Expr) -> Expr:
    (read,) = (x for x in scalar.walk([factor]) if x.op == "read")
    return read


class _Packer:
    """Double-buffers slices of one operand in shared memory, `lines` wide and `_SIDE` deep."""

    def __init__(self, b: GridBuilder, factor: Expr, lines: int) -> None:
        self.b, self.factor, self.read, self.lines = b, factor, _read_of(factor), lines
        self.operand, self.groups = self.read.attr, range(0, lines, _GROUP)
        # The padding sends the threads that lie along K to different banks.
        self.pitch = lines + _LANES
        self.slices = b.allocate("slices", factor.dtype, 2 * _SIDE * self.pitch, "shared")
        self.line_offsets = b.allocate("line_offsets", I64, lines, "shared")
        self.k_offsets = b.allocate("k_offsets", I64, 2 * THREADS, "shared")
        # Neighbouring threads lie along whichever direction is denser in memory.
        along_k, low, high = ne(b.size("along_k"), 0), THREAD & (_SIDE - 1), THREAD >> 4
        self.place = b.let(select(along_k, high, low) * _LANES, "place")
        self.k = b.let(select(along_k, low, high), "k")

    def set_line(self, offset: Expr) -> None:
        """Thread i records the offset of line i: a row of A, or a column of B."""
        place = (THREAD & -_GROUP) + (THREAD & (_SIDE - 1)) * _LANES + ((THREAD >> 4) & 3)
        with self.b.when(THREAD < self.lines):
            self.b.store(self.line_offsets, place, offset)

    def fetch(self, k0: Expr, depth: Expr) -> list[Expr]:
        """This thread's part of the slice that starts at `k0`, with zeros past the end of K."""
        b, zeros = self.b, scalar.splat(scalar.const(self.factor.dtype, 0), _LANES)
        values, k = [b.variable(zeros, "fetched") for _ in self.groups], b.let(k0 + self.k)
        with b.when(k < depth):
            along = b.load(self.k_offsets, k & (2 * THREADS - 1))
            for value, group in zip(values, self.groups, strict=True):
                at = b.let(b.load(self.line_offsets, self.place + group, _LANES) + along)
                known = {self.read: b.load(b.buffers[self.operand], at, _LANES)}
                b.assign(value, b.evaluate([self.factor], Point(()), known)[0])
        return values

    def store(self, values: list[Expr], half: Expr) -> None:
        for value, group in zip(values, self.groups, strict=True):
            self.b.store(self.slices, (half + self.k) * self.pitch + self.place + group, value)

    def vectors(self, k: Expr, own: Expr) -> list[Expr]:
        at = k * self.pitch + own * _LANES
        return [self.b.load(self.slices, at + group, _LANES) for group in self.groups]


@dataclass(frozen=True)
class Gemm:
    """A block computes `block_m` × `block_n` results, and fetches each slice one step ahead."""

    block_m: int
    block_n: int

    def lower(self, body: Body, target: Target) -> Function:
        b, (reduction,) = GridBuilder(body, target), body.reductions
        batches, columns, depth = (FlatAxes(b, x, _LEVELS) for x in ("batch", "column", "term"))
        rows, down = b.size("rows"), b.per_operand("row_stride")
        tiles, rows_first = b.size("tiles"), ne(b.size("rows_first"), 0)
        fewer, more = b.divisor("fewer"), b.divisor("more")
        lhs, rhs = packers = [
            _Packer(b, factor, lines)
            for factor, lines in zip(reduction.inputs, (self.block_m, self.block_n), strict=True)
        ]
        own_row, own_column = b.let(THREAD >> 4, "row"), b.let(THREAD & (_SIDE - 1), "column")

        def tabulate_k(first: Expr) -> None:
            """Writes the next `THREADS` offsets along K to the idle half of each table."""
            offsets = depth.locate(b.let(first + THREAD), (index(0),) * len(down))
            for x in packers:
                b.store(x.k_offsets, (first & THREADS) + THREAD, offsets[x.operand])

        with b.grid_stride("tile", tiles) as tile:
            rest, minor = b.divide(tile, fewer)
            batch, major = b.divide(rest, more)
            top = b.let(select(rows_first, minor, major) * self.block_m, "top")
            first = b.let(select(rows_first, major, minor) * self.block_n, "first")
            corner = batches.locate(batch, b.starts)
            # Past an edge the last line is read again, and its results are not stored.
            lhs.set_line(advance(corner, down, minimum(top + THREAD, rows - 1))[lhs.operand])
            line = b.let(minimum(first + THREAD, columns.total - 1))
            rhs.set_line(columns.locate(line, corner)[rhs.operand])
            tabulate_k(index(0))
            b.emit(loops.Barrier())
            for x in packers:
                x.store(x.fetch(index(0), depth.total), index(0))
            b.emit(loops.Barrier())
            across = range(0, self.block_n, _SIDE)
            sums = [[b.start(reduction.combiner, _LANES)[0] for _ in lhs.groups] for _ in across]
            with b.loop("k0", 0, depth.total, _SIDE) as k0:
                with b.when(eq(k0 & (THREADS - 1), 0) & (k0 + THREADS < depth.total)):
                    tabulate_k(k0 + THREADS)
                fetched = [x.fetch(k0 + _SIDE, depth.total) for x in packers]
                half = b.let(k0 & _SIDE, "half")
                for k in range(_SIDE):
                    vectors = lhs.vectors(half + k, own_row)
                    lanes = map(scalar.lanes_of, rhs.vectors(half + k, own_column))
                    pairs = product([b.let(x) for group in lanes for x in group], vectors)
                    for total, (factor, vector) in zip(chain(*sums), pairs, strict=True):
                        b.assign(total, scalar.fma(vector, factor, total))
                for x, values in zip(packers, fetched, strict=True):
                    x.store(values, _SIDE - half)
                b.emit(loops.Barrier())
            corner, apart = b.move(corner, down, top + own_row), tuple(x * _SIDE for x in down)
            count = b.let(ceil_div(minimum(rows - top, self.block_m) - own_row, _SIDE), "count")
            for totals, j in zip(sums, across, strict=True):
                column = b.let(first + own_column + j)
                with b.when(column < columns.total):
                    offsets = columns.locate(column, corner)
                    for total, i in zip(totals, lhs.groups, strict=True):
                        present = b.let(count - i // _SIDE, "present")
                        with b.when(present > 0):
                            point = Point(advance(offsets, down, i), apart, _LANES, present)
                            b.epilogue(point, reduction_results(0, (total,)))
        return b.function()


# The time of a multiply-add in each tile, relative to the largest. This model is an estimate.
_SLOWDOWN = {Gemm(64, 64): 1.5, Gemm(64, 128): 1.2, Gemm(128, 128): 1.0}
# A tile's prologue and epilogue take as long as this many more steps of K.
_FIXED_K = 48
# In multiply-adds on one multiprocessor: a launch, and writing and reading one partial sum.
_LAUNCH_COST, _PARTIAL_COST = 600_000, 0.5


def variants(body: Body) -> list[Gemm]:
    factors = gemm_factors(body)
    if not factors or not body.sums_products or None in body.operands:
        return []
    # The tables hold the offsets of one operand for each factor.
    if any(len(operands_read(x)) > 1 for x in factors):
        return []
    # A larger float64 tile would not leave room for two blocks on a multiprocessor.
    return list(_SLOWDOWN)[: None if factors[0].dtype is F32 else 1]


def find(kernel: Kernel) -> Contraction | None:
    """The contraction, unless it would leave most of a tile empty and is better as a reduction."""
    found = find_contraction(kernel) if variants(kernel.body) else None
    if found is None:
        return None
    found = found._replace(n=found.n[-_LEVELS:], k=found.k or [kernel.unit_axis])
    fits = len(found.batch) <= _LEVELS and len(found.k) <= _LEVELS and total_extent(found.k) > 0
    fills = min(total_extent(found.m), 64) * min(total_extent(found.n), 64) > 256
    return found if fits and fills else None


def _tiles(found: Contraction, option: Gemm) -> tuple[int, int, int]:
    """The number of tiles along M, along N, and in all."""
    down = cdiv(total_extent(found.m), option.block_m)
    across = cdiv(total_extent(found.n), option.block_n)
    return down, across, down * across * total_extent(found.batch)


def _processors(target: Target) -> int:
    return target.resident_threads // 2048


def _cost(option: Gemm, found: Contraction, parts: int, target: Target) -> float:
    """The busiest multiprocessor's time, in multiply-adds. A lone block leaves it partly idle."""
    waves = max(cdiv(_tiles(found, option)[2] * parts, _processors(target)), 1.3)
    work = option.block_m * option.block_n * (total_extent(found.k) / parts + _FIXED_K)
    partials = parts * total_extent(found.parallel)
    summing = _LAUNCH_COST + _PARTIAL_COST * partials if parts > 1 else 0
    return waves * work * _SLOWDOWN[option] + summing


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
    options = variants(kernel.body)
    max_parts = min(total_extent(found.k) // 64, 4 * _processors(target))
    if not can_split(kernel.body) or _tiles(found, options[-1])[2] >= 4 * _processors(target):
        return None
    splits = _splits(kernel, _LEVELS - len(found.batch), max_parts)
    best = min([1, *splits], key=lambda n: min(_cost(x, found, n, target) for x in options))
    return (kernel, *splits[best]) if best > 1 else None


def _per_sector(axes: list[Axis], read: Expr) -> int:
    """The elements along the innermost axis that one read of memory fetches."""
    stride = abs(axes[-1].strides[read.attr]) * read.dtype.itemsize
    return min(axes[-1].extent, _SECTOR_BYTES // stride if stride else _SIDE)


def schedule(
    kernel: Kernel, found: Contraction, context: ScheduleContext
) -> tuple[Gemm, LaunchParams]:
    chosen = min(variants(kernel.body), key=lambda x: _cost(x, found, 1, context.target))
    (down, across, tiles), (rows,) = _tiles(found, chosen), found.m
    sizes = grid.common_sizes(kernel)
    for folded in (found.batch, found.n, found.k):
        sizes += grid.flat_sizes(kernel, folded, _LEVELS)
    # Blocks that run together then share the larger operand's lines in the cache.
    sizes += [rows.extent, *rows.strides, tiles, int(down < across)]
    sizes += [*grid.divisor(min(down, across)), *grid.divisor(max(down, across))]
    for read, lines in ((_read_of(found.lhs), found.m), (_read_of(found.rhs), found.n)):
        sizes.append(int(_per_sector(found.k, read) > _per_sector(lines, read)))
    return chosen, grid.launch_params(sizes, tiles, context.target)
