"""The functions that make arrays."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from math import floor
from typing import Any

import numpy as np

import flowjit as flow
from flowjit.array_api._dtypes import common_dtype, isdtype, promoted, require_fit
from flowjit.core import arguments
from flowjit.core.composite import Ints, checked, require_choice, require_rank
from flowjit.core.promotion import default_at_call
from flowjit.core.tensor import AnyNumber, Number, Tensor
from flowjit.ir.dtypes import F64, DType

__all__ = [
    *("arange", "asarray", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like"),
    *("linspace", "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like"),
]

_SEQUENCES = list, tuple, range


def _leaves(obj: object) -> Iterator[object]:
    for item in obj if isinstance(obj, _SEQUENCES) else [obj]:
        if isinstance(item, _SEQUENCES):
            yield from _leaves(item)
        else:
            yield item


def _stacked(items: Any, dtype: DType | None, device: Any) -> Tensor:
    """`flowjit.tensor` would read the tensors' values, and so drop their gradients and device."""
    parts = [
        asarray(x, dtype=dtype, device=device) if arguments.as_operand(x) is None else x
        for x in items
    ]
    return flow.stack(promoted(*parts, dtype=dtype))


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Any = None, copy: bool | None = None
) -> Tensor:
    """An array from a number, nested sequences, a buffer or any library's array.

    It shares memory where it can. `copy=True` always copies, and `copy=False` raises if it must.

    >>> flow.array_api.asarray([0.5, 2])
    tensor([0.5000, 2.0000], dtype=flowjit.float64)
    """
    require_fit(dtype, _leaves(obj))
    is_nested = isinstance(obj, list | tuple)
    if is_nested and copy is not False and any(isinstance(x, Tensor) for x in _leaves(obj)):
        obj, copy = _stacked(obj, dtype, device), None
    if isinstance(obj, Tensor):
        device = obj.device if device is None else device
    elif isinstance(obj, bytes | bytearray | memoryview | array):
        obj = np.asarray(memoryview(obj))
    elif arguments.is_array(obj) and not hasattr(obj, "__dlpack__"):
        obj = np.asarray(obj, copy=False if copy is False else None)
    token = default_at_call.set(F64)
    try:
        return flow.asarray(obj, dtype=dtype, device=device, copy=copy)
    finally:
        default_at_call.reset(token)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """An array over the memory of another library's array."""
    return flow.from_dlpack(x, device=device, copy=copy)


@checked
def arange(
    start: Number,
    /,
    stop: Number | None = None,
    step: Number = 1,
    *,
    dtype: DType | None = None,
    device: Any = None,
) -> Tensor:
    """The values in [start, stop), `step` apart. It is empty if `step` leads away from `stop`."""
    if stop is None:
        start, stop = 0, start
    dtype = dtype or common_dtype(start, stop, step, 0)
    if (stop - start) * step < 0:
        stop = start
    require_fit(dtype, [start] if stop != start else [])
    return flow.arange(start, stop, step, dtype=dtype.real, device=device).to(dtype)


def _floored_linspace(
    start: Any, stop: Any, num: int, dtype: DType, device: Any, endpoint: bool
) -> Tensor:
    """This rounds at the same steps as NumPy, since the last bit can decide a value's floor."""
    step = (float(stop) - start) / max(num - endpoint, 1)
    last = stop if endpoint and num > 1 else start + (num - 1) * step
    require_fit(dtype, map(floor, [start, last] if num else []))
    points: Tensor = flow.arange(num, dtype=F64, device=device) * step + float(start)
    points[-1:] = float(last)
    return points.floor().to(dtype)


@checked
def linspace(
    start: AnyNumber,
    stop: AnyNumber,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from `start`, which end at `stop` or else one step before it.

    With an integer `dtype`, each value is rounded down.
    """
    arguments.require_range("num", num, 0)
    dtype = dtype or common_dtype(start, stop, 0.0)
    if isdtype(dtype, "integral"):
        return _floored_linspace(start, stop, num, dtype, device, endpoint)
    return flow.linspace(start, stop, num + (not endpoint), dtype=dtype, device=device)[:num]


@checked
def empty(shape: Ints, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """An uninitialised array."""
    return flow.empty(shape, dtype=dtype or F64, device=device)


@checked
def zeros(shape: Ints, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """An array of zeros."""
    return flow.zeros(shape, dtype=dtype or F64, device=device)


@checked
def ones(shape: Ints, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """An array of ones."""
    return flow.ones(shape, dtype=dtype or F64, device=device)


@checked
def full(shape: Ints, fill_value: Any, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """An array filled with `fill_value`, by default in the dtype for that kind of number."""
    dtype = dtype or common_dtype(arguments.operand("full", "fill_value", fill_value))
    require_fit(dtype, [fill_value])
    return flow.full(shape, fill_value, dtype=dtype, device=device)


@checked
def empty_like(x: Tensor, /, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """`empty`, with the shape, dtype and device of `x`."""
    return flow.empty_like(x, dtype=dtype, device=device)


@checked
def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """`zeros`, with the shape, dtype and device of `x`."""
    return flow.zeros_like(x, dtype=dtype, device=device)


@checked
def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """`ones`, with the shape, dtype and device of `x`."""
    return flow.ones_like(x, dtype=dtype, device=device)


@checked
def full_like(
    x: Tensor, /, fill_value: Any, *, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """`full`, with the shape, dtype and device of `x`."""
    require_fit(dtype or x.dtype, [fill_value])
    return flow.full_like(x, fill_value, dtype=dtype, device=device)


@checked
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Any = None,
) -> Tensor:
    """A matrix with ones on the diagonal that is `k` above the main one, and zeros elsewhere."""
    result = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    result.diagonal(k).fill_(1)
    return result


@checked
def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. With "xy", the first two axes are swapped."""
    require_choice("indexing", indexing, "xy", "ij")
    for x in arrays:
        require_rank("each array", x, 1, 1)
    grids = flow.meshgrid(*arrays, indexing=indexing) if arrays else ()
    return tuple(x.clone(memory_format=flow.contiguous_format) for x in grids)


@checked
def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return x.tril(k)


@checked
def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return x.triu(k)
