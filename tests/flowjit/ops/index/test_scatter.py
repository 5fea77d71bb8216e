"""Gathers and scatters."""

import numpy as np
import pytest

import flowjit as flow
from tests import support
from tests.support import assert_same, matrix

HALVES = [flow.float16, flow.bfloat16]


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("dtype", HALVES)
def test_scattered_sums_of_halves_keep_growing(dtype):
    ones, index = flow.ones(4096, dtype=dtype), flow.zeros(4096, dtype=flow.int64)
    table = flow.zeros(2, dtype=dtype, requires_grad=True)
    assert table.scatter_add(0, index, ones).tolist() == [4096, 0]
    assert table.index_add(0, index, ones).tolist() == [4096, 0]
    mean = table.scatter_reduce(0, index, ones * 64, "mean", include_self=False)
    assert mean.tolist() == [64, 0]
    table.gather(0, index).sum().backward()
    assert table.grad.tolist() == [4096, 0]


@pytest.mark.mostly_interpreted
def test_take_and_put_on_a_transposed_tensor():
    values = np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1)
    x, index = flow.tensor(np.arange(24.0)).view(2, 3, 4).permute(2, 0, 1), [0, 7, -1, -24, 23]
    assert x.take(flow.tensor(index)).tolist() == values.take(index).tolist()
    values.put([7, -2], [-1, -2])
    assert x.put_(flow.tensor([7, -2]), x.new_tensor([-1, -2])).tolist() == values.tolist()
    with pytest.raises(IndexError, match="take: index 24 is out of bounds"):
        x.take(flow.tensor([24]))


@pytest.mark.mostly_interpreted
def test_scatters_and_rolls_are_contiguous():
    x = flow.zeros(3, 2).T
    assert x.scatter(0, flow.zeros(1, 1, dtype=flow.int64), 1.0).is_contiguous()
    assert x.roll(0, 0).is_contiguous()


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
