"""Batch normalization layers."""

from __future__ import annotations

from typing import ClassVar

from flowjit.core import arguments
from flowjit.core.composite import require_rank
from flowjit.core.device import DeviceLike
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import I64, DType
from flowjit.nn import functional as F
from flowjit.nn.modules.normalization import _AffineNorm
from flowjit.nn.modules.utils import require_counts
from flowjit.ops.creation import ones, zeros

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


class _NormBase(_AffineNorm):
    """A norm of channels that may keep running statistics."""

    _ranks: ClassVar[tuple[int, int]]  # The least and the greatest.
    _optional_state_keys = ("num_batches_tracked",)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        require_counts(self, num_features=num_features)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=I64),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor if track_running_stats else None)
        self._create(num_features, affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            if self.track_running_stats and (tensor := getattr(self, name)) is not None:
                tensor.fill_(name == "running_var")

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        op = type(self).__name__
        require_rank(f"{op}: input", arguments.tensor(op, "input", input), *self._ranks)


class _BatchNorm(_NormBase):
    """With a `momentum` of None, the running statistics are the means over all batches."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        tracks = self.training and self.track_running_stats and count is not None
        momentum = self.momentum
        if momentum is None:
            momentum = 1 / (int(count) + 1) if tracks else 0.0
        if self.training and not self.track_running_stats:
            mean = variance = None
        settings = self.training or mean is None, momentum, self.eps
        result = F.batch_norm(input, mean, variance, self.weight, self.bias, *settings)
        if tracks:
            count.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of (batch, channels) or (batch, channels, length)."""

    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    """Normalizes each channel of a batch of images."""

    _ranks = 4, 4


class BatchNorm3d(_BatchNorm):
    """Normalizes each channel of a batch of volumes."""

    _ranks = 5, 5
