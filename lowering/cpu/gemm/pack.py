"""Packing for GEMM: copies blocks of A and B to scratch, in the order that the microkernel reads.

A packed block of B is a row of micro-panels, each nr columns wide and `pitch` rows deep.
"""

from dataclasses import dataclass
from typing import ClassVar

from flowjit.ir import scalar
from flowjit.ir.dtypes import DType
from flowjit.ir.loop_builder import Size, ceil_div, round_down
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, eq, minimum, select
from flowjit.lowering.body_builder import Offsets
from flowjit.lowering.cpu.gemm.blocking import MAX_PREFETCH_ROWS, Blocks, K, M, N
from flowjit.lowering.cpu.gemm.microkernel import APanel, BPanel
from flowjit.lowering.cpu.gemm.prefetch import Prefetcher
from flowjit.lowering.cpu.tiling import Task, TiledBuilder

# The rows of A that are packed at once: a multiple of every mr.
A_ROWS = 48

Scratch = dict[str, tuple[DType, Size]]  # The type and the length of each buffer, by name.


@dataclass
class Packer:
    """Gives the microkernel its micro-panels. This one packs nothing: B must be dense along N."""

    prefetches_b: ClassVar[bool] = False

    b: TiledBuilder
    factors: list[Expr]
    mr: int
    nr: int
    blocks: Blocks
    buffers: dict[str, Buffer]

    def __post_init__(self) -> None:
        self.lhs, self.rhs = (read.attr for read in self.factors)  # The operands A and B.
        self.lanes, self.kc = self.b.target.lanes(self.factors[0].dtype), self.b.extents[K]

    @classmethod
    def scratch(cls, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        return {}

    def start_task(self, task: Task) -> None:
        self.first_column, self.columns = task.firsts[N], task.counts[N]

    def pack(self, offsets: Offsets, pc: Expr, kc: Expr) -> None:
        """Packs the `kc` elements of K from `pc` on, which start at `offsets`."""

    def next_a(self, offsets: Offsets, ir: Expr, rows: Expr) -> list[Prefetcher]:
        """For the micro-panel after this one."""
        return []

    def a_panel(self, offsets: Offsets, ir: Expr, rows: Expr) -> APanel:
        b, down = self.b, self.b.strides[M][self.lhs]
        # Past the last row, that row is computed again and not stored.
        clamped = [0, *(minimum(rows - 1, r) for r in range(1, self.mr))]
        starts = [b.let(offsets[self.lhs] + r * down, "a_row") for r in clamped]
        source, step = b.buffers[self.lhs], b.strides[K][self.lhs]
        return APanel(self.factors[0], source, starts, step, lambda: [(0, 0, self.kc)])

    def b_panel(self, offsets: Offsets, jr: Expr, columns: Expr) -> BPanel:
        source, down = self.b.buffers[self.rhs], self.b.strides[K][self.rhs]
        return BPanel(self.factors[1], source, offsets[self.rhs] + jr, down, columns)


class PackB(Packer):
    """Packs B from any strides. If B is dense along K, it transposes squares in registers."""

    prefetches_b = True

    @classmethod
    def scratch(cls, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        return {"packed_b": (dtype, blocks.pitch * blocks.nc)}

    def place(self, column: Expr) -> Expr:
        """Where a column of the block starts in the packed buffer."""
        return round_down(column, self.nr) * self.blocks.pitch + (column & (self.nr - 1))

    def pack(self, offsets: Offsets, pc: Expr, kc: Expr) -> None:
        self.kc = kc
        b, nr, lanes, columns = self.b, self.nr, self.lanes, self.columns
        source, start, packed = b.buffers[self.rhs], offsets[self.rhs], self.buffers["packed_b"]
        down, across = b.strides[K][self.rhs], b.strides[N][self.rhs]
        with b.when(eq(down, 1) & ~eq(across, 1)):
            with b.loop("j", 0, ceil_div(columns, nr) * nr, lanes) as j:
                panel = b.let(self.place(j), "panel")
                # Past the last column, the block's first one is packed again and never stored.
                first = b.let(select(j < columns, j, 0), "first")
                with b.loop("k", 0, kc, lanes) as k:
                    to = packed, panel + k * nr, nr
                    square = source, start + first * across + k, across
                    b.transpose(to, square, lanes, columns - first, kc - k)
        with b.otherwise(), b.loop("k", 0, kc) as k, b.loop("j", 0, columns, nr) as j:
            at = start + k * down + j * across
            row = b.load(source, at, nr, stride=across, count=columns - j)
            b.store(packed, j * self.blocks.pitch + k * nr, row)

    def _after_b(self, start: Expr, pc: Expr, down: Size, across: Size) -> tuple[Expr, Expr]:
        """The next block's start and columns. After the last of K comes the next task's first."""
        b, goes_down = self.b, pc + self.kc < self.b.extents[K]
        right = minimum(b.extents[N] - self.first_column - self.columns, self.columns)
        step = select(goes_down, self.kc * down, self.columns * across - pc * down)
        columns = select(goes_down, self.columns, right)
        return b.let(start + step), b.let(select(b.extents[M] <= MAX_PREFETCH_ROWS, columns, 0))

    def next_b(self, offsets: Offsets, pc: Expr) -> list[Prefetcher]:
        """For the block after the one that has just been packed."""
        b, kc = self.b, self.blocks.kc
        down, across = b.strides[K][self.rhs], b.strides[N][self.rhs]
        start, columns = self._after_b(offsets[self.rhs], pc, down, across)
        by_rows = b.let(eq(across, 1))
        runs = select(by_rows, select(columns > 0, kc, 0), select(eq(down, 1), columns, 0))
        shape = runs, select(by_rows, columns, kc), select(by_rows, down, across)
        return [Prefetcher(b, b.buffers[self.rhs], start, *shape)]

    def b_panel(self, offsets: Offsets, jr: Expr, columns: Expr) -> BPanel:
        return BPanel(self.factors[1], self.buffers["packed_b"], jr * self.blocks.pitch, self.nr)


class PackAB(PackB):
    """Also packs A, `A_ROWS` at a time, for when its elements along K lie far apart."""

    @classmethod
    def scratch(cls, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        return super().scratch(dtype, lanes, blocks) | {"packed_a": (dtype, blocks.kc * A_ROWS)}

    def a_panel(self, offsets: Offsets, ir: Expr, rows: Expr) -> APanel:
        within = self.b.let(scalar.apply("rem", ir, A_ROWS), "within")
        with self.b.when(eq(within, 0)):
            self._pack_a(offsets[self.lhs], minimum(rows, A_ROWS))
        packed, starts = self.buffers["packed_a"], [within + r for r in range(self.mr)]
        return APanel(self.factors[0], packed, starts, A_ROWS, lambda: [(0, 0, self.kc)])

    def _pack_a(self, start: Expr, rows: Expr) -> None:
        b, source, packed = self.b, self.b.buffers[self.lhs], self.buffers["packed_a"]
        down, along = b.strides[M][self.lhs], b.strides[K][self.lhs]
        with b.when(eq(down, 1) & eq(rows, A_ROWS)), b.loop("k", 0, self.kc) as k:
            # With no branch between them, the cache misses of many rows overlap.
            for row in range(0, A_ROWS, 16):
                b.store(packed, k * A_ROWS + row, b.load(source, start + k * along + row, 16))
        with b.otherwise(), b.loop("k", 0, self.kc) as k, b.loop("i", 0, rows, self.lanes) as i:
            at = start + k * along + i * down
            column = b.load(source, at, self.lanes, stride=down, count=rows - i)
            b.store(packed, k * A_ROWS + i, column)
