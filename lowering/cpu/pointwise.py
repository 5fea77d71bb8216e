"""Schedules for kernels without a reduction: maps, masked writes, gathers, scatters and checks."""

from dataclasses import dataclass

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loops import Function
from flowjit.lowering.body_builder import Steps
from flowjit.lowering.cpu import nest
from flowjit.lowering.cpu.nest import NestBuilder, Task, Tile
from flowjit.lowering.schedule import Binding, Scheduling
from flowjit.lowering.target import Target

# Source strides for which a copy shuffles whole vectors: reversal, and interleaved channels.
_SHUFFLED_STEPS = (2, 3, 4, -1)


# Below this length, the masked vector of a row costs more than its elements do one by one.
_SHORT_ROW = 7


def _is_cheap(body: Body) -> bool:
    return cost(body.nodes) <= 16


@dataclass(frozen=True)
class Pointwise:
    """Rows of vectors. The general one takes short rows an element at a time."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = NestBuilder(body, target, ["row", "column"])
        b.fix_strides(1, self.steps)
        widths, ahead = self._widths(b), b.prefetch_distance(b.extents[1])

        def rows(task: Task, widths: tuple[int, int]) -> None:
            with b.loop("row", 0, task.counts[0]) as row:
                offsets = b.move(task.offsets, b.strides[0], row)
                for _, point in b.vectors(offsets, b.strides[1], task.counts[1], widths, ahead):
                    b.conclude(point, {})

        with b.tasks() as task:
            if set(self.steps) == {None} and widths[0] > 1 and _is_cheap(body):
                with b.when(task.counts[1] < _SHORT_ROW):
                    rows(task, (1, 1))
                with b.otherwise():
                    rows(task, widths)
            else:
                rows(task, widths)
        return b.function()

    def _widths(self, b: NestBuilder) -> tuple[int, int]:
        wide, narrow = nest.vector_widths(b.body, b.target)
        if any(self.steps[k] != 0 for k in b.body.position_operands):
            # Lanes of a scatter could collide, and gathers gain nothing from unrolling.
            return (1, 1) if b.body.ordered else (narrow, narrow)
        if any(step in _SHUFFLED_STEPS for step in self.steps):
            return narrow, narrow
        if b.body.indirect:
            # Positions are scalars here, so their type says nothing about the width.
            stored = b.body.stores[0].value.dtype if b.body.stores else None
            narrow = b.target.vector_bytes // stored.itemsize if stored and wide > 1 else narrow
            return min(64, 4 * narrow) if wide > 1 else 1, narrow
        return wide, narrow


def menu(body: Body) -> list[Pointwise]:
    """The fast layouts, then the general one."""
    dense: Steps = tuple(None if dtype is None else 1 for dtype in body.operands)
    patterns = [dense]
    if body.indirect:
        positions = body.position_operands
        whole_rows = tuple(0 if k in positions else step for k, step in enumerate(dense))
        elements = tuple(0 if k in body.indirect else step for k, step in enumerate(dense))
        patterns = [whole_rows] if body.ordered else [whole_rows, elements]
    elif dense == (1, 1) and [expr.op for expr in body.nodes] == ["read"] and body.stores:
        patterns += [(step, 1) for step in _SHUFFLED_STEPS]
    return [Pointwise(steps) for steps in dict.fromkeys([*patterns, (None,) * len(dense)])]


def _crossing_axis(kernel: Kernel) -> Axis | None:
    """An axis along which some operand is denser than along the innermost one."""
    *outer, inner = kernel.axes
    for k, stride in enumerate(inner.strides):
        denser = [axis for axis in outer if 0 < abs(axis.strides[k]) * 8 <= abs(stride)]
        if denser and kernel.body.operands[k] is not None:
            return min(denser, key=lambda axis: abs(axis.strides[k]))
    return None


def choose_tile(kernel: Kernel, task_elements: int) -> Tile:
    unit = nest.unit_axis(kernel)
    *outer, rows, columns = (unit, unit, *kernel.axes)
    limit = task_elements
    if not kernel.body.ordered and len(kernel.axes) > 1:
        if crossing := _crossing_axis(kernel):
            # Few enough cache lines of the transposed operand to stay in L1 from row to row.
            rows, limit = crossing, 64
        elif rows.extent * columns.extent < 256:
            rows = max([rows, *outer], key=lambda axis: axis.extent)
    width = nest.even_block(columns.extent, limit, 64)
    # A row costs at least a masked vector, however short it is.
    height = nest.even_block(rows.extent, task_elements // max(width, 16))
    return Tile((rows, columns), (height if width >= columns.extent or limit == 64 else 1, width))


def schedule(kernel: Kernel, how: Scheduling) -> tuple[Pointwise, Binding]:
    tile = choose_tile(kernel, max(nest.TASK_WORK // nest.element_work(kernel.body), 128))
    short = tile.axes[1].extent < _SHORT_ROW < tile.axes[0].extent and _is_cheap(kernel.body)
    options = menu(kernel.body)[-1 if short else 0 :]
    chosen = next(option for option in options if nest.fits(option.steps, tile.axes[1]))
    if not short and (steps := how.own_steps(kernel, tile.axes[1])):
        chosen = Pointwise(steps)
    sizes, tasks = nest.bind_nest(kernel, tile)
    return chosen, Binding(sizes, tasks, nest.total_work(kernel), in_order=kernel.body.ordered)
