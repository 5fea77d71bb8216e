"""The attention kernel: its schedule stays in bounds, and attention that is written out gets it."""

import numpy as np
import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from flowjit.ir.attention import find_softmax, visibility
from flowjit.lowering import scheduler
from flowjit.lowering.cpu.attention import Attention
from flowjit.lowering.target import find_target
from flowjit.nn import functional as F
from flowjit.tools.precompile import FakeSamples
from tests.lowering.checking_mode import CheckingMode
from tests.support import MACHINES, matrix, seeded, some


def _softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _operands(*shapes):
    rng = seeded()
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


# The queries, the keys, and the features of each. They cross a strip, a block and a tile.
SIZES = [(13, 9, 9, 5), (139, 21, 2, 1), (12, 261, 2, 2), (12, 1, 1, 35), (12, 300, 1, 1)]


@pytest.mark.parametrize(
    ("sizes", "causal", "machine"), matrix(SIZES, [False, True], MACHINES, take=3)
)
def test_the_schedule_stays_in_bounds_and_agrees_with_numpy(sizes, causal, machine, on_machine):
    on_machine(machine)
    rows, columns, depth, width = sizes
    shapes = (rows, depth), (columns, depth), (columns, width), (rows, width)
    q, k, v, grad = (x.astype(np.float64) for x in _operands(*shapes))
    leaves, given = [flow.tensor(x, requires_grad=True) for x in (q, k, v)], flow.tensor(grad)
    with dispatch_mode(mode := CheckingMode(MACHINES[machine][0])):
        found = F.scaled_dot_product_attention(*leaves, is_causal=causal, scale=0.5)
        gradients = flow.autograd.grad(found, leaves, given)
    assert [x.variant.schedule for x in mode.launches].count(Attention()) == 2
    seen = np.tri(rows, columns, dtype=bool) | (not causal)
    weights, given = _softmax(np.where(seen, q @ k.T / 2, -np.inf)), grad @ v.T
    scores = weights * (given - (weights * given).sum(1, keepdims=True)) / 2
    expected = weights @ v, scores @ k, scores.T @ q, weights.T @ grad
    for ours, theirs in zip((found.detach(), *gradients), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def _programs(heads, tokens, **options):
    with dispatch_mode(mode := FakeMode()):
        leaves = [FakeSamples(flow.float32)(heads, tokens, 64).requires_grad_() for _ in "qkv"]
        mixed = F.scaled_dot_product_attention(*leaves, **options)
        flow.autograd.grad(mixed, leaves, mixed.detach())
    return [work.program() for work in mode.log]


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"dropout_p": 0.5}])
def test_memory_is_linear_in_the_length(options):
    forward, _, backward = _programs(2, 8192, **options)
    for program in (forward, backward):
        buffers, (launch,) = scheduler.schedule_program(program, find_target("cpu"), 2)
        assert all(x.role != "temporary" for x in buffers)
        assert 2 * launch.params.scratch_bytes <= 4 * sum(x.span.size for x in buffers)
        assert (visibility(launch.kernel.body) is not None) == ("is_causal" in options)


def _capped(lib, q, k, v, mask):
    return lib.tanh(q @ k.swapaxes(-1, -2) / 8) * 5 + mask


def _alibi(lib, q, k, v, mask):
    rows, columns = lib.arange(q.shape[-2]), lib.arange(k.shape[-2])
    return q @ k.swapaxes(-1, -2) - abs(rows[:, None] - columns) * 0.25


def _hidden(lib, q, k, v, mask):
    """Its first row is hidden everywhere, and so is NaN."""
    return lib.where(mask * lib.arange(len(mask))[:, None] > 0, q @ k.swapaxes(-1, -2), -np.inf)


def _einsum(lib, q, k, v, mask):
    return lib.einsum("bhid,bhjd->bhij", q * 0.5, k)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("scores", some([_capped, _alibi, _hidden, _einsum], 2))
def test_attention_that_is_written_out_gets_the_kernel(scores):
    *split, mask = _operands((2, 37, 3, 8), (2, 1245, 3, 8), (2, 1245, 3, 5), (37, 1245))
    arrays = [*(x.swapaxes(1, 2) for x in split), mask]
    run = flow.compile(lambda *given: scores(flow, *given).softmax(-1) @ given[2])
    with flow.profile() as profile:
        found = run(*map(flow.from_numpy, arrays))
    schedules = [row.schedule for row in profile.kernels()]
    assert "Attention" in schedules and {*schedules} <= {"Attention", "Pointwise"}
    np.testing.assert_allclose(found, _softmax(scores(np, *arrays)) @ arrays[2], atol=2e-5)


def _by_hand(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def _normalised_squares(x):
    return x * x / (x * x).sum(-1, keepdim=True)


@pytest.mark.parametrize(
    ("weights", "is_online"),
    [(lambda x: x.softmax(-1), True), (_by_hand, True), (_normalised_squares, False)],
)
def test_only_a_softmax_is_computed_online(weights, is_online):
    q, k, v = _operands((12, 2), (600, 2), (600, 3))
    run = flow.compile(lambda q, k, v: weights(q @ k.T) @ v)
    given = [flow.tensor(x) for x in (q, k, v)]
    with dispatch_mode(mode := FakeMode()):
        found = run(*given)
    (kernel,) = mode.log[0].program().kernels
    assert (find_softmax(kernel.body) is not None) == is_online
    found = run(*given)
    x = q @ k.T
    expected = _softmax(x) if is_online else x * x / (x * x).sum(-1, keepdims=True)
    np.testing.assert_allclose(found, expected @ v, atol=2e-6)


def _returns_weights(lib, softmax, q, k, v):
    weights = softmax(q @ k.T)
    return weights @ v + weights.sum()


def _overwrites_keys(lib, softmax, q, k, v):
    weights = softmax(q @ k.T)
    k *= 2
    return weights @ v


def _writes_to_keys(lib, softmax, q, k, v):
    lib.matmul(softmax(q @ k.T), v, out=k)
    return k


def _weights_are_values(lib, softmax, q, k, v):
    weights = softmax(q @ k.T)
    return weights @ weights


UNFUSED = [
    _returns_weights,
    _overwrites_keys,
    _writes_to_keys,
    _weights_are_values,
    lambda lib, softmax, q, k, v: softmax(q @ k.T).T @ v,
    lambda lib, softmax, q, k, v: softmax((q @ k.T).T) @ v,
    lambda lib, softmax, q, k, v: softmax(q @ k.T)[:, 3:] @ v[3:],
    lambda lib, softmax, q, k, v: softmax((q @ k.T)[5:, 2:]) @ v[2:],
    lambda lib, softmax, q, k, v: softmax((q @ k.T).reshape(16, 36)) @ v.reshape(36, 16),
    lambda lib, softmax, q, k, v: softmax(q @ k.T).reshape(12, 48) @ v.reshape(48, 12),
]


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("function", UNFUSED)
def test_what_only_resembles_attention_stays_right(function):
    arrays = _operands(*[(24, 24)] * 3)
    found = flow.compile(function)(flow, lambda x: x.softmax(-1), *map(flow.tensor, arrays))
    np.testing.assert_allclose(found, function(np, _softmax, *arrays), atol=5e-5)
