"""The updates of the elementwise optimisers. Each is one kernel for a parameter and its state.

An option that adds no state is a number at run time, so there are few kernel bodies. The step
count is a tensor, from which a tiny kernel computes what depends on it, as Adam's bias corrections.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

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
from flowjit.ir.scalar import Expr, apply, cast, maximum, minimum, ne, select
from flowjit.ops.nn.foreach import Foreach, OpList
from flowjit.ops.pointwise.lerp_addcmul import interpolated
from flowjit.runtime.array import layout as make_layout

Exprs = Sequence[Expr]


# The state that is one number for a whole parameter. It comes before the buffers.
SCALARS = ("step", "mu_product", "eta", "mu")


class Correction(NamedTuple):
    """Computes `results` numbers for one step from the last `numbers` floats of a rule.

    `formula` takes the new step count, any other scalar state and those floats. It returns the new
    values of that other state, and then the results.
    """

    formula: Callable[..., Exprs]
    numbers: int
    results: int


_ONLY_COUNTS = Correction(lambda steps: (), 0, 0)


@dataclass(frozen=True, eq=False)
class Rule:
    """An update takes a parameter, its gradient and its `state`, and then `numbers` floats.

    The first two floats are the gradient's sign and the weight decay that is added to it. `formula`
    takes the parameter, that gradient, the buffers and the other floats, and returns the new
    parameter and buffers. It gets the results of `correction` in place of the floats that went in.
    """

    name: str
    formula: Callable[[Expr, Expr, Exprs, Exprs], Exprs]
    state: tuple[str, ...]  # Any of `SCALARS`, and then the buffers.
    numbers: int
    correction: Correction = _ONLY_COUNTS

    @property
    def scalars(self) -> int:
        return sum(name in SCALARS for name in self.state)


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
    shrink, *gains, eps, step_size, correction = numbers
    mean, *squares = _moments(grad, buffers, gains)
    squares += [maximum(greatest, squares[0]) for greatest in buffers[2:]]
    return x * shrink - step_size * mean / (sqrt(squares[-1]) * correction + eps), mean, *squares


def _unbiased(beta: Expr, steps: Expr) -> Expr:
    return 1.0 - apply("pow", beta, steps)


def _adam_correction(steps: Expr, rate: Expr, beta1: Expr, beta2: Expr) -> Exprs:
    return rate / _unbiased(beta1, steps), 1.0 / sqrt(_unbiased(beta2, steps))


def _adamax(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    gain, beta2, eps, step_size = numbers
    mean, norm = interpolated(buffers[0], grad, gain), maximum(buffers[1] * beta2, abs(grad) + eps)
    return x - step_size * mean / norm, mean, norm


def _moments(grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    first_gain, beta2, second_gain = numbers
    mean = interpolated(buffers[0], grad, first_gain)
    return mean, buffers[1] * beta2 + second_gain * grad * grad


def _nadam(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    shrink, *gains, eps, for_grad, for_mean, correction = numbers
    mean, square = _moments(grad, buffers, gains)
    step = (for_grad * grad + for_mean * mean) / (sqrt(square) * correction + eps)
    return x * shrink - step, mean, square


def _nadam_correction(steps: Expr, earlier: Expr, *numbers: Expr) -> Exprs:
    rate, beta1, beta2, decay = numbers
    now, later = (beta1 * (1.0 - 0.5 * apply("pow", 0.96, (steps + k) * decay)) for k in (0.0, 1.0))
    product = cast(earlier * cast(now, earlier.dtype), F64)
    weights = rate * (1.0 - now) / (1.0 - product), rate * later / (1.0 - product * later)
    return product, *weights, 1.0 / sqrt(_unbiased(beta2, steps))


def _radam(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    shrink, *gains, eps, step_size, rectifier = numbers
    mean, square = _moments(grad, buffers, gains)
    adaptive = select(rectifier > 0.0, rectifier / (sqrt(square) + eps), 1.0)
    return x * shrink - step_size * mean * adaptive, mean, square


def _radam_correction(steps: Expr, rate: Expr, beta1: Expr, beta2: Expr) -> Exprs:
    """The second result is 0 while the estimate of the variance is too young to be used."""
    limit, second = 2.0 / (1.0 - beta2) - 1.0, _unbiased(beta2, steps)
    length = limit - 2.0 * steps * apply("pow", beta2, steps) / second
    ratio = (length - 4.0) * (length - 2.0) * limit / ((limit - 4.0) * (limit - 2.0) * length)
    return rate / _unbiased(beta1, steps), select(length > 5.0, sqrt(ratio * second), 0.0)


def _adagrad(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    (eps, rate), total = numbers, buffers[0] + grad * grad
    return x - rate * grad / (sqrt(total) + eps), total


def _adadelta(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    rate, rho, gain, eps = numbers
    square = buffers[0] * rho + gain * grad * grad
    delta = sqrt(buffers[1] + eps) / sqrt(square + eps) * grad
    return x - rate * delta, square, buffers[1] * rho + gain * delta * delta


def _asgd(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    shrink, eta, mu = numbers
    new = x * shrink - eta * grad
    return new, select(ne(mu, 1.0), buffers[0] + (new - buffers[0]) * mu, new)


def _asgd_correction(steps: Expr, eta: Expr, mu: Expr, *numbers: Expr) -> Exprs:
    rate, decay, power, start = numbers
    next_eta = rate / apply("pow", 1.0 + decay * rate * steps, power)
    return next_eta, 1.0 / maximum(steps - start, 1.0), 1.0 - decay * cast(eta, F64), eta, mu


def _rprop(x: Expr, grad: Expr, buffers: Exprs, numbers: Exprs) -> Exprs:
    (shrink, grow, least, most), agreement = numbers, grad * buffers[0]
    factor = select(agreement > 0.0, grow, select(agreement < 0.0, shrink, 1.0))
    size = minimum(maximum(buffers[1] * factor, least), most)
    grad = select(agreement < 0.0, 0.0, grad)
    return x - select(grad > 0.0, size, select(grad < 0.0, -size, 0.0)), grad, size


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
    Rule(
        "adam",
        _adam,
        ("step", "exp_avg", "exp_avg_sq", *more),
        10,
        Correction(_adam_correction, 3, 2),
    )
    for more in ([], ["max_exp_avg_sq"])
]
_MOMENTS = "exp_avg", "exp_avg_sq"
NADAM = Rule(
    "nadam", _nadam, ("step", "mu_product", *_MOMENTS), 11, Correction(_nadam_correction, 4, 3)
)
RADAM = Rule("radam", _radam, ("step", *_MOMENTS), 10, Correction(_radam_correction, 3, 2))
_UNBIASED_RATE = Correction(lambda steps, rate, beta: [rate / _unbiased(beta, steps)], 2, 1)
ADAMAX = Rule("adamax", _adamax, ("step", "exp_avg", "exp_inf"), 7, _UNBIASED_RATE)
_DECAYED_RATE = Correction(lambda steps, rate, decay: [rate / (1.0 + (steps - 1.0) * decay)], 2, 1)
ADAGRAD = Rule("adagrad", _adagrad, ("step", "sum"), 5, _DECAYED_RATE)
ADADELTA = Rule("adadelta", _adadelta, ("step", "square_avg", "acc_delta"), 6)
AVERAGED_SGD = Rule(
    "asgd", _asgd, ("step", "eta", "mu", "ax"), 6, Correction(_asgd_correction, 4, 3)
)
RPROP = Rule("rprop", _rprop, ("step", "prev", "step_size"), 6)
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
    wide, buffers = compute_type(x.dtype), len(rule.state) - rule.scalars

    def formula(*args: Expr) -> Exprs:
        x, grad, *rest = (cast(arg, wide) for arg in args)
        sign, decay, *numbers = rest[buffers:]
        # Without decay, a parameter that is not finite must not reach the state.
        grad = select(ne(decay, 0.0), sign * grad + decay * x, sign * grad)
        return rule.formula(x, grad, rest[:buffers], numbers)

    others = (promotion.convert(y, wide) if isinstance(y, Scalar) else y for y in rest)
    return _overwriting([x, *rest[:buffers]], formula, x, grad, *others)


def _define_count(rule: Rule, *operands: Value) -> Graph:
    """`operands` are the scalar state, a tensor for each result, and the floats."""
    formula, _, results = rule.correction
    targets = rule.scalars + results

    def count_and_correct(step: Expr, *rest: Expr) -> Exprs:
        steps = cast(step, F64) + 1.0
        return steps, *formula(steps, *rest)

    sources = *operands[: rule.scalars], *operands[targets:]
    return _overwriting(operands[:targets], count_and_correct, *sources)


@cache
def _ops(rule: Rule, dtype: DType) -> tuple[Op, Op]:
    """The corrections are broadcast, so the update is faster with a variant for its strides."""
    hint = f"{rule.name} --dtype {dtype.name}"
    count, update = (
        Op(rule.name, define, precompile=hint, vjp=NO_GRADIENT)
        for define in (partial(_define_count, rule), partial(_define_update, rule))
    )
    return count, update


def _add_updates(ops: OpList, runs: Sequence[Run]) -> None:
    """On a CPU, one set of corrections serves all parameters in turn.

    On a GPU each has its own, and all the steps are counted first, so that the counts can share
    launches, and so can the updates.
    """
    start, first_number = 0, runs[-1][1]
    corrections: dict[tuple[DType, str, int], list[int]] = {}
    later: list[tuple[Op, list[int]]] = []
    for rule, stop in runs:
        numbers = range(first_number, first_number + rule.numbers)
        for x in range(start, stop, 2 + len(rule.state)):
            layout, state = ops.layout(x), [*range(x + 2, x + 2 + len(rule.state))]
            (count, update), settings = _ops(rule, layout.dtype), [*numbers]
            (_, taken, results), on_gpu = rule.correction, layout.device != "cpu"
            key = compute_type(layout.dtype), layout.device, results
            if rule.scalars:
                if on_gpu or key not in corrections:
                    scalar = make_layout(key[0], (), None, key[1])
                    corrections[key] = [ops.new(scalar) for _ in range(results)]
                kept = rule.numbers - taken
                ops.add(count, (), *state[: rule.scalars], *corrections[key], *numbers[kept:])
                state, settings[kept:] = state[rule.scalars :], corrections[key]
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
            state = [x.new_ones((), dtype=counter) if k in SCALARS else x * 3 for k in rule.state]
            tensors = [x, grad, *state]
            UPDATES.run(rule.name, ((rule, len(tensors)),), *tensors, *[0.125] * rule.numbers)
            results.append(x)
        return results

    def examples(f: Any, t: Samples) -> Any:
        return f((t.positions(37, below=37) / 256).to(t.dtype))

    composite("", FLOATS, examples, name=rules[0].name)(update)


for _rules in ([PLAIN_SGD, SGD_WITH_MOMENTUM], ADAM, [*RMSPROP.values()]):
    _list_for_precompile(_rules)
for _rule in (NADAM, RADAM, ADAMAX, ADAGRAD, ADADELTA, AVERAGED_SGD, RPROP):
    _list_for_precompile([_rule])
