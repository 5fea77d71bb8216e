"""Whole models beside PyTorch: ResNet-50's training step and inference, and GPT-2."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.breadth import example
from benchmarks.options import Options, Rows
from benchmarks.rehearsal import device_for, sized
from benchmarks.results import Row
from benchmarks.turns import Figures, Samples, against_fastest, in_turns, side
from benchmarks.worker import without_tf32

_BATCHES = (1, 2, 4, 8, 16)
_FORWARD_FLOPS = 8.1e9  # For an image. Each of the two gradients takes as many.
_PROMPT, _NEW_TOKENS = 128, 16
_GPT2_CASES = {
    "prompt": f"a prompt of {_PROMPT} tokens",
    "token": "each later token",
    "new": "each later token, at a new length",
}
# The library, whether it compiles, and whether channels come last.
_WAYS = {
    "eager": ("flowjit", False, False),
    "compiled": ("flowjit", True, False),
    "PyTorch": ("torch", False, False),
    "PyTorch, channels last,": ("torch", False, True),
    "torch.compile": ("torch", True, True),
}
_EAGER = ["PyTorch", "PyTorch, channels last,"]


def _tiny_resnet(names: dict[str, Any]) -> Any:
    """For a rehearsal: the same layers around one narrow block."""
    model, nn = names["ResNet50"](), names["nn"]
    model.conv1, model.bn1 = nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
    model.layer1, model.fc = names["stage"](4, 2, 1, stride=1), nn.Linear(8, 5)
    model.layer2 = model.layer3 = model.layer4 = nn.Identity()
    return model


def _resnet(
    library: str,
    batch: int,
    trains: bool,
    compiled: bool,
    last: bool,
    parallel: bool = False,
    device: str = "cpu",
) -> Iterator[Figures]:
    lib, names, rng = import_module(library), example("resnet", library), np.random.default_rng(0)
    make, pixels = sized((names["ResNet50"], 224), (partial(_tiny_resnet, names), 4))
    model = make()
    with lib.no_grad():
        for x in (x for x in model.parameters() if x.ndim > 1):
            x.copy_(lib.tensor(rng.standard_normal(x.shape, np.float32) / x[0].numel() ** 0.5))
        model.fc.bias.zero_()
    images = lib.tensor(rng.standard_normal((batch, 3, pixels, pixels), np.float32))
    labels = lib.tensor(rng.integers(0, model.fc.out_features, batch))
    model, images, labels = (x.to(device) for x in (model, images, labels))
    if library == "torch":
        without_tf32(lib)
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


def _batches(options: Options, among: tuple[int, ...] = _BATCHES) -> list[int]:
    return [batch for batch in among if options.wants(f"batch {batch}", batch == 1)]


def _timed(batch: int, trains: bool, ways: list[str], options: Options) -> dict[str, Samples]:
    sides = [side(_resnet, _WAYS[x][0], batch, trains, *_WAYS[x][1:]) for x in ways]
    rounds = options.rounds + 1 if options.quick else max(options.rounds + 2, 16 // batch)
    return dict(zip(ways, in_turns(sides, rounds * (1 if trains else 2)), strict=True))


def _row(
    name: str, batch: int, passes: int, found: dict[str, Samples], ways: list[str], least: float
) -> Row:
    """The first of `ways` is ours."""
    peers, flops = {x: found[x] for x in ways[1:]}, batch * passes * _FORWARD_FLOPS
    return against_fastest(name, found[ways[0]], peers, flops=flops, least_speed=least)


def alone(options: Options, with_compile: bool) -> Rows:
    everyone = [*_EAGER, "torch.compile"] if with_compile and not options.quick else _EAGER
    ours = ["eager", "compiled"] if with_compile else ["eager"]
    for batch in _batches(options):
        name, found = f"batch {batch}", _timed(batch, True, [*ours, *everyone], options)
        yield "eager-step", _row(name, batch, 3, found, ["eager", *_EAGER], 1.1)
        if with_compile:
            yield "compiled-step", _row(name, batch, 3, found, ["compiled", *_EAGER], 1.6)
        if "torch.compile" in found:
            yield "both-compiled", _row(name, batch, 3, found, ["compiled", *everyone], 1.05)
        if batch == 16:
            yield from _memory(found)
    for batch in [] if options.quick else _batches(options, (1, 16)):
        ways, name = [ours[-1], *everyone], f"ResNet-50, {ours[-1]}, batch {batch}"
        yield "inference", _row(name, batch, 1, _timed(batch, False, ways, options), ways, 1.1)
    if options.wants("GPT-2", False):
        first, second = in_turns([side(_gpt2, x) for x in ("flowjit", "torch")], options.rounds + 4)
        for key, name in _GPT2_CASES.items():
            row = Row(f"GPT-2, {name}", first[key], second[key], "PyTorch", least_speed=1.3)
            yield "inference", row
    if options.wants("First eager step", False):
        yield from _first_steps()


def gpu_steps(library: str, compiled: bool, last: bool, device: str = "") -> Iterator[Figures]:
    """All batches share a process, since one takes longer to start than all its steps take."""
    device, batches = device or device_for(library, "cuda"), sized(_BATCHES, (2,))
    runs = {x: _resnet(library, x, True, compiled, last, device=device) for x in batches}
    while True:
        steps = {batch: [next(run) for _ in range(sized(5, 1))] for batch, run in runs.items()}
        times = {str(batch): median(x["time"] for x in own) for batch, own in steps.items()}
        yield times | {"answer": sum(own[0]["answer"] for own in steps.values())}


def on_gpu(options: Options) -> Rows:
    ways, batches = ["compiled", *_EAGER], _batches(options, sized(_BATCHES, (2,)))
    sides = [side(gpu_steps, *_WAYS[x]) for x in ways]
    timed = in_turns(sides, options.rounds + sized(3, 0)) if batches else []
    for batch in batches:
        found = {way: {"time": x[str(batch)]} for way, x in zip(ways, timed, strict=True)}
        yield "cuda-models", _row(f"batch {batch}", batch, 3, found, ways, 1.0)


def _memory(found: dict[str, Samples]) -> Rows:
    peak, theirs = found["eager"]["memory"][-1], min(found[x]["memory"][-1] for x in _EAGER)
    yield "memory", Row("Eager step, batch 16", [peak], [theirs], "PyTorch", "MiB", least_speed=1)
    with side(_resnet, "flowjit", 16, True, False, False) as turn:
        peaks = [turn()["memory"] for _ in range(50)]
    name = "Eager step, batch 16, after 50 steps"
    yield "memory", Row(name, peaks[-1:], peaks[4:5], "after 5:", "MiB", least_speed=0.98)


def _first_steps() -> Rows:
    with TemporaryDirectory() as folder:
        for state in ("empty", "warm"):
            with side(_resnet, "flowjit", 1, True, False, False, FLOWJIT_CACHE_DIR=folder) as turn:
                first, later = turn()["time"], turn()["time"]
            name = f"First eager step of ResNet-50, {state} cache"
            yield "startup", Row(name, [first], most=60 if state == "empty" else later + 2)


def on_two_ranks(options: Options) -> Rows:
    launcher = [str(Path(sys.executable).with_name("mpiexec")), "-iface", "lo", "-n", "2"]
    ours = ["eager"] if options.quick else ["eager", "compiled"]
    ways = [*ours, *_EAGER]
    for batch in _batches(options):
        with TemporaryDirectory() as folder:
            sides = [
                side(
                    _resnet_on_ranks, library, f"{folder}/{k}", batch, True, *way,
                    python=[*launcher, sys.executable], GLOO_SOCKET_IFNAME="lo",
                )
                for k, (library, *way) in enumerate(map(_WAYS.get, ways))
            ]  # fmt: skip
            rounds = options.rounds if options.quick else max(options.rounds + 2, 12 // batch)
            found = dict(zip(ways, in_turns(sides, rounds), strict=True))
        for way in ours:
            row = _row(f"batch {batch}", 2 * batch, 3, found, [way, *_EAGER], 1.15)
            yield f"two-ranks-{way}", row
