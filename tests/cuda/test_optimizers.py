"""An optimiser's step on a GPU, whose small tensors share launches."""

import numpy as np
import pytest

import flowjit as flow
from tests import support

SIZES = 8, 5, 8, 8, 5, 8, 8, 0
OPTIMIZERS = {
    "SGD": lambda params: flow.optim.SGD(params, 0.25, momentum=0.5),
    "AdamW": lambda params: flow.optim.AdamW(params, 0.25),
}


def _trained(name, params):
    """The parameters after four steps, and the launches of the last."""
    optimizer, rng = OPTIMIZERS[name](params), np.random.default_rng(0)
    for _ in range(4):
        for x in params:
            x.grad = flow.tensor(rng.standard_normal(x.shape, np.float32), device=x.device)
        before = support.launches()
        optimizer.step()
    launches = support.launches() - before
    return np.concatenate([x.cpu().numpy() for x in params]), launches


@pytest.mark.parametrize(("name", "most"), [("SGD", 3), ("AdamW", 8)])
def test_tensors_of_one_size_share_launches(gpu, name, most):
    (found, launches), (expected, _) = (
        _trained(name, [flow.ones(n, device=place) for n in SIZES]) for place in ("cuda", "cpu")
    )
    np.testing.assert_allclose(found, expected, 1e-5)
    assert launches <= most + (name == "SGD")  # The empty tensor's.


def test_parameters_that_overlap_are_updated_one_by_one(gpu):
    def views(place):
        flat = flow.ones(24, device=place)
        return [flat[:8], flat[4:12], flat[16:]]

    (found, launches), (expected, _) = (_trained("SGD", views(x)) for x in ("cuda", "cpu"))
    assert found.tolist() == expected.tolist() and launches == 3
