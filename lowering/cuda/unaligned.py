"""Vector loads from rows that begin at any address, such as those of a matrix of odd width.

A warp takes a segment of a row. Each thread loads the aligned vector that holds its first element,
and gets the rest from the next thread by shuffles. Nothing outside the row is touched.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import product

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import I32, I64
from flowjit.ir.kernel import Axis, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.scalar import Expr, cast, eq, lanes_of, minimum, ne, select, splat
from flowjit.lowering.axes import StaticStrides, cdiv
from flowjit.lowering.body_builder import Known, Offsets, Point, with_static
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.schedule import ScheduleContext

# The threads of a warp that compute. The next one only loads. An even number of vectors keeps
# the segments aligned to the 32-byte sectors of memory.
_WORKERS = WARP - 2


class Segment:
    """One thread's part of a segment. Its vector is at `position`, and may overhang the row."""

    def __init__(self, b: GridBuilder, point: Point, position: Expr, extent: Expr) -> None:
        self.b, self.point, self.position, self.extent = b, point, position, extent
        self.thread = b.let(cast(THREAD & (WARP - 1), I32), "in_warp")
        # A warp that is far from both ends of its row tests no bounds, whatever the shifts are.
        first = position - ((THREAD & (WARP - 1)) + 1) * point.lanes
        self.is_interior = b.let(self._is_inside(b.let(first), WARP * point.lanes), "is_interior")

    def _is_inside(self, position: Expr, lanes: int) -> Expr:
        return (position >= 0) & (position + lanes <= self.extent)

    def _load(self, operand: int, at: Expr, at_edge: bool, vector: Expr, shift: Expr) -> None:
        b, lanes, buffer = self.b, self.point.lanes, self.b.buffers[operand]
        may_repeat = not scalar.is_const(self.point.strides[operand], 1)
        if may_repeat:
            with b.when(eq(self.point.strides[operand], 0)):
                b.assign(vector, b.load(buffer, at))
        is_needed = self.thread < minimum(shift, 1) + _WORKERS
        with b.otherwise() if may_repeat else nullcontext(), b.when(is_needed):
            first, position = b.let(at & -lanes), b.let(self.position - cast(shift, I64))
            with b.when(self._is_inside(position, lanes)) if at_edge else nullcontext():
                b.assign(vector, b.load(buffer, first, lanes))
            if at_edge:
                with b.otherwise(), b.loop("k", 0, lanes) as k:
                    is_lane = eq(scalar.ramp(lanes), k)
                    with b.when(self._is_inside(position + k, 1)):
                        b.assign(vector, select(is_lane, b.load(buffer, first + k), vector))

    def reads(self, roots: Iterable[Expr], places: Sequence[Offsets]) -> list[Known]:
        """The roots' vector reads at each place. Every thread of the warp must get here."""
        b, lanes, strides = self.b, self.point.lanes, self.point.strides
        in_memory = [x for x in scalar.walk(roots) if x.op == "read" and x.attr in b.buffers]
        wanted = [x for x in in_memory if not scalar.is_const(strides[x.attr], 0)]
        loads = {}
        for (number, offsets), x in product(enumerate(places), wanted):
            at = b.address(x.attr, offsets, *x.args)
            vector = b.variable(grid.zeros(x.dtype, lanes), "vector")
            loads[number, x] = at, vector, b.let(cast(at, I32) & (lanes - 1), "shift")
        # All loads start before the first shuffle waits for one.
        for at_edge in (False, True):
            with b.otherwise() if at_edge else b.when(self.is_interior):
                for (_, x), (at, vector, shift) in loads.items():
                    self._load(x.attr, at, at_edge, vector, shift)
        return [{x: self._realign(*loads[k, x][1:]) for x in wanted} for k in range(len(places))]

    def _realign(self, vector: Expr, shift: Expr) -> Expr:
        """The lanes from `shift` on of this thread's vector and the next thread's."""
        b, lanes = self.b, self.point.lanes
        following = b.declare("following", vector.dtype, lanes)
        b.emit(loops.Shuffle(following, vector, (THREAD ^ (THREAD + 1)) & (WARP - 1)))
        values = [b.let(x) for x in (*lanes_of(vector), *lanes_of(following)[:-1])]
        # A barrel shifter: each bit of the shift moves the lanes by its own distance.
        for step in (lanes >> k for k in range(1, lanes.bit_length())):
            moves, pairs = b.let(ne(shift & step, 0)), zip(values[step:], values, strict=False)
            values = [b.let(select(moves, *pair)) for pair in pairs]
        result = splat(values[0], lanes)
        for k, value in enumerate(values[1:], 1):
            result = b.let(select(eq(scalar.ramp(lanes), k), value, result))
        return result

    @property
    def is_whole(self) -> Expr:
        return (self.thread < _WORKERS) & self._is_inside(self.position, self.point.lanes)

    def elements(self, offsets: Offsets, vectors: Known) -> Iterator[tuple[Point, Known]]:
        """A loop over the thread's lanes that are in the row, with those lanes of `vectors`."""
        b = self.b
        with b.when(self.thread < _WORKERS), b.loop("k", 0, self.point.lanes) as k:
            with b.when(self._is_inside(self.position + k, 1)):
                picked = {}
                for x, vector in vectors.items():
                    picked[x], *others = lanes_of(vector)
                    for lane, other in enumerate(others, 1):
                        picked[x] = b.let(select(eq(k, lane), other, picked[x]))
                yield Point(b.move(offsets, self.point.strides, k)), picked


class Segments:
    """The rows of some axes, cut into `total` segments."""

    def __init__(self, b: GridBuilder, lanes: int, static: StaticStrides) -> None:
        self.b, self.lanes = b, lanes
        self.total, self.rows = b.size("segments"), FlatAxes(b, "row", LEVELS - 1)
        self.strides = with_static(b.per_operand("column_stride"), static)
        self.extent, self.per_row = b.size("columns"), b.divisor("segment")

    def locate(self, number: Expr, aligned: Expr | None = None) -> Segment:
        """If there is a read to keep `aligned`, the segments begin at its sectors."""
        b, lanes = self.b, self.lanes
        row, segment = b.divide(number, self.per_row)
        start = self.rows.locate(row, b.starts)
        position = (segment * _WORKERS + (THREAD & (WARP - 1))) * lanes
        if aligned is not None:
            position -= b.address(aligned.attr, start, *aligned.args) & (2 * lanes - 1)
        position = b.let(position, "position")
        point = Point(b.move(start, self.strides, position), self.strides, lanes)
        return Segment(b, point, position, self.extent)


def fits(
    along: Axis, inputs: Iterable[int], static: StaticStrides, lanes: int, context: ScheduleContext
) -> bool:
    """Whether the rows fill half a warp, and each input is dense or broadcast along them."""
    is_dense = all(along.strides[k] in (0, 1) for k in inputs)
    is_dense &= all(x in (None, y) for x, y in zip(static, along.strides, strict=True))
    return context.aligned and is_dense and along.extent >= lanes * WARP // 2


def sizes(kernel: Kernel, axes: Sequence[Axis], lanes: int) -> list[int]:
    """Those of a `Segments`. The first is their number."""
    *outer, inner = axes
    rows = grid.flat_sizes(kernel, outer, LEVELS - 1)
    per_row = cdiv(inner.extent + 2 * lanes - 1, _WORKERS * lanes)
    return [rows[0] * per_row, *rows, *inner.strides, inner.extent, *grid.divisor(per_row)]
