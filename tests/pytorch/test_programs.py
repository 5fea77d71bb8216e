"""Random programs give the same when compiled, in eager mode and in PyTorch."""

import os
import random
import re
from itertools import combinations

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.core.registry import OPS
from flowjit.runtime.storage import original
from tests.interpreted import interpreted
from tests.pytorch.forms import FORMS
from tests.pytorch.programs import random_program
from tests.support import FULL, MACHINES, SEED

BATCH = 10
SOAK = os.environ.get("FLOWJIT_TEST_SOAK") == "1"
SOAKED = 100_000, 3_000
INTERPRETED, COMPILED = SOAKED if SOAK else (2_000, 80) if FULL else (300, 20)


def numbers(first, count, soaked):
    """Only the soak has new programs at a new seed. Other runs sample those of its seed 0.

    Once in a long while a new program is ill-conditioned, which must not fail an unrelated commit.
    """
    if SOAK:
        return range(first + 10**6 * SEED, first + 10**6 * SEED + count)
    start = random.Random(SEED).randrange(soaked)
    return [(start + k) % soaked for k in range(first, first + count)]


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
            largest = abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, 0, 2e-4 * (1 + largest), err_msg=message)
        else:
            np.testing.assert_array_equal(ours, theirs, message)


def check(seed, wrapper, eagerly_too=True):
    program = random_program(seed)
    try:
        fused, eager = program.run(flow, wrapper), eagerly_too and program.run(flow)
    except Exception as error:
        error.add_note(str(program))
        raise
    assert_agree(program, fused, program.run(torch))
    if eager:
        assert_agree(program, fused, eager)
        assert _sharing(fused) == _sharing(eager), str(program)
        assert [x.stride() for x in fused] == [x.stride() for x in eager], str(program)


def test_the_forms_name_every_op():
    called = {name for form in FORMS for name in re.findall(r"(\w+)[(']", form.text)}
    # The generator writes these itself.
    called |= {"copy", "getitem", "setitem", "arange"}
    modules = torch, torch.linalg, torch.special, torch.nn.functional, torch.Tensor
    missing = {name.split(".")[-1] for name in OPS} - called
    missing = {name for name in missing if any(hasattr(x, name) for x in modules)}
    assert not missing, f"add a call of {missing} to tests/pytorch/forms.py"


def test_pytorch_accepts_the_forms():
    """The generator drops a line that PyTorch refuses, so a mistyped one would test nothing."""
    unused = set(FORMS)
    for seed in range(20_000 if FULL else 400):
        unused -= random_program(seed).forms
        if not unused:
            break
    assert len(unused) <= (0 if FULL else len(FORMS) // 5), unused


@pytest.mark.mostly_interpreted(period=None)
@pytest.mark.parametrize("first", range(0, INTERPRETED, 5 * BATCH))
def test_in_the_interpreter(first):
    for seed in numbers(first, 5 * BATCH, SOAKED[0]):
        check(seed, interpreted, eagerly_too=seed % 10 == 0)


@pytest.mark.parametrize("first", range(0, COMPILED, BATCH))
def test_as_machine_code(first, on_machine):
    on_machine(list(MACHINES)[(SEED + first // BATCH) % len(MACHINES)])
    for seed in numbers(first, BATCH, SOAKED[1]):
        check(seed, flow.compile)
