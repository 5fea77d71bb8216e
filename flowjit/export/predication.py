"""Predication: a routine skips the statements that a failed bounds check guards, and goes on.

A GPU's routine cannot end its launch, as the CPU's does. Needs routines from `check_bounds`, whose
tests guard only the rest of their own block. Guarantees that no routine fails, and that none leaves
its buffers. Only a malformed program can fail a test, and its results are then unspecified.
"""

from dataclasses import replace
from functools import lru_cache

from flowjit.ir import loops
from flowjit.ir.kernel import Program, RoutineKernel
from flowjit.ir.loops import Block, Routine


def _predicated(block: Block) -> Block:
    done: list[loops.Statement] = []
    for k, s in enumerate(block):
        if isinstance(s, loops.Fail):
            break
        if isinstance(s, loops.If) and s.then == (loops.Fail(),) and not s.otherwise:
            return (*done, loops.If(~s.condition, _predicated(block[k + 1 :])))
        done.append(loops.map_blocks(s, _predicated))
    return tuple(done)


@lru_cache(maxsize=256)
def _routine(routine: Routine) -> Routine:
    return replace(routine, body=_predicated(routine.body))


def predicate_routines(program: Program) -> Program:
    steps = (
        replace(x, routine=_routine(x.routine), status=0) if isinstance(x, RoutineKernel) else x
        for x in program.steps
    )
    return Program(program.buffers, tuple(steps))
