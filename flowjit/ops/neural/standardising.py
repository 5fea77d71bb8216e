"""Batch, layer, group and RMS norm: one standardisation, over different dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from flowjit.core.composite import Ints, checked, require_float, require_rank
from flowjit.core.derivative import Derivative
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode, no_grad
from flowjit.core.history import Edge, Node, Saved, attach, edge_of, is_tracked, unpacked
from flowjit.core.op import Op, like_operands
from flowjit.core.registry import Samples, register
from flowjit.core.tensor import Tensor
from flowjit.ir import build
from flowjit.ir.dtypes import F32, F64, FLOATS, compute_type
from flowjit.ir.graph import Shape, Value
from flowjit.ir.scalar import Expr
from flowjit.ops.dtype_info import finfo
from flowjit.ops.reductions import restore, total

Dims = tuple[int, ...]


def _kept(value: Value, dims: Dims) -> Value:
    shape = tuple(1 if d in dims else n for d, n in enumerate(value.shape))
    return restore(total(value, dims), shape, dims)


def _define_variance(x: Value, mean: Value, dims: Dims) -> Value:
    count = build.size(float(prod(x.shape[d] for d in dims)), x.dtype)
    squares = total(build.map_(lambda a, m: (a - m) * (a - m), x, mean), dims)
    return restore(build.map_(Expr.__truediv__, squares, count), mean.shape, dims)


def _elementwise(body: Any) -> Op:
    return Op("layer_norm", lambda *operands: build.map_(body, *operands), like_operands)


_variance = Op("layer_norm", _define_variance)
_moment = Op(
    "layer_norm",
    lambda grad, x, mean, scale, dims: _kept(
        build.map_(lambda g, a, m, s: g * ((a - m) * s), grad, x, mean, scale), dims
    ),
)
_scaled = _elementwise(lambda x, mean, scale, bias: (x - mean) * scale + bias)
_pulled = _elementwise(
    lambda grad, x, mean, scale, level, tilt: (grad - level - (x - mean) * tilt) * scale
)


def _repeated_dims(tensor: Tensor, shape: Shape) -> Dims:
    return tuple(d for d, n in enumerate(tensor.shape) if n != shape[d])


def _standardised(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, dims: Dims, eps: float, centred: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the variance. `weight` and `bias` have the rank of `x`."""
    given, shape = (x, weight, bias), x._layout.shape
    # If the weight is constant along `dims`, it joins the statistics and needs no pass of its own.
    joins = weight is None or all(weight._layout.shape[d] == 1 for d in dims)
    with no_grad():
        kept = [1 if d in dims else n for d, n in enumerate(shape)]
        mean = x.mean(dims, keepdim=True) if centred else x.new_zeros(kept)
        variance: Tensor = _variance.run((dims,), x, mean)
        inverse = (variance + eps).rsqrt_()
        shift = x.new_zeros(()) if bias is None or not joins else bias
        scale = inverse * weight if joins and weight is not None else inverse
        result: Tensor = _scaled.run((), x, mean, scale, shift)
        if weight is not None and not joins:
            _scaled.writer.run((), result, result, shift, weight, shift if bias is None else bias)
    if not mode.enabled or not any(map(is_tracked, given)):
        return result, mean, variance

    def backward(node: Node, grads: Any, wanted: Sequence[bool]) -> list[Tensor | None]:
        saved, (grad,) = unpacked(node, mode.enabled), grads
        x, weight, mean, inverse = (saved.get(k) for k in range(4))
        assert x is not None and mean is not None and inverse is not None
        if mode.enabled:
            return _differentiable(grad, x, weight, dims, eps, centred)
        count = prod(shape[d] for d in dims)
        inner = grad if joins or weight is None else grad * weight
        level, tilt = inner.sum(dims, keepdim=True), _moment.run((dims,), inner, x, mean, inverse)
        found = [None, tilt, level]
        if wanted[0]:
            scale = inverse * weight if joins and weight is not None else inverse
            sums = level * (centred / count), tilt * inverse / count
            found[0] = _pulled.run((), inner, x, mean, scale, *sums)
        if weight is not None and not joins and wanted[1]:
            found[1] = _moment.run((_repeated_dims(weight, shape),), grad, x, mean, inverse)
        return found if joins and bias_joins else [*found[:2], grad]

    bias_joins = bias is None or all(bias._layout.shape[d] == 1 for d in dims)
    edges = [edge_of(y) if y is not None and is_tracked(y) else None for y in given]
    node = Node("norm", backward, edges, [result._layout])
    node.saved = {k: Saved(y) for k, y in enumerate((x, weight, mean, inverse)) if y is not None}
    return attach(result, Edge(node, 0)), mean, variance


def _differentiable(
    grad: Tensor, x: Tensor, weight: Tensor | None, dims: Dims, eps: float, centred: bool
) -> list[Tensor | None]:
    """The same gradients in ordinary ops, for when they are to be differentiated again."""
    x = x - x.mean(dims, keepdim=True) if centred else x
    inverse = (x.square().mean(dims, keepdim=True) + eps).rsqrt()
    standard, inner = x * inverse, grad if weight is None else grad * weight
    level, tilt = (y.mean(dims, keepdim=True) for y in (inner * centred, inner * standard))
    return [(inner - level - standard * tilt) * inverse, grad * standard, grad]


def _fitted(name: str, tensor: Tensor | None, input: Tensor, shape: Any, placed: Any) -> Any:
    """A weight or a statistic, in the dtype that is computed in and in its place."""
    if tensor is None:
        return None
    if tensor._layout.shape != tuple(shape):
        raise InvalidError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")
    if tensor.dtype not in (input.dtype, wide := compute_type(input.dtype)):
        raise RuntimeError(f"input is {input.dtype.name}, but {name} is {tensor.dtype.name}")
    return (tensor if tensor.dtype is wide else tensor.to(wide)).view(placed)


def _wide(input: Tensor) -> Tensor:
    require_float("input", input)
    return input if input._layout.dtype is F64 else input.float()


def _over_last(
    input: Tensor, shape: Shape, weight: Any, bias: Any, eps: float, centred: bool
) -> Tensor:
    x, first = _wide(input), input.ndim - len(shape)
    if not shape or first < 0 or input._layout.shape[first:] != shape:
        raise InvalidError(
            f"normalized_shape {list(shape)} is not the end of the shape {list(input.shape)}"
        )
    placed, dims = (1,) * first + shape, tuple(range(first, input.ndim))
    weight, bias = (_fitted(*y, input, shape, placed) for y in (("weight", weight), ("bias", bias)))
    result = _standardised(x.contiguous(), weight, bias, dims, eps, centred)[0]
    return result if x is input else result.to(input.dtype)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    x, each = (t(*shape, dtype=compute_type(t.dtype)).detach() for shape in ((5, 37), (5, 1)))
    _moment.run(((1,),), x, x.clone(), each, each.clone())
    _pulled.run((), x, x.clone(), *(each.clone() for _ in range(4)))
    return [f(t(5, 37), 37, t(37), t(37))]


@register(FLOATS, _examples)
@checked
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Brings the last dimensions to a mean of 0 and a variance of 1, and then scales and shifts."""
    return _over_last(input, normalized_shape, weight, bias, eps, centred=True)


@checked
def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides by the root of the mean square over the last dimensions, and then scales."""
    eps = finfo(F64 if input.dtype is F64 else F32).eps if eps is None else eps
    return _over_last(input, normalized_shape, weight, None, eps, centred=False)


@checked
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`layer_norm` of each group of channels, with a weight and a bias for each channel."""
    require_rank("input", input, 2)
    count, channels, *rest = input.shape
    if num_groups < 1 or channels % num_groups:
        raise InvalidError(f"{channels} channels cannot form {num_groups} groups")
    grouped = num_groups, channels // num_groups
    weight, bias = (
        _fitted(*y, input, [channels], (1, *grouped, 1))
        for y in (("weight", weight), ("bias", bias))
    )
    x = _wide(input).reshape(count, *grouped, prod(rest))
    return _standardised(x, weight, bias, (2, 3), eps, True)[0].reshape(input.shape).to(input.dtype)


@checked
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel. In training it uses the batch, and moves the running figures."""
    if input._layout.shape == (0,):
        return input.clone()
    require_rank("input", input, 2)
    x, channels = _wide(input), input._layout.shape[1]
    given = {
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    placed = (1, channels) + (1,) * (input.ndim - 2)
    weight, bias, mean, variance = (_fitted(*y, input, [channels], placed) for y in given.items())
    if eps < 0 or (training and not eps):
        raise ValueError(f"eps must be positive, not {eps}")
    if (mean is None) != (variance is None) or (mean is None and not training):
        raise InvalidError("running_mean and running_var go together, and only training needs none")
    if not training:
        scale = (variance + eps).rsqrt()
        scale = scale if weight is None else scale * weight
        result = _fixed(x, mean, scale, x.new_zeros(()) if bias is None else bias)
        return result if x is input else result.to(input.dtype)
    if (count := input.numel() // (channels or 1)) == 1:
        raise ValueError(f"training needs more than 1 value per channel, not {list(input.shape)}")
    result, mean, variance = _standardised(x, weight, bias, (0, *range(2, x.ndim)), eps, True)
    if running_mean is not None and running_var is not None and count:
        with no_grad():
            running_mean.mul_(1 - momentum).add_(mean.view(-1), alpha=momentum)
            unbiased = momentum * count / (count - 1)
            running_var.mul_(1 - momentum).add_(variance.view(-1), alpha=unbiased)
    return result if x is input else result.to(input.dtype)


_OF_FIXED = Derivative(
    "x mean scale bias",
    x=lambda grad, scale: grad * scale,
    mean=lambda grad, scale: -grad * scale,
    scale=lambda grad, x, mean: grad * (x - mean),
    bias=lambda grad: grad,
)


def _fixed(*given: Tensor) -> Tensor:
    result: Tensor = _OF_FIXED.record("batch_norm", lambda: _scaled.run((), *given), given)
    return result
