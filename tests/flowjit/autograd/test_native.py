"""Native recording and replayed backward passes, against the same code in Python."""

import gc
import signal
import sys
import threading
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import flowjit as flow
import flowjit.nn.functional as F
from flowjit.autograd import Function, grad
from flowjit.compiler import trace_cache
from flowjit.core import native
from flowjit.core.modes import ALL_THREADS, DispatchMode, dispatch_mode, dispatch_modes
from flowjit.core.node import Node, SavedTensor
from flowjit.core.op import forget_plans
from flowjit.core.registry import OPS
from flowjit.ops.fft.kernels import tables
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
from tests.gradients import PROGRAMS, UP_TO_ONE, Leaves, leaf, python_calls, with_derivatives
from tests.support import some

# Enough for a view to be cached, its VJP to be replayed, and then the VJP of that.
WARM_UP = 8
TWICE_DIFFERENTIABLE = [x for x in with_derivatives() if x.values != ("cdist",)]


@pytest.fixture(autouse=True)
def _loaded():
    flow.zeros(1)
    forget_plans()  # Other tests may have filled the caches of replays.


@contextmanager
def in_python():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "functions", {})
        patch.setattr(native, "call_cached", lambda x, args, kwargs: x.function(*args, **kwargs))
        forget_plans()
        yield
    forget_plans()


class Launches(DispatchMode):
    """Logs each op's name and layouts. A mode for all threads leaves replays on."""

    def __init__(self):
        self.log, self.inner = [], dispatch_modes.get(ALL_THREADS)

    def run(self, work, operands):
        layouts = [(x.dtype, x.shape, x.strides, x.flags) for x in work.inputs.values()]
        self.log.append((work.name, layouts))
        if self.inner:
            return self.inner.run(work, operands)
        return (work.plan or work.first_plan())(*operands)


def outcome(step):
    with dispatch_mode(launches := Launches(), all_threads=True):
        tensors = step()
    found = [x if x is None else (x.detach().numpy().tobytes(), x.stride()) for x in tensors]
    return launches.log, found


def assert_same_as_python(step, calls=WARM_UP):
    with in_python():
        expected = outcome(step)
    for _ in range(calls):
        assert outcome(step) == expected


def both_orders(results, leaves):
    """The first derivatives, and the gradients of their squares."""
    results = [x for r in results for x in (r if isinstance(r, tuple) else [r]) if x.requires_grad]
    if not results:
        return []
    total = sum((x * x).sum() for x in results)
    plain = grad(total, leaves, retain_graph=True, allow_unused=True)
    first = [x for x in grad(total, leaves, create_graph=True, allow_unused=True) if x is not None]
    sum((x * x).sum() for x in [*first, leaves[0]]).backward()
    return [*plain, *first, *(x.grad for x in leaves)]


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", some(TWICE_DIFFERENTIABLE, 12))
def test_every_op_launches_the_same_kernels_and_gives_the_same_bits(name):
    def step():
        flow.manual_seed(0)
        tables._cache.clear()  # Or only the first step would launch the ops that make them.
        samples = Leaves(0.0, 0.2 if name in UP_TO_ONE else 1)
        return both_orders(OPS[name].examples(OPS[name].function, samples), samples.leaves)

    assert_same_as_python(step, calls=5)


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", some(list(PROGRAMS), 8))
def test_views_and_writes_launch_the_same_kernels_and_give_the_same_bits(name):
    def step():
        leaves = leaf(3, 4), leaf(4)
        return both_orders([PROGRAMS[name](*leaves)], leaves)

    assert_same_as_python(step, calls=5)


def cell(weight, bias, inputs):
    state = inputs[0] * 0
    for x in inputs:
        gate, new = F.linear(x + state, weight, bias).chunk(2, dim=1)
        state = (1 - gate.sigmoid()) * new.tanh() + 0.5 * state[:, :1]
    return state.T.reshape(-1).pow(2).mean()


def training_step(length):
    parameters = [leaf(8, 4).float().detach().requires_grad_(), flow.ones(8, requires_grad=True)]
    inputs = leaf(length, 3, 4).detach().float()

    def step():
        for x in parameters:
            x.grad = None
        cell(*parameters, inputs).backward()
        return [x.grad for x in parameters]

    return step


def test_a_compiled_step_has_one_trace_before_and_after_its_replays():
    step = flow.compile(training_step(2))
    expected, keys = [x.tolist() for x in step()], set(trace_cache.by_key)
    for _ in range(WARM_UP):
        assert [x.tolist() for x in step()] == expected
    assert set(trace_cache.by_key) == keys


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile], ids=["eager", "compiled"])
def test_backward_runs_no_python_for_each_node(wrap, create_graph):
    def calls(length):
        weight, counts = flow.ones(3, 3, requires_grad=True), []

        def step():
            y = weight
            for _ in range(length):
                y = (y.T * 0.5).tanh() + weight
            total = y.sum()
            counts.append(python_calls(lambda: grad(total, weight, create_graph=create_graph)))

        for _ in range(WARM_UP):
            wrap(step)()
        return min(counts)  # Now and then, Python drops a tensor's dead views.

    assert calls(4) == calls(2)


def test_adding_to_gradients_runs_no_python_for_each_leaf():
    def calls(count):
        leaves = [flow.ones(2, requires_grad=True) for _ in range(count)]
        warmed(lambda: sum(leaves).sum().backward())
        found = python_calls(sum(leaves).sum().backward)
        assert all(x.grad.tolist() == [WARM_UP + 1] * 2 for x in leaves)
        return found

    assert calls(5) == calls(2)


def test_recording_runs_no_more_python_than_the_op():
    def calls(x):
        return python_calls(warmed(lambda: (x * x).add_(x).tanh_().view(-1).sum()))

    assert calls(flow.ones(2, 3, requires_grad=True)) == calls(flow.ones(2, 3))


def warmed(step):
    for _ in range(WARM_UP):
        step()
    return step


def test_a_replay_follows_the_numbers_that_a_rule_reads():
    x = flow.tensor([2.0], requires_grad=True)
    for exponent in [2] * WARM_UP + [0, 3, 2.0, True, 2] * WARM_UP:
        assert grad(x**exponent, x)[0].item() == exponent * 2.0 ** (exponent - 1)
    for zero in [0.0, -0.0] * WARM_UP:
        assert np.signbit(grad(x * zero, x)[0].item()) == np.signbit(zero)


def test_a_rule_whose_shapes_depend_on_values_is_not_replayed():
    x = flow.ones(4, requires_grad=True)
    for k in range(3 * WARM_UP):
        mask = flow.arange(4) < k % 5
        assert grad(x[mask].sum(), x)[0].tolist() == mask.tolist()


def test_checks_and_hooks_still_apply_to_nodes_that_are_replayed():
    x, seen = flow.ones(2, requires_grad=True), []

    def step(between=lambda y: None):
        x.grad, y = None, x.exp()
        total = y.sum()
        between(y)
        total.backward()
        return y, total

    warmed(step)
    with pytest.raises(RuntimeError, match="ExpBackward: .* inplace"):
        step(lambda y: y.detach().mul_(2))
    with pytest.raises(RuntimeError, match="second time"):
        step()[1].backward()
    step(lambda y: y.register_hook(lambda g: g * 0))
    assert x.grad.tolist() == [0, 0]
    assert step(flow.Tensor.retain_grad)[0].grad.tolist() == [1, 1]
    x.register_post_accumulate_grad_hook(seen.append)
    step()
    assert seen[0] is x and x.grad.tolist() == pytest.approx([np.e] * 2)


def test_a_native_write_counts_unless_it_fails():
    x = flow.tensor([1, 2])
    warmed(lambda: x.floor_divide_(1))
    assert x._storage.version == WARM_UP
    with pytest.raises(ZeroDivisionError):
        x.floor_divide_(0)
    assert x._storage.version == WARM_UP


def test_a_repeated_write_keeps_leaves_views_and_retained_gradients_right():
    for _ in range(WARM_UP):
        x = flow.ones(3, requires_grad=True)
        y, kept, constant = x * 2, x * 3, flow.ones(3)
        views = y[1:], constant[:1]
        kept.retain_grad()
        for target in (y, kept, constant, flow.ones(3)):
            assert target.add_(x).grad_fn.name() == "AddBackward"
        with pytest.raises(RuntimeError, match="a leaf tensor"):
            x.add_(x)
        (views[0].sum() + views[1].sum() + (kept * 10).sum()).backward()
        assert x.grad.tolist() == [41, 43, 43] and kept.grad.tolist() == [10] * 3


def test_a_repeated_write_whose_operand_overlaps_it_has_one_node():
    for _ in range(WARM_UP):
        x = flow.ones(2, 2, requires_grad=True)
        y = x * 1
        assert grad(y.add_(y.T)[0, 1], x)[0].tolist() == [[0, 1], [1, 0]]


def test_a_cached_view_follows_its_base_into_the_graph():
    for _ in range(WARM_UP):
        base, x = flow.zeros(2, 2), flow.ones(2, requires_grad=True)
        row, columns = base[0:1], base.chunk(2, 1)
        row.add_(x * 3)
        (columns[1] * 2).sum().backward()
        assert x.grad.tolist() == [0, 6]


def test_a_leaf_whose_data_changed_gets_a_gradient_of_its_new_dtype():
    for k in range(WARM_UP + 1):
        x = flow.ones(2, requires_grad=True)
        total = (x * 2).sum()
        x.data = x.data.double() if k == WARM_UP else x.data
        total.backward()
        assert x.grad.dtype is x.dtype and x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile], ids=["eager", "compiled"])
def test_a_leaf_keeps_only_a_gradient_that_nothing_else_can_reach(wrap):
    outside = np.ones(2, np.float32)

    class Foreign(Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: flow.from_numpy(outside))

    def step():
        leaves = [flow.ones(2, requires_grad=True) for _ in range(5)]
        a, b, c, d, e = leaves
        ((a + b) * 2 + flow.cat([c, d]).view(2, 2) + Foreign.apply(e)).sum().backward()
        return leaves

    for _ in range(WARM_UP):
        leaves = wrap(step)()
        for k, x in enumerate(leaves):
            x.grad.fill_(k)
        assert [x.grad.tolist() for x in leaves] == [[k, k] for k in range(5)]
        assert outside.tolist() == [1, 1]


def census():
    gc.collect()
    kinds = [type(x) for x in gc.get_objects()]
    counts = [kinds.count(x) for x in (flow.Tensor, Node, SavedTensor)]
    return counts, native_library.loaded.state[abi.LIVE_BYTES]


@pytest.mark.parametrize("ending", ["backward", "create_graph", "dropped", "error"])
def test_no_reference_is_leaked_or_lost(ending):
    weight, bias = flow.ones(8, 4, requires_grad=True), flow.ones(8, requires_grad=True)
    inputs = flow.ones(2, 3, 4)

    def step():
        total = cell(weight, bias, inputs)
        if ending == "error":
            weight.detach().mul_(1)
            with pytest.raises(RuntimeError, match="inplace"):
                total.backward()
        elif ending != "dropped":
            total.backward(create_graph=ending == "create_graph")
        weight.grad = bias.grad = None

    warmed(step)
    watched = weight, weight._storage, weight._layout, weight._edge, inputs._layout, Node
    before = census(), list(map(sys.getrefcount, watched))
    blocks = sys.getallocatedblocks()
    for _ in range(300):
        step()
    assert (census(), list(map(sys.getrefcount, watched))) == before
    assert sys.getallocatedblocks() - blocks < 300


def test_a_cycle_through_native_nodes_is_collected():
    def cycle():
        x = flow.ones(2, requires_grad=True) * 2
        holder = SimpleNamespace(result=(x * x).view(1, 2).exp())
        x.register_hook(lambda g: holder and g)
        return weakref.ref(holder.result)

    result = warmed(cycle)()
    gc.collect()
    assert result() is None


def test_threads_share_a_parameter():
    weight, x = flow.zeros(300, 300, requires_grad=True), flow.ones(300, 300)

    def work():
        for _ in range(20):
            (weight.T * x).T.sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert weight.grad.unique().tolist() == [80]


def test_a_signal_handler_runs_between_native_nodes():
    def chain(length):
        y = x = flow.ones((), requires_grad=True)
        for _ in range(length):
            y = y * x
        return x, y

    def interrupt(number, frame):
        if last.saved is None:  # Only once backward has begun.
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    warmed(lambda: chain(2)[1].backward())
    x, y = chain(50_000)
    last, before = y.grad_fn, signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
        with pytest.raises(KeyboardInterrupt):
            y.backward()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert x.grad is None and flow.is_grad_enabled()
