"""Padding layers. `padding` is one int, or (before, after) pairs from the last dimension back."""

from __future__ import annotations

from typing import Any, ClassVar

from flowjit.core.composite import require_rank
from flowjit.core.tensor import Number, Tensor
from flowjit.nn import functional as F
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import _ntuple

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d",
    "ReplicationPad2d", "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str]

    def __init_subclass__(cls, mode: str = "", rank: int = 0, **options: Any) -> None:
        super().__init_subclass__(**options)
        if mode:
            cls._mode, cls._rank = mode, rank
            cls.__doc__ = f"Pads the last {rank} of the dimensions, in the mode {mode!r} of `pad`."

    def __init__(self, padding: Any) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._rank)(padding)

    def forward(self, input: Tensor) -> Tensor:
        if self._mode == "constant":
            return F.pad(input, self.padding, "constant", self.value)
        rank = len(self.padding) // 2
        require_rank(f"{type(self).__name__}: input", input, rank + 1, rank + 2)
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Any, value: Number) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPadNd(_PadNd):
    """It comes before the `ConstantPad` of its rank among a class's bases."""

    value: Number = 0.0

    def __init__(self, padding: Any) -> None:
        _PadNd.__init__(self, padding)

    extra_repr = _PadNd.extra_repr


# fmt: off
class CircularPad1d(_PadNd, mode="circular", rank=1): ...
class CircularPad2d(_PadNd, mode="circular", rank=2): ...
class CircularPad3d(_PadNd, mode="circular", rank=3): ...
class ConstantPad1d(_ConstantPadNd, mode="constant", rank=1): ...
class ConstantPad2d(_ConstantPadNd, mode="constant", rank=2): ...
class ConstantPad3d(_ConstantPadNd, mode="constant", rank=3): ...
class ReflectionPad1d(_PadNd, mode="reflect", rank=1): ...
class ReflectionPad2d(_PadNd, mode="reflect", rank=2): ...
class ReflectionPad3d(_PadNd, mode="reflect", rank=3): ...
class ReplicationPad1d(_PadNd, mode="replicate", rank=1): ...
class ReplicationPad2d(_PadNd, mode="replicate", rank=2): ...
class ReplicationPad3d(_PadNd, mode="replicate", rank=3): ...
class ZeroPad1d(_ZeroPadNd, ConstantPad1d, mode="constant", rank=1): ...
class ZeroPad2d(_ZeroPadNd, ConstantPad2d, mode="constant", rank=2): ...
class ZeroPad3d(_ZeroPadNd, ConstantPad3d, mode="constant", rank=3): ...
# fmt: on
