"""Finds the weight gradients for which Winograd's method may be inaccurate, and recomputes them."""

from functools import reduce
from math import inf

from flowjit.ir import build, combiners
from flowjit.ir.dtypes import F32, F64, I64
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import ceil_div
from flowjit.ir.scalar import Expr, apply, cast, const, eq, fma, minimum, select
from flowjit.ops.nn.winograd.common import MIN_SPREAD, ROWS, TAPS, RepairBuilder, within
from flowjit.ops.reduce.common import sum_over

# Between these norms, the transforms neither overflow nor lose bits to underflow.
_CHANNEL_RANGE = 2.0**-60, 2.0**45
# A weight gradient's ratio is its magnitude over a bound on the norm of Winograd's products. These
# are the usual ratio on random data, and the least allowed mean for one tap of a channel.
_USUAL_RATIO, _MIN_MEAN_RATIO = 2.0**-2, 2.0**-5
# A result below this ratio is suspect. The threshold rises for channels with a smaller spread.
_MIN_RATIO, _WIDE_SPREAD = 2.0**-9, 48.0
# It is kept if its own products' magnitudes sum to this ratio, checked every so many rows.
_ENOUGH_RATIO, _ROWS_PER_STEP = 2.0**-3, 8


def _channel_statistics(images: Value) -> tuple[Value, Value]:
    """The reciprocal of each channel's 4-norm, and its spread with that norm for the maximum.

    By the Cauchy-Schwarz inequality, the product of two channels' 4-norms bounds the 2-norm of
    their elements' products however the rows are paired, and so it bounds Winograd's error.
    """

    def fourth_power(x: Expr) -> Expr:
        square = cast(x, F64) * cast(x, F64)
        return square * square

    def inverse(powers: Expr) -> Expr:
        return cast(1.0 / apply("sqrt", apply("sqrt", powers)), F32)

    def spread(size: Expr, inverse: Expr) -> Expr:
        ordinary = within(1.0 / inverse, _CHANNEL_RANGE)
        return select(eq(size, 0.0), inf, select(ordinary, size * inverse, 0.0))

    powers, sizes = (sum_over(build.map_(f, images), [0, 2, 3]) for f in (fourth_power, abs))
    inverses = build.materialize(build.map_(inverse, powers))
    return inverses, build.materialize(build.map_(spread, sizes, inverses))


class _WeightRepair(RepairBuilder):
    """Each batch element is one filter. Its nine taps for one channel are recomputed together."""

    def __init__(self) -> None:
        super().__init__()
        self.images, self.outputs, self.channels, self.height, self.width = map(
            self.size, ("images", "outputs", "channels", "height", "width")
        )
        self.result = self.array("result", F32, "inout")
        self.source, self.grad, self.input_inverses, self.input_trusts = (
            self.array(name, F32, "in", shared=True)
            for name in ("source", "grad", "input_inverses", "input_trusts")
        )
        self.grad_inverse, self.grad_trust, self.output = (
            self.load(self.array(name, dtype, "in"), 0)
            for name, dtype in (("grad_inverse", F32), ("grad_trust", F32), ("output", I64))
        )
        self.columns = self.allocate("columns", F32, self.width * TAPS**2)
        self.pitch = self.let(self.width + (TAPS - 1), "pitch")
        self.plane = self.let((ceil_div(self.height, ROWS) * ROWS + (TAPS - 1)) * self.pitch)

    def build(self) -> None:
        least = self.allocate("least", F32, self.channels)
        with self.loop("channel", 0, self.channels, kind="vector") as channel:
            ratios = [self._trusted_ratio(channel, tap) for tap in range(TAPS**2)]
            smallest = reduce(lambda x, y: select(x < y, x, y), ratios)
            self.store(least, channel, select(self._trust(channel) > 0.0, smallest, -1.0))
        # A channel of zeros has exact results. Their ratio is NaN, which is below no limit.
        with (
            self.loop("channel", 0, self.channels) as channel,
            self.when((ratio := self.load(least, channel)) < _MIN_RATIO),
        ):
            doubtful = self.variable(ratio < 0.0, "doubtful")
            with (
                self.loop("tap", 0, TAPS**2) as tap,
                self.when(~doubtful & (self._trusted_ratio(channel, tap) < _MIN_RATIO)),
            ):
                self.assign(doubtful, self._own_ratio(channel, tap) < _ENOUGH_RATIO)
            with self.when(doubtful):
                self._compute(channel)

    def _trust(self, channel: Expr) -> Expr:
        return self.load(self.input_trusts, channel) * self.grad_trust

    def _ratio(self, size: Expr, channel: Expr) -> Expr:
        return size * self.grad_inverse * self.load(self.input_inverses, channel)

    def _trusted_ratio(self, channel: Expr, tap: Expr | int) -> Expr:
        size = abs(self.load(self.result, self.channels * tap + channel))
        return self.let(self._ratio(size, channel) * self._trust(channel), "ratio")

    def _factor(self, image: Expr, i: Expr, j: Expr) -> Expr:
        line = (image * self.outputs + self.output) * self.height + i
        return self.load(self.grad, line * self.width + j)

    def _input(self, image: Expr, channel: Expr, i: Expr, j: Expr) -> Expr:
        start = (image * self.channels + channel) * self.plane
        return self.load(self.source, start + i * self.pitch + j)

    def _own_ratio(self, channel: Expr, tap: Expr) -> Expr:
        """The ratio for the summed magnitudes of a result's products. Stops at `_ENOUGH_RATIO`."""
        down, across = (self.let(apply(op, tap, TAPS)) for op in ("quot", "rem"))
        ratio = self.variable(const(F32, 0), "ratio")
        with (
            self.loop("image", 0, self.images) as image,
            self.when(ratio < _ENOUGH_RATIO),
            self.loop("top", 0, self.height, _ROWS_PER_STEP) as top,
            self.when(ratio < _ENOUGH_RATIO),
        ):
            with self.loop("j", 0, self.width, kind="vector") as j:
                (total,) = self.zero_sums(1)
                with self.loop("i", top, minimum(top + _ROWS_PER_STEP, self.height)) as i:
                    value = self._input(image, channel, i + down, across + j)
                    self.assign(total, total + abs(self._factor(image, i, j) * value))
                self.store(self.columns, j, total)
            self.assign(ratio, ratio + self._ratio(self._column_totals(1)[0], channel))
        return ratio

    def _column_totals(self, count: int) -> list[Expr]:
        totals = self.zero_sums(count)
        with self.loop("j", 0, self.width) as j:
            for k, total in enumerate(totals):
                self.assign(total, total + self.load(self.columns, k * self.width + j))
        return totals

    def _compute(self, channel: Expr) -> None:
        with self.loop("j", 0, self.width, kind="vector") as j:
            totals = self.zero_sums(TAPS**2)
            with (
                self.loop("image", 0, self.images) as image,
                self.partial_sums(totals) as sums,
                self.loop("i", 0, self.height) as i,
            ):
                factor = self._factor(image, i, j)
                for tap, total in enumerate(sums):
                    value = self._input(image, channel, i + tap // TAPS, tap % TAPS + j)
                    self.assign(total, fma(factor, value, total))
            for tap, total in enumerate(totals):
                self.store(self.columns, tap * self.width + j, total)
        for tap, total in enumerate(self._column_totals(TAPS**2)):
            self.store(self.result, tap * self.channels + channel, total)


_weight_repair = _WeightRepair.define("winograd_weight_repair")(_WeightRepair.build)


def repaired_weight_gradient(result: Value, input: Value, source: Value, grad: Value) -> Value:
    """`result` is (output, row, column, channel); `source` is `input` padded to whole tiles.

    A result is no larger than the sum of its own products' magnitudes, so one with a large ratio is
    accurate. Most small ones are small by chance, which a few of their products are enough to show.
    A whole channel is recomputed if a few values dominate it, or if one of its taps has small
    results on average, which means that the two operands' large values do not coincide.
    """
    shape = result.shape
    (of_grad, grad_spreads), (of_input, input_spreads) = map(_channel_statistics, (grad, input))

    def capped_ratio(x: Expr, grad_inverse: Expr, input_inverse: Expr) -> Expr:
        ratio = abs(x) * grad_inverse * input_inverse
        return select(ratio < _USUAL_RATIO, ratio, _USUAL_RATIO)

    def trust(spread: Expr, total: Expr, count: Expr) -> Expr:
        passes = (spread >= MIN_SPREAD) & (total >= count * _MIN_MEAN_RATIO)
        share = minimum(spread / _WIDE_SPREAD, 1.0)
        return select(passes, share * share, 0.0)

    def trusts(spreads: Value, others: int, taps: list[int]) -> Value:
        """A factor from 0 to 1 for each channel's ratios. At 0 the whole channel is recomputed."""
        ratios = build.map_(capped_ratio, result, build.broadcast(of_grad, shape, [0]), of_input)
        totals = build.materialize(sum_over(ratios, [others]))
        least = build.reduce(combiners.min_max(F32, "min"), taps, totals)
        return build.materialize(build.map_(trust, spreads, least, build.size(shape[others], F32)))

    by_input = of_input, trusts(input_spreads, 0, [0, 1])
    by_output = of_grad, trusts(grad_spreads, 3, [1, 2]), build.iota(shape[:1], [1])
    sizes = *grad.shape[:2], shape[3], *grad.shape[2:]
    arrays = result, source, grad, *by_input, *by_output
    return build.call(_weight_repair(), shape[:1], sizes, *arrays)[0]
