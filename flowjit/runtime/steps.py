"""Encodes the launches of each step of a program, for a plan.

A plan that is rebound for new sizes has templates for each of its steps. So a threshold in one
kernel's schedule does not make the others be scheduled again, and equal layers share the work.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, cast

from flowjit.ir import sizes
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import (
    Kernel,
    Memory,
    Program,
    RoutineKernel,
    ScalarInput,
    TileLoop,
    buffers_of,
)
from flowjit.ir.scalar import Number
from flowjit.ir.sizes import Sizes
from flowjit.ir.skeleton import take_sizes, with_sizes
from flowjit.lowering.schedule import KernelVariant, Launch, LaunchParams
from flowjit.lowering.target import Target
from flowjit.runtime.cache import lookup
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.loading import schedule_and_load
from flowjit.runtime.native import abi
from flowjit.runtime.templates import Builder, templates_for
from flowjit.runtime.words import packed
from flowjit.runtime.workspace import place_temporaries

# An index in the launch's table of values, and a number to add to that value.
Argument = tuple[int, int]
# A step's words, its number of launches, where its temporaries end, its scratch bytes, the most
# arguments of a launch, and its work.
EncodedStep = tuple[bytes, int, int, int, int, int]
NO_STEP: EncodedStep = b"", 0, 0, 0, 0, 0

# In units of `LaunchParams.work`. Splitting a kernel over threads costs about 1 µs.
_MIN_PARALLEL_WORK = 48 * 1024
_FEW_ITERATIONS = 8
_STATUS_BYTES = 64


class Arguments(NamedTuple):
    """Where a step finds the program's buffers and scalars."""

    buffer: Callable[[int], Argument]
    scalar: Callable[[ScalarInput | Number, DType], Argument]
    free: Argument  # The workspace from here on is for the temporaries that its schedules add.


class Gpu(NamedTuple):
    """The device of a plan. If `if_misaligned` is set, the plan may assume aligned arguments."""

    target: Target
    function: Callable[[KernelVariant, PrecompileHint], int]  # Loads a kernel.
    address: int  # Of the device's words.
    if_misaligned: Callable[..., Any] | None


def _threads_for(params: LaunchParams, threads: int) -> int:
    if threads == 1 or params.in_order:
        return 1
    worthwhile = sizes.minimum(params.tasks, 2 * params.work // _MIN_PARALLEL_WORK)
    return sizes.maximum(1, sizes.minimum(threads, worthwhile))


def _encode(
    launches: Sequence[Launch],
    buffers: Sequence[Memory],
    first_own: int,
    given: Arguments,
    most_threads: int,
    hint: PrecompileHint,
    gpu: Gpu | None,
) -> EncodedStep:
    """The buffers from `first_own` on are those that schedules have added."""
    own = place_temporaries(buffers, [[k for k in x.buffers if k >= first_own] for x in launches])
    workspace, free = given.free
    words, scratch, widths, end = [], [], [], free + own.total
    for launch in launches:
        params, kernel, arguments = launch.params, launch.kernel, []
        for k, shift in zip(launch.buffers, launch.shifts(buffers), strict=True):
            value, offset = given.buffer(k) if k < first_own else (workspace, free + own.offsets[k])
            arguments.append((value, offset + shift))
        step, status = [0] * abi.STEP_HEADER, abi.FAILED_CHECK - 1 + kernel.status
        if gpu is None:
            threads = _threads_for(params, most_threads)
            step[abi.FUNCTION] = lookup.address_of(launch.variant, hint)
            # A large grain gives better locality, and a small one better load balance.
            step[abi.GRAIN] = sizes.maximum(1, params.tasks // (16 * threads))
            step[abi.STATUS] = status
        else:
            threads, step[abi.FUNCTION] = params.threads, gpu.function(launch.variant, hint)
            if isinstance(kernel, Kernel) and kernel.status:
                step[abi.STATUS], step[abi.STATUS_ARGUMENT] = status, len(arguments)
                arguments.append((workspace, free + own.total))
                end = free + own.total + _STATUS_BYTES
        arguments += [given.scalar(*x) for x in launch.scalars]
        step += [word for pair in arguments for word in pair]
        step += params.sizes
        step[abi.TASKS], step[abi.THREADS] = params.tasks, threads
        step[abi.SCRATCH_BYTES] = params.scratch_bytes
        step[abi.ARGUMENTS], step[abi.STEP_WORDS] = len(arguments), len(step)
        words += step
        scratch.append(0 if gpu else params.scratch_bytes * threads)
        widths.append(len(arguments))
    work = sizes.total([x.params.work for x in launches])
    return packed(words), len(launches), end, sizes.maximum(*scratch), max(widths), work


def encode_all(
    program: Program,
    arguments: Sequence[Arguments],
    threads: int,
    hint: PrecompileHint,
    gpu: Gpu | None = None,
) -> tuple[list[EncodedStep], list[Launch]]:
    """Schedules the steps, and loads or compiles their kernels together."""
    if gpu is None:
        found = schedule_and_load(program, hint, lookup.address_of, None, threads=threads)
    else:
        aligned = gpu.if_misaligned is not None
        found = schedule_and_load(program, hint, gpu.function, gpu.target, aligned=aligned)
    buffers, launches = found
    encoded = [
        _encode(list(own), buffers, len(program.buffers), arguments[step], threads, hint, gpu)
        for step, own in groupby(launches, attrgetter("step"))
    ]
    return encoded, launches


def _encode_alone(
    skeleton: Program, threads: int, hint: PrecompileHint, _: Sizes, given: tuple[Any, ...]
) -> EncodedStep:
    """`given` has the free workspace, the buffers, the scalars, and then the skeleton's sizes."""
    buffers = len(skeleton.buffers)
    scalars = sum(len(x.scalars) for x in skeleton.kernels if isinstance(x, Kernel))
    end = 2 * (1 + buffers + scalars)
    free, *pairs = zip(given[:end:2], given[1:end:2], strict=True)

    def scalar(source: Any, dtype: DType) -> Argument:
        found: Argument = pairs[buffers + source.position]
        return found

    arguments = Arguments(pairs.__getitem__, scalar, free)
    return encode_all(with_sizes(skeleton, given[end:]), [arguments], threads, hint)[0][0]


def _encode_loop(iterations: int, evaluate: Any, given: tuple[Any, ...], build: Builder) -> Any:
    """A template holds for only one number of iterations, so a long loop gets none.

    It is scheduled afresh, which takes less time than running it.
    """
    return evaluate((), given, build) if iterations <= _FEW_ITERATIONS else build((), given)


def _bind(
    step: Kernel | RoutineKernel | TileLoop,
    buffers: Sequence[Memory],
    arguments: Arguments,
    threads: int,
    hint: PrecompileHint,
) -> EncodedStep:
    """Makes the step a program of its own, whose structure is the key of its templates."""
    numbers = {k: own for own, k in enumerate(dict.fromkeys(buffers_of(step)))}
    scalars: list[Argument] = []

    def renumbered(kernel: Any) -> Any:
        if isinstance(kernel, TileLoop):
            return replace(kernel, kernels=tuple(map(renumbered, kernel.kernels)))
        if isinstance(kernel, RoutineKernel):
            return replace(kernel, buffers=tuple(numbers[k] for k in kernel.buffers))
        first = len(scalars)
        scalars.extend(map(arguments.scalar, kernel.scalars, kernel.body.scalars))
        accesses = tuple(x._replace(buffer=numbers.get(x.buffer)) for x in kernel.accesses)
        sources = tuple(map(ScalarInput, range(first, len(scalars))))
        return replace(kernel, accesses=accesses, scalars=sources)

    memories = tuple(buffers[k]._replace(role="input", number=own) for k, own in numbers.items())
    alone = Program(memories, (renumbered(step),))
    skeleton, taken = take_sizes(alone, lambda x: isinstance(x, sizes.Symbolic))
    pairs = [arguments.free, *map(arguments.buffer, numbers), *scalars]
    given = (*(word for pair in pairs for word in pair), *taken)
    build = partial(_encode_alone, skeleton, threads, hint)
    if not taken:
        return build((), given)  # Only its addresses change, so it has one schedule.
    evaluate = templates_for((skeleton, threads)).evaluate
    if isinstance(step, TileLoop):
        return cast(EncodedStep, sizes.call(_encode_loop, step.iterations, evaluate, given, build))
    return cast(EncodedStep, sizes.call(evaluate, (), given, build))


def bind_each(
    program: Program, arguments: Sequence[Arguments], threads: int, hint: PrecompileHint
) -> list[EncodedStep]:
    """What `encode_all` gives, for a program with symbolic sizes. No schedule logs a guard."""
    pairs = zip(program.steps, arguments, strict=True)
    return [_bind(step, program.buffers, own, threads, hint) for step, own in pairs]
