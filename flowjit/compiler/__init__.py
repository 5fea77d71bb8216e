"""`flow.compile`: traces the ops of a function, and runs them as one fused program."""

from flowjit.compiler.controls import (
    allow_in_graph,
    cudagraph_mark_step_begin,
    disable,
    is_compiling,
    reset,
)
from flowjit.core.modes import is_exporting

__all__ = [
    "allow_in_graph",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_exporting",
    "reset",
]
