"""NumPy's functions on tensors."""

from collections import deque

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


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.max(x, axis=1),
        lambda x: np.min(a=x, axis=0),
        lambda x: np.sum(x, axis=()),
        lambda x: np.any(x, axis=0),
        lambda x: np.std(x, axis=0),
        lambda x: np.nonzero(x)[0],
        lambda x: np.take(x, [1, 0], axis=1),
        lambda x: np.reshape(x, -1),
        lambda x: np.concatenate([x, np.ones((1, 2))]),
        lambda x: np.stack(deque([x, x])),
        lambda x: np.block([[x, x]]),
        lambda x: np.linalg.norm(x, axis=1),
    ],
)
def test_numpys_functions_treat_a_tensor_as_an_array(call):
    array = np.uint8([[1, 9], [8, 0], [3, 7]])
    found = call(flow.tensor(array))
    assert type(found) is np.ndarray
    np.testing.assert_array_equal(found, call(array), strict=True)


def test_only_numpys_functions_of_the_shape_take_a_tensor_that_requires_grad():
    x = flow.ones(2, 3, requires_grad=True)
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1)) == ((2, 3), 2, 6, 3)
    with pytest.raises(RuntimeError, match="requires grad"):
        np.mean(x)


def test_another_librarys_array_gets_its_turn_at_a_function():
    class Other(np.ndarray):
        def __array_function__(self, *_):
            return "theirs"

    assert np.concatenate([flow.ones(1), np.ones(1).view(Other)]) == "theirs"


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.divide, np.greater])
@pytest.mark.parametrize(
    ("left", "right"),
    [(np.uint8([200]), np.array(356)), (np.array([2**30 + 1]), np.float32([2**30]))],
)
def test_an_array_and_a_tensor_are_promoted_as_two_arrays(ufunc, left, right):
    found = ufunc(left, flow.tensor(right)).numpy()
    np.testing.assert_array_equal(found, ufunc(left, right), strict=True)


def test_a_numpy_scalar_is_promoted_as_a_number():
    x = flow.tensor([0.1])
    assert (np.float64(0.1) == x).item() and (np.float64(2) * x).dtype is flow.float32


def test_a_masked_0d_array_is_not_compared_without_its_mask():
    with pytest.raises(TypeError, match="would lose its mask"):
        np.less(np.ma.array(0.0, mask=True), flow.ones(1))


def test_int64_and_uint64_are_not_compared_as_floats():
    with pytest.raises(RuntimeError, match="no common dtype"):
        flow.tensor([2**60]).__eq__(np.uint64([2**60 + 1]))


@pytest.mark.parametrize("dtype", [flow.float32, flow.bfloat16])
@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.multiply(x, 10, out=x),
        lambda x: np.negative(x, x),
        lambda x: np.negative.at(x, [0]),
        lambda x: np.clip(x, 0, 1, out=x),
        lambda x: np.copyto(x, 7),
        lambda x: np.fill_diagonal(x, 0),
    ],
)
def test_backward_notices_that_numpy_has_written_to_a_tensor(write, dtype):
    array = np.float32([[1, 2], [3, 4]])
    x = flow.tensor(array, dtype=dtype)
    y = (flow.ones(2, requires_grad=True) * x).sum()
    write(x), write(array)
    assert x.tolist() == array.tolist()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.backward()


def test_numpy_does_not_accumulate_in_bfloat16():
    x = flow.ones(1000, dtype=flow.bfloat16)
    assert (np.mean(x), np.add.reduce(x), np.cumsum(x)[-1]) == (1, 1000, 1000)
    with pytest.raises(ValueError, match="read-only"):
        np.clip(x, 2, 3, x)
