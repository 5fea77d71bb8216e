"""Dropout layers."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["Dropout", "Dropout1d", "Dropout2d"]


# fmt: off
class Dropout(FunctionModule, of=F.dropout): ...
class Dropout1d(FunctionModule, of=F.dropout1d): ...
class Dropout2d(FunctionModule, of=F.dropout2d): ...
# fmt: on
