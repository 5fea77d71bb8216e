"""The CPU's memory pool, which reuses freed blocks because fresh pages fault. The GIL guards it.

Blocks are aligned to 64 bytes. Sizes are rounded up to a size class, of which there are four
between powers of two. Each class has a free list, linked through the first word of its blocks.

Beyond `MIN_LIMIT`, the pool may hold only its allowance, which starts at zero. The allowance grows
when the program needs a block that the pool had released, as in a loop's second iteration. It
shrinks when a size is needed for the first time, as by a tensor that keeps growing, and when blocks
stay unused for a whole period.

For each class, the state counts the blocks that are `IDLE` in the pool, those of them that have
been `UNUSED` in this period, and those that were `RELEASED` and have not been needed since.
"""

from mmap import MADV_DONTNEED, MADV_HUGEPAGE
from time import CLOCK_MONOTONIC

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native.intrinsics import (
    bit_length,
    increase,
    native,
    peek,
    poke,
    stack_words,
    state,
)

HUGE_PAGE = 1 << 21
MIN_LIMIT = 1 << 24
# A period should outlast a loop's iteration, and iterations that use more memory take longer. So it
# is 5 seconds, plus 4 for each GiB of the allowance.
MIN_PERIOD, BYTES_PER_MILLISECOND = 5000, 1 << 18
BORROWED_CLASSES = 16


@native
def size_class(size: int) -> int:
    last = size - 1 if size > 0 else 0
    shift = bit_length(last | 256) - 3
    return 4 * (shift - 6) + (last >> shift)


@native
def class_bytes(number: int) -> int:
    shift = 6 if number < 8 else (number >> 2) + 5
    return (number - 4 * (shift - 6) + 1) << shift


@native
def pop_block(number: int) -> int:
    block = peek(state(), abi.FREE_LISTS + number)
    poke(state(), abi.FREE_LISTS + number, peek(block, 0))
    increase(state(), abi.POOLED_BYTES, -class_bytes(number))
    idle = increase(state(), abi.IDLE + number, -1)
    if idle < peek(state(), abi.UNUSED + number):
        poke(state(), abi.UNUSED + number, idle)
    return block


@native
def release_block(block: int, number: int) -> int:
    """Returns a block to the system. `free` alone would keep pages in the middle of the heap."""
    page = c.getpagesize() & 0xFFFFFFFF  # It returns a C int.
    first, last = (block + page - 1) & -page, (block + class_bytes(number)) & -page
    if first < last:
        c.madvise(first, last - first, MADV_DONTNEED)
    c.free(block)
    return increase(state(), abi.RELEASED + number, 1)


@native
def shrink_pool(limit: int) -> int:
    """Releases blocks, from the least recently used class, until at most `limit` bytes are idle."""
    while peek(state(), abi.POOLED_BYTES) > limit:
        oldest, earliest = 0, peek(state(), abi.ALLOCATIONS) + 1
        for number in range(abi.SIZE_CLASSES):
            used = peek(state(), abi.LAST_USE + number)
            if used < earliest and peek(state(), abi.IDLE + number) != 0:
                oldest, earliest = number, used
        release_block(pop_block(oldest), oldest)
    return 0


@native
def pool_limit() -> int:
    """How many bytes may be idle. Allowance and bytes in use never exceed twice the peak."""
    room = 2 * peek(state(), abi.PEAK_BYTES) - peek(state(), abi.LIVE_BYTES)
    allowance, most = peek(state(), abi.ALLOWANCE), peek(state(), abi.POOL_LIMIT)
    wanted = MIN_LIMIT + (allowance if allowance < room else room)
    return wanted if wanted < most else most


@native
def change_allowance(change: int) -> int:
    wanted, most = peek(state(), abi.ALLOWANCE) + change, 2 * peek(state(), abi.PEAK_BYTES)
    return poke(state(), abi.ALLOWANCE, 0 if wanted < 0 else wanted if wanted < most else most)


@native
def end_period(all_unused: int) -> int:
    """Releases the blocks that the period did not use, and resets `RELEASED` for unused classes."""
    for number in range(abi.SIZE_CLASSES):
        for _ in range(peek(state(), (abi.IDLE if all_unused != 0 else abi.UNUSED) + number)):
            release_block(pop_block(number), number)
            change_allowance(-class_bytes(number))
        poke(state(), abi.UNUSED + number, peek(state(), abi.IDLE + number))
        if peek(state(), abi.LAST_USE + number) <= peek(state(), abi.PERIOD_ALLOCATIONS):
            poke(state(), abi.RELEASED + number, 0)
    return poke(state(), abi.PERIOD_ALLOCATIONS, peek(state(), abi.ALLOCATIONS))


@native
def update_period() -> int:
    clock = stack_words(2)
    c.clock_gettime(CLOCK_MONOTONIC, clock)
    now = 1000 * peek(clock, 0) + peek(clock, 1) // 1_000_000
    period = MIN_PERIOD + peek(state(), abi.ALLOWANCE) // BYTES_PER_MILLISECOND
    if now - peek(state(), abi.PERIOD_START) >= period:
        end_period(1 if now - peek(state(), abi.LAST_TIME) >= period else 0)
        poke(state(), abi.PERIOD_START, now)
    return poke(state(), abi.LAST_TIME, now)


@native
def fresh_block(size: int, used: int) -> int:
    result = stack_words(1)
    poke(result, 0, 0)
    huge = size >= 2 * HUGE_PAGE
    c.posix_memalign(result, HUGE_PAGE if huge else 64, size)
    block = peek(result, 0)
    if huge and block != 0:
        # Only for whole huge pages, since a partly used one would be resident in full.
        c.madvise(block, used & -HUGE_PAGE, MADV_HUGEPAGE)
    return block


@native
def class_to_borrow(size: int) -> int:
    """A workspace is returned soon, so any idle block that is large enough will do."""
    own = size_class(size)
    for number in range(own, own + BORROWED_CLASSES):
        if number < abi.SIZE_CLASSES and peek(state(), abi.FREE_LISTS + number) != 0:
            return number
    return own


@native
def block_after_miss(size: int, number: int) -> int:
    """A new block for a class whose free list is empty, or 0 if there is no memory."""
    rounded = class_bytes(number)
    if peek(state(), abi.RELEASED + number) != 0:
        increase(state(), abi.RELEASED + number, -1)
        change_allowance(rounded)
    else:
        change_allowance(-rounded)
    block = fresh_block(rounded, size)
    if block == 0:
        shrink_pool(0)
        block = fresh_block(rounded, size)
    return block


@native
def take_block(size: int, number: int) -> int:
    """The address of a block of that class, or 0 if there is no memory."""
    # Skip reading the clock while the pool is small, since there is nothing to release.
    if peek(state(), abi.POOLED_BYTES) > MIN_LIMIT or peek(state(), abi.IDLE + number) == 0:
        update_period()
    pooled = peek(state(), abi.IDLE + number) != 0
    block = pop_block(number) if pooled else block_after_miss(size, number)
    if block == 0:
        return 0
    poke(state(), abi.LAST_USE + number, increase(state(), abi.ALLOCATIONS, 1))
    live = increase(state(), abi.LIVE_BYTES, class_bytes(size_class(size)))
    if live > peek(state(), abi.PEAK_BYTES):
        poke(state(), abi.PEAK_BYTES, live)
    if not pooled:
        shrink_pool(pool_limit())
    return block


@native
def return_block(block: int, size: int, number: int) -> int:
    increase(state(), abi.LIVE_BYTES, -class_bytes(size_class(size)))
    rounded = class_bytes(number)
    if peek(state(), abi.POOLED_BYTES) + rounded > MIN_LIMIT:
        update_period()
        if rounded > pool_limit():
            return release_block(block, number)
        shrink_pool(pool_limit() - rounded)
    poke(block, 0, peek(state(), abi.FREE_LISTS + number))
    poke(state(), abi.FREE_LISTS + number, block)
    increase(state(), abi.IDLE + number, 1)
    return increase(state(), abi.POOLED_BYTES, rounded)


@native
def new_storage(size: int) -> int:
    """A new storage object, or 0 if there is no memory."""
    block = take_block(size, size_class(size))
    if block == 0:
        return 0
    storage = c.PyType_GenericAlloc(peek(state(), abi.STORAGE_TYPE), 0)
    if storage == 0:
        return_block(block, size, size_class(size))
        return 0
    poke(storage, abi.STORAGE_ADDRESS, block)
    poke(storage, abi.STORAGE_BYTES, size)
    return storage


@native
def free_storage(storage: int) -> int:
    """The storage type's `tp_dealloc`."""
    size = peek(storage, abi.STORAGE_BYTES)
    return_block(peek(storage, abi.STORAGE_ADDRESS), size, size_class(size))
    c.PyObject_Free(storage)
    return c.Py_DecRef(peek(state(), abi.STORAGE_TYPE))


@native
def allocate(fallback: int, size: int) -> int:
    """A `METH_O` function of a size in bytes. It returns its `self` if there is no memory."""
    storage = new_storage(c.PyLong_AsLongLong(size))
    if storage != 0:
        return storage
    c.PyErr_Clear()
    c.Py_IncRef(fallback)
    return fallback


@native
def state_address() -> int:
    return state()
