"""The caching allocator for GPU memory. `cuMemAlloc` is slow, and `cuMemFree` waits for the GPU.

A freed block may be reused at once, because later kernels are queued behind the earlier ones. The
host cannot write to a block, so each has a few words on the host, which link it into a free list.
The GIL guards the lists. It is released while the driver works, when no list is half changed.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native.cuda import driver_status, pop_context, push_context
from flowjit.runtime.native.intrinsics import (
    bit_length,
    increase,
    invoke,
    native,
    peek,
    poke,
    state,
)


@native
def call_in_context(device: int, function: int, first: int, second: int) -> int:
    """Calls a function of the driver that takes up to two arguments, and returns a status."""
    thread_state = c.PyEval_SaveThread()
    status = push_context(device)
    if status == 0:
        status = driver_status(function, invoke(peek(device, function), first, second))
        popped = pop_context(device)
        status = popped if status == 0 else status
    c.PyEval_RestoreThread(thread_state)
    return status


@native
def device_block_bytes(device: int, size: int) -> int:
    shift, unit = bit_length(size) - peek(device, abi.SIZE_BITS), peek(device, abi.LEAST_BYTES)
    if shift > 0 and 1 << shift > unit:
        unit = 1 << shift
    return (size + unit - 1) & -unit if size > 0 else unit


@native
def free_list_for(device: int, size: int) -> int:
    """The address of the list's head. Sizes that differ in their first four bits have their own."""
    length = bit_length(size | 8)
    return device + 8 * (abi.DEVICE_FREE_LISTS + 8 * (length - 1) + ((size >> (length - 4)) & 7))


@native
def push_block(head: int, block: int) -> int:
    poke(block, abi.NEXT_BLOCK, peek(head, 0))
    return poke(head, 0, block)


@native
def return_device_block(block: int, was_exported: int) -> int:
    """Another library may still have work queued on a block that it was given."""
    device, size = peek(block, abi.BLOCK_DEVICE), peek(block, abi.BLOCK_BYTES)
    increase(device, abi.ALLOCATED, -size)
    head = device + 8 * abi.EXPORTED if was_exported != 0 else free_list_for(device, size)
    return push_block(head, block)


@native
def reclaim_exported(device: int) -> int:
    block = peek(device, abi.EXPORTED)
    if block == 0:
        return 0
    poke(device, abi.EXPORTED, 0)
    status = call_in_context(device, abi.SYNCHRONIZE, 0, 0)
    while block != 0:
        following, head = peek(block, abi.NEXT_BLOCK), device + 8 * abi.EXPORTED
        if status == 0:
            head = free_list_for(device, peek(block, abi.BLOCK_BYTES))
        push_block(head, block)
        block = following
    return status


@native
def release_idle_blocks(device: int) -> int:
    status = reclaim_exported(device)
    for number in range(abi.DEVICE_FREE_LISTS, abi.DEVICE_WORDS):
        while status == 0 and peek(device, number) != 0:
            block = peek(device, number)
            poke(device, number, peek(block, abi.NEXT_BLOCK))
            increase(device, abi.RESERVED, -peek(block, abi.BLOCK_BYTES))
            status = call_in_context(device, abi.FREE, peek(block, abi.BLOCK_ADDRESS), 0)
            c.PyMem_Free(block)
    return status


@native
def idle_block(device: int, size: int) -> int:
    """Takes a block of that size from its free list, or returns 0."""
    link = free_list_for(device, size)
    while peek(link, 0) != 0:
        block = peek(link, 0)
        if peek(block, abi.BLOCK_BYTES) == size:
            poke(link, 0, peek(block, abi.NEXT_BLOCK))
            return block
        link = block + 8 * abi.NEXT_BLOCK
    return 0


@native
def no_block(device: int, status: int) -> int:
    is_full = status == driver_status(abi.ALLOCATE, abi.CUDA_OUT_OF_MEMORY)
    return poke(device, abi.REFUSAL, abi.OUT_OF_MEMORY if is_full else status)


@native
def new_device_block(device: int, size: int) -> int:
    block = c.PyMem_Malloc(8 * abi.BLOCK_WORDS)
    if block == 0:
        return no_block(device, abi.OUT_OF_MEMORY)
    status = call_in_context(device, abi.ALLOCATE, block + 8 * abi.BLOCK_ADDRESS, size)
    if status == driver_status(abi.ALLOCATE, abi.CUDA_OUT_OF_MEMORY):
        status = release_idle_blocks(device)
        if status == 0:
            status = call_in_context(device, abi.ALLOCATE, block + 8 * abi.BLOCK_ADDRESS, size)
    if status != 0:
        c.PyMem_Free(block)
        return no_block(device, status)
    poke(block, abi.BLOCK_BYTES, size)
    poke(block, abi.BLOCK_DEVICE, device)
    if increase(device, abi.RESERVED, size) > peek(device, abi.PEAK_RESERVED):
        poke(device, abi.PEAK_RESERVED, peek(device, abi.RESERVED))
    return block


@native
def take_device_block(device: int, wanted: int) -> int:
    """A block's words, or else 0 with a status in the device's `REFUSAL`."""
    status = abi.OUT_OF_MEMORY if wanted > abi.MAX_COUNTED_BYTES else reclaim_exported(device)
    if status != 0:
        return no_block(device, status)
    size = device_block_bytes(device, wanted)
    block = idle_block(device, size)
    if block == 0:
        block = new_device_block(device, size)
    if block != 0 and increase(device, abi.ALLOCATED, size) > peek(device, abi.PEAK_ALLOCATED):
        poke(device, abi.PEAK_ALLOCATED, peek(device, abi.ALLOCATED))
    return block


@native
def new_device_storage(device: int, size: int) -> int:
    """A new storage object, or else 0 with a status in the device's `REFUSAL`."""
    block = take_device_block(device, size)
    if block == 0:
        return 0
    storage = c.PyType_GenericAlloc(peek(state(), abi.DEVICE_STORAGE_TYPE), 0)
    if storage == 0:
        return_device_block(block, 0)
        return no_block(device, abi.OUT_OF_MEMORY)
    poke(storage, abi.STORAGE_ADDRESS, peek(block, abi.BLOCK_ADDRESS))
    poke(storage, abi.STORAGE_BYTES, size)
    poke(storage, abi.STORAGE_BLOCK, block)
    return storage


@native
def free_device_storage(storage: int) -> int:
    """The storage type's `tp_dealloc`."""
    return_device_block(peek(storage, abi.STORAGE_BLOCK), peek(storage, abi.STORAGE_EXPORTED))
    c.PyObject_Free(storage)
    return c.Py_DecRef(peek(state(), abi.DEVICE_STORAGE_TYPE))


@native
def take_refusal(device: int) -> int:
    """Why an allocation has just failed, on that GPU or for 0 on the CPU."""
    status = peek(device, abi.REFUSAL) if device != 0 else 0
    if status == 0:
        return abi.OUT_OF_MEMORY
    poke(device, abi.REFUSAL, 0)
    return status


@native
def allocate_on_gpu(unused: int, args: int, count: int) -> int:
    """A `METH_FASTCALL` function of a device and a size. Returns a storage or a status."""
    device = c.PyLong_AsLongLong(peek(args, 0))
    storage = new_device_storage(device, c.PyLong_AsLongLong(peek(args, 1)))
    if storage != 0:
        return storage
    c.PyErr_Clear()
    return c.PyLong_FromLongLong(take_refusal(device))


@native
def empty_gpu_pool(unused: int, args: int, count: int) -> int:
    """A `METH_FASTCALL` function of a device. Returns a status."""
    return c.PyLong_FromLongLong(release_idle_blocks(c.PyLong_AsLongLong(peek(args, 0))))
