"""Ops on the GPU agree with the CPU, at sizes that cross warps and blocks and leave tails."""

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from flowjit.lowering.cuda import gemm
from tests import support
from tests.samples import Samples
from tests.support import FLOATS, ON_GPU, assert_same, matrix, registered, some

pytestmark = pytest.mark.usefixtures("gpu")

# Sums may be added in another order, and powers come from another library.
ROUNDINGS = dict.fromkeys("sum mean cumsum softmax log_softmax matmul pow index_put_".split(), 8)
ROUNDINGS |= dict.fromkeys("prod cumprod logcumsumexp logsumexp nansum nanmean var std".split(), 8)
ROUNDINGS |= dict.fromkeys(["cdist", "conv2d", "layer_norm", "adam", "clip_grad_norm_"], 8)
ROUNDINGS |= dict.fromkeys(["scaled_dot_product_attention", "mse_loss", "nll_loss"], 8)
ROUNDINGS["quantized_linear"] = ROUNDINGS["rnn"] = ROUNDINGS["matmul"]
ROUNDINGS |= {name: 50 for name in OPS if name.startswith("linalg.")}

# The full tier and a real GPU take each op once, in float32 if it can, and other dtypes too.
EVERY_OP = sorted(
    {
        (name, (dtypes.F32 if dtypes.F32 in x.dtypes else x.dtypes[-1]).name)
        for name, x in OPS.items()
    }
    | {*registered(take=40)}
)


def assert_agree(ours, cpu, ulps):
    if isinstance(cpu, tuple | list):
        for pair in zip(ours, cpu, strict=True):
            assert_agree(*pair, ulps)
        return
    assert ours.is_cuda and cpu.is_cpu
    finite = np.nan_to_num(cpu.double().numpy(), posinf=0, neginf=0)
    assert_same(ours.cpu(), cpu.numpy(), ulps, np.abs(finite).max(initial=0))


@pytest.mark.parametrize(("name", "dtype"), some(EVERY_OP, 8))
def test_every_op(name, dtype):
    entry = OPS[name]
    results = [
        entry.examples(entry.function, Samples(dtypes.by_name(dtype), place))
        for place in ("cuda", "cpu")
    ]
    assert_agree(*results, ROUNDINGS.get(name, 0))


def _filled(x, mask):
    x.masked_fill_(mask, 3)
    return x


def _assigned(x, index, value):
    x[index] = value
    return x


def _order(x):
    return flow.arange(len(x) - 1, -1, -1, device=x.device)


MASK = "bool"
# The call, the roundings allowed, and the shape of each argument, as (MASK, shape) for a mask.
SCHEDULES = {
    "dense, with a tail": (lambda x, y: x * y, 0, (4611,), (4611,)),
    "misaligned": (lambda x: x[1:] + x[:-1], 0, (2300,)),
    "broadcast vectors": (lambda x, y, z: (x + y) * z, 0, (9, 136), (136,), (9, 1)),
    "strided": (lambda x: x[1:, ::2].contiguous(), 0, (20, 64)),
    "transposed and reversed": (lambda x: x.T[::-1].contiguous(), 0, (33, 35)),
    "many dimensions": (
        lambda x: x.permute(6, 5, 4, 3, 2, 1, 0).contiguous(),
        0,
        (2, 3, 2, 2, 3, 2, 2),
    ),
    "no dimensions": (lambda x, y: x.maximum(y), 0, (), ()),
    "empty": (lambda x: [x + 1, x.sum(0), x.sum(1), x[x > 0]], 0, (0, 3)),
    "masked, dense": (_filled, 0, (4101,), (MASK, (4101,))),
    "masked, by row": (_filled, 0, (9, 72), (MASK, (72,))),
    "masked, whole rows": (
        lambda x, y, m: [_filled(x, m), _filled(y, m), _filled(x[:, 1:].clone(), m[0])],
        0,
        *[(9, 136), (9, 251), (MASK, (9, 1))],
    ),
    "masked, through a view": (lambda x, m: _filled(x.T[::2], m), 0, (13, 21), (MASK, (11, 1))),
    "overlapping": (lambda x: _assigned(x, slice(1, None), x[:-1]), 0, (1500,)),
    "short rows": (lambda x: x.amin(1), 0, (300, 3)),
    "rows of vectors": (lambda x: [x.amax(1), x.argmin(1)], 0, (5, 264)),
    "a row for a block": (lambda x: x.argmax(1), 0, (3, 1301)),
    "a split reduction": (lambda x: [x.amin(), x.argmax()], 0, (40_003,)),
    "columns": (lambda x: [x.amin(0), x[:, 1:].argmax(0)], 0, (70, 40)),
    "split columns": (lambda x: x.amax(0), 0, (9001, 3)),
    "scattered dimensions": (lambda x: [x.amin((0, 2)), x.amin((0, 2, 4))], 0, (3, 2, 5, 2, 7)),
    "bools": (lambda m: [m.any(), m.all(0), m.all(1)], 0, (MASK, (300, 3))),
    "odd rows": (lambda x: [x.amin(1), x.argmax(1), x.amax((0, 2))], 0, (3, 5, 131)),
    "odd columns": (lambda x: [x.amin(0), x.argmax(0), x.view(3, -1, 251).amax(1)], 0, (57, 251)),
    "odd columns, split": (lambda x: x.argmin(0), 0, (1100, 131)),
    "unaligned rows": (
        lambda x, y, z: [x.maximum(y), x.minimum(z), x[_order(x)], x[:, :-2].clone()],
        0,
        *[(9, 251), (251,), (9, 1)],
    ),
    "unaligned writes": (
        lambda x, y, m: [_assigned(x, _order(x), y).clone(), _filled(x, m)],
        0,
        *[(9, 251), (9, 251), (MASK, (251,))],
    ),
    "transposed tiles": (
        lambda x, y: [x.mT.contiguous(), y.maximum(x.mT), x.permute(2, 1, 0).contiguous()],
        0,
        *[(2, 131, 45), (45, 131)],
    ),
    "mask select, many tiles": (
        lambda x, m: [x[m], x.T[m.T], x[m & (x > 8)], m.nonzero(), m.nonzero(as_tuple=True)],
        0,
        *[(3, 11_111), (MASK, (3, 11_111))],
    ),
    "topk": (lambda x: [x.topk(5), x.topk(70, largest=False), x.T.topk(300, 0)], 0, (2, 300)),
    "sums": (lambda x: [x.sum(0), x.sum(1)], 8, (37, 52)),
    "scans": (lambda x: [x.cumsum(1), x.cumsum(0)], 8, (19, 300)),
    "a long scan": (lambda x: x.cumsum(0), 8, (4500,)),
    "mask select": (lambda x, m: [x[m], x.T[m.T]], 0, (45, 50), (MASK, (45, 50))),
    "mask select, many dimensions": (lambda x, m: x.T[m], 0, (2,) * 7, (MASK, (2,) * 7)),
    "row gather": (lambda x, m: [x[_order(x)], x[m], x[:, [1, -1]]], 0, (37, 16), (MASK, (37,))),
    "row scatter": (lambda x, y: _assigned(x, _order(x), y), 0, (37, 16), (37, 16)),
    "atomic": (
        lambda x: x.index_put_((_order(x) // 40,), x.isnan().logical_not(), True),
        8,
        (300,),
    ),
    "gemm": (lambda a, b: [a @ b, b.mT @ a.mT], 8, (2, 70, 19), (19, 37)),
    "gemm, large tiles": (lambda a, b: a @ b.T, 8, (130, 9), (250, 9)),
    "gemm, broadcast rows": (lambda a, b: a.expand(40, 19) @ b, 8, (1, 19), (19, 37)),
    "matrix and vector": (lambda a, v: [a @ v, v @ a], 8, (36, 36), (36,)),
    "tiny products": (lambda a: a @ a, 8, (20, 4, 4)),
}
FLOATING_SCHEDULES = {
    "softmax": (lambda x: [x.softmax(1), x.softmax(0), x[:, 1:].log_softmax(1)], 8, (9, 136)),
    "softmax, odd rows": (lambda x: x.softmax(1), 8, (9, 137)),
}
if ON_GPU:
    SCHEDULES |= {
        "huge": (
            lambda x, m: [x.amin(0), x.amin(1), x.amin(), x[m], _filled(x, m)],
            0,
            (3001, 4096),
            (MASK, (3001, 4096)),
        ),
        "huge sums": (
            lambda x: [x.sum(0), x.sum(1), x.cumsum(1), x.T.contiguous()],
            30,
            (2049, 5001),
        ),
        "huge product": (lambda a, b: [a @ b, b.T @ a.T], 30, (1500, 777), (777, 1900)),
    }


def _cases(table, names):
    sampled = matrix(table, names, take=0)
    # These reach the intrinsics that differ by dtype.
    risky = {"atomic", "rows of vectors", "columns", "masked, dense", "scans"} & table.keys()
    sampled += [(name, dtype) for name in risky for dtype in names]
    return sorted({*sampled, *((name, "float32") for name in table)})


@pytest.mark.parametrize(
    ("name", "dtype"),
    some(_cases(SCHEDULES, support.NUMBERS) + _cases(FLOATING_SCHEDULES, FLOATS), 24),
)
def test_every_schedule(name, dtype):
    call, ulps, *shapes = (SCHEDULES | FLOATING_SCHEDULES)[name]
    rng = np.random.default_rng([support.SEED, len(name)])
    kinds = [x if x[:1] == (MASK,) else (dtype, x) for x in shapes]
    arrays = [support.values(rng, shape, kind, special=not ulps) for kind, shape in kinds]
    results = [call(*(flow.tensor(x, device=place) for x in arrays)) for place in ("cuda", "cpu")]
    assert_agree(*results, ulps)


@pytest.mark.parametrize("dtype", some(["float32", "float64", "int16"], 1))
def test_long_sorts_are_stable(dtype):
    """The greatest values tie with what fills up the last tile or chunk."""
    array = support.values(np.random.default_rng(support.SEED), (2, 17_001), dtype)
    array[0, 5:] = np.nan if dtype in FLOATS else np.iinfo(dtype).max
    array[1, ::3] = np.sign(array[1, ::3])
    x, order = flow.tensor(array, device="cuda"), np.argsort(array, kind="stable")
    assert_same(x.topk(100, largest=False).indices.cpu(), order[:, :100])
    assert_same(x[:, :4500].argsort().cpu(), np.argsort(array[:, :4500], kind="stable"))
    assert_agree(x.topk(9), x.cpu().topk(9), 0)


@pytest.mark.parametrize(
    ("reduce", "dtype"), matrix(["amax", "amin", "prod", "mean"], support.ALL, take=6)
)
def test_scatter_reduce_with_repeated_indices(reduce, dtype):
    rng = np.random.default_rng(support.SEED)
    dtype = "uint8" if (reduce, dtype) == ("mean", "bool") else dtype
    table, values = (support.values(rng, (3, n), dtype) for n in (101, 300))
    if dtype in FLOATS:  # Powers of two keep products and short sums exact, in any order.
        choices, odds = [0.5, -1, 1, 2, np.nan], [0.25, 0.24, 0.25, 0.24, 0.02]
        table, values = (
            rng.choice(choices, x.shape, p=odds).astype(x.dtype) for x in (table, values)
        )
    arrays, found = (table, rng.integers(0, 101, (3, 300)), values), []
    for place in ("cuda", "cpu"):
        x, index, y = (flow.tensor(z, device=place) for z in arrays)
        found.append([x.scatter_reduce(1, index, y, reduce, include_self=z) for z in (True, False)])
    assert_agree(*found, 0)


@pytest.mark.parametrize(("batch", "order"), [(300, 3), (70, 8), (3, 33), *[(2, 600)] * ON_GPU])
def test_inverse_and_its_pivots(batch, order):
    a = Samples(flow.float32).invertible(batch, order)
    assert_agree(a.cuda().inverse(), a.inverse(), 50)
    a[1, :, 2] = 0
    with pytest.raises(flow.linalg.LinAlgError, match="Batch element 1.*element 3 is zero"):
        a[:2].cuda().inverse()


@pytest.mark.slow(period=3)
@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 29, 3, 3), (17, 29, 3, 3), {"padding": 1}),
        ((2, 6, 7, 6), (34, 3, 2, 3), {"stride": 2, "groups": 2, "dilation": (2, 1)}),
        *[((33, 70, 29, 31), (130, 70, 3, 3), {"padding": 1, "stride": (1, 2)})] * ON_GPU,
        *[((64, 3, 99, 99), (64, 3, 7, 7), {"padding": 3, "stride": 2})] * ON_GPU,
    ],
)
def test_convolutions_and_their_gradients(shape, filters, options):
    """Small whole numbers keep every sum exact, in any order."""
    rng, found = np.random.default_rng(support.SEED), []
    arrays = [rng.integers(-2, 3, x).astype(np.float32) for x in (shape, filters, filters[:1])]
    for place in ("cuda", "cpu"):
        leaves = [flow.tensor(x, device=place, requires_grad=True) for x in arrays]
        y = flow.nn.functional.conv2d(*leaves, **options)
        found.append([y.detach(), *flow.autograd.grad(y, leaves, y.detach().sign())])
    assert_agree(*found, 0)


@pytest.mark.parametrize("depth", [197, *[4096, 1_000_003] * ON_GPU])
def test_a_product_with_one_tile_is_split_along_k(depth, monkeypatch):
    monkeypatch.setattr(gemm, "_processors", lambda target: 132)
    a = np.random.default_rng(support.SEED).integers(-2, 3, (depth, 17)).astype(np.float32)
    x, before = flow.tensor(a, device="cuda"), support.launches()
    found = x.T @ x
    assert support.launches() - before > 1
    assert_same(found.cpu(), a.T @ a)


def test_a_small_system_that_outgrows_a_threads_shared_memory():
    rng = np.random.default_rng(0)
    A, B = rng.standard_normal((2, 19, 8, 8))
    found = flow.linalg.solve(*(flow.tensor(x, device="cuda") for x in (A, B)))
    np.testing.assert_allclose(found.cpu().numpy(), np.linalg.solve(A, B), 1e-9)


@pytest.mark.slow(period=4)
def test_an_inverse_of_several_panels():
    a = Samples(flow.float32).invertible(1, 65)
    assert_agree(a.cuda().inverse(), a.inverse(), 50)


@pytest.mark.parametrize("order", [4, 9])
def test_an_inverse_survives_nan_of_either_sign(order):
    a = np.tile(np.eye(order) + 1, (4, 1, 1))
    a[0, :, 3], a[1, :, 3], a[2, :, 3] = np.nan, -np.nan, 0
    inverse, info = flow.linalg.inv_ex(flow.tensor(a, device="cuda"))
    assert inverse.isnan().any((1, 2)).tolist() == [True, True, True, False]
    assert info.tolist() == [0, 0, 4, 0]


def test_a_bad_index_or_divisor_raises_and_writes_nothing():
    x, positions = flow.arange(600, device="cuda"), flow.arange(600, device="cuda")
    positions[-1] = 600
    with pytest.raises(IndexError, match="index 600 is out of bounds"):
        x[positions]
    with pytest.raises(IndexError, match="index 600 is out of bounds"):
        x[positions] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        x //= positions
    assert x.tolist() == list(range(600))


def test_numbers_at_the_limits_of_their_types():
    x = flow.ones(2, device="cuda")
    assert (x * 2**63).tolist() == [2.0**63] * 2 and (x * 1e39).isposinf().all()
    assert (x.long() + 2**63).tolist() == [1 - 2**63] * 2 and (x.char() - 3).tolist() == [-2, -2]
    with pytest.raises(OverflowError):
        x.long() + 2**64


def test_gradients_cross_devices():
    found = []
    for place in ("cuda", "cpu"):
        x = Samples(flow.float32)(5, 7).requires_grad_()
        y = x.to(place) * 1
        y[1:].masked_fill_(y[0] > 2, 0.5)
        (y[[0, 0, 3]] @ y.T).softmax(1).amax(0).sum().backward()
        found.append(x.grad.cuda() if place == "cuda" else x.grad)
    assert_agree(*found, 200)


def test_replayed_gradients_stay_on_their_devices():
    found = []
    for place in ["cpu"] + ["cuda"] * 5:
        x = Samples(flow.float32)(4, 6).requires_grad_()
        weight = flow.ones(3, device=place, requires_grad=True)
        left, right = x.to(place).chunk(2, 1)
        (left[1:] * weight * right[:-1]).sum().backward()
        assert weight.grad.device == weight.device and x.grad.is_cpu
        found.append((x.grad.tolist(), weight.grad.tolist()))
    assert found[2:] == [found[1]] * 4
    for ours, expected in zip(found[1], found[0], strict=True):
        np.testing.assert_allclose(ours, expected, 1e-5)


@pytest.mark.parametrize("places", [("cuda", "cuda"), ("cuda", "cpu")])
def test_clipping_and_an_optimisers_steps(places):
    def trained(places):
        params = [flow.ones(37, device=place) for place in places]
        optimizer = flow.optim.AdamW(params, lr=0.1)
        for step in range(3):
            for x in params:
                x.grad = x * (step + 1.0)
            flow.nn.utils.clip_grad_norm_(params, 10.0)
            optimizer.step()
        return [x.cpu().numpy() for x in params]

    np.testing.assert_allclose(trained(places), trained(("cpu", "cpu")), 1e-5)
