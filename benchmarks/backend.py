"""Published models under `torch.compile`: flowjit's back end beside Inductor and eager mode."""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from benchmarks import published
from benchmarks.options import Options, Rows
from benchmarks.results import Row
from benchmarks.turns import Figures, Samples, against_fastest, in_turns, side
from benchmarks.worker import seconds_per_call

_BACKENDS = {"flowjit": "flowjit", "Inductor": "inductor", "PyTorch": None}
_FINE_TUNED = {
    "BERT": {"input_ids": (4, 128), "attention_mask": (4, 128)},
    "GPT-2": {"input_ids": (2, 128)},
    "ViT": {"pixel_values": (2, 3, 224, 224)},
}


def _step(module: Any, shapes: dict[str, tuple[int, ...]]) -> Callable[[], Any]:
    """With the model's own dropout, so the sides' losses differ. The optimiser is PyTorch's."""
    torch, given = import_module("torch"), published.arguments(shapes)
    optimizer = torch.optim.AdamW(module.train().parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        published.loss(module(**given)).backward()
        optimizer.step()

    return step


def _calls(name: str, backend: str | None, trains: bool, budget: float) -> Iterator[Figures]:
    torch, model = import_module("torch"), published.MODELS[name]
    module = published.load(model)
    call = _step(module, _FINE_TUNED[name]) if trains else published.inference(model, module)
    began = perf_counter()
    if backend:
        module.forward = torch.compile(module.forward, backend=backend)
    result = call()
    figures = {"first": perf_counter() - began} | (
        {} if trains else {"answer": result.norm().item()}
    )
    while True:
        yield figures | {"time": seconds_per_call(call, budget)}


def _timed(name: str, trains: bool, options: Options) -> dict[str, Samples]:
    python = options.vision_python if published.MODELS[name].kind == "timm" else sys.executable
    if python is None:
        raise SystemExit(f"{name} needs --vision-python, which `make bench` gives")
    with TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers under the temporary folder.
        empty = dict.fromkeys(("FLOWJIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
        sides = [
            side(_calls, name, backend, trains, options.budget, python=[python], **empty)
            for backend in _BACKENDS.values()
        ]
        return dict(zip(_BACKENDS, in_turns(sides, options.rounds), strict=True))


def _title(name: str, shapes: dict[str, tuple[int, ...]]) -> str:
    return f"{name}, input {'x'.join(map(str, next(iter(shapes.values()))))}"


def inference(options: Options) -> Rows:
    for name, model in published.MODELS.items():
        if options.wants(
            title := _title(name, model.inputs) + ", generate" * model.generates, False
        ):
            ours = (peers := _timed(name, False, options)).pop("flowjit")
            yield "backend", against_fastest(title, ours, peers, least_speed=1.0)
            firsts = ours["first"][:1], peers["Inductor"]["first"][:1]
            yield "backend-first", Row(name, *firsts, "Inductor", least_speed=1.2)


def fine_tuning(options: Options) -> Rows:
    for name, shapes in _FINE_TUNED.items():
        if options.wants(title := _title(name, shapes), False):
            ours = (peers := _timed(name, True, options)).pop("flowjit")
            yield "backend-steps", against_fastest(title, ours, peers, least_speed=1.0)
