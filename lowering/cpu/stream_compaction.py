"""Schedules for bodies that append the elements under a mask to a list.

A first kernel counts what each task will append. In the second, each task then knows where to
start, so that tasks run in parallel and the order is still that of the domain.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

from flowjit.ir import scalar
from flowjit.ir.dtypes import I64, DType
from flowjit.ir.kernel import Access, Body, Kernel
from flowjit.ir.loops import Function
from flowjit.ir.scalar import index
from flowjit.lowering.body_builder import Point, Steps, widest_itemsize
from flowjit.lowering.cpu import pointwise, tiling
from flowjit.lowering.cpu.tiling import TiledBuilder
from flowjit.lowering.schedule import LaunchParams
from flowjit.lowering.target import Target


@dataclass(frozen=True)
class CompactionCount:
    """Writes the number of elements that each task appends to the body's extra, last operand."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["row", "column"])
        b.fix_strides(1, self.steps)
        mask, widths = body.stores[0].mask, (target.vector_bytes, target.vector_bytes)
        assert mask is not None
        with b.tasks() as task:
            total = b.variable(index(0), "total")
            with b.loop("row", 0, task.counts[0]) as row:
                offsets = b.move(task.offsets, b.strides[0], row)
                for _, point in b.vectors(offsets, b.strides[1], task.counts[1], widths):
                    chosen = b.active(b.evaluate([mask], point, {})[0], point)
                    b.assign(total, total + scalar.count_true(chosen))
            b.store(b.buffers[len(body.operands) - 1], task.number, total)
        return b.function()


@dataclass(frozen=True)
class CompactionWrite:
    """Compresses each vector in a register, and stores all of it that the task will overwrite."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["row", "column"])
        b.fix_strides(1, self.steps)
        (store,) = body.stores
        assert store.mask is not None and store.capacity is not None
        lanes = target.vector_bytes // max(
            widest_itemsize(scalar.walk([store.value, store.mask])), 4
        )
        counts = b.buffers[len(body.operands) - 1]
        # Tasks come in rising order, so the sum of earlier counts is carried along.
        filled, summed = b.variable(index(0), "filled"), b.variable(index(0), "summed")
        with b.tasks() as task:
            with b.loop("earlier", summed, task.number) as earlier:
                b.assign(filled, filled + b.load(counts, earlier))
            b.assign(summed, task.number + 1)
            (room,) = b.evaluate([store.capacity], Point(task.offsets), {})
            limit = b.let(scalar.minimum(filled + b.load(counts, task.number), room), "limit")
            with b.loop("row", 0, task.counts[0]) as row:
                offsets = b.move(task.offsets, b.strides[0], row)
                for _, point in b.vectors(offsets, b.strides[1], task.counts[1], (lanes, lanes)):
                    value, mask = b.evaluate([store.value, store.mask], point, {})
                    mask = b.let(b.active(mask, point), "mask")
                    taken = b.let(scalar.count_true(mask), "taken")
                    packed = scalar.compress(scalar.splat(value, lanes), mask)
                    b.store(
                        b.buffers[store.operand],
                        filled,
                        packed,
                        count=scalar.maximum(limit - filled, 0),
                    )
                    b.assign(filled, filled + taken)
        return b.function()


def _with_counts(body: Body) -> Body:
    return replace(body, operands=(*body.operands, I64))


def _patterns(body: Body) -> list[Steps]:
    dense = tuple(None if dtype is None else 1 for dtype in body.operands[:-1])
    return [(*dense, None, None), (None,) * (len(body.operands) + 1)]


def variants(body: Body) -> list[tuple[Body, CompactionCount | CompactionWrite]]:
    return [
        (_with_counts(body), kind(steps))
        for kind in (CompactionCount, CompactionWrite)
        for steps in _patterns(body)
    ]


def schedule(
    kernel: Kernel, temporary: Callable[[DType, int], int]
) -> list[tuple[Kernel, CompactionCount | CompactionWrite, LaunchParams]]:
    elements = prod(axis.extent for axis in kernel.axes)
    axes = tuple(axis._replace(strides=(*axis.strides, 0)) for axis in kernel.axes)
    counted = Kernel(
        axes, (*kernel.accesses, Access(None)), kernel.scalars, _with_counts(kernel.body)
    )
    tile = pointwise.choose_tiling(counted, max(tiling.TASK_WORK // 2, elements // 256))
    sizes, tasks = tiling.launch_sizes(counted, tile)
    counted = replace(counted, accesses=(*kernel.accesses, Access(temporary(I64, tasks))))
    steps = next(steps for steps in _patterns(kernel.body) if tiling.fits(steps, tile.axes[1]))
    append = (counted, CompactionWrite(steps), LaunchParams(sizes, tasks, 2 * elements))
    count = (counted, CompactionCount(steps), LaunchParams(sizes, tasks, elements // 4))
    return [count, append]
