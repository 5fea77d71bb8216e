"""Datasets, samplers, collation and the order of batches, beside PyTorch's."""

from collections import OrderedDict, UserDict, namedtuple
from itertools import product
from types import MappingProxyType

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.support import matrix

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*multi-threaded.*fork:DeprecationWarning", "ignore:This DataLoader will create"
)
Point = namedtuple("Point", "x y")


def plain(value):
    if isinstance(value, torch.Tensor | flow.Tensor):
        return str(value.dtype).partition(".")[2], tuple(value.shape), value.tolist()
    if hasattr(value, "keys"):
        return type(value), {key: plain(value[key]) for key in value}
    return (type(value), list(map(plain, value))) if isinstance(value, list | tuple) else value


def agree(program):
    assert plain(program(flow, flow.utils.data)) == plain(program(torch, torch.utils.data))


SAMPLES = [
    lambda lib, k: k,
    lambda lib, k: k / 3,
    lambda lib, k: k > 0,
    lambda lib, k: [2, 0.5, True][k],
    lambda lib, k: (np.float32(k), np.uint8(k), np.bool_(k), np.float64(k), np.float16(k)),
    lambda lib, k: (np.full(2, k, np.uint16), np.full(2, k, np.uint32), np.full(2, k, np.uint64)),
    lambda lib, k: [np.full((2, 3), k, np.int16).T, np.array(k / 7), np.zeros((0, 2))],
    lambda lib, k: (lib.tensor([k, 1.0]), str(k), b"bytes", range(k, k + 2)),
    lambda lib, k: {"a": Point(k, [k, "x"]), 3: OrderedDict(b=k), "empty": []},
    lambda lib, k: [UserDict(a=k), MappingProxyType({"a": np.array([k])})],
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_collation(sample):
    agree(lambda lib, data: data.default_collate([sample(lib, k) for k in range(3)]))
    agree(lambda lib, data: data.default_convert(sample(lib, 1)))


def test_samplers_and_splits():
    for size, count, drop in product((1, 2, 7, 12), (1, 3, 5), (False, True)):

        def program(lib, data, size=size, count=count, drop=drop):
            found = [data.BatchSampler(data.SequentialSampler(range(size)), count, drop)]
            found += [
                data.DistributedSampler(range(size), count, rank, False, drop_last=drop)
                for rank in range(count)
            ]
            return [(len(x), list(x)) for x in found]

        agree(program)
    for lengths in ([0.3, 0.3, 0.4], [1.0], [10, 0, 13], [0.34, 0.33, 0.33]):
        agree(lambda lib, data, x=lengths: list(map(len, data.random_split(range(23), x))))


def test_joined_datasets():
    def program(lib, data):
        pairs = data.TensorDataset(lib.arange(8.0).view(4, 2), lib.arange(4))
        joined = pairs + data.Subset(pairs, []) + data.Subset(pairs, [3, 0])
        loaders = [
            data.DataLoader(x, 4) for x in (joined, pairs, data.Subset(pairs, lib.arange(3)))
        ]
        return [joined[-1], joined[-6], data.Subset(pairs, [3, 0])[[1, 0]], *map(list, loaders)]

    agree(program)


@pytest.mark.parametrize(
    "workers, batch, drop, iterable", matrix((0, 1, 3), (None, 1, 3), (0, 1), (0, 1), take=12)
)
def test_batches_come_in_the_same_order(workers, batch, drop, iterable):
    def program(lib, data):
        class Uneven(data.IterableDataset):
            def __len__(self):
                return 20

            def __iter__(self):
                number = info.id if (info := data.get_worker_info()) else 0
                return iter(range(100 * number, 100 * number + (7, 2, 11)[number]))

        dataset = Uneven() + Uneven() if iterable else np.arange(22.0).reshape(11, 2)
        loader = data.DataLoader(
            dataset, batch, num_workers=workers, drop_last=bool(drop and batch)
        )
        return list(loader), len(loader)

    agree(program)
