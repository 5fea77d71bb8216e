"""Logs what a function does to fake tensors, and encodes that as a replay for native code.

A replay calls the same ops as the function, with the same layouts and in the same order, so it
gives the same bits and the same trace. Whatever a replay could not repeat makes the log refuse.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import getitem
from threading import RLock, get_ident
from typing import Any, NoReturn

from flowjit.core import native
from flowjit.core.autograd_graph import make_leaf, register_view, requires_grad
from flowjit.core.grad_mode import mode
from flowjit.core.modes import DispatchMode, NotReplayable, dispatch_mode, logs, tracers
from flowjit.core.node import Edge
from flowjit.core.tensor import Tensor, fake_tensor, new_tensor
from flowjit.runtime import trace
from flowjit.runtime.array import REQUIRES_GRAD, Layout
from flowjit.runtime.collector import collector_paused
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.interrupts import interrupts_deferred
from flowjit.runtime.native import abi

Key = tuple[Any, ...]

_MAX_STEPS = 4096  # A replay keeps its values on the stack.
# A fake argument starts this many bytes into its storage. So a view at an absolute offset, which a
# replay could not repeat, falls outside the argument.
_ARGUMENT_OFFSET = 2**40

# A fork waits for any log. The child would keep it open, and could reuse its thread's identifier.
_lock = RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def view_entry(view: Tensor, parent: Tensor, is_registered: bool) -> native.Function:
    """A function that takes the same view of any tensor with the layout of `parent`."""
    layout, offset = view._layout.with_requires_grad(False), view._offset - parent._offset
    return native.bound("take_view", layout, offset, register_view if is_registered else None)


def _gpu_words(place: str) -> int | None:
    """None if only fake tensors have been there, as in a dump on a machine without a GPU."""
    return memory.pool(driver.devices[place]).address if place in driver.devices else None


def _empty_entry(layout: Layout, op: str) -> native.Function:
    in_python = partial(new_tensor, layout, op)
    gpu = 0 if layout.device == "cpu" else _gpu_words(layout.device)
    if gpu is None:
        return in_python
    stub = trace.empty_stub(layout, Tensor, in_python)
    return native.bound("new_empty", layout, layout.nbytes, in_python, stub, gpu)


def _fake_argument(layout: Layout) -> Tensor:
    made = fake_tensor(layout)
    made._offset += _ARGUMENT_OFFSET
    made._storage.nbytes += _ARGUMENT_OFFSET
    if layout.flags & REQUIRES_GRAD:
        make_leaf(made, True)
    return made


def _constructor(like: Any) -> native.Function:
    """Makes a list or a kind of tuple from its items."""
    return list if isinstance(like, list) else partial(tuple.__new__, type(like))


def _with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """A copy of an argument, whose tensors are replaced in the order in which its key has them."""
    if isinstance(value, Tensor):
        return next(tensors)
    if isinstance(value, tuple | list):
        return _constructor(value)([_with_tensors(x, tensors) for x in value])
    return value


def _is_inside(view: Tensor, source: Tensor) -> bool:
    inner, outer = (x._layout.byte_range(x._offset) for x in (view, source))
    fits = not view._layout.numel or (outer.start <= inner.start and inner.stop <= outer.stop)
    own, dtype = view._layout.dtype, source._layout.dtype
    return fits and (own.itemsize == dtype.itemsize or own is dtype.real)


class Log(DispatchMode):
    """While it is in `modes.logs`, it takes its thread's ops, new tensors and autograd nodes.

    Values have the positions that `flowjit.runtime.native.replay` describes.
    """

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.is_grad_enabled = mode.enabled
        self.arguments = list(map(_fake_argument, layouts))
        self.constants: list[object] = []
        self.steps: list[tuple[native.Function | None, tuple[int, ...]]] = []
        self.is_muted = False  # Whether the ops that come in belong to a step that is logged.
        self._positions: dict[int, int] = {}  # By the `id` of the tensor.
        self._sources: dict[int, Tensor] = {}  # The first tensor over each storage, by its `id`.
        # Each tensor, with the layout that a replay gives it, and its edge or that node's template.
        self._expected: list[tuple[Tensor, Layout, object]] = []
        for position, tensor in enumerate(self.arguments):
            self._name(tensor, position, tensor._edge)

    def _name(self, tensor: Tensor, position: int, graph: object) -> None:
        self._positions[id(tensor)] = position
        self._sources.setdefault(id(tensor._storage), tensor)
        self._expected.append((tensor, tensor._layout, graph))

    def _append(self, function: native.Function | None, operands: Sequence[object]) -> int:
        return self._append_at(function, *map(self._position, operands))

    def _append_at(self, function: native.Function | None, *positions: int) -> int:
        if len(self.steps) >= _MAX_STEPS:
            raise NotReplayable
        self.steps.append((function, positions))
        return len(self.arguments) + len(self.steps) - 1

    def _position(self, value: object) -> int:
        """A view that autograd did not record gets its step when it is first used."""
        if not isinstance(value, Tensor):
            self.constants.append(value)
            return -len(self.constants)
        if id(value) not in self._positions:
            source = self._sources.get(id(value._storage))
            if source is None or requires_grad(value) or not _is_inside(value, source):
                raise NotReplayable
            parent = source if value._base is None else value._base
            entry = view_entry(value, parent, value._base is not None)
            self._name(value, self._append(entry, [parent]), None)
        return self._positions[id(value)]

    def _name_results(self, made: Any, position: int, graphs: Sequence[object]) -> None:
        if isinstance(made, Tensor):
            return self._name(made, position, graphs[0])
        for k, (result, graph) in enumerate(zip(made, graphs, strict=True)):
            picked = self._append_at(getitem, position, self._position(k))
            self._name(result, picked, graph)

    def add(self, op: Any, operands: tuple[Any, ...]) -> Any:
        """Logs a `Specialization`."""
        results = tuple(map(fake_tensor, op.outputs))
        made = results[0] if len(results) == 1 else results
        if not self.is_muted:
            owners = [self._sources.get(id(operands[k]._storage)) for k in op.written]
            records = self.is_grad_enabled and (op.needs_grad or any(map(requires_grad, owners)))
            writes_argument = any(x is y for x in owners for y in self.arguments)
            if op.op.placed_by_caller or writes_argument or (records and op.written):
                raise NotReplayable
            position = self._append(op.op.native_run(), [op.attributes, *operands])
            template = op.template_for(operands) if records else None
            outputs = len(template.outputs) if template else 0
            graphs = [template if k < outputs else None for k in range(len(results))]
            self._name_results(made, position, graphs)
        return made if results else operands[op.written[0] if op.written else 0]

    def empty(self, layout: Layout, op: str) -> Tensor:
        made = fake_tensor(layout)
        if not self.is_muted:
            self._name(made, self._append(_empty_entry(layout, op), []), None)
        return made

    def add_view(self, entry: native.Function, view: Tensor, parent: Tensor) -> Any:
        """Logs a view that autograd records. Use the result in place of `view`."""
        if not _is_inside(view, self._sources.get(id(parent._storage), parent)):
            raise NotReplayable
        return self.add_recorded(entry, [parent])

    def add_recorded(self, entry: native.Function, tensors: Sequence[Tensor]) -> Any:
        """Logs a call that records its own node, and returns its result."""
        if self.is_muted or not self.is_grad_enabled:
            raise NotReplayable
        position = self._append(entry, tensors)
        self.is_muted = True
        made = entry(*tensors)
        self.is_muted = False
        results = [made] if isinstance(made, Tensor) else made
        self._name_results(made, position, [x._edge for x in results])
        return made

    def run(self, work: Any, operands: tuple[Any, ...]) -> NoReturn:
        raise NotReplayable

    def allocate(self, layout: Layout, op: str) -> NoReturn:
        """Python fills such a tensor itself."""
        raise NotReplayable

    def readable(self, tensor: Any) -> NoReturn:
        raise NotReplayable

    def _result_position(self, result: object) -> int:
        if isinstance(result, tuple | list):
            packed = self._append_at(None, *map(self._result_position, result))
            if type(result) is tuple:
                return packed
            return self._append_at(_constructor(result), packed)
        if result is None or isinstance(result, Tensor):
            return self._position(result)
        raise NotReplayable

    def _check_graph(self) -> None:
        """Refuses if autograd did anything but what the steps will do, as under `no_grad`."""
        for tensor, layout, graph in self._expected:
            edge: Edge | None = tensor._edge
            is_right = edge is graph or (edge is not None and edge[0].template is graph)
            if not is_right or tensor._layout not in (layout, layout.twin):
                raise NotReplayable

    def encode(self, result: object) -> native.Function:
        """The replay, which takes the tensors among the arguments and returns `result`."""
        returned, first = self._result_position(result), len(self.arguments)
        self._check_graph()
        last_uses = {first + k: k for k in range(len(self.steps))}
        last_uses |= {at: k for k, (_, used) in enumerate(self.steps) for at in used if at >= first}
        last_uses.pop(returned, None)
        dying: list[list[int]] = [[] for _ in self.steps]
        for position, k in last_uses.items():
            dying[k].append(position)
        steps = tuple((*step, tuple(x)) for step, x in zip(self.steps, dying, strict=True))
        return native.bound("replay", steps, tuple(self.constants), returned)


@contextmanager
def _logging(log: Log) -> Iterator[None]:
    """Signal handlers and finalizers wait, since their ops would be logged and never run."""
    thread = get_ident()
    outer, tracer = logs.get(thread), tracers.get(thread)
    with interrupts_deferred(), _lock, dispatch_mode(log), collector_paused():
        logs[thread] = log
        # Stubs leave an op to Python unless the open trace is their thread's.
        words: Any = tracer.words if tracer else {abi.THREAD: 0}
        owner, words[abi.THREAD] = words[abi.THREAD], 0
        try:
            yield
        finally:
            words[abi.THREAD], mode.enabled = owner, log.is_grad_enabled
            if outer:
                logs[thread] = outer
            else:
                del logs[thread]


def make_replay(
    function: Callable[..., Any], tensors: Sequence[Tensor], args: Any, kwargs: dict[str, Any]
) -> native.Function | None:
    """None if the call cannot be replayed. `tensors` are all those in `args` and `kwargs`."""
    with _logging(log := Log([x._layout for x in tensors])):
        try:
            fakes = iter(log.arguments)
            args = _with_tensors(args, fakes)
            kwargs = {name: _with_tensors(x, fakes) for name, x in kwargs.items()}
            return log.encode(function(*args, **kwargs))
        except (NotReplayable, Exception):
            return None  # The caller now runs the function, which raises any error again.
