"""Convolutions whose channels are last, in eager mode and as an exported program's own choice."""

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.export import Dim, export
from tests.exported import assert_same
from tests.support import matrix, seeded, some

# The channels in and out, and the groups.
CHANNELS = [(3, 16, 1), (70, 37, 1), (21, 21, 21), (6, 34, 2), (8, 32, 8)]
# The taps, the stride, the padding and the dilation.
WINDOWS = [
    ((1, 1), 1, 0, 1),
    ((1, 1), 2, 1, 1),
    ((3, 3), 2, 1, 1),
    ((3, 2), (1, 2), (2, 0), 2),
    ((1, 5), 1, (0, 2), 1),
    ((2, 4), 1, "same", 1),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("channels", "window", "size", "dtype"),
    matrix(CHANNELS, WINDOWS, [(1, 5, 3), (3, 17, 22)], ["float32", "float64"], take=12),
)
def test_a_convolution_and_its_gradients(channels, window, size, dtype):
    """Sums of small whole numbers are exact in any order."""
    (inputs, outputs, groups), (taps, *settings) = channels, window
    shapes = (*size, inputs), (outputs, inputs // groups, *taps), (outputs,)
    arrays = [seeded().integers(-3, 4, x).astype(dtype) for x in shapes]

    def run(lib):
        x, *others = leaves = [lib.tensor(y, requires_grad=True) for y in arrays]
        found = lib.nn.functional.conv2d(x.permute(0, 3, 1, 2), *others, *settings, groups)
        assert found.is_contiguous(memory_format=lib.channels_last)
        return [y.detach().numpy() for y in (found, *lib.autograd.grad(found, leaves, found % 2))]

    for ours, theirs in zip(run(flow), run(torch), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_image_is_not_copied():
    x, weight = flow.ones(2, 9, 9, 16).permute(0, 3, 1, 2), flow.ones(32, 16, 1, 1)
    with flow.profile() as profile:
        flow.nn.functional.conv2d(x, weight, stride=2)
    assert [row.schedule for row in profile.kernels()] == ["Gemm"]


def _inverted_residual(lib, x, layers):
    x = layers[0](x).relu_()
    wide = lib.nn.functional.relu6(layers[2](layers[1](x)))
    return (x + layers[4](layers[3](wide).relu())).mean((2, 3))


def _pooled_and_joined(lib, x, layers):
    x = layers[0](x)
    pooled = lib.nn.functional.max_pool2d(layers[1](x), 3, 1, 1)
    return lib.cat([x * x.mean((2, 3), keepdim=True), pooled], 1), layers[4](pooled).flatten(1)


def _written_and_returned(lib, x, layers):
    x = layers[0](x)
    wide = layers[3](layers[1](x.mul_(2)))
    wide[:, 1::2, 1:] = 0
    return layers[5](wide).softmax(1), layers[4](wide), x.transpose(2, 3) + 1


@pytest.mark.parametrize(
    "forward", some([_inverted_residual, _pooled_and_joined, _written_and_returned], 2)
)
def test_an_exported_model_keeps_its_results_and_their_layouts(forward):
    def layers(nn):
        return nn.ModuleList([
            nn.Conv2d(3, 16, 3, 2, 1), nn.Conv2d(16, 72, 1), nn.BatchNorm2d(72),
            nn.Conv2d(72, 72, 3, padding=1, groups=72), nn.Conv2d(72, 16, 1),
            nn.Conv2d(72, 70, 3, 2),
        ]).eval().requires_grad_(False)  # fmt: skip

    ours, theirs = layers(flow.nn), layers(torch.nn)
    theirs[2].running_mean.fill_(0.25)
    ours.load_state_dict({k: flow.tensor(x.numpy()) for k, x in theirs.state_dict().items()})
    shapes = [{0: Dim("n", min=1), 2: Dim("h", min=16), 3: Dim("w", min=16)}]
    example = (flow.ones(2, 3, 20, 24),)
    program = export(lambda x: forward(flow, x, ours), example, dynamic_shapes=shapes)
    module = program.cases[0].module
    results = [x for s in module.statements for x in getattr(s, "results", ()) if x.shape[4:]]
    assert any(x.strides[2] == 1 for x in results)
    for shape in (3, 3, 17, 30), (2, 3, 16, 16):
        x = seeded().standard_normal(shape, np.float32)
        found, expected = program.module()(x), forward(torch, torch.tensor(x), theirs)
        assert_same(found, expected)
        pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else ()
        assert all(a.stride() == b.stride() for a, b in pairs)


@pytest.mark.parametrize("dims", ["n", "nhw"])
def test_an_exported_model_with_winograds_method_pooling_and_slices(dims):
    def layers(nn):
        return nn.Sequential(
            nn.Conv2d(3, 64, 1), nn.MaxPool2d(3, 2, 1), nn.Conv2d(64, 130, 3, padding=1),
            nn.BatchNorm2d(130), nn.ReLU(),
        ).eval().requires_grad_(False)  # fmt: skip

    def forward(lib, x, model):
        x = model(x)
        x[:, 1::2, 2:] *= 2
        return lib.cat([x[:, :5, 1:], x[:, 64:, :-1]], 1).transpose(2, 3).sin()

    ours, theirs = layers(flow.nn), layers(torch.nn)
    theirs[3].running_var.fill_(0.25)
    ours.load_state_dict({k: flow.tensor(x.numpy()) for k, x in theirs.state_dict().items()})
    shapes = [{"n.hw".index(x): Dim(x, min=1 if x == "n" else 16) for x in dims}]
    example = (flow.ones(2, 3, 37, 29),)
    program = export(lambda x: forward(flow, x, ours), example, dynamic_shapes=shapes)
    assert dims != "n" or "winograd_input" in flow.dump(program.module(), *example, stage="kernel")
    for shape in [(1, 3, 37, 29), (5, 3, 37, 29), (7, 3, 22, 51)][: 1 + len(dims)]:
        x = seeded().standard_normal(shape, np.float32)
        assert_same(program.module()(x), forward(torch, torch.tensor(x), theirs))
