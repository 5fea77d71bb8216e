"""Packing with prologues: factors that are expressions, such as a cast or a dequantised weight.

Each is evaluated once for a block, as it is packed. The axes of K are folded into one index.
"""

from dataclasses import replace
from functools import reduce

from flowjit.ir import scalar
from flowjit.ir.contraction import Contraction
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Axis, Kernel, operands_read
from flowjit.ir.loop_builder import ceil_div
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, eq, minimum, splat
from flowjit.lowering.axes import total_extent
from flowjit.lowering.body_builder import Offsets, Point, advance, with_static
from flowjit.lowering.cpu.gemm.blocking import Blocks, M, N, strides_along_k
from flowjit.lowering.cpu.gemm.folded_axes import FoldedAxes
from flowjit.lowering.cpu.gemm.microkernel import APanel
from flowjit.lowering.cpu.gemm.pack import PackB, Scratch

_MAX_MR = 8


class PackEvaluated(PackB):
    """Evaluates lines of A along K. Those of B are then transposed, if it is dense along K."""

    prefetches_b = False

    def __post_init__(self) -> None:
        b = self.b
        self.lanes = b.target.lanes(self.factors[0].dtype)
        self.depth = FoldedAxes(b, "k")
        self.inner = self.depth.inner
        self.dense = with_static(self.inner, strides_along_k(b.body))

    @classmethod
    def scratch(cls, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        lines = dtype, blocks.pitch * max(lanes, _MAX_MR)
        return super().scratch(dtype, lanes, blocks) | {"lines": lines}

    def _is_dense(self, factor: Expr) -> Expr:
        tests = (eq(self.inner[k], self.dense[k]) for k in sorted(operands_read(factor)))
        return reduce(Expr.__and__, tests)

    def _lines(self, factor: Expr, first: Point, apart: Offsets, count: int, last: Expr) -> None:
        """Evaluates `count` lines along K. Past line `last`, that one is evaluated again."""
        b, lanes, lines = self.b, self.lanes, self.buffers["lines"]

        def vector(target: Buffer, to: Expr, point: Point) -> None:
            b.store(target, to, splat(b.evaluate([factor], point, {})[0], lanes))

        for start, place, length in self.depth.runs(first.offsets, self.pc, self.kc):
            whole = b.let(length & -lanes, "whole")
            with b.loop("line", 0, count) as line:
                point = first._replace(offsets=b.move(start, apart, minimum(line, last)))
                to = b.let(line * self.blocks.pitch + place, "to")
                with b.loop("k", 0, whole, lanes) as k:
                    vector(lines, to + k, point.moved(first.strides, k))
                # The next run overwrites the spare lanes, or else they fall in the padding.
                with b.when(whole < length):
                    rest = point.moved(first.strides, whole)._replace(count=length - whole)
                    vector(lines, to + whole, rest)

    def pack(self, offsets: Offsets, pc: Expr, kc: Expr) -> None:
        self.pc, self.kc = pc, kc
        b, nr, lanes, columns, factor = self.b, self.nr, self.lanes, self.columns, self.factors[1]
        packed, pitch, across = self.buffers["packed_b"], self.blocks.pitch, b.strides[N]
        with b.when(self._is_dense(factor)):
            with b.loop("j", 0, ceil_div(columns, nr) * nr, lanes) as j:
                first = b.let(minimum(j, columns - 1), "first")
                point = Point(b.move(offsets, across, first), self.dense, lanes)
                self._lines(factor, point, across, lanes, b.let(columns - 1 - first, "last"))
                panel = b.let(self.place(j), "panel")
                with b.loop("k", 0, kc, lanes) as k:
                    to = packed, panel + k * nr, nr
                    b.transpose(to, (self.buffers["lines"], k, pitch), lanes, lanes, lanes)
        with b.otherwise():
            for start, place, length in self.depth.runs(offsets, pc, kc):
                with b.loop("k", 0, length) as k, b.loop("j", 0, columns, nr) as j:
                    at = advance(advance(start, self.inner, k), across, j)
                    (row,) = b.evaluate([factor], Point(at, across, nr, b.let(columns - j)), {})
                    b.store(packed, j * pitch + (place + k) * nr, splat(row, nr))

    def a_panel(self, offsets: Offsets, ir: Expr, rows: Expr) -> APanel:
        b, factor = self.b, self.factors[0]
        lines = b.strides[M], self.mr, b.let(rows - 1, "last")
        with b.when(self._is_dense(factor)):
            self._lines(factor, Point(offsets, self.dense, self.lanes), *lines)
        with b.otherwise():
            self._lines(factor, Point(offsets, self.inner, self.lanes), *lines)
        starts = [b.let(scalar.index(r) * self.blocks.pitch, "a_row") for r in range(self.mr)]
        return APanel(factor, self.buffers["lines"], starts, 1, lambda: [(0, 0, self.kc)])


def fold(kernel: Kernel, found: Contraction) -> tuple[Kernel, Contraction, list[int]]:
    """The kernel with one axis for K, whose strides are 0, and the packer's run-time arguments."""
    depth = Axis(total_extent(found.k), True, kernel.unit_axis.strides)
    sizes = FoldedAxes.sizes(found.k, kernel.unit_axis)
    return replace(kernel, axes=(*found.parallel, depth)), found._replace(k=[depth]), sizes
