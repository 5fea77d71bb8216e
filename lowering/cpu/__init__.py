"""Chooses a CPU schedule for each kernel by its structure, and lists the possible choices."""

from collections.abc import Iterator

from flowjit.ir.attention import MIN_ROWS, split_axes
from flowjit.ir.contraction import find_contraction
from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.passes.split_attention import split_attention
from flowjit.ir.passes.split_copy import split_copy
from flowjit.ir.passes.split_reduction import split_reduction
from flowjit.ir.passes.split_scan import split_scan
from flowjit.lowering.axes import total_extent
from flowjit.lowering.cpu import (
    attention,
    depthwise,
    gemm,
    pointwise,
    reduce,
    routine,
    scan,
    stream_compaction,
    transpose,
)
from flowjit.lowering.cpu.gemm import dot
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext
from flowjit.lowering.target import Target


def schedule(kernel: Kernel | RoutineKernel, context: ScheduleContext) -> Iterator[Launch | Kernel]:
    if isinstance(kernel, RoutineKernel):
        yield context.launch(kernel, *routine.schedule(kernel, context.target))
    elif kernel.body.is_attention:
        if split_axes(kernel)[1].extent < MIN_ROWS:
            yield from split_attention(kernel, context.temporary)
        else:
            yield context.launch(kernel, *attention.schedule(kernel, context.target))
    elif kernel.body.appends:
        yield from stream_compaction.schedule(kernel, context)
    elif not kernel.body.reductions:
        if chosen := transpose.schedule(kernel):
            yield context.launch(kernel, *chosen)
        elif (operand := transpose.operand_to_copy(kernel)) is not None:
            yield from split_copy(kernel, operand, context.temporary)
        else:
            yield context.launch(kernel, *pointwise.schedule(kernel, context))
    elif kernel.body.scans:
        scans = [kernel]
        if total_extent(kernel.reduced) > scan.CHUNK:
            totals, scans = split_scan(kernel, scan.CHUNK, context.temporary)
            yield from totals
        for part in scans:
            yield context.launch(part, *scan.schedule(part))
    elif (found := find_contraction(kernel)) and (
        tiled := dot.schedule(kernel, found, context)
        or gemm.schedule(kernel, found, context)
        or depthwise.schedule(kernel, found)
    ):
        yield context.launch(kernel, *tiled)
    elif split := reduce.where_to_split(kernel):
        yield from split_reduction(*split, context.temporary)
    else:
        yield context.launch(kernel, *reduce.schedule(kernel, context))


def variants(body: Body, target: Target) -> list[tuple[Body, Schedule]]:
    if body.is_attention:
        return [(body, attention.Attention())]
    if body.appends:
        return stream_compaction.variants(body)
    if not body.reductions:
        return [*((body, x) for x in pointwise.variants(body)), *transpose.variants(body)]
    if body.scans:
        return [(body, x) for x in scan.variants(body)]
    choices: list[Schedule] = [*dot.variants(body), *gemm.variants(body, target)]
    return [(body, x) for x in [*choices, *depthwise.variants(body), *reduce.variants(body)]]
