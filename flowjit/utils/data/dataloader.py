"""`DataLoader`: checks its options, and fetches batches in this process or through workers."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from multiprocessing.context import BaseContext
from typing import Any, Generic, TypeVar

from flowjit.core import arguments
from flowjit.core.generator import Generator, chooser
from flowjit.utils.data._collate import default_collate, default_convert
from flowjit.utils.data._fetch import EndOfData, Fetcher
from flowjit.utils.data._pool import EpochIterator, Pool
from flowjit.utils.data._worker import get_worker_info
from flowjit.utils.data.dataset import IterableDataset
from flowjit.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

T_co = TypeVar("T_co", covariant=True)

_MAX_WORKERS = _MAX_PREFETCHED = 1024
# These cannot change: other attributes derive from them, or persistent workers hold a copy.
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")


def _reject_options(reason: str, **given: object) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {' and '.join(names)} cannot be used {reason}")


class DataLoader(Generic[T_co]):
    """Iterates over batches of `dataset`. With `num_workers`, other processes fetch them ahead.

    >>> list(flow.utils.data.DataLoader(range(5), batch_size=2))
    [tensor([0, 1]), tensor([2, 3]), tensor([4])]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: str | BaseContext | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        op, has_sampler, has_batches = "DataLoader", sampler is not None, batch_sampler is not None
        if not hasattr(dataset, "__getitem__"):
            raise arguments.wrong_type(op, "dataset", "indexable or an IterableDataset", dataset)
        if not arguments.at_least(op, "num_workers", num_workers, 0, _MAX_WORKERS):
            _reject_options(
                "with num_workers=0", timeout=timeout, persistent_workers=persistent_workers,
                prefetch_factor=prefetch_factor is not None,
                multiprocessing_context=multiprocessing_context,
            )  # fmt: skip
        elif prefetch_factor is None:
            prefetch_factor = 2
        else:
            arguments.at_least(op, "prefetch_factor", prefetch_factor, 1, _MAX_PREFETCHED)
        arguments.require_range(f"{op}: timeout", arguments.number(op, "timeout", timeout), 0)
        if isinstance(dataset, IterableDataset):
            _reject_options(
                "with an IterableDataset", shuffle=shuffle, sampler=has_sampler,
                batch_sampler=has_batches,
            )  # fmt: skip
            sampler = repeat(None)
        elif has_sampler:
            _reject_options("with a sampler", shuffle=shuffle)
        elif shuffle:
            _reject_options("with an empty dataset", shuffle=not len(dataset))
            sampler = RandomSampler(dataset, generator=generator)
        else:
            sampler = SequentialSampler(dataset)
        if has_batches:
            _reject_options(
                "with a batch_sampler", batch_size=batch_size != 1, shuffle=shuffle,
                sampler=has_sampler, drop_last=drop_last,
            )  # fmt: skip
            batch_size = None
        elif batch_size is None:
            _reject_options("with batch_size=None", drop_last=drop_last)
        else:
            batch_size = arguments.at_least(op, "batch_size", batch_size, 1)
            assert sampler is not None
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        if not isinstance(multiprocessing_context, BaseContext | None):
            raise arguments.wrong_type(
                op, "multiprocessing_context", "a start method", multiprocessing_context
            )
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor
        self.timeout, self.worker_init_fn, self.generator = timeout, worker_init_fn, generator
        self.multiprocessing_context, self.pin_memory = multiprocessing_context, pin_memory
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self._pool: Pool | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED and "_pool" in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return len(BatchSampler(self.dataset, self.batch_size or 1, self.drop_last))
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        # Drawn even without workers, so that their number does not change a shuffle.
        seed, batched = chooser(self.generator).getrandbits(62), self.batch_sampler is not None
        fetch = Fetcher(self.dataset, self.collate_fn, batched, self.drop_last)
        tasks = iter(self.batch_sampler if batched else self.sampler)
        if isinstance(self.dataset, IterableDataset):
            tasks = repeat(self.batch_size or 1)
        if not self.num_workers:
            return _DataLoaderIter(self, lambda: fetch(next(tasks)))
        pool = self._pool
        if pool is None or len(pool.workers) != self.num_workers:
            # Python's own default is not `fork` from 3.14, and asking for it would also fix it.
            method = multiprocessing.get_start_method(allow_none=True) or "fork"
            context = self.multiprocessing_context or multiprocessing.get_context(method)
            pool = Pool(context, self.num_workers, fetch, self.worker_init_fn)
            self._pool = pool if self.persistent_workers else None
        options = self.prefetch_factor or 2, self.timeout, self.in_order, self.persistent_workers
        return _DataLoaderIter(self, EpochIterator(pool, tasks, seed, *options))


class _DataLoaderIter(Iterator[Any]):
    def __init__(self, loader: DataLoader[Any], next_batch: Callable[[], Any]) -> None:
        self._loader, self._next_batch = loader, next_batch

    def __next__(self) -> Any:
        try:
            return self._next_batch()
        except EndOfData:
            raise StopIteration from None

    def __len__(self) -> int:
        return len(self._loader)
