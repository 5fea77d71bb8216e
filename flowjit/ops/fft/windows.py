"""Window functions. Each is computed in float64, and rounded once to its dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import pi
from typing import Unpack

from flowjit.core.arguments import Options, require_range
from flowjit.core.composite import composite
from flowjit.core.promotion import default_float
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F64
from flowjit.ops.creation import allocate, arange, finish
from flowjit.ops.pointwise.special import i0e

# A window's values from its positions, which go from -1 to 1 if it is symmetric.
Shape = Callable[[Tensor], Tensor]
BLACKMAN = 0.42, 0.5, 0.08


def cosine_sum(weights: Sequence[float]) -> Shape:
    def shape(x: Tensor) -> Tensor:
        terms = [(x * (pi * k)).cos() * weight for k, weight in enumerate(weights)]
        return sum(terms[1:], terms[0])

    return shape


def triangle(x: Tensor) -> Tensor:
    return 1 - x.abs()


def kaiser_bessel(beta: float) -> Shape:
    def shape(x: Tensor) -> Tensor:
        argument, peak = ((1 - x) * (1 + x)).sqrt() * abs(beta), x.new_full((), abs(beta))
        return i0e(argument) / i0e(peak) * (argument - peak).exp()  # `i0` itself overflows.

    return shape


def tabulate(op: str, count: int, values: Shape, options: Options) -> Tensor:
    """`values` takes the indices from 0 to `count`."""
    result = allocate(op, (count,), default_float(), options)
    if not result.is_floating_point():
        raise RuntimeError(f"dtype must be a floating-point type, not {result.dtype.name}")
    return finish(op, result.copy_(values(arange(count, dtype=F64, device=result.device))), options)


def window(op: str, length: int, periodic: bool, shape: Shape, options: Options) -> Tensor:
    """A periodic window is a symmetric one of one more sample, without its last."""
    require_range("window_length", length, 0)
    half = (length - (not periodic)) / 2
    return tabulate(
        op, length, lambda k: shape((k - half) / half) if length > 1 else k + 1, options
    )


@composite("function")
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine. A `periodic` window suits `stft`, and a symmetric one a filter.

    >>> flow.hann_window(4)
    tensor([0.0000, 0.5000, 1.0000, 0.5000])
    """
    return window("hann_window", window_length, periodic, cosine_sum((0.5, 0.5)), options)


@composite("function")
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha`, minus `beta` times one period of a cosine."""
    return window("hamming_window", window_length, periodic, cosine_sum((alpha, beta)), options)


@composite("function")
def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Blackman's sum of three cosines."""
    return window("blackman_window", window_length, periodic, cosine_sum(BLACKMAN), options)


@composite("function")
def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A triangle that starts at 0."""
    return window("bartlett_window", window_length, periodic, triangle, options)


@composite("function")
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
    return window("kaiser_window", window_length, periodic, kaiser_bessel(beta), options)
