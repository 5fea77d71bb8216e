"""Finds the tensors of a checkpoint that share memory, so that it is stored once."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from flowjit.core import host
from flowjit.core.tensor import Tensor, wrap
from flowjit.ir.dtypes import BOOL, U8
from flowjit.runtime.array import layout

# Past these limits, tensors whose addresses interleave are assumed to overlap, which is safe.
_MAX_COMPARED, _MAX_WORK = 128, 10_000


def _extent(tensor: Tensor) -> tuple[int, int]:
    addresses = tensor._layout.byte_range(tensor._address)
    return addresses.start, addresses.stop


def _clusters(tensors: list[Tensor]) -> Iterator[list[Tensor]]:
    """Groups tensors whose address ranges overlap. Even those of two storages may."""
    run: list[Tensor] = []
    end = "", 0
    for tensor in sorted(tensors, key=lambda x: (x._layout.device, _extent(x))):
        (start, stop), place = _extent(tensor), tensor._layout.device
        if run and (place, start) >= end:
            yield run
            run = []
        run.append(tensor)
        end = max(end, (place, stop))
    if run:
        yield run


def _any_overlap(run: list[Tensor]) -> bool:
    """Whether two share a byte, which the columns of a matrix do not. No memory is read."""
    if len(run) > _MAX_COMPARED:
        return True
    pairs = combinations(map(host.raw_array, run), 2)
    try:
        return any(np.shares_memory(a, b, max_work=_MAX_WORK) for a, b in pairs)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _covering_tensor(run: list[Tensor]) -> Tensor:
    """A tensor that covers the whole run: one of its members, or else a flat one."""
    starts, stops = zip(*map(_extent, run), strict=True)
    widest, kinds = max(x.itemsize for x in run), {x.dtype for x in run}
    start, stop = min(starts) - min(starts) % widest, max(stops) + -max(stops) % widest
    for x in run:
        # Loading makes each bool 0 or 1, which a view of another dtype would notice.
        keeps_bytes = x.dtype is not BOOL or len(kinds) == 1
        if x._layout.contiguous and _extent(x) == (start, stop) and keeps_bytes:
            return x
    dtype, storage = run[0].dtype if len(kinds) == 1 else U8, run[0]._storage
    flat = layout(dtype, ((stop - start) // dtype.itemsize,), None, run[0]._layout.device)
    return wrap(storage, flat, start - storage.address)


def shared_memory(tensors: list[Tensor]) -> dict[int, Tensor]:
    """By `id`, the memory of each tensor that overlaps another. All are computed and distinct."""
    found: dict[int, Tensor] = {}
    # A view's offset is stored in elements, and NumPy's memory may lie at any byte.
    for run in _clusters([x for x in tensors if x.numel() and x._address % x.itemsize == 0]):
        if len(run) > 1 and _any_overlap(run):
            found |= dict.fromkeys(map(id, run), _covering_tensor(run))
    return found
