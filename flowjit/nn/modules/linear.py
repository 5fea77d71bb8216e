"""`Linear`, `Bilinear` and `Identity`."""

from __future__ import annotations

import math
from typing import Any

from flowjit.core.device import DeviceLike
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import empty_parameter, require_counts
from flowjit.ops.parameter import Parameter

__all__ = ["Bilinear", "Identity", "Linear"]


class _Affine(Module):
    weight: Parameter
    bias: Parameter | None

    def _create(self, shape: Any, outputs: int, bias: bool, device: Any, dtype: Any) -> None:
        self.weight = empty_parameter(shape, device, dtype)
        self.register_parameter("bias", empty_parameter(outputs, device, dtype, bias))
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draws the weight and the bias uniformly from ±1 / sqrt(fan_in)."""
        inputs = self._fan_in()
        bound = inputs**-0.5 if inputs else 0
        for tensor in (self.weight, self.bias):
            if tensor is not None:
                init.uniform_(tensor, -bound, bound)


class Linear(_Affine):
    """`input @ weight.T + bias`.

    >>> tuple(flow.nn.Linear(3, 5)(flow.ones(8, 3)).shape)
    (8, 5)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        require_counts(self, in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self._create((out_features, in_features), out_features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Bilinear(_Affine):
    """`input1 @ weight[k] @ input2 + bias[k]`, for each output `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        sizes = {"in1_features": in1_features, "in2_features": in2_features}
        require_counts(self, **sizes, out_features=out_features)
        vars(self).update(sizes, out_features=out_features)
        self._create((out_features, in1_features, in2_features), out_features, bias, device, dtype)

    def _fan_in(self) -> int:
        return self.weight.shape[1]

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in1_features={self.in1_features}, in2_features={self.in2_features}"
        return f"{sizes}, out_features={self.out_features}, bias={self.bias is not None}"


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can replace another module."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input
