"""The backward pass: its checks, hooks, grad modes, leaves and memory."""

import copy
import gc
import pickle
import threading
import weakref

import pytest

import flowjit as flow
from flowjit.autograd import grad
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
from tests.gradients import (
    MASK,
    leaf,
)

pytestmark = pytest.mark.mostly_interpreted


def test_a_gradient_has_its_leafs_dtype_and_memory_of_its_own():
    x, y = flow.ones(2, dtype=flow.half, requires_grad=True), flow.ones(2, requires_grad=True)
    z, seed = flow.ones(2, requires_grad=True), flow.ones(2)
    for _ in range(2):
        (x + y + z).backward(seed)
    assert [t.grad.tolist() for t in (x, y, z)] == [[2, 2]] * 3 and seed.tolist() == [1, 1]
    assert x.grad.dtype is flow.half and not x.isnan().requires_grad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.add_(1), "a leaf tensor"),
        (lambda x: x[:2].masked_fill_(MASK[:2], 0), "a view of a leaf"),
        (lambda x: x.__setitem__([0], 1), "a view of a leaf"),
        (lambda x: flow.no_grad()(lambda y: y[0])(x * 1).zero_(), "made under no_grad"),
        (lambda x: flow.exp(x, out=flow.empty(4).double()), "out="),
        (lambda x: x.numpy(), "detach"),
        (lambda x: x.backward(), "scalar outputs"),
        (lambda x: x.backward(flow.ones(3)), "cannot be the gradient"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: x.long().requires_grad_(), "only floats"),
        (lambda x: (x * 1).requires_grad_(False), "only a leaf"),
        (lambda x: grad(x.sum(), leaf(1)), "allow_unused"),
        (lambda x: x.exp().add_(1).sum().backward(), "ExpBackward: .* inplace"),
        (lambda x: ((y := (x * x).sum()).backward(), y.backward()), "second time"),
        (lambda x: setattr(x, "grad", flow.ones(4)), "cannot be the gradient"),
    ],
)
def test_misuse_raises(call, message):
    x = leaf(4)
    with pytest.raises(RuntimeError, match=message):
        call(x)
    assert x.tolist() == leaf(4).tolist()


def test_a_saved_mask_may_not_change_even_if_nothing_is_filled():
    mask = MASK.clone()
    y = leaf(4).masked_fill(mask, 0).sum()
    mask[1:].masked_fill_(flow.tensor(False), True)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_detach_shares_the_version_counter_and_data_does_not():
    x = flow.ones(2, requires_grad=True)
    y = (x * x).sum()
    x.data.mul_(3)
    assert grad(y, x, retain_graph=True)[0].tolist() == [6, 6]
    x.detach().mul_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_grad_modes():
    x, seen = leaf(2), []
    with flow.no_grad():
        x -= 1
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with flow.enable_grad():
            seen.append((x * 2).requires_grad)
        seen.append((x * 2).requires_grad)
    with flow.inference_mode(), flow.enable_grad():
        seen.append((x * 2).requires_grad)

    @flow.no_grad
    def steps():
        yield (x * 2).requires_grad

    seen += [(inside, flow.is_grad_enabled()) for inside in steps()]
    assert seen == [True, True, False, False, (False, True)] and x.is_leaf


def test_hooks_and_retained_gradients():
    x = flow.ones(2, requires_grad=True)
    y = x.view(1, 2)
    y.retain_grad()
    y.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: g + 1).remove()
    (y[0] * 2).sum().backward()
    assert (y.grad.tolist(), x.grad.tolist()) == ([[20, 20]], [20, 20])


def test_backward_to_chosen_inputs():
    x, y = leaf(2), leaf(2, seed=1)
    (x * y).sum().backward(inputs=[y])
    assert x.grad is None and y.grad.tolist() == x.tolist()


def test_a_leaf_keeps_its_node_when_requires_grad_is_toggled():
    x = flow.ones(1, requires_grad=True)
    x.register_hook(lambda g: g * 10)
    before = x * 2
    x.requires_grad_(False)
    before.backward(retain_graph=True)
    assert x.grad is None
    x.requires_grad_(True)
    assert grad(before + x * 3, x)[0].item() == 50


def test_copies_and_printing():
    x = flow.ones(2, requires_grad=True)
    x.sum().backward()
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert repr(other) == "tensor([1., 1.], requires_grad=True)"
    assert copy.deepcopy(x).grad.tolist() == [1, 1]
    assert repr(x * 2) == "tensor([2., 2.], grad_fn=<MulBackward>)"


def test_saved_tensors_are_freed_as_backward_proceeds():
    y = x = flow.ones(100_000, requires_grad=True)
    live = []
    for _ in range(10):
        y = y.tanh()
        y.register_hook(lambda g: live.append(native_library.loaded.state[abi.LIVE_BYTES]))
    y.sum().backward()
    assert live[1] - live[-1] >= 7 * x.nbytes


@pytest.mark.slow
@pytest.mark.mostly_interpreted(period=1)
def test_a_deep_graph_neither_recurses_nor_leaks():
    gc.collect()
    gc.disable()
    try:
        y = x = flow.ones((), dtype=flow.float64, requires_grad=True)
        before = native_library.loaded.state[abi.LIVE_BYTES]
        for _ in range(50_000):
            y = (y * x)[None].sum()
        y.backward(retain_graph=True)
        assert x.grad.item() == 50_001
        x.grad, last = None, weakref.ref(y)
        del y
        assert last() is None and native_library.loaded.state[abi.LIVE_BYTES] == before
    finally:
        gc.enable()


def test_a_leaf_copies_a_gradient_unless_it_is_fresh():
    x, seen = flow.ones(2, 2), []
    plain, hooked, left, right = (flow.ones(2, 2, requires_grad=True) for _ in range(4))
    hooked.register_hook(seen.append)
    for _ in range(2):
        (x @ plain + x @ hooked + x @ (left + right)).sum().backward()
    assert [leaf.grad.tolist() for leaf in (plain, hooked, left, right)] == [[[4, 4]] * 2] * 4
    assert [grad.tolist() for grad in seen] == [[[2, 2]] * 2] * 2
