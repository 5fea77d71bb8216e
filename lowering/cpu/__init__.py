"""Chooses a CPU schedule for each kernel, by its structure, and lists the possible choices."""

from collections.abc import Iterator

from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.passes.split_copy import split_copy
from flowjit.ir.passes.split_reduction import split_reduction
from flowjit.ir.passes.split_scan import split_scan
from flowjit.lowering.cpu import (
    compact,
    contract,
    pointwise,
    reduce,
    routine,
    scan,
    sliding,
    transpose,
    windowed,
)
from flowjit.lowering.schedule import Launch, Schedule, Scheduling, Unit, scan_length
from flowjit.lowering.target import Target


def _map_launches(kernel: Kernel, how: Scheduling) -> Iterator[Launch]:
    if mirrored := transpose.schedule(kernel):
        yield how.launch(kernel, *mirrored)
    elif (operand := transpose.operand_to_copy(kernel)) is not None:
        for part in split_copy(kernel, operand, how.temporary):
            yield from _map_launches(part, how)
    else:
        yield how.launch(kernel, *pointwise.schedule(kernel, how))


def launches(kernel: Kernel | RoutineKernel, how: Scheduling) -> Iterator[Launch]:
    if isinstance(kernel, RoutineKernel):
        yield how.launch(kernel, *routine.schedule(kernel, how.target))
    elif kernel.body.appends:
        for step in compact.schedule(kernel, how.temporary):
            yield how.launch(*step)
    elif not kernel.body.stages:
        yield from _map_launches(kernel, how)
    elif kernel.body.scans:
        long = scan_length(kernel) > scan.CHUNK
        totals, scans = split_scan(kernel, scan.CHUNK, how.temporary) if long else ([], [kernel])
        for part in totals:
            yield from launches(part, how)
        for part in scans:
            yield how.launch(part, *scan.schedule(part))
    elif folded := windowed.schedule(kernel, how):
        yield how.launch(kernel, *folded)
    elif tiled := contract.schedule(kernel, how):
        yield how.launch(kernel, *tiled)
    elif slid := sliding.schedule(kernel):
        yield how.launch(kernel, *slid)
    elif cut := reduce.where_to_cut(kernel):
        for part in split_reduction(*cut, how.temporary):
            yield from launches(part, how)
    else:
        yield how.launch(kernel, *reduce.schedule(kernel, how))


def routine_menu(kernel: RoutineKernel, target: Target) -> list[Unit]:
    return [Unit(kernel.routine, routine.schedule(kernel, target)[0], target)]


def menu(body: Body, target: Target) -> list[Unit]:
    if body.appends:
        return [Unit(*choice, target) for choice in compact.menu(body)]
    if not body.stages:
        copies = [Unit(*choice, target) for choice in transpose.menu(body)]
        return [Unit(body, choice, target) for choice in pointwise.menu(body)] + copies
    if body.scans:
        return [Unit(body, choice, target) for choice in scan.menu(body)]
    tiled: list[Schedule] = [*contract.menu(body, target), *windowed.menu(body, target)]
    choices = [*tiled, *sliding.menu(body), *reduce.menu(body)]
    return [Unit(body, choice, target) for choice in choices]
