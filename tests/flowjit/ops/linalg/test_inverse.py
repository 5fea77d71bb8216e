import numpy as np
import pytest

import flowjit as flow
from tests import support
from tests.support import EPSILON, MACHINES, assert_same, matrix

ORDERS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 33, 64, 65, 130, 300]
ONE_OF_EACH_METHOD = [3, 20, 100]


def conditioned(rng, batch, n, condition):
    """Dense matrices with singular values from 1 down to 1 / condition."""
    left, right = (np.linalg.qr(rng.standard_normal((*batch, n, n)))[0] for _ in "uv")
    return left * np.geomspace(1, 1 / condition, n) @ right


@pytest.mark.parametrize(
    ("n", "dtype", "machine"), matrix(ORDERS, ["float32", "float64"], MACHINES, take=12)
)
def test_error_is_what_the_condition_number_allows(n, dtype, machine, on_machine):
    on_machine(machine)
    rng = np.random.default_rng(n)
    for batch in [(), (2, 3), (17,), *([(1001,)] if n < 20 else [])]:
        for condition in (10, 1e4):
            a = support.scattered(rng, conditioned(rng, batch, n, condition).astype(dtype))
            kept, expected = a.copy(), np.linalg.inv(a.astype(np.float64))
            result = flow.linalg.inv(flow.from_numpy(a)).numpy()
            error, size = (np.linalg.norm(x, axis=(-2, -1)) for x in (result - expected, expected))
            assert result.dtype == dtype and np.array_equal(a, kept)
            # LAPACK's error, too, grows with the order.
            assert (error <= (condition + n) * EPSILON[dtype] * size).all()


@pytest.mark.parametrize("n", ONE_OF_EACH_METHOD)
def test_a_permutation_needs_pivoting_and_inverts_exactly(n):
    a = np.eye(n, dtype=np.float32)[np.roll(np.arange(n), 1)]
    assert_same(flow.from_numpy(a).inverse(), a.T)


@pytest.mark.parametrize("n", ONE_OF_EACH_METHOD)
def test_singular_matrices_are_named_and_nothing_is_written(n):
    a = np.random.default_rng(0).standard_normal((20, n, n), np.float32)
    a[11, :, 1] = 0
    a[15, -1] = a[15, 0]
    out = flow.zeros(20, n, n)
    with pytest.raises(
        flow.linalg.LinAlgError, match="Batch element 11.*diagonal element 2 is zero"
    ):
        flow.linalg.inv(flow.from_numpy(a), out=out)
    assert not out.any()
    expected = np.zeros(20, np.int32)
    expected[[11, 15]] = 2, n
    assert_same(flow.linalg.inv_ex(flow.from_numpy(a)).info, expected)
    with pytest.raises(RuntimeError, match="singular"):
        flow.linalg.inv_ex(flow.from_numpy(a), check_errors=True)


@pytest.mark.parametrize("n", ONE_OF_EACH_METHOD)
def test_tiny_infinite_and_nan_entries(n):
    assert_same(
        flow.inverse(flow.eye(n) * 1e-30), np.eye(n, dtype=np.float32) * np.float32(1e30), 2
    )
    a, expected = flow.eye(n), np.eye(n, dtype=np.float32)
    a[0, 0], expected[0, 0] = float("inf"), 0
    assert_same(flow.inverse(a), expected)
    a = flow.eye(n).expand(2, n, n).clone()
    a[0, 1, 0] = float("nan")
    result = flow.inverse(a)
    assert result[0].isnan().any()
    assert_same(result[1], np.eye(n, dtype=np.float32))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (0, 100, 100)])
def test_empty(shape):
    inverse, info = flow.linalg.inv_ex(flow.empty(shape))
    assert inverse.shape == flow.inverse(flow.empty(shape)).shape == shape
    assert_same(info, np.zeros(shape[:-2], np.int32))


def test_out_may_be_the_input():
    a = flow.tensor([[2.0, 1.0], [1.0, 1.0]])
    assert flow.linalg.inv(a, out=a) is a and a.tolist() == [[1, -1], [-1, 2]]


@pytest.mark.parametrize(
    ("a", "error"),
    [
        (flow.ones(3), RuntimeError),
        (flow.ones(2, 3), RuntimeError),
        (flow.tensor([[1.0, 2.0], [2.0, 4.0]]), RuntimeError),
        *(
            (flow.eye(2, dtype=x), RuntimeError)
            for x in (flow.int64, flow.bool, flow.half, flow.bfloat16)
        ),
        (np.eye(2), TypeError),
    ],
)
def test_bad_input(a, error):
    with pytest.raises(error, match="linalg.inv: "):
        flow.linalg.inv(a)


def test_neither_output_is_written_if_one_cannot_be():
    out = flow.zeros(2, 2, 2), flow.zeros(1, dtype=flow.int32).expand(2)
    with pytest.raises(RuntimeError, match="linalg.inv_ex: several elements"):
        flow.linalg.inv_ex(flow.eye(2).expand(2, 2, 2), out=out)
    assert not out[0].any()
