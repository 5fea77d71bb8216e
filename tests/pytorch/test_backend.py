"""`torch.compile(..., backend="flowjit")` agrees with eager PyTorch."""

import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from flowjit.export.jit import JitFunction
from flowjit.pytorch import backend
from tests.support import python, some

pytestmark = [
    pytest.mark.mostly_interpreted(period=4),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
]


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()
    backend._reported.clear()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend="flowjit", **{"fullgraph": True} | options)


def assert_agree(found, expected, **tolerances):
    tolerances = {"rtol": 1e-4, "atol": 1e-4} | tolerances
    torch.testing.assert_close(found, expected, **tolerances)
    # For a dimension of length 1, PyTorch's tracing and its eager mode do not agree on the stride.
    for x, y in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert x.squeeze().stride() == y.squeeze().stride() or not x.numel()


def with_gradients(function, parameters, *given):
    result = function(*given)
    leaves = [x for x in (*given, *parameters) if getattr(x, "requires_grad", False)]
    loss = sum((x * x.detach().cos()).sum() for x in tree_leaves(result))
    return result, [x.contiguous() for x in torch.autograd.grad(loss, leaves)]


class Attention(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.project, self.options = nn.Linear(6, 32), options

    def forward(self, x):
        heads = self.project(x).unflatten(2, (8, 4)).transpose(1, 2)
        return F.scaled_dot_product_attention(
            *heads.split([4, 2, 2], 1), enable_gqa=True, **self.options
        )


IMAGE, TEXT = (3, 4, 9, 8), (2, 14, 6)
LAYERS = {
    "convolutions": (
        IMAGE,
        lambda: [nn.Conv2d(4, 16, 3, 2, 1, groups=2), nn.SiLU(), nn.ConvTranspose2d(16, 3, 2, 2)],
    ),
    "batch norm": (IMAGE, lambda: [nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]),
    "frozen batch norm": (
        IMAGE,
        lambda: [nn.BatchNorm2d(4).eval(), nn.AvgPool2d(2, ceil_mode=True)],
    ),
    "group norm": (
        IMAGE,
        lambda: [nn.GroupNorm(2, 4), nn.Upsample(scale_factor=2.0), nn.InstanceNorm2d(4)],
    ),
    "padding": (
        IMAGE,
        lambda: [nn.ReflectionPad2d(2), nn.AdaptiveAvgPool2d(3), nn.ELU(), nn.Flatten()],
    ),
    "layer norm": (
        TEXT,
        lambda: [nn.LayerNorm(6), nn.Conv1d(14, 2, 2), nn.RMSNorm(5), nn.LogSoftmax(1)],
    ),
    "causal attention": (TEXT, lambda: [Attention(is_causal=True)]),
    "masked attention": (
        TEXT,
        lambda: [Attention(attn_mask=torch.ones(14, 14).tril(-1) > 0, scale=0.7)],
    ),
    "encoder": (TEXT, lambda: [nn.TransformerEncoderLayer(6, 2, 8, 0.0, "gelu", batch_first=True)]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", some(LAYERS, 5))
def test_layers_with_their_gradients_and_buffers(name, dynamic):
    (count, *shape), layers = LAYERS[name]
    theirs = nn.Sequential(*layers())
    run = compiled(ours := copy.deepcopy(theirs), dynamic=dynamic)
    for extra in range(1 + dynamic):
        x = torch.randn(count + extra, *shape, requires_grad=True)
        expected = with_gradients(theirs, theirs.parameters(), x)
        assert_agree(with_gradients(run, ours.parameters(), x), expected)
        assert_agree(ours.state_dict(), theirs.state_dict())


def test_new_sizes_and_strides_reuse_a_case(monkeypatch):
    captures, capture = [], JitFunction._add_case
    monkeypatch.setattr(JitFunction, "_add_case", lambda *x: captures.append(x) or capture(*x))

    def function(cache, new, scale):
        joined = torch.cat([cache, new], 1)
        return joined, (joined * scale).softmax(1)[:, -1] / joined.shape[1]

    run, wide = compiled(function, dynamic=True), torch.randn(3, 40)
    for n in range(5, 12):
        given = wide[:, :n], torch.randn(3, 2), n + 2
        assert_agree(run(*given), function(*given))
    assert len(captures) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_of_any_layout(dynamic):
    def function(x, y):
        return x.sin() + y, x.t() * 2, x.sum(0, keepdim=True)

    run, base = compiled(function, dynamic=dynamic), torch.randn(9, 8)
    for x in base[1:, :6], base[:6].t(), base[0, :6].expand(8, 6), base[:1, :6], base[:0, :6]:
        assert_agree(run(x, base[0, 2:]), function(x, base[0, 2:]))


def test_views_and_writes_reach_the_same_memory():
    def function(x, y):
        x[1:].mul_(2)
        z = x + y
        return z, z[0], y.t()

    ours, y = torch.randn(3, 3), torch.randn(3, 3)
    found, expected = (
        compiled(function)(ours, y),
        function(theirs := ours / torch.tensor([[1], [2], [2]]), y),
    )
    for z, _, _ in found, expected:
        z.add_(1)
    assert_agree((ours, *found), (theirs, *expected))
    assert found[2].data_ptr() == y.data_ptr()


def test_weights_that_change_are_seen():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    run = torch.no_grad()(compiled(layer))
    changes = lambda w: None, lambda w: w.data.mul_(2), lambda w: setattr(w, "data", w.data + 1)
    for change in changes:
        change(layer.weight)
        assert_agree(run(x), layer(x))


def test_pytorchs_seed_governs_dropout():
    run, x = (
        compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25))),
        torch.ones(4000, requires_grad=True),
    )
    results = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        results += run(x)
    first, second, again, _, other, _ = results
    assert torch.equal(first, again) and not any(
        torch.equal(first, y) for y in (second, other, run(x)[0])
    )
    assert 0.71 < (first > 0).float().mean() < 0.79
    assert_agree(torch.autograd.grad(first.sum(), x)[0], first.detach())


def test_autocast():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)), torch.randn(5, 8)
    with torch.autocast("cpu"):
        found, expected = (
            with_gradients(f, model.parameters(), x) for f in (compiled(model), model)
        )
    assert_agree(found, expected, rtol=0.03, atol=0.03)
    found[0].add_(1)  # It is no view, so autograd allows this.


def test_missing_ops_run_in_pytorch_and_are_named_once():
    def function(x):
        return torch.fft.rfft(x.sin()).abs().t() + torch.linalg.eigvalsh(x @ x.t()).sum() * 2

    x = torch.randn(4, 6)
    with pytest.warns(UserWarning, match="PyTorch runs them: .*_fft_r2c.*linalg_eigh") as said:
        for given in x, x[:3]:
            assert_agree(compiled(function)(given), function(given))
    assert len(said) == 1


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_that_depend_on_values():
    def function(x):
        return (x[x > 0] * 2).exp() + (x > 1).sum().item()

    run = compiled(function)
    with pytest.warns(UserWarning, match="PyTorch runs them"):
        for x in torch.randn(20), torch.randn(20), -torch.ones(20):
            assert_agree(run(x), function(x))


def test_an_index_out_of_range_raises():
    run, table = compiled(F.embedding), torch.randn(4, 2)
    assert_agree(run(torch.tensor([3]), table), table[3:])
    with pytest.raises(IndexError, match="index 4 is out of"):
        run(torch.tensor([4]), table)


def test_threads_call_one_graph_at_once():
    run, failures = compiled(lambda x: (x + 1).sum(0)), []
    run(torch.zeros(300, 300))

    def work(k):
        x = torch.full((300, 300), float(k))
        failures.extend(k for _ in range(20) if (run(x) != 300 * (k + 1)).any())

    threads = [threading.Thread(target=work, args=[k]) for k in range(3)]
    [x.start() for x in threads], [x.join() for x in threads]
    assert not failures


def test_options_are_refused():
    assert compiled(torch.sin, mode="max-autotune")(torch.zeros(1)) == 0
    with pytest.raises(Exception, match="takes no options"):
        compiled(torch.cos, options={"trace.enabled": True})(torch.zeros(1))


SHARED_THREADS = """
import os, torch
x = torch.randn(1000, 1000)
run = torch.compile(lambda x: x.sin() + 1, backend="flowjit")
run(x), x.sin()
import flowjit as flow
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
assert torch.allclose(run(x), x.sin() + 1, atol=1e-6)
assert native_library.loaded.state[abi.WORKERS] == 0
y = flow.ones(1000, 1000) + 1
if not (child := os.fork()):  # OpenMP's threads are gone in it.
    os._exit(int((y + 1).numpy().min()))
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
"""


def test_it_needs_no_compiler_and_starts_no_threads_of_its_own(tmp_path):
    python("-c", SHARED_THREADS, PATH=str(tmp_path), CXX=None, CC=None, timeout=200)


def test_an_assertion_of_values_runs_in_the_program():
    run = compiled(lambda x: (torch._assert_async(x.min() > 0, "x must be {positive}"), x.log())[1])
    assert run(torch.ones(2)).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="x must be .positive"):
        run(torch.zeros(2))


@pytest.mark.parametrize(("part", "offset"), [(np.s_[:, ::2], None), (np.s_[1:], 8)])
def test_as_strided_reads_around_an_input_that_was_written_to(part, offset):
    def function(x):
        x[0].mul_(2)
        return x.as_strided((2, 2), (8, 2), offset) + 0

    with pytest.warns(UserWarning, match="PyTorch runs them"):
        assert_agree(
            *(f(torch.arange(32.0).view(4, 8)[part]) for f in (compiled(function), function))
        )


def test_pooling_to_one_pixel_with_channels_last():
    x = torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Tanh())
    assert_agree(*(with_gradients(f, (), x) for f in (compiled(pool), pool)))


def test_a_result_can_be_resized():
    result = compiled(torch.sin)(torch.zeros(3))
    assert torch.cat([torch.ones(100)], out=result.resize_(0)).sum() == 100


def test_integers_become_floats_of_pytorchs_default_dtype():
    def function(x):
        return x > 16777216.5, x / 3

    torch.set_default_dtype(torch.float64)
    try:
        assert_agree(
            *(f(torch.tensor([16777217])) for f in (compiled(function), function)), rtol=0, atol=0
        )
    finally:
        torch.set_default_dtype(torch.float32)
