"""Datasets, and ways to concatenate and split them."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, Generic, TypeVar

from flowjit.core import arguments
from flowjit.core.generator import Generator
from flowjit.core.tensor import Tensor
from flowjit.ops.random import randperm

__all__ = [
    "ChainDataset", "ConcatDataset", "Dataset", "IterableDataset", "Subset", "TensorDataset",
    "random_split",
]  # fmt: skip

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """A subclass defines `__getitem__`, `__len__`, and optionally `__getitems__` for batches."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A subclass defines `__iter__`. Each worker runs it, so divide work by `get_worker_info`."""

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ChainDataset([self, other])


def samples_at(dataset: Any, indices: Any) -> Any:
    fetch = getattr(dataset, "__getitems__", None)
    return fetch(indices) if fetch else [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """A sample is a row of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        shapes = [list(arguments.tensor("TensorDataset", "each one", x).shape) for x in tensors]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise _MismatchError(
                f"TensorDataset: the tensors must have the same length, not shapes {shapes}"
            )
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([x[index] for x in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class _MismatchError(ValueError, AssertionError):
    """Datasets or tensors do not fit together. PyTorch raises AssertionError for this."""


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[k] for k in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:  # A subclass changes the samples.
            return [self[k] for k in indices]
        return samples_at(self.dataset, [self.indices[k] for k in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """One dataset after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(x, IterableDataset) for x in self.datasets):
            raise _MismatchError(
                "ConcatDataset: datasets must not be empty, nor hold an IterableDataset"
            )
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> T_co:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)}")
        index %= len(self)
        part = bisect_right(self.cumulative_sizes, index)
        sample: T_co = self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """One iterable dataset after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[T_co]:
        return chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def _counts(total: int, fractions: Sequence[float]) -> list[int]:
    counts = [math.floor(total * fraction) for fraction in fractions]
    for k in range(total - sum(counts)):
        counts[k % len(counts)] += 1
    if 0 in counts:
        warnings.warn(f"random_split: part {counts.index(0)} is empty", stacklevel=3)
    return counts


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Disjoint random parts. `lengths` are counts, or fractions that add up to 1."""
    total, counts = len(dataset), [arguments.number("random_split", "a length", x) for x in lengths]
    if math.isclose(sum(counts), 1) and min(counts) >= 0:
        counts = list(_counts(total, counts))
    if sum(counts) != total or any(count < 0 or count % 1 for count in counts):
        raise ValueError(
            f"random_split: lengths {list(lengths)} must be counts that add up to {total}, or "
            "fractions that add up to 1"
        )
    order = randperm(total, generator=generator).tolist()
    ends = accumulate(map(int, counts), initial=0)
    return [Subset(dataset, order[start:stop]) for start, stop in pairwise(ends)]
