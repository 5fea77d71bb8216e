"""ATen's convolution, pooling, norms and attention, which stay whole to reach their schedules.

Each function has the arguments of its ATen op.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import flowjit as flow
from flowjit.core.composite import upcast_half
from flowjit.core.tensor import Tensor
from flowjit.nn import functional as F
from flowjit.ops.nn import attention, attention_kernels
from flowjit.ops.nn.norm_kernels import NormSpec, norm, norm_gradients

Flags = Sequence[bool]


def vjp(function: Callable[..., Tensor], grad: Tensor, inputs: Sequence[Any], wanted: Flags) -> Any:
    """Whatever the gradients do not need of the forward pass is dead code, and is dropped."""
    leaves = [x.detach().requires_grad_() if w else x for x, w in zip(inputs, wanted, strict=True)]
    with flow.enable_grad():
        result = function(*leaves)
    found = iter(
        flow.autograd.grad(result, [*compress(leaves, wanted)], grad) if any(wanted) else ()
    )
    return tuple(next(found) if w else None for w in wanted)


def backward_of(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """For an op that takes the gradient, and then the forward op's arguments."""
    return lambda grad, x, *rest: vjp(lambda y: function(y, *rest), grad, [x], [True])[0]


def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    is_linear = beta == alpha == 1 and bias.shape == b.shape[1:]
    return F.linear(a, b.t(), bias) if is_linear else flow.addmm(bias, a, b, beta=beta, alpha=alpha)


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = settings
    if x.ndim > 4:
        raise NotImplementedError("it is a 3-d convolution")
    if not transposed:
        conv = F.conv1d if x.ndim == 3 else F.conv2d
        return conv(x, weight, bias, stride, padding, dilation, groups)
    transpose = F.conv_transpose1d if x.ndim == 3 else F.conv_transpose2d
    return transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)


def convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *settings, wanted = rest
    found = vjp(lambda *y: convolution(y[0], y[1], None, *settings), grad, (x, weight), wanted[:2])
    return *found, grad.sum((0, *range(2, grad.ndim))) if wanted[2] else None


def max_pool2d(x: Tensor, *settings: Any, used: Flags) -> Any:
    if used[1]:
        return partial(F.max_pool2d, return_indices=True)(x, *settings)
    return F.max_pool2d(x, *settings), None


def max_pool2d_backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    planes = flow.zeros(*x.shape[:-2], x.shape[-2] * x.shape[-1], dtype=grad.dtype)
    return planes.scatter_add_(-1, rest[-1].flatten(-2), grad.flatten(-2)).view(x.shape)


def _parameter(x: Tensor | None, shape: Sequence[int]) -> Any:
    return 0.0 if x is None else upcast_half(x).reshape(shape)


def _norm(x: Tensor, weight: Any, bias: Any, spec: NormSpec, eps: float) -> Any:
    """The result, the mean, the variance and the reciprocal of the standard deviation."""
    shape = [x.shape[d] for d in spec.along]
    parameters = _parameter(weight, shape), _parameter(bias, shape)
    return norm.run_all((spec, eps), upcast_half(x), *parameters)


def _norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Any,
    statistics: Sequence[Tensor],
    spec: NormSpec,
    wanted: Flags,
) -> Any:
    kept = [n for d, n in enumerate(x.shape) if d not in spec.dims]
    mean, rstd = (_parameter(y, kept) for y in statistics)
    weight = _parameter(weight, [x.shape[d] for d in spec.along])
    given = upcast_half(grad), upcast_half(x), weight, mean, rstd
    return tuple(norm_gradients(*given, spec, 0.0, list(wanted)))


def _last_dims(x: Tensor, shape: Sequence[int]) -> NormSpec:
    dims = tuple(range(x.ndim - len(shape), x.ndim))
    return NormSpec(dims, dims)


def layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    result, mean, _, rstd = _norm(x.contiguous(), weight, bias, _last_dims(x, shape), eps)
    return result, *(y.reshape((*y.shape, *[1] * len(shape))) for y in (mean, rstd))


def layer_norm_backward(grad: Tensor, x: Tensor, shape: Sequence[int], *rest: Any) -> Any:
    mean, rstd, weight, _, wanted = rest
    dense = grad.contiguous(), x.contiguous()
    return _norm_backward(*dense, weight, (mean, rstd), _last_dims(x, shape), wanted)


_GROUPS = NormSpec((2, 3), (1, 2))


def _grouped(x: Tensor, count: int, channels: int, pixels: int, groups: int) -> Tensor:
    return x.reshape(count, groups, channels // groups, pixels)


def group_norm(x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    result, mean, _, rstd = _norm(_grouped(x, *rest[:4]), weight, bias, _GROUPS, rest[4])
    return result.reshape(x.shape), mean, rstd


def group_norm_backward(grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, *rest: Any) -> Any:
    weight, *sizes, wanted = rest
    given = _grouped(grad, *sizes), _grouped(x, *sizes)
    found = _norm_backward(*given, weight, (mean, rstd), _GROUPS, wanted)
    shapes = x.shape, (-1,), (-1,)
    return tuple(y if y is None else y.reshape(s) for y, s in zip(found, shapes, strict=True))


def _channels(x: Tensor) -> NormSpec:
    return NormSpec((0, *range(2, x.ndim)), (1,))


def batch_norm_inference(x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    mean, variance, _, eps = rest
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps), flow.zeros(0), flow.zeros(0)


def batch_norm(x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    """It returns the new running statistics too, if it is given the old ones."""
    *running, training, momentum, eps = rest
    if not training:
        return *batch_norm_inference(x, weight, bias, *running, momentum, eps), *running
    result, mean, variance, rstd = _norm(x, weight, bias, _channels(x), eps)
    count = x.numel() // x.shape[1]
    new = [mean, variance * (count / (count - 1))] if running else []
    pairs = zip(running, new, strict=True)
    return result, mean, rstd, *(old * (1 - momentum) + y * momentum for old, y in pairs)


def batch_norm_backward(grad: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    running_mean, running_var, mean, rstd, training, eps, wanted = rest
    if training:
        return _norm_backward(grad, x, weight, (mean, rstd), _channels(x), wanted)
    inputs = x, flow.ones_like(running_mean) if weight is None else weight, running_mean
    return vjp(
        lambda *y: F.batch_norm(y[0], running_mean.detach(), running_var, y[1], y[2], eps=eps),
        grad,
        inputs,
        wanted,
    )


def _by_group(x: Tensor, key: Tensor) -> Tensor:
    """The heads that share their keys get a dimension, along which those are broadcast."""
    return x.unflatten(1, (key.shape[1], x.shape[1] // key.shape[1]))


def _attention_operands(query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: Any) -> Any:
    if mask is not None:
        mask = _by_group(upcast_half(mask).expand(*query.shape[:3], key.shape[2]), key)
    scale = query.shape[3] ** -0.5 if scale is None else scale
    tensors = (_by_group(x, key) for x in (query, key, value))
    return *tensors, 0 if mask is None else mask, scale, 0, 0, 0.0, 1.0


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
    used: Flags,
) -> Any:
    """Its second result is each row's log-sum-exp. PyTorch uses this op only without dropout."""
    if dropout_p:
        raise NotImplementedError("it has dropout")
    options = (attention_kernels.Options(is_causal, False),)
    operands = _attention_operands(query, key, value, attn_mask, scale)
    if not used[1]:
        return attention.for_inference.run(options, *operands).flatten(1, 2), None
    result, _, shift, factor = attention.for_training.run_all(options, *operands)
    return result.flatten(1, 2), (shift - factor.log()).flatten(1, 2)


def flash_attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if dropout_p:
        raise NotImplementedError("it has dropout")
    grad, result, shift = (_by_group(x, key) for x in (grad, upcast_half(result), logsumexp))
    rows = shift, flow.ones_like(shift), attention_kernels.mean_gradient.run((), grad, result)
    operands = grad, *rows, *_attention_operands(query, key, value, attn_mask, scale)
    options = (attention_kernels.Options(is_causal, False),)
    first, *shared = attention_kernels.backward.run_all(options, *operands)
    return first.flatten(1, 2), *(x[:, :, 0] if x.shape[2] == 1 else x.sum(2) for x in shared)
