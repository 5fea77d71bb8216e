"""Finds out which ops a function calls, on stand-ins: tensors with a layout but no memory."""

from typing import Any

import numpy as np

from flowjit.core import host, transfer
from flowjit.core.interception import intercepting
from flowjit.core.op import Instance
from flowjit.core.tensor import Operand, Tensor, new_tensor, wrap
from flowjit.ir import dtypes
from flowjit.runtime.array import STAND_IN, TRACKED, ForeignStorage, Layout, Storage, layout

# Far enough from 0 that no view's address is negative.
_NOWHERE = 1 << 62


def stand_in(like: Layout) -> Tensor:
    span, size = like.span(), like.dtype.itemsize
    storage = ForeignStorage(None, _NOWHERE + span.start * size, len(span) * size)
    absent = layout(like.dtype, like.shape, like.strides, like.device, like.flags | STAND_IN)
    return wrap(storage, absent.tracked(False), _NOWHERE).requires_grad_(bool(like.flags & TRACKED))


class Performance:
    """Notes each op, and runs it."""

    def __init__(self) -> None:
        self.instances: list[Instance] = []

    def run(self, instance: Instance, operands: tuple[Operand, ...]) -> Any:
        self.instances.append(instance)
        return instance.execute(operands)

    def allocate(self, layout: Layout, op: str) -> Tensor:
        with intercepting(None):
            return new_tensor(layout, op)

    def stand_in(self, layout: Layout) -> Tensor:
        return stand_in(layout)

    def readable(self, tensor: Tensor) -> Tensor:
        with intercepting(None):
            return transfer.settled(tensor)


class Mime(Performance):
    """Notes each op and runs none. Python finds ones in any tensor that it reads."""

    def run(self, instance: Instance, operands: tuple[Operand, ...]) -> Any:
        self.instances.append(instance)
        results = tuple(map(stand_in, instance.outputs))
        if not results:
            return operands[instance.written[0]]
        return results if len(results) > 1 else results[0]

    def allocate(self, layout: Layout, op: str) -> Tensor:
        return stand_in(layout)

    def readable(self, tensor: Tensor) -> Tensor:
        one = np.ones((), dtypes.to_numpy(tensor.dtype))
        return host.share_array("dump", np.broadcast_to(one, tensor.shape))


class ValuesNeeded(BaseException):
    """The function reads a tensor's values. No `except Exception` of its own may stop this."""


class Rehearsal(Mime):
    """Runs only the ops that depend on no stand-in and change no tensor from before.

    So a constant that the function builds and keeps has its values.
    """

    def __init__(self) -> None:
        super().__init__()
        self.made: dict[int, Storage] = {}
        self.stale: dict[int, Storage] = {}  # What a skipped op would have written to.

    def _is_real(self, tensor: Tensor) -> bool:
        return not tensor._layout.flags & STAND_IN and id(tensor._storage) not in self.stale

    def _note(self, result: Any) -> Any:
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, Tensor):
                self.made[id(tensor._storage)] = tensor._storage
        return result

    def run(self, instance: Instance, operands: tuple[Any, ...]) -> Any:
        written = {id(operands[k]._storage): operands[k]._storage for k in instance.written}
        if (
            all(self._is_real(operands[k]) for k in instance.inputs)
            and written.keys() <= self.made.keys()
        ):
            return self._note(Performance.run(self, instance, operands))
        self.stale |= written
        return super().run(instance, operands)

    def allocate(self, layout: Layout, op: str) -> Tensor:
        made: Tensor = self._note(Performance.allocate(self, layout, op))
        return made

    def readable(self, tensor: Tensor) -> Tensor:
        if not self._is_real(tensor):
            raise ValuesNeeded
        return tensor
