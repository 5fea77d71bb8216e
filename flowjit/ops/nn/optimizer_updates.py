"""The updates of SGD, Adam and RMSprop. Each is one kernel for a parameter and its state.

An option that adds no state is a number at run time, so there are only eight kernel bodies. The
step count is a tensor, from which a tiny kernel computes Adam's bias corrections.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

from flowjit.core import promotion
from flowjit.core.composite import composite
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import build
from flowjit.ir.dtypes import F32, F64, FLOATS, DType, compute_type
from flowjit.ir.formulas.basic import sqrt
from flowjit.ir.graph import Graph, Input, Scalar, Value
from flowjit.ir.scalar import Expr, apply, cast, maximum, ne, select
from flowjit.ops.nn.foreach import Foreach, OpList
from flowjit.ops.pointwise.lerp_addcmul import interpolated
from flowjit.runtime.array import layout as make_layout

Exprs = Sequence[Expr]


@dataclass(frozen=True, eq=False)
class Rule:
    """An update takes a parameter, its gradient and its `state`, and then `numbers` floats.

    The first two floats are the gradient's sign and the weight decay that is added to it. `formula`
    takes the parameter, that gradient, the buffers and the other floats, and returns the new
    parameter and buffers. With `corrects_bias`, the last three floats are the learning rate and
    the betas, and `formula` gets the two corrections in their place.
    """

    name: str
    formula: Callable[[Expr, Expr, Exprs, Exprs], Exprs]
    state: tuple[str, ...]  # "step", if it counts its steps, and then the buffers.
    numbers: int
    corrects_bias: bool = False


# A rule, and where the tensors end that take it with one set of floats.
Run = tuple[Rule, int]


def _plain_sgd(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    (rate,) = numbers
    return [x - rate * grad]


def _sgd_with_momentum(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    rate, momentum, undamped, nesterov = numbers
    velocity = buffers[0] * momentum + undamped * grad
    return x - rate * select(ne(nesterov, 0.0), grad + momentum * velocity, velocity), velocity


def _adam(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    shrink, first_gain, beta2, second_gain, eps, step_size, correction = numbers
    mean = interpolated(buffers[0], grad, first_gain)
    squares = [buffers[1] * beta2 + second_gain * grad * grad]
    squares += [maximum(greatest, squares[0]) for greatest in buffers[2:]]
    return x * shrink - step_size * mean / (sqrt(squares[-1]) * correction + eps), mean, *squares


def _rmsprop(centered: bool, x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    rate, alpha, gain, eps, *momentum = numbers
    new = [variance := buffers[0] * alpha + gain * grad * grad]
    if centered:
        new.append(mean := interpolated(buffers[1], grad, gain))
        variance = variance - mean * mean
    if not momentum:
        return x - rate * grad / (sqrt(variance) + eps), *new
    velocity = buffers[-1] * momentum[0] + grad / (sqrt(variance) + eps)
    return x - rate * velocity, *new, velocity


PLAIN_SGD = Rule("sgd", _plain_sgd, (), 3)
SGD_WITH_MOMENTUM = Rule("sgd", _sgd_with_momentum, ("momentum_buffer",), 6)
# By `amsgrad`.
ADAM = [
    Rule("adam", _adam, ("step", "exp_avg", "exp_avg_sq", *more), 10, corrects_bias=True)
    for more in ([], ["max_exp_avg_sq"])
]
# By whether it is centered, and whether it has momentum.
RMSPROP = {
    (centered, momentum): Rule(
        "rmsprop",
        partial(_rmsprop, centered),
        ("step", "square_avg", *["grad_avg"] * centered, *["momentum_buffer"] * momentum),
        6 + momentum,
    )
    for centered, momentum in product((False, True), repeat=2)
}


def _overwriting(targets: Sequence[Value], formula: Callable[..., Exprs], *sources: Value) -> Graph:
    """One kernel that stores each result of `formula` in its target."""
    writes = []
    for k, target in enumerate(targets):
        assert isinstance(target, Input)
        new = build.map_(lambda *args: cast(formula(*args)[k], target.dtype), *sources)  # noqa: B023
        writes.append((target, build.update(target, new)))
    return Graph(writes=tuple(writes), single_kernel=True)


def _define_update(rule: Rule, x: Value, grad: Value, *rest: Value) -> Graph:
    promotion.require_dtype(rule.name, x.dtype, FLOATS)
    wide, buffers = compute_type(x.dtype), len({*rule.state} - {"step"})

    def formula(*args: Expr) -> Exprs:
        x, grad, *rest = (cast(arg, wide) for arg in args)
        sign, decay, *numbers = rest[buffers:]
        # Without decay, a parameter that is not finite must not reach the state.
        grad = select(ne(decay, 0.0), sign * grad + decay * x, sign * grad)
        return rule.formula(x, grad, rest[:buffers], numbers)

    others = (promotion.convert(y, wide) if isinstance(y, Scalar) else y for y in rest)
    return _overwriting([x, *rest[:buffers]], formula, x, grad, *others)


def _count_and_correct(step: Expr, *numbers: Expr) -> Exprs:
    steps = cast(step, F64) + 1.0
    if not numbers:
        return [steps]
    rate, beta1, beta2 = numbers
    first, second = (1.0 - apply("pow", beta, steps) for beta in (beta1, beta2))
    return steps, rate / first, 1.0 / sqrt(second)


def _define_count(step: Value, *rest: Value) -> Graph:
    """`rest` is nothing, or two tensors for the corrections and then three floats."""
    return _overwriting([step, *rest[:2]], _count_and_correct, step, *rest[2:])


@cache
def _ops(rule: Rule, dtype: DType) -> tuple[Op, Op]:
    """The corrections are broadcast, so the update is faster with a variant for its strides."""
    hint = f"{rule.name} --dtype {dtype.name}"
    count, update = (
        Op(rule.name, define, precompile=hint, vjp=NO_GRADIENT)
        for define in (_define_count, partial(_define_update, rule))
    )
    return count, update


def _add_updates(ops: OpList, runs: Sequence[Run]) -> None:
    """On a CPU, one pair of corrections serves all parameters in turn.

    On a GPU each has its own, and all the steps are counted first, so that the counts can share
    launches, and so can the updates.
    """
    start, first_number = 0, runs[-1][1]
    corrections: dict[tuple[DType, str], list[int]] = {}
    later: list[tuple[Op, list[int]]] = []
    for rule, stop in runs:
        numbers = range(first_number, first_number + rule.numbers)
        for x in range(start, stop, 2 + len(rule.state)):
            layout, state = ops.layout(x), [*range(x + 2, x + 2 + len(rule.state))]
            (count, update), settings = _ops(rule, layout.dtype), [*numbers]
            key, on_gpu = (compute_type(layout.dtype), layout.device), layout.device != "cpu"
            if rule.corrects_bias:
                if on_gpu or key not in corrections:
                    corrections[key] = [
                        ops.new(make_layout(key[0], (), None, key[1])) for _ in "12"
                    ]
                ops.add(count, (), state.pop(0), *corrections[key], *numbers[-3:])
                settings[-3:] = corrections[key]
            elif "step" in rule.state:
                ops.add(count, (), state.pop(0))
            if on_gpu:
                later.append((update, [x, x + 1, *state, *settings]))
            else:
                ops.add(update, (), x, x + 1, *state, *settings)
        start, first_number = stop, numbers.stop
    for update, operands in later:
        ops.add(update, (), *operands)


# The caller checks that gradients and buffers have their parameter's shape, dtype and device.
UPDATES = Foreach(_add_updates)


def _list_for_precompile(rules: Sequence[Rule]) -> None:
    def update(input: Tensor) -> Any:
        """Runs each form of the update on copies of `input`."""
        results = []
        for rule, counter in product(rules, (F32, F64)):
            x, grad = input.detach().clone(), input.detach()
            state = [x.new_ones((), dtype=counter) if k == "step" else x * 3 for k in rule.state]
            tensors = [x, grad, *state]
            UPDATES.run(rule.name, ((rule, len(tensors)),), *tensors, *[0.125] * rule.numbers)
            results.append(x)
        return results

    def examples(f: Any, t: Samples) -> Any:
        return f((t.positions(37, below=37) / 256).to(t.dtype))

    composite("", FLOATS, examples, name=rules[0].name)(update)


for _rules in ([PLAIN_SGD, SGD_WITH_MOMENTUM], ADAM, [*RMSPROP.values()]):
    _list_for_precompile(_rules)
