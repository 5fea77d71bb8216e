"""Python's `multiprocessing`, with the additions of `torch.multiprocessing`.

A tensor that is sent to another process is copied, so a write to it is not seen by the sender.
"""

import multiprocessing
import sys
import traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait
from typing import Any

__all__ = ["ProcessContext", "ProcessExitedException", "ProcessRaisedException", "spawn"]
__all__ += ["get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy"]

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint, which changes nothing."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise ValueError(f"set_sharing_strategy: there is no strategy {new_strategy!r}")
    _strategy = new_strategy


class ProcessRaisedException(Exception):
    """A process of `spawn` has raised an exception."""


class ProcessExitedException(Exception):
    """A process of `spawn` has been killed, or has exited with a code other than 0."""


def _run(fn: Callable[..., object], number: int, args: tuple[Any, ...], errors: Any) -> None:
    try:
        fn(number, *args)
    except Exception:
        # A pipe holds this much without a reader, and the parent reads only after the exit.
        errors.send(traceback.format_exc()[-8000:])
        sys.exit(1)


class ProcessContext:
    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes, self._errors = processes, errors
        self._running = {x.sentinel: k for k, x in enumerate(processes)}

    def pids(self) -> list[int]:
        return [x.pid for x in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Waits for any to end, and says whether all have. If one fails, it stops the others."""
        for sentinel in wait(list(self._running), timeout) if self._running else ():
            process = self.processes[number := self._running.pop(sentinel)]
            process.join()
            if process.exitcode:
                for other in self.processes:
                    other.kill()
                    other.join()
                if (errors := self._errors[number][0]).poll():
                    raise ProcessRaisedException(f"process {number} raised:\n{errors.recv()}")
                raise ProcessExitedException(f"process {number} exited with {process.exitcode}")
        return not self._running


def spawn(
    fn: Callable[..., object],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Runs `fn(number, *args)` in each of `nprocs` new processes. They are no MPI job."""
    context: Any = multiprocessing.get_context(start_method)
    errors = [context.Pipe(duplex=False) for _ in range(nprocs)]
    processes = [
        context.Process(target=_run, args=(fn, k, args, x[1]), daemon=daemon)
        for k, x in enumerate(errors)
    ]
    for process in processes:
        process.start()
    started = ProcessContext(processes, errors)
    while join and not started.join():
        pass
    return None if join else started
