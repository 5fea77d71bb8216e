"""What in-place ops and `out=` check before they write to a tensor."""

import warnings

from flowjit.core import promotion
from flowjit.core.autograd_graph import requires_grad
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import BOOL, DType
from flowjit.runtime.array import READ_ONLY, Layout


def check_writable(op: str, target: Layout, may_repeat: bool = False) -> None:
    if target.flags & READ_ONLY:
        raise InvalidError(f"{op}: the tensor is a view of read-only memory; clone() it first")
    if not may_repeat and target.repeats_memory():
        raise InvalidError(
            f"{op}: several elements of the tensor (shape {list(target.shape)}, strides "
            f"{list(target.strides)}) are one memory location; clone() it before writing to it"
        )


def overlap(left: Tensor, right: Tensor) -> bool:
    if not left._storage.address and not right._storage.address:
        return left._storage is right._storage
    one, other = left._layout.byte_range(left._address), right._layout.byte_range(right._address)
    return one.start < other.stop and other.start < one.stop


def refuse_gradient(op: str, *operands: object) -> None:
    if mode.enabled and any(map(requires_grad, operands)):
        raise RuntimeError(f"{op}: out= does not support gradients, but an argument requires grad")


def check_cast(op: str, result: DType, target: DType, exact: bool = False) -> None:
    if result is not target and (exact or not promotion.can_cast(result, target)):
        raise RuntimeError(
            f"{op}: a {result.name} result cannot be written to a {target.name} tensor"
        )


def warn_if_real(dtype: DType) -> None:
    """Call this before complex values are cast to `dtype`."""
    if not dtype.is_complex and dtype is not BOOL:
        text = f"casting complex values to {dtype.name} discards the imaginary part"
        warnings.warn(text, stacklevel=4)


def check_same_shape(op: str, result: tuple[int, ...], target: tuple[int, ...]) -> None:
    if result != target:
        raise InvalidError(
            f"{op}: a result of shape {list(result)} cannot be written in place to a tensor of "
            f"shape {list(target)}"
        )


def check_out(op: str, out: Tensor, result: Layout) -> None:
    check_writable(op, out._layout, may_repeat=out._layout.shape != result.shape)
    if out._layout.device != result.device:
        raise RuntimeError(f"{op}: out is on {out.device}, but the result is on {result.device}")
