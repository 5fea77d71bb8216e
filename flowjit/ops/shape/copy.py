"""Copies, casts and fills: `clone`, `contiguous`, `to`, `copy_` and `fill_`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core import device as devices
from flowjit.core.arguments import operand
from flowjit.core.basic_ops import assign, moved
from flowjit.core.composite import composite
from flowjit.core.device import DeviceLike, channels_last, contiguous_format, preserve_format
from flowjit.core.errors import OP_ERRORS, InvalidError, set_op_name
from flowjit.core.op import COPY, FILL, WRITE
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Operand, Tensor, wrap
from flowjit.core.write_checks import check_writable, warn_if_real
from flowjit.ir import affine, dtypes
from flowjit.ir.dtypes import ALL, DType
from flowjit.ops.pointwise.where import fill_value

Format = devices.memory_format


def _cast(input: Tensor, dtype: DType, memory_format: Format) -> Tensor:
    if input._layout.dtype.is_complex:
        warn_if_real(dtype)
    return COPY.run((dtype, memory_format), input)


def _copy_examples(f: Any, t: Samples) -> list[Tensor]:
    """`precompile` adds these, and the casts between its dtypes, to every request."""
    return [f(t(3, 37)), t(37).fill_(1)]


@public("function method", ALL, _copy_examples, listed_as="copy")
def clone(input: Tensor, *, memory_format: Format = preserve_format) -> Tensor:
    """A copy in new memory."""
    dtype = arguments.tensor("clone", "input", input)._layout.dtype
    return COPY.run((dtype, memory_format), input)


@public("method")
def is_contiguous(self: Tensor, memory_format: Format = contiguous_format) -> bool:
    layout = self._layout
    if memory_format is not channels_last:
        return layout.contiguous
    if len(layout.shape) != 4:
        return False
    shape = [layout.shape[d] for d in promotion.CHANNELS_LAST]
    return affine.is_row_major(shape, [layout.strides[d] for d in promotion.CHANNELS_LAST])


@public("method")
def contiguous(self: Tensor, memory_format: Format = contiguous_format) -> Tensor:
    """This tensor if it is contiguous in `memory_format`, and otherwise a copy that is."""
    if is_contiguous(self, memory_format):
        return self
    if memory_format is preserve_format:
        raise InvalidError("contiguous: memory_format cannot be preserve_format")
    return COPY.run((self._layout.dtype, memory_format), self)


@public("method")
def copy_(self: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrites this tensor with `src`, broadcast and cast."""
    if not isinstance(src, Tensor):
        check_writable("copy_", self._layout)
        try:
            return fill_(self, operand("copy_", "src", src))
        except OP_ERRORS as error:
            set_op_name(error, "copy_")
            raise
    if src._layout.dtype.is_complex:
        warn_if_real(self._layout.dtype)
    return assign("copy_", self, src)


def assign_each(op: str, first: Tensor, step: int, sources: Sequence[Tensor]) -> None:
    """Copies `sources` into a new tensor on their device: to `first`, then every `step` on."""
    storage, layout, attributes = first._storage, first._layout, (op,)
    for source, offset in zip(sources, count(first._offset, step * layout.dtype.itemsize)):
        WRITE.run(attributes, wrap(storage, layout, offset), source)


@public("method")
def fill_(self: Tensor, value: Operand) -> Tensor:
    """Sets every element to `value`."""
    layout, target = self._layout, self
    value = fill_value("fill_", value, layout.dtype)
    if 0 in layout.strides:
        target = self[tuple(slice(None if stride else 1) for stride in layout.strides)]
    if isinstance(value, Tensor) and not value.requires_grad and target._layout.repeats_memory():
        value = value.to(layout.dtype).item()
    if isinstance(value, Tensor):
        assign("fill_", target, value)
    else:
        FILL.run((), target, value)
    return self


@composite("function method")
def zero_(input: Tensor) -> Tensor:
    """Sets every element to 0."""
    return fill_(input, 0.0)


@public("method")
def to(
    self: Tensor,
    *args: Any,
    dtype: DType | None = None,
    device: DeviceLike = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Format = preserve_format,
) -> Tensor:
    """`to(dtype)`, `to(device, dtype)` or `to(other)`. It copies only if it must, or if asked."""
    rest = list(args)
    if rest and type(rest[0]) is not DType and arguments.is_array(rest[0]):
        other = arguments.tensor("to", "other", rest.pop(0))
        device, dtype = other.device, other.dtype
    elif rest and (rest[0] is None or type(rest[0]) in (str, int, devices.device)):
        device = rest.pop(0)
    if rest and not isinstance(rest[0], bool):
        dtype = rest.pop(0)
    if len(rest) > 2:
        raise TypeError(f"to: too many arguments: {args}")
    flags = [arguments.flag("to", "non_blocking and copy", x) for x in rest]
    dtype = arguments.dtype("to", dtype, self._layout.dtype)
    if (place := devices.place("to", device, self._layout.device)) != self._layout.device:
        return to(moved("to", self, place), dtype=dtype, memory_format=memory_format)
    in_format = memory_format is preserve_format or is_contiguous(self, memory_format)
    if dtype is self._layout.dtype and in_format and not copy and flags[1:] != [True]:
        return self
    return _cast(self, dtype, memory_format)


def _list_conversion(name: str, dtype: DType) -> None:
    @public("method", name=name)
    def convert(self: Tensor, *, memory_format: Format = preserve_format) -> Tensor:
        # As in PyTorch, `contiguous_format` does not copy a tensor just because it has gaps.
        if memory_format is not preserve_format and (
            self._layout.dtype is not dtype
            or memory_format is not contiguous_format
            or is_contiguous(self, channels_last)
        ):
            return to(self, dtype, memory_format=memory_format)
        return self if self._layout.dtype is dtype else _cast(self, dtype, preserve_format)

    convert.__doc__ = f"This tensor as {dtype.name}."


_CONVERSIONS = "bool byte char short int long half bfloat16 float double cfloat cdouble".split()
for _name, _dtype in zip(_CONVERSIONS, ALL + dtypes.COMPLEX, strict=True):
    _list_conversion(_name, _dtype)


@public("method")
def type_as(self: Tensor, other: Tensor) -> Tensor:
    return to(self, arguments.tensor("type_as", "other", other))


@public("method")
def cpu(self: Tensor) -> Tensor:
    """This tensor on the CPU."""
    return moved("cpu", self, "cpu")


@public("method")
def cuda(self: Tensor, device: DeviceLike = None, non_blocking: bool = False) -> Tensor:
    """This tensor on a GPU: by default the one that it is on, or else the first."""
    default = self._layout.device if self.is_cuda else "cuda"
    place = devices.place("cuda", default if device is None else device)
    if place == "cpu":
        raise RuntimeError(f"cuda: device must be a CUDA device, not {device!r}")
    return moved("cuda", self, place)
