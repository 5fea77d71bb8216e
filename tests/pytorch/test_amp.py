"""Autocast and the gradient scaler, against PyTorch's on the CPU."""

import gc
import threading
import weakref

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.amp._policies import POLICIES
from tests.pytorch import database
from tests.pytorch.database import OFFERED, call, leaves, mapped
from tests.support import some

pytestmark = [pytest.mark.mostly_interpreted(period=8), pytest.mark.filterwarnings("ignore")]

LISTED = [x for x in OFFERED if OFFERED[x].name.rpartition(".")[2] in POLICIES["cpu"]]
# PyTorch casts only the products that it happens to use inside these.
LISTED = [x for x in LISTED if not x.startswith(("einsum", "linalg.pinv"))]
# Ours are float32 where PyTorch's stay halves: the first, when it returns its indices.
LISTED = [x for x in LISTED if x not in ("nn.functional.max_pool3d", "masked.prod")]


@pytest.mark.parametrize("label", some(LISTED, 20))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_dtypes_of_an_ops_results(label, dtype):
    info = OFFERED[label]
    samples = database.samples(info, torch.float32)
    sample = next(
        x for x in samples if all(getattr(y, "shape", [1])[:1] != (0,) for y in leaves(x))
    )
    sample = mapped(lambda x: x.to(dtype) if getattr(x, "dtype", 0) is torch.float32 else x, sample)
    with torch.autocast("cpu"), flow.autocast("cpu"):
        found = call(database.counterpart(info), database.translated(sample))
        try:
            expected = call(info.op, sample)
        except RuntimeError:  # PyTorch has no such kernel, and does not cast.
            expected = call(info.op, database.mapped(_widened, sample))
    names = [
        [str(getattr(x, "dtype", "")).partition(".")[2] for x in leaves(y)]
        for y in (found, expected)
    ]
    assert names[0] == names[1]


def _widened(x):
    return x.float() if getattr(x, "dtype", None) is torch.bfloat16 else x


def data(lib, *shape):
    return lib.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def trained(lib, wrap=lambda step: step, steps=40):
    nn = lib.nn
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.LayerNorm(16)
    model = nn.Sequential(*layers, nn.Linear(16, 3))
    for x in model.parameters():
        x.data.copy_(data(lib, *x.shape) / 3)
    optimizer = lib.optim.SGD(model.parameters(), 0.01)
    scaler = lib.amp.GradScaler("cpu", 2.0**10, growth_interval=3)

    def loss(x):
        with lib.autocast("cpu"):
            scores = model(x)
            assert scores.dtype is lib.bfloat16
            return nn.functional.cross_entropy(scores, lib.tensor([0, 2, 1, 1]))

    history = []
    for step in range(steps):
        optimizer.zero_grad()
        value = wrap(loss)(data(lib, 4, 2, 4, 4))
        scaler.scale(value * (np.inf if step in (1, 6) else 1)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        history.append((value.item(), scaler.get_scale()))
    assert all(x.grad.dtype is lib.float32 for x in model.parameters())
    return np.array(history), scaler.state_dict()


@pytest.mark.parametrize("wrap", [lambda step: step, flow.compile])
def test_training_skips_the_same_steps(wrap):
    (found, state), (expected, wanted) = trained(flow, wrap, 8), trained(torch, steps=8)
    assert state == wanted and (found[:, 1] == expected[:, 1]).all() and len({*found[:, 1]}) > 1
    np.testing.assert_allclose(found[:, 0], expected[:, 0], 0.03)


@pytest.mark.mostly_interpreted(period=1)
def test_a_region_holds_only_inside_itself_and_its_thread():
    x, dtypes = data(flow, 3, 3).requires_grad_(), []
    linear = flow.nn.functional.linear
    for _ in range(40):
        with flow.autocast("cpu", flow.float16):
            inside = linear(x, x)
            with flow.autocast("cpu", enabled=False):
                exact = x @ x
            (grad,) = flow.autograd.grad(exact.sum(), x)
            assert (x.double() @ x.double()).dtype is flow.float64
        assert (inside.dtype, exact.dtype, linear(x, x).dtype) == (
            flow.float16,
            *[flow.float32] * 2,
        )
        np.testing.assert_allclose(grad, (x.sum(1) + x.sum(0)[:, None]).detach(), 1e-5)
    with flow.autocast("cpu"):
        thread = threading.Thread(target=lambda: dtypes.append((x @ x).dtype))
        thread.start()
        thread.join()
    assert dtypes == [flow.float32]


@pytest.mark.parametrize("lib", [torch, flow])
def test_a_function_that_needs_float32(lib):
    class Square(lib.autograd.Function):
        @staticmethod
        @lib.amp.custom_fwd(device_type="cpu", cast_inputs=lib.float32)
        def forward(ctx, x):
            return x @ x

    with lib.autocast("cpu"):
        assert Square.apply(data(lib, 2, 2).bfloat16()).dtype is lib.float32


@pytest.mark.parametrize(
    ("layer", "args", "result"),
    [
        ("TransformerEncoderLayer", (4, 2, 8, 0.0), lambda y: y),
        ("GRU", (4, 4), lambda y: y[0]),
        ("LSTM", (4, 4), lambda y: y[0]),
    ],
)
def test_a_layer_that_is_written_in_ops(layer, args, result):
    torch.manual_seed(0)
    theirs, ours = getattr(torch.nn, layer)(*args), getattr(flow.nn, layer)(*args)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(3, 2, 4)
    with flow.autocast("cpu"):
        found = result(ours(flow.tensor(x.numpy())))
    found.sum().backward()
    assert {p.grad.dtype for p in ours.parameters()} == {flow.float32}
    # bfloat16 has 8 bits, and the results are of the order of 1.
    found = torch.tensor(found.float().tolist())
    torch.testing.assert_close(found, result(theirs(x)), rtol=0, atol=2**-5)


def test_an_op_inside_autocast_leaves_no_garbage_that_holds_its_arguments():
    x = flow.ones(2)
    alive = weakref.ref(x)
    gc.disable()
    try:
        with flow.autocast("cpu"):
            x.neg()
        del x
        assert alive() is None
    finally:
        gc.enable()
