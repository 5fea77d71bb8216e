"""A plan serves a class of layouts. One that is rebound must equal one made from scratch."""

import gc
import random
import tracemalloc
import warnings
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pytest

import flowjit as flow
import flowjit.nn.functional as F
from flowjit import language
from flowjit.compiler.fake_mode import FakeMode
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.core.executable import Rebindable
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import Specialization, _all_ops, forget_plans
from flowjit.core.registry import OPS
from flowjit.ir import graph, kernel
from flowjit.lowering.target import find_target
from flowjit.runtime import array
from flowjit.tools.precompile import FakeSamples
from tests.rebinding import SIZES, checking
from tests.support import FULL, SEED, some

t = FakeSamples(flow.float32)


def logged(function, *arguments):
    with dispatch_mode(mode := FakeMode()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A variance of one element warns.
        function(*arguments)
    return dict.fromkeys(mode.log)


@dataclass(frozen=True)
class Resized(FakeSamples):
    scale: int = 1
    shift: int = 0

    def __call__(self, *shape, dtype=None):
        resized = [n if n < 2 else n * self.scale + self.shift for n in shape]
        return super().__call__(*resized, dtype=dtype)


@pytest.mark.parametrize("name", some(sorted(OPS.keys() - {"sort"}), 40))
def test_the_examples_of_each_op(name):
    """Those of `sort` give a size twice, so they cannot be resized. A program below sorts."""
    entry = OPS[name]
    dtype = flow.float32 if flow.float32 in entry.dtypes else entry.dtypes[-1]
    changes = [(1, k) for k in range(7)] + [(3, 1), (1, -1), (0, 5), (0, 1), (0, 0), (4, 0), (1, 9)]
    with checking() as checker:
        for change in changes:
            try:
                works = logged(
                    entry.examples, entry.function, Resized(dtype, "cpu", False, *change)
                )
            except (RuntimeError, IndexError, ValueError):
                assert change != (1, 0)
                continue
            for work in works:
                checker.check(work)
    assert checker.counts


@flow.op
def distance(a, b):
    return lambda i, j: language.sum(lambda k: (a[i, k] - b[j, k]) ** 2)


def attention(n, m):
    q, k, v = (x.view(m, n, 4, 16).transpose(1, 2) for x in t(m, n, 192).split(64, 2))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return F.layer_norm(F.linear(mixed.transpose(1, 2).reshape(m, n, 64), t(64, 64), t(64)), [64])


def training(n, m):
    weight, bias = t(m + 8, 24).requires_grad_(), t(m + 8).requires_grad_()
    loss = F.cross_entropy(F.linear(t(n, 24), weight, bias).tanh(), t.positions(n, below=1))
    return flow.autograd.grad(loss, [weight, bias])


def in_place(n, m):
    x = t(n + 1, m)
    x[1:].add_(x[:-1]).mul_(2)
    x[:, :1] = 3
    return x.masked_fill_(x > 0, 1)


def convolution(n, m):
    x = F.conv2d(t(m, 8, n % 300 + 4, n % 77 + 4), t(16, 8, 3, 3), t(16), stride=2, padding=1)
    return F.max_pool2d(F.conv2d(x.relu(), t(16, 1, 3, 3), padding=1, groups=16), 2)


PROGRAMS = {
    "pointwise": lambda n, m: (t(n, m) * t(m) + t(m, n).T).exp() - t(n, 1),
    "rows": lambda n, m: (t(m, n).softmax(1) * t(n)).sum(1),
    "columns": lambda n, m: ((x := t(n, 16 * m)) - x.mean(0)) / x.std(0),
    "product": lambda n, m: (t(n, 8 * m) @ t(8 * m, n % 500)).relu().T @ t(n, 5),
    "scan": lambda n, m: t(m, n).cumsum(1).cumsum(0),
    "lookup": lambda n, m: t(n + 1, 32)[t.positions(m, n, below=1)].sum(0),
    "scatter": lambda n, m: t(n + 1, m).index_add(0, t.positions(n, below=1), t(n, m)),
    "cat": lambda n, m: flow.cat([t(m, n, 64), t(m, 1, 64)], 1).repeat_interleave(3, 0) * 2,
    "creation": lambda n, m: flow.arange(n) + flow.ones(m, n) * flow.rand(m, n),
    "nearest": lambda n, m: (t(n, 1, 3) - t(n % 999 + 1, 3)).square().sum(2).amin(1),
    "user's op": lambda n, m: distance(t(n, m), t(9, m)).sqrt(),
    "sort": lambda n, m: t(m, n).sort()[0] + 1,
    "inverse": lambda n, m: flow.linalg.inv_ex(t(n, m, m))[0] * 2,
    "attention": attention,
    "training": training,
    "in place": in_place,
    "convolution": convolution,
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", some(list(PROGRAMS), 6))
def test_programs_on_both_sides_of_each_threshold(name, compiled):
    """The sizes rise, so a template is tried as far as its guards allow. Then they are shuffled."""
    rng, program = random.Random(SEED), PROGRAMS[name]
    target = find_target(rng.choice(["cpu:x86-64-v3", "cpu:x86-64-v4"]))
    lengths = SIZES if FULL else sorted(rng.sample(SIZES, 40))
    shapes = [(n, 3) for n in lengths] + [(n, n) for n in range(8)]
    shapes += [(rng.choice(SIZES), rng.randint(0, 6)) for _ in range(40 if FULL else 10)]
    shapes += [(n, 2 + n % 3) for n in range(100, 112)]
    with checking(target, threads=rng.choice([1, 2, 8])) as checker:
        for shape in shapes:
            for work in logged(flow.compile(program) if compiled else program, *shape):
                checker.check(work)
    assert checker.counts[CompiledTrace if compiled else Specialization, "rebound"] >= 5


def test_a_strided_convolution_is_rebound_with_its_epilogue():
    """The convolution computes its result's height, which the next op is given as a size."""
    function = flow.compile(lambda n: F.conv2d(t(2, 8, n, n + 3), t(16, 8, 3, 3), stride=2).relu())
    with checking() as checker:
        for n in range(40, 80):
            for work in logged(function, n):
                checker.check(work)
    assert checker.share_rebound(CompiledTrace) > 0.5


def statistics(x):
    scores = (x - x.mean(0)) / (x.std(0) + 1)
    return (scores.T @ scores).abs().amax(0)


@pytest.mark.parametrize("wrapper", [lambda function: function, flow.compile])
def test_a_new_shape_builds_no_ir(wrapper):
    table = np.random.default_rng(0).normal(size=(200, 16)).astype(np.float32)
    function, rows = wrapper(statistics), flow.tensor(table)
    forget_plans()
    for n in (130, 131, 133, 137):
        function(rows[:n])
    with (
        patch.object(graph.Graph, "__init__", side_effect=AssertionError),
        patch.object(kernel.Kernel, "__init__", side_effect=AssertionError),
    ):
        found = {n: function(rows[:n]) for n in range(140, 180)}
    for n, result in found.items():
        scores = (table[:n] - table[:n].mean(0)) / (table[:n].std(0, ddof=1) + 1)
        np.testing.assert_allclose(result.numpy(), abs(scores.T @ scores).max(0), rtol=1e-5)


@pytest.mark.parametrize("wrapper", [lambda function: function, flow.compile])
def test_a_shape_that_does_not_recur_leaves_next_to_nothing(wrapper, monkeypatch):
    """Not even garbage in cycles, which would make the collector walk the whole heap."""
    x, function = flow.ones(3000), wrapper(lambda x: x.exp().neg())
    for name, value in {"_MAX_LAYOUTS": 64, "_layouts": {}, "_older": {}}.items():
        monkeypatch.setattr(array, name, value)

    forget_plans()
    for n in range(100, 300):
        function(x[:n])
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        for n in range(300, 2300):
            function(x[:n])
        assert tracemalloc.get_traced_memory()[0] < 2000 * 600
        assert gc.collect() < 200
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("wrapper", [lambda function: function, flow.compile])
def test_shapes_that_recur_keep_their_plans(wrapper):
    x, function = flow.ones(300), wrapper(lambda x: x.exp().neg())
    forget_plans()
    for n in [*range(100, 300)] * 3:
        function(x[:n])
    with patch.object(Rebindable, "make_plan", side_effect=AssertionError):
        assert [len(function(x[:n])) for n in range(100, 300)] == list(range(100, 300))


def test_the_plans_of_all_ops_together_are_bounded():
    x = flow.arange(300.0)
    forget_plans()
    with patch.multiple("flowjit.core.op", _MAX_TOTAL=100, _CHECK_PERIOD=10):
        for n in [*range(100, 300)] * 2:
            assert x[:n].neg().abs().amax().item() == n - 1
            assert sum(len(op.specializations) for op in _all_ops) <= 110


def test_a_trace_of_many_shapes_is_fused_once():
    """It has more specializations of one op than are kept of those that came from templates."""
    x = flow.ones(300)
    function = flow.compile(lambda: [x[:n].neg() for n in range(100, 200)])
    forget_plans()
    function()
    with patch.object(CompiledTrace, "__init__", side_effect=AssertionError):
        assert [y.sum().item() for y in function()] == list(range(-100, -200, -1))


def test_a_traced_op_keeps_the_default_dtype_of_its_call():
    """A rebound op is lowered only when its trace is fused, which here is after the change."""

    @flow.compile
    def roots(x):
        found = x.sqrt()
        flow.set_default_dtype(flow.float64)
        return found

    for n in range(100, 110):
        flow.compile(lambda x: x.sqrt().neg())(flow.arange(n))
    try:
        found = roots(flow.arange(125))
    finally:
        flow.set_default_dtype(flow.float32)
    np.testing.assert_array_equal(found.numpy(), np.sqrt(np.arange(125, dtype=np.float32)))


def test_errors_and_checks_are_the_same_at_a_rebound_shape():
    for n in range(20, 30):
        x, last = flow.arange(n), flow.tensor([n - 1, 0])
        assert (x + x).gather(0, last).tolist() == [2 * n - 2, 0]
    with pytest.raises(RuntimeError, match=r"add: shapes \[40\] and \[41\] do not broadcast"):
        flow.arange(40) + flow.arange(41)
    with pytest.raises((IndexError, RuntimeError), match="40"):
        flow.arange(40).gather(0, flow.tensor([40, 0]))


def test_an_overlap_is_found_at_a_rebound_shape():
    for n in range(20, 40):
        for shift in (n, n - 1, 1):
            x, expected = flow.arange(2 * n), np.arange(2 * n)
            x[shift : shift + n].add_(x[:n])
            expected[shift : shift + n] += np.arange(n)
            assert x.tolist() == expected.tolist()


def test_a_layout_in_use_outlives_the_table_of_layouts(monkeypatch):
    monkeypatch.setattr(array, "_MAX_LAYOUTS", 16)
    kept = array.layout(flow.float32, (7, 1234))
    for n in range(100 + 2 * len(array._older) + len(array._layouts)):
        array.layout(flow.float32, (n, 4321))
    assert array.layout(flow.float32, (7, 1234)) is kept
    assert len(array._layouts) <= 16 + len(array._older)
