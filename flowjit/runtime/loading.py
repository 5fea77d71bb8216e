"""Schedules a program, and loads or compiles the kernels that it then needs."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from flowjit.ir.kernel import Memory, Program
from flowjit.lowering import scheduler
from flowjit.lowering.schedule import KernelVariant, Launch
from flowjit.lowering.target import Target
from flowjit.runtime.cache import lookup
from flowjit.runtime.cache.lookup import NotCompiledError, PrecompileHint
from flowjit.runtime.interrupts import interrupts_deferred

Loader = Callable[[KernelVariant, PrecompileHint], object]
Scheduled = tuple[tuple[Memory, ...], list[Launch]]


def schedule_and_load(
    program: Program, hint: PrecompileHint, load: Loader, target: Target | None, **options: Any
) -> Scheduled:
    """With no `target`, it takes the best one for this processor that has all the kernels.

    Ctrl-C stops a compile, unless the caller defers interrupts.
    """

    def attempt(specialise: bool, target: Target | None, hint: PrecompileHint) -> Scheduled:
        if target is None:
            return lookup.for_best_target(hint, partial(attempt, specialise))
        found = scheduler.schedule_program(program, target, specialise=specialise, **options)
        variants = dict.fromkeys(x.variant for x in found[1] if not x.iteration)
        lookup.prefetch(variants, hint)
        for variant in variants:
            load(variant, hint)
        return found

    # An op in a signal handler must not re-enter the loader.
    with interrupts_deferred(), lookup.lock:
        with suppress(NotCompiledError):  # The cache may have only the general variants.
            return attempt(True, target, hint)
        return attempt(False, target, hint)
