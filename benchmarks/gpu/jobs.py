"""The parts of `make gpu` that are no tests. Each runs in a process of its own."""

import platform
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import flowjit as flow
from benchmarks import counting_driver, models, rehearsal, results, running
from benchmarks.options import Options
from flowjit.runtime.cuda import driver
from flowjit.tools import precompile

_PACKAGES = "numba", "numba-cuda", "llvmlite", "numpy", "cuda-bindings", "torch"


def describe() -> None:
    """Also runs one kernel, so that later parts find the runtime's native code in the cache."""
    rehearsal.device_for("flowjit", "cuda")
    major, minor = flow.cuda.get_device_capability()
    cuda = driver.call("cuDriverGetVersion")
    print(f"{flow.cuda.get_device_name()}, compute capability {major}.{minor}")
    print(f"Driver for CUDA {cuda // 1000}.{cuda % 1000 // 10}, {flow.get_num_threads()} cores")
    print(
        f"Python {platform.python_version()}", *(f"{x} {version(x)}" for x in _PACKAGES), sep=", "
    )
    if (total := flow.arange(100, device="cuda").sum().item()) != 4950:
        raise SystemExit(f"the numbers below 100 add up to {total}")
    if not (rehearsal.is_on() or import_module("torch").cuda.is_available()):
        raise SystemExit("PyTorch finds no GPU")


def compile_models(processes: str) -> None:
    """A program compiles on threads, which wait for the GIL. Processes do not."""
    capability = (9, 0) if rehearsal.is_on() else flow.cuda.get_device_capability()
    with counting_driver.counting(capability) as seen:
        steps = models.gpu_steps("flowjit", True, False, "cuda")
        for _ in range(2):  # The optimiser fuses its launches at the second step.
            next(steps)
        steps.close()
    # The emulator has no use for cubins, so a few show enough.
    variants = rehearsal.sized(list(seen), list(seen)[:2])
    target = variants[0].target
    jobs, total = precompile.missing(dict.fromkeys(variants, "ResNet-50"), target)
    print(f"Compiled {len(list(precompile.compile_all(jobs, int(processes))))} of {total} kernels")


def measure(suite: str, output: str) -> None:
    """Saves after each row, so that a failure or the time limit leaves the rows before it."""
    options = Options("", 1, rehearsal.sized(0.1, 1e-4), False, None, None)
    table = results.Table("", 1.0, [])
    for _, row in running.MEASURES[suite](options):
        table.rows.append(row)
        results.save({suite: table}, partial := Path(f"{output}.partial"))
        partial.replace(output)


_JOBS: dict[str, Callable[..., None]] = {x.__name__: x for x in (describe, compile_models, measure)}

if __name__ == "__main__":
    _JOBS[sys.argv[1]](*sys.argv[2:])
