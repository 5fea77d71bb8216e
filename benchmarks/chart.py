"""A run as one picture: a line for each table, and a dot for each case."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results import Run
from benchmarks.tables import TABLES

# Their comparisons are with flowjit itself.
_LEFT_OUT = ("memory", "tiny-fusion", "decoding-compiled", "first-step", "serving-new-sizes")
_LEFT_OUT += ("llama-cpp",)  # The peer's build lacks this processor's instructions.
_FASTER, _SLOWER, _INK = "#0072b2", "#d55e00", "#222222"


def draw(run: Run, path: Path) -> None:
    names = [x for x in TABLES if x in run and run[x].mean and x not in _LEFT_OUT]
    figure = Figure(figsize=(9, 1.3 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    for line, name in enumerate(names):
        speeds = np.array(run[name].speeds)
        heights = line + np.resize([0, 0.18, -0.18, 0.09, -0.09], len(speeds))
        colours = np.where(speeds < 1, _SLOWER, _FASTER)
        axes.scatter(speeds, heights, 16, colours, alpha=0.6, linewidths=0, zorder=2)
        axes.plot([run[name].mean] * 2, [line - 0.35, line + 0.35], color=_INK, linewidth=2)
    everything = [1.0, *(speed for name in names for speed in run[name].speeds)]
    ticks = [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{x:g}×" for x in ticks])
    axes.set_yticks(range(len(names)), [TABLES[name].title for name in names])
    axes.set(xlim=(min(everything) / 1.3, max(everything) * 1.3), ylim=(len(names) - 0.4, -0.6))
    means = axes.secondary_yaxis("right")
    means.set_yticks(range(len(names)), [f"{run[name].mean:.2f}×" for name in names], weight="bold")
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
