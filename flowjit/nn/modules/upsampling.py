"""`Upsample`."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["Upsample"]


class Upsample(FunctionModule, of=F.interpolate): ...
