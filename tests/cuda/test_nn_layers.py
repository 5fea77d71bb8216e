"""A sample of the layers gives on a GPU what it gives on the CPU."""

import copy

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from tests.interpreted import interpreting
from tests.support import FULL, some

PACKED = "nn.utils.rnn.pack_padded_sequence(x, [1, 2], enforce_sorted=False)"
# The module, its call, and the shape of x.
CASES = [
    ("LSTM(3, 4)", "m(x)[0]", (2, 2, 3)),
    ("GRU(3, 4, bidirectional=True)", f"m({PACKED})[1]", (2, 2, 3)),
    ("Conv3d(2, 2, 2)", "m(x)", (1, 2, 3, 3, 3)),
    ("InstanceNorm1d(2, affine=True, track_running_stats=True)", "m(x)", (2, 2, 5)),
    ("EmbeddingBag(3, 2)", "m(x.detach().gt(0).long()) + x[:, :2]", (2, 3)),
    ("Fold(3, 2)", "m(nn.Unfold(2)(x))", (1, 3, 3)),
    ("Identity()", "nn.functional.grid_sample(x, x / 2)", (1, 1, 2, 2)),
]
# It has many kernels.
CASES += [("CTCLoss()", "m(x.log_softmax(1), x.new_ones(1).long(), 3, 1)", (3, 2))] * FULL


def outcome(module, call, x):
    result = eval(call, {"m": module, "nn": nn, "x": x.requires_grad_()})
    grads = flow.autograd.grad(result.square().sum(), [x, *module.parameters()])
    assert result.device == x.device
    return [y.detach().cpu().numpy() for y in (result, *grads, *module.buffers())]


@pytest.mark.parametrize("case", some(CASES, 1), ids=lambda case: case[0])
def test_a_layer(case, gpu):
    source, call, shape = case
    with interpreting():
        module, x = eval(source, vars(nn).copy()), flow.randn(shape)
        wanted = outcome(copy.deepcopy(module), call, x.clone())
    for actual, expected in zip(outcome(module.cuda(), call, x.cuda()), wanted, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
