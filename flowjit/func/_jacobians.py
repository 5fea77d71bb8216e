"""Jacobians and Hessians, as a `vmap` of VJPs or JVPs over the standard basis."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from flowjit.core.levels import Randomness
from flowjit.core.tensor import Tensor
from flowjit.core.trees import leaves, with_leaves
from flowjit.func._derivatives import Argnums, Call, call_at
from flowjit.func._vmap import vmap
from flowjit.ops.creation import arange


def _over_basis(
    function: Callable[..., Any], likes: Sequence[Tensor], chunk_size: int | None = None
) -> list[list[Tensor]]:
    """For each leaf of `function`'s result, and each of `likes`: its shape, then the leaf's."""
    counts = [x.numel() for x in likes]
    numbers = arange(sum(counts), device=likes[0].device)
    places = numbers.split(counts)

    def at_unit_vector(number: Tensor) -> Any:
        pairs = zip(places, likes, strict=True)
        return leaves(
            function([(k == number).to(x.device, x.dtype).view(x.shape) for k, x in pairs])
        )

    return [
        [y.reshape(x.shape + y.shape[1:]) for x, y in zip(likes, found.split(counts), strict=True)]
        for found in vmap(at_unit_vector, chunk_size=chunk_size)(numbers)
    ]


def _assembled(call: Call, argnums: Argnums, by_output: Sequence[Sequence[Tensor]]) -> Any:
    rows = (with_leaves(call.primals, x) for x in by_output)
    found = with_leaves(call.result, (x if isinstance(argnums, tuple) else x[0] for x in rows))
    return (found, *call.aux) if call.aux else found


def _real_call(op: str, *given: Any) -> Call:
    call = call_at(op, *given)
    if any(x.is_complex() for x in (*call.inputs, *call.outputs)):
        raise RuntimeError(f"{op}: the inputs and the outputs must be real; use view_as_real")
    return call


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Any:
    """A function that gives the Jacobian of `func` by rows, which suits few outputs.

    >>> flow.func.jacrev(flow.square)(flow.tensor([1.0, 3.0]))
    tensor([[2., 0.],
            [0., 6.]])
    """

    @wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _real_call("jacrev", func, argnums, has_aux, args, kwargs)
        by_input = _over_basis(
            lambda basis: call.pull_back(with_leaves(call.result, basis)), call.outputs, chunk_size
        )
        return _assembled(call, argnums, list(zip(*by_input, strict=True)))

    return jacobian


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: Randomness = "error",
) -> Any:
    """A function that gives the Jacobian of `func` by columns, which suits few inputs."""
    if randomness == "different":
        raise NotImplementedError("jacfwd: all columns share one call, so randomness is the same")

    def outputs_first(block: Tensor, x: Tensor) -> Tensor:
        return block.permute([*range(x.ndim, block.ndim), *range(x.ndim)])

    @wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _real_call("jacfwd", func, argnums, has_aux, args, kwargs)
        push_forward = call.linearized()
        found = _over_basis(lambda x: push_forward(*with_leaves(call.primals, x)), call.inputs)
        return _assembled(call, argnums, [[*map(outputs_first, x, call.inputs)] for x in found])

    return jacobian


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Any:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
