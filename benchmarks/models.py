"""Whole models beside PyTorch: ResNet-50's training step and inference, and GPT-2."""

import json
import resource
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.breadth import example

BATCHES = (1, 2, 4, 8, 16)
_PROMPT, _NEW_TOKENS = 128, 64


def _timed(run: Callable[[], Any]) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def _resnet(library: str, batch: int, compiled: bool, last: bool, trains: bool) -> dict[str, float]:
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
    answers = []

    def run() -> None:
        with lib.set_grad_enabled(trains):
            found = step(model, optimizer, images, labels) if trains else model(images).norm()
        answers.append(found.item())

    first, _ = _timed(run), _timed(run)
    times = [_timed(run) for _ in range(max(3, 12 // batch) * (1 if trains else 3))]
    return {"time": median(times), "first": first, "answer": answers[0]}


def _gpt2(library: str) -> dict[str, float]:
    lib, names = import_module(library), example("gpt2", library)
    lib.manual_seed(0)
    model, prompt = names["GPT2"]().eval(), list(range(_PROMPT))
    runs = []
    for _ in range(4):
        tokens = names["generate"](model, prompt, 1 + _NEW_TOKENS)
        runs.append([_timed(lambda tokens=tokens: next(tokens)), _timed(lambda x=tokens: list(x))])
    prompts, rests = zip(*runs[1:], strict=True)
    return {
        "prompt": median(prompts),
        "token": median(rests) / _NEW_TOKENS,
        "cold": runs[0][1] / _NEW_TOKENS,
    }


def _apart(function: Callable[..., Any], *given: Any, cache: str | None = None) -> Any:
    """In a process of its own."""
    command = [sys.executable, "-m", __name__, function.__name__, json.dumps(given)]
    command = command if cache is None else ["env", f"FLOWJIT_CACHE_DIR={cache}", *command]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def _compared(batch: int, trains: bool, with_compile: bool) -> list[tuple[Any, Any]]:
    """flowjit and the faster PyTorch, in eager mode and then in any."""
    modes = (False, True) if with_compile else (False,)
    ours = [_apart(_resnet, "flowjit", batch, mode, False, trains) for mode in modes]
    theirs = [
        _apart(_resnet, "torch", batch, mode, last, trains) for mode in modes for last in (0, 1)
    ]
    np.testing.assert_allclose([x["answer"] for x in ours + theirs], theirs[0]["answer"], 1e-3)
    best = [min(theirs[: 2 * k + 2], key=lambda x: x["time"]) for k in range(len(modes))]
    return list(zip(ours, best, strict=True))


def _row(name: str, ours: float, theirs: float) -> str:
    return f"| {name} | {ours * 1e3:.1f} ms | {theirs * 1e3:.1f} ms | {theirs / ours:.2f} |"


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
    pair = _apart(_gpt2, "flowjit"), _apart(_gpt2, "torch")
    cases = {
        "prompt": f"a prompt of {_PROMPT} tokens",
        "token": "each later token",
        "cold": "each later token, at new lengths",
    }
    lines += [_row(f"GPT-2, {name}", *(x[key] for x in pair)) for key, name in cases.items()]
    memory = " | ".join(f"{x['memory']:.0f} MiB" for x in steps[16][0])
    lines.append(f"| Peak resident memory, eager step of batch 16 | {memory} | |")
    with TemporaryDirectory() as folder:
        for state in ("an empty", "a warm"):
            first = _apart(_resnet, "flowjit", 1, False, False, True, cache=folder)["first"]
            lines.append(f"| First eager step, from {state} cache | {first:.1f} s | | |")
    return "\n".join(lines)


if __name__ == "__main__":
    found = {"_resnet": _resnet, "_gpt2": _gpt2}[sys.argv[1]](*json.loads(sys.argv[2]))
    print(json.dumps(found | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
