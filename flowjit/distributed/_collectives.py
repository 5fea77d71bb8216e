"""The collectives: the barrier, and those on tensors.

MPI works on contiguous copies in host memory, so a tensor may have any strides and device.
"""

from __future__ import annotations

import enum
import warnings
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, cast

from numpy.typing import NDArray

from flowjit.core import arguments, host
from flowjit.core.composite import Tensors, checked
from flowjit.core.decorators import F
from flowjit.core.device import contiguous_format
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_writable
from flowjit.distributed._job import get_group, is_outside, mpi, position
from flowjit.distributed._process_group import ProcessGroup, Work
from flowjit.ir.dtypes import BOOL, DType, compute_type
from flowjit.ops.creation import empty
from flowjit.ops.shape.cat_split import stack


class ReduceOp(enum.Enum):
    """How `all_reduce` combines the ranks' elements."""

    SUM = enum.auto()
    AVG = enum.auto()
    PRODUCT = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()


# MPI's own MIN and MAX may drop a NaN on some ranks, and it has no arithmetic for bool.
_REDUCTIONS: dict[ReduceOp, Callable[[Tensor], Tensor]] = {
    ReduceOp.SUM: lambda rows: rows.any(0),
    ReduceOp.PRODUCT: lambda rows: rows.prod(0),
    ReduceOp.MIN: lambda rows: rows.amin(0),
    ReduceOp.MAX: lambda rows: rows.amax(0),
}


def _host_copy(tensor: Tensor, dtype: DType | None = None) -> Tensor:
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=contiguous_format)


def _wait_unless_async(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def for_members(function: F) -> F:
    """`checked`, for a function that only warns on a rank that is not in its `group`."""
    place = list(signature(function).parameters).index("group")

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_outside(args[place] if len(args) > place else kwargs.get("group")):
            return function(*args, **kwargs)
        warnings.warn(f"{function.__name__}: this rank is not in the group", stacklevel=3)
        return None

    return cast(F, checked(call))


def _gather(
    group: ProcessGroup, description: str, tensor: Tensor, finish: Callable[[Tensor], object]
) -> Work:
    """Starts an all-gather. `finish` gets a tensor with a row for each rank."""
    rows = empty(group.size, *tensor.shape, dtype=tensor.dtype, device="cpu")
    sent, received = host.raw_bytes(_host_copy(tensor)), host.raw_bytes(rows)
    return group.enqueue(description, lambda x: x.Iallgather(sent, received), lambda: finish(rows))


def start_sum(
    group: ProcessGroup,
    description: str,
    memory: NDArray[Any],
    finish: Callable[[], object] = lambda: None,
) -> Work:
    return group.enqueue(description, lambda x: x.Iallreduce(mpi().IN_PLACE, memory), finish)


@for_members
def barrier(group: object = None, async_op: bool = False) -> Work | None:
    """Waits until all ranks have called it."""
    return _wait_unless_async(get_group("barrier", group).enqueue("calls barrier"), async_op)


@for_members
def broadcast(
    tensor: Tensor, src: int, group: object = None, async_op: bool = False
) -> Work | None:
    """Overwrites `tensor` with that of rank `src`."""
    ranks, staged = get_group("broadcast", group), _host_copy(tensor)
    root = position(ranks, "src", src)
    receives, memory = root != ranks.rank, host.raw_bytes(staged)
    if receives:
        check_writable("broadcast", tensor._layout)
    work = ranks.enqueue(
        f"calls broadcast from rank {src} of {arguments.describe(tensor)}",
        lambda x: x.Ibcast(memory, root),
        lambda: tensor.detach().copy_(staged) if receives else None,
    )
    return _wait_unless_async(work, async_op)


def _reduce(
    ranks: ProcessGroup, call: str, tensor: Tensor, op: ReduceOp, use: Callable[[Tensor], object]
) -> Work:
    """Starts an all-reduce, whose result goes to `use`."""
    if not isinstance(op, ReduceOp):
        raise arguments.wrong_type("all_reduce", "op", "a ReduceOp", op)
    if op is ReduceOp.AVG and not tensor.is_floating_point():
        raise RuntimeError(f"ReduceOp.AVG needs floats, not {tensor.dtype.name}")
    description = f"calls {call} with {op.name} of {arguments.describe(tensor)}"
    if op not in (ReduceOp.SUM, ReduceOp.AVG) or tensor.dtype is BOOL:
        return _gather(ranks, description, tensor, lambda rows: use(_REDUCTIONS[op](rows)))
    total = _host_copy(tensor, compute_type(tensor.dtype))
    memory = host.array_of(total).reshape(-1)
    return start_sum(
        ranks, description, memory, lambda: use(total / ranks.size if op is ReduceOp.AVG else total)
    )


@for_members
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: object = None, async_op: bool = False
) -> Work | None:
    """Overwrites `tensor` with the combination of all ranks' tensors."""
    ranks = get_group("all_reduce", group)
    check_writable("all_reduce", tensor._layout)
    work = _reduce(ranks, "all_reduce", tensor, op, tensor.detach().copy_)
    return _wait_unless_async(work, async_op)


@for_members
def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """`all_reduce`, but only the `tensor` of rank `dst` changes."""
    ranks = get_group("reduce", group)
    if receives := position(ranks, "dst", dst) == ranks.rank:
        check_writable("reduce", tensor._layout)
    use: Any = tensor.detach().copy_ if receives else lambda total: None
    return _wait_unless_async(_reduce(ranks, f"reduce to rank {dst}", tensor, op, use), async_op)


def _require_each(ranks: ProcessGroup, name: str, tensors: Tensors | None, like: Tensor) -> Tensors:
    if tensors is None or len(tensors) != ranks.size:
        raise InvalidError(f"{name} must have {ranks.size} tensors, not {len(tensors or ())}")
    for k, x in enumerate(tensors):
        # PyTorch's users gather 0-d tensors into ones of shape [1].
        fits = x.shape == like.shape or x.numel() == like.numel() == 1
        if x.dtype is not like.dtype or not fits:
            raise InvalidError(
                f"{name}[{k}] is {arguments.describe(x)}, but tensor is {arguments.describe(like)}"
            )
    return tensors


def _row_writer(op: str, targets: Tensors) -> Callable[[Tensor], None]:
    for x in targets:
        check_writable(op, x._layout)

    def write(rows: Tensor) -> None:
        for x, row in zip(targets, rows, strict=True):
            x.detach().copy_(row.view(x.shape))

    return write


@for_members
def all_gather(
    tensor_list: Tensors, tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Overwrites each of `tensor_list` with the `tensor` of that rank. All have one shape."""
    ranks = get_group("all_gather", group)
    write = _row_writer("all_gather", _require_each(ranks, "tensor_list", tensor_list, tensor))
    description = f"calls all_gather of {arguments.describe(tensor)}"
    return _wait_unless_async(_gather(ranks, description, tensor, write), async_op)


def _parts(ranks: ProcessGroup, name: str, whole: Tensor, part: Tensor) -> Tensor:
    """A view of a stack or a concatenation of tensors like `part`, with a row for each rank."""
    stacked = (ranks.size, *part.shape)
    joined = (ranks.size * len(part), *part.shape[1:]) if part.dim() else stacked
    if whole.shape not in (stacked, joined) or whole.dtype is not part.dtype:
        raise InvalidError(
            f"{name} must have {ranks.size} parts like {arguments.describe(part)}, but is "
            f"{arguments.describe(whole)}"
        )
    return whole.detach().view(stacked)


@for_members
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """`all_gather`, into a stack or a concatenation along the first dimension."""
    ranks = get_group("all_gather_into_tensor", group)
    rows = _parts(ranks, "output_tensor", output_tensor, input_tensor)
    return all_gather(rows.unbind(), input_tensor, group, async_op)


@for_members
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Combines all ranks' `input`, and gives each rank its part along the first dimension."""
    ranks = get_group("reduce_scatter", group)
    check_writable("reduce_scatter", output._layout)
    rows, target = _parts(ranks, "input", input, output), output.detach()
    work = _reduce(ranks, "reduce_scatter", rows, op, lambda total: target.copy_(total[ranks.rank]))
    return _wait_unless_async(work, async_op)


@for_members
def reduce_scatter(
    output: Tensor,
    input_list: Tensors,
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Gives rank `k` the combination of all ranks' `input_list[k]`."""
    parts = _require_each(get_group("reduce_scatter", group), "input_list", input_list, output)
    rows = stack([x.detach().view(output.shape) for x in parts])
    return reduce_scatter_tensor(output, rows, op, group, async_op)


@for_members
def gather(
    tensor: Tensor,
    gather_list: Tensors | None = None,
    dst: int = 0,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """`all_gather`, but only rank `dst` has a list."""
    ranks, sent = get_group("gather", group), host.raw_bytes(_host_copy(tensor))
    root = position(ranks, "dst", dst)
    description = f"calls gather to rank {dst} of {arguments.describe(tensor)}"
    if root == ranks.rank:
        write = _row_writer("gather", _require_each(ranks, "gather_list", gather_list, tensor))
        rows = empty(ranks.size, *tensor.shape, dtype=tensor.dtype, device="cpu")
        received = host.raw_bytes(rows)
        work = ranks.enqueue(
            description, lambda x: x.Igather(sent, received, root), lambda: write(rows)
        )
    elif gather_list:
        raise InvalidError(f"only rank {dst} may have a gather_list")
    else:
        work = ranks.enqueue(description, lambda x: x.Igather(sent, None, root))
    return _wait_unless_async(work, async_op)


@for_members
def scatter(
    tensor: Tensor,
    scatter_list: Tensors | None = None,
    src: int = 0,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Overwrites the `tensor` of rank `k` with `scatter_list[k]`, which only rank `src` has."""
    ranks, staged, sent = get_group("scatter", group), _host_copy(tensor), None
    root, received = position(ranks, "src", src), host.raw_bytes(staged)
    check_writable("scatter", tensor._layout)
    if root == ranks.rank:
        parts = _require_each(ranks, "scatter_list", scatter_list, tensor)
        sent = host.raw_bytes(_host_copy(stack([x.detach().view(tensor.shape) for x in parts])))
    elif scatter_list:
        raise InvalidError(f"only rank {src} may have a scatter_list")
    work = ranks.enqueue(
        f"calls scatter from rank {src} of {arguments.describe(tensor)}",
        lambda x: x.Iscatter(sent, received, root),
        lambda: tensor.detach().copy_(staged),
    )
    return _wait_unless_async(work, async_op)
