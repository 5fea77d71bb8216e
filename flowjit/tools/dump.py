"""`flow.dump`: shows the code for any function of tensors, at each stage of the compiler."""

import copy
import gc
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from flowjit.compiler.compile import untraced
from flowjit.compiler.fake_mode import ConstantFoldingMode, UndoMode, ValuesNeeded, fake_leaf
from flowjit.compiler.journal import Journal
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.core import arguments
from flowjit.core.autograd_graph import detached
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.executable import Executable
from flowjit.core.grad_mode import enable_grad
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import Specialization
from flowjit.core.tensor import Tensor, view_of
from flowjit.core.vjp import Vjp, same
from flowjit.ir import graph, printer
from flowjit.lowering import scheduler
from flowjit.lowering.numba import machine_code
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target, find_target
from flowjit.runtime import object_code, settings
from flowjit.runtime.cache import lookup
from flowjit.runtime.cuda import driver
from flowjit.runtime.interrupts import interrupts_deferred
from flowjit.runtime.storage import original

STAGES = ("graph", "kernel", "loops", "numba", "llvm", "asm", "ptx")
_COMMENTS = {"loops": "//", "numba": "#", "llvm": ";", "asm": "#", "ptx": "//"}


def _graph_text(work: Specialization) -> str:
    calls = [value.call for value in work.graph.values if isinstance(value, graph.Result)]
    routines = map(printer.print_routine, dict.fromkeys(call.routine for call in calls))
    return "\n\n".join([printer.print_graph(work.graph, work.op.name), *routines])


def _variant_text(variant: KernelVariant, name: str, stage: str) -> str:
    if stage == "loops":
        return printer.print_function(variant.loops(), name)
    source = emit(variant.loops())
    if stage == "numba":
        return source
    target = variant.target
    with lookup.lock, interrupts_deferred():
        if target.is_gpu:
            gpu = object_code.gpu_compiler()
            text = gpu.llvm_text(source) if stage == "llvm" else gpu.ptx(source, "kernel", target)
            return str(text)
        from flowjit.lowering.numba import compiler  # Only the last stages need Numba.

        show = machine_code.optimized_text if stage == "llvm" else machine_code.assembly
        return show([compiler.lower_kernel(source, "kernel", target)], target)


def _sections(works: Sequence[Executable], stage: str, target: Target) -> Iterator[str]:
    shown: set[KernelVariant] = set()
    for work in dict.fromkeys(works):
        name = work.name
        if stage == "graph":
            parts = dict.fromkeys(work.ops.values() if isinstance(work, CompiledTrace) else [work])
            yield from (_graph_text(x) for x in parts if isinstance(x, Specialization))
        elif stage == "kernel":
            yield printer.print_program(work.program(target), name)
        else:
            program = work.program(target)
            for launch in scheduler.schedule_program(program, target, settings.threads())[1]:
                if launch.variant not in shown:
                    shown.add(launch.variant)
                    ops = ", ".join(launch.kernel.ops) or name
                    heading = f"{ops} for {target.name}: {launch.variant.schedule!r}"
                    code = _variant_text(launch.variant, name, stage).strip()
                    yield f"{_COMMENTS[stage]} {heading}\n{code}"


def render(works: Sequence[Executable], stage: str, target: Target) -> str:
    stages = [x for x in STAGES if x != ("asm" if target.is_gpu else "ptx")]
    if stage not in stages:
        raise ValueError(
            f"dump: stage for {target.name} must be one of {', '.join(stages)}, not {stage!r}"
        )
    text = "\n\n".join(filter(None, _sections(works, stage, target)))
    return f"{text or _COMMENTS.get(stage, '//') + ' No kernel is launched.'}\n"


_as_non_leaf = enable_grad()(custom_vjp("dump", Vjp("leaf", leaf=same))(detached))


def _map_tensors(change: Callable[[Tensor], Tensor], given: Any) -> Any:
    if isinstance(given, Tensor):
        # A leaf that requires a gradient would refuse the writes that its original allows.
        return change(given) if given.is_leaf else _as_non_leaf(change(given))
    if isinstance(given, np.ndarray):
        return given.copy("K")
    if isinstance(given, dict):
        changed = copy.copy(given)
        changed.update({name: _map_tensors(change, value) for name, value in given.items()})
        return changed
    if not isinstance(given, list | tuple):
        return given
    return getattr(given, "_make", type(given))([_map_tensors(change, x) for x in given])


def _copy_with_strides(tensor: Tensor) -> Tensor:
    span = tensor._layout.span()
    memory = view_of(tensor, (len(span),), (1,), span.start).clone()
    copied = view_of(memory, tensor._layout.shape, tensor._layout.strides, -span.start)
    return copied.requires_grad_(tensor.requires_grad)


def _save_numpy_memory(mode: UndoMode) -> None:
    """The function may write to a tensor's memory through a NumPy array, without using any op."""
    reached = mode.journal.reached
    arrays = [x for x in reached if issubclass(type(x), np.ndarray) and x.flags.writeable]
    bounds = list(map(np.lib.array_utils.byte_bounds, arrays))
    # An array has no reference to the tensors over its memory, so ask the garbage collector.
    everything = [*reached, *gc.get_objects()] if arrays else []
    tensors = (x for x in everything if issubclass(type(x), Tensor) and hasattr(x, "_storage"))
    for tensor in (x for x in tensors if x.is_cpu):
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


def _call_and_undo(
    kind: type[UndoMode], fn: Callable[..., Any], given: Any, change: Callable[[Tensor], Tensor]
) -> list[Executable]:
    """Calls `fn` under a mode of this kind, undoes its effects, and returns what it launched."""
    args, kwargs = _map_tensors(change, given)
    mode, undo = kind(journal := Journal([fn, given], for_dump=True)), ExitStack()
    try:
        for step in (journal.undo, mode.finish, journal.close):
            undo.callback(step)
        _save_rng_states(journal.reached, undo)
        _save_numpy_memory(mode)
        journal.open()
        with dispatch_mode(mode):
            fn(*args, **kwargs)
    finally:
        with interrupts_deferred():
            undo.close()
    return mode.log


def dump(
    fn: Callable[..., Any],
    /,
    *args: Any,
    stage: str = "graph",
    target: str | None = None,
    **kwargs: Any,
) -> str:
    """The code that `fn(*args, **kwargs)` runs, as text.

    `stage` is "graph", "kernel", "loops", "numba", "llvm", then "asm" or "ptx". `target` is "cpu",
    a level such as "cpu:x86-64-v3", or a GPU such as "cuda:sm_90"; by default, that of the tensors.

    Every tensor, gradient, module, optimiser and generator is left as it was. `fn` gets fake
    tensors, which have no values. If it reads one, it runs again for real, and that run is undone.

    >>> "reduce" in flow.dump(flow.amin, flow.empty(4, 8), 1, stage="graph")
    True
    """
    arguments.function("dump", "fn", fn)
    chosen = None if target is None else find_target(target)

    with untraced():
        works = None
        with suppress(ValuesNeeded):
            works = _call_and_undo(
                ConstantFoldingMode, fn, (args, kwargs), lambda x: fake_leaf(x._layout)
            )
        if works is None:
            works = _call_and_undo(UndoMode, fn, (args, kwargs), _copy_with_strides)
    gpus = [driver.device(x.device).target for x in works if x.device != "cpu"]
    return render(works, stage, chosen or (*gpus, settings.cpu_target())[0])
