"""What NumPy's ufuncs and functions do with a tensor.

They treat it as an array, except under `flowjit run`: see `follow_pytorch`.
"""

from typing import Any

import numpy as np

from flowjit.core.registry import add_methods, public
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import BF16
from flowjit.ops.interop.numpy import from_numpy

# NumPy's operators come here too, and `array * tensor` should give a tensor.
_OPERATORS: dict[np.ufunc, str] = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__", np.remainder: "__rmod__", np.power: "__rpow__",
    np.matmul: "__rmatmul__", np.bitwise_and: "__rand__", np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__", np.left_shift: "__rlshift__", np.right_shift: "__rrshift__",
    np.equal: "__eq__", np.not_equal: "__ne__", np.less: "__gt__", np.less_equal: "__ge__",
    np.greater: "__lt__", np.greater_equal: "__le__",
}  # fmt: skip
_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
# These read no values, so they also take a tensor that requires a gradient or is on a GPU.
_SHAPE_FUNCTIONS = np.shape, np.ndim, np.size
# These pass `axis` to a tensor's method. PyTorch's refuses that, and ours would differ from NumPy.
_REDUCTIONS = np.max, np.min, np.amax, np.amin, np.sum, np.prod, np.mean, np.any, np.all
# These write to their first argument.
_IN_PLACE = np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal


def _as_arrays(given: Any, is_written: bool) -> Any:
    if isinstance(given, tuple):
        return tuple(_as_arrays(x, is_written) for x in given)
    if not isinstance(given, Tensor):
        return given
    array = np.asarray(given)
    if is_written:
        given._storage.version += 1  # So a backward that needs the old values raises.
    elif given.dtype is BF16:  # NumPy would accumulate in it, where 256 + 1 is 256.
        array = array.astype(np.float32)
        array.flags.writeable = False  # A write to this copy would be lost.
    return array


def _converted(args: Any, kwargs: Any, in_place: bool) -> tuple[Any, dict[str, Any]]:
    positional = _as_arrays(args[:1], in_place) + _as_arrays(args[1:], False)
    return positional, {name: _as_arrays(x, name == "out") for name, x in kwargs.items()}


@public("method", name="__array_ufunc__")
def _ufunc(self: Tensor, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """Other calls, such as `np.sin(tensor)` and `array += tensor`, are NumPy's to compute."""
    is_operator = method == "__call__" and not options and ufunc in _OPERATORS
    if is_operator and isinstance(left := inputs[0], np.ndarray | np.generic):
        # NumPy passes a scalar that is compared as a 0-d array, which would promote the tensor.
        if ufunc in _COMPARISONS and type(left) is np.ndarray and not left.ndim:
            left = left[()]
        return getattr(self, _OPERATORS[ufunc])(left)
    inputs, options = _converted(inputs, options, method == "at")
    return getattr(ufunc, method)(*inputs, **options)


@public("method", name="__array_function__")
def _function(self: Tensor, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Without it, `np.max(x, 1)` would call `x.max`, and get the indices as well as the values."""
    default = np.ndarray.__array_function__
    if any(not issubclass(x, Tensor) and x.__array_function__ is not default for x in types):
        return NotImplemented
    follows_pytorch = hasattr(Tensor, "__array_wrap__")
    if func in _REDUCTIONS or not (follows_pytorch or func in _SHAPE_FUNCTIONS):
        args, kwargs = _converted(args, kwargs, func in _IN_PLACE)
    # An array's method runs `func` without dispatch. Calling `func` would come back here for a list
    # of tensors, which NumPy converts by itself.
    return default(np.empty(0), func, (), args, kwargs)


def _wrap(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return from_numpy(array)


def follow_pytorch() -> None:
    """A program for PyTorch expects a tensor from `np.log(x)`, with a tensor's `std` and `max`."""
    del Tensor.__array_ufunc__
    add_methods(__array_priority__=1000, __array_wrap__=_wrap)
