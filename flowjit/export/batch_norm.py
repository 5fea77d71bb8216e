"""Folds a batch norm with constant statistics into the convolution or linear layer before it.

The layer's weights and bias are scaled, which constant folding then computes. Only a shift remains,
and it becomes part of the product's epilogue.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from math import prod

from flowjit.core.op import Specialization
from flowjit.ir import build, build_module, scalar
from flowjit.ir import module as m
from flowjit.ir.dtypes import F64
from flowjit.ir.graph import Value
from flowjit.ir.module import Module, Variable, View
from flowjit.ir.passes.fold_constants import constant_positions
from flowjit.ir.scalar import Expr


def _factor(eps: float, variance: Value, weight: Value | None) -> Value:
    root = build.map_(lambda x: scalar.apply("sqrt", x + eps), build.cast(variance, F64))
    top = build.size(1, F64) if weight is None else build.cast(weight, F64)
    return build.map_(Expr.__truediv__, top, root)


def _scaled(eps: float, x: Value, variance: Value, weight: Value | None = None) -> Value:
    factor = build.broadcast(_factor(eps, variance, weight), x.shape, [0])
    return build.cast(build.map_(Expr.__mul__, build.cast(x, F64), factor), x.dtype)


def _shift(eps: float, mean: Value, bias: Value | None, *rest: Value) -> Value:
    variance, weight = (*rest, None)[:2]
    assert variance is not None
    moved = build.map_(Expr.__mul__, build.cast(mean, F64), _factor(eps, variance, weight))
    start = build.size(0, F64) if bias is None else build.cast(bias, F64)
    return build.cast(build.map_(Expr.__sub__, start, moved), mean.dtype)


def _add_to_channels(x: Value, shift: Value) -> Value:
    return build.map_(Expr.__add__, x, build.broadcast(shift, x.shape, [1]))


def _adds_bias(call: m.Call, work: Specialization, x: View) -> bool:
    """Whether it is `x.add_(bias)`, with one value for each channel."""
    *both, bias = call.operands
    wanted = x.dtype, (x.shape[1], *[1] * (len(x.shape) - 2))
    is_bias = isinstance(bias, View) and (bias.dtype, bias.shape) == wanted
    return work.name == "add" and both == [x, x] and is_bias


def _makes_channels(call: m.Call, work: Specialization, x: View) -> bool:
    """Whether `x` is its result, with the dimensions that its weights run along merged as 1."""
    result = call.results[0]
    dims = [dim % len(result.shape) for dim in work.op.channel_dims]
    if not dims or dims != [*range(1, len(dims) + 1)] or result is not x.base:
        return False
    shape = result.shape[0], prod(result.shape[dim] for dim in dims), *result.shape[dims[-1] + 1 :]
    return x == View(
        result, result.dtype, shape, result.strides[:1] + result.strides[dims[-1] :], 0
    )


def _scalable(
    s: m.Statement, work: Specialization | None, x: View, frozen: Collection[Variable]
) -> list[int]:
    """The constant operands whose first dimension is the channels of `x`, if it is linear in them."""
    if work is None or not isinstance(s, m.Call):
        return []
    if s.written:
        positions = [2] * _adds_bias(s, work, x)
    else:
        positions = [*range(1, len(s.operands))] * _makes_channels(s, work, x)
    return positions if constant_positions(s, frozen).issuperset(positions) else []


def fold_batch_norms(
    module: Module, ops: Mapping[int, Specialization], frozen: Collection[Variable]
) -> Module:
    """`ops` has the op of each statement that is one whole op, by the statement's number."""
    users: dict[Variable, list[int]] = defaultdict(list)
    for number, s in enumerate(module.statements):
        for variable in {*m.results_of(s), *(x.base for x in m.views_of(s))}:
            users[variable].append(number)
    changed: dict[int, list[m.Statement]] = {}
    for number, work in ops.items():
        norm = module.statements[number]
        if work.name != "batch_norm" or len(work.kinds) != 5 or not isinstance(norm, m.Call):
            continue
        x, eps = norm.operands[0], work.attributes[1]
        assert isinstance(x, View) and isinstance(eps, float)
        *before, last = users[x.base]
        is_private = last == number and all(x.base is not y.base for y in module.outputs)
        if not (
            before and is_private and eps > 0 and constant_positions(norm, frozen) >= {1, 2, 3, 4}
        ):
            continue
        found = {k: _scalable(module.statements[k], ops.get(k), x, frozen) for k in before}
        if all(found.values()) and not x.base.name and changed.keys().isdisjoint(before):
            changed |= _folded(module, number, eps, found)
    statements = [x for k, s in enumerate(module.statements) for x in changed.get(k, [s])]
    return replace(module, statements=tuple(statements))


def _folded(
    module: Module, number: int, eps: float, scalable: dict[int, list[int]]
) -> dict[int, list[m.Statement]]:
    norm = module.statements[number]
    assert isinstance(norm, m.Call)
    x, mean, variance, weight, bias = norm.operands
    statistics = [y for y in (variance, weight) if isinstance(y, View)]

    def call(define: object, *views: m.Operand) -> m.Call:
        given = [y for y in views if isinstance(y, View)]
        callee = build_module.callee("batch_norm", define, given)  # type: ignore[arg-type]
        return build_module.call(callee, given, norm.source)

    changed: dict[int, list[m.Statement]] = {}
    for k, positions in scalable.items():
        layer = module.statements[k]
        assert isinstance(layer, m.Call)
        new = {p: call(partial(_scaled, eps), layer.operands[p], *statistics) for p in positions}
        operands = [
            new[p].results[0].whole if p in new else y for p, y in enumerate(layer.operands)
        ]
        changed[k] = [*new.values(), replace(layer, operands=tuple(operands))]
    has_bias = isinstance(bias, View)
    define = partial(_shift, eps) if has_bias else lambda y, *rest: _shift(eps, y, None, *rest)
    shift = call(define, mean, bias, *statistics)
    assert isinstance(x, View)
    views = x, shift.results[0].whole
    add = build_module.callee("batch_norm", _add_to_channels, views)
    return changed | {number: [shift, m.Call(add, views, norm.results, norm.source)]}
