"""Linear layers, convolutions and embeddings."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Self

from flowjit.core import arguments
from flowjit.core.composite import require_choice, require_rank
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.parameter import Parameter
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.module import Module
from flowjit.ops.creation import empty
from flowjit.ops.nn.convolution import least_spread, padding_for
from flowjit.ops.nn.spatial import per_dimension

__all__ = [
    "Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d", "Embedding", "Linear", "PReLU",
]  # fmt: skip


def blank(shape: Any, device: DeviceLike, dtype: DType | None, wanted: bool = True) -> Any:
    """A parameter for `reset_parameters` to fill; or None, if it is not wanted."""
    return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None


def require_counts(module: Module, **given: Any) -> None:
    op = type(module).__name__
    for name, value in given.items():
        if arguments.integer(op, name, value) < 0:
            raise InvalidError(f"{op}: {name} must not be negative, but is {value}")


class _Affine(Module):
    weight: Parameter
    bias: Parameter | None

    def _create(self, shape: Any, outputs: int, bias: bool, *where: Any) -> None:
        self.weight = blank(shape, *where)
        self.register_parameter("bias", blank(outputs, where[0], where[1], bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform, within one over the root of the number of inputs."""
        inputs = math.prod(self.weight.shape[1:])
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


class _Convolution(_Affine):
    _rank: ClassVar[int]
    transposed = False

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
        super().__init__()
        op = type(self).__name__
        require_counts(self, in_channels=in_channels, out_channels=out_channels, groups=groups)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise InvalidError(
                f"{op}: groups={groups} must divide in_channels={in_channels} "
                f"and out_channels={out_channels}"
            )
        modes = () if self.transposed else ("reflect", "replicate", "circular")
        require_choice("padding_mode", padding_mode, "zeros", *modes)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
        self.kernel_size, self.stride, self.dilation = (
            per_dimension(op, *x, self._rank, 1) for x in given.items()
        )
        margins = padding_for(op, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(x for x, _ in margins)
        self.padding_mode = padding_mode
        first, second = (out_channels, in_channels)[:: -1 if self.transposed else 1]
        shape = first, second // groups, *self.kernel_size
        self._create(shape, out_channels, bias, device, dtype)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            margins = padding_for("conv", padding, self.kernel_size, self.stride, self.dilation)
            amounts = [x for pair in reversed(margins) for x in pair]
            input, padding = F.pad(input, amounts, self.padding_mode), 0
        convolve = F.conv1d if self._rank == 1 else F.conv2d
        settings = self.stride, padding, self.dilation, self.groups
        return convolve(input, weight, bias, *settings)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "groups"
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"


class _Transposed(_Convolution):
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
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, bias, padding_mode, device, dtype)
        op = type(self).__name__
        self.output_padding = per_dimension(op, "output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        added: Any = self.output_padding
        if output_size is not None:
            margins, sizes = [(x, x) for x in self.padding], input.shape[-self._rank :]
            least = least_spread(sizes, self.kernel_size, self.stride, margins, self.dilation)
            added = [n - m for n, m in zip(output_size[-self._rank :], least, strict=True)]
        convolve = F.conv_transpose1d if self._rank == 1 else F.conv_transpose2d
        rest = self.stride, self.padding, added, self.groups, self.dilation
        return convolve(input, self.weight, self.bias, *rest)


class Conv1d(_Convolution):
    """A convolution over sequences, of shape (batch, channels, length)."""

    _rank = 1


class Conv2d(_Convolution):
    """A convolution over images, of shape (batch, channels, height, width).

    >>> layer = flow.nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)
    >>> tuple(layer(flow.ones(1, 3, 32, 32)).shape)
    (1, 8, 16, 16)
    """

    _rank = 2


class ConvTranspose1d(_Transposed):
    """The gradient of `Conv1d` for its input, as a layer."""

    _rank = 1


class ConvTranspose2d(_Transposed):
    """The gradient of `Conv2d` for its input, as a layer."""

    _rank = 2


class Embedding(Module):
    """A table with a row for each index."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        require_counts(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise InvalidError(
                f"Embedding: padding_idx {padding_idx} is not below {num_embeddings}"
            )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = blank((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        require_rank("embeddings", embeddings, 2, 2)
        made = cls(len(embeddings), 0, *args, **kwargs)
        made.weight, made.embedding_dim = Parameter(embeddings, not freeze), embeddings.shape[1]
        return made

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *settings)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, padding_idx={self.padding_idx}"


class PReLU(Module):
    """A leaky ReLU that learns its slope, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        require_counts(self, num_parameters=num_parameters)
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank(num_parameters, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)
