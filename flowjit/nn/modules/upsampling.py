"""`Upsample`."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import _Function

__all__ = ["Upsample"]


class Upsample(_Function, of=F.interpolate): ...
