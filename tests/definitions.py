"""A `@flow.op` of each kind, with the same formula in NumPy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import flowjit as flow
import flowjit.language as fl


class Example(NamedTuple):
    op: Any
    shapes: Any  # Gives the arguments' shapes from three sizes, each at least 3.
    expected: Any


EXAMPLES = {}


def example(shapes, expected):
    def add(function):
        EXAMPLES[function.__name__] = Example(flow.op(function), shapes, expected)
        return EXAMPLES[function.__name__].op

    return add


@example(lambda k, m, n: [(k, m, n)], lambda x: np.logaddexp(x, 0))
def softplus(x):
    return fl.where(x > 30, x, fl.log(1 + fl.exp(x)))


@example(lambda k, m, n: [(k, 1, n), (m, 1), ()], lambda a, b, t: a + t * (b - a))
def blend(a, b, t):
    return a + t * (b - a)


@example(lambda k, m, n: [(k, m, n)], lambda x: np.logaddexp.reduce(x, -1))
def logsumexp(x):
    def merge(left, right):
        (a, s), (b, t) = left, right
        top = fl.maximum(a, b)
        shift = fl.where(fl.isinf(top), 0, top)  # inf - inf would be NaN.
        return top, s * fl.exp(a - shift) + t * fl.exp(b - shift)

    top, total = fl.reduce(lambda k: (x[k], 1), merge)
    return top + fl.log(total)


@example(lambda k, m, n: [(m, n)], lambda x: (x.mean(-1), x.var(-1)))
def welford(x):
    def merge(left, right):
        (n, a, p), (m, b, q) = left, right
        share = m / (n + m)
        return n + m, a + (b - a) * share, p + q + (b - a) ** 2 * n * share

    count, mean, squares = fl.reduce(lambda k: (1, x[k], 0), merge)
    return mean, squares / count


@example(lambda k, m, n: [(k, m, n)], lambda x: np.prod(1 + x / 64, (-2, -1)))
def growth(x):
    return fl.reduce(lambda i, j: 1 + x[i, j] / 64, lambda a, b: a * b, identity=1)


@example(
    lambda k, m, n: [(2, k, m), (m, n)], lambda a, b: (a[..., None] + b[..., None, :, :]).min(-2)
)
def min_plus(a, b):
    return lambda i, j: fl.min(lambda k: a[i, k] + b[k, j])


@example(lambda k, m, n: [(k, m), (n, m), (n,)], lambda x, w, b: np.tanh(x @ w.T + b))
def layer(x, w, b):
    return lambda i, j: (fl.sum(lambda k: x[i, k] * w[j, k]) + b[j]).tanh()


@example(
    lambda k, m, n: [(k, m, n)],
    lambda u: (
        u[:, :-2, 1:-1] + u[:, 2:, 1:-1] + u[:, 1:-1, :-2] + u[:, 1:-1, 2:] - 4 * u[:, 1:-1, 1:-1]
    ),
)
def laplacian(u):
    return lambda i, j: u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]


@example(
    lambda k, m, n: [(m, n), (k, 3, 2)],
    lambda x, w: np.einsum("ijpq,fpq->fij", sliding_window_view(x, (3, 2))[:, ::2], w[:, ::-1]),
)
def convolve(x, w):
    return lambda f, i, j: fl.sum(lambda p, q: x[i - p, 2 * j + q] * w[f, p, q])


@example(lambda k, m, n: [(m, n)], lambda x: sliding_window_view(x, 3, -1).max(-1)[:, ::2])
def pool(x):
    return lambda i: fl.max(lambda k: x[2 * i + k], over=3)


@example(
    lambda k, m, n: [(k, m, n), (n,)],
    lambda x, w: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1) * w,
)
def layer_norm(x, w):
    mean = fl.mean(lambda k: x[k])
    variance = fl.sum(lambda k: (x[k] - mean) ** 2) / x.size(-1)
    return lambda i: (x[i] - mean) * fl.rsqrt(variance + 0.1) * w[i]


@example(
    lambda k, m, n: [(k, m, n)],
    lambda x: (x - x.min((1, 2), keepdims=True)) / np.ptp(x, (1, 2), keepdims=True),
)
def stretch(x):
    low, high = fl.min(lambda i, j: x[i, j]), fl.max(lambda i, j: x[i, j])
    return lambda i, j: (x[i, j] - low) / (high - low)


@example(lambda k, m, n: [(k, m), (n, m)], lambda a, b: ((a[:, None] - b) ** 2).sum(-1).min(-1))
def nearest(a, b):
    return lambda i: fl.min(lambda j: fl.sum(lambda k: (a[i, k] - b[j, k]) ** 2))


@example(
    lambda k, m, n: [(m, n)],
    lambda x: np.tril(x[::-1] * np.arange(x.shape[1]) - x[-1, 0]),
)
def by_position(x):
    return lambda i, j: fl.where(j <= i, x[-1 - i, j] * j - x[-1, 0], 0)


@example(lambda k, m, n: [(k, n, n)], lambda x: np.trace(x, axis1=1, axis2=2))
def trace(x):
    return fl.sum(lambda k: x[k, k])
