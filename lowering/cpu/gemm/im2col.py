"""Implicit GEMM, for contractions whose N or K is several axes, such as convolutions.

The axes of N are folded into one index, and so are those of K. The packer does im2col one block of
B at a time, so the full matrix is never built. A is read in place, and C is written in runs.
"""

from dataclasses import replace
from typing import NamedTuple

from flowjit.ir import affine, scalar
from flowjit.ir.contraction import Contraction
from flowjit.ir.dtypes import I64, DType
from flowjit.ir.kernel import Axis, Body, Kernel, operands_read
from flowjit.ir.loop_builder import Size, ceil_div, round_down
from flowjit.ir.loops import Buffer
from flowjit.ir.passes.merge_axes import coalesce
from flowjit.ir.scalar import Expr, eq, index, maximum, minimum
from flowjit.lowering.axes import StaticStrides, total_extent
from flowjit.lowering.body_builder import Offsets, Point, advance, reduction_results, with_static
from flowjit.lowering.cpu.gemm.blocking import Blocks, K, M, N
from flowjit.lowering.cpu.gemm.folded_axes import MAX_AXES, RunTable
from flowjit.lowering.cpu.gemm.microkernel import APanel, tile_epilogue
from flowjit.lowering.cpu.gemm.pack import PackB, Scratch
from flowjit.lowering.cpu.tiling import Task, TiledBuilder

# With fewer rows, packing B would cost more than the arithmetic.
_MIN_M = 2


class _Fold(NamedTuple):
    """An operand's offsets along a folded index: runs of equal steps, inside two outer axes."""

    run: Expr
    step: Expr
    middle_count: Expr
    middle_step: Expr
    outer_step: Expr

    def start_of(self, run: Expr) -> Expr:
        outer = scalar.apply("quot", run, self.middle_count)
        return outer * self.outer_step + (run - outer * self.middle_count) * self.middle_step


class _Table(RunTable):
    """A run table that tracks its greatest offset, to tell whether whole vectors may be loaded."""

    def __init__(self, b: TiledBuilder, entries: Buffer) -> None:
        super().__init__(b, entries)
        self.max_offset = b.variable(index(0), "max_offset")

    def _store(self, place: Expr, offset: Expr, length: Expr) -> None:
        super()._store(place, offset, length)
        self.b.assign(self.max_offset, maximum(self.max_offset, offset))


class Im2col(PackB):
    """Packs each row of B's block from a table of the vectors that make up its columns."""

    prefetches_b = False

    def __post_init__(self) -> None:
        super().__post_init__()
        b = self.b
        for axis in (N, K):
            b.fix_strides(axis, (0,) * len(b.body.operands))
        self.last_offset = b.size("b_last_offset")
        self.a_along_k, self.b_along_k, self.b_along_n = (
            _Fold(*(b.size(f"{name}_{field}") for field in _Fold._fields))
            for name in ("a_k", "b_k", "b_n")
        )

    @classmethod
    def scratch(cls, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        table = I64, RunTable.ENTRY * (blocks.pitch + blocks.nc)
        return super().scratch(dtype, lanes, blocks) | {"a_table": table, "b_table": table}

    def start_task(self, task: Task) -> None:
        super().start_task(task)
        columns = self.first_column, self.columns
        self.pieces = self._table("b_table", self.b_along_n, *columns, self.nr)

    def pack(self, offsets: Offsets, pc: Expr, kc: Expr) -> None:
        self._pack_b(offsets[self.rhs], pc, kc)
        self.a_runs = self._table("a_table", self.a_along_k, pc, kc)

    def _pack_b(self, start: Expr, pc: Expr, kc: Expr) -> None:
        with self.b.loop("k", 0, kc) as k:
            row = start + self._offset(self.b_along_k, pc + k)
            self._copy(self.buffers["packed_b"], k * self.nr, row, self.pieces, self.b_along_n.step)

    def a_panel(self, offsets: Offsets, ir: Expr, rows: Expr) -> APanel:
        return super().a_panel(offsets, ir, rows)._replace(step=1, runs=self.a_runs.runs)

    def _table(
        self, name: str, fold: _Fold, first: Expr, count: Expr, panel: int | None = None
    ) -> _Table:
        """Cuts `count` elements of a folded index into dense runs, or given `panel`, into vectors.

        Unless `panel` is 0, the vectors are placed in micro-panels of that width.
        """
        b, table = self.b, _Table(self.b, self.buffers[name])

        def add(place: Expr, offset: Expr, length: Expr) -> None:
            table.append(self.place(place) if panel else place, offset, length)

        runs = scalar.apply("quot", first, fold.run), ceil_div(first + count, fold.run)
        with b.loop("run", *runs) as run:
            begins = b.let(run * fold.run - first, "begins")
            origin = b.let(fold.start_of(run) - begins * fold.step, "origin")
            low, high = b.let(maximum(begins, 0)), b.let(minimum(begins + fold.run, count))
            if panel is None:
                longest = b.let(scalar.select(eq(fold.step, 1), count, 1), "longest")
                with b.loop("place", low, high, longest) as place:
                    add(place, origin + place * fold.step, minimum(high - place, longest))
            else:
                cut = panel or 2**40
                with b.loop("edge", round_down(low, cut), high, cut) as edge:
                    stop = b.let(minimum(edge + cut, high), "stop")
                    with b.loop("place", maximum(edge, low), stop, self.lanes) as place:
                        add(place, origin + place * fold.step, stop - place)
        if panel:  # The columns past the last are computed too, so they must be initialised.
            with b.loop("place", count, ceil_div(count, panel) * panel, self.lanes) as place:
                add(place, b.load(table.entries, 1), index(0))
        return table

    def _copy(self, target: Buffer, to: Expr, start: Expr, pieces: _Table, step: Expr) -> None:
        """Stores a whole vector for each piece, overwriting the previous one's spare lanes."""
        b = self.b
        to, start = b.let(to, "to"), b.let(start, "start")

        def each(stride: Size, whole: bool) -> None:
            with b.loop("piece", 0, pieces.end, RunTable.ENTRY) as piece:
                at = start + b.load(pieces.entries, piece + 1)
                count = None if whole else b.load(pieces.entries, piece + 2)
                run = b.load(b.buffers[self.rhs], at, self.lanes, stride=stride, count=count)
                b.store(target, to + b.load(pieces.entries, piece), run)

        inside = b.let(start + pieces.max_offset + 2 * self.lanes <= self.last_offset, "inside")
        with b.when(inside & eq(step, 1)):
            each(1, whole=True)
        with b.otherwise():
            with b.when(inside & eq(step, 2)):
                each(2, whole=True)
            with b.otherwise():
                each(step, whole=False)

    def _offset(self, fold: _Fold, at: Expr) -> Expr:
        run = self.b.let(scalar.apply("quot", at, fold.run), "run")
        return fold.start_of(run) + (at - run * fold.run) * fold.step


class Im2colTransposed(Im2col):
    """For a B that is denser along K: copies a few columns along K, and then transposes them."""

    @classmethod
    def scratch(cls, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        return super().scratch(dtype, lanes, blocks) | {"lines": (dtype, blocks.pitch * lanes)}

    start_task = PackB.start_task  # Its table runs along K, so each block of K makes its own.

    def _pack_b(self, start: Expr, pc: Expr, kc: Expr) -> None:
        b, nr, lanes, pitch = self.b, self.nr, self.lanes, self.blocks.pitch
        lines, pieces = self.buffers["lines"], self._table("b_table", self.b_along_k, pc, kc, 0)
        with b.loop("j", 0, ceil_div(self.columns, nr) * nr, lanes) as j:
            with b.loop("line", 0, lanes) as line:
                column = b.let(self.first_column + minimum(j + line, self.columns - 1), "column")
                top = start + self._offset(self.b_along_n, column)
                self._copy(lines, line * pitch, top, pieces, self.b_along_k.step)
            panel = b.let(self.place(j), "panel")
            with b.loop("k", 0, kc, lanes) as k:
                to = self.buffers["packed_b"], panel + k * nr, nr
                b.transpose(to, (lines, k, pitch), lanes, lanes, lanes)


class FoldedOutput:
    """The epilogue's operands along a folded N: runs of `length` columns, `jumps` apart."""

    def __init__(self, b: TiledBuilder, static: StaticStrides, spill: Buffer) -> None:
        self.b, self.spill, used = b, spill, _epilogue_operands(b.body)
        self.static = tuple(x if k in used else None for k, x in enumerate(static))
        self.length = b.size("run_length")
        self.strides, self.jumps = b.per_operand("run_stride"), b.per_operand("run_jump")

    def _locate(self, offsets: Offsets, run: Expr, column: Expr) -> Offsets:
        start = advance(offsets, self.jumps, run)
        return self.b.move(start, self.strides, column - run * self.length)

    def write(
        self, sums: list[Expr], offsets: Offsets, first: Expr, rows: Expr, columns: Expr
    ) -> None:
        """Runs the epilogue on the tile whose `first` column is given. It may span several runs."""
        b, down, nr = self.b, self.b.strides[M], sums[0].lanes
        first, lanes = b.let(first, "first"), b.target.lanes(self.spill.dtype)
        stop = b.let(first + minimum(columns, nr), "stop")
        run = b.variable(scalar.apply("quot", first, self.length), "run")
        whole = (first + nr <= minimum(stop, (run + 1) * self.length)) & (rows >= len(sums))
        for known, stride in zip(self.static, self.strides, strict=True):
            whole = whole if known is None else whole & eq(stride, known)
        with b.when(whole):
            strides = with_static(self.strides, self.static)
            corner = Point(self._locate(offsets, run, first), strides, nr)
            tile_epilogue(b, sums, corner, None, self.spill)
        with b.otherwise():
            b.store_tile(self.spill, sums, nr)
            rows = b.let(minimum(rows, len(sums)), "rows")
            with b.loop("edge", run * self.length, stop, self.length) as edge:
                low = b.let(maximum(first, edge), "low")
                kept = b.let(minimum(stop, edge + self.length) - low, "kept")
                start = self._locate(offsets, run, low)
                b.assign(run, run + 1)
                with b.loop("r", 0, rows) as r, b.loop("i", 0, kept, lanes) as i:
                    total = b.load(self.spill, r * nr + low - first + i, lanes)
                    row = Point(advance(start, down, r), self.strides, lanes, b.let(kept - i))
                    b.epilogue(row.moved(self.strides, i), reduction_results(0, (total,)))


def _epilogue_operands(body: Body) -> set[int]:
    return operands_read(*body.final_expressions()) | body.stored_operands


def _fold_sizes(axes: list[Axis], operand: int) -> tuple[int, ...]:
    """The values of a `_Fold`."""
    levels = [(axis.extent, axis.strides[operand]) for axis in reversed(coalesce(axes, {operand}))]
    inner, middle, outer = [*levels, (1, 0), (1, 0)][:MAX_AXES]
    return *inner, *middle, outer[1]


class Folded(NamedTuple):
    kernel: Kernel  # With one axis for N and one for K, whose strides are 0.
    contraction: Contraction
    packer: str
    sizes: list[int]  # The run-time arguments of `Im2col`, and then of `FoldedOutput`.
    run: Axis  # Of the output.


def fold(kernel: Kernel, found: Contraction, lanes: int) -> Folded | None:
    """Folds the axes of N and of K, unless that is impossible or a strided packer is better."""
    lhs, rhs, outputs = found.lhs.attr, found.rhs.attr, _epilogue_operands(kernel.body)
    (m,), n, unit = found.m, found.n[-MAX_AXES:], kernel.unit_axis
    k = sorted(found.k, key=lambda axis: -abs(axis.strides[lhs]))
    if not kernel.body.sums_products or {lhs, rhs} & outputs:
        return None
    if m.extent < _MIN_M or not m.strides[lhs] or not 0 < len(k) <= MAX_AXES:
        return None
    while len(coalesce(n, outputs)) > 2:
        n = n[1:]
    if len(k) == 1 and (len(n) == 1 or abs(k[0].strides[lhs]) > 1):
        return None
    run, jump = [*reversed(coalesce(n, outputs)), unit][:2]
    a_along_k, b_along_k, b_along_n = _fold_sizes(k, lhs), _fold_sizes(k, rhs), _fold_sizes(n, rhs)
    span = affine.span(*zip(*((x.extent, x.strides[rhs]) for x in kernel.axes), strict=True))
    sizes = [kernel.accesses[rhs].offset + span.stop - 1, *a_along_k, *b_along_k, *b_along_n]
    sizes += [run.extent, *run.strides, *jump.strides]
    transposed = _elements_per_load(b_along_k, lanes) > 2 * _elements_per_load(b_along_n, lanes)
    columns = Axis(total_extent(n), False, unit.strides)
    depth = Axis(total_extent(k), True, unit.strides)
    parallel = [*found._replace(n=n).batch, m, columns]
    return Folded(
        replace(kernel, axes=(*parallel, depth)),
        found._replace(parallel=parallel, n=[columns], k=[depth]),
        "im2col_transposed" if transposed else "im2col",
        sizes,
        run,
    )


def _elements_per_load(fold: tuple[int, ...], lanes: int) -> int:
    run, step = fold[:2]
    return min(run, lanes) if step in (1, 2) else 1
