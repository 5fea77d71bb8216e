"""Rejection samplers and the less common optimisers give the CPU's numbers on a GPU."""

import numpy as np
import pytest

import flowjit as flow
from tests.support import some


def _gamma_and_gradient(x):
    sample = flow.distributions.Gamma(x.requires_grad_(), 2.0, validate_args=False).rsample()
    return flow.stack([sample.detach(), *flow.autograd.grad(sample.sum(), x)])


def _stepped(name):
    def run(x):
        optimizer = getattr(flow.optim, name)([x])
        for _ in range(3):
            x.grad = x * 0.5
            optimizer.step()
        return x

    return run


CALLS = {
    "gamma": _gamma_and_gradient,
    "poisson": flow.poisson,
    "binomial": lambda x: flow.binomial((x * 4).floor(), x / 50),
    **{name: _stepped(name) for name in ("NAdam", "ASGD", "Rprop", "Adafactor")},
}


@pytest.mark.parametrize("name", some(CALLS, 1))
def test_a_gpu_agrees_with_the_cpu(gpu, name):
    def on(place):
        flow.manual_seed(0)
        return CALLS[name](flow.tensor([0.3, 2.0, 9.0, 40.0], device=place)).cpu().numpy()

    np.testing.assert_allclose(on("cuda"), on("cpu"), 1e-5)
