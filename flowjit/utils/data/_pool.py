"""A loader's worker processes, and one pass over the data with them."""

from __future__ import annotations

import os
import signal
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import current_process
from multiprocessing.connection import Connection, wait
from typing import Any

from flowjit.utils.data._fetch import Exhausted, Fetcher
from flowjit.utils.data._transport import Receiver, unpacked
from flowjit.utils.data._worker import GRACE_SECONDS, Failure, Order, serve

# A worker's own children may hold its socket open after it has died, so it is also polled.
_POLL_SECONDS = 1.0

# A worker stops when its socket closes, so no other process may keep the loader's end open.
_own_ends: weakref.WeakSet[Connection] = weakref.WeakSet()


def _close_inherited() -> None:
    for connection in list(_own_ends):
        connection.close()


os.register_at_fork(after_in_child=_close_inherited)


class _Worker:
    def __init__(self, context: Any, fetch: Fetcher, number: int, *rest: Any) -> None:
        self.number, (self.connection, theirs) = number, context.Pipe()
        _own_ends.add(self.connection)
        self.receiver = Receiver(self.connection)
        self.seed: int | None = None
        self.owed = 0  # Answers that have been ordered and not received.
        self.process = context.Process(
            target=serve, args=(theirs, fetch, number, *rest), daemon=True
        )
        with theirs:
            self.process.start()

    def order(self, task: Any) -> None:
        with suppress(ConnectionError):  # Its death is reported when the answer is due.
            self.connection.send(Order(task, self.seed, self.receiver.returned()))
        self.seed, self.owed = None, self.owed + 1

    def receive(self) -> list[Any]:
        try:
            parts = self.receiver.receive()
        except (EOFError, ConnectionError):
            raise self.death() from None
        self.owed -= 1
        return parts

    def death(self) -> RuntimeError:
        self.process.join(GRACE_SECONDS)
        code = self.process.exitcode
        how = f"exited with code {code}"
        if code is not None and code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
            how += "; it may have run out of memory" * (-code == signal.SIGKILL)
        return RuntimeError(f"DataLoader: worker {self.number} (pid {self.process.pid}) {how}")


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:
        return
    for worker in workers:
        worker.connection.close()
        worker.receiver.segments.clear()
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
        workers.clear()


@contextmanager
def _interrupts_held(context: Any) -> Iterator[None]:
    """A forked worker inherits this, so that Ctrl-C cannot reach it before it ignores that.

    The other ways to start one may block, so they have to stay interruptible.
    """
    held = [signal.SIGINT] if context.get_start_method() == "fork" else []
    before = signal.pthread_sigmask(signal.SIG_BLOCK, held)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Pool:
    """Its workers stop when it is dropped, or when the process ends."""

    def __init__(
        self, context: Any, size: int, fetch: Fetcher, prepare: Callable[[int], object] | None
    ) -> None:
        if current_process().daemon:
            raise RuntimeError(f"DataLoader: inside a worker, num_workers must be 0, not {size}")
        self.workers: list[_Worker] = []
        self.stop = weakref.finalize(self, _stop, self.workers, os.getpid())
        self.epochs = 0
        with self.stopped_on_error(), _interrupts_held(context):
            for number in range(size):
                self.workers.append(_Worker(context, fetch, number, size, prepare))

    @contextmanager
    def stopped_on_error(self) -> Iterator[None]:
        """An exchange that was cut short cannot be taken up again."""
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def first_to_answer(self, among: Sequence[_Worker], timeout: float) -> _Worker:
        """Raises as soon as any worker is dead, even one whose turn it is not."""
        start, sentinels = time.monotonic(), [x.process.sentinel for x in self.workers]
        watched = [*{x.connection for x in among}, *sentinels]
        while True:
            ready = wait(watched, min(timeout or _POLL_SECONDS, _POLL_SECONDS))
            for worker, sentinel in zip(self.workers, sentinels, strict=True):
                if sentinel in ready or not (ready or worker.process.is_alive()):
                    raise worker.death()
            if ready:
                return next(x for x in among if x.connection in ready)
            if timeout and time.monotonic() - start >= timeout:
                raise RuntimeError(f"DataLoader: timed out after {timeout} seconds")


class Epoch:
    """Workers take turns, so neither the order nor the random numbers depend on their speed."""

    def __init__(
        self, pool: Pool, tasks: Iterator[Any], seed: int, prefetch: int, timeout: float,
        in_order: bool, keeps_pool: bool,
    ) -> None:  # fmt: skip
        self.pool, self.tasks, self.timeout = pool, tasks, timeout
        self.in_order, self.keeps_pool = in_order, keeps_pool
        self.number = pool.epochs = pool.epochs + 1
        self.turns: deque[_Worker] = deque()
        with pool.stopped_on_error():
            for worker in pool.workers:
                while worker.owed:  # To an epoch that was abandoned.
                    pool.first_to_answer([worker], timeout).receive()
                worker.seed = seed
            for worker in pool.workers * prefetch:
                self._order(worker)

    def _order(self, worker: _Worker) -> None:
        for task in self.tasks:
            worker.order(task)
            self.turns.append(worker)
            break

    def __call__(self) -> Any:
        """The next batch. After a `Failure` the epoch can go on."""
        pool = self.pool
        while self.turns:
            if not pool.stop.alive or pool.epochs != self.number:
                why = "serve a later iterator" if pool.stop.alive else "have been stopped"
                raise RuntimeError(f"DataLoader: the workers of this iterator {why}")
            with pool.stopped_on_error():
                among = [self.turns[0]] if self.in_order else self.turns
                worker = pool.first_to_answer(among, self.timeout)
                self.turns.remove(worker)
                answer = unpacked(*worker.receive())
                if answer is Exhausted:
                    continue
                self._order(worker)
            if isinstance(answer, Failure):
                raise answer.exception(worker.number)
            return answer
        if not self.keeps_pool:
            pool.stop()
        raise Exhausted
