"""Random programs of views, writes and reductions have PyTorch's gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given

import flowjit as flow
from tests.support import generators

# Each takes two 4 by 4 tensors that share no memory, and gives a third.
STEPS = [
    lambda a, b: a * b,
    lambda a, b: a[1] - b[:, 2:3],
    lambda a, b: (a.T @ b).tanh(),
    lambda a, b: a.softmax(0) + b.amax(1, keepdim=True),
    lambda a, b: a.maximum(b).cumsum(1),
    lambda a, b: a.where(b > 0, b.mean()),
    lambda a, b: a[[3, 0, 0, 1]] * b.float(),
    lambda a, b: a.T.reshape(2, 8).view(4, 4).abs(),
]
WRITES = [
    lambda a, b: a.add_(b, alpha=0.5),
    lambda a, b: a.T[1:3].mul_(b[0]),
    lambda a, b: a[::2].masked_fill_(b[1] > 0, 0.25),
    lambda a, b: a.diagonal().copy_(b.sum(0)),
    lambda a, b: a.__setitem__(([0, 2], [1, 3]), b[0, :2]),
    lambda a, b: a.__setitem__(b > 0, b[1, 1]),
    lambda a, b: a[2].sigmoid_(),
]


def gradients(lib, data, program):
    leaves = [lib.tensor(x, requires_grad=True) for x in data]
    values = [*(x.clone() for x in leaves), lib.ones(4, 4, dtype=lib.float64)]
    views = [x.T[1:] for x in values]
    for step, left, right in program:
        a, b = values[left % len(values)], values[right % len(values)].clone()
        if step in WRITES:
            step(a, b)
        else:
            values.append(step(a.clone(), b).clone())
    total = sum((x**2).sum() for x in values + views)
    first = lib.autograd.grad(total, leaves, create_graph=True)
    second = lib.autograd.grad(
        sum((g * x).sum() for g, x in zip(first, leaves, strict=True)), leaves
    )
    return np.array([x.tolist() for x in first + second])


@given(generators)
def test_random_programs(rng):
    data, compared = rng.standard_normal((2, 4, 4)), 0
    for _ in range(100):
        program = [
            (rng.choice(STEPS + WRITES), *rng.integers(99, size=2))
            for _ in range(rng.integers(1, 7))
        ]
        try:
            expected = gradients(torch, data, program)
        except RuntimeError:
            # A later write spoilt a saved tensor. flowjit must notice that too.
            with pytest.raises(RuntimeError, match="inplace"):
                gradients(flow, data, program)
            continue
        np.testing.assert_allclose(gradients(flow, data, program), expected, 1e-5, 1e-6)
        if (compared := compared + 1) == 6:
            break
    assert compared == 6


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x**y,
        lambda x, y: 0**y + x**0 + x**0.5,
        lambda x, y: x.minimum(y) + x.abs(),
        lambda x, y: (x / y).sqrt().log(),
        lambda x, y: x.fmod(y) + x % y,
    ],
)
def test_gradients_at_the_edges(function):
    points = [0.0, 1.0, -1.0, 2.0, 0.5, np.inf, np.nan]
    results = []
    for lib in (flow, torch):
        x, y = (lib.tensor(a, requires_grad=True) for a in np.meshgrid(points, points))
        grads = lib.autograd.grad(function(x, y).sum(), (x, y), materialize_grads=True)
        results.append([g.tolist() for g in grads])
    np.testing.assert_allclose(*results, 1e-12)
