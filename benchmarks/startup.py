"""Times whole processes: a warm start, first calls on an empty cache, and `precompile`."""

import os
import subprocess
import sys
import tempfile
from statistics import median
from time import perf_counter

from benchmarks.options import Options, Rows
from benchmarks.results import Row

_FIVE_FEATURES = """
x = lib.tensor([[4.0, float("nan"), 1.0], [0.5, 3.0, float("inf")], [1.0, 0.0, 2.0]])
x.masked_fill_(lib.isnan(x) | lib.isinf(x), 0.0)
y = lib.linalg.inv(x)
print(f"{y[y > 0].amin().item():.4f} {y[1:, ::2].amin(1)[0].item():.4f}")
"""

_FIRST_CALLS = """
import time, flowjit as flow
x = flow.arange(64.0 * 64).view(64, 64) + 1  # Starts Numba, and builds the runtime.
mask, rows, small = x > 7, flow.tensor([1, 2]), flow.tensor([[2.0, 1.0], [1.0, 3.0]])
for call in (
    lambda: x + x, lambda: x * 2, x.exp, x.tanh, x.isnan, x.isinf, lambda: x.masked_fill_(mask, 1),
    lambda: x.amin(0), lambda: x.amin(1), x.sum, lambda: x.argmax(1), lambda: x.softmax(1),
    lambda: x[mask], lambda: x[rows], x[:, ::2].contiguous, lambda: x @ x, small.inverse,
):
    before, began = flow.cache.stats().compiled, time.perf_counter()
    call()
    seconds, kernels = time.perf_counter() - began, flow.cache.stats().compiled - before
    print(*[seconds / kernels for _ in range(kernels)])
"""


_NEW_SHAPES = """
import time, flowjit as flow
x, w = flow.ones(1000, 16), flow.ones(16, 8)
for rows in range(300, 600):
    for call in (lambda y: y + 1, lambda y: y.amin(0), lambda y: y @ w, lambda y: y.softmax(1)):
        began = time.perf_counter()
        call(x[:rows])
        print(time.perf_counter() - began)
"""


_FIRST_FUSED = """
from benchmarks.fusion import fusion
import numpy as np
case = next(case for case in fusion() if case.name.startswith({name!r}))
inputs = [lib.tensor(x) for x in case.inputs(np.random.default_rng(0))]
lib.compile(case.run)(lib, *inputs)
"""


def _timed(arguments: list[str], **variables: str) -> tuple[float, str]:
    began = perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments],
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
    )
    return perf_counter() - began, done.stdout


def _typical(program: str, cache: str) -> float:
    """The median of the times that it prints."""
    return median(map(float, _timed(["-c", program], FLOWJIT_CACHE_DIR=cache)[1].split()))


def _warm_start(rounds: int) -> list[list[float]]:
    libraries = ("flowjit", "torch")
    _, *runs = (
        [_timed(["-c", f"import {library} as lib{_FIVE_FEATURES}"]) for library in libraries]
        for _ in range(1 + rounds)
    )
    if len({answer for run in runs for _, answer in run}) != 1:
        raise SystemExit("start-up: flowjit and PyTorch disagree")
    return [[seconds for seconds, _ in side] for side in zip(*runs, strict=True)]


def _cold_start(library: str, case: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        program = f"import {library} as lib{_FIRST_FUSED.format(name=case)}"
        # PyTorch keeps its precompiled headers in the temporary folder.
        folders = dict.fromkeys(("FLOWJIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
        return _timed(["-c", program], **folders)[0]


def measure(options: Options) -> Rows:
    if options.wants(name := "New process, five features, warm cache"):
        yield "startup", Row(name, *_warm_start(2 * options.rounds), "PyTorch", least_speed=4)
    for case in ("masked softmax", "layer norm", "min-plus"):
        if options.wants(name := f"New process, compiled {case}, empty cache", False):
            runs = [[_cold_start(x, case) for x in ("flowjit", "torch")] for _ in range(2)]
            ours, theirs = map(list, zip(*runs, strict=True))
            yield "startup", Row(name, ours, theirs, "torch.compile", least_speed=5)
    for name, program, most in (
        ("First call, for the median kernel", _FIRST_CALLS, 0.25),
        ("First call at a new shape, with its kernel loaded", _NEW_SHAPES, None),
    ):
        if options.wants(name, False):
            times = []
            for _ in range(options.rounds):
                with tempfile.TemporaryDirectory() as cache:
                    times.append(_typical(program, cache))
            yield "startup", Row(name, times, most=most)


def precompile(options: Options) -> Rows:
    if options.wants(name := "flowjit precompile, for the common dtypes", False):
        with tempfile.TemporaryDirectory() as cache:
            seconds, _ = _timed(["-m", "flowjit", "precompile"], FLOWJIT_CACHE_DIR=cache)
        yield "startup", Row(name, [seconds], most=600)
