"""Kernel fusion for `flow.compile`. `PASSES` gives the order of the passes.

Each pass takes the steps, the buffers and the target's limits, and returns new steps that leave
the same values in the inputs and outputs. It may add temporaries to the buffers, or shrink them.
"""

from collections.abc import Callable, Iterator, Sequence

from flowjit.ir.fusion.attention import fuse_attention
from flowjit.ir.fusion.convert import to_program, to_steps
from flowjit.ir.fusion.dce import eliminate_dead_code
from flowjit.ir.fusion.group import Step
from flowjit.ir.fusion.horizontal import fuse_horizontally
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.fusion.producer import fuse_producers
from flowjit.ir.fusion.rename import rename_overwritten
from flowjit.ir.fusion.sibling import fuse_siblings
from flowjit.ir.fusion.tile_loop import form_tile_loops
from flowjit.ir.kernel import Memory, Program
from flowjit.ir.scalar import IRError
from flowjit.ir.verify import verify_program

Pass = Callable[[list[Step], list[Memory], Limits], list[Step]]

PASSES = (
    rename_overwritten,
    eliminate_dead_code,
    fuse_producers,
    fuse_siblings,
    eliminate_dead_code,
    fuse_attention,
    form_tile_loops,
    fuse_horizontally,
)


def fuse_program(linked: Program, limits: Limits, passes: Sequence[Pass] = ()) -> Program:
    """Needs kernels with merged axes, over buffers that share no memory."""
    steps, buffers = to_steps(linked), list(linked.buffers)
    for run in passes or PASSES:
        steps = run(steps, buffers, limits)
    program = to_program(steps, buffers)
    try:
        verify_program(program, after="fusion")
    except IRError:
        list(after_each_pass(linked, limits))  # Raises again, naming the pass that is at fault.
        raise
    return program


def after_each_pass(linked: Program, limits: Limits) -> Iterator[tuple[str, Program]]:
    """Fuses as `fuse_program` does, but yields each pass's name and its verified result."""
    verify_program(linked, after="linking")
    steps, buffers = to_steps(linked), list(linked.buffers)
    for run in PASSES:
        steps = run(steps, buffers, limits)
        program = to_program(steps, buffers)
        verify_program(program, after=run.__name__)
        yield run.__name__, program
