"""Which hooks and overrides a module calls, and what its containers hold. PyTorch runs each too."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch

import flowjit as flow

pytestmark = [pytest.mark.mostly_interpreted, pytest.mark.parametrize("lib", [torch, flow])]


def fail(*args):
    raise KeyError("from a hook")


def test_hooks_that_a_call_adds_or_removes(lib):
    layer = lib.nn.Identity()
    old = layer.register_forward_hook(lambda _, args, output: output + 1)

    def swap(module, args):
        old.remove()
        module.register_forward_hook(lambda _, args, output: output + 10)

    layer.register_forward_pre_hook(swap)
    assert layer(0) == 10


@pytest.mark.parametrize("failing", ["register_forward_pre_hook", "register_forward_hook"])
def test_always_call_runs_once_after_another_hook_fails(lib, failing):
    layer, seen = lib.nn.Identity(), []
    layer.register_forward_hook(lambda *_: seen.append("first"), always_call=True)
    getattr(layer, failing)(fail)
    layer.register_forward_hook(lambda *_: seen.append("plain"))
    layer.register_forward_hook(lambda *_: 1 / 0, always_call=True)
    layer.register_forward_hook(lambda *_: seen.append("last"), always_call=True)
    with pytest.raises(KeyError), pytest.warns(UserWarning, match="always_call"):
        layer(0)
    assert seen == ["first", "last"]


def test_assigning_an_empty_table_removes_those_hooks(lib):
    layer = lib.nn.Identity()
    layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
    layer.register_forward_hook(fail)
    layer._forward_hooks = OrderedDict()
    assert layer(0) == 1


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
def test_a_backward_hook_that_cannot_run_warns(lib):
    layer = lib.nn.Identity()
    layer.register_full_backward_hook(fail)
    with pytest.warns(UserWarning, match="backward hooks"):
        layer([lib.ones(1, requires_grad=True)])


def test_conversions_bypass_overrides_of_to_and_parameters(lib):
    class Layer(lib.nn.Linear):
        place = "cpu"

        def to(self, place):
            self.place = place
            return super().to(place)

        def parameters(self, recurse=True):
            return iter([self.bias])

    layer = Layer(1, 1).half().bfloat16().float().double().cpu()
    assert (layer.place, layer.weight.dtype) == ("cpu", lib.float64)


def test_to_takes_a_python_type_and_refuses_copy(lib):
    assert lib.nn.PReLU().to(float).weight.dtype == lib.float64
    with pytest.raises(TypeError):
        lib.nn.PReLU().to(int)
    with pytest.raises((TypeError, RuntimeError), match="copy"):
        lib.nn.PReLU().to("cpu", copy=True)


def test_assignment_calls_register_parameter(lib):
    class Frozen(lib.nn.PReLU):
        def register_parameter(self, name, param):
            super().register_parameter(name, param.requires_grad_(False))

    assert not Frozen().weight.requires_grad


@pytest.mark.parametrize("name", ["ReLU", "MSELoss", "ZeroPad1d", "LazyLinear"])
def test_a_mixin_sees_its_subclasses(lib, name):
    class Tagged:
        def __init_subclass__(cls, tag):
            cls.tag = tag

    class Layer(getattr(lib.nn, name), Tagged, tag=3): ...

    assert Layer.tag == 3


def test_an_extra_input_is_not_taken_for_a_setting(lib):
    with pytest.raises(TypeError):
        lib.nn.MSELoss(reduction="sum")(lib.ones(2), lib.zeros(2), True)


def test_resets_leave_other_state_alone(lib):
    attention, norm = lib.nn.MultiheadAttention(2, 1), lib.nn.BatchNorm1d(1)
    attention.position_bias = lib.nn.Parameter(lib.ones(1))
    attention._reset_parameters()
    norm.running_mean.fill_(3)
    norm.track_running_stats = False
    norm.reset_parameters()
    assert (attention.position_bias.item(), norm.running_mean.item()) == (1, 3)


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_from_pretrained_gives_a_subclass_the_real_sizes(lib, name):
    class Scaled(getattr(lib.nn, name)):
        def __init__(self, num_embeddings, embedding_dim, **options):
            super().__init__(num_embeddings, embedding_dim, **options)
            self.scale = embedding_dim**0.5

    table = Scaled.from_pretrained(lib.ones(3, 4), padding_idx=0)
    assert (table.scale, table.weight.sum().item(), table.weight.requires_grad) == (2, 12, False)


def test_sums_and_multiples_are_plain_containers(lib):
    class Residual(lib.nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    block = Residual(lib.nn.Identity())
    assert (block(1), (block + block)(1), (block * 2)(1)) == (2, 1, 1)


def test_parameter_containers_keep_their_items_under_a_parametrization(lib):
    nn, values = lib.nn, [lib.tensor([-1.0]), lib.tensor([-2.0])]
    listed, named = nn.ParameterList(values), nn.ParameterDict(zip("01", values, strict=True))
    for container in (listed, named):
        container.other = nn.Parameter(lib.ones(1))
        nn.utils.parametrize.register_parametrization(container, "0", nn.ReLU())
    assert [x.item() for x in listed] == [x.item() for x in named.values()] == [0, -2]
    assert (len(listed), listed[0].item(), len(named), named["0"].item()) == (2, 0, 2, 0)
    assert len(pickle.loads(pickle.dumps(nn.ParameterList(values)))) == 2


def test_a_copy_of_a_module_under_disable_uses_its_own_weights(lib):
    layer = lib.nn.PReLU()
    if lib is flow:  # PyTorch would import its compiler, which takes seconds.
        layer = flow.compiler.disable(layer)
    twin = copy.deepcopy(layer)
    twin.weight.data.fill_(2)
    assert twin(lib.tensor([-1.0])).item() == -2


def test_submodules_are_found_through_attributes(lib):
    class Wrapper(lib.nn.Module):
        head = property(lambda self: self.body[1])

    model = Wrapper()
    model.body = lib.nn.Sequential(lib.nn.ReLU()) * 2
    assert model.get_submodule("head") is model.body[1]
    assert len(list(model.modules(remove_duplicate=False))) == 4


def test_complex_parameters(lib):
    weight = lib.tensor([[2j, 1], [0.5, 1 + 1j]])
    normed, unitary = (lib.nn.Linear(2, 2, False, dtype=lib.complex64) for _ in range(2))
    for layer in (normed, unitary):
        layer.load_state_dict({"weight": weight.clone()}, assign=True)
    lib.manual_seed(0)
    lib.nn.utils.parametrizations.spectral_norm(normed)
    expected = weight.numpy() / np.linalg.norm(weight.numpy(), 2)
    np.testing.assert_allclose(normed.weight.detach().numpy(), expected, 1e-5)
    lib.nn.utils.parametrizations.orthogonal(unitary, orthogonal_map="cayley")
    unitary.parametrizations.weight.original.data.copy_(weight)
    Q = unitary.weight.detach().numpy()
    np.testing.assert_allclose(Q.conj().T @ Q, np.eye(2), atol=1e-6)


def test_unpadded_sequences_are_copies(lib):
    padded = lib.ones(2, 1)
    lib.nn.utils.rnn.unpad_sequence(padded, lib.tensor([1]))[0].zero_()
    assert padded.sum().item() == 2


def test_layers_that_are_special_cases_of_others(lib):
    clip, pad = lib.nn.ReLU6(), lib.nn.ZeroPad1d(1)
    assert isinstance(clip, lib.nn.Hardtanh) and isinstance(pad, lib.nn.ConstantPad1d)
    assert pad(clip(lib.tensor([-1.0, 7.0]))).tolist() == [0, 0, 6, 0]
    assert (repr(clip), repr(pad)) == ("ReLU6()", "ZeroPad1d((1, 1))")
    clip.max_val, pad.value = 4.0, 1.0
    assert pad(clip(lib.tensor([-1.0, 7.0]))).tolist() == [1, 0, 4, 1]
