"""A dispatch mode that runs each op at every level of the IR too, and compares the results."""

import flowjit as flow
from flowjit.compiler.fake_mode import LoggingMode
from flowjit.ir.interpreter.graph import run_graph
from flowjit.ir.kernel import RoutineKernel
from flowjit.lowering import scheduler
from tests.stages import assert_same_outcome, lower, run_as_kernels, run_as_loops


class CheckingMode(LoggingMode):
    """Checks each launch against the interpreter, which also checks every access's bounds."""

    def __init__(self, target):
        super().__init__()
        self.target, self.launches = target, []

    def run(self, work, operands):
        graph = work.graph
        data = [x.numpy().copy("K") if isinstance(x, flow.Tensor) else x for x in operands]
        result = super().run(work, operands)
        program = lower(graph, data)
        if any(isinstance(x, RoutineKernel) and max(x.lengths) > 1000 for x in program.kernels):
            # The interpreter takes a routine one element at a time. The tests of linalg and of
            # ordering compare large ones with NumPy.
            return result
        self.launches += scheduler.schedule_program(program, self.target, threads=2)[1]
        expected = run_graph(graph, data)
        assert_same_outcome(run_as_kernels(graph, data), expected)
        assert_same_outcome(run_as_loops(graph, data, self.target), expected)
        # Several index arrays address a table whose rows overlap, which its copy does not show.
        overlaps = any(operands[k].numel() > len(operands[k]._layout.span()) for k in work.written)
        if not work.op.placed_by_caller and not overlaps:
            outputs = (result if isinstance(result, tuple) else [result])[: len(graph.outputs)]
            written = {k: operands[k].numpy() for k in work.written}
            reals = [flow.view_as_real(x) if x.is_complex() else x for x in outputs]
            assert_same_outcome((0, [x.numpy() for x in reals], written), expected)
        return result
