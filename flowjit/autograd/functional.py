"""Derivatives of functions of tensors, as in `torch.autograd.functional`."""

from collections.abc import Callable, Sequence
from typing import Any

from flowjit._pickling import publish as _publish
from flowjit.autograd.api import grad
from flowjit.core import arguments
from flowjit.core.basic_ops import zeros
from flowjit.core.grad_mode import enable_grad
from flowjit.core.tensor import Tensor
from flowjit.ops.creation import eye
from flowjit.ops.shape.cat_split import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]


def _tensors(op: str, name: str, given: Any) -> list[Tensor]:
    return [arguments.tensor(op, name, x) for x in (given if isinstance(given, tuple) else [given])]


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


class _Call:
    def __init__(self, op: str, func: Function, inputs: Any, create_graph: bool, strict: bool):
        self.op, self.given, self.create_graph, self.strict = op, inputs, create_graph, strict
        self.inputs = [
            x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _tensors(op, "inputs", inputs)
        ]
        self.result = func(*self.inputs)
        self.outputs = _tensors(op, "the function's result", self.result)

    def pulled(
        self, outputs: list[Tensor], inputs: list[Tensor], vectors: Any, keep: bool, batch: int = 0
    ) -> list[Tensor]:
        """The gradients of `inputs`. With `keep`, they can be differentiated in any case."""
        pairs = [x for x in zip(outputs, vectors, strict=True) if x[0].requires_grad]
        found: Sequence[Tensor | None] = [None] * len(inputs)
        if pairs:
            roots, given = zip(*pairs, strict=True)
            options = {"allow_unused": True, "is_grads_batched": bool(batch)}
            found = grad(roots, inputs, given, True, keep or self.create_graph, **options)
        if self.strict and (len(pairs) < len(outputs) or any(x is None for x in found)):
            raise RuntimeError(f"{self.op}: with strict=True, each result must use each input")
        return [
            zeros(x, (batch,) * bool(batch) + x.shape) if y is None else y
            for x, y in zip(inputs, found, strict=True)
        ]

    def vectors(self, v: Any, likes: list[Tensor]) -> list[Tensor]:
        if v is None and [x.numel() for x in likes] == [1]:
            return [likes[0].new_ones(likes[0].shape)]
        given = [] if v is None else _tensors(self.op, "v", v)
        if [x.shape for x in given] != [x.shape for x in likes]:
            shapes = [list(x.shape) for x in likes]
            raise RuntimeError(
                f"{self.op}: v must have shapes {shapes}, not {arguments.describe(v)}"
            )
        return given

    def pushed(self, outputs: list[Tensor], v: Any) -> list[Tensor]:
        """A VJP is linear in its vector, so its own VJP with respect to that is the JVP."""
        seeds = [zeros(y, y.shape).requires_grad_() for y in outputs]
        pulled = self.pulled(outputs, self.inputs, seeds, True)
        return self.pulled(pulled, seeds, self.vectors(v, self.inputs), False)

    def gradient(self) -> list[Tensor]:
        if not isinstance(self.result, Tensor) or self.result.numel() != 1:
            raise RuntimeError(
                f"{self.op}: the function must return one number, not "
                f"{arguments.describe(self.result)}"
            )
        return self.pulled(self.outputs, self.inputs, [None], True)

    def jacobians(self, y: Tensor, vectorize: bool) -> Any:
        if y.is_complex():
            raise RuntimeError(f"{self.op}: a result is {y.dtype.name}; return its view_as_real")
        if not (count := y.numel()):
            return _like(self.given, [zeros(x, y.shape + x.shape) for x in self.inputs])
        basis = eye(count, dtype=y.dtype, device=y.device).view(count, *y.shape)
        if vectorize:
            found = self.pulled([y], self.inputs, [basis], False, count)
        else:
            rows = (self.pulled([y], self.inputs, [x], False) for x in basis)
            found = list(map(stack, zip(*rows, strict=True)))
        return _like(self.given, [x.reshape(y.shape + x.shape[1:]) for x in found])

    def value(self) -> Any:
        return _like(self.result, [y if self.create_graph else y.detach() for y in self.outputs])


@enable_grad()
def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    found = call.pulled(call.outputs, call.inputs, call.vectors(v, call.outputs), False)
    return call.value(), _like(inputs, found)


@enable_grad()
def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    return call.value(), _like(call.result, call.pushed(call.outputs, v))


@enable_grad()
def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Hessian."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    found = call.pulled(call.gradient(), call.inputs, call.vectors(v, call.inputs), False)
    return call.value(), _like(inputs, found)


@enable_grad()
def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Hessian times `v`."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.pushed(call.gradient(), v))


def _check_strategy(op: str, strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"{op}: {strategy!r} is neither 'reverse-mode' nor 'forward-mode'")


@enable_grad()
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of each output for each input. `strategy` is a hint."""
    _check_strategy("jacobian", strategy)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    return _like(call.result, [call.jacobians(y, vectorize) for y in call.outputs])


@enable_grad()
def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a function that returns one number. The strategy is a hint."""
    _check_strategy("hessian", outer_jacobian_strategy)
    call = _Call("hessian", func, inputs, create_graph, strict)
    return _like(inputs, [call.jacobians(y, vectorize) for y in call.gradient()])


_publish(__name__)
