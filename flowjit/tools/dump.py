"""`flow.dump`: shows the code for any function of tensors, at each stage of the compiler."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from flowjit.compiler.dry_run import dry_run
from flowjit.compiler.dump_mode import Launched
from flowjit.compiler.sources import named_arguments, parameters_of
from flowjit.core import arguments
from flowjit.core.device import place
from flowjit.core.executable import Executable
from flowjit.ir import printer
from flowjit.ir.dot_printer import Cluster, print_dot
from flowjit.ir.kernel import Program
from flowjit.ir.module import Module
from flowjit.ir.module_printer import identifier, print_module
from flowjit.lowering.numba import machine_code
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target, find_target
from flowjit.runtime import object_code, settings
from flowjit.runtime.cache import lookup
from flowjit.runtime.cuda import driver
from flowjit.runtime.interrupts import interrupts_deferred
from flowjit.tools.kernel_table import Row, chosen_rows, kernel_rows, table_lines

STAGES = ("graph", "dot", "mlir", "kernel", "loops", "numba", "llvm", "asm", "ptx")
# The stages that show kernels, each with its mark for a comment.
_COMMENTS = {"kernel": "//", "loops": "//", "numba": "#", "llvm": ";", "asm": "#", "ptx": "//"}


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


def _numbered(numbers: Sequence[int]) -> str:
    return f"kernel{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _kernel_sections(rows: Sequence[Row]) -> Iterator[str]:
    """Each kernel has the number of its row. Those of one tile loop stay together in it."""
    generated = ((x.number, x.code, x.code.alone) for x in rows if x.code.alone)
    for _, group in groupby(generated, lambda x: id(x[1].loop or x[2])):
        numbers, (code, *_), programs = zip(*group, strict=True)
        own = (x.steps[0] for x in programs)
        kernels = tuple(replace(x, ops=tuple(map(identifier, x.ops))) for x in own)
        steps = (replace(code.loop, kernels=kernels),) if code.loop else kernels
        program = Program(programs[0].buffers, steps)
        yield printer.print_program(program, identifier(code.name), numbers)


def _variant_sections(rows: Sequence[Row], stage: str) -> Iterator[str]:
    """Code that several kernels share is shown once."""
    users: dict[KernelVariant, dict[int, Row]] = defaultdict(dict)
    for row in rows:
        for variant in row.code.variants:
            users[variant][row.number] = row
    for variant, own in users.items():
        first = next(iter(own.values()))
        heading = f"{_numbered(list(own))}: {first.ops} for {variant.target.name}"
        code = _variant_text(variant, identifier(first.code.name), stage).strip()
        yield f"{_COMMENTS[stage]} {heading}: {variant.schedule!r}\n{code}"


def _kernels_text(rows: Sequence[Row], stage: str) -> str:
    lines = table_lines(rows) if rows else ["No kernel is launched."]
    table = "\n".join(f"{_COMMENTS[stage]} {line}" for line in lines)
    sections = _kernel_sections(rows) if stage == "kernel" else _variant_sections(rows, stage)
    return "\n\n".join([table, *sections])


def _clusters(rows: Sequence[Row]) -> list[Cluster]:
    """Kernels that compute the same statements, as the several kernels of one op do, share one."""
    groups: dict[tuple[int, ...], list[Row]] = defaultdict(list)
    for row in rows:
        for statements in row.calls:
            groups[tuple(statements)].append(row)
    clusters = []
    for own, group in sorted(groups.items(), key=lambda x: max(x[0])):
        schedules = ", ".join(dict.fromkeys(x.code.schedule for x in group))
        clusters.append(Cluster(f"{_numbered([x.number for x in group])}: {schedules}", own))
    return clusters


def _mlir(module: Module) -> str:
    from flowjit.ir.mlir import print_mlir  # It would slow down `import flowjit`.

    return print_mlir(module)


def _exported(fn: object) -> Any:
    """The exported program that `fn` is or runs, if any. None exists until its module is loaded."""
    if (loaded := sys.modules.get("flowjit.export.program")) is None:
        return None
    found = fn.program if isinstance(fn, loaded.ProgramModule) else fn
    return found if isinstance(found, loaded.ExportedProgram) else None


def _device_target(launched: Sequence[Launched]) -> Target:
    devices = (x.work.device for x in launched if isinstance(x.work, Executable))
    return _target_of(next((x for x in devices if x != "cpu"), "cpu"))


def _target_of(device: str) -> Target:
    return settings.cpu_target() if device == "cpu" else driver.device(place("dump", device)).target


def _cpu_note(reason: str, stage: str) -> str:
    lines = (
        "These ops were chosen for CPU tensors, and a GPU may run others.",
        f"The function cannot run on fake GPU tensors: {reason}",
    )
    return "".join(f"{_COMMENTS.get(stage, '//')} {line}\n" for line in lines)


def _check_stage(stage: object, target: Target | None) -> None:
    """Without a target, any stage of any target passes."""
    stages = [x for x in STAGES if target is None or x != ("asm" if target.is_gpu else "ptx")]
    if stage not in stages:
        of = f" for {target.name}" if target else ""
        raise ValueError(f"dump: stage{of} must be one of {', '.join(stages)}, not {stage!r}")


def _check_kernel(kernel: object, stage: str) -> None:
    if isinstance(kernel, bool) or not isinstance(kernel, int | str):
        raise TypeError(
            f"dump: kernel must be a number, a layer or an op, not {arguments.describe(kernel)}; "
            "to pass it to the function, use functools.partial"
        )
    if stage not in _COMMENTS:
        raise ValueError(
            f"dump: kernel={kernel!r} needs one of the stages {', '.join(_COMMENTS)}, not {stage!r}"
        )


def dump_text(
    fn: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    stage: str,
    target: Target | None,
    kernel: int | str | None,
) -> str:
    """`dump`, for a function whose keywords may have any name."""
    _check_stage(stage, target)
    if kernel is not None:
        _check_kernel(kernel, stage)
    has_kernels = stage == "dot" or stage in _COMMENTS
    launched: list[Launched] = []
    module: Module | None
    note = ""
    if program := _exported(fn):
        from flowjit.tools import dump_exported

        if stage == "graph" and not (args or kwargs):
            return f"{program}\n"
        module, values = dump_exported.case_for(program, args, kwargs)
        if has_kernels:
            chosen = target or _target_of(program.interface.device)
            launched, module = dump_exported.as_launched(program, module, values, chosen)
        elif args or kwargs:
            module = module.at(values)
    else:
        arguments.function("dump", "fn", fn)
        for_gpu = target is not None and target.is_gpu
        found = dry_run(fn, args, kwargs, stage not in _COMMENTS, has_kernels, for_gpu)
        launched, module = found.launched, found.module
        note = _cpu_note(found.why_on_cpu, stage) if found.why_on_cpu else ""
    if not has_kernels:
        assert module
        return (
            note + (_mlir(module) if stage == "mlir" else print_module(module)).rstrip("\n") + "\n"
        )
    _check_stage(stage, target := target or _device_target(launched))
    rows = kernel_rows(launched, target)
    if stage == "dot":
        assert module
        return note + print_dot(module, _clusters(rows)) + "\n"
    return note + _kernels_text(rows if kernel is None else chosen_rows(rows, kernel), stage) + "\n"


def dump(
    fn: Any,
    /,
    *args: Any,
    stage: str = "graph",
    target: str | None = None,
    **kwargs: Any,
) -> str:
    """The code that `fn(*args, **kwargs)` runs, as text.

    `stage` is "graph", "dot" or "mlir" for the whole program. For its kernels it is "kernel",
    "loops", "numba", "llvm", then "asm" or "ptx". `target` is "cpu", a level such as
    "cpu:x86-64-v3", or a GPU such as "cuda:sm_90"; by default, that of the tensors. For a GPU,
    `fn` runs as if its CPU tensors had been moved there. If it cannot, a comment says so.

    A dump of kernels begins with a table of them. `kernel=` picks one by its number there, or those
    of a layer or an op by name, unless `fn` has a parameter of that name which `args` do not fill.

    `fn` may be an exported program. It needs no arguments, and takes sizes by name, as `batch=8`.

    Every tensor, gradient, module, optimiser and generator is left as it was. `fn` gets fake
    tensors, which have no values. If it reads one, it runs again for real, and that run is undone.

    >>> "reduce" in flow.dump(flow.amin, flow.empty(4, 8), 1, stage="graph")
    True
    """
    is_own = "kernel" in parameters_of(fn) and "kernel" not in named_arguments(fn, args, {})
    kernel = None if is_own else kwargs.pop("kernel", None)
    chosen = None if target is None else find_target(target)
    return dump_text(fn, args, kwargs, stage, chosen, kernel)
