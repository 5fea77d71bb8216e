"""Stands in for `cuda.bindings.driver`, with two GPUs whose kernels run in the emulator.

Device addresses are far from any host memory, so code that confuses the two crashes.
"""

import ctypes
import threading
import time
from collections import Counter
from ctypes import c_int, c_uint
from ctypes import c_uint64 as word
from itertools import count

import numpy as np
from cuda.bindings import driver as real

from tests.cuda.emulator.machine import Kernel
from tests.cuda.emulator.memory import OFFSET_MASK, REGION_SHIFT, garbage

OK, Status = real.CUresult.CUDA_SUCCESS, real.CUresult
CAPACITY = 1 << 28

# The C parameters of the functions that native code calls by address, as in `cudaTypedefs.h` for
# CUDA 12.0. `RESULT` is a pointer to what the Python bindings return instead.
RESULT = ctypes.POINTER(word)
PARAMETERS = {
    "cuCtxPushCurrent": [word],
    "cuCtxPopCurrent": [RESULT],
    "cuLaunchKernel": [word, *[c_uint] * 7, word, word, word],
    "cuMemsetD32Async": [word, c_uint, word, word],
    "cuMemcpyDtoH": [word, word, word],
    "cuEventRecord": [word, word],
    "cuMemAlloc": [RESULT, word],
    "cuMemFree": [word],
    "cuCtxSynchronize": [],
}


def _callback(name, parameters):
    """An exception cannot pass through C, so it waits until the failure is looked up."""
    results = parameters.count(RESULT)

    def called(*args):
        fake = FakeDriver.latest
        try:
            status, *found = getattr(fake, name)(*args[results:])
        except BaseException as error:
            fake.raised = error
            return Status.CUDA_ERROR_LAUNCH_FAILED
        if results and not status:
            args[0][0] = int(found[0])
        return status

    return ctypes.CFUNCTYPE(c_int, *parameters)(called)


# They outlive any one driver, as plans may.
_CALLBACKS = {name: _callback(name, parameters) for name, parameters in PARAMETERS.items()}


class _Thread(threading.local):
    def __init__(self):
        self.contexts = []


class FakeDriver:
    CUdevice_attribute, CUpointer_attribute = real.CUdevice_attribute, real.CUpointer_attribute

    def __init__(self):
        FakeDriver.latest, self.raised = self, None
        self.thread, self.log, self.calls = _Thread(), [], {}
        self.stream = threading.Lock()  # Kernels run one at a time.
        self.memory, self.kernels, self.events = {}, {}, {}
        self.numbers, self.counts = count(1), Counter()

    def __getattribute__(self, name):
        found = object.__getattribute__(self, name)
        if not name.startswith("cu"):
            return found

        def logged(*args):
            self.log.append((name, *args))
            self.calls[name] = args
            return found(*args)

        return logged

    @property
    def contexts(self):
        return self.thread.contexts

    def CUresult(self, code):
        error, self.raised = self.raised, None
        if error:
            raise error
        return Status(code)

    def _bytes(self, address, size):
        _, memory = self.memory[address >> REGION_SHIFT]
        start = address & OFFSET_MASK
        assert start + size <= len(memory)
        return memory[start : start + size]

    def _allocation(self, number):
        context, memory = self.memory.get(number, (None, None))
        return memory if context == self.contexts[-1] else None

    def cuInit(self, flags):
        return (OK,)

    def cuDriverGetVersion(self):
        return OK, 13000

    def cuGetProcAddress(self, name, version, flags):
        assert version == 12000
        assert flags == real.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
        address = ctypes.cast(_CALLBACKS[name.decode()], ctypes.c_void_p).value
        return OK, address, real.CUdriverProcAddressQueryResult.CU_GET_PROC_ADDRESS_SUCCESS

    def cuDeviceGetCount(self):
        return OK, 2

    def cuDeviceGet(self, index):
        return OK, real.CUdevice(index)

    def cuDeviceGetName(self, length, device):
        return OK, b"Emulator".ljust(length, b"\0")

    def cuDeviceGetAttribute(self, kind, device):
        return OK, 9 * kind.name.endswith("MAJOR")

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, real.CUcontext(int(device) + 1)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(int(context))
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def _needs_context(self, *args):
        return (OK if self.contexts else Status.CUDA_ERROR_INVALID_CONTEXT,)

    cuCtxSynchronize = cuStreamSynchronize = cuStreamWaitEvent = _needs_context
    cuEventQuery = cuEventSynchronize = _needs_context

    def cuMemGetInfo(self):
        return OK, CAPACITY - sum(len(memory) for _, memory in self.memory.values()), CAPACITY

    def cuMemAlloc(self, size):
        if size > self.cuMemGetInfo()[1]:
            return Status.CUDA_ERROR_OUT_OF_MEMORY, None
        number = next(self.numbers) + (1 << 16)
        self.memory[number] = self.contexts[-1], garbage(size)
        return OK, real.CUdeviceptr(number << REGION_SHIFT)

    def cuMemFree(self, address):
        del self.memory[address >> REGION_SHIFT]
        return self._needs_context()

    def cuPointerGetAttribute(self, kind, address):
        return OK, self.memory[address >> REGION_SHIFT][0] - 1

    def cuMemcpyHtoD(self, target, source, size):
        ctypes.memmove(self._bytes(target, size).ctypes.data, source, size)
        return self._needs_context()

    def cuMemcpyDtoH(self, target, source, size):
        ctypes.memmove(target, self._bytes(source, size).ctypes.data, size)
        return self._needs_context()

    def cuMemcpyPeer(self, target, target_context, source, source_context, size):
        owners = [self.memory[address >> REGION_SHIFT][0] for address in (target, source)]
        assert owners == [int(target_context), int(source_context)]
        self._bytes(target, size)[:] = self._bytes(source, size)
        return (OK,)

    def cuMemsetD32Async(self, address, value, words, stream):
        self._bytes(address, 4 * words).view(np.uint32)[:] = value
        return self._needs_context()

    def cuModuleLoadData(self, image):
        number = next(self.numbers)
        self.kernels[number] = self.contexts[-1], Kernel(image.decode())
        return OK, real.CUmodule(number)

    def cuModuleGetFunction(self, module, name):
        return OK, real.CUfunction(int(module))

    def cuLaunchKernel(
        self, function, blocks, y, z, threads, ty, tz, shared, stream, parameters, extra
    ):
        context, kernel = self.kernels[int(function)]
        assert context == self.contexts[-1] and y == z == ty == tz == 1
        addresses = (ctypes.c_void_p * len(kernel.parameter_sizes)).from_address(parameters)
        given = map(ctypes.string_at, addresses, kernel.parameter_sizes)
        arguments = [int.from_bytes(x, "little") for x in given]
        with self.stream:
            self.counts += kernel.launch(blocks, threads, shared, arguments, self._allocation)
        return (OK,)

    def cuEventCreate(self, flags):
        self.events[number := next(self.numbers)] = None
        return OK, real.CUevent(number)

    def cuEventRecord(self, event, stream):
        self.events[int(event)] = time.perf_counter()
        return self._needs_context()

    def cuEventElapsedTime(self, start, end):
        return OK, 1000 * (self.events[int(end)] - self.events[int(start)])

    def cuEventDestroy(self, event):
        del self.events[int(event)]
        return (OK,)
