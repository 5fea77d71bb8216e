from math import nan

import numpy as np
import pytest
from hypothesis import given

import flowjit as flow
from tests import support
from tests.support import (
    ALL,
    FLOATS,
    MACHINES,
    NUMBERS,
    assert_same,
    exact,
    examples_on,
    generators,
    interpreted_and_sampled,
    some,
)


def some_dims(rng, rank):
    dims = [
        int(d) - rank * int(rng.integers(2))
        for d in rng.permutation(rank)[: rng.integers(rank + 1)]
    ]
    return tuple(dims) or None


@pytest.mark.parametrize(
    ("name", "dtype", "machine"),
    interpreted_and_sampled(["amin", "amax", "any", "all"], ALL, take=8),
)
def test_extremes(name, dtype, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng, empty=name in ("any", "all")), dtype)
        dims, keep = some_dims(rng, x.ndim), bool(rng.integers(2))
        expected = np.asarray(getattr(np, name)(exact(x), dims, keepdims=keep))
        if name in ("amin", "amax") or dtype == "uint8":
            expected = expected.astype(x.dtype)
        assert_same(getattr(flow, name)(flow.from_numpy(x), dims, keep), expected)

    check()


@pytest.mark.parametrize(
    ("name", "dtype", "machine"), interpreted_and_sampled(["argmin", "argmax"], NUMBERS, take=3)
)
def test_position_of_the_first_extreme(name, dtype, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng, empty=False), dtype)
        dim, keep = (some_dims(rng, x.ndim) or [None])[0], bool(rng.integers(2))
        expected = getattr(np, name)(exact(x), dim, keepdims=keep)
        assert_same(getattr(flow, name)(flow.from_numpy(x), dim, keep), expected)

    check()


@pytest.mark.parametrize(("dtype", "machine"), interpreted_and_sampled(ALL, take=4))
def test_sum_and_mean(dtype, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng), dtype)
        dims, tensor = some_dims(rng, x.ndim), flow.from_numpy(x)
        if dtype not in FLOATS:
            assert_same(tensor.sum(dims), x.sum(dims, np.int64))
            return
        with np.errstate(all="ignore"):
            total, size = exact(x).sum(dims), np.abs(exact(x)).sum(dims)
            count = np.float64(x.size // max(total.size, 1))
            assert_same(tensor.sum(dims), total.astype(x.dtype), 4, size)
            assert_same(tensor.mean(dims), (total / count).astype(x.dtype), 4, size / count)

    check()


@pytest.mark.parametrize(
    ("shape", "dim"), [((2**25,), 0), ((2**23, 4), 0), ((2**12, 2, 2**12), (0, 2))]
)
def test_a_long_sum_stays_accurate(shape, dim):
    result = flow.full(shape, 0.1).sum(dim).numpy()
    # Added one by one, float32 would be out by several percent.
    np.testing.assert_allclose(result, float(np.float32(0.1)) * 2**25 / result.size, rtol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1001, 4201), (31, 140_003), (13_001, 333)])
def test_columns_too_large_for_the_caches(shape):
    x = np.random.default_rng(support.SEED).integers(-99, 99, shape).astype(np.float32)
    found, powers = flow.from_numpy(x), np.exp(x / 32.0, dtype=np.float64)
    assert_same(found.sum(0), x.sum(0))
    assert_same(found.argmax(0), x.argmax(0))
    assert_same(found[:, 0] % 2 @ found, x[:, 0] % 2 @ x)
    np.testing.assert_allclose((found / 32).softmax(0).numpy(), powers / powers.sum(0), 1e-5)


def test_results_do_not_depend_on_the_number_of_threads(on_machine):
    x = flow.from_numpy(np.random.default_rng(0).standard_normal((700, 900), np.float32))
    runs = []
    for machine in ("serial", "threaded"):
        on_machine(machine)
        runs.append(
            [y.numpy().tobytes() for y in (x.sum(), x.sum(0), x.sum(1), x @ x.T, x.softmax(0))]
        )
    assert runs[0] == runs[1]


@pytest.mark.slow
@pytest.mark.parametrize("machine", some(MACHINES, 2))
def test_a_nan_is_found_at_every_position(machine, on_machine):
    on_machine(machine)
    x = flow.zeros(131, 131).masked_fill_(flow.eye(131, dtype=flow.bool), float("nan"))
    for dim in (0, 1):
        assert x.amin(dim).isnan().all() and x.amax(dim).isnan().all()
        assert x.argmax(dim).tolist() == list(range(131))


@pytest.mark.parametrize(("dtype", "machine"), interpreted_and_sampled(ALL, take=3))
def test_cumsum(dtype, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng, least_rank=1), dtype)
        dim = int(rng.integers(x.ndim))
        result = flow.from_numpy(x).cumsum(dim)
        if dtype not in FLOATS:
            assert_same(result, x.cumsum(dim, np.int64))
            return
        with np.errstate(all="ignore"):
            assert_same(
                result, exact(x).cumsum(dim).astype(x.dtype), 4, np.abs(exact(x)).cumsum(dim)
            )

    check()


def test_two_passes_over_short_rows_that_lie_along_two_dimensions():
    x = support.seeded().integers(-9, 9, (3, 40, 4)).astype(np.float32)
    centre = flow.compile(lambda x: x - x.sum((0, 2), keepdim=True))
    assert_same(centre(flow.tensor(x)), x - x.sum((0, 2), keepdims=True))


def test_a_long_cumsum_stays_accurate():
    result = flow.full((3_000_001,), 0.1).cumsum(0).numpy()
    np.testing.assert_allclose(result, np.arange(1, 3_000_002) * 0.1, rtol=5e-5)


def test_ways_to_name_dimensions():
    x = flow.arange(6).view(2, 3)
    for everything in (None, (), [], (0, 1), [-1, np.int32(0)]):
        assert x.amax(everything).tolist() == 5
    assert x.amin(flow.tensor(1)).tolist() == [0, 3]
    assert flow.amin(x=x, axis=0, keepdims=True).tolist() == [[0, 1, 2]]
    assert flow.tensor(4).amin(-1, keepdim=True).shape == ()
    assert flow.empty(0, 3).amin(1).shape == (0,)
    assert flow.full((40,), float("inf")).amin().item() == float("inf")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.amin(2), IndexError, r"amin: dim must be in the range \[-2, 1\], but is 2"),
        (lambda x: x.amin((1, -1)), RuntimeError, "more than once"),
        (lambda x: x.amin(1.0), TypeError, "amin: dim must be an int"),
        (lambda x: x.amin(True), TypeError, "amin: dim must be an int"),
        (lambda x: x.amin(0, keepdim=1), TypeError, "amin: keepdim must be a bool"),
        (lambda x: x.amin(dim=0, axis=1), TypeError, "axis"),
        (lambda x: x.amin(initial=0), TypeError, "initial"),
        (lambda x: flow.amin(x, 0, out=flow.empty(3).double()), RuntimeError, "float64"),
        (lambda x: x[:0].amin(0), IndexError, "holds no element"),
        (lambda x: x[:0].amin(), RuntimeError, "holds no element"),
        (lambda x: x[:0].amin(), ValueError, "holds no element"),
        (lambda x: x.long().mean(), RuntimeError, "mean: .* int64"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(flow.ones(2, 3))


def test_out_may_overlap_the_input():
    x = flow.arange(200.0 * 200).view(200, 200)
    flow.amax(x, 0, out=x[:, 0])
    assert x[:, 0].tolist() == list(range(199 * 200, 200 * 200))


@pytest.mark.mostly_interpreted
def test_a_wider_out_is_the_dtype_of_the_sum():
    out = flow.zeros((), dtype=flow.float64)
    assert flow.prod(flow.full((2,), 2.0**100), 0, out=out).item() == 2.0**200
    assert flow.nansum(flow.tensor([2.0**24, nan, 1]), 0, out=out).item() == 2**24 + 1
