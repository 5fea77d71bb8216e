"""The loop that runs in each worker process of a `DataLoader`."""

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
from flowjit.utils.data._fetch import EndOfData, Fetcher
from flowjit.utils.data._transport import Sender, lazy_stack, serialize

# How long a worker may take to finish its batch once its loader has gone.
GRACE_SECONDS = 2.0


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


class Request(NamedTuple):
    task: Any
    seed: int | None  # Comes with the first request of an epoch.
    returned: list[tuple[int, bool]]


class ExceptionWrapper:
    """An exception on its way to the loader. It is sent as text, as many do not pickle."""

    def __init__(self, error: Exception) -> None:
        self.kind, self.text = b"", "".join(traceback.format_exception(error))
        with suppress(Exception):
            self.kind = pickle.dumps(type(error))

    def exception(self, worker: int) -> Exception:
        """An exception of the original type, if that can be made from a message."""
        message = _KeyErrorMessage(f"DataLoader: worker {worker} failed.\n\n{self.text.rstrip()}")
        with suppress(Exception):
            error: Exception = pickle.loads(self.kind)(message)
            if message in str(error):
                return error
        return RuntimeError(message)


class _KeyErrorMessage(str):
    def __repr__(self) -> str:
        return str(self)  # A KeyError prints the `repr` of its message.


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker: its `id`, `num_workers`, `seed` and copy of the `dataset`."""
    return _info


def _listen(connection: Connection, requests: SimpleQueue[bytes], ended: Event) -> None:
    """Runs on its own thread, so that the loader never blocks and its exit is always noticed."""
    with suppress(EOFError, OSError):
        while True:
            requests.put(connection.recv_bytes())
    ended.set()
    requests.put(b"")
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
def worker_loop(
    connection: Connection,
    fetch: Fetcher,
    number: int,
    workers: int,
    init_fn: Callable[[int], object] | None,
) -> None:
    """Answers each request with a batch, an `ExceptionWrapper`, or the class `EndOfData`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The loader's process reports Ctrl-C, once.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Drops any handler of the training script's.
    set_num_threads(1)
    fetch.stack_fn = lazy_stack
    requests: SimpleQueue[bytes] = SimpleQueue()
    sender, ended, initialized = Sender(connection), Event(), False
    Thread(target=_listen, args=(connection, requests, ended), daemon=True).start()
    while (request := requests.get()) and not ended.is_set():
        try:
            task, seed, returned = pickle.loads(request)
            sender.reclaim(returned)
            if seed is not None:
                fetch.stream = None
            # Generators that `init_fn` has seeded continue from one epoch to the next.
            if seed is not None and not initialized:
                _seed(WorkerInfo(number, workers, seed + number, fetch.dataset))
            if init_fn is not None and not initialized:
                init_fn(number)
                initialized = True
            answer = serialize(fetch(task))
        except EndOfData:
            answer = serialize(EndOfData)
        except Exception as error:
            answer = serialize(ExceptionWrapper(error))
        with suppress(ConnectionError):
            sender.send(answer)
        del answer
