"""Optimisers, as in `torch.optim`."""

from flowjit._pickling import publish as _publish
from flowjit.optim import lr_scheduler
from flowjit.optim.adam import Adam, AdamW
from flowjit.optim.lbfgs import LBFGS
from flowjit.optim.optimizer import Optimizer
from flowjit.optim.rmsprop import RMSprop
from flowjit.optim.sgd import SGD

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

_publish(__name__)
