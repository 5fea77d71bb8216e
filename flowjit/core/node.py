"""The autograd graph's data: nodes, the edges that point to them, hooks and view geometries.

`Tensor` refers to these, so they cannot name it, and tensors are typed as `Any` here.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import ref

from flowjit.core.vjp import SavePlan, Vjp
from flowjit.ir import affine
from flowjit.runtime.array import Layout, Shape, Strides

# The plan of a leaf's node, which runs no rule. The engine adds its gradient to the leaf's `grad`.
LEAF = Vjp("").save_plan("accumulate", ())


@dataclass(slots=True, init=False, repr=False, eq=False)
class Node:
    """One step of the backward pass: a tensor's `grad_fn`. Only `make_node` builds one."""

    label: str  # The op's name.
    plan: SavePlan
    edges: list[Edge | None]  # Where the gradient of each operand goes.
    outputs: list[Layout]  # Of the op's differentiable results.
    saved: dict[Any, Any] | None  # The saved tensors by name, or None once they have been freed.
    attributes: dict[str, Any]  # The other saved values, such as numbers and shapes.
    sequence: int  # Creation order: higher than that of every node that `edges` point to.
    traced: bool  # Whether the op ran under `flowjit.compile`. If so, its backward is fused too.
    hooks: dict[object, tuple[int, Callable[[Any], Any]]]  # Each with the output that it is for.
    retains: dict[int, ref[Any]]  # By output, the tensor whose `grad` receives its gradient.

    def name(self) -> str:
        words = self.label.replace(".", "_").split("_")
        return "".join(word[:1].upper() + word[1:] for word in words) + "Backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Edge(NamedTuple):
    node: Node
    output: int


class RemovableHandle:
    """Adds a hook to `hooks`, until it is removed or its `with` block ends."""

    def __init__(self, hooks: dict[object, Any], hook: object) -> None:
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class ViewGeometry(NamedTuple):
    """The arguments of `as_strided` that select a view from a flat array."""

    shape: Shape
    strides: Strides
    offset: int

    def span(self) -> range:
        around = affine.span(self.shape, self.strides)
        return range(around.start + self.offset, around.stop + self.offset)

    def order(self) -> list[int]:
        """The dimensions, outermost first."""
        return sorted(range(len(self.shape)), key=lambda dim: -abs(self.strides[dim]))

    def is_dense(self) -> bool:
        order = self.order()
        return affine.is_row_major([self.shape[d] for d in order], [self.strides[d] for d in order])

    def may_overlap(self) -> bool:
        return affine.may_overlap(self.shape, self.strides)


class AliasGuard(NamedTuple):
    """Marks a result of a `Function` that aliases another tensor in a way that the graph does not
    describe. A write to that memory would give a wrong gradient, so it raises."""

    function: str
    version: int

    def error(self, how: str) -> RuntimeError:
        return RuntimeError(
            f"a result of {self.function} shares memory with an input or another result, and {how} "
            "in place, which would give a wrong gradient; return a clone() from forward"
        )
