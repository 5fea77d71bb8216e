"""Schedules for kernels without a reduction: maps, masked writes, gathers, scatters and checks."""

from contextlib import ExitStack
from dataclasses import replace

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Axis, Body, Kernel, operands_read
from flowjit.ir.scalar import Expr
from flowjit.ir.sizes import maximum
from flowjit.lowering.axes import unit_strides
from flowjit.lowering.body_builder import Point
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import Task, TiledBuilder, TiledSchedule, Tiling
from flowjit.lowering.schedule import LaunchParams, ScheduleContext

# Source strides for which a copy shuffles whole vectors: reversal, and interleaved channels.
_SHUFFLED_STRIDES = (2, 3, 4, -1)
# Below this length, the masked vector of a row costs more than its elements do one by one.
_SHORT_ROW = 7
_FAR_ROWS = 128


def _is_cheap(body: Body) -> bool:
    return cost(body.nodes) <= 16


def _is_copy(body: Body) -> bool:
    """Any arithmetic is on the index, as when it is wrapped or clamped."""
    return len(body.stores) == 1 and body.stores[0].value.op == "read" and _is_cheap(body)


def _only_mask(body: Body) -> Expr | None:
    """The mask of a plain masked write. If it is constant along a row, it is tested only once."""
    return body.stores[0].mask if len(body.stores) == 1 and not body.indirect else None


class Pointwise(TiledSchedule):
    """Covers each row with vectors. The general variant takes short rows an element at a time."""

    def build(self, b: TiledBuilder, body: Body) -> None:
        widths, ahead = self._widths(b), b.prefetch_distance(b.extents[1])
        nontemporal, mask = b.nontemporal(), _only_mask(body)
        if mask is not None and any(self.strides[k] != 0 for k in operands_read(mask)):
            mask = None

        def rows(task: Task, widths: tuple[int, int]) -> None:
            with b.loop("row", 0, task.counts[0]) as row, ExitStack() as stack:
                offsets = b.move(task.offsets, b.strides[0], row)
                if mask is not None:
                    stack.enter_context(b.when(b.evaluate([mask], Point(offsets), {})[0]))
                if body.indirect and widths == (1, 1):
                    points = b.unrolled(offsets, b.strides[1], task.counts[1])
                else:
                    vectors = b.vectors(offsets, task.counts[1], widths, ahead)
                    points = (point._replace(nontemporal=nontemporal) for _, point in vectors)
                for point in points:
                    if mask is None:
                        b.epilogue(point, {})
                    else:
                        b.run_stores([replace(body.stores[0], mask=None)], point, {})

        with b.tasks() as task:
            if set(self.strides) == {None} and widths[0] > 1 and _is_cheap(body):
                with b.when(task.counts[1] < _SHORT_ROW):
                    rows(task, (1, 1))
                with b.otherwise():
                    rows(task, widths)
            else:
                rows(task, widths)

    def _widths(self, b: TiledBuilder) -> tuple[int, int]:
        wide, narrow = tiling.vector_widths(b.body, b.target)
        index_varies = any(self.strides[k] != 0 for k in b.body.index_operands)
        store_advances = all(self.strides[k] for k in b.body.stored_operands)
        if b.body.ordered and (index_varies or not store_advances):
            return 1, 1  # The lanes of a scatter could collide.
        if index_varies:
            # A vector gather is slower than its loads.
            return (1, 1) if _is_copy(b.body) else (narrow, narrow)
        if any(stride in _SHUFFLED_STRIDES for stride in self.strides):
            return narrow, narrow
        if b.body.indirect:
            # The indices are scalars here, so their type says nothing about the width.
            stored = b.body.stores[0].value.dtype if b.body.stores else None
            narrow = b.target.vector_bytes // stored.itemsize if stored and wide > 1 else narrow
            return min(64, 4 * narrow) if wide > 1 else 1, narrow
        return wide, narrow


def variants(body: Body) -> list[Pointwise]:
    """The fast layouts, then the general one."""
    dense = unit_strides(body)
    patterns, ops = [dense], [expr for expr in body.nodes if expr.op != "read"]
    if body.indirect:
        indices = body.index_operands
        whole_rows = tuple(0 if k in indices else x for k, x in enumerate(dense))
        elements = tuple(0 if k in body.indirect else x for k, x in enumerate(dense))
        patterns = [whole_rows] if body.ordered else [whole_rows, elements]
    elif (mask := _only_mask(body)) is not None:
        patterns += [tuple(0 if k in operands_read(mask) else x for k, x in enumerate(dense))]
    elif dense == (1, 1) and [expr.op for expr in body.nodes] == ["read"] and body.stores:
        patterns += [(stride, 1) for stride in _SHUFFLED_STRIDES]
    elif dense == (1, 1, 1) and len(ops) == 1 and ops[0].dtype.is_floating_point:
        # With so little work, testing each operand's stride for each vector would be noticeable.
        patterns += [(0, 1, 1), (1, 0, 1)]
    return [Pointwise(strides) for strides in dict.fromkeys([*patterns, (None,) * len(dense)])]


def _crossing_axis(kernel: Kernel) -> Axis | None:
    """An axis along which some operand is denser than along the innermost one."""
    *outer, inner = kernel.axes
    for k, stride in enumerate(inner.strides):
        denser = [axis for axis in outer if 0 < abs(axis.strides[k]) * 8 <= abs(stride)]
        if denser and kernel.body.operands[k] is not None:
            return min(denser, key=lambda axis: abs(axis.strides[k]))
    return None


def _indirect_tiling(kernel: Kernel, task_elements: int) -> Tiling | None:
    """Gives each task of a gather or scatter a strip of the table that stays in the cache."""
    body, table = kernel.body, min(kernel.body.indirect)
    indexed = [axis for axis in kernel.axes if not axis.strides[table]]
    free = [axis for axis in kernel.axes if axis.strides[table]]
    if len(body.indirect) > 1 or len(indexed) != 1 or not free:
        return None
    along, across = indexed[0], min(free, key=lambda axis: abs(axis.strides[table]))
    dense_along, dense_across = (sum(abs(x) == 1 for x in y.strides) for y in (along, across))
    step = abs(across.strides[table])
    whole_rows = step == 1 and not any(across.strides[k] for k in body.index_operands)
    if abs(kernel.accesses[table].index_stride) < step and dense_along >= dense_across:
        block = tiling.even_block(across.extent, task_elements // max(along.extent, 1))
        if body.ordered or along is not kernel.axes[-1]:
            return Tiling((across, along), (block, along.extent))
    if not body.ordered and (whole_rows or (along is kernel.axes[-1] and dense_across == 0)):
        return None
    width = tiling.even_block(across.extent, max(across.extent // 4, 256) if whole_rows else 32, 16)
    length = along.extent if body.ordered else tiling.even_block(along.extent, 4096)
    if dense_across >= dense_along:
        return Tiling((along, across), (length, width))
    return Tiling((across, along), (width, length))


def _tasks_collide(kernel: Kernel, tile: Tiling) -> bool:
    """Whether two tasks of a scatter may write to one element."""
    blocks = zip(tile.axes, tile.blocks, strict=True)
    shared = list(kernel.axes)
    for axis, block in blocks:
        if block >= axis.extent and axis in shared:
            shared.remove(axis)
    return any(not axis.strides[store.operand] for axis in shared for store in kernel.body.stores)


def choose_tiling(kernel: Kernel, task_elements: int) -> Tiling:
    if kernel.body.indirect and (strip := _indirect_tiling(kernel, task_elements)):
        return strip
    unit = kernel.unit_axis
    *outer, rows, columns = (unit, unit, *kernel.axes)
    crossing = None
    if not kernel.body.ordered and len(kernel.axes) > 1:
        if crossing := _crossing_axis(kernel):
            rows = crossing
        elif rows.extent * columns.extent < 256:
            longest = max([rows, *outer], key=lambda axis: axis.extent)
            if longest is not rows:
                # The next task takes the rows between these, while they are in the cache.
                height = tiling.even_block(longest.extent, min(task_elements // 16, _FAR_ROWS))
                return Tiling((longest, columns), (height, columns.extent), in_memory_order=True)
    # A transposed operand has a cache line for each column, which must stay in L1 from row to row.
    width = tiling.even_block(columns.extent, 64 if crossing else task_elements, 64)
    # A row costs at least a masked vector, however short it is.
    height = tiling.even_block(rows.extent, task_elements // maximum(width, 16))
    return Tiling((rows, columns), (height if crossing or width >= columns.extent else 1, width))


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[Pointwise, LaunchParams]:
    tile = choose_tiling(kernel, max(tiling.task_elements(kernel.body), 128))
    short = tile.axes[1].extent < _SHORT_ROW < tile.axes[0].extent and _is_cheap(kernel.body)
    # LLVM turns a chain of scalar selects into branches, which random data mispredicts.
    short = short and sum(x.op in ("min", "max", "select") for x in kernel.body.nodes) < 2
    options = variants(kernel.body)
    chosen = options[-1] if short else tiling.choose(options, kernel, tile.axes[1], context)
    params = tiling.launch_params(kernel, tile, [tiling.wants_nontemporal(kernel, context)])
    return chosen, params._replace(in_order=kernel.body.ordered and _tasks_collide(kernel, tile))
