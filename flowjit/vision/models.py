"""The ResNets, with the state-dict keys of torchvision and timm."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

from flowjit import nn
from flowjit.core import arguments
from flowjit.core.tensor import Tensor

__all__ = [
    "BasicBlock", "Bottleneck", "ResNet", "resnet18", "resnet34", "resnet50", "resnet101",
    "resnet152",
]  # fmt: skip


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class _Block(nn.Module):
    expansion: ClassVar[int]

    def __init__(self, channels: Sequence[int], sizes: Sequence[int], stride: int) -> None:
        """The first 3×3 convolution has the stride."""
        super().__init__()
        self.depth = len(sizes)
        for k, ((inputs, outputs), size) in enumerate(zip(pairwise(channels), sizes, strict=True)):
            step = stride if k == sizes.index(3) else 1
            self.add_module(f"conv{k + 1}", _convolution(inputs, outputs, size, step))
            self.add_module(f"bn{k + 1}", nn.BatchNorm2d(outputs))
        self.relu = nn.ReLU(inplace=True)
        self.downsample: nn.Module | None = None
        if stride != 1 or channels[0] != channels[-1]:
            self.downsample = nn.Sequential(
                _convolution(channels[0], channels[-1], 1, stride), nn.BatchNorm2d(channels[-1])
            )

    def _add(self, y: Tensor, x: Tensor) -> Any:
        y += x if self.downsample is None else self.downsample(x)
        return self.relu(y)


class BasicBlock(_Block):
    expansion = 1

    def __init__(self, inplanes: int, planes: int, stride: int = 1) -> None:
        super().__init__((inplanes, planes, planes), (3, 3), stride)

    def forward(self, x: Tensor) -> Any:
        return self._add(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    expansion = 4

    def __init__(self, inplanes: int, planes: int, stride: int = 1) -> None:
        super().__init__((inplanes, planes, planes, 4 * planes), (1, 3, 1), stride)

    def forward(self, x: Tensor) -> Any:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        return self._add(self.bn3(self.conv3(y)), x)


class ResNet(nn.Module):
    """`layers` is the number of blocks in each of the four stages."""

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        if len(layers) != 4 or min(layers) < 1:
            raise ValueError(f"ResNet: layers must be four positive counts, not {layers}")
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        channels = 64
        for stage, count in enumerate(layers):
            blocks = []
            for k in range(count):
                blocks.append(last := block(channels, 64 << stage, 2 if stage and not k else 1))
                channels = (64 << stage) * block.expansion
                if zero_init_residual:
                    nn.init.zeros_(last.get_parameter(f"bn{last.depth}.weight"))
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(channels, arguments.at_least("ResNet", "num_classes", num_classes, 1))

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


def _of_depth(depth: int, block: type[BasicBlock | Bottleneck], *layers: int) -> Any:
    def make(
        *,
        weights: None = None,
        pretrained: bool = False,
        num_classes: int = 1000,
        zero_init_residual: bool = False,
    ) -> ResNet:
        if weights is not None or pretrained:
            raise NotImplementedError(
                f"resnet{depth}: weights and pretrained are not supported; use "
                "model.load_state_dict(flowjit.load(file)) on torchvision's or timm's file"
            )
        return ResNet(block, layers, num_classes, zero_init_residual)

    make.__name__ = make.__qualname__ = f"resnet{depth}"
    make.__doc__ = f"A ResNet of {depth} layers, with random weights."
    return make


resnet18 = _of_depth(18, BasicBlock, 2, 2, 2, 2)
resnet34 = _of_depth(34, BasicBlock, 3, 4, 6, 3)
resnet50 = _of_depth(50, Bottleneck, 3, 4, 6, 3)
resnet101 = _of_depth(101, Bottleneck, 3, 4, 23, 3)
resnet152 = _of_depth(152, Bottleneck, 3, 8, 36, 3)
