"""`flow.compile`. Random programs are in tests/pytorch/test_programs.py."""

import gc
import os
import signal
import threading
import time
import warnings
import weakref

import numpy as np
import pytest

import flowjit as flow
from flowjit.compiler import trace_cache
from flowjit.core.op import forget_plans
from tests import fusible
from tests.fusible import EXAMPLES, results
from tests.interpreted import interpreted
from tests.support import MACHINES, assert_same, launches, matrix, python


def kernels(function, *args):
    text = flow.dump(flow.compile(function), *args, stage="kernel")
    return [line.split(" of ")[1][:-2] for line in text.splitlines() if "kernel @" in line]


@pytest.mark.parametrize(
    ("name", "dtype", "machine"), matrix(EXAMPLES, ["float32", "float64"], MACHINES, take=8)
)
def test_examples_give_eager_results(name, dtype, machine, on_machine):
    on_machine(machine)
    function, shapes, _ = EXAMPLES[name]
    rng = np.random.default_rng(0)
    for sizes in [(3, 5), (37, 70), (301, 1100), (5, 9001)]:
        arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes(*sizes)]
        pairs = zip(results(flow.compile(function), arrays), results(function, arrays), strict=True)
        for ours, eager in pairs:
            scale = np.abs(np.nan_to_num(eager.numpy(), posinf=0)).max()
            assert_same(ours, eager.numpy(), ulps=32, scale=scale)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_need_few_kernels(name):
    function, shapes, count = EXAMPLES[name]
    assert len(kernels(function, *map(flow.empty, shapes(40, 70)))) == count


def test_a_dump_names_the_ops_of_each_kernel_and_shows_no_dead_or_repeated_work():
    x = flow.empty(8, 8)
    assert kernels(lambda x: (x + 1).exp().cumsum(0).neg().amin(), x) == [
        "add, exp",
        "cumsum",
        "neg, amin",
    ]
    text = flow.dump(flow.compile(fusible.common_and_dead_work), x, stage="kernel")
    assert text.count("= exp") == 1 and "matmul" not in text


def test_a_dump_leaves_constants_that_the_function_keeps():
    kept = []
    flow.dump(flow.compile(lambda x: kept.append(flow.ones(3) * 2) or x + kept[0]), flow.ones(3))
    assert kept[0].tolist() == [2, 2, 2]


def test_inputs_that_overlap_only_on_a_later_call():
    def step(a, b):
        before = b * 1
        a += 1
        a *= b
        return before + b

    compiled = flow.compile(step)
    for share in (flow.from_numpy, lambda x: x):
        for a_at, b_at in ((0, 40), (0, 0), (1, 0), (0, 1), (0, 40)):
            wanted = np.arange(80.0)
            expected = step(wanted[a_at:][:40], wanted[b_at:][:40])
            memory = np.arange(80.0) if share is flow.from_numpy else flow.arange(80.0).double()
            assert_same(compiled(share(memory[a_at:][:40]), share(memory[b_at:][:40])), expected)
            assert memory.tolist() == wanted.tolist()


def test_shifted_and_mirrored_self_assignments():
    def shuffle(x):
        x[1:] = x[:-1] * 2
        x[:] = x[::-1] + 1
        x[:, :-1] += x[:, 1:]
        x[...] = x.T
        return x

    array = np.arange(300.0 * 300).reshape(300, 300)
    assert_same(flow.compile(shuffle)(flow.tensor(array)), shuffle(array.copy()))


def test_narrow_types_round_between_ops():
    add_back = flow.compile(lambda x, n: (x + n) // 2)
    assert add_back(flow.tensor([200], dtype=flow.uint8), 100).tolist() == [22]
    lose = flow.compile(lambda x: (x + 1) - x)
    assert [lose(flow.tensor([2048.0], dtype=t)).item() for t in (flow.half, flow.bfloat16)] == [
        0,
        0,
    ]
    # A fused multiply-add would keep the last bit of the product.
    x = flow.tensor([1 + 2.0**-12])
    assert flow.compile(lambda x: x * x - (1 + 2.0**-11))(x).item() == 0


def test_scalars_closures_and_branches_are_never_stale():
    state = {"factor": 2.0}

    @flow.compile
    def function(x, shift):
        y = x * state["factor"] + shift
        return y - 100 if y.sum() > 20 else y

    assert function(flow.ones(2), 1.0).tolist() == [3, 3]
    state["factor"] = 30.0
    assert function(flow.ones(2), 5.0).tolist() == [-65, -65]
    compiled = flow.cache.stats().compiled
    assert function(flow.ones(7), -29.0).tolist() == [1] * 7
    assert flow.cache.stats().compiled == compiled


def test_new_sizes_reuse_kernels():
    compiled = flow.compile(fusible.layer_norm)
    compiled(flow.ones(20, 30), flow.ones(30))
    before = flow.cache.stats()
    for rows, columns in ((21, 30), (500, 77), (33, 1000)):
        assert compiled(flow.ones(rows, columns), flow.ones(columns))[1].tolist() == [[1]] * rows
    assert flow.cache.stats()[:2] == before[:2]


def test_results_share_memory_only_as_in_eager_mode():
    x = flow.ones(4)
    function = flow.compile(lambda x: (x, x[1:], x.clone(), x * 1, x * 1))
    same, view, *copies = function(x)
    again = function(x)[2:]
    for k, copy in enumerate([*copies, *again]):
        copy.fill_(k + 2)
    view.zero_()
    assert same is x and x.tolist() == [1, 0, 0, 0]
    assert [copy.tolist() for copy in [*copies, *again]] == [[k] * 4 for k in range(2, 8)]


def test_writes_before_an_error_are_there_and_errors_come_at_the_call():
    def fail(x, bad):
        x += 1
        bad(x)
        x += 10

    for bad, error in (
        (lambda x: x[flow.tensor([1]) + 5], IndexError),
        (lambda x: x.long() // (x.long() - 2), ZeroDivisionError),
        (lambda x: flow.linalg.inv(x.view(2, 2)), flow.linalg.LinAlgError),
        (lambda x: x + flow.ones(3), RuntimeError),
        (lambda x: {}[x], KeyError),
    ):
        x = flow.ones(4)
        with pytest.raises(error):
            flow.compile(fail)(x, bad)
        assert x.tolist() == [2] * 4


def test_an_interrupt_during_planning_loses_no_work(monkeypatch):
    def interrupted(work):
        monkeypatch.undo()
        raise KeyboardInterrupt

    forget_plans()
    monkeypatch.setattr(trace_cache.CompiledTrace, "first_plan", interrupted)
    x, kept = flow.ones(3), []
    with pytest.raises(KeyboardInterrupt):
        flow.compile(lambda: kept.append(x.add_(1) * 2))()
    assert (x.tolist(), kept[0].tolist()) == ([2] * 3, [4] * 3)


def test_an_interrupt_while_a_kernel_runs_loses_no_work():
    x, kept = flow.ones(2000, 2000), []

    @flow.compile
    def function(delay):
        kept.append(x @ x)
        signal.setitimer(signal.ITIMER_REAL, delay)

    function(0)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            function(0.01)
            time.sleep(5)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert kept[1].amin().item() == 2000


def test_each_step_of_a_generator_is_fused():
    @flow.no_grad()
    @flow.compile
    def steps(x):
        while True:
            yield (x * 2 + 1).exp()

    running, before = steps(flow.zeros(2, requires_grad=True)), launches()
    result = next(running)
    assert launches() == before + 1 and not result.requires_grad
    assert result.tolist() == pytest.approx([np.e] * 2)


def test_memory_shared_with_numpy():
    outside = np.zeros(3)

    @flow.compile
    def function(shared):
        shared += 1
        seen = outside.copy()
        own = shared * 2
        lent = own.numpy()
        before = own + 0
        lent += 5
        return seen, before, own + 0

    assert [x.tolist() for x in function(flow.from_numpy(outside))] == [[1] * 3, [2] * 3, [7] * 3]


def test_another_thread_sees_a_traced_result():
    seen = []

    @flow.compile
    def function(x):
        y = x * 2
        x += 1
        other = threading.Thread(target=lambda: seen.append((y + x).tolist()))
        other.start()
        other.join()
        return y + 1

    assert function(flow.ones(2)).tolist() == [3, 3] and seen == [[4, 4]]


def test_each_thread_has_its_own_trace():
    function, found = flow.compile(lambda x, k: (x * k + 1).sum()), {}

    def work(k):
        found[k] = {function(flow.ones(50_000), float(k)).item() for _ in range(200)}

    threads = [threading.Thread(target=work, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {k: {50_000 * (k + 1)} for k in range(4)}


def test_a_fork_inside_the_function():
    @flow.compile
    def function(x):
        y = x * 2
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            os._exit(int(y.tolist()[0]))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert function(flow.ones(2) * 21) == 42


@pytest.mark.slow
def test_the_trace_and_the_plans_are_bounded(monkeypatch):
    @flow.compile
    def count(x, steps):
        before = launches()
        for _ in range(steps):
            x = x + 1
        return x, launches() - before

    total, launched_meanwhile = count(flow.zeros(2), 20_000)
    assert total.tolist() == [20_000] * 2 and launched_meanwhile
    monkeypatch.setattr(trace_cache.by_key, "max_entries", 8)
    assert [count(flow.zeros(n), 2)[0].sum().item() for n in range(2, 30)] == list(range(4, 60, 2))
    assert len(trace_cache.by_key) <= 8


def test_a_call_keeps_no_tensor_alive():
    x = flow.ones(5)
    y = flow.compile(lambda x: x * 2 + 1)(x)
    watched = [weakref.ref(x), weakref.ref(y)]
    gc.disable()
    try:
        del x, y
        assert [weak() for weak in watched] == [None, None]
    finally:
        gc.enable()


def test_backward_is_fused_inside_and_outside():
    def loss(x):
        return ((x * 2).tanh() * x).sigmoid().sum()

    array = np.linspace(-1, 1, 50)
    gate = 1 / (1 + np.exp(-np.tanh(2 * array) * array))
    wanted = gate * (1 - gate) * (np.tanh(2 * array) + 2 * array / np.cosh(2 * array) ** 2)
    outside, inside = flow.compile(loss), flow.compile(lambda x: loss(x).backward())
    for run, most in ((lambda x: outside(x).backward(), 3), (inside, 1)):
        x = flow.tensor(array, requires_grad=True)
        before = launches()
        run(x)
        assert launches() - before <= most
        assert_same(x.grad, wanted, ulps=16, scale=1)


def test_a_tile_loop_in_the_interpreter():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((1013, 9)), rng.standard_normal((517, 9))
    assert "for iteration in" in flow.dump(
        flow.compile(fusible.nearest), *map(flow.tensor, (a, b)), stage="kernel"
    )
    (found,) = results(interpreted(fusible.nearest), (a, b))
    assert_same(found, ((a[:, None] - b) ** 2).sum(2).min(1), ulps=8)


@pytest.mark.parametrize(("batch", "dim"), [((), -2), ((3,), -2), ((3,), -1)])
def test_distances_are_tiled_along_any_dimension(batch, dim):
    def nearest(a, b):
        return (a[..., None, :] - b[..., None, :, :]).square().sum(-1).argmin(dim)

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((*batch, 1013, 9)), rng.standard_normal((*batch, 517, 9))
    tensors = flow.tensor(a), flow.tensor(b)
    assert "for iteration in" in flow.dump(flow.compile(nearest), *tensors, stage="kernel")
    wanted = np.square(a[..., None, :] - b[..., None, :, :]).sum(-1).argmin(dim)
    assert_same(flow.compile(nearest)(*tensors), wanted)


_PEAK = """
import resource, flowjit as flow
from tests import fusible
function = flow.compile(fusible.{name})
function(*[flow.ones(shape) for shape in {small}])
inputs = [flow.ones(shape) for shape in {large}]
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
result = function(*inputs)
grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
print(grown, sum(x.nbytes for x in inputs), result.nbytes, result.amax().item())
"""


@pytest.mark.parametrize(
    ("name", "large", "value"),
    [("min_plus", [(1000, 1000)] * 2, 2), ("nearest", [(6000, 256), (5000, 256)], 0)],
)
def test_broadcasts_never_build_their_temporary(name, large, value):
    program = _PEAK.format(name=name, small=[(70, 70)] * 2, large=large)
    python("-c", program)  # Compiling takes memory too.
    grown, inputs, output, found = map(float, python("-c", program).stdout.split())
    assert found == value and inputs + grown <= 2 * (inputs + output)


def test_what_is_not_a_function_is_refused():
    with pytest.raises(TypeError, match="compile: model must be a function"):
        flow.compile(3)
    with pytest.raises(TypeError, match="speed"):
        flow.compile(abs, speed="high")


def test_a_reduction_whose_result_is_overwritten():
    @flow.compile
    def function(x):
        sums, centred = x.sum(1), x - x.mean(0, keepdim=True)
        sums[1:] = sums[:-1]
        centred[:-1] += centred[1:]
        return sums.fill_(3) - 1, centred.fill_(2) @ centred.T

    assert [x.tolist() for x in function(flow.ones(2, 5))] == [[2, 2], [[20, 20], [20, 20]]]


def test_tracing_makes_no_instance_of_a_users_subclass():
    deleted = []

    class Tagged(flow.nn.Parameter):
        def __del__(self):
            deleted.append(True)

    x = Tagged(flow.ones(2), requires_grad=False)
    assert flow.compile(lambda: x + 1)().tolist() == [2, 2] and not deleted
