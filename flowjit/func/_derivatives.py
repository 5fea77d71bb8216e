"""`grad`, `vjp` and `jvp`, on the autograd graph.

A VJP is linear in its cotangent, so its own VJP with respect to that is the JVP. Every op that can
be differentiated twice thus has a JVP, with no rule of its own.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from flowjit.autograd import api
from flowjit.autograd.engine import reachable
from flowjit.core import arguments
from flowjit.core.autograd_graph import detached, edge_of, requires_grad
from flowjit.core.basic_ops import or_zeros, zeros
from flowjit.core.grad_mode import inference_mode, mode, set_grad_enabled
from flowjit.core.node import LEAF
from flowjit.core.tensor import Tensor
from flowjit.core.trees import leaves, matching, tree_map, with_leaves

Argnums = int | tuple[int, ...]


class _Running(threading.local):
    depth = 0  # Of the transforms that differentiate.


_running = _Running()


@contextmanager
def _recording() -> Iterator[None]:
    depth = _running.depth
    with inference_mode(False), set_grad_enabled(True):
        try:
            _running.depth = depth + 1
            yield
        finally:
            _running.depth = depth


def _variable(x: Tensor, keeps_graph: bool) -> Tensor:
    """An alias with a node of its own, so that other uses of `x` do not count."""
    if keeps_graph and requires_grad(x):
        return x.view(x.shape)
    leaf = detached(x).requires_grad_()
    edge_of(leaf)[0].retains = None  # This tells it from a user's leaf.
    return leaf


def _is_observed(values: Sequence[Any]) -> bool:
    """Whether an outer transform, or the caller's own `backward`, may differentiate these."""
    roots = [edge_of(x)[0] for x in values if requires_grad(x)] if mode.enabled else []
    if not roots or _running.depth:
        return bool(roots)
    return any(x.template is LEAF and x.retains for x in reachable(roots))


def _released(tree: Any) -> Any:
    if _is_observed(leaves(tree)):
        return tree
    return tree_map(lambda x: detached(x) if requires_grad(x) else x, tree)


def _differentiable(op: str, name: str, tree: Any) -> list[Tensor]:
    found = leaves(tree)
    for x in found or [tree]:
        if not isinstance(x, Tensor) or not (x.is_floating_point() or x.is_complex()):
            raise RuntimeError(
                f"{op}: {name} must be floating-point tensors, not {arguments.describe(x)}"
            )
    return found


def _gradients(
    outputs: Sequence[Tensor | None], inputs: Sequence[Tensor], given: Any, **options: bool
) -> list[Tensor | None]:
    pairs = [(y, g) for y, g in zip(outputs, given, strict=True) if requires_grad(y)]
    used = [x for x in inputs if requires_grad(x)]
    if not pairs or not used:
        return [None] * len(inputs)
    roots: Any
    roots, grads = zip(*pairs, strict=True)
    found = iter(api.grad(roots, used, grads, allow_unused=True, **options))
    return [next(found) if requires_grad(x) else None for x in inputs]


class Call:
    """One recorded call of a function."""

    def __init__(self, op: str, func: Any, primals: tuple[Any, ...], has_aux: bool) -> None:
        self.op, self.primals, keeps_graph = op, primals, mode.enabled
        given = _differentiable(op, "the inputs", primals)
        with _recording():
            self.inputs = [_variable(x, keeps_graph) for x in given]
            self.result = func(*with_leaves(primals, self.inputs))
        self.aux: tuple[Any, ...] = ()
        if has_aux:
            if not (isinstance(self.result, tuple) and len(self.result) == 2):
                raise RuntimeError(
                    f"{op}: with has_aux, the function must return (output, aux), not "
                    f"{arguments.describe(self.result)}"
                )
            self.result, self.aux = self.result[0], (_released(self.result[1]),)
        self.outputs = _differentiable(op, "the outputs", self.result)

    def _vectors(self, name: str, given: Any, tree: Any) -> list[Tensor]:
        found = matching(self.op, name, given, tree)
        for x, like in zip(found, leaves(tree), strict=True):
            if not isinstance(x, Tensor) or x.shape != like.shape:
                raise RuntimeError(
                    f"{self.op}: {name} has {arguments.describe(x)} for {arguments.describe(like)}"
                )
        return found

    def pull_back(
        self, cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        """The gradient of each input. A cotangent of None is for a scalar output."""
        given = (
            [None] if cotangents is None else self._vectors("cotangents", cotangents, self.result)
        )
        if create_graph is None:
            create_graph = _is_observed([*self.outputs, *given])
        options = {"retain_graph": retain_graph or create_graph, "create_graph": create_graph}
        found = _gradients(self.outputs, self.inputs, given, **options)
        return with_leaves(self.primals, or_zeros(found, self.inputs))

    def linearized(self) -> Callable[..., Any]:
        with _recording():
            seeds = [_variable(zeros(y, y.shape), False) for y in self.outputs]
            pulled = _gradients(self.outputs, self.inputs, seeds, create_graph=True)

        def push_forward(*tangents: Any) -> Any:
            given = self._vectors("tangents", tangents, self.primals)
            create_graph = _is_observed([*self.outputs, *given])
            found = _gradients(pulled, seeds, given, retain_graph=True, create_graph=create_graph)
            return with_leaves(self.result, or_zeros(found, seeds))

        return push_forward


def call_at(
    op: str, func: Any, argnums: Argnums, has_aux: bool, args: Any, kwargs: dict[str, Any]
) -> Call:
    """Records `func` as a function of the arguments at `argnums`."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(isinstance(k, int) and -len(args) <= k < len(args) for k in numbers):
        raise RuntimeError(f"{op}: argnums is {argnums!r}, but there are {len(args)} arguments")
    positions = [k % len(args) for k in numbers]
    if not positions or len(set(positions)) < len(positions):
        raise RuntimeError(f"{op}: argnums must name different arguments, but is {argnums!r}")

    def of_chosen(*chosen: Any) -> Any:
        own = dict(zip(positions, chosen, strict=True))
        return func(*(own.get(k, x) for k, x in enumerate(args)), **kwargs)

    return Call(op, of_chosen, tuple(args[k] for k in positions), has_aux)


def _gradient(op: str, func: Any, argnums: Argnums, has_aux: bool, *given: Any) -> tuple[Any, Call]:
    call = call_at(op, func, argnums, has_aux, *given)
    if not isinstance(call.result, Tensor) or call.result.ndim:
        raise RuntimeError(
            f"{op}: the function must return a 0-d tensor, not {arguments.describe(call.result)}; "
            "use jacrev or vjp for other results"
        )
    found = call.pull_back(None, retain_graph=False)
    return found if isinstance(argnums, tuple) else found[0], call


def grad(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """A function that gives the gradient of `func`'s 0-d result, and with `has_aux`, its second.

    >>> flow.func.grad(flow.func.grad(lambda x: x**3))(flow.tensor(2.0))
    tensor(12.)
    """

    @wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, call = _gradient("grad", func, argnums, has_aux, args, kwargs)
        return (found, *call.aux) if has_aux else found

    return gradient


def grad_and_value(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """Like `grad`, but the function gives the gradient and what `func` returns."""

    @wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        found, call = _gradient("grad_and_value", func, argnums, has_aux, args, kwargs)
        value = _released(call.result)
        return found, (value, *call.aux) if has_aux else value

    return both


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a tuple of the primals' gradients."""
    call = Call("vjp", func, primals, has_aux)
    return _released(call.result), call.pull_back, *call.aux


def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative in the direction of `tangents`.

    >>> flow.func.jvp(flow.square, (flow.tensor([1.0, 3.0]),), (flow.ones(2),))[1]
    tensor([2., 6.])
    """
    for name, given in ("primals", primals), ("tangents", tangents):
        if not isinstance(given, tuple):
            raise RuntimeError(f"jvp: {name} must be a tuple, not {arguments.describe(given)}")
    call = Call("jvp", func, primals, has_aux)
    if strict and not all(map(requires_grad, call.outputs)):
        raise RuntimeError("jvp: with strict=True, every output must depend on the primals")
    return _released(call.result), call.linearized()(*tangents), *call.aux


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents to its JVP there."""
    call = Call("linearize", func, primals, False)
    return _released(call.result), call.linearized()
