"""A run as Markdown."""

import textwrap
from statistics import median

from benchmarks.results import Row, Run, Table
from benchmarks.tables import TABLES

_METHOD = """\
All of this page is the output of `make bench`. [Benchmarking](benchmarks.md) has the method and the
known causes of slowness. **Speed** is the peer's figure over flowjit's, with its range over the
rounds. **Of the limit** is the share that flowjit reaches of the machine's bandwidth or its best
rate for matrix products, whichever binds. Bandwidth counts only for data past the caches."""
SUMMARY_HEADER = "Table, Geometric mean, Its target, Least, Rows on target"


def _figure(samples: list[float], unit: str) -> str:
    value = median(samples)
    if unit == "s":
        scale, unit = (1e6, "µs") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
        value *= scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def markdown(header: str, rows: list[list[str]]) -> str:
    """Without the columns that are empty."""
    columns = [x for x in zip(header.split(", "), *rows, strict=True) if any(x[1:])]
    first, *others = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
    return "\n".join([first, "|---" * len(columns) + "|", *others])


def _verdict(met: bool | None) -> str:
    return {True: "yes", False: "**no**", None: ""}[met]


def targets(row: Row) -> str:
    found = (
        row.least_speed and f"{row.least_speed:.3g}×",
        row.least_share and f"{row.least_share:.0%}",
        row.most and _figure([row.most], row.unit),
    )
    return ", ".join(filter(None, found))


def _cells(table: Table, row: Row) -> list[str]:
    share, speed = table.share(row), f"{row.speed:.2f}" if row.speed else ""
    if row.spread and len(row.ours) > 1:
        speed += " ({:.2f}–{:.2f})".format(*row.spread)
    return [
        f"`{row.name}`" if set(row.name) & set("*_[") else row.name,
        _figure(row.ours, row.unit),
        f"{row.peer} {_figure(row.theirs, row.unit)}" if row.theirs else "",
        speed,
        f"{share:.0%}" if share else "",
        targets(row),
        _verdict(table.meets(row)),
    ]


def section(name: str, table: Table) -> str:
    rows = [_cells(table, row) for row in table.rows]
    header = "Case, flowjit, Peer, Speed, Of the limit, Target, Met"
    about = TABLES[name]
    return f"## {about.title}\n\n{textwrap.fill(about.text, 100)}\n\n{markdown(header, rows)}"


def summary(name: str, table: Table) -> list[str]:
    about, met = TABLES[name], [x for x in map(table.meets, table.rows) if x is not None]
    target = table.mean and about.mean_target
    return [
        about.title,
        f"{table.mean:.2f}" if table.mean else "",
        f"{target:g}×: {_verdict(table.mean >= target)}" if target else "",
        f"{min(table.speeds):.2f}" if table.mean else "",
        f"{sum(met)} of {len(met)}" if met else "",
    ]


def page(run: Run, chart: str | None) -> str:
    names = [name for name in TABLES if name in run]
    machines = list(dict.fromkeys((run[x].machine, run[x].matmul_rate) for x in names))
    rows = [
        [*summary(x, run[x]), str(1 + machines.index((run[x].machine, run[x].matmul_rate)))]
        for x in names
    ]
    described = [
        [str(k), machine, f"{rate / 1e9:.0f} GFLOP/s" if rate else ""]
        for k, (machine, rate) in enumerate(machines, 1)
    ]
    parts = [
        "# Performance",
        _METHOD,
        chart and f"![Each case's speed relative to its peer]({chart})",
        markdown(f"{SUMMARY_HEADER}, Machine", rows),
        markdown("Machine, Processor and libraries, Best matrix product", described),
        *(section(name, run[name]) for name in names),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
