"""What the emulator counts: global traffic and launches. None of it is a speed."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode, fake_leaf
from flowjit.core.modes import dispatch_mode
from flowjit.lowering.scheduler import schedule_program
from flowjit.lowering.target import find_target
from flowjit.runtime.array import layout
from flowjit.runtime.cuda import driver
from tests.cuda.test_ops import assert_agree
from tests.support import assert_same, some

ROUND, ODD = (512, 1024), (501, 1027)
# Each call, the least bytes that it could move for an element, and the most launches.
CALLS = {
    "masked_fill_": (lambda x, mask, rows: x.masked_fill_(mask, 1), 9, 1),
    "masked_fill_, row mask": (lambda x, mask, rows: x.masked_fill_(mask[0], 1), 8, 1),
    "masked_fill_, column mask": (lambda x, mask, rows: x.masked_fill_(mask[:, :1], 1), 2, 1),
    "isinf": (lambda x, mask, rows: x.isinf(), 5, 1),
    "strided copy": (lambda x, mask, rows: x[1:, ::2].contiguous(), 6, 1),
    "isnan": (lambda x, mask, rows: x.isnan(), 5, 1),
    "amin of rows": (lambda x, mask, rows: x.amin(1), 4, 1),
    "amin of columns": (lambda x, mask, rows: x.amin(0), 4, 2),
    "amin": (lambda x, mask, rows: x.amin(), 4, 2),
    "x[rows]": (lambda x, mask, rows: x[rows], 8, 2),
    "x[mask]": (lambda x, mask, rows: x[mask], 7, 4),
    "masked_select": (lambda x, mask, rows: x.masked_select(mask), 7, 4),
    "nonzero": (lambda x, mask, rows: mask.nonzero(), 9, 4),
    "transposing copy": (lambda x, mask, rows: x.T.contiguous(), 8, 1),
}
# Those that miss 1.1. A mask is read once to size the result, and again to fill it. At an odd
# width, each warp of a transposing copy touches five sectors where four would do. Each warp reads
# a broadcast mask again, since the emulator has no cache.
MOST_TRAFFIC = {(x, shape): 1.2 for x in ("x[mask]", "masked_select") for shape in (ROUND, ODD)}
MOST_TRAFFIC |= {("nonzero", ROUND): 1.35, ("nonzero", ODD): 1.35, ("transposing copy", ODD): 1.25}
MOST_TRAFFIC |= {(x, shape): 1.2 for x in CALLS if x.endswith(" mask") for shape in (ROUND, ODD)}


@pytest.fixture
def counted(emulated, monkeypatch):
    """Runs a call with a real GPU's parameters, compares it with the CPU, and gives its counts."""
    target = replace(find_target("cuda:sm_90"), features="+emulated")
    monkeypatch.setattr(driver, "gpu_target", lambda major, minor: target)

    def count(call, *tensors, ulps=0):
        given = [x.cuda() for x in tensors]
        emulated.counts.clear()
        result = call(*given)
        counts = emulated.counts.copy()
        assert_agree(result, call(*tensors), ulps)
        return counts

    return count


def _random(*shape):
    return flow.randn(*shape, generator=flow.Generator().manual_seed(0))


@pytest.mark.parametrize(("name", "shape"), some(product(CALLS, [ROUND, ODD]), 8), ids=str)
def test_a_headline_op_is_coalesced(name, shape, counted):
    (call, least, launches), x = CALLS[name], _random(*shape)
    mask = x > 0
    mask[:, 0] = flow.arange(shape[0]) % 2 == 0
    counts = counted(call, x, mask, _random(shape[0]).argsort())
    traffic = counts["sector bytes"] / (least * x.numel())
    # A masked write may skip the one sector in 256 that has no element under the mask.
    assert 0.99 <= traffic <= MOST_TRAFFIC.get((name, shape), 1.1)
    assert counts["launches"] <= launches


@pytest.mark.parametrize("shape", [(50_001,), (3, 5, 7, 401)])
def test_nonzero_of_numbers_takes_four_launches(shape, counted):
    x = _random(*shape).relu()
    x.view(-1)[:3] = flow.tensor([float("nan"), -0.0, 1e-42])
    assert counted(flow.nonzero, x)["launches"] <= 4


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((100_003,), 0), ((3, 40_001), 1), ((40_001, 3), 0), ((301, 3, 5, 2, 67), (0, 2, 4))],
)
def test_a_split_reduction_takes_two_launches(shape, dims, counted):
    assert counted(lambda x: x.amin(dims), _random(*shape))["launches"] == 2


@pytest.mark.parametrize("shape", [(2**40 + 1,), (2**33 + 1, 33), (2**20 + 1, 3, 2**20 + 1, 5, 2)])
def test_a_huge_reduction_takes_two_launches(shape):
    dims = tuple(range(0, len(shape), 2))
    launches = _launches_of(lambda x: x.sum(dims), shape)
    assert len(launches) == 2
    assert all(x.params.tasks < 2**31 for x in launches)


def _launches_of(call, shape):
    with dispatch_mode(mode := FakeMode()):
        call(fake_leaf(layout(flow.float32, shape, device="cuda:0")))
    target = find_target("cuda:sm_90")
    return [x for work in mode.log for x in schedule_program(work.program(), target)[1]]


@pytest.mark.parametrize(("shape", "dim"), [((300_001,), 0), ((100_001, 3), 0), ((9001, 67), 0)])
def test_a_long_sum_stays_accurate(shape, dim, gpu):
    """Adding 0.1 this often in one running float32 sum would be hundreds of roundings off."""
    x = np.full(shape, 0.1, np.float32)
    exact = x.astype(np.float64).sum(dim).astype(np.float32)
    assert_same(flow.tensor(x, device="cuda").sum(dim).cpu(), exact, 64)


@pytest.mark.parametrize(
    ("shape", "k", "dim"),
    [
        ((5, 100), 3, 1),
        ((3, 1027), 10, 1),
        ((1027, 3), 200, 0),
        ((40_001,), 50, 0),
        ((300,), 300, 0),
    ],
)
def test_topk_takes_four_launches(shape, k, dim, counted):
    assert counted(lambda x: x.topk(k, dim), _random(*shape))["launches"] <= 4


@pytest.mark.parametrize("shape", [(2**30,), (64, 50_257), (2**20, 1000), (2**24, 3)])
def test_a_huge_topk_takes_four_launches(shape):
    dim = shape.index(max(shape))
    assert len(_launches_of(lambda x: x.topk(2048, dim), shape)) <= 4


def test_a_sort_takes_one_more_launch_for_each_doubling(counted):
    assert counted(lambda x: x.sort(), _random(4500))["launches"] <= 7
    assert len(_launches_of(lambda x: x.sort(), (2**20,))) <= 13


@pytest.mark.parametrize("reduce", ["amax", "amin", "prod", "mean"])
def test_scatter_reduce_has_a_thread_for_every_few_values(reduce):
    def call(x):
        return x[:10].scatter_reduce(0, x.long(), x, reduce)

    scatters = [x for x in _launches_of(call, (2**20,)) if x.kernel.body.indirect]
    assert scatters and all(x.params.tasks * x.params.threads >= 2**18 for x in scatters)
