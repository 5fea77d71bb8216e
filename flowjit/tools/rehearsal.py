"""Finds out which ops a function calls, on stand-ins: tensors with a layout but no memory."""

from typing import Any

import numpy as np

from flowjit.core import host
from flowjit.core.interception import intercepting
from flowjit.core.op import Instance
from flowjit.core.tensor import Operand, Tensor, new_tensor, wrap
from flowjit.ir import dtypes
from flowjit.runtime.array import META, ForeignStorage, Layout, layout

# Far enough from 0 that no view's address is negative.
_NOWHERE = 1 << 62


def stand_in(like: Layout) -> Tensor:
    span, size = like.span(), like.dtype.itemsize
    storage = ForeignStorage(None, _NOWHERE + span.start * size, len(span) * size)
    return wrap(storage, layout(like.dtype, like.shape, like.strides, META), _NOWHERE)


class ValuesNeeded(BaseException):
    """The function reads a tensor's values. No `except Exception` of its own may stop this."""


class Rehearsal:
    """Notes each op and runs none. With `guess`, Python finds ones in any tensor that it reads."""

    def __init__(self, guess: bool) -> None:
        self.guess = guess
        self.instances: list[Instance] = []

    def run(self, instance: Instance, operands: tuple[Operand, ...]) -> Any:
        self.instances.append(instance)
        results = tuple(map(stand_in, instance.outputs))
        if not results:
            return operands[instance.written[0]]
        return results if len(results) > 1 else results[0]

    def allocate(self, layout: Layout, op: str) -> Tensor:
        return stand_in(layout)

    def readable(self, tensor: Tensor) -> Tensor:
        if not self.guess:
            raise ValuesNeeded
        one = np.ones((), dtypes.to_numpy(tensor.dtype))
        return host.share_array("dump", np.broadcast_to(one, tensor.shape))


class Performance:
    """Notes each op, and runs it."""

    def __init__(self) -> None:
        self.instances: list[Instance] = []

    def run(self, instance: Instance, operands: tuple[Operand, ...]) -> Any:
        self.instances.append(instance)
        return instance.plan()(*operands)

    def allocate(self, layout: Layout, op: str) -> Tensor:
        with intercepting(None):
            return new_tensor(layout, op)

    def readable(self, tensor: Tensor) -> Tensor:
        with intercepting(None):
            return host.readable(tensor)
