"""Checks that all ranks have the same model, and broadcasts the values of rank 0."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from flowjit.core import arguments, host
from flowjit.core.tensor import Tensor
from flowjit.distributed._collectives import gather_objects
from flowjit.distributed._process_group import ProcessGroup
from flowjit.nn.modules.module import Module


def verify_same_model(group: ProcessGroup, module: Module) -> None:
    own = [
        f"{name}, {'frozen, ' * (kind == 'parameter' and not x.requires_grad)}"
        f"{arguments.describe(x)} with strides {list(x.stride())}"
        for kind, named in (
            ("parameter", module.named_parameters()),
            ("buffer", module.named_buffers()),
        )
        for name, x in named
    ]
    first, *others = gather_objects(group, "makes a DistributedDataParallel", own)
    for rank, other in enumerate(others, 1):
        for ours, theirs in zip_longest(first, other, fillvalue="nothing more"):
            if ours != theirs:
                raise RuntimeError(
                    f"DistributedDataParallel: the ranks' models differ. Rank 0 has {ours}; rank "
                    f"{rank} has {theirs}"
                )


def broadcast_from_rank_0(group: ProcessGroup, what: str, tensors: Sequence[Tensor]) -> None:
    """Sends one message. An unchanged tensor is not written, since backward may have saved it."""
    if not tensors or group.size == 1:
        return
    arrays = [host.array_of(x.detach()) for x in tensors]
    own = [array.tobytes() for array in arrays]
    message = bytearray().join(own)
    description = f"shares {len(message)} bytes of DistributedDataParallel's {what}"
    group.enqueue(description, lambda x: x.Ibcast(message, 0)).wait()
    start = 0
    for tensor, array, old in zip(tensors, arrays, own, strict=True):
        if not message.startswith(old, start):
            new = np.frombuffer(message, array.dtype, array.size, start).reshape(array.shape)
            tensor.detach().copy_(host.from_data("DistributedDataParallel", new))
        start += len(old)
