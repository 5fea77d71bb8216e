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


def results(lib, name, tensors, settings):
    result = getattr(lib.nn.functional, name)(*(x.requires_grad_() for x in tensors), **settings)
    seed = (lib.arange(result.numel()) % 5 - 2).view(result.shape).to(result.dtype)
    return [x.detach().numpy() for x in (result, *lib.autograd.grad(result, tensors, seed))]


@pytest.mark.parametrize(("dtype", "machine"), matrix(["float32", "float64"], MACHINES, take=3))
def test_any_geometry(dtype, machine, on_machine):
    on_machine(machine)

    @given(generators)
    def check(rng):
        name, arrays, settings = problem(rng)
        ours = [flow.from_numpy(support.scattered(rng, x.astype(dtype))) for x in arrays]
        expected = results(torch, name, [torch.tensor(x).double() for x in arrays], settings)
        for actual, wanted in zip(results(flow, name, ours, settings), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted.astype(dtype), strict=True)

    check()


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
