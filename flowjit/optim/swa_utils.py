"""Averages of a model's weights over training, as in `torch.optim.swa_utils`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from flowjit._pickling import publish as _publish
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.nn.modules.batchnorm import _BatchNorm
from flowjit.nn.modules.module import Module
from flowjit.ops.creation import tensor
from flowjit.optim.optimizer import Optimizer
from flowjit.optim.scheduler import LRScheduler, PerGroup

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn",
    "get_swa_multi_avg_fn", "update_bn",
]  # fmt: skip

Average = Callable[[Tensor, Tensor, Any], Tensor]
AverageInPlace = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


@no_grad()
def _running_mean(average: Tensor, new: Tensor, count: Any) -> Tensor:
    return average + (new - average).div(count + 1)


@no_grad()
def _moving_average(decay: float, average: Tensor, new: Tensor, count: Any) -> Tensor:
    return decay * average + (1 - decay) * new


@no_grad()
def _in_place(
    function: Average, averages: Sequence[Tensor], news: Sequence[Tensor], count: Any
) -> None:
    for average, new in zip(averages, news, strict=True):
        average.copy_(function(average, new, count))


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that gives all updates the same weight."""
    return _running_mean


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` for an exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay must be from 0 to 1, not {decay}")
    return partial(_moving_average, decay)


def get_swa_multi_avg_fn() -> AverageInPlace:
    """A `multi_avg_fn` that gives all updates the same weight."""
    return partial(_in_place, _running_mean)


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    """A `multi_avg_fn` for an exponential moving average."""
    return partial(_in_place, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model` whose parameters are averages. With `use_buffers`, its buffers are too."""

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: takes only one of avg_fn and multi_avg_fn")
        super().__init__()
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.n_averaged: Tensor
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Adds the model's present weights to the average."""
        own = [*self.module.parameters(), *self.module.buffers()]
        given = [*model.parameters(), *model.buffers()]
        new = [x.detach().to(y.device) for x, y in zip(given, own, strict=True)]
        averaged = len(own) if self.use_buffers else len([*self.module.parameters()])
        averaged = averaged if self.n_averaged > 0 else 0
        if averaged:
            update = self.multi_avg_fn or partial(_in_place, self.avg_fn or _running_mean)
            count = self.n_averaged.to(own[0].device)
            update([x.detach() for x in own[:averaged]], new[:averaged], count)
        for target, source in zip(own[averaged:], new[averaged:], strict=True):
            target.copy_(source)
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Estimates each batch norm's statistics anew, from the first item of each batch."""
    layers: list[Any] = [x for x in model.modules() if isinstance(x, _BatchNorm)]
    if not layers:
        return
    momenta, was_training = [x.momentum for x in layers], model.training
    try:
        for layer in layers:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Goes from the present rates to `swa_lr` in `anneal_epochs`, and stays there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: PerGroup,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "'cos' or 'linear'", anneal_strategy=anneal_strategy)
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        self._require(is_count, "an int from 0 on", anneal_epochs=anneal_epochs)
        rates = self._for_each_group("swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _share_left(self, epoch: int) -> float:
        done = min(max(epoch, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        before, now = (self._share_left(self._step_count - k) for k in (2, 1))
        kept = now / before if now else 0
        groups = self.optimizer.param_groups
        return [x["swa_lr"] + (float(x["lr"]) - x["swa_lr"]) * kept for x in groups]


_publish(__name__)
