"""Window functions of `M` samples, as in `torch.signal.windows`.

They are symmetric, which suits a filter. With `sym=False` they are periodic, which suits `stft`.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import pi
from typing import Any, Unpack

from flowjit._pickling import publish as _publish
from flowjit.core import arguments
from flowjit.core.arguments import Options, require_range
from flowjit.core.composite import checked
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, F64
from flowjit.ops.fft import windows as _shapes

__all__ = [
    *("bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine"),
    *("general_hamming", "hamming", "hann", "kaiser", "nuttall"),
]


def _check(op: str, M: int, options: Options) -> None:
    require_range("M", M, 0)
    if (dtype := arguments.dtype(op, options.get("dtype"), F32)) not in (F32, F64):
        raise InvalidError(f"dtype must be float32 or float64, not {dtype.name}")


def _require_positive(name: str, value: float) -> None:
    if value <= 0:
        raise InvalidError(f"{name} must be positive, not {value}")


def _window(op: str, M: int, sym: bool, shape: _shapes.Shape, options: Options) -> Tensor:
    _check(op, M, options)
    return _shapes.window(op, M, not sym, shape, options)


def _span(M: int, sym: bool) -> int:
    """The distance between the ends of the symmetric window, in samples."""
    return M - 1 if sym or M == 1 else M


@checked
def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle that starts at 0.

    >>> flow.signal.windows.bartlett(5)
    tensor([0.0000, 0.5000, 1.0000, 0.5000, 0.0000])
    """
    return _window("bartlett", M, sym, _shapes.triangle, options)


@checked
def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's sum of three cosines."""
    return _window("blackman", M, sym, _shapes.cosine_sum(_shapes.BLACKMAN), options)


@checked
def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Half a period of a cosine, which reaches 0 half a sample beyond each end."""
    angle = pi / 2 * _span(M, sym) / max(_span(M, sym) + 1, 1)
    return _window("cosine", M, sym, lambda x: (x * angle).cos(), options)


@checked
def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """It falls by a factor of e in each `tau` samples from `center`, by default the middle."""
    _check("exponential", M, options)
    _require_positive("tau", tau)
    if sym and center is not None:
        raise InvalidError(f"center must be None for a symmetric window, not {center}")
    peak = _span(M, sym) / 2 if center is None else center
    return _shapes.tabulate("exponential", M, lambda k: ((k - peak).abs() / -tau).exp(), options)


@checked
def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell curve with a standard deviation of `std` samples."""
    _require_positive("std", std)
    reach = _span(M, sym) / 2 / std
    return _window("gaussian", M, sym, lambda x: ((x * reach).square() * -0.5).exp(), options)


@checked
def general_cosine(M: int, *, a: Any, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """The sum of the cosines of 0, 1, 2, ... periods around the middle, with the weights `a`."""
    if not isinstance(a, Iterable):
        raise arguments.wrong_type("general_cosine", "a", "a list or tuple of numbers", a)
    if not (weights := [arguments.number("general_cosine", "each of a", x) for x in a]):
        raise InvalidError("a must not be empty")
    return _window("general_cosine", M, sym, _shapes.cosine_sum(weights), options)


@checked
def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`general_cosine` with the weights `alpha` and `1 - alpha`."""
    return _window("general_hamming", M, sym, _shapes.cosine_sum((alpha, 1 - alpha)), options)


@checked
def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that starts at 0.08."""
    return _window("hamming", M, sym, _shapes.cosine_sum((0.54, 0.46)), options)


@checked
def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that starts at 0."""
    return _window("hann", M, sym, _shapes.cosine_sum((0.5, 0.5)), options)


@checked
def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
    require_range("beta", beta, 0)
    return _window("kaiser", M, sym, _shapes.kaiser_bessel(beta), options)


@checked
def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Nuttall's sum of four cosines, with the lowest side lobes."""
    weights = 0.3635819, 0.4891775, 0.1365995, 0.0106411
    return _window("nuttall", M, sym, _shapes.cosine_sum(weights), options)


_publish(__name__)
