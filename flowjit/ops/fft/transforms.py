"""A Fourier transform over any dimensions, of which each function in `flowjit.fft` is a case."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from flowjit.core.composite import Ints, as_float, axis, composite, require_choice
from flowjit.core.errors import InvalidError
from flowjit.core.modes import varies
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, F64, HALVES, complex_type
from flowjit.ir.sizes import pinned
from flowjit.ops.fft.kernels.transform import Transform, takes_columns, transform
from flowjit.ops.shape.complex_views import view_as_complex, view_as_real
from flowjit.ops.shape.repeat_pad import constant_pad_nd

# Which side is real. The other then has only the first n // 2 + 1 bins, along the last of `dim`.
Real = Literal["input", "output", None]


def _lengths(
    input: Tensor, s: Sequence[int] | None, dim: Sequence[int] | None, real: Real
) -> dict[int, int]:
    """The length of the signal along each dimension that is transformed."""
    shape = input._layout.shape
    if dim is None:
        if s is not None and len(s) > len(shape):
            raise InvalidError(f"s is {list(s)}, but input has only {len(shape)} dimensions")
        dim = range(0 if s is None else len(shape) - len(s), len(shape))
    if dim and not shape:
        raise IndexError(f"dim is {list(dim)}, but input is a 0-d tensor")
    dims = [axis(input, x) for x in dim]
    if len(set(dims)) < len(dims):
        raise InvalidError(f"dim {list(dim)} names a dimension twice")
    if s is not None and len(s) != len(dims):
        raise InvalidError(f"s {list(s)} must have an entry for each of dim, {list(dim)}")
    if real and not dims:
        raise InvalidError("there must be a dimension to transform, but dim is empty")
    lengths = {}
    for k, n in zip(dims, s or [-1] * len(dims), strict=True):
        own = 2 * (shape[k] - 1) if real == "output" and k == dims[-1] else shape[k]
        lengths[k] = pinned(own if n == -1 else n)
        if lengths[k] < 1:
            raise InvalidError(f"the length along dim {k} must be positive, not {lengths[k]}")
    return lengths


def _as_rows(x: Tensor, dim: int, to: int, length: int) -> Tensor:
    """Moves `dim` to `to`, and cuts it or pads it with zeros."""
    x = x if dim == to else x.movedim(dim, to)
    missing = length - x._layout.shape[to]
    if missing > 0:
        return constant_pad_nd(x, (0, 0) * (x.ndim - 1 - to) + (0, missing))
    return x.narrow(to, 0, length) if missing else x


def fourier(
    input: Tensor,
    s: Sequence[int] | None,
    dim: Sequence[int] | None,
    norm: str | None,
    inverse: bool = False,
    real: Real = None,
) -> Tensor:
    """One dimension at a time. The real side's comes first or last."""
    require_choice("norm", norm, None, "backward", "forward", "ortho")
    if input.dtype in HALVES:
        raise RuntimeError(f"input must be of single or double precision, not {input.dtype.name}")
    if real == "input" and input.is_complex():
        raise RuntimeError(f"input must be real, not {input.dtype.name}")
    lengths, x = _lengths(input, s, dim, real), as_float(input)
    if not lengths:
        return x.to(complex_type(x.dtype))
    if real == "output":
        x = x.to(complex_type(x.dtype))
    scaling = 1 if norm == "ortho" else 2 * (inverse != (norm == "forward"))
    order, last, is_real = [*lengths], x.ndim - 1, not x.is_complex()
    # Ending at the last dimension leaves the result contiguous.
    order = (
        [order[-1], *sorted(order[:-1])] if real == "input" else order if real else sorted(order)
    )
    x = x if is_real else view_as_real(x)
    for k in order:
        n, to_real = lengths[k], real == "output" and k == order[-1]
        bins = n // 2 + 1 if to_real or (real and is_real) else n
        count = 0 if is_real or to_real else prod(x._layout.shape[k + 1 : -1])
        at = k if not varies(count) and takes_columns(n, count, x._layout.device) else last
        kind = Transform(n, bins, is_real, to_real, inverse, scaling, later_dims=last - at)
        x = transform(_as_rows(x, k, at, n if is_real else bins), kind)
        x, is_real = x if k == at else x.movedim(at, k), to_real
    x = x.contiguous() if len(order) > 1 else x
    return x if is_real else view_as_complex(x)


def _examples(function: Any, make: Samples) -> list[Tensor]:
    """Long rows have a kernel of their own, and Bluestein's tables need it in float64 too."""
    as_long = Transform(12, 12, columns=3)
    long = [transform(make(12, 2, dtype=x), as_long).to(make.dtype) for x in (make.dtype, F64)]
    short = function(make(2, 11), (3, 11)), function(make(2), dim=())
    return [*map(view_as_real, short), *long]


@composite("out", (F32, F64), _examples, name="fft.fftn", listed_as="fft.fftn")
def fftn(
    input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
) -> Tensor:
    """The transform over `dim`, which is by default the last `len(s)` dimensions, or all.

    Each is first cut, or padded with zeros, to its length in `s`, where -1 leaves it as it is.
    """
    return fourier(input, s, dim, norm)
