"""Exported models beside the serving engines, which get them through PyTorch's exporter."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.breadth import example
from benchmarks.options import Options, Rows
from benchmarks.programs.loader import load
from benchmarks.turns import Figures, against_fastest, in_turns, side
from benchmarks.worker import seconds_per_call

_IMAGE = 3, 224, 224
# Each model's title, and the shapes of its inputs.
_MODELS = {
    "resnet": ("ResNet-50", [(1, *_IMAGE), (8, *_IMAGE)]),
    "mobilenet": ("MobileNetV2", [(1, *_IMAGE), (8, *_IMAGE)]),
    "encoder": ("Encoder, 6 layers of 384", [(1, 16), (8, 128)]),
}


def _model(name: str, library: str) -> Any:
    training, rng = load("benchmarks.programs.training", library), np.random.default_rng(0)
    makers = {
        "mlp": lambda: training.perceptron([64, 64, 64, 10], training.nn.ReLU),
        "resnet": lambda: example("resnet", library)["ResNet50"](),
        "mobilenet": lambda: training.mobilenet(rng).model,
        "encoder": lambda: training.Transformer(6, 384, 512, causal=False, heads=12),
    }
    return training.seeded(makers[name](), rng).eval()


def _input(name: str, shape: list[int]) -> Any:
    rng = np.random.default_rng(1)
    is_text = name == "encoder"
    return rng.integers(0, 256, shape) if is_text else rng.standard_normal(shape, np.float32)


def _save(name: str, shape: list[int], library: str, path: str) -> Iterator[Figures]:
    """With a batch of any size, and for text any length."""
    lib, model = import_module(library), _model(name, library)
    x, axes = lib.tensor(_input(name, shape)), {0: "batch"}
    axes |= {1: "length"} if name == "encoder" else {}
    if library == "flowjit":
        shapes = [{k: lib.export.Dim(x, min=1) for k, x in axes.items()}]
        lib.export.save(lib.export.export(model, (x,), dynamic_shapes=shapes), path)
    else:
        # The older exporter needs only the onnx package.
        with warnings.catch_warnings(action="ignore"):
            named = {"input_names": ["x"], "dynamic_axes": {"x": axes}}
            lib.onnx.export(model, (x,), path, **named, dynamo=False)
    yield {}


def saved(name: str, shape: tuple[int, ...], folder: str) -> list[str]:
    """The paths of our file and of the ONNX file."""
    paths = [str(Path(folder, name + suffix)) for suffix in (".flow", ".onnx")]
    for library, path in zip(("flowjit", "torch"), paths, strict=True):
        with side(_save, name, shape, library, path) as turn:
            turn()
    return paths


def _in_pytorch(name: str, x: Any) -> Callable[[], Any]:
    torch, model = import_module("torch"), _model(name, "torch")
    torch.set_grad_enabled(False)
    given = torch.tensor(x)
    if given.ndim == 4:
        model, given = (y.to(memory_format=torch.channels_last) for y in (model, given))
    return lambda: [model(given)]


def _runner(engine: str, path: str, x: Any) -> Callable[[], Any]:
    """A function whose result has the first answer at index 0."""
    if engine == "PyTorch":
        run = _in_pytorch(Path(path).stem, x)
    elif engine == "ONNX Runtime":
        run = partial(import_module("onnxruntime").InferenceSession(path).run, None, {"x": x})
    elif engine == "OpenVINO":
        # By default it computes in bfloat16 where the processor can.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        model = (core := import_module("openvino").Core()).read_model(path)
        model.reshape(list(x.shape))  # It is faster at a fixed shape.
        run = partial(core.compile_model(model, "CPU", settings), x)
    else:
        flow = import_module("flowjit")
        return partial(flow.export.load(path).module(), flow.tensor(x) if engine == "tensor" else x)
    return lambda: run()[0]


def calls(engine: str, path: str, shape: list[int], budget: float) -> Iterator[Figures]:
    """`engine` is a peer, or says whether flowjit is given a "tensor" or an "array"."""
    call = _runner(engine, path, _input(Path(path).stem, shape))
    answer = float(np.linalg.norm(np.asarray(call())))
    while True:
        yield {"answer": answer, "time": seconds_per_call(call, budget)}


def measure(options: Options) -> Rows:
    peers = "ONNX Runtime", "OpenVINO", "PyTorch"
    for name, (title, shapes) in _MODELS.items():
        rows = {f"{title}, input {'x'.join(map(str, x))}": x for x in shapes}
        if not (rows := {k: x for k, x in rows.items() if options.wants(k, False)}):
            continue
        with TemporaryDirectory() as folder:
            ours, theirs = saved(name, shapes[0], folder)
            for row, shape in rows.items():
                # Importing OpenVINO would otherwise report to its makers.
                sides = [
                    side(calls, *way, shape, options.budget, OPENVINO_TELEMETRY_OPTOUT="1")
                    for way in [("array", ours), *((peer, theirs) for peer in peers)]
                ]
                own, *others = in_turns(sides, options.rounds)
                found = dict(zip(peers, others, strict=True))
                yield "engines", against_fastest(row, own, found, least_speed=0.95)
