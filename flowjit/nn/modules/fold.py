"""`Fold` and `Unfold`."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["Fold", "Unfold"]


# fmt: off
class Fold(FunctionModule, of=F.fold): ...
class Unfold(FunctionModule, of=F.unfold): ...
# fmt: on
