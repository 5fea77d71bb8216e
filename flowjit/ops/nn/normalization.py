"""Batch norm, layer norm, group norm and RMS norm. They are one op over different dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from math import prod
from typing import Any, NamedTuple

from flowjit.core.autograd_graph import Gradients, requires_grad
from flowjit.core.composite import Ints, composite, require_float, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode
from flowjit.core.op import Op, contiguous, like_operands
from flowjit.core.registry import Samples
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir import build, scalar
from flowjit.ir.dtypes import F32, F64, FLOATS, compute_type
from flowjit.ir.graph import Graph, Shape, Value
from flowjit.ir.scalar import Expr
from flowjit.ops.dtypes import finfo
from flowjit.ops.nn.spatial import in_format_of
from flowjit.ops.reduce.common import broadcast_back, sum_over
from flowjit.ops.reduce.norm import vector_norm
from flowjit.runtime.array import Layout, Strides

Dims = tuple[int, ...]


class _NormSpec(NamedTuple):
    dims: Dims  # The dimensions that each statistic reduces.
    along: Dims  # The dimensions of the weight and the bias.
    centred: bool = True  # False for RMS norm.

    def count_of(self, x: Value) -> Value:
        return build.size(float(prod(x.shape[d] for d in self.dims)), x.dtype)

    def per_element(self, statistic: Value, x: Value) -> Value:
        return broadcast_back(statistic, x.shape, self.dims)

    def parameter(self, given: Value, x: Value, absent: float) -> Value:
        """A number marks an absent weight or bias. A stored constant keeps the kernel the same."""
        if not given.shape:
            return _constant(absent, x, ())
        return build.broadcast(given, x.shape, self.along)


def _constant(number: float, like: Value, shape: Shape) -> Value:
    return build.materialize(build.broadcast(build.size(number, like.dtype), shape))


def _map_to_buffer(body: Any, *sources: Value) -> Value:
    return build.materialize(build.map_(body, *sources))


def _rstd(variance: Value, eps: float) -> Value:
    small = build.size(float(eps), variance.dtype)
    return _map_to_buffer(lambda v, e: 1.0 / scalar.apply("sqrt", v + e), variance, small)


def _scale_and_shift(
    x: Value, mean: Value, rstd: Value, weight: Value, bias: Value, spec: _NormSpec
) -> Value:
    operands = spec.per_element(mean, x), spec.per_element(rstd, x)
    parameters = spec.parameter(weight, x, 1.0), spec.parameter(bias, x, 0.0)
    return build.map_(lambda a, m, s, w, b: (a - m) * s * w + b, x, *operands, *parameters)


def _define_forward(x: Value, weight: Value, bias: Value, spec: _NormSpec, eps: float) -> Graph:
    sums = sum_over(x, spec.dims)
    mean = _map_to_buffer(Expr.__truediv__, sums, spec.count_of(x))
    mean = mean if spec.centred else _constant(0.0, x, sums.shape)
    squares = build.map_(lambda a, m: (a - m) * (a - m), x, spec.per_element(mean, x))
    variance = _map_to_buffer(Expr.__truediv__, sum_over(squares, spec.dims), spec.count_of(x))
    rstd = _rstd(variance, eps)
    return Graph((_scale_and_shift(x, mean, rstd, weight, bias, spec), mean, variance, rstd))


def _define_inference(x: Value, mean: Value, variance: Value, *rest: Any) -> Value:
    weight, bias, spec, eps = rest
    return _scale_and_shift(x, mean, _rstd(variance, eps), weight, bias, spec)


def _define_backward(grad: Value, x: Value, weight: Value, *rest: Any) -> Graph:
    mean, rstd, spec, wanted = rest
    means, rstds = spec.per_element(mean, x), spec.per_element(rstd, x)

    def sums(of: Value, dims: Sequence[int]) -> list[Value]:
        products = build.map_(lambda g, a, m, s: g * ((a - m) * s), of, x, means, rstds)
        return [build.materialize(sum_over(y, dims)) for y in (products, of)]

    others = tuple(build.kept_dims(len(x.shape), spec.along))
    parameter_grads = sums(grad, others)
    inner, scale, (projection, grad_mean) = grad, rstd, parameter_grads
    if weight.shape and others == spec.dims:  # Folding the weight into rstd saves a pass.
        scale = _map_to_buffer(Expr.__mul__, rstd, weight)
    else:
        if weight.shape:
            inner = _map_to_buffer(Expr.__mul__, grad, spec.parameter(weight, x, 1.0))
        projection, grad_mean = sums(inner, spec.dims)
    grad_mean = _map_to_buffer(Expr.__truediv__, grad_mean, spec.count_of(x))
    grad_mean = grad_mean if spec.centred else _constant(0.0, x, grad_mean.shape)
    projection = _map_to_buffer(lambda t, s, n: t * s / n, projection, rstd, spec.count_of(x))
    each = (spec.per_element(y, x) for y in (scale, grad_mean, projection))
    grad_input = build.map_(
        lambda g, a, m, s, v, t: (g - v - (a - m) * t) * s, inner, x, means, *each
    )
    return Graph(tuple(compress((grad_input, *parameter_grads), wanted)))


def _like_first(shape: Shape, operands: Sequence[Layout], *attributes: Any) -> Strides:
    return (like_operands if shape == operands[0].shape else contiguous)(shape, operands[:1])


_backward = Op(
    "norm_backward", _define_backward, _like_first, listed_as="layer_norm", vjp=NOT_IMPLEMENTED
)


def _broadcast_parameter(parameter: Operand, x: Tensor, spec: _NormSpec) -> Tensor | float:
    shape = [n if d in spec.along else 1 for d, n in enumerate(x.shape)]
    return parameter.view(shape) if isinstance(parameter, Tensor) else 1.0


def _sum_to_parameter(grad: Tensor, spec: _NormSpec) -> Tensor:
    others = build.kept_dims(grad.ndim, spec.along)
    return grad.sum(others) if others else grad


def _differentiable_gradients(
    grad: Tensor, x: Tensor, weight: Operand, spec: _NormSpec, eps: float
) -> Gradients:
    """The gradients in ordinary ops, for `create_graph=True`."""
    dims, _, centred = spec
    x = x - x.mean(dims, keepdim=True) if centred else x
    rstd = (x.square().mean(dims, keepdim=True) + eps).rsqrt()
    normalized, inner = x * rstd, grad * _broadcast_parameter(weight, x, spec)
    grad_mean = (inner * centred).mean(dims, keepdim=True)
    projection = (inner * normalized).mean(dims, keepdim=True)
    parameter_grads = (_sum_to_parameter(y, spec) for y in (grad * normalized, grad))
    return [(inner - grad_mean - normalized * projection) * rstd, *parameter_grads]


def _gradients(
    grad: Tensor,
    x: Tensor,
    weight: Operand,
    mean: Tensor,
    rstd: Tensor,
    spec: _NormSpec,
    eps: float,
    wanted: list[bool],
) -> Gradients:
    if mode.enabled:
        return _differentiable_gradients(grad, x, weight, spec, eps)
    made = _backward.run_all((spec, tuple(wanted)), grad, x, weight, mean, rstd)
    found = iter(made if type(made) is tuple else [made])
    return [next(found) if is_wanted else None for is_wanted in wanted]


_forward = Op(
    "norm",
    _define_forward,
    _like_first,
    listed_as="layer_norm",
    vjp=Vjp("x weight bias spec eps", _gradients, aux="mean variance rstd", fresh=True),
)


def _inference_input_gradient(
    grad: Tensor, variance: Tensor, weight: Any, spec: _NormSpec, eps: float
) -> Tensor:
    rstd = _broadcast_parameter((variance + eps).rsqrt(), grad, spec)
    return grad * (rstd * _broadcast_parameter(weight, grad, spec))


def _inference_weight_gradient(
    grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, spec: _NormSpec, eps: float
) -> Tensor:
    centred = x - _broadcast_parameter(mean, x, spec)
    return _sum_to_parameter(grad * centred, spec) * (variance + eps).rsqrt()


_inference = Op(
    "batch_norm",
    _define_inference,
    _like_first,
    listed_as="layer_norm",
    vjp=Vjp(
        "x mean variance weight bias spec eps",
        x=_inference_input_gradient,
        weight=_inference_weight_gradient,
        bias=lambda grad, spec: _sum_to_parameter(grad, spec),
    ),
)


def _check_parameter(name: str, tensor: Tensor | None, input: Tensor, shape: Shape) -> Any:
    """Checks a weight, a bias or a running statistic, and casts it to the compute dtype."""
    if tensor is None:
        return 0.0  # The ops take a number for an absent operand.
    layout, wide = tensor._layout, compute_type(input._layout.dtype)
    if layout.shape != shape:
        raise InvalidError(
            f"input of shape {list(input.shape)} needs {name} of shape {list(shape)}, not "
            f"{list(tensor.shape)}"
        )
    if layout.dtype is not wide and layout.dtype is not input.dtype:
        raise RuntimeError(f"input is {input.dtype.name}, but {name} is {tensor.dtype.name}")
    return tensor if layout.dtype is wide else tensor.to(wide)


def _wide(input: Tensor) -> Tensor:
    if input._layout.dtype in (F32, F64):
        return input
    require_float("input", input)
    return input.float()


def _normalize_last_dims(
    input: Tensor, shape: Shape, weight: Any, bias: Any, eps: float, centred: bool
) -> Tensor:
    x, first = _wide(input), input.ndim - len(shape)
    if not shape or first < 0 or input._layout.shape[first:] != shape:
        raise InvalidError(
            f"normalized_shape {list(shape)} is not the end of the shape {list(input.shape)}"
        )
    dims = tuple(range(first, input.ndim))
    spec = _NormSpec(dims, dims, centred)
    weight = _check_parameter("weight", weight, input, shape)
    bias = _check_parameter("bias", bias, input, shape)
    result: Tensor = _forward.run_all((spec, eps), x.contiguous(), weight, bias)[0]
    return result if x is input else result.to(input.dtype)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    shapes = (5, 37), (5, 37), (37,), (5,), (5,)
    operands = [t(*shape, dtype=compute_type(t.dtype)).detach() for shape in shapes]
    _backward.run((_NormSpec((1,), (1,), centred=False), (True,) * 3), *operands)
    _backward.run((_NormSpec((1,), (1,)), (True,) * 3), *operands)
    return [f(t(5, 37), 37, t(37), t(37))]


@composite("functional", FLOATS, _examples)
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises the last dimensions to mean 0 and variance 1, then applies `weight` and `bias`."""
    return _normalize_last_dims(input, normalized_shape, weight, bias, eps, centred=True)


@composite("functional")
def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides by the root of the mean square over the last dimensions, and then scales."""
    eps = finfo(F64 if input.dtype is F64 else F32).eps if eps is None else eps
    return _normalize_last_dims(input, normalized_shape, weight, None, eps, centred=False)


@composite("functional")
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
    weight = _check_parameter("weight", weight, input, (channels,))
    bias = _check_parameter("bias", bias, input, (channels,))
    parameters = (y.view(grouped) if isinstance(y, Tensor) else 0.0 for y in (weight, bias))
    x, spec = _wide(input).reshape(count, *grouped, prod(rest)), _NormSpec((2, 3), (1, 2))
    result = _forward.run_all((spec, eps), x, *parameters)[0]
    return in_format_of(input, result.reshape(input.shape).to(input.dtype))


@composite("functional")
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
    """Normalises each channel. Training uses batch statistics, and updates the running ones."""
    if input._layout.shape == (0,):
        return input.clone()
    require_rank("input", input, 2)
    if not input.is_contiguous():
        input = in_format_of(input, input)
    x, shape = _wide(input), input._layout.shape[1:2]
    spec = _NormSpec((0, *range(2, input.ndim)), (1,))
    scale = _check_parameter("weight", weight, input, shape)
    shift = _check_parameter("bias", bias, input, shape)
    mean = _check_parameter("running_mean", running_mean, input, shape)
    variance = _check_parameter("running_var", running_var, input, shape)
    if eps < 0 or (training and not eps):
        raise ValueError(f"eps must be positive, not {eps}")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise InvalidError("give both running_mean and running_var, or in training neither")
    if mode.enabled and (requires_grad(mean) or requires_grad(variance)):
        raise RuntimeError("running_mean and running_var have no gradient, but one requires grad")
    if not training:
        if mode.enabled and any(map(requires_grad, (x, scale))):
            # A training call may update them in place before backward runs.
            mean, variance = mean.clone(), variance.clone()
        result = _inference.run((spec, eps), x, mean, variance, scale, shift)
    elif (count := input.numel() // (shape[0] or 1)) == 1:
        raise ValueError(f"training needs more than 1 value per channel, not {list(input.shape)}")
    else:
        result, mean, variance, _ = _forward.run_all((spec, eps), x, scale, shift)
        if running_mean is not None and running_var is not None and count:
            running_mean.mul_(1 - momentum).add_(mean, alpha=momentum)
            running_var.mul_(1 - momentum).add_(variance, alpha=momentum * count / (count - 1))
    return result if x is input else result.to(input.dtype)


@composite("functional out")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = 1, eps: float = 1e-12) -> Tensor:
    """Divides `input` by its `p`-norm along `dim`, or by `eps` if that is greater."""
    return input / vector_norm(input, p, dim, True).clamp(min=eps)
