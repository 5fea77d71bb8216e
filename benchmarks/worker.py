"""Times one library on one suite, in a process of its own, and saves the times and the results."""

import gc
import importlib
import pickle
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.cases import SUITES

_SAMPLE_SECONDS = 0.002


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
    array = np.asarray(result.cpu() if hasattr(result, "cpu") else result)
    return array.shape, array.reshape(-1)[:: max(array.size // 4099, 1)].astype(np.float64)


def main(library: str, suite: str, pattern: str, budget: str, output: str) -> None:
    lib, found = importlib.import_module(library), {}
    device = SUITES[suite].device
    wait = lib.cuda.synchronize if device == "cuda" else int
    if library == "torch":
        lib.set_float32_matmul_precision("highest")  # No TF32.
    gc.disable()
    for case in SUITES[suite].cases():
        if not re.search(pattern, case.name) or (library == "numpy" and not case.numpy):
            continue
        arrays = case.inputs(np.random.default_rng(0))
        if library == "numpy":
            calls = [partial(way, *arrays) for way in case.numpy]
        else:
            calls = [partial(case.run, lib, *(lib.tensor(x, device=device) for x in arrays))]
        seconds = min(seconds_per_call(call, float(budget), wait) for call in calls)
        found[case.name] = seconds, fingerprint(calls[0]())
    Path(output).write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
