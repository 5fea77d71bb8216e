"""The routine for all Fourier transforms. Lengths, directions and kinds are run-time sizes.

It copies a group of rows to scratch memory, with the real and imaginary parts apart and the rows
innermost. Stockham's passes go back and forth between two such copies, and leave the result in
order. So every pass reads and writes whole vectors, and stays in the cache.

A group of long rows would not fit there. Such a row is taken alone, as a matrix whose columns fill
the vectors: the four-step method transforms those, transposes, and transforms the columns again.

A real row of even length is transformed as half as many complex numbers. A length with a factor
that is not among `RADICES` becomes a convolution of a longer one, by Bluestein's method.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from flowjit.ir.dtypes import F64, I64, DType
from flowjit.ir.loop_builder import RoutineBuilder, Size
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, apply, cast, const, eq, index, is_const, minimum, ne, select
from flowjit.ops.fft.kernels.butterflies import Complex, butterfly

# In the order of their passes. The first pass alone can have short vectors, so it should be large.
RADICES = 8, 7, 5, 4, 3, 2
# The numbers that are copied from one row at a time. Their places in scratch stay in L1.
_TILE = 32
# How a batch element gets its parallelism: from several rows, from the columns of one row, or from
# a GPU's threads, which can share out any pass.
Strategy = Literal["group", "four_step", "threads"]


class Sizes(NamedTuple):
    """The routine's sizes, which the counts of passes follow: see `lengths.passes_for`."""

    rows: int
    group: int  # The most rows in one batch element.
    plane: int  # The scratch memory for the real parts of a group.
    n: int  # The length of the signal.
    length: int  # That of the complex transform: `n`, or half of it.
    padded: int  # That of the passes: `length`, or that of Bluestein's convolution.
    columns: int  # Of the four-step method's matrix, or 1.
    bins: int  # Those of the spectrum that are in the input or the output.
    real_input: int
    real_output: int
    inverse: int
    scaling: int  # The result is divided by this power of the square root of `n`.
    adjoint: int  # Whether it is the transpose of the other real kind.


class _Transform:
    def __init__(self, b: RoutineBuilder, dtype: DType, strategy: Strategy) -> None:
        self.b, self.dtype, self.strategy = b, dtype, strategy
        rows, group, self.plane, self.n, self.length, self.padded, *more = map(
            b.size, Sizes._fields
        )
        self.columns, self.bins, real_input, real_output, inverse, self.scaling, adjoint = more
        self.passes, self.later_passes = ([b.size(f"of_{x}") for x in RADICES] for _ in range(2))
        self.input, self.twiddles, self.real_twiddles, self.chirps = (
            b.array(name, dtype, "in", shared=True)
            for name in ("input", "twiddles", "real_twiddles", "chirps")
        )
        self.first = b.load(b.array("firsts", I64, "in"), 0, name="first")
        self.output = b.array("output", dtype, "out", shared=True)
        self.scratch = b.allocate("planes", dtype, self.plane * 4)
        self.real_input, self.real_output, self.inverse, self.adjoint = (
            b.let(ne(x, 0), f"is_{x.attr}") for x in (real_input, real_output, inverse, adjoint)
        )
        present = minimum(rows - self.first, group)
        self.width = b.let(present, "width") if strategy == "group" else index(1)
        self.is_packed = b.let(self.length < self.n, "is_packed")
        self.is_two_sided = b.let(self.bins > (self.n >> 1) + 1, "is_two_sided")
        self.current = b.variable(index(0), "current")  # Where the copy with the values starts.

    def number(self, value: float) -> Expr:
        return const(self.dtype, value)

    def sign(self, is_negative: Expr) -> Expr:
        return self.b.let(select(is_negative, self.number(-1), 1.0), "sign")

    def read(self, start: Expr, lane: Expr) -> Complex:
        parts = start, start + self.plane
        return Complex(*(self.b.load(self.scratch, x + lane) for x in parts))

    def write(self, start: Expr, lane: Expr, z: Complex) -> None:
        self.b.store(self.scratch, start + lane, z.real)
        self.b.store(self.scratch, start + self.plane + lane, z.imag)

    def at(self, k: Size) -> Expr:
        return self.current + k * self.width

    @contextmanager
    def to_other_copy(self) -> Iterator[Expr]:
        """Where to write. In place, a short vector's load would wait for the store before it."""
        other = self.b.let(self.plane * 2 - self.current, "other")
        yield other
        self.b.assign(self.current, other)

    def entry(self, table: Buffer, k: Expr) -> Complex:
        return Complex(self.b.load(table, k * 2), self.b.load(table, k * 2 + 1))

    @contextmanager
    def grid(self, count: Size, lanes: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Independent iterations. A CPU vectorises the lanes, and a GPU shares out all of them."""
        b = self.b
        if is_const(lanes, 1):
            with b.loop("k", 0, count, kind="vector") as k:
                yield k, index(0)
        elif self.strategy == "threads":
            with b.loop("i", 0, count * lanes, kind="vector") as i:
                k = b.let(apply("quot", i, lanes), "k")
                yield k, b.let(i - k * lanes, "lane")
        else:
            with b.loop("k", 0, count) as k, b.loop("lane", 0, lanes, kind="vector") as lane:
                yield k, lane

    @contextmanager
    def elements(self, count: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """For each of `count` elements of each row: its index in all rows, its own, and its row."""
        b = self.b
        if self.strategy != "group":
            with b.loop("k", 0, count, kind="vector") as k:
                yield self.first * count + k, k, index(0)
            return
        with b.loop("tile", 0, count, _TILE) as tile, b.loop("row", 0, self.width) as row:
            start = b.let((self.first + row) * count, "start")
            with b.loop("k", tile, minimum(tile + _TILE, count)) as k:
                yield start + k, k, row

    def load(self) -> None:
        """The inverse transform is the forward one, between two conjugations."""
        b = self.b
        with b.when(self.real_input & ~self.is_packed), self.elements(self.n) as (i, k, row):
            self.write(self.at(k), row, Complex(b.load(self.input, i), self.number(0)))
        with b.otherwise():
            sign = self.sign(self.inverse & ~self.real_input)
            count = b.let(select(self.real_output, self.bins, self.length), "count")
            with self.elements(count) as (i, k, row):
                z = self.entry(self.input, i)
                self.write(self.at(k), row, Complex(z.real, z.imag * sign))

    def store(self) -> None:
        b, n = self.b, cast(self.n, F64)
        divisor = select(eq(self.scaling, 2), n, select(eq(self.scaling, 1), apply("sqrt", n), 1.0))
        # `untangle` doubles a real input's spectrum. In an adjoint, most bins stand for two.
        halves = (self.real_input & self.is_packed) | (self.real_output & self.adjoint)
        factor = select(halves, const(F64, 0.5), 1.0)
        factor = select(self.real_input & self.adjoint, factor * 2.0, factor)
        scale = b.let(cast(factor / divisor, self.dtype), "scale")
        with b.when(self.real_output & ~self.is_packed), self.elements(self.n) as (i, k, row):
            b.store(self.output, i, b.load(self.scratch, self.at(k) + row) * scale)
        with b.otherwise():
            signed = b.let(scale * self.sign(self.inverse & ~self.real_output), "signed")
            count = b.let(select(self.real_input, self.bins, self.length), "count")
            with self.elements(count) as (i, k, row):
                z = self.read(self.at(k), row)
                b.store(self.output, i * 2, z.real * scale)
                b.store(self.output, i * 2 + 1, z.imag * signed)

    def make_ends_real(self, in_adjoint: float) -> None:
        """Bin 0 of a real signal, and bin n / 2 if n is even, are their own conjugates."""
        weight = self.b.let(select(self.adjoint, self.number(in_adjoint), 1.0), "weight")
        with self.grid(cast(self.is_packed, I64) + 1, self.width) as (k, lane):
            start = self.at(k * self.length)
            real = self.b.load(self.scratch, start + lane)
            self.write(start, lane, Complex(real * weight, self.number(0)))

    def untangle(self, sign: float) -> None:
        """Turns the transform of a real row's pairs into twice its spectrum, or back if `sign` < 0.

        The transforms of the even and the odd samples are the Hermitian part and the rest.
        """
        b, count = self.b, (self.length >> 1) + 1
        with self.to_other_copy() as other, self.grid(count, self.width) as (k, lane):
            x, y = (
                self.read(self.at(k), lane),
                self.read(self.at(self.length - k), lane).conjugate(),
            )
            even, difference = x.plus(y).computed(b), x.minus(y).computed(b)
            twiddle = self.entry(self.real_twiddles, k).times_minus_i().scaled(sign).computed(b)
            odd = difference.times(twiddle).computed(b)
            self.write(other + k * self.width, lane, even.plus(odd))
            self.write(other + (self.length - k) * self.width, lane, even.minus(odd).conjugate())

    @contextmanager
    def conjugate_bins(self) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Where bins k and n - k start, for each k that is less than the other, and a lane."""
        with self.grid((self.n - 1) >> 1, self.width) as (k, lane):
            yield self.at(k + 1), self.at(self.n - 1 - k), lane

    def mirror(self) -> None:
        with self.conjugate_bins() as (low, high, lane):
            self.write(high, lane, self.read(low, lane).conjugate())

    def before_real_output(self) -> None:
        """A two-sided input is a gradient, which takes the transpose of `mirror`."""
        with self.b.when(self.is_two_sided), self.conjugate_bins() as (low, high, lane):
            self.write(low, lane, self.read(low, lane).plus(self.read(high, lane).conjugate()))
        self.make_ends_real(in_adjoint=2.0)
        with self.b.when(self.is_packed):
            self.untangle(-1.0)
        with self.b.otherwise():
            self.mirror()

    def after_real_input(self) -> None:
        with self.b.when(self.is_packed):
            with self.grid(1, self.width) as (_, lane):
                self.write(self.at(self.length), lane, self.read(self.at(0), lane))
            self.untangle(1.0)
        self.make_ends_real(in_adjoint=0.5)
        with self.b.when(self.is_two_sided):
            self.mirror()

    def run_passes(self, length: Expr, width: Expr, passes: list[Expr], table: Size) -> None:
        """Transforms `width` interleaved rows. Their roots of unity start at entry `table`.

        A pass splits each of the `done` transforms of a row into `radix` shorter ones.
        """
        b = self.b
        done = b.variable(index(1), "done")
        for radix, repeats in zip(RADICES, passes, strict=True):
            with b.loop("step", 0, repeats):
                count = b.let(apply("quot", length, done * radix), "count")
                lanes = b.let(done * width, "lanes")
                part = b.let(count * lanes, "part")
                with self.to_other_copy() as other, self.grid(count, lanes) as (k, lane):
                    source = b.let(self.current + k * lanes, "source")
                    target = b.let(other + k * lanes * radix, "target")
                    given = [self.read(source + part * j, lane) for j in range(radix)]
                    for j, z in enumerate(butterfly(b, given)):
                        if j:
                            z = z.times(self.entry(self.twiddles, table + k * done * j))
                        self.write(target + lanes * j, lane, z)
                b.assign(done, done * radix)

    def four_step(self) -> None:
        """The table has the roots for each side of the matrix, then one for each element."""
        b, columns = self.b, self.columns
        rows = b.let(apply("quot", self.padded, columns), "matrix_rows")
        with b.loop("side", 0, 2) as side:
            is_first = b.let(eq(side, 0), "is_first")
            choices = [(rows, columns), (columns, rows), (index(0), rows)]
            choices += zip(self.passes, self.later_passes, strict=True)
            length, width, table, *passes = (b.let(select(is_first, *x)) for x in choices)
            self.run_passes(length, width, passes, table)
            with (
                b.when(is_first),
                self.to_other_copy() as other,
                b.loop("tile", 0, rows, _TILE) as tile,
                b.loop("column", 0, columns) as column,
                b.loop("k", tile, minimum(tile + _TILE, rows)) as k,
            ):
                twiddle = self.entry(self.twiddles, rows + columns + column * rows + k)
                z = self.read(self.current + column, k * columns)
                self.write(other + column * rows, k, z.times(twiddle))

    def multiply(self, by: Size, count: Expr, sign: Expr) -> None:
        """By the chirps from entry `by` on, after a conjugation if `sign` is -1."""
        with self.to_other_copy() as other, self.grid(count, self.width) as (k, lane):
            z = self.read(self.at(k), lane)
            z = Complex(z.real, self.b.let(z.imag * sign))
            self.write(other + k * self.width, lane, z.times(self.entry(self.chirps, by + k)))

    def transform(self) -> None:
        """Bluestein's method runs the passes twice, with a product before, between and after."""
        b = self.b
        convolves = b.let(self.length < self.padded, "convolves")
        with b.when(convolves):
            self.multiply(0, self.length, self.number(1))
            with self.grid(self.padded - self.length, self.width) as (k, lane):
                self.write(self.at(self.length + k), lane, Complex(*[self.number(0)] * 2))
        with b.loop("round", 0, cast(convolves, I64) + 1) as round_:
            if self.strategy == "four_step":
                self.four_step()
            else:
                self.run_passes(self.padded, self.width, self.passes, 0)
            with b.when(convolves):
                by = b.let(select(eq(round_, 0), self.length, 0), "by")
                count = b.let(select(eq(round_, 0), self.padded, self.length), "count")
                self.multiply(by, count, self.number(-1))


@RoutineBuilder.define("fft_{strategy}")
def routine(b: RoutineBuilder, dtype: DType, strategy: Strategy) -> None:
    """A batch element is the group of rows that starts at `firsts`, or that one row."""
    steps = _Transform(b, dtype, strategy)
    steps.load()
    with b.when(steps.real_output):
        steps.before_real_output()
    steps.transform()
    with b.when(steps.real_input):
        steps.after_real_input()
    steps.store()
