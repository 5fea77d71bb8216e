"""Makes the error for a graph's check that a kernel has found to fail.

The kernel does not say where. The IR interpreter finds the element, so that no kernel is compiled.
"""

from collections.abc import Sequence
from typing import Any

from flowjit.core import host
from flowjit.core.errors import check_error
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.transfer import readable
from flowjit.ir import dtypes
from flowjit.ir import graph as g


def _values(tensor: Tensor) -> Any:
    return host.raw_values(readable(tensor)).view(dtypes.to_numpy(tensor._layout.dtype))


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
