"""Samplers, which give the order in which a loader reads a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

from flowjit.core import arguments
from flowjit.core.generator import Generator
from flowjit.ir.dtypes import F64
from flowjit.ops.creation import as_tensor
from flowjit.ops.random import multinomial, randint, randperm

__all__ = [
    "BatchSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler",
    "WeightedRandomSampler",
]  # fmt: skip

T_co = TypeVar("T_co", covariant=True)
# Indices are drawn in chunks, so that a sampler with a huge `num_samples` starts at once.
_CHUNK_SIZE = 1 << 16


class Sampler(Generic[T_co]):
    """A subclass defines `__iter__`, which yields indices or lists of them, and maybe `__len__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Each index in turn."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """A new shuffle in each epoch. With `replacement`, independent draws."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.generator, self._num_samples = data_source, generator, num_samples
        self.replacement = arguments.flag("RandomSampler", "replacement", replacement)
        arguments.at_least("RandomSampler", "num_samples", self.num_samples, 1)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, left = len(self.data_source), self.num_samples
        if not size:
            raise ValueError("RandomSampler: data_source is empty")
        # A generator of its own, so that the order does not depend on how far a loader prefetches.
        own = Generator().manual_seed(randint(2**62, (), generator=self.generator).item())
        while left > 0:
            if self.replacement:
                drawn = randint(size, (min(left, _CHUNK_SIZE),), generator=own)
            else:
                drawn = randperm(size, generator=own)[:left]
            left -= len(drawn)
            yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """A new shuffle of `indices` in each epoch."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for k in randperm(len(self.indices), generator=self.generator).tolist():
            yield self.indices[k]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws each index with a chance in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        op = "WeightedRandomSampler"
        self.weights, self.generator = as_tensor(weights, dtype=F64), generator
        if self.weights.ndim != 1:
            raise ValueError(f"{op}: weights must be 1-d, not of shape {list(self.weights.shape)}")
        self.num_samples = arguments.at_least(op, "num_samples", num_samples, 1)
        self.replacement = arguments.flag(op, "replacement", replacement)

    def __iter__(self) -> Iterator[int]:
        yield from multinomial(
            self.weights, self.num_samples, self.replacement, generator=self.generator
        ).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` indices from another sampler."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size = arguments.at_least("BatchSampler", "batch_size", batch_size, 1)
        self.drop_last = arguments.flag("BatchSampler", "drop_last", drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        indices, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(islice(indices, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        return (len(self.sampler) + (self.batch_size - 1) * (not self.drop_last)) // self.batch_size
