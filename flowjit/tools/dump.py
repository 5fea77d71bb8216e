"""`flow.dump`: shows the code for any function of tensors, at each stage of the compiler."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flowjit.compiler.dry_run import dry_run
from flowjit.core import arguments
from flowjit.core.executable import Executable
from flowjit.ir import printer
from flowjit.ir.module_printer import print_module
from flowjit.lowering import scheduler
from flowjit.lowering.numba import machine_code
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target, find_target
from flowjit.runtime import object_code, settings
from flowjit.runtime.cache import lookup
from flowjit.runtime.cuda import driver
from flowjit.runtime.interrupts import interrupts_deferred

STAGES = ("graph", "kernel", "loops", "numba", "llvm", "asm", "ptx")
_COMMENTS = {"loops": "//", "numba": "#", "llvm": ";", "asm": "#", "ptx": "//"}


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
        if stage == "kernel":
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

    found = dry_run(fn, args, kwargs, builds_module=stage == "graph")
    if found.module:
        return print_module(found.module) + "\n"
    works = found.works
    gpus = [driver.device(x.device).target for x in works if x.device != "cpu"]
    return render(works, stage, chosen or (*gpus, settings.cpu_target())[0])
