"""Chooses a GPU schedule for each kernel by its structure, and lists the possible choices."""

from collections.abc import Iterator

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
    transpose,
)
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext
from flowjit.lowering.target import Target


def _unsplit(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    for part in grid.peel(kernel):
        if kernel.body.scans:
            yield context.launch(part, *scan.schedule(part, context))
        elif tiled := transpose.schedule(part, context):
            yield context.launch(part, *tiled)
        else:
            yield context.launch(part, *pointwise.schedule(part, context))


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
    elif kernel.body.reductions and not kernel.body.scans:
        yield from reduce.schedule(kernel, context)
    else:
        yield from _unsplit(kernel, context)


def variants(body: Body, target: Target) -> list[tuple[Body, Schedule]]:
    if body.is_attention:
        return attention.variants(body)
    if body.appends:
        return stream_compaction.variants(body)
    if not body.reductions:
        maps: list[Schedule] = [*pointwise.variants(body), *transpose.variants(body)]
        return [(body, x) for x in maps]
    if body.scans:
        return [(body, scan.BlockScan())]
    choices: list[Schedule] = [*gemm.variants(body), *reduce.variants(body)]
    return [(body, x) for x in choices]
