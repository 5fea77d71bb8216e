"""Convolution layers, plain and transposed."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import require_choice
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn.modules.linear import _Affine
from flowjit.nn.modules.utils import non_defaults, require_counts
from flowjit.ops.nn.convolution import padding_for, transposed_output_sizes
from flowjit.ops.nn.spatial import per_dimension

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvNd(_Affine):
    """Programs subclass this, so it takes PyTorch's arguments."""

    _rank: int
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        transposed: bool,
        output_padding: Any,
        groups: int,
        bias: bool,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if not hasattr(self, "_rank"):
            self._rank, self.transposed = len(kernel_size), transposed
            self.output_padding = output_padding
        op = type(self).__name__
        require_counts(self, in_channels=in_channels, out_channels=out_channels, groups=groups)
        modes = () if self.transposed else ("reflect", "replicate", "circular")
        require_choice(f"{op}: padding_mode", padding_mode, "zeros", *modes)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
        self.kernel_size, self.stride, self.dilation = (
            per_dimension(op, *x, self._rank, 1) for x in given.items()
        )
        margins = padding_for(op, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(x for x, _ in margins)
        self.padding_mode = padding_mode
        self._create(self._weight_shape(), out_channels, bias, device, dtype)

    def _weight_shape(self) -> tuple[int, ...]:
        channels, groups = (self.out_channels, self.in_channels), self.groups
        if groups < 1 or any(n % groups for n in channels):
            raise InvalidError(
                f"{type(self).__name__}: groups={groups} must divide in_channels={channels[1]} "
                f"and out_channels={channels[0]}"
            )
        first, second = channels[:: -1 if self.transposed else 1]
        return first, second // groups, *self.kernel_size

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            margins = padding_for("conv", padding, self.kernel_size, self.stride, self.dilation)
            amounts = [x for pair in reversed(margins) for x in pair]
            input, padding = F.pad(input, amounts, self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        settings = self.stride, padding, self.dilation, self.groups
        return convolve(input, weight, bias, *settings)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        text = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        text += f", stride={self.stride}"
        text += non_defaults(self, padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        text += ", bias=False" if self.bias is None else ""
        return text + non_defaults(self, padding_mode="zeros")


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, False, 0, groups, bias, padding_mode, device, dtype)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, True, output_padding, groups, bias, padding_mode, device, dtype)
        op = type(self).__name__
        self.output_padding = per_dimension(op, "output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        added: Any = self.output_padding
        if output_size is not None:
            margins, sizes = [(x, x) for x in self.padding], input.shape[-self._rank :]
            least = transposed_output_sizes(
                sizes, self.kernel_size, self.stride, margins, self.dilation
            )
            added = [n - m for n, m in zip(output_size[-self._rank :], least, strict=True)]
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        rest = self.stride, self.padding, added, self.groups, self.dilation
        return convolve(input, self.weight, self.bias, *rest)


class Conv1d(_Conv):
    """A convolution over sequences, of shape (batch, channels, length)."""

    _rank = 1


class Conv2d(_Conv):
    """A convolution over images, of shape (batch, channels, height, width).

    >>> layer = flow.nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)
    >>> tuple(layer(flow.ones(1, 3, 32, 32)).shape)
    (1, 8, 16, 16)
    """

    _rank = 2


class Conv3d(_Conv):
    """A convolution over volumes, of shape (batch, channels, depth, height, width)."""

    _rank = 3


class ConvTranspose1d(_ConvTransposeNd):
    """The gradient of `Conv1d` for its input, as a layer."""

    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The gradient of `Conv2d` for its input, as a layer."""

    _rank = 2


class ConvTranspose3d(_ConvTransposeNd):
    """The gradient of `Conv3d` for its input, as a layer."""

    _rank = 3
