"""Chooses a GPU schedule for each kernel, by its structure, and lists the possible choices."""

from collections.abc import Iterator

from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.passes.split_reduction import split_reduction
from flowjit.ir.passes.split_scan import split_scan
from flowjit.lowering.cuda import compact, contract, grid, pointwise, reduce, routine, scan
from flowjit.lowering.schedule import Launch, Schedule, Scheduling, Unit, with_parts
from flowjit.lowering.target import Target


def _in_grids(kernel: Kernel, how: Scheduling) -> Iterator[Launch]:
    """Launches for a kernel that needs no further splitting."""
    family = scan if kernel.body.scans else reduce if kernel.body.stages else pointwise
    for part in grid.peeled(kernel):
        yield how.launch(part, *family.schedule(part, how))


def launches(kernel: Kernel | RoutineKernel, how: Scheduling) -> Iterator[Launch]:
    if isinstance(kernel, RoutineKernel):
        yield routine.schedule(kernel, how)
    elif kernel.body.appends:
        counting, summing, appending = compact.schedule(kernel, how)
        yield from counting
        yield from launches(summing, how)
        yield from appending
    elif kernel.body.scans and (chunk := scan.chunk_for(kernel, how.target)):
        totals, scans = split_scan(kernel, chunk, how.temporary)
        for part in totals:
            yield from launches(part, how)
        for part in scans:
            yield from _in_grids(part, how)
    elif contract.suits(kernel):
        if cut := contract.where_to_cut(kernel, how.target):
            for part in split_reduction(*cut, how.temporary):
                yield from launches(part, how)
        else:
            yield how.launch(kernel, *contract.schedule(kernel, how))
    elif contract.menu(kernel.body) and len(parts := list(grid.peeled(kernel))) > 1:
        for part in parts:  # With fewer axes, each may suit the tiles.
            yield from launches(part, how)
    elif cut := reduce.where_to_cut(kernel, how.target):
        for part in split_reduction(*cut, how.temporary):
            yield from launches(part, how)
    else:
        yield from _in_grids(kernel, how)


def routine_menu(kernel: RoutineKernel, target: Target) -> list[Unit]:
    return [Unit(kernel.routine, choice, target) for choice in routine.menu(kernel)]


def menu(body: Body, target: Target) -> list[Unit]:
    if body.appends:
        units = [Unit(*choice, target) for choice in compact.menu(body)]
        return units + [unit for part in with_parts(compact.SUMMING) for unit in menu(part, target)]
    if not body.stages:
        return [Unit(body, choice, target) for choice in pointwise.menu(body)]
    if body.scans:
        return [Unit(body, scan.TeamScan(), target)]
    choices: list[Schedule] = [*contract.menu(body), *reduce.menu(body)]
    return [Unit(body, choice, target) for choice in choices]
