"""What runs in a loader's worker process."""

from __future__ import annotations

import os
import pickle
import random
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple

import numpy as np

from flowjit.compiler.compile import untraced
from flowjit.core.generator import manual_seed
from flowjit.core.threads import set_num_threads
from flowjit.utils.data._fetch import Exhausted, Fetcher
from flowjit.utils.data._transport import Sender, packed, stacked_on_the_way

# How long a worker may take to finish its batch once its loader has gone.
GRACE_SECONDS = 2.0


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


class Order(NamedTuple):
    task: Any
    seed: int | None  # Comes with the first order of an epoch.
    returned: list[tuple[int, bool]]


class Failure(NamedTuple):
    """An exception on its way to the loader. It travels as text, since many do not pickle."""

    kind: bytes
    text: str

    def exception(self, worker: int) -> Exception:
        """Of the same type, if that can be made from a message."""
        message = _Verbatim(f"DataLoader: worker {worker} failed.\n\n{self.text.rstrip()}")
        with suppress(Exception):
            error: Exception = pickle.loads(self.kind)(message)
            if message in str(error):
                return error
        return RuntimeError(message)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)  # A KeyError prints the `repr` of its message.


def _failure(error: Exception) -> Failure:
    kind = b""
    with suppress(Exception):
        kind = pickle.dumps(type(error))
    return Failure(kind, "".join(traceback.format_exception(error)))


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker: its `id`, `num_workers`, `seed` and copy of the `dataset`."""
    return _info


def _listen(connection: Connection, orders: SimpleQueue[bytes], ended: Event) -> None:
    """A thread of its own, so that the loader never blocks, and its end is noticed at any time."""
    with suppress(EOFError, OSError):
        while True:
            orders.put(connection.recv_bytes())
    ended.set()
    orders.put(b"")
    time.sleep(GRACE_SECONDS)
    os._exit(0)


def _seed(info: WorkerInfo) -> None:
    global _info
    _info = info
    manual_seed(info.seed)
    random.seed(info.seed)
    # The extra word keeps NumPy's stream apart from Python's, which has the same algorithm.
    np.random.seed([*divmod(info.seed, 2**32), 1])


@untraced()  # It may have been forked inside a compiled function.
def serve(
    connection: Connection,
    fetch: Fetcher,
    number: int,
    workers: int,
    prepare: Callable[[int], object] | None,
) -> None:
    """Answers each order with a batch, a `Failure`, or the class `Exhausted`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The loader's process reports Ctrl-C, once.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A training script's own handler is not for us.
    set_num_threads(1)
    fetch.join = stacked_on_the_way
    orders: SimpleQueue[bytes] = SimpleQueue()
    sender, ended, prepared = Sender(connection), Event(), False
    Thread(target=_listen, args=(connection, orders, ended), daemon=True).start()
    while (order := orders.get()) and not ended.is_set():
        try:
            task, seed, returned = pickle.loads(order)
            sender.take_back(returned)
            if seed is not None:
                fetch.restart()
            # The streams that `prepare` has seeded go on from one epoch to the next.
            if seed is not None and not prepared:
                _seed(WorkerInfo(number, workers, seed + number, fetch.dataset))
            if prepare is not None and not prepared:
                prepare(number)
                prepared = True
            answer = packed(fetch(task))
        except Exhausted:
            answer = packed(Exhausted)
        except Exception as error:
            answer = packed(_failure(error))
        with suppress(ConnectionError):
            sender.send(answer)
        del answer
