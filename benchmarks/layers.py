"""Each convolution of ResNet-50, as a share of the rate of a large matrix product."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import flowjit as flow
from benchmarks.breadth import example

_ORDER, _ROUNDS = 768, 7
_SQUARE = flow.randn(_ORDER, _ORDER)


def _timed(run: Callable[[], Any]) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def _share(run: Callable[[], Any], flops: int) -> tuple[float, float]:
    """With its time. The product is timed in turn with it, as a shared machine's speed drifts."""
    pairs = [(_timed(lambda: _SQUARE @ _SQUARE), _timed(run)) for _ in range(_ROUNDS)]
    share = median(product / own for product, own in pairs) * flops / (2 * _ORDER**3)
    return share, median(own for _, own in pairs)


def _convolutions() -> Counter[tuple[int, ...]]:
    model, found = example("resnet", "flowjit")["ResNet50"](), Counter[tuple[int, ...]]()

    def note(layer: Any, given: Any) -> None:
        sizes = layer.in_channels, layer.out_channels, layer.kernel_size[0], layer.stride[0]
        found[(*sizes, given[0].shape[-1])] += 1

    for layer in model.modules():
        if isinstance(layer, flow.nn.Conv2d):
            layer.register_forward_pre_hook(note)
    model.eval()(flow.zeros(1, 3, 224, 224))
    return found


def _passes(batch: int, inputs: int, outputs: int, taps: int, stride: int, side: int) -> list[Any]:
    x = flow.randn(batch, inputs, side, side, requires_grad=True)
    weight = flow.randn(outputs, inputs, taps, taps, requires_grad=True)

    def forward(x: flow.Tensor, weight: flow.Tensor) -> Any:
        return flow.nn.functional.conv2d(x, weight, None, stride, taps // 2)

    def backward(result: flow.Tensor, of: flow.Tensor) -> Any:
        return partial(flow.autograd.grad, result, of, flow.randn_like(result), retain_graph=True)

    return [
        partial(forward, x, weight),
        backward(forward(x, weight.detach()), x),
        backward(forward(x.detach(), weight), weight),
    ]


def table(batch: int) -> str:
    lines = [
        "| Channels | Filter | Side | Layers | Forward | Input gradient | Weight gradient | Time |",
        "|---" * 8 + "|",
    ]
    for sizes, count in _convolutions().items():
        inputs, outputs, taps, stride, side = sizes
        flops = 2 * batch * inputs * outputs * (taps * side // stride) ** 2
        shares, times = zip(*(_share(run, flops) for run in _passes(batch, *sizes)), strict=True)
        lines.append(
            f"| {inputs} to {outputs} | {taps}x{taps} / {stride} | {side} | {count} | "
            f"{' | '.join(f'{x:.0%}' for x in shares)} | {count * sum(times) * 1e3:.1f} ms |"
        )
    return "\n".join([*lines, "", f"Batch {batch}."])
