"""Makes the error for a graph's check that a kernel has found to fail.

The kernel does not say where. The IR interpreter finds the element, so that no kernel is compiled.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowjit.core.errors import check_error
from flowjit.core.tensor import Operand, Tensor, view_of, wrap
from flowjit.core.transfer import copy_to_device, readable
from flowjit.ir import dtypes
from flowjit.ir import graph as g


def _values(tensor: Tensor) -> Any:
    layout = tensor._layout.lowered
    span = layout.span()
    memory = view_of(wrap(tensor._storage, layout, tensor._offset), (len(span),), (1,), span.start)
    memory = readable(copy_to_device("cpu", memory, "cpu"))
    flat = np.frombuffer(
        ctypes.string_at(memory._address, memory.nbytes), dtypes.to_numpy(layout.dtype)
    )
    steps = [stride * flat.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, flat.dtype, flat, -span.start * flat.itemsize, steps)


def failed_check(graph: g.Graph, operands: Sequence[Operand], result: Tensor | None) -> Exception:
    """`result` is that of the routine which the checks read, if they read one."""
    from flowjit.ir.interpreter.graph import evaluate

    for check in graph.checks:
        if len(graph.checks) == len(check.sources) == 1:
            return check_error(check.error, check.message, ())
        known: dict[g.Value, Any] = {}
        for value in g.topological([check]):
            if isinstance(value, g.Result) and result is not None:
                known[value] = result
            elif isinstance(value, g.Input) and result is None:
                known[value] = operands[value.position]
        arrays: dict[g.Value, Any] = {value: _values(x) for value, x in known.items()}
        holds, *shown = evaluate(check.sources, operands, arrays)
        if not holds.all():
            first = holds.argmin()
            return check_error(check.error, check.message, [int(x.flat[first]) for x in shown])
    return RuntimeError("a tensor was changed while an op was checking it")
