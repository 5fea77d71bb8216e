"""Runs commands with time limits, and goes on whatever becomes of them."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from tempfile import TemporaryFile
from threading import Event
from time import monotonic
from typing import NamedTuple

# After its limit, a part gets this many seconds to print what it has, as pytest does at Ctrl-C.
GRACE = 4
PASSED, FAILED, STOPPED, SKIPPED = "passed", "FAILED", "STOPPED at its limit", "had no time left"


class Part(NamedTuple):
    name: str
    arguments: Sequence[str]  # For Python.
    seconds: float
    variables: Mapping[str, str] = {}
    is_optional: bool = False  # It takes the time that is left, and may run out of it.


class Outcome(NamedTuple):
    part: Part
    verdict: str
    seconds: float
    output: str

    @property
    def is_failure(self) -> bool:
        return self.verdict == FAILED or not (self.verdict == PASSED or self.part.is_optional)


def _has_ended(process: subprocess.Popen[bytes], seconds: float, cancelled: Event) -> bool:
    end = monotonic() + seconds
    while process.poll() is None and monotonic() < end and not cancelled.wait(0.05):
        pass
    return process.poll() is not None


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    """To the part and the workers that it has started, which are all in its process group."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def _run(part: Part, deadline: float, cancelled: Event) -> Outcome:
    start = monotonic()
    if (limit := min(part.seconds, deadline - start - GRACE)) <= 0:
        return Outcome(part, SKIPPED, 0, "")
    with TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, *part.arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **part.variables},
            start_new_session=True,
        )
        if _has_ended(process, limit, cancelled):
            verdict = FAILED if process.returncode else PASSED
        else:
            verdict = STOPPED
            _signal(process, signal.SIGINT)
            _has_ended(process, GRACE - 1, cancelled)
        _signal(process, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # It may be stuck in the driver.
            process.wait(1)
        log.seek(0)
        return Outcome(part, verdict, monotonic() - start, log.read().decode(errors="replace"))


def run_stages(stages: Sequence[Sequence[Part]], seconds: float) -> Iterator[Outcome]:
    """The stages run in turn, and the parts of one side by side. All end within `seconds`."""
    deadline, cancelled = monotonic() + seconds, Event()
    for stage in filter(None, stages):
        with ThreadPoolExecutor(len(stage)) as pool:
            try:
                yield from pool.map(lambda part: _run(part, deadline, cancelled), stage)
            except BaseException:
                cancelled.set()
                raise
