"""Splits an attention kernel into plain ones, with all of its scores and weights in temporaries.

Needs an attention kernel. A target applies it where the scores are few, or if it has no schedule
for the whole. It also defines what such a kernel computes.
"""

from dataclasses import replace
from math import prod

from flowjit.ir import affine, scalar
from flowjit.ir.attention import split_axes, stages_of
from flowjit.ir.kernel import Access, Body, Kernel, Reduction, Store, read, state
from flowjit.ir.passes.split_reduction import NewTemporary, part_of
from flowjit.ir.scalar import Expr


def attention_bodies(body: Body) -> list[Body]:
    """One for each score, one for the weights, and one for each result.

    Their operands are those of `body`, and then the temporaries.
    """
    stages, first = stages_of(body), len(body.operands)
    values = [*(x.result for x in stages.scores), *stages.weights]
    operands = (*body.operands, *(x.dtype for x in values))
    known = {x.result: read(k, x.result.dtype) for k, x in enumerate(stages.scores, first)}
    weights = {x: k for k, x in enumerate(stages.weights, first + len(stages.scores))}
    numbers = {x.number: k for k, x in enumerate(stages.statistics)}

    def moved(x: Expr) -> Expr:
        if x.op != "state" or x in known:
            return known.get(x, x)
        return state(numbers.get(x.attr[0], 0), x.attr[1], x.dtype)

    def part(reductions: list[Reduction], stores: list[Store], row_wise: bool = False) -> Body:
        own = (replace(x, inputs=scalar.rewrite(x.inputs, moved), over="") for x in reductions)
        return Body(operands, body.scalars, tuple(own), tuple(stores), row_wise)

    def store(operand: int, value: Expr) -> Store:
        return Store(operand, scalar.rewrite([value], moved)[0])

    bodies = [
        part([x.reduction], [Store(known[x.result].attr, state(0, 0, x.result.dtype))])
        for x in stages.scores
    ]
    statistics = [x.reduction for x in stages.statistics]
    written = [store(k, x) for x, k in weights.items()]
    per_row = bool(statistics)
    written += (replace(store(x.operand, x.value), per_row=per_row) for x in stages.row_stores)
    bodies.append(part(statistics, written, row_wise=per_row))
    for stage, stores in zip(stages.results, stages.stores, strict=True):
        left, right = stage.reduction.inputs
        product = replace(stage.reduction, inputs=(read(weights[left], left.dtype), right))
        bodies.append(part([product], [store(x.operand, x.value) for x in stores]))
    return bodies


def split_attention(kernel: Kernel, temporary: NewTemporary) -> list[Kernel]:
    stages, bodies = stages_of(kernel.body), attention_bodies(kernel.body)
    batch, row, column, features = split_axes(kernel)
    extents = [x.extent for x in (*batch, row, column)]
    added = [x for x in bodies[0].operands[len(kernel.accesses) :] if x is not None]
    accesses = [*kernel.accesses, *(Access(temporary(x, prod(extents))) for x in added)]
    steps = [*affine.row_major(extents), *[0] * len(features)]
    axes = [
        x._replace(strides=x.strides + (step,) * len(added))
        for x, step in zip(kernel.axes, steps, strict=True)
    ]
    kernels, first = [], len(extents)
    for body, stage in zip(bodies, [*stages.scores, None, *stages.results], strict=True):
        own = axes[:first] if stage is None else [*axes[:first], axes[first + stage.feature]]
        over = "column" if stage is None else stage.reduction.over
        if body.reductions:
            summed = own.pop(len(batch) + ("row", "column", "feature").index(over))
            own.append(summed._replace(reduced=True))
        kernels.append(part_of(kernel, body, own, accesses))
    return kernels
