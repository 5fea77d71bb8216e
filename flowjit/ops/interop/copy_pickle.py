"""`copy`, `deepcopy` and `pickle` of tensors. All keep the class, attributes and shared memory."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from flowjit.core import device as devices
from flowjit.core import host
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor, rebind, wrap
from flowjit.ir import dtypes
from flowjit.ops.interop.shared_storage import StorageCopy, View
from flowjit.ops.parameter import Parameter
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.storage import Storage, original

if TYPE_CHECKING:
    from numpy.typing import NDArray


def is_internal(name: str) -> bool:
    """Whether the attribute of a tensor is flowjit's own, and not the user's."""
    return name.startswith("_") and hasattr(Tensor, name)


def attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: x for name, x in vars(tensor).items() if not is_internal(name)}


def _state(tensor: Tensor) -> Any:
    """The result of `__getstate__`, which a subclass may define, without internal attributes."""
    if type(tensor) in (Tensor, Parameter):
        return attributes(tensor) or None

    def users(part: Any) -> Any:
        if type(part) is not dict:
            return part
        return {k: x for k, x in part.items() if not (isinstance(k, str) and is_internal(k))}

    state = tensor.__getstate__()
    if type(state) is not tuple or len(state) != 2:
        return users(state)
    in_dict, in_slots = map(users, state)
    is_default = type(tensor).__getstate__ is object.__getstate__
    return in_dict if is_default and not in_slots else (in_dict, in_slots)


def _set_state(tensor: Tensor, state: Any) -> None:
    """Applies the state as `pickle` would."""
    if state is None:
        return
    if hasattr(type(tensor), "__setstate__"):
        tensor.__setstate__(state)  # type: ignore[attr-defined]
        return
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    vars(tensor).update(in_dict or {})
    for name, value in (in_slots or {}).items():
        setattr(tensor, name, value)


@public("method", name="__copy__")
def shallow_copy(self: Tensor) -> Tensor:
    result = object.__new__(type(self))
    rebind(result, self)
    _set_state(result.requires_grad_(self.requires_grad), _state(self))
    return result


def _whole(tensor: Tensor) -> Tensor:
    """The whole storage as a flat tensor. It is of bytes if a copy in its dtype would lose any."""
    layout, nbytes = tensor._layout, tensor._storage.nbytes
    dtype = dtypes.U8 if layout.dtype is dtypes.BOOL or nbytes % tensor.itemsize else layout.dtype
    flat = make_layout(dtype, (nbytes // dtype.itemsize,), None, layout.device)
    return wrap(tensor._storage, flat)


@public("method", name="__deepcopy__")
def deep_copy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy: only a leaf can be copied; use clone() or detach()")
    # A later view may need any part of the storage, so all of it is copied, as in PyTorch.
    storage = self._storage
    key = "flowjit", id(original(storage))
    if key not in memo:  # The memo keeps the storage alive, so that its id is not reused.
        memo[key] = _whole(self).clone()._storage, storage
    result = memo[id(self)] = object.__new__(type(self))
    rebind(result, View.of(self).over(memo[key][0]))
    result.requires_grad_(self.requires_grad)
    # As in PyTorch, the copy of a parameter has no gradient.
    if self._grad is not None and not isinstance(self, Parameter):
        result._grad = copy.deepcopy(self._grad, memo)
    _set_state(result, copy.deepcopy(_state(self), memo))
    return result


class _StorageToken:
    """Identifies a storage in a pickle. It loads as one list, `[nbytes]`, that its views share."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ((self.storage.nbytes,),)


# By the storage's id and version. The memo of a pickler is what keeps a token alive.
_tokens: WeakValueDictionary[tuple[int, int], _StorageToken] = WeakValueDictionary()


@public("method", name="__reduce__")
def reduced(self: Tensor) -> tuple[Any, ...]:
    """`__reduce__`. A pickle holds this view's values, but neither `grad_fn` nor `grad`."""
    storage, view = original(self._storage), View.of(self)
    values = host.array_of(view.footprint().over(self._storage))
    content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    token = _tokens.setdefault((id(storage), storage.version), _StorageToken(storage))
    layout = view.layout
    geometry = layout.dtype.name, layout.shape, layout.strides, view.offset
    given = type(self), layout.device, self.requires_grad, geometry, token, content
    return _rebuild_tensor, given, _state(self)


def rebuilt(
    content: Callable[[str], Storage],
    kind: type[Tensor],
    device: str,
    requires_grad: bool,
    geometry: tuple[str, tuple[int, ...], tuple[int, ...], int],
    token: list[Any],
) -> Tensor:
    """Unpickles a tensor. `content(device)` is a storage with its footprint, in row-major order."""
    (name, shape, strides, offset), place = geometry, devices.place("unpickle", device)
    view = View(make_layout(dtypes.by_name(name), shape, strides, place), offset)
    dense = make_layout(view.layout.dtype, view.footprint().layout.shape, None, place)
    values, tensor = wrap(content(place), dense), object.__new__(kind)
    if values.nbytes > values._storage.nbytes:
        raise RuntimeError(f"unpickle: the data is too short for a tensor of shape {list(shape)}")
    if len(token) == 1:
        token.append(StorageCopy(token[0]))
    token[1].add(tensor, view, values)
    return Tensor.requires_grad_(tensor, requires_grad) if requires_grad else tensor


def _rebuild_tensor(
    kind: type[Tensor],
    device: str,
    requires_grad: bool,
    geometry: tuple[str, tuple[int, ...], tuple[int, ...], int],
    token: list[Any],
    content: NDArray[np.uint8],
) -> Tensor:
    """Pickles name this as `flowjit._rebuild_tensor`, so its name and arguments never change."""

    def copied(place: str) -> Storage:
        return host.from_data("unpickle", content, place=place)._storage

    return rebuilt(copied, kind, device, requires_grad, geometry, token)
