"""The autograd graph's data: nodes, the edges that point to them, hooks and view geometries.

`Tensor` refers to these, so they cannot name it, and tensors are typed as `Any` here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import ref

from flowjit.core.vjp import SavePlan, Vjp
from flowjit.ir import affine
from flowjit.ir.sizes import Span
from flowjit.runtime import cpython
from flowjit.runtime.array import Array, Layout, Shape, Strides
from flowjit.runtime.native import object_abi


class _NativeTemplate:
    __slots__ = object_abi.TEMPLATE_SLOTS


class NodeTemplate(_NativeTemplate):
    """What the nodes of an op have in common, at one combination of layouts and attributes."""

    __slots__ = ("constants", "inputs", "is_conjugated", "is_reused", "label", "names", "plan")

    def __init__(self, label: str, plan: SavePlan) -> None:
        self.label, self.plan = label, plan  # The op's name, and what its rules need.
        # For each edge, the position of its operand and that operand's layout, or None.
        self.operands: tuple[int | None, ...] = tuple(plan.operands)
        self.inputs: Sequence[Layout | None] = ()
        self.outputs: tuple[Layout, ...] = ()  # Of the differentiable results, once they are known.
        self.constants: dict[str, Any] = {}  # The saved attributes and shapes, by name.
        # What each node saves: the positions of the operands and results, and the rules' names for
        # them.
        self.saved_operands: tuple[int, ...] = ()
        self.saved_results = tuple([k for _, k in plan.results])
        self.names: Sequence[str] = ()
        self.is_reused = False  # Whether later calls get it too. Only then is its VJP replayed.
        self.is_conjugated = False  # Whether the gradients are, before and after its rules.
        self.replays: Any = None  # The `ReplayCache` of its VJP, which the engine makes.

    def set_outputs(self, results: Sequence[Layout]) -> bool:
        """Returns whether an op with these results has a gradient."""
        if results and results[0].dtype.is_differentiable:
            self.outputs = tuple(results[: self.plan.vjp.outputs])
        return bool(self.outputs)

    def name(self) -> str:
        words = self.label.replace(".", "_").split("_")
        return "".join(word[:1].upper() + word[1:] for word in words) + "Backward"


# The template of a leaf's node, which runs no rule. The engine adds its gradient to `grad`.
LEAF = NodeTemplate("accumulate", Vjp("").save_plan("accumulate", ()))


class Node:
    """One step of the backward pass: a tensor's `grad_fn`.

    `make_node` builds one, and so does `flowjit.runtime.native.recording`.
    """

    __slots__ = object_abi.NODE_SLOTS

    template: NodeTemplate
    edges: tuple[Edge | None, ...]  # Where the gradient of each operand goes.
    outputs: tuple[Layout, ...]  # Of the op's differentiable results.
    saved: tuple[Any, ...] | None  # What the template names, or None once that has been freed.
    sequence: int  # Creation order: higher than that of every node that `edges` point to.
    traced: bool  # Whether the op ran under `flowjit.compile`. If so, its backward is fused too.
    # Each hook with the output that it is for.
    hooks: dict[object, tuple[int, Callable[[Any], Any]]] | None
    retains: dict[int, ref[Any]] | None  # By output, the tensor whose `grad` receives its gradient.

    def name(self) -> str:
        return self.template.name()

    def __repr__(self) -> str:
        return f"<{self.name()}>"


Edge: TypeAlias = tuple[Node, int]  # A node, and the number of one of its outputs.


class SavedTensor(Array):
    """A tensor that a rule needs, and its version.

    For a result of the node itself, only the number of the `output` is kept. Its edge would make a
    reference cycle.
    """

    __slots__ = object_abi.SAVED_TENSOR_SLOTS

    edge: Edge | None
    output: int | None
    version: int


class SavedTuple(tuple[Any, ...]):
    """A saved tuple, in which each tensor is a `SavedTensor`."""

    __slots__ = ()


cpython.default_to_none(Node, ["saved", "hooks", "retains"])
cpython.default_to_none(SavedTensor, ["edge", "output"])


class RemovableHandle:
    """Adds a hook to `hooks`, until it is removed or its `with` block ends."""

    def __init__(self, hooks: dict[object, Any], hook: object, prepend: bool = False) -> None:
        self._hooks, self._key = hooks, object()
        later = list(hooks) if prepend else ()
        hooks[self._key] = hook
        for key in later:
            hooks[key] = hooks.pop(key)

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
    # Whether the tensor is complex, and this is the geometry of its `view_as_real`.
    in_pairs: bool = False

    def span(self) -> Span:
        around = affine.span(self.shape, self.strides)
        return Span(around.start + self.offset, around.stop + self.offset)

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
