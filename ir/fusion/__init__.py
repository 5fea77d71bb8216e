"""Fuses the kernels of many ops. `fuse_program` gives the order of the passes."""

from flowjit.ir.fusion.convert import to_kernel, to_step
from flowjit.ir.fusion.dce import eliminate_dead_code
from flowjit.ir.fusion.group import FusionGroup
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.fusion.producer import fuse_producers
from flowjit.ir.fusion.rename import rename_overwritten
from flowjit.ir.fusion.sibling import fuse_siblings
from flowjit.ir.fusion.tile_loop import form_tile_loops
from flowjit.ir.kernel import Program
from flowjit.ir.verify import verify_program


def fuse_program(linked: Program, limits: Limits) -> Program:
    """Needs kernels without checks, over buffers that share no memory."""
    buffers = list(linked.buffers)
    steps = [to_step(kernel, number) for number, kernel in enumerate(linked.kernels)]
    steps = eliminate_dead_code(rename_overwritten(steps, buffers), buffers)
    steps = fuse_siblings(fuse_producers(steps, buffers, limits), buffers, limits)
    steps = form_tile_loops(eliminate_dead_code(steps, buffers), buffers, limits)
    steps = tuple(to_kernel(x) if isinstance(x, FusionGroup) else x.original for x in steps)
    program = Program(tuple(buffers), steps)
    verify_program(program, after="fusion")
    return program
