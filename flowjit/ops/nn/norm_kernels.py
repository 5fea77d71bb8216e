"""The ops under batch, layer, group and RMS norm, which differ in the dimensions that they reduce.

A norm of short rows is one kernel. Any other has a kernel for each statistic, which can then be
split across threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from math import prod
from typing import Any, NamedTuple

from flowjit.core import promotion
from flowjit.core.autograd_graph import Gradients
from flowjit.core.grad_mode import mode
from flowjit.core.op import Op, contiguous, like_operands, writing
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import NO_GRADIENT, NOT_IMPLEMENTED, Vjp
from flowjit.ir import affine, build, scalar
from flowjit.ir.graph import Graph, Shape, Value
from flowjit.ir.scalar import Expr
from flowjit.ops.reduce.common import broadcast_back, sum_over, upcast
from flowjit.runtime.array import Layout, Strides

# One thread makes all the passes over a row, so long rows must be many.
_SHORT_ROW, _MAX_ROW, _MANY_ROWS = 8192, 65536, 16

Dims = tuple[int, ...]


class NormSpec(NamedTuple):
    dims: Dims  # The dimensions that each statistic reduces.
    along: Dims  # The dimensions of the weight and the bias.
    centred: bool = True  # False for RMS norm.

    def count_of(self, x: Value) -> Value:
        return build.size(prod(x.shape[d] for d in self.dims), x.dtype)

    def has_short_rows(self, shape: Shape) -> bool:
        if not self.dims == self.along == (len(shape) - 1,):
            return False
        length = shape[-1]
        return length <= _SHORT_ROW or (length <= _MAX_ROW and prod(shape[:-1]) >= _MANY_ROWS)

    def mean_of(self, terms: Value) -> Value:
        return build.map_(Expr.__truediv__, sum_over(terms, self.dims), self.count_of(terms))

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
    small = build.size(eps, variance.dtype)
    return build.map_(lambda v, e: 1.0 / scalar.apply("sqrt", v + e), variance, small)


def _scale_and_shift(
    x: Value, mean: Value, rstd: Value, weight: Value, bias: Value, spec: NormSpec
) -> Value:
    operands = spec.per_element(mean, x), spec.per_element(rstd, x)
    parameters = spec.parameter(weight, x, 1.0), spec.parameter(bias, x, 0.0)
    return build.map_(lambda a, m, s, w, b: (a - m) * s * w + b, x, *operands, *parameters)


def _define_rows(x: Value, weight: Value, bias: Value, spec: NormSpec, eps: float) -> Graph:
    """The results of `_define_forward`, from one kernel."""
    mean = (
        spec.mean_of(x) if spec.centred else build.broadcast(build.size(0, x.dtype), x.shape[:-1])
    )
    centred = build.map_(Expr.__sub__, x, spec.per_element(mean, x)) if spec.centred else x
    variance = spec.mean_of(build.map_(lambda a: a * a, centred))
    rstd = _rstd(variance, eps)
    result = build.map_(Expr.__mul__, centred, spec.per_element(rstd, x))
    for combine, parameter in ((Expr.__mul__, weight), (Expr.__add__, bias)):
        result = build.map_(combine, result, parameter) if parameter.shape else result
    return Graph((result, mean, variance, rstd), single_kernel=True)


def _define_forward(x: Value, weight: Value, bias: Value, spec: NormSpec, eps: float) -> Graph:
    if spec.has_short_rows(x.shape):
        return _define_rows(x, weight, bias, spec, eps)
    mean = build.materialize(spec.mean_of(x))
    mean = mean if spec.centred else _constant(0.0, x, mean.shape)
    squares = build.map_(lambda a, m: (a - m) * (a - m), x, spec.per_element(mean, x))
    variance = build.materialize(spec.mean_of(squares))
    rstd = build.materialize(_rstd(variance, eps))
    return Graph((_scale_and_shift(x, mean, rstd, weight, bias, spec), mean, variance, rstd))


def _define_inference(x: Value, mean: Value, variance: Value, *rest: Any) -> Value:
    weight, bias, spec, eps = rest
    return _scale_and_shift(x, mean, build.materialize(_rstd(variance, eps)), weight, bias, spec)


def _row_gradient(
    grad: Value, x: Value, weight: Value, means: Value, rstds: Value, spec: NormSpec
) -> Value:
    """The input's gradient. Nothing is stored on the way, so it is one kernel."""
    inner = build.map_(Expr.__mul__, grad, weight) if weight.shape else grad
    normalized = build.map_(lambda a, m, s: (a - m) * s, x, means, rstds)
    projection = spec.per_element(spec.mean_of(build.map_(Expr.__mul__, inner, normalized)), x)
    if spec.centred:
        inner = build.map_(Expr.__sub__, inner, spec.per_element(spec.mean_of(inner), x))
    return build.map_(lambda g, a, t, s: (g - a * t) * s, inner, normalized, projection, rstds)


def _define_backward(grad: Value, x: Value, weight: Value, *rest: Any) -> Graph:
    mean, rstd, spec, wanted = rest
    means, rstds = spec.per_element(mean, x), spec.per_element(rstd, x)

    def sums(of: Value, dims: Sequence[int]) -> list[Value]:
        products = build.map_(lambda g, a, m, s: g * ((a - m) * s), of, x, means, rstds)
        return [build.materialize(sum_over(y, dims)) for y in (products, of)]

    others = tuple(build.kept_dims(len(x.shape), spec.along))
    parameter_grads = sums(grad, others)
    if spec.has_short_rows(x.shape):
        grad_input = _row_gradient(grad, x, weight, means, rstds, spec)
        return Graph(tuple(compress((grad_input, *parameter_grads), wanted)))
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
    is_result = affine.same_shape(shape, operands[0].shape)
    return (like_operands if is_result else contiguous)(shape, operands[:1])


def _op(name: str, define: Any, vjp: Vjp) -> Op:
    """The statistics are broadcast, so the kernels are faster with variants for their strides."""
    return Op(name, define, _like_first, precompile="layer_norm", vjp=vjp)


_backward = _op("norm_backward", _define_backward, NOT_IMPLEMENTED)


def _broadcast_parameter(parameter: Operand, x: Tensor, spec: NormSpec) -> Tensor | float:
    shape = [n if d in spec.along else 1 for d, n in enumerate(x.shape)]
    return parameter.view(shape) if isinstance(parameter, Tensor) else 1.0


def _sum_to_parameter(grad: Tensor, spec: NormSpec) -> Tensor:
    others = build.kept_dims(grad.ndim, spec.along)
    return grad.sum(others) if others else grad


def _differentiable_gradients(
    grad: Tensor, x: Tensor, weight: Operand, spec: NormSpec, eps: float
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


def norm_gradients(
    grad: Tensor,
    x: Tensor,
    weight: Operand,
    mean: Tensor,
    rstd: Tensor,
    spec: NormSpec,
    eps: float,
    wanted: list[bool],
) -> Gradients:
    if mode.enabled:
        return _differentiable_gradients(grad, x, weight, spec, eps)
    made = _backward.run_all((spec, tuple(wanted)), grad, x, weight, mean, rstd)
    found = iter(made if type(made) is tuple else [made])
    return [next(found) if is_wanted else None for is_wanted in wanted]


norm = _op(
    "norm",
    _define_forward,
    Vjp("x weight bias spec eps", norm_gradients, aux="mean variance rstd"),
)


def _inference_input_gradient(
    grad: Tensor, variance: Tensor, weight: Any, spec: NormSpec, eps: float
) -> Tensor:
    rstd = _broadcast_parameter((variance + eps).rsqrt(), grad, spec)
    return grad * (rstd * _broadcast_parameter(weight, grad, spec))


def _inference_weight_gradient(
    grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, spec: NormSpec, eps: float
) -> Tensor:
    centred = x - _broadcast_parameter(mean, x, spec)
    return _sum_to_parameter(grad * centred, spec) * (variance + eps).rsqrt()


norm_with_statistics = _op(
    "batch_norm",
    _define_inference,
    Vjp(
        "x mean variance weight bias spec eps",
        x=_inference_input_gradient,
        weight=_inference_weight_gradient,
        bias=lambda grad, spec: _sum_to_parameter(grad, spec),
    ),
)


def _define_moving_average(average: Value, new: Value, kept: Value, gain: Value) -> Graph:
    weights = (promotion.convert(x, new.dtype) for x in (kept, gain))
    mixed = build.map_(lambda a, b, k, g: a * k + g * b, upcast(average), new, *weights)
    return writing(average, build.update(average, build.cast(mixed, average.dtype)))


moving_average = Op("batch_norm", _define_moving_average, listed_as="layer_norm", vjp=NO_GRADIENT)
