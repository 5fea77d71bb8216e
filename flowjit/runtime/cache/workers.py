"""Runs compiles on threads of their own, while the caller waits and shows progress.

LLVM takes most of a compile, and needs neither the GIL nor a lock, so threads can use several
cores. They last only as long as their jobs. The caller does none of the work, so that Ctrl-C can
stop it at once. A job that has begun then ends in the background, and its result is dropped.
"""

import atexit
import gc
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import Empty, SimpleQueue
from threading import Thread, main_thread
from typing import Any

from flowjit.runtime import settings
from flowjit.runtime.cache.progress import Progress
from flowjit.runtime.collector import collector_paused
from flowjit.runtime.interrupts import interruptible

Job = Callable[[], bytes]
Outcomes = SimpleQueue[tuple[int, bytes | BaseException]]

# About a third of a compile is Python, so more threads would only wait for the GIL.
_MAX_THREADS = 6
# A signal that another thread receives does not wake the caller.
_POLL_SECONDS = 0.1

_threads: list[Thread] = []


def numba_lock() -> Any:
    """The lock that Numba compiles under, or None if Numba has not been imported."""
    return getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)


def join() -> None:
    """Waits for the jobs that are still running after Ctrl-C or an error."""
    for thread in list(_threads):
        thread.join()


@atexit.register
def _join_at_exit() -> None:
    """LLVM's destructors must not run during a job. They are skipped at an exit by Ctrl-C."""
    if getattr(sys, "last_type", None) is not KeyboardInterrupt or hasattr(sys, "ps1"):
        join()


def _import_numba_at_exit() -> None:
    """Numba imports SciPy to check its version, which from SciPy 1.18 fails during shutdown."""
    if main_thread().is_alive() or {"numba", "scipy"} & sys.modules.keys():
        return
    sys.modules["scipy"] = None  # type: ignore[assignment]
    try:
        import_module("numba")
    finally:
        del sys.modules["scipy"]


def _run_next(waiting: deque[tuple[int, Job]], outcomes: Outcomes) -> bool:
    try:
        number, job = waiting.popleft()
    except IndexError:
        return False
    try:
        outcomes.put((number, job()))
    except BaseException as error:  # The caller raises it.
        outcomes.put((number, error))
    return True


def _code(outcome: bytes | BaseException) -> bytes:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _threads_for(jobs: Sequence[Job]) -> int:
    return min(len(jobs), settings.threads(), _MAX_THREADS)


def _start(run_next: Callable[[], bool], wanted: int) -> list[Thread]:
    def work() -> None:
        while run_next():
            pass

    started: list[Thread] = []
    # If this thread holds Numba's lock, a worker would wait for it for ever.
    if (lock := numba_lock()) and lock.is_locked():
        return started
    with suppress(RuntimeError):  # There is no memory for a stack, or Python is shutting down.
        for _ in range(wanted):
            (thread := Thread(target=work, name="flowjit compiler", daemon=True)).start()
            started.append(thread)
            _threads.append(thread)
    return started


def side_by_side(jobs: Sequence[Job]) -> list[bytes]:
    """For a job that has parts: runs them on its own thread and on more."""
    waiting, outcomes = deque(enumerate(jobs)), Outcomes()
    run_next = partial(_run_next, waiting, outcomes)
    threads = _start(run_next, _threads_for(jobs) - 1)
    while run_next():
        pass
    for thread in threads:
        thread.join()
    found = dict(outcomes.get() for _ in jobs)
    return [_code(found[number]) for number in range(len(jobs))]


def run_all(jobs: Sequence[Job], label: str, finished: Callable[[int, bytes], None]) -> None:
    """Starts the jobs in order, and calls `finished` with each one's position and result.

    Call it under `interrupts_deferred`.
    """
    _import_numba_at_exit()
    waiting, outcomes = deque(enumerate(jobs)), Outcomes()
    run_next, left = partial(_run_next, waiting, outcomes), len(jobs)
    # A compile makes many objects that live until its end, which the collector would walk again and
    # again. It would also run the program's finalizers on our threads, where an op could deadlock.
    with collector_paused() as may_collect, Progress(label, len(jobs)) as progress:
        try:
            threads = _start(run_next, _threads_for(jobs))
            while left:
                progress.show()
                if not threads:
                    run_next()
                try:
                    number, outcome = interruptible(partial(outcomes.get, timeout=_POLL_SECONDS))
                except Empty:
                    continue
                finished(number, _code(outcome))
                progress.advance()
                if (left := left - 1) and may_collect:
                    gc.collect(1)
        finally:
            waiting.clear()
        for thread in threads:
            thread.join()
        _threads[:] = filter(Thread.is_alive, _threads)
