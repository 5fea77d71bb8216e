"""Whole models beside PyTorch: ResNet-50's training step and inference, and GPT-2."""

import os
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.breadth import example
from benchmarks.turns import Figures, in_turns, row, side

BATCHES = (1, 2, 4, 8, 16)
_PROMPT, _NEW_TOKENS = 128, 16


def _resnet(
    library: str, batch: int, trains: bool, compiled: bool, last: bool, parallel: bool = False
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
    if parallel:
        model = lib.nn.parallel.DistributedDataParallel(model)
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


def _resnet_on_ranks(library: str, store: str, *way: Any) -> Iterator[Figures]:
    """Only rank 0 is told of a turn, so it tells the other, and at the end to stop."""
    lib, rank = import_module(library), int(os.environ["PMI_RANK"])
    lib.set_num_threads(1)
    place = {"init_method": f"file://{store}"} if library == "torch" else {}
    lib.distributed.init_process_group("gloo", rank=rank, world_size=2, **place)

    def agreed(go_on: bool) -> bool:
        lib.distributed.broadcast(flag := lib.tensor(int(go_on)), 0)
        return bool(flag)

    steps = _resnet(library, *way, parallel=True)
    try:
        while agreed(True):
            figures = next(steps)
            if rank == 0:
                yield figures
    except GeneratorExit:
        agreed(False)
    lib.distributed.destroy_process_group()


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


def _compared(batch: int, trains: bool, with_compile: bool) -> list[tuple[Figures, Figures]]:
    """flowjit and the faster PyTorch, in eager mode and then in any."""
    ways = [("flowjit", False, False), ("torch", False, False), ("torch", False, True)]
    ways += [("flowjit", True, False), ("torch", True, True)] * with_compile
    sides = [(library, batch, trains, *way) for library, *way in ways]
    found = in_turns([side(_resnet, *x) for x in sides], max(5, 16 // batch) * (1 if trains else 2))

    def best(*numbers: int) -> Figures:
        return min((found[k] for k in numbers), key=lambda x: x["time"])

    return [(found[0], best(1, 2)), *([(found[3], best(1, 2, 4))] if with_compile else [])]


def table(with_compile: bool) -> str:
    lines = ["| Case | flowjit | PyTorch | Ratio |", "|---|---|---|---|"]
    steps = {batch: _compared(batch, True, with_compile) for batch in BATCHES}
    for k, mode in enumerate(("Eager", "Compiled")[: 1 + with_compile]):
        times = {batch: [x["time"] for x in found[k]] for batch, found in steps.items()}
        lines += [row(f"{mode} step, batch {batch}", *pair) for batch, pair in times.items()]
        mean = geometric_mean([theirs / ours for ours, theirs in times.values()])
        lines.append(f"| {mode} step, geometric mean | | | {mean:.2f} |")
    for batch in (1, 16):
        pair = _compared(batch, False, with_compile)[-1]
        name = f"{'Compiled' if with_compile else 'Eager'} inference, batch {batch}"
        lines.append(row(name, *(x["time"] for x in pair)))
    pair = in_turns([side(_gpt2, "flowjit"), side(_gpt2, "torch")], 7)
    cases = {
        "prompt": f"a prompt of {_PROMPT} tokens",
        "token": "each later token",
        "new": "each later token, at a new length",
    }
    lines += [row(f"GPT-2, {name}", *(x[key] for x in pair)) for key, name in cases.items()]
    memory = " | ".join(f"{x['memory']:.0f} MiB" for x in steps[16][0])
    lines.append(f"| Peak resident memory, eager step of batch 16 | {memory} | |")
    with side(_resnet, "flowjit", 16, True, False, False) as turn:
        peaks = [turn()["memory"] for _ in range(50)]
    lines.append(f"| The same, after 5 and 50 steps | {peaks[4]:.0f}, {peaks[-1]:.0f} MiB | | |")
    with TemporaryDirectory() as folder:
        for state in ("an empty", "a warm"):
            with side(_resnet, "flowjit", 1, True, False, False, FLOWJIT_CACHE_DIR=folder) as turn:
                lines.append(
                    f"| First eager step, from {state} cache | {turn()['time']:.1f} s | | |"
                )
    return "\n".join(lines)


def two_ranks_table() -> str:
    launcher = [str(Path(sys.executable).with_name("mpiexec")), "-iface", "lo", "-n", "2"]
    ways = [("flowjit", False, False), ("flowjit", True, False)]
    ways += [("torch", False, False), ("torch", False, True)]
    lines = [
        "| Batch on each rank | PyTorch | Eager | Ratio | Compiled | Ratio |",
        "|---" * 6 + "|",
    ]
    ratios = []
    for batch in BATCHES:
        with TemporaryDirectory() as folder:
            sides = [
                side(
                    _resnet_on_ranks, library, f"{folder}/{k}", batch, True, *way,
                    python=[*launcher, sys.executable], GLOO_SOCKET_IFNAME="lo",
                )
                for k, (library, *way) in enumerate(ways)
            ]  # fmt: skip
            eager, compiled, *peers = (x["time"] for x in in_turns(sides, max(5, 12 // batch)))
        ratios.append([min(peers) / eager, min(peers) / compiled])
        cells = [f"{x * 1e3:.0f} ms | {min(peers) / x:.2f}" for x in (eager, compiled)]
        lines.append(f"| {batch} | {min(peers) * 1e3:.0f} ms | {' | '.join(cells)} |")
    means = [f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
    return "\n".join([*lines, f"| Geometric mean | | | {means[0]} | | {means[1]} |"])
