"""Pooling layers."""

from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule
from flowjit.nn.modules.utils import _ntuple

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d",
    "FractionalMaxPool2d", "FractionalMaxPool3d", "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d",
    "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip

_WINDOW = "kernel_size stride padding"
_MAX_POOL = f"{_WINDOW} dilation return_indices ceil_mode"


class _MaxPoolNd(FunctionModule):
    _shown = f"{_WINDOW} dilation ceil_mode"


class _AvgPoolNd(FunctionModule):
    _shown = _WINDOW


class _AdaptiveAvgPoolNd(FunctionModule):
    _shown = "output_size"


class _AdaptiveMaxPoolNd(FunctionModule):
    _shown = "output_size"


class _MaxUnpoolNd(FunctionModule):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        as_tuple = _ntuple(int(self._passing[0].__name__[-2]))
        for name in _WINDOW.split():
            setattr(self, name, as_tuple(getattr(self, name)))

    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:  # type: ignore[override]
        return super().forward(input, indices, output_size=output_size)


# fmt: off
class MaxPool1d(_MaxPoolNd, of=F.max_pool1d, order=_MAX_POOL): ...
class MaxPool2d(_MaxPoolNd, of=F.max_pool2d, order=_MAX_POOL): ...
class MaxPool3d(_MaxPoolNd, of=F.max_pool3d, order=_MAX_POOL): ...
class AvgPool1d(_AvgPoolNd, of=F.avg_pool1d): ...
class AvgPool2d(_AvgPoolNd, of=F.avg_pool2d): ...
class AvgPool3d(_AvgPoolNd, of=F.avg_pool3d): ...
class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, of=F.adaptive_avg_pool1d): ...
class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, of=F.adaptive_avg_pool2d): ...
class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, of=F.adaptive_avg_pool3d): ...
class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, of=F.adaptive_max_pool1d): ...
class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, of=F.adaptive_max_pool2d): ...
class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, of=F.adaptive_max_pool3d): ...
class MaxUnpool1d(_MaxUnpoolNd, of=F.max_unpool1d, inputs=2, order=_WINDOW): ...
class MaxUnpool2d(_MaxUnpoolNd, of=F.max_unpool2d, inputs=2, order=_WINDOW): ...
class MaxUnpool3d(_MaxUnpoolNd, of=F.max_unpool3d, inputs=2, order=_WINDOW): ...
class LPPool1d(FunctionModule, of=F.lp_pool1d): ...
class LPPool2d(FunctionModule, of=F.lp_pool2d): ...
class LPPool3d(FunctionModule, of=F.lp_pool3d): ...
class FractionalMaxPool2d(FunctionModule, of=F.fractional_max_pool2d, shown=""): ...
class FractionalMaxPool3d(FunctionModule, of=F.fractional_max_pool3d, shown=""): ...
# fmt: on
