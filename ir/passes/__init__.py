"""Passes over one op's IR. `to_kernels` gives the order of those from a graph to kernels."""

from flowjit.ir.graph import Graph
from flowjit.ir.kernel import Program, Strides
from flowjit.ir.passes.form_kernels import form_kernels
from flowjit.ir.passes.form_single_kernel import form_single_kernel
from flowjit.ir.passes.merge_axes import merge_axes
from flowjit.ir.passes.plan_buffers import plan_buffers
from flowjit.ir.verify import verify_graph, verify_program


def to_kernels(graph: Graph, inputs: dict[int, Strides], outputs: tuple[Strides, ...]) -> Program:
    """Lowers `graph` for the given strides of its inputs (by position) and of its outputs."""
    verify_graph(graph, after="building")
    if graph.single_kernel:
        program = merge_axes(form_single_kernel(graph, inputs, outputs))
    else:
        program = merge_axes(plan_buffers(graph, form_kernels(graph), inputs, outputs))
    verify_program(program, after="merge_axes")
    return program
