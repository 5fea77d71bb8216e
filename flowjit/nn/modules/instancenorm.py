"""Instance normalization layers."""

from __future__ import annotations

from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        settings = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *settings, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        x = input if input.ndim == self._ranks[1] else input[None]
        if self.affine and x.shape[1] != self.num_features:
            raise InvalidError(
                f"{type(self).__name__}: input of shape {list(input.shape)} must have "
                f"{self.num_features} channels"
            )
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        result = F.instance_norm(x, *tensors, from_input, self.momentum or 0.0, self.eps)
        return result if x is input else result[0]


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each sequence."""

    _ranks = 2, 3


class InstanceNorm2d(_InstanceNorm):
    """Normalizes each channel of each image."""

    _ranks = 3, 4


class InstanceNorm3d(_InstanceNorm):
    """Normalizes each channel of each volume."""

    _ranks = 4, 5
