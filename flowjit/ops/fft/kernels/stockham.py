"""The routine for all Fourier transforms. Lengths, directions and kinds are run-time sizes.

It copies a group of rows to scratch memory, with the real and imaginary parts apart and the rows
innermost. Stockham's passes go back and forth between two such copies, and leave the result in
order. So every pass reads and writes whole vectors, and stays in the cache.

A group of long rows would not fit there. Such a row is taken alone, as a matrix whose columns fill
the vectors: the four-step method transforms those, transposes, and transforms the columns again.

A real row of even length is transformed as half as many complex numbers. A length with a factor
that is not among `RADICES` becomes a convolution of a longer one, by Bluestein's method.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from flowjit.ir.dtypes import F64, I64, DType
from flowjit.ir.loop_builder import RoutineBuilder, Size, Tile, round_down
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, apply, cast, const, eq, index, is_const, minimum, ne, select
from flowjit.ops.fft.kernels.butterflies import Complex, butterfly

# In the order of their passes. The first has the shortest vector loops, so it should be large.
RADICES = 8, 7, 5, 4, 3, 2
_UNROLL = 4  # For the loops that copy scalars, which LLVM is told not to unroll.
# How a batch element gets its parallelism: from several rows, from the columns of one row, or from
# a GPU's threads, which can share out any pass.
Strategy = Literal["group", "four_step", "threads"]
_Move = Callable[[Expr, Expr], None]  # Takes an element's index in the tensor, and in a copy.


def rows_in_group(dtype: DType, strategy: Strategy) -> int:
    """A cache line's worth, which is also the widest vector."""
    return 64 // dtype.itemsize if strategy == "group" else 1


class Sizes(NamedTuple):
    """The routine's sizes, which the counts of passes follow: see `lengths.passes_for`."""

    run: int  # The rows that are evenly spaced in memory. A group lies within one such run.
    stride: int  # Between the elements of a row. If it is not 1, neighbouring rows are adjacent.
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
        run, self.stride, self.plane, *more = map(b.size, Sizes._fields)
        self.n, self.length, self.padded, self.columns, self.bins, *flags = more
        real_input, real_output, inverse, self.scaling, adjoint = flags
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
        self.width = rows_in_group(dtype, strategy)
        self.present = b.let(minimum(run - apply("rem", self.first, run), self.width), "present")
        # In a group, each vector of imaginary parts follows its real ones, which saves registers.
        self.imag = index(self.width) if self.width > 1 else self.plane
        self.pitch = 2 * self.width if self.width > 1 else 1
        self.is_packed = b.let(self.length < self.n, "is_packed")
        self.is_two_sided = b.let(self.bins > (self.n >> 1) + 1, "is_two_sided")
        self.current = b.variable(index(0), "current")  # Where the copy with the values starts.

    def number(self, value: float) -> Expr:
        return const(self.dtype, value)

    def sign(self, is_negative: Expr) -> Expr:
        return self.b.let(select(is_negative, self.number(-1), 1.0), "sign")

    def read(self, start: Expr, lane: Expr) -> Complex:
        parts = start, start + self.imag
        return Complex(*(self.b.load(self.scratch, x + lane) for x in parts))

    def write(self, start: Expr, lane: Expr, z: Complex) -> None:
        self.b.store(self.scratch, start + lane, z.real)
        self.b.store(self.scratch, start + self.imag + lane, z.imag)

    def at(self, k: Size) -> Expr:
        return self.current + k * self.pitch

    @contextmanager
    def to_other_copy(self) -> Iterator[Expr]:
        """Where the block writes. That copy then has the values."""
        other = self.b.let(self.plane * 2 - self.current, "other")
        yield other
        self.b.assign(self.current, other)

    def entry(self, table: Buffer, k: Expr) -> Complex:
        return Complex(self.b.load(table, k * 2), self.b.load(table, k * 2 + 1))

    def planar_entry(self, table: Buffer, start: Size, count: Expr, k: Expr) -> Complex:
        """From a table with `count` real parts and then the imaginary ones, which suits vectors."""
        return Complex(self.b.load(table, start + k), self.b.load(table, start + count + k))

    @contextmanager
    def grid(self, count: Size, lanes: Size) -> Iterator[tuple[Expr, Expr]]:
        """Independent iterations. A CPU vectorises the lanes, and a GPU shares out all of them."""
        b = self.b
        if is_const(index(lanes), 1):
            with b.loop("k", 0, count, kind="vector") as k:
                yield k, index(0)
        elif self.strategy == "threads":
            with b.loop("i", 0, count * lanes, kind="vector") as i:
                k = b.let(apply("quot", i, lanes), "k")
                yield k, b.let(i - k * lanes, "lane")
        else:
            with b.loop("k", 0, count) as k, b.loop("lane", 0, lanes, kind="vector") as lane:
                yield k, lane

    def unrolled(self, start: Size, stop: Expr, body: Callable[[Expr], None]) -> None:
        b = self.b
        whole = b.let(start + round_down(stop - start, _UNROLL), "whole")
        with b.loop("k", start, whole, _UNROLL) as k:
            for more in range(_UNROLL):
                body(k + more)
        with b.loop("k", whole, stop) as k:
            body(k)

    def each_of_row(self, count: Expr, move: _Move, writes_pairs: bool = False) -> None:
        """Moves `count` elements of a row that is taken alone."""
        if writes_pairs and self.strategy == "four_step":  # A CPU has no vector store at stride 2.
            return self.unrolled(0, count, lambda k: move(self.first * count + k, k))
        with self.grid(count, 1) as (k, _):
            move(self.first * count + k, k)

    def each_of_columns(self, count: Expr, move: _Move) -> None:
        """Moves `count` elements of each of a group's rows, which are columns in the tensor."""
        b, stride = self.b, self.stride
        within = b.let(apply("rem", self.first, stride), "within")
        origin = b.let((self.first - within) * count + within, "origin")
        with b.loop("k", 0, count) as k:
            self.unrolled(
                0, self.present, lambda x: move(origin + k * stride + x, k * self.pitch + x)
            )

    def each_of_rows(
        self,
        count: Expr,
        has_reals: Expr,
        move_real: _Move,
        move_pair: _Move,
        move_dense_group: Callable[[], None],
        writes_pairs: bool = False,
    ) -> None:
        """Moves `count` elements of each row, in the way that suits the strategy and the layout."""
        b = self.b
        if self.strategy == "group":
            with b.when(eq(self.stride, 1)):
                move_dense_group()
            with b.otherwise():
                self.each_of_columns(count, move_pair)
        else:
            with b.when(has_reals):
                self.each_of_row(count, move_real)
            with b.otherwise():
                self.each_of_row(count, move_pair, writes_pairs)

    def copy_transposed(self, target: Tile, source: Tile, rows: Expr, columns: Expr) -> None:
        b, (to, to_start, to_pitch), (of, of_start, of_pitch) = self.b, target, source
        with b.loop("row", 0, rows, kind="vector") as row:
            with b.loop("column", 0, columns, kind="vector") as column:
                value = b.load(of, row * of_pitch + of_start + column)
                b.store(to, column * to_pitch + to_start + row, value)

    def group_tiles(self, tensor: Buffer, count: Expr, is_real: Expr) -> tuple[Tile, Tile, Expr]:
        """A group's dense rows in a tensor and in the current copy, and the numbers in each."""
        numbers = self.b.let(select(is_real, count, count * 2), "numbers")
        pitch = self.b.let(select(is_real, index(self.pitch), self.width), "pitch")
        own = self.scratch, self.current, pitch
        return (tensor, self.first * numbers, numbers), own, numbers

    def rescale(self, count: Expr, real: Expr, imag: Expr) -> None:
        """Multiplies the two parts by these factors, which a transposing copy cannot do."""
        with self.b.when(ne(real, 1.0) | ne(imag, 1.0)), self.grid(count, self.width) as (k, lane):
            z = self.read(self.at(k), lane)
            self.write(self.at(k), lane, Complex(z.real * real, z.imag * imag))

    def clear(self, start: Size, count: Expr) -> None:
        with self.grid(count, self.width) as (k, lane):
            self.write(self.at(start + k), lane, Complex(self.number(0), self.number(0)))

    def load(self) -> None:
        """The inverse transform is the forward one, between two conjugations."""
        b, sign = self.b, self.sign(self.inverse & ~self.real_input)
        count = b.let(select(self.real_output, self.bins, self.length), "count")
        has_reals = b.let(self.real_input & ~self.is_packed, "has_reals")

        def move_real(i: Expr, own: Expr) -> None:
            b.store(self.scratch, own, b.load(self.input, i))

        def move_pair(i: Expr, own: Expr) -> None:
            z = self.entry(self.input, i)
            self.write(index(0), own, Complex(z.real, z.imag * sign))

        def move_dense_group() -> None:
            tensor, own, numbers = self.group_tiles(self.input, count, has_reals)
            self.copy_transposed(own, tensor, self.present, numbers)
            self.rescale(count, self.number(1), sign)

        # Absent rows are computed too, and stale values there could be slow subnormals.
        with b.when(has_reals | (self.present < self.width)):
            self.clear(0, count)
        self.each_of_rows(count, has_reals, move_real, move_pair, move_dense_group)

    def store(self) -> None:
        b, n = self.b, cast(self.n, F64)
        divisor = select(eq(self.scaling, 2), n, select(eq(self.scaling, 1), apply("sqrt", n), 1.0))
        # `untangle` doubles a real input's spectrum. In an adjoint, most bins stand for two.
        halves = (self.real_input & self.is_packed) | (self.real_output & self.adjoint)
        factor = select(halves, const(F64, 0.5), 1.0)
        factor = select(self.real_input & self.adjoint, factor * 2.0, factor)
        scale = b.let(cast(factor / divisor, self.dtype), "scale")
        signed = b.let(scale * self.sign(self.inverse & ~self.real_output), "signed")
        count = b.let(select(self.real_input, self.bins, self.length), "count")
        has_reals = b.let(self.real_output & ~self.is_packed, "has_reals")

        def move_real(i: Expr, own: Expr) -> None:
            b.store(self.output, i, b.load(self.scratch, self.current + own) * scale)

        def move_pair(i: Expr, own: Expr) -> None:
            z = self.read(self.current, own)
            b.store(self.output, i * 2, z.real * scale)
            b.store(self.output, i * 2 + 1, z.imag * signed)

        def move_dense_group() -> None:
            self.rescale(count, scale, signed)
            tensor, own, numbers = self.group_tiles(self.output, count, has_reals)
            self.copy_transposed(tensor, own, numbers, self.present)

        self.each_of_rows(
            count, has_reals, move_real, move_pair, move_dense_group, writes_pairs=True
        )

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
        b, count = self.b, self.length + 1

        def both(k: Expr, x: Complex, partner: Complex) -> tuple[Complex, Complex]:
            even, difference = (f(partner.conjugate()).computed(b) for f in (x.plus, x.minus))
            root = self.planar_entry(self.real_twiddles, 0, count, k)
            odd = difference.times(root.times_minus_i().scaled(sign).computed(b)).computed(b)
            return even.plus(odd), even.minus(odd).conjugate()

        with self.to_other_copy() as other:
            # A vector cannot be stored backwards, so the four-step method computes each bin alone.
            if self.strategy == "four_step":
                with self.grid(count, 1) as (k, _):
                    x, partner = (
                        self.read(self.current, k),
                        self.read(self.current, self.length - k),
                    )
                    self.write(other, k, both(k, x, partner)[0])
                return
            with self.grid((self.length >> 1) + 1, self.width) as (k, lane):
                ends = k, self.length - k
                results = both(k, *(self.read(self.at(x), lane) for x in ends))
                for end, z in zip(ends, results, strict=True):
                    self.write(other + end * self.pitch, lane, z)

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

    @contextmanager
    def butterflies(self, count: Expr, span: Expr) -> Iterator[tuple[Expr, Expr]]:
        """A `grid` for a pass, each of whose `count` steps covers `span` of a copy."""
        b = self.b
        if self.strategy != "group":
            with self.grid(count, span) as indices:
                yield indices
            return
        # One flat loop. Setting up an inner one would cost as much as a butterfly.
        k, offset = b.variable(index(0), "k"), b.variable(index(0), "offset")
        with b.loop("i", 0, count * span, self.pitch):
            with b.loop("lane", 0, self.width, kind="vector") as lane:
                yield k, offset + lane
            wraps = b.let(eq(offset + self.pitch, span), "wraps")
            b.assign(k, k + cast(wraps, I64))
            b.assign(offset, select(wraps, 0, offset + self.pitch))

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
                with self.to_other_copy() as other, self.butterflies(count, lanes) as (k, lane):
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
            with b.when(is_first):
                self.transpose(rows, columns)
                with self.grid(self.padded, 1) as (k, _):
                    root = self.planar_entry(self.twiddles, (rows + columns) * 2, self.padded, k)
                    self.write(self.current, k, self.read(self.current, k).times(root))

    def transpose(self, rows: Expr, columns: Expr) -> None:
        with self.to_other_copy() as other, self.b.loop("part", 0, 2) as part:
            to, of = (self.b.let(x + part * self.imag, "start") for x in (other, self.current))
            self.copy_transposed(
                (self.scratch, to, rows), (self.scratch, of, columns), rows, columns
            )

    def multiply(self, by: Size, count: Expr, sign: Expr) -> None:
        """By the chirps from entry `by` on, after a conjugation if `sign` is -1."""
        with self.to_other_copy() as other, self.grid(count, self.width) as (k, lane):
            z = self.read(self.at(k), lane)
            z = Complex(z.real, self.b.let(z.imag * sign))
            chirp = self.planar_entry(self.chirps, by, self.length + self.padded, k)
            self.write(other + k * self.pitch, lane, z.times(chirp))

    def transform(self) -> None:
        """Bluestein's method runs the passes twice, with a product before, between and after."""
        b = self.b
        convolves = b.let(self.length < self.padded, "convolves")
        with b.when(convolves):
            self.multiply(0, self.length, self.number(1))
            self.clear(self.length, self.padded - self.length)
        with b.loop("round", 0, cast(convolves, I64) + 1) as round_:
            if self.strategy == "four_step":
                self.four_step()
            else:
                self.run_passes(self.padded, index(self.pitch), self.passes, 0)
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
