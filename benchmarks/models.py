"""Whole models beside PyTorch: ResNet-50's training step and inference, and GPT-2.

Each side has a process of its own. They take turns, since a shared machine's speed drifts.
"""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any

import numpy as np

from benchmarks.breadth import example

BATCHES = (1, 2, 4, 8, 16)
_PROMPT, _NEW_TOKENS = 128, 16
_SPIN_SECONDS = 0.1  # For the last side's idle threads to go to sleep.

Figures = dict[str, float]


def _resnet(
    library: str, batch: int, trains: bool, compiled: bool, last: bool
) -> Iterator[Figures]:
    lib, names, rng = import_module(library), example("resnet", library), np.random.default_rng(0)
    model = names["ResNet50"]()
    with lib.no_grad():
        for x in (x for x in model.parameters() if x.ndim > 1):
            x.copy_(lib.tensor(rng.standard_normal(x.shape, np.float32) / x[0].numel() ** 0.5))
        model.fc.bias.zero_()
    images = lib.tensor(rng.standard_normal((batch, 3, 224, 224), np.float32))
    labels = lib.tensor(rng.integers(0, 1000, batch))
    if last:
        model, images = (x.to(memory_format=lib.channels_last) for x in (model, images))
    optimizer, step = lib.optim.SGD(model.parameters(), 1e-4, 0.9), names["training_step"]
    model.train(trains)
    if compiled and trains and library == "flowjit":
        step = lib.compile(step)
    elif compiled:  # PyTorch's way: it cannot trace through backward().
        model = lib.compile(model)
    while True:
        start = perf_counter()
        with lib.set_grad_enabled(trains):
            found = step(model, optimizer, images, labels) if trains else model(images).norm()
        yield {"answer": found.item(), "time": perf_counter() - start}


def _gpt2(library: str) -> Iterator[Figures]:
    """The later tokens of each turn are at lengths that no earlier one had, and then again."""
    lib, names = import_module(library), example("gpt2", library)
    lib.manual_seed(0)
    model, prompt = names["GPT2"]().eval(), list(range(_PROMPT))

    def timed(tokens: Iterator[int], many: int) -> float:
        start = perf_counter()
        for _ in range(many):
            next(tokens)
        return (perf_counter() - start) / many

    first, second = (names["generate"](model, prompt, 512) for _ in range(2))
    next(first), next(second)
    while True:
        times = timed(first, _NEW_TOKENS), timed(second, _NEW_TOKENS)
        whole = timed(names["generate"](model, prompt, 1), 1)
        yield {"new": times[0], "token": times[1], "prompt": whole}


@contextmanager
def _side(work: Any, *given: Any, cache: str | None = None) -> Iterator[Callable[[], Figures]]:
    """A function that has the process take one turn."""
    command = [sys.executable, "-m", __name__, work.__name__, json.dumps(given)]
    settings = os.environ | ({"FLOWJIT_CACHE_DIR": cache} if cache else {})
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=settings) as process:

        def turn() -> Figures:
            sleep(_SPIN_SECONDS)
            print(file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield turn


def _in_turns(work: Any, sides: list[tuple[Any, ...]], rounds: int) -> list[Figures]:
    """The medians of each side's figures, after two turns to warm up."""
    with ExitStack() as stack:
        turns = [stack.enter_context(_side(work, *given)) for given in sides]
        first, _, *later = ([turn() for turn in turns] for _ in range(2 + rounds))
    if "answer" in first[0]:
        np.testing.assert_allclose([x["answer"] for x in first], first[0]["answer"], 1e-3)
    each = zip(*later, strict=True)
    return [{key: median(x[key] for x in found) for key in found[0]} for found in each]


def _compared(batch: int, trains: bool, with_compile: bool) -> list[tuple[Figures, Figures]]:
    """flowjit and the faster PyTorch, in eager mode and then in any."""
    ways = [("flowjit", False, False), ("torch", False, False), ("torch", False, True)]
    ways += [("flowjit", True, False), ("torch", True, True)] * with_compile
    sides = [(library, batch, trains, *way) for library, *way in ways]
    found = _in_turns(_resnet, sides, max(5, 16 // batch) * (1 if trains else 2))

    def best(*numbers: int) -> Figures:
        return min((found[k] for k in numbers), key=lambda x: x["time"])

    return [(found[0], best(1, 2)), *([(found[3], best(1, 2, 4))] if with_compile else [])]


def _row(name: str, ours: float, theirs: float) -> str:
    return f"| {name} | {ours * 1e3:.0f} ms | {theirs * 1e3:.0f} ms | {theirs / ours:.2f} |"


def table(with_compile: bool) -> str:
    lines = ["| Case | flowjit | PyTorch | Ratio |", "|---|---|---|---|"]
    steps = {batch: _compared(batch, True, with_compile) for batch in BATCHES}
    for k, mode in enumerate(("Eager", "Compiled")[: 1 + with_compile]):
        times = {batch: [x["time"] for x in found[k]] for batch, found in steps.items()}
        lines += [_row(f"{mode} step, batch {batch}", *pair) for batch, pair in times.items()]
        mean = geometric_mean([theirs / ours for ours, theirs in times.values()])
        lines.append(f"| {mode} step, geometric mean | | | {mean:.2f} |")
    for batch in (1, 16):
        pair = _compared(batch, False, with_compile)[-1]
        name = f"{'Compiled' if with_compile else 'Eager'} inference, batch {batch}"
        lines.append(_row(name, *(x["time"] for x in pair)))
    pair = _in_turns(_gpt2, [("flowjit",), ("torch",)], 7)
    cases = {
        "prompt": f"a prompt of {_PROMPT} tokens",
        "token": "each later token",
        "new": "each later token, at a new length",
    }
    lines += [_row(f"GPT-2, {name}", *(x[key] for x in pair)) for key, name in cases.items()]
    memory = " | ".join(f"{x['memory']:.0f} MiB" for x in steps[16][0])
    lines.append(f"| Peak resident memory, eager step of batch 16 | {memory} | |")
    with _side(_resnet, "flowjit", 16, True, False, False) as turn:
        peaks = [turn()["memory"] for _ in range(50)]
    lines.append(f"| The same, after 5 and 50 steps | {peaks[4]:.0f}, {peaks[-1]:.0f} MiB | | |")
    with TemporaryDirectory() as folder:
        for state in ("an empty", "a warm"):
            with _side(_resnet, "flowjit", 1, True, False, False, cache=folder) as turn:
                lines.append(
                    f"| First eager step, from {state} cache | {turn()['time']:.1f} s | | |"
                )
    return "\n".join(lines)


if __name__ == "__main__":
    turns = {"_resnet": _resnet, "_gpt2": _gpt2}[sys.argv[1]](*json.loads(sys.argv[2]))
    for _ in sys.stdin:
        figures = next(turns) | {
            "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        }
        print(json.dumps(figures), flush=True)
