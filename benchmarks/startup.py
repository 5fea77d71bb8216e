"""Times whole processes: a warm start, first calls on an empty cache, and `precompile`."""

import subprocess
import sys
import tempfile
from statistics import median
from time import perf_counter

from benchmarks.compare import duration, environment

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
        env=environment(**variables),
    )
    return perf_counter() - began, done.stdout


def table(with_precompile: bool) -> str:
    lines = ["| Case | flowjit | Compared with | Target |", "|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as cache:
        each = [float(x) for x in _timed(["-c", _FIRST_CALLS], FLOWJIT_CACHE_DIR=cache)[1].split()]
        lines.append(
            f"| First call, for each of {len(each)} kernels | median {duration(median(each))}, "
            f"most {duration(max(each))} | | median under 250 ms |"
        )
    with tempfile.TemporaryDirectory() as cache:
        if with_precompile:
            seconds, text = _timed(["-m", "flowjit", "precompile"], FLOWJIT_CACHE_DIR=cache)
            lines.append(
                f"| `flowjit precompile`, {text.split()[1]} kernels | {seconds:.0f} s | | 600 s |"
            )
        each = [float(x) for x in _timed(["-c", _NEW_SHAPES], FLOWJIT_CACHE_DIR=cache)[1].split()]
        lines.append(f"| First call at a new shape | median {duration(median(each))} | | |")
        runs = {"flowjit": [], "torch": []}
        for _ in range(8):
            for library, found in runs.items():
                program = f"import {library} as lib{_FIVE_FEATURES}"
                found.append(_timed(["-c", program], FLOWJIT_CACHE_DIR=cache))
    if len({answer for found in runs.values() for _, answer in found}) != 1:
        raise SystemExit("start-up: flowjit and PyTorch disagree")
    ours, theirs = (median(seconds for seconds, _ in found[1:]) for found in runs.values())
    lines.append(
        f"| New process, five features, warm cache | {duration(ours)} | "
        f"PyTorch {duration(theirs)}: {theirs / ours:.1f}× | 4× |"
    )
    return "\n".join([*lines, *map(_cold_row, ("masked softmax", "layer norm", "min-plus"))])


def _cold_row(name: str) -> str:
    def once(library: str) -> float:
        with tempfile.TemporaryDirectory() as cache:
            program = f"import {library} as lib{_FIRST_FUSED.format(name=name)}"
            # PyTorch keeps its precompiled headers in the temporary folder.
            folders = {
                "FLOWJIT_CACHE_DIR": cache,
                "TORCHINDUCTOR_CACHE_DIR": cache,
                "TMPDIR": cache,
            }
            return _timed(["-c", program], **folders)[0]

    ours, theirs = (min(once(library) for _ in range(2)) for library in ("flowjit", "torch"))
    return (
        f"| New process, compiled {name}, empty cache | {duration(ours)} | "
        f"torch.compile {duration(theirs)}: {theirs / ours:.1f}× | 5× |"
    )
