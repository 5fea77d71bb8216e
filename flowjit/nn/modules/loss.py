"""Loss functions as modules."""

from __future__ import annotations

from math import prod
from typing import Any

from flowjit.core.device import DeviceLike
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule
from flowjit.nn.modules.linear import Linear
from flowjit.nn.modules.module import Module
from flowjit.ops.nn.losses import chosen_reduction

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss",
    "GaussianNLLLoss", "HingeEmbeddingLoss", "HuberLoss", "KLDivLoss", "L1Loss",
    "LinearCrossEntropyLoss", "MSELoss", "MarginRankingLoss",
    "MultiLabelMarginLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "NLLLoss", "NLLLoss2d",
    "PoissonNLLLoss", "SmoothL1Loss", "SoftMarginLoss", "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]  # fmt: skip


class _Loss(FunctionModule):
    """The base of the losses. Your own subclass gets these arguments, and defines `forward`."""

    _shown = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if hasattr(self, "_settings"):
            super().__init__(*args, **kwargs)
        else:
            Module.__init__(self)
            self._set_up(*args, **kwargs)

    def _set_up(
        self, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        self.reduction = chosen_reduction(size_average, reduce, reduction)


class _WeightedLoss(_Loss):
    def _set_up(self, weight: Tensor | None = None, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        super()._set_up(*args, **kwargs)
        self.register_buffer("weight", weight)


# fmt: off
class L1Loss(_Loss, of=F.l1_loss, inputs=2): ...
class MSELoss(_Loss, of=F.mse_loss, inputs=2): ...
class SmoothL1Loss(_Loss, of=F.smooth_l1_loss, inputs=2): ...
class HuberLoss(_Loss, of=F.huber_loss, inputs=2): ...
class NLLLoss(_WeightedLoss, of=F.nll_loss, inputs=2): ...
class NLLLoss2d(NLLLoss, of=F.nll_loss, inputs=2): ...
class CrossEntropyLoss(_WeightedLoss, of=F.cross_entropy, inputs=2): ...
class BCELoss(_WeightedLoss, of=F.binary_cross_entropy, inputs=2): ...
class BCEWithLogitsLoss(_Loss, of=F.binary_cross_entropy_with_logits, inputs=2): ...
class KLDivLoss(_Loss, of=F.kl_div, inputs=2): ...
class CTCLoss(_Loss, of=F.ctc_loss, inputs=4): ...
class PoissonNLLLoss(_Loss, of=F.poisson_nll_loss, inputs=2): ...
class GaussianNLLLoss(_Loss, of=F.gaussian_nll_loss, inputs=3): ...
class CosineEmbeddingLoss(_Loss, of=F.cosine_embedding_loss, inputs=3): ...
class HingeEmbeddingLoss(_Loss, of=F.hinge_embedding_loss, inputs=2): ...
class MarginRankingLoss(_Loss, of=F.margin_ranking_loss, inputs=3): ...
class SoftMarginLoss(_Loss, of=F.soft_margin_loss, inputs=2): ...
class MultiMarginLoss(_WeightedLoss, of=F.multi_margin_loss, inputs=2): ...
class MultiLabelMarginLoss(_Loss, of=F.multilabel_margin_loss, inputs=2): ...
class MultiLabelSoftMarginLoss(_WeightedLoss, of=F.multilabel_soft_margin_loss, inputs=2): ...
class TripletMarginLoss(_Loss, of=F.triplet_margin_loss, inputs=3): ...
class TripletMarginWithDistanceLoss(_Loss, of=F.triplet_margin_with_distance_loss, inputs=3): ...
# fmt: on


class LinearCrossEntropyLoss(_WeightedLoss):
    """A linear layer followed by `CrossEntropyLoss`."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features = num_classes, out_features
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.linear = Linear(in_features, num_classes * prod(out_features), bias, device, dtype)

    def forward(self, input: Tensor, target: Tensor) -> Any:  # type: ignore[override]
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, (self.num_classes, *self.out_features)),
            target,
            linear_bias=self.linear.bias,
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
        )
