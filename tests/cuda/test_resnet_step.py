"""Counts of a ResNet-50 training step. No kernel is compiled or run."""

import pytest

from benchmarks import counting_driver, launches


@pytest.mark.parametrize("batch", [1])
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
