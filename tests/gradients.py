"""Leaves, and programs of views and writes, for the tests of autograd."""

import sys

import numpy as np
import pytest

import flowjit as flow
from flowjit.autograd import grad
from flowjit.core.registry import OPS
from tests.samples import Samples


def leaf(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).uniform(1, 3, shape)
    return flow.tensor(values, requires_grad=True)


class Leaves(Samples):
    """Gives an op's examples clones of leaves, moved by `step` along fixed directions."""

    def __init__(self, step, scale=1):
        super().__init__(flow.float64)
        self.scale = scale
        self.step, self.leaves, self.directions = step, [], []

    def _tensor(self, data):
        tensor = super()._tensor(data)
        if tensor.dtype is not flow.float64:
            return tensor
        self.directions.append(flow.tensor(np.asarray(self.rng.uniform(-1, 1, tensor.shape))))
        self.leaves.append((tensor * self.scale + self.step * self.directions[-1]).requires_grad_())
        return self.leaves[-1].clone()


UP_TO_ONE = ("asin", "acos", "atanh", "erfinv", "special.ndtri")


def slope(value, samples):
    if not value.requires_grad:
        return value * 0
    grads = grad(value, samples.leaves, create_graph=True, materialize_grads=True)
    return sum((g * d).sum() for g, d in zip(grads, samples.directions, strict=True))


def with_derivatives():
    """The examples of linear algebra are too slow to interpret, and compile many kernels."""
    dear = pytest.mark.slow(period=4)
    return [
        pytest.param(name, marks=[dear] * name.startswith("linalg."))
        for name, entry in OPS.items()
        if flow.float64 in entry.dtypes
    ]


def written(change):
    def function(x, y):
        x = x * 1
        change(x, y)
        return x * x

    return function


def assign(index, value=lambda x, y: y):
    return written(lambda x, y: x.__setitem__(index, value(x, y)))


def stale_view(x, y):
    x = x * 1
    row = x[1]
    x.mul_(y)
    return row * row


def into_a_constant(x, y):
    base = flow.zeros(4, 3, dtype=flow.float64)
    top, column = base[:3], base[:, 0]
    top.copy_(x.T[:3])
    column.add_(y)
    return top * top, base[3].exp()


MASK = flow.tensor([True, False, False, True])


PROGRAMS = {
    "reshaped": lambda x, y: (
        x.T.reshape(2, 6),
        x.view(-1)[::-3] * y,
        x[None].squeeze(0).flatten(),
    ),
    "expanded": lambda x, y: y.expand(2, 3, 4)[:, 1:] * x[1:],
    "diagonal and narrow": lambda x, y: x.diagonal(1) * y.narrow(0, 1, 3),
    "overlapping strides": lambda x, y: x.as_strided((3, 3), (2, 1), 1) ** 2,
    "strides of a view": lambda x, y: (
        y.expand(2, 4).as_strided((3,), (1,)) ** 2,
        x.T.as_strided((5,), (2,)),
    ),
    "repeated indices": lambda x, y: x[[0, 0, 2], 1:] * y[[1, 1, 3]],
    "separated indices": lambda x, y: x.view(3, 2, 2)[[0, 0, 1], :, [1, 1, 0]] * y[MASK],
    "products": lambda x, y: (
        x @ y,
        y @ x.T,
        y @ y,
        x.view(2, 3, 2) @ y.view(2, 2),
        y[:2] @ x.view(3, 2, 2),
    ),
    "inverse": lambda x, y: (x[:, :3] + 9 * flow.eye(3)).inverse(),
    "kept dimensions": lambda x, y: (
        x.amin(-1, keepdim=True) * y.mean(),
        x[0, 0].amax(0),
        x.sum((0, 1)),
    ),
    "in place": written(lambda x, y: x.mul_(y).log_().div_(x).add_(y, alpha=2).pow_(2)),
    "in place on a view": written(lambda x, y: x.T[::-2].mul_(y[:3]).tanh_()),
    "filled through a view": written(lambda x, y: x[1:].masked_fill_(MASK, y[2])),
    "filled": written(lambda x, y: (x[0].fill_(y[1]), x[:, 2].zero_(), x[1:, 0].lt_(9))),
    "assigned": assign(np.s_[1:, ::-1]),
    "shifted": assign(np.s_[1:], lambda x, y: x[:-1]),
    "assigned by mask": assign(np.s_[:, MASK], lambda x, y: y[:2]),
    "assigned by arrays": assign(np.s_[[2, 0], [1, 1]], lambda x, y: y[None, 2:]),
    "added by index": written(
        lambda x, y: x.index_put_((flow.tensor([1, 1]),), y, accumulate=True)
    ),
    "augmented": written(lambda x, y: x.__setitem__(1, x[1].add_(y))),
    "a view from before a write": stale_view,
    "into a constant": into_a_constant,
}


def gradient(function, data):
    x = flow.tensor(data, requires_grad=True)
    function(x).sum().backward()
    return x.grad.tolist()


def python_calls(function):
    """How many Python functions a call of it runs."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return events.count("call")
