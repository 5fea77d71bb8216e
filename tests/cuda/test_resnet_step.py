"""Counts of training steps, for which no GPU kernel is compiled or run."""

import sys
from collections import Counter

import pytest

import flowjit as flow
from benchmarks import counting_driver, launches
from flowjit import nn


@pytest.mark.parametrize("batch", [1, 16])
def test_launches_and_workspace(batch):
    with counting_driver.counting():
        step = launches.Step(batch)
        eager, compiled = (launches.count(step, x, by_kind=x) for x in (False, True))
        saved = step.saved_bytes()
        del step
    assert 3 * 53 < compiled.launches <= launches.MOST_LAUNCHES < eager.launches
    assert 0 < compiled.kinds["the optimiser's step"] < 161 / 3  # It has 161 parameters.
    assert 0 < eager.workspace <= launches.MOST_SCRATCH
    assert compiled.workspace <= saved + launches.MOST_SCRATCH


def _python_calls(place):
    """In the library, during a warm compiled step of a perceptron."""
    model = nn.Sequential(*(x for _ in range(8) for x in (nn.Linear(8, 8), nn.ReLU()))).to(place)
    optimizer, x = flow.optim.SGD(model.parameters(), 0.1, 0.9), flow.ones(4, 8, device=place)

    @flow.compile
    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    for _ in range(6):
        step()
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    step()
    sys.setprofile(None)
    return Counter(x.co_qualname for x in calls if x.co_filename.startswith(flow.__path__[0]))


def test_tracing_takes_no_more_python_than_on_the_cpu():
    with counting_driver.counting():
        on_gpu = _python_calls("cuda")
    assert dict(on_gpu - _python_calls("cpu")) == {"_FusedList.are_disjoint": 1}
