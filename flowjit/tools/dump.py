"""Shows the code for an op, or for any function of tensors, at each stage of the compiler."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flowjit.core import arguments
from flowjit.core.interception import intercepting
from flowjit.core.op import Instance
from flowjit.core.tensor import Tensor, view_of
from flowjit.ir import graph, printer
from flowjit.lowering import scheduler
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.schedule import Unit
from flowjit.lowering.target import Target, find_target
from flowjit.runtime import kernels, settings
from flowjit.tools.rehearsal import Performance, Rehearsal, ValuesNeeded, stand_in

STAGES = ("graph", "kernel", "loops", "numba", "llvm", "asm")
_COMMENTS = {"loops": "//", "numba": "#", "llvm": ";", "asm": "#"}


def _graph_text(instance: Instance) -> str:
    calls = [value.call for value in instance.graph.values() if isinstance(value, graph.Result)]
    routines = map(printer.print_routine, dict.fromkeys(call.routine for call in calls))
    return "\n\n".join([printer.print_graph(instance.graph, instance.op.name), *routines])


def _unit_text(unit: Unit, name: str, stage: str) -> str:
    if stage == "loops":
        return printer.print_function(unit.loops(), name)
    source = emit(unit.loops())
    if stage == "numba":
        return source
    from flowjit.lowering.numba import compiler  # Only these two stages need Numba.

    with kernels.lock:
        module = compiler.kernel_module(source, "kernel", unit.target)
        return str(module) if stage == "llvm" else compiler.assembly(module, unit.target)


def _sections(instances: Sequence[Instance], stage: str, target: Target) -> Iterator[str]:
    shown: set[Unit] = set()
    for instance in dict.fromkeys(instances):
        name = instance.op.name
        if stage == "graph":
            yield _graph_text(instance)
        elif stage == "kernel":
            yield printer.print_program(instance.program(), name)
        else:
            for launch in scheduler.schedule_program(
                instance.program(), target, settings.threads()
            )[1]:
                if launch.unit not in shown:
                    shown.add(launch.unit)
                    heading = (
                        f"{_COMMENTS[stage]} {name} for {target.name}: {launch.unit.schedule!r}"
                    )
                    yield f"{heading}\n{_unit_text(launch.unit, name, stage).strip()}"


def check_stage(stage: str) -> None:
    if stage not in STAGES:
        raise ValueError(f"dump: stage must be one of {', '.join(STAGES)}, not {stage!r}")


def render(instances: Sequence[Instance], stage: str, target: Target) -> str:
    text = "\n\n".join(filter(None, _sections(instances, stage, target)))
    return f"{text or _COMMENTS.get(stage, '//') + ' No kernel is launched.'}\n"


def _with_tensors(change: Callable[[Tensor], Tensor], given: Any) -> Any:
    if isinstance(given, Tensor):
        return change(given)
    if type(given) is dict:
        return {name: _with_tensors(change, value) for name, value in given.items()}
    return (
        type(given)(_with_tensors(change, x) for x in given)
        if type(given) in (list, tuple)
        else given
    )


def _copy_with_strides(tensor: Tensor) -> Tensor:
    span = tensor._layout.span()
    memory = view_of(tensor, (len(span),), (1,), span.start).clone()
    return view_of(memory, tensor._layout.shape, tensor._layout.strides, -span.start)


def dump(
    fn: Callable[..., Any],
    /,
    *args: Any,
    stage: str = "graph",
    target: str | None = None,
    **kwargs: Any,
) -> str:
    """The code that `fn(*args, **kwargs)` runs, as text.

    `stage` is "graph", "kernel", "loops", "numba", "llvm" or "asm". `target` is "cpu" or a level
    such as "cpu:x86-64-v3". The arguments are never changed. `fn` is called with stand-ins that
    have no values; if it reads one, it is called once more and run for real, on copies.
    """
    if not callable(fn):
        raise arguments.wrong_type("dump", "fn", "a function", fn)
    check_stage(stage)
    chosen = settings.cpu_target() if target is None else find_target(target)

    def watch(watcher: Rehearsal | Performance, change: Callable[[Tensor], Tensor]) -> str:
        positional, named = _with_tensors(change, (args, kwargs))
        with intercepting(watcher):
            fn(*positional, **named)
        return render(watcher.instances, stage, chosen)

    try:
        return watch(Rehearsal(guess=False), lambda tensor: stand_in(tensor._layout))
    except ValuesNeeded:
        return watch(Performance(), _copy_with_strides)
