"""Unpooling, power-average pooling and fractional max pooling."""

from __future__ import annotations

from math import inf, prod
from typing import Any

from flowjit.core.arguments import one_for_each
from flowjit.core.composite import Ints, composite, require_float, require_rank, require_shape
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import I64
from flowjit.ops.creation import arange
from flowjit.ops.nn import pooling
from flowjit.ops.nn.spatial import in_format_of, per_dimension
from flowjit.ops.random import rand


def _max_unpool(rank: int) -> Any:
    def function(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Ints | None = None,
    ) -> Tensor:
        """Puts each value back at its index from max pooling, among zeros."""
        require_rank("input", input, rank + 1, rank + 2)
        require_shape("indices", indices, input.shape)
        if indices.dtype is not I64:
            raise RuntimeError(f"indices must be int64, not {indices.dtype.name}")
        taps = per_dimension("unpool", "kernel_size", kernel_size, rank, 1)
        steps = per_dimension("unpool", "stride", stride or taps, rank, 1)
        pads = per_dimension("unpool", "padding", padding, rank, 0)
        each = zip(input.shape[-rank:], taps, steps, pads, strict=True)
        sizes = usual = [(n - 1) * step + k - 2 * pad for n, k, step, pad in each]
        if output_size is not None:
            sizes = list(output_size[2:] if len(output_size) == rank + 2 else output_size)
        if len(sizes) != rank or any(
            n < 0 or abs(n - m) >= step for n, m, step in zip(sizes, usual, steps, strict=True)
        ):
            raise InvalidError(f"output_size {sizes} must be within a stride of {usual}")
        planes = input.new_zeros((*input.shape[:-rank], prod(sizes)))
        planes = planes.scatter(-1, indices.flatten(-rank), input.flatten(-rank))
        return in_format_of(input, planes.unflatten(-1, sizes))

    return composite("functional replayed", name=f"max_unpool{rank}d")(function)


def _lp_pool(rank: int) -> Any:
    def function(
        input: Tensor,
        norm_type: float,
        kernel_size: Ints,
        stride: Any = None,
        ceil_mode: bool = False,
    ) -> Any:
        """Power-average pooling: the `norm_type`-th root of each window's sum of such powers."""
        if not norm_type:
            raise InvalidError("norm_type must not be 0")
        if abs(norm_type) == inf:
            sign, pool = 1 if norm_type > 0 else -1, getattr(pooling, f"max_pool{rank}d")
            return sign * pool(sign * input.abs(), kernel_size, stride, 0, 1, ceil_mode)
        pool = getattr(pooling, f"avg_pool{rank}d")
        means = pool(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
        sums = means * prod(per_dimension("pool", "kernel_size", kernel_size, rank, 1))
        # The root's slope at zero is infinite, and would make the gradient of such a window NaN.
        return sums.masked_fill(sums == 0, 0).pow(1 / norm_type)

    return composite("functional replayed", name=f"lp_pool{rank}d")(function)


def _window_starts(samples: Tensor, last: int, count: int) -> Tensor:
    """Graham's pseudo-random sequence from 0 to `last`, for each sample from 0 to 1."""
    numbers, step = arange(count, device=samples.device), last / max(count - 1, 1)
    starts = ((numbers + samples) * step).long() - (samples * step).long()
    return starts.where(numbers < count - 1, last)


def _fractional_max_pool(rank: int) -> Any:
    def function(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """Max pooling with random steps, which give `output_size` or shrink by `output_ratio`."""
        require_rank("input", input, rank + 1, rank + 2)
        require_float("input", input)
        outer, extents = input.shape[:-rank], input.shape[-rank:]
        if output_size is None:
            if output_ratio is None:
                raise InvalidError("give output_size or output_ratio")
            ratios = one_for_each("output_ratio", output_ratio, rank)
            output_size = [int(n * ratio) for n, ratio in zip(extents, ratios, strict=True)]
        counts = per_dimension("pool", "output_size", output_size, rank, 0)
        taps = per_dimension("pool", "kernel_size", kernel_size, rank, 1)
        samples = _random_samples
        if samples is None:
            samples = rand(*outer, rank, dtype=input.dtype, device=input.device)
        # PyTorch's samples start with the width for images, and with the depth for volumes.
        columns = samples.reshape(*outer, rank, 1).unbind(-2)[:: -1 if rank == 2 else 1]
        table: Any = 0
        for d, (n, k, count) in enumerate(zip(extents, taps, counts, strict=True)):
            if count + k - 1 > n:
                raise InvalidError(f"{count} windows of size {k} do not fit in a size of {n}")
            shape = [1] * 2 * rank
            shape[d], shape[rank + d] = count, k
            index = _window_starts(columns[d], n - k, count)[..., None]
            table = table * n + (index + arange(k, device=input.device)).view(*outer, *shape)
        planes, dim = input.flatten(-rank), len(outer)
        windows = planes.detach().gather(dim, table.flatten(dim)).view(table.shape)
        best = windows.flatten(-rank).argmax(-1, keepdim=True)
        indices = table.flatten(-rank).gather(-1, best)[..., 0]
        values = planes.gather(dim, indices.flatten(dim)).view(indices.shape)
        return (values, indices) if return_indices else values

    return composite("functional", name=f"fractional_max_pool{rank}d")(function)


def _with_indices(pool: Any, position: int) -> Any:
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The pooling of that name, which returns the indices whatever `return_indices` is."""
        kwargs.pop("return_indices", None)
        if len(args) < position:
            return pool(input, *args, **kwargs, return_indices=True)
        return pool(input, *args[: position - 1], True, *args[position:], **kwargs)

    return composite("functional", name=f"{pool.__name__}_with_indices")(function)


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
for _rank in (1, 2, 3):
    _with_indices(getattr(pooling, f"max_pool{_rank}d"), 6)
    _with_indices(getattr(pooling, f"adaptive_max_pool{_rank}d"), 2)
for _pool in (fractional_max_pool2d, fractional_max_pool3d):
    _with_indices(_pool, 4)
