"""Dropout layers."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import _Function

__all__ = ["Dropout", "Dropout1d", "Dropout2d"]


# fmt: off
class Dropout(_Function, of=F.dropout): ...
class Dropout1d(_Function, of=F.dropout1d): ...
class Dropout2d(_Function, of=F.dropout2d): ...
# fmt: on
