"""The thread pool. Workers start when first needed, spin for a while after a job, then sleep.

One word, the gate, holds the job's number, whether it is open, and how many workers are inside. The
caller opens the gate, works, closes it and waits for those inside. Threads steal each other's
tasks, so the caller never waits for a worker that is asleep or has not been scheduled yet.
Beside PyTorch, the threads of its OpenMP team take the workers' place.

Every atomic is sequentially consistent, so nothing here relies on x86's stronger memory order. The
job's words and the tensors are read and written plainly, and these atomics order those accesses:

- Opening the gate publishes the job to a worker that enters.
- Leaving publishes the worker's results to the caller, who reads the gate until it is empty.
- Clearing `BUSY` hands the job's words and `WORKERS` to the next caller.
- A worker sets its flag and then reads the gate, while the caller opens the gate and then reads the
  flag. So one of them sees the other, and no wake-up is lost.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native.intrinsics import (
    address_of,
    atomic_peek,
    atomic_poke,
    compare_and_swap,
    fetch_add,
    invoke,
    native,
    pause,
    peek,
    poke,
    see_new_code,
    state,
)

OPEN = 1 << 16
INSIDE = OPEN - 1
NUMBER_SHIFT = 17
# About a millisecond, which covers the Python between two ops, and a plan's serial steps.
SPINS = 32768


@native
def spin_once(spins: int) -> int:
    """Yields the core now and then, in case there are more threads than cores."""
    return c.sched_yield() if spins & 255 == 255 else pause()


@native
def run_tasks(step: int, arguments: int, begin: int, end: int, scratch: int) -> int:
    sizes = step + 8 * (abi.STEP_HEADER + 2 * peek(step, abi.ARGUMENTS))
    return invoke(peek(step, abi.FUNCTION), arguments, sizes, begin, end, scratch)


@native
def run_share(thread: int) -> int:
    """Runs this thread's tasks, whose data is likely in its cache, and then steals the others'."""
    see_new_code()
    step, threads = peek(state(), abi.JOB_STEP), peek(state(), abi.JOB_THREADS)
    arguments, grain = peek(state(), abi.JOB_ARGUMENTS), peek(step, abi.GRAIN)
    scratch = peek(state(), abi.JOB_SCRATCH) + thread * peek(step, abi.SCRATCH_BYTES)
    for k in range(thread, thread + threads):
        cursor = abi.CURSORS + abi.LINE * (k if k < threads else k - threads)
        stop = peek(state(), cursor + 1)
        begin = fetch_add(state(), cursor, grain)
        while begin < stop:
            end = begin + grain if begin + grain < stop else stop
            if run_tasks(step, arguments, begin, end, scratch) != 0:
                atomic_poke(state(), abi.JOB_FAILED, 1)
            begin = fetch_add(state(), cursor, grain)
    return 0


@native
def sleep(thread: int, last_job: int) -> int:
    sleeper = abi.SLEEPERS + abi.LINE * thread
    atomic_poke(state(), sleeper, 1)
    # A job may have begun meanwhile. If the caller cleared the flag, it also releases the lock.
    missed_one = atomic_peek(state(), abi.GATE) >> NUMBER_SHIFT != last_job
    if not missed_one or compare_and_swap(state(), sleeper, 1, 0) == 0:
        c.PyThread_acquire_lock(peek(state(), sleeper + 1), 1)
    return 0


@native
def work(thread: int) -> int:
    last_job, idle = 0, 0
    while thread > 0:
        gate = atomic_peek(state(), abi.GATE)
        if gate >> NUMBER_SHIFT == last_job:
            idle += 1
            spin_once(idle)
            if idle >= SPINS:
                sleep(thread, last_job)
                idle = 0
        elif gate & OPEN == 0:
            last_job = gate >> NUMBER_SHIFT
        elif compare_and_swap(state(), abi.GATE, gate, gate + 1) != 0:
            last_job = gate >> NUMBER_SHIFT
            if thread < peek(state(), abi.JOB_THREADS):
                run_share(thread)
                idle = 0
            fetch_add(state(), abi.GATE, -1)
    return 0


worker_address = address_of("work")


@native
def start_workers(wanted: int) -> int:
    """If a worker cannot be started, the others do its tasks, as for one that never wakes."""
    for thread in range(peek(state(), abi.WORKERS) + 1, wanted + 1):
        lock = c.PyThread_allocate_lock()
        if lock == 0:
            break
        c.PyThread_acquire_lock(lock, 1)
        poke(state(), abi.SLEEPERS + abi.LINE * thread + 1, lock)
        c.PyThread_start_new_thread(worker_address(), thread)
        poke(state(), abi.WORKERS, thread)
    return 0


@native
def work_in_team(unused: int) -> int:
    thread = invoke(peek(state(), abi.OPENMP_THREAD)) & 0xFFFFFFFF
    return run_share(thread) if thread < peek(state(), abi.JOB_THREADS) else 0


team_member_address = address_of("work_in_team")


@native
def work_with_pool(threads: int) -> int:
    start_workers(threads - 1)
    fetch_add(state(), abi.GATE, (1 << NUMBER_SHIFT) + OPEN)
    for thread in range(1, threads):
        sleeper = abi.SLEEPERS + abi.LINE * thread
        if atomic_peek(state(), sleeper) != 0 and compare_and_swap(state(), sleeper, 1, 0) != 0:
            c.PyThread_release_lock(peek(state(), sleeper + 1))
    run_share(0)
    gate, spins = fetch_add(state(), abi.GATE, -OPEN), 0
    while gate & INSIDE != 0:
        spins += 1
        spin_once(spins)
        gate = atomic_peek(state(), abi.GATE)
    return 0


@native
def run_step(step: int, arguments: int, scratch: int) -> int:
    """Runs one kernel's tasks, inline if another thread has the pool. Nonzero if a check fails."""
    tasks, threads = peek(step, abi.TASKS), peek(step, abi.THREADS)
    if threads == 1 or compare_and_swap(state(), abi.BUSY, 0, 1) == 0:
        return run_tasks(step, arguments, 0, tasks, scratch)
    begin = 0
    for thread in range(threads):
        poke(state(), abi.CURSORS + abi.LINE * thread, begin)
        begin = tasks * (thread + 1) // threads
        poke(state(), abi.CURSORS + abi.LINE * thread + 1, begin)
    poke(state(), abi.JOB_STEP, step)
    poke(state(), abi.JOB_ARGUMENTS, arguments)
    poke(state(), abi.JOB_SCRATCH, scratch)
    poke(state(), abi.JOB_THREADS, threads)
    poke(state(), abi.JOB_FAILED, 0)
    # Another thread may be setting these two, and AArch64 may show its stores in either order.
    parallel = atomic_peek(state(), abi.OPENMP_PARALLEL)
    if parallel != 0 and atomic_peek(state(), abi.OPENMP_THREAD) != 0:
        # The team has its usual size, since changing that would end or start threads.
        invoke(parallel, team_member_address(), 0, 0, 0)
    else:
        work_with_pool(threads)
    failed = peek(state(), abi.JOB_FAILED)
    atomic_poke(state(), abi.BUSY, 0)
    return failed
