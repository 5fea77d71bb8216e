"""Gathers the suites' rows into tables."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import flowjit as flow
from benchmarks import (
    backend,
    compare,
    engines,
    language,
    loading,
    machine,
    models,
    serving,
    startup,
)
from benchmarks.options import Options, Rows
from benchmarks.programs import timing
from benchmarks.results import Run, Table
from benchmarks.suites import SUITES

MEASURES: dict[str, Callable[[Options], Rows]] = {
    **{name: partial(compare.measure, name) for name in SUITES},
    "training": timing.training_steps,
    "new-shapes": timing.new_shapes,
    "first-step": timing.first_steps,
    "serving": serving.measure,
    "engines": engines.measure,
    "llama-cpp": language.beside_llama_cpp,
    "tokens": language.beside_pytorch,
    "backend": backend.inference,
    "backend-steps": backend.fine_tuning,
    "models": partial(models.alone, with_compile=False),
    "compiled-models": partial(models.alone, with_compile=True),
    "two-ranks": models.on_two_ranks,
    "cuda-models": models.on_gpu,
    "loader": loading.measure,
    "startup": startup.measure,
    "precompile": startup.precompile,
}


def _device(suite: str) -> str:
    return "cuda" if suite.startswith("cuda-") else "cpu"


def can_run(suite: str) -> bool:
    return _device(suite) == "cpu" or flow.cuda.is_available()


def _raise_rates(run: Run) -> None:
    """A shared machine may have been busy when its rate was measured, and idle later."""
    for name in run.keys() & {"matmul", "cuda-matmul"}:
        best = max(row.flops / min(row.ours + row.theirs) for row in run[name].rows)
        for table in run.values():
            if table.machine == run[name].machine:
                table.matmul_rate = max(table.matmul_rate, best)


def measure(suites: Sequence[str], options: Options, avx2: bool) -> Iterator[tuple[str, Run]]:
    """Each suite's name when it is done, with all that has been measured so far."""
    machine.set_variables(avx2)
    run: Run = {}
    rates: dict[str, float] = {}
    for suite in suites:
        if suite == "models" and "compiled-models" in suites:
            continue  # That has its rows.
        device = _device(suite)
        for name, row in list(MEASURES[suite](options)):
            if device not in rates:
                rates[device] = machine.matmul_rate(device)
            empty = Table(machine.describe(device, avx2), rates[device], [])
            run.setdefault(name, empty).rows.append(row)
        _raise_rates(run)
        yield suite, run
