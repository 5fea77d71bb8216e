"""Chooses a GPU schedule for each kernel, by its structure, and lists the possible choices."""

from collections.abc import Iterator

from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.passes.split_reduction import split_reduction
from flowjit.ir.passes.split_scan import split_scan
from flowjit.lowering.cuda import gemm, grid, pointwise, reduce, routine, scan, stream_compaction
from flowjit.lowering.schedule import KernelVariant, Launch, Schedule, ScheduleContext, with_parts
from flowjit.lowering.target import Target


def _in_grids(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    """Launches for a kernel that needs no further splitting."""
    family = scan if kernel.body.scans else reduce if kernel.body.reductions else pointwise
    for part in grid.peeled(kernel):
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
            yield from _in_grids(part, context)
    elif gemm.suits(kernel):
        if cut := gemm.where_to_cut(kernel, context.target):
            for part in split_reduction(*cut, context.temporary):
                yield from launches(part, context)
        else:
            yield context.launch(kernel, *gemm.schedule(kernel, context))
    elif gemm.variants(kernel.body) and len(parts := list(grid.peeled(kernel))) > 1:
        for part in parts:  # With fewer axes, each may suit the tiles.
            yield from launches(part, context)
    elif cut := reduce.where_to_cut(kernel, context.target):
        for part in split_reduction(*cut, context.temporary):
            yield from launches(part, context)
    else:
        yield from _in_grids(kernel, context)


def routine_variants(kernel: RoutineKernel, target: Target) -> list[KernelVariant]:
    return [KernelVariant(kernel.routine, choice, target) for choice in routine.variants(kernel)]


def variants(body: Body, target: Target) -> list[KernelVariant]:
    if body.appends:
        found = [KernelVariant(*choice, target) for choice in stream_compaction.variants(body)]
        return found + [
            variant
            for part in with_parts(stream_compaction.SUMMING)
            for variant in variants(part, target)
        ]
    if not body.reductions:
        return [KernelVariant(body, choice, target) for choice in pointwise.variants(body)]
    if body.scans:
        return [KernelVariant(body, scan.BlockScan(), target)]
    choices: list[Schedule] = [*gemm.variants(body), *reduce.variants(body)]
    return [KernelVariant(body, choice, target) for choice in choices]
