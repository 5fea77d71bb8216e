"""Finds out which ops a function calls, on stand-ins: tensors with a layout but no memory."""

from typing import Any

import numpy as np

from flowjit.core import host, transfer
from flowjit.core import tensor as tensors
from flowjit.core.fused import Fused
from flowjit.core.interception import intercepting
from flowjit.core.launchable import Launchable
from flowjit.core.tensor import Operand, Tensor, allocated
from flowjit.ir import dtypes
from flowjit.runtime.array import TRACKED, Layout
from flowjit.runtime.storage import ForeignStorage, Pending, Storage


def stand_in(like: Layout) -> Tensor:
    return tensors.stand_in(like).requires_grad_(bool(like.flags & TRACKED))


def _memory(tensor: Tensor) -> Storage:
    """The storage that the tensor's own has its memory from."""
    storage = tensor._storage
    while isinstance(storage, ForeignStorage) and isinstance(storage.owner, Storage):
        storage = storage.owner
    return storage


class Performance:
    """Notes each op, and runs it."""

    def __init__(self) -> None:
        self.instances: list[Launchable] = []

    def run(self, instance: Launchable, operands: tuple[Operand, ...]) -> Any:
        self.instances.append(instance)
        return instance.execute(operands)

    def allocate(self, layout: Layout, op: str) -> Tensor:
        with intercepting(None):
            return allocated(layout, op)

    def stand_in(self, layout: Layout) -> Tensor:
        return stand_in(layout)

    def readable(self, tensor: Tensor) -> Tensor:
        with intercepting(None):
            return transfer.settled(tensor)


class Mime(Performance):
    """Notes each op and runs none. Python finds ones in any tensor that it reads."""

    def run(self, instance: Launchable, operands: tuple[Operand, ...]) -> Any:
        self.instances.append(instance)
        results = tuple(map(stand_in, instance.outputs))
        if not results:
            return operands[instance.written[0] if instance.written else 0]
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
        self.made: dict[int, Pending] = {}  # By the `id` of the storage that has the memory.
        self.stale: dict[int, Storage] = {}  # What a skipped op would have written to.

    def _is_real(self, tensor: Tensor) -> bool:
        return tensor._storage.address != 0 and id(_memory(tensor)) not in self.stale

    def _note(self, result: Any) -> Any:
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, Tensor):
                real = tensor._storage
                # Through this one, its values can be taken away again.
                tensor._storage = self.made[id(real)] = Pending(real, real.address, real.nbytes)
        return result

    def finish(self) -> None:
        """A new tensor that a skipped op would have written to must not pass for a result."""
        for key in self.stale.keys() & self.made.keys():
            self.made[key].address = 0

    def run(self, instance: Launchable, operands: tuple[Any, ...]) -> Any:
        if isinstance(instance, Fused):
            # Op by op, since only some may be real.
            noted = [*self.instances, instance]
            results = instance.replay(operands, self)
            self.instances = noted
            return results
        written = {id(_memory(operands[k])): _memory(operands[k]) for k in instance.written}
        if (
            all(self._is_real(operands[k]) for k in instance.inputs)
            and written.keys() <= self.made.keys()
        ):
            result = Performance.run(self, instance, operands)
            return self._note(result) if instance.outputs else result
        self.stale |= written
        return super().run(instance, operands)

    def allocate(self, layout: Layout, op: str) -> Tensor:
        made: Tensor = self._note(Performance.allocate(self, layout, op))
        return made

    def readable(self, tensor: Tensor) -> Tensor:
        if not self._is_real(tensor):
            raise ValuesNeeded
        return tensor
