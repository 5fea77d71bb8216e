"""Argument checks for the matrix ops, and the errors that they make from LAPACK-style `info`."""

from collections.abc import Callable
from typing import Any

from flowjit.core import promotion
from flowjit.core.composite import require_rank, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT, Vjp
from flowjit.ir import affine, build
from flowjit.ir.dtypes import F32, F64
from flowjit.ir.graph import Check, Graph, Value
from flowjit.ir.scalar import eq
from flowjit.ops.routines import LARGEST_IN_LANES, LARGEST_UNBLOCKED

DTYPES = (F32, F64)
# An op's examples need every kernel with these orders: each small one, one panel, and several.
ORDERS = (*range(LARGEST_IN_LANES + 2), LARGEST_UNBLOCKED + 3)
_SINGULAR = "The diagonal element {0} is zero, so the matrix is singular"


def require_matrices(name: str, tensor: Tensor, square: bool = True, floats: bool = True) -> None:
    layout = tensor._layout
    require_rank(name, tensor, 2)
    if square and layout.shape[-1] != layout.shape[-2]:
        raise InvalidError(f"{name} must be square matrices, not of shape {list(layout.shape)}")
    if floats and layout.dtype.real not in DTYPES:
        raise RuntimeError(f"{name} must be float32 or float64, not {layout.dtype.name}")


def require_real(name: str, tensor: Tensor) -> None:
    if tensor._layout.dtype.is_complex:
        raise NotImplementedError(
            f"{name} is {tensor.dtype.name}, but only real ones are supported"
        )


def broadcast_system(A: Tensor, B: Tensor) -> tuple[Tensor, Tensor]:
    require_rank("B", B, 2)
    require_same_dtype(A=A, B=B)
    left, right = A._layout.shape, B._layout.shape
    if left[-2] != right[-2]:
        raise InvalidError(f"A of shape {list(left)} and B of shape {list(right)} are incompatible")
    if left[:-2] == right[:-2]:
        return A, B
    batch = promotion.common_shape("the batches", left[:-2], right[:-2])
    return A.expand(*batch, -1, -1), B.expand(*batch, -1, -1)


def _success(info: Value, reason: str, prefix: str = "") -> Check:
    message = prefix + "(Batch element {1}): " * bool(info.shape) + reason
    element = build.iota(info.shape, affine.row_major(info.shape))
    return build.check(build.map_(lambda x: eq(x, 0), info), "LinAlgError", message, info, element)


def require_success(info: Tensor, reason: str = _SINGULAR) -> None:
    _require_success.run((reason,), info)


_require_success = Op(
    "check_errors",
    lambda info, reason: Graph(checks=(_success(info, reason),)),
    listed_as="linalg.inv",
    vjp=NO_GRADIENT,
)


def checked_and_ex(
    name: str, define: Callable[..., tuple[Value, ...]], vjp: Vjp, reason: str = _SINGULAR
) -> tuple[Op, Op]:
    """Two ops from a graph whose last result is `info`: one raises, and one returns `info`."""
    ex = Op(f"{name}_ex", lambda *operands: Graph(define(*operands)), listed_as=name, vjp=vjp)

    def checked(*operands: Value) -> Graph:
        *results, info = define(*operands)
        return Graph(tuple(results), checks=(_success(info, reason, f"{name}: "),))

    def info(*operands: Tensor) -> Any:
        return ex.run_all((), *operands)[-1]

    return Op(name, checked, checked_result=info, exact_out=True, vjp=vjp), ex


def eye_like(like: Tensor, n: int) -> Tensor:
    return like.new_ones(n).diag_embed().expand(*like.shape[:-2], n, n)
