"""Optimiser steps, `zero_grad` and clipping, each of which is one plan over all the parameters."""

import sys

import numpy as np
import pytest

import flowjit as flow
from flowjit.nn.utils import clip_grad_norm_, clip_grad_value_
from tests.flowjit.compiler.test_recovery import at_each_line
from tests.support import python


def parameters(count, size=37):
    params = [flow.ones(size, requires_grad=True) for _ in range(count)]
    for k, x in enumerate(params):
        x.grad = flow.full((size,), k + 1.0)
    return params


def python_calls(function):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function()
    finally:
        sys.setprofile(None)
    return [name for name in calls if name != "__hash__"]


def test_more_parameters_need_no_more_python_calls():
    def calls(count):
        optimizer = flow.optim.AdamW(params := parameters(count))

        def step():
            clip_grad_norm_(params, 1.0), clip_grad_value_(params, 1.0)
            optimizer.step(), optimizer.zero_grad(set_to_none=False)

        step(), step()
        return python_calls(step)

    assert calls(2) == calls(9)


def test_a_parameter_takes_one_kernel_and_its_step_count_another():
    optimizer = flow.optim.Adam(parameters(3), amsgrad=True, weight_decay=0.5, maximize=True)
    optimizer.step()
    with flow.profile() as profile:
        optimizer.step()
    assert [row.calls for row in profile.kernels()] == [3, 3]


@pytest.mark.parametrize("wrap", [lambda function: function, flow.compile])
def test_a_step_sees_the_ops_before_it_and_not_those_after(wrap):
    (x,) = params = parameters(1)
    optimizer = flow.optim.SGD(params, lr=1)

    @wrap
    def step():
        before, x.grad = x.detach() * 1, x.grad * 2
        optimizer.step()
        x.grad += 1
        return before[0], (x * 1)[0]

    assert [[y.item() for y in step()] for _ in range(3)] == [[1, -1], [-1, -7], [-7, -21]]


@pytest.mark.parametrize("exits", [False, True])
def test_a_signal_finds_each_call_of_a_later_step_whole(exits, tmp_path):
    def start():
        optimizer = flow.optim.Adam(params := parameters(2, size=1), lr=1)

        def step():
            clip_grad_value_(params, 0.5), optimizer.step(), optimizer.zero_grad()

        def state():
            steps = [optimizer.state[x]["step"].item() for x in params]
            return [
                (round(x.item()), n, x.grad and x.grad.item())
                for x, n in zip(params, steps, strict=True)
            ]

        optimizer.step()
        return step, state

    start()[0](), start()[0](), start()[0]()
    found = {tuple(map(tuple, x)) for x in at_each_line(start, exits, tmp_path)}
    later = [
        ((x, steps, grad),) * 2 for x, steps, grad in [(0, 1, 0.5), (-1, 2, 0.5), (-1, 2, None)]
    ]
    assert {((0, 1, 1), (0, 1, 2)), *later[:2]} <= found <= {((0, 1, 1), (0, 1, 2)), *later}


def test_backward_notices_each_step():
    (x,) = params = parameters(1)
    optimizer = flow.optim.SGD(params)
    for _ in range(3):
        loss = (x * x).sum()
        optimizer.step()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_tensors_that_share_memory_are_updated_in_order():
    memory = flow.zeros(38)
    first, second = (memory[k : k + 37].detach() for k in (0, 1))
    optimizer, wanted = flow.optim.SGD([first, second], lr=1), np.arange(38, dtype=np.float32)
    memory.copy_(flow.tensor(wanted))
    second.grad = flow.ones(37)
    for step in range(4):
        # From the third step on, which has a linked plan, a gradient overlaps its parameter.
        first.grad = flow.ones(37) if step < 2 else memory[1:]
        wanted[:37] -= 1 if step < 2 else wanted[1:].copy()
        wanted[1:] -= 1
        optimizer.step()
        assert memory.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state["exp_avg"], "must not share memory"),
        (lambda state: flow.zeros(36), r"shape \[37\], but its exp_avg_sq has shape \[36\]"),
        (lambda state: flow.zeros(()).expand(37), "one memory location"),
        (lambda state: 0.5, "exp_avg_sq must be a Tensor"),
    ],
)
def test_a_step_with_unusable_state_changes_nothing(spoil, message):
    optimizer = flow.optim.Adam(params := parameters(2))
    optimizer.step(), optimizer.step()
    before, state = [x.tolist() for x in params], optimizer.state[params[1]]
    state["exp_avg_sq"] = spoil(state)
    with pytest.raises((RuntimeError, TypeError), match=message):
        optimizer.step()
    assert [x.tolist() for x in params] == before
    assert [x["step"].item() for x in optimizer.state.values()] == [2, 2]


def test_state_follows_a_parameter_to_another_dtype_and_takes_a_number_as_the_step():
    model = flow.nn.Linear(1, 1, bias=False)
    optimizer, model.weight.grad = flow.optim.Adam(model.parameters()), flow.ones(1, 1)
    optimizer.step()
    model.double()
    optimizer.state[model.weight]["step"] = 7
    optimizer.step()
    state = optimizer.state[model.weight]
    assert state["step"].item() == 8 and state["exp_avg"].dtype is flow.float64
    assert state["exp_avg"].item() == pytest.approx(0.19)


@pytest.mark.parametrize("order", [2, 1, 3, float("inf")])
@pytest.mark.parametrize("checks", [False, True])
def test_clipping_by_norm(order, checks):
    arrays = [np.arange(5000.0), np.float32([[-3, 4]]).T, np.full((), 7.0)]
    wanted = np.linalg.norm(np.concatenate([x.ravel() for x in arrays]), order)
    for limit in (2.0, 2.0, 1e9):
        params = [flow.tensor(x) for x in arrays]
        for x in params:
            x.grad = x.clone()
        assert clip_grad_norm_(iter(params), limit, order, checks).item() == pytest.approx(wanted)
        for x, array in zip(params, arrays, strict=True):
            np.testing.assert_allclose(x.grad.numpy(), array * min(limit / wanted, 1), 1e-6)


def test_a_norm_that_is_not_finite():
    params = parameters(2)
    params[1].grad[0] = float("nan")
    with pytest.raises(RuntimeError, match="the norm of the gradients is nan"):
        clip_grad_norm_(params, 1.0, error_if_nonfinite=True)
    assert params[0].grad.tolist() == [1] * 37
    assert clip_grad_norm_(params, 1.0).isnan() and params[0].grad.isnan().all()


_TRAINING = """
import flowjit as flow
params = [flow.ones(shape) for shape in [(5000,), (3, 4), ()]]
optimizer = flow.optim.AdamW(params, lr=0.5, weight_decay=0)
for _ in range(3):
    for x in params:
        x.grad = x.clone().fill_(2)
    flow.nn.utils.clip_grad_norm_(params, 1000)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
print(round(params[2].item(), 4))
"""


@pytest.mark.slow(period=2)
def test_precompile_covers_a_step(empty_cache):
    command = "-m", "flowjit", "precompile", "adam", "clip_grad_norm_", "--dtype=float32"
    python(*command, cache=empty_cache)
    assert python("-c", _TRAINING, cache=empty_cache, FLOWJIT_NO_COMPILE="1").stdout == "-0.5\n"
