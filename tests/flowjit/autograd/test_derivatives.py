"""Gradients against finite differences, and at the points where those say nothing."""

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.registry import OPS
from tests.gradients import UP_TO_ONE, Leaves, gradient, slope, with_derivatives
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted


NAN = float("nan")


@pytest.mark.parametrize("name", some(with_derivatives(), len(OPS)))
def test_first_and_second_derivatives_of_every_op(name):
    def evaluate(step):
        samples, rng = Leaves(step, 0.2 if name in UP_TO_ONE else 1), np.random.default_rng(1)
        results = OPS[name].examples(OPS[name].function, samples)
        floats = [
            x
            for r in results
            for x in (r if isinstance(r, tuple) else [r])
            if x.dtype is flow.float64
        ]
        assert all(x.requires_grad == bool(samples.leaves) for x in floats)
        # Squared, so that even a linear op has a second derivative to get right.
        shifted = [x + flow.tensor(rng.uniform(-1, 1, x.shape)) for x in floats]
        return sum((x**2).sum() for x in shifted), samples, [x.detach().numpy() for x in shifted]

    (value, samples, _), eps = evaluate(0.0), 1e-7
    if not samples.leaves or not flow.is_tensor(value):
        assert not getattr(value, "requires_grad", False)
        return
    (*above, higher), (*below, lower) = evaluate(eps), evaluate(-eps)
    first = slope(value, samples)
    # Element by element, since the rounding of two large sums would swamp their difference.
    rise = sum(((a - b) * (a + b)).sum() for a, b in zip(higher, lower, strict=True))
    assert first.item() == pytest.approx(rise / (2 * eps), 1e-5, 1e-5)
    if name == "cdist":
        with pytest.raises(NotImplementedError, match="second derivative"):
            slope(first, samples)
        return
    change = (slope(*above) - slope(*below)).item() / (2 * eps)
    assert slope(first, samples).item() == pytest.approx(change, 1e-5, 1e-5)


def test_ties_share_the_gradient_and_a_nan_fills_its_slice():
    ties, spoilt = gradient(lambda x: x.amin(1), [[0.0, -0.0, 1.0], [1.0, NAN, 2.0]])
    assert ties == [0.5, 0.5, 0] and np.isnan(spoilt).all()


def test_a_nan_gradient_stops_at_a_masked_element():
    mask = flow.tensor([True, False])
    assert gradient(lambda x: x.masked_fill(mask, 0) * flow.tensor([NAN, 2]), [1.0, 1.0]) == [0, 2]


def test_every_duplicate_receives_the_gradient():
    def put(values):
        target = flow.zeros(2)
        target[[0, 0]] = values
        return target

    assert gradient(put, [1.0, 2.0]) == [1, 1]


def test_the_second_derivative_of_logcumsumexp_where_a_gradient_is_zero():
    """The first result is x[0], so its square has a gradient of 0 and a second derivative of 2."""
    x = flow.tensor([0.0, 1.0], dtype=flow.float64, requires_grad=True)
    (grad,) = flow.autograd.grad(x.logcumsumexp(0)[0] ** 2, x, create_graph=True)
    np.testing.assert_allclose(flow.autograd.grad(grad[0], x)[0].numpy(), [2, 0], atol=1e-15)
