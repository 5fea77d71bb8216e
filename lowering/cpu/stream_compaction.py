"""Stream compaction: appends the elements under a mask to a list, as in `x[mask]` and `nonzero`.

A first kernel counts what each task will append. Each task of the second then knows where to
start, so the tasks run in parallel and the elements still keep their order.
"""

from collections.abc import Iterator
from dataclasses import replace

from flowjit.ir import scalar
from flowjit.ir.dtypes import I64
from flowjit.ir.kernel import Access, Body, Kernel
from flowjit.ir.scalar import index
from flowjit.lowering.axes import StaticStrides, unit_strides
from flowjit.lowering.body_builder import Point
from flowjit.lowering.cpu import pointwise, tiling
from flowjit.lowering.cpu.tiling import TiledBuilder, TiledSchedule, widest_itemsize
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext


class CompactionCount(TiledSchedule):
    """Writes the number of elements that each task appends to the body's extra, last operand."""

    def build(self, b: TiledBuilder, body: Body) -> None:
        mask, widths = body.stores[0].mask, (b.target.vector_bytes, b.target.vector_bytes)
        assert mask is not None
        with b.tasks() as task:
            total = b.variable(index(0), "total")
            with b.loop("row", 0, task.counts[0]) as row:
                offsets = b.move(task.offsets, b.strides[0], row)
                for _, point in b.vectors(offsets, task.counts[1], widths):
                    chosen = b.active(b.evaluate([mask], point, {})[0], point)
                    b.assign(total, total + scalar.count_true(chosen))
            b.store(b.buffers[len(body.operands) - 1], task.number, total)


class CompactionWrite(TiledSchedule):
    """Compresses each vector in a register. It stores spare lanes too, which it overwrites next."""

    def build(self, b: TiledBuilder, body: Body) -> None:
        (store,) = body.stores
        assert store.mask is not None and store.capacity is not None
        itemsize = widest_itemsize(scalar.walk([store.value, store.mask]))
        lanes = b.target.vector_bytes // max(itemsize, 4)
        counts = b.buffers[len(body.operands) - 1]
        # A thread takes its tasks in rising order, so it keeps a running sum of the counts.
        filled, summed = b.variable(index(0), "filled"), b.variable(index(0), "summed")
        with b.tasks() as task:
            with b.loop("earlier", summed, task.number) as earlier:
                b.assign(filled, filled + b.load(counts, earlier))
            b.assign(summed, task.number + 1)
            (capacity,) = b.evaluate([store.capacity], Point(task.offsets), {})
            limit = b.let(scalar.minimum(filled + b.load(counts, task.number), capacity), "limit")
            with b.loop("row", 0, task.counts[0]) as row:
                offsets = b.move(task.offsets, b.strides[0], row)
                for _, point in b.vectors(offsets, task.counts[1], (lanes, lanes)):
                    value, mask = b.evaluate([store.value, store.mask], point, {})
                    mask = b.let(b.active(mask, point), "mask")
                    taken = b.let(scalar.count_true(mask), "taken")
                    packed = scalar.compress(scalar.splat(value, lanes), mask)
                    count = scalar.maximum(limit - filled, 0)
                    b.store(b.buffers[store.operand], filled, packed, count=count)
                    b.assign(filled, filled + taken)


def _with_counts(kernel: Kernel, counts: Access) -> Kernel:
    """The kernel with one more operand, which holds a count for each task."""
    axes = tuple(axis._replace(strides=(*axis.strides, 0)) for axis in kernel.axes)
    return Kernel(axes, (*kernel.accesses, counts), kernel.scalars, _counting_body(kernel.body))


def _counting_body(body: Body) -> Body:
    return replace(body, operands=(*body.operands, I64))


def _patterns(body: Body) -> list[StaticStrides]:
    """The last two operands, the list and the counts, have no stride along the domain."""
    return [(*unit_strides(body)[:-1], None, None), (None,) * (len(body.operands) + 1)]


def variants(body: Body) -> list[tuple[Body, Schedule]]:
    kinds = CompactionCount, CompactionWrite
    return [(_counting_body(body), kind(strides)) for kind in kinds for strides in _patterns(body)]


def schedule(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    elements, counted = kernel.points, _with_counts(kernel, Access(None))
    tiles = pointwise.choose_tiling(counted, max(tiling.TASK_WORK // 2, elements // 256))
    params = tiling.launch_params(counted, tiles)
    counted = _with_counts(kernel, Access(context.temporary(I64, params.tasks)))
    for kind, work in ((CompactionCount, elements // 4), (CompactionWrite, 2 * elements)):
        chosen = next(x for x in map(kind, _patterns(kernel.body)) if x.fits(tiles.axes[1]))
        yield context.launch(counted, chosen, params._replace(work=work))
