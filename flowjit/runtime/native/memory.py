"""A bounded pool of 64-byte-aligned blocks, because fresh pages fault. The GIL guards it.

Sizes are rounded up to one of four classes between powers of two. A free block holds the address
of the next one in its class.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native.system import (
    bit_length,
    c_function,
    increase,
    native,
    peek,
    poke,
    stack_words,
    state,
)
from flowjit.runtime.system import HUGE_PAGE_ADVICE

posix_memalign, madvise, free = map(c_function, ["posix_memalign", "madvise", "free"])
allocate_object, free_object = map(c_function, ["PyType_GenericAlloc", "PyObject_Free"])
as_integer, incref, decref = map(c_function, ["PyLong_AsLongLong", "Py_IncRef", "Py_DecRef"])

HUGE_PAGE = 1 << 21
LEAST_LIMIT = 1 << 30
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
def empty_pool() -> int:
    for number in range(abi.FREE_LISTS, abi.FREE_LISTS + abi.SIZE_CLASSES):
        block = peek(state(), number)
        while block != 0:
            following = peek(block, 0)
            free(block)
            block = following
        poke(state(), number, 0)
    poke(state(), abi.POOLED_BYTES, 0)
    return 0


@native
def fresh_block(size: int, used: int) -> int:
    result = stack_words(1)
    poke(result, 0, 0)
    huge = size >= 2 * HUGE_PAGE
    posix_memalign(result, HUGE_PAGE if huge else 64, size)
    block = peek(result, 0)
    if huge and block != 0:
        # A huge page that is only begun would be resident whole.
        madvise(block, used & -HUGE_PAGE, HUGE_PAGE_ADVICE)
    return block


@native
def class_to_borrow(size: int) -> int:
    """For a block that is soon given back, any idle one that is large enough spares a new one."""
    own = size_class(size)
    for number in range(own, own + BORROWED_CLASSES):
        if number < abi.SIZE_CLASSES and peek(state(), abi.FREE_LISTS + number) != 0:
            return number
    return own


@native
def take_block(size: int, number: int) -> int:
    """The address of a block of that class, or 0 if there is no memory."""
    rounded = class_bytes(number)
    block = peek(state(), abi.FREE_LISTS + number)
    if block != 0:
        poke(state(), abi.FREE_LISTS + number, peek(block, 0))
        increase(state(), abi.POOLED_BYTES, -rounded)
    else:
        block = fresh_block(rounded, size)
        if block == 0:
            empty_pool()
            block = fresh_block(rounded, size)
        if block == 0:
            return 0
    increase(state(), abi.ALLOCATIONS, 1)
    live = increase(state(), abi.LIVE_BYTES, class_bytes(size_class(size)))
    if live > peek(state(), abi.PEAK_BYTES):
        poke(state(), abi.PEAK_BYTES, live)
    return block


@native
def pool_limit() -> int:
    """A training step frees nearly all that it used, and the next one wants it again."""
    peak, most = peek(state(), abi.PEAK_BYTES), peek(state(), abi.POOL_LIMIT)
    wanted = peak + (peak >> 2)
    wanted = wanted if wanted > LEAST_LIMIT else LEAST_LIMIT
    return wanted if wanted < most else most


@native
def give_back(block: int, size: int, number: int) -> int:
    rounded, limit = class_bytes(number), pool_limit()
    increase(state(), abi.LIVE_BYTES, -class_bytes(size_class(size)))
    if rounded > limit:
        return free(block)
    if peek(state(), abi.POOLED_BYTES) + rounded > limit:
        empty_pool()
    poke(block, 0, peek(state(), abi.FREE_LISTS + number))
    poke(state(), abi.FREE_LISTS + number, block)
    return increase(state(), abi.POOLED_BYTES, rounded)


@native
def new_storage(size: int) -> int:
    """A new storage object, or 0 if there is no memory."""
    block = take_block(size, size_class(size))
    if block == 0:
        return 0
    storage = allocate_object(peek(state(), abi.STORAGE_TYPE), 0)
    if storage == 0:
        give_back(block, size, size_class(size))
        return 0
    poke(storage, abi.STORAGE_ADDRESS, block)
    poke(storage, abi.STORAGE_BYTES, size)
    return storage


@native
def free_storage(storage: int) -> int:
    """The storage type's `tp_dealloc`."""
    size = peek(storage, abi.STORAGE_BYTES)
    give_back(peek(storage, abi.STORAGE_ADDRESS), size, size_class(size))
    free_object(storage)
    return decref(peek(state(), abi.STORAGE_TYPE))


@native
def allocate(otherwise: int, size: int) -> int:
    """A `METH_O` function of a size in bytes. It returns its `self` if there is no memory."""
    storage = new_storage(as_integer(size))
    if storage != 0:
        return storage
    incref(otherwise)
    return otherwise


@native
def state_address() -> int:
    return state()
