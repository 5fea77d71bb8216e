"""`@replayed`: what it skips, and what it must leave to Python."""

import os
import threading

import pytest

import flowjit as flow
from flowjit.core import replay
from flowjit.core.modes import logs
from flowjit.core.op import forget_plans
from flowjit.core.replay import FEWEST_CALLS, replayed

CALLS = FEWEST_CALLS + 3


def counted(function):
    """The replayed function, and a list that grows whenever its Python runs."""
    runs = []

    def body(*args, **kwargs):
        runs.append(None)
        return function(*args, **kwargs)

    flow.zeros(1)
    return replayed(body), runs


def test_ops_views_and_new_tensors_are_replayed_on_other_memory():
    def function(parts, *, scale):
        joined = flow.cat(parts)[1:] * scale
        return [joined.view(1, -1), None, (parts[0], parts[1][1:])]

    call, runs = counted(function)
    for k in range(2 * CALLS):
        x = flow.arange(20.0)
        a, b = x[k : k + 2], x[:2]
        joined, nothing, (same, view) = call([a, b], scale=2)
        assert joined.tolist() == [[2 * k + 2, 0, 2]] and nothing is None and same is a
        assert view._base is x and view.tolist() == [1]
    assert len(runs) == FEWEST_CALLS


def test_equal_numbers_of_other_types_have_other_keys():
    call, _ = counted(lambda x, y: x * y)
    x = flow.tensor([True])
    for number, dtype in [(1, flow.int64), (True, flow.bool), (1.0, flow.float32)] * CALLS:
        assert call(x, number).dtype is dtype


def test_grad_mode_is_in_the_key():
    call, runs = counted(lambda x: (x * x).T.chunk(2)[1])
    x = flow.tensor([[2.0, 3.0]], requires_grad=True)
    for _ in range(CALLS):
        with flow.no_grad():
            assert not call(x).requires_grad
        assert flow.autograd.grad(call(x), x)[0].tolist() == [[0, 6]]
    assert len(runs) < 2 * FEWEST_CALLS


OUTSIDE = [None]


def without_grad(x):
    with flow.no_grad():
        factor = x * 1
    return x * factor


def written_with_grad(x):
    y = x * 1
    y[:1].mul_(x[1:])
    return y


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x[0].item(),
        lambda x: x + OUTSIDE[0],
        lambda x: x * flow.tensor([2.0, 3.0]),
        lambda x: x[x > 3] * 1,
        lambda x: x.detach().add_(1) * x,
        lambda x: x.as_strided((2,), (1,), 0) * 1,
        lambda x: x * flow.add(x.detach(), 1, out=flow.empty(0)),
        lambda x: (x * 1).unsqueeze_(0),
        lambda x: x * x.detach().requires_grad_(),
        without_grad,
        written_with_grad,
    ],
)
@pytest.mark.mostly_interpreted
def test_what_a_replay_cannot_repeat_stays_right(function, requires_grad):
    def outcome(call, k):
        whole = flow.arange(9.0).requires_grad_(requires_grad)
        result = call((copy := whole * 1)[k : k + 2])
        gradient = flow.autograd.grad(result.sum(), whole)[0].tolist() if requires_grad else None
        return result.tolist(), result.requires_grad, copy.tolist(), gradient

    call, _ = counted(function)
    for k in range(CALLS):
        OUTSIDE[0] = flow.tensor(float(k))
        assert outcome(call, k) == outcome(function, k)


def test_random_numbers_are_not_replayed():
    call, _ = counted(lambda x: x + flow.rand_like(x))
    assert len({call(flow.zeros(1)).item() for _ in range(CALLS)}) == CALLS


def test_an_op_checks_its_indices_in_a_replay():
    call, runs = counted(lambda x, index: x.gather(0, index))
    for _ in range(CALLS):
        call(flow.ones(2), flow.tensor([1]))
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        call(flow.ones(2), flow.tensor([2]))
    assert len(runs) == FEWEST_CALLS


def test_a_bad_call_raises_every_time():
    for _ in range(2 * replay.MOST_CALLS):
        with pytest.raises(RuntimeError, match="reshape: shape .4. is invalid"):
            flow.ones(3).reshape(4)
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="reshape"):
        flow.ones(3).reshape(endless)


def test_a_subclass_of_tensor_is_left_to_python():
    class Negated(flow.Tensor):
        def __mul__(self, other):
            return flow.mul(self, -other)

    call, _ = counted(lambda x: x * 2)
    for _ in range(CALLS):
        assert call(flow.ones(1)).item() == 2 and call(Negated([1.0])).item() == -2


def test_a_tensor_that_was_never_initialised_raises():
    blank = flow.Tensor.__new__(flow.Tensor)
    for _ in range(CALLS):
        for call in (flow.tanh, flow.t, lambda x: flow.mul(x, x)):
            call(flow.ones(1))
            with pytest.raises((AttributeError, KeyError)):
                call(blank)


def test_a_tuple_that_cannot_be_copied_is_left_to_python():
    for _ in range(replay.MOST_CALLS + 2):
        assert flow.ones(6).reshape(os.terminal_size((2, 3))).shape == (2, 3)


def test_other_threads_compute_and_a_fork_waits_during_a_log():
    is_logging, has_computed = threading.Event(), threading.Event()

    def function(x):
        if logs:
            is_logging.set()
            has_computed.wait(60)
        return x + 1

    (call, _), x = counted(function), flow.ones(2)
    thread = threading.Thread(target=lambda: [call(x) for _ in range(CALLS)])
    thread.start()
    assert is_logging.wait(60)
    found = (x.view(1, 2) + 1).tolist()
    has_computed.set()
    if (child := os.fork()) == 0:
        os._exit(len(logs))
    thread.join()
    assert found == [[2, 2]] and os.waitpid(child, 0)[1] == 0


def test_a_new_default_dtype_is_followed():
    call, _ = counted(lambda x: (x / 2)[1:])
    for dtype in (flow.float64, flow.float32):
        flow.set_default_dtype(dtype)
        found = [call(flow.arange(3)) for _ in range(CALLS)]
        assert all(x.dtype is dtype and x.tolist() == [0.5, 1] for x in found)


def test_a_shape_that_does_not_recur_is_not_logged(monkeypatch):
    logged, make = [], replay.make_replay
    monkeypatch.setattr(replay, "make_replay", lambda *args: logged.append(args) or make(*args))
    forget_plans()
    for length in range(3, 13):
        x = flow.ones(length, 2, requires_grad=True)
        for _ in range(2):
            x = x.reshape(2, length).T * 2
    assert not logged


def test_too_many_keys_do_not_make_every_call_log(monkeypatch):
    monkeypatch.setattr(replay, "_MAX_KEYS", 4)
    call, runs = counted(lambda x, k: x[k:])
    x = flow.arange(6)
    for _ in range(2 * CALLS):
        runs.clear()
        assert [len(call(x, k)) for k in range(6)] == [6, 5, 4, 3, 2, 1]
    assert len(runs) == 2
