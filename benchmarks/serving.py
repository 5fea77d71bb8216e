"""Exported programs beside ONNX Runtime, which gets the same models through PyTorch's exporter."""

import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.breadth import example
from benchmarks.options import Options, Rows
from benchmarks.programs.loader import load
from benchmarks.results import Row
from benchmarks.turns import Figures, in_turns, side
from benchmarks.worker import seconds_per_call

_PEER = "ONNX Runtime"
_SHAPES = {"mlp": (1, 64), "resnet": (1, 3, 224, 224)}
# Both read the file whose path they are given, and print the norm of its first answer.
_INPUT = f"import sys, numpy as np\nx = np.ones({_SHAPES['resnet']}, np.float32)\n"
_FIRST_ANSWER = {
    "flowjit": """
from flowjit.export import load
print(np.linalg.norm(load(sys.argv[1]).module()(x).numpy()))
""",
    "onnxruntime": """
from onnxruntime import InferenceSession
print(np.linalg.norm(InferenceSession(sys.argv[1]).run(None, {"x": x})[0]))
""",
}
# The layers and the width of each encoder, and the calls in a turn.
_ENCODERS = {"Encoder, 6 layers of 384": (6, 384, 12), "Encoder, 2 layers of 64": (2, 64, 24)}
_MAX_BATCH, _MAX_LENGTH = 4, 160


def _model(name: str, library: str) -> Any:
    training = load("benchmarks.programs.training", library)
    if name == "mlp":
        model = training.perceptron([64, 64, 64, 10], training.nn.ReLU)
    else:
        model = example("resnet", library)["ResNet50"]()
    return training.seeded(model, np.random.default_rng(0)).eval()


def _save(name: str, library: str, path: str) -> Iterator[Figures]:
    """With a batch of any size."""
    lib, model = import_module(library), _model(name, library)
    x = lib.ones(_SHAPES[name])
    if library == "flowjit":
        shapes = [{0: lib.export.Dim("batch", min=1)}]
        lib.export.save(lib.export.export(model, (x,), dynamic_shapes=shapes), path)
    else:
        # The older exporter needs only the onnx package.
        with warnings.catch_warnings(action="ignore"):
            axes = {"x": {0: "batch"}}
            lib.onnx.export(model, (x,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    yield {}


def _saved(name: str, folder: str) -> list[str]:
    paths = [str(Path(folder, name + suffix)) for suffix in (".flow", ".onnx")]
    for library, path in zip(("flowjit", "torch"), paths, strict=True):
        with side(_save, name, library, path) as turn:
            turn()
    return paths


def _calls(path: str, takes_array: bool, budget: float) -> Iterator[Figures]:
    x = np.random.default_rng(1).standard_normal(_SHAPES[Path(path).stem], np.float32)
    if path.endswith(".flow"):
        flow = import_module("flowjit")
        call = partial(flow.export.load(path).module(), x if takes_array else flow.tensor(x))
    else:
        call = partial(import_module("onnxruntime").InferenceSession(path).run, None, {"x": x})
    answer = float(np.linalg.norm(np.asarray(call()[0])))
    while True:
        yield {"answer": answer, "time": seconds_per_call(call, budget)}


def _first_answers(paths: list[str], cache: str, rounds: int) -> list[list[float]]:
    """Ours has the kernels that `flowjit precompile` made, and may compile no more."""
    settings = os.environ | {"FLOWJIT_CACHE_DIR": cache}
    command = [sys.executable, "-m", "flowjit", "precompile", paths[0]]
    subprocess.run(command, check=True, env=settings, capture_output=True)

    def timed(program: str, path: str) -> tuple[float, float]:
        began, command = perf_counter(), [sys.executable, "-c", _INPUT + program, path]
        own = settings | {"FLOWJIT_NO_COMPILE": "1"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=own) as process:
            assert process.stdout is not None
            answer = float(process.stdout.readline())
            return perf_counter() - began, answer

    settings["PYTHONUNBUFFERED"] = "1"  # The answer counts when it is printed, not at the exit.
    first, *runs = (list(map(timed, _FIRST_ANSWER.values(), paths)) for _ in range(1 + rounds))
    np.testing.assert_allclose(first[0][1], first[1][1], 1e-3)
    return [[seconds for seconds, _ in own] for own in zip(*runs, strict=True)]


def _new_sizes(layers: int, width: int, many: int) -> Iterator[Figures]:
    """Each call at a size that no earlier one had, and then again at that size."""
    flow, rng = import_module("flowjit"), np.random.default_rng(0)
    training = load("benchmarks.programs.training", "flowjit")
    model = training.seeded(training.Transformer(layers, width, _MAX_LENGTH, causal=False), rng)
    ids = flow.tensor(rng.integers(0, 256, (_MAX_BATCH, _MAX_LENGTH)))
    limits = {"batch": _MAX_BATCH, "length": _MAX_LENGTH}
    shapes = [[flow.export.Dim(name, min=1, max=most) for name, most in limits.items()]]
    run = flow.export.export(model.eval(), (ids,), dynamic_shapes=shapes).module()
    sizes = iter(rng.permutation(_MAX_BATCH * (_MAX_LENGTH - 8)).tolist())
    while True:
        times = {"new": 0.0, "repeated": 0.0}
        for _ in range(many):
            length, batch = divmod(next(sizes), _MAX_BATCH)
            x = ids[: batch + 1, : length + 9].contiguous()
            for kind in times:
                began = perf_counter()
                run(x)
                times[kind] += (perf_counter() - began) / many
        yield times


def measure(options: Options) -> Rows:
    with TemporaryDirectory() as folder:
        if options.wants(title := "MLP, 64-64-64-10, one row"):
            ours, theirs = _saved("mlp", folder)
            ways = (ours, False), (ours, True), (theirs, True)
            sides = [side(_calls, *way, options.budget) for way in ways]
            *own, peer = (x["time"] for x in in_turns(sides, options.rounds + 2))
            for given, times in zip(("a tensor", "a NumPy array"), own, strict=True):
                yield "serving", Row(f"{title}, from {given}", times, peer, _PEER, least_speed=1.5)
        if options.wants(title := "New process, ResNet-50's first answer", False):
            paths = _saved("resnet", folder)
            times = _first_answers(paths, f"{folder}/cache", 2 * options.rounds + 1)
            yield "serving", Row(title, *times, _PEER, least_speed=1.0)
    for title, size in _ENCODERS.items():
        if options.wants(title, False):
            (found,) = in_turns([side(_new_sizes, *size)], options.rounds + 4)
            row = Row(title, found["new"], found["repeated"], "repeated", least_speed=1 / 1.1)
            yield "serving-new-sizes", row
