"""Batch, layer, group, RMS, instance and local response normalisation."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import Any

from flowjit.core.autograd_graph import requires_grad
from flowjit.core.composite import Ints, composite, require_float, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode, no_grad
from flowjit.core.registry import Samples
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import F32, F64, FLOATS, compute_type
from flowjit.ir.graph import Shape
from flowjit.ops.dtypes import finfo
from flowjit.ops.nn.norm_kernels import (
    NormSpec,
    moving_average,
    norm,
    norm_gradients,
    norm_with_statistics,
)
from flowjit.ops.nn.pooling import avg_pool2d
from flowjit.ops.nn.spatial import in_format_of
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.shape.repeat_pad import constant_pad_nd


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
    x, whole = _wide(input), input._layout.shape
    if not shape or (first := len(whole) - len(shape)) < 0 or whole[first:] != shape:
        raise InvalidError(
            f"normalized_shape {list(shape)} is not the end of the shape {list(whole)}"
        )
    dims = tuple(range(first, len(whole)))
    spec = NormSpec(dims, dims, centred)
    weight = _check_parameter("weight", weight, input, shape)
    bias = _check_parameter("bias", bias, input, shape)
    dense = x if x._layout.contiguous else x.contiguous()
    result: Tensor = norm.run_all((spec, eps), dense, weight, bias)[0]
    return result if x is input else result.to(input.dtype)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    def sample(*shape: int) -> Tensor:
        return t(*shape, dtype=compute_type(t.dtype)).detach()

    # Short rows, rows of several dimensions, and the channels of images.
    for dims, along in (((2,), (2,)), ((1, 2), (1, 2)), ((0, 2), (1,))):
        x = sample(2, 3, 17)
        parameter = x.new_ones([x.shape[d] for d in along])
        options: tuple[Operand, ...] = parameter, 0.0
        for centred, weight, bias in product((True, False), options, options):
            if (centred or bias is not parameter) and (dims == along or centred):
                spec = NormSpec(dims, along, centred)
                _, mean, *_, rstd = norm.run_all((spec, 0.5), x, weight, bias)
                with no_grad():
                    norm_gradients(x, x, weight, mean, rstd, spec, 0.5, [True] * 3)
    moving_average.run((), t(37).detach().clone(), sample(37), 0.75, 0.25)
    rows = t(5, 37)
    return [f(rows, rows.shape[1], t(37), t(37))]


@composite("functional replayed", FLOATS, _examples)
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises the last dimensions to mean 0 and variance 1, then applies `weight` and `bias`."""
    return _normalize_last_dims(input, normalized_shape, weight, bias, eps, centred=True)


@composite("functional replayed")
def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides by the root of the mean square over the last dimensions, and then scales."""
    eps = finfo(F64 if input.dtype is F64 else F32).eps if eps is None else eps
    return _normalize_last_dims(input, normalized_shape, weight, None, eps, centred=False)


@composite("functional replayed")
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
    x, spec = _wide(input).reshape(count, *grouped, prod(rest)), NormSpec((2, 3), (1, 2))
    result = norm.run_all((spec, eps), x, *parameters)[0]
    return in_format_of(input, result.reshape(input.shape).to(input.dtype))


@composite("functional replayed")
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
    if not input._layout.contiguous:
        input = in_format_of(input, input)
    x, shape = _wide(input), input._layout.shape[1:2]
    spec = NormSpec((0, *range(2, input.ndim)), (1,))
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
        result = norm_with_statistics.run((spec, eps), x, mean, variance, scale, shift)
    elif (count := input.numel() // (shape[0] or 1)) == 1:
        raise ValueError(f"training needs more than 1 value per channel, not {list(input.shape)}")
    else:
        result, mean, variance, _ = norm.run_all((spec, eps), x, scale, shift)
        if running_mean is not None and running_var is not None and count:
            moving_average.run((), running_mean, mean, 1 - momentum, momentum)
            unbiased = momentum * count / (count - 1)
            moving_average.run((), running_var, variance, 1 - momentum, unbiased)
    return result if x is input else result.to(input.dtype)


@composite("functional out replayed")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = 1, eps: float = 1e-12) -> Tensor:
    """Divides `input` by its `p`-norm along `dim`, or by `eps` if that is greater."""
    return input / vector_norm(input, p, dim, True).clamp(min=eps)


@composite("functional replayed")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each sample, or else by the running statistics."""
    require_rank("input", input, 2)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if (count := prod(input.shape[2:])) == 1:
        raise ValueError(f"training needs more than 1 value per channel, not {list(input.shape)}")
    result = group_norm(input, input.shape[1] or 1, weight, bias, eps)
    given = {"running_mean": running_mean, "running_var": running_var}
    if tracked := {name: x for name, x in given.items() if x is not None and input.numel()}:
        planes = _wide(input.detach()).reshape(*input.shape[:2], count)
        for name, running in tracked.items():
            _check_parameter(name, running, input, input.shape[1:2])
        for name, running in tracked.items():
            found = (planes.mean(2) if name == "running_mean" else planes.var(2)).mean(0)
            moving_average.run((), running.detach(), found, 1 - momentum, momentum)
    return result


@composite("functional replayed")
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
    require_rank("input", input, 3)
    if not input.numel():
        return input
    squares = (input * input).flatten(2)[:, None]
    squares = constant_pad_nd(squares, (0, 0, size // 2, (size - 1) // 2))
    means: Tensor = avg_pool2d(squares, (size, 1), 1).view(input.shape)
    return input / (means * alpha + k).pow(beta)
