"""Exported programs beside ONNX Runtime, which gets the same models through PyTorch's exporter."""

import os
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from benchmarks.engines import calls, saved
from benchmarks.options import Options, Rows
from benchmarks.programs.loader import load
from benchmarks.results import Row
from benchmarks.turns import Figures, in_turns, side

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
            ours, theirs = saved("mlp", _SHAPES["mlp"], folder)
            ways = ("tensor", ours), ("array", ours), (_PEER, theirs)
            sides = [side(calls, *way, _SHAPES["mlp"], options.budget) for way in ways]
            *own, peer = (x["time"] for x in in_turns(sides, options.rounds + 2))
            for given, times in zip(("a tensor", "a NumPy array"), own, strict=True):
                yield "serving", Row(f"{title}, from {given}", times, peer, _PEER, least_speed=1.5)
        if options.wants(title := "New process, ResNet-50's first answer", False):
            paths = saved("resnet", _SHAPES["resnet"], folder)
            times = _first_answers(paths, f"{folder}/cache", 2 * options.rounds + 1)
            yield "serving", Row(title, *times, _PEER, least_speed=1.0)
    for title, size in _ENCODERS.items():
        if options.wants(title, False):
            (found,) = in_turns([side(_new_sizes, *size)], options.rounds + 4)
            row = Row(title, found["new"], found["repeated"], "repeated", least_speed=1 / 1.1)
            yield "serving-new-sizes", row
