"""Times the programs of this package in flowjit and its peers."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from benchmarks.options import Options, Rows
from benchmarks.programs.loader import ROOT, load
from benchmarks.results import Row
from benchmarks.turns import Figures, against_fastest, in_turns, side
from benchmarks.worker import seconds_per_call

_TRAINING_MODULE, _INFERENCE_MODULE = f"{__package__}.training", f"{__package__}.inference"
TRAINING = {
    "policy": "Policy gradient, small MLP",
    "recurrent": "Recurrent cell, 30 steps",
    "physics": "Physics-informed network",
    "gpt": "GPT, 4 layers",
    "mlp": "MLP, 784-256-256-10",
    "digits": "Digit CNN",
    "long_gpt": "GPT, context 1,024",
    "mobilenet": "MobileNetV2",
}
_SMALL = ("policy", "recurrent", "physics")
# With the number of calls in a turn.
_NEW_SHAPES = {"group_statistics": ("Statistics of a group", 100), "encoder": ("Small encoder", 20)}
_TOKENS = 8


def _steps(name: str, library: str, compiled: bool, budget: float) -> Iterator[Figures]:
    built_in = "flowjit" if library == "jax" else library
    training = getattr(load(_TRAINING_MODULE, built_in), name)(np.random.default_rng(0))
    if compiled and library == "torch":  # It cannot trace through backward().
        training = training._replace(loss=import_module(library).compile(training.loss))
    step = training.step
    if compiled and library == "flowjit":
        step = import_module(library).compile(step)
    call = partial(step, *training.batch)
    if library == "jax":
        call = import_module(f"{__package__}.in_jax").stepper(name, training)
    # The third loss depends on two updates, so it checks the gradients and the optimiser too.
    answer = [float(call()) for _ in range(3)][-1]
    while True:
        yield {"answer": answer, "time": seconds_per_call(call, budget)}


def _calls(name: str, library: str, compiled: bool, many: int) -> Iterator[Figures]:
    lib = import_module(library)
    # The inference programs import models from it, which must be of the same library.
    sys.modules[_TRAINING_MODULE] = load(_TRAINING_MODULE, library)
    function, arguments = getattr(load(_INFERENCE_MODULE, library), name)(np.random.default_rng(0))
    function = lib.compile(function) if compiled else function
    lib.set_grad_enabled(False)
    while len(given := list(islice(arguments, many))) == many:
        start = perf_counter()
        total = sum(function(*x).item() for x in given)
        yield {"answer": total, "time": (perf_counter() - start) / many}
    raise SystemExit(f"{name} has no new shapes left: use fewer rounds")


def training_steps(options: Options) -> Rows:
    for name, title in TRAINING.items():
        if not options.wants(title, name == "policy"):
            continue
        ways = {"eager": ("flowjit", False), "compiled": ("flowjit", True)}
        ways["PyTorch"] = ("torch", False)
        if not options.quick and name != "physics":  # torch.compile has no second derivatives.
            ways["torch.compile"] = ("torch", True)
        if name in _SMALL:
            ways["jax.jit"] = ("jax", True)
        sides = [side(_steps, name, *way, options.budget) for way in ways.values()]
        found = dict(zip(ways, in_turns(sides, options.rounds + 2), strict=True))
        eager, compiled = found.pop("eager"), found.pop("compiled")
        if jax := found.pop("jax.jit", None):
            row = against_fastest(title, compiled, {"jax.jit": jax}, least_speed=0.5)
            yield "training-jax", row
        peer = {"PyTorch": found["PyTorch"]}
        yield "training-eager", against_fastest(title, eager, peer, least_speed=0.95)
        yield "training-compiled", against_fastest(title, compiled, found, least_speed=1.1)


def new_shapes(options: Options) -> Rows:
    ways = [("flowjit", False), ("flowjit", True), ("torch", False)]

    def timed(name: str, many: int) -> list[list[float]]:
        found = in_turns([side(_calls, name, *way, many) for way in ways], options.rounds + 4)
        return [samples["time"] for samples in found]

    for name, (title, many) in _NEW_SHAPES.items():
        if options.wants(title, name == "group_statistics"):
            eager, compiled, theirs = timed(name, many)
            for mode, ours in (("eager", eager), ("compiled", compiled)):
                yield (
                    "new-shapes",
                    Row(f"{title}, {mode}", ours, theirs, "PyTorch", least_speed=0.8),
                )
    if options.wants(title := "Llama's next token", False):
        eager, compiled, theirs = timed("llama", _TOKENS)
        yield "decoding-eager", Row(f"{title}, eager", eager, theirs, "PyTorch")
        row = Row(f"{title}, compiled", compiled, eager, "eager", least_speed=1)
        yield "decoding-compiled", row


def _first_step(name: str) -> Iterator[Figures]:
    start = perf_counter()
    training = getattr(load(_TRAINING_MODULE, "flowjit"), name)(np.random.default_rng(0))
    training.step(*training.batch).item()
    yield {"time": perf_counter() - start}


def _from_an_empty_cache(name: str, checkout: Path) -> float:
    """With this checkout's program, and the flowjit of the one that is given."""
    with TemporaryDirectory() as folder:
        Path(folder, "flowjit").symlink_to(checkout.resolve() / "flowjit")
        path = os.pathsep.join([folder, str(ROOT)])
        variables = {"PYTHONPATH": path, "FLOWJIT_CACHE_DIR": f"{folder}/cache"}
        with side(_first_step, name, python=(sys.executable, "-P"), **variables) as turn:
            return turn()["time"]


def first_steps(options: Options) -> Rows:
    checkouts = [ROOT, *filter(None, [options.baseline])]
    for name in ("policy", "gpt", "digits"):
        if options.wants(title := TRAINING[name], False):
            ours, *theirs = (_from_an_empty_cache(name, x) for x in checkouts)
            peer, least = ("baseline", 1.5) if theirs else ("", None)
            yield "first-step", Row(title, [ours], theirs, peer, least_speed=least)
