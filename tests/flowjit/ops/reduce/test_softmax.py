import numpy as np
import pytest
from hypothesis import given

import flowjit as flow
from tests import support
from tests.support import (
    FLOATS,
    MACHINES,
    assert_same,
    exact,
    examples_on,
    generators,
    interpreted_and_sampled,
    some,
)


@pytest.mark.parametrize(("dtype", "machine"), interpreted_and_sampled(FLOATS, take=2))
def test_softmax(dtype, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng, least_rank=1), dtype)
        dim = int(rng.integers(-x.ndim, x.ndim))
        with np.errstate(all="ignore"):
            shifted = exact(x) - exact(x).max(dim, keepdims=True, initial=-np.inf)
            logarithm = shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))
        # Rounding the shifted input costs as many units as it is large, which is up to about 30.
        ulps = 1 if x.dtype.itemsize == 2 else 40
        assert_same(flow.from_numpy(x).softmax(dim), np.exp(logarithm).astype(x.dtype), ulps)
        assert_same(
            flow.from_numpy(x).log_softmax(dim), logarithm.astype(x.dtype), ulps, 1 - logarithm
        )

    check()


@pytest.mark.parametrize("machine", some(MACHINES, 2))
def test_softmax_of_a_long_row_or_column_is_accurate(machine, on_machine):
    on_machine(machine)
    # Equal terms round the same way each time, so a plain loop would be off by thousands of units.
    x = np.full((300_000, 4), -2.3, np.float32)
    x[0] = 0
    weights = np.exp(exact(x))
    wanted = (weights / weights.sum(0)).astype(np.float32)
    assert_same(flow.tensor(x).softmax(0), wanted, 100)
    assert_same(flow.tensor(x.T.copy()).softmax(1), wanted.T, 100)
