"""A run as one picture: a line for each table, and a dot for each case."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results import Run, Table
from benchmarks.tables import GROUPS

_LEFT_OUT = (
    "memory",  # It is no speed.
    "first-step",  # Its peer is another checkout.
    "llama-cpp",  # The peer's build lacks this processor's instructions.
)
_FASTER, _SLOWER, _INK = "#0072b2", "#d55e00", "#222222"


def _lines(run: Run) -> list[tuple[str, Table | None]]:
    """A group's heading has no table."""
    lines: list[tuple[str, Table | None]] = []
    for heading, group in GROUPS.items():
        names = [x for x in group if x in run and run[x].mean and x not in _LEFT_OUT]
        if names:
            lines += [(heading, None), *((group[x].title, run[x]) for x in names)]
    return lines


def _summary(table: Table) -> str:
    losses = sum(speed < 1 for speed in table.speeds)
    return f"{table.mean:.2f}×" + f"   slower in {losses} of {len(table.speeds)}" * bool(losses)


def draw(run: Run, path: Path) -> None:
    lines = _lines(run)
    tables = {line: table for line, (_, table) in enumerate(lines) if table}
    figure = Figure(figsize=(10, 1.3 + 0.27 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for line, table in tables.items():
        speeds = np.array(table.speeds)
        heights = line + np.resize([0, 0.18, -0.18, 0.09, -0.09], len(speeds))
        colours = np.where(speeds < 1, _SLOWER, _FASTER)
        axes.scatter(speeds, heights, 16, colours, alpha=0.6, linewidths=0, zorder=2)
        axes.plot([table.mean] * 2, [line - 0.35, line + 0.35], color=_INK, linewidth=2)
    everything = [1.0, *(speed for table in tables.values() for speed in table.speeds)]
    ticks = [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{x:g}×" for x in ticks])
    axes.set_yticks(range(len(lines)), [label for label, _ in lines])
    for label, (_, table) in zip(axes.get_yticklabels(), lines, strict=True):
        label.set_fontweight("normal" if table else "bold")
    axes.set(xlim=(min(everything) / 1.3, max(everything) * 1.3), ylim=(len(lines) - 0.4, -0.6))
    means = axes.secondary_yaxis("right")
    means.set_yticks(list(tables), list(map(_summary, tables.values())))
    for label, table in zip(means.get_yticklabels(), tables.values(), strict=True):
        label.set_color(_SLOWER if table.mean and table.mean < 1 else _INK)
    axes.axvspan(axes.get_xlim()[0], 1, color=_SLOWER, alpha=0.07, linewidth=0)
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set_title("flowjit's speed, as a multiple of its peer's", loc="left", weight="bold")
    axes.set_xlabel("A dot is a case, and a bar their geometric mean. Right of 1× is faster.")
    axes.minorticks_off()
    axes.grid(color="#e6e6e6")
    for part in (axes, means):
        part.tick_params(length=0)
        part.spines[:].set_visible(False)
    with rc_context({"svg.hashsalt": "flowjit"}):  # The same run gives the same file.
        figure.savefig(path, metadata={"Date": None, "Creator": None})
