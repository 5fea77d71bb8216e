"""`utils.checkpoint` gives the gradients of the plain function, in less memory."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.core import autocast
from flowjit.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential

pytestmark = pytest.mark.mostly_interpreted(period=32)


def plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


def nested(function, *args, **kwargs):
    return checkpoint(lambda *x: checkpoint(function, *x, **kwargs), *args)


def _gradients(call, order=1):
    flow.manual_seed(0)
    weight, x, aside = flow.randn(5, 5, requires_grad=True), flow.randn(3, 5), []

    def block(x, *, scale):
        hidden = nn.functional.dropout((x @ weight.T).tanh(), 0.5).sin()
        aside.append(hidden.square().sum())  # As a mixture of experts keeps its own loss.
        return {"out": [(hidden @ weight).sigmoid() * scale]}

    loss = call(block, x, scale=2.0)["out"][0].square().sum() + aside[0]
    for _ in range(order):
        (grad,) = flow.autograd.grad(loss, weight, create_graph=order > 1)
        loss = grad.square().sum()
    return grad, flow.rand(2)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("call", [checkpoint, partial(checkpoint, use_reentrant=True), nested])
def test_gradients_and_later_random_numbers_are_unchanged(call, order):
    flow.testing.assert_close(_gradients(call, order), _gradients(plainly, order), rtol=0, atol=0)


def test_under_compile():
    expected = _gradients(plainly)
    flow.testing.assert_close(flow.compile(_gradients)(checkpoint), expected)
    flow.testing.assert_close(_gradients(flow.compile(checkpoint)), expected)


def test_the_second_run_has_the_autocast_of_the_first():
    seen, regions = [], {"cpu": flow.bfloat16}
    with autocast.restored(regions):
        result = checkpoint(
            lambda x: seen.append(autocast.state.regions) or x.exp(),
            flow.ones(1, requires_grad=True),
        )
    result.backward()
    assert (seen, autocast.state.regions) == ([regions, regions], {})


@pytest.mark.parametrize("runs_backward", [False, True])
def test_activations_are_freed_without_the_garbage_collector(runs_backward):
    arrays = []

    def watched():
        arrays.append(weakref.ref(array := np.ones(4, np.float32)))
        return flow.from_numpy(array)

    gc.disable()
    try:
        weight = flow.ones(4, requires_grad=True)
        result = checkpoint(lambda x: (x * weight * watched()).exp(), watched())
        assert [x() is None for x in arrays] == [False, True]
        if runs_backward:
            result.sum().backward()
        else:
            del result
        assert [x() for x in arrays] == [None] * (2 + runs_backward)
    finally:
        gc.enable()


def test_sequential_reruns_all_but_its_last_segment():
    layers, calls = nn.Sequential(*[nn.Tanh() for _ in range(7)]), []
    for k, layer in enumerate(layers):
        layer.register_forward_hook(lambda *_, k=k: calls.append(k))
    x = flow.ones(3, requires_grad=True)
    found = flow.autograd.grad(checkpoint_sequential(layers, 3, x).sum(), x)
    assert calls[7:] == [2, 3, 0, 1]
    flow.testing.assert_close(found, flow.autograd.grad(layers(x).sum(), x))


def test_a_run_that_cannot_be_repeated_raises():
    weight, x, functions = flow.ones(3, requires_grad=True), flow.ones(3), [flow.cos, flow.sin]
    with pytest.raises(CheckpointError, match="SinBackward.*CosBackward"):
        checkpoint(lambda: functions.pop()(weight * 2)).sum().backward()
    for changed in (x, weight):
        result = checkpoint(lambda x: (x + weight).exp() * weight, x)
        changed.detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()
