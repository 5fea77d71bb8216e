"""Layers that shuffle pixels or channels."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["ChannelShuffle", "PixelShuffle", "PixelUnshuffle"]


# fmt: off
class ChannelShuffle(FunctionModule, of=F.channel_shuffle): ...
class PixelShuffle(FunctionModule, of=F.pixel_shuffle): ...
class PixelUnshuffle(FunctionModule, of=F.pixel_unshuffle): ...
# fmt: on
