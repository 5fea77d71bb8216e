"""Views between complex numbers and their parts: `view_as_real`, `view_as_complex` and `real`."""

from __future__ import annotations

from flowjit.core import arguments
from flowjit.core.composite import composite
from flowjit.core.errors import InvalidError
from flowjit.core.registry import add_methods, public
from flowjit.core.tensor import Operand, Tensor, wrap
from flowjit.core.views import memory_view_op, view_op
from flowjit.ir.dtypes import F32, F64, complex_type
from flowjit.runtime.array import REQUIRES_GRAD, Layout, batched
from flowjit.runtime.array import layout as make_layout


def _with_layout(input: Tensor, x: Layout) -> Tensor:
    own = make_layout(x.dtype, x.shape, x.strides, x.device, x.flags & ~REQUIRES_GRAD)
    return wrap(input._storage, batched(own, input._layout.levels), input._offset)


def _require_complex(op: str, input: Tensor) -> None:
    if not arguments.tensor(op, "input", input).is_complex():
        raise RuntimeError(f"{op}: input must be a complex tensor, not {input.dtype.name}")


@public("function")
@view_op
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor as reals, with a last dimension for the two parts.

    >>> flow.view_as_real(flow.tensor([1 + 2j]))
    tensor([[1., 2.]])
    """
    _require_complex("view_as_real", input)
    return _with_layout(input, input._layout.lowered)


@public("function")
@memory_view_op
def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of `view_as_real`. The two parts of each number must be adjacent in memory."""
    if arguments.tensor("view_as_complex", "input", input).dtype not in (F32, F64):
        raise RuntimeError(
            f"view_as_complex: input must be float32 or float64, not {input.dtype.name}"
        )
    if input._layout.shape[-1:] != (2,):
        raise InvalidError(
            f"view_as_complex: the last dimension must have size 2, but the shape is "
            f"{list(input.shape)}"
        )
    if not has_pairs(input):
        raise InvalidError(
            f"view_as_complex: the last stride must be 1, and the others and the storage offset "
            f"even, but they are {list(input.stride())} and {input.storage_offset()}"
        )
    x = input._layout.physical
    strides = tuple(stride // 2 for stride in x.strides[:-1])
    return _with_layout(
        input, Layout(complex_type(x.dtype), x.shape[:-1], strides, x.device, x.flags)
    )


def has_pairs(input: Tensor) -> bool:
    """Whether its strides and its offset allow `view_as_complex`."""
    x = input._layout.physical
    steps = [stride for n, stride in zip(x.shape[:-1], x.strides, strict=False) if n > 1]
    return x.strides[-1] == 1 and not any(step % 2 for step in (*steps, input.storage_offset()))


def pairs_as_complex(input: Tensor) -> Tensor:
    """`view_as_complex`, of a copy if need be."""
    return view_as_complex(input if has_pairs(input) else input.new_empty(input.shape).copy_(input))


@composite("function")
def real(input: Tensor) -> Tensor:
    """A view of the real part. For a real tensor, it is `input` itself."""
    return view_as_real(input)[..., 0] if input.is_complex() else input


@composite("function")
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part of a complex tensor."""
    _require_complex("imag", input)
    return view_as_real(input)[..., 1]


def _set_real(self: Tensor, value: Operand) -> None:
    real(self).copy_(value)


def _set_imag(self: Tensor, value: Operand) -> None:
    imag(self).copy_(value)


add_methods(real=property(real, _set_real), imag=property(imag, _set_imag))


def as_reals(tensors: list[Tensor]) -> list[Tensor]:
    """Each complex tensor as a real view with no history, for an update in place."""
    return [view_as_real(x.detach()) if x.is_complex() else x for x in tensors]
