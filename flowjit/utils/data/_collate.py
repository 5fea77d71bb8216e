"""Collation: turns a list of samples into one batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from flowjit.core import arguments, host
from flowjit.core.composite import checked
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F64
from flowjit.ops.creation import as_tensor
from flowjit.ops.shape.cat_split import stack

_MAX_DEPTH = 100


def _deeper(depth: int) -> int:
    if depth >= _MAX_DEPTH:
        raise ValueError(f"a sample's containers are nested more than {_MAX_DEPTH} deep")
    return depth + 1


def _rebuild(model: Any, items: Any) -> Any:
    """`items` in a container of the type of `model`, or unchanged if none can be made."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    if isinstance(model, MutableMapping):
        made = copy.copy(model)  # Its constructor may want other arguments.
        made.update(items)
        return made
    try:
        return type(model)(items)
    except TypeError:
        return items


def _collated(batch: Sequence[Any], stack_fn: Callable[[list[Any]], Any], depth: int = 0) -> Any:
    """`stack_fn` may be lazy, so it is used only inside containers that run no user code."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack_fn(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray):
        return stack_fn([as_tensor(x) for x in batch])
    if isinstance(first, np.generic | int | float):
        return host.from_data(
            "default_collate", list(batch), F64 if isinstance(first, float) else None
        )
    stack_fn = stack_fn if type(first) in (tuple, list, dict) else stack
    collate = partial(_collated, stack_fn=stack_fn, depth=_deeper(depth))
    if isinstance(first, Mapping):
        if others := [list(x) for x in batch if x.keys() != first.keys()]:
            raise InvalidError(f"one sample has the keys {list(first)}, and another {others[0]}")
        return _rebuild(first, {key: collate([x[key] for x in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise InvalidError(f"the samples must be of equal size, not of {sorted(lengths)}")
        return _rebuild(first, [collate(column) for column in zip(*batch, strict=True)])
    raise TypeError(
        "a sample must be made of tensors, arrays, numbers, strings, dicts and lists, not "
        f"{arguments.describe(first)}; convert it in the dataset, or pass a collate_fn"
    )


@partial(checked, name="default_collate")
def collate_by(batch: Any, stack_fn: Any) -> Any:
    if not len(batch):
        raise IndexError("batch is empty")
    return _collated(batch, stack_fn)


def default_collate(batch: Any) -> Any:
    """Stacks tensors, arrays and numbers, inside containers like those of one sample."""
    return collate_by(batch, stack)


def _converted(data: Any, depth: int) -> Any:
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "OSU" else as_tensor(data)
    if isinstance(data, Mapping):
        return _rebuild(data, {key: _converted(x, _deeper(depth)) for key, x in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _rebuild(data, [_converted(x, _deeper(depth)) for x in data])
    return data


@checked
def default_convert(data: Any) -> Any:
    """`data`, with a tensor for each NumPy array or scalar of numbers in it."""
    return _converted(data, 0)
