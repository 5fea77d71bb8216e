"""Chooses a CPU schedule for each kernel, by its structure, and lists the possible choices."""

from collections.abc import Iterator

from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.passes.split_copy import split_copy
from flowjit.ir.passes.split_reduction import split_reduction
from flowjit.ir.passes.split_scan import split_scan
from flowjit.lowering.cpu import (
    depthwise,
    pointwise,
    reduce,
    routine,
    scan,
    stream_compaction,
    transpose,
)
from flowjit.lowering.cpu.gemm import blocking, im2col
from flowjit.lowering.schedule import KernelVariant, Launch, Schedule, ScheduleContext, scan_length
from flowjit.lowering.target import Target


def _map_launches(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    if mirrored := transpose.schedule(kernel):
        yield context.launch(kernel, *mirrored)
    elif (operand := transpose.operand_to_copy(kernel)) is not None:
        for part in split_copy(kernel, operand, context.temporary):
            yield from _map_launches(part, context)
    else:
        yield context.launch(kernel, *pointwise.schedule(kernel, context))


def launches(kernel: Kernel | RoutineKernel, context: ScheduleContext) -> Iterator[Launch]:
    if isinstance(kernel, RoutineKernel):
        yield context.launch(kernel, *routine.schedule(kernel, context.target))
    elif kernel.body.appends:
        for step in stream_compaction.schedule(kernel, context.temporary):
            yield context.launch(*step)
    elif not kernel.body.reductions:
        yield from _map_launches(kernel, context)
    elif kernel.body.scans:
        long = scan_length(kernel) > scan.CHUNK
        totals, scans = (
            split_scan(kernel, scan.CHUNK, context.temporary) if long else ([], [kernel])
        )
        for part in totals:
            yield from launches(part, context)
        for part in scans:
            yield context.launch(part, *scan.schedule(part))
    elif folded := im2col.schedule(kernel, context):
        yield context.launch(kernel, *folded)
    elif tiled := blocking.schedule(kernel, context):
        yield context.launch(kernel, *tiled)
    elif slid := depthwise.schedule(kernel):
        yield context.launch(kernel, *slid)
    elif cut := reduce.where_to_cut(kernel):
        for part in split_reduction(*cut, context.temporary):
            yield from launches(part, context)
    else:
        yield context.launch(kernel, *reduce.schedule(kernel, context))


def routine_variants(kernel: RoutineKernel, target: Target) -> list[KernelVariant]:
    return [KernelVariant(kernel.routine, routine.schedule(kernel, target)[0], target)]


def variants(body: Body, target: Target) -> list[KernelVariant]:
    if body.appends:
        return [KernelVariant(*choice, target) for choice in stream_compaction.variants(body)]
    if not body.reductions:
        copies = [KernelVariant(*choice, target) for choice in transpose.variants(body)]
        return [KernelVariant(body, choice, target) for choice in pointwise.variants(body)] + copies
    if body.scans:
        return [KernelVariant(body, choice, target) for choice in scan.variants(body)]
    tiled: list[Schedule] = [*blocking.variants(body, target), *im2col.variants(body, target)]
    choices = [*tiled, *depthwise.variants(body), *reduce.variants(body)]
    return [KernelVariant(body, choice, target) for choice in choices]
