"""`autograd.Function`: a function whose backward the user writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import signature
from itertools import compress, count
from typing import Any, NamedTuple

from flowjit.core import arguments, autograd_graph
from flowjit.core.autograd_graph import Gradients, detached, requires_grad, save
from flowjit.core.batching import hide, reveal
from flowjit.core.grad_mode import mode, no_grad
from flowjit.core.levels import Level, running
from flowjit.core.node import AliasGuard, Node
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ops.creation import zeros
from flowjit.runtime.storage import original

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """Carries values from `forward` to `backward`. You may set any attribute on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True
        self._running: Node | None = None
        self._output_is_tensor: list[bool] = []

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for tensor in tensors:
            if tensor is not None:
                arguments.tensor("save_for_backward", "each argument", tensor)
        self._to_save = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declares that these inputs were changed in place. `forward` must return them."""
        self._dirty = tuple(arguments.tensor("mark_dirty", "each argument", x) for x in tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Sets whether an unused output gets a gradient of zeros. Otherwise it gets None."""
        self._materialize = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._running is None:
            raise RuntimeError("saved_tensors can be read only in backward")
        return autograd_graph.unpack_saved(self._running, with_graph=True)


def _among(tensor: object, others: Sequence[object]) -> bool:
    return id(tensor) in map(id, others)


def _shares_memory(tensor: Tensor, others: Sequence[object]) -> bool:
    own = original(tensor._storage)
    return any(isinstance(x, Tensor) and original(x._storage) is own for x in others)


class Function:
    """Subclass it with static `forward(ctx, ...)` and `backward(ctx, ...)`, and call `apply`.

    >>> class RoundStraightThrough(flow.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return x.round()
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         return grad
    >>> x = flow.tensor(0.3, requires_grad=True)
    >>> flow.autograd.grad(5 * RoundStraightThrough.apply(x), x)
    (tensor(5.),)
    """

    @staticmethod
    def forward(*args: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """If this is defined, `forward` takes no `ctx`. `inputs` includes its default values."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        takes_ctx = cls.setup_context is Function.setup_context
        if not takes_ctx and (kwargs or getattr(cls.forward, "__defaults__", None)):
            bound = signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{cls.__name__}.apply: {min(kwargs)} cannot be passed by keyword")
        if running.levels and hasattr(cls, "vmap") and (level := _innermost_level(args)):
            return _call_vmap_rule(cls, level, args)
        was_enabled = mode.enabled
        ctx = FunctionCtx(tuple(map(requires_grad, args)) if was_enabled else (False,) * len(args))
        node = None
        if any(ctx.needs_input_grad):
            plan = _VJP.save_plan(cls.__name__, (False, False, *ctx.needs_input_grad))
            template = autograd_graph.make_template(cls.__name__, plan, (cls, ctx, *args))
            node = autograd_graph.make_node(template, (cls, ctx, *args))
        try:
            mode.enabled = False
            if takes_ctx:
                returned = cls.forward(ctx, *args)
            else:
                returned = cls.forward(*args)
                cls.setup_context(ctx, args, returned)
        finally:
            mode.enabled = was_enabled
        for tensor in ctx._dirty:
            tensor._storage.version += 1  # `forward` may have written through NumPy or `.data`.
        if node is None:
            return returned
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        _attach_outputs(node, ctx, args, outputs)
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


class _Refusal(Function):
    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Tensor) -> Any:
        return tuple(x.clone() for x in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError("a backward that is marked once_differentiable cannot be differentiated")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `Function`'s backward, which then runs without a graph."""

    @wraps(fn)
    def backward(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            returned = fn(ctx, *grads)
        if not mode.enabled:
            return returned
        results = returned if isinstance(returned, tuple) else (returned,)
        own = [x for x in results if isinstance(x, Tensor)]
        sources = filter(requires_grad, (*grads, *ctx.saved_tensors))
        marked = iter(_Refusal.apply(len(own), *own, *sources))
        return tuple(next(marked) if isinstance(x, Tensor) else x for x in results)

    return backward


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


def _has_level(x: object, level: Level) -> bool:
    return isinstance(x, Tensor) and level.number in x._layout.levels


def _innermost_level(args: Sequence[Any]) -> Level | None:
    return next((x for x in running.levels[::-1] if any(_has_level(y, x) for y in args)), None)


def _call_vmap_rule(function: Any, level: Level, args: Sequence[Any]) -> Any:
    """A `Function` that leaves flowjit's ops, as for NumPy, has its own static `vmap`."""
    dims = tuple(0 if _has_level(x, level) else None for x in args)
    given = (x if dim is None else reveal(x, level) for x, dim in zip(args, dims, strict=True))
    returned, out_dims = function.vmap(VmapInfo(level.size, level.randomness), dims, *given)
    outputs = returned if isinstance(returned, tuple) else (returned,)
    out_dims = out_dims if isinstance(out_dims, tuple) else (out_dims,) * len(outputs)
    pairs = zip(outputs, out_dims, strict=True)
    results = tuple(x if dim is None else hide(x.movedim(dim, 0), level) for x, dim in pairs)
    return results if isinstance(returned, tuple) else results[0]


def _attach_outputs(node: Node, ctx: FunctionCtx, args: Sequence[Any], outputs: list[Any]) -> None:
    """Makes `node` their grad_fn. One that must keep its own edge is replaced by an alias."""
    label = node.template.label
    if not all(_among(x, outputs) and _among(x, args) for x in ctx._dirty):
        raise RuntimeError(f"{label}: a dirty tensor must be an input, and be returned")
    ctx._output_is_tensor = [isinstance(x, Tensor) for x in outputs]
    positions = list(compress(count(), ctx._output_is_tensor))
    node.outputs = tuple(outputs[k]._layout for k in positions)
    numbers: dict[int, int] = {}
    for number, position in enumerate(positions):
        output = outputs[position]
        if not output.dtype.is_differentiable or _among(output, ctx._constant):
            outputs[position] = detached(output) if requires_grad(output) else output
        elif _among(output, ctx._dirty):
            autograd_graph.check_write(label, output)
            autograd_graph.rebase_history(output, (node, number))
            numbers[id(output)] = number
        else:
            # It may be an input, a view or a tensor from elsewhere, whose own edge must stay.
            outputs[position] = autograd_graph.attach(detached(output), (node, number))
            if _shares_memory(output, [*args, *outputs[:position], *outputs[position + 1 :]]):
                outputs[position]._alias_guard = AliasGuard(label, output._storage.version)
            if not _among(output, args):
                numbers.setdefault(id(output), number)
    node.saved = tuple(save(x, numbers.get(id(x))) for x in ctx._to_save)
    ctx._to_save = ctx._dirty = ctx._constant = ()


def _call_backward(
    grads: Gradients, function: type[Function], ctx: FunctionCtx, node: Node
) -> Gradients:
    given: list[Tensor | None] = [None] * len(ctx._output_is_tensor)
    positions = compress(count(), ctx._output_is_tensor)
    for position, grad, layout in zip(positions, grads, node.outputs, strict=True):
        if grad is None and ctx._materialize:
            grad = zeros(layout.shape, dtype=layout.dtype, device=layout.device)
        given[position] = grad
    ctx._running = node
    try:
        returned = function.backward(ctx, *given)
    finally:
        ctx._running = None
    results = list(returned) if isinstance(returned, tuple) else [returned]
    name, inputs = f"{node.template.label}.backward", len(node.edges)
    if len(results) < inputs or any(x is not None for x in results[inputs:]):
        raise RuntimeError(f"{name} returned {len(results)} gradients for {inputs} inputs")
    for result in results:
        if result is not None:
            arguments.tensor(name, "each result", result)
    return results[:inputs]


_VJP = Vjp("function ctx *args", _call_backward, results="*outputs", on_complex="as_is")
