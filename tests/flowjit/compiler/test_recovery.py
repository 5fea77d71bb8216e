"""After any exception, and inside any signal handler, tensors hold what eager mode would leave."""

import faulthandler
import gc
import signal
import sys
import threading
from contextlib import contextmanager
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import flowjit as flow
from flowjit.compiler import trace_cache
from flowjit.core.errors import OutOfMemoryError
from flowjit.core.op import Specialization, forget_plans
from flowjit.runtime.cache.lookup import NotCompiledError
from flowjit.runtime.interrupts import interrupts_deferred
from tests.support import python

TOO_MANY = 2**45  # No address space has room for so many floats.


@contextmanager
def handling(handler, number=signal.SIGTERM):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def signal_at_line(wanted, function):
    """Sends SIGTERM at that line of all that the call runs. False if there are fewer."""
    lines, before = count(), sys.gettrace()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == wanted:
            signal.raise_signal(signal.SIGTERM)
        return trace

    # Hypothesis installs a callback for each collection, in which Python would drop the exit.
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    sys.settrace(trace)
    try:
        function()
    except SystemExit:
        return True
    finally:
        sys.settrace(before)
        gc.callbacks[:] = callbacks
    return next(lines) > wanted


def at_each_line(start, exits, tmp_path, stride=1):
    """The states that a handler saves. `start` returns a step, and a function for the state."""
    saved = []

    def save(*_):
        flow.save({"state": state(), "rng": flow.get_rng_state()}, tmp_path / "saved")
        saved.append(flow.load(tmp_path / "saved")["state"])

    for line in count(0, stride):
        step, state = start()
        with handling(handler := (lambda *_: sys.exit()) if exits else save):
            if not signal_at_line(line, step):
                return saved
            assert signal.getsignal(signal.SIGTERM) is handler
        if exits:
            save()


@pytest.mark.parametrize("exits", [False, True])
@pytest.mark.parametrize("planned", [False, True])
def test_a_signal_at_any_line_of_a_compiled_step(planned, exits, tmp_path):
    def start():
        state = {"mean": flow.zeros(2), "weight": flow.zeros(2), "steps": 0}

        @flow.compile
        def step():
            state["mean"] = 0.5 * state["mean"] + x.mean(0)
            state["weight"] += 1
            state["steps"] += 1
            return state

        if not planned:
            forget_plans()
        return step, lambda: state

    x = flow.full((3, 2), 4.0)
    start()[0]()
    saved = at_each_line(start, exits, tmp_path, stride=1 if planned else 97)
    found = {(x["mean"][0].item(), x["weight"][0].item(), x["steps"]) for x in saved}
    assert {(0, 0, 0), (4, 1, 1)} <= found <= {(0, 0, 0), (4, 0, 0), (4, 1, 0), (4, 1, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("exits", [False, True])
@pytest.mark.parametrize("kind", [flow.optim.Adam, partial(flow.optim.SGD, momentum=0.5)])
def test_a_signal_finds_an_optimisers_first_step_whole_or_not_begun(kind, exits, tmp_path):
    def start():
        weights = [flow.zeros(2, requires_grad=True) for _ in range(2)]
        for weight in weights:
            weight.grad = flow.ones(2)
        optimizer = kind(weights, lr=1)
        return optimizer.step, lambda: [weights, optimizer.state_dict()["state"]]

    def summary(state):
        kept = [(name, x.sum().item()) for own in state[1].values() for name, x in own.items()]
        return *(x.sum().item() for x in state[0]), *kept

    step, state = start()
    wanted = {summary(state()), (step(), summary(state()))[1]}
    assert {summary(x) for x in at_each_line(start, exits, tmp_path, stride=7)} == wanted


def test_a_parameter_that_is_listed_twice_takes_two_steps_with_one_state():
    weight = flow.zeros(2, requires_grad=True)
    weight.grad, optimizer = flow.ones(2), flow.optim.Adam([weight, weight], lr=1, betas=(0.5, 0.5))
    optimizer.step()
    state = optimizer.state[weight]
    assert state["step"].item() == 2 and state["exp_avg"].tolist() == [0.75] * 2


def test_a_handler_may_use_the_generator_whenever_it_comes(tmp_path):
    faulthandler.dump_traceback_later(300, exit=True)  # Against a deadlock.
    try:
        draw = lambda: flow.set_rng_state(flow.get_rng_state()) and flow.rand(2)  # noqa: E731
        draw()
        assert len(at_each_line(lambda: (draw, list), False, tmp_path)) > 20
    finally:
        faulthandler.cancel_dump_traceback_later()


def test_a_handler_waits_for_the_kernels_of_a_known_plan():
    x, state, seen = flow.ones(1500, 1500), {}, []

    @flow.compile
    def step(delay):
        state["product"] = x @ x
        signal.setitimer(signal.ITIMER_REAL, delay)

    step(0)
    with handling(lambda *_: seen.append(state["product"][0, 0].item()), signal.SIGALRM):
        step(0.002)
        while not seen:
            pass
    assert seen == [1500]


def test_deferred_handlers_all_run_and_are_put_back():
    seen = []

    def failing(number, frame):
        seen.append(number)
        raise KeyError

    with handling(failing), handling(lambda number, _: seen.append(number), signal.SIGUSR1):
        with pytest.raises(KeyError), interrupts_deferred():
            with interrupts_deferred():
                signal.raise_signal(signal.SIGTERM), signal.raise_signal(signal.SIGUSR1)
            seen.append("whole")
        assert signal.getsignal(signal.SIGTERM) is failing
    assert seen == ["whole", signal.SIGTERM, signal.SIGUSR1]


class Tracker(flow.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", flow.zeros(2))
        self.weight = flow.nn.Parameter(flow.ones(2))


def failing_program(wrap, fail, reads):
    """What is left when memory runs out between two rounds of every kind of update."""
    state, module = {"mean": flow.zeros(2), "steps": 0}, Tracker()
    optimizer, losses = flow.optim.Adam(module.parameters(), lr=0.5), []
    held, total, rounds = SimpleNamespace(pair=(flow.zeros(2), 0)), flow.zeros(2), 0

    def update(x):
        nonlocal total, rounds
        state["mean"], state["steps"] = 0.5 * state["mean"] + x.mean(0), state["steps"] + 1
        module.mean, held.pair = module.mean + 1, (held.pair[0] + 1, 0)
        total, rounds = total + 1, rounds + 1
        x += 1
        flow.rand(2)
        losses.append(module.weight.sum())
        losses[-1].backward()
        optimizer.step()

    @wrap
    def step(x):
        update(x)
        state["large"] = fail(x)
        update(x)
        return x.sum().item() if reads else None

    flow.manual_seed(0)
    names_one_op = r"^(add|empty|new_empty): not enough memory for a [^(]*\([^(]*$"
    with pytest.raises(MemoryError, match=names_one_op):
        step(x := flow.ones(3, 2))
    tensors = [x, state["mean"], module.mean, held.pair[0], total, *losses, flow.get_rng_state()]
    tensors += [module.weight, module.weight.grad, *optimizer.state[module.weight].values()]
    return list(state), state["steps"], rounds, [x.tolist() for x in tensors]


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(
    "fail", [lambda x: x[0, :1].expand(TOO_MANY) + 1, lambda x: x.new_empty(TOO_MANY)]
)
def test_a_lack_of_memory_leaves_what_eager_mode_does(fail, reads):
    wanted = failing_program(partial, fail, reads)
    assert wanted[:3] == (["mean", "steps"], 1, 1)
    for _ in range(2):
        assert failing_program(flow.compile, fail, reads) == wanted


def test_a_result_too_large_for_memory_is_no_error_if_it_is_fused_away():
    state = {"mean": flow.zeros(2)}

    @flow.compile
    def step():
        unused = state["mean"][:1].expand(TOO_MANY) + 1
        state["mean"] = state["mean"] + unused[:2]

    step(), step()
    assert state["mean"].tolist() == [3, 3] and not flow.core.rollback.journals


def test_a_lack_of_memory_does_not_hide_an_exit():
    @flow.compile
    def step(kept):
        kept.append(flow.empty(TOO_MANY))
        sys.exit(3)

    with pytest.raises(SystemExit):
        step(kept := [])
    assert kept == []


def _refuse(error):
    def first_plan(work):
        raise error

    return first_plan


def test_ops_run_one_by_one_if_only_fusing_them_takes_too_much_memory(monkeypatch):
    forget_plans()
    monkeypatch.setattr(trace_cache.CompiledTrace, "first_plan", _refuse(OutOfMemoryError()))
    x = flow.ones(2)
    assert flow.compile(lambda: (x.add_(1) * 2).add_(x))().tolist() == [6, 6]
    assert x.tolist() == [2, 2]


def test_an_error_that_was_not_foreseen_stops_the_writes_and_spares_other_results(monkeypatch):
    forget_plans()
    plan = Specialization.first_plan
    refuse = _refuse(OutOfMemoryError("no room for exp"))
    monkeypatch.setattr(trace_cache.CompiledTrace, "first_plan", refuse)
    monkeypatch.setattr(
        Specialization, "first_plan", lambda x: (refuse if x.name == "exp" else plan)(x)
    )
    x, y, kept = flow.ones(2), flow.ones(2), []

    @flow.compile
    def step():
        kept.extend([x.add_(1) * 2, x.exp(), (y * 2).add_(1)])
        kept.append(x.add_(1) * 2)

    with pytest.raises(MemoryError, match="no room for exp"):
        step()
    assert [t.tolist() for t in (x, kept[0], kept[2])] == [[2, 2], [4, 4], [3, 3]]
    for lost in (kept[1], kept[3]):
        with pytest.raises(RuntimeError, match="no values"):
            lost.tolist()


@pytest.mark.parametrize("has_eager_kernels", [False, True])
def test_a_kernel_that_may_not_be_compiled(has_eager_kernels, monkeypatch):
    forget_plans()
    plan, refuse = Specialization.first_plan, _refuse(NotCompiledError("not compiled"))
    state = {"before": flow.ones(2), "after": flow.ones(2)}

    def step():
        state["before"] = state["before"] * 2
        state["after"] = state["after"].neg()

    step()
    forget_plans()
    monkeypatch.setenv("FLOWJIT_NO_COMPILE", "1")
    monkeypatch.setattr(trace_cache.CompiledTrace, "first_plan", refuse)
    if not has_eager_kernels:
        monkeypatch.setattr(
            Specialization, "first_plan", lambda x: (plan, refuse)[x.name == "neg"](x)
        )
    for before, after in ((4, 1), (8, -1)):
        with pytest.raises(NotCompiledError):
            flow.compile(step)()
        assert state["before"].tolist() == [before] * 2
        assert state["after"].tolist() == [after if has_eager_kernels else -1] * 2


def test_a_tensor_without_values_is_refused_at_the_call():
    kept, x = [], flow.ones(2)
    flow.dump(kept.append, x)
    step = flow.compile(lambda other: (x.add_(1), x + other, x.add_(1)))
    step(flow.ones(2))
    with pytest.raises(RuntimeError, match="add: a tensor has no values"):
        step(kept[0])
    assert x.tolist() == [4, 4]


def test_a_trace_of_another_thread_survives_an_exception():
    state = {"mean": flow.ones(2)}

    @flow.compile
    def step():
        state["mean"] = state["mean"] * 2
        state["large"] = flow.empty(TOO_MANY)

    def work():
        with pytest.raises(MemoryError):
            step()
        state["raised"] = True

    thread = threading.Thread(target=work)
    flow.compile(lambda: (thread.start(), thread.join()))()
    assert state.pop("mean").tolist() == [2, 2] and state == {"raised": True}


_LIMITED = """
import resource, flowjit as flow
def trained(size):
    weights = [flow.zeros(n, requires_grad=True) for n in (2, size)]
    for weight in weights:
        weight.grad = flow.ones_like(weight)
    return weights, flow.optim.Adam(weights, lr=1)
flow.set_num_threads(1)
trained(2**20)[1].step()
weights, optimizer = trained(2**25)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
_, most = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (used + 3 * 2**26, most))  # Room for one of two buffers.
try:
    optimizer.step()
except MemoryError:
    print(optimizer.state_dict()["state"], [x[0].item() for x in weights])
resource.setrlimit(resource.RLIMIT_AS, (most, most))
optimizer.step()
print([(round(x[0].item()), optimizer.state[x]["step"].item()) for x in weights])
"""


def test_adams_first_step_can_be_taken_again_after_memory_ran_out():
    assert python("-c", _LIMITED).stdout == "{} [0.0, 0.0]\n[(-1, 1.0), (-1, 1.0)]\n"


_LEAKING = """
import resource, flowjit as flow
flow.set_num_threads(1)
x, state, kept = flow.ones(2**18), {"steps": flow.zeros(2**18)}, []
@flow.compile
def step():
    state["steps"] = state["steps"] + x
step(), (x + x)[0].item()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
_, most = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, most))
try:
    for _ in range(1000):
        kept.append(state["steps"])
        step()
except MemoryError:
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    print(state["steps"][0].item() - len(kept))
"""


def test_state_is_kept_when_memory_runs_out_little_by_little():
    assert python("-c", _LEAKING).stdout == "0.0\n"


@pytest.mark.parametrize(
    "share", [flow.Tensor.numpy, np.from_dlpack, lambda x: flow.from_dlpack(x.numpy())]
)
def test_an_exit_is_not_lost_while_shared_memory_is_released(share):
    x, exits = flow.ones(2), []

    def step():
        share(x)
        assert not exits

    share(x)
    for line in count():
        with handling(lambda *_: sys.exit(exits.append(True))):
            if not signal_at_line(line, step):
                break
        exits.clear()
    assert line > 10


_LOADING = """
import resource, flowjit as flow
x = flow.ones(2)
x + x
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
_, most = resource.getrlimit(resource.RLIMIT_AS)
from flowjit.runtime import cache, native_library, trace
code = cache.lookup.for_best_target(trace.HINT, native_library.runtime_entry).code
resource.setrlimit(resource.RLIMIT_AS, (used, most))
try:
    flow.runtime.object_code.load(code)
except MemoryError as error:
    print(error)
"""


def test_loading_code_without_memory_does_not_abort_the_process():
    assert python("-c", _LOADING).stdout.startswith("not enough memory to load a kernel")
