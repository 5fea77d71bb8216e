"""Optimisers, as in `torch.optim`."""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._missing import missing as _missing
from flowjit._pickling import publish as _publish
from flowjit.optim import adam as _adam
from flowjit.optim import lr_scheduler
from flowjit.optim.adadelta import Adadelta
from flowjit.optim.adafactor import Adafactor
from flowjit.optim.adagrad import Adagrad
from flowjit.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from flowjit.optim.asgd import ASGD
from flowjit.optim.lbfgs import LBFGS
from flowjit.optim.muon import Muon
from flowjit.optim.optimizer import Optimizer
from flowjit.optim.rmsprop import RMSprop
from flowjit.optim.rprop import Rprop
from flowjit.optim.sgd import SGD
from flowjit.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon",
    "NAdam", "Optimizer", "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip

# PyTorch has a module for each variant of Adam.
_sys.modules.update({f"{__name__}.{x}": _adam for x in ("adamax", "adamw", "nadam", "radam")})

if _TYPE_CHECKING:
    from flowjit.optim import swa_utils
else:

    def __getattr__(name: str) -> object:
        if name == "swa_utils":  # It needs `nn`.
            return _import_module(f"{__name__}.{name}")
        raise _missing(__name__, name, lambda: __all__)


_publish(__name__)
