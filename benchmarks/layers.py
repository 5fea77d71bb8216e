"""Each kind of convolution in ResNet-50, with its two gradients."""

from collections.abc import Iterator
from typing import Any

from benchmarks.cases import Case, floats
from benchmarks.rehearsal import sized


def _sizes() -> Iterator[tuple[int, int, int, int, int]]:
    """Channels in and out, taps, stride, and the side of the input."""
    yield 3, 64, 7, 2, 224
    inputs, side = 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        yield inputs, width, 1, 1, side
        yield width, width, 3, stride, side
        yield inputs, 4 * width, 1, stride, side
        inputs, side = 4 * width, side // stride
        yield width, inputs, 1, 1, side
        yield inputs, width, 1, 1, side
        yield width, width, 3, 1, side


def _case(batch: int, inputs: int, outputs: int, taps: int, stride: int, side: int) -> Case:
    def run(lib: Any, x: Any, weight: Any, grad: Any) -> Any:
        leaves = [t.detach().requires_grad_() for t in (x, weight)]
        y = lib.nn.functional.conv2d(*leaves, None, stride, taps // 2)
        return y.detach(), *lib.autograd.grad(y, leaves, grad)

    left = side // stride
    shapes = (
        (batch, inputs, side, side),
        (outputs, inputs, taps, taps),
        (batch, outputs, left, left),
    )
    name = f"{inputs} to {outputs} channels, {taps}x{taps} by {stride}, side {side}"
    flops = 6 * batch * inputs * outputs * (taps * left) ** 2
    return Case(name, floats(*shapes), run, flops=flops // (2 if (taps, stride) == (3, 1) else 1))


def convolutions(batch: int = 8) -> Iterator[Case]:
    return (_case(batch, *sizes) for sizes in dict.fromkeys(_sizes()))


def cuda_convolutions() -> Iterator[Case]:
    return sized(convolutions(64), iter([_case(2, 4, 8, 3, 2, 6), _case(2, 4, 8, 1, 1, 4)]))
