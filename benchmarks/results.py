"""What a run measured, and its file."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

_FORMAT = {"format": "flowjit benchmarks", "version": 1}


@dataclass
class Row:
    """`ours` and `theirs` have a figure for each round, and less is better."""

    name: str
    ours: list[float]
    theirs: list[float] = field(default_factory=list)
    peer: str = ""
    unit: str = "s"
    flops: float = 0
    streaming: float = 0  # The seconds that a plain loop takes over as many bytes.
    least_speed: float | None = None
    least_share: float | None = None
    most: float | None = None

    @property
    def speed(self) -> float | None:
        return median(self.theirs) / median(self.ours) if self.theirs else None

    @property
    def spread(self) -> tuple[float, float] | None:
        speeds = [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=False)]
        return (min(speeds), max(speeds)) if speeds else None


@dataclass
class Table:
    machine: str
    matmul_rate: float  # The best that any library reached there, in operations a second.
    rows: list[Row]

    @property
    def speeds(self) -> list[float]:
        return [row.speed for row in self.rows if row.speed]

    @property
    def mean(self) -> float | None:
        return geometric_mean(self.speeds) if self.speeds else None

    def share(self, row: Row) -> float | None:
        """Of what memory or arithmetic allows, whichever allows less."""
        floor = max(row.streaming, row.flops and row.flops / self.matmul_rate)
        return floor / median(row.ours) or None

    def meets(self, row: Row) -> bool | None:
        """None for a row without a target."""
        bounds = [
            (row.least_speed, row.speed),
            (row.least_share, self.share(row)),
            (median(row.ours), row.most),
        ]
        held = [low <= high for low, high in bounds if low is not None and high is not None]
        return all(held) if held else None


Run = dict[str, Table]


def updated(old: Run, new: Run) -> Run:
    """A table is of one machine, so rows from another are dropped. A machine has one rate."""
    run = old | new
    for name in old.keys() & new.keys():
        before, now = old[name], new[name]
        if before.machine == now.machine:
            rows = {row.name: row for row in before.rows + now.rows}
            run[name] = replace(now, rows=[*rows.values()])
    tables = sorted([*old.values(), *new.values()], key=lambda table: table.matmul_rate)
    best = {table.machine: table.matmul_rate for table in tables}
    return {name: replace(table, matmul_rate=best[table.machine]) for name, table in run.items()}


def save(run: Run, path: Path) -> None:
    """With what follows from the figures, for other programs. `load` works that out again."""

    def described(table: Table, row: Row) -> dict[str, object]:
        derived = {"speed": row.speed, "spread": row.spread, "share": table.share(row)}
        return asdict(row) | derived | {"met": table.meets(row)}

    tables = {
        name: asdict(table) | {"rows": [described(table, row) for row in table.rows]}
        for name, table in run.items()
    }
    path.write_text(json.dumps(_FORMAT | {"tables": tables}, indent=1) + "\n")


def load(path: Path) -> Run:
    try:
        saved = json.loads(path.read_bytes())
        if (found := {key: saved[key] for key in _FORMAT}) != _FORMAT:
            raise ValueError(f"it is {found}, not {_FORMAT}")
        return {name: _table(table) for name, table in saved["tables"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a saved run: {type(error).__name__}: {error}") from None


def _table(saved: dict[str, Any]) -> Table:
    table = Table(**saved | {"rows": list(map(_row, saved["rows"]))})
    if not table.matmul_rate > 0:
        raise ValueError(f"matmul_rate must be positive, but is {table.matmul_rate}")
    for row in table.rows:
        table.meets(row)  # It uses every figure.
    return table


def _row(saved: dict[str, object]) -> Row:
    row = Row(**{x.name: saved[x.name] for x in fields(Row)})
    if not row.ours or not all(x > 0 for x in row.ours + row.theirs):
        raise ValueError(f"the figures of {row.name!r} must be positive")
    return row
