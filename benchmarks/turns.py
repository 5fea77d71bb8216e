"""Gives each side a process of its own. They take turns, since a shared machine's speed drifts."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from statistics import median
from time import sleep
from typing import Any

import numpy as np

from benchmarks.results import Row

Figures = dict[str, float]
Samples = dict[str, list[float]]

_SPIN_SECONDS = 0.1  # For the last side's idle threads to go to sleep.


@contextmanager
def side(
    work: Any, *given: Any, python: Sequence[str] = (sys.executable,), **variables: str
) -> Iterator[Callable[[], Figures]]:
    """A function that has a process take one turn: one step of the generator `work(*given)`."""
    command = [*python, "-m", __name__, work.__module__, work.__name__, json.dumps(given)]
    pipe, settings = subprocess.PIPE, os.environ | variables
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=settings) as process:

        def turn() -> Figures:
            sleep(_SPIN_SECONDS)
            print(file=process.stdin, flush=True)
            if not (line := process.stdout.readline()).startswith("{"):
                raise SystemExit(f"{work.__name__}{given} ended with the error above")
            return json.loads(line)

        try:
            yield turn
        except BaseException:
            process.terminate()  # Or a rank might wait for ever for one that has had no turn.
            raise


def in_turns(sides: list[Any], rounds: int) -> list[Samples]:
    """Each side's figures in each round, after two turns to warm up."""
    with ExitStack() as stack:
        turns = list(map(stack.enter_context, sides))
        first, _, *later = ([turn() for turn in turns] for _ in range(2 + rounds))
    if "answer" in first[0]:
        np.testing.assert_allclose([x["answer"] for x in first], first[0]["answer"], 1e-3)
    each = zip(*later, strict=True)
    return [{key: [x[key] for x in found] for key in found[0]} for found in each]


def against_fastest(name: str, ours: Samples, peers: dict[str, Samples], **more: Any) -> Row:
    peer = min(peers, key=lambda x: median(peers[x]["time"]))
    return Row(name, ours["time"], peers[peer]["time"], peer, **more)


def _serve(module: str, name: str, given: str) -> None:
    with closing(getattr(import_module(module), name)(*json.loads(given))) as turns:
        if os.environ.get("PMI_RANK", "0") != "0":  # Only rank 0 has an input, and yields.
            next(turns, None)
            return
        for _ in sys.stdin:
            figures, usage = next(turns), resource.getrusage(resource.RUSAGE_SELF)
            print(json.dumps(figures | {"memory": usage.ru_maxrss / 1024}), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
