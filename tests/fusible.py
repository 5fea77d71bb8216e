"""Functions of the kinds that fusion is for, with the number of kernels that each should need."""

from math import inf
from typing import Any, NamedTuple

import flowjit as flow


class Example(NamedTuple):
    function: Any
    shapes: Any  # Gives the arguments' shapes from two sizes.
    kernels: int


EXAMPLES = {}


def example(kernels, shapes=lambda m, n: [(m, n)]):
    def add(function):
        EXAMPLES[function.__name__] = Example(function, shapes, kernels)
        return function

    return add


# The gate is small, and is not recomputed for each column.
@example(2, lambda m, n: [(m, n), (m, 1), (n,)])
def gated(x, gate, bias):
    return (x + bias).tanh() * gate.sigmoid() * 0.5


@example(1)
def clean_then_least(x):
    y = x.log()
    return y.masked_fill(y.isnan(), inf).amin(1).exp()


@example(1)
def masked_softmax(x):
    return (x * 0.3).masked_fill(x < x.amin(1, keepdim=True) + 0.1, -inf).softmax(1)


@example(1, lambda m, n: [(m, n), (n,)])
def layer_norm(x, weight):
    mean = x.mean(1, keepdim=True)
    scale = ((x - mean).square().mean(1, keepdim=True) + 1e-3).rsqrt()
    return (x - mean) * scale * weight, mean, scale


@example(1)
def siblings(x):
    return x.amin(0), x.amax(0), (x * x).sum(0)


@example(1)
def stencil(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


@example(1, lambda m, n: [(m, n)] * 3)
def update(weight, moment, gradient):
    moment.mul_(0.9).add_(gradient, alpha=0.1)
    weight -= 0.01 * moment / (gradient.abs() + 1)
    return weight, moment


@example(1, lambda m, n: [(m, n), (n, m + 30), (m + 30,), (m, m + 30)])
def epilogue(x, weight, bias, skip):
    return (x @ weight * 0.1 + bias).tanh() + skip


@example(1, lambda m, n: [(m, n), (n, m + 30)])
def min_plus(a, b):
    return (a[:, :, None] + b).amin(1)


@example(2, lambda m, n: [(m, 9), (n, 9)])
def nearest(a, b):
    return (a[:, None] - b).square().sum(2).amin(1)


@example(1)
def common_and_dead_work(x):
    (x @ x.T).softmax(0)
    return x.exp() + x.exp()


def results(function, arrays, device="cpu"):
    found = function(*(flow.tensor(x, device=device) for x in arrays))
    return found if isinstance(found, tuple) else (found,)
