"""`matmul`, which runs as a GEMM, and its gradients."""

from math import prod
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op, deliver
from flowjit.core.precision import as_factor, widened
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp, same
from flowjit.ir import build
from flowjit.ir.dtypes import FLOATS, NUMBERS
from flowjit.ir.graph import Shape, Value
from flowjit.ir.scalar import Expr


def _shapes(left: Value, right: Value) -> str:
    return f"shapes {list(left.shape)} and {list(right.shape)}"


def _product(left: Value, right: Value) -> Value:
    if left.dtype is not right.dtype:
        raise RuntimeError(f"matmul: the dtypes {left.dtype.name} and {right.dtype.name} differ")
    promotion.require_dtype("matmul", left.dtype.real, NUMBERS)
    if not left.shape or not right.shape or left.shape[-1] != right.shape[-2:][0]:
        raise InvalidError(f"matmul: {_shapes(left, right)} cannot be multiplied")
    batch = build.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if batch is None:
        raise InvalidError(
            f"matmul: the batch dimensions of {_shapes(left, right)} do not broadcast together"
        )
    # A vector has no rows, or no columns.
    rows, columns = left.shape[-2:-1], right.shape[1:][-1:]
    domain = (*batch, *rows, *columns, left.shape[-1])
    depth = len(domain) - 1
    extents = prod(left.shape[:-1]), prod((*right.shape[:-2], *columns)), left.shape[-1]

    def placed(operand: Value, matrix_dims: list[int]) -> Value:
        leading = range(len(batch) - len(operand.shape[:-2]), len(batch))
        factor = as_factor(operand, "matmul", extents)
        return build.broadcast(factor, domain, [*leading, *matrix_dims])

    return build.contract(
        placed(left, [len(batch)] * len(rows) + [depth]),
        placed(right, [depth] + [depth - 1] * len(columns)),
        [depth],
    )


def define_matmul(left: Value, right: Value) -> Value:
    return build.cast(_product(left, right), left.dtype)


def define_with_bias(left: Value, right: Value, bias: Value) -> Value:
    """The bias is added in the GEMM's epilogue."""
    return build.cast(build.map_(Expr.__add__, _product(left, right), widened(bias)), left.dtype)


def _as_matrices(grad: Tensor, left_shape: Shape, right_shape: Shape) -> Tensor:
    grad = grad.unsqueeze(-1) if len(right_shape) == 1 else grad
    return grad.unsqueeze(-2) if len(left_shape) == 1 else grad


def _product_like(strides: Shape, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, column-major if `strides` are. So `weight.T` gives a contiguous gradient."""
    if len(strides) == 2 and strides[0] == 1 < strides[1]:
        return (right.transpose(-2, -1) @ left.transpose(-2, -1)).transpose(-2, -1)
    return left @ right


def _left_gradient(grad: Tensor, left_shape: Shape, left_strides: Shape, right: Tensor) -> Tensor:
    across = right.transpose(-2, -1) if right.ndim > 1 else right[None]
    return _product_like(left_strides, _as_matrices(grad, left_shape, right.shape), across)


def _right_gradient(grad: Tensor, left: Tensor, right_shape: Shape, right_strides: Shape) -> Tensor:
    grad, left = _as_matrices(grad, left.shape, right_shape), left if left.ndim > 1 else left[None]
    if len(right_shape) <= 2:
        # One product over the whole batch, instead of one for each element and then a sum.
        grad, left = grad.flatten(0, -2), left.flatten(0, -2)
    product = _product_like(right_strides, left.transpose(-2, -1), grad)
    return product if len(right_shape) > 1 else product.squeeze(-1)


_matmul = Op(
    "matmul",
    define_matmul,
    exact_out=True,
    vjp=Vjp("left right", left=_left_gradient, right=_right_gradient, on_complex="conjugated"),
)


_biased = Op(
    "addmm",
    define_with_bias,
    listed_as="matmul",
    vjp=Vjp("left right bias", left=_left_gradient, right=_right_gradient, bias=same),
)


def biased_product(left: Tensor, right: Tensor, bias: Tensor) -> Tensor | None:
    """`left @ right + bias` as one op. None unless the shapes and dtypes are a usual layer's."""
    a, b, c = left._layout, right._layout, bias._layout
    fits = len(a.shape) > 1 and b.shape == (a.shape[-1], *c.shape) and len(c.shape) == 1
    alike = a.dtype is b.dtype is c.dtype and a.dtype in FLOATS
    return _biased.run((), left, right, bias) if fits and alike else None


def _examples(f: Any, t: Samples) -> list[Tensor]:
    biased_product(t(19, 21), t(21, 37), t(37))
    return [f(t(2, 19, 21), t(21, 37)), f(t(19, 21), t(21)), f(t(21), t(21, 37))]


@public(
    "function method linalg", NUMBERS, _examples, operators="__matmul__ __rmatmul__", op=_matmul
)
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product over the last two dimensions. It accepts vectors, and broadcasts batches.

    >>> flow.tensor([[1.0, 2.0], [3.0, 4.0]]) @ flow.tensor([1.0, 10.0])
    tensor([21., 43.])
    """
    arguments.tensor("matmul", "input", input)
    arguments.tensor("matmul", "other", other)
    if isinstance(out, Tensor) and out.dtype is input.dtype and not out.is_contiguous():
        # The GEMM writes its tiles as dense rows, so go through a temporary.
        return deliver("matmul", _matmul.run((), input, other), out)
    return _matmul.into(out, (), input, other)
