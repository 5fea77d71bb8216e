"""The `_copy` form of each view, which has memory of its own, and the `unsafe_` splits."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import Ints, composite, require_same_dtype, require_shape
from flowjit.core.device import contiguous_format
from flowjit.core.errors import InvalidError, PositionError
from flowjit.core.tensor import Tensor


def _copied(view: Tensor) -> Tensor:
    return view.clone(memory_format=contiguous_format)


def _list_copy(name: str) -> None:
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        views = getattr(input, name)(*args, **kwargs)
        return _copied(views) if isinstance(views, Tensor) else tuple(map(_copied, views))

    function.__doc__ = f"`{name}`, as a contiguous copy."
    composite("function out", name=f"{name}_copy")(function)


def _list_unsafe(name: str) -> None:
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(input, name)(*args, **kwargs)

    function.__doc__ = f"`{name}`. Autograd tracks writes to its results all the same."
    composite("function method", name=f"unsafe_{name}")(function)


_VIEWS = """
as_strided detach diagonal expand permute select split split_with_sizes squeeze t transpose unbind
unfold unsqueeze
"""
for _name in _VIEWS.split():
    _list_copy(_name)
for _name in ("chunk", "split", "split_with_sizes"):
    _list_unsafe(_name)


@composite("function method out")
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`narrow`, as a contiguous copy."""
    if input.ndim and not -input.ndim <= dim < input.ndim:  # Here PyTorch raises RuntimeError.
        raise PositionError(f"dim {dim} is out of range for {input.ndim} dimensions")
    return _copied(input.narrow(dim, start, length))


@composite("function out")
def alias_copy(input: Tensor) -> Tensor:
    """A contiguous copy."""
    return _copied(input)


@composite("function out")
def view_copy(input: Tensor, size: Any) -> Tensor:
    """`view` of a contiguous copy, so any strides will do."""
    return _copied(input).view(size)


@composite("function out")
def slice_copy(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A slice along `dim`, as a contiguous copy."""
    return _copied(input.movedim(dim, 0)[start:end:step].movedim(0, dim))


@composite("function method")
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None
) -> Tensor:
    """A copy of `input` whose `as_strided` is `src`. The copy has the same strides and offset."""
    require_same_dtype(input=input, src=src)
    require_shape("src", src, size)
    if input._layout.levels:
        raise InvalidError("input must not be batched by vmap, which changes its strides")
    memory = input.as_strided([input._storage.nbytes // input.itemsize], [1], 0).clone()
    start = input.storage_offset() if storage_offset is None else storage_offset
    memory.as_strided(size, stride, start).copy_(src)
    return memory.as_strided(input.shape, input.stride(), input.storage_offset())
