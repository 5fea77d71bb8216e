"""`nn.utils.quantize`: its error, and what a quantised model can do."""

import copy
import pickle

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.nn.utils import quantize
from tests.support import matrix, seeded

pytestmark = pytest.mark.mostly_interpreted


def _unpacked(layer, length):
    """The weight, from the stored tensors as the manual describes them."""
    codes, scales = layer.codes.numpy(), layer.scales.double().numpy()[..., None]
    if layer.offsets is None:
        groups = codes * scales
    else:
        nibbles = np.concatenate([codes & 15, codes >> 4], -1)
        groups = nibbles * scales + layer.offsets.double().numpy()[..., None]
    return groups.reshape(len(codes), -1)[:, :length]


@pytest.mark.parametrize(
    ("bits", "length", "dtype"),
    matrix([8, 4], [1, 7, 64, 150], [flow.float32, flow.float64, flow.bfloat16], take=8),
)
def test_a_linear_layer(bits, length, dtype):
    rng, layer = seeded(), nn.Linear(length, 6, dtype=dtype)
    with flow.no_grad():
        layer.weight[0], layer.weight[1] = 0, 0.5
    before, rounding = layer.weight.detach().double().numpy(), 4 * flow.finfo(dtype).eps
    weight = _unpacked(quantize(layer, bits), length)
    # Rounding to the nearest of evenly spaced values errs by at most half a step in the mean.
    half_step = abs(before).max(1) / (254 if bits == 8 else 15)
    assert (np.sqrt(((weight - before) ** 2).mean(1)) <= half_step + rounding).all()
    np.testing.assert_allclose(layer.weight.double(), weight, atol=rounding)
    x = flow.tensor(rng.integers(-2, 3, (2, 3, length)), dtype=dtype, requires_grad=True)
    (found := layer(x)).sum().backward()
    expected = x.detach().double().numpy() @ weight.T + layer.bias.detach().double().numpy()
    np.testing.assert_allclose(found.detach().double(), expected, atol=length * rounding)
    np.testing.assert_allclose(x.grad[1, 2].double(), weight.sum(0), atol=6 * rounding)
    assert layer.bias.grad.tolist() == [6] * 6


def _tied():
    model = nn.Sequential(nn.Embedding(11, 70), nn.Tanh(), nn.Linear(70, 11, bias=False))
    model[2].weight = model[0].weight
    return model


def _reloaded(model, bits, path):
    flow.save(model.state_dict(), path)
    (fresh := quantize(_tied(), bits)).load_state_dict(flow.load(path))
    return fresh


def _exported(model, bits, path):
    shapes = [{0: flow.export.Dim("n")}]
    flow.export.save(flow.export.export(model, (flow.arange(3),), dynamic_shapes=shapes), path)
    assert path.stat().st_size < 40_000
    return flow.export.load(path).module()


WAYS = {
    "eager": lambda model, *_: model,
    "compiled": lambda model, *_: flow.compile(model),
    "copied": lambda model, *_: copy.deepcopy(model),
    "pickled": lambda model, *_: pickle.loads(pickle.dumps(model)),
    "reloaded": _reloaded,
    "exported": _exported,
}


@pytest.mark.parametrize(("way", "bits"), matrix(WAYS, [8, 4], take=6))
def test_a_model_with_tied_weights(way, bits, tmp_path):
    model, ids = quantize(_tied(), bits), [3, 10, 0, 3, 7]
    assert model[0].codes is model[2].codes and not list(model.parameters())
    table, run = _unpacked(model[0], 70), WAYS[way](model, bits, tmp_path / "saved")
    np.testing.assert_allclose(run(flow.tensor(ids)), np.tanh(table[ids]) @ table.T, atol=1e-4)
    with pytest.raises(IndexError, match="11"):
        run(flow.tensor([1, 11]))


def test_hooks_stay_and_the_weight_is_final():
    layer, seen = nn.Linear(4, 2), []
    layer.register_forward_hook(lambda *given: seen.append(given[0]))
    codes = quantize(layer).codes
    with pytest.raises(ValueError, match="no Linear or Embedding that is not quantised yet"):
        quantize(layer, 4)
    with pytest.raises(AttributeError, match="do that before quantize"):
        layer.weight = nn.Parameter(flow.ones(2, 4))
    layer(flow.ones(4))
    assert seen == [layer] and layer.codes is codes


def test_attention_reads_a_quantised_projection():
    layer, x = nn.MultiheadAttention(8, 2), flow.randn(5, 8)
    expected = layer(x, x, x)[0].detach()
    flow.testing.assert_close(quantize(layer)(x, x, x)[0].detach(), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (nn.Identity, {"bits": 3}, "bits must be 8 or 4, not 3"),
        (nn.Identity, {"group_size": 7}, "group_size must be even and positive, not 7"),
        (lambda: nn.Embedding(2, 2, max_norm=1.0), {}, "1 has a max_norm"),
        (lambda: nn.Embedding.from_pretrained(flow.full((1, 2), np.inf)), {}, "1.weight must hold"),
    ],
)
def test_an_error_leaves_the_model_as_it_was(last, options, message):
    model = nn.Sequential(nn.Linear(2, 2), last())
    with pytest.raises(ValueError, match=f"quantize: {message}"):
        quantize(model, **options)
    assert type(model[0]) is nn.Linear and model[0].weight.requires_grad


def test_a_wrong_input_is_named():
    layer = quantize(nn.Linear(70, 2))
    with pytest.raises(RuntimeError, match=r"shape \[3, 128\] does not suit .* \[2, 70\]"):
        layer(flow.ones(3, 128))
    with pytest.raises(RuntimeError, match="input is float64 and weight is float32"):
        layer(flow.ones(70).double())
