"""Collective communication over MPI, as in `torch.distributed`. Start the ranks with `mpiexec`."""

from flowjit._pickling import publish as _publish
from flowjit.distributed._collectives import (
    ReduceOp,
    all_gather,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
)
from flowjit.distributed._job import (
    destroy_process_group,
    get_backend,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
)
from flowjit.distributed._process_group import DistError, Work

__all__ = [
    "DistError", "ReduceOp", "Work", "all_gather", "all_gather_object", "all_reduce", "barrier",
    "broadcast", "broadcast_object_list", "destroy_process_group", "get_backend", "get_rank",
    "get_world_size", "group", "init_process_group", "is_available", "is_initialized",
]  # fmt: skip

_publish(__name__)
