"""Chooses a GPU schedule for each kernel by its structure, and lists the possible choices."""

from collections.abc import Iterator
from itertools import chain

from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.passes.split_reduction import split_reduction
from flowjit.ir.passes.split_scan import split_scan
from flowjit.lowering.cuda import (
    attention,
    gemm,
    grid,
    pointwise,
    reduce,
    routine,
    scan,
    stream_compaction,
)
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext, with_parts
from flowjit.lowering.target import Target


def _unsplit(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    family = scan if kernel.body.scans else reduce if kernel.body.reductions else pointwise
    for part in grid.peel(kernel):
        yield context.launch(part, *family.schedule(part, context))


def schedule(kernel: Kernel | RoutineKernel, context: ScheduleContext) -> Iterator[Launch | Kernel]:
    if isinstance(kernel, RoutineKernel):
        yield routine.schedule(kernel, context)
    elif kernel.body.is_attention:
        yield from attention.schedule(kernel, context)
    elif kernel.body.appends:
        yield from stream_compaction.schedule(kernel, context)
    elif kernel.body.scans and (chunk := scan.chunk_for(kernel, context.target)):
        totals, scans = split_scan(kernel, chunk, context.temporary)
        yield from totals
        for part in scans:
            yield from _unsplit(part, context)
    elif found := gemm.find(kernel):
        if split := gemm.where_to_split(kernel, found, context.target):
            yield from split_reduction(*split, context.temporary)
        else:
            yield context.launch(kernel, *gemm.schedule(kernel, found, context))
    elif gemm.variants(kernel.body) and len(parts := list(grid.peel(kernel))) > 1:
        yield from parts  # With fewer axes, each part may suit the GEMM.
    elif split := reduce.where_to_split(kernel, context.target):
        yield from split_reduction(*split, context.temporary)
    else:
        yield from _unsplit(kernel, context)


def variants(body: Body, target: Target) -> list[tuple[Body, Schedule]]:
    if body.is_attention:
        return attention.variants(body)
    if body.appends:
        summing = [variants(part, target) for part in with_parts(stream_compaction.PREFIX_SUM)]
        return [*stream_compaction.variants(body), *chain(*summing)]
    if not body.reductions:
        return [(body, x) for x in pointwise.variants(body)]
    if body.scans:
        return [(body, scan.BlockScan())]
    choices: list[Schedule] = [*gemm.variants(body), *reduce.variants(body)]
    return [(body, x) for x in choices]
