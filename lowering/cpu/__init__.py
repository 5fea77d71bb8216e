"""Chooses a CPU schedule for each kernel, by its structure, and lists the possible choices."""

from collections.abc import Iterator

from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Body, Kernel, Memory, Program, RoutineKernel
from flowjit.ir.passes.split_reduction import can_split, split_bodies, split_reduction
from flowjit.ir.verify import verify_program
from flowjit.lowering.cpu import compact, contract, pointwise, reduce, routine
from flowjit.lowering.schedule import Launch, Unit
from flowjit.lowering.target import Target


def schedule_program(
    program: Program, target: Target, threads: int
) -> tuple[tuple[Memory, ...], list[Launch]]:
    """The program's buffers, with any that schedules add, and what to launch in order."""
    buffers = list(program.buffers)

    def temporary(dtype: DType, length: int) -> int:
        number = sum(memory.role == "temporary" for memory in buffers)
        buffers.append(Memory("temporary", number, dtype, range(length)))
        return len(buffers) - 1

    def launches(kernel: Kernel | RoutineKernel) -> Iterator[Launch]:
        if isinstance(kernel, RoutineKernel):
            chosen, binding = routine.schedule(kernel, target)
            yield Launch(kernel, Unit(kernel.routine, chosen, target), binding)
        elif compact.appends(kernel.body):
            for part, step, binding in compact.schedule(kernel, temporary):
                yield Launch(part, Unit(part.body, step, target), binding)
        elif not kernel.body.stages:
            flat, binding = pointwise.schedule(kernel)
            yield Launch(kernel, Unit(kernel.body, flat, target), binding)
        elif tiled := contract.schedule(kernel, target, threads):
            yield Launch(kernel, Unit(kernel.body, tiled[0], target), tiled[1])
        elif cut := reduce.where_to_cut(kernel):
            for part in split_reduction(*cut, temporary):
                yield from launches(part)
        else:
            folded, binding = reduce.schedule(kernel)
            yield Launch(kernel, Unit(kernel.body, folded, target), binding)

    scheduled = [launch for kernel in program.kernels for launch in launches(kernel)]
    kernels = tuple(launch.kernel for launch in scheduled)
    verify_program(Program(tuple(buffers), kernels), after="scheduling")
    return tuple(buffers), scheduled


def _reduction_bodies(body: Body) -> list[Body]:
    bodies = [body]
    for known in bodies:
        if can_split(known):
            bodies += [part for part in dict.fromkeys(split_bodies(known)) if part not in bodies]
    return bodies


def menu(kernel: Kernel | RoutineKernel, target: Target) -> list[Unit]:
    """Every unit that this kernel's body can need, at any size or stride."""
    if isinstance(kernel, RoutineKernel):
        return [Unit(kernel.routine, routine.schedule(kernel, target)[0], target)]
    body = kernel.body
    if compact.appends(body):
        return [Unit(*choice, target) for choice in compact.menu(body)]
    if not body.stages:
        return [Unit(body, choice, target) for choice in pointwise.menu(body)]
    return [
        Unit(part, choice, target)
        for part in _reduction_bodies(body)
        for choice in (*contract.menu(part, target), *reduce.menu(part))
    ]
