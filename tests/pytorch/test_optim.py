"""Optimisers and schedulers, step by step beside PyTorch's."""

import io
from functools import partial

import numpy as np
import pytest
import torch

import flowjit as flow

OPTIMISERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.5, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.3, 0.5), "amsgrad": True, "maximize": True}),
    ("AdamW", {"lr": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("LBFGS", {"lr": 0.2, "max_iter": 3, "history_size": 2}),
]


def reloaded(state):
    file = io.BytesIO()
    flow.save(state, file)
    return flow.load(io.BytesIO(file.getvalue()))


def descend(lib, name, settings, wrapped=lambda step: step):
    rng = np.random.default_rng(0)
    params = [lib.tensor(rng.random(shape), requires_grad=True) for shape in [(3, 37), (), (2,)]]
    optimizer = getattr(lib.optim, name)(params, **settings)

    def closure():
        optimizer.zero_grad()
        loss = (params[0] - params[1]).cosh().mean() + params[1].square()
        loss.backward()
        return loss

    for _ in range(5):
        wrapped(optimizer.step)(closure)
        if lib is flow:
            state = reloaded(optimizer.state_dict())
            optimizer = getattr(lib.optim, name)(params)
            optimizer.load_state_dict(state)
    return np.concatenate([x.detach().numpy().ravel() for x in params]), optimizer.state_dict()


@pytest.mark.parametrize(("name", "settings"), OPTIMISERS)
def test_steps_and_state(name, settings):
    expected, their_state = descend(torch, name, settings)
    for wrapped in (lambda step: step, flow.compile):
        actual, state = descend(flow, name, settings, wrapped)
        np.testing.assert_allclose(actual, expected, rtol=1e-10)
    assert state["param_groups"] == their_state["param_groups"]
    keys = [{k: set(x) - {"al"} for k, x in y["state"].items() if x} for y in (state, their_state)]
    assert keys[0] == keys[1]


def side_by_side(name, settings, arrays, steps, dtype=None):
    """Yields both libraries' parameters and optimisers before each step, with new gradients."""
    rng, sides = np.random.default_rng(0), []
    for lib in (torch, flow):
        params = [lib.from_numpy(x.copy("K")).to(dtype and getattr(lib, dtype)) for x in arrays]
        groups = [{"params": params[:1], "weight_decay": 0.25}, {"params": params[1:]}]
        sides.append((lib, params, getattr(lib.optim, name)(groups, **settings)))
    for step in range(steps):
        grads = [rng.uniform(0.5, 2, x.shape) for x in arrays]
        for lib, params, optimizer in sides:
            for x, grad in zip(params, grads, strict=True):
                x.grad = lib.tensor(grad).to(x.dtype)
            yield step, lib, params, optimizer
            optimizer.step()
    (_, theirs, their_optimizer), (_, ours, optimizer) = sides
    rtol = {None: 1e-10, "float32": 1e-5}.get(dtype, 0.05)
    for x, y in zip(ours, theirs, strict=True):
        state, wanted = optimizer.state.get(x, {}), their_optimizer.state.get(y, {})
        assert state.keys() == wanted.keys()
        for actual, expected in [(x, y), *((state[key], wanted[key]) for key in state)]:
            assert str(actual.dtype).split(".")[1] == str(expected.dtype).split(".")[1]
            np.testing.assert_allclose(actual.double().numpy(), expected.double(), rtol, rtol)


ARRAYS = [np.ones((5, 37)).T, np.full((), 2.0), np.ones((0, 3)), np.arange(70.0), np.ones(70)]


@pytest.mark.parametrize(("name", "settings"), OPTIMISERS[:-1])
def test_gradients_settings_and_state_may_change_between_steps(name, settings):
    for step, lib, params, optimizer in side_by_side(name, settings, ARRAYS, 12):
        optimizer.param_groups[1]["lr"] = 0.1 / (1 + step)
        if step < 3 or step == 9:
            params[3].grad = None
        if step == 5:
            optimizer.state.pop(params[4], None)
        if step == 7:
            state = optimizer.state[params[0]]
            state.update({key: x * 2 for key, x in state.items()})
        if step == 8 and "step" in (state := optimizer.state[params[1]]):
            state["step"].numpy()[...] = 100
        if step == 10:
            params[3].data = lib.ones(140, dtype=lib.float64)[::2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("name", "settings"), [OPTIMISERS[1], OPTIMISERS[5]])
def test_narrower_dtypes(name, settings, dtype):
    assert len(list(side_by_side(name, settings, ARRAYS[3:], 3, dtype))) == 6


@pytest.mark.parametrize("start", [[-1.2, 1.0], [30.0, -40.0], [1.0, 1.0]])
def test_the_line_search_finds_rosenbrocks_minimum(start):
    x = flow.tensor(start, dtype=flow.float64, requires_grad=True)
    optimizer = flow.optim.LBFGS([x], 1, 500, tolerance_change=0, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2
        loss.backward()
        return loss

    optimizer.step(closure)
    np.testing.assert_allclose(x.tolist(), [1, 1], atol=1e-5)


@pytest.mark.parametrize("budget", [1, 2, 3])
def test_the_line_search_of_lbfgs_keeps_to_max_eval(budget):
    counts = []
    for lib in flow, torch:
        x = lib.tensor([1.0], dtype=lib.float64, requires_grad=True)
        optimizer = lib.optim.LBFGS([x], 1e-6, max_eval=budget, line_search_fn="strong_wolfe")

        def closure(x=x):
            x.grad = None
            (loss := x.square().sum()).backward()
            return loss.detach()

        optimizer.step(closure)
        counts.append(optimizer.state[x]["func_evals"])
    assert counts[0] == counts[1]


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_without_tolerances_stops_at_a_zero_gradient(search):
    x = flow.zeros(2, requires_grad=True)
    optimizer = flow.optim.LBFGS([x], tolerance_grad=-1, tolerance_change=-1, line_search_fn=search)

    def closure():
        (loss := x.square().sum()).backward()
        return loss

    assert optimizer.step(closure).item() == 0 and x.tolist() == [0, 0]


SCHEDULES = [
    lambda s, o: s.StepLR(o, 3, 0.5),
    lambda s, o: s.MultiStepLR(o, [0, 2, 2, 7]),
    lambda s, o: s.ExponentialLR(o, 0.9),
    lambda s, o: s.ConstantLR(o),
    lambda s, o: s.LinearLR(o, 0.1, 0.8, 6),
    lambda s, o: s.PolynomialLR(o, 9, 2),
    lambda s, o: s.LambdaLR(o, [lambda n: 1 / (n + 2), lambda n: n]),
    lambda s, o: s.MultiplicativeLR(o, lambda n: 0.9),
    lambda s, o: s.CosineAnnealingLR(o, 4, 0.01),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 3),
    lambda s, o: s.OneCycleLR(o, [1, 2], 14),
    lambda s, o: s.OneCycleLR(o, 1, None, 2, 7, anneal_strategy="linear", three_phase=True),
    lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=1e-3),
    lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.5, "abs"),
    lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]),
    lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o), s.CosineAnnealingLR(o, 9), s.ConstantLR(o)], [4, 9]
    ),
]


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("make", SCHEDULES)
@pytest.mark.parametrize("built_first", [True, False])
def test_schedules_across_a_restart(make, kind, built_first):
    def start(lib, state=None):
        groups = [{"params": lib.ones(1), "lr": rate} for rate in (0.1, 0.3)]
        optimizer = getattr(lib.optim, kind)(groups)
        if state is not None:
            optimizer.load_state_dict(state)
        return optimizer, make(lib.optim.lr_scheduler, optimizer)

    def history(lib):
        optimizer, scheduler = start(lib)
        for epoch in range(14):
            group = optimizer.param_groups[1]
            yield (
                *scheduler.get_last_lr(),
                group["lr"],
                *group.get("betas", [group.get("momentum")]),
            )
            optimizer.step()
            scheduler.step(*[abs(epoch - 3)] * hasattr(scheduler, "patience"))
            if lib is flow:
                states = reloaded([optimizer.state_dict(), scheduler.state_dict()])
                optimizer, scheduler = start(lib, None if built_first else states[0])
                if built_first:
                    optimizer.load_state_dict(states[0])
                scheduler.load_state_dict(states[1])

    np.testing.assert_allclose(list(history(flow)), list(history(torch)), 1e-12, 1e-15)


@pytest.mark.parametrize(
    "call",
    [
        lambda optim, x: optim.SGD([]),
        lambda optim, x: optim.SGD(x),
        lambda optim, x: optim.SGD([x * 2]),
        lambda optim, x: optim.SGD([{"params": x}, {"params": [x]}]),
        lambda optim, x: optim.SGD([x], nesterov=True),
        lambda optim, x: optim.Adam([x], lr=-1),
        lambda optim, x: optim.Adam([x], betas=(0.9, 1.0)),
        lambda optim, x: optim.Adam([x], momentum=0.9),
        lambda optim, x: optim.lr_scheduler.StepLR(optim.SGD([x]), 2, last_epoch=3),
        lambda optim, x: optim.lr_scheduler.OneCycleLR(optim.SGD([x]), 1.0),
    ],
)
def test_bad_settings(call):
    with pytest.raises((KeyError, TypeError, ValueError)) as expected:
        call(torch.optim, torch.ones(2, requires_grad=True))
    with pytest.raises(expected.type):
        call(flow.optim, flow.ones(2, requires_grad=True))


def two_groups(lib):
    return lib.optim.SGD([{"params": lib.ones(1), "lr": rate} for rate in (0.1, 0.3)])


def unbroken_rates(make, epochs):
    """PyTorch's learning rates at each epoch from 0 on."""
    optimizer = two_groups(torch)
    schedulers, rates = make(torch.optim.lr_scheduler, optimizer), []
    for _ in range(epochs):
        rates.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        for scheduler in schedulers if isinstance(schedulers, list) else [schedulers]:
            scheduler.step()
    return rates


@pytest.mark.parametrize("make", [SCHEDULES[k] for k in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12)])
@pytest.mark.parametrize("done", [1, 2, 3, 5])
def test_resuming_by_last_epoch(make, done):
    class Resuming:
        def __getattr__(self, name):
            return partial(getattr(flow.optim.lr_scheduler, name), last_epoch=done - 1)

    optimizer, rates = two_groups(flow), []
    for source, steps in ((flow.optim.lr_scheduler, done), (Resuming(), 6)):
        scheduler = make(source, optimizer)
        for _ in range(steps):
            rates.append(scheduler.get_last_lr())
            scheduler.step()
    np.testing.assert_allclose(rates, unbroken_rates(make, done + 6), 1e-12, 1e-15)


@pytest.mark.parametrize("make", SCHEDULES[:10])
def test_resuming_by_last_epoch_from_before_the_schedulers_step(make):
    class Resuming:
        def __getattr__(self, name):
            return partial(getattr(flow.optim.lr_scheduler, name), last_epoch=epoch - 1)

    optimizer, rates = two_groups(flow), []
    for epoch in range(9):  # noqa: B007
        rates.append(make(Resuming(), optimizer).get_last_lr())
    np.testing.assert_allclose(rates, unbroken_rates(make, 9), 1e-12, 1e-15)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("built_first", [True, False])
def test_separate_schedulers_of_one_optimiser_resume(built_first, order):
    def make(s, o):
        return [s.LinearLR(o, 0.1), s.ConstantLR(o, 0.5, 3), s.ExponentialLR(o, 0.9)]

    optimizer, rates = two_groups(flow), []
    schedulers = make(flow.optim.lr_scheduler, optimizer)
    for _ in range(8):
        saved, *states = reloaded([x.state_dict() for x in (optimizer, *schedulers)])
        optimizer = two_groups(flow)
        if not built_first:
            optimizer.load_state_dict(saved)
        schedulers = make(flow.optim.lr_scheduler, optimizer)
        if built_first:
            optimizer.load_state_dict(saved)
        for scheduler, state in list(zip(schedulers, states, strict=True))[::order]:
            scheduler.load_state_dict(state)
        rates.append([group["lr"] for group in optimizer.param_groups])
        for scheduler in schedulers:
            scheduler.step()
    np.testing.assert_allclose(rates, unbroken_rates(make, 8), 1e-12, 1e-15)


def test_a_rate_that_the_program_set_survives_loading_a_scheduler():
    optimizer = two_groups(flow)
    scheduler = flow.optim.lr_scheduler.LinearLR(optimizer)
    state = scheduler.state_dict()
    optimizer.param_groups[0]["lr"] = 7.0
    scheduler.load_state_dict(state)
    assert optimizer.param_groups[0]["lr"] == 7.0


def test_a_loaded_cycle_replaces_the_one_that_was_asked_for():
    optimizers = [lib.optim.Adam([lib.ones(1)]) for lib in (torch, flow)]
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizers[0], 1, 9, three_phase=True)
    ours = flow.optim.lr_scheduler.OneCycleLR(optimizers[1], 1, 50)
    ours.load_state_dict(theirs.state_dict())
    for _ in range(8):
        for part in (*optimizers, ours, theirs):
            part.step()
        np.testing.assert_allclose(ours.get_last_lr(), theirs.get_last_lr(), 1e-12)


def test_a_tensor_rate_is_changed_in_place():
    rate = flow.tensor(0.5)
    scheduler = flow.optim.lr_scheduler.LambdaLR(
        flow.optim.SGD([flow.ones(1)], rate), lambda epoch: 0.5**epoch
    )
    scheduler.step()
    scheduler.step()
    assert rate.item() == 0.125


def test_the_state_of_another_optimiser():
    x = flow.ones(1, requires_grad=True)
    adamw, x.grad = flow.optim.AdamW([x]), flow.zeros(1)
    with pytest.raises(ValueError, match="not from AdamW.*betas"):
        adamw.load_state_dict(flow.optim.SGD([x]).state_dict())
    adamw.load_state_dict(flow.optim.Adam([x], 0.5, weight_decay=0.5).state_dict())
    adamw.step()
    assert x.item() == 0.75


@pytest.mark.parametrize("done", [0, 3])
@pytest.mark.parametrize("built_first", [True, False])
def test_loading_a_scheduler_keeps_the_settings_that_the_program_changed(built_first, done):
    optimizer = two_groups(flow)
    scheduler = flow.optim.lr_scheduler.LinearLR(optimizer, 0.1)
    for _ in range(done):
        scheduler.step()
    states, optimizer = (optimizer.state_dict(), scheduler.state_dict()), two_groups(flow)
    if not built_first:
        optimizer.load_state_dict(states[0])
    scheduler = flow.optim.lr_scheduler.LinearLR(optimizer, 0.1)
    optimizer.param_groups[0]["weight_decay"] = 0.25
    scheduler.load_state_dict(states[1])
    assert optimizer.param_groups[0]["weight_decay"] == 0.25
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.1 * (0.1 + 0.9 * done / 5))
