"""Random programs give the same when compiled, in eager mode and in PyTorch."""

import random
import re
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.compiler.fake_mode import LoggingMode
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import Specialization
from flowjit.core.registry import OPS
from flowjit.runtime.storage import original
from tests.interpreted import interpreted
from tests.pytorch.forms import FORMS
from tests.pytorch.programs import random_program
from tests.rebinding import checking
from tests.support import FULL, MACHINES, SEED, SOAK

# How many programs each test has at a seed: in the standard tier, the full tier and the soak. Last
# comes the number of those from which the first two take a sample.
INTERPRETED, COMPILED = (200, 2_000, 100_000, 20_000), (20, 100, 2_000, 500)
RESIZED, RESIZED_COMPILED = (10, 60, 500, 60), (1, 12, 20, 40)


def batches(counts, size):
    """Only the soak has new programs at a new seed. Other runs sample some that have passed.

    Once in a long while a new program is ill-conditioned, which must not fail an unrelated commit.
    """
    standard, full, soaked, known = counts
    if SOAK:
        seeds = range(10**6 * SEED, 10**6 * SEED + soaked)
    else:
        start = random.Random(SEED).randrange(known)
        seeds = [(start + k) % known for k in range(full if FULL else standard)]
    return [seeds[k : k + size] for k in range(0, len(seeds), size)]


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


def check(seed, wrapper, eagerly_too=True, sizes=None):
    program = random_program(seed, sizes)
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
    # PyTorch draws other numbers, so `tests/flowjit/distributions` compares these with SciPy.
    called |= {"poisson", "binomial", "_standard_gamma", "_standard_gamma_grad"}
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
@pytest.mark.parametrize("seeds", batches(INTERPRETED, 50), ids=lambda x: x[0])
def test_in_the_interpreter(seeds):
    for seed in seeds:
        check(seed, interpreted, eagerly_too=seed % 10 == 0)


@pytest.mark.parametrize("seeds", batches(COMPILED, 10), ids=lambda x: x[0])
def test_as_machine_code(seeds, on_machine):
    on_machine(list(MACHINES)[seeds[0] // 10 % len(MACHINES)])
    for seed in seeds:
        check(seed, flow.compile)


# The schedules and fusion change course at these lengths.
THRESHOLDS = [7, 8, 16, 32, 48, 64, 128, 256, 384, 512, 1024, 2048, 4096]


def shapes(seed, thresholds, count):
    """Four shapes from which templates are made, and then those that might break them."""
    rng = random.Random(seed)
    found = [(2, 3, 19), (3, 5, 21), (4, 6, 22), (2, 5, 23), (3, 4, 26), (5, 5, 5), (3, 3, 27)]
    found += [(1, 4, 25), (3, 1, 20), (4, 3, 1), (0, 3, 24), (2, 4, 0), (4, 2, 8), (2, 6, 18)]
    for n in sorted(rng.sample(thresholds, count)):
        found += [(rng.randint(2, 4), rng.randint(2, 6), n + d) for d in (-1, 0, 1)]
    return found


@pytest.mark.mostly_interpreted(period=None)
@pytest.mark.parametrize("seeds", batches(RESIZED, 10), ids=lambda x: x[0])
def test_a_sequence_of_shapes_in_the_interpreter(seeds):
    """Each plan that a template gives for the ops and the traces must equal a fresh one."""
    mode = LoggingMode()
    for seed in seeds:
        for sizes in shapes(seed, THRESHOLDS[:6], 2):
            run = partial(check, seed, eagerly_too=False, sizes=sizes)
            run(partial(interpreted, log=mode.log))
            with dispatch_mode(mode):
                run(lambda function: function)
    with checking() as checker:
        for work in dict.fromkeys(mode.log):
            checker.check(work)
    assert checker.counts[Specialization, "rebound"] and checker.counts[CompiledTrace, "rebound"]


@pytest.mark.parametrize("seed", [seed for (seed,) in batches(RESIZED_COMPILED, 1)])
def test_a_sequence_of_shapes_as_machine_code(seed):
    for sizes in shapes(seed, THRESHOLDS, len(THRESHOLDS) if FULL else 4):
        check(seed, flow.compile, sizes=sizes)
