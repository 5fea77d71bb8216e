"""The process group, with its queue of collectives in progress.

MPI hangs, or mixes up data, if ranks make different calls. So the ranks first exchange descriptions
of their calls, and data moves only if those all match. Neither step blocks, and both go in the
order of the calls. MPI makes no progress unless it is polled.
"""

from __future__ import annotations

import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any

LEAVING = "leaves the group"
_TEXT_BYTES, _CHECKSUM_BYTES = 120, 4
_DESCRIPTION_BYTES = _TEXT_BYTES + _CHECKSUM_BYTES
# A rank that waits longer than this for the others sleeps between polls, and frees its core.
_SPIN_SECONDS, _SLEEP_SECONDS = 0.05, 0.0005


class DistError(RuntimeError):
    """The ranks are out of step, or one has not answered in time."""


# The groups that this rank is in. Another rank may be waiting on any of them, so all are polled.
joined: list[ProcessGroup] = []


def encoded(description: str) -> bytes:
    text = description.encode()
    return text[:_TEXT_BYTES].ljust(_TEXT_BYTES) + zlib.crc32(text).to_bytes(_CHECKSUM_BYTES)


def decoded(description: bytes) -> str:
    return description[:_TEXT_BYTES].decode(errors="ignore").rstrip()


class Work:
    """A collective, a send or a receive that has been started."""

    def __init__(
        self,
        group: ProcessGroup,
        description: str,
        start: Callable[[Any], Any],
        finish: Callable[[], object],
    ) -> None:
        self._group, self._description = group, description
        self._start, self._finish = start, finish
        self._sent = encoded(description)
        self._received = bytearray(_DESCRIPTION_BYTES * group.size)
        self._request: Any = None
        self._status: Any = None
        self._done = False

    def is_completed(self) -> bool:
        self._group.poll()
        for other in joined:
            if other is not self._group and not other.failure:
                other.poll()
        return self._done

    def wait(self) -> bool:
        """Returns once the result is in place."""
        group, start = self._group, time.monotonic()
        while not self._done and not self.is_completed():
            waited = time.monotonic() - start
            if waited > group.timeout and self._description != LEAVING:
                group.fail(
                    f"rank {group.ranks[group.rank]} {self._description}, and has waited over "
                    f"{group.timeout:g} seconds for the others"
                )
            if waited > _SPIN_SECONDS and not group.in_flight:
                time.sleep(_SLEEP_SECONDS)
            else:
                os.sched_yield()
        return True

    def _mismatch(self) -> str | None:
        received = [
            bytes(self._received[k : k + _DESCRIPTION_BYTES])
            for k in range(0, len(self._received), _DESCRIPTION_BYTES)
        ]
        if len(kinds := dict.fromkeys(received)) == 1:
            return None
        calls = [
            f"rank {self._group.ranks[received.index(x)]} {decoded(x)}" for x in list(kinds)[:4]
        ]
        return f"the ranks are out of step: {', but '.join(calls)}"


class ProcessGroup:
    """Some or all ranks of the job. After a failure it refuses every call."""

    def __init__(self, world: Any, timeout: float, ranks: list[int]) -> None:
        self.ranks = ranks  # In the job. `rank` is this one's position among them.
        self.rank: int = world.rank
        self.size: int = world.size
        self.control, self.data = world.Dup(), world.Dup()
        self.timeout, self.process = timeout, os.getpid()
        self.failure: str | None = None
        self.unconfirmed: deque[Work] = deque()
        self.in_flight: deque[Work] = deque()
        self.transfers: list[Work] = []  # Sends and receives, which may end in any order.
        self.model_numbers = count()
        self.lock = threading.RLock()

    def fail(self, reason: str) -> None:
        self.failure = reason
        self._check()

    def _check(self) -> None:
        if os.getpid() != self.process:
            raise DistError("distributed: only a rank's own process can reach the others")
        if self.failure:
            raise DistError(f"distributed: {self.failure}")

    def enqueue(
        self,
        description: str,
        start: Callable[[Any], Any] = lambda communicator: None,
        finish: Callable[[], object] = lambda: None,
    ) -> Work:
        """In errors, `description` follows "rank N". `start` returns MPI's request, if any."""
        with self.lock:
            self._check()
            work = Work(self, description, start, finish)
            work._request = self.control.Iallgather(work._sent, work._received)
            self.unconfirmed.append(work)
        return work

    def transfer(
        self,
        description: str,
        start: Callable[[Any], Any],
        finish: Callable[[], object],
        status: Any = None,
    ) -> Work:
        """Starts a send or a receive, of which the others do not hear. MPI fills in `status`."""
        with self.lock:
            self._check()
            work = Work(self, description, start, finish)
            work._request, work._status = start(self.data), status
            self.transfers.append(work)
        return work

    def _poll_transfers(self) -> None:
        for work in self.transfers.copy():
            try:
                work._done = work._request.Test(work._status)
            except RuntimeError as error:  # As MPI's is, for a message that is too long.
                self.fail(
                    f"rank {self.ranks[self.rank]} {work._description}, but MPI says: {error}"
                )
            if work._done:
                self.transfers.remove(work)
                work._finish()

    def poll(self) -> None:
        with self.lock:
            self._check()
            self._poll_transfers()
            while self.unconfirmed and self.unconfirmed[0]._request.Test():
                if reason := self.unconfirmed[0]._mismatch():
                    self.fail(reason)
                work = self.unconfirmed.popleft()
                work._request = work._start(self.data)
                self.in_flight.append(work)
            while self.in_flight and (
                not (request := self.in_flight[0]._request) or request.Test()
            ):
                work = self.in_flight.popleft()
                work._done = True
                work._finish()
