"""Tells a terminal that kernels are being compiled, once that has gone on for two seconds."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Self

QUIET_SECONDS = 2.0
# Eager mode compiles for one op at a time. Compiles with shorter gaps than this count as one wait.
_GAP_SECONDS = 1.0

# The text goes at the cursor, which then moves back, so a line that the program has begun is kept.
# It must not wrap, or the screen could scroll under the saved position.
_ERASE = "\x1b[K"
_AT_CURSOR = f"\x1b7\x1b[?7l{_ERASE}{{}}\x1b[?7h\x1b8"


@dataclass
class _Wait:
    began: float = -inf
    ended: float = -inf
    done: int = 0
    is_announced: bool = False


_wait = _Wait()


def _write(text: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # There may be no stream, or a closed one.
        if sys.stderr.isatty():
            sys.stderr.write(text)
            sys.stderr.flush()


class Progress:
    """A line about `total` more kernels for the op `label`, which is erased when the block ends."""

    def __init__(self, label: str, total: int) -> None:
        global _wait
        if monotonic() - _wait.ended > _GAP_SECONDS:
            _wait = _Wait(began=monotonic())
        self.wait, self.label, self.shown = _wait, label, ""
        # In eager mode, nothing says how many kernels are still to come.
        self.of_total = f" of {_wait.done + total}" if total > 1 else ""

    def __enter__(self) -> Self:
        return self

    def advance(self) -> None:
        self.wait.done += 1

    def show(self) -> None:
        seconds = monotonic() - self.wait.began
        if seconds < QUIET_SECONDS:
            return
        if os.environ.get("TERM") == "dumb":
            if not self.wait.is_announced:
                _write("flowjit: compiling kernels, which later runs will find in the cache\n")
            self.wait.is_announced = True
            return
        counted = f"{self.wait.done + 1}{self.of_total}"
        text = f"flowjit: compiling kernel {counted} ({self.label}), {seconds:.0f} s"
        if text != self.shown:
            self.shown = text
            _write(_AT_CURSOR.format(text))

    def __exit__(self, *error: object) -> None:
        self.wait.ended = monotonic()
        if self.shown:
            _write(_ERASE)
