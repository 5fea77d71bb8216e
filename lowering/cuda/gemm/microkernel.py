"""Microkernels: a block's threads hold a tile of sums, and add the product of two slices to it.

A slice is a few steps of K of one factor, in shared memory. Its *lines* are A's rows or B's
columns. A tile's sides are multiples of 64.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import BOOL, F32, HALVES, I32, DType
from flowjit.ir.formulas.basic import is_tf32
from flowjit.ir.kernel import Reduction
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, bitcast, minimum, select
from flowjit.lowering.body_builder import Point
from flowjit.lowering.cuda.grid import THREADS, GridBuilder

SIDE = 64
# With more steps of K in a row, the assembler loads so far ahead that it spills registers.
_UNROLL = 8
FALSE, TRUE = scalar.const(BOOL, False), scalar.const(BOOL, True)


class Format(NamedTuple):
    """The elements of a slice. A thread packs `lanes` of them for every `SIDE` lines."""

    dtype: DType
    on_tensor_cores: bool

    @property
    def lanes(self) -> int:
        return 8 if self.dtype in HALVES else 4

    @property
    def depth(self) -> int:
        return self.lanes * THREADS // SIDE

    def pitch(self, length: int) -> int:
        """The padding sends the threads that read together to different banks."""
        return length + (8 if self.on_tensor_cores else 4)

    def slice_bytes(self, lines: int) -> int:
        by_line = lines * self.pitch(self.depth) if self.dtype in HALVES else 0
        return max(self.depth * self.pitch(lines), by_line) * self.dtype.itemsize

    def packed(self, factor: Expr) -> Expr:
        return factor.args[0] if self.dtype in HALVES else factor


def half_source(factor: Expr) -> DType | None:
    is_widened = factor.op == "cast" and factor.dtype is F32 and factor.args[0].dtype in HALVES
    return factor.args[0].dtype if is_widened else None


def format_for(reduction: Reduction, factors: Sequence[Expr]) -> Format:
    """Tensor cores take only factors that they can hold exactly."""
    left, right = map(half_source, factors)
    if reduction.contraction and left and left is right:
        return Format(left, True)
    is_exact = all(half_source(x) or is_tf32(x) for x in factors)
    return Format(factors[0].dtype, reduction.contraction and is_exact)


class Slice(NamedTuple):
    """Its rows in memory are the steps of K, or for halves that are stored `by_line`, the lines."""

    buffer: Buffer
    start: Expr
    lines: int
    by_line: Expr = FALSE


class Microkernel(ABC):
    """A thread's first sum is at `row` and `column`, and the others at fixed distances from it."""

    row: Expr
    column: Expr
    sums: dict[tuple[int, int], Expr]

    def __init__(
        self, b: GridBuilder, format: Format, reduction: Reduction, rows: int, columns: int
    ) -> None:
        self.b, self.format, self.reduction = b, format, reduction
        self.rows, self.columns = rows, columns

    @abstractmethod
    def multiply(self, lhs: Slice, rhs: Slice) -> None:
        """Adds the product of two whole slices."""

    @abstractmethod
    def scale(self, factor_of: Callable[[Expr], Expr]) -> None:
        """Multiplies each row by a factor."""

    @abstractmethod
    def runs(self) -> Iterator[tuple[int, int, Expr]]:
        """The thread's sums, as vectors along a row, each with its distances from the first."""

    def spill(self, target: Buffer, start: int, pitch: int, top: int = 0) -> None:
        """Writes `SIDE` rows of the tile to shared memory."""
        first = self.b.let(self.row * pitch + self.column + start, "first")
        for i, j, run in self.runs():
            if top <= i < top + SIDE:
                self.b.store(target, first + ((i - top) * pitch + j), run)

    def results(self, staging: Buffer, rows: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Loops over the first `rows` of the thread's column, `own_column`, through shared memory.

        So neighbouring threads write neighbouring results, and the epilogue is emitted once. Yields
        a row, the sums of it and of the next three at a distance of `row_step`, and how many exist.
        """
        b, pitch, step = self.b, self.format.pitch(self.columns), self.row_step
        with b.loop("top", 0, minimum(rows, self.rows), SIDE) as top:
            b.emit(loops.Barrier())
            for own in range(0, self.rows, SIDE):
                with b.when(scalar.eq(top, own)):
                    self.spill(staging, 0, pitch, own)
            b.emit(loops.Barrier())
            stop = b.let(minimum(rows - top, SIDE), "stop")
            with b.loop("i", THREAD >> log2(self.columns), stop, 4 * step, "thread") as i:
                sums = b.load(staging, i * pitch + self.own_column, 4, stride=step * pitch)
                yield b.let(top + i), sums, b.let((stop - i + (step - 1)) >> log2(step), "count")

    @property
    def own_column(self) -> Expr:
        return THREAD & (self.columns - 1)

    @property
    def row_step(self) -> int:
        return THREADS // self.columns


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def staging_bytes(format: Format, dtype: DType, columns: int) -> int:
    return SIDE * format.pitch(columns) * dtype.itemsize


class RegisterTile(Microkernel):
    """A thread has 4 × 4 sums in every 64 × 64. A warp is 4 × 8 threads, which read few banks."""

    def __init__(
        self, b: GridBuilder, format: Format, reduction: Reduction, rows: int, columns: int
    ) -> None:
        super().__init__(b, format, reduction, rows, columns)
        self.row = b.let((((THREAD >> 3) & 3) + (THREAD >> 6) * 4) * 4, "row")
        self.column = b.let(((THREAD & 7) + ((THREAD >> 2) & 8)) * 4, "column")
        places = product(range(0, rows, SIDE), range(4), range(0, columns, SIDE))
        self.sums = {(i + r, j): b.start(reduction.combiner, 4)[0] for i, r, j in places}

    def _pairs(self, lhs: Slice, rhs: Slice, k: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        b = self.b

        def vectors(x: Slice, own: Expr) -> dict[int, Expr]:
            at, step = x.start + own, k * self.format.pitch(x.lines)
            return {i: b.load(x.buffer, at + (step + i), 4) for i in range(0, x.lines, SIDE)}

        groups, right = vectors(lhs, self.row).items(), vectors(rhs, self.column)
        left = {i + r: b.let(x) for i, y in groups for r, x in enumerate(scalar.lanes_of(y))}
        return ((total, left[i], right[j]) for (i, j), total in self.sums.items())

    def multiply(self, lhs: Slice, rhs: Slice) -> None:
        self.reduce(lhs, rhs, (), 0, scalar.index(self.format.depth))

    def reduce(
        self, lhs: Slice, rhs: Slice, factors: Sequence[Expr], start: int, stop: Expr
    ) -> None:
        """Takes some steps of any reduction. Only products, which zeros can pad, overrun `stop`."""
        b, unroll = self.b, _UNROLL if self.reduction.contraction else 1
        with b.loop("k", start, stop, b.variable(scalar.index(unroll))) as k:
            for total, left, right in chain(*(self._pairs(lhs, rhs, k + i) for i in range(unroll))):
                if self.reduction.contraction:
                    b.assign(total, scalar.fma(right, left, total))
                else:
                    known = dict(zip(factors, (left, right), strict=True))
                    b.accumulate(self.reduction, (total,), Point(()), known)

    def scale(self, factor_of: Callable[[Expr], Expr]) -> None:
        factors = {i: factor_of(self.row + i) for i, j in self.sums if not j}
        for (i, _), total in self.sums.items():
            self.b.assign(total, total * factors[i])

    def runs(self) -> Iterator[tuple[int, int, Expr]]:
        return ((i, j, total) for (i, j), total in self.sums.items())


class TensorCoreTile(Microkernel):
    """The warps are 2 × 4, and each has 16 × 16 sums in every 32 × 64, as two tiles of `mma`."""

    def __init__(
        self, b: GridBuilder, format: Format, reduction: Reduction, rows: int, columns: int
    ) -> None:
        super().__init__(b, format, reduction, rows, columns)
        self.warp_row, self.warp_column = b.let((THREAD >> 1) & 16), b.let((THREAD >> 6) * 16)
        self.group, self.member = b.let((THREAD >> 2) & 7, "group"), b.let(THREAD & 3, "member")
        self.row = b.let(self.warp_row + self.group, "row")
        self.column = b.let(self.warp_column + self.member * 2, "column")
        places = product(range(0, rows, 32), range(0, columns, SIDE), (0, 8))
        self.sums = {(i, j + c): b.start(reduction.combiner, 4)[0] for i, j, c in places}

    def _fragments(self, x: Slice, first: Expr, apart: int, k: int, is_a: bool) -> dict[int, Expr]:
        """The four words of each 16 lines. A's go through the lines first, and B's through K."""
        b, pitch, starts = self.b, self.format.pitch(x.lines), range(0, x.lines, apart)
        if self.format.dtype is F32:
            down, deeper = (scalar.ramp(4) & 1, scalar.ramp(4) >> 1)[:: 1 if is_a else -1]
            at = b.let(x.start + first + self.group + self.member * pitch)
            lanes = down * 8 + deeper * (4 * pitch)
            words = (b.load(x.buffer, at + (k * pitch + i) + lanes, 4) for i in starts)
            return {i: b.let(bitcast(y, I32)) for i, y in zip(starts, words, strict=True)}
        down, deeper = (THREAD & 8, (THREAD >> 1) & 8)[:: 1 if is_a else -1]
        line_pitch = self.format.pitch(self.format.depth)
        along = b.let(select(x.by_line, scalar.index(line_pitch), 1), "along")
        across = b.let(select(x.by_line, scalar.index(1), pitch), "across")
        row = (THREAD & 7) * select(x.by_line, along, across)
        at = b.let(x.start + (first + down) * along + (deeper + k) * across + row)
        found = {i: b.declare("fragment", I32, 4) for i in starts}
        for i, variable in found.items():
            b.emit(loops.LoadMatrices(variable, x.buffer, at + along * i, ~x.by_line))
        return found

    def multiply(self, lhs: Slice, rhs: Slice) -> None:
        for k in range(0, self.format.depth, self.format.depth // 2):
            left = self._fragments(lhs, self.warp_row, 32, k, is_a=True)
            right = self._fragments(rhs, self.warp_column, SIDE, k, is_a=False)
            for (i, j), total in self.sums.items():
                words = scalar.half(right[j & -SIDE], j >> 3 & 1)
                self.b.emit(loops.Mma(total, left[i], words, total, self.format.dtype))

    def scale(self, factor_of: Callable[[Expr], Expr]) -> None:
        rows = self.row + (scalar.ramp(4) >> 1) * 8
        factors = {i: factor_of(rows + i) for i, j in self.sums if not j}
        for (i, _), total in self.sums.items():
            self.b.assign(total, total * factors[i])

    def runs(self) -> Iterator[tuple[int, int, Expr]]:
        for ((i, j), total), which in product(self.sums.items(), (0, 1)):
            yield i + 8 * which, j, scalar.half(total, which)


def microkernel(
    b: GridBuilder, format: Format, reduction: Reduction, rows: int, columns: int
) -> Microkernel:
    kind = TensorCoreTile if format.on_tensor_cores else RegisterTile
    return kind(b, format, reduction, rows, columns)
