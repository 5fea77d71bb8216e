"""The standard's Fourier transforms, which are those of `flowjit.fft` under other keywords."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import flowjit as flow
from flowjit._pickling import publish as _publish
from flowjit.array_api._axes import dim_of, dims_of
from flowjit.array_api._dtypes import as_floating
from flowjit.array_api._manipulation import roll
from flowjit.core.composite import Ints, checked
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F64, DType

__all__ = [
    *("fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn"),
    *("fftfreq", "rfftfreq", "fftshift", "ifftshift"),
]


def _along_one(name: str) -> Any:
    run: Callable[..., Tensor] = getattr(flow.fft, name)

    def transform(
        x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str | None = "backward"
    ) -> Tensor:
        return run(as_floating(x), n, dim_of(axis, x), norm)

    transform.__doc__ = f"As `flowjit.fft.{name}`."
    return checked(transform, name)


def _along_several(name: str) -> Any:
    run: Callable[..., Tensor] = getattr(flow.fft, name)

    def transform(
        x: Tensor,
        /,
        *,
        s: Ints | None = None,
        axes: Ints | None = None,
        norm: str | None = "backward",
    ) -> Tensor:
        return run(as_floating(x), s, None if axes is None else dims_of(axes, x.ndim), norm)

    transform.__doc__ = f"As `flowjit.fft.{name}`."
    return checked(transform, name)


fft, ifft, rfft, irfft, hfft, ihfft = map(
    _along_one, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
)
fftn, ifftn, rfftn, irfftn = map(_along_several, ("fftn", "ifftn", "rfftn", "irfftn"))


@checked
def fftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Any = None) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart."""
    return flow.fft.fftfreq(n, d, dtype=dtype or F64, device=device)


@checked
def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that are `d` apart."""
    return flow.fft.rfftfreq(n, d, dtype=dtype or F64, device=device)


def _shifted(x: Tensor, axes: Ints | None, sign: int) -> Tensor:
    dims = dims_of(axes, x.ndim)
    return roll(x, [sign * (x.shape[dim] // 2) for dim in dims], axis=dims)


@checked
def fftshift(x: Tensor, /, *, axes: Ints | None = None) -> Tensor:
    """Puts the bins in order of frequency, along these axes or all."""
    return _shifted(x, axes, 1)


@checked
def ifftshift(x: Tensor, /, *, axes: Ints | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


_publish(__name__)
