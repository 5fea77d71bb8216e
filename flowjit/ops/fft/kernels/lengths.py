"""Chooses how to transform a length. That alone decides the rounding: the batch does not."""

from functools import lru_cache
from typing import NamedTuple

from flowjit.ops.fft.kernels.stockham import RADICES, Strategy

# A vector's worth of longer rows, in two copies, would fill most of an L2 cache.
LONGEST_IN_GROUP = 2560


class Factors(NamedTuple):
    strategy: Strategy
    padded: int
    columns: int
    passes: tuple[int, ...]


def passes_for(length: int) -> tuple[int, ...]:
    """How many passes of each of `RADICES` it takes. It is empty if there is another factor."""
    counts = dict.fromkeys(RADICES, 0)
    for radix in RADICES:
        while length % radix == 0:
            counts[radix], length = counts[radix] + 1, length // radix
    if counts[2] and counts[8]:  # Two passes of 4 take less work.
        counts |= {8: counts[8] - 1, 4: 2, 2: 0}
    return tuple(counts.values()) if length == 1 else ()


def _padded(length: int) -> int:
    if passes_for(length):
        return length
    least = 2 * length - 1
    # Few odd factors, since a pass of 8 does the most for its time and its rounding errors.
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9))


def _columns(padded: int) -> int:
    """The divisor that takes the fewest passes, and then wastes the fewest lanes."""

    def cost(columns: int) -> tuple[int, float]:
        passes = sum(passes_for(columns) + passes_for(padded // columns))
        return passes, (-columns % 16) / columns

    return min((x for x in range(12, 129) if padded % x == 0), key=cost)


@lru_cache(maxsize=1024)
def factors(length: int, on_gpu: bool, columns: int = 0) -> Factors:
    """`stockham.Sizes` describes the fields. The passes are for each side of the matrix."""
    padded = _padded(length)
    columns = 1 if on_gpu else columns or (_columns(padded) if padded > LONGEST_IN_GROUP else 1)
    strategy: Strategy = "threads" if on_gpu else "four_step" if columns > 1 else "group"
    return Factors(strategy, padded, columns, passes_for(padded // columns) + passes_for(columns))
