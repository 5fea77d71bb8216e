"""Optimisers, as in `torch.optim`."""

from flowjit._pickling import publish as _publish
from flowjit.optim import lr_scheduler
from flowjit.optim.first_order import SGD, Adam, AdamW, RMSprop
from flowjit.optim.lbfgs import LBFGS
from flowjit.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

_publish(__name__)
