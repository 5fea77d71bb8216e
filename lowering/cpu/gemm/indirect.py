"""Indirect GEMM, for contractions whose M or K is several axes of A, as with channels last.

A is never packed. A table has each row's offsets, and another the runs of K, so the microkernel
reads a convolution's windows where they are. The idea is Dukhan's (2019).
"""

from dataclasses import replace

from flowjit.ir.contraction import MAX_PANEL_DEPTH, Contraction, varies
from flowjit.ir.dtypes import I64, DType
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import ceil_div
from flowjit.ir.passes.merge_axes import coalesce
from flowjit.ir.scalar import Expr, index, minimum
from flowjit.lowering.axes import total_extent
from flowjit.lowering.body_builder import Offsets, Point, advance, reduction_results
from flowjit.lowering.cpu.gemm.blocking import MAX_MC, Blocks, K, M
from flowjit.lowering.cpu.gemm.folded_axes import MAX_AXES, FoldedAxes, RunTable
from flowjit.lowering.cpu.gemm.microkernel import APanel, BPanel
from flowjit.lowering.cpu.gemm.pack import PackB, Scratch
from flowjit.lowering.cpu.gemm.prefetch import Prefetcher
from flowjit.lowering.cpu.tiling import Task


class Indirect(PackB):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.rows, self.depth = FoldedAxes(self.b, "m"), FoldedAxes(self.b, "k")
        self.zeros = (index(0),) * len(self.b.body.operands)

    @classmethod
    def tables(cls, body: Body, blocks: Blocks) -> Scratch:
        # A block of M is rounded up to whole tiles.
        rows = I64, (MAX_MC + 8) * len(body.operands)
        return {"row_table": rows, "run_table": (I64, RunTable.ENTRY * blocks.pitch)}

    def start_task(self, task: Task) -> None:
        super().start_task(task)
        b, table = self.b, self.buffers["row_table"]
        for start, place, length in self.rows.runs(self.zeros, task.firsts[M], task.counts[M]):
            with b.loop("i", 0, length) as i:
                for k, offset in enumerate(advance(start, self.rows.inner, i)):
                    b.store(table, (place + i) * len(start) + k, offset)

    def _row(self, row: Expr, operand: int) -> Expr:
        return self.b.load(self.buffers["row_table"], row * len(self.zeros) + operand)

    def pack(self, offsets: Offsets, pc: Expr, kc: Expr) -> None:
        super().pack(offsets, pc, kc)
        self._find_runs(pc, kc)

    def _find_runs(self, pc: Expr, kc: Expr) -> None:
        self.a_runs = RunTable(self.b, self.buffers["run_table"])
        for start, place, length in self.depth.runs(self.zeros, pc, kc):
            self.a_runs.append(place, start[self.lhs], length)

    def a_panel(self, offsets: Offsets, ir: Expr, rows: Expr) -> APanel:
        b = self.b
        # Past the last row, that row is computed again and not stored.
        shifts = [self._row(ir + minimum(rows - 1, r), self.lhs) for r in range(self.mr)]
        starts = [b.let(offsets[self.lhs] + x, "a_row") for x in shifts]
        source, step = b.buffers[self.lhs], self.depth.inner[self.lhs]
        return APanel(self.factors[0], source, starts, step, self.a_runs.runs)

    def next_a(self, offsets: Offsets, ir: Expr, rows: Expr) -> list[Prefetcher]:
        """Only the last run of K. The rows above have read the others."""
        b = self.b
        last = (b.load(self.a_runs.entries, self.a_runs.end - k) for k in (2, 1))
        first, second = (self._row(ir + minimum(rows - 1, self.mr + r), self.lhs) for r in (0, 1))
        start, runs = offsets[self.lhs] + first + next(last), minimum(rows - self.mr, self.mr)
        return [Prefetcher(b, b.buffers[self.lhs], start, runs, next(last), second - first)]

    def epilogue(self, sums: list[Expr], corner: Point, ir: Expr, rows: Expr) -> None:
        b, spill = self.b, self.buffers["tile"]
        b.store_tile(spill, sums, self.nr)
        with b.loop("r", 0, minimum(rows, self.mr)) as r:
            shifts = tuple(self._row(ir + r, k) for k in range(len(self.zeros)))
            total = b.load(spill, r * self.nr, self.nr)
            b.epilogue(corner.moved(shifts, 1), reduction_results(0, (total,)))


class IndirectPanels(Indirect):
    """For a B that is in micro-panels already, as `pack_weights` leaves it."""

    @classmethod
    def scratch(cls, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        return {}

    def pack(self, offsets: Offsets, pc: Expr, kc: Expr) -> None:
        self._find_runs(pc, kc)
        self.kc = kc

    def next_b(self, offsets: Offsets, pc: Expr) -> list[Prefetcher]:
        b, nr, depth = self.b, self.nr, self.b.extents[K]
        start, columns = self._after_b(offsets[self.rhs], pc, nr, depth)
        shape = ceil_div(columns, nr), self.blocks.kc * nr, depth * nr
        return [Prefetcher(b, b.buffers[self.rhs], start, *shape)]

    def b_panel(self, offsets: Offsets, jr: Expr, columns: Expr) -> BPanel:
        start = offsets[self.rhs] + jr * self.b.extents[K]
        return BPanel(self.factors[1], self.b.buffers[self.rhs], start, self.nr)


def row_axes(found: Contraction) -> list[Axis]:
    """All the parallel axes that could be M."""
    return [x for x in found.parallel if varies(found.lhs, x) and not varies(found.rhs, x)]


def _across_panels(found: Contraction, k: list[Axis], width: int) -> Axis | None:
    """N as one axis, if B is in micro-panels of that width. B's stride along it is the mean one."""
    if len(found.n) < 2 or found.n[-1].extent != width:
        return None
    (panels, n), rhs, depth = found.n[-2:], found.rhs.attr, total_extent(k)
    strides = tuple(depth if x == rhs else stride for x, stride in enumerate(n.strides))
    is_packed = (n.strides[rhs], k[-1].strides[rhs]) == (1, width) and depth <= MAX_PANEL_DEPTH
    fits = is_packed and panels.strides == tuple(width * x for x in strides)
    return Axis(panels.extent * width, False, strides) if fits else None


def fold(
    kernel: Kernel, found: Contraction, panel_width: int
) -> tuple[Kernel, Contraction, str, list[int]] | None:
    """The kernel with one axis for each of M, N and K, the packer, and its run-time arguments."""
    unit, rhs, m, n = kernel.unit_axis, found.rhs.attr, row_axes(found)[-MAX_AXES:], found.n[-1]
    k = sorted(found.k, key=lambda axis: -abs(axis.strides[rhs]))
    if not kernel.body.sums_products or not m or not 0 < len(k) <= MAX_AXES:
        return None
    if any(n.strides[x] != 1 for x in kernel.body.stored_operands) or coalesce(k, {rhs})[1:]:
        return None
    panels = _across_panels(found, k, panel_width)
    # If A has windows, B must be dense along N. With channels first, it is B that has them.
    if not panels and (n.strides[rhs] != 1 if k[1:] else not m[1:]):
        return None
    along_b = tuple(stride if x == rhs else 0 for x, stride in enumerate(k[-1].strides))
    rows, depth = Axis(total_extent(m), False, unit.strides), Axis(total_extent(k), True, along_b)
    taken = [*m, *found.n[-2 if panels else -1 :]]
    parallel = [*(x for x in found.parallel if x not in taken), rows, panels or n]
    folded = found._replace(parallel=parallel, m=[rows], n=[panels or n], k=[depth])
    sizes = [*FoldedAxes.sizes(m, unit), *FoldedAxes.sizes(k, unit)]
    packer = "indirect_panels" if panels else "indirect"
    return replace(kernel, axes=(*parallel, depth)), folded, packer, sizes
