"""Convolutions. The op and its two gradients are contractions, and each other's gradients."""

from __future__ import annotations

from itertools import product
from math import gcd
from typing import Any, NamedTuple

from flowjit.core import arguments, promotion
from flowjit.core.composite import Ints, composite, named, require_rank, require_same_dtype
from flowjit.core.derivative import Derivative
from flowjit.core.device import channels_last, contiguous_format
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import Samples, register
from flowjit.core.tensor import Tensor
from flowjit.ir import affine, build
from flowjit.ir.affine import Affine
from flowjit.ir.dtypes import FLOATS, I64, compute_type
from flowjit.ir.graph import Shape, Value
from flowjit.ir.scalar import Expr
from flowjit.ops.repeating import constant_pad_nd

_DTYPES = (*FLOATS, I64)


class Geometry(NamedTuple):
    strides: Shape
    padding: tuple[tuple[int, int], ...]  # Before and after each dimension.
    dilation: Shape
    groups: int


def _grouped(group: int, member: int, size: int) -> Affine:
    return affine.weighted_sum([(affine.axis(group), size), (affine.axis(member), 1)])


def _operands(input: Value, shape: Shape, how: Geometry, sizes: Shape) -> tuple[Value, Shape]:
    """The windows over (batch, group, output, channel, place..., tap...), and that domain."""
    rank, (outputs, channels, *taps) = len(sizes), shape
    domain = (input.shape[0], how.groups, outputs // how.groups, channels, *sizes, *taps)
    places = [
        Affine(0, ((4 + d, stride), (4 + rank + d, dilation)))
        for d, (stride, dilation) in enumerate(zip(how.strides, how.dilation, strict=True))
    ]
    return build.reindex(input, domain, (affine.axis(0), _grouped(1, 3, channels), *places)), domain


def _define_forward(input: Value, weight: Value, *rest: Any) -> Value:
    """The result has a dimension for the groups."""
    *bias, how, sizes = rest
    (windows, domain), rank = _operands(input, weight.shape, how, sizes), len(sizes)
    taps = range(4 + rank, len(domain))
    index = _grouped(1, 2, domain[2]), affine.axis(3), *map(affine.axis, taps)
    result = build.contract(build.reindex(weight, domain, index), windows, [3, *taps])
    if not bias:
        return result
    return build.map_(Expr.__add__, result, build.reindex(bias[0], result.shape, index[:1]))


def _define_weights(input: Value, grad: Value, how: Geometry, shape: Shape) -> Value:
    windows, domain = _operands(input, shape, how, grad.shape[2:])
    places = range(4, 2 + len(grad.shape))
    index = affine.axis(0), _grouped(1, 2, domain[2]), *map(affine.axis, places)
    return build.contract(build.reindex(grad, domain, index), windows, [0, *places])


_forward = Op("conv", _define_forward, listed_as="conv2d")
_weights = Op("conv", _define_weights, listed_as="conv2d")


def _padded(input: Tensor, padding: Any) -> Tensor:
    amounts = [x for pair in reversed(padding) for x in pair]
    return constant_pad_nd(input, amounts) if any(amounts) else input.contiguous()


def _sizes(shape: Shape, taps: Shape, how: Geometry) -> Shape:
    return tuple(
        (n + sum(pair) - dilation * (k - 1) - 1) // stride + 1
        for n, k, stride, pair, dilation in zip(shape[2:], taps[2:], *how[:3], strict=True)
    )


def _run_forward(input: Tensor, weight: Tensor, bias: Tensor | None, how: Geometry) -> Tensor:
    shape, taps = input._layout.shape, weight._layout.shape
    sizes, operands = _sizes(shape, taps, how), [_padded(input, how.padding), weight.contiguous()]
    result: Tensor = _forward.run((how, sizes), *operands, *([] if bias is None else [bias]))
    return result.flatten(1, 2).detach()


class _Phase(NamedTuple):
    """The places of the input, along one dimension, that the same taps reach."""

    places: slice
    taps: slice  # Last first.
    padding: tuple[int, int]  # What the gradient needs, for a plain convolution by these taps.


def _phases(extent: int, taps: int, size: int, stride: int, before: int, gap: int) -> list[_Phase]:
    found, period = [], stride // gcd(stride, gap)
    for first in range(min(period, taps)):
        start = (first * gap - before) % stride
        last = range(first, taps, period)[-1]
        earliest, latest = ((start + before - tap * gap) // stride for tap in (last, first))
        if count := len(range(start, extent, stride)):
            places, backwards = slice(start, None, stride), slice(last, None, -period)
            found.append(_Phase(places, backwards, (-earliest, latest + count - size)))
    return found


def _run_transposed(grad: Tensor, weight: Tensor, how: Geometry, shape: Shape) -> Tensor:
    """A stride is undone by phases, each a convolution of its own, so nothing is scattered."""
    each = zip(shape[2:], weight.shape[2:], grad.shape[2:], *how[:3], strict=True)
    phases = [_phases(n, k, size, s, pair[0], gap) for n, k, size, s, pair, gap in each]
    gaps = tuple(gap // gcd(s, gap) for s, gap in zip(how.strides, how.dilation, strict=True))
    inner = Geometry((1,) * len(gaps), (), gaps, how.groups)
    # With the summed channels innermost, any choice of taps is read in long runs.
    grouped = weight.unflatten(0, (how.groups, len(weight) // how.groups))
    mirrored = grouped.movedim(1, -1).contiguous().movedim(-1, 2)
    whole = all(len(found) == stride for found, stride in zip(phases, how.strides, strict=True))
    result = grad.new_empty(shape) if whole else grad.new_zeros(shape)
    for phase in product(*phases):
        places, taps, padding = zip(*phase, strict=True)
        target = result.unflatten(1, mirrored.shape[:2])[(..., *places)]
        # Cutting comes second, since it may take more than there was before the padding.
        source = _padded(grad, [(max(a, 0), max(b, 0)) for a, b in padding])
        source = source[(..., *(slice(max(-a, 0), min(b, 0) or None) for a, b in padding))]
        filters = mirrored[(..., *taps)].flatten(0, 1)
        _forward.writer.run((inner, tuple(target.shape[3:])), target, source, filters)
    return result


def _run_weights(input: Tensor, grad: Tensor, how: Geometry, shape: Shape) -> Tensor:
    result: Tensor = _weights.run((how, shape), _padded(input, how.padding), grad.contiguous())
    return result.flatten(0, 1).detach()


def _convolved(input: Tensor, weight: Tensor, bias: Tensor | None, how: Geometry) -> Any:
    given = input, weight, bias, how
    return _OF_FORWARD.record("conv", lambda: _run_forward(*given), given)


def _convolved_to(input: Tensor, weight: Tensor, how: Geometry, shape: Shape) -> Any:
    """Output padding of a stride or more gives places that the other direction does not have."""
    return _convolved(input, weight, None, how)[tuple(map(slice, shape))]


def _transposed(source: Tensor, weight: Tensor, how: Geometry, shape: Shape) -> Any:
    given = source, weight, how, shape
    return _OF_TRANSPOSED.record("conv_transpose", lambda: _run_transposed(*given), given)


def _weight_gradient(input: Tensor, output: Tensor, how: Geometry, shape: Shape) -> Any:
    given = input, output, how, shape
    return _OF_WEIGHTS.record("conv", lambda: _run_weights(*given), given)


_OF_FORWARD = Derivative(
    "input weight bias how",
    input=lambda grad, weight, how, input_shape: _transposed(grad, weight, how, input_shape),
    weight=lambda grad, input, how, weight_shape: _weight_gradient(input, grad, how, weight_shape),
    bias=lambda grad: grad.sum((0, *range(2, grad.ndim))),
)
_OF_TRANSPOSED = Derivative(
    "source weight how shape",
    source=lambda grad, weight, how, source_shape: _convolved_to(grad, weight, how, source_shape),
    weight=lambda grad, source, how, weight_shape: _weight_gradient(
        grad, source, how, weight_shape
    ),
)
_OF_WEIGHTS = Derivative(
    "input output how shape",
    input=lambda grad, output, how, input_shape: _transposed(output, grad, how, input_shape),
    output=lambda grad, input, how, output_shape: _convolved_to(input, grad, how, output_shape),
)


def per_dimension(name: str, given: Any, rank: int, least: int) -> Shape:
    """A number for each of `rank` dimensions, from those or from one."""
    values = arguments.integers("per_dimension", name, given)
    if len(values) not in (1, rank) or min(values) < least:
        raise InvalidError(f"{name} must be 1 or {rank} ints from {least} on, not {given}")
    return values * (rank // len(values))


def is_channels_last(tensor: Tensor) -> bool:
    strides = tensor._layout.strides
    return len(strides) == 4 and 0 < strides[1] < strides[3] <= strides[2] <= strides[0]


def padding_for(padding: Any, taps: Shape, strides: Shape, gaps: Shape) -> Any:
    """What comes before and after each dimension."""
    if not isinstance(padding, str):
        return tuple((x, x) for x in per_dimension("padding", padding, len(taps), 0))
    if padding not in ("same", "valid") or (padding == "same" and max(strides) > 1):
        raise InvalidError(f"padding cannot be {padding!r}, with stride {list(strides)}")
    totals = [gap * (k - 1) * (padding == "same") for k, gap in zip(taps, gaps, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _convolve(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, settings: Any, extra: Any
) -> Tensor:
    """`extra` is the output padding of a transposed convolution, or else None."""
    stride, padding, dilation, groups = settings
    require_rank("input", input, rank + 1, rank + 2)
    require_rank("weight", weight, rank + 2, rank + 2)
    require_same_dtype(input=input, weight=weight, bias=weight if bias is None else bias)
    promotion.require_dtype("conv", input.dtype, _DTYPES)
    strides, gaps = (
        per_dimension(*x, rank, 1) for x in (("stride", stride), ("dilation", dilation))
    )
    (first, second, *taps), wide = weight._layout.shape, compute_type(input.dtype)
    how = Geometry(strides, padding_for(padding, tuple(taps), strides, gaps), gaps, groups)
    x = input if input.ndim == rank + 2 else input[None]
    inputs, outputs = (second * groups, first) if extra is None else (first, second * groups)
    if groups < 1 or first % groups or 0 in (first, second, *taps) or x.shape[1] != inputs:
        raise InvalidError(
            f"weight of shape {list(weight.shape)} and groups={groups} do not suit input of shape "
            f"{list(input.shape)}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise InvalidError(f"bias must have shape [{outputs}], not {list(bias.shape)}")
    sizes = _sizes(x.shape, weight.shape, how) if extra is None else _spread(x, taps, how, extra)
    if min(sizes) < 1 or 0 in x.shape[2:]:
        raise InvalidError(
            f"input of shape {list(input.shape)} is too small for a kernel of size {taps}, with "
            f"padding {padding} and dilation {dilation}"
        )
    if wide is not input.dtype:
        x, weight, bias = x.to(wide), weight.to(wide), None if bias is None else bias.to(wide)
    if extra is None:
        result: Tensor = _convolved(x, weight, bias, how)
    else:
        result = _transposed(x, weight, how, (len(x), outputs, *sizes))
        result = result if bias is None else result + bias.view(-1, *[1] * rank)
    last = is_channels_last(input) or (is_channels_last(weight) and input.ndim == 4)
    if last or wide is not input.dtype:
        result = result.to(input.dtype, memory_format=channels_last if last else contiguous_format)
    return result if input.ndim == rank + 2 else result[0]


def _spread(input: Tensor, taps: list[int], how: Geometry, extra: Any) -> Shape:
    """The sizes of a transposed convolution's result."""
    each = zip(input.shape[2:], taps, *how[:3], strict=True)
    least = [(n - 1) * s - sum(pair) + gap * (k - 1) + 1 for n, k, s, pair, gap in each]
    added = per_dimension("output_padding", extra, len(taps), 0)
    if any(x >= max(s, gap) for x, s, gap in zip(added, how.strides, how.dilation, strict=True)):
        raise InvalidError(f"output_padding {list(added)} must be below the stride or the dilation")
    return tuple(n + x for n, x in zip(least, added, strict=True))


def _plain(rank: int) -> Any:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Any = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        """The sum over each window of `input`, times each filter of `weight`."""
        return _convolve(rank, input, weight, bias, (stride, padding, dilation, groups), None)

    return composite(named(f"conv{rank}d")(function))


def _opposite(rank: int) -> Any:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        """The gradient of the convolution with these arguments, for its input."""
        settings = stride, padding, dilation, groups
        return _convolve(rank, input, weight, bias, settings, output_padding)

    return composite(named(f"conv_transpose{rank}d")(function))


def _examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(2, 2, 4, 5), t(3, 2, 2, 3), bias, padding=1) for bias in (None, t(3))]


conv1d, conv2d = _plain(1), register(_DTYPES, _examples)(_plain(2))
conv_transpose1d, conv_transpose2d = _opposite(1), _opposite(2)
