"""The op record, and the dispatch from a call to a cached plan.

`OpDef` holds all of an op's rules, and is the only way to give an op a gradient. Its body is either
a graph in the IR (`Op`) or a Python function of tensors (`flowjit.core.custom_vjp`).
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from ctypes import c_double
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from threading import get_ident
from typing import Any, NoReturn, cast
from weakref import WeakSet

from flowjit.core import arguments, native, promotion
from flowjit.core.autograd_graph import make_template, record
from flowjit.core.device import preserve_format
from flowjit.core.failed_check import failed_check
from flowjit.core.grad_mode import mode
from flowjit.core.modes import active_modes, current_mode, flush_for, logs, tracers
from flowjit.core.node import NodeTemplate
from flowjit.core.plan_cache import PlanCache, evict_down_to
from flowjit.core.specialization import Attributes, Key, LoweredOp, as_graph, forget_forms
from flowjit.core.tensor import Operand, Tensor, allocated, has_values, new_tensor, rebind, view_of
from flowjit.core.transfer import copy_to_device
from flowjit.core.vjp import NO_GRADIENT, Vjp, same
from flowjit.core.write_checks import (
    check_cast,
    check_out,
    check_same_shape,
    overlap,
    refuse_gradient,
)
from flowjit.ir import affine, build, scalar
from flowjit.ir.cached_property import cached_property
from flowjit.ir.dtypes import C128, DType
from flowjit.ir.graph import Check, Graph, Input, Shape, Value
from flowjit.runtime import templates
from flowjit.runtime.array import REQUIRES_GRAD, WRAPPED_NUMBER, Layout, Strides
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.plan import Plan

# These limits are for each op.
_MAX_PLANS, _RECENT = 4096, 16
# Hundreds of ops could together hold gigabytes, so their total is checked now and then.
_MAX_TOTAL, _CHECK_PERIOD = 32768, 1024
_made = count(1)
_all_ops: WeakSet[Op] = WeakSet()
on_forget_plans: list[Callable[[], None]] = []  # These clear the caches of plans in higher layers.


def contiguous(shape: Shape, operands: Sequence[Layout], *attributes: Any) -> Strides:
    return affine.row_major(shape)


def like_operands(shape: Shape, operands: Sequence[Layout], *attributes: Any) -> Strides:
    return promotion.strides_like(shape, operands)


def writing(target: Value, new: Value, *checks: Check) -> Graph:
    assert isinstance(target, Input)
    return Graph(writes=((target, new),), checks=checks)


@dataclass(eq=False)
class OpDef:
    """An op's body and its derivative. A rule for another transform belongs beside `vjp`."""

    name: str
    define: Callable[..., Any]
    vjp: Vjp = field(kw_only=True)  # Or `NO_GRADIENT` or `NOT_IMPLEMENTED`. There is no default.


@dataclass(eq=False)
class Op(OpDef):
    """An op whose body is a graph. `run` it with a tuple of attributes, then tensors and numbers.

    `define` takes a graph value for each operand, then the attributes, and returns a value or a
    graph. It runs once for each combination of layouts. It is also the op's shape rule and its type
    promotion, and raises for operands that do not suit the op.
    """

    strides: Callable[..., Strides] = contiguous  # Chooses the strides of each result.
    # For a check on a routine's result: gives that result, by kernels, from the operands.
    checked_result: Callable[..., Tensor] | None = None
    exact_out: bool = False  # Whether `out=` must have exactly the result's dtype.
    placed_by_caller: bool = False  # Whether the last operand is the address of the output.
    target_may_repeat: bool = False  # Whether the operand that it writes may overlap itself.
    # Whether `define` is right for complex operands. A `vjp` that is implies this.
    takes_complex: bool = False
    # If its result is linear in its operands after the first: the dimensions of the result that
    # their first dimension runs along. A batch norm can then be folded into those operands.
    channel_dims: tuple[int, ...] = ()
    # The name in the registry whose examples need all of this op's kernels, if not `name`.
    listed_as: str = ""
    precompile: str = ""  # The arguments of `flowjit precompile` for it, if it is not listed.
    plans: dict[Key, Plan] = field(default_factory=dict)
    # These are called instead of the plans while a trace or a dispatch mode is active.
    stubs: dict[Key, Plan] = field(default_factory=dict)
    specializations: PlanCache[Specialization] = field(
        default_factory=lambda: PlanCache(_MAX_PLANS, _MAX_PLANS)
    )
    _is_native = False

    def __post_init__(self) -> None:
        self.takes_complex |= self.vjp.on_complex is not None
        _all_ops.add(self)

    def run(self, attributes: Attributes, *operands: Operand) -> Tensor:
        """Returns the op's result, or for an op that writes to an operand, that operand."""
        # A comprehension would double the time of a small op.
        key: Key = (attributes,)
        for x in operands:
            key += (x._layout if isinstance(x, Tensor) else type(x),)
        plan = (self.stubs if active_modes else self.plans).get(key) or self._slow_path(key)
        return plan(*operands)  # type: ignore[no-any-return]

    run_all = cast(Callable[..., Any], run)  # For an op with several results, as a tuple.

    def native_run(self) -> Plan:
        """Replaces `run` by native code."""
        if not self._is_native:
            run = native.bound("run_op", self.plans, self.stubs, self._slow_path)
            vars(self).update(run=run, run_all=run, _is_native=True)
        return self.run

    def _slow_path(self, key: Key) -> Plan:
        if complex in key:
            return lambda *operands: self.run(key[0], *_with_wrapped_numbers(self.name, operands))
        return self.specialize(key).call

    def specialize(self, key: Key) -> Specialization:
        found = self.specializations.get(key)
        if found is None:
            if active_modes and (own := current_mode()) and (found := own.specialize(self, key)):
                return cast(Specialization, found)
            if next(_made) % _CHECK_PERIOD == 0:
                evict_down_to(_MAX_TOTAL, [op.specializations for op in list(_all_ops)])
            found = Specialization(self, key)
            if found.was_rebound:
                self.specializations.keep_briefly(found, hash((found.form, found.sizes)), _RECENT)
            else:
                self.specializations.keep(found)
        return found

    def forget(self) -> None:
        self.plans.clear()
        self.stubs.clear()
        self.specializations.clear()

    @cached_property
    def writer(self) -> Op:
        """The in-place form. It takes an extra first operand, which receives the result."""

        def define(target: Value, *rest: Any) -> Graph:
            graph = as_graph(self.define(*rest))
            (result,) = graph.outputs
            self.check_dtype(result, target)
            check_same_shape(self.name, result.shape, target.shape)
            if result.dtype is not target.dtype:
                result = build.cast(build.materialize(result), target.dtype)
            return writing(target, build.update(target, result), *graph.checks)

        result = self.checked_result
        for_writer = result and (lambda target, *rest: result(*rest))
        # A result that has no gradient wipes out that of the target's old value.
        vjp = OVERWRITES if self.vjp is NO_GRADIENT else self.vjp.with_target()
        op = Op(self.name, define, checked_result=for_writer, listed_as=self.listed_as, vjp=vjp)
        op.takes_complex = self.takes_complex
        return op

    @cached_property
    def checker(self) -> Op:
        def define(*operands: Any) -> Graph:
            return Graph(checks=as_graph(self.define(*operands)).checks)

        return Op(self.name, define, takes_complex=True, listed_as=self.listed_as, vjp=NO_GRADIENT)

    def check_dtype(self, result: Value | Layout, target: Value | Layout) -> None:
        check_cast(self.name, result.dtype, target.dtype, self.exact_out)

    def into(self, out: Tensor | None, attributes: Attributes, *operands: Operand) -> Tensor:
        """Runs the op, and writes its result to `out` if that is given."""
        if out is not None:
            target = arguments.tensor(self.name, "out", out)._layout
            if self.vjp is not NO_GRADIENT:
                refuse_gradient(self.name, out, *operands)
            operands = _with_wrapped_numbers(self.name, operands)
            kinds = [x._layout if isinstance(x, Tensor) else type(x) for x in operands]
            (wanted,) = self.specialize((attributes, *kinds)).outputs
            if wanted.shape == target.shape:
                return self.writer.run(attributes, out, *operands)
            self.check_dtype(wanted, target)
        result = self.run(attributes, *operands)
        return result if out is None else deliver(self.name, result, out)


class Specialization(LoweredOp):
    """An op at one combination of attributes and layouts. It launches a plan, or is traced."""

    op: Op
    weight = 1
    lasts = was_traced = False
    _shortcut_stub: Plan | None = None
    _template: NodeTemplate | None = None

    def call(self, *operands: Any) -> Any:
        """The slow path. It records the call for autograd and tells any trace or dispatch mode."""
        base = operands[0]._base if self.written else None
        if mode.enabled and (
            self.needs_grad or (base is not None and base._layout.flags & REQUIRES_GRAD)
        ):
            template, run = self.template_for(operands), partial(self._dispatch, operands)
            return record(template, run, operands, clone if self.written else None)
        if active_modes or self.written or not self.on_one_device:
            return self._dispatch(operands)
        return (self.plan or self.first_plan())(*operands)

    def template_for(self, operands: tuple[Any, ...]) -> NodeTemplate:
        if self._template is None:
            flags = [isinstance(x, Layout) and x.flags & REQUIRES_GRAD for x in self.kinds]
            plan = self.op.vjp.save_plan(self.name, tuple(flags))
            template = make_template(self.name, plan, operands + self.attributes, len(operands))
            if plan.operands:
                template.set_outputs(self.kinds[:1] if self.written else self.outputs)
            template.is_reused, self._template = True, template
            if self.plan is not None:
                self._shortcut(self.op.plans, self.plan)
            if self.on_one_device:
                self._shortcut(self.op.stubs, self._shortcut_stub or self._dispatch_to_modes)
        return self._template

    def _dispatch(self, operands: tuple[Any, ...]) -> Any:
        if not self.on_one_device:
            here = [
                copy_to_device(self.name, x, self.device) if k in self.inputs else x
                for k, x in enumerate(operands)
            ]
            return self.op.run(self.attributes, *here)
        if active_modes:
            return (self._shortcut_stub or self._dispatch_to_modes)(*operands)
        return self.execute(operands)

    def first_plan(self) -> Plan:
        self.plan = self.make_plan()
        return self._shortcut(self.op.plans, self.plan)

    def _shortcut(self, table: dict[Key, Plan], plan: Plan) -> Plan:
        """Sends later calls to `plan`, through native code that records them or counts writes."""
        entry, template = plan, self._template
        if not native.functions:
            entry = self.call if self.needs_grad or self.written else plan
        elif self.written:
            counted = tuple(self.written) if table is self.op.plans else ()
            entry = native.bound("call_writing", plan, self.call, self.needs_grad, counted)
            if template and template.outputs and self.written == (0,):
                # With grad mode off, since a plan's handler may run the op anew.
                inner = native.bound("call_without_grad", entry)
                recording = native.bound("record_write", inner, template, self.call)
                entry = native.bound("call_writing", plan, recording, self.needs_grad, counted)
        elif self.needs_grad and (template is None or template.outputs):
            entry = native.bound("call_recording", plan, template, self.call)
        table[self.key] = entry
        if not self.op._is_native and native.functions:
            self.op.native_run()
        return plan

    def _dispatch_to_modes(self, *operands: Any) -> Any:
        if logs and (log := logs.get(get_ident())):
            return log.add(self, operands)
        tracer = tracers.get(get_ident())
        if tracer is None or not self.can_defer:
            return self.run_now(operands)
        if self._shortcut_stub is None:
            stub = self._checking_stub() if self.checks else self.stub
            self._shortcut_stub = stub and self._shortcut(self.op.stubs, stub)
        return tracer.add(self, operands)

    def release(self) -> None:
        self.op.plans.pop(self.key, None)
        self.op.stubs.pop(self.key, None)
        self.plan = self._stub = self._shortcut_stub = None

    def _checking_stub(self) -> Plan | None:
        """A stub that first runs the checks. It is None until the tracer has made their plan."""
        check = self.op.checker.specialize(self.key).plan if self.was_traced else None
        if check is None:
            return None
        data = self.stub, check, self._dispatch_to_modes, self.checked
        return native.bound("call_checking", *data)

    def run_now(self, operands: tuple[Any, ...]) -> Any:
        for position in self.inputs:
            flush_for(operands[position]._storage, position in self.written)
        return self.launch(operands)

    def handlers(self) -> list[Plan]:
        refusals = [self.overlapped, self._number_too_large, self._no_values, self._out_of_memory]
        return [*refusals, *[self._check_failed] * self.checks]

    def overlapped(self, *operands: Any) -> Any:
        """Handles a write whose inputs overlap its target, by copying those inputs first."""
        shared = partial(overlap, operands[self.written[0]])
        apart = [
            clone(x) if k in self.inputs and k not in self.written and shared(x) else x
            for k, x in enumerate(operands)
        ]
        return self.op.run(self.attributes, *apart)

    def _number_too_large(self, *operands: Operand) -> Any:
        def wrapped(number: int) -> int:
            arguments.check_64_bits(self.name, number)
            return number - 2**64 if number >= 2**63 else number

        fitting = [wrapped(x) if type(x) is int else x for x in operands]
        return self.op.run(self.attributes, *fitting)

    def _check_failed(self, *operands: Operand) -> NoReturn:
        result = self.op.checked_result
        raise failed_check(self.graph, operands, result and result(*operands))


def wrapped_number(op: str, number: complex) -> Tensor:
    """A plan takes only real numbers, so a complex one is passed in a tensor."""
    result = allocated(make_layout(C128, (), None, "cpu", WRAPPED_NUMBER), op)
    if address := result._storage.address:
        (c_double * 2).from_address(address)[:] = [number.real, number.imag]
    return result


def _with_wrapped_numbers(op: str, operands: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(wrapped_number(op, x) if type(x) is complex else x for x in operands)


def deliver(op: str, result: Tensor, out: Tensor) -> Tensor:
    """Copies `result` to `out`. An `out` that must be resized keeps its memory if that suffices."""
    wanted, given = result._layout, out._layout
    check_out(op, out, wanted)
    refuse_gradient(op, result, out)
    if given.shape == wanted.shape:
        return WRITE.run(("copy_",), out, result)
    if not has_values(result):
        return as_dtype(result, given.dtype)
    if given.numel:
        text = f"{op}: out had shape {list(given.shape)}, and was resized to {list(wanted.shape)}"
        warnings.warn(text, stacklevel=4)
    if out.storage_offset() + wanted.numel <= out._storage.nbytes // given.dtype.itemsize:
        # The result may be a view with gaps, whose own strides would reach past the storage.
        dense = view_of(out, wanted.shape, promotion.strides_like(wanted.shape, [wanted]))
        rebind(out, WRITE.run(("copy_",), dense, result))
    else:
        # The result may be an argument's memory, so it is copied even if the dtype is right.
        rebind(out, COPY.run((given.dtype, preserve_format), result))
    return out


def forget_plans() -> None:
    """Call this when a setting that plans depend on changes."""
    for op in list(_all_ops):
        op.forget()
    native.forget_replays()
    for clear in (forget_forms, templates.forget, *on_forget_plans):
        clear()


# The ops that running an op can itself need. `flowjit.ops.shape.copy` has their public forms.


def clone(tensor: Tensor) -> Tensor:
    return COPY.run((tensor._layout.dtype, preserve_format), tensor)


def as_dtype(tensor: Tensor, dtype: DType) -> Tensor:
    """`tensor` itself if it has that dtype, and otherwise a copy."""
    return tensor if tensor._layout.dtype is dtype else COPY.run((dtype, preserve_format), tensor)


def zero(grad: Tensor) -> Tensor:
    """The VJP rule for an operand in which the result is constant or piecewise constant."""
    layout = grad._layout
    element = new_tensor(make_layout(layout.dtype, (), None, layout.device), "backward")
    return view_of(FILL.run((), element, 0.0), layout.shape, (0,) * len(layout.shape))


def _define_write(target: Value, source: Value, op: str) -> Graph:
    source = promotion.broadcast_into(op, "the source", source, target.shape)
    return writing(target, build.update(target, build.cast(source, target.dtype)))


def _define_fill(target: Value, value: Value) -> Graph:
    return writing(target, build.update(target, promotion.convert(value, target.dtype)))


OVERWRITES = Vjp("target", target=zero, on_complex="as_is")
COPY = Op(
    "copy",
    lambda source, dtype, format: build.map_(lambda x: scalar.cast(x, dtype), source),
    lambda shape, operands, dtype, format: promotion.strides_in("clone", format, shape, operands),
    vjp=Vjp("source", source=same, on_complex="as_is"),
)
WRITE = Op(
    "copy_",
    _define_write,
    listed_as="copy",
    vjp=Vjp("target source", target=zero, source=same, on_complex="as_is"),
)
# Overlapping elements all get the same value, so a fill may allow them.
FILL = Op("fill_", _define_fill, target_may_repeat=True, listed_as="copy", vjp=OVERWRITES)
