"""Up to three axes that are folded into one index, and walked a run of the innermost at a time."""

from collections.abc import Iterator
from typing import ClassVar

from flowjit.ir import scalar
from flowjit.ir.kernel import Axis
from flowjit.ir.loop_builder import ceil_div
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, maximum, minimum
from flowjit.lowering.body_builder import Offsets, advance
from flowjit.lowering.cpu.tiling import TiledBuilder

MAX_AXES = 3


class RunTable:
    """The runs of a block of a folded index: each one's place in the block, offset and length."""

    ENTRY: ClassVar = 3  # The words for one run.

    def __init__(self, b: TiledBuilder, entries: Buffer) -> None:
        self.b, self.entries, self.end = b, entries, b.variable(scalar.index(0), "entries")

    def _store(self, place: Expr, offset: Expr, length: Expr) -> None:
        for k, value in enumerate((place, offset, length)):
            self.b.store(self.entries, self.end + k, value)

    def append(self, place: Expr, offset: Expr, length: Expr) -> None:
        self._store(place, offset, length)
        self.b.assign(self.end, self.end + self.ENTRY)

    def runs(self) -> Iterator[list[Expr]]:
        with self.b.loop("run", 0, self.end, self.ENTRY) as run:
            yield [self.b.load(self.entries, run + k) for k in range(self.ENTRY)]


class FoldedAxes:
    def __init__(self, b: TiledBuilder, name: str) -> None:
        self.b, self.middle_count, self.run = b, b.size(f"{name}_middle"), b.size(f"{name}_run")
        levels = (b.per_operand(f"{name}_{x}_stride") for x in ("outer", "middle", "inner"))
        self.outer, self.middle, self.inner = levels

    @staticmethod
    def sizes(axes: list[Axis], unit: Axis) -> list[int]:
        """The run-time arguments that describe these axes."""
        outer, middle, inner = [*[unit] * MAX_AXES, *axes][-MAX_AXES:]
        return [middle.extent, inner.extent, *outer.strides, *middle.strides, *inner.strides]

    def runs(
        self, offsets: Offsets, first: Expr, count: Expr
    ) -> Iterator[tuple[Offsets, Expr, Expr]]:
        """Loops over the runs of a block, and yields each one's offsets, place in it and length."""
        b, runs = self.b, (scalar.apply("quot", first, self.run), ceil_div(first + count, self.run))
        with b.loop("run", *runs) as run:
            outer = b.let(scalar.apply("quot", run, self.middle_count), "outer")
            begins = b.let(run * self.run - first, "begins")
            low = b.let(maximum(begins, 0), "low")
            start = advance(offsets, self.outer, outer)
            start = advance(start, self.middle, run - outer * self.middle_count)
            length = b.let(minimum(begins + self.run, count) - low, "length")
            yield b.move(start, self.inner, low - begins), low, length
