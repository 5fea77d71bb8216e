"""The loader's side of multiprocessing: its pool of workers, and the iterator for one epoch."""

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

from flowjit.utils.data._fetch import EndOfData, Fetcher
from flowjit.utils.data._transport import Receiver, deserialize
from flowjit.utils.data._worker import GRACE_SECONDS, ExceptionWrapper, Request, worker_loop

# A worker's own children may hold its socket open after it has died, so it is also polled.
_POLL_SECONDS = 1.0

# A worker stops when its socket closes, so no other process may keep the loader's end open.
_loader_ends: weakref.WeakSet[Connection] = weakref.WeakSet()


def _close_inherited() -> None:
    for connection in list(_loader_ends):
        connection.close()


os.register_at_fork(after_in_child=_close_inherited)


class _Worker:
    def __init__(self, context: Any, fetch: Fetcher, number: int, *rest: Any) -> None:
        self.number, (self.connection, theirs) = number, context.Pipe()
        _loader_ends.add(self.connection)
        self.receiver = Receiver(self.connection)
        self.seed: int | None = None
        self.outstanding = 0  # Requests that it has not answered yet.
        self.process = context.Process(
            target=worker_loop, args=(theirs, fetch, number, *rest), daemon=True
        )
        with theirs:
            self.process.start()

    def submit(self, task: Any) -> None:
        with suppress(ConnectionError):  # A dead worker is reported when its answer is due.
            self.connection.send(Request(task, self.seed, self.receiver.returned()))
        self.seed, self.outstanding = None, self.outstanding + 1

    def receive(self) -> list[Any]:
        try:
            parts = self.receiver.receive()
        except (EOFError, ConnectionError):
            raise self.exit_error() from None
        self.outstanding -= 1
        return parts

    def exit_error(self) -> RuntimeError:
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
def _sigint_blocked(context: Any) -> Iterator[None]:
    """A forked worker inherits the signal mask, so Ctrl-C cannot hit it before it ignores SIGINT.

    The other start methods may block, so they have to stay interruptible.
    """
    held = [signal.SIGINT] if context.get_start_method() == "fork" else []
    before = signal.pthread_sigmask(signal.SIG_BLOCK, held)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Pool:
    """Worker processes, which stop when the pool is collected or the process ends."""

    def __init__(
        self, context: Any, size: int, fetch: Fetcher, init_fn: Callable[[int], object] | None
    ) -> None:
        if current_process().daemon:
            raise RuntimeError(f"DataLoader: inside a worker, num_workers must be 0, not {size}")
        self.workers: list[_Worker] = []
        self.stop = weakref.finalize(self, _stop, self.workers, os.getpid())
        self.epochs = 0
        with self.stopped_on_error(), _sigint_blocked(context):
            for number in range(size):
                self.workers.append(_Worker(context, fetch, number, size, init_fn))

    @contextmanager
    def stopped_on_error(self) -> Iterator[None]:
        """Stops the workers on an error, since an interrupted message cannot be resumed."""
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def first_ready(self, among: Sequence[_Worker], timeout: float) -> _Worker:
        """Waits until one of `among` has an answer. Raises as soon as any worker has died."""
        start, sentinels = time.monotonic(), [x.process.sentinel for x in self.workers]
        watched = [*{x.connection for x in among}, *sentinels]
        while True:
            ready = wait(watched, min(timeout or _POLL_SECONDS, _POLL_SECONDS))
            for worker, sentinel in zip(self.workers, sentinels, strict=True):
                if sentinel in ready or not (ready or worker.process.is_alive()):
                    raise worker.exit_error()
            if ready:
                return next(x for x in among if x.connection in ready)
            if timeout and time.monotonic() - start >= timeout:
                raise RuntimeError(f"DataLoader: timed out after {timeout} seconds")


class EpochIterator:
    """Workers take turns, so neither the order nor the random numbers depend on their speed."""

    def __init__(
        self, pool: Pool, tasks: Iterator[Any], seed: int, prefetch: int, timeout: float,
        in_order: bool, keeps_pool: bool,
    ) -> None:  # fmt: skip
        self.pool, self.tasks, self.timeout = pool, tasks, timeout
        self.in_order, self.keeps_pool = in_order, keeps_pool
        self.number = pool.epochs = pool.epochs + 1
        self.pending: deque[_Worker] = deque()
        with pool.stopped_on_error():
            for worker in pool.workers:
                while worker.outstanding:  # Discards the batches of an abandoned epoch.
                    pool.first_ready([worker], timeout).receive()
                worker.seed = seed
            for worker in pool.workers * prefetch:
                self._submit_next(worker)

    def _submit_next(self, worker: _Worker) -> None:
        for task in self.tasks:
            worker.submit(task)
            self.pending.append(worker)
            break

    def __call__(self) -> Any:
        """The next batch. The epoch can go on after an exception from a worker."""
        pool = self.pool
        while self.pending:
            if not pool.stop.alive or pool.epochs != self.number:
                why = "serve a later iterator" if pool.stop.alive else "have been stopped"
                raise RuntimeError(f"DataLoader: the workers of this iterator {why}")
            with pool.stopped_on_error():
                among = [self.pending[0]] if self.in_order else self.pending
                worker = pool.first_ready(among, self.timeout)
                self.pending.remove(worker)
                answer = deserialize(*worker.receive())
                if answer is EndOfData:
                    continue
                self._submit_next(worker)
            if isinstance(answer, ExceptionWrapper):
                raise answer.exception(worker.number)
            return answer
        if not self.keeps_pool:
            pool.stop()
        raise EndOfData
