"""The fully connected layer, and the two products that are its gradients.

The gradients of any of the three are the other two, so none takes a view or makes a copy.
"""

from __future__ import annotations

from math import prod
from typing import Any

from flowjit.core.composite import composite, require_rank, require_same_dtype, require_shape
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.precision import as_factor
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp, same
from flowjit.ir import build
from flowjit.ir.dtypes import FLOATS
from flowjit.ir.graph import Value
from flowjit.ops.linalg.matmul import define_matmul, define_with_bias


def _transposed(matrix: Value) -> Value:
    return build.broadcast(matrix, matrix.shape[::-1], [1, 0])


def _define_outer(left: Value, right: Value) -> Value:
    """The outer products of the last dimensions, summed over all the others."""
    *batch, rows = left.shape
    domain, summed = (rows, right.shape[-1], *batch), range(2, 2 + len(batch))
    wide = (as_factor(x, "matmul", (*domain[:2], prod(batch))) for x in (left, right))
    first, second = (build.broadcast(x, domain, [*summed, dim]) for dim, x in enumerate(wide))
    return build.cast(build.contract(first, second, summed), left.dtype)


def _summed_outer(left: Tensor, right: Tensor) -> Tensor:
    """A GEMM sums over one axis, so the leading dimensions must merge."""
    if len(left._layout.shape) > 2:
        left, right = left.contiguous(), right.contiguous()
    return _outer.run((), left, right)


def _op(define: Any, parameters: str, **rules: Any) -> Op:
    return Op("linear", define, listed_as="matmul", vjp=Vjp(parameters, **rules))


_RULES = {
    "input": lambda grad, weight: _untransposed.run((), grad, weight),
    "weight": lambda grad, input: _summed_outer(grad, input),
}
_linear: Op = _op(lambda x, weight: define_matmul(x, _transposed(weight)), "input weight", **_RULES)
_with_bias = _op(
    lambda x, weight, bias: define_with_bias(x, _transposed(weight), bias),
    "input weight bias",
    bias=same,
    **_RULES,
)
_linear.channel_dims = _with_bias.channel_dims = (-1,)
_untransposed: Op = _op(
    define_matmul,
    "input weight",
    input=lambda grad, weight: _linear.run((), grad, weight),
    weight=lambda grad, input: _summed_outer(input, grad),
)
_outer: Op = _op(
    _define_outer,
    "left right",
    left=lambda grad, right: _linear.run((), right, grad),
    right=lambda grad, left: _untransposed.run((), left, grad),
)


@composite("functional out replayed")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    given, stored = input._layout, weight._layout
    is_usual = len(stored.shape) == 2 and given.shape[-1:] == stored.shape[1:]
    if is_usual and given.dtype is stored.dtype and given.dtype in FLOATS:
        if bias is None:
            return _linear.run((), input, weight)
        if bias._layout.shape == stored.shape[:1] and bias._layout.dtype is given.dtype:
            return _with_bias.run((), input, weight, bias)
    require_rank("weight", weight, 1, 2)
    if not input.ndim or given.shape[-1] != stored.shape[-1]:
        raise InvalidError(
            f"input of shape {list(input.shape)} does not suit weight of shape {list(weight.shape)}"
        )
    if bias is None:
        return input @ weight.t()
    require_same_dtype(input=input, weight=weight, bias=bias)
    return input @ weight.t() + bias


@composite("functional replayed")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over the last dimensions."""
    require_rank("input1", input1, 1)
    require_rank("weight", weight, 3, 3)
    require_same_dtype(input1=input1, input2=input2, weight=weight)
    outputs, first, second = weight.shape
    require_shape("input1", input1, (*input1.shape[:-1], first))
    require_shape("input2", input2, (*input1.shape[:-1], second))
    mapped = linear(input2, weight.flatten(0, 1)).unflatten(-1, (outputs, first))
    result = (mapped * input1[..., None, :]).sum(-1, dtype=mapped.dtype)
    if bias is not None:
        require_shape("bias", bias, (outputs,))
    return result if bias is None else result + bias
