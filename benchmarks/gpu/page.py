"""The report of `make gpu`, as Markdown."""

import re
from collections.abc import Sequence

from benchmarks import report
from benchmarks.gpu.parts import Outcome
from benchmarks.results import Run
from benchmarks.tables import TABLES

_REHEARSAL = """\
**This is a rehearsal, and nothing in it has run on a GPU.** The kernels ran in the emulator at tiny
sizes, whatever a case's name says, beside PyTorch on the CPU. So it gives no speeds, and no target
is met or missed."""
_METHOD = """\
**Speed** is PyTorch's time over flowjit's. **Of the limit** is the share that flowjit reaches of
the rate of a plain loop over as many bytes, or of the best rate for float32 products."""
_HEAD_LINES, _TAIL_LINES = 100, 200


def _shortened(output: str) -> str:
    lines = re.sub(r"(?m)^[.s]+ *\[ *\d+%\]\n", "", output).strip().splitlines()
    if (extra := len(lines) - _HEAD_LINES - _TAIL_LINES) > 0:
        lines[_HEAD_LINES:-_TAIL_LINES] = [f"[{extra} lines are left out]"]
    return "\n".join(lines)


def _with_rates(run: Run) -> None:
    """Without the table of float32 products, no rate is known to compare arithmetic with."""
    rows = run["cuda-matmul"].rows if "cuda-matmul" in run else []
    best = max((row.flops / min(row.ours + row.theirs) for row in rows), default=float("inf"))
    for table in run.values():
        table.matmul_rate = best


def _rehearsed(name: str, run: Run) -> str:
    rows = [[f"`{row.name}`", report.targets(row), "agrees with PyTorch"] for row in run[name].rows]
    about = TABLES[name]
    mean = f"The target for the mean is {about.mean_target:g}×.\n\n" if about.mean_target else ""
    return f"## {about.title}\n\n{mean}{report.markdown('Case, Target, Result', rows)}"


def page(outcomes: Sequence[Outcome], run: Run, commit: str, is_rehearsal: bool) -> str:
    rows = [
        [x.part.name, x.verdict, f"{x.seconds:.0f} s", f"{x.part.seconds:.0f} s"] for x in outcomes
    ]
    parts = [
        "# Rehearsal of `make gpu`" if is_rehearsal else "# `make gpu`",
        _REHEARSAL if is_rehearsal else _METHOD,
        f"Commit: {commit}.",
        report.markdown("Part, Outcome, Took, Limit", rows),
    ]
    names = [name for name in TABLES if name in run]
    if is_rehearsal:
        parts += [_rehearsed(name, run) for name in names]
    elif names:
        _with_rates(run)
        summary = [report.summary(name, run[name]) for name in names]
        parts.append(report.markdown(report.SUMMARY_HEADER, summary))
        parts += [report.section(name, run[name]) for name in names]
    for x in outcomes:
        if output := _shortened(x.output):
            parts.append(f"## Output of {x.part.name}\n\n````text\n{output}\n````")
    return "\n\n".join(parts) + "\n"
