"""Runs a suite for each library in turn, and checks that their results agree."""

import pickle
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.options import Options, Rows
from benchmarks.results import Row
from benchmarks.suites import SUITES
from benchmarks.worker import LARGE_BYTES, Timing
from flowjit.runtime.system import usable_cores

_LARGE_FLOPS = 2e9
_CRASHED = "crashed"
# For a 16-bit result, two units in the last place.
_TOLERANCES = {"float32": 1e-4, "float16": 2**-9, "bfloat16": 2**-6}


def _run(library: str, suite: str, budget: float, names: list[str]) -> dict[str, Any]:
    """Each case's `Timing`, or None if it raised, or `_CRASHED`. A crash ends only one case."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "times")
        output.write_bytes(pickle.dumps((0, {})))
        arguments = library, suite, str(budget), output, *names
        process = subprocess.run([sys.executable, "-m", "benchmarks.worker", *arguments])
        done, saved = pickle.loads(output.read_bytes())
    found: dict[str, Any] = {name: x and Timing(*x) for name, x in saved.items()}
    if process.returncode >= 0 or done == len(names):
        process.check_returncode()
        return found
    rest = names[done + 1 :]
    return found | {names[done]: _CRASHED} | (_run(library, suite, budget, rest) if rest else {})


def _fill_cache(suite: str, names: list[str]) -> None:
    """On all cores at once, since time on a GPU is dear and most of it would go to compiling."""
    count = min(usable_cores(), len(names)) or 1
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda k: _run("flowjit", suite, 1e-3, names[k::count]), range(count)))


def agree(ours: Any, theirs: Any, dtype: str = "float32") -> bool:
    (our_shape, our_sample), (shape, sample) = ours, theirs
    error = np.linalg.norm(our_sample - sample) if shape == our_shape else np.inf
    return bool(error <= _TOLERANCES[dtype] * np.linalg.norm(sample))


def _fault(found: dict[str, Any], ours: str, dtype: str) -> str:
    if failed := [library for library, timing in found.items() if timing is None]:
        return f"{failed[0]} raised the error above"
    for library, timing in found.items():
        results = zip(found[ours].results, timing.results, strict=True)
        if not all(agree(*pair, dtype) for pair in results):
            return f"flowjit and {library} disagree"
    return ""


def measure(name: str, options: Options) -> Rows:
    """A case that fails has no row, and makes this exit once it has given the other rows."""
    suite = SUITES[name]
    cases = [
        case
        for case in suite.cases()
        if options.wants(
            case.name, suite.quick is not None and bool(re.search(suite.quick, case.name))
        )
    ]
    libraries, names = (suite.ours, *suite.peers), [case.name for case in cases]
    if suite.device == "cuda":
        _fill_cache(name, names)
    runs = [
        {library: _run(library, name, options.budget, names) for library in libraries}
        for _ in range(options.rounds if cases else 0)
    ]
    faults = []
    for case in cases:
        rounds = [{x: run[x][case.name] for x in libraries if case.name in run[x]} for run in runs]
        crashed = [x for x in libraries if any(found.get(x) == _CRASHED for found in rounds)]
        rounds = [{x: found[x] for x in found if x not in crashed} for found in rounds]
        if suite.ours in crashed or len(rounds[0]) < 2:
            faults.append(f"{case.name}: {crashed[0]} crashed")
            continue
        if fault := max(_fault(found, suite.ours, case.dtype) for found in rounds):
            faults.append(f"{case.name}: {fault}")
            continue
        times = {x: [found[x].seconds for found in rounds] for x in rounds[0]}
        ours = times.pop(suite.ours)
        peer = min(times, key=lambda x: median(times[x]))
        # A shared machine has slow spells, and a limit is what it can do outside them.
        loops = [x.streaming for found in rounds for x in found.values() if x.streaming]
        large = case.bytes >= LARGE_BYTES or case.flops >= _LARGE_FLOPS
        row = Row(
            case.name, ours, times[peer], peer + "".join(f" ({x} crashed)" for x in crashed),
            flops=case.flops,
            streaming=min(loops, default=0),
            least_speed=suite.least_speed,
            least_share=suite.least_share if large else None,
        )  # fmt: skip
        yield name, row
    if faults:
        raise SystemExit("\n".join(faults))
