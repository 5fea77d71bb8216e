"""Every op takes every dtype that it lists, and `precompile` lists every kernel that it needs."""

import random

import pytest

from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from flowjit.lowering import scheduler
from flowjit.tools.precompile import variants_for
from tests.support import ALL, FULL, MACHINES, SEED, by_tier, python, some
from tests.sweep import sweep


def units_needed(works, target):
    """What these would launch where nothing may be compiled, and so nothing is specialised."""
    programs = [work.program(target) for work in dict.fromkeys(works)]
    return {
        launch.variant
        for program in programs
        for launch in scheduler.schedule_program(program, target, 2, specialise=False)[1]
    }


@pytest.mark.filterwarnings("ignore:.*there are no degrees of freedom left")
@pytest.mark.parametrize("name", some(OPS, len(OPS)))
def test_precompile_lists_all_that_a_sweep_needs(name):
    """This compiles nothing, so it can take every op and dtype."""
    rng = random.Random(f"{SEED} {name}")
    # Matrices of each small order have kernels of their own.
    rounds = by_tier(2, 3, 10) * (6 if name.startswith("linalg.") else 1)
    for dtype in OPS[name].dtypes:
        other, (target, _) = rng.choice(ALL), rng.choice(list(MACHINES.values()))
        with dispatch_mode(mode := FakeMode()):
            sweep(name, dtype.name, other, rounds)
        listed = variants_for([name], [dtype, dtypes.by_name(other)], target)
        unlisted = [x.describe() for x in units_needed(mode.log, target) - listed.keys()]
        assert not unlisted, f"{dtype.name} with {other}: {unlisted[0]}"


HEADLINE_OPS = "masked_fill_ amin isnan linalg.inv getitem setitem matmul softmax add cumsum"


@pytest.mark.slow(period=2)
def test_after_precompile_any_size_runs_without_numba(empty_cache):
    rng = random.Random(SEED)
    ops = rng.sample(HEADLINE_OPS.split(), 3 if FULL else 1)
    names = ["float32", "bfloat16"] if FULL else ["float32"]
    python("-m", "flowjit", "precompile", *ops, *(f"--dtype={x}" for x in names), cache=empty_cache)
    command = "-m", "tests.sweep", ",".join(ops), ",".join(names)
    assert python(*command, cache=empty_cache, FLOWJIT_NO_COMPILE="1").stdout == "numba: False\n"


@pytest.mark.parametrize(
    ("message", "complaint"),
    [("neg: it is always refused", "no call of neg on int8 was valid"), ("oops", "does not name")],
)
def test_the_sweep_fails_an_op_that_only_raises(message, complaint, monkeypatch):
    def broken(input):
        raise RuntimeError(message)

    monkeypatch.setitem(OPS, "neg", OPS["neg"]._replace(function=broken))
    with pytest.raises(AssertionError, match=complaint):
        sweep("neg", "int8", "int8", rounds=2)
