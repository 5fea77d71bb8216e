"""Rebuilds NumPy's dtypes, arrays and scalars from their pickled state.

NumPy's own `__setstate__` trusts its argument, and can be made to take bytes for pointers. These
functions use only constructors that check their arguments.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray


def dtype(code: str, state: tuple[Any, ...]) -> np.dtype[Any]:
    _, order, subarray, names, fields, size, *_ = state
    if subarray is not None:
        found: np.dtype[Any] = np.dtype(subarray)
        return found
    if names is not None:
        formats, offsets = ([fields[name][k] for name in names] for k in (0, 1))
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    if code in ("M8", "m8"):
        unit, count, *_ = state[-1][1]
        code = f"{code}[{count}{text(unit)}]"
    return np.dtype("O" if code in ("O4", "O8") else text(order) + code)


def text(x: str | bytes) -> str:
    """With `encoding="bytes"`, the strings of Python 2 are bytes."""
    return x.decode("latin1") if isinstance(x, bytes) else x


def array(
    data: Any, kind: np.dtype[Any], shape: Any, order: Any = "C", axes: Any = None
) -> NDArray[Any]:
    """`data` is the bytes, or a list of objects."""
    if isinstance(data, list):
        return np.fromiter(data, kind, len(data)).reshape(shape)
    if len(data) != prod(shape) * kind.itemsize:
        raise ValueError(f"a NumPy array of {kind} and shape {shape} has {len(data)} bytes")
    flat = np.frombuffer(data, kind).copy() if data else np.zeros(prod(shape), kind)
    if axes is not None:
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=order)
