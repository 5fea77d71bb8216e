"""Layer, RMS, group and local response normalization layers."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.modules.function_module import FunctionModule
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import empty_parameter, require_counts

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _AffineNorm(Module):
    def _create(self, shape: Any, weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        self.register_parameter("weight", empty_parameter(shape, device, dtype, weight))
        self.register_parameter("bias", empty_parameter(shape, device, dtype, weight and bias))
        self._shape = shape
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for tensor, value in ((self.weight, 1), (self.bias, 0)):
            if tensor is not None:
                init.constant_(tensor, value)

    def extra_repr(self) -> str:
        names = "eps", "momentum", "affine", "elementwise_affine", "bias", "track_running_stats"
        values = vars(self) | {"bias": self.bias is not None}
        return str(self._shape) + "".join(f", {x}={values[x]}" for x in names if x in values)


class LayerNorm(_AffineNorm):
    """Normalizes over the last dimensions, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = arguments.shape("LayerNorm", [normalized_shape])
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._create(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_AffineNorm):
    """Divides by the root mean square over the last dimensions."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = arguments.shape("RMSNorm", [normalized_shape])
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._create(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return super().extra_repr().removesuffix(", bias=False")


class GroupNorm(_AffineNorm):
    """Normalizes each group of channels in each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        require_counts(self, num_groups=num_groups, num_channels=num_channels)
        if num_groups < 1 or num_channels % num_groups:
            raise InvalidError(
                f"GroupNorm: {num_channels} channels cannot form {num_groups} groups"
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._create(num_channels, affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {super().extra_repr()}"


class LocalResponseNorm(FunctionModule, of=F.local_response_norm):
    def extra_repr(self) -> str:
        return super().extra_repr().removeprefix("size=")
