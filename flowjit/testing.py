"""Assertions for tensors, as in `torch.testing`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flowjit.core import arguments as _arguments
from flowjit.core.promotion import promote_types as _promote_types
from flowjit.core.tensor import Tensor
from flowjit.ir import dtypes as _dtypes
from flowjit.ops.creation import tensor as _tensor
from flowjit.ops.nonzero import unravel_index as _unravel_index

__all__ = ["assert_close"]

_TOLERANCES = {
    _dtypes.F16: (1e-3, 1e-5),
    _dtypes.BF16: (1.6e-2, 1e-5),
    _dtypes.F32: (1.3e-6, 1e-5),
    _dtypes.F64: (1e-7, 1e-7),
}


def _as_tensors(actual: Any, expected: Any) -> tuple[Tensor, Tensor]:
    if isinstance(actual, Tensor) and isinstance(expected, Tensor):
        return actual.detach(), expected.detach()
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        return _tensor(actual), _tensor(expected)
    if _arguments.is_array(actual) and _arguments.is_array(expected):
        _arguments.tensor("assert_close", "actual", actual)
        _arguments.tensor("assert_close", "expected", expected)
    numbers = _arguments.as_operand(actual), _arguments.as_operand(expected)
    if any(x is None or isinstance(x, Tensor) for x in numbers):
        given = " with ".join(map(_arguments.describe, (actual, expected)))
        raise TypeError(f"assert_close: cannot compare {given}")
    first, second = (_tensor(x, dtype=type(x)) for x in numbers)  # type: ignore[arg-type]
    return first, second


def _values_differ(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    exact = not (rtol or atol or a.dtype.is_differentiable)
    x, y = (z.cdouble() if z.is_complex() else z.double() for z in (a, b))
    wrong = a != b if exact else ~x.isclose(y, rtol, atol, equal_nan)
    if not (count := int(wrong.sum())):
        return None
    gaps = (x - y).abs()
    lines = ["Tensor-likes are not close!", "", f"Mismatched elements: {count} / {a.numel()}"]
    ratios = gaps / y.abs()
    for kind, sizes, allowed in (("absolute", gaps, atol), ("relative", ratios, rtol)):
        size, place = sizes.where(wrong, -1).reshape(-1).max(0)
        index = tuple(map(int, _unravel_index(place, a.shape)))
        lines.append(
            f"Greatest {kind} difference: {size.item()} at index {index} (up to {allowed} allowed)"
        )
    return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises `AssertionError` unless `isclose` holds, by default within the dtype's tolerances.

    The two may be tensors, NumPy arrays, numbers, or sequences or mappings of them.

    >>> flow.testing.assert_close(flow.tensor(0.1) * 3, flow.tensor(0.3))
    """
    if (rtol is None) != (atol is None):
        raise ValueError(f"assert_close: give both rtol and atol or neither, not {rtol} and {atol}")

    def of_items(a: Any, b: Any, keys: Any) -> str | None:
        found = ((key, difference(a[key], b[key])) for key in keys)
        return next((f"{text}\n\nThat is in item [{key!r}]" for key, text in found if text), None)

    def difference(a: Any, b: Any) -> str | None:
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            unshared = a.keys() ^ b.keys()
            return f"Only one has the keys {unshared}" if unshared else of_items(a, b, a)
        if all(isinstance(x, Sequence) and not isinstance(x, str) for x in (a, b)):
            if len(a) != len(b):
                return f"The lengths differ: {len(a)} != {len(b)}"
            return of_items(a, b, range(len(a)))
        if a is None and b is None:
            return None
        x, y = _as_tensors(a, b)
        for name, checked, own, wanted in (
            ("shape", True, x.shape, y.shape),
            ("device", check_device, x.device, y.device),
            ("dtype", check_dtype and hasattr(a, "dtype"), x.dtype, y.dtype),
            ("stride", check_stride, x.stride(), y.stride()),
        ):
            if checked and own != wanted:
                return f"The values for attribute {name!r} do not match: {own} != {wanted}."
        loosest = max(_TOLERANCES.get(z.dtype.real, (0.0, 0.0)) for z in (x, y))
        relative, absolute = loosest if rtol is None or atol is None else (rtol, atol)
        dtype = _promote_types(x.dtype, y.dtype)
        return _values_differ(x.to(dtype), y.to(x.device, dtype), relative, absolute, equal_nan)

    if text := difference(actual, expected):
        raise AssertionError(text if msg is None else msg if isinstance(msg, str) else msg(text))
