"""`quantize`, and the layers that it leaves."""

from typing import Any, TypeVar

from flowjit.core import arguments
from flowjit.core.composite import upcast_half
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import I8, U8
from flowjit.nn import functional as F
from flowjit.nn.modules.linear import Linear
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.sparse import Embedding
from flowjit.ops.nn.quantized import dequantize, quantized_linear

M = TypeVar("M", bound=Module)

_NAMES = "codes", "scales", "offsets"
_REFITS = 8


class _Quantized(Module):
    codes: Tensor
    scales: Tensor
    offsets: Tensor | None
    row_length: int

    def _parts(self) -> tuple[Tensor, ...]:
        offsets = self.offsets
        return (self.codes, self.scales) if offsets is None else (self.codes, self.scales, offsets)

    @property
    def weight(self) -> Tensor:
        """A dequantised copy, which is made at each use."""
        return dequantize(self.row_length, *self._parts())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise AttributeError("a quantised weight cannot be assigned: do that before quantize")
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        bits = 8 if self.offsets is None else 4
        size = self.codes.shape[-1] * 8 // bits
        return f"weight={[len(self.codes), self.row_length]}, bits={bits}, group_size={size}"


class QuantizedLinear(_Quantized):
    """What `quantize` makes of a `Linear`. Its input and its bias have gradients."""

    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        return quantized_linear(input, self.row_length, self.bias, *self._parts())


class QuantizedEmbedding(_Quantized):
    """What `quantize` makes of an `Embedding`."""

    def forward(self, input: Tensor) -> Tensor:
        codes, *factors = self._parts()
        rows = F.embedding(input, codes.flatten(1)).unflatten(-1, codes.shape[1:])
        return dequantize(self.row_length, rows, *(F.embedding(input, x) for x in factors))


def _steps(values: Tensor, scales: Tensor) -> Tensor:
    return (values / scales.where(scales != 0, 1)).round()


def _in_8_bits(groups: Tensor) -> list[Tensor]:
    wide = upcast_half(groups)
    scales = (wide.abs().amax(-1, True) / 127).to(groups.dtype)
    return [_steps(wide, upcast_half(scales)).clamp(-127, 127).to(I8), scales[..., 0]]


def _in_4_bits(groups: Tensor) -> list[Tensor]:
    """Starts from each group's range, and then rounds and fits a line by least squares in turn."""
    wide = upcast_half(groups)
    offsets, means = wide.amin(-1, True), wide.mean(-1, True)
    scales = wide.amax(-1, True) / 15 - offsets / 15
    for _ in range(_REFITS):
        codes = _steps(wide - offsets, scales).clamp(0, 15)
        centred = codes - (middle := codes.mean(-1, True))
        spread = centred.square().sum(-1, True)
        scales = (centred / spread.clamp(min=0.5) * (wide - means)).sum(-1, True)
        offsets = means - scales * middle
    scales, offsets = scales.to(groups.dtype), offsets.to(groups.dtype)
    low, high = _steps(wide - offsets, upcast_half(scales)).clamp(0, 15).to(U8).chunk(2, -1)
    return [low | high << 4, scales[..., 0], offsets[..., 0]]


def _quantized(name: str, weight: Tensor, bits: int, group_size: int) -> list[Tensor]:
    if not weight.is_floating_point() or not weight.numel() or not weight.isfinite().all():
        raise InvalidError(f"quantize: {name}.weight must hold finite floats, and at least one")
    length = weight.shape[1]
    size = min(group_size, length + length % 2)
    groups = F.pad(weight, (0, -length % size)).unflatten(1, (-1, size))
    return [x.contiguous() for x in (_in_8_bits if bits == 8 else _in_4_bits)(groups)]


def quantize(model: M, bits: int = 8, group_size: int = 64) -> M:
    """Stores the weights of the model's `Linear` and `Embedding` layers in 8 or 4 bits, in place.

    Each `group_size` elements of a row share a scale. Tied weights stay tied. It returns the model.

    >>> layer = flow.nn.utils.quantize(flow.nn.Linear(128, 3), bits=4)
    >>> tuple(layer(flow.ones(5, 128)).shape), layer.codes.nbytes
    ((5, 3), 192)
    """
    if not isinstance(model, Module):
        raise arguments.wrong_type("quantize", "model", "a Module", model)
    if arguments.integer("quantize", "bits", bits) not in (8, 4):
        raise InvalidError(f"quantize: bits must be 8 or 4, not {bits}")
    if arguments.integer("quantize", "group_size", group_size) < 2 or group_size % 2:
        raise InvalidError(f"quantize: group_size must be even and positive, not {group_size}")
    layers = {x: name for name, x in model.named_modules() if type(x) in (Linear, Embedding)}
    if not layers:
        raise InvalidError("quantize: model has no Linear or Embedding that is not quantised yet")
    # Everything that can fail comes first, so that an error leaves the model as it was.
    made: dict[int, list[Tensor]] = {}
    for layer, name in layers.items():
        if getattr(layer, "max_norm", None) is not None:
            raise InvalidError(f"quantize: {name or 'model'} has a max_norm, so it writes its rows")
        if id(layer.weight) not in made:
            with no_grad():
                made[id(layer.weight)] = _quantized(name or "model", layer.weight, bits, group_size)
    for layer, weight in [(x, x.weight) for x in layers]:
        del layer.weight
        # The layer stays the same object, so its hooks and all references to it hold.
        layer.__class__ = QuantizedLinear if type(layer) is Linear else QuantizedEmbedding
        layer.row_length = weight.shape[1]
        for name, part in zip(_NAMES, [*made[id(weight)], None], strict=False):
            layer.register_buffer(name, part)
    return model
