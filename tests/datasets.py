"""Datasets for the loader's tests. A spawned worker has to be able to import them."""

import os
import random
import signal
import threading
import time

import numpy as np

import flowjit as flow
from flowjit.utils.data import Dataset, IterableDataset, get_worker_info


class Calling(Dataset):
    def __init__(self, function, length=12):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


class Shares(IterableDataset):
    """Worker k yields `counts[k]` numbers, starting at 100 * k."""

    def __init__(self, *counts):
        self.counts = counts

    def __iter__(self):
        number = info.id if (info := get_worker_info()) else 0
        return iter(range(100 * number, 100 * number + self.counts[number]))


def large(index):
    return flow.full((128, 128), float(index)) + 0.5, index


def draws(index):
    time.sleep(0.01 * (index % 3 == 0))  # Nothing may depend on which worker is quicker.
    return flow.rand(()).item(), random.random(), np.random.random()


def own_pid(index):
    return os.getpid()


def compiled_so_far(index):
    return large(index)[0].sum(), flow.cache.stats().compiled, flow.get_num_threads()


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


FAULTS = {
    "key": lambda: {}["missing"],
    "awkward": lambda: (_ for _ in ()).throw(Awkward("one", "two")),
    "stop": lambda: next(iter(())),
    "lock": threading.Lock,
    "history": lambda: flow.ones(2, requires_grad=True) * 2,
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: os._exit(3),
    "hang": lambda: time.sleep(600),
}


def failing_at_5(fault, index):
    return FAULTS[fault]() if index == 5 else index
