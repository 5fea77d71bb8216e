"""Each convolution of ResNet-50, as a share of the rate of a large matrix product."""

from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import Any

import flowjit as flow
from benchmarks.breadth import example


def _least_time(run: Callable[[], Any], repeats: int = 7) -> float:
    def once() -> float:
        start = perf_counter()
        run()
        return perf_counter() - start

    return min(once() for _ in range(repeats))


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


def _times(batch: int, inputs: int, outputs: int, taps: int, stride: int, side: int) -> list[float]:
    x = flow.randn(batch, inputs, side, side, requires_grad=True)
    weight = flow.randn(outputs, inputs, taps, taps, requires_grad=True)

    def forward(x: flow.Tensor, weight: flow.Tensor) -> Any:
        return flow.nn.functional.conv2d(x, weight, None, stride, taps // 2)

    def backward(result: flow.Tensor, of: flow.Tensor) -> float:
        seed = flow.randn_like(result)
        return _least_time(lambda: flow.autograd.grad(result, of, seed, retain_graph=True))

    return [
        _least_time(lambda: forward(x, weight)),
        backward(forward(x, weight.detach()), x),
        backward(forward(x.detach(), weight), weight),
    ]


def table(batch: int) -> str:
    square = flow.randn(1024, 1024)
    rate = 2 * 1024**3 / _least_time(lambda: square @ square, 20)
    lines = [
        "| Channels | Filter | Side | Layers | Forward | Input gradient | Weight gradient | Time |",
        "|---" * 8 + "|",
    ]
    for (inputs, outputs, taps, stride, side), count in _convolutions().items():
        times = _times(batch, inputs, outputs, taps, stride, side)
        ideal = 2 * batch * inputs * outputs * (taps * side // stride) ** 2 / rate
        shares = " | ".join(f"{ideal / time:.0%}" for time in times)
        lines.append(
            f"| {inputs} to {outputs} | {taps}x{taps} / {stride} | {side} | {count} | {shares} "
            f"| {count * sum(times) * 1e3:.1f} ms |"
        )
    return "\n".join([*lines, "", f"Batch {batch}. The product runs at {rate / 1e9:.0f} GFLOP/s."])
