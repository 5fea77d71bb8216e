"""`DistributedSampler`, which divides a dataset among the ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from itertools import cycle, islice

from flowjit import distributed
from flowjit.core import arguments
from flowjit.core.generator import Generator
from flowjit.ops.random import randperm
from flowjit.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """This rank's indices. Some are repeated, or with `drop_last` dropped, so ranks get as many.

    Call `set_epoch` before each epoch, or all will have the same order.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        op = "DistributedSampler"
        num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
        self.num_replicas = arguments.at_least(op, "num_replicas", num_replicas, 1)
        rank = distributed.get_rank() if rank is None else rank
        self.rank = arguments.at_least(op, "rank", rank, 0, self.num_replicas - 1)
        self.dataset, self.shuffle, self.drop_last, self.epoch = dataset, shuffle, drop_last, 0
        self.seed = arguments.integer(op, "seed", seed)
        self.num_samples = (len(dataset) + (num_replicas - 1) * (not drop_last)) // num_replicas
        self.total_size = self.num_samples * num_replicas

    def __iter__(self) -> Iterator[int]:
        order = range(len(self.dataset))
        if self.shuffle:
            generator = Generator().manual_seed(self.seed + self.epoch)
            order = randperm(len(order), generator=generator).tolist()
        return islice(cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = arguments.integer("set_epoch", "epoch", epoch)
