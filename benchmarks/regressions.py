"""Finds what has become slower than in a saved run, by more than a shared machine's noise."""

from collections.abc import Iterator
from statistics import geometric_mean, median

from benchmarks.results import Row, Run

# With these, two quick runs of the same code on a shared machine differ in none of their 45 rows.
_ROW_NOISE, _MEAN_NOISE, _MEMORY_NOISE = 1.3, 1.2, 1.1
_ROWS_FOR_A_MEAN = 5


def pairs(saved: Run, now: Run) -> dict[str, list[tuple[Row, Row]]]:
    """The rows that both runs have, by table."""
    found = {
        name: [(old, new) for old in saved[name].rows for new in table.rows if old.name == new.name]
        for name, table in now.items()
        if name in saved
    }
    return {name: rows for name, rows in found.items() if rows}


def _least_slowdown(old: Row, new: Row) -> float:
    """The best round now against the worst one then.

    A slower machine slows the peer too, and a peer's lucky run leaves our time as it was. So both
    the time and the relative speed must have changed.
    """
    slowdown = min(new.ours) / max(old.ours)
    return min(slowdown, old.spread[0] / new.spread[1]) if old.spread and new.spread else slowdown


def _usual_slowdown(rows: list[tuple[Row, Row]]) -> float:
    in_time = geometric_mean([median(new.ours) / median(old.ours) for old, new in rows])
    return min(in_time, geometric_mean([old.speed / new.speed for old, new in rows]))


def regressions(saved: Run, now: Run) -> Iterator[str]:
    for name, rows in pairs(saved, now).items():
        alike = saved[name].machine == now[name].machine
        for old, new in rows:
            noise, change = (
                _ROW_NOISE if new.unit == "s" else _MEMORY_NOISE,
                _least_slowdown(old, new),
            )
            if change > noise and (alike or new.peer):  # A bare time says nothing elsewhere.
                yield f"{name}: {new.name}: at least {change:.2f} times worse"
        compared = [(old, new) for old, new in rows if old.speed and new.speed]
        if (
            len(compared) >= _ROWS_FOR_A_MEAN
            and (change := _usual_slowdown(compared)) > _MEAN_NOISE
        ):
            yield f"{name}: {change:.2f} times slower, as a geometric mean"
