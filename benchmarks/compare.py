"""Runs a suite for each library in turn, checks that their results agree, and tabulates."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.suites import SUITES


def environment(**extra: str) -> dict[str, str]:
    """Without the variables that would hold back OpenBLAS, or Python's start."""
    kept = {
        k: v
        for k, v in os.environ.items()
        if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
    }
    return kept | extra


def _run(library: str, suite: str, pattern: str, budget: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "times")
        command = [
            sys.executable,
            "-m",
            "benchmarks.worker",
            library,
            suite,
            pattern,
            str(budget),
            output,
        ]
        subprocess.run(command, check=True, env=environment())
        return pickle.loads(output.read_bytes())


def _agree(ours: Any, theirs: Any) -> bool:
    (our_shape, our_sample), (shape, sample) = ours, theirs
    error = np.linalg.norm(our_sample - sample) if shape == our_shape else np.inf
    return bool(error <= 1e-4 * np.linalg.norm(sample))


def measure(suite: str, pattern: str, rounds: int, budget: float) -> dict[str, dict[str, float]]:
    """Seconds by case and library: each library's best round, since noise only ever adds time."""
    times: dict[str, dict[str, float]] = {}
    libraries = (SUITES[suite].ours, *SUITES[suite].peers)
    for _ in range(rounds):
        runs = {library: _run(library, suite, pattern, budget) for library in libraries}
        for library, run in runs.items():
            for name, (seconds, results) in run.items():
                if not all(map(_agree, runs[libraries[0]][name][1], results)):
                    raise SystemExit(f"{name}: flowjit and {library} disagree")
                row = times.setdefault(name, {})
                row[library] = min(seconds, row.get(library, seconds))
    return times


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def table(suite: str, times: dict[str, dict[str, float]]) -> str:
    lines = ["| Case | flowjit | Fastest peer | Ratio | Rate |", "|---|---|---|---|---|"]
    chosen, ratios = SUITES[suite], []
    for case in chosen.cases():
        if (row := times.get(case.name)) is None:
            continue
        ours, peer = row[chosen.ours], min(row.keys() & chosen.peers, key=row.__getitem__)
        ratios.append(row[peer] / ours)
        rate = f"{case.bytes / ours / 1e9:.0f} GB/s" if case.bytes else ""
        if suite == "cuda-streaming" and (copy := times.get("copy 8192x8192")):
            rate += f", {case.bytes / ours / (8 * 8192**2 / min(copy.values())):.0%} of a copy's"
        if case.flops > 4 * case.bytes:
            rate = f"{case.flops / ours / 1e9:.0f} GFLOP/s"
        cells = (
            case.name,
            duration(ours),
            f"{peer} {duration(row[peer])}",
            f"{ratios[-1]:.2f}",
            rate,
        )
        lines.append(f"| {' | '.join(cells)} |")
    if not ratios:
        return ""
    lines.append(
        f"\nGeometric mean {geometric_mean(ratios):.2f} (target {chosen.mean_target}), "
        f"least {min(ratios):.2f} (target {chosen.least_target})."
    )
    return "\n".join(lines)
