"""The layers and losses that have kernels of their own: values and two derivatives."""

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.core.replay import MOST_CALLS
from flowjit.nn import functional as F
from tests.support import FULL

CLASSES = "lib.tensor([[2, 0], [1, 2], [2, 2]])"
MASK = "(lib.arange(20).view(4, 5) % 3 > 0) & (lib.arange(4)[:, None] != 1)"
ATTEND = "F.scaled_dot_product_attention"
# Each call, and the shapes of x, y and z.
CALLS = [
    ("F.linear(x, y, z)", (2, 3, 5), (4, 5), (4,)),
    ("F.linear(x.transpose(0, 1), y, z)", (2, 3, 5), (4, 5), (4,)),
    ("F.linear(x, y, z)", (5,), (4, 5), (4,)),
    ("F.linear(x, y.T)", (3, 5), (5, 1)),
    ("F.linear(x, y, z)", (3, 0), (4, 0), (4,)),
    ("F.linear(x, y, z)", (0, 5), (4, 5), (4,)),
    ("x.tanh() * x.sigmoid() * F.relu6(x * 9) + F.gelu(x * 5)", (37,)),
    ("x.softmax(0) * x.log_softmax(-1)", (3, 9)),
    ("F.mse_loss(x, y) + F.mse_loss(x, y, reduction='none')", (3, 9), (3, 9)),
    ("F.mse_loss(x.T, y, reduction='sum')", (3, 9), (9, 3)),
    (f"F.cross_entropy(x, {CLASSES}, ignore_index=1)", (3, 4, 2)),
    (f"F.cross_entropy(x, {CLASSES}[:, 0], reduction='none', label_smoothing=0.1)", (3, 4)),
    (f"F.nll_loss(x, {CLASSES}[:, 0], x.new_tensor([1, 2, 3]), ignore_index=1)", (3, 3)),
    ("F.nll_loss(x, lib.tensor(2), reduction='sum')", (3,)),
    ("F.layer_norm(x, (9,), y, z)", (2, 3, 9), (9,), (9,)),
    ("F.layer_norm(x, (9,)) * F.layer_norm(x, (3, 9))", (3, 9)),
    ("F.layer_norm(x, (1,), y) + F.rms_norm(x, (1,), y, 0.1)", (3, 1), (1,)),
    ("F.rms_norm(x, (9,), y, 0.1) + F.layer_norm(x, (9,), y)", (9,), (9,)),
    ("F.rms_norm(x, (9000,), y, 0.1)", (2, 9000), (9000,)),
    (f"{ATTEND}(x, y, z, {MASK})", (2, 4, 3), (2, 5, 3), (2, 5, 2)),
    (f"{ATTEND}(x, y, y, z, scale=0.3)", (2, 4, 3), (2, 5, 3), (4, 5)),
    (f"{ATTEND}(x, y, z, is_causal=True)", (4, 3), (5, 3), (5, 2)),
    (f"{ATTEND}(x, y, z, is_causal=True)", (2, 300, 3), (2, 270, 3), (2, 270, 2)),
    (f"{ATTEND}(x, y, z, enable_gqa=True)", (2, 6, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3)),
    ("x.T.repeat_interleave(3, 1) + x.repeat_interleave(0).sum()", (2, 5)),
    (f"x[{CLASSES} - 1] + x[:, {CLASSES}[0]].sum() + x.T[{CLASSES}].sum()", (3, 3)),
    (f"x[{CLASSES}, {CLASSES}[0] - 3] + x.T[{CLASSES}, {CLASSES}]", (3, 4)),
    ("lib.cat([x, y.T, x[:, :0], z.float()], 1)", (3, 2), (4, 3), (3, 1)),
    ("lib.cat([x, y] * 5) + lib.stack([x[0], y[0]] * 15, -1).sum()", (1, 2), (2, 2)),
    ("lib.stack([x, y, x], 1)", (3, 2), (3, 2)),
]


def derivatives(lib, call, shapes, wrap):
    rng, code = np.random.default_rng(0), compile(call, "call", "eval")
    leaves = [lib.tensor(rng.uniform(-1, 1, shape), requires_grad=True) for shape in shapes]
    names = {"lib": lib, "F": lib.nn.functional} | dict(zip("xyz", leaves, strict=False))

    def gradients(of, create_graph):
        total = sum((x * lib.tensor(rng.uniform(-1, 1, x.shape))).exp().sum() for x in of)
        return lib.autograd.grad(total, leaves, None, True, create_graph, materialize_grads=True)

    for _ in range(MOST_CALLS + 2 if lib is flow else 1):  # The last call is a replay.
        result = wrap(lambda: eval(code, names))()
    first = gradients([result], True)
    found = [result, *gradients([result], False), *first, *gradients(first, False)]
    return [x.detach().numpy() for x in found]


@pytest.mark.parametrize(("call", "shapes"), [(call, shapes) for call, *shapes in CALLS])
def test_values_and_two_derivatives(call, shapes):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        wanted = derivatives(torch, call, shapes, lambda function: function)
    tolerance = 1e-5 if "float" in call else 1e-9
    for wrap in [lambda function: function, *[flow.compile] * FULL]:
        for actual, expected in zip(derivatives(flow, call, shapes, wrap), wanted, strict=True):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def launches(function):
    with flow.profile() as profile:
        result = function()
    return result, sum(row.calls for row in profile.kernels())


@pytest.mark.parametrize(
    ("function", "forward", "backward"),
    [
        (lambda x, w: F.linear(x, w, w[0]), 1, 1),
        (lambda x, w: F.layer_norm(x, (9,), w[0], w[1]), 1, 1),
        (lambda x, w: F.rms_norm(x, (9,), w[0]), 1, 1),
        (lambda x, w: F.mse_loss(x, w), 1, 1),
        *((lambda x, w, f=f: f(x), 1, 1) for f in (F.tanh, F.sigmoid, F.relu6, F.gelu)),
        *((lambda x, w, f=f: f(x, 1), 1, 1) for f in (F.softmax, F.log_softmax)),
        (lambda x, w: F.scaled_dot_product_attention(x, w, w), 3, 3),
        (lambda x, w: F.scaled_dot_product_attention(x.view(-1, 3), *[w.view(-1, 3)] * 2), 1, 2),
    ],
)
def test_the_number_of_kernels(function, forward, backward):
    x, w = (flow.ones(9, 9, dtype=flow.float64) for _ in "xw")
    result, count = launches(lambda: function(x.requires_grad_(), w))
    given = flow.ones_like(result)
    assert (count, launches(lambda: flow.autograd.grad(result, x, given))[1]) == (forward, backward)


def test_gelu_keeps_its_precision_in_the_tail():
    x = np.linspace(-12, 12, 2001, dtype=np.float32)
    exact = torch.tensor(x, dtype=torch.float64)
    wanted = (exact * torch.erfc(-exact * 0.5**0.5) / 2).numpy()
    errors = np.abs(F.gelu(flow.tensor(x)).numpy() - wanted)
    # Rounding x by half a unit changes the result by about x² / 2 units.
    assert (errors <= np.abs(wanted) * 2.0**-23 * (4 + np.minimum(x, 0) ** 2 / 2)).all()


@pytest.mark.parametrize("wrap", [lambda function: function, flow.compile])
@pytest.mark.parametrize("settings", [(2,), (3, 2, 1), (2, 1, 1, 2)])
def test_max_pooling_over_small_windows(settings, wrap):
    data = np.random.default_rng(0).integers(3, size=(2, 3, 9, 21)).astype(np.float32)
    data[0, 0], data[1, 1, 4, 4] = -np.inf, np.nan
    found = []
    for lib, wrapped in ((torch, lambda function: function), (flow, wrap)):
        x, pool = lib.tensor(data, requires_grad=True), lib.nn.functional.max_pool2d
        values, indices = wrapped(lambda: pool(x * 2, *settings, return_indices=True))()  # noqa: B023
        given = lib.arange(values.numel()).view(values.shape).float().requires_grad_()
        (first,) = lib.autograd.grad(values, x, given, create_graph=True)
        (second,) = lib.autograd.grad(first, given, first.detach())
        found.append([y.detach().numpy() for y in (values, indices, first, second)])
    for actual, expected in zip(*found, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("inplace", [False, True])
def test_dropouts_gradient_has_the_same_zeros_and_scale(inplace):
    x = flow.ones(400, dtype=flow.float64, requires_grad=True)
    result = F.dropout(x * 1, 0.75, inplace=inplace)
    result.sum().backward()
    assert set(result.tolist()) == {0, 4} and x.grad.tolist() == result.tolist()
