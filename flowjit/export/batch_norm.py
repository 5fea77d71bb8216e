"""Folds a batch norm with constant statistics into the convolution or linear layer before it.

The layer's weights and bias are scaled, which constant folding then computes. Only a shift remains,
and it becomes part of the product's epilogue.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

from flowjit.core.op import Specialization
from flowjit.ir import build, build_module, scalar
from flowjit.ir import module as m
from flowjit.ir.dtypes import F64
from flowjit.ir.graph import Graph, Input, Value
from flowjit.ir.module import Callee, Module, Variable, View
from flowjit.ir.passes.fold_constants import constant_positions
from flowjit.ir.scalar import Expr
from flowjit.ops.nn.norm_kernels import norm_with_statistics


class _Norm(NamedTuple):
    """A batch norm's constants, as graph values in float64."""

    eps: float
    mean: Value
    variance: Value
    weight: Value
    bias: Value

    @property
    def factor(self) -> Value:
        return build.map_(
            lambda w, x: w / scalar.apply("sqrt", x + self.eps), self.weight, self.variance
        )

    def scaled(self, x: Value) -> Value:
        factor = build.broadcast(self.factor, x.shape, [0])
        return build.cast(build.map_(Expr.__mul__, build.cast(x, F64), factor), x.dtype)

    def shift(self, like: Value) -> Value:
        moved = build.map_(lambda b, x, k: b - x * k, self.bias, self.mean, self.factor)
        return build.cast(moved, like.dtype)


def _call_with_norm(
    norm: m.Call, eps: float, x: m.Operand, define: Callable[[_Norm, Value], Value]
) -> m.Call:
    """A call on `x` and the constants of `norm`. An absent weight or bias is a number there."""
    assert isinstance(x, View)
    constants = [
        build.cast(Input(y.dtype, y.shape, (), k), F64)
        if isinstance(y, View)
        else build.size(k == 3, F64)
        for k, y in enumerate(norm.operands[1:], 1)
    ]
    graph = Graph((define(_Norm(eps, *constants), Input(x.dtype, x.shape, (), 0)),))
    return build_module.call(Callee("batch_norm", graph), (x, *norm.operands[1:]), norm.source)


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
    """The constant operands that `x` is linear in, and whose first dimension is its channels."""
    if work is None or not isinstance(s, m.Call):
        return []
    if s.written:
        positions = [2] * _adds_bias(s, work, x)
    else:
        positions = [*range(1, len(s.operands))] * _makes_channels(s, work, x)
    return positions if constant_positions(s, frozen).issuperset(positions) else []


def _folded(
    module: Module, number: int, eps: float, scalable: dict[int, list[int]]
) -> dict[int, list[m.Statement]]:
    """What replaces the norm, and each statement whose operands are scaled."""
    norm, changed = module.statements[number], dict[int, list[m.Statement]]()
    assert isinstance(norm, m.Call)
    x = norm.operands[0]
    assert isinstance(x, View)
    for k, positions in scalable.items():
        layer = module.statements[k]
        assert isinstance(layer, m.Call)
        operands, changed[k] = list(layer.operands), []
        for position in positions:
            changed[k].append(call := _call_with_norm(norm, eps, operands[position], _Norm.scaled))
            operands[position] = call.results[0].whole
        changed[k].append(replace(layer, operands=tuple(operands)))
    shift = _call_with_norm(norm, eps, norm.operands[1], _Norm.shift)
    views = x, shift.results[0].whole
    add = build_module.callee("batch_norm", _add_to_channels, views)
    return changed | {number: [shift, m.Call(add, views, norm.results, norm.source)]}


def fold_batch_norms(
    module: Module, ops: Mapping[int, Specialization], frozen: Collection[Variable]
) -> Module:
    """`ops` has the op of each statement that is one whole op, by the statement's number."""
    users: dict[Variable, list[int]] = defaultdict(list)
    for number, s in enumerate(module.statements):
        for variable in {*m.results_of(s), *(x.base for x in m.views_of(s))}:
            users[variable].append(number)
    visible = {*module.inputs, *module.parameters, *(x.base for x in module.outputs)}
    changed: dict[int, list[m.Statement]] = {}
    for number in (k for k, work in ops.items() if work.op is norm_with_statistics):
        norm, eps = module.statements[number], ops[number].attributes[1]
        assert isinstance(norm, m.Call) and isinstance(eps, float)
        x = norm.operands[0]
        assert isinstance(x, View)
        *before, last = users[x.base]
        is_constant = constant_positions(norm, frozen) >= {1, 2, 3, 4}
        if last == number and x.base not in visible and is_constant and eps > 0:
            found = {k: _scalable(module.statements[k], ops.get(k), x, frozen) for k in before}
            if all(found.values()):
                changed |= _folded(module, number, eps, found)
    statements = [x for k, s in enumerate(module.statements) for x in changed.get(k, [s])]
    return replace(module, statements=tuple(statements))
