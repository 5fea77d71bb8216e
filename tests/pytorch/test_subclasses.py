"""What programs that extend PyTorch's modules, or load older weights, count on."""

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.nn.modules.members import Shortcuts

both = pytest.mark.parametrize("lib", [torch, flow])


@both
def test_overrides_of_saving_and_loading(lib):
    class Renamed(lib.nn.Linear):
        def _load_from_state_dict(self, state, prefix, *rest):
            state[prefix + "weight"] = state.pop(prefix + "gamma") * 2
            super()._load_from_state_dict(state, prefix, *rest)
            self.weight.data.add_(1)

        def _save_to_state_dict(self, state, prefix, keep_vars):
            super()._save_to_state_dict(state, prefix, keep_vars)
            state[prefix + "gamma"] = state.pop(prefix + "weight")

        def get_extra_state(self):
            return {"seen": 3}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    model = lib.nn.Sequential(Renamed(1, 1, bias=False))
    state = model.state_dict() | {"0.gamma": lib.ones(1, 1)}
    assert model.load_state_dict(state) == ([], [])
    assert (model[0].weight.item(), model[0].seen) == (3, 3)
    assert list(state) == ["0._extra_state", "0.gamma"]


@both
def test_assigned_parameters_stay_tied(lib):
    tied, model = (lib.nn.Sequential(lib.nn.PReLU(), lib.nn.PReLU()) for _ in range(2))
    tied[1].weight = tied[0].weight
    model.load_state_dict(tied.state_dict(keep_vars=True), assign=True)
    assert model[0].weight is model[1].weight


@both
def test_older_batch_norm_states(lib):
    norm = lib.nn.BatchNorm1d(2, affine=False)
    state = {"running_mean": lib.ones(2), "running_var": lib.ones(2)}
    assert norm.load_state_dict(state) == ([], [])
    norm.load_state_dict(state | {"num_batches_tracked": lib.tensor([7])})
    assert norm.num_batches_tracked.tolist() == 7


def test_private_names_are_left_to_subclasses():
    module = flow.nn.Module()
    own = {*dir(type(module)), *vars(module)} - {*dir(torch.nn.Module()), "_optional_state_keys"}
    # Other tests leave shortcuts for the names that they look up. Those give way to a subclass.
    own -= vars(Shortcuts).keys()
    assert not [name for name in own if name.startswith("_") and "__" not in name]


def test_a_compiled_container():
    model = flow.nn.Sequential(flow.nn.ReLU(), flow.nn.Linear(1, 1))
    compiled = flow.compile(model)
    delattr(compiled, "0")
    assert len(compiled) == len(model) == 1 and flow.compile(model[0])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Linear(3.0, 2)", "Linear: in_features"),
        ("Conv2d(2, 4, 3.0)", "Conv2d: kernel_size"),
        ("ConvTranspose1d(2, 4, 3, output_padding=-1)", "ConvTranspose1d: output_padding"),
        ("BatchNorm1d(-1)", "BatchNorm1d: num_features"),
        ("BatchNorm1d(3)(flow.ones(2, 4))", r"batch_norm: input of shape \[2, 4\]"),
        ("MaxPool1d(2.0)(flow.ones(2, 4))", "max_pool1d: kernel_size"),
    ],
)
def test_errors_name_the_layer_and_the_argument(source, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        eval(source, vars(flow.nn) | {"flow": flow})


@both
def test_a_transposed_convolution_to_a_given_size(lib):
    layer = lib.nn.ConvTranspose2d(1, 1, 3, 2, 1)
    assert layer(lib.ones(1, 1, 4, 4), output_size=(8, 7)).shape == (1, 1, 8, 7)


@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 3, 1, 2), (1, 0, 2, 3)])
@pytest.mark.parametrize("source", ["BatchNorm2d(4)", "BatchNorm2d(4).eval()", "GroupNorm(2, 4)"])
def test_norms_give_pytorchs_strides(source, order):
    ours, theirs = (
        eval(source, vars(lib.nn).copy())(lib.ones(4, 4, 4, 4).permute(order)).stride()
        for lib in (flow, torch)
    )
    assert ours == theirs


def test_backward_has_the_statistics_that_forward_used():
    norm, x = flow.nn.BatchNorm1d(1, eps=3.0), flow.tensor([[0.0], [9.0]], requires_grad=True)
    result = norm.eval()(x)
    norm.train()(x)
    result.sum().backward()
    assert x.grad.tolist() == [[0.5], [0.5]]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest-exact"])
def test_a_factor_that_leaves_a_size_as_it_is(mode):
    x = np.random.default_rng(0).random((1, 2, 4, 5))
    ours, theirs = (
        lib.nn.functional.interpolate(lib.tensor(x), None, (1.2, 1.5), mode).numpy()
        for lib in (flow, torch)
    )
    np.testing.assert_allclose(ours, theirs, 1e-9)
