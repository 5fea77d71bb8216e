"""`load_state_dict` with the unconverted result of PyTorch's `state_dict`."""

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch.peer import to_numpy
from tests.support import ALL, assert_same


def holding(lib, tensor):
    model = lib.nn.Module()
    model.register_buffer("x", tensor)
    return model


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype(dtype, assign):
    given = torch.arange(6).view(2, 3).to(getattr(torch, dtype)).T
    ours = holding(flow, flow.empty(3, 2, dtype=getattr(flow, dtype)))
    ours.load_state_dict(holding(torch, given).state_dict(), assign=assign)
    assert_same(ours.x, to_numpy(given))
    assert (ours.x.data_ptr() == given.data_ptr()) == assign


@pytest.mark.parametrize("keep_vars", [False, True])
@pytest.mark.parametrize("assign", [False, True])
def test_a_model(keep_vars, assign):
    theirs, ours = (x.nn.Sequential(x.nn.Linear(2, 3), x.nn.BatchNorm1d(3)) for x in (torch, flow))
    theirs(torch.rand(4, 2))
    ours.load_state_dict(theirs.state_dict(keep_vars=keep_vars), assign=assign)
    for name, expected in theirs.state_dict().items():
        assert_same(ours.state_dict()[name], expected.numpy())
    assert all(type(x) is flow.nn.Parameter and x.requires_grad for x in ours.parameters())


@pytest.mark.parametrize(
    "given",
    [
        torch.tensor([2.0]).to(torch.float8_e4m3fn),
        torch.tensor([2], dtype=torch.uint16),
        torch.tensor([-2.0])._neg_view(),
    ],
)
def test_tensors_that_need_converting_on_the_way(given):
    ours = holding(flow, flow.zeros(1))
    ours.load_state_dict({"x": given})
    assert ours.x.tolist() == [2]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (torch.ones(1, device="meta"), "x is a PyTorch tensor.*meta"),
        (torch.ones(1).to_sparse(), "x is a PyTorch tensor.*sparse"),
        (torch.ones(2), r"size mismatch for x.*shape \[2\]"),
        ([1.0], "x must be a Tensor"),
    ],
)
def test_what_cannot_be_taken_is_refused_only_where_it_is_wanted(given, message):
    ours = holding(flow, flow.zeros(1))
    with pytest.raises(RuntimeError, match=message):
        ours.load_state_dict({"x": given})
    assert ours.load_state_dict({"y": given}, strict=False) == (["x"], ["y"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("AdamW", {"lr": torch.tensor(0.125)}),
        ("SGD", {"lr": 0.1, "momentum": 0.9}),
        ("RMSprop", {}),
    ],
)
def test_an_optimiser_goes_on_with_a_copy_of_the_state(name, options):
    def step(lib, weight, optimizer):
        weight.grad = lib.tensor([2.0, -3.0]) * weight.detach()
        optimizer.step()

    weight = torch.ones(2, requires_grad=True)
    step(torch, weight, theirs := getattr(torch.optim, name)([weight], **options))
    twin = flow.tensor(weight.tolist(), requires_grad=True)
    ours = getattr(flow.optim, name)([twin], lr=9)
    ours.load_state_dict(theirs.state_dict())
    for _ in range(2):
        step(torch, weight, theirs)
        step(flow, twin, ours)
    np.testing.assert_allclose(twin.tolist(), weight.tolist(), 1e-6)
    assert all(isinstance(x, flow.Tensor) for x in ours.state[twin].values())
    assert not isinstance(ours.param_groups[0]["lr"], torch.Tensor)
