"""Calls a function to see what it launches, and then undoes everything that it did."""

import gc
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowjit.compiler.compile import untraced
from flowjit.compiler.dump_mode import (
    DumpBuilder,
    DumpMode,
    FakeDumpMode,
    FakeGpuDumpMode,
    Launched,
)
from flowjit.compiler.fake_mode import FAKE_GPU, UndoMode, ValuesNeeded, fake_leaf
from flowjit.compiler.journal import Journal
from flowjit.compiler.module_builder import memory_of
from flowjit.compiler.sources import Names, function_name, is_tensor, leaves, named_arguments
from flowjit.core.autograd_graph import detached, make_leaf, requires_grad
from flowjit.core.basic_ops import filled
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.grad_mode import enable_grad
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import clone
from flowjit.core.tensor import Tensor, has_values, view_of
from flowjit.core.trees import tree_map
from flowjit.core.vjp import Vjp, same
from flowjit.ir.module import Module, Variable
from flowjit.ir.verify_module import verify_module
from flowjit.runtime.array import Layout, batched, layout
from flowjit.runtime.interrupts import interrupts_deferred
from flowjit.runtime.storage import ForeignStorage, Storage, original

_as_non_leaf = enable_grad()(
    custom_vjp("dump", Vjp("leaf", leaf=same, on_complex="as_is"))(detached)
)


def _stand_in(change: Callable[[Tensor], Tensor], given: Any) -> Any:
    if isinstance(given, Tensor):
        # A leaf that requires a gradient would refuse the writes that its original allows.
        return change(given) if given.is_leaf else _as_non_leaf(change(given))
    return given.copy("K") if isinstance(given, np.ndarray) else given


def _copy_with_strides(tensor: Tensor) -> Tensor:
    """A tensor that has no values, as on the command line, gives one that holds ones."""
    span = tensor._layout.span()
    flat = view_of(tensor, (len(span),), (1,), span.start)
    memory = clone(flat) if has_values(flat) else filled(flat, flat.shape, 1)
    copied = view_of(memory, tensor._layout.shape, tensor._layout.strides, -span.start)
    make_leaf(copied, requires_grad(tensor))
    return copied


def _on_fake_gpu(like: Layout) -> Layout:
    own = like.physical
    return batched(layout(own.dtype, own.shape, own.strides, FAKE_GPU, own.flags), like.levels)


def _tensors_in(journal: Journal) -> list[Tensor]:
    return list(filter(is_tensor, journal.reached))


def _move_to_fake_gpu(journal: Journal) -> None:
    """Moves the tensors that the journal will restore. Those that share memory still do."""
    fakes: dict[int, Storage] = {}
    for tensor in _tensors_in(journal):
        memory = memory_of(tensor)
        tensor._offset += tensor._storage.address - memory.address
        tensor._storage = fakes.setdefault(id(memory), ForeignStorage(None, 0, memory.nbytes))
        tensor._layout = _on_fake_gpu(tensor._layout)
        if tensor._as_leaf:  # Backward moves a gradient to the device that the node has noted.
            tensor._as_leaf[0].outputs = (tensor._layout,)


def _save_numpy_memory(mode: UndoMode) -> None:
    """The function may write to a tensor's memory through a NumPy array, without using any op."""
    reached = mode.journal.reached
    arrays = [x for x in reached if issubclass(type(x), np.ndarray) and x.flags.writeable]
    bounds = list(map(np.lib.array_utils.byte_bounds, arrays))
    # An array has no reference to the tensors over its memory, so ask the garbage collector.
    everything = [*reached, *gc.get_objects()] if arrays else []
    for tensor in (x for x in everything if is_tensor(x) and x.is_cpu):
        start, size = tensor._storage.address, tensor._storage.nbytes
        overlaps = (low < start + size and start < high for low, high in bounds)
        if original(tensor._storage).lent and any(overlaps):
            mode.save(tensor)


def _save_rng_states(reached: Sequence[Any], undo: ExitStack) -> None:
    """Saves Python's and NumPy's random generators. The journal saves flowjit's."""
    for found in [random, *reached]:
        if found is random or type(found) is random.Random:
            undo.callback(found.setstate, found.getstate())
        elif type(found) is np.random.Generator:
            undo.callback(setattr, found.bit_generator, "state", found.bit_generator.state)
    legacy: list[Any] = [np.random, *(x for x in reached if type(x) is np.random.RandomState)]
    for found in legacy:
        undo.callback(found.set_state, found.get_state(legacy=False))


@contextmanager
def undone(journal: Journal) -> Iterator[None]:
    """Undoes the block's changes to the objects that the journal has reached."""
    undo = ExitStack()
    try:
        undo.callback(journal.undo)
        undo.callback(journal.close)
        _save_rng_states(journal.reached, undo)
        journal.open()
        yield
    finally:
        with interrupts_deferred():
            undo.close()


def call_under(mode: UndoMode, fn: Callable[..., Any], args: Any, kwargs: Any, then: Any) -> Any:
    """Returns `then` of the function's result, and restores the memory that the call overwrote."""
    try:
        _save_numpy_memory(mode)
        with dispatch_mode(mode):
            returned = fn(*args, **kwargs)
        return then(returned)
    finally:
        with interrupts_deferred():
            mode.finish()


class DryRun(NamedTuple):
    launched: list[Launched]
    module: Module | None
    parameters: dict[Variable, Tensor]  # The value of each of the module's parameters.
    why_on_cpu: str = ""  # Why it could not run on a fake GPU, if that was tried.


def dry_run(
    fn: Callable[..., Any],
    args: Any,
    kwargs: Any,
    builds_module: bool,
    fuses: bool = False,
    for_gpu: bool = False,
) -> DryRun:
    """`fn` gets fake tensors. If it reads one, it runs again on copies of the real ones.

    Unless it `fuses`, a compiled function launches its ops one by one. Ops choose their kernels by
    device, so `for_gpu` first tries it with its tensors on a fake GPU, if all are on the CPU.
    """

    def attempt(kind: type[DumpMode], change: Callable[[Tensor], Tensor]) -> DryRun:
        own_args, own_kwargs = tree_map(partial(_stand_in, change), (args, kwargs))
        journal = Journal([fn, (args, kwargs)], for_dump=True)
        with undone(journal):
            if kind is FakeGpuDumpMode:
                _move_to_fake_gpu(journal)
            return run(kind, journal, own_args, own_kwargs)

    def run(kind: type[DumpMode], journal: Journal, own_args: Any, own_kwargs: Any) -> DryRun:
        named = named_arguments(fn, own_args, own_kwargs)
        names = Names(journal.reached, named)
        builder = DumpBuilder(names) if builds_module else None
        mode = kind(journal, names, builder, fuses)

        def finish(returned: Any) -> DryRun:
            if builder is None:
                return DryRun(mode.launched, None, {})
            outputs = [builder.view(x) for _, x in leaves(returned, "") if isinstance(x, Tensor)]
            module = builder.finish(function_name(fn), outputs)
            verify_module(module, to_link=False)
            return DryRun(mode.launched, module, builder.parameters)

        for name, x in leaves(named, ""):
            if builder and isinstance(x, Tensor):
                builder.add_input(name, x)
        found: DryRun = call_under(mode, fn, own_args, own_kwargs, finish)
        return found

    def in_place() -> DryRun:
        with suppress(ValuesNeeded):
            return attempt(FakeDumpMode, lambda x: fake_leaf(x._layout))
        return attempt(DumpMode, _copy_with_strides)

    with untraced():
        if not for_gpu or not all(x.is_cpu for x in _tensors_in(Journal([fn, args, kwargs], True))):
            return in_place()
        try:
            return attempt(FakeGpuDumpMode, lambda x: fake_leaf(_on_fake_gpu(x._layout)))
        except ValuesNeeded:
            reason = "it reads a tensor's values"
        except (RuntimeError, TypeError) as error:  # It may make a tensor on the CPU, for example.
            reason = str(error).partition("\n")[0] or type(error).__name__
        return in_place()._replace(why_on_cpu=reason)
