"""The queue of a group's collectives.

MPI hangs, or mixes up data, if ranks make different calls. So each rank first tells the others what
it is about to do, and data moves only once all have said the same. Neither step blocks, and both
go in the order of the calls. MPI makes no progress unless it is polled.
"""

from __future__ import annotations

import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

LEAVING = "leaves the group"
_TEXT_BYTES, _CHECKSUM_BYTES = 120, 4
_INTENT_BYTES = _TEXT_BYTES + _CHECKSUM_BYTES
# A rank that waits longer than this for the others sleeps between polls, and frees its core.
_SPIN_SECONDS, _NAP_SECONDS = 0.05, 0.0005


class DistError(RuntimeError):
    """The ranks are out of step, or one has not answered in time."""


class Work:
    """A collective that has been started."""

    def __init__(
        self, group: Group, intent: str, start: Callable[[Any], Any], finish: Callable[[], object]
    ) -> None:
        self._group, self._intent, self._start, self._finish = group, intent, start, finish
        text = intent.encode()
        self._said = text[:_TEXT_BYTES].ljust(_TEXT_BYTES) + zlib.crc32(text).to_bytes(4)
        self._heard = bytearray(_INTENT_BYTES * group.size)
        self._request = group.control.Iallgather(self._said, self._heard)
        self._done = False

    def is_completed(self) -> bool:
        self._group.advance()
        return self._done

    def wait(self) -> bool:
        """Returns once the result is in place."""
        group, start = self._group, time.monotonic()
        while not self._done and not self.is_completed():
            waited = time.monotonic() - start
            if waited > group.timeout and self._intent != LEAVING:
                group.fail(
                    f"rank {group.rank} {self._intent}, and has waited over {group.timeout:g} "
                    "seconds for the others"
                )
            if waited > _SPIN_SECONDS and not group.moving:
                time.sleep(_NAP_SECONDS)
            else:
                os.sched_yield()
        return True

    def _disagreement(self) -> str | None:
        heard = [
            bytes(self._heard[k : k + _INTENT_BYTES])
            for k in range(0, len(self._heard), _INTENT_BYTES)
        ]
        if len(kinds := dict.fromkeys(heard)) == 1:
            return None
        told = [
            f"rank {heard.index(x)} {x[:_TEXT_BYTES].decode(errors='ignore').rstrip()}"
            for x in list(kinds)[:4]
        ]
        return f"the ranks are out of step: {', but '.join(told)}"


class Group:
    """All ranks of the job. After a failure it refuses every call."""

    def __init__(self, world: Any, timeout: float) -> None:
        self.rank: int = world.rank
        self.size: int = world.size
        self.control, self.data = world.Dup(), world.Dup()
        self.timeout, self.process = timeout, os.getpid()
        self.failure: str | None = None
        self.agreeing: deque[Work] = deque()
        self.moving: deque[Work] = deque()
        self.lock = threading.RLock()

    def fail(self, reason: str) -> None:
        self.failure = reason
        self._check()

    def _check(self) -> None:
        if os.getpid() != self.process:
            raise DistError("distributed: only a rank's own process can reach the others")
        if self.failure:
            raise DistError(f"distributed: {self.failure}")

    def begin(
        self,
        intent: str,
        start: Callable[[Any], Any] = lambda communicator: None,
        finish: Callable[[], object] = lambda: None,
    ) -> Work:
        """`intent` follows "rank N". `start` returns MPI's request, if there is data to move."""
        with self.lock:
            self._check()
            work = Work(self, intent, start, finish)
            self.agreeing.append(work)
        return work

    def advance(self) -> None:
        with self.lock:
            self._check()
            while self.agreeing and self.agreeing[0]._request.Test():
                if reason := self.agreeing[0]._disagreement():
                    self.fail(reason)
                work = self.agreeing.popleft()
                work._request = work._start(self.data)
                self.moving.append(work)
            while self.moving and (not (request := self.moving[0]._request) or request.Test()):
                work = self.moving.popleft()
                work._done = True
                work._finish()
