"""DDP's reducer: all-reduces the gradients during backward, a bucket of parameters at a time."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from flowjit.autograd import engine
from flowjit.autograd.api import add_post_accumulate_hook
from flowjit.core import host, promotion
from flowjit.core.autograd_graph import requires_grad
from flowjit.core.grad_mode import no_grad
from flowjit.core.modes import flush_for
from flowjit.core.tensor import Tensor, allocated, wrap
from flowjit.distributed._collectives import start_sum
from flowjit.distributed._process_group import ProcessGroup, Work
from flowjit.ir.dtypes import DType, compute_type
from flowjit.ops.pointwise.arithmetic import mul
from flowjit.runtime.array import layout
from flowjit.runtime.storage import ForeignStorage

_ALIGNMENT = 16  # In elements.


class _Bucket:
    """The layout of a flat buffer: each gradient, then how many ranks used each parameter."""

    def __init__(self, dtype: DType, parameters: list[Tensor]) -> None:
        self.dtype, self.parameters = dtype, parameters
        own = [x._layout for x in parameters]
        self.layouts = [layout(dtype, x.shape, promotion.strides_like(x.shape, [x])) for x in own]
        *self.starts, self.end = accumulate(
            (x.numel + -x.numel % _ALIGNMENT for x in own), initial=0
        )
        self.checksum = zlib.crc32(repr([(x.shape, x.strides) for x in self.layouts]).encode())


class _BucketAllReduce:
    """One bucket in flight. Its buffer is new in each step, since its slots become gradients."""

    def __init__(self, group: ProcessGroup, name: str, bucket: _Bucket, used: set[int]) -> None:
        self.parameters, size = bucket.parameters, bucket.dtype.itemsize
        flat = allocated(layout(bucket.dtype, (bucket.end + len(self.parameters),)), name)
        memory = host.raw_array(flat)
        # Each slot has its own storage, so that no gradient counts as a view of another.
        self.slots = [
            wrap(ForeignStorage(flat._storage, flat._address + start * size, x.numel * size), x)
            for start, x in zip(bucket.starts, bucket.layouts, strict=True)
        ]
        for parameter, slot, start in zip(self.parameters, self.slots, bucket.starts, strict=True):
            if (grad := parameter._grad) is None:
                slot.zero_()
            else:
                mul(grad.detach().to("cpu", bucket.dtype), 1 / group.size, out=slot)
            memory[start + slot.numel() : start + slot.numel() + -slot.numel() % _ALIGNMENT] = 0
        self.users = memory[bucket.end :]
        self.users[:] = [id(x) in used and x._grad is not None for x in self.parameters]
        for slot in self.slots:
            flush_for(slot._storage)
        description = f"averages {name} ({bucket.end} elements, layout {bucket.checksum:08x})"
        self.work: Work = start_sum(group, description, memory)

    def deliver(self, fresh: set[int]) -> None:
        """Sets the gradients. An older one is updated in place, since the program may hold it."""
        self.work.wait()
        for parameter, slot, users in zip(self.parameters, self.slots, self.users, strict=True):
            if not users:
                continue
            if parameter._grad is None or id(parameter) in fresh or requires_grad(parameter._grad):
                parameter._grad = slot.to(parameter._layout.device, parameter.dtype)
            else:
                parameter._grad.detach().copy_(slot)


def _bucketed(parameters: Sequence[Tensor], max_bytes: float) -> list[_Bucket]:
    """Fills buckets from the last parameter back, roughly the order of backward."""
    groups: list[list[Tensor]] = []
    latest: dict[DType, tuple[list[Tensor], int]] = {}
    for x in filter(requires_grad, reversed(parameters)):
        members, size = latest.get(dtype := compute_type(x.dtype), ([], 0))
        if not members or size + x.nbytes > max_bytes:
            groups.append(members := [])
            size = 0
        members.append(x)
        latest[dtype] = members, size + x.nbytes
    return [_Bucket(compute_type(members[0].dtype), members) for members in groups]


class Reducer:
    """Sends buckets in a fixed order, so that ranks agree whichever parameters each has used."""

    def __init__(
        self, group: ProcessGroup, number: int, parameters: list[Tensor], bucket_bytes: float
    ) -> None:
        self.group, self.number = group, number
        self.parameters, self.bucket_bytes = parameters, bucket_bytes
        self.layouts: list[Any] = []
        self.buckets: list[_Bucket] = []
        # Set by a forward outside `no_sync`, and by a backward through its output.
        self.needs_reduction = False
        # These hold the `id` of parameters.
        self.used: set[int] = set()  # Since the last average.
        self.arrived: set[int] = set()  # In this backward.
        self.fresh: set[int] = set()  # Without a gradient before this backward.
        self.sent: list[_BucketAllReduce] = []
        for parameter in parameters:
            handle = add_post_accumulate_hook(
                parameter, partial(_on_gradient, weakref.ref(self)), last=True
            )
            weakref.finalize(self, handle.remove)

    def _join(self, reducers: list[Any]) -> None:
        if self not in reducers:
            reducers.append(self)
            self.arrived, self.sent = set(), []
            self.fresh = {id(x) for x in self.parameters if x._grad is None}
            if (layouts := [x._layout for x in self.parameters]) != self.layouts:
                self.layouts, self.buckets = layouts, _bucketed(self.parameters, self.bucket_bytes)

    def output_reached(self, grad: Tensor) -> None:
        """A hook on the output, for a second backward or a rank that has used no parameter."""
        if (reducers := engine.state.final_callbacks) is not None:
            self._join(reducers)
            self.needs_reduction = True

    def gradient_added(self, parameter: Tensor) -> None:
        reducers: Any = engine.state.final_callbacks
        if reducers is None:
            return
        self._join(reducers)
        if id(parameter) in self.arrived and any(
            x is parameter for sent in self.sent for x in sent.parameters
        ):
            raise RuntimeError(
                "DistributedDataParallel: a backward inside another has reached a parameter whose "
                "gradient was already being averaged"
            )
        self.arrived.add(id(parameter))
        self.used.add(id(parameter))
        # Several models send their buckets one model at a time, in the order backward reached them.
        for reducer in reducers:
            if reducer.needs_reduction and not reducer.send_buckets(only_full=True):
                break
        if self.needs_reduction:
            self.group.poll()

    def send_buckets(self, only_full: bool) -> bool:
        """Returns whether all buckets have been sent."""
        for bucket in self.buckets[len(self.sent) :]:
            if only_full and not all(id(x) in self.arrived for x in reversed(bucket.parameters)):
                return False
            name = f"bucket {len(self.sent)} of DistributedDataParallel {self.number}"
            with no_grad():
                self.sent.append(_BucketAllReduce(self.group, name, bucket, self.used))
        return True

    @no_grad()
    def __call__(self) -> None:
        """The engine calls this at the end of backward."""
        if self.needs_reduction:
            self.send_buckets(only_full=False)
            sent, self.sent, self.used, self.needs_reduction = self.sent, [], set(), False
            for bucket in sent:
                bucket.deliver(self.fresh)


def _on_gradient(reducer: weakref.ref[Reducer], parameter: Tensor) -> None:
    if (alive := reducer()) is not None:
        alive.gradient_added(parameter)
