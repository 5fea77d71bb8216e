"""Ops that are composed of routines, or read a tensor's memory, agree on the GPU and the CPU."""

import numpy as np
import pytest

import flowjit as flow
from tests.support import some

CALLS = {
    "igamma": lambda x: flow.igamma(x.abs(), x * x),
    "legendre": lambda x: flow.special.legendre_polynomial_p(x, 5),
    "bessel": flow.special.modified_bessel_k0,
    "masked": lambda x: flow.masked.mean(x, 1, mask=x > 0),
    "histogram": lambda x: flow.histogram(x, 4).hist,
    "ldl": lambda x: flow.linalg.ldl_solve(*flow.linalg.ldl_factor(x + x.T), x),
    "complex": lambda x: flow.linalg.inv(flow.complex(x, x.T * x)),
    "resize": lambda x: x.resize_(6, 5)[:5],
}


@pytest.mark.parametrize("name", some(CALLS, 2))
def test_agrees_with_the_cpu(name, gpu):
    x = flow.tensor(np.random.default_rng(0).standard_normal((5, 5)))
    found = CALLS[name](x.cuda())
    assert found.is_cuda
    np.testing.assert_allclose(found.cpu(), CALLS[name](x), 1e-10)
