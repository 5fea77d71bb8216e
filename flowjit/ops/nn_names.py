"""The ops of `nn.functional` that PyTorch also has at its top level, some with other arguments.

`cudnn_enabled` and its like are hints that cannot change a result.
"""

from __future__ import annotations

from math import prod
from typing import Any

from flowjit.core.composite import Ints, composite, require_choice, upcast_half
from flowjit.core.errors import InvalidError
from flowjit.core.registry import NAMESPACES, public
from flowjit.core.tensor import Tensor
from flowjit.ops import import_all

import_all("flowjit.ops.nn")

_SAME = """
adaptive_avg_pool1d avg_pool1d bilinear celu channel_shuffle conv1d conv2d conv3d conv_transpose1d
conv_transpose2d conv_transpose3d cosine_similarity hardshrink max_pool1d max_pool2d max_pool3d
pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm rrelu selu threshold
celu_ rrelu_ selu_ threshold_
"""


def _functional(name: str, *args: Any, **kwargs: Any) -> Tensor:
    result: Tensor = NAMESPACES["functional"][name](*args, **kwargs)
    return result


def _list_dropout(name: str, inplace: bool) -> None:
    def function(input: Tensor, p: float, train: bool) -> Tensor:
        return _functional(name, input, p, train, inplace)

    function.__doc__ = f"`nn.functional.{name}`{', in place' * inplace}."
    composite("function", name=name + "_" * inplace)(function)


for _name in _SAME.split():
    _forms = "function method" if _name in ("hardshrink", "prelu") else "function"
    public(_forms)(NAMESPACES["functional"][_name])
for _name in ("dropout", "alpha_dropout", "feature_alpha_dropout"):
    _list_dropout(_name, inplace=False)
    _list_dropout(_name, inplace=True)


@composite("function")
def adaptive_max_pool1d(input: Tensor, output_size: Any) -> tuple[Tensor, ...]:
    """`nn.functional.adaptive_max_pool1d`, with the indices."""
    return tuple(_functional("adaptive_max_pool1d", input, output_size, return_indices=True))


@composite("function")
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding`, with the table first. A negative `padding_idx` is none."""
    padding = None if padding_idx < 0 else padding_idx
    return _functional("embedding", indices, weight, padding, None, 2.0, scale_grad_by_freq, sparse)


@composite("function")
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """`nn.functional.layer_norm`."""
    return _functional("layer_norm", input, normalized_shape, weight, bias, eps)


@composite("function")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`nn.functional.group_norm`."""
    return _functional("group_norm", input, num_groups, weight, bias, eps)


def _list_running_norm(name: str) -> None:
    def function(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor:
        statistics = running_mean, running_var
        return _functional(name, input, *statistics, weight, bias, training, momentum, eps)

    function.__doc__ = f"`nn.functional.{name}`, with the parameters before the statistics."
    composite("function", name=name)(function)


_list_running_norm("batch_norm")
_list_running_norm("instance_norm")


def _statistics(rows: Tensor, shape: Any, eps: float) -> tuple[Tensor, Tensor]:
    """The mean of each row, and the reciprocal of its standard deviation."""
    rows = upcast_half(rows)
    if not rows.numel():
        return rows.new_zeros(shape), rows.new_zeros(shape) / 0
    variance, mean = rows.var(-1, correction=0), rows.mean(-1)
    return mean.view(shape), (variance + eps).rsqrt().view(shape)


@composite("function")
def native_layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`layer_norm`, the means, and the reciprocals of the standard deviations."""
    result, count = layer_norm(input, normalized_shape, weight, bias, eps), len(normalized_shape)
    shape = *input.shape[:-count], *[1] * count
    return result, *_statistics(input.detach().flatten(-count), shape, eps)


@composite("function")
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm`, the means, and the reciprocals of the standard deviations."""
    if not (input.is_contiguous() or input.movedim(1, -1).is_contiguous()):
        raise InvalidError(f"input must be dense, but has strides {input.stride()}")
    result = group_norm(input.reshape(N, C, HxW), group, weight, bias, eps).view(input.shape)
    return result, *_statistics(input.reshape(N, group, C // group * HxW), (N, group), eps)


@composite("function out")
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm`; and in training, the means and the reciprocals of the standard deviations."""
    given = running_mean, running_var, weight, bias, training, momentum, eps
    result, channels = _functional("batch_norm", input, *given), input.shape[1]
    if not training:
        return result, input.new_empty(0), input.new_empty(0)
    rows = input.detach().transpose(0, 1).reshape(channels, len(input) * prod(input.shape[2:]))
    return result, *_statistics(rows, (channels,), eps)


@composite("function", aliases="grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`, with numbers for the modes."""
    require_choice("interpolation_mode", interpolation_mode, 0, 1, 2)
    require_choice("padding_mode", padding_mode, 0, 1, 2)
    mode = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return _functional("grid_sample", input, grid, mode, padding, align_corners)
