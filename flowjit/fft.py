"""Discrete Fourier transforms of any length, as in `torch.fft`."""

from __future__ import annotations

from typing import Unpack

from flowjit._pickling import publish as _publish
from flowjit.core.arguments import Options, require_range
from flowjit.core.composite import Ints, axis, checked
from flowjit.core.decorators import F
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ops.fft.transforms import fftn as fftn
from flowjit.ops.fft.transforms import fourier
from flowjit.ops.fft.windows import tabulate

__all__ = [
    *("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"),
    *("fft2", "ifft2", "rfft2", "irfft2", "hfft2", "ihfft2"),
    *("fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"),
    *("fftfreq", "rfftfreq", "fftshift", "ifftshift"),
]


def _op(function: F) -> F:
    name = function.__name__
    op = checked(function, f"fft.{name}", out_form=True)
    op.__name__ = op.__qualname__ = name  # Errors show the longer name, and a pickle this one.
    return op


def _length(n: int | None) -> tuple[int] | None:
    if n is None:
        return None
    require_range("n", n, 1)
    return (n,)


@_op
def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform along `dim`, after cutting or zero-padding it to length `n`.

    `norm` says which direction is divided by `n`: "backward", which is the default, or "forward".
    With "ortho", both are divided by its square root.

    >>> flow.fft.fft(flow.tensor([1.0, 2.0, 4.0, 0.0]))
    tensor([ 7.+0.j, -3.-2.j,  3.+0.j, -3.+2.j])
    """
    return fourier(input, _length(n), (dim,), norm)


@_op
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return fourier(input, _length(n), (dim,), norm, inverse=True)


@_op
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The first `n // 2 + 1` bins of a real signal's `fft`. The others are their conjugates."""
    return fourier(input, _length(n), (dim,), norm, real="input")


@_op
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`. Give an odd `n`: the default is `2 * (input.size(dim) - 1)`."""
    return fourier(input, _length(n), (dim,), norm, inverse=True, real="output")


@_op
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real `fft` of a Hermitian signal, from its first half. `n` is as in `irfft`."""
    return fourier(input, _length(n), (dim,), norm, real="output")


@_op
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return fourier(input, _length(n), (dim,), norm, inverse=True, real="input")


@_op
def fft2(
    input: Tensor, s: Ints | None = None, dim: Ints = (-2, -1), norm: str | None = None
) -> Tensor:
    """`fftn`, by default over the last two dimensions."""
    return fourier(input, s, dim, norm)


@_op
def ifft2(
    input: Tensor, s: Ints | None = None, dim: Ints = (-2, -1), norm: str | None = None
) -> Tensor:
    """`ifftn`, by default over the last two dimensions."""
    return fourier(input, s, dim, norm, inverse=True)


@_op
def rfft2(
    input: Tensor, s: Ints | None = None, dim: Ints = (-2, -1), norm: str | None = None
) -> Tensor:
    """`rfftn`, by default over the last two dimensions."""
    return fourier(input, s, dim, norm, real="input")


@_op
def irfft2(
    input: Tensor, s: Ints | None = None, dim: Ints = (-2, -1), norm: str | None = None
) -> Tensor:
    """`irfftn`, by default over the last two dimensions."""
    return fourier(input, s, dim, norm, inverse=True, real="output")


@_op
def hfft2(
    input: Tensor, s: Ints | None = None, dim: Ints = (-2, -1), norm: str | None = None
) -> Tensor:
    """`hfftn`, by default over the last two dimensions."""
    return fourier(input, s, dim, norm, real="output")


@_op
def ihfft2(
    input: Tensor, s: Ints | None = None, dim: Ints = (-2, -1), norm: str | None = None
) -> Tensor:
    """`ihfftn`, by default over the last two dimensions."""
    return fourier(input, s, dim, norm, inverse=True, real="input")


@_op
def ifftn(
    input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
) -> Tensor:
    """The inverse of `fftn`."""
    return fourier(input, s, dim, norm, inverse=True)


@_op
def rfftn(
    input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
) -> Tensor:
    """`fftn` of a real signal, with only the first half of the last of `dim`, as in `rfft`."""
    return fourier(input, s, dim, norm, real="input")


@_op
def irfftn(
    input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
) -> Tensor:
    """The inverse of `rfftn`. Give `s` if the last length is odd."""
    return fourier(input, s, dim, norm, inverse=True, real="output")


@_op
def hfftn(
    input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
) -> Tensor:
    """The real `fftn` of a Hermitian signal, from the first half of the last of `dim`."""
    return fourier(input, s, dim, norm, real="output")


@_op
def ihfftn(
    input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
) -> Tensor:
    """The inverse of `hfftn`."""
    return fourier(input, s, dim, norm, inverse=True, real="input")


@_op
def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart.

    >>> flow.fft.fftfreq(4)
    tensor([ 0.0000,  0.2500, -0.5000, -0.2500])
    """
    require_range("n", n, 0)
    return tabulate("fft.fftfreq", n, lambda k: k.where(k < n / 2, k - n) / (n * d), options)


@_op
def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that are `d` apart."""
    require_range("n", n, 0)
    return tabulate("fft.rfftfreq", n // 2 + 1, lambda k: k / (n * d), options)


def _shifted(input: Tensor, dim: Ints | None, sign: int) -> Tensor:
    dims = [axis(input, x) for x in (range(input.ndim) if dim is None else dim)]
    if not (dims and input.ndim):
        raise InvalidError(
            f"dim is {dim} and input has shape {list(input.shape)}: nothing to shift"
        )
    return input.roll([sign * (input.shape[x] // 2) for x in dims], dims)


@_op
def fftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Puts the bins in order of frequency, along `dim` or all dimensions."""
    return _shifted(input, dim, 1)


@_op
def ifftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(input, dim, -1)


_publish(__name__)
