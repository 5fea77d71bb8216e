"""Training with complex parameters, beside PyTorch."""

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted

OTHERS = [
    ("SGD", {"momentum": 0.9}),
    ("Adagrad", {"initial_accumulator_value": 0.5}),
    *((name, {}) for name in ("ASGD", "Adadelta", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop")),
]


def _trained(lib, name, options):
    rng = np.random.default_rng(0)
    start, target = rng.normal(size=(2, 3, 4)) + 1j * rng.normal(size=(2, 3, 4))
    parameters = [lib.nn.Parameter(lib.tensor(x)) for x in (start, start.real.copy())]
    norms, state = [], None
    for _ in range(3):
        optimizer = getattr(lib.optim, name)(parameters, lr=0.1, **options)
        if state:
            optimizer.load_state_dict(state)
        optimizer.zero_grad()
        (parameters[0] * parameters[1] - lib.tensor(target)).abs().square().sum().backward()
        norms.append(lib.nn.utils.clip_grad_norm_(parameters, 1.0, 3).item())
        optimizer.step()
        state = optimizer.state_dict()
    return np.array([x.tolist() for x in parameters]), norms


@pytest.mark.parametrize(("name", "options"), [("AdamW", {}), *some(OTHERS, 2)])
def test_clipped_steps_through_a_state_dict(name, options):
    for found, expected in zip(*(_trained(x, name, options) for x in (flow, torch)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_layer_can_be_made_complex():
    assert flow.nn.Linear(2, 2).to(flow.cfloat).weight.dtype is flow.cfloat
    layer = flow.nn.Linear(2, 2, dtype=flow.cfloat)
    assert layer.weight.imag.abs().sum() > 0
    assert layer.double().weight.dtype is flow.cfloat  # As in PyTorch, it takes only the reals.


def test_complex_noise_has_a_variance_of_one_that_its_parts_share():
    flow.manual_seed(0)
    noise = flow.view_as_real(flow.randn(4000, dtype=flow.cfloat))
    np.testing.assert_allclose(np.cov(noise.numpy().T), np.eye(2) / 2, atol=0.05)
