"""Max pooling and average pooling, plain and adaptive."""

from __future__ import annotations

from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

from flowjit.core import arguments, promotion
from flowjit.core.autograd_graph import requires_grad
from flowjit.core.composite import Ints, composite, require_rank, upcast_half
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError
from flowjit.core.modes import varies
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT, Vjp
from flowjit.ir import affine, build, combiners
from flowjit.ir.affine import Affine
from flowjit.ir.dtypes import F32, FLOATS, I32, I64, NUMBERS, value_range
from flowjit.ir.graph import Graph, Shape, Value
from flowjit.ir.scalar import Expr
from flowjit.ir.sizes import minimum
from flowjit.ops.creation import arange
from flowjit.ops.index.gather import gather_along
from flowjit.ops.nn.spatial import in_format_of, per_dimension
from flowjit.ops.reduce.common import upcast
from flowjit.ops.shape.repeat_pad import constant_pad_nd

# A float32 window of this many elements has a kernel of its own, in which they are unrolled.
_SMALL_WINDOWS = (4, 9)


class Windows(NamedTuple):
    """The pooling windows along one dimension."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int  # With `ceil_mode`, it may be more than was asked for.
    count: int  # type: ignore[assignment]


def _geometry(input: Tensor, rank: int, settings: Any, ceil_mode: bool) -> list[Windows]:
    require_rank("input", input, rank + 1, rank + 2)
    if 0 in input.shape[-rank - 1 :]:
        raise InvalidError(f"only the batch may be empty, but input has shape {list(input.shape)}")
    size, stride, padding, dilation = settings
    sizes = per_dimension("pool", "kernel_size", size, rank, 1)
    steps = sizes if stride in (None, (), []) else per_dimension("pool", "stride", stride, rank, 1)
    dilations = per_dimension("pool", "dilation", dilation, rank, 1)
    pads = per_dimension("pool", "padding", padding, rank, 0)
    found = []
    per_dim = zip(input.shape[-rank:], sizes, steps, dilations, pads, strict=True)
    for n, k, step, dilation, pad in per_dim:
        if 2 * pad > k:
            raise InvalidError(f"padding {pad} is more than half of kernel_size {k}")
        span = dilation * (k - 1) + 1
        count = (n + 2 * pad - span + (step - 1) * ceil_mode) // step + 1
        count -= ceil_mode and (count - 1) * step >= n + pad  # Drop a window that starts too late.
        if count < 1:
            raise InvalidError(f"input of shape {list(input.shape)} is smaller than the window")
        # The padding that is needed would make a case for each remainder of a dynamic size.
        # So would a line of windows without gaps, which is contiguous only at some remainders.
        most = pad + (step - 1) * ceil_mode + (rank == 1 and span == step)
        after = most if varies(n) else max((count - 1) * step + span - n - pad, 0)
        found.append(Windows(k, step, dilation, pad, after, count))
    return found


def padded(input: Tensor, geometry: list[Windows], value: Any) -> Tensor:
    amounts = [x for along in reversed(geometry) for x in (along.before, along.after)]
    return constant_pad_nd(input, amounts, value) if any(amounts) else input


def unfolded(x: Tensor, geometry: list[Windows]) -> Tensor:
    """A view indexed by (..., window..., position in the window...)."""
    for dim, along in enumerate(geometry, x.ndim - len(geometry)):
        span = along.dilation * (along.size - 1) + 1
        if len(geometry) == 1:
            x = x.narrow(dim, 0, (along.count - 1) * along.stride + span)
        x = x.unfold(dim, span, along.stride)
        x = x.narrow(dim, 0, along.count)[..., :: along.dilation]
    return x


def _define_argmax(values: Value, index: Value) -> Value:
    dims = range(len(values.shape) - len(index.shape) // 2, len(values.shape))
    wide, labels = upcast(values), build.broadcast(index, values.shape)
    return build.reduce(combiners.arg_min_max(wide.dtype, "max"), dims, wide, labels, pick=1)


_window_argmax = Op("max_pool2d", _define_argmax, vjp=NO_GRADIENT)


def _define_small_windows(input: Value, windows: Value, index: Value) -> Graph:
    """The maxima and their int32 indices, as one map. `input` is there to take the gradient."""
    rank = len(index.shape) // 2
    shape, combiner = windows.shape[:-rank], combiners.arg_min_max(F32, "max")

    def tap(source: Value, place: Shape) -> Value:
        leading = source.shape[:-rank]
        at = (*affine.identity(len(leading)), *(Affine(k, ()) for k in place))
        return build.broadcast(build.reindex(source, leading, at), shape)

    def best(*args: Expr) -> tuple[Expr, ...]:
        return reduce(combiner.combine, zip(args[::2], args[1::2], strict=True))

    places = product(*map(range, windows.shape[-rank:]))
    taps = [tap(source, place) for place in places for source in (windows, index)]
    results = (build.map_(lambda *args: best(*args)[k], *taps) for k in (0, 1))  # noqa: B023
    return Graph(tuple(results), single_kernel=True)


def _define_unpooled(grad: Value, indices: Value, size: int) -> Value:
    """Only `_small_windows` has seen the indices, so they need no check."""
    planes = build.broadcast(build.size(0, grad.dtype), (*grad.shape[:-1], size))
    return build.scatter(planes, len(grad.shape) - 1, build.cast(indices, I64), grad, True)


_unpooled = Op(
    "max_pool2d",
    _define_unpooled,
    vjp=Vjp("given indices size", given=lambda grad, indices: grad.gather(-1, indices)),
)


def _small_windows_gradient(
    grad: Tensor, indices: Tensor, input_shape: Shape, index_shape: Shape
) -> Tensor:
    dim = len(input_shape) - len(index_shape) // 2
    planes = _unpooled.run((prod(input_shape[dim:]),), grad.flatten(dim), indices.flatten(dim))
    return planes.view(input_shape)


_small_windows = Op(
    "max_pool2d",
    _define_small_windows,
    precompile="max_pool2d --dtype float32",  # The taps are strided, so it gains from a variant.
    vjp=Vjp("input windows index", input=_small_windows_gradient, aux="indices"),
)


def _maxima(input: Tensor, planes: Tensor, windows: Tensor, index: Tensor, indexed: bool) -> Any:
    """Gathers each window's maximum from the flattened `planes`, at `index`."""
    indices = _window_argmax.run((), windows, index)
    values = gather_along(planes, indices.flatten(planes.ndim - 1), planes.ndim - 1)
    values = in_format_of(input, values.view(indices.shape))
    return (values, indices) if indexed else values


def _max_pool(rank: int, dtypes: Any = (), examples: Any = None) -> Any:
    def function(
        input: Tensor,
        kernel_size: Ints,
        stride: Any = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
        promotion.require_dtype("max_pool", input.dtype, NUMBERS)
        geometry = _geometry(input, rank, (kernel_size, stride, padding, dilation), ceil_mode)
        lowest = value_range(input.dtype)[0]
        windows = unfolded(padded(input.detach(), geometry, lowest), geometry)
        if not return_indices and not requires_grad(input):
            return in_format_of(input, windows.amax(tuple(range(-rank, 0))))
        plane = input.shape[-rank:]
        # Whether a window may hold only padding.
        may_miss = any(x.dilation > n for x in geometry for n in plane)
        is_small = prod(x.size for x in geometry) in _SMALL_WINDOWS and input.dtype is F32
        is_small = is_small and not may_miss and not varies(plane) and prod(plane) < 2**31
        # Padding gets the index just past the plane, so it loses every tie.
        index = arange(prod(plane), dtype=I32 if is_small else I64, device=input.device).view(plane)
        index = unfolded(padded(index, geometry, prod(plane)), geometry)
        if is_small:
            values, indices = _small_windows.run_all((), input, windows, index)
            values = in_format_of(input, values)
            return (values, indices.long()) if return_indices else values
        planes = input.flatten(-rank)
        planes = constant_pad_nd(planes, (0, 1), lowest) if may_miss else planes
        return _maxima(input, planes, windows, index, return_indices)

    return composite("functional replayed", dtypes, examples, name=f"max_pool{rank}d")(function)


@custom_vjp(
    "avg_pool",
    Vjp("x geometry", x=lambda grad, geometry, x_shape: _sum_pool_grad(grad, geometry, x_shape)),
)
def _sum_pool(x: Tensor, geometry: list[Windows]) -> Tensor:
    return unfolded(x, geometry).sum(tuple(range(-len(geometry), 0)))


@custom_vjp("avg_pool", Vjp("x geometry shape", x=lambda grad, geometry: _sum_pool(grad, geometry)))
def _sum_pool_grad(grad: Tensor, geometry: list[Windows], shape: Shape) -> Tensor:
    """Adds `grad` back one dimension at a time, looping over the fewer of taps and windows."""
    for dim, along in enumerate(geometry, len(shape) - len(geometry)):
        wider = grad.new_zeros((*shape[: dim + 1], *grad.shape[dim + 1 :]))
        windows = wider.unfold(dim, along.size, along.stride).narrow(dim, 0, along.count)
        if along.size <= along.count:
            for place in windows.unbind(-1):
                place.add_(grad)
        else:
            for window, part in zip(windows.unbind(dim), grad.unbind(dim), strict=True):
                window.add_(part[..., None])
        grad = wider
    return grad


def _avg_pool(rank: int) -> Any:
    def function(
        input: Tensor,
        kernel_size: Ints,
        stride: Any = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Average pooling: the mean of each window."""
        promotion.require_dtype("avg_pool", input.dtype, (*FLOATS, I64))
        if divisor_override == 0:
            raise InvalidError("divisor_override must not be 0")
        geometry = _geometry(input, rank, (kernel_size, stride, padding, 1), ceil_mode)
        sums = _sum_pool(padded(upcast_half(input), geometry, 0), geometry)
        divisor: Any = divisor_override or prod(along.size for along in geometry)
        if not divisor_override and (ceil_mode or not count_include_pad):
            divisor = 1
            for dim, along in enumerate(geometry, -rank):
                margin = along.before * count_include_pad
                starts = arange(along.count, device=input.device) * along.stride - along.before
                ends = (starts + along.size).clamp(max=input.shape[dim] + margin)
                divisor = divisor * (ends - starts.clamp(min=-margin)).view(-1, *[1] * (-dim - 1))
        means = sums.div(divisor, rounding_mode="trunc" if input.dtype is I64 else None)
        return in_format_of(input, means.to(input.dtype))

    return composite("functional replayed", name=f"avg_pool{rank}d")(function)


def _output_sizes(input: Tensor, rank: int, given: Any) -> list[int]:
    require_rank("input", input, rank + 1, rank + 2)
    sizes = list(given) if isinstance(given, tuple | list) else [given] * rank
    if len(sizes) != rank or 0 in input.shape[-rank:]:
        raise InvalidError(f"output_size {given} does not suit input of shape {list(input.shape)}")
    pairs = zip(input.shape[-rank:], sizes, strict=True)
    return list(arguments.shape("adaptive_pool", [[n if m is None else m for n, m in pairs]]))


def _adaptive_windows(input: Tensor, extent: int, count: int) -> tuple[Tensor, Tensor]:
    """Returns a row of indices for each of `count` windows, and where each window ends."""
    edges = arange(count + 1, device=input.device)[:, None] * extent
    starts, ends = edges[:-1] // (count or 1), -(-edges[1:] // (count or 1))
    longest = minimum(extent // (count or extent) + 2, extent)
    return starts + arange(longest, device=input.device), ends


def adaptive_avg_pool(input: Tensor, sizes: Any) -> Tensor:
    """Averages the last dimensions down to `sizes`. Windows overlap if the sizes do not divide."""
    promotion.require_dtype("adaptive_avg_pool", input.dtype, FLOATS)
    if all(n == 1 for n in sizes):
        return input.mean(tuple(range(-len(sizes), 0)), keepdim=True)
    x = upcast_half(input)
    for dim, count in reversed(list(enumerate(sizes, input.ndim - len(sizes)))):
        extent, later = input.shape[dim], [1] * (input.ndim - dim - 1)
        if not varies(extent, count) and count and not extent % count:
            x = x.unflatten(dim, (count, extent // count)).mean(dim + 1)
            continue
        index, ends = _adaptive_windows(input, extent, count)
        parts = gather_along(x, index.minimum(ends - 1).view(-1), dim).unflatten(dim, index.shape)
        in_window = (index < ends).view(*index.shape, *later)
        x = parts.where(in_window, 0).sum(dim + 1) / in_window.sum(1)
    return in_format_of(input, x.to(input.dtype))


def _adaptive_avg_pool(rank: int) -> Any:
    def function(input: Tensor, output_size: Any) -> Tensor:
        """Average pooling, with the windows chosen to give a result of `output_size`."""
        return adaptive_avg_pool(input, _output_sizes(input, rank, output_size))

    return composite("functional replayed", name=f"adaptive_avg_pool{rank}d")(function)


def _adaptive_max_pool(rank: int) -> Any:
    def function(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """Max pooling, with the windows chosen to give a result of `output_size`."""
        promotion.require_dtype("adaptive_max_pool", input.dtype, FLOATS)
        table: Any = 0
        for d, count in enumerate(_output_sizes(input, rank, output_size)):
            extent, shape = input.shape[d - rank], [1] * 2 * rank
            index, ends = _adaptive_windows(input, extent, count)
            shape[d], shape[rank + d] = index.shape
            table = table * extent + index.minimum(ends - 1).view(shape)
        planes = input.flatten(-rank)
        return _maxima(input, planes, planes.detach()[..., table], table, return_indices)

    return composite("functional replayed", name=f"adaptive_max_pool{rank}d")(function)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    if t.dtype is F32:
        _unpooled.run((37,), t(2, 9).detach(), t.positions(2, 9, below=37).int())
    return [f(t(2, 5, 37), size, 2, 1, return_indices=True) for size in (2, 3, (2, 3))]


max_pool1d, max_pool2d = _max_pool(1), _max_pool(2, NUMBERS, _examples)
avg_pool1d, avg_pool2d = _avg_pool(1), _avg_pool(2)
adaptive_avg_pool1d, adaptive_avg_pool2d = _adaptive_avg_pool(1), _adaptive_avg_pool(2)
adaptive_max_pool1d, adaptive_max_pool2d = _adaptive_max_pool(1), _adaptive_max_pool(2)
max_pool3d, avg_pool3d = _max_pool(3), _avg_pool(3)
adaptive_avg_pool3d, adaptive_max_pool3d = _adaptive_avg_pool(3), _adaptive_max_pool(3)
