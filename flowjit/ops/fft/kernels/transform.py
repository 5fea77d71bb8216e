"""The op that transforms rows, with its tables and its gradient."""

from math import prod
from typing import NamedTuple

from flowjit.core.op import Op, as_dtype
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import DType
from flowjit.ir.graph import Value
from flowjit.ir.sizes import pinned
from flowjit.ops.creation import arange
from flowjit.ops.fft.kernels import stockham
from flowjit.ops.fft.kernels.lengths import factors, rows_in_group
from flowjit.ops.fft.kernels.tables import cached, roots
from flowjit.ops.shape.cat_split import cat


class Transform(NamedTuple):
    """A transform of length `n`. If one side is real, the other may have only n // 2 + 1 bins."""

    n: int
    bins: int
    real_input: bool = False
    real_output: bool = False
    inverse: bool = False  # Whether the exponent is positive.
    scaling: int = 0  # The result is divided by this power of the square root of `n`.
    adjoint: bool = False  # Whether it is the transpose of the other real kind.
    columns: int = 0  # If given, a CPU takes four steps with this many, however short the row is.

    @property
    def length(self) -> int:
        """That of the complex transform that computes it."""
        is_packed = (self.real_input or self.real_output) and self.n % 2 == 0
        return self.n // 2 if is_packed else self.n

    def transposed(self) -> "Transform":
        swapped = self._replace(real_input=self.real_output, real_output=self.real_input)
        return swapped._replace(inverse=not self.inverse, adjoint=not self.adjoint)


def _define(
    input: Value, twiddles: Value, real_twiddles: Value, chirps: Value, kind: Transform, gpu: bool
) -> Value:
    kind = Transform(*map(pinned, kind))
    n, (strategy, padded, columns, passes) = kind.n, factors(kind.length, gpu, kind.columns)
    batch = input.shape[: -1 if kind.real_input else -2]
    row = (n,) if kind.real_output else (kind.bins, 2)
    rows, group = prod(batch), rows_in_group(padded, input.dtype) if strategy == "group" else 1
    # An odd number of vectors, so that the planes fall in different sets of the cache.
    plane = (-(-max(padded + 1, kind.bins) * group // 16) | 1) * 16
    sizes = stockham.Sizes(
        rows, group, plane, n, kind.length, padded, columns, *map(int, kind[1:-1])
    )
    firsts = build.iota(((rows + group - 1) // group,), [group])
    arrays = input, twiddles, real_twiddles, chirps, firsts, (*batch, *row)
    routine = stockham.routine(input.dtype, strategy)
    return build.call(routine, firsts.shape, (*sizes, *passes), *arrays)[0]


def _gradient(
    grad: Tensor,
    twiddles: Tensor,
    real_twiddles: Tensor,
    chirps: Tensor,
    kind: Transform,
    gpu: bool,
) -> Tensor:
    return _fft.run((kind.transposed(), gpu), grad, twiddles, real_twiddles, chirps)


_fft: Op = Op(
    "fft",
    _define,
    listed_as="fft.fftn",
    vjp=Vjp("input twiddles real_twiddles chirps kind gpu", input=_gradient),
)


def _first_roots(count: int, order: int, dtype: DType, device: str) -> Tensor:
    return as_dtype(roots(arange(count, device=device), order), dtype)


def _four_step_roots(padded: int, columns: int, dtype: DType, device: str) -> Tensor:
    rows = padded // columns
    down, across = arange(rows, device=device), arange(columns, device=device)
    powers = cat([down * columns, across * rows, (across[:, None] * down).flatten()])
    return as_dtype(roots(powers, padded), dtype)


def _chirps(length: int, dtype: DType, device: str) -> Tensor:
    """Bluestein's exp(-πi k² / length), and then its transform as a filter around index 0."""
    padded, k = factors(length, device != "cpu").padded, arange(length, device=device)
    chirp = roots(k * k, 2 * length)
    gap = chirp.new_zeros(padded - 2 * length + 1, 2)
    spectrum = transform(cat([chirp, gap, chirp[1:].flip(0)]), Transform(padded, padded, scaling=2))
    return as_dtype(cat([chirp, spectrum]), dtype)


def transform(input: Tensor, kind: Transform) -> Tensor:
    """Along the last dimension of a real input, and otherwise along the one before the pairs.

    That dimension must have the length that `kind` needs, and the dtype be float32 or float64.
    """
    place, on_gpu = (input._layout.dtype, input._layout.device), input._layout.device != "cpu"
    _, padded, columns, _ = factors(length := kind.length, on_gpu, kind.columns)
    if columns > 1:
        twiddles = cached(_four_step_roots, padded, columns, *place)
    else:
        twiddles = cached(_first_roots, padded, padded, *place)
    real_twiddles = chirps = twiddles  # The routine does not read a table that it has no use for.
    if length < kind.n:
        real_twiddles = cached(_first_roots, length // 2 + 1, kind.n, *place)
    if length < padded:
        chirps = cached(_chirps, length, *place)
    return _fft.run((kind, on_gpu), input, twiddles, real_twiddles, chirps)
