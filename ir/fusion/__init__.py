"""Fuses the kernels of many ops. `fuse_program` gives the order of the passes."""

from flowjit.ir.fusion.convert import to_kernel, to_piece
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
    pieces = [to_piece(kernel, number) for number, kernel in enumerate(linked.kernels)]
    pieces = eliminate_dead_code(rename_overwritten(pieces, buffers), buffers)
    pieces = fuse_siblings(fuse_producers(pieces, buffers, limits), buffers, limits)
    pieces = form_tile_loops(eliminate_dead_code(pieces, buffers), buffers, limits)
    steps = tuple(to_kernel(x) if isinstance(x, FusionGroup) else x.step for x in pieces)
    program = Program(tuple(buffers), steps)
    verify_program(program, after="fusion")
    return program
