"""NumPy's ufuncs on tensors."""

import numpy as np
import pytest

import flowjit as flow

pytestmark = pytest.mark.mostly_interpreted(period=None)


def test_a_ufunc_is_not_taken_for_the_operator_of_its_name():
    from numba import vectorize

    @vectorize(["f4(f4, f4)"])
    def add(a, b):
        return a + 100 * b

    assert add(np.float32([1, 1]), flow.tensor([1.0, 2.0])).tolist() == [101, 201]


def test_only_a_call_that_could_be_numpys_operator_gives_a_tensor():
    x = flow.tensor([1.0, 2.0])
    for operands in [(x, x), (x, x.clone()), (1, x), (x, 1), ([1, 2], x)]:
        assert type(np.add(*operands)) is np.ndarray
    for left in (np.ones(2), np.ones(()), np.float64(1), np.int64(1), np.True_):
        assert type(left * x) is type(left < x) is flow.Tensor
