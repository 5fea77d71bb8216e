"""Constants and helpers for Winograd's transforms and the two repair kernels."""

from collections.abc import Iterator
from contextlib import contextmanager

from flowjit.ir.dtypes import F32
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.scalar import Expr, const

# A tile has four rows of results, and reads six rows of the input, which become six planes.
ROWS, TAPS, PLANES = 4, 3, 6
# With channels last, the repair sums the channels in runs of this many, as vectors.
CHANNEL_RUN = 16

# The spread of some values is their L1 norm over their largest magnitude: roughly, how many of them
# matter. Below this, a single small factor can make all of a result's own products small.
MIN_SPREAD = 6.0


def within(value: Expr, limits: tuple[float, float]) -> Expr:
    return (value >= limits[0]) & (value <= limits[1])


class RepairBuilder(RoutineBuilder):
    def zero_sums(self, count: int) -> list[Expr]:
        return [self.variable(const(F32, 0), "sum") for _ in range(count)]

    @contextmanager
    def partial_sums(self, totals: list[Expr]) -> Iterator[list[Expr]]:
        """Sums that start at zero, and are added to `totals` at the end of the block."""
        parts = self.zero_sums(len(totals))
        yield parts
        for total, part in zip(totals, parts, strict=True):
            self.assign(total, total + part)
