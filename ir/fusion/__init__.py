"""Fuses the kernels of many ops. `fuse_program` gives the order of the passes."""

from flowjit.ir.fusion.convert import to_kernel, to_piece
from flowjit.ir.fusion.draft import Draft
from flowjit.ir.fusion.inline import inline
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.fusion.merge import merge
from flowjit.ir.fusion.prune import prune
from flowjit.ir.fusion.rename import rename_overwritten
from flowjit.ir.fusion.sweep import sweep
from flowjit.ir.kernel import Program
from flowjit.ir.verify import verify_program


def fuse_program(joined: Program, limits: Limits) -> Program:
    """Needs kernels without checks, over buffers that share no memory."""
    buffers = list(joined.buffers)
    pieces = [to_piece(kernel, number) for number, kernel in enumerate(joined.kernels)]
    pieces = prune(rename_overwritten(pieces, buffers), buffers)
    pieces = merge(inline(pieces, buffers, limits), buffers, limits)
    pieces = sweep(prune(pieces, buffers), buffers, limits)
    steps = tuple(to_kernel(x) if isinstance(x, Draft) else x.step for x in pieces)
    program = Program(tuple(buffers), steps)
    verify_program(program, after="fusion")
    return program
