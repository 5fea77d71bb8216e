"""Random programs give the same bits once native code replays their ops."""

import pytest

import flowjit as flow
from flowjit.core.op import forget_plans
from tests.pytorch.programs import random_program
from tests.support import SEED, by_tier


def outcome(program):
    tensors = program.run(flow)
    sharing = [[a._storage is b._storage for b in tensors] for a in tensors]
    return sharing, [(repr(x.tolist()), x.dtype, x.stride(), x.requires_grad) for x in tensors]


@pytest.mark.mostly_interpreted(period=None)
@pytest.mark.parametrize("first", range(0, by_tier(10, 30, 200), 10))
def test_a_program_gives_the_same_at_every_step(first):
    forget_plans()
    for seed in range(first, first + 10):
        program = random_program(1000 * SEED + seed)
        expected = outcome(program)
        for _ in range(3):
            flow.ones((), requires_grad=True).backward()  # A call that recurs after it is logged.
            assert outcome(program) == expected, str(program)
