"""The collectives: all-reduce, all-gather, broadcast and barrier.

MPI works on contiguous copies in host memory, so a tensor may have any strides and device.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowjit.core import arguments, host
from flowjit.core.composite import Tensors, checked
from flowjit.core.device import contiguous_format
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_writable
from flowjit.distributed._job import get_group, mpi
from flowjit.distributed._process_group import ProcessGroup, Work
from flowjit.ir.dtypes import BOOL, DType, compute_type
from flowjit.ops.creation import empty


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


def _source(group: ProcessGroup, src: int) -> int:
    if not 0 <= src < group.size:
        raise InvalidError(f"src must be a rank from 0 to {group.size - 1}, not {src}")
    return src


def _gather(
    group: ProcessGroup, description: str, tensor: Tensor, finish: Callable[[Tensor], object]
) -> Work:
    """Starts an all-gather. `finish` gets a tensor with a row for each rank."""
    rows = empty(group.size, *tensor.shape, dtype=tensor.dtype)
    sent, received = host.raw_bytes(_host_copy(tensor)), host.raw_bytes(rows)
    return group.enqueue(description, lambda x: x.Iallgather(sent, received), lambda: finish(rows))


def start_sum(
    group: ProcessGroup,
    description: str,
    memory: NDArray[Any],
    finish: Callable[[], object] = lambda: None,
) -> Work:
    return group.enqueue(description, lambda x: x.Iallreduce(mpi().IN_PLACE, memory), finish)


@checked
def barrier(group: object = None, async_op: bool = False) -> Work | None:
    """Waits until all ranks have called it."""
    return _wait_unless_async(get_group("barrier", group).enqueue("calls barrier"), async_op)


@checked
def broadcast(
    tensor: Tensor, src: int, group: object = None, async_op: bool = False
) -> Work | None:
    """Overwrites `tensor` with that of rank `src`."""
    ranks, staged = get_group("broadcast", group), _host_copy(tensor)
    receives, memory = _source(ranks, src) != ranks.rank, host.raw_bytes(staged)
    if receives:
        check_writable("broadcast", tensor._layout)
    work = ranks.enqueue(
        f"calls broadcast from rank {src} of {arguments.describe(tensor)}",
        lambda x: x.Ibcast(memory, src),
        lambda: tensor.detach().copy_(staged) if receives else None,
    )
    return _wait_unless_async(work, async_op)


@checked
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: object = None, async_op: bool = False
) -> Work | None:
    """Overwrites `tensor` with the combination of all ranks' tensors."""
    ranks, target = get_group("all_reduce", group), tensor.detach()
    if not isinstance(op, ReduceOp):
        raise arguments.wrong_type("all_reduce", "op", "a ReduceOp", op)
    if op is ReduceOp.AVG and not tensor.is_floating_point():
        raise RuntimeError(f"ReduceOp.AVG needs floats, not {tensor.dtype.name}")
    check_writable("all_reduce", tensor._layout)
    description = f"calls all_reduce with {op.name} of {arguments.describe(tensor)}"
    if op not in (ReduceOp.SUM, ReduceOp.AVG) or tensor.dtype is BOOL:
        work = _gather(ranks, description, tensor, lambda rows: target.copy_(_REDUCTIONS[op](rows)))
    else:
        total = _host_copy(tensor, compute_type(tensor.dtype))

        def finish() -> None:
            target.copy_(total / ranks.size if op is ReduceOp.AVG else total)

        work = start_sum(ranks, description, host.array_of(total).reshape(-1), finish)
    return _wait_unless_async(work, async_op)


@checked
def all_gather(
    tensor_list: Tensors, tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Overwrites each of `tensor_list` with the `tensor` of that rank. All have one shape."""
    ranks = get_group("all_gather", group)
    if len(tensor_list) != ranks.size:
        raise InvalidError(f"tensor_list must have {ranks.size} tensors, not {len(tensor_list)}")
    for k, x in enumerate(tensor_list):
        check_writable("all_gather", x._layout)
        # PyTorch's users gather 0-d tensors into ones of shape [1].
        if x.dtype is not tensor.dtype or (
            x.shape != tensor.shape and not x.numel() == tensor.numel() == 1
        ):
            raise InvalidError(
                f"tensor_list[{k}] is {arguments.describe(x)}, but tensor is "
                f"{arguments.describe(tensor)}"
            )

    def finish(rows: Tensor) -> None:
        for x, row in zip(tensor_list, rows, strict=True):
            x.detach().copy_(row.view(x.shape))

    description = f"calls all_gather of {arguments.describe(tensor)}"
    return _wait_unless_async(_gather(ranks, description, tensor, finish), async_op)


def gather_objects(group: ProcessGroup, description: str, value: object) -> list[Any]:
    pickle = mpi().pickle
    sent, sizes = pickle.dumps(value), np.empty(group.size, np.int64)
    size = np.array([len(sent)], np.int64)
    group.enqueue(description, lambda x: x.Iallgather(size, sizes)).wait()
    received = np.empty(sizes.sum(), np.uint8)
    group.enqueue(description, lambda x: x.Iallgatherv(sent, (received, sizes))).wait()
    return [pickle.loads(part) for part in np.split(received, sizes.cumsum()[:-1])]


@checked
def all_gather_object(object_list: list[Any], obj: object, group: object = None) -> None:
    """Fills `object_list` with a copy of each rank's `obj`, which is pickled."""
    ranks = get_group("all_gather_object", group)
    if len(object_list) != ranks.size:
        raise InvalidError(f"object_list must have {ranks.size} entries, not {len(object_list)}")
    object_list[:] = gather_objects(ranks, "calls all_gather_object", obj)


@checked
def broadcast_object_list(object_list: list[Any], src: int = 0, group: object = None) -> None:
    """Fills `object_list` with copies of the entries of rank `src`, which are pickled."""
    ranks = get_group("broadcast_object_list", group)
    call = f"calls broadcast_object_list from rank {_source(ranks, src)} of {len(object_list)}"
    found = gather_objects(ranks, call, object_list if ranks.rank == src else None)
    if ranks.rank != src:
        object_list[:] = found[src]
