"""Where the interpreter could differ from machine code without either being inexact."""

import numpy as np
import pytest

import flowjit as flow
from tests.support import INTERPRETER, MACHINES


@pytest.mark.parametrize("machine", [INTERPRETER, next(iter(MACHINES))])
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_a_sum_of_negative_zeros_is_positive(name, machine, on_machine):
    """As in PyTorch, whose sums start from 0.0."""
    on_machine(machine)
    for length in (1, 2, 3, 4):
        total = getattr(flow.tensor(np.full((length, 3), -0.0)), name)(0)
        assert not np.signbit(total.numpy()).any()
