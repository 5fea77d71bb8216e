"""What to measure, and for how long."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.results import Row

# Each row comes with the name of its table.
Rows = Iterator[tuple[str, Row]]


class Options(NamedTuple):
    pattern: str
    rounds: int
    budget: float
    quick: bool
    vision_python: str | None
    baseline: Path | None
    llama_cpp: str | None = None

    def wants(self, name: str, even_if_quick: bool = True) -> bool:
        return bool(re.search(self.pattern, name)) and (even_if_quick or not self.quick)
