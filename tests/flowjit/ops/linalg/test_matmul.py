from math import nan

import numpy as np
import pytest
from hypothesis import given

import flowjit as flow
from tests import support
from tests.support import FLOATS, MACHINES, NUMBERS, assert_same, generators, matrix, some


def check_product(a, b, result):
    if a.dtype.name not in FLOATS:
        assert_same(result, a @ b)
        return
    left, right = a.astype(np.float64), b.astype(np.float64)
    assert_same(result, np.asarray(left @ right).astype(a.dtype), 8, np.abs(left) @ np.abs(right))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "machine"),
    sorted(
        {
            *matrix(NUMBERS, MACHINES, take=3),
            *(("float32", machine) for machine in some(MACHINES, 2)),
        }
    ),
)
def test_any_shapes_and_strides(dtype, machine, on_machine):
    on_machine(machine)

    @given(generators)
    def check(rng):
        m, k, n = map(
            int, rng.choice([0, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 33, 49, 64, 100, 130], 3)
        )
        batch = tuple(rng.choice([1, 2, 3], rng.integers(3)))
        left = (k,) if rng.random() < 0.15 else (*support.broadcastable(rng, batch), m, k)
        right = (k,) if rng.random() < 0.15 else (*support.broadcastable(rng, batch), k, n)
        a, b = (support.array(rng, shape, dtype, special=False) for shape in (left, right))
        result = flow.from_numpy(a) @ flow.from_numpy(b)
        check_product(a, b, result)
        out = flow.from_numpy(support.array(rng, tuple(result.shape), dtype))
        check_product(a, b, flow.matmul(flow.from_numpy(a), flow.from_numpy(b), out=out))

    check()


@pytest.mark.parametrize(
    ("sizes", "orders", "dtype", "machine"),
    matrix(
        [(1100, 401, 70), (50, 900, 701), (3, 20_000, 5), (1, 5000, 300), (300, 5000, 1)],
        ["CC", "CF", "FC", "FF"],
        ["float32", "float64"],
        MACHINES,
        take=16,
    ),
)
def test_sizes_that_cross_the_cache_blocks(sizes, orders, dtype, machine, on_machine):
    on_machine(machine)
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(sizes[k : k + 2]).astype(dtype, order=orders[k]) for k in (0, 1))
    check_product(a, b, flow.from_numpy(a) @ flow.from_numpy(b))


def test_padding_does_not_leak_nan():
    a, b = flow.ones(7, 20), flow.ones(20, 19)
    a[6, 0], b[0, 0] = float("inf"), float("nan")
    expected = np.full((7, 19), 20, np.float32)
    expected[6], expected[:, 0] = np.inf, np.nan
    assert_same(a @ b, expected)


def test_out_may_be_an_operand():
    a = np.random.default_rng(0).standard_normal((70, 70), np.float32)
    x = flow.tensor(a)
    check_product(a, a, flow.matmul(x, x, out=x))


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        (flow.ones(2, 3), flow.ones(4, 5), r"matmul: shapes \[2, 3\] and \[4, 5\]"),
        (flow.ones(()), flow.ones(1), "cannot be multiplied"),
        (flow.ones(2, 1, 1), flow.ones(3, 1, 1), "batch"),
        (flow.ones(1), flow.ones(1).double(), "float32 and float64"),
    ],
)
def test_bad_input(left, right, message):
    with pytest.raises(RuntimeError, match=message):
        left @ right


@pytest.mark.mostly_interpreted
def test_a_product_is_scaled_before_it_is_rounded():
    big, bias = flow.full((1, 4), 256.0, dtype=flow.float16), flow.ones(1, dtype=flow.float16)
    assert flow.addmm(bias, big, big.T, alpha=2**-10).item() == 257
    assert flow.baddbmm(bias, big[None], big.T[None], alpha=2**-10).item() == 257
    assert flow.addmm(bias, big * nan, big.T, alpha=0).item() == 1
