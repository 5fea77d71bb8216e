"""Restores the memory sharing between tensors as they are unpickled.

`pickle` hands over one tensor at a time, and never says which will follow. Storing the whole
storage for each would make one row of a large data set cost as much as the data set. So a pickle
holds only each view's own values, and where they lay in the original storage.

On loading, the copy of a storage is a sorted list of disjoint blocks. A view that overlaps no block
starts one, with the memory that its values came in. A view that sticks out of the blocks that it
overlaps merges them into one larger block, and the earlier tensors move there.
"""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowjit.core import host
from flowjit.core.tensor import Tensor, allocated, wrap
from flowjit.core.transfer import readable, unreadable_batch
from flowjit.ir.dtypes import BOOL, U8, DType
from flowjit.runtime.array import Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.storage import Storage

if TYPE_CHECKING:
    from numpy.typing import NDArray

_WIDEST_ELEMENT = 16


class View(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    layout: Layout
    offset: int  # Of the first element, in bytes.

    @staticmethod
    def of(tensor: Tensor) -> View:
        layout = tensor._layout
        if layout.levels:
            raise unreadable_batch()
        without_flags = make_layout(layout.dtype, layout.shape, layout.strides, layout.device)
        return View(without_flags, tensor._offset)

    @property
    def bytes(self) -> range:
        return self.layout.byte_range(self.offset)

    def footprint(self) -> View:
        """A view that reaches all the memory of this one, and no byte of it twice.

        It leaves out any gaps between the elements, and is flat if there are none. Pickles hold
        their values in this form, so it must not change.
        """
        layout = self.layout
        dims = list(zip(layout.shape, layout.strides, strict=True))
        reach, has_gaps = 1, False
        for step, count in sorted((abs(step), count) for count, step in dims if count > 1 and step):
            if step < reach:  # The dimensions interleave, so two elements may share an address.
                has_gaps = False
                break
            reach, has_gaps = reach + (count - 1) * step, has_gaps or step > reach
        if has_gaps and layout.numel:
            shape = tuple(count if step else 1 for count, step in dims)
            return View(layout.viewed(shape, layout.strides), self.offset)
        return View(layout.viewed((len(layout.span()),), (1,)), self.bytes.start)

    def over(self, storage: Storage, origin: int = 0) -> Tensor:
        """This view as a tensor, in a storage that starts at byte `origin` of the original."""
        return wrap(storage, self.layout, self.offset - origin)


class _Member(NamedTuple):
    tensor: Tensor
    view: View
    values: Tensor  # The view's footprint, in the block's memory.


@dataclass
class _Block:
    """The copy of the original storage's bytes from `start` to `stop`."""

    start: int
    stop: int
    origin: int  # The byte of the original at which `storage` starts.
    storage: Storage | None  # None while the block is one view with gaps, stored without them.
    members: list[_Member] = field(default_factory=list)
    # In a merged block, 0xff for each byte that a view has written. Other blocks have no holes.
    written: NDArray[Any] | None = None

    def holds(self, view: View) -> bool:
        inside = self.start <= view.bytes.start and view.bytes.stop <= self.stop
        aligned = (view.bytes.start - self.origin) % view.layout.dtype.itemsize == 0
        return self.storage is not None and inside and aligned

    def tensor(self, view: View) -> Tensor:
        assert self.storage is not None
        return view.over(self.storage, self.origin)

    def can_move(self) -> bool:
        """False once a `__setstate__` has taken a view or an array, which would be left behind."""
        first = readable(self.members[0].values)
        tensors = (x for member in self.members for x in (member.tensor, member.values))
        ours = {id(x) for x in tensors if x._storage is first._storage}
        # The 1 is `getrefcount`'s argument. It must stay an attribute, since from Python 3.14 a
        # local variable is passed without a new reference.
        return sys.getrefcount(first._storage) <= len(ours) + (self.storage is not None) + 1

    def mask(self, view: View) -> NDArray[Any]:
        layout = view.layout.lowered
        size = layout.dtype.itemsize
        strides = [stride * size for stride in layout.strides]
        return np.ndarray(layout.shape, f"u{size}", self.written, view.offset - self.start, strides)

    def contradicts(self, footprint: View, values: Tensor) -> bool:
        """Whether an earlier view has given any of these bytes another value."""
        changed = _bits(self.tensor(footprint)) ^ _bits(values)
        return bool((changed if self.written is None else changed & self.mask(footprint)).any())


def _bits(tensor: Tensor) -> NDArray[Any]:
    """In the shape of its lowered layout."""
    array = host.array_of(tensor)
    return (array[..., None] if tensor.is_complex() else array).view(
        f"u{tensor.dtype.real.itemsize}"
    )


def _point(tensor: Tensor, at: Tensor) -> None:
    """Gives `tensor`, which may be uninitialized, the memory and the layout of `at`."""
    requires_grad = hasattr(tensor, "_layout") and tensor.requires_grad
    tensor._storage, tensor._offset = at._storage, at._offset
    tensor._layout = at._layout.with_requires_grad(requires_grad)


def _first_block(tensor: Tensor, view: View, values: Tensor) -> _Block:
    """The block for a view that overlaps no other. It takes over the memory of `values`."""
    part, layout = view.bytes, view.layout
    block = _Block(part.start, part.stop, part.start, None, [_Member(tensor, view, values)])
    if values.nbytes == len(part):
        block.storage = values._storage
        _point(tensor, block.tensor(view))
    else:
        pairs = zip(layout.strides, values._layout.strides, strict=True)
        strides = tuple(new if old else 0 for old, new in pairs)
        _point(tensor, wrap(values._storage, layout.viewed(layout.shape, strides)))
    return block


class StorageCopy:
    """The copy of one storage of `nbytes` bytes, as far as its views have been unpickled."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.blocks: list[_Block] = []
        self.dtypes: set[DType] = set()

    def add(self, tensor: Tensor, view: View, values: Tensor) -> None:
        """Makes `tensor` the copy of `view`. `values` is its footprint, in memory of its own."""
        self.dtypes.add(view.layout.dtype)
        if not view.layout.numel:
            _point(tensor, wrap(values._storage, view.layout))
            return
        overlapped = self._overlapping(view.bytes)
        if not self.blocks[overlapped]:
            self.blocks[overlapped] = [_first_block(tensor, view, values)]
            return
        block = self.blocks[overlapped.start]
        if not block.holds(view):
            block = self._merge(self.blocks[overlapped], view)
        if block.contradicts(view.footprint(), values):
            # One Pickler was used for several dumps, and the memory changed between them.
            self.blocks = [_first_block(tensor, view, values)]
        else:
            self._insert(block, tensor, view, values)

    def _overlapping(self, part: range) -> slice:
        first = bisect_right(self.blocks, part.start, key=attrgetter("stop"))
        return slice(first, bisect_left(self.blocks, part.stop, first, key=attrgetter("start")))

    def _merge(self, old: list[_Block], view: View) -> _Block:
        """Replaces the blocks that `view` overlaps by one that holds them and it."""
        start, stop = min(view.bytes.start, old[0].start), max(view.bytes.stop, old[-1].stop)
        # Doubling the size keeps the time for a chain of sliding windows linear.
        spare = max(0, 2 * max(x.stop - x.start for x in old) - (stop - start))
        start, stop = max(0, start - spare), min(self.nbytes, stop + spare)
        old = self.blocks[overlapped := self._overlapping(range(start, stop))]
        start, stop = min(start, old[0].start), max(stop, old[-1].stop)
        origin = start - start % _WIDEST_ELEMENT  # Views of any dtype stay aligned.
        count = -(-(stop - origin) // view.layout.dtype.itemsize)
        memory = allocated(view.layout.viewed((count,), (1,)), "unpickle").zero_()
        block = _Block(start, stop, origin, memory._storage, written=np.zeros(stop - start, "u1"))
        for member in [x for each in old if each.can_move() for x in each.members]:
            if member.tensor._storage is member.values._storage:  # It has not been rebound since.
                self._insert(block, *member)
        self.blocks[overlapped] = [block]
        return block

    def _insert(self, block: _Block, tensor: Tensor, view: View, values: Tensor) -> None:
        footprint = view.footprint()
        target = block.tensor(footprint)
        if BOOL in self.dtypes and len(self.dtypes) > 1:
            # A copy of bools makes each byte 0 or 1, which a view of another dtype would notice.
            as_bytes = view.layout.dtype is BOOL
            (target.view(U8) if as_bytes else target).copy_(values.view(U8) if as_bytes else values)
        elif block.written is not None:
            target.copy_(values)
        if block.written is not None:
            mask = block.mask(footprint)
            mask[...] = np.iinfo(mask.dtype).max
        _point(tensor, block.tensor(view))
        block.members.append(_Member(tensor, view, target))
