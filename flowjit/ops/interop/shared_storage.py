"""Keeps unpickled tensors sharing memory where their originals do.

`pickle` hands over one tensor at a time, and never says which will follow. To store the whole
storage for each would make a row of a large data set cost as much as the data set. So only the
memory that a view needs is stored. If a later view overlaps earlier ones, all of them move to one
larger block.
"""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowjit.core import host
from flowjit.core.tensor import Tensor, allocated, wrap
from flowjit.core.transfer import readable
from flowjit.ir.dtypes import BOOL, U8, DType
from flowjit.runtime.array import Layout, layout
from flowjit.runtime.storage import Storage

_WIDEST_ELEMENT = 8


class View(NamedTuple):
    """Where a tensor's elements lie in some memory."""

    layout: Layout
    offset: int  # Of the first element, in bytes.

    @staticmethod
    def of(tensor: Tensor) -> View:
        seen = tensor._layout
        return View(layout(seen.dtype, seen.shape, seen.strides, seen.device), tensor._offset)

    def extent(self) -> tuple[int, int]:
        """The lowest byte, and the one after the highest."""
        span, size = self.layout.span(), self.layout.dtype.itemsize
        return self.offset + span.start * size, self.offset + span.stop * size

    def footprint(self) -> View:
        """A view that reaches all the memory of this one, and no byte of it twice.

        If there are gaps between the elements, it leaves them out. Otherwise it is flat. Pickles
        hold their values in this form, so it must not change.
        """
        seen = self.layout
        dims = list(zip(seen.shape, seen.strides, strict=True))
        reach, has_gaps = 1, False
        for step, count in sorted((abs(step), count) for count, step in dims if count > 1 and step):
            if step < reach:  # The dimensions interleave, so two elements may be one.
                has_gaps = False
                break
            reach, has_gaps = reach + (count - 1) * step, has_gaps or step > reach
        if has_gaps and seen.numel:
            shape = tuple(count if step else 1 for count, step in dims)
            return View(seen.viewed(shape, seen.strides), self.offset)
        return View(seen.viewed((len(seen.span()),), (1,)), self.extent()[0])

    def over(self, storage: Storage, start: int = 0) -> Tensor:
        """The tensor, given a storage that holds the memory from byte `start` on."""
        return wrap(storage, self.layout, self.offset - start)


class _Member(NamedTuple):
    tensor: Tensor
    view: View
    values: Tensor  # Its footprint, where that lies now.


@dataclass
class _Block:
    """The copy of the original's bytes from `start` to `stop`."""

    start: int
    stop: int
    origin: int  # The byte of the original at which the storage starts.
    storage: Storage | None  # None while a single view with gaps is kept without them.
    is_full: bool = False  # Whether every byte has its value.
    members: list[_Member] = field(default_factory=list)
    filled: NDArray[Any] | None = None  # All ones in the bytes that have their values.

    def holds(self, view: View) -> bool:
        start, stop = view.extent()
        aligned = (start - self.origin) % view.layout.dtype.itemsize == 0
        return self.storage is not None and aligned and self.start <= start and stop <= self.stop

    def tensor(self, view: View) -> Tensor:
        assert self.storage is not None
        return view.over(self.storage, self.origin)

    def can_move(self) -> bool:
        """Not once a `__setstate__` has taken a view or an array of it, which would stay behind."""
        storage = readable(self.members[0].values)._storage
        ours = {id(x) for m in self.members for x in (m.tensor, m.values) if x._storage is storage}
        # The variable above and the argument below are references too.
        return sys.getrefcount(storage) <= len(ours) + (self.storage is not None) + 2

    def mask(self, view: View) -> NDArray[Any]:
        seen, size = view.layout, view.layout.dtype.itemsize
        strides = [stride * size for stride in seen.strides]
        return np.ndarray(seen.shape, f"u{size}", self.filled, view.offset - self.start, strides)


def _bits(tensor: Tensor) -> NDArray[Any]:
    return host.array_of(tensor).view(f"u{tensor.itemsize}")


def _point(tensor: Tensor, at: Tensor) -> None:
    tracked = hasattr(tensor, "_layout") and tensor.requires_grad
    tensor._storage, tensor._offset = at._storage, at._offset
    tensor._layout = at._layout.with_requires_grad(tracked)


class StorageCopy:
    """The copy of one storage of `nbytes` bytes, as far as its views have been met."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.blocks: list[_Block] = []  # In order, and apart.
        self.dtypes: set[DType] = set()

    def add(self, tensor: Tensor, view: View, values: Tensor) -> None:
        """Makes `tensor` the copy of `view`, whose footprint has these values.

        The values have memory of their own, which may become that of the copy.
        """
        self.dtypes.add(view.layout.dtype)
        met = self._overlapping(*view.extent())
        if not view.layout.numel:
            _point(tensor, wrap(values._storage, view.layout))
            return
        if met.start == met.stop:
            self.blocks[met] = [self._first(tensor, view, values)]
            return
        if not self.blocks[met.start].holds(view):
            self._grow(met, view)
        block = self.blocks[self._overlapping(*view.extent()).start]
        if self._contradicts(block, view.footprint(), values):
            # One Pickler was used for several dumps, and the memory changed between them.
            self.blocks.clear()
            self.add(tensor, view, values)
        else:
            self._enter(block, tensor, view, values)

    def _overlapping(self, start: int, stop: int) -> slice:
        first = bisect_right(self.blocks, start, key=attrgetter("stop"))
        return slice(first, bisect_left(self.blocks, stop, first, key=attrgetter("start")))

    def _first(self, tensor: Tensor, view: View, values: Tensor) -> _Block:
        (start, stop), seen = view.extent(), view.layout
        members = [_Member(tensor, view, values)]
        if values.nbytes == stop - start:
            _point(tensor, view.over(values._storage, start))
            return _Block(start, stop, start, values._storage, True, members)
        pairs = zip(seen.strides, values._layout.strides, strict=True)
        strides = tuple(new if old else 0 for old, new in pairs)
        _point(tensor, wrap(values._storage, seen.viewed(seen.shape, strides)))
        return _Block(start, stop, start, None, False, members)

    def _grow(self, met: slice, view: View) -> None:
        """Replaces the blocks that `view` overlaps by one that holds it too."""
        (start, stop), old = view.extent(), self.blocks[met]
        start, stop = min(start, old[0].start), max(stop, old[-1].stop)
        # To double the size keeps the time for a chain of sliding windows linear.
        spare = max(0, 2 * max(x.stop - x.start for x in old) - (stop - start))
        start, stop = max(0, start - spare), min(self.nbytes, stop + spare)
        met = self._overlapping(start, stop)
        start, stop = min(start, self.blocks[met.start].start), max(stop, self.blocks[met][-1].stop)
        origin = start - start % _WIDEST_ELEMENT  # Views of any dtype stay aligned.
        count = -(-(stop - origin) // view.layout.dtype.itemsize)
        memory = allocated(view.layout.viewed((count,), (1,)), "unpickle").zero_()
        block = _Block(start, stop, origin, memory._storage, filled=np.zeros(stop - start, "u1"))
        for member in [x for each in self.blocks[met] if each.can_move() for x in each.members]:
            if member.tensor._storage is member.values._storage:  # It has not been rebound since.
                self._enter(block, *member)
        self.blocks[met] = [block]

    def _contradicts(self, block: _Block, footprint: View, values: Tensor) -> bool:
        difference = _bits(block.tensor(footprint)) ^ _bits(values)
        return bool((difference if block.is_full else difference & block.mask(footprint)).any())

    def _enter(self, block: _Block, tensor: Tensor, view: View, values: Tensor) -> None:
        footprint = view.footprint()
        target = block.tensor(footprint)
        if BOOL in self.dtypes and len(self.dtypes) > 1:
            # A copy of bools makes each byte 0 or 1, which a view of another dtype would notice.
            as_bytes = view.layout.dtype is BOOL
            (target.view(U8) if as_bytes else target).copy_(values.view(U8) if as_bytes else values)
        elif not block.is_full:
            target.copy_(values)
        if not block.is_full:
            mask = block.mask(footprint)
            mask[...] = np.iinfo(mask.dtype).max
        _point(tensor, block.tensor(view))
        block.members.append(_Member(tensor, view, target))
