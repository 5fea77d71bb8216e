"""An op: a definition in the IR, and the memoised plans that run it.

A definition takes a graph value for each operand, then the op's attributes. It runs once for each
combination of layouts, so it is also where shapes and dtypes are checked.
"""

from __future__ import annotations

import random
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from flowjit.core import arguments, promotion
from flowjit.core.autograd_graph import requires_grad
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode
from flowjit.core.modes import active_modes
from flowjit.core.specialization import Key, Specialization, as_graph, check_writable
from flowjit.core.tensor import Operand, Tensor, has_values, rebind, view_of
from flowjit.core.vjp import NO_GRADIENT, OVERWRITES, Vjp
from flowjit.ir import affine, build
from flowjit.ir.cached_property import cached_property
from flowjit.ir.dtypes import DType
from flowjit.ir.graph import Graph, Input, Shape, Value
from flowjit.runtime.array import Layout, Strides
from flowjit.runtime.plan import Plan

Attributes = tuple[Hashable, ...]
Definition = Callable[..., Value | Graph]

# For each op. Planning one again costs a fraction of a millisecond.
_MAX_PLANS = 4096
_chooser = random.Random(0)
_all_ops: WeakSet[Op] = WeakSet()
on_forget_plans: list[Callable[[], None]] = []  # These clear the caches of plans in higher layers.


def contiguous(shape: Shape, operands: Sequence[Layout], *attributes: Any) -> Strides:
    return affine.row_major(shape)


def like_operands(shape: Shape, operands: Sequence[Layout], *attributes: Any) -> Strides:
    return promotion.strides_like(shape, operands)


def writing(target: Value, new: Value, *checks: Value) -> Graph:
    """What a definition returns if the op changes one of its operands."""
    assert isinstance(target, Input)
    return Graph(writes=((target, new),), checks=checks)


@dataclass(eq=False)
class Op:
    """`run` it with a tuple of attributes, then tensors and plain Python numbers."""

    name: str
    define: Definition
    strides: Callable[..., Strides] = contiguous
    # Makes the error for a failed check, from the operands and the attributes.
    explain: Callable[..., Exception] | None = None
    # Whether `out=` must have the result's very dtype.
    exact_out: bool = False
    # Whether the last operand is the address that the output goes to.
    placed_by_caller: bool = False
    # Whether the operand that it writes may overlap itself.
    target_may_repeat: bool = False
    # The name in the registry whose examples need all of this op's kernels, if not `name`.
    listed_as: str = ""
    precompile: str = ""  # The arguments with which it is precompiled, if it is not listed.
    vjp: Vjp | None = None
    plans: dict[Key, Plan] = field(default_factory=dict)
    # What serves in place of the plans while ops are diverted.
    stubs: dict[Key, Plan] = field(default_factory=dict)
    _specializations: dict[Key, Specialization] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _all_ops.add(self)

    def run(self, attributes: Attributes, *operands: Operand) -> Any:
        # A comprehension would double the time of a small op.
        key: Key = (attributes,)
        for x in operands:
            key += (x._layout if isinstance(x, Tensor) else type(x),)
        plan = (self.stubs if active_modes else self.plans).get(key)
        if plan is None:
            plan = self.specialize(key).call
        return plan(*operands)

    def specialize(self, key: Key) -> Specialization:
        found = self._specializations.get(key)
        if found is None:
            if len(self._specializations) >= _MAX_PLANS:
                # At random, so that a program which cycles through too many still finds most.
                for old in _chooser.sample(list(self._specializations), _MAX_PLANS // 16):
                    self._specializations.pop(old, None)
                    self.plans.pop(old, None)
                    self.stubs.pop(old, None)
            found = self._specializations[key] = Specialization(self, key)
        return found

    def forget(self) -> None:
        self.plans.clear()
        self.stubs.clear()
        self._specializations.clear()

    @cached_property
    def writer(self) -> Op:
        """This op with one more operand at the front, which receives the result."""

        def define(target: Value, *rest: Any) -> Graph:
            graph = as_graph(self.define(*rest))
            (result,) = graph.outputs
            self.check_dtype(result, target)
            check_same_shape(self.name, result.shape, target.shape)
            if result.dtype is not target.dtype:
                result = build.cast(build.materialize(result), target.dtype)
            return writing(target, build.update(target, result), *graph.checks)

        explain = self.explain
        for_writer = explain and (lambda target, *rest: explain(*rest))
        vjp = self.vjp and self.vjp.with_target()
        if self.vjp is NO_GRADIENT:
            vjp = OVERWRITES
        return Op(self.name, define, explain=for_writer, listed_as=self.listed_as, vjp=vjp)

    @cached_property
    def checker(self) -> Op:
        """This op's checks alone."""

        def define(*operands: Any) -> Graph:
            return Graph(checks=as_graph(self.define(*operands)).checks)

        listed_as = self.listed_as
        return Op(self.name, define, explain=self.explain, listed_as=listed_as, vjp=NO_GRADIENT)

    def check_dtype(self, result: Value | Layout, target: Value | Layout) -> None:
        check_cast(self.name, result.dtype, target.dtype, self.exact_out)

    def into(self, out: Tensor | None, attributes: Attributes, *operands: Operand) -> Tensor:
        """The `out=` form."""
        if out is not None:
            target = arguments.tensor(self.name, "out", out)._layout
            if self.vjp is not NO_GRADIENT:
                refuse_gradient(self.name, out, *operands)
            kinds = [x._layout if isinstance(x, Tensor) else type(x) for x in operands]
            (wanted,) = self.specialize((attributes, *kinds)).outputs
            if wanted.shape == target.shape:
                self.writer.run(attributes, out, *operands)
                return out
            self.check_dtype(wanted, target)
        result: Tensor = self.run(attributes, *operands)
        return result if out is None else deliver(self.name, result, out)


def refuse_gradient(op: str, *operands: object) -> None:
    if mode.enabled and any(map(requires_grad, operands)):
        raise RuntimeError(f"{op}: out= does not support gradients, but an argument requires grad")


def check_cast(op: str, result: DType, target: DType, exact: bool = False) -> None:
    if result is not target and (exact or not promotion.can_cast(result, target)):
        raise RuntimeError(
            f"{op}: a {result.name} result cannot be written to a {target.name} tensor"
        )


def check_same_shape(op: str, result: tuple[int, ...], target: tuple[int, ...]) -> None:
    if result != target:
        raise InvalidError(
            f"{op}: a result of shape {list(result)} cannot be written in place to a tensor of "
            f"shape {list(target)}"
        )


def check_out(op: str, out: Tensor, result: Layout) -> None:
    """Raises if `deliver` would."""
    check_writable(op, out._layout, may_repeat=out._layout.shape != result.shape)
    if out._layout.device != result.device:
        raise RuntimeError(f"{op}: out is on {out.device}, but the result is on {result.device}")


def deliver(op: str, result: Tensor, out: Tensor) -> Tensor:
    """Put a finished result in `out`. One of another shape keeps its memory if there is enough."""
    wanted, given = result._layout, out._layout
    check_out(op, out, wanted)
    refuse_gradient(op, result, out)
    if given.shape == wanted.shape:
        return out.copy_(result)
    if not has_values(result):
        return result.to(given.dtype)
    if given.numel:
        text = f"{op}: out had shape {list(given.shape)}, and was resized to {list(wanted.shape)}"
        warnings.warn(text, stacklevel=4)
    if out.storage_offset() + wanted.numel <= out._storage.nbytes // given.dtype.itemsize:
        rebind(out, view_of(out, wanted.shape, wanted.strides).copy_(result))
    else:
        rebind(out, result.to(given.dtype))
    return out


def forget_plans() -> None:
    """Call this when a setting that plans depend on changes."""
    for op in list(_all_ops):
        op.forget()
    for clear in on_forget_plans:
        clear()
