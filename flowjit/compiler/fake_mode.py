"""Dispatch modes that log the ops which a function launches, and fake tensors to run them on.

A fake tensor has a layout but no memory. `FakeMode` serves precompilation. `flow.dump` first
tries a `ConstantFoldingMode`, and then an `UndoMode` if the function reads values.
"""

from typing import Any

import numpy as np

from flowjit.compiler.journal import Journal
from flowjit.compiler.module_builder import ModuleBuilder, memory_of
from flowjit.compiler.snapshot import Snapshot
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.core import host
from flowjit.core.autograd_graph import make_leaf
from flowjit.core.executable import Executable
from flowjit.core.modes import DispatchMode, dispatch_mode
from flowjit.core.op import Specialization
from flowjit.core.tensor import Operand, Tensor, allocated, fake_tensor, no_memory
from flowjit.ir import dtypes
from flowjit.runtime.array import READ_ONLY, REQUIRES_GRAD, Layout
from flowjit.runtime.storage import LazyStorage, Storage

FAKE_GPU = "cuda:0"  # The device of the fake tensors that stand for a GPU target's.


def fake_leaf(like: Layout) -> Tensor:
    made = fake_tensor(like)
    if like.flags & REQUIRES_GRAD:
        make_leaf(made, True)
    return made


def _fake_results(work: Executable, operands: tuple[Operand, ...]) -> Any:
    results = tuple(map(fake_leaf, work.outputs))
    if not results:
        return operands[work.written[0] if work.written else 0]
    return results if len(results) > 1 else results[0]


class LoggingMode(DispatchMode):
    def __init__(self) -> None:
        self.log: list[Executable] = []

    def run(self, work: Executable, operands: tuple[Operand, ...]) -> Any:
        self.log.append(work)
        return work.execute(operands)


class FakeMode(LoggingMode):
    """Logs each op and runs none. Any tensor that Python reads appears to hold ones."""

    needs_devices = False

    def run(self, work: Executable, operands: tuple[Operand, ...]) -> Any:
        self.log.append(work)
        return _fake_results(work, operands)

    def allocate(self, layout: Layout, op: str) -> Tensor:
        return fake_leaf(layout)

    def readable(self, tensor: Tensor) -> Tensor:
        one = np.ones((), dtypes.to_numpy(tensor.dtype))
        return host.share_array("dump", np.broadcast_to(one, tensor.shape))


class UndoMode(DispatchMode):
    """Runs each op, but first saves any older memory that it overwrites. `finish` restores it.

    With a `builder`, it takes the ops one by one, and adds each to that module.
    """

    def __init__(self, journal: Journal, builder: ModuleBuilder | None = None) -> None:
        self.journal, self.builder, self.takes_traces = journal, builder, builder is None
        self.saved: list[tuple[Storage, Snapshot]] = []
        self.latest: dict[tuple[int, int], Snapshot] = {}  # By address and size.
        self._is_launching = False

    def save(self, tensor: Tensor) -> None:
        storage = tensor._storage
        if not storage.address or id(memory_of(tensor)) in self.journal.new:
            return
        key = storage.address, storage.nbytes
        if key not in self.latest or not self.latest[key].covers(tensor):
            if (snapshot := Snapshot.of(tensor)) is None:
                raise no_memory("dump", [tensor._layout], tensor._layout.device)
            self.saved.append((storage, snapshot))
            self.latest[key] = snapshot

    def finish(self) -> None:
        for storage, snapshot in reversed(self.saved):
            snapshot.restore(storage)

    def _mark_new(self, tensor: Tensor) -> None:
        self.journal.mark_new(tensor._storage)

    def run(self, work: Executable, operands: tuple[Any, ...]) -> Any:
        if self.builder is None or self._is_launching:
            return self._launch(work, operands)
        assert isinstance(work, Specialization)
        call = self.builder.prepare(work, operands)
        # A write whose operands overlap copies them and calls its op again. The module has it once.
        self._is_launching = True
        try:
            made = self._launch(work, operands)
        finally:
            self._is_launching = False
        self.builder.add(call, work, made)
        return made

    def _launch(self, work: Executable, operands: tuple[Any, ...]) -> Any:
        for tensor in work.written_tensors(operands):
            self.save(tensor)
            self.journal.remember_version(tensor._storage)
        result = work.execute(operands)
        for tensor in result if isinstance(result, tuple) else [result]:
            # A plan that allocates nothing returns one of its operands.
            if not any(tensor is x for x in operands):
                self._mark_new(tensor)
        return result

    def allocate(self, layout: Layout, op: str) -> Tensor:
        with dispatch_mode(None):
            self._mark_new(made := allocated(layout, op))
        if self.builder:
            self.builder.allocated(made)
        return made

    def made_empty(self, tensor: Tensor, op: str) -> None:
        if self.builder:
            self.builder.add_empty(tensor, op)

    def drew(self, generator: Any, count: int, drawn: tuple[int, int]) -> None:
        if self.builder:
            self.builder.add_draw(count, drawn)

    def readable(self, tensor: Tensor) -> Tensor:
        """The reader may be NumPy, which can also write."""
        if not tensor._layout.flags & READ_ONLY:
            self.save(tensor)
        return tensor


class ValuesNeeded(BaseException):
    """The function read a fake tensor. Its own `except Exception` must not catch this."""


class ConstantFoldingMode(UndoMode):
    """Runs only the ops that depend on no fake tensor and write to no older tensor.

    A constant that the function builds and caches must have its values afterwards.
    """

    def __init__(self, journal: Journal, builder: ModuleBuilder | None = None) -> None:
        super().__init__(journal, builder)
        self.made: dict[int, LazyStorage] = {}  # By the `id` of the storage that has the memory.
        self.stale: dict[int, Storage] = {}  # What a skipped op would have written to.

    def _is_real(self, tensor: Tensor) -> bool:
        return tensor._storage.address != 0 and id(memory_of(tensor)) not in self.stale

    def _mark_new(self, tensor: Tensor) -> None:
        real = memory_of(tensor)
        self.journal.mark_new(real)
        # The wrapper lets `finish` make the tensor fake again.
        wrapper = LazyStorage(real, real.address, real.nbytes)
        tensor._storage = self.made.setdefault(id(real), wrapper)
        super()._mark_new(tensor)

    def finish(self) -> None:
        """A new tensor that a skipped op would have written to becomes fake, as it is wrong."""
        super().finish()
        for key in self.stale.keys() & self.made.keys():
            self.made[key].address = 0

    def _is_constant(self, work: Executable, operands: tuple[Any, ...]) -> bool:
        return all(self._is_real(operands[k]) for k in work.inputs)

    def _launch(self, work: Executable, operands: tuple[Any, ...]) -> Any:
        if isinstance(work, CompiledTrace):
            return work.replay(operands)  # Op by op, since only some may be constant.
        written = {id(memory_of(operands[k])): memory_of(operands[k]) for k in work.written}
        if self._is_constant(work, operands) and written.keys() <= self.made.keys():
            return super()._launch(work, operands)
        if isinstance(work, Specialization) and work.op.placed_by_caller:
            raise ValuesNeeded  # Its result has memory already, and would look like a constant.
        self.stale |= written
        return _fake_results(work, operands)

    def readable(self, tensor: Tensor) -> Tensor:
        if not self._is_real(tensor):
            raise ValuesNeeded
        return super().readable(tensor)
