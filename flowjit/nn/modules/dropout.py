"""Dropout layers."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(FunctionModule):
    _shown = "p inplace"


# fmt: off
class Dropout(_DropoutNd, of=F.dropout): ...
class Dropout1d(_DropoutNd, of=F.dropout1d): ...
class Dropout2d(_DropoutNd, of=F.dropout2d): ...
class Dropout3d(_DropoutNd, of=F.dropout3d): ...
class AlphaDropout(_DropoutNd, of=F.alpha_dropout): ...
class FeatureAlphaDropout(_DropoutNd, of=F.feature_alpha_dropout): ...
# fmt: on
