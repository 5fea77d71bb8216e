"""After `flow.dump`, every tensor, gradient, module, optimiser and generator is as it was."""

import random
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.compiler.journal import Journal

GLOBAL_MEAN = None


@pytest.fixture(params=["fake tensors", "for real", "compiled", "compiled, for real", "raising"])
def dump(request):
    """Dumps a function of one tensor in each of the ways in which it can be run."""
    way = request.param

    def run(function):
        def reading(x):
            function(x)
            if "real" in way or way == "raising":
                x.sum().item()
            if way == "raising":
                raise KeyError

        step = flow.compile(reading) if "compiled" in way else reading
        if way != "raising":
            return flow.dump(step, flow.ones(2))
        with pytest.raises(KeyError):
            flow.dump(step, flow.ones(2))

    return run


def test_writes_and_rebinding(dump):
    whole, weight, out = flow.zeros(100), nn.Parameter(flow.ones(2)), flow.zeros(0)
    address, view = weight.data_ptr(), weight.detach()

    def step(x):
        whole[:2] += x
        whole[1:3] += x
        whole.data[:] += 1
        weight.data += x
        weight.data = weight.data - x * 3
        weight.requires_grad_(False)
        flow.add(x, x, out=out)

    dump(step)
    assert whole.tolist() == [0] * 100 and out.shape == (0,)
    assert weight.tolist() == view.tolist() == [1, 1] and weight.data_ptr() == address
    weight.sum().backward()
    assert weight.grad.tolist() == [1, 1]


def test_writes_through_numpy(dump):
    array, own = np.ones(2, np.float32), flow.ones(2)
    shared = flow.from_numpy(array)

    def step(x):
        array[0] = 5
        shared.add_(x)
        own.numpy()[:] = 7

    dump(step)
    assert shared.tolist() == own.tolist() == [1, 1]


@dataclass(slots=True)
class Slots:
    hidden: object


class Plain:
    shared = None


def test_tensors_that_are_replaced_wherever_they_are_kept(dump):
    global GLOBAL_MEAN
    first = GLOBAL_MEAN = Plain.shared = local = flow.zeros(2)
    state, listed, slots, plain = {"mean": first, "steps": 0}, [first], Slots((first, 1)), Plain()

    def step(x):
        global GLOBAL_MEAN
        nonlocal local
        state["mean"], state["steps"], state["new"] = state.pop("mean") + x, state["steps"] + 1, x
        listed[0], slots.hidden, plain.made = listed[0] + x, (slots.hidden[0] + x, 2), x + 1
        GLOBAL_MEAN, Plain.shared, local = GLOBAL_MEAN + x, Plain.shared + x, local + x

    dump(step)
    kept = state["mean"], listed[0], slots.hidden[0], GLOBAL_MEAN, Plain.shared, local
    assert all(x is first for x in kept) and first.tolist() == [0, 0]
    assert list(state) == ["mean", "steps"] and state["steps"] == 0 and vars(plain) == {}


def test_modules(dump):
    norm = nn.BatchNorm1d(2)
    model = nn.Sequential(norm, nn.Identity())
    norm.calls, before = [], {name: x.tolist() for name, x in model.state_dict().items()}

    def step(x):
        model(x.expand(3, 2))
        norm.calls.append(1)
        norm.running_var, norm.bias = norm.running_var + x, nn.Parameter(x)
        model.register_forward_hook(lambda *_: pytest.fail("the hook is still there"))
        del model[1]
        model.eval().double()

    dump(step)
    assert {name: x.tolist() for name, x in model.state_dict().items()} == before
    assert norm.training and norm.calls == [] and len(model) == 2
    assert model(flow.ones(3, 2)).dtype is flow.float32


def test_gradients_and_graphs_from_before(dump):
    weight, buffer = flow.ones(2, requires_grad=True), flow.full((2,), 3.0)
    weight.grad = grad = flow.ones(2)
    product = weight * buffer

    def step(x):
        weight.register_hook(lambda grad: grad * 100)
        (product * x).sum().backward()
        buffer.add_(weight)
        product.add_(weight)

    dump(step)
    assert weight.grad is grad and grad.tolist() == [1, 1] and not buffer.requires_grad
    product.sum().backward()
    assert grad.tolist() == [4, 4]


def test_generators(dump):
    own, numpys, pythons = flow.Generator(), np.random.default_rng(), random.Random()

    def draw():
        ours = flow.rand(2), flow.rand(2, generator=own)
        return ours, numpys.random(), pythons.random(), random.random(), np.random.rand()

    def seed():
        flow.manual_seed(1), own.manual_seed(2), pythons.seed(3), random.seed(4), np.random.seed(5)
        numpys.bit_generator.state = np.random.PCG64(6).state

    seed()
    wanted = repr(draw())
    seed()
    dump(lambda x: (draw(), flow.manual_seed(9)))
    assert repr(draw()) == wanted


def test_what_the_function_makes_and_caches_stays_usable(dump):
    @lru_cache(maxsize=4)
    def made():
        return flow.Generator().manual_seed(5), flow.ones(2, requires_grad=True)

    dump(lambda x: made())
    assert made()[0].initial_seed() == 5 and made()[1].requires_grad


def test_lbfgs_which_always_reads_values():
    weight = flow.ones(2, requires_grad=True)
    optimizer = flow.optim.LBFGS([weight], max_iter=2)

    def loss():
        optimizer.zero_grad()
        (found := (weight * weight).sum()).backward()
        return found

    assert "@mul" in flow.dump(partial(optimizer.step, loss))
    assert weight.tolist() == [1, 1] and weight.grad is None and not optimizer.state


@pytest.mark.slow
def test_a_large_data_set_neither_hides_a_module_nor_is_looked_at_whole():
    data, model = [{"row": [k]} for k in range(200_000)], nn.Sequential(nn.Sequential(nn.Tanh()))
    assert len(Journal([data], for_dump=True).reached) == 100_000
    flow.dump(lambda: (data, model.eval()))
    assert model[0][0].training


def test_a_write_to_an_array_whose_tensor_the_function_cannot_reach(dump):
    array = np.ones(2, np.float32)
    shared = flow.from_numpy(array)
    dump(lambda x: array.fill(5))
    assert shared.tolist() == [1, 1]


def test_a_mask_that_selects_and_is_then_written_to(dump):
    mask, weight = flow.tensor([True, False, True]), flow.ones(3)
    dump(lambda x: (weight[mask], mask.nonzero(), mask.logical_not_()))
    assert mask.tolist() == [True, False, True]


def test_what_a_constant_mask_selects_from_an_argument_is_never_garbage():
    mask, seen = flow.tensor([True, False, True]), []
    flow.dump(lambda x: seen.append(x[mask].tolist()), flow.tensor([5.0, 6.0, 7.0]))
    assert seen == [[5, 7]]


@pytest.mark.parametrize("reads", [False, True])
def test_an_argument_with_a_grad_fn_may_be_written(reads):
    def step(x):
        assert not x.is_leaf
        x.relu_().sum().backward()
        return x.tolist() if reads else x

    leaf = flow.tensor([-1.0, 2.0], requires_grad=True)
    hidden = leaf * 2
    assert "relu" in flow.dump(step, hidden)
    assert hidden.tolist() == [-2.0, 4.0] and leaf.grad is None
    with pytest.raises(RuntimeError, match="a leaf tensor that requires grad"):
        flow.dump(flow.Tensor.relu_, leaf)
