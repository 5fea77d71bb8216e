"""Queues a plan's kernels on a GPU, by calling the driver's functions at their addresses.

A `device` is the words that `abi` describes. The kernels' parameters are on the caller's stack or
in the plan, and the driver copies them, so any number of threads may launch one plan at once.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native.intrinsics import invoke, native, peek, poke, stack_words


@native
def driver_status(function: int, result: int) -> int:
    """0, or the negative status for a function's `CUresult`, which is a C int."""
    code = result & 0xFFFFFFFF
    return 0 if code == 0 else -(code * abi.DRIVER_FUNCTIONS + function)


@native
def push_context(device: int) -> int:
    return driver_status(abi.PUSH, invoke(peek(device, abi.PUSH), peek(device, abi.CONTEXT)))


@native
def pop_context(device: int) -> int:
    """Leaves the current device as other libraries had set it."""
    return driver_status(abi.POP, invoke(peek(device, abi.POP), stack_words(1)))


@native
def record_event(device: int, events: int, number: int) -> int:
    """For the profiler, unless `events` is 0. Their first word counts those that are recorded."""
    if events == 0:
        return 0
    poke(events, 0, number + 1)
    result = invoke(peek(device, abi.RECORD), peek(events, number + 1), abi.LEGACY_STREAM)
    return driver_status(abi.RECORD, result)


@native
def launch_kernel(device: int, step: int, parameters: int) -> int:
    launch, function = peek(device, abi.LAUNCH), peek(step, abi.FUNCTION)
    blocks, threads = peek(step, abi.TASKS), peek(step, abi.THREADS)
    shared, stream = peek(step, abi.SCRATCH_BYTES), abi.LEGACY_STREAM
    result = invoke(launch, function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, 0)
    return driver_status(abi.LAUNCH, result)


@native
def launch_check(device: int, step: int, parameters: int, status_word: int) -> int:
    """Waits for the kernel's verdict, so that nothing is queued behind a check that has failed."""
    cleared = invoke(peek(device, abi.FILL), status_word, 0, 1, abi.LEGACY_STREAM)
    status = driver_status(abi.FILL, cleared)
    if status == 0:
        status = launch_kernel(device, step, parameters)
    if status != 0:
        return status
    verdict = stack_words(1)
    poke(verdict, 0, 0)
    status = driver_status(abi.FETCH, invoke(peek(device, abi.FETCH), verdict, status_word, 4))
    return peek(step, abi.STATUS) if status == 0 and peek(verdict, 0) != 0 else status


@native
def queue_step(device: int, step: int, values: int) -> int:
    """The driver takes a pointer to each parameter, and reads only as many bytes as it has."""
    count = peek(step, abi.ARGUMENTS)
    total = peek(step, abi.STEP_WORDS) - abi.STEP_HEADER - count
    arguments, parameters = stack_words(count), stack_words(total)
    for k in range(count):
        at = abi.STEP_HEADER + 2 * k
        poke(arguments, k, peek(values, peek(step, at)) + peek(step, at + 1))
        poke(parameters, k, arguments + 8 * k)
    for k in range(count, total):
        poke(parameters, k, step + 8 * (abi.STEP_HEADER + count + k))
    if peek(step, abi.STATUS) == 0:
        return launch_kernel(device, step, parameters)
    return launch_check(device, step, parameters, peek(arguments, peek(step, abi.STATUS_ARGUMENT)))


@native
def queue_steps(plan: int, step: int, values: int) -> int:
    device, events = peek(plan, abi.GPU), peek(plan, abi.CLOCK)
    status = push_context(device)
    if status != 0:
        return status
    status, number = record_event(device, events, 0), 0
    while status == 0 and number < peek(plan, abi.STEPS):
        status, number = queue_step(device, step, values), number + 1
        if status == 0:
            status = record_event(device, events, number)
        step += 8 * peek(step, abi.STEP_WORDS)
    popped = pop_context(device)
    return popped if status == 0 else status
