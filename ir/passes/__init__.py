"""Passes over one op's IR. `to_kernels` gives the order of those from a graph to kernels."""

from flowjit.ir.graph import Contract, Graph
from flowjit.ir.kernel import Program, Strides
from flowjit.ir.passes.form_kernels import form_kernels
from flowjit.ir.passes.form_single_kernel import form_single_kernel
from flowjit.ir.passes.merge_axes import merge_axes
from flowjit.ir.passes.plan_buffers import plan_buffers
from flowjit.ir.verify import verify_graph, verify_program


def to_kernels(graph: Graph, inputs: dict[int, Strides], outputs: tuple[Strides, ...]) -> Program:
    """Lowers `graph` for the given strides of its inputs (by position) and of its outputs."""
    verify_graph(graph, after="building")
    # An attention kernel has no empty axis, since not all of its stages have each.
    domains = (x.sources[0].shape for x in graph.values if isinstance(x, Contract))
    if graph.single_kernel and not any(0 in shape for shape in domains):
        program = merge_axes(form_single_kernel(graph, inputs, outputs))
    else:
        program = merge_axes(plan_buffers(graph, form_kernels(graph), inputs, outputs))
    verify_program(program, after="merge_axes")
    return program
