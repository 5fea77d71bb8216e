"""Sorts, selections, sets, scans, gathers and scatters, at sizes that reach every schedule."""

import numpy as np
import pytest
from hypothesis import given, settings

import flowjit as flow
from tests import support
from tests.support import assert_same, by_tier, generators, matrix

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


@pytest.mark.parametrize(
    ("dtype", "machine"), matrix(["float32", "int64", "int16"], support.MACHINES, take=3)
)
@pytest.mark.parametrize("seed", range(6))
def test_gathers_scatters_and_transposes_on_threads(dtype, machine, seed, on_machine):
    on_machine(machine)
    rng = np.random.default_rng([support.SEED, seed])
    shape = [(300, 700), (3, 90, 600), (20_000, 9)][seed % 3]
    table, values = (support.scattered(rng, rng.integers(-9, 9, shape).astype(dtype)) for _ in "ab")
    x, source = flow.from_numpy(table), flow.from_numpy(values)
    assert_same(x.contiguous().mT.contiguous(), table.mT)
    for dim, extent in enumerate(shape):
        index = support.scattered(rng, rng.integers(0, min(extent, 40), shape))
        listed, places = rng.integers(0, extent, extent), list(np.indices(shape))
        assert_same(x.gather(dim, flow.from_numpy(index)), np.take_along_axis(table, index, dim))
        assert_same(x.index_select(dim, flow.from_numpy(listed)), table.take(listed, dim))
        places[dim], added, written, sliced = index, table.copy(), table.copy(), table.copy()
        np.add.at(added, tuple(places), values)
        np.add.at(sliced, (*[slice(None)] * dim, listed), values)
        written[tuple(places)] = values.copy()
        assert_same(x.scatter_add(dim, flow.from_numpy(index), source), added)
        assert_same(x.index_add(dim, flow.from_numpy(listed), source), sliced)
        assert_same(x.scatter(dim, flow.from_numpy(index), source), written)


@pytest.mark.parametrize("wrong", [-1, 5, 2**40])
def test_a_position_out_of_range_writes_nothing(wrong):
    x, index = flow.zeros(5), flow.tensor([0, wrong])
    for call in (x.scatter_, x.scatter_add_, x.index_add_, x.index_copy_):
        with pytest.raises(IndexError, match=f"index {wrong} is out of bounds"):
            call(0, index, flow.ones(2))
    with pytest.raises(RuntimeError, match=f"gather: index {wrong} is out of bounds"):
        x.gather(0, index)
    assert not x.any()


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
