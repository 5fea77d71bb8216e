"""Stream compaction: appends the elements under a mask to a list, as in `x[mask]` and `nonzero`.

One kernel counts each chunk's elements, a scan sums the counts, and a last kernel places each
element by a scan within its chunk.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from flowjit.ir import combiners
from flowjit.ir.dtypes import I32, I64
from flowjit.ir.kernel import Access, Axis, Body, Kernel, Reduction, Store, read, state
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.scalar import cast, const, eq, index, minimum
from flowjit.lowering.axes import cdiv
from flowjit.lowering.body_builder import Point
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, FlatAxes, GridBuilder
from flowjit.lowering.cuda.thread_group import ThreadGroup
from flowjit.lowering.schedule import Launch, ScheduleContext, counting_body, with_counts
from flowjit.lowering.target import Target

_PER_THREAD = 4
_CHUNK = THREADS * _PER_THREAD

PREFIX_SUM = Body(
    operands=(I64, I64),
    scalars=(),
    reductions=(Reduction(combiners.sum_(I64), (read(0, I64),), scan=True),),
    stores=(Store(1, state(0, 0, I64)),),
    row_wise=True,
)


@dataclass(frozen=True)
class StreamCompaction:
    """The body has one more operand: the counts to write, or else their running sums to read."""

    counting: bool

    def lower(self, body: Body, target: Target) -> Function:
        b, (store,) = GridBuilder(body, target), body.stores
        assert store.mask is not None and store.capacity is not None
        axes, chunks = FlatAxes(b, "item", LEVELS), b.size("chunks")
        adding, counts = combiners.sum_(I32), len(body.operands) - 1
        group = ThreadGroup(b, index(THREADS - 1), [adding])
        with b.grid_stride("chunk", chunks) as chunk:
            first = b.let(chunk * _CHUNK + THREAD * _PER_THREAD, "first")
            total, chosen = b.variable(const(I32, 0), "total"), []
            for k in range(_PER_THREAD):
                point = Point(axes.locate(b.let(minimum(first + k, axes.total - 1)), b.starts))
                mask, value = b.evaluate([store.mask, store.value], point, {})
                chosen.append((b.let(mask & (first + k < axes.total), "chosen"), value))
                b.assign(total, total + cast(chosen[-1][0], I32))
            before = b.variable(const(I32, 0), "before")
            group.combine(adding, (total,), () if self.counting else (before,))
            slot = b.starts[counts] + chunk
            if self.counting:
                with b.when(eq(THREAD, 0)):
                    b.store(b.buffers[counts], slot, cast(total, I64))
            else:
                earlier = b.load(b.buffers[counts], slot) + cast(before - total, I64)
                place = b.variable(earlier, "place")
                (capacity,) = b.evaluate([store.capacity], point, {})
                for mask, value in chosen:
                    with b.when(mask & (place < capacity)):
                        b.store(b.buffers[store.operand], place, value)
                        b.assign(place, place + 1)
        return b.function()


def variants(body: Body) -> list[tuple[Body, StreamCompaction]]:
    return [(counting_body(body), StreamCompaction(counting)) for counting in (True, False)]


def schedule(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch | Kernel]:
    parts = list(grid.peel(kernel))
    chunks = cdiv(parts[0].points, _CHUNK)
    counts, sums = (context.temporary(I64, chunks * len(parts)) for _ in range(2))

    def launch(number: int, counting: bool) -> Launch:
        part = with_counts(parts[number], Access(counts if counting else sums, number * chunks))
        sizes = [*grid.common_sizes(part), *grid.flat_sizes(part, part.axes, LEVELS), chunks]
        params = grid.launch_params(sizes, chunks, context.target)
        return context.launch(part, StreamCompaction(counting), params)

    yield from (launch(number, counting=True) for number in range(len(parts)))
    axis = Axis(chunks * len(parts), True, (1, 1))
    yield merge_kernel_axes(Kernel((axis,), (Access(counts), Access(sums)), (), PREFIX_SUM))
    yield from (launch(number, counting=False) for number in range(len(parts)))
