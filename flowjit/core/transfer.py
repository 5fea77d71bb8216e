"""Copies tensors from one device to another."""

import numpy as np

from flowjit.core.errors import no_values
from flowjit.core.modes import active_modes, current_mode, flush_for
from flowjit.core.tensor import Tensor, allocated, fake_tensor, has_values, wrap
from flowjit.core.vjp import Vjp, same
from flowjit.runtime.array import REQUIRES_GRAD, Layout, layout
from flowjit.runtime.cuda import driver
from flowjit.runtime.storage import ForeignStorage

_COPY = Vjp("tensor", tensor=same)


def readable(tensor: Tensor) -> Tensor:
    """A tensor whose memory holds the values of `tensor`, once queued kernels have run."""
    if active_modes:
        flush_for(tensor._storage)
        if mode := current_mode():
            tensor = mode.readable(tensor)
    if not tensor._storage.address:
        raise no_values("reading")
    return tensor


def _on_host(wanted: Layout) -> Tensor:
    """In NumPy's memory, so that a program for a GPU needs no code for this machine's CPU."""
    memory = np.empty(wanted.numel * wanted.dtype.itemsize, np.uint8)
    return wrap(ForeignStorage(memory, memory.ctypes.data, memory.nbytes), wanted)


def moved(op: str, tensor: Tensor, place: str) -> Tensor:
    """`tensor` if it is on that device, and otherwise a copy with its order of dimensions."""
    seen = tensor._layout
    if seen.device == place:
        return tensor
    if seen.flags & REQUIRES_GRAD:
        copy: Tensor = _COPY.record("to", lambda: moved(op, tensor.detach(), place), [tensor])
        return copy
    if seen.span() != range(seen.numel) or seen.repeats_memory():
        tensor = tensor.clone()
    wanted = layout(seen.dtype, seen.shape, tensor._layout.strides, place)
    if not has_values(tensor) and current_mode():
        return fake_tensor(wanted)
    source, size = readable(tensor), tensor.nbytes
    result = _on_host(wanted) if place == "cpu" else allocated(wanted, op)
    if not size or not has_values(result):
        return result
    if place == "cpu":
        driver.device(seen.device).call("cuMemcpyDtoH", result._address, source._address, size)
    elif seen.device == "cpu":
        driver.device(place).call("cuMemcpyHtoD", result._address, source._address, size)
    else:
        to, of = driver.device(place), driver.device(seen.device)
        to.call("cuMemcpyPeer", result._address, to.context, source._address, of.context, size)
    return result
