"""Cuts an ATen graph into flowjit's programs, and the ops between them that PyTorch runs.

A view, or arithmetic on sizes, costs nothing, so it is repeated on each side that reads it. Thus a
result that is a view in PyTorch's graph is a view of the same tensor here.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch.fx import Graph, GraphModule, Node

from flowjit.ir.scalar import postorder
from flowjit.pytorch import table
from flowjit.pytorch.segment import Segment
from flowjit.pytorch.steps import Checker, has_gaps
from flowjit.pytorch.tensors import is_dense

# These check what PyTorch assumed of a size, and compute nothing.
_ASSERTIONS = "_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size"


class _Partition:
    def __init__(self, graph: Graph) -> None:
        self.light: set[Node] = set()
        self.segment_of: dict[Node, int] = {}
        self.missing: dict[str, None] = {}
        checker, number = Checker(), 0
        reads_gaps = any("as_strided" in str(x.target) for x in graph.nodes)
        for node in (x for x in graph.nodes if x.op == "call_function"):
            if node.target is operator.getitem:
                self._follow(node, node.all_input_nodes[0])
            elif getattr(node.target, "_opname", "") in _ASSERTIONS:
                number += 1
            elif objection := checker.objection(node):
                self.missing[objection], number = None, number + 1
            elif self._is_light(node):
                self.light.add(node)
            elif isinstance(value := node.meta.get("val"), torch.Tensor) and (
                has_gaps(node) if reads_gaps else not is_dense(value)
            ):
                self.missing[f"{node.target} (its result has gaps)"], number = None, number + 1
            else:
                self.segment_of[node] = number

    def _follow(self, node: Node, source: Node) -> None:
        if source in self.light:
            self.light.add(node)
        elif source in self.segment_of:
            self.segment_of[node] = self.segment_of[source]

    def _is_light(self, node: Node) -> bool:
        """A program returns the size of a tensor of its own, which it then need not store."""
        if not isinstance(node.target, torch._ops.OpOverload):
            return True
        if node.target in table.SIZE_FUNCTIONS:
            return not any(x in self.segment_of for x in self.reached([node]))
        return bool(node.target.is_view)

    def reached(self, nodes: Iterable[Node]) -> list[Node]:
        """Their inputs, and the inputs of the light nodes among those, in order."""
        roots = [x for node in nodes for x in node.all_input_nodes]
        return postorder(roots, lambda x: x.all_input_nodes if x in self.light else ())


def partitioned(module: GraphModule) -> tuple[GraphModule, list[str]]:
    """A module that computes the same, and the ops that cannot be converted."""
    own, nodes = _Partition(module.graph), list(module.graph.nodes)
    members: dict[int | None, list[Node]] = defaultdict(list)
    for node in (x for x in nodes if x not in own.light):
        members[own.segment_of.get(node)].append(node)
    shared = {
        x for k, users in members.items() for x in own.reached(users) if own.segment_of.get(x) != k
    }
    graph, copies = Graph(), dict[Node, Node]()

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    def add_segment(computed: list[Node]) -> None:
        reached = own.reached(computed)
        inside = {*computed, *own.light.intersection(reached)}
        inputs = [x for x in reached if x not in inside]
        outputs = [x for x in computed if x in shared]
        tensors = [x for x in inputs if isinstance(x.meta.get("val"), torch.Tensor)]
        numbers = [x for x in inputs if not isinstance(x.meta.get("val"), torch.Tensor)]
        segment = Segment([x for x in nodes if x in inside], tensors, numbers, outputs)
        call = graph.call_function(segment.run, tuple(map(copy, (*tensors, *numbers))))
        copies.update(
            (x, graph.call_function(operator.getitem, (call, k))) for k, x in enumerate(outputs)
        )

    for node in (x for x in nodes if x not in own.light):
        if node not in own.segment_of:
            copy(node)
        elif node is members[own.segment_of[node]][-1]:
            add_segment(members[own.segment_of[node]])
    return GraphModule(module, graph), list(own.missing)
