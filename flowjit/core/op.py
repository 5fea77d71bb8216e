"""An op: a definition in the IR, and the memoised plans that run it.

A definition takes a graph value for each operand, then the op's attributes. It runs once for each
combination of layouts, so it is also where shapes and dtypes are checked.
"""

from __future__ import annotations

import random
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NoReturn
from weakref import WeakSet

from flowjit.core import arguments, promotion
from flowjit.core.derivative import NO_GRADIENT, OVERWRITES, Derivative
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode
from flowjit.core.history import is_tracked
from flowjit.core.interception import current, interceptors
from flowjit.core.tensor import Operand, Tensor, no_memory, rebind, view_of
from flowjit.core.transfer import moved
from flowjit.ir import affine, build
from flowjit.ir.graph import Graph, Input, Shape, Value
from flowjit.ir.kernel import Program
from flowjit.ir.passes import to_kernels
from flowjit.runtime.array import READ_ONLY, STAND_IN, TRACKED, Layout, Strides, layout
from flowjit.runtime.cuda.plan import CudaPlan
from flowjit.runtime.kernels import Need
from flowjit.runtime.plan import Plan, Signature, make_plan

Attributes = tuple[Hashable, ...]
# The attributes, then each tensor's layout or each number's type.
Key = tuple[Any, ...]
Definition = Callable[..., Value | Graph]

# For each op. Planning one again costs a fraction of a millisecond.
_MAX_PLANS = 4096
_chooser = random.Random(0)
_all_ops: WeakSet[Op] = WeakSet()


def contiguous(shape: Shape, operands: Sequence[Layout], *attributes: Any) -> Strides:
    return affine.row_major(shape)


def like_operands(shape: Shape, operands: Sequence[Layout], *attributes: Any) -> Strides:
    return promotion.strides_like(shape, operands)


def writing(target: Value, new: Value, *checks: Value) -> Graph:
    """What a definition returns if the op changes one of its operands."""
    assert isinstance(target, Input)
    return Graph(writes=((target, new),), checks=checks)


def check_writable(op: str, target: Layout, may_repeat: bool = False) -> None:
    if target.flags & READ_ONLY:
        raise InvalidError(f"{op}: the tensor is a view of read-only memory; clone() it first")
    if target.repeats_memory() and not may_repeat:
        raise InvalidError(
            f"{op}: several elements of the tensor (shape {list(target.shape)}, strides "
            f"{list(target.strides)}) are one memory location; clone() it before writing to it"
        )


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
    # The name in the registry whose examples need all of this op's kernels, if not `name`.
    listed_as: str = ""
    derivative: Derivative | None = None
    plans: dict[Key, Plan] = field(default_factory=dict)
    _instances: dict[Key, Instance] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _all_ops.add(self)

    def run(self, attributes: Attributes, *operands: Operand) -> Any:
        # A comprehension would double the time of a small op.
        key: Key = (attributes,)
        for x in operands:
            key += (x._layout if isinstance(x, Tensor) else type(x),)
        plan = self.plans.get(key)
        if plan is None or interceptors:
            plan = self.instance(key).call
        return plan(*operands)

    def instance(self, key: Key) -> Instance:
        found = self._instances.get(key)
        if found is None:
            if len(self._instances) >= _MAX_PLANS:
                # At random, so that a program which cycles through too many still finds most.
                for old in _chooser.sample(list(self._instances), _MAX_PLANS // 16):
                    self._instances.pop(old, None)
                    self.plans.pop(old, None)
            found = self._instances[key] = Instance(self, key)
        return found

    def forget(self) -> None:
        self.plans.clear()
        self._instances.clear()

    @cached_property
    def writer(self) -> Op:
        """This op with one more operand at the front, which receives the result."""

        def define(target: Value, *rest: Any) -> Graph:
            graph = _as_graph(self.define(*rest))
            (result,) = graph.outputs
            self._check_dtype(result, target)
            if result.shape != target.shape:
                raise InvalidError(
                    f"{self.name}: a result of shape {list(result.shape)} cannot be written in "
                    f"place to a tensor of shape {list(target.shape)}"
                )
            if result.dtype is not target.dtype:
                result = build.cast(build.materialize(result), target.dtype)
            return writing(target, build.update(target, result), *graph.checks)

        explain = self.explain
        for_writer = explain and (lambda target, *rest: explain(*rest))
        derivative = self.derivative and self.derivative.with_target()
        if self.derivative is NO_GRADIENT:
            derivative = OVERWRITES
        return Op(
            self.name, define, explain=for_writer, listed_as=self.listed_as, derivative=derivative
        )

    def _check_dtype(self, result: Value | Layout, target: Value | Layout) -> None:
        exact = result.dtype is target.dtype
        if not exact and (self.exact_out or not promotion.can_cast(result.dtype, target.dtype)):
            raise RuntimeError(
                f"{self.name}: a {result.dtype.name} result cannot be written to a "
                f"{target.dtype.name} tensor"
            )

    def into(self, out: Tensor | None, attributes: Attributes, *operands: Operand) -> Tensor:
        """The `out=` form."""
        if out is not None:
            target = arguments.tensor(self.name, "out", out)._layout
            if self.derivative is not NO_GRADIENT:
                refuse_gradient(self.name, out, *operands)
            kinds = [x._layout if isinstance(x, Tensor) else type(x) for x in operands]
            (wanted,) = self.instance((attributes, *kinds)).outputs
            if wanted.shape == target.shape:
                self.writer.run(attributes, out, *operands)
                return out
            self._check_dtype(wanted, target)
        result: Tensor = self.run(attributes, *operands)
        return result if out is None else deliver(self.name, result, out)


def refuse_gradient(op: str, *operands: object) -> None:
    if mode.enabled and any(map(is_tracked, operands)):
        raise RuntimeError(f"{op}: out= does not support gradients, but an argument requires grad")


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
    if wanted.flags & STAND_IN:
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


def _as_graph(defined: Value | Graph) -> Graph:
    return defined if isinstance(defined, Graph) else Graph((defined,))


def _overlap(left: Tensor, right: Tensor) -> bool:
    def extent(x: Tensor) -> tuple[int, int]:
        span = x._layout.span()
        return x._address + span.start * x.itemsize, x._address + span.stop * x.itemsize

    (low, high), (other_low, other_high) = extent(left), extent(right)
    return low < other_high and other_low < high


class Instance:
    """An op with its attributes, at one combination of layouts."""

    def __init__(self, op: Op, key: Key) -> None:
        self.op, self.key = op, key
        self.attributes, *kinds = key
        self.inputs = {k: kind for k, kind in enumerate(kinds) if isinstance(kind, Layout)}
        values = map(promotion.as_value, kinds, range(len(kinds)))
        self.graph = _as_graph(op.define(*values, *self.attributes))
        self.written = [target.position for target, _ in self.graph.writes]
        for position in self.written:
            check_writable(op.name, self.inputs[position])
        operands = list(self.inputs.values())
        self.device = self._common_device()
        self.tracked = any(x.flags & TRACKED for x in operands)
        self._plan: Plan | None = None
        self.outputs = [
            layout(x.dtype, x.shape, op.strides(x.shape, operands, *self.attributes), self.device)
            for x in self.graph.outputs
        ]

    def program(self) -> Program:
        inputs = {k: x.strides for k, x in self.inputs.items()}
        return to_kernels(self.graph, inputs, tuple(x.strides for x in self.outputs))

    def _common_device(self) -> str:
        """A 0-d tensor on the CPU goes with any, like a number, unless it is written to."""
        places = {
            x.device
            for k, x in self.inputs.items()
            if x.shape or x.device != "cpu" or k in self.written
        }
        if len(places) > 1:
            raise RuntimeError(
                f"{self.op.name}: expects all tensors on one device, but they are on "
                f"{' and '.join(sorted(places))}; move them with .to()"
            )
        return places.pop() if places else "cpu"

    def call(self, *operands: Any) -> Any:
        """Runs the op in full: recorded for backward if need be, and intercepted if it is."""
        base = operands[0]._base if self.written else None
        if mode.enabled and (self.tracked or (base is not None and base._layout.flags & TRACKED)):
            if self.op.derivative is None:
                raise NotImplementedError(f"{self.op.name}: its gradient is not implemented")
            run, values = partial(self._launch, operands), operands + self.attributes
            return self.op.derivative.record(self.op.name, run, values, bool(self.written))
        return self._launch(operands)

    def _launch(self, operands: tuple[Any, ...]) -> Any:
        if interceptors and (interceptor := current()):
            return interceptor.run(self, operands)
        return self.execute(operands)

    def execute(self, operands: tuple[Any, ...]) -> Any:
        if self._plan is None:
            self._plan = self._make_plan()
            # Where there is nothing else to do, calls go straight to the plan.
            self.op.plans[self.key] = self.call if self.tracked or self.written else self._plan
        result = self._plan(*operands)
        for position in self.written:
            operands[position]._storage.version += 1
        return result

    def _make_plan(self) -> Plan:
        if any(x.flags & STAND_IN for x in self.inputs.values()):
            raise RuntimeError(f"{self.op.name}: a tensor from a dump has no values")
        if any(x.device != self.device for x in self.inputs.values()):
            return self._after_moving
        if self.device == "cpu":
            return make_plan(self.program(), self._signature(), self._need())
        return CudaPlan(self.program(), self._signature(), self._need(), self.device)

    def _after_moving(self, *operands: Any) -> Any:
        here = [
            moved(self.op.name, x, self.device) if k in self.inputs else x
            for k, x in enumerate(operands)
        ]
        return self.op.run(self.attributes, *here)

    def _signature(self) -> Signature:
        failures = [self._check_failed] * len(self.graph.checks)
        handlers = [self._overlapped, self._number_too_large, self._out_of_memory, *failures]
        outputs = [len(self.key) - 2] if self.op.placed_by_caller else self.outputs
        return Signature(outputs, self.written[0] if self.written else 0, Tensor, handlers)

    def _need(self) -> Need:
        dtypes = sorted({x.dtype.name for x in [*self.inputs.values(), *self.outputs]})
        options = "".join(f" --dtype {name}" for name in dtypes)
        return Need(self.op.name, (self.op.listed_as or self.op.name) + options)

    def _overlapped(self, *operands: Any) -> Any:
        """A write acts as if its inputs were copied first."""
        shared = partial(_overlap, operands[self.written[0]])
        apart = [
            x.clone() if k in self.inputs and k not in self.written and shared(x) else x
            for k, x in enumerate(operands)
        ]
        return self.op.run(self.attributes, *apart)

    def _number_too_large(self, *operands: Operand) -> Any:
        def wrapped(number: int) -> int:
            arguments.check_64_bits(self.op.name, number)
            return number - 2**64 if number >= 2**63 else number

        return self.op.run(
            self.attributes, *(wrapped(x) if type(x) is int else x for x in operands)
        )

    def _out_of_memory(self, *operands: Operand) -> NoReturn:
        raise no_memory(self.op.name, self.outputs, self.device)

    def _check_failed(self, *operands: Operand) -> NoReturn:
        assert self.op.explain is not None
        raise self.op.explain(*operands, *self.attributes)
