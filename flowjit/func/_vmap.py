"""`vmap`. The function runs once, on tensors whose layouts hide the batch dimension."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from flowjit.core import arguments
from flowjit.core.batching import hide, reveal
from flowjit.core.generator import get_rng_state, set_rng_state
from flowjit.core.levels import Level, Randomness, new_level
from flowjit.core.tensor import Tensor
from flowjit.core.trees import leaves, matching, with_leaves
from flowjit.ops.shape.cat_split import cat


def _batch_first(x: Any, dim: Any) -> Tensor:
    if not isinstance(dim, int):
        raise ValueError(f"vmap: each of in_dims must be an int or None, not {dim!r}")
    if not isinstance(x, Tensor) or not -x.ndim <= dim < x.ndim:
        raise ValueError(
            f"vmap: in_dims has {dim} for {arguments.describe(x)}, which has no such dimension; "
            "give None for an argument that is not mapped"
        )
    return x.movedim(dim, 0) if dim else x


def _result(x: Any, dim: Any, level: Level) -> Any:
    is_tensor = isinstance(x, Tensor)
    if dim is None and not (is_tensor and level.number in x._layout.levels):
        return x
    if not (is_tensor and isinstance(dim, int)):
        raise ValueError(
            f"vmap: out_dims has {dim!r} for {arguments.describe(x)}; it must be an int for a "
            "tensor that depends on the batch, and None for anything but a tensor"
        )
    if not -x.ndim - 1 <= dim <= x.ndim:
        raise IndexError(f"vmap: out_dims has {dim} for a result of {x.ndim + 1} dimensions")
    return reveal(x, level).movedim(0, dim) if dim else reveal(x, level)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: Randomness = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Maps `func` over a dimension of its arguments. Each op runs once, for the whole batch.

    >>> flow.vmap(flow.dot, in_dims=(0, None))(flow.eye(2), flow.tensor([3.0, 4.0]))
    tensor([3., 4.])
    """
    arguments.function("vmap", "func", func)
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"vmap: randomness must be 'error', 'same' or 'different', not {randomness!r}"
        )
    if chunk_size is not None and arguments.integer("vmap", "chunk_size", chunk_size) < 1:
        raise ValueError(f"vmap: chunk_size must be at least 1, not {chunk_size}")

    @wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = leaves(args)
        pairs = enumerate(zip(given, matching("vmap", "in_dims", in_dims, args, True), strict=True))
        batches = {k: _batch_first(x, dim) for k, (x, dim) in pairs if dim is not None}
        sizes = [x.shape[0] for x in batches.values()]
        if not sizes or any(x != sizes[0] for x in sizes):
            raise ValueError(
                f"vmap: needs mapped tensors of one size along in_dims, but their sizes are {sizes}"
            )

        def run(chunks: dict[int, Tensor]) -> tuple[Any, list[Any]]:
            with new_level(next(iter(chunks.values())).shape[0], randomness) as level:
                own = (hide(chunks[k], level) if k in chunks else x for k, x in enumerate(given))
                returned = func(*with_leaves(args, own), **kwargs)
                is_wrapped = isinstance(returned, Tensor) and isinstance(out_dims, tuple)
                tree = (returned,) if is_wrapped else returned
                dims = matching("vmap", "out_dims", out_dims, tree, True)
                results = [_result(*x, level) for x in zip(leaves(returned), dims, strict=True)]
                return with_leaves(returned, results), dims

        if chunk_size is None or sizes[0] <= chunk_size:
            return run(batches)[0]
        state, parts = get_rng_state(), []
        for first in range(0, sizes[0], chunk_size):
            if randomness == "same":
                set_rng_state(state)
            part, dims = run({k: x[first : first + chunk_size] for k, x in batches.items()})
            parts.append(leaves(part))
        joined = zip(zip(*parts, strict=True), dims, strict=True)
        return with_leaves(part, (xs[0] if dim is None else cat(xs, dim) for xs, dim in joined))

    return mapped
