"""`Upsample`, and its two old forms."""

from typing import Any

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(FunctionModule, of=F.interpolate):
    def extra_repr(self) -> str:
        if (factor := self.scale_factor) is None:
            return f"size={self.size!r}, mode={self.mode!r}"
        factor = tuple(map(float, factor)) if isinstance(factor, tuple | list) else float(factor)
        return f"scale_factor={factor}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` with `mode="nearest"`."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` with `mode="bilinear"` and `align_corners=True`."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
