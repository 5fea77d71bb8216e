"""Sorts, selections, searches and scans, at sizes that reach every schedule."""

from math import inf

import numpy as np
import pytest
from hypothesis import given, settings

import flowjit as flow
from tests import support
from tests.support import assert_same, by_tier, generators

DTYPES = by_tier(["float32"], ["float32", "int64"], support.ALL)
quick = settings(max_examples=by_tier(5, 15, 25))


def lines(rng, dtype):
    """An array, the dimension to work along, and the array as a type that NumPy can order."""
    shape = list(rng.choice([1, 2, 5, 19], rng.integers(3)))
    dim = int(rng.integers(len(shape) + 1))
    shape.insert(dim, rng.choice([1, 2, 9, 128, 129, 300, 1025, 1500 if shape else 70_000]))
    array = support.array(rng, tuple(map(int, shape)), dtype)
    return array, dim, array.astype(np.float64) if dtype in support.FLOATS else array


def stable_order(plain, dim, descending):
    if not descending:
        return np.argsort(plain, dim, kind="stable")
    backwards = np.argsort(np.flip(plain, dim), dim, kind="stable")
    return plain.shape[dim] - 1 - np.flip(backwards, dim)


@pytest.mark.parametrize("dtype", DTYPES)
@quick
@given(generators)
def test_sorts_and_selections_are_stable(dtype, rng):
    (array, dim, plain), descending = lines(rng, dtype), bool(rng.integers(2))
    x, n, order = flow.from_numpy(array), array.shape[dim], stable_order(plain, dim, descending)
    values, indices = x.sort(dim, descending)
    assert_same(indices, order)
    assert_same(values, np.take_along_axis(array, order, dim))
    for k in {min(n, k) for k in (0, 1, 32, 33, n // 8, n // 2)}:
        assert_same(x.topk(k, dim, descending).indices, order.take(range(k), dim))
    k = int(rng.integers(n))
    assert_same(x.kthvalue(k + 1, dim).indices, stable_order(plain, dim, False).take(k, dim))


@pytest.mark.parametrize("dtype", DTYPES)
@quick
@given(generators)
def test_running_extremes_name_the_last_of_equals(dtype, rng):
    array, dim, plain = lines(rng, dtype)
    own = np.indices(array.shape)[dim]
    for name, running in (("cummax", np.maximum), ("cummin", np.minimum)):
        wanted = running.accumulate(plain, dim)
        values, indices = getattr(flow, name)(flow.from_numpy(array), dim)
        assert_same(values, wanted.astype(array.dtype))
        reached = (plain == wanted) | (plain != plain)
        assert_same(indices, np.maximum.accumulate(own * reached, dim))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@quick
@given(generators)
def test_sets_and_searches(dtype, rng):
    array, _, plain = lines(rng, dtype)
    x = flow.from_numpy(array)
    assert_same(x.nonzero(), np.argwhere(plain))
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
    wanted, repeats = np.unique(plain, return_counts=True, equal_nan=False)
    assert_same(values, wanted.astype(array.dtype))
    assert_same(counts, repeats)
    assert_same(values[inverse], array)
    table = np.sort(plain[plain == plain])[:: rng.integers(1, 9)]
    for side in ("left", "right"):
        found = flow.searchsorted(flow.tensor(table.astype(array.dtype)), x, side=side)
        assert_same(found, np.searchsorted(table, plain, side))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3_000_000, 1), (1_000_000, 3), (3, 1_000_000)])
def test_long_sums_stay_accurate(shape):
    array = np.random.default_rng(0).random(shape, np.float32) + 100
    x, exact, dim = flow.from_numpy(array), array.astype(np.float64), int(np.argmax(shape))
    for found, wanted in (
        (x.cumsum(dim), exact.cumsum(dim)),
        (x.nansum(dim), exact.sum(dim)),
        (x.var(dim), exact.var(dim, ddof=1)),
        (x.norm(dim=dim), np.linalg.norm(exact, axis=dim)),
        (x.logsumexp(dim), np.log(np.exp(exact).sum(dim))),
    ):
        assert_same(found, wanted.astype(np.float32), 32)


def test_the_median_of_copies_is_what_was_copied():
    x = flow.tensor([[3.0, 1.0, 2.0, 0.0, 5.0]] * 2)
    assert x[..., None].expand(2, 5, 2).median(2).values.tolist() == x.tolist()


@pytest.mark.mostly_interpreted
def test_infinite_medians_share_their_gradient():
    x = flow.tensor([inf, 1, inf], requires_grad=True)
    x.median().backward()
    assert x.grad.tolist() == [0.5, 0, 0.5]


@pytest.mark.mostly_interpreted
def test_a_histogram_of_the_widest_range():
    assert flow.histc(flow.tensor([-3e38, 1e38, 3e38]), 2).tolist() == [1, 2]
