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
from flowjit.ops.fft.kernels.lengths import factors
from flowjit.ops.fft.kernels.tables import cached, roots
from flowjit.ops.shape.cat_split import cat

_FEWEST_COLUMNS = 8  # Fewer would leave most of each vector empty.


class Transform(NamedTuple):
    """A transform of length `n`. If one side is real, the other may have only n // 2 + 1 bins."""

    n: int
    bins: int
    real_input: bool = False
    real_output: bool = False
    inverse: bool = False  # Whether the exponent is positive.
    scaling: int = 0  # The result is divided by this power of the square root of `n`.
    adjoint: bool = False  # Whether it is the transpose of the other real kind.
    later_dims: int = 0  # Of a complex input and output: the dimensions after the transformed one.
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
    dim = len(input.shape) - (1 if kind.real_input else 2) - kind.later_dims
    before, after = input.shape[:dim], input.shape[dim + 1 : -1]
    shape = (*before, n) if kind.real_output else (*before, kind.bins, *after, 2)
    runs, run = (prod(before), prod(after)) if after else (1, prod(before))
    group = stockham.rows_in_group(input.dtype, strategy)
    firsts = build.iota((runs, (run + group - 1) // group), [run, group])
    # An odd number of vectors, so that the planes fall in different sets of the cache.
    plane = (-(-max(padded + 1, kind.bins) * group // 16) | 1) * 16
    flags = kind.real_input, kind.real_output, kind.inverse, kind.scaling, kind.adjoint
    lengths = n, kind.length, padded, columns, kind.bins
    sizes = stockham.Sizes(run, prod(after), plane, *lengths, *map(int, flags))
    arrays = input, twiddles, real_twiddles, chirps, firsts, shape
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


def _planar(pairs: Tensor, dtype: DType) -> Tensor:
    return as_dtype(pairs.t().flatten(), dtype)


def _twiddles(padded: int, columns: int, dtype: DType, device: str) -> Tensor:
    rows = padded // columns
    down = arange(rows, device=device)
    if columns == 1:
        return as_dtype(roots(down, rows), dtype)
    across = arange(columns, device=device)
    sides = as_dtype(cat([roots(down, rows), roots(across, columns)]).flatten(), dtype)
    return cat([sides, _planar(roots((across[:, None] * down).flatten(), padded), dtype)])


def _real_twiddles(n: int, dtype: DType, device: str) -> Tensor:
    return _planar(roots(arange(n // 2 + 1, device=device), n), dtype)


def _chirps(length: int, dtype: DType, device: str) -> Tensor:
    """Bluestein's exp(-πi k² / length), and then its transform as a filter around index 0."""
    padded, k = factors(length, device != "cpu").padded, arange(length, device=device)
    chirp = roots(k * k, 2 * length)
    gap = chirp.new_zeros(padded - 2 * length + 1, 2)
    spectrum = transform(cat([chirp, gap, chirp[1:].flip(0)]), Transform(padded, padded, scaling=2))
    return _planar(cat([chirp, spectrum]), dtype)


def takes_columns(n: int, count: int, device: str) -> bool:
    """Whether `later_dims` may be used, for `count` adjacent columns of `n` complex numbers."""
    return count >= _FEWEST_COLUMNS and factors(n, device != "cpu").strategy == "group"


def transform(input: Tensor, kind: Transform) -> Tensor:
    """Along the last dimension of a real input, and otherwise before `later_dims` and the pairs.

    That dimension must have the length that `kind` needs, and the dtype be float32 or float64.
    """
    place, on_gpu = (input._layout.dtype, input._layout.device), input._layout.device != "cpu"
    _, padded, columns, _ = factors(length := kind.length, on_gpu, kind.columns)
    twiddles = cached(_twiddles, padded, columns, *place)
    real_twiddles = chirps = twiddles  # The routine does not read a table that it has no use for.
    if length < kind.n:
        real_twiddles = cached(_real_twiddles, kind.n, *place)
    if length < padded:
        chirps = cached(_chirps, length, *place)
    return _fft.run((kind, on_gpu), input, twiddles, real_twiddles, chirps)
