"""Convolutions of random geometry, and their gradients, on every kind of processor."""

import numpy as np
import pytest
import torch
from hypothesis import given

import flowjit as flow
from tests import support
from tests.support import MACHINES, generators, matrix


def problem(rng):
    rank, groups, transposed = rng.integers(1, 3), int(rng.choice([1, 1, 2, 3])), rng.random() < 0.3
    inputs, outputs = map(int, rng.choice([1, 2, 7, 20, 67], 2))
    taps, strides, gaps, padding = (
        rng.choice(choices, rank).tolist()
        for choices in ([1, 1, 2, 3, 3, 5], [1, 1, 2, 2, 3], [1, 1, 1, 2, 3], [0, 0, 1, 2])
    )
    least = np.multiply(taps, gaps) + 2 * np.array(padding)
    shape = rng.integers(1, 4), groups * inputs, *(least + rng.choice([0, 1, 6, 17, 40], rank))
    filters = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    # Small whole numbers make every sum exact, in any order.
    arrays = [rng.integers(-2, 3, x) for x in (shape, (*filters, *taps), groups * outputs)]
    settings = {"stride": strides, "padding": padding, "dilation": gaps, "groups": groups}
    if transposed:
        settings["output_padding"] = rng.integers(0, strides).tolist()
    return f"conv{'_transpose' * transposed}{rank}d", arrays[: rng.integers(2, 4)], settings


def depthwise(rng):
    channels, taps = int(rng.choice([1, 3, 20])), rng.choice([2, 3, 7], 2)
    shape = rng.integers(1, 4), channels, *(2 * taps + rng.choice([0, 1, 9, 18, 70], 2))
    arrays = [rng.integers(-2, 3, x) for x in (shape, (channels, 1, *taps), channels)]
    pairs = {"stride": (1, 3), "padding": (0, 3), "dilation": (1, 3)}
    settings = {name: rng.integers(*limits, 2).tolist() for name, limits in pairs.items()}
    return "conv2d", arrays[: rng.integers(2, 4)], settings | {"groups": channels}


def results(lib, name, tensors, settings):
    result = getattr(lib.nn.functional, name)(*(x.requires_grad_() for x in tensors), **settings)
    seed = (lib.arange(result.numel()) % 5 - 2).view(result.shape).to(result.dtype)
    return [x.detach().numpy() for x in (result, *lib.autograd.grad(result, tensors, seed))]


@pytest.mark.parametrize(("dtype", "machine"), matrix(["float32", "float64"], MACHINES, take=3))
@pytest.mark.parametrize("make", [problem, depthwise])
def test_any_geometry(make, dtype, machine, on_machine):
    on_machine(machine)

    @given(generators)
    def check(rng):
        name, arrays, settings = make(rng)
        ours = [flow.from_numpy(support.scattered(rng, x.astype(dtype))) for x in arrays]
        expected = results(torch, name, [torch.tensor(x).double() for x in arrays], settings)
        for actual, wanted in zip(results(flow, name, ours, settings), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted.astype(dtype), strict=True)

    check()


def wide_problem(rng):
    """Large enough for Winograd."""
    (inputs, outputs), sizes = rng.integers(64, 84, 2), rng.integers(19, 31, 2)
    transposed = rng.random() < 0.3
    filters = (inputs, outputs) if transposed else (outputs, inputs)
    arrays = [rng.integers(-2, 3, x) for x in ((3, inputs, *sizes), (*filters, 3, 3), outputs)]
    settings = {"padding": rng.integers(0, 3, 2).tolist()}
    return f"conv{'_transpose' * transposed}2d", arrays[: rng.integers(2, 4)], settings


@pytest.mark.parametrize("seed", range(4))
def test_a_depthwise_convolution_fuses_with_what_follows(seed):
    _, arrays, settings = depthwise(np.random.default_rng([support.SEED, seed]))

    def block(lib, x, weight):
        y = lib.nn.functional.conv2d(x, weight, **settings)
        return y, (y * weight[:, :, :1, 0] + lib.arange(y.shape[-1])).relu()

    ours, theirs = (
        run(lib, *(lib.tensor(x).float() for x in arrays[:2]))
        for lib, run in ((flow, flow.compile(block)), (torch, block))
    )
    for actual, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(actual.numpy(), wanted.numpy(), strict=True)


@pytest.mark.parametrize(("compiled", "machine"), matrix([False, True], MACHINES, take=2))
def test_winograd_is_exact_on_small_whole_numbers(compiled, machine, on_machine):
    on_machine(machine)
    for seed in range(3 if compiled else 12):
        name, arrays, settings = wide_problem(np.random.default_rng(seed))
        expected = results(torch, name, [torch.tensor(x).double() for x in arrays], settings)
        ours = [flow.tensor(x).float() for x in arrays]
        with flow.profile() as profile:
            found = (flow.compile(results) if compiled else results)(flow, name, ours, settings)
        assert any("winograd_weights" in row.name for row in profile.kernels())
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("channels", [64, 256])
def test_winograds_error_is_as_documented(channels):
    rng = np.random.default_rng(0)
    arrays = [
        rng.standard_normal((n, channels, k, k), np.float32) for n, k in ((3, 14), (channels, 3))
    ]
    exact = results(torch, "conv2d", [torch.tensor(x).double() for x in arrays], {"padding": 1})
    found = results(flow, "conv2d", list(map(flow.tensor, arrays)), {"padding": 1})
    for actual, wanted in zip(found, exact, strict=True):
        assert np.linalg.norm(actual - wanted) < 2e-6 * np.linalg.norm(wanted)


@pytest.mark.parametrize("last", [(False, False), (True, False), (False, True)])
def test_results_have_pytorchs_strides(last):
    def strides(lib):
        formats = [lib.channels_last if x else lib.contiguous_format for x in last]
        x, weight = (
            lib.ones(4, 4, n, n).to(memory_format=f) for n, f in zip((9, 3), formats, strict=True)
        )
        F = lib.nn.functional
        found = F.conv2d(x, weight), F.conv_transpose2d(x, weight), F.max_pool2d(x, 2)
        return [y.stride() for y in (*found, F.batch_norm(x, None, None, training=True))]

    assert strides(flow) == strides(torch)
