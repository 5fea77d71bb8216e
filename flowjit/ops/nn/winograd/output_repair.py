"""Finds the outputs for which Winograd's method may be inaccurate, and recomputes them directly.

An output is kept if its window holds a fair share of its tile's magnitude, and has too many large
values for all of them to fall under the filter's small taps. Two measures count the large values:
the spread, and the root spread, which is that of their square roots and so counts lesser ones too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import product
from math import inf

from flowjit.ir import build, combiners
from flowjit.ir.dtypes import F32, I32, I64
from flowjit.ir.graph import Shape, Value
from flowjit.ir.loop_builder import ceil_div
from flowjit.ir.loops import Buffer, LoopKind
from flowjit.ir.scalar import Expr, apply, bitcast, cast, const, eq, fma, maximum, minimum, select
from flowjit.ops.nn.winograd.common import (
    CHANNEL_RUN,
    MIN_SPREAD,
    PLANES,
    ROWS,
    TAPS,
    RepairBuilder,
    within,
)
from flowjit.ops.reduce.common import sum_over

# The largest allowed ratio of the L1 norm of a tile's six rows to that of a window's three.
_MAX_GROWTH = 8.0
# The thresholds for a zero, a small and a huge tap, relative to the filter's mean magnitude.
_ZERO_TAP, _SMALL_TAP, _HUGE_TAP = 2.0**-12, 2.0**-5, 32.0
_MAX_SMALL_TAPS = 1 / 16
# Each of a filter's nine positions needs this share of it: at a border, others may meet padding.
_MIN_SHARE = 1 / 24
# Between these, the transforms neither overflow nor lose bits to underflow.
_FILTER_RANGE, _TILE_RANGE = (2.0**-80, 2.0**30), (2.0**-70, 2.0**80)
# Any input that could overflow in the transform also overflows when it is multiplied by this.
_HEADROOM = 256.0
# Outputs are recomputed for this many columns of a tile, and this many filters, at a time.
_COLUMNS, _FILTERS = 16, 2
# Direct sums are taken over this many channels at a time, which rounds less than one long sum.
_CHANNELS = 32


def _in_one_pass(dims: Sequence[int], *parts: tuple[combiners.Combiner, Value]) -> list[Value]:
    kinds, sources = zip(*parts, strict=True)
    together = combiners.tupled(kinds)
    return [build.reduce(together, dims, *sources, pick=k) for k in range(len(parts))]


def _larger(left: Expr, right: Expr) -> Expr:
    """Faster than `maximum`. It may drop a NaN, but the sums that are computed with it keep it."""
    return select(left < right, right, left)


def _rough_sqrt(size: Expr) -> Expr:
    """Proportional to the square root, within 7%. Halving the bits halves the exponent."""
    return bitcast(bitcast(size, I32) >> 1, F32)


def _required_spreads(filters: Value, scales: Value) -> tuple[Value, Value]:
    """For each filter, the spread and root spread that a window needs for its output to be kept.

    An uneven filter needs an infinite spread. Each tap is measured against its channel's scale, and
    channels that no filter uses are left out.
    """
    shape, total = filters.shape, combiners.sum_(F32)
    greatest, least = combiners.min_max(F32, "max"), combiners.min_max(F32, "min")
    inverse = build.map_(lambda x: select(x > 2.0**-120, 1.0 / x, 0.0), scales)
    inverse = build.materialize(build.broadcast(inverse, shape[1:]))
    used = build.map_(lambda x: cast(x > 0.0, F32), inverse)
    count = build.materialize(sum_over(used, [0, 1, 2]))
    sizes = build.map_(abs, filters)
    relative = build.map_(Expr.__mul__, sizes, inverse)
    by_position = _in_one_pass([3], (total, sizes), (total, relative), (greatest, relative))
    size, relative_size, largest, weakest = _in_one_pass(
        [1, 2], *zip((total, total, greatest), by_position, strict=True), (least, by_position[1])
    )
    mean = build.map_(Expr.__truediv__, relative_size, count)

    def below(share: float) -> tuple[combiners.Combiner, Value]:
        def counted(x: Expr, inverse: Expr, mean: Expr) -> Expr:
            return cast((x < mean * share) & (inverse > 0.0), F32)

        return total, build.map_(counted, relative, inverse, build.broadcast(mean, shape, [0]))

    def spread(
        size: Expr, mean: Expr, largest: Expr, weakest: Expr, zeros: Expr, small: Expr, count: Expr
    ) -> Expr:
        even = (largest <= mean * _HUGE_TAP) & (small <= count * _MAX_SMALL_TAPS)
        even &= (weakest >= mean * count * _MIN_SHARE) & within(size, _FILTER_RANGE)
        needed = maximum(MIN_SPREAD + 2.0 * zeros, largest / (2.0 * mean))
        return select(eq(size, 0.0), 0.0, select(even, needed, inf))

    zeros, small = _in_one_pass([1, 2, 3], below(_ZERO_TAP), below(_SMALL_TAP))
    spreads = build.map_(spread, size, mean, largest, weakest, zeros, small, count)
    root_spreads = build.map_(lambda x: x + MIN_SPREAD, small)
    return build.materialize(spreads), build.materialize(root_spreads)


class _OutputRepair(RepairBuilder):
    """A batch element is a row of tiles of one image, for all filters. Vectors lie along a row."""

    along_row: LoopKind = "vector"

    def __init__(self) -> None:
        super().__init__()
        names = "outputs", "channels", "height", "width", "first_tap", "tap_step"
        self.outputs, self.channels, self.height, self.width, self.first_tap, self.tap_step = map(
            self.size, names
        )
        self.columns = self.size("columns")  # The width, with any padding of the result.
        self.result = self.array("result", F32, "inout", shared=True)
        self.source, self.filters, self.scales, *self.needs = (
            self.array(name, F32, "in", shared=True)
            for name in ("source", "filters", "scales", "spread_needed", "root_spread_needed")
        )
        number = self.load(self.array("number", I64, "in"), 0)
        tiles = self.let(ceil_div(self.height, ROWS), "tiles")
        self.image = self.let(apply("quot", number, tiles), "image")
        self.top = self.let((number - self.image * tiles) * ROWS, "top")
        self.rows = self.let(tiles * ROWS, "rows")
        self.pitch = self.let(self.columns + (TAPS - 1), "pitch")
        self.plane = self.let((self.rows + (TAPS - 1)) * self.pitch, "plane")

    def _source_at(self, channel: Expr, row: Expr, j: Expr) -> Expr:
        return (self.image * self.channels + channel) * self.plane + row * self.pitch + j

    def _result_at(self, output: Expr, row: Expr, j: Expr) -> Expr:
        return ((self.image * self.outputs + output) * self.height + row) * self.width + j

    @contextmanager
    def _each_channel(
        self, totals: list[Expr], peaks: int = 0
    ) -> Iterator[tuple[list[Expr], Expr]]:
        """Yields partial totals and a channel. The last `peaks` totals are maxima, and not sums."""
        with self.loop("front", 0, self.channels, _CHANNELS) as front:
            parts = self.zero_sums(len(totals))
            with self.loop("c", front, minimum(front + _CHANNELS, self.channels)) as c:
                yield parts, c
            self._merge(totals, parts, peaks)

    def _merge(self, totals: list[Expr], parts: list[Expr], peaks: int) -> None:
        for k, (total, part) in enumerate(zip(totals, parts, strict=True)):
            self.assign(total, total + part if k < len(totals) - peaks else _larger(total, part))

    def build(self) -> None:
        measures = self._measures()
        with self.loop("left", 0, self.width, _COLUMNS) as left:
            right = self.let(minimum(left + _COLUMNS, self.width), "right")
            # The minimum starts finite, so that a filter that needs infinity fails even on zeros.
            least = [self.variable(const(F32, 2.0**100), "least") for _ in measures]
            with self.loop("j", left, right) as j:
                for so_far, measure in zip(least, measures, strict=True):
                    self.assign(so_far, minimum(so_far, self.load(measure, j)))
            with self.loop("first", 0, self.outputs, _FILTERS) as first:
                chosen = [self.let(minimum(first + k, self.outputs - 1)) for k in range(_FILTERS)]
                pairs = product(chosen, zip(self.needs, least, strict=True))
                tests = [self.load(needed, k) <= found for k, (needed, found) in pairs]
                with self.when(~reduce(Expr.__and__, tests)):
                    self._compute(chosen, left, right)

    def _column(self, channel: Expr, j: Expr) -> list[Expr]:
        places = (self._source_at(channel, self.top + k, j) for k in range(PLANES))
        return [self.load(self.source, at) for at in places]

    def _over_channels(self) -> tuple[list[Buffer], list[Buffer], Buffer]:
        """For each column: each row's sums of magnitudes and of their roots, and the maximum."""
        buffers = [self.allocate("sums", F32, self.width + 2) for _ in range(2 * PLANES + 1)]
        with self.loop("j", 0, self.width + (TAPS - 1), kind=self.along_row) as j:
            found = self.zero_sums(len(buffers))
            with self._each_channel(found, peaks=1) as ((*totals, peak), channel):
                scale = self.load(self.scales, channel)
                sizes = [self.let(abs(x) * _HEADROOM * scale) for x in self._column(channel, j)]
                for total, term in zip(totals, [*sizes, *map(_rough_sqrt, sizes)], strict=True):
                    self.assign(total, total + term)
                self.assign(peak, _larger(peak, reduce(_larger, sizes)))
            for buffer, value in zip(buffers, found, strict=True):
                self.store(buffer, j, value)
        return buffers[:PLANES], buffers[PLANES:-1], buffers[-1]

    def _least_window(self, rows: list[Expr]) -> Expr:
        windows = [
            select(self.top + k < self.height, reduce(Expr.__add__, rows[k : k + TAPS]), inf)
            for k in range(ROWS)
        ]
        return self.let(reduce(minimum, windows))

    def _measures(self) -> list[Buffer]:
        """For each column, the least spread and root spread of its windows, or -1 to fail it."""
        sums, root_sums, peaks = self._over_channels()
        measures = [self.allocate(name, F32, self.width) for name in ("spreads", "root_spreads")]
        with self.loop("j", 0, self.width, kind="vector") as j:

            def across(row: Buffer, combine: Callable[[Expr, Expr], Expr] = Expr.__add__) -> Expr:
                return self.let(reduce(combine, [self.load(row, j + k) for k in range(TAPS)]))

            rows, peak = list(map(across, sums)), across(peaks, _larger)
            own, tile = self._least_window(rows), self.let(reduce(Expr.__add__, rows))
            even = (tile <= own * _MAX_GROWTH) & within(tile, _TILE_RANGE)
            root_spread = self._least_window(list(map(across, root_sums))) / _rough_sqrt(peak)
            for measure, value in zip(measures, (own / peak, root_spread), strict=True):
                self.store(measure, j, select(eq(tile, 0.0), inf, select(even, value, -1.0)))
        return measures

    def _compute(self, chosen: list[Expr], left: Expr, right: Expr) -> None:
        places = list(product(chosen, range(ROWS)))
        with self.loop("j", left, right, kind=self.along_row) as j:
            totals = self.zero_sums(len(places))
            with self._each_channel(totals) as (sums, c):
                self._add_channel(dict(zip(places, sums, strict=True)), chosen, c, j)
            for (output, row), total in zip(places, totals, strict=True):
                with self.when(self.top + row < self.height):
                    self.store(self.result, self._result_at(output, self.top + row, j), total)

    def _add_channel(
        self, sums: dict[tuple[Expr, int], Expr], chosen: list[Expr], channel: Expr, j: Expr
    ) -> None:
        for across in range(TAPS):
            column = self._column(channel, j + across)
            for output, down in product(chosen, range(TAPS)):
                tap = self.first_tap + (down * TAPS + across) * self.tap_step
                weight = self.load(self.filters, output * TAPS**2 * self.channels + tap + channel)
                for row in range(ROWS):
                    total = sums[output, row]
                    self.assign(total, fma(weight, column[row + down], total))


class _ChannelsLastRepair(_OutputRepair):
    """Vectors lie along the channels. The result is padded to whole tiles, as the source is."""

    along_row = "serial"

    def __init__(self) -> None:
        super().__init__()
        self.lanes = self.allocate("lanes", F32, (2 * PLANES + 1) * CHANNEL_RUN)

    def _source_at(self, channel: Expr, row: Expr, j: Expr) -> Expr:
        return (self.image * self.plane + row * self.pitch + j) * self.channels + channel

    def _result_at(self, output: Expr, row: Expr, j: Expr) -> Expr:
        return ((self.image * self.rows + row) * self.columns + j) * self.outputs + output

    @contextmanager
    def _each_channel(
        self, totals: list[Expr], peaks: int = 0
    ) -> Iterator[tuple[list[Expr], Expr]]:
        starts = range(0, len(totals) * CHANNEL_RUN, CHANNEL_RUN)
        with self.loop("lane", 0, CHANNEL_RUN, kind="vector") as lane:
            parts = self.zero_sums(len(totals))
            with self.loop("front", 0, self.channels, CHANNEL_RUN) as front:
                yield parts, front + lane
            for start, part in zip(starts, parts, strict=True):
                self.store(self.lanes, start + lane, part)
        with self.loop("lane", 0, CHANNEL_RUN) as lane:
            self._merge(totals, [self.load(self.lanes, start + lane) for start in starts], peaks)


_output_repair = _OutputRepair.define("winograd_repair")(_OutputRepair.build)
_channels_last_repair = _ChannelsLastRepair.define("winograd_repair")(_OutputRepair.build)


def repaired_outputs(
    result: Value,
    source: Value,
    filters: Value,
    first: int,
    step: int,
    unpadded: Shape | None = None,
) -> Value:
    """`source` is padded to whole tiles, and `filters` is (output, row, column, channel).

    A filter's taps start at element `first` and lie `step` apart. Whether a result is recomputed
    depends only on the filters and on its own image. With channels last the result is padded too,
    and `unpadded` must give its height and width.
    """
    (outputs, *_, channels), (height, width) = filters.shape, unpadded or result.shape[2:]
    # Each input channel is weighted by the total magnitude of the filters' taps for it.
    scales = build.materialize(sum_over(build.map_(abs, filters), [0, 1, 2]))
    tiles = (result.shape[0] * ((height + (ROWS - 1)) // ROWS),)
    repair, columns = (
        (_channels_last_repair, result.shape[2]) if unpadded else (_output_repair, width)
    )
    sizes = outputs, channels, height, width, first, step, columns
    arrays = result, source, filters, scales, *_required_spreads(filters, scales)
    return build.call(repair(), tiles, sizes, *arrays, build.iota(tiles, [1]))[0]
