"""Conversion to and from NumPy and Python numbers: `from_numpy`, `numpy`, `item` and `tolist`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from flowjit.core import arguments, host
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode
from flowjit.core.registry import public
from flowjit.core.tensor import Number, Tensor
from flowjit.core.transfer import only_element
from flowjit.ir.dtypes import F64
from flowjit.ops.interop.dlpack import from_dlpack

if TYPE_CHECKING:
    from numpy.typing import NDArray


@public("function")
def is_tensor(obj: object) -> bool:
    """Whether `obj` is a flowjit Tensor."""
    return isinstance(obj, Tensor)


@public("function")
def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory. A read-only array gives a read-only tensor.

    >>> import numpy as np
    >>> array = np.array([1, 2])
    >>> flow.from_numpy(array)[0] = 7
    >>> array
    array([7, 2])
    """
    if not isinstance(ndarray, np.ndarray) or host.is_masked(ndarray):
        raise arguments.wrong_type("from_numpy", "ndarray", "a NumPy array without a mask", ndarray)
    return host.share_array("from_numpy", ndarray)


def is_pytorch_tensor(value: Any) -> bool:
    return arguments.array_library(value) == "torch"


def from_pytorch(value: Any, share: bool) -> Any:
    """Converts a PyTorch tensor to a flowjit one, and returns any other value unchanged.

    Without `share`, the caller only copies from the result. It may then go through the CPU, and
    get a wider dtype if flowjit lacks the original one.
    """
    if not is_pytorch_tensor(value):
        return value
    source, name = (
        value.detach().resolve_neg().resolve_conj(),
        str(value.dtype).removeprefix("torch."),
    )
    if not share:
        source = source.cpu()
        if name.startswith("float8"):
            source = source.float()
    return from_dlpack(source)


@public("method")
def numpy(self: Tensor, *, force: bool = False) -> NDArray[Any]:
    """An array that shares this tensor's memory. bfloat16 becomes that of `ml_dtypes`."""
    if self.requires_grad and mode.enabled and not force:
        raise RuntimeError("numpy: the tensor requires grad; call .detach() first")
    if self.is_cuda and not force:
        raise TypeError(f"numpy: the tensor is on {self.device}; call .cpu() first")
    return host.array_of(self, lent=True)


@public("method")
def data_ptr(self: Tensor) -> int:
    """The address of the first element."""
    return host.expose(self)._address


@public("method", name="__array__")
def _as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    return np.array(numpy(self), dtype, copy=copy)


@public("method")
def item(self: Tensor) -> Number:
    """The only element, as a Python number."""
    if self._layout.numel != 1:
        raise InvalidError(f"item: {arguments.describe(self)} is not a single number")
    return only_element(self)


@public("method")
def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return host.array_of(self).tolist()


@public("method", name="__bool__")
def _truth(self: Tensor) -> bool:
    if self._layout.numel != 1:
        raise InvalidError(
            f"the truth value of {arguments.describe(self)} is ambiguous; use any() or all()"
        )
    return bool(only_element(self))


def _real_item(op: str, tensor: Tensor) -> Number:
    value = item(tensor)
    return arguments.element(op, value, F64) if tensor._layout.dtype.is_complex else value


@public("method", name="__int__")
def _as_int(self: Tensor) -> int:
    return int(_real_item("int", self))


@public("method", name="__float__")
def _as_float(self: Tensor) -> float:
    return float(_real_item("float", self))


@public("method", name="__complex__")
def _as_complex(self: Tensor) -> complex:
    return complex(item(self))


@public("method", name="__index__")
def _as_index(self: Tensor) -> int:
    if self._layout.numel != 1 or self._layout.dtype.is_differentiable:
        raise TypeError(f"{arguments.describe(self)} is not a single integer")
    return int(only_element(self))
