"""Times one library on one suite, in a process of its own, and saves the times and the results."""

import gc
import importlib
import pickle
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import Case
from benchmarks.rehearsal import device_for
from benchmarks.suites import SUITES

_SAMPLE_SECONDS = 0.002
# Less stays in the caches, where a plain loop is held back by its instructions and sets no limit.
LARGE_BYTES = 2**25
_MODULES = {
    "flowjit": "flowjit",
    "flow.compile": "flowjit",
    "PyTorch": "torch",
    "torch.compile": "torch",
    "NumPy": "numpy",
    "jax.jit": "jax",
}


class Timing(NamedTuple):
    seconds: float
    streaming: float  # For this library's plain loop over as many bytes, or 0.
    results: list[Any]


def seconds_per_call(
    call: Callable[[], Any], budget: float, wait: Callable[[], Any] = int
) -> float:
    """The median over samples, after a warm-up. `wait` returns once the queued work is done."""
    call()
    wait()
    began, calls = perf_counter(), 0
    while (spent := perf_counter() - began) < budget / 4:
        call()
        wait()
        calls += 1
    repeats, samples = range(max(1, int(calls * _SAMPLE_SECONDS / spent))), []
    while len(samples) < 3 or perf_counter() - began < budget:
        start = perf_counter()
        for _ in repeats:
            call()
        wait()
        samples.append((perf_counter() - start) / len(repeats))
    return median(samples)


def fingerprint(result: Any) -> tuple[tuple[int, ...], Any]:
    if "bfloat16" in str(getattr(result, "dtype", "")) and hasattr(result, "float"):
        result = result.float()  # PyTorch has no array for it.
    array = np.asarray(result.cpu() if hasattr(result, "cpu") else result)
    return array.shape, array.reshape(-1)[:: max(array.size // 4099, 1)].astype(np.float64)


def _in_jax(case: Case, jax: Any, arrays: list[Any]) -> Callable[[], Any]:
    """Donating its state lets it update in place, as the others do."""
    compiled = jax.jit(partial(case.jax, jax), donate_argnums=range(case.updated))
    inputs = [jax.numpy.array(x) for x in arrays]

    def call() -> Any:
        results = jax.block_until_ready(compiled(*inputs))
        if case.updated:
            inputs[: case.updated] = results
        return results

    return call


def _calls(library: str, lib: Any, case: Case, device: str) -> list[Callable[[], Any]]:
    arrays = case.inputs(np.random.default_rng(0))
    if library == "NumPy":
        return [partial(way, *arrays) for way in case.numpy]
    if library == "jax.jit":
        return [_in_jax(case, lib, arrays)]
    run = case.run
    if library == "torch.compile":
        lib.compiler.reset()  # Or it would make one kernel for all sizes, which is slower.
        run = lib.compile(run, fullgraph=True)
    elif library == "flow.compile":
        run = lib.compile(run)
    tensors = [lib.tensor(x, device=device) for x in arrays]
    dtype = getattr(lib, case.dtype)
    return [partial(run, lib, *(x.to(dtype) if x.dtype == lib.float32 else x for x in tensors))]


def _plain_loop(lib: Any, case: Case, device: str) -> Callable[[], Any]:
    """It moves as many bytes in the same way, so it meets the same level of the caches."""
    x = lib.rand(case.bytes // (4 if case.traffic == "read" else 8), device=device)
    if case.traffic == "copy":
        return partial(lib.empty_like(x).copy_, x)
    return x.sum if case.traffic == "read" else x.neg_


def without_tf32(torch: Any) -> None:
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def _timing(library: str, lib: Any, case: Case, device: str, budget: float) -> Timing | None:
    if not (calls := _calls(library, lib, case, device)):
        return None
    first, wait = calls[0](), lib.cuda.synchronize if device == "cuda" else int
    results = [fingerprint(x) for x in (first if isinstance(first, tuple) else [first])]
    del first
    seconds, streaming = min(seconds_per_call(x, budget, wait) for x in calls), 0.0
    del calls
    gc.collect()
    if case.bytes >= LARGE_BYTES and lib.__name__ in ("flowjit", "torch"):
        streaming = seconds_per_call(_plain_loop(lib, case, device), budget / 3, wait)
    return Timing(seconds, streaming, results)


def main(library: str, suite: str, budget: str, output: str, *names: str) -> None:
    """Saves the results after each case, with the number of cases that are done.

    A case that raises is saved as None, so that the others are still measured.
    """
    lib, found = importlib.import_module(_MODULES[library]), {}
    device = device_for(lib.__name__, SUITES[suite].device)
    if lib.__name__ == "torch":
        without_tf32(lib)
    gc.disable()
    for done, case in enumerate((x for x in SUITES[suite].cases() if x.name in names), 1):
        try:
            if timing := _timing(library, lib, case, device, float(budget)):
                found[case.name] = tuple(timing)
        except Exception:
            print(f"{case.name}, in {library}:\n{traceback.format_exc(-6)}", file=sys.stderr)
            found[case.name] = None
        Path(output).write_bytes(pickle.dumps((done, found)))


if __name__ == "__main__":
    main(*sys.argv[1:])
