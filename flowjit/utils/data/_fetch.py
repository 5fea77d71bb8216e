"""Fetches one batch from a dataset, in the main process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from flowjit.ops.creation import tensor
from flowjit.ops.shape.cat_split import stack
from flowjit.utils.data._collate import collate_by, default_collate
from flowjit.utils.data.dataset import IterableDataset, Subset, TensorDataset, samples_at


class EndOfData(Exception):
    """An iterable dataset has no more batches."""


def _index_tensor_dataset(dataset: Any, indices: Any) -> list[Any] | None:
    """A `TensorDataset`'s batch takes one kernel for each tensor, and no Python for each sample."""
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[k] for k in indices]
    if type(dataset) is not TensorDataset or set(map(type, indices)) != {int}:
        return None
    positions = tensor(list(indices))
    return [x[positions].contiguous() for x in dataset.tensors]


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    drop_last: bool
    stack_fn: Callable[[list[Any]], Any] = stack  # For `default_collate`. A worker's is lazy.
    stream: Iterator[Any] | None = None  # An iterable dataset's iterator, in this epoch.

    def __call__(self, task: Any) -> Any:
        """`task` is an index or a list of them; or for an iterable dataset, a number of samples."""
        try:
            if isinstance(self.dataset, IterableDataset):
                return self._next(task)
            if not self.batched:
                return self.collate(self.dataset[task])
            rows = self.collate is default_collate and _index_tensor_dataset(self.dataset, task)
            return rows or self._batch_of(samples_at(self.dataset, task))
        except StopIteration as error:  # It would silently end the epoch early.
            raise RuntimeError(
                "DataLoader: the dataset or collate_fn raised StopIteration"
            ) from error

    def _next(self, count: int) -> Any:
        if self.stream is None:
            self.stream = iter(self.dataset)
        samples = list(islice(self.stream, count))
        if len(samples) < count:
            self.stream = iter(())  # Some iterators start again after their end.
            if self.drop_last or not samples:
                raise EndOfData
        return self._batch_of(samples) if self.batched else self.collate(samples[0])

    def _batch_of(self, samples: Any) -> Any:
        if self.collate is default_collate:
            return collate_by(samples, self.stack_fn)
        return self.collate(samples)
