"""The less common optimisers, their hooks and `CyclicLR`, beside PyTorch's."""

import pickle

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch.test_optim import reloaded
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted(period=16)

OPTIMISERS = [
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.5, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"lr": 0.1, "betas": (0.5, 0.7), "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.1, "momentum_decay": 0.5}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1}),
    ("RAdam", {"betas": (0.5, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("ASGD", {"lr": 0.1, "lambd": 0.2, "t0": 2, "weight_decay": 0.1}),
    ("Rprop", {"step_sizes": (0.004, 0.02), "maximize": True}),
    ("Adafactor", {"lr": 0.5, "weight_decay": 0.1}),
    ("Adafactor", {"eps": (0.1, 2.0), "d": 1.1, "maximize": True}),
    ("Muon", {"lr": 0.1}),
    ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 1}),
]


def _run(lib, name, settings, wrapped=lambda step: step):
    rng = np.random.default_rng(0)
    shapes = [(9, 3), (3, 9)] if name == "Muon" else [(2, 3, 9), (), (5,)]
    params = [lib.tensor(np.asarray(rng.random(x)), requires_grad=True) for x in shapes]
    optimizer = getattr(lib.optim, name)(params, **settings)
    for step in range(9):
        for x in params:
            x.grad = lib.tensor(np.asarray(rng.standard_normal(x.shape)))
        params[-1].grad = None if step in (0, 5) else params[-1].grad
        wrapped(optimizer.step)()
        if step == 3:
            state = optimizer.state_dict()
            optimizer = getattr(lib.optim, name)(params)
            optimizer.load_state_dict(reloaded(state) if lib is flow else state)
    return params, optimizer.state_dict()


@pytest.mark.parametrize(("name", "settings"), some(OPTIMISERS, 7))
def test_steps_and_state(name, settings):
    expected, their_state = _run(torch, name, settings)
    # Muon iterates in bfloat16. NAdam and ASGD keep their scalars in float32.
    tolerance = {"Muon": 2e-2, "NAdam": 1e-6, "ASGD": 1e-6}.get(name, 1e-10)
    for wrapped in (lambda step: step, flow.compile):
        params, state = _run(flow, name, settings, wrapped)
        assert state["param_groups"] == their_state["param_groups"]
        for k, x in enumerate(params):
            ours, theirs = state["state"][k], their_state["state"][k]
            assert ours.keys() == theirs.keys()
            for a, b in [(x, expected[k]), *((ours[key], theirs[key]) for key in ours)]:
                a, b = a.detach().numpy(), b.detach().numpy()
                np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("lib", [torch, flow])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Adagrad", {"lr_decay": -1}),
        ("Adadelta", {"rho": 2}),
        ("Adamax", {"betas": (1, 0.5)}),
        ("NAdam", {"momentum_decay": -1}),
        ("Rprop", {"etas": (0.5, 0.9)}),
        ("Adafactor", {"d": 0.5}),
        ("Muon", {}),
    ],
)
def test_bad_settings_raise(lib, name, settings):
    with pytest.raises(ValueError):
        getattr(lib.optim, name)([lib.ones(2, requires_grad=True)], **settings)


def test_hooks_run_in_pytorchs_order():
    def events(lib):
        log, optimizer = [], lib.optim.AdamW([lib.ones(2, requires_grad=True)])
        optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7}))
        handle = optimizer.register_step_post_hook(lambda _, args, kwargs: log.append([*kwargs]))
        optimizer.register_state_dict_pre_hook(lambda _: log.append("second"))
        optimizer.register_state_dict_pre_hook(lambda _: log.append("first"), prepend=True)
        optimizer.register_state_dict_post_hook(lambda _, state: {"inner": state})
        optimizer.register_load_state_dict_pre_hook(lambda _, state: state["inner"])
        optimizer.register_load_state_dict_post_hook(lambda _: log.append("loaded"))
        log.append(optimizer.step())
        handle.remove()
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        return [*log, pickle.loads(pickle.dumps(optimizer)).step()]

    assert events(flow) == events(torch)


@pytest.mark.parametrize(
    "make",
    [
        lambda lib, x: lib.optim.lr_scheduler.CyclicLR(x, 0.1, 1.0, 3),
        lambda lib, x: lib.optim.lr_scheduler.CyclicLR(x, 0.1, 1.0, 2, 3, "triangular2"),
        lambda lib, x: lib.optim.lr_scheduler.CyclicLR(x, 0.1, 1.0, 3, None, "exp_range", 0.9),
        lambda lib, x: lib.optim.lr_scheduler.CyclicLR(x, 0.1, 1.0, 2, scale_fn=lambda k: 1 / k),
    ],
)
def test_cyclic_rates(make):
    assert_same_rates(make)


def assert_same_rates(make):
    def rates(lib):
        optimizer = lib.optim.Adam([lib.ones(1, requires_grad=True)], 0.5)
        scheduler = make(lib, optimizer)
        for step in range(14):
            yield optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["betas"][0]
            optimizer.step()
            scheduler.step()
            if step == 4 and lib is flow:
                saved = reloaded([optimizer.state_dict(), scheduler.state_dict()])
                optimizer.load_state_dict(saved[0])
                (scheduler := make(lib, optimizer)).load_state_dict(saved[1])

    np.testing.assert_allclose([*rates(flow)], [*rates(torch)], 1e-12)
