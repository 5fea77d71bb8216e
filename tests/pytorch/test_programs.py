"""Random programs give the same when compiled, in eager mode and in PyTorch."""

from itertools import combinations

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.runtime.storage import original
from tests.interpreted import interpreted
from tests.pytorch.programs import random_program
from tests.support import FULL, MACHINES, SEED

BATCH = 20
INTERPRETED, COMPILED = (20_000, 1_000) if FULL else (600, 100)


def _described(tensors):
    return [(tuple(x.shape), str(x.dtype).split(".")[-1], x.requires_grad) for x in tensors]


def _values(tensor):
    tensor = tensor.detach()
    return np.array((tensor.double() if tensor.is_floating_point() else tensor).tolist())


def _sharing(tensors):
    return [original(a._storage) is original(b._storage) for a, b in combinations(tensors, 2)]


def assert_agree(program, actual, expected):
    assert _described(actual) == _described(expected), str(program)
    for number, rough in enumerate(program.rough):
        ours, theirs = _values(actual[number]), _values(expected[number])
        message = f"result {number} of\n{program}"
        if rough:
            np.testing.assert_allclose(
                ours, theirs, 0, 2e-4 * (1 + abs(theirs).max()), err_msg=message
            )
        else:
            np.testing.assert_array_equal(ours, theirs, message)


def check(seed, wrapper):
    program = random_program(seed + 10**6 * SEED)
    try:
        eager, fused = program.run(flow), program.run(flow, wrapper)
    except Exception as error:
        error.add_note(str(program))
        raise
    assert_agree(program, fused, eager)
    assert_agree(program, fused, program.run(torch))
    assert _sharing(fused) == _sharing(eager), str(program)
    assert [x.stride() for x in fused] == [x.stride() for x in eager], str(program)


@pytest.mark.parametrize("first", range(0, INTERPRETED, 5 * BATCH))
def test_in_the_interpreter(first):
    for seed in range(first, first + 5 * BATCH):
        check(seed, interpreted)


@pytest.mark.parametrize("first", range(0, COMPILED, BATCH))
def test_as_machine_code(first, on_machine):
    on_machine(list(MACHINES)[first // BATCH % len(MACHINES)])
    for seed in range(first, first + BATCH):
        check(seed, flow.compile)
