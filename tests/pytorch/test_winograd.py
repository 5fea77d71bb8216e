"""Winograd's results are as accurate as direct sums, judged by the values in their own window."""

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.core.op import forget_plans
from flowjit.ops.nn.winograd import channels_last, transforms
from tests.support import MACHINES, matrix

pytestmark = pytest.mark.slow

# Each changes the input `x`, the weights `w` or the incoming gradient `g`, which start as `randn`.
HARD_DATA = [
    "x[0, 3, 9, 9] = 1e30",
    "x[0, :, 9, 9] = 1000",
    "x[0, 3, 0, 0] = 1e4",
    "x[0, 3, 9, 9] = np.nan",
    "x[0, 3, 9, 9] = np.inf; x[1, 4, -1, -1] = -np.inf",
    "x[0, 3, 9, 9] = 3e38; w *= 0.01; g *= 0.01",
    "x[:, :, 5:14, 7:20] = -9999; g[:, :, 4:15, 6:21] = 0",
    "x[:, 3, ::4] = -999; g[:, 5, ::4] = 0",
    "x[rng.random(x.shape) < 0.01] = -9999",
    "x[:, :, 5:14, 7:20] = 0; g[:, :, 2:7] = 0",
    "x[:, :, 5:14] *= 1e-3",
    "x[..., ::3] *= 1e5",
    "x[..., 1::2] *= 1e4; w[..., 1] *= 1e-4",
    "w[..., 0] = 0; x[..., ::4] *= 1e4",
    "w[2, :8, :, 2] *= 1e-3; x[:, :8, :, ::3] = 1e4",
    "x[:, 3, 1::2] = 0; g[:, 5, 1::2] = 0",
    "x *= rng.random(x.shape) < 0.03; g *= rng.random(g.shape) < 0.03",
    "x *= np.exp(2 * rng.standard_normal(x.shape))",
    "x *= 2.0 ** np.arange(x.shape[2])[:, None]",
    "x *= 1e34; g *= 1e-3",
    "w *= 5e37; x *= 1e-20; g *= 1e-20",
    "w[2, 3, 0, 1] = 1e30; x = x.clip(0)",
    "w[:, 3, 0, 1] = 1e4; x = x.clip(0)",
    "w[:, :, 0, 0] *= 25",
    "w[:, :, 2] = 0; x[:, :, ::4] *= 1e4",
    "w[2, :8, 0] *= 1e-3; x[:, :8, ::3] = 1e4",
    "w[:, 3] = 0; x[0, 3, 9, 9] = 1e38; g *= 0.01",
    "w *= rng.random(w.shape) < 0.1; x = x.clip(0)",
    "g[0, 3, 9, 9] = 1e30; x = x.clip(0)",
    "g[0, 3, 9, 9] = np.nan",
    "g[0, 3, 9, 9] = -np.inf; x[:, 5] = 0",
    "g[:] = 0; g[0, 3, 9, 9] = 1",
]


def operands(change, padding=1):
    rng = np.random.default_rng(0)
    shapes = (2, 64, 22, 27), (67, 64, 3, 3), (2, 67, 20 + 2 * padding, 25 + 2 * padding)
    names = dict(zip("xwg", map(rng.standard_normal, shapes), strict=True))
    exec(change, {"np": np, "rng": rng}, names)
    return [names[name].astype(np.float32) for name in "xwg"]


def three_passes(lib, arrays, padding=1):
    x, w, g = map(lib.tensor, arrays)
    y = lib.nn.functional.conv2d(x.requires_grad_(), w.requires_grad_(), padding=padding)
    return [t.detach() for t in (y, *lib.autograd.grad(y, (x, w), g))]


def check(change, padding=1, run=three_passes):
    arrays = operands(change, padding)
    wide = [x.astype(np.float64) for x in arrays]
    exact, sizes = (three_passes(torch, x, padding) for x in (wide, list(map(np.abs, wide))))
    for triple in zip(run(flow, arrays, padding), exact, sizes, strict=False):
        found, wanted, size = (x.numpy() for x in triple)
        finite = np.isfinite(wanted)
        np.testing.assert_array_equal(found[~finite], wanted[~finite], change)
        assert (abs(found[finite] - wanted[finite]) <= 1e-5 * size[finite]).all(), change


def with_channels_last(lib, arrays, padding=1):
    x, w, _ = arrays
    image = lib.tensor(x).contiguous(memory_format=lib.channels_last)
    y = lib.nn.functional.conv2d(image, lib.tensor(w), padding=padding)
    assert y.is_contiguous(memory_format=lib.channels_last)
    return [y]


@pytest.mark.parametrize("run", [three_passes, with_channels_last])
@pytest.mark.parametrize("change", HARD_DATA)
def test_each_result_is_accurate_for_its_own_window(change, run):
    check(change, run=run)


@pytest.mark.slow(period=3)
@pytest.mark.parametrize(("padding", "machine"), matrix([0, 2], MACHINES, take=1))
def test_other_paddings_and_processors(padding, machine, on_machine):
    on_machine(machine)
    for change in HARD_DATA[::3]:
        check(change, padding)
        check(change, padding, with_channels_last)


def test_one_compiled_plan_serves_any_data():
    compiled = flow.compile(three_passes)
    check("pass", run=compiled)
    before = flow.cache.stats()
    for change in HARD_DATA[::3]:
        check(change, run=compiled)
    assert flow.cache.stats().compiled == before.compiled


def test_a_weight_that_is_not_finite_spoils_only_its_own_channels():
    y, x_grad, _ = three_passes(flow, operands("w[2, 3, 0, 1] = np.inf", 0), 0)
    assert y[:, 2].isinf().all() and y.isfinite().sum() == y.numel() - y[:, 2].numel()
    assert x_grad[:, 3, :20, 1:26].isinf().all() and x_grad[:, 4:].isfinite().all()


def test_a_dump_has_the_repairs():
    x, w, _ = map(flow.tensor, operands("pass"))
    assert "winograd_repair" in flow.dump(flow.nn.functional.conv2d, x, w, stage="kernel")


@pytest.mark.parametrize(
    "change", ["pass", "x = x.clip(0); g *= 1e-6 * (rng.random(g.shape) < 0.5)", HARD_DATA[0]]
)
def test_ordinary_values_keep_winograds_results(change, monkeypatch):
    """A direct sum seldom has the same bits, so equal ones show what was not computed twice."""
    arrays = operands(change)
    repaired = three_passes(flow, arrays) + with_channels_last(flow, arrays)
    with monkeypatch.context() as patch:
        for name in ("repaired_outputs", "repaired_weight_gradient"):
            patch.setattr(transforms, name, lambda result, *_: result)
        patch.setattr(channels_last, "repaired_outputs", lambda result, *_: result)
        forget_plans()
        try:
            plain = three_passes(flow, arrays) + with_channels_last(flow, arrays)
        finally:
            forget_plans()
    for ours, winograds in zip(repaired, plain, strict=True):
        assert (ours.numpy() == winograds.numpy()).mean() > 0.93
