"""The adaptive softmax of Grave et al., for many classes that are sorted by frequency."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from flowjit.core.composite import require_rank, require_shape
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn.modules.container import ModuleList, Sequential
from flowjit.nn.modules.linear import Linear
from flowjit.nn.modules.module import Module
from flowjit.ops.shape.cat_split import cat

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class ASMoutput(NamedTuple):
    output: Tensor  # The log-probability of each target.
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over the commonest classes and over clusters, which start at the `cutoffs`."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        edges = [0, *cutoffs, n_classes]
        if len(edges) < 3 or any(a >= b or int(b) != b for a, b in pairwise(edges)):
            raise InvalidError(
                f"AdaptiveLogSoftmaxWithLoss: cutoffs {edges[1:-1]} must be rising ints from 1 to "
                f"{n_classes - 1}"
            )
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, edges[1:]
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = edges[1], len(edges) - 2
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for k, (start, stop) in enumerate(pairwise(self.cutoffs), 1):
            widths = in_features, int(in_features // div_value**k), stop - start
            self.tail.append(
                Sequential(*(Linear(*x, False, device, dtype) for x in pairwise(widths)))
            )

    def reset_parameters(self) -> None:
        for layer in (self.head, *(layer for cluster in self.tail for layer in cluster)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> ASMoutput:
        op = "AdaptiveLogSoftmaxWithLoss"
        require_rank(f"{op}: input", input_, 1, 2)
        require_shape(f"{op}: target", target_, input_.shape[:-1])
        x, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1, 1)
        if ((target < 0) | (target >= self.n_classes)).any():
            found = f"{int(target.min())} to {int(target.max())}"
            raise InvalidError(f"{op}: target must be from 0 to {self.n_classes - 1}, not {found}")
        in_head, output = target, x.new_zeros(target.shape)
        for k, (start, stop) in enumerate(pairwise(self.cutoffs)):
            is_member = (target >= start) & (target < stop)
            if len(rows := is_member.nonzero()[:, 0]):
                own = self.tail[k](x[rows]).log_softmax(1).gather(1, target[rows] - start)
                output = output.index_copy(0, rows, own)
                in_head = in_head.masked_fill(is_member, self.shortlist_size + k)
        output = output + self.head(x).log_softmax(1).gather(1, in_head)
        return ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        common, *clusters = (
            self.head(input)
            .log_softmax(-1)
            .split([self.shortlist_size, *[1] * self.n_clusters], -1)
        )
        pairs = zip(self.tail, clusters, strict=True)
        return cat([common, *(tail(input).log_softmax(-1) + own for tail, own in pairs)], -1)

    def predict(self, input: Tensor) -> Any:
        """The likeliest class of each sample."""
        return self.log_prob(input).argmax(-1)
