"""Attention kernels: contractions that give scores, passes over their rows, and more contractions.

Such a kernel's axes are its batch, then a row and a column of the scores, and then one feature axis
for each contraction. Each reduction names the axis that it is `over`:

    scores[row, column]     = the sum over a feature of a[row, feature] * b[column, feature]
    statistic[row]          = any reduction over the columns, of an expression of the scores
    result[row, feature]    = the sum over the columns of weights[row, column] * v[column, feature]
    result[column, feature] = the sum over the rows of weights[row, column] * v[row, feature]

The weights are any expression of the scores and the statistics. Each store uses one result, or else
only statistics.
"""

from functools import cache, partial
from math import inf
from typing import NamedTuple

from flowjit.ir import combiners, kernel, scalar
from flowjit.ir.dtypes import BOOL
from flowjit.ir.kernel import Axis, Body, Kernel, Reduction, Store
from flowjit.ir.scalar import Expr, IRError, eq, select

# With fewer rows, packing the columns' operands would cost more than the arithmetic.
MIN_ROWS = 12


class Stage(NamedTuple):
    number: int
    reduction: Reduction
    feature: int  # How many contractions come before it.

    @property
    def result(self) -> Expr:
        """Its value, if it is a contraction or has one input."""
        return kernel.state(self.number, 0, self.reduction.inputs[0].dtype)


class Stages(NamedTuple):
    scores: list[Stage]
    statistics: list[Stage]
    results: list[Stage]
    stores: list[tuple[Store, ...]]  # For each result.
    row_stores: list[Store]  # Of the statistics.

    @property
    def contractions(self) -> int:
        return len(self.scores) + len(self.results)

    @property
    def weights(self) -> list[Expr]:
        return list(dict.fromkeys(x.reduction.inputs[0] for x in self.results))


def _states(*roots: Expr) -> set[int]:
    return {x.attr[0] for x in scalar.walk(roots) if x.op == "state"}


@cache
def stages_of(body: Body) -> Stages:
    found = Stages([], [], [], [], [])
    for number, x in enumerate(body.reductions):
        is_score = x.over == "feature"
        own = found.scores if is_score else found.results if x.contraction else found.statistics
        own.append(Stage(number, x, found.contractions))
        allowed = () if is_score else [y.number for y in (*found.scores, *found.statistics)]
        if not _states(*x.inputs).issubset(allowed) or (x.contraction and _states(x.inputs[1])):
            raise IRError("a reduction of an attention kernel reads a result that it cannot have")
    found.stores.extend(
        tuple(x for x in body.stores if _states(x.value) == {stage.number})
        for stage in found.results
    )
    statistics = {x.number for x in found.statistics}
    found.row_stores.extend(x for x in body.stores if _states(x.value) <= statistics)
    stored = sum(map(len, found.stores)) + len(found.row_stores)
    if stored != len(body.stores) or not found.scores or body.indirect:
        raise IRError("an attention kernel needs scores, no gather, and one result in each store")
    return found


def split_axes(given: Kernel) -> tuple[list[Axis], Axis, Axis, list[Axis]]:
    """The batch, the row, the column and the features."""
    first = len(given.axes) - stages_of(given.body).contractions
    *batch, row, column = given.axes[:first]
    return batch, row, column, list(given.axes[first:])


def multiply_adds(given: Kernel) -> int:
    batch, row, column, features = split_axes(given)
    count = sum(x.extent for x in features)
    for axis in (*batch, row, column):
        count *= axis.extent
    return count


class Softmax(NamedTuple):
    """A kernel's weights, as `exp(x - max(x))` times factors, over the sum of those powers."""

    x: Expr
    greatest: Expr
    power: Expr
    total: Expr
    weights: dict[Expr, Expr]  # Each of the weights, before it is multiplied by the `factor`.
    factor: Expr  # A function of the `total` alone.


def finite_shift(greatest: Expr) -> Expr:
    """What to subtract from a row, so that one that is masked everywhere has powers of zero."""
    return select(eq(greatest, -inf), 0.0, greatest)


def _scaled_part(x: Expr, statistics: set[int]) -> Expr:
    """What is left of a product without its factors that use no statistic."""
    while x.op == "mul":
        using = [y for y in x.args if _states(y) & statistics]
        if len(using) != 1:
            break
        (x,) = using
    return x


@cache
def find_softmax(body: Body) -> Softmax | None:
    """The weights as a softmax, if they are one. It can then run online, a block at a time."""
    stages = stages_of(body)
    if len(stages.statistics) != 2 or any(x.reduction.over == "row" for x in stages.results):
        return None
    (first, second), dtype = stages.statistics, stages.weights[0].dtype
    wanted = combiners.min_max(dtype, "max"), combiners.sum_(dtype)
    if (first.reduction.combiner, second.reduction.combiner) != wanted:
        return None
    (x,), (power,) = first.reduction.inputs, second.reduction.inputs
    greatest, total = first.result, second.result
    if power not in (scalar.apply("exp", x - m) for m in (greatest, finite_shift(greatest))):
        return None
    normalised, *others = {_scaled_part(y, {first.number, second.number}) for y in stages.weights}
    if others or normalised.op not in ("mul", "div") or normalised.args[0] is not power:
        return None
    if any(y.op in ("read", "state") and y is not total for y in scalar.walk(normalised.args[1:])):
        return None
    factor = normalised.args[1] if normalised.op == "mul" else 1.0 / normalised.args[1]
    weights = scalar.rewrite(stages.weights, lambda y: power if y is normalised else y)
    pairs = zip(stages.weights, weights, strict=True)
    return Softmax(x, greatest, power, total, dict(pairs), factor)


def _where_false(condition: Expr, x: Expr) -> Expr:
    """Folds what a masked score leads to. It takes the other operands to be finite."""
    if x is condition:
        return scalar.const(BOOL, False)
    if x.op == "select" and scalar.is_const(x.args[0], False):
        return x.args[2]
    if x.op == "sub" and scalar.is_const(x.args[0], -inf):
        return x.args[0]
    is_zero = x.op == "mul" and any(scalar.is_const(y, 0) for y in x.args)
    if is_zero or (x.op == "exp" and scalar.is_const(x.args[0], -inf)):
        return scalar.const(x.dtype, 0)
    return x


def visibility(body: Body) -> Expr | None:
    """A comparison of iotas, such as a causal mask, outside of which no score has any effect."""
    stages = stages_of(body)
    roots = [*stages.weights, *(x for y in stages.statistics for x in y.reduction.inputs)]
    neutral = [scalar.const(x.dtype, 0) for x in stages.weights]
    neutral += [x for y in stages.statistics for x in y.reduction.combiner.identity]
    iotas = {x for x in body.nodes if x.op == "read" and body.operands[x.attr] is None}
    for x in (x for x in body.nodes if x.op in ("lt", "le") and iotas.issuperset(x.args)):
        if [*scalar.rewrite(roots, partial(_where_false, x))] == neutral:
            return x
    return None
