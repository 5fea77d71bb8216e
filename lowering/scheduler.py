"""Schedules a whole program for a target, and lists the variants that a kernel can need there."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from flowjit.ir.kernel import Kernel, Memory, Program, RoutineKernel, TileLoop
from flowjit.ir.verify import verify_program
from flowjit.lowering import cpu
from flowjit.lowering.schedule import KernelVariant, Launch, ScheduleContext, with_parts
from flowjit.lowering.target import Target


def _back_end(target: Target) -> Any:
    """A program on the CPU starts sooner without the GPU's schedules."""
    return import_module("flowjit.lowering.cuda") if target.is_gpu else cpu


def _launches(kernel: Kernel | RoutineKernel, context: ScheduleContext) -> Iterator[Launch]:
    """A back end yields launches, and the kernels that it splits off, to be scheduled in turn."""
    for step in _back_end(context.target).schedule(kernel, context):
        yield from [step] if isinstance(step, Launch) else _launches(step, context)


def schedule_program(
    program: Program,
    target: Target,
    threads: int = 1,
    aligned: bool = True,
    specialise: bool = True,
) -> tuple[tuple[Memory, ...], list[Launch]]:
    """The program's buffers, with any that schedules add, and what to launch in order."""
    context = ScheduleContext(list(program.buffers), target, threads, aligned, specialise)
    scheduled: list[Launch] = []
    for k, step in enumerate(program.steps):
        own, iterations = (
            (step.kernels, step.iterations) if isinstance(step, TileLoop) else ([step], 1)
        )
        first = [launch for kernel in own for launch in _launches(kernel, context)]
        scheduled += [x._replace(iteration=i, step=k) for i in range(iterations) for x in first]
    kernels = tuple(launch.kernel for launch in scheduled if not launch.iteration)
    verify_program(Program(tuple(context.buffers), kernels), after="scheduling")
    return tuple(context.buffers), scheduled


def variants(kernel: Kernel | RoutineKernel, target: Target) -> list[KernelVariant]:
    """Every variant that this kernel's body can need, at any size or stride."""
    back_end = _back_end(target)
    if isinstance(kernel, RoutineKernel):
        choices = [(kernel.routine, x) for x in back_end.routine.variants(kernel)]
    else:
        choices = [x for body in with_parts(kernel.body) for x in back_end.variants(body, target)]
    return [KernelVariant(*choice, target) for choice in choices]
