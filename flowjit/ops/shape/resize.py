"""Ops that give a tensor other memory or strides: `resize_`, `set_` and `empty_strided`."""

from __future__ import annotations

from math import prod
from typing import Any, Unpack

from flowjit.core import arguments
from flowjit.core import device as devices
from flowjit.core.arguments import Options
from flowjit.core.autograd_graph import check_write
from flowjit.core.composite import Ints, composite, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode
from flowjit.core.tensor import Tensor
from flowjit.ir import affine
from flowjit.ops.creation import empty


def _point_at(op: str, self: Tensor, source: Tensor) -> Tensor:
    if self._layout.levels or source._layout.levels:
        raise RuntimeError("a tensor that vmap has batched cannot change its memory")
    if mode.enabled and (self.requires_grad or source.requires_grad):
        check_write(op, self)
        raise NotImplementedError("it has no gradient, so call it under no_grad")
    self.data = source
    return self


@composite("method")
def resize_(
    self: Tensor, *sizes: Any, size: Any = None, memory_format: Any = devices.contiguous_format
) -> Tensor:
    """Gives the tensor a new shape over its memory, whose old strides are ignored.

    If the memory is too small, the tensor moves to a longer copy, which its views do not share.
    """
    shape = arguments.shape("resize_", sizes if size is None else [size])
    if shape == self.shape and memory_format in (devices.contiguous_format, None):
        return self
    if self.requires_grad:
        raise RuntimeError("a tensor that requires grad cannot be resized")
    room = max(self._storage.nbytes // self.itemsize - self.storage_offset(), 0)
    memory = self.as_strided([room], [1])
    if room < prod(shape):
        memory, old = self.new_empty(prod(shape)), memory
        memory[:room] = old
    like = self.new_empty(shape, memory_format=memory_format or devices.contiguous_format)
    return _point_at("resize_", self, memory.as_strided(shape, like.stride()))


@composite("function method")
def resize_as_(
    input: Tensor, the_template: Tensor, *, memory_format: Any = devices.contiguous_format
) -> Tensor:
    """`resize_` to the shape of another tensor."""
    if memory_format is devices.preserve_format:
        strides = the_template.detach().clone().stride()
        return as_strided_(resize_(input, the_template.shape), the_template.shape, strides)
    return resize_(input, the_template.shape, memory_format=memory_format)


@composite("method")
def set_(
    self: Tensor,
    source: Tensor | None = None,
    storage_offset: int = 0,
    size: Ints | None = None,
    stride: Ints | None = None,
) -> Tensor:
    """Makes the tensor a view of `source`, which has its dtype and device; or makes it empty."""
    source = self.new_empty(0) if source is None else source
    require_same_dtype(self=self, source=source)
    if source.device != self.device:
        raise InvalidError(f"source must be on {self.device}, not on {source.device}")
    if size is not None:
        strides = stride or [prod(size[k + 1 :]) for k in range(len(size))]
        source = source.as_strided(size, strides, source.storage_offset() + storage_offset)
    elif storage_offset or stride:
        raise TypeError("storage_offset and stride need a size")
    return _point_at("set_", self, source)


@composite("function method")
def as_strided_(
    input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None
) -> Tensor:
    """`as_strided`, in place. It has no gradient."""
    return _point_at("as_strided_", input, input.as_strided(size, stride, storage_offset))


@composite("method")
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether both have the same memory, offset, shape and strides."""
    left, right = ((x.data_ptr(), x.device, x.shape, x.stride()) for x in (self, tensor))
    return left == right


@composite("function")
def empty_strided(size: Ints, stride: Ints, **options: Unpack[Options]) -> Tensor:
    """An uninitialised tensor with these strides."""
    if len(size) != len(stride) or arguments.has_negative((*size, *stride)):
        raise InvalidError(
            f"size {list(size)} and stride {list(stride)} must be of one length, and not negative"
        )
    memory = empty(affine.span(size, stride).size, **options).detach()
    result = memory.as_strided(size, stride).detach()
    return result.requires_grad_(options.get("requires_grad", False))


@composite("method")
def new_empty_strided(self: Tensor, size: Ints, stride: Ints, **options: Unpack[Options]) -> Tensor:
    """`empty_strided`, by default with this tensor's dtype and device."""
    options["dtype"] = options.get("dtype") or self.dtype
    options["device"] = options.get("device") or self.device
    return empty_strided(size, stride, **options)


@composite("function")
def empty_permuted(size: Ints, physical_layout: Ints, **options: Unpack[Options]) -> Tensor:
    """An uninitialised tensor whose dimensions lie in memory in the order `physical_layout`."""
    if sorted(physical_layout) != list(range(len(size))):
        raise InvalidError(
            f"physical_layout {list(physical_layout)} must name each of {len(size)} dimensions once"
        )
    ordered = [max(size[dim], 1) for dim in physical_layout]
    strides = [prod(ordered[physical_layout.index(dim) + 1 :]) for dim in range(len(size))]
    return empty_strided(size, strides, **options)
