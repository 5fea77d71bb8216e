"""Chooses a GPU schedule for each kernel by its structure, and lists the possible choices."""

from collections.abc import Iterator

from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.passes.split_reduction import split_reduction
from flowjit.ir.passes.split_scan import split_scan
from flowjit.lowering.cuda import gemm, grid, pointwise, reduce, routine, scan, stream_compaction
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext, with_parts
from flowjit.lowering.target import Target


def _unsplit(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    """Launches for a kernel that needs no further splitting."""
    family = scan if kernel.body.scans else reduce if kernel.body.reductions else pointwise
    for part in grid.peel(kernel):
        yield context.launch(part, *family.schedule(part, context))


def launches(kernel: Kernel | RoutineKernel, context: ScheduleContext) -> Iterator[Launch]:
    if isinstance(kernel, RoutineKernel):
        yield routine.schedule(kernel, context)
    elif kernel.body.appends:
        counting, summing, appending = stream_compaction.schedule(kernel, context)
        yield from counting
        yield from launches(summing, context)
        yield from appending
    elif kernel.body.scans and (chunk := scan.chunk_for(kernel, context.target)):
        totals, scans = split_scan(kernel, chunk, context.temporary)
        for part in totals:
            yield from launches(part, context)
        for part in scans:
            yield from _unsplit(part, context)
    elif found := gemm.find(kernel):
        if split := gemm.where_to_split(kernel, found, context.target):
            for part in split_reduction(*split, context.temporary):
                yield from launches(part, context)
        else:
            yield context.launch(kernel, *gemm.schedule(kernel, found, context))
    elif gemm.variants(kernel.body) and len(parts := list(grid.peel(kernel))) > 1:
        for part in parts:  # With fewer axes, each part may suit the GEMM.
            yield from launches(part, context)
    elif split := reduce.where_to_split(kernel, context.target):
        for part in split_reduction(*split, context.temporary):
            yield from launches(part, context)
    else:
        yield from _unsplit(kernel, context)


def variants(body: Body, target: Target) -> list[tuple[Body, Schedule]]:
    if body.appends:
        summing = [
            x for part in with_parts(stream_compaction.SUMMING) for x in variants(part, target)
        ]
        return [*stream_compaction.variants(body), *summing]
    if not body.reductions:
        return [(body, x) for x in pointwise.variants(body)]
    if body.scans:
        return [(body, scan.BlockScan())]
    choices: list[Schedule] = [*gemm.variants(body), *reduce.variants(body)]
    return [(body, x) for x in choices]
