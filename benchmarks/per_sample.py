"""Per-sample gradients: `vmap` of `grad`, for a few kinds of network."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from benchmarks.cases import Case


def _perceptron(lib: Any, weights: Any, x: Any) -> Any:
    for weight, bias in zip(weights[:-2:2], weights[1::2], strict=False):
        x = lib.nn.functional.linear(x, weight, bias).tanh()
    return lib.nn.functional.linear(x, *weights[-2:])


def _convolutional(lib: Any, weights: Any, x: Any) -> Any:
    F = lib.nn.functional
    for weight, bias in zip(weights[:-2:2], weights[1::2], strict=False):
        x = F.avg_pool2d(F.gelu(F.conv2d(x, weight, bias, padding=1)), 2)
    return F.linear(x.flatten(1), *weights[-2:])


def _transformer(lib: Any, weights: Any, x: Any) -> Any:
    F, (joint, out, up, down, head) = lib.nn.functional, weights
    normed = F.linear(F.layer_norm(x, x.shape[-1:]), joint)
    q, k, v = normed.unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
    mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
    x = x + F.linear(mixed.transpose(1, 2).flatten(2), out)
    x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, x.shape[-1:]), up)), down)
    return F.linear(x.mean(1), head)


def _case(name: str, model: Callable[..., Any], batch: tuple[int, ...], *shapes: Any) -> Case:
    def inputs(rng: np.random.Generator) -> list[Any]:
        weights = [rng.standard_normal(x, np.float32) / prod(x[1:]) ** 0.5 for x in shapes]
        return [rng.standard_normal(batch, np.float32), rng.integers(0, 10, batch[0]), *weights]

    def run(lib: Any, xs: Any, labels: Any, *weights: Any) -> Any:
        def loss(weights: Any, x: Any, label: Any) -> Any:
            return lib.nn.functional.cross_entropy(model(lib, weights, x[None]), label[None])

        return lib.func.vmap(lib.func.grad(loss), (None, 0, 0))(weights, xs, labels)

    return Case(f"{name}, batch {batch[0]}", inputs, run)


def _with_biases(*shapes: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [x for shape in shapes for x in (shape, shape[:1])]


def cases() -> Iterator[Case]:
    small, large = ((64, 32), (64, 64), (10, 64)), ((256, 784), (256, 256), (10, 256))
    yield _case("MLP 32-64-64-10", _perceptron, (32, 32), *_with_biases(*small))
    yield _case("MLP 784-256-256-10", _perceptron, (64, 784), *_with_biases(*large))
    filters = _with_biases((32, 3, 3, 3), (64, 32, 3, 3), (10, 64 * 8 * 8))
    yield _case("CNN at 32x32", _convolutional, (64, 3, 32, 32), *filters)
    block = (384, 128), (128, 128), (512, 128), (128, 512), (10, 128)
    yield _case("transformer block, 50 tokens", _transformer, (32, 50, 128), *block)
