"""The collectives on Python objects, which are pickled."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowjit.core.errors import InvalidError
from flowjit.distributed._collectives import for_members
from flowjit.distributed._job import get_group, mpi, position
from flowjit.distributed._process_group import ProcessGroup


def gather_objects(group: ProcessGroup, description: str, value: object) -> list[Any]:
    pickle = mpi().pickle
    sent, sizes = pickle.dumps(value), np.empty(group.size, np.int64)
    size = np.array([len(sent)], np.int64)
    group.enqueue(description, lambda x: x.Iallgather(size, sizes)).wait()
    received = np.empty(sizes.sum(), np.uint8)
    group.enqueue(description, lambda x: x.Iallgatherv(sent, (received, sizes))).wait()
    return [pickle.loads(part) for part in np.split(received, sizes.cumsum()[:-1])]


def _one_for_each(ranks: ProcessGroup, name: str, given: list[Any] | None) -> list[Any]:
    if given is None or len(given) != ranks.size:
        raise InvalidError(f"{name} must have {ranks.size} entries, not {len(given or ())}")
    return given


@for_members
def all_gather_object(object_list: list[Any], obj: object, group: object = None) -> None:
    """Fills `object_list` with a copy of each rank's `obj`, which is pickled."""
    ranks = get_group("all_gather_object", group)
    target = _one_for_each(ranks, "object_list", object_list)
    target[:] = gather_objects(ranks, "calls all_gather_object", obj)


@for_members
def gather_object(
    obj: object, object_gather_list: list[Any] | None = None, dst: int = 0, group: object = None
) -> None:
    """`all_gather_object`, but only rank `dst` has a list."""
    ranks = get_group("gather_object", group)
    receives = position(ranks, "dst", dst) == ranks.rank
    target = _one_for_each(ranks, "object_gather_list", object_gather_list) if receives else []
    target[:] = gather_objects(ranks, f"calls gather_object to rank {dst}", obj)


@for_members
def broadcast_object_list(object_list: list[Any], src: int = 0, group: object = None) -> None:
    """Fills `object_list` with copies of the entries of rank `src`, which are pickled."""
    ranks = get_group("broadcast_object_list", group)
    root = position(ranks, "src", src)
    call = f"calls broadcast_object_list from rank {src} of {len(object_list)}"
    found = gather_objects(ranks, call, object_list if ranks.rank == root else None)
    if ranks.rank != root:
        object_list[:] = found[root]


@for_members
def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int = 0,
    group: object = None,
) -> None:
    """Sets the first entry of the output on rank `k` to entry `k` of the input on rank `src`."""
    ranks, given = get_group("scatter_object_list", group), None
    if not scatter_object_output_list:
        raise InvalidError("scatter_object_output_list must not be empty")
    if (root := position(ranks, "src", src)) == ranks.rank:
        given = _one_for_each(ranks, "scatter_object_input_list", scatter_object_input_list)
    found = gather_objects(ranks, f"calls scatter_object_list from rank {src}", given)
    scatter_object_output_list[0] = found[root][ranks.rank]
