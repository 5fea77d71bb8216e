"""The emulator's memory, which checks each access for its bounds, its alignment and races.

An address has its region's number above bit 40, in every state space. So an overrun is seen even
where a GPU would have put another array next to it.
"""

import numpy as np

REGION_SHIFT = 40
OFFSET_MASK = (1 << REGION_SHIFT) - 1

# A stamp says who made an access: the block, the barriers that it had passed, and the thread.
_BLOCK_SHIFT, _BARRIER_SHIFT = 40, 11
_NOBODY, _MANY_THREADS, _MANY_BLOCKS = -1, (1 << _BARRIER_SHIFT) - 1, 1 << 62


class Fault(AssertionError):
    """What would crash or hang a GPU, or give results that vary from run to run."""


def stamps_of(blocks, barriers, threads):
    return blocks << _BLOCK_SHIFT | barriers << _BARRIER_SHIFT | threads


def _are_concurrent(old, new):
    """Only a barrier orders two threads, and nothing orders two blocks."""
    differing = old ^ new
    is_same_phase = (differing != 0) & (differing >> _BARRIER_SHIFT == 0)
    return (old != _NOBODY) & (is_same_phase | (differing >> _BLOCK_SHIFT != 0))


def _joined(old, new):
    """One stamp that is concurrent with whatever either is."""
    many = np.where((old ^ new) >> _BLOCK_SHIFT, _MANY_BLOCKS, new | _MANY_THREADS)
    return np.where(_are_concurrent(old, new), many, new)


def garbage(size):
    """It exposes a kernel that relies on zeroed memory."""
    return np.full(size, 0x7F, np.uint8)


class Region:
    """An allocation or a variable, during one launch. `data` has `size` bytes for each owner."""

    def __init__(self, name, space, data, size):
        self.name, self.space, self.data, self.size = name, space, data, size
        # The last stamp of each kind of access, for every `granule` bytes.
        self.granule, self.history = 16, {}

    def _cells(self, starts, width):
        if width < self.granule:
            self.history = {k: x.repeat(self.granule // width) for k, x in self.history.items()}
            self.granule = width
        return starts[:, None] // self.granule + np.arange(width // self.granule)

    def _record(self, kind, cells, stamps):
        if kind not in self.history:
            self.history[kind] = np.full(-(-len(self.data) // 16) * 16 // self.granule, _NOBODY)
        history = self.history[kind]
        history[cells] = own = _joined(history[cells], stamps)
        # Several threads of one instruction may touch a cell, and only the last was recorded.
        if (lost := history[cells] != own).any():
            np.maximum.at(history, cells[lost], _joined(history[cells], own)[lost])

    def _refuse_races(self, kinds, cells, stamps, matters=True):
        for kind in self.history.keys() & kinds:
            if (racing := _are_concurrent(self.history[kind][cells], stamps) & matters).any():
                place = cells[racing][0] * self.granule % self.size
                raise Fault(f"a race with another thread's {kind} at byte {place} of {self.name}")

    def _locate(self, offsets, owners, dtype, lanes):
        """The typed memory, each thread's elements in it, and its cells."""
        width = dtype.itemsize * lanes
        if (last := offsets.max()) + width > self.size:
            raise Fault(f"{width} bytes at {last} are out of bounds for {self.size} of {self.name}")
        if (offsets & width - 1).any():
            raise Fault(f"a misaligned access of {width} bytes to {self.name}")
        starts = offsets + owners * (-(-self.size // 16) * 16)
        typed = self.data[: len(self.data) // dtype.itemsize * dtype.itemsize].view(dtype)
        return (
            typed,
            starts[:, None] // dtype.itemsize + np.arange(lanes),
            self._cells(starts, width),
        )

    def load(self, offsets, owners, stamps, dtype, lanes):
        typed, at, cells = self._locate(offsets, owners, dtype, lanes)
        self._refuse_races({"write"}, cells, stamps[:, None])
        self._record("read", cells, stamps[:, None])
        return typed[at]

    def store(self, offsets, owners, stamps, values):
        """Threads may write one value to one place, as they do to set a flag."""
        typed, at, cells = self._locate(offsets, owners, values.dtype, values.shape[1])
        changes = (typed[at] != values).any(1, keepdims=True)
        self._refuse_races({"write"}, cells, stamps[:, None], changes)
        self._refuse_races({"read", "atomic"}, cells, stamps[:, None])
        typed[at] = values
        if (typed[at] != values).any():
            raise Fault(f"a race between two threads' writes to {self.name}")
        self._record("write", cells, stamps[:, None])

    def update(self, offsets, owners, stamps, function, *operands):
        """An atomic. The threads take turns, and each gets the value before its own update."""
        typed, at, cells = self._locate(offsets, owners, operands[0].dtype, 1)
        self._refuse_races({"write"}, cells, stamps[:, None])
        self._record("atomic", cells, stamps[:, None])
        old, waiting, at = np.empty_like(operands[0]), np.arange(len(at)), at[:, 0]
        while len(waiting):
            first = np.unique(at[waiting], return_index=True)[1]
            turn, waiting = waiting[first], np.delete(waiting, first)
            old[turn] = typed[at[turn]]
            typed[at[turn]] = function(old[turn], *(x[turn] for x in operands))
        return old
